"""Compiled path tables: compact, shared between endpoints, and built lazily."""

from collections.abc import Mapping
from typing import Any, Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i32, i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, PORT_BITS, Request, list_path_routers
from merlinpy.engine.rng import XorShift
from merlinpy.engine.shortest_paths import ShortestPathTree
from merlinpy.network.routing.graph import RouterGraph

MAX_PATH_COUNT: Final = (1 << 31) - 2
"""A pair with more shortest paths than this uses an evenly spaced subset of this size."""
MAX_WEIGHT: Final = 1e30
NO_ROUTER: Final = "which is not a router id or a node name"
_MAX_LISTED: Final = 100_000
_RESCALE_THRESHOLD: Final = 1e-3  # SST keeps five decimals, so a pair's weights are rescaled if all are below this


@final
class PathView:
    """A reference to one path: `steps[start]` up to the next PATH_END."""

    def __init__(self) -> None:
        self.steps = vec[i64]()
        self.start: i64 = 0

    def copy_steps(self, steps: vec[i64], offset: i64) -> i64:
        """Copy the path, excluding PATH_END, to `steps[offset:]`, and return the offset after it."""
        i = self.start
        while self.steps[i] != PATH_END:
            steps[offset] = self.steps[i]
            offset += 1
            i += 1
        return offset


def count_hops(steps: vec[i64], start: i64) -> i64:
    end_index = start
    while steps[end_index] != PATH_END:
        end_index += 1
    return end_index - start


class Paths:
    """A path table: a list of weighted paths, indexed from 0, for each pair of distinct routers."""

    def __init__(self, graph: RouterGraph, selected: PathView | None = None) -> None:
        self.graph: Final = graph
        self.selected: Final = PathView() if selected is None else selected
        self.is_complete = False  # true if the table is computed from the graph and covers every connected pair
        self.is_minimal = False  # true if `is_complete` holds and every path has the minimum hop count

    def count_paths(self, source: i64, destination: i64) -> i64:
        raise NotImplementedError

    def select_path(self, source: i64, destination: i64, index: i64) -> None:
        """Set `selected` to path `index` of the pair. `selected` is valid until the next call."""
        raise NotImplementedError

    def get_length(self, source: i64, destination: i64, index: i64) -> i64:
        raise NotImplementedError

    def assign_path(self, request: Request, source: i64, destination: i64, index: i64) -> None:
        """Assign path `index` of the pair to `request`."""
        raise NotImplementedError

    def choose_path(self, source: i64, destination: i64, sample: float) -> i64:
        """Return the index of the path that the uniform `sample` in [0, 1) selects by weight."""
        return i64(sample * float(self.count_paths(source, destination)))

    def get_weights(self, source: i64, destination: i64) -> vec[float]:
        """Return the weights of the pair's paths, or an empty vector if they are equal."""
        return vec[float]()

    def is_computed(self, source: i64, destination: i64) -> bool:
        """Return whether the pair's paths are enumerated on demand, so may be too numerous to list."""
        return self.is_complete

    def is_unweighted(self, source: i64, destination: i64) -> bool:
        """Return whether the pair's paths are computed shortest paths with equal weights."""
        return self.is_minimal

    def recompute_paths(self, graph: RouterGraph) -> Paths:
        """Return a table of the same kind for `graph`. This table must be `is_complete`."""
        raise NotImplementedError

    def get_effective_table(self) -> Paths:
        """Return a table that has the same paths for now, and is faster to read."""
        return self

    def get_version(self, source: i64, destination: i64) -> i64:
        """Return a version number that changes when the pair's paths are replaced."""
        return 0

    def get_hop_counts(self, source: i64) -> vec[i32]:
        """Return the hop count of the longest path from `source` to each router, or -1 if there is none.

        A table that is stored by destination gives the opposite direction instead, for every `source`.
        """
        if self.is_minimal:
            return self.graph.build_tree(source).depth
        hops = vec[i32]([-1] * self.graph.size)
        for destination in range(self.graph.size):
            for index in range(self.count_paths(source, destination) if destination != source else i64(0)):
                hops[destination] = max(hops[destination], i32(self.get_length(source, destination, index)))
        return hops

    def draw_path(self, source: i64, destination: i64, rng: XorShift) -> bool:
        """Set `selected` to a uniformly sampled path of the pair, ignoring weights. Return False if there is none."""
        path_count = self.count_paths(source, destination)
        if path_count:
            self.select_path(source, destination, rng.next_below(path_count))
        return path_count > 0

    @final
    def get_fractions(self, source: i64, destination: i64) -> vec[float]:
        """Return the fraction of the pair's traffic on each of its paths."""
        path_count = self.count_paths(source, destination)
        weights = self.get_weights(source, destination)
        total_weight = 0.0
        for weight in weights:
            total_weight += weight
        if total_weight == 0:  # if all weights are 0, the first path is always chosen
            return vec[float]([float(i == 0) if len(weights) else 1 / float(path_count) for i in range(path_count)])
        return vec[float]([weight / total_weight for weight in weights])

    @final
    def list_paths(self, source: i64, destination: i64) -> list[tuple[float, list[int]]]:
        """Return the pair's paths in script form: `[(weight, hops), ...]`."""
        if source == destination:
            return [(1.0, [])]
        path_count = self.count_paths(source, destination)
        if path_count > _MAX_LISTED:
            raise ConfigError(
                f"routers {source} and {destination} have more than {_MAX_LISTED:,} shortest paths, which is too many "
                "to list. Use topo.calculate_routing_table(), which has one path for each pair."
            )
        weights = self.get_weights(source, destination)
        return [
            (weights[index] if len(weights) else 1 / float(path_count), self.list_hops(source, destination, index))
            for index in range(path_count)
        ]

    @final
    def list_hops(self, source: i64, destination: i64, index: i64) -> list[int]:
        """Return the routers after `source` on path `index` of the pair."""
        self.select_path(source, destination, index)
        return list_path_routers(self.selected.steps, self.selected.start)


@final
class PathRow:
    """The paths from one router. Those to router d have the indices `first_path[d]` up to `first_path[d + 1]`."""

    def __init__(self, steps: vec[i64], first_path: vec[i32], starts: vec[i32], weights: vec[float]) -> None:
        self.steps: Final = steps
        self.first_path: Final = first_path
        self.starts: Final = starts  # offset in `steps` of each path
        self.weights: Final = weights  # per-path weights, then per-pair prefix sums; empty if no pair has two paths

    def count_paths(self, destination: i64) -> i64:
        return i64(self.first_path[destination + 1] - self.first_path[destination])

    def get_start(self, destination: i64, index: i64) -> i64:
        return i64(self.starts[i64(self.first_path[destination]) + index])

    def get_length(self, destination: i64, index: i64) -> i64:
        return count_hops(self.steps, self.get_start(destination, index))

    def get_max_hops(self, destination: i64) -> i64:
        max_hops: i64 = 0
        for index in range(self.count_paths(destination)):
            max_hops = max(max_hops, self.get_length(destination, index))
        return max_hops

    def get_total_weight(self, destination: i64) -> float:
        return self.weights[len(self.starts) + i64(self.first_path[destination + 1]) - 1]

    def choose_path(self, destination: i64, sample: float) -> i64:
        path_count = self.count_paths(destination)
        if path_count < 2:
            return 0
        sum_offset = i64(self.first_path[destination]) + len(self.starts)
        threshold = round_to_float32(sample * self.get_total_weight(destination))
        index: i64 = 0
        while index < path_count - 1 and threshold > self.weights[sum_offset + index]:
            index += 1
        return index

    def get_weights(self, destination: i64) -> vec[float]:
        if len(self.weights) == 0:
            return self.weights
        return self.weights[i64(self.first_path[destination]) : i64(self.first_path[destination + 1])]


@final
class StoredPaths(Paths):
    """Explicitly stored paths. `row_provider(source)` returns a `PathRow`, a script row, or None for shortest paths."""

    def __init__(self, graph: RouterGraph, row_provider: Any = None) -> None:
        super().__init__(graph)
        self._rows: Final = vec[PathRow | None]([None] * graph.size)
        self._row_provider: Final = row_provider
        self.is_complete = self.is_minimal = row_provider is None

    def recompute_paths(self, graph: RouterGraph) -> Paths:
        return StoredPaths(graph)

    def get_row(self, source: i64) -> PathRow:
        row = self._rows[source]
        return row if row is not None else self._add_row(source)

    def _add_row(self, source: i64) -> PathRow:
        script_value = None if self._row_provider is None else self._row_provider(source)
        if script_value is None:
            row = build_tree_row(self.graph, self.graph.build_tree(source), self.graph.steps)
        else:
            row = script_value if isinstance(script_value, PathRow) else _parse_row(self.graph, source, script_value)
        self._rows[source] = row
        return row

    def count_paths(self, source: i64, destination: i64) -> i64:
        return self.get_row(source).count_paths(destination)

    def select_path(self, source: i64, destination: i64, index: i64) -> None:
        row = self.get_row(source)
        self.selected.steps = row.steps
        self.selected.start = row.get_start(destination, index)

    def draw_path(self, source: i64, destination: i64, rng: XorShift) -> bool:
        row = self.get_row(source)
        path_count = row.count_paths(destination)
        if path_count:
            self.selected.steps = row.steps
            self.selected.start = row.get_start(destination, rng.next_below(path_count))
        return path_count > 0

    def get_length(self, source: i64, destination: i64, index: i64) -> i64:
        return self.get_row(source).get_length(destination, index)

    def assign_path(self, request: Request, source: i64, destination: i64, index: i64) -> None:
        row = self.get_row(source)
        request.assign_path(row.steps, row.get_start(destination, index))

    def choose_path(self, source: i64, destination: i64, sample: float) -> i64:
        return self.get_row(source).choose_path(destination, sample)

    def get_weights(self, source: i64, destination: i64) -> vec[float]:
        return self.get_row(source).get_weights(destination)


def round_to_float32(value: float) -> float:
    """Round `value` to single precision by Veltkamp splitting. SST compares weights in single precision."""
    scaled_value = value * 536870913.0
    return scaled_value - (scaled_value - value)


def build_tree_row(graph: RouterGraph, tree: ShortestPathTree, arc_steps: vec[i64]) -> PathRow:
    """Return the row of paths from the root of `tree`. `arc_steps` has the step of each arc."""
    step_count: i64 = 0
    for depth in tree.depth:
        step_count += i64(depth) + 1
    steps = vec[i64]([PATH_END] * step_count)
    first_path = vec[i32]([0] * (graph.size + 1))
    starts = vec[i32]([0] * (tree.size - 1))
    start_index: i64 = 0
    path_count: i64 = 0
    for destination in range(graph.size):
        hop_count = i64(tree.depth[destination])
        if hop_count > 0:
            router = destination
            for i in range(start_index + hop_count - 1, start_index - 1, -1):
                steps[i] = arc_steps[i64(tree.arc[router])]
                router = i64(tree.parent[router])
            starts[path_count] = i32(start_index)
            path_count += 1
            start_index += hop_count + 1
        first_path[destination + 1] = i32(path_count)
    return PathRow(steps, first_path, starts, vec[float]())


@final
class RowBuilder:
    """Builds the `PathRow` of one source router from paths in any order."""

    def __init__(self, graph: RouterGraph, source: i64) -> None:
        self._graph: Final = graph
        self._source: Final = source
        self._steps = vec[i64]()
        self._starts = vec[i32]([0])
        self._destinations = vec[i32]()
        self._weights = vec[float]()

    def add_step(self, step: i64) -> None:
        self._steps = append(self._steps, step)

    def end_path(self, weight: float) -> None:
        """Complete the path formed by the steps added since the previous call."""
        for index in range(i64(self._starts[-1]), len(self._steps) - 1 if self._graph.has_terminals else i64(0)):
            self._graph.check_forwarding(self._steps[index] >> PORT_BITS)
        self._destinations = append(self._destinations, i32(self._steps[-1] >> PORT_BITS))
        self._weights = append(self._weights, weight)
        self._steps = append(self._steps, PATH_END)
        self._starts = append(self._starts, i32(len(self._steps)))

    def add_script_paths(self, destination: i64, script_value: Any) -> None:
        """Validate a script's `[(weight, hops), ...]` against the graph, and add the paths."""
        try:
            paths = [(float(weight), list(hops)) for weight, hops in script_value]
        except TypeError, ValueError:
            raise ConfigError(
                f"routing_table[{self._source}][{destination}] must be a list of (weight, [router, ...]) pairs."
            ) from None
        for weight, hops in paths:
            if not 0 <= weight < MAX_WEIGHT:
                raise ConfigError(
                    f"routing_table[{self._source}][{destination}] has the weight {weight}: use 0 or more."
                )
            self._steps = append_checked_path(self._steps, self._graph, self._source, destination, hops)
            self._steps, _ = pop(self._steps)
            self.end_path(weight)

    def build_row(self, first_destination: i64, size: i64) -> PathRow:
        """Return the row of `size` destinations, indexed from 0 at `first_destination`."""
        path_count = len(self._destinations)
        first_path = vec[i32]([0] * (size + 1))
        for destination in self._destinations:
            first_path[i64(destination) - first_destination] += 1
        for router in range(size):
            first_path[router + 1] += first_path[router]
        starts = vec[i32]([0] * path_count)
        weights = vec[float]([0.0] * (2 * path_count))
        for path_index in range(path_count - 1, -1, -1):
            router = i64(self._destinations[path_index]) - first_destination
            first_path[router] -= 1
            starts[i64(first_path[router])] = self._starts[path_index]
            weights[i64(first_path[router])] = self._weights[path_index]
        for router in range(size):
            _accumulate_weights(weights, i64(first_path[router]), i64(first_path[router + 1]), path_count)
        return PathRow(self._steps, first_path, starts, weights)


def _accumulate_weights(weights: vec[float], start_index: i64, end_index: i64, sum_offset: i64) -> None:
    """Round `weights[start:end]` as SST does, and store their prefix sums `sum_offset` elements later."""
    max_weight = 0.0
    for path_index in range(start_index, end_index):
        max_weight = max(max_weight, weights[path_index])
    weight_scale = max_weight if 0 < max_weight < _RESCALE_THRESHOLD else 1.0
    prefix_sum = 0.0
    for path_index in range(start_index, end_index):
        weight = weights[path_index] / weight_scale
        weights[path_index] = weight if weight == 1.0 else round_to_float32(round(weight, 5))
        prefix_sum = weights[sum_offset + path_index] = round_to_float32(prefix_sum + weights[path_index])


def _parse_row(graph: RouterGraph, source: i64, script_value: Any) -> PathRow:
    """Compile a script's `{destination: [(weight, hops), ...]}`, validating it against the graph."""
    if not isinstance(script_value, Mapping):
        raise ConfigError(f"routing_table[{source}] must be a dict from destination router to a list of paths.")
    builder = RowBuilder(graph, source)
    for key, paths in script_value.items():
        destination = graph.find_router(key)
        if destination < 0:
            raise ConfigError(f"routing_table[{source}] has the destination {key!r}, {NO_ROUTER}.")
        if destination != source:
            builder.add_script_paths(destination, paths)
    return builder.build_row(0, graph.size)


def append_checked_path(
    steps: vec[i64], graph: RouterGraph, source: i64, destination: i64, hops: list[Any]
) -> vec[i64]:
    """Validate `hops` and append its steps to `steps`. As in SST, the path ends on first reaching `destination`."""
    if len(hops) == 0 or graph.find_router(hops[-1]) != destination:
        raise _make_path_error(graph, source, destination, hops, "must end at that router")
    router = source
    for hop in hops:
        next_router = graph.find_router(hop)
        if next_router < 0:
            raise _make_path_error(graph, source, destination, hops, f"has {hop!r}, {NO_ROUTER}")
        step = graph.get_step(router, next_router)
        if step == PATH_END:
            link_name = f"from {graph.format_router(router)} to {graph.format_router(next_router)}"
            reason = f"uses a link {link_name}, and the graph has none"
            if next_router == source == router:
                reason = "must leave out its source router"
            raise _make_path_error(graph, source, destination, hops, reason)
        steps = append(steps, step)
        router = step >> PORT_BITS
        if router == destination:
            break
        graph.check_forwarding(router)
    return append(steps, PATH_END)


def _make_path_error(graph: RouterGraph, source: int, destination: int, hops: list[Any], reason: str) -> ConfigError:
    return ConfigError(
        f"the path {hops} from router {graph.format_router(source)} to {graph.format_router(destination)} {reason}."
    )
