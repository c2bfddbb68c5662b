"""The demand of a named pattern on a graph, without a simulation."""

from typing import TYPE_CHECKING, Any

from merlinpy.engine import params
from merlinpy.traffic import patterns
from merlinpy.traffic.pattern_specs import build_demand
from merlinpy.traffic.placement import JobPlacement

if TYPE_CHECKING:
    from merlinpy.network.routing.demand import Demand
    from merlinpy.network.routing.graph import RouterGraph

PATTERNS: dict[str, type[patterns.Pattern]] = {
    "uniform": patterns.Uniform,
    "shift": patterns.Shift,
    "bit_complement": patterns.BitComplement,
    "permutation": patterns.Permutation,
    "transpose": patterns.Transpose,
    "tornado": patterns.Tornado,
    "hot_spot": patterns.HotSpot,
    "worst_case": patterns.WorstCase,
    "matrix": patterns.Matrix,
}


def demand(graph: RouterGraph | JobPlacement, pattern: str = "uniform", seed: int = 0, **attributes: Any) -> Demand:
    """Return the demand of `pattern`, with the script `attributes` and `seed`, for a job that spans `graph`."""
    spec_class = PATTERNS[params.one_of(*PATTERNS)(pattern)].Params
    spec = params.parse_params(spec_class, attributes)
    return build_demand(spec, graph if isinstance(graph, JobPlacement) else JobPlacement.from_graph(graph), seed)
