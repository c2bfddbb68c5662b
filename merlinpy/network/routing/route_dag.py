"""The default routes to one destination, as a directed acyclic graph."""

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64, u8

from merlinpy.engine.request import PORT_MASK
from merlinpy.engine.shortest_paths import ShortestPathTree
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.load_splitting import TOLERANCE, prune_for_flows, prune_for_packets

# Granularities at which traffic is split over routes.
SINGLE_PATH: Final = 0
PER_FLOW: Final = 1
PER_PACKET: Final = 2
BY_HOP_COUNT: Final = 3  # all shortest paths, whatever their bandwidths

_MAX_WEIGHT: Final = 255
_MIN_LINK_COST: Final = 1024  # the fastest link's cost. Costs are integers, so that equal sums compare equal.
_HOP_PENALTY: Final = 8  # exceeds the rounding error of a cost, so that ties go to fewer hops


@final
class RouteDag:
    """`order` lists the routers that have a route, each after its next hops. `weights` has a weight per arc.

    Without `weights`, the routes are all shortest paths, each with the same probability.
    """

    def __init__(self, graph: RouterGraph, order: vec[i32], hop_counts: vec[i32], weights: vec[u8]) -> None:
        self._adjacency: Final = graph.adjacency
        self.order: Final = order
        self.hop_counts: Final = hop_counts  # by router: the length of its longest route, or -1
        self._weights: Final = weights
        self._path_counts = vec[float]()
        self.equals_hop_count_routes = len(weights) == 0  # whether bandwidths make no difference to the routes

    def has_arc(self, router: i64, arc: i64) -> bool:
        if len(self._weights):
            return self._weights[arc] != 0
        head = i64(self._adjacency.heads[arc])
        hop_count = self.hop_counts[head]
        if self._adjacency.has_terminals and (hop_count < 0 or (hop_count > 0 and self._adjacency.is_terminal(head))):
            return False
        return hop_count < self.hop_counts[router]

    def get_weight(self, router: i64, arc: i64) -> float:
        """Return the relative amount of `router`'s traffic that takes `arc`."""
        if len(self._weights):
            return float(i64(self._weights[arc]))
        return self.get_path_counts()[i64(self._adjacency.heads[arc])] if self.has_arc(router, arc) else 0.0

    def list_next_hops(self, router: i64) -> list[int]:
        first_arc, heads = self._adjacency.first_arc, self._adjacency.heads
        return [int(heads[arc]) for arc in range(first_arc[router], first_arc[router + 1]) if self.has_arc(router, arc)]

    def get_total_weight(self, router: i64) -> float:
        total_weight = 0.0
        for arc in range(self._adjacency.first_arc[router], self._adjacency.first_arc[router + 1]):
            total_weight += self.get_weight(router, arc)
        return total_weight

    def get_path_counts(self) -> vec[float]:
        """Return the number of routes from each router."""
        if len(self._path_counts) == 0:
            first_arc, heads = self._adjacency.first_arc, self._adjacency.heads
            path_counts = self._path_counts = vec[float]([0.0] * self._adjacency.size)
            path_counts[i64(self.order[0])] = 1.0
            for index in range(i64(1), i64(len(self.order))):
                router = i64(self.order[index])
                path_count = 0.0
                for arc in range(first_arc[router], first_arc[router + 1]):
                    path_count += path_counts[i64(heads[arc])] * float(
                        self.has_arc(router, arc)
                    )  # avoids a branch misprediction
                path_counts[router] = min(path_count, 1e300)
        return self._path_counts


def build_minimal_dag(graph: RouterGraph, destination: i64) -> RouteDag:
    """Return all paths to `destination` that have the minimum hop count."""
    tree = graph.build_tree(destination)
    return RouteDag(graph, tree.order[: tree.size], tree.depth, vec[u8]())


@final
class CapacityRouter:
    """Computes routes on links of unequal capacity. docs/routing.md defines them.

    A link's cost is inversely proportional to its bandwidth, as in OSPF. A neighbour is a candidate next hop if its
    minimum-cost path has fewer hops, which rules out loops, and it is closer either in hops or in cost. A router that
    does not forward is a host with several ports, and uses only its minimum-cost next hops.
    """

    def __init__(self, graph: RouterGraph, granularity: i64) -> None:
        arc_count = len(graph.steps)
        self.graph: Final = graph
        self._granularity: Final = granularity
        # Indexed by arc. An arc stands for a bundle of parallel links.
        self._costs: Final = vec[float]([0.0] * arc_count)
        self._arc_capacities: Final = vec[float]([0.0] * arc_count)
        self._link_counts: Final = vec[float]([0.0] * arc_count)
        max_bandwidth = max(list(graph.bandwidths), default=1.0)
        weights = graph.flow_weights if granularity == PER_FLOW else graph.packet_weights
        for router in range(graph.size):
            for arc in range(graph.first_step[router], graph.first_step[router + 1]):
                first_link = graph.first_link[router] + (graph.steps[arc] & PORT_MASK)
                link_count = graph.parallel_counts[first_link]
                bandwidth = 0.0
                for link in range(first_link, first_link + link_count):
                    bandwidth = max(bandwidth, graph.bandwidths[link])
                    self._arc_capacities[arc] += weights[link]
                self._costs[arc] = float(round(_MIN_LINK_COST * max_bandwidth / bandwidth) + _HOP_PENALTY)
                self._link_counts[arc] = float(link_count)
        # Scratch arrays, indexed by the candidate next hops of one router.
        self._arcs: Final = vec[i64]([0] * graph.size)
        self._capacities: Final = vec[float]([0.0] * graph.size)
        self._slot_counts: Final = vec[float]([0.0] * graph.size)

    def build_dag(self, destination: i64) -> RouteDag:
        graph, heads = self.graph, self.graph.adjacency.heads
        tree = graph.adjacency.search_weighted(destination, self._costs)
        minimal_dag = build_minimal_dag(graph, destination)
        order = _sort_by_depth(tree)
        weights = vec[u8]([0] * len(graph.steps))
        hop_counts = vec[i32]([-1] * graph.size)
        hop_counts[destination] = 0
        throughputs = vec[float]([math.inf] * graph.size)  # estimated throughput to `destination`, by router
        is_unchanged = not graph.has_terminals
        for index in range(i64(1), i64(len(order))):
            router = i64(order[index])
            candidate_count = self._list_candidates(router, tree, minimal_dag, throughputs)
            if self._granularity == PER_FLOW:
                throughputs[router] = prune_for_flows(self._capacities, self._slot_counts, candidate_count)
            else:
                throughputs[router] = prune_for_packets(self._capacities, candidate_count)
            max_capacity = 0.0
            for i in range(candidate_count):
                max_capacity = max(max_capacity, self._capacities[i])
            for i in range(candidate_count):
                if self._capacities[i] > 0:
                    arc = self._arcs[i]
                    weights[arc] = u8(max(i64(_MAX_WEIGHT * self._capacities[i] / max_capacity + 0.5), i64(1)))
                    hop_counts[router] = max(hop_counts[router], hop_counts[i64(heads[arc])] + 1)
            is_unchanged = is_unchanged and self._matches_minimal(router, weights, candidate_count, minimal_dag)
        dag = RouteDag(graph, order, hop_counts, weights)
        dag.equals_hop_count_routes = is_unchanged
        return dag

    def _list_candidates(
        self, router: i64, tree: ShortestPathTree, minimal_dag: RouteDag, throughputs: vec[float]
    ) -> i64:
        """Store the candidate next hops of `router` with their capacities, and return their count."""
        graph, distances = self.graph, tree.distance
        candidate_count: i64 = 0
        for arc in range(graph.first_step[router], graph.first_step[router + 1]):
            neighbour = i64(graph.adjacency.heads[arc])
            if tree.depth[neighbour] >= tree.depth[router]:
                continue
            if tree.depth[neighbour] != 0 and graph.adjacency.is_terminal(neighbour):
                continue
            if self._granularity == SINGLE_PATH:
                is_candidate = candidate_count == 0 and distances[neighbour] + self._costs[arc] == distances[router]
            elif graph.adjacency.is_terminal(router):
                is_candidate = distances[neighbour] + self._costs[arc] == distances[router]
            else:
                is_candidate = minimal_dag.has_arc(router, arc) or distances[neighbour] < distances[router]
            if is_candidate:
                self._arcs[candidate_count] = arc
                self._capacities[candidate_count] = min(self._arc_capacities[arc], throughputs[neighbour])
                self._slot_counts[candidate_count] = self._link_counts[arc]
                candidate_count += 1
        return candidate_count

    def _matches_minimal(self, router: i64, weights: vec[u8], candidate_count: i64, minimal_dag: RouteDag) -> bool:
        """Return whether `router` splits its traffic as it would if all links had the same capacity."""
        graph = self.graph
        for arc in range(graph.first_step[router], graph.first_step[router + 1]):
            if minimal_dag.has_arc(router, arc) != (weights[arc] != 0):
                return False
            if weights[arc] != 0 and self._granularity == SINGLE_PATH:
                return True
        if self._granularity == PER_PACKET:
            capacity_ratio = 0.0
            for i in range(candidate_count):
                if self._capacities[i] > 0:
                    capacity_per_path = self._capacities[i] / minimal_dag.get_weight(router, self._arcs[i])
                    capacity_ratio = capacity_ratio if capacity_ratio > 0 else capacity_per_path
                    if abs(capacity_per_path - capacity_ratio) > capacity_ratio * TOLERANCE:
                        return False
        return True


def make_capacity_router(graph: RouterGraph, granularity: i64) -> CapacityRouter | None:
    """Return None if the routes are all paths with the minimum hop count."""
    return CapacityRouter(graph, granularity) if len(graph.bandwidths) and granularity != BY_HOP_COUNT else None


def build_default_dag(graph: RouterGraph, destination: i64, granularity: i64) -> RouteDag:
    router = make_capacity_router(graph, granularity)
    return build_minimal_dag(graph, destination) if router is None else router.build_dag(destination)


def _sort_by_depth(tree: ShortestPathTree) -> vec[i32]:
    """Return the reachable nodes by increasing depth, using a counting sort."""
    offsets = vec[i64]([0] * (tree.size + 1))
    for index in range(tree.size):
        offsets[i64(tree.depth[i64(tree.order[index])]) + 1] += 1
    for depth in range(tree.size):
        offsets[depth + 1] += offsets[depth]
    order = vec[i32]([0] * tree.size)
    for index in range(tree.size):
        depth = i64(tree.depth[i64(tree.order[index])])
        order[offsets[depth]] = tree.order[index]
        offsets[depth] += 1
    return order
