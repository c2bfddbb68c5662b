"""The base classes of motifs, and the parser for the argument of `addMotif`."""

import math
import re
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import Params, declare, integer, param

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

INT, LONG, DOUBLE, COMPLEX = 4, 8, 8, 16  # sizes of the MPI datatypes, in bytes
parse_unsigned = integer(0, 2**32 - 1)
parse_positive = integer(1)

# SST's MPI motifs that need a library that merlinpy does not have.
_REQUIRED_LIBRARIES = {"OTF2": "the OTF2 library", "DetailedStream": "SST's Miranda and memHierarchy"}


class Motif(Params):
    """Subclasses declare arguments with `param` and override `run`. All ranks of a job share one instance."""

    _registry: ClassVar[dict[str, type[Motif]]] = {}
    _motif_name: ClassVar[str]
    is_background = False  # if True, the motif never returns and does not keep the run from ending
    ends_run: ClassVar[bool] = False  # if True, the whole run ends when rank 0 returns

    def __init_subclass__(cls, name: str = "") -> None:
        cls._motif_name = name or cls.__name__
        if cls.__module__ != __name__ and not cls._motif_name.startswith("_"):
            Motif._registry[cls._motif_name] = cls

    @property
    def name(self) -> str:
        return self._motif_name

    def prepare(self, rank_count: int) -> None:
        """Raise ConfigError if the arguments are invalid for a job of `rank_count` ranks."""

    def run(self, mpi: MPI) -> Steps:
        raise NotImplementedError


def parse_motif(text: str, rank_count: int, report_warning: Callable[[str], object]) -> Motif:
    """Parse a motif name and its arguments, such as "Allreduce count=8 iterations=2"."""
    motif_name, *tokens = str(text).split() or [""]
    class_name = motif_name.removeprefix("ember.")
    motif_class: Any = Motif._registry.get(class_name)
    if motif_class is None:
        if class_name in _REQUIRED_LIBRARIES:
            raise ConfigError(f"merlinpy has no motif {class_name}, which needs {_REQUIRED_LIBRARIES[class_name]}.")
        raise ConfigError(f"merlinpy has no motif {motif_name!r}. {suggest_name(motif_name, Motif._registry)}")
    fields, arguments = params.get_fields(motif_class), {}
    for token in tokens:
        key, separator, value = token.partition("=")
        if not (key and separator):
            raise ConfigError(f"{motif_name}: {token!r} is not of the form name=value, without spaces.")
        if key in fields:
            is_text = "str" in str(fields[key].annotation)
            arguments[key] = value if is_text else _strip_unit(motif_name, key, value, report_warning)
        else:
            report_warning(f"the motif {motif_name} does not read the argument {key!r}. {suggest_name(key, fields)}")
    with prefix_errors(motif_name):
        motif: Motif = params.parse_params(motif_class, arguments)
        motif.prepare(rank_count)
    return motif


def _strip_unit(motif_name: str, key: str, value: str, report_warning: Callable[[str], object]) -> str:
    """Remove a unit suffix, as in `compute=70ns`, since SST parses a number only up to its first letter."""
    match = re.fullmatch(r"(\d+)([a-zA-Z]+)", value)
    if match and match[2] != "ns":
        report_warning(f"{motif_name}: {key}={value} counts as {match[1]}, as in SST, which does not read the unit.")
    return match[1] if match else value


def check_rank(argument: str, rank: int, rank_count: int) -> None:
    if rank >= rank_count:
        raise ConfigError(f"{argument} is {rank}, and the job's ranks are 0 to {rank_count - 1}.")


def check_two_ranks(rank_count: int) -> None:
    if rank_count != 2:
        raise ConfigError(f"it needs two ranks, and the job has {rank_count}.")


def check_several_ranks(rank_count: int) -> None:
    if rank_count < 2:
        raise ConfigError("it needs at least two ranks.")


def check_grid(rank_count: int, **dimensions: int) -> None:
    if math.prod(dimensions.values()) != rank_count:
        grid_text = " x ".join(map(str, dimensions.values()))
        raise ConfigError(f"{' x '.join(dimensions)} is {grid_text}, and must equal the job's {rank_count} ranks.")


def exchange_messages(mpi: MPI, peers: Sequence[int], size: int) -> Steps:
    """Post a receive from each peer, send to each, and then wait for the receives one by one."""
    receive_requests = []
    for peer in peers:
        receive_requests.append((yield from mpi.irecv(peer, size)))
    for peer in peers:
        yield from mpi.send(peer, size)
    for receive_request in receive_requests:
        yield from mpi.wait(receive_request)


def print_finish_time(mpi: MPI) -> Steps:
    return mpi.print(f"Job Finished: JobNum:{mpi.job_id} Time:{mpi.now // 1000} us")


def find_grid_neighbour(rank: int, dimensions: Sequence[int], offsets: Sequence[int]) -> int | None:
    """Return the rank at `offsets` from `rank` in a non-periodic grid, or None. Axis 0 varies fastest."""
    neighbour, stride = rank, 1
    for length, offset in zip(dimensions, offsets, strict=True):
        if not 0 <= rank // stride % length + offset < length:
            return None
        neighbour += offset * stride
        stride *= length
    return neighbour


def list_axis_neighbours(
    rank: int, dimensions: Sequence[int], axis: int, offsets: Sequence[int] = (-1, 1)
) -> list[int]:
    """Return the ranks at `offsets` from `rank` along `axis` of a non-periodic grid. Axis 0 varies fastest."""
    stride = math.prod(dimensions[:axis])
    return [
        rank + offset * stride
        for offset in offsets
        if 0 <= rank // stride % dimensions[axis] + offset < dimensions[axis]
    ]


@declare
class IterativeMotif(Motif):
    iterations: int = param(parse_positive, "Iteration count.", 1)

    def run_iteration(self, mpi: MPI) -> Steps:
        raise NotImplementedError

    def run_iterations(self, mpi: MPI) -> Generator[None, None, int]:
        """Run all iterations and return the elapsed time in nanoseconds."""
        start_time = mpi.now
        for _ in range(self.iterations):
            yield from self.run_iteration(mpi)
        return mpi.now - start_time

    def run(self, mpi: MPI) -> Steps:
        yield from self.run_iterations(mpi)

    def format_latency_report(self, total_time: int, hop_count: int, size: int) -> str:
        latency = total_time / self.iterations / hop_count
        bandwidth = size / latency if latency else math.inf
        return (
            f"total time {total_time / 1000:.3f} us, loop {self.iterations}, bufLen {size}, "
            f"latency {latency / 1000:.3f} us. bandwidth {bandwidth:f} GB/s"
        )
