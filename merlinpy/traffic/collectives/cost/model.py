"""The interface of the cost models."""

import math
from collections.abc import Callable
from typing import NamedTuple

from merlinpy.traffic.collectives.schedule import Schedule


class CostTerms(NamedTuple):
    """The terms of a cost, in seconds. `overlap` is subtracted from the sum of the others."""

    alpha: float
    beta: float
    gamma: float
    overlap: float

    @property
    def total(self) -> float:
        return self.alpha + self.beta + self.gamma - self.overlap


class CostEstimator:
    """Estimates the time of schedules. Sizes are in bytes and times in seconds."""

    max_all_pairs_ranks: int  # rank limit for algorithms whose estimate takes O(ranks^2) steps
    has_multiple_ports = False  # whether sending in two directions concurrently can be faster
    is_order_sensitive = False  # whether the order of the ranks in a ring affects the time

    def estimate_terms(self, schedule: Schedule, size: int) -> CostTerms:
        raise NotImplementedError

    def estimate_time(self, schedule: Schedule, size: int, limit: float = math.inf) -> float:
        """Return the time of `schedule`. A time above `limit` may be reported as infinity."""
        return self.estimate_terms(schedule, size).total

    def compute_lower_bound(self, schedule: Schedule, size: int) -> float:
        """Return a lower bound on the time of `schedule` that holds for any segment count."""
        return 0.0

    def list_group_sizes(self, rank_count: int) -> list[int]:
        """Return the candidate values of `group_size`."""
        raise NotImplementedError

    def list_grid_widths(self, cell_count: int) -> list[int]:
        """Return the candidate values of `columns`."""
        raise NotImplementedError

    def find_segment_count(self, estimate_time: Callable[[int], float], size: int) -> int:
        """Return the segment count that minimizes `estimate_time` for a vector of `size` bytes."""
        raise NotImplementedError
