"""A log-linear latency histogram of bounded size."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

_PRECISION_BITS: Final = 10  # number of most significant bits of a value that select its bin


@final
class Histogram:
    """The sum, minimum and maximum are exact. Percentiles have a relative error below 0.1%."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.maximum: i64 = 0
        self.minimum: i64 = 1 << 62
        self._sum: i64 = 0
        self._overflow_sum = 0  # arbitrary-precision part of the sum, moved here before `_sum` overflows
        self._bins = vec[i64]()

    def add(self, value: i64) -> None:
        self.count += 1
        self.maximum = max(self.maximum, value)
        self.minimum = min(self.minimum, value)
        self._sum += value
        if self._sum >> 62:
            self._overflow_sum += int(self._sum)
            self._sum = 0
        shift = i64(int(value >> _PRECISION_BITS).bit_length())  # exponent of the bin; `value >> shift` is its mantissa
        bin_index = (shift << (_PRECISION_BITS - 1)) + (value >> shift)
        while bin_index >= len(self._bins):
            self._bins = append(self._bins, 0)
        self._bins[bin_index] += 1

    def export_state(self) -> tuple[int, int, int, list[int]]:
        return self.get_total(), self.minimum, self.maximum, [int(sample_count) for sample_count in self._bins]

    def merge_state(self, total: int, minimum: i64, maximum: i64, bins: list[int]) -> None:
        """Merge the result of another histogram's `export_state`."""
        self._overflow_sum += total
        self.minimum = min(self.minimum, minimum)
        self.maximum = max(self.maximum, maximum)
        for bin_index, sample_count in enumerate(bins):
            if bin_index == len(self._bins):
                self._bins = append(self._bins, 0)
            self._bins[bin_index] += sample_count
            self.count += sample_count

    def get_total(self) -> int:
        return self._overflow_sum + int(self._sum)

    def get_percentile(self, fraction: float) -> int:
        """Return the smallest value that is at least as large as `fraction` of all samples."""
        return self.get_percentiles([fraction])[0]

    def get_percentiles(self, fractions: list[float]) -> list[int]:
        """Return the percentiles for ascending `fractions` in one pass. Fractions 0 and 1 are exact."""
        percentiles: list[int] = []
        bin_index: i64 = -1
        cumulative_count: i64 = 0
        for fraction in fractions:
            target_rank = min(i64(max(math.ceil(fraction * float(self.count)), 1)), self.count)
            while cumulative_count < target_rank:
                bin_index += 1
                cumulative_count += self._bins[bin_index]
            if self.count == 0 or fraction >= 1:
                percentiles.append(self.maximum)
            elif fraction <= 0:
                percentiles.append(self.minimum)
            else:
                shift = max((bin_index >> (_PRECISION_BITS - 1)) - 1, i64(0))
                bin_center = ((bin_index - (shift << (_PRECISION_BITS - 1))) << shift) + ((1 << shift) >> 1)
                percentiles.append(min(max(bin_center, self.minimum), self.maximum))
        return percentiles
