"""The validated arguments of one collective call."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import integer, several
from merlinpy.engine.units import format_size
from merlinpy.traffic.collectives import algorithm_registry
from merlinpy.traffic.collectives.algorithms import ALGORITHMS
from merlinpy.traffic.messages.params import parse_byte_count

AUTO = "auto"


def parse_vector_size(operation: str, size: Any) -> int:
    """Return `size` in bytes, which is 0 for a barrier."""
    if size is None and operation != "barrier":
        raise ConfigError(f'{operation} needs the size of the whole vector, such as size="4MB".')
    with prefix_errors("size"):
        size_bytes = 0 if size is None else parse_byte_count(size)
    if size_bytes and operation == "barrier":
        raise ConfigError("a barrier carries no data. Leave out its size.")
    return size_bytes


@dataclass(frozen=True)
class CollectiveCall:
    """`members` are job ranks, with the servers last. The option `root` is an index into `members`."""

    operation: str
    size: int
    algorithm: str
    members: Sequence[int]
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def parse(
        cls, job_size: int, operation: Any, size: Any, algorithm: Any, ranks: Any, options: Mapping[str, Any]
    ) -> CollectiveCall:
        operation = algorithm_registry.resolve_operation(operation)
        is_auto = str(algorithm).lower() == AUTO
        algorithm = AUTO if is_auto else algorithm_registry.resolve_algorithm(operation, algorithm)
        members = parse_members(job_size, ranks)
        explicit_options = {name: value for name, value in options.items() if value is not None}
        if "root" in explicit_options:
            root = integer()(explicit_options["root"])
            if root not in members:
                raise ConfigError(f"the root, rank {root}, is not among the collective's {len(members)} ranks.")
            explicit_options["root"] = members.index(root)
        if algorithm == "parameter_server":
            explicit_options.setdefault("servers", 1)
        candidate_algorithms = ALGORITHMS[operation] if is_auto else [algorithm]
        explicit_options = algorithm_registry.convert_options(
            operation, candidate_algorithms, len(members), explicit_options
        )
        worker_count = len(members) - explicit_options.get("servers", 0)
        if worker_count < 1:
            raise ConfigError(f"servers must be fewer than the collective's {len(members)} ranks, which include them.")
        if not is_auto:
            algorithm_registry.parse_rank_count(worker_count)
            algorithm_registry.complete_options(operation, algorithm, worker_count, explicit_options)
        size_bytes = parse_vector_size(operation, size)
        return cls(operation, size_bytes, algorithm, members, tuple(sorted(explicit_options.items())))

    @cached_property
    def context(self) -> int:
        """A positive 62-bit matching context: a hash of the arguments, which is equal on all ranks and processes."""
        repr_bytes = repr(self).encode()
        return (zlib.adler32(repr_bytes) >> 2 << 32 | zlib.crc32(repr_bytes)) + 1

    def describe_call(self) -> str:
        """Return text such as "allreduce of 4 MB on ranks 0, 8, 16"."""
        size_text = f" of {format_size(8 * self.size)}" if self.size else ""
        settings = [self.algorithm] * (self.algorithm != AUTO) + [f"{name}={value}" for name, value in self.options]
        ranks = list(map(str, self.members))
        rank_text = ", ".join(ranks if len(ranks) <= 4 else [*ranks[:2], "...", ranks[-1]])
        return f"{self.operation}{size_text}{f' ({", ".join(settings)})' * bool(settings)} on ranks {rank_text}"

    @cached_property
    def member_indices(self) -> dict[int, int]:
        return {rank: index for index, rank in enumerate(self.members)}


def parse_members(job_size: int, ranks: Any) -> Sequence[int]:
    if ranks is None:
        return range(job_size)
    if not isinstance(ranks, Iterable):
        raise ConfigError(f"ranks must list ranks of the job, such as [0, 1, 2] or range(4), and is {ranks!r}.")
    with prefix_errors("ranks"):
        members = several(integer(0, job_size - 1))(ranks)
    if not members or len(set(members)) < len(members):
        raise ConfigError("ranks must name at least one rank, and none twice.")
    return range(job_size) if len(members) == job_size and members == tuple(range(job_size)) else members
