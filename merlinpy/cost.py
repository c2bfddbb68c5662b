"""The Python API of `merlinpy cost`: ranks the algorithms of a collective and simulates them on a network."""

from merlinpy.tools.cost.cost_model import CostModel
from merlinpy.tools.cost.report import Cost, Ranking
from merlinpy.traffic.collectives.algorithm_registry import make_schedule as schedule

__all__ = ["Cost", "CostModel", "Ranking", "schedule"]
