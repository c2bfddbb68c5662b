"""Parameter sweeps over a script, an experiment or a graph."""

from merlinpy.frontends.sweeps.driver import sweep
from merlinpy.frontends.sweeps.results import SweepInterrupted, SweepResults

__all__ = ["SweepInterrupted", "SweepResults", "sweep"]
