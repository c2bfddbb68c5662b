"""The maximum concurrent flow of a demand matrix: by linear programming, or within a certified gap if that is large."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError, MerlinError, prefix_errors
from merlinpy.engine.extras import require_extra
from merlinpy.engine.params import parse_fraction
from merlinpy.network.routing.graph import RouterGraph

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_VARIABLES = 400_000
"""The exact method's limit on the number of sending routers times the number of links."""
MAX_PAIRS = 5_000_000
"""The limit on the router pairs that have demand."""
DEFAULT_GAP = 0.01
_MAX_QUICK_VARIABLES = 30_000  # up to this, the exact method takes a few seconds and is used for any gap
_NEGLIGIBLE_FRACTION = 1e-6  # paths with a smaller fraction of a pair's traffic are omitted

type WeightedPaths = list[tuple[float, list[int]]]


@dataclass(frozen=True, eq=False)
class Optimum:
    """The network can carry at most `bound` times the demand, and `paths` carry `attained` times the demand."""

    bound: float
    paths: dict[tuple[int, int], WeightedPaths] = field(repr=False)  # in the format of `Controller.install`
    attained: float
    _build_table: Callable[[], Any] | None = field(default=None, repr=False)

    @property
    def gap(self) -> float:
        """The fraction of `bound` by which `paths` may fall short of the optimum."""
        return 0.0 if self.attained == self.bound else 1 - self.attained / self.bound

    @cached_property
    def table(self) -> Any:
        """For a topology: a routing_table of its default routes overridden by `paths`."""
        return self._build_table and self._build_table()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": self.table, "_build_table": None}


def solve_optimum(
    links: Any,
    capacity: Any,
    demand: Any,
    router_count: int,
    terminals: Sequence[int] = (),
    gap: float = DEFAULT_GAP,
    max_bound: float = math.inf,
) -> Optimum:
    """`links` holds the two ends of each directed link, and `demand[source, destination]` has `capacity`'s unit.

    The routers `terminals` send only their own traffic. `max_bound` is a limit from outside the links.
    """
    import numpy as np

    with prefix_errors("gap"):
        gap = parse_fraction(gap)
    demand = _validate_demand(demand, router_count)
    if not demand.any():
        return Optimum(max_bound, {}, max_bound)
    links = np.asarray(links, np.int64).reshape(-1, 2)
    link_order = np.argsort(links[:, 0], kind="stable")  # the order of the graph's arcs
    links, capacity = links[link_order], np.asarray(capacity, float)[link_order]
    neighbours = np.split(links[:, 1], np.searchsorted(links[:, 0], np.arange(1, router_count)))
    names = list(map(str, range(router_count)))
    graph = RouterGraph(names, [row.tolist() for row in neighbours], [[] for _ in names], terminals)
    sources = np.flatnonzero(demand.any(axis=1))
    for source in sources.tolist():
        for destination in np.flatnonzero((demand[source] > 0) & (np.array(graph.build_tree(source).depth) < 0))[:1]:
            raise ConfigError(f"router {source} has demand for router {destination}, but no path connects them.")
    variable_count = len(sources) * len(links)
    if gap and variable_count > _MAX_QUICK_VARIABLES:
        from merlinpy.network.control.approximate_optimum import approximate_flow

        if (pair_count := np.count_nonzero(demand)) > MAX_PAIRS:
            raise ConfigError(f"{pair_count:,} pairs of routers have demand, and the limit is {MAX_PAIRS:,}.")
        bound, attained, paths = approximate_flow(graph, capacity, demand, gap, max_bound)
        return Optimum(bound, paths, attained)
    if variable_count > MAX_VARIABLES:
        raise ConfigError(
            f"{len(sources):,} source routers times {len(links):,} links exceeds the linear program's limit of "
            f"{MAX_VARIABLES:,}. Give a gap above 0."
        )
    bound, paths = _solve_linear_program(links, capacity, demand, terminals)
    return Optimum(min(bound, max_bound), paths, min(bound, max_bound))


def _solve_linear_program(
    links: NDArray[Any], capacity: NDArray[Any], demand: NDArray[Any], terminals: Sequence[int]
) -> tuple[float, dict[tuple[int, int], WeightedPaths]]:
    """Return the exact bound, and the paths that attain it with the minimum total hops."""
    import numpy as np

    with require_extra("analysis", "optimum"):
        from scipy import sparse

    sources, router_count, link_count = np.flatnonzero(demand.any(axis=1)), len(demand), len(links)
    tail_routers, head_routers = links.T
    # Each variable is the flow of one source on one link, except the last, which is the peak utilization.
    demand_scale = demand.max()
    demand = demand / demand_scale
    coordinates = (np.concatenate([head_routers, tail_routers]), np.tile(np.arange(link_count), 2))
    incidence_matrix = sparse.csr_array(
        (np.repeat([1.0, -1.0], link_count), coordinates), shape=(router_count, link_count)
    )
    conservation_matrix = sparse.kron(sparse.eye_array(len(sources)), incidence_matrix)
    link_sums = sparse.kron(np.ones((1, len(sources))), sparse.eye_array(link_count))
    linear_program: dict[str, Any] = {
        "A_eq": sparse.hstack([conservation_matrix, sparse.csr_array((len(sources) * router_count, 1))]),
        "b_eq": (demand - np.diag(demand.sum(axis=1)))[sources].ravel(),
        "A_ub": sparse.hstack([link_sums, sparse.csr_array(-capacity[:, None] / capacity.max())]),
        "b_ub": np.zeros(link_count),
    }
    is_peak = np.arange(len(sources) * link_count + 1) == len(sources) * link_count
    is_forbidden = np.isin(tail_routers, terminals) & (tail_routers != sources[:, None])
    upper_bounds = np.append(np.where(is_forbidden, 0, np.inf), np.inf)
    peak_utilization = _minimize_cost(is_peak, upper_bounds, linear_program)[-1]
    # The margin on the peak is close to the solver's tolerance, where presolve can wrongly report infeasibility.
    linear_program["options"] = {"presolve": False}
    flows = _minimize_cost(~is_peak, np.where(is_peak, peak_utilization * (1 + 1e-7), upper_bounds), linear_program)[
        :-1
    ].reshape(-1, link_count)
    paths = {}
    for source, flow in zip(sources.tolist(), flows, strict=True):
        inflows: dict[int, dict[int, float]] = {}
        for link_index in np.flatnonzero(flow > 0):
            inflows.setdefault(int(head_routers[link_index]), {})[int(tail_routers[link_index])] = float(
                flow[link_index]
            )
        for destination in np.flatnonzero(demand[source]).tolist():
            if weighted_paths := _decompose_flow(inflows, source, destination, float(demand[source, destination])):
                paths[source, destination] = weighted_paths
    return float(capacity.max() / (peak_utilization * demand_scale)), paths


def _validate_demand(demand: Any, router_count: int) -> NDArray[Any]:
    import numpy as np

    try:
        matrix = np.array(demand, float)
    except TypeError, ValueError:
        matrix = np.zeros(0)
    if matrix.shape != (router_count, router_count) or not (np.isfinite(matrix) & (matrix >= 0)).all():
        raise ConfigError(
            f"a demand must be {router_count} by {router_count} numbers of 0 or more, one for each pair of routers."
        )
    np.fill_diagonal(matrix, 0)
    return matrix


def _minimize_cost(cost: NDArray[Any], upper_bounds: NDArray[Any], linear_program: dict[str, Any]) -> Any:
    import numpy as np
    from scipy.optimize import linprog

    bounds = np.column_stack([np.zeros(len(upper_bounds)), upper_bounds])
    result = linprog(cost.astype(float), bounds=bounds, method="highs-ipm", **linear_program)
    if not result.success:
        raise MerlinError(f"the linear program was not solved: {result.message}")
    return result.x


def _decompose_flow(
    inflows: dict[int, dict[int, float]], source: int, destination: int, total_flow: float
) -> WeightedPaths:
    """Decompose `total_flow` of a source's acyclic flow into paths, following the links with the largest flow."""
    weighted_paths, remaining_flow = [], total_flow
    while remaining_flow > _NEGLIGIBLE_FRACTION * total_flow:
        reverse_path = [destination]
        while reverse_path[-1] != source and (predecessors := inflows.get(reverse_path[-1])):
            reverse_path.append(max(predecessors, key=predecessors.__getitem__))
        if len(reverse_path) == 1:
            break
        path_flow = min(remaining_flow, *(inflows[head][tail] for head, tail in pairwise(reverse_path)))
        for head, tail in pairwise(reverse_path):
            inflows[head][tail] -= path_flow
            if inflows[head][tail] <= 0:
                del inflows[head][tail]
        if reverse_path[-1] == source:  # a path that ends elsewhere is solver rounding error
            remaining_flow -= path_flow
            weighted_paths.append((path_flow / total_flow, reverse_path[-2::-1]))
    return [path for path in weighted_paths if path[0] > _NEGLIGIBLE_FRACTION]
