"""The statistic `xbar_stalls`: the ticks in which a free input holds a packet and receives no grant."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.statistics import Accumulator


@final
class StallCounter:
    """Counts the ticks of one router by intervals, so that they need not run."""

    def __init__(self, statistics: list[Accumulator], period: i64) -> None:
        self._statistics: Final = vec[Accumulator](statistics)
        self._head_counts: Final = vec[i64]([0] * len(statistics))  # by input port
        self._start_ticks: Final = vec[i64]([0] * len(statistics))  # first tick with a head that is not yet counted
        self._period: Final = period

    def add_head(self, port: i64, tick: i64) -> None:
        if self._head_counts[port] == 0:
            self._start_ticks[port] = tick
        self._head_counts[port] += 1

    def remove_head(self, port: i64) -> None:
        self._head_counts[port] -= 1

    def count_stalls(self, port: i64, free_tick: i64, end_tick: i64) -> None:
        """Count the stalls before `end_tick` of an input that is free from `free_tick` on."""
        if self._head_counts[port] and self._start_ticks[port] < end_tick:
            self._statistics[port].add_ticks(max(self._start_ticks[port], free_tick), end_tick, self._period)
            self._start_ticks[port] = end_tick
