"""A latency as a function of message size, declared as in `firefly.LatencyMod`: a base, and a time per size range.

The declaration is compiled into a piecewise linear function of the size: a table of segments in order of precedence.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError

_RAMP_FRACTION = 0.25  # with op="Linear", the fraction at each end of a range that is linearly interpolated
_SCALE_DECADES = 10  # orders of magnitude of the size over which ScaleLatMod interpolates


def parse_seconds(value: object) -> float:
    """Parse a time without rounding, since a time per byte may be a fraction of a picosecond."""
    return float(units._parse_quantity(str(value), "time") / 10**12)


class Segment(NamedTuple):
    """For sizes from `minimum` to `maximum` bytes inclusive, the time `seconds + slope * (size - origin)`."""

    minimum: float
    maximum: float
    seconds: float
    slope: float = 0.0
    origin: float = 0.0

    @classmethod
    def parse(cls, text: object) -> Segment:
        """Parse a constant segment such as "0-255:10ns" or "256-:20ns". As in SST, "N:time" ends at size 0."""
        match = re.fullmatch(r"\s*(\d+)\s*(-\s*(\d*)-?)?\s*:(.+)", str(text))
        if not match:
            raise ConfigError(f"{text!r} is not a range of sizes with its time, such as '0-255:10ns' or '256-:20ns'.")
        max_size = int(match[3]) if match[3] else math.inf if match[2] else 0
        return cls(int(match[1]), max_size, parse_seconds(match[4].strip()))


class SizeCost:
    """A size-dependent latency. `op` is "None" (per message), "Mult" (per byte) or "Linear" (interpolated)."""

    def __init__(self, base: float = 0.0, op: str = "None", ranges: Sequence[Segment] = ()) -> None:
        self.is_constant = not ranges
        self._base = base
        self._is_per_byte = op != "None"
        self._segments = list(_insert_ramps(ranges) if op == "Linear" else ranges)

    def compute_picoseconds(self, size: int) -> int:
        """Return the time for `size` bytes, rounded to whole nanoseconds like every host time."""
        segment_times = (
            segment.seconds + segment.slope * (size - segment.origin)
            for segment in self._segments
            if segment.minimum <= size <= segment.maximum
        )
        seconds = next(segment_times, 0.0) * (size if self._is_per_byte else 1)
        return 1000 * math.floor((self._base + seconds) * 1e9 + 0.5)


class ScaledSizeCost(SizeCost):
    """`firefly.ScaleLatMod`: a time per byte that changes with the logarithm of the size, and is 0 outside the ranges.

    A range such as "0-50000:450ps-80ps" excludes its upper bound, where the time per byte would reach the second time.
    """

    def __init__(self, range_texts: Sequence[object]) -> None:
        super().__init__()
        self.is_constant = False
        self._ranges: list[tuple[range, float, float]] = []
        for text in range_texts:
            if not (match := re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*:(.+s)\s*-(.+)", str(text))):
                raise ConfigError(f"{text!r} is not a range of sizes with two times, such as '0-50000:450ps-80ps'.")
            self._ranges.append((range(int(match[1]), int(match[2])), parse_seconds(match[3]), parse_seconds(match[4])))

    def compute_picoseconds(self, size: int) -> int:
        for sizes, first_seconds, last_seconds in self._ranges:
            if size in sizes:
                fraction = (size - sizes.start) / (sizes.stop - sizes.start)
                weight = 1 + math.log10(fraction) / _SCALE_DECADES if fraction else 0
                return 1000 * max(int((first_seconds + weight * (last_seconds - first_seconds)) * 1e9 * size), 0)
        return 0


def _insert_ramps(ranges: Sequence[Segment]) -> Iterator[Segment]:
    """Yield each of `ranges`, preceding a bounded range by its segments of interpolation to adjacent ranges."""
    ramps = [None, *(_connect_ranges(*pair) for pair in pairwise(ranges)), None]
    for size_range, (entry_ramp, exit_ramp) in zip(ranges, pairwise(ramps), strict=False):
        if size_range.maximum < math.inf:
            if entry_ramp:
                yield entry_ramp._replace(minimum=size_range.minimum)
            if exit_ramp:
                yield exit_ramp._replace(maximum=size_range.maximum)
        yield size_range


def _connect_ranges(lower_range: Segment, upper_range: Segment) -> Segment | None:
    """Return the segment that interpolates between two ranges. The slope is 0 if `upper_range` is unbounded."""
    if lower_range.maximum == math.inf:
        return None
    start_size = lower_range.maximum - (lower_range.maximum - lower_range.minimum) * _RAMP_FRACTION
    end_size = upper_range.minimum + (upper_range.maximum - upper_range.minimum) * _RAMP_FRACTION
    slope = (upper_range.seconds - lower_range.seconds) / (end_size - start_size) if end_size != start_size else 0.0
    return Segment(
        math.nextafter(start_size, math.inf),
        math.nextafter(end_size, -math.inf),
        lower_range.seconds,
        slope,
        start_size,
    )


class SizeCosts(NamedTuple):
    """The size-dependent latencies of the MPI library, under the names of SST's parameters."""

    txSetup: SizeCost
    rxSetup: SizeCost
    txMemcpy: SizeCost
    rxMemcpy: SizeCost
    txFini: SizeCost
    rxFini: SizeCost
    rxPost: SizeCost
