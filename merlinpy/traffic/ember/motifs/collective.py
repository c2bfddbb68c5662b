"""Motifs that start or end a job, or repeat one collective."""

from typing import TYPE_CHECKING, ClassVar

from merlinpy.engine.params import boolean, declare, param
from merlinpy.traffic.ember.motifs.base import (
    DOUBLE,
    INT,
    LONG,
    IterativeMotif,
    Motif,
    check_rank,
    parse_unsigned,
    print_finish_time,
)

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


class Init(Motif):
    def run(self, mpi: MPI) -> Steps:
        mpi.init()
        return mpi.synchronize_clock()


class Fini(Motif):
    def run(self, mpi: MPI) -> Steps:
        return mpi.finalize()


class Null(Motif):
    def run(self, mpi: MPI) -> Steps:
        return mpi.synchronize_clock()


@declare
class _Collective(IterativeMotif):
    compute: int = param(parse_unsigned, "Nanoseconds before each call.", 0)
    _REPORTING_RANK: ClassVar[int] = 0

    def call_collective(self, mpi: MPI) -> Steps:
        raise NotImplementedError

    def format_size(self) -> str:
        return ""

    def run_iteration(self, mpi: MPI) -> Steps:
        mpi.compute(self.compute)
        return self.call_collective(mpi)

    def run(self, mpi: MPI) -> Steps:
        latency = (yield from self.run_iterations(mpi)) / self.iterations / 1e9 * 1e6
        if mpi.rank == self._REPORTING_RANK % mpi.size:
            settings_text = f"ranks {mpi.size}, loop {self.iterations}, {self.format_size()}"
            yield from mpi.print(f"{self.name}: {settings_text}latency {latency:.3f} us")


class Barrier(_Collective):
    def call_collective(self, mpi: MPI) -> Steps:
        return mpi.barrier()


class Stop(Barrier):
    """Ends the run, with all its other jobs, after its barriers."""

    ends_run = True

    def run(self, mpi: MPI) -> Steps:
        yield from super().run(mpi)
        if mpi.rank == 0:
            yield from print_finish_time(mpi)


@declare
class Allreduce(_Collective):
    count: int = param(parse_unsigned, "Doubles.", 1)
    doUserFunc: bool = param(boolean, "Combine with a user's function, which costs the same.", False)

    def call_collective(self, mpi: MPI) -> Steps:
        return mpi.allreduce(self.count * DOUBLE)

    def format_size(self) -> str:
        return f"{self.count} double(s), "


@declare
class Reduce(IterativeMotif):
    count: int = param(parse_unsigned, "Doubles.", 1)
    root: int = param(parse_unsigned, "The rank that gets the result.", 0)
    _COMPUTE_TIME: ClassVar[int] = 11_000  # ns before each call; a constant in SST's motif

    def prepare(self, rank_count: int) -> None:
        check_rank("root", self.root, rank_count)

    def run_iteration(self, mpi: MPI) -> Steps:
        mpi.compute(self._COMPUTE_TIME)
        return mpi.reduce(self.count * DOUBLE, self.root)


@declare
class _RootedCollective(_Collective):
    count: int = param(parse_unsigned, "Elements for each rank.", 1)
    root: int = param(parse_unsigned, "The rank that has the data.", 0)
    _REPORTING_RANK: ClassVar[int] = -1
    _ELEMENT_SIZE: ClassVar[int]

    def prepare(self, rank_count: int) -> None:
        check_rank("root", self.root, rank_count)

    def format_size(self) -> str:
        return f"bytes {self.count * self._ELEMENT_SIZE}, "


class Bcast(_RootedCollective):
    _ELEMENT_SIZE = DOUBLE

    def call_collective(self, mpi: MPI) -> Steps:
        return mpi.bcast(self.count * self._ELEMENT_SIZE, self.root)


class Scatter(_RootedCollective):
    _ELEMENT_SIZE = INT

    def call_collective(self, mpi: MPI) -> Steps:
        return mpi.scatter(self.count * self._ELEMENT_SIZE, self.root)


class Scatterv(Scatter):
    _ELEMENT_SIZE = LONG


@declare
class Allgather(_Collective):
    count: int = param(parse_unsigned, "Integers from each rank.", 1)
    verify: bool = param(boolean, "Check the data, which takes no time.", True)

    def call_collective(self, mpi: MPI) -> Steps:
        return mpi.allgather(self.count * INT)

    def format_size(self) -> str:
        return f"bytes {self.count * INT}, "


class Allgatherv(Allgather):
    """Equal to Allgather, since every rank contributes the same count."""


@declare
class Alltoall(_Collective):
    bytes: int = param(parse_unsigned, "From each rank to each other.", 1)

    def call_collective(self, mpi: MPI) -> Steps:
        message_sizes = [self.bytes] * mpi.size
        return mpi.alltoall(message_sizes, message_sizes)

    def format_size(self) -> str:
        return f"bytes {self.bytes}, "


@declare
class Alltoallv(IterativeMotif):
    count: int = param(parse_unsigned, "Doubles from each rank to each other.", 1)

    def run_iteration(self, mpi: MPI) -> Steps:
        message_sizes = [self.count * DOUBLE] * mpi.size
        return mpi.alltoall(message_sizes, message_sizes)
