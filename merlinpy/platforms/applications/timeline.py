"""The activity of a job's ranks over time, in bounded memory."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

import numpy as np

from merlinpy.platforms.applications.patterns import Floats


class Timeline:
    """Cumulative seconds per activity, averaged over ranks and sampled at each state change.

    Downsampling keeps the totals exact: the interval between two retained samples shows its average.
    """

    def __init__(self, start: float, activity_count: int, max_samples: int) -> None:
        self._samples = [(start, np.zeros(activity_count))]
        self._max_samples = max_samples

    @property
    def totals(self) -> Floats:
        return self._samples[-1][1]

    @property
    def end_time(self) -> float:
        return self._samples[-1][0]

    def append_interval(self, end: float, rank_fractions: Floats) -> None:
        """Append an interval up to `end` in which each activity occupied the given fraction of the ranks."""
        self._add_sample(end, self.totals + rank_fractions * (end - self.end_time))

    def repeat_interval(self, start_time: float, start_totals: Floats, repeat_count: int, end: float) -> None:
        """Repeat the interval since `start_time` another `repeat_count` times, ending at `end`."""
        now, totals = self._samples[-1]
        totals_increment = totals - start_totals
        samples = self._samples[bisect_right(self._samples, start_time, key=itemgetter(0)) :]
        if 0 < repeat_count * len(samples) <= self._max_samples:
            for repetition in range(1, repeat_count + 1):
                for time, sample_totals in samples[: -1 if repetition == repeat_count else None]:
                    self._add_sample(
                        time + repetition * (now - start_time), sample_totals + repetition * totals_increment
                    )
        self._add_sample(end, totals + repeat_count * totals_increment)

    def iterate_intervals(self) -> Iterator[tuple[int, float, float, float]]:
        """Yield (activity, start, end, rank fraction). Adjacent intervals with equal fractions are merged."""
        times, totals = zip(*self._samples, strict=True)
        rank_fractions = (np.diff(totals, axis=0) / np.diff(times)[:, None]).round(6)
        if not len(rank_fractions):
            return
        change_indices = [0, *(np.flatnonzero(np.diff(rank_fractions, axis=0).any(axis=1)) + 1).tolist()]
        for start_index, end_index in pairwise([*change_indices, len(rank_fractions)]):
            for activity_index in np.flatnonzero(rank_fractions[start_index]).tolist():
                yield (
                    activity_index,
                    times[start_index],
                    times[end_index],
                    float(rank_fractions[start_index, activity_index]),
                )

    def _add_sample(self, time: float, totals: Floats) -> None:
        if time <= self.end_time:
            return
        self._samples.append((time, totals))
        if len(self._samples) > 2 * self._max_samples:
            # Keep the first and last sample of each equal-width time bin, which preserves the bounds of long intervals.
            times = np.array([time for time, _ in self._samples])
            bin_indices = np.floor((times - times[0]) / (time - times[0]) * (self._max_samples // 2))
            edge_indices = np.flatnonzero(np.diff(bin_indices))
            retained_indices = sorted({0, *edge_indices.tolist(), *(edge_indices + 1).tolist(), len(bin_indices) - 1})
            self._samples = [self._samples[i] for i in retained_indices]
