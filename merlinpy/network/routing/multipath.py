"""Multipath tables: the k shortest paths, or k edge-disjoint paths, per router pair. Length is in hops."""

import heapq
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64

from merlinpy.engine.request import PORT_BITS
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import mix_hash, scale_hash
from merlinpy.network.routing.paths import PathRow, Paths, RowBuilder, StoredPaths

_BLOCKED: Final = 0  # arc cost that marks the arc as unusable


@final
class _MultipathSearch:
    """A* search for one router pair. An arc is an index into `graph.steps`, and a path is a list of arcs.

    The heuristic is the exact distance in the unmodified graph, so a search expands few routers off its result.
    """

    def __init__(self, graph: RouterGraph) -> None:
        tails = [
            router
            for router in range(graph.size)
            for _ in range(graph.first_step[router], graph.first_step[router + 1])
        ]
        arcs = {(tail_router, graph.steps[arc] >> PORT_BITS): arc for arc, tail_router in enumerate(tails)}
        self._graph: Final = graph
        self._tails: Final = vec[i64](tails)
        self._reverse: Final = vec[i64]([arcs[head_router, tail_router] for tail_router, head_router in arcs])
        self._costs: Final = vec[i64]([1] * len(tails))
        self._is_excluded: Final = vec[bool]([False] * graph.size)
        self._estimates = vec[i32]()
        self._destination: i64 = 0
        self._salt: i64 = 0
        # Indexed by router, and valid only where `_visited` equals `_search_id`.
        self._search_id: i64 = 0
        self._visited: Final = vec[i64]([0] * graph.size)
        self._settled: Final = vec[i64]([0] * graph.size)
        self._distance: Final = vec[i64]([0] * graph.size)
        self._incoming_arc: Final = vec[i64]([0] * graph.size)
        # Bucket queue: one linked stack per estimated total cost.
        self._bucket_heads: Final = vec[i64]([-1] * (4 * graph.size + 4))
        self._entry_routers: Final = vec[i64]([0] * (len(tails) + 1))
        self._next_entries: Final = vec[i64]([0] * (len(tails) + 1))
        self._entry_count: i64 = 0
        self._max_bucket: i64 = 0

    def set_pair(self, source: i64, destination: i64, depths: vec[i32]) -> None:
        self._destination = destination
        self._estimates = depths
        self._salt = mix_hash(mix_hash(0, source), destination)

    def _get_head(self, arc: i64) -> i64:
        return self._graph.steps[arc] >> PORT_BITS

    def _push_router(self, router: i64, distance: i64, arc: i64) -> None:
        self._visited[router] = self._search_id
        self._distance[router] = distance
        self._incoming_arc[router] = arc
        bucket_index = distance + i64(self._estimates[router])
        self._entry_routers[self._entry_count] = router
        self._next_entries[self._entry_count] = self._bucket_heads[bucket_index]
        self._bucket_heads[bucket_index] = self._entry_count
        self._entry_count += 1
        self._max_bucket = max(self._max_bucket, bucket_index)

    def _find_min_cost_path(self, start_router: i64) -> list[int]:
        """Return the minimum-cost path from `start_router` to the destination, or an empty list."""
        self._search_id += 1
        self._entry_count = self._max_bucket = 0
        self._push_router(start_router, 0, -1)
        bucket_index = self._max_bucket
        while bucket_index <= self._max_bucket and self._settled[self._destination] != self._search_id:
            entry_index = self._bucket_heads[bucket_index]
            if entry_index < 0:
                bucket_index += 1
                continue
            self._bucket_heads[bucket_index] = self._next_entries[entry_index]
            router = self._entry_routers[entry_index]
            if self._settled[router] != self._search_id:
                self._settled[router] = self._search_id
                if router != self._destination:
                    self._expand_router(router)
        for remaining_bucket in range(bucket_index, self._max_bucket + 1):
            self._bucket_heads[remaining_bucket] = -1
        path: list[int] = []
        router = self._destination
        while self._settled[router] == self._search_id and router != start_router:
            path.append(self._incoming_arc[router])
            router = self._tails[self._incoming_arc[router]]
        path.reverse()
        return path

    def _expand_router(self, router: i64) -> None:
        """Relax the arcs of `router`, starting at a hashed offset so that ties do not favour low ports."""
        first_arc = self._graph.first_step[router]
        arc_count = self._graph.first_step[router + 1] - first_arc
        offset = scale_hash(mix_hash(self._salt, router), arc_count)
        for i in range(offset, offset + arc_count):
            arc = first_arc + (i if i < arc_count else i - arc_count)
            head_router = self._get_head(arc)
            is_dead_end = self._estimates[head_router] < 0 or self._graph.adjacency.is_terminal(head_router)
            if self._graph.has_terminals and is_dead_end and head_router != self._destination:
                continue
            if self._costs[arc] != _BLOCKED and not self._is_excluded[head_router]:
                distance = self._distance[router] + self._costs[arc]
                if self._visited[head_router] != self._search_id or distance < self._distance[head_router]:
                    self._push_router(head_router, distance, arc)

    def find_shortest_paths(self, source: i64, k: i64) -> list[list[int]]:
        """Yen's algorithm with Lawler's optimization: spur paths start at or after the parent's deviation index."""
        paths: list[list[int]] = []
        shortest_path = self._find_min_cost_path(source)
        candidates = [(len(shortest_path), 0, shortest_path)]
        while candidates:
            _, deviation_index, path = heapq.heappop(candidates)
            paths.append(path)
            if len(paths) == k:
                break
            for index in range(len(path)):
                router = self._tails[path[index]]
                self._is_excluded[router] = True
                if index >= deviation_index:
                    root_path = path[:index]
                    used_arcs = [accepted_path[index] for accepted_path in paths if accepted_path[:index] == root_path]
                    self._set_costs(used_arcs, _BLOCKED)
                    if spur_path := self._find_min_cost_path(router):
                        heapq.heappush(candidates, (index + len(spur_path), index, root_path + spur_path))
                    self._set_costs(used_arcs, 1)
            for arc in path:
                self._is_excluded[self._tails[arc]] = False
        return paths

    def _set_costs(self, arcs: list[int], cost: i64) -> None:
        for arc in arcs:
            self._costs[arc] = cost

    def find_disjoint_paths(self, source: i64, k: i64) -> list[list[int]]:
        """Minimum-cost flow by successive shortest paths. A residual arc, which cancels a used arc, costs -1."""
        graph = self._graph
        self._estimates = self._estimates[:]
        path_count: i64 = 0
        k = min(k, graph.first_step[self._destination + 1] - graph.first_step[self._destination])
        while path_count < k and (path := self._find_min_cost_path(source)):
            path_count += 1
            for arc in path:
                is_residual = self._costs[arc] < 0
                self._costs[arc] = 1 if is_residual else _BLOCKED
                self._costs[self._reverse[arc]] = 1 if is_residual else -1
            # Update the potentials so that the heuristic stays consistent with the negative residual costs.
            for entry_index in range(self._entry_count):
                router = self._entry_routers[entry_index]
                if self._settled[router] == self._search_id:
                    self._estimates[router] = i32(self._distance[self._destination] - self._distance[router])
        return sorted([self._extract_path(source) for _ in range(path_count)], key=len)

    def _extract_path(self, router: i64) -> list[int]:
        path: list[int] = []
        while router != self._destination:
            arc = self._graph.first_step[router]
            while self._costs[arc] != _BLOCKED:
                arc += 1
            self._costs[arc] = 1
            self._costs[self._reverse[arc]] = 1
            path.append(arc)
            router = self._get_head(arc)
        return path


def build_multipath_table(graph: RouterGraph, k: i64, is_disjoint: bool) -> Paths:
    """Return a table of up to `k` equally weighted paths per pair, by increasing length."""
    search = _MultipathSearch(graph)
    builders = [RowBuilder(graph, source) for source in range(graph.size)]
    for destination in range(graph.size):
        depths = graph.build_tree(destination).depth
        for source in range(graph.size):
            if depths[source] > 0:
                search.set_pair(source, destination, depths)
                paths = search.find_disjoint_paths(source, k) if is_disjoint else search.find_shortest_paths(source, k)
                for path in paths:
                    for arc in path:
                        builders[source].add_step(graph.steps[arc])
                    builders[source].end_path(1.0)
    rows: list[PathRow] = [builder.build_row(0, graph.size) for builder in builders]
    return StoredPaths(graph, rows.__getitem__)
