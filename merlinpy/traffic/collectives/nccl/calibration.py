"""Reads the output of nccl-tests, and interpolates its times."""

import bisect
import math
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_text
from merlinpy.engine.params import integer

_MAX_BYTES = 256 << 20  # a log with NCCL_DEBUG=INFO is large
_LAUNCH_NOISE = 1.25  # a time within this factor of the smallest is bound by the launch, not by the transfer
_OPERATION = re.compile(
    r"all.?reduce|all.?gather|reduce.?scatter|all.?to.?all|broadcast|reduce|gather|scatter|sendrecv"
)
_TABLE_START = re.compile(r"#\s*(Collective test starting:\s*(?P<name>\S+)|nThread\b)")
_DEVICE = re.compile(r"#\s*Rank\s+\d+\s+(?:Group\s+(?P<group>\d+)\s+)?Pid\s+\d+\s+on\s+(?P<host>\S+)")
_ROW = re.compile(r"\d+\s+\d+\s+[A-Za-z]")
_parse_size = integer(0, 1 << 60)


@dataclass(frozen=True)
class Measurements:
    """The out-of-place times, in seconds, of one operation on one group. `sizes` are whole vectors, ascending."""

    operation: str
    server_sizes: tuple[int, ...]  # the rank count of each server
    sizes: list[int]
    times: list[float]

    @property
    def launch_time(self) -> float:
        """The time of a small vector. If the table has none, its first two rows are extrapolated."""
        if self.times[1] <= _LAUNCH_NOISE * self.times[0]:
            return min(self.times)
        return max(self._extrapolate_time(0, 0), 0)

    def _extrapolate_time(self, index: int, size: int) -> float:
        """Return the time of `size` on the straight line through the rows `index` and `index + 1`."""
        byte_time = (self.times[index + 1] - self.times[index]) / (self.sizes[index + 1] - self.sizes[index])
        return self.times[index] + max(byte_time, 0) * (size - self.sizes[index])

    def interpolate_time(self, size: int) -> float:
        """Interpolate between two rows, and follow a straight line beyond the table.

        A straight line is too low where NCCL changes to a faster protocol between the rows, and a power law is too high
        where it does not, so their mean is used.

        A launch overlaps with the previous transfer, so the time is the greater of the two, and not their sum. At the
        corner between them, the transfer time is therefore extrapolated from the larger sizes.
        """
        sizes, times = self.sizes, self.times
        index = bisect.bisect_right(sizes, size) - 1
        if index < 0:
            return max(self._extrapolate_time(0, size), self.launch_time)
        if index == len(sizes) - 1:
            return max(self._extrapolate_time(index - 1, size), times[index])
        exponent = math.log(size / sizes[index]) / math.log(sizes[index + 1] / sizes[index])
        power_law_time: float = times[index] * (times[index + 1] / times[index]) ** exponent
        linear_time = times[index] + (times[index + 1] - times[index]) * (size - sizes[index]) / (
            sizes[index + 1] - sizes[index]
        )
        time = (power_law_time + linear_time) / 2
        if index + 2 < len(sizes) and times[index] <= _LAUNCH_NOISE * min(times) < times[index + 1]:
            return min(time, max(times[index], self._extrapolate_time(index + 1, size)))
        return time


class _TableReader:
    def __init__(self, path: str, name: str) -> None:
        self._path = path
        self._name = name
        self.hosts: list[str] = []
        self.time_column: int | None = None
        self.times_by_size: defaultdict[int, list[float]] = defaultdict(list)

    def read_row(self, fields: list[str], line_number: int) -> None:
        column = self.time_column
        try:
            time = float(fields[column]) if column is not None and len(fields) >= column + 3 else math.nan
        except ValueError:
            time = math.nan
        if not 0 <= time < 1e12:
            raise ConfigError(
                f"{self._path}, line {line_number}: the row is truncated, or has no column 'time' above it."
            )
        with prefix_errors(f"{self._path}, line {line_number}: size"):
            size = _parse_size(fields[0])
        if size and time:
            self.times_by_size[size].append(time / 1e6)

    def create_measurements(self) -> Measurements:
        names = _OPERATION.findall(self._name.lower())
        if not names:
            raise ConfigError(
                f"{self._path} does not name its operation. Put it in the file's name, as in all_reduce.txt."
            )
        if len(self.hosts) < 2:
            raise ConfigError(f"{self._path} must list at least two ranks under '# Using devices'.")
        if len(self.times_by_size) < 2:
            raise ConfigError(f"{self._path} must have at least two sizes. Run nccl-tests with -b 8 -e 4G -f 2.")
        operation = re.sub("[^a-z]", "", names[0]).replace("reducescatter", "reduce_scatter")
        sizes = sorted(self.times_by_size)
        server_sizes = tuple(map(self.hosts.count, dict.fromkeys(self.hosts)))
        return Measurements(operation, server_sizes, sizes, [median(self.times_by_size[size]) for size in sizes])


def read_nccl_tests(path: str | os.PathLike[str]) -> list[Measurements]:
    """Return each table in the file at `path`."""
    path = os.fspath(path)
    file_name = os.path.basename(path)
    readers = [_TableReader(path, file_name)]
    for line_number, raw_line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        line, reader = raw_line.strip(), readers[-1]
        fields = line.lstrip("#").split()
        if match := _TABLE_START.match(line):
            if match["name"] or reader.times_by_size:
                readers.append(_TableReader(path, match["name"] or file_name))
        elif match := _DEVICE.match(line):
            if not (match["group"] or "").strip("0"):  # with NCCL_TESTS_SPLIT, each group runs its own collective
                reader.hosts.append(match["host"])
        elif fields[:2] == ["size", "count"] and "time" in fields:
            reader.time_column = fields.index("time")
        elif _ROW.match(line):
            reader.read_row(fields, line_number)
    if not any(reader.times_by_size for reader in readers):
        raise ConfigError(f"{path} has no table of nccl-tests, with the columns size, count, type and time.")
    return [reader.create_measurements() for reader in readers if reader.times_by_size]
