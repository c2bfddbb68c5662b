"""The distributions of trafficgen. Each is a `Pattern` whose values are destinations, sizes or delays."""

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError, MissingParameterError
from merlinpy.engine.rng import WORD_MASK, Mersenne
from merlinpy.traffic.merlin.params import DistributionParams
from merlinpy.traffic.patterns import Pattern
from merlinpy.traffic.seeds import derive_seed

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Distribution(Pattern):
    """Base class of distributions over the half-open range [RangeMin, RangeMax)."""

    Params: ClassVar[Any] = DistributionParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._low: Final[i64] = self.params.RangeMin
        self._high: Final[i64] = self.params.RangeMax
        self._rng = Mersenne(0)

    def start(self) -> None:
        self._rng = Mersenne(derive_seed(self.seed, self._context.node.name, self.endpoint_id))

    @final
    def _require_value(self, param_name: str, value: Any) -> Any:
        if value is None:
            raise MissingParameterError(f"{self._context.node.name}.{param_name} must be set.", param_name)
        return value


@final
class HotSpot(Distribution):
    """One value has a configured probability, and all others are equally likely."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._target: Final[i64] = self._require_value("HotSpot.target", self.params.HotSpot_target)
        self._probability: Final[float] = self._require_value(
            "HotSpot.targetProbability", self.params.HotSpot_targetProbability
        )
        if not self._low <= self._target < self._high:
            raise ConfigError(f"HotSpot.target must lie between {self._low} and {self._high - 1}.")

    def next_target(self) -> i64:
        if self._rng.next_uniform() < self._probability and self._target != self._get_excluded_value():
            return self._target
        other_count = self._high - self._low - 1
        value = self._low + self._rng.next_numerator() * other_count // WORD_MASK
        return value + i64(other_count > 0 and value >= self._target)

    def _get_excluded_value(self) -> i64:
        """Exclude the hot spot's own id as a destination, so that it sends even at probability 1."""
        return self.endpoint_id if self._context.node.name == "PacketDest" else i64(-1)


@final
class Normal(Distribution):
    """A normal distribution, truncated to the range and rounded down."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        mean = self.params.Normal_Mean
        self._distribution: Final = NormalDist(int(self._high) / 2 if mean is None else mean, self.params.Normal_Sigma)
        self._lower_cdf: Final[float] = self._distribution.cdf(int(self._low))
        self._range_probability: Final[float] = self._distribution.cdf(int(self._high)) - self._lower_cdf
        if self._range_probability < 1e-9:
            raise ConfigError("Normal.Mean lies too far outside RangeMin and RangeMax.")

    def next_target(self) -> i64:
        quantile = min(max(self._lower_cdf + self._rng.next_uniform() * self._range_probability, 1e-300), 1 - 1e-16)
        return min(max(i64(self._distribution.inv_cdf(quantile)), self._low), self._high - 1)


@final
class Exponential(Distribution):
    """An exponential distribution, truncated to the range and rounded down."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._rate: Final[float] = self._require_value("Exponential.Lambda", self.params.Exponential_Lambda)
        self._range_probability: Final[float] = -math.expm1(-self._rate * float(self._high - self._low))

    def next_target(self) -> i64:
        value = self._low + i64(-math.log1p(-self._rng.next_uniform() * self._range_probability) / self._rate)
        return min(value, self._high - 1)


@final
class Binomial(Distribution):
    """RangeMin plus the number of successes in Binomial.Mean trials."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        max_trial_count, trial_count = self._high - self._low - 1, self.params.Binomial_Mean
        self._trial_count: Final[i64] = max_trial_count if trial_count is None else trial_count
        self._probability: Final[float] = self.params.Binomial_Sigma
        if self._trial_count > min(max_trial_count, i64(10_000)):
            raise ConfigError("Binomial.Mean, the number of trials, must fit the range and be at most 10,000.")

    def next_target(self) -> i64:
        value = self._low
        for _trial in range(self._trial_count):
            value += i64(self._rng.next_uniform() < self._probability)
        return value


DISTRIBUTIONS: Final = {"HotSpot": HotSpot, "Normal": Normal, "Exponential": Exponential, "Binomial": Binomial}


def list_torus_neighbours(endpoint: int, sizes: tuple[int, ...]) -> vec[i64]:
    """Return the predecessor and successor of `endpoint` in each dimension of a torus of shape `sizes`."""
    neighbours = []
    stride = 1
    for dimension_size in sizes:
        coordinate = endpoint // stride % dimension_size
        neighbours += [endpoint + ((coordinate + step) % dimension_size - coordinate) * stride for step in (-1, 1)]
        stride *= dimension_size
    return vec[i64](neighbours)
