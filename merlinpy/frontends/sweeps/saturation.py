"""The search for the load at which a network saturates."""

from collections.abc import Mapping
from typing import NamedTuple

FULL_LOAD = 1.0
_MIN_LOAD = 1e-4


class Bracket(NamedTuple):
    """`high` is the lowest saturating load, if any. `low` is the highest non-saturating load below it."""

    low: float
    high: float | None

    @staticmethod
    def from_results(saturation_by_load: Mapping[float, bool]) -> Bracket:
        upper_bound = min((load for load, is_saturated in saturation_by_load.items() if is_saturated), default=None)
        return Bracket(
            max((load for load in saturation_by_load if upper_bound is None or load < upper_bound), default=0.0),
            upper_bound,
        )

    def estimate_load(self) -> float:
        return self.low if self.high is None else (self.low + self.high) / 2

    def choose_next_load(self, precision: float) -> float | None:
        """Return the next load to simulate, or None once the bracket is within `precision` times `upper_bound`."""
        upper_bound = FULL_LOAD if self.high is None else self.high
        if upper_bound - self.low > precision * upper_bound and upper_bound > _MIN_LOAD:
            return round((self.low + upper_bound) / 2, 10)
        # Full load is the most expensive to simulate, so it is tried only if no lower load has saturated.
        return FULL_LOAD if self.high is None and self.low < FULL_LOAD else None
