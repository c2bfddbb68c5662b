"""Distributions of flow sizes, given as points of their CDF."""

import os
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.delimited import open_delimited
from merlinpy.engine.params import number

MAX_FLOW_BYTES = 10**15
_MAX_POINTS = 1_000_000


class SizeDistribution(NamedTuple):
    """A fraction `fractions[i]` of the flows has at most `sizes[i]` bytes. Sizes are linear between points."""

    sizes: list[float]
    fractions: list[float]

    def compute_mean(self) -> float:
        points = zip(self.sizes, self.fractions, strict=True)
        return max(sum((low + high) / 2 * (end - start) for (low, start), (high, end) in pairwise(points)), 1)

    def get_size(self, quantile: float) -> int:
        """Return the size in bytes at `quantile`, which is at least 0 and below 1."""
        index = bisect_right(self.fractions, quantile)
        (low, high), (start, end) = self.sizes[index - 1 : index + 1], self.fractions[index - 1 : index + 1]
        return max(round(low + (high - low) * (quantile - start) / (end - start)), 1)


def load_size_distribution(source: Any) -> SizeDistribution:
    """Load a file or a list of pairs: a size in bytes, and a cumulative percentage or fraction."""
    points: list[tuple[float, float]] = []
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) or not all(isinstance(pair, list | tuple) for pair in source):
            raise ConfigError(f"{source!r} is neither a file nor a list of (bytes, cumulative percentage).")
        for pair in source:
            _append_point(points, pair)
        return _normalize_points(points)
    with open_delimited(os.fspath(source)) as reader:
        try:
            for row in reader:
                numbers = [reader.normalize_number(cell.removesuffix("%").strip()) for cell in row]
                if points or (any(numbers) and not row[0][:1].isalpha()):  # titles and headings are skipped
                    _append_point(points, [text or cell for text, cell in zip(numbers, row, strict=True)])
            return _normalize_points(points)
        except ConfigError as error:
            raise reader.make_error(str(error).removeprefix(str(reader.make_error("")))) from None


def _append_point(points: list[tuple[float, float]], cells: Any) -> None:
    if len(cells) != 2:
        raise ConfigError(f"expected a size in bytes and a cumulative percentage, and found {len(cells)} value(s).")
    size, percentage = map(number, cells)
    previous_size, previous_percentage = points[-1] if points else (0, 0)
    if not previous_size <= size <= MAX_FLOW_BYTES:
        raise ConfigError(f"the size {size:g} must lie between {previous_size:g} and {MAX_FLOW_BYTES:g}.")
    if not previous_percentage <= percentage <= 100:
        raise ConfigError(f"the cumulative percentage {percentage:g} must lie between {previous_percentage:g} and 100.")
    if len(points) == _MAX_POINTS:
        raise ConfigError(f"a distribution may have {_MAX_POINTS:,} points.")
    points.append((size, percentage))


def _normalize_points(points: list[tuple[float, float]]) -> SizeDistribution:
    if not points or points[-1][1] not in (1, 100) or points[-1][0] == 0:
        raise ConfigError("the distribution must end with a positive size at 100 percent, or at the fraction 1.")
    points = [(points[0][0], 0), *points]  # a first point above 0 percent is a point mass
    return SizeDistribution([size for size, _ in points], [value / points[-1][1] for _, value in points])
