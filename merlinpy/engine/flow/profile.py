"""Values that are piecewise constant in time."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError

MAX_CHANGES = 2_000_000  # that one profile stores, and that one activity follows


class Interval(NamedTuple):
    """`value` holds from `start` until before `end`, in seconds. It is None before the profile's first event."""

    value: float | None
    start: float
    end: float


class Profile:
    """`events` are (time, value) in time order, and are read on demand. A positive `period` repeats them."""

    def __init__(self, name: str, events: Iterable[tuple[float, float]], period: float = 0.0) -> None:
        self.name = name
        self._times: list[float] = []
        self._values: list[float] = []
        self._events: Iterator[tuple[float, float]] = iter(events)
        self._period = period
        if period:
            self._read_events(math.inf)
            self._period = period if len(set(self._values)) > 1 else 0.0

    def _read_events(self, time: float) -> None:
        while not (self._times and self._times[-1] > time) and (event := next(self._events, None)):
            self._times.append(event[0])
            self._values.append(event[1])
            if len(self._times) > MAX_CHANGES:
                raise ConfigError(f"{self.name} has more events than the limit of {MAX_CHANGES:,}.")

    def get_interval(self, time: float) -> Interval:
        self._read_events(time)
        times, period = self._times, self._period
        if not times or time < times[0]:
            return Interval(None, 0.0, times[0] if times else math.inf)
        if not period:
            index = bisect_right(times, time)
            return Interval(self._values[index - 1], times[index - 1], times[index] if index < len(times) else math.inf)

        def get_event_time(event_index: int) -> float:
            cycle_index, index = divmod(event_index, len(times))
            return cycle_index * period + times[index]

        # Search the rounded event times themselves, so that the end of an interval is inside the next one.
        first_index = max(0, int((time - times[0]) / period) - 1) * len(times)
        index = first_index + bisect_right(range(first_index, first_index + 3 * len(times)), time, key=get_event_time)
        return Interval(self._values[(index - 1) % len(times)], get_event_time(index - 1), get_event_time(index))

    def get_value(self, time: float, default: float) -> float:
        value = self.get_interval(time).value
        return default if value is None else value


def find_next_change(profiles: Iterable[Profile], time: float) -> float:
    return min((profile.get_interval(time).end for profile in profiles), default=math.inf)


def is_up(state_profiles: Iterable[Profile], time: float) -> bool:
    return all(profile.get_value(time, 1.0) > 0 for profile in state_profiles)
