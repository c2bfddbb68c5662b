"""The maximum concurrent flow of a large network, within a gap that a dual solution certifies.

The flows minimize a sum of exponentials of the link utilizations, whose steepness grows as they converge. For any link
weights, the peak utilization of every routing is at least the cost of the demand on lowest-cost paths divided by the
total weight of the capacity. That gives the bound.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from merlinpy.network.control.arrays import view_as_array
from merlinpy.network.control.balancer import copy_to_vec
from merlinpy.network.control.link_weights import LinkWeights
from merlinpy.network.control.path_equalizer import Commodity, PathEqualizer
from merlinpy.network.routing.graph import RouterGraph

_PEAK_EXPONENT = 12  # the busiest link weighs exp(12) hops, so hop counts decide only among uncongested paths
_INITIAL_STEEPNESS = 3.0  # relative to the peak utilization
_STEEPNESS_FACTOR = 1.3
_PASSES_PER_CHECK = 3
_MAX_CHECK_COUNT = 5000
_MIN_FRACTION = 1e-7
_AVERAGING_GAIN = 0.2  # of the moving average of the weights, which cancels their oscillation between passes


def approximate_flow(
    graph: RouterGraph, capacities: NDArray[Any], demand: NDArray[Any], gap: float, bound: float
) -> tuple[float, float, dict[tuple[int, int], Any]]:
    """Return an upper bound of at most `bound`, the multiple of `demand` that the paths carry, and those paths.

    `capacities` is indexed like `graph.steps`.
    """
    equalizer = PathEqualizer(graph, graph.size, 0.0, gap / 8, _MIN_FRACTION)
    sources, destinations = np.nonzero(demand)
    rows = zip(sources.tolist(), destinations.tolist(), demand[sources, destinations].tolist(), strict=True)
    commodities = [Commodity(source, destination, rate, []) for source, destination, rate in rows]
    equalizer.weights = LinkWeights([0.0] * len(capacities), capacities.tolist(), 0.0, 0.0)
    equalizer.run_pass(commodities)
    steepness, mean_weights = _INITIAL_STEEPNESS, np.zeros(len(capacities))
    for check_index in range(_MAX_CHECK_COUNT):
        loads = view_as_array(equalizer.weights.load)
        peak_load = float(loads.max())
        if 1 / peak_load >= (1 - gap) * bound:
            break
        knee = peak_load * (1 - _PEAK_EXPONENT / steepness)
        equalizer.weights = LinkWeights(loads.tolist(), capacities.tolist(), knee, steepness / peak_load)
        for _ in range(_PASSES_PER_CHECK):
            equalizer.run_pass(commodities)
        loads, weights = view_as_array(equalizer.weights.load), view_as_array(equalizer.weights.weights)
        weights = weights / (weights @ capacities)
        mean_weights += _AVERAGING_GAIN * (weights - mean_weights)
        dual_weights = mean_weights if check_index % 2 else weights
        min_cost = equalizer.sum_distances(commodities, copy_to_vec(dual_weights))
        bound = min(bound, float(dual_weights @ capacities) / min_cost)
        # The gap has two parts: the flows are not at equilibrium, and the weights spread beyond the busiest links.
        weighted_load = float(weights * capacities @ loads)
        equilibrium_gap, smoothing_gap = 1 - 1 / (bound * weighted_load), 1 - weighted_load / loads.max()
        if equilibrium_gap < max(gap / 2, smoothing_gap / 4) and smoothing_gap > gap / 4:
            steepness *= _STEEPNESS_FACTOR
    attained = min(1 / float(view_as_array(equalizer.weights.load).max()), bound)
    return bound, attained, {(item.source, item.destination): equalizer.list_hops(item.paths) for item in commodities}
