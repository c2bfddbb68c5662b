"""An activity in progress, and the interface of the policies that assign its rate."""

import math
from collections.abc import Callable

from mypy_extensions import i64

from merlinpy.engine.flow.resource import Resource


class Activity:
    """Work that starts after a delay. `end` is the finish time in seconds, or infinity while unfinished."""

    def __init__(self, start: float, on_done: Callable[[], object] | None) -> None:
        self.start = start
        self.end = math.inf
        self.on_done = on_done
        self.on_failure: Callable[[], object] | None = None  # called if a host or link that the work needs is down
        self.on_cancel: Callable[[], object] | None = None
        self.sequence_number: i64 = 0  # orders the callbacks of activities that finish simultaneously
        self.policy: SharingPolicy | None = None  # None for a pure delay
        self.heap_handle: i64 = -1  # handle in the delay heap or the finish-time heap, or -1
        self.is_cancelled = False
        self.is_active = False
        self.demands: dict[Resource, float] = {}  # usage of each shared resource per unit of rate
        self.rate_limit = math.inf
        self.rate = 0.0
        self.finish_time = math.inf  # predicted finish time at the current rate, in seconds
        self.remaining_work = 0.0  # work left at the last time at which `rate` was 0

    def suspend_progress(self, now: float) -> None:
        if self.rate > 0.0:
            self.remaining_work = (self.finish_time - now) * self.rate
            self.rate = 0.0

    def resume_progress(self, now: float, rate: float) -> None:
        self.rate = rate
        self.finish_time = now + self.remaining_work / rate


class SharingPolicy:
    """Divides resource capacities among the active activities."""

    def add_activity(self, activity: Activity) -> None:
        raise NotImplementedError

    def remove_activity(self, activity: Activity) -> None:
        raise NotImplementedError

    def update_rates(self, now: float) -> float:
        """Recompute the rates at time `now`, and return the earliest finish time."""
        raise NotImplementedError

    def pop_finished(self, until: float) -> list[Activity]:
        """Return the activities that finish by `until`. The caller must remove them."""
        raise NotImplementedError
