"""Finds the permutation that maximizes link load on a graph."""

import heapq
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.extras import require_extra
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.route_dag import build_minimal_dag

with require_extra("analysis", "worst_case traffic"):
    from scipy.optimize import linear_sum_assignment

if TYPE_CHECKING:
    from merlinpy.traffic.placement import Connectivity, JobPlacement

MAX_SIZE = 8192  # maximum dimension of the router-by-router and block-by-block matrices
_PAIR_LIMIT = 10**8  # pairs evaluated before the search stops requiring the exact maximum
_PAIR_COST_PER_LINK = 2000  # fixed cost of evaluating one link, in pairs


def find_worst_permutation(placement: JobPlacement, targets_bottlenecks: bool) -> list[int]:
    """Return the destination of each endpoint.

    With `targets_bottlenecks`, links are processed in descending order of maximum load, each with the matching of
    unmatched senders and receivers that maximizes its utilization under an even split over shortest paths. The
    remaining endpoints are matched to maximize total distance.
    """
    # Endpoints of one router are interchangeable, so match blocks of size gcd(endpoints per router).
    if len(placement.connectivity.names) > 1 and not any(placement.connectivity.neighbours):
        raise ConfigError("the worst_case pattern needs shortest paths, and this network is no graph of routers.")
    block_size = math.gcd(*map(len, placement.endpoints_by_router))
    blocks = [
        local_endpoints[i : i + block_size]
        for local_endpoints in placement.endpoints_by_router
        for i in range(0, len(local_endpoints), block_size)
    ]
    if max(len(blocks), len(placement.endpoints_by_router)) > MAX_SIZE:
        raise ConfigError(
            f"the worst case is found for up to {MAX_SIZE:,} routers, or as many endpoints if routers have unequal "
            "numbers of them. Use another pattern."
        )
    connectivity = placement.connectivity
    matching = _Matching(connectivity, [connectivity.router_by_endpoint[block[0]] for block in blocks])
    if targets_bottlenecks:
        matching.match_bottlenecks()
    matching.match_farthest()
    targets = list(range(placement.size))
    for block, receiver_block in zip(blocks, matching.receiver_by_block, strict=True):
        for index, endpoint in enumerate(block):
            targets[endpoint] = blocks[receiver_block][(index + (blocks[receiver_block] is block)) % block_size]
    return targets


def _count_shortest_paths(neighbours: list[list[int]]) -> tuple[Any, Any]:
    """Return the all-pairs matrices of hop counts (-1 if unreachable) and shortest-path counts."""
    router_count = len(neighbours)
    graph = RouterGraph([""] * router_count, [sorted(row) for row in neighbours], [[]] * router_count)
    hop_counts = np.empty((router_count, router_count), dtype=np.int16)
    path_counts = np.empty((router_count, router_count))
    for router in range(router_count):
        dag = build_minimal_dag(graph, router)
        hop_counts[router], path_counts[router] = np.asarray(dag.hop_counts), np.asarray(dag.get_path_counts())
    return hop_counts, path_counts


class _Matching:
    """Assigns a receiver block to each block of endpoints."""

    def __init__(self, connectivity: Connectivity, routers: list[int]) -> None:
        self._capacities = connectivity.compute_capacities()
        self._hops, self._path_counts = _count_shortest_paths(connectivity.neighbours)
        self._routers = np.array(routers)  # router of each block
        self.receiver_by_block = np.full(len(routers), -1)
        self._is_free_receiver = np.ones(len(routers), dtype=bool)  # by block: not yet matched as a receiver

    def match_bottlenecks(self) -> None:
        # Lazy greedy: a link's maximum load only decreases as blocks are matched, so a stale value is an upper bound.
        heap = [(-self._compute_load_bound(*link), link) for link in sorted(self._capacities)]
        heapq.heapify(heap)
        evaluated_pair_count = 0
        best_match: tuple[float, Any, Any] = (0.0, (), ())
        while heap and self._is_free_receiver.any():
            _, link = heapq.heappop(heap)
            senders, receivers = self._find_upstream_blocks(*link), self._find_upstream_blocks(*link[::-1])
            senders = senders[self.receiver_by_block[senders] < 0]
            receivers = receivers[self._is_free_receiver[receivers]]
            load = 0.0
            if len(senders) and len(receivers):
                evaluated_pair_count += len(senders) * len(receivers) + _PAIR_COST_PER_LINK
                load, senders, receivers = self._maximize_link_load(*link, senders, receivers)
            if load:
                heapq.heappush(heap, (-load, link))
                best_match = max(best_match, (load, senders, receivers), key=lambda candidate: candidate[0])
            if best_match[0] and (
                not heap or evaluated_pair_count > _PAIR_LIMIT or best_match[0] >= -heap[0][0] - 1e-9
            ):
                self._assign_pairs(*best_match[1:])
                best_match = (0.0, (), ())

    def _find_upstream_blocks(self, router: int, neighbour: int) -> Any:
        """Return the blocks with a shortest path to `neighbour` that passes through the adjacent `router`."""
        return np.flatnonzero((self._hops[neighbour] > self._hops[router])[self._routers])

    def _compute_load_bound(self, from_router: int, to_router: int) -> float:
        """Return an upper bound on the load of the link `from_router`->`to_router`, from its path fractions."""
        load_bounds = []
        for router, neighbour in ((from_router, to_router), (to_router, from_router)):
            routers = self._routers[self._find_upstream_blocks(router, neighbour)]
            load_bounds.append((self._path_counts[router, routers] / self._path_counts[neighbour, routers]).sum())
        return float(min(load_bounds)) / self._capacities[from_router, to_router]

    def _maximize_link_load(
        self, from_router: int, to_router: int, senders: Any, receivers: Any
    ) -> tuple[float, Any, Any]:
        """Return the maximum load of link `from_router`->`to_router` and the senders and receivers that attain it."""
        source_routers, sink_routers = self._routers[senders], self._routers[receivers]
        grid_index = np.ix_(source_routers, sink_routers)
        uses_link = (
            self._hops[from_router, source_routers][:, None] + 1 + self._hops[to_router, sink_routers]
            == self._hops[grid_index]
        )
        link_path_counts = uses_link * np.outer(
            self._path_counts[from_router, source_routers], self._path_counts[to_router, sink_routers]
        )
        path_fractions = link_path_counts / self._path_counts[grid_index]
        row_indices, column_indices = linear_sum_assignment(path_fractions, maximize=True)
        matched_fractions = path_fractions[row_indices, column_indices]
        load, is_used = float(matched_fractions.sum()) / self._capacities[from_router, to_router], matched_fractions > 0
        return load, senders[row_indices[is_used]], receivers[column_indices[is_used]]

    def match_farthest(self) -> None:
        senders, receivers = np.flatnonzero(self.receiver_by_block < 0), np.flatnonzero(self._is_free_receiver)
        hop_counts = self._hops[np.ix_(self._routers[senders], self._routers[receivers])].astype(np.float64)
        hop_counts[hop_counts < 0] = -(MAX_SIZE**2)
        hop_counts[senders[:, None] == receivers] = -0.5  # prefer a target on the same router to not sending
        row_indices, column_indices = linear_sum_assignment(hop_counts, maximize=True)
        self._assign_pairs(senders[row_indices], receivers[column_indices])

    def _assign_pairs(self, senders: Any, receivers: Any) -> None:
        self.receiver_by_block[senders] = receivers
        self._is_free_receiver[receivers] = False
