"""Tables of shortest paths. Most store no paths, and reconstruct them from distances or from a `RouteDag`."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i16, i32, i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, PORT_BITS, Request
from merlinpy.engine.shortest_paths import Digraph
from merlinpy.network.routing.distances import ALL_ARCS, get_residue
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import MAX_PATH_COUNT, PathRow, Paths, StoredPaths, build_tree_row
from merlinpy.network.routing.route_dag import PER_PACKET, CapacityRouter, RouteDag, build_minimal_dag

_DEPTH_BITS: Final = 4
_UNREACHED: Final = (1 << _DEPTH_BITS) - 1
_MAX_PACKED_COUNT: Final = (1 << (15 - _DEPTH_BITS)) - 1
_MAX_PREFIXES: Final = 4096
_BREAK_EVEN_PREFIXES: Final = 24  # enumerating this many prefixes costs as much as a count column's cache misses


def make_single_path_table(graph: RouterGraph) -> Paths:
    """Return a table with the breadth-first search path of each pair."""
    return FirstShortestPaths(graph) if graph.is_large else StoredPaths(graph)


def make_default_path_table(graph: RouterGraph) -> Paths:
    """Return the default routes of source routing: all shortest paths, weighted by bandwidth if that differs."""
    paths = AllShortestPaths(graph)
    return CapacityPaths(PER_PACKET, paths) if len(graph.bandwidths) else paths


def make_weighted_path_table(graph: RouterGraph, costs: list[dict[int, float]]) -> Paths:
    """Return one minimum-cost path per pair. `costs[r]` maps r's neighbours to costs, in networkx's tie order."""
    adjacency = Digraph([list(row) for row in costs], graph.terminals)
    arc_costs = vec[float]([cost for row in costs for cost in row.values()])
    steps = vec[i64]([graph.get_step(router, neighbour) for router, row in enumerate(costs) for neighbour in row])
    for router, row in enumerate(costs):
        for neighbour in row.keys() - {router, *graph.neighbours[router]}:
            names = f"{graph.format_router(router)} and {graph.format_router(neighbour)}"
            raise ConfigError(f"no link connects routers {names}.")

    def build_row(source: int) -> PathRow:
        return build_tree_row(graph, adjacency.search_weighted(source, arc_costs), steps)

    return StoredPaths(graph, build_row)


class ImplicitPaths(Paths):
    """A table with a path for every connected pair, which `trace_path` writes to a shared buffer."""

    def __init__(self, graph: RouterGraph) -> None:
        super().__init__(graph)
        self.buffer: Final = vec[i64]([PATH_END] * graph.size)
        self.is_minimal = self.is_complete = True

    def recompute_paths(self, graph: RouterGraph) -> ImplicitPaths:
        raise NotImplementedError

    def trace_path(self, source: i64, destination: i64, index: i64) -> i64:
        """Write the steps of the pair's path `index` to `buffer`, and return their count."""
        raise NotImplementedError

    @final
    def select_path(self, source: i64, destination: i64, index: i64) -> None:
        hop_count = self.trace_path(source, destination, index)
        self.buffer[hop_count] = PATH_END
        self.selected.steps = self.buffer
        self.selected.start = 0

    def get_length(self, source: i64, destination: i64, index: i64) -> i64:
        return self.trace_path(source, destination, index)

    @final
    def assign_path(self, request: Request, source: i64, destination: i64, index: i64) -> None:
        hop_count = self.trace_path(source, destination, index)
        self.buffer[hop_count] = PATH_END
        request.assign_path(self.buffer[: hop_count + 1], 0)


@final
class FirstShortestPaths(ImplicitPaths):
    """Each router takes its first port towards the destination. That is the path in the source's search tree."""

    def recompute_paths(self, graph: RouterGraph) -> ImplicitPaths:
        return FirstShortestPaths(graph)

    def count_paths(self, source: i64, destination: i64) -> i64:
        return i64(source != destination and self.graph.are_connected(source, destination))

    def trace_path(self, source: i64, destination: i64, index: i64) -> i64:
        distances = self.graph.get_distances()
        distances.prefetch_row(destination)
        hop_count: i64 = 0
        while source != destination:
            distances.find_minimal_arcs(source, destination, 1)
            step = self.buffer[hop_count] = self.graph.get_arc_step(source, distances.arcs[0])
            source = step >> PORT_BITS
            hop_count += 1
        return hop_count


@final
class _CountColumn:
    """Each router's hop count and shortest-path count to one destination, packed into 16 bits if they fit."""

    def __init__(self, dag: RouteDag) -> None:
        depths, path_counts = dag.hop_counts, dag.get_path_counts()
        is_packable = True
        for router in range(len(depths)):
            is_packable = is_packable and depths[router] < _UNREACHED and path_counts[router] <= _MAX_PACKED_COUNT
        packed_entries = vec[i16]([0] * (len(depths) if is_packable else i64(0)))
        for router in range(len(packed_entries)):
            packed_entries[router] = i16(i64(path_counts[router]) << _DEPTH_BITS | i64(depths[router]) & _UNREACHED)
        self._packed: Final = packed_entries
        self._depths: Final = vec[i32]() if is_packable else depths
        self._counts: Final = vec[float]() if is_packable else path_counts

    def get_depth(self, router: i64) -> i64:
        """Return the hop count of `router`, which must have a path to the destination."""
        if len(self._packed):
            return i64(self._packed[router]) & _UNREACHED
        return i64(self._depths[router])

    def count_paths(self, router: i64) -> float:
        if len(self._packed):
            return float(i64(self._packed[router]) >> _DEPTH_BITS)
        return self._counts[router]


@final
class _PrefixTree:
    """The shortest paths of one pair, as a tree in level order. Its leaves are the paths without their last hops."""

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._arcs: Final = vec[i64]([0] * _MAX_PREFIXES)  # the last arc of each prefix
        self._routers: Final = vec[i64]([0] * _MAX_PREFIXES)
        self._parents: Final = vec[i64]([0] * _MAX_PREFIXES)
        self.destination: i64 = -1
        self.length: i64 = 0
        self.first_leaf: i64 = 0
        self.size: i64 = 0

    def has_pair(self, source: i64, destination: i64) -> bool:
        return self.destination == destination and self._routers[0] == source

    def enumerate_paths(self, source: i64, destination: i64) -> bool:
        """Build the tree of two distinct, connected routers. Return False if it exceeds `_MAX_PREFIXES`."""
        adjacency, distances = self._graph.adjacency, self._graph.get_distances()
        routers = self._routers
        routers[0] = source
        self.destination = -1
        distances.prefetch_row(destination)
        distance = get_residue(distances.get_row(destination), source)  # modulo 4
        hop_count: i64 = 1
        level_start: i64 = 0
        prefix_count: i64 = 1
        while (distance - hop_count) & 3 or adjacency.find_arc(routers[level_start], destination) < 0:
            level_end = prefix_count
            for prefix_index in range(level_start, level_end):
                arc_count = distances.find_minimal_arcs(routers[prefix_index], destination, ALL_ARCS)
                if prefix_count + arc_count > _MAX_PREFIXES:
                    return False
                for i in range(arc_count):
                    arc = self._arcs[prefix_count] = distances.arcs[i]
                    routers[prefix_count] = i64(adjacency.heads[arc])
                    self._parents[prefix_count] = prefix_index
                    prefix_count += 1
            level_start = level_end
            hop_count += 1
        self.destination = destination
        self.length = hop_count
        self.first_leaf = level_start
        self.size = prefix_count
        return True

    def write_path(self, index: i64, steps: vec[i64]) -> None:
        prefix_index = self.first_leaf + index
        steps[self.length - 1] = self._graph.get_step(self._routers[prefix_index], self.destination)
        for hop_index in range(self.length - 2, -1, -1):
            arc = self._arcs[prefix_index]
            prefix_index = self._parents[prefix_index]
            steps[hop_index] = self._graph.get_arc_step(self._routers[prefix_index], arc)


@final
class AllShortestPaths(ImplicitPaths):
    """Every shortest path, with equal weights, in lexicographic order of ports.

    A pair's paths are enumerated from the distance table. A destination gets a column of path counts, which is eight
    times larger, once enumerating its paths has cost more than building that column.
    """

    def __init__(self, graph: RouterGraph) -> None:
        super().__init__(graph)
        self._columns: Final = vec[_CountColumn | None]([None] * graph.size)
        prefix_limit = graph.size if graph.is_large else i64(0)
        self._budgets: Final = vec[i64]([prefix_limit] * graph.size)  # remaining prefix allowance, by destination
        self._tree: Final = _PrefixTree(graph)

    def recompute_paths(self, graph: RouterGraph) -> ImplicitPaths:
        return AllShortestPaths(graph)

    def _load_pair(self, source: i64, destination: i64) -> _CountColumn | None:
        """Return the column of `destination`, or None if `_tree` has the pair's paths."""
        tree = self._tree
        if tree.has_pair(source, destination):
            return None
        if self._budgets[destination] > 0:
            if tree.enumerate_paths(source, destination):
                self._budgets[destination] -= max(tree.size - _BREAK_EVEN_PREFIXES, i64(0))
                return None
            self._budgets[destination] = 0
        if self._columns[destination] is None:
            self._columns[destination] = _CountColumn(build_minimal_dag(self.graph, destination))
        return self._columns[destination]

    def count_paths(self, source: i64, destination: i64) -> i64:
        if source == destination or not self.graph.are_connected(source, destination):
            return 0
        column = self._load_pair(source, destination)
        if column is None:
            return self._tree.size - self._tree.first_leaf
        return i64(min(column.count_paths(source), float(MAX_PATH_COUNT)))

    def get_length(self, source: i64, destination: i64, index: i64) -> i64:
        column = self._load_pair(source, destination)
        return self._tree.length if column is None else column.get_depth(source)

    def trace_path(self, source: i64, destination: i64, index: i64) -> i64:
        graph, steps = self.graph, self.buffer
        column = self._load_pair(source, destination)
        if column is None:
            self._tree.write_path(index, steps)
            return self._tree.length
        hop_count = column.get_depth(source)
        path_rank = _get_rank(index, column.count_paths(source))
        router = source
        for hop_index in range(hop_count):
            for arc in range(graph.first_step[router], graph.first_step[router + 1]):
                neighbour = graph.steps[arc] >> PORT_BITS
                if column.get_depth(neighbour) < hop_count - hop_index:
                    if neighbour != destination and graph.adjacency.is_terminal(neighbour):
                        continue
                    steps[hop_index] = graph.steps[arc]
                    path_count = column.count_paths(neighbour)
                    if path_rank < path_count:
                        break
                    path_rank -= path_count
            router = steps[hop_index] >> PORT_BITS
        return hop_count


def _get_rank(index: i64, path_count: float) -> float:
    """Return the position among `path_count` paths of path `index`, which is below `MAX_PATH_COUNT`."""
    return (float(index) + 0.5) * max(path_count / float(MAX_PATH_COUNT), 1.0)


@final
class CapacityPaths(ImplicitPaths):
    """The paths of a `CapacityRouter`. Destinations for which bandwidths make no difference use `base`."""

    def __init__(self, granularity: i64, base: ImplicitPaths) -> None:
        super().__init__(base.graph)
        self.is_minimal = False
        self._router: Final = CapacityRouter(base.graph, granularity)
        self._granularity: Final = granularity
        self._base: Final = base
        self._dags: Final = vec[RouteDag | None]([None] * base.graph.size)
        self._is_routed: Final = vec[bool]([False] * base.graph.size)
        self._chosen_steps: Final = vec[i64]([0] * base.graph.size)  # caches the path of the last `choose_path`
        self._chosen_pair: i64 = -1
        self._chosen_index: i64 = 0
        self._chosen_length: i64 = 0

    def recompute_paths(self, graph: RouterGraph) -> ImplicitPaths:
        return CapacityPaths(self._granularity, self._base.recompute_paths(graph))

    def get_dag(self, destination: i64) -> RouteDag | None:
        """Return the routes to `destination`, or None if they are those of `base`."""
        if not self._is_routed[destination]:
            self._is_routed[destination] = True
            dag = self._router.build_dag(destination)
            if not dag.equals_hop_count_routes:
                self._dags[destination] = dag
        return self._dags[destination]

    def count_paths(self, source: i64, destination: i64) -> i64:
        dag = self.get_dag(destination)
        if dag is None or source == destination:
            return self._base.count_paths(source, destination)
        return i64(min(dag.get_path_counts()[source], float(MAX_PATH_COUNT)))

    def trace_path(self, source: i64, destination: i64, index: i64) -> i64:
        graph, steps = self.graph, self.buffer
        dag = self.get_dag(destination)
        if dag is None:
            self._base.select_path(source, destination, index)
            return self._base.selected.copy_steps(steps, 0)
        if self._chosen_pair == source * graph.size + destination and self._chosen_index == index:
            for hop_index in range(self._chosen_length):
                steps[hop_index] = self._chosen_steps[hop_index]
            return self._chosen_length
        path_counts = dag.get_path_counts()
        path_rank = _get_rank(index, path_counts[source])
        hop_count: i64 = 0
        while source != destination:
            selected_arc: i64 = 0
            for arc in range(graph.first_step[source], graph.first_step[source + 1]):
                if dag.has_arc(source, arc):
                    selected_arc = arc
                    path_count = path_counts[graph.steps[arc] >> PORT_BITS]
                    if path_rank < path_count:
                        break
                    path_rank -= path_count
            steps[hop_count] = graph.steps[selected_arc]
            source = steps[hop_count] >> PORT_BITS
            hop_count += 1
        return hop_count

    def choose_path(self, source: i64, destination: i64, sample: float) -> i64:
        """Decode `sample` hop by hop, as in arithmetic coding."""
        graph = self.graph
        dag = self.get_dag(destination)
        if dag is None:
            return self._base.choose_path(source, destination, sample)
        path_counts = dag.get_path_counts()
        path_rank = 0.0
        router = source
        hop_count: i64 = 0
        while router != destination:
            threshold = min(sample, 1 - 1e-12) * dag.get_total_weight(router)
            arc = graph.first_step[router]
            weight = dag.get_weight(router, arc)
            while threshold >= weight:
                if weight > 0:
                    threshold -= weight
                    path_rank += path_counts[graph.steps[arc] >> PORT_BITS]
                arc += 1
                weight = dag.get_weight(router, arc)
            sample = threshold / weight
            self._chosen_steps[hop_count] = graph.steps[arc]
            router = graph.steps[arc] >> PORT_BITS
            hop_count += 1
        rank_scale = max(path_counts[source] / float(MAX_PATH_COUNT), 1.0)
        self._chosen_pair = source * graph.size + destination if rank_scale == 1.0 else i64(-1)
        self._chosen_index = min(i64(path_rank / rank_scale), i64(MAX_PATH_COUNT - 1))
        self._chosen_length = hop_count
        return self._chosen_index

    def get_weights(self, source: i64, destination: i64) -> vec[float]:
        dag = self.get_dag(destination)
        if dag is None:
            return vec[float]()
        weights = vec[float]([1.0] * self.count_paths(source, destination))
        for index in range(len(weights)):
            router = source
            for hop_index in range(self.trace_path(source, destination, index)):
                next_router = self.buffer[hop_index] >> PORT_BITS
                arc = self.graph.adjacency.find_arc(router, next_router)
                weights[index] *= dag.get_weight(router, arc) / dag.get_total_weight(router)
                router = next_router
        return weights

    def is_unweighted(self, source: i64, destination: i64) -> bool:
        return self.get_dag(destination) is None

    def get_hop_counts(self, source: i64) -> vec[i32]:
        dag = self.get_dag(source)
        return self.graph.build_tree(source).depth if dag is None else dag.hop_counts


def get_multipath_dag(paths: Paths, destination: i64) -> RouteDag:
    """Return the paths to `destination` of a table of several computed paths per pair, which may be very numerous."""
    dag = paths.get_dag(destination) if isinstance(paths, CapacityPaths) else None
    return build_minimal_dag(paths.graph, destination) if dag is None else dag
