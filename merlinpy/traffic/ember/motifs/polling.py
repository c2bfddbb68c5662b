"""Motifs that exercise one MPI function each."""

from typing import TYPE_CHECKING

from merlinpy.engine.params import declare, param
from merlinpy.engine.rng import XorShift
from merlinpy.traffic.ember.motifs.base import INT, Motif, check_several_ranks, check_two_ranks, parse_positive

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI
    from merlinpy.traffic.ember.mpi_request import MpiRequest

_MAX_SEND_DELAY = 1_000_000  # ns


class Sendrecv(Motif):
    def prepare(self, rank_count: int) -> None:
        check_two_ranks(rank_count)

    def run(self, mpi: MPI) -> Steps:
        yield from mpi.sendrecv(1 - mpi.rank, 1 - mpi.rank, 1024 * INT)
        yield from mpi.print(f"rand {mpi.rank} done")  # SST's spelling


@declare
class _FirstArrival(Motif):
    """Each other rank sends an empty message to rank 0 after a random delay, and rank 0 detects the first."""

    seed: int = param(parse_positive, "Seed of the delays. SST takes it from the wall clock.", 1)

    def prepare(self, rank_count: int) -> None:
        check_several_ranks(rank_count)

    def _detect_arrival(self, mpi: MPI, requests: list[MpiRequest]) -> Steps:
        raise NotImplementedError

    def run(self, mpi: MPI) -> Steps:
        if mpi.rank:
            mpi.compute(int(XorShift(mpi.rank + self.seed).next_below(_MAX_SEND_DELAY)))
            yield from mpi.send(0, 0)
            return
        requests = []
        for source in range(1, mpi.size):
            requests.append((yield from mpi.irecv(source, 0)))
        yield from self._detect_arrival(mpi, requests)


class Waitany(_FirstArrival):
    def _detect_arrival(self, mpi: MPI, requests: list[MpiRequest]) -> Steps:
        index = yield from mpi.waitany(requests)
        yield from mpi.print(f"src={requests[index].src} index={index}")
        for request in requests[:-1]:  # SST does not cancel the last
            if request is not requests[index]:
                yield from mpi.cancel(request)


class Testany(_FirstArrival):
    def _detect_arrival(self, mpi: MPI, requests: list[MpiRequest]) -> Steps:
        index = -1
        while index < 0:
            yield from mpi.print("testany")
            mpi.compute(1000)
            index = yield from mpi.testany(requests)
        yield from mpi.print(f"index={index} src={requests[index].src}")


class Test(_FirstArrival):
    def prepare(self, rank_count: int) -> None:
        check_two_ranks(rank_count)

    def _detect_arrival(self, mpi: MPI, requests: list[MpiRequest]) -> Steps:
        while not (yield from mpi.test(requests[0])):
            yield from mpi.print("test again")
            mpi.compute(10_000)
        yield from mpi.print(f"src={requests[0].src}")
