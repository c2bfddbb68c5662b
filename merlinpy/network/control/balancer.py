"""DijkstraController's path updates: moves traffic to lower-cost paths, and away from failed links."""

import math
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from merlinpy.engine.request import PORT_BITS, PORT_MASK
from merlinpy.network.control.link_weights import LinkWeights
from merlinpy.network.control.path_equalizer import Commodity, PathEqualizer, WeightedPath
from merlinpy.network.control.shortest_path_trees import INFINITE_WEIGHT
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.live_paths import LivePaths
from merlinpy.network.routing.paths import Paths, count_hops

type PathChanges = dict[tuple[int, int], Any]
"""Paths by router pair, in the format of `Controller.install`."""

CONGESTION_PENALTY: Final = 0.1
"""The path penalty at which traffic starts to be moved."""
_IDLE_PENALTY: Final = 0.01  # below this penalty a pair returns to its base paths
_MIN_FRACTION: Final = 0.001
_MAX_PASS_COUNT: Final = 20  # per steepness
_SETTLED_FRACTION: Final = 0.002  # the passes end when one moves less than this fraction of the traffic

# CPU costs, in units of roughly one simulated packet hop.
_WORK_TO_READ: Final = 2  # per path read
_WORK_TO_INSTALL: Final = 30  # per path installed


def copy_to_vec(array: Any) -> vec[float]:
    """Copy a one-dimensional numpy array into a vec."""
    return vec[float](array)


@final
class Balancer:
    """Reads the installed paths and returns changes to them. It stores no paths.

    `owners` holds, per router pair, the id of the controller that set its paths, or 0. `owner` is this controller's id.
    """

    def __init__(self, tables: list[LivePaths], owners: vec[i32], owner: i64, max_hops: i64, params: Any) -> None:
        graph = tables[0].graph.get_physical_graph()
        self._graph: Final[RouterGraph] = graph
        self._tables: Final = tables
        self._owners: Final = owners
        self._owner: Final = owner
        self._max_hops: Final = max_hops
        self._max_paths: Final[i64] = params.max_paths
        self._step: Final[float] = params.step
        # Penalties derive from noisy load measurements, so the margin grows with the penalty.
        self._equalizer: Final = PathEqualizer(graph, max_hops, CONGESTION_PENALTY / 2, params.tolerance, _MIN_FRACTION)
        # Maps a port to its link index; set for the first of parallel links.
        self._link_by_port: Final = vec[i64]([0] * len(graph.link_targets))
        for router_id in range(graph.size):
            for link_index in range(graph.first_step[router_id], graph.first_step[router_id + 1]):
                self._link_by_port[graph.first_link[router_id] + (graph.steps[link_index] & PORT_MASK)] = link_index
        self._depths: Final = vec[vec[i32]]([vec[i32]() for _router in range(graph.size)])
        self._weights = LinkWeights([], [], 0.0, 0.0)
        self._has_down_links = False
        self._down_link_ends = vec[i64]()  # the two router ids of each failed link that the base tables may use
        self.rejected_hop_count: i64 = 0  # length of the longest repair path that exceeded `max_hops`
        self._next_source: i64 = 0

    def get_work(self) -> int:
        """Return the work of the last call of `balance_paths` or `repair_paths`."""
        return self._equalizer.work

    def compute_link_loads(self, first_demand: vec[float], second_demand: vec[float]) -> tuple[vec[float], vec[float]]:
        """Return the load that each of two demand matrices puts on each link under the installed paths."""
        router_count = self._graph.size
        first_loads = vec[float]([0.0] * len(self._graph.steps))
        second_loads = vec[float]([0.0] * len(self._graph.steps))
        for pair_index in range(len(first_demand)):
            if first_demand[pair_index] > 0 or second_demand[pair_index] > 0:
                source, destination = pair_index // router_count, pair_index % router_count
                for path in self._read_paths(self._get_table(source, destination), source, destination):
                    for link_index in path.links:
                        first_loads[link_index] += path.fraction * first_demand[pair_index]
                        second_loads[link_index] += path.fraction * second_demand[pair_index]
        return first_loads, second_loads

    def balance_paths(
        self,
        weights: LinkWeights,
        steepnesses: list[float],
        sources: list[int],
        demand: vec[float],
        sent_rates: vec[float],
        work_limit: i64,
    ) -> PathChanges:
        """Balance `sources` until they settle or the work exceeds `work_limit`. Skip pairs with negative `demand`.

        Paths are chosen for `demand`. `sent_rates` holds the rate that each pair currently achieves. Sources that the
        first pass does not reach come first in the next call. The weights take each of `steepnesses` in turn.
        """
        weights.set_steepness(steepnesses[0])
        self._begin_pass(weights)
        router_count, equalizer = self._graph.size, self._equalizer
        changes: PathChanges = {}
        commodities: list[Commodity] = []
        total_rate = moved_rate = 0.0
        install_work: i64 = 0
        ordered_sources = [source_id for source_id in sources if source_id >= self._next_source]
        ordered_sources += [source_id for source_id in sources if source_id < self._next_source]
        for source_id in ordered_sources:
            source = i64(source_id)
            if equalizer.work + install_work > work_limit:
                self._next_source = source
                break
            for destination in range(router_count):
                pair_index = source * router_count + destination
                owner_id, rate = i64(self._owners[pair_index]), demand[pair_index]
                if not (rate >= 0 and (owner_id == self._owner or (owner_id == 0 and rate > 0))):
                    continue
                weights.actual_fraction = sent_rates[pair_index] / max(rate, 1.0)
                table = self._get_table(source, destination)
                paths = self._read_paths(table, source, destination)
                if owner_id != 0 and self._restore_base_paths(table, source, destination, paths, rate):
                    changes[source, destination] = None
                elif rate > 0 and paths:
                    commodity = Commodity(source, destination, rate, paths)
                    commodity.sent_fraction = weights.actual_fraction
                    commodity.movable_fraction = self._step if self._step < 1 else math.inf
                    commodity.min_penalty = CONGESTION_PENALTY if owner_id == 0 else 0.0
                    commodities.append(commodity)
                    total_rate += rate
                    moved_rate += rate * equalizer.equalize_paths(commodity)
                    if commodity.has_changed:
                        install_work += _WORK_TO_INSTALL * (len(commodity.paths) + 1)
        for stage_index, steepness in enumerate(steepnesses):
            weights.set_steepness(steepness)
            stage_limit = (work_limit - install_work) * (stage_index + 1) // len(steepnesses)
            for _pass in range(i64(_MAX_PASS_COUNT)):
                if moved_rate <= _SETTLED_FRACTION * total_rate or equalizer.work > stage_limit:
                    break
                moved_rate = equalizer.run_pass(commodities)
            moved_rate = total_rate
        for commodity in commodities:
            if commodity.has_changed:
                weights.actual_fraction = commodity.sent_fraction
                new_paths = self._to_install_format(commodity.paths, commodity.rate)
                changes[commodity.source, commodity.destination] = new_paths
        return changes

    def repair_paths(
        self, weights: LinkWeights, routers: list[int], demand: vec[float], sent_rates: vec[float]
    ) -> PathChanges:
        """Move all pairs of `routers` off failed links. A disconnected pair keeps its paths."""
        self._begin_pass(weights)
        graph = self._graph
        changes: PathChanges = {}
        router_ids = vec[i64](routers)
        for source in router_ids:
            for destination in router_ids:
                for table in self._tables:
                    if source != destination and self._uses_down_link(table, source, destination):
                        pair_index = source * graph.size + destination
                        weights.actual_fraction = sent_rates[pair_index] / max(demand[pair_index], 1.0)
                        self._repair_pair(source, destination, demand[pair_index], changes)
                        break
        return changes

    def _begin_pass(self, weights: LinkWeights) -> None:
        self._weights = weights
        self._equalizer.weights = weights
        self._equalizer.trees.source = -1
        self._equalizer.work = 0
        graph = self._graph
        self._has_down_links = False
        self._down_link_ends = vec[i64]()
        for router_id in range(graph.size):
            for link_index in range(graph.first_step[router_id], graph.first_step[router_id + 1]):
                neighbour = graph.steps[link_index] >> PORT_BITS
                if weights.weights[link_index] == INFINITE_WEIGHT:
                    self._has_down_links = True
                    if (router_id, neighbour) not in self._tables[0].graph.down_links:
                        self._down_link_ends = append(append(self._down_link_ends, router_id), neighbour)

    def _restore_base_paths(
        self, table: LivePaths, source: i64, destination: i64, paths: list[WeightedPath], rate: float
    ) -> bool:
        """Restore a pair's base paths if they are up and would be uncongested. Return whether they were restored."""
        weights = self._weights
        for path in paths:
            if rate > 0 and weights.get_path_penalty(path.links) > _IDLE_PENALTY:
                return False
        base_paths = self._read_paths(table.base, source, destination)
        self._replace_load(paths, base_paths, rate)
        is_uncongested = True
        for path in base_paths:
            is_uncongested = is_uncongested and (rate == 0 or weights.get_path_penalty(path.links) < _IDLE_PENALTY)
        for other_table in self._tables:
            is_uncongested = is_uncongested and not self._uses_down_link(other_table.base, source, destination)
        if not is_uncongested:
            self._replace_load(base_paths, paths, rate)
        return is_uncongested

    def _replace_load(self, old_paths: list[WeightedPath], new_paths: list[WeightedPath], rate: float) -> None:
        if rate > 0:
            for path in old_paths:
                self._weights.add_path_load(path.links, -path.fraction * rate)
            for path in new_paths:
                self._weights.add_path_load(path.links, path.fraction * rate)

    def _uses_down_link(self, table: Paths, source: i64, destination: i64) -> bool:
        down_link_ends = self._down_link_ends
        if not self._has_down_links:
            return False
        if table.is_unweighted(source, destination):
            source_depths, destination_depths = self._get_depths(source), self._get_depths(destination)
            has_down_link = False
            for i in range(0, len(down_link_ends), 2):
                hop_count = source_depths[down_link_ends[i]] + 1 + destination_depths[down_link_ends[i + 1]]
                has_down_link = has_down_link or hop_count == source_depths[destination] > 0
            if not has_down_link or table.count_paths(source, destination) > 1:
                return has_down_link
        paths = self._read_paths(table, source, destination)
        return any(self._weights.get_path_cost(path.links) >= INFINITE_WEIGHT for path in paths)

    def _get_depths(self, router_id: i64) -> vec[i32]:
        if len(self._depths[router_id]) == 0:
            self._depths[router_id] = self._tables[0].graph.build_tree(router_id).depth
        return self._depths[router_id]

    def _repair_pair(self, source: i64, destination: i64, rate: float, changes: PathChanges) -> None:
        """Spread a pair's traffic over its surviving paths, or move it to the lowest-cost path if none survives."""
        paths = self._read_paths(self._get_table(source, destination), source, destination)
        surviving_paths = [
            WeightedPath(path.links, path.fraction)
            for path in paths
            if self._weights.get_path_cost(path.links) < INFINITE_WEIGHT
        ]
        if not surviving_paths:
            links = self._equalizer.find_shortest_path(source, destination)
            if len(links) > self._max_hops:
                unit_weights = [weight if weight == INFINITE_WEIGHT else 1.0 for weight in self._weights.weights]
                self._equalizer.trees.update_tree(source, vec[float](unit_weights))
                links = self._equalizer.trees.get_path_links(destination)
                self._equalizer.trees.source = -1
            if len(links) > self._max_hops:
                self.rejected_hop_count = max(self.rejected_hop_count, len(links))
            if not 0 < len(links) <= self._max_hops:
                return
            surviving_paths = [WeightedPath(links, 1.0)]
        total_fraction = 0.0
        for path in surviving_paths:
            total_fraction += path.fraction
        for path in surviving_paths:
            path.fraction /= total_fraction
        self._replace_load(paths, surviving_paths, rate)
        changes[source, destination] = self._to_install_format(surviving_paths, rate)

    def _get_table(self, source: i64, destination: i64) -> LivePaths:
        for table in self._tables:
            if table.count_paths(source, destination):
                return table
        return self._tables[0]

    def _read_paths(self, table: Paths, source: i64, destination: i64) -> list[WeightedPath]:
        """Return a pair's paths with non-zero weight. Equal paths beyond `max_paths` are sampled at even spacing."""
        path_count = table.count_paths(source, destination)
        is_even = path_count == 1 or table.is_unweighted(source, destination)
        is_sampled = not is_even and path_count > self._max_paths and table.is_computed(source, destination)
        is_even = is_even or is_sampled
        sample_count = min(path_count, self._max_paths) if is_even else path_count
        fractions = vec[float]() if is_even or path_count == 0 else table.get_fractions(source, destination)
        paths = []
        for sample_index in range(sample_count):
            fraction = 1.0 / float(sample_count) if is_even else fractions[sample_index]
            if fraction > 0:
                path_index = (2 * sample_index + 1) * path_count // (2 * sample_count)
                if is_sampled:
                    path_index = table.choose_path(
                        source, destination, (float(sample_index) + 0.5) / float(sample_count)
                    )
                table.select_path(source, destination, path_index)
                links = self._get_path_links(source, table.selected.steps, table.selected.start)
                paths.append(WeightedPath(links, fraction))
        self._equalizer.work += _WORK_TO_READ * sample_count
        return paths

    def _get_path_links(self, router_id: i64, steps: vec[i64], start_index: i64) -> vec[i64]:
        links = vec[i64]([0] * count_hops(steps, start_index))
        for hop_index in range(len(links)):
            step = steps[start_index + hop_index]
            links[hop_index] = self._link_by_port[self._graph.first_link[router_id] + (step & PORT_MASK)]
            router_id = step >> PORT_BITS
        return links

    def _to_install_format(self, paths: list[WeightedPath], rate: float) -> list[tuple[float, list[int]]]:
        """Return the paths in use, merging the smallest into the lowest-cost one until at most `max_paths` remain."""
        used_paths = [path for path in paths if path.fraction > 1e-9]
        while len(used_paths) > self._max_paths:
            min_cost_path = smallest_path = used_paths[0]
            for path in used_paths:
                if self._weights.get_path_cost(path.links) < self._weights.get_path_cost(min_cost_path.links):
                    min_cost_path = path
            for path in used_paths:
                is_smaller = smallest_path is min_cost_path or path.fraction < smallest_path.fraction
                if is_smaller and path is not min_cost_path:
                    smallest_path = path
            self._equalizer.shift_fraction(smallest_path, min_cost_path, smallest_path.fraction, rate)
            used_paths.remove(smallest_path)
        self._equalizer.work += _WORK_TO_INSTALL * (len(used_paths) + 1)
        return self._equalizer.list_hops(used_paths)
