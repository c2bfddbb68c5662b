"""Gradient projection on path flows, which DijkstraController and `optimum` share."""

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import PORT_BITS
from merlinpy.network.control.link_weights import LinkWeights
from merlinpy.network.control.shortest_path_trees import INFINITE_WEIGHT, IncrementalShortestPathTrees
from merlinpy.network.routing.graph import RouterGraph

_MAX_MOVE_COUNT: Final = 8  # per commodity and pass

# CPU costs, in units of roughly one simulated packet hop.
_WORK_TO_MOVE: Final = 4
_WORK_TO_QUEUE: Final = 40  # per heap pop


@final
class WeightedPath:
    """`links` are indexed like `graph.steps`."""

    def __init__(self, links: vec[i64], fraction: float) -> None:
        self.links: Final = links
        self.fraction = fraction

    def has_links(self, links: vec[i64]) -> bool:
        if len(links) != len(self.links):
            return False
        hop_index: i64 = 0
        while hop_index < len(links) and links[hop_index] == self.links[hop_index]:
            hop_index += 1
        return hop_index == len(links)


@final
class Commodity:
    """The demand of one router pair, and its split over `paths`."""

    def __init__(self, source: i64, destination: i64, rate: float, paths: list[WeightedPath]) -> None:
        self.source: Final = source
        self.destination: Final = destination
        self.rate: Final = rate
        self.paths = paths
        self.sent_fraction = 1.0  # fraction of `rate` that the pair currently achieves
        self.movable_fraction = math.inf  # limit on the sum of the fractions that are still moved
        self.min_penalty = 0.0  # no traffic moves while the penalty of every path is lower
        self.has_changed = False


@final
class PathEqualizer:
    """Moves traffic between paths until their costs match, which minimizes the integral of the link weights.

    Traffic moves only to a path that is cheaper by `margin` plus `tolerance` times that path's penalty, and no path
    keeps less than `min_fraction` of a commodity.
    """

    def __init__(self, graph: RouterGraph, max_hops: i64, margin: float, tolerance: float, min_fraction: float) -> None:
        self._graph: Final = graph
        self._max_hops: Final = max_hops
        self._margin: Final = margin
        self._tolerance: Final = tolerance
        self._min_fraction: Final = min_fraction
        self.trees: Final = IncrementalShortestPathTrees(graph)
        self.weights = LinkWeights([], [], 0.0, 0.0)
        self.work: i64 = 0

    def find_shortest_path(self, source: i64, destination: i64) -> vec[i64]:
        """Return the lowest-cost path under the weights at the first of consecutive calls for `source`."""
        self._update_tree(source, self.weights.weights)
        return self.trees.get_path_links(destination)

    def _update_tree(self, source: i64, weights: vec[float]) -> None:
        trees = self.trees
        if trees.source != source:
            trees.update_tree(source, weights)
            self.work += len(weights) // 8 + _WORK_TO_QUEUE * trees.queue_pop_count

    def sum_distances(self, commodities: list[Commodity], weights: vec[float]) -> float:
        """Return the total cost of sending every commodity along its lowest-cost path under `weights`."""
        self.trees.source = -1
        total_cost = 0.0
        for commodity in commodities:
            self._update_tree(commodity.source, weights)
            total_cost += commodity.rate * self.trees.distance[commodity.destination]
        return total_cost

    def run_pass(self, commodities: list[Commodity]) -> float:
        """Equalize each of `commodities`, which are grouped by source. Return the total rate that moved."""
        self.trees.source = -1
        moved_rate = 0.0
        for commodity in commodities:
            moved_rate += commodity.rate * self.equalize_paths(commodity)
        return moved_rate

    def equalize_paths(self, commodity: Commodity) -> float:
        """Add the lowest-cost path to `commodity` and equalize its paths. Return the fraction that moved."""
        weights, paths = self.weights, commodity.paths
        weights.actual_fraction = commodity.sent_fraction
        max_penalty = 0.0
        for path in paths:
            max_penalty = max(max_penalty, weights.get_path_penalty(path.links))
        self.work += len(paths)
        if max_penalty < commodity.min_penalty or commodity.movable_fraction < self._min_fraction:
            return 0.0
        links = self.find_shortest_path(commodity.source, commodity.destination)
        if 0 < len(links) <= self._max_hops and not any(path.has_links(links) for path in paths):
            paths.append(WeightedPath(links, 0.0 if paths else 1.0))
            if len(paths) == 1:
                weights.add_path_load(links, commodity.rate)
        total_fraction = 0.0
        for _move in range(i64(_MAX_MOVE_COUNT) if len(paths) > 1 else i64(0)):
            moved_fraction = self._move_traffic(commodity)
            if moved_fraction == 0:
                break
            commodity.has_changed = True
            commodity.movable_fraction -= moved_fraction
            total_fraction += moved_fraction
        if any(path.fraction == 0 for path in paths):
            commodity.paths = [path for path in paths if path.fraction > 0]
        return total_fraction

    def _move_traffic(self, commodity: Commodity) -> float:
        """Move traffic from the highest-cost path to the lowest until their costs match. Return the fraction moved."""
        weights, rate = self.weights, commodity.rate
        old_path = new_path = commodity.paths[0]
        max_cost, min_cost = 0.0, INFINITE_WEIGHT
        for path in commodity.paths:
            cost = weights.get_path_cost(path.links)
            if path.fraction > 0 and cost > max_cost:
                old_path, max_cost = path, cost
            if cost < min_cost:
                new_path, min_cost = path, cost
        self.work += _WORK_TO_MOVE + len(commodity.paths) // 2
        margin = self._margin + self._tolerance * weights.get_path_penalty(new_path.links)
        if max_cost - min_cost <= margin or min_cost >= INFINITE_WEIGHT:
            return 0.0
        fraction = min(
            weights.estimate_balancing_rate(old_path.links, new_path.links) / rate, commodity.movable_fraction
        )
        while fraction >= self._min_fraction:
            if fraction > old_path.fraction - self._min_fraction:
                fraction = old_path.fraction
            self.shift_fraction(old_path, new_path, fraction, rate)
            # The estimate can overshoot where links differ in bandwidth, or beyond the penalty's exponential range.
            if weights.get_path_cost(new_path.links) - weights.get_path_cost(old_path.links) < max_cost - min_cost:
                return fraction
            self.shift_fraction(new_path, old_path, fraction, rate)
            fraction = min(fraction / 2, old_path.fraction - self._min_fraction)
        return 0.0

    def shift_fraction(self, old_path: WeightedPath, new_path: WeightedPath, fraction: float, rate: float) -> None:
        old_path.fraction -= fraction
        new_path.fraction += fraction
        self.weights.add_path_load(old_path.links, -fraction * rate)
        self.weights.add_path_load(new_path.links, fraction * rate)

    def list_hops(self, paths: list[WeightedPath]) -> list[tuple[float, list[int]]]:
        """Return `paths` in the format of `Controller.install`."""
        steps = self._graph.steps
        return [(path.fraction, [steps[link_index] >> PORT_BITS for link_index in path.links]) for path in paths]
