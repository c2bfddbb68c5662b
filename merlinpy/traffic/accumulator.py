"""The base class of per-job statistics that the processes of a distributed run must combine."""

from collections.abc import Iterable
from typing import Any

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class JobAccumulator:
    """Holds the statistics of a process's local endpoints. The states of all processes are merged after the run."""

    def __init__(self, job_key: object) -> None:
        self.job_key = job_key  # identifies the job in all processes

    def export_state(self) -> Any:
        """Return the local statistics as picklable values."""
        raise NotImplementedError

    def merge_state(self, state: Any) -> None:
        """Add the result of another process's `export_state`."""
        raise NotImplementedError


def create_zeros(count: i64) -> vec[i64]:
    return vec[i64]([0] * count)


def merge_sums(totals: vec[i64], values: Iterable[int]) -> None:
    for index, value in enumerate(values):
        totals[index] += value


def merge_maxima(maxima: vec[i64], values: Iterable[int]) -> None:
    for index, value in enumerate(values):
        maxima[index] = max(maxima[index], i64(value))
