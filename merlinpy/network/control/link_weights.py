"""Link weights that follow the planned load while the balancer moves traffic."""

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.network.control.shortest_path_trees import INFINITE_WEIGHT

_MAX_EXPONENT: Final = 25.0  # keeps a hop's weight of 1 within float precision of the largest penalty


@final
class LinkWeights:
    """A link's weight is 1 for the hop plus an exponential penalty, which is 1 at the utilization `knee`.

    Minimum-weight paths therefore minimize hops in an idle network, and the peak utilization in a busy one.
    """

    def __init__(self, load: list[float], bandwidth: list[float], knee: float, steepness: float) -> None:
        """`bandwidth` is 0 for a link that is down."""
        self.load: Final = vec[float](load)
        self.bandwidth: Final = vec[float](bandwidth)
        self.weights: Final = vec[float]([INFINITE_WEIGHT] * len(load))
        self.added_rates: Final = vec[float]([0.0] * len(load))  # bits per second added to each link
        self.actual_fraction = 1.0  # fraction of the planned rate in `add_path_load` that is actually sent
        self._knee: Final = knee
        self._steepness = steepness
        self.set_steepness(steepness)

    def set_steepness(self, steepness: float) -> None:
        self._steepness = steepness
        for link_index in range(len(self.load)):
            self._add_link_load(link_index, 0.0)

    def _add_link_load(self, link_index: i64, rate: float) -> None:
        if self.bandwidth[link_index] > 0:
            self.load[link_index] += rate / self.bandwidth[link_index]
            self.added_rates[link_index] += rate * self.actual_fraction
            self.weights[link_index] = 1.0 + self.compute_penalty(self.load[link_index])

    def compute_penalty(self, load: float) -> float:
        exponent = self._steepness * (load - self._knee)
        return math.exp(exponent) if exponent < _MAX_EXPONENT else math.exp(_MAX_EXPONENT) * exponent / _MAX_EXPONENT

    def add_path_load(self, links: vec[i64], rate: float) -> None:
        """Add `rate` bits per second, which may be negative, to each of `links`."""
        for link_index in links:
            self._add_link_load(link_index, rate)

    def get_path_cost(self, links: vec[i64]) -> float:
        """Return the total weight of `links`, which is at least INFINITE_WEIGHT if one is down."""
        total_weight = 0.0
        for link_index in links:
            total_weight += self.weights[link_index]
        return total_weight

    def get_path_penalty(self, links: vec[i64]) -> float:
        return self.get_path_cost(links) - float(len(links))

    def estimate_balancing_rate(self, old_links: vec[i64], new_links: vec[i64]) -> float:
        """Return the rate to move from the costlier path `old_links` to `new_links` for their costs to match.

        Moving x divides the one's penalty by y = exp(k x) and multiplies the other's by it, which gives a quadratic.
        """
        old_penalty, old_slope = self._sum_unshared_penalties(old_links, new_links)
        new_penalty, new_slope = self._sum_unshared_penalties(new_links, old_links)
        extra_hops = float(len(new_links) - len(old_links))
        denominator = extra_hops + math.sqrt(extra_hops * extra_hops + 4 * old_penalty * new_penalty)
        if not (denominator > 0 and 0 < old_penalty < INFINITE_WEIGHT):
            return math.inf
        exponent_per_rate = self._steepness * (old_slope + new_slope) / (old_penalty + new_penalty)
        return math.log(2 * old_penalty / denominator) / exponent_per_rate

    def _sum_unshared_penalties(self, links: vec[i64], other_links: vec[i64]) -> tuple[float, float]:
        """Return the sums of the penalty, and of the penalty per bandwidth, over `links` not in `other_links`."""
        total_penalty = total_slope = 0.0
        for link_index in links:
            is_shared = False
            for other_index in other_links:
                is_shared = is_shared or other_index == link_index
            if not is_shared:
                penalty = self.weights[link_index] - 1.0
                total_penalty += penalty
                total_slope += penalty / self.bandwidth[link_index] if self.bandwidth[link_index] > 0 else 0.0
        return total_penalty, total_slope
