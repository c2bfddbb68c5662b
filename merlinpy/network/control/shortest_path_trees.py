"""Shortest-path trees that are updated incrementally when link weights change."""

from typing import Any, Final, final

from heapdict import heapdict
from librt.vecs import vec
from mypy_extensions import i32, i64

from merlinpy.engine.request import PORT_BITS
from merlinpy.network.routing.graph import RouterGraph

INFINITE_WEIGHT: Final = 1e300
"""The weight of a failed link, and the distance of an unreachable router."""
_MAX_PASS_COUNT: Final = 8
_MAX_STALE_COUNT: Final = 2  # with at most this many stale routers, another pass costs more than the heap


@final
class IncrementalShortestPathTrees:
    """One shortest-path tree per source. Links are indexed like `graph.steps`.

    Each source stores its routers in topological order of its last tree. Relaxing links in that order finalizes every
    router whose ancestors are unchanged, without a heap. Dijkstra's algorithm finalizes the remaining routers.
    """

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._orders: Final = vec[vec[i32]]([vec[i32]() for _source in range(graph.size)])
        self.source: i64 = -1  # root of the tree in `distance`, `_parent` and `_parent_link`
        self.distance: Final = vec[float]([INFINITE_WEIGHT] * graph.size)
        self._parent: Final = vec[i64]([0] * graph.size)
        self._parent_link: Final = vec[i64]([0] * graph.size)
        # The router's distance decreased since its links were last relaxed.
        self._is_stale: Final = vec[bool]([False] * graph.size)
        self._stale_count: i64 = 0
        self._queue: Final[Any] = heapdict()
        self.queue_pop_count: i64 = 0  # heap pops in the last `update_tree`

    def update_tree(self, source: i64, weights: vec[float]) -> None:
        """Update the tree of `source` for `weights`, which must be positive."""
        if len(self._orders[source]) == 0:
            tree = self._graph.build_tree(source)
            self._orders[source] = tree.order[: tree.size]
        router_order = self._orders[source]
        for router in range(self._graph.size):
            self.distance[router] = INFINITE_WEIGHT
        self.source = source
        self.distance[source] = 0.0
        self._is_stale[source] = True
        self._stale_count = 1
        self.queue_pop_count = 0
        for _pass in range(i64(_MAX_PASS_COUNT)):
            for node in router_order:
                if self._is_stale[i64(node)]:
                    self._relax_links(i64(node), weights, False)
            if self._stale_count <= _MAX_STALE_COUNT:
                break
        for node in router_order:
            if self._is_stale[i64(node)]:
                self._queue[node] = self.distance[i64(node)]
        while self._stale_count:
            self._relax_links(self._queue.popitem()[0], weights, True)
            self.queue_pop_count += 1
        self._orders[source] = self._sort_topologically(router_order)

    def _relax_links(self, router: i64, weights: vec[float], uses_queue: bool) -> None:
        graph = self._graph
        self._is_stale[router] = False
        self._stale_count -= 1
        if graph.adjacency.is_terminal(router) and router != self.source:
            return
        router_distance = self.distance[router]
        for link_index in range(graph.first_step[router], graph.first_step[router + 1]):
            neighbour = graph.steps[link_index] >> PORT_BITS
            distance = router_distance + weights[link_index]
            if distance < self.distance[neighbour]:
                self.distance[neighbour] = distance
                self._parent[neighbour] = router
                self._parent_link[neighbour] = link_index
                self._stale_count += i64(not self._is_stale[neighbour])
                self._is_stale[neighbour] = True
                if uses_queue:
                    self._queue[neighbour] = distance

    def _sort_topologically(self, previous_order: vec[i32]) -> vec[i32]:
        """Return `previous_order` with each router's ancestors moved before it."""
        router_order = vec[i32]([i32(self.source)] * len(previous_order))
        is_sorted = vec[bool]([False] * self._graph.size)
        is_sorted[self.source] = True
        end_index: i64 = 1
        for node in previous_order:
            start_index = end_index
            router = i64(node)
            while not is_sorted[router]:
                is_sorted[router] = True
                router_order[end_index] = i32(router)
                end_index += 1
                if self.distance[router] < INFINITE_WEIGHT:
                    router = self._parent[router]
            for i in range((end_index - start_index) >> 1):
                router_order[start_index + i], router_order[end_index - 1 - i] = (
                    router_order[end_index - 1 - i],
                    router_order[start_index + i],
                )
        return router_order

    def get_path_links(self, destination: i64) -> vec[i64]:
        """Return the links of the shortest path to `destination`, or an empty vec if it is unreachable."""
        hop_count: i64 = 0
        router = destination
        while router != self.source and self.distance[destination] < INFINITE_WEIGHT:
            router = self._parent[router]
            hop_count += 1
        links = vec[i64]([0] * hop_count)
        router = destination
        for hop_index in range(hop_count - 1, -1, -1):
            links[hop_index] = self._parent_link[router]
            router = self._parent[router]
        return links
