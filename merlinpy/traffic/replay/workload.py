"""The interface of the workload readers."""

from collections.abc import Sequence
from typing import ClassVar

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.traffic.collectives import algorithm_registry
from merlinpy.traffic.collectives.algorithms import ALGORITHMS
from merlinpy.traffic.collectives.call import AUTO, CollectiveCall
from merlinpy.traffic.programs.program import Program
from merlinpy.traffic.replay.params import WorkloadOptions

_DEFAULT_ALGORITHMS = {"alltoall": "pairwise", "barrier": "dissemination", "gather": "star", "scatter": "star"}


class Workload:
    """A workload whose header has been read. `rank_count` is None if the files do not give it."""

    TITLE: ClassVar[str]
    OPTION_NAMES: ClassVar[tuple[str, ...]]  # the options of WorkloadOptions that apply

    def __init__(self, path: str, rank_count: int | None) -> None:
        self.path = path
        self.rank_count = rank_count
        self.notes: list[str] = []

    def choose_rank_count(self, endpoint_count: int) -> int:
        """Return the size of the job on a network of `endpoint_count` endpoints."""
        return self.rank_count or endpoint_count

    def list_files(self) -> list[str]:
        return [self.path]

    def read_programs(self, rank_count: int, options: WorkloadOptions) -> list[Program]:
        """Return the program of each of the job's `rank_count` ranks."""
        raise NotImplementedError


class CallFactory:
    """Creates each distinct collective call once. Without an `algorithm`, the job's library selects one."""

    def __init__(self, algorithm: str | None) -> None:
        self._algorithms = dict.fromkeys(ALGORITHMS, AUTO)
        if algorithm is not None and algorithm.lower() != AUTO:
            names = {
                operation: algorithm_registry.find_name(algorithm, names) for operation, names in ALGORITHMS.items()
            }
            if not any(names.values()):
                all_names = {name for operation_names in ALGORITHMS.values() for name in operation_names}
                raise ConfigError(f"there is no algorithm {algorithm!r}. {suggest_name(algorithm, all_names)}")
            if "parameter_server" in names.values():
                raise ConfigError("a replay has no ranks that could be parameter servers. Choose another algorithm.")
            self._algorithms = {
                operation: name or _DEFAULT_ALGORITHMS.get(operation, "ring") for operation, name in names.items()
            }
        self._calls: dict[tuple[str, int, int], CollectiveCall] = {}

    def get_call(self, operation: str, size: int, members: Sequence[int]) -> CollectiveCall:
        """`members` must be valid. Pass one object for all equal groups."""
        key = (operation, size, id(members))
        if key not in self._calls:
            self._calls[key] = CollectiveCall(operation, size, self._algorithms[operation], members, ())
        return self._calls[key]
