"""Statistics that components collect."""

from collections.abc import Callable
from typing import Final, NamedTuple, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.request import NEVER

_UINT64_MASK: Final = (1 << 64) - 1


class Statistic(NamedTuple):
    """The declaration of a statistic. `enableAllStatistics` enables it at a load level of at least `level`."""

    unit: str
    help: str
    level: int = 1


@final
class Accumulator:
    """Sum, sum of squares, count, minimum and maximum of integer samples."""

    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled: Final = is_enabled
        self.is_collecting = is_enabled
        self.sum: i64 = 0
        self.sum_of_squares: i64 = 0
        self.count: i64 = 0
        self.minimum: i64 = 0
        self.maximum: i64 = 0
        self.bins: HistogramBins | None = None
        self._callback_interval: i64 = 0
        self._samples_until_callback: i64 = 0
        self._callback: Callable[[int], None] | None = None

    def set_sample_callback(self, sample_count: i64, callback: Callable[[int], None]) -> None:
        """Call `callback(time)` every `sample_count` samples. A time of -1 means the event queue's current time."""
        self._callback_interval = self._samples_until_callback = sample_count
        self._callback = callback

    def has_sample_callback(self) -> bool:
        return self._callback is not None

    def add(self, value: i64) -> None:
        self.add_at(-1, value)

    def add_at(self, time: i64, value: i64) -> None:
        """Add a sample with an explicit `time`, for ports whose state lags behind their event queue."""
        if self.is_collecting:
            self.minimum = value if self.count == 0 else min(self.minimum, value)
            self.maximum = value if self.count == 0 else max(self.maximum, value)
            self.sum += value
            self.sum_of_squares += value * value
            self.count += 1
            if self.bins is not None:
                self.bins.add(value)
            if self._callback is not None:
                self._samples_until_callback -= 1
                if self._samples_until_callback == 0:
                    self._samples_until_callback = self._callback_interval
                    self._callback(time)

    def add_ticks(self, first_tick: i64, end_tick: i64, period: i64) -> None:
        """Add a sample of 1 for each tick from `first_tick` to before `end_tick`."""
        if self.bins is not None or self._callback is not None:
            for tick in range(first_tick, end_tick):
                self.add_at(tick * period, 1)
        elif self.is_collecting and first_tick < end_tick:
            self.minimum = self.maximum = 1
            self.sum = self.sum_of_squares = self.count = self.count + end_tick - first_tick

    def clear(self) -> None:
        self.sum = self.sum_of_squares = self.count = self.minimum = self.maximum = 0
        if self.bins is not None:
            self.bins.clear()

    def get_fields(self) -> tuple[int, int, int, int, int]:
        """Return sum, sum of squares, count, minimum and maximum as SST's unsigned 64-bit fields."""
        return (
            _to_unsigned(self.sum),
            _to_unsigned(self.sum_of_squares),
            int(self.count),
            _to_unsigned(self.minimum),
            _to_unsigned(self.maximum),
        )


def _to_unsigned(value: i64) -> int:
    """Return `value` modulo 2**64. Masking is slow, and most values need none."""
    return int(value) if 0 <= value < NEVER else int(value) & _UINT64_MASK


@final
class HistogramBins:
    """A histogram of `bin_count` bins of size `width`, starting at `minimum`."""

    def __init__(self, minimum: i64, width: i64, bin_count: i64) -> None:
        self._minimum: Final = minimum
        self._width: Final = width
        self._bin_count: Final = bin_count
        self.counts: Final[dict[int, int]] = {}  # by bin index; empty bins are omitted
        self.in_range: Final = Accumulator(True)
        self.underflow_count: i64 = 0
        self.overflow_count: i64 = 0

    def add(self, value: i64) -> None:
        index = (value - self._minimum) // self._width
        if index < 0:
            self.underflow_count += 1
        elif index >= self._bin_count:
            self.overflow_count += 1
        else:
            self.counts[index] = self.counts.get(index, 0) + 1
            self.in_range.add(value)

    def clear(self) -> None:
        self.counts.clear()
        self.in_range.clear()
        self.underflow_count = self.overflow_count = 0


@final
class PortStatistics:
    """The transmit statistics of a port, including its current idle or stall interval."""

    def __init__(self, bits: Accumulator, packets: Accumulator, stalls: Accumulator, idle: Accumulator) -> None:
        self._bits: Final = bits
        self._packets: Final = packets
        self._stalls: Final = stalls
        self._idle: Final = idle
        self._is_idle = True
        self._idle_since: i64 = 0
        self._sleep_start: i64 = 0
        self._next_arrival: i64 = NEVER  # the first of `_arrival_times`
        self._arrival_count: i64 = 0
        self._arrival_times = vec[i64]()  # deferred arrivals at an endpoint, in ascending order

    def is_any_enabled(self) -> bool:
        return self._bits.is_enabled or self._packets.is_enabled or self._stalls.is_enabled or self._idle.is_enabled

    def measures_idle_time(self) -> bool:
        return self._idle.is_enabled

    def has_sample_callback(self) -> bool:
        return (
            self._bits.has_sample_callback()
            or self._packets.has_sample_callback()
            or self._stalls.has_sample_callback()
            or self._idle.has_sample_callback()
        )

    def defer_arrival(self, time: i64) -> None:
        """End the idle interval at `time`, which the port has not reached yet. Calls must be in order of `time`."""
        if self._arrival_count == len(self._arrival_times):
            self._arrival_times = append(self._arrival_times, time)
        self._arrival_times[self._arrival_count] = time
        self._arrival_count += 1
        self._next_arrival = min(self._next_arrival, time)

    def apply_arrivals(self, now: i64) -> None:
        """Apply the deferred arrivals up to and including `now`."""
        if self._next_arrival <= now:
            self.end_idle(self._next_arrival)
            arrival_times = self._arrival_times
            retained_count: i64 = 0
            for i in range(self._arrival_count):
                arrival_times[retained_count] = arrival_times[i]
                retained_count += i64(arrival_times[i] > now)
            self._arrival_count = retained_count
            self._next_arrival = arrival_times[0] if retained_count else i64(NEVER)

    def record_send(self, now: i64, bits: i64) -> None:
        self.apply_arrivals(now)
        self.end_idle(now)
        self._bits.add_at(now, bits)
        self._packets.add_at(now, 1)

    def record_sleep(self, now: i64, is_blocked: bool) -> None:
        self.apply_arrivals(now)
        self._sleep_start = now
        if is_blocked:
            self.end_idle(now)
        elif not self._is_idle:
            self._is_idle = True
            self._idle_since = now

    def record_unblock(self, now: i64) -> None:
        self._stalls.add_at(now, now - self._sleep_start)

    def end_idle(self, now: i64) -> None:
        if self._is_idle:
            self._is_idle = False
            self._idle.add_at(now, max(now - self._idle_since, i64(0)))
