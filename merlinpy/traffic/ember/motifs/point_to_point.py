"""Motifs of point-to-point messages."""

import math
import re
from collections import deque
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import boolean, declare, integer, param
from merlinpy.engine.rng import XorShift
from merlinpy.engine.unmodelled import declare_unmodelled
from merlinpy.traffic.ember.motifs.base import (
    DOUBLE,
    IterativeMotif,
    check_rank,
    check_several_ranks,
    check_two_ranks,
    exchange_messages,
    parse_positive,
    parse_unsigned,
)
from merlinpy.traffic.ember.mpi_request import ANY, MpiRequest
from merlinpy.traffic.ember.params import declare_inert_param

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


@declare
class PingPong(IterativeMotif):
    messageSize: int = param(parse_unsigned, "Bytes.", 1024)
    rank2: int = param(parse_positive, "The partner of rank 0.", 1)
    blockingSend: bool = param(boolean, "Use MPI_Send instead of MPI_Isend and MPI_Wait.", True)
    blockingRecv: bool = param(boolean, "Use MPI_Recv instead of MPI_Irecv and MPI_Wait.", True)
    waitall: bool = param(boolean, "Wait with MPI_Waitall instead of MPI_Wait.", False)

    def prepare(self, rank_count: int) -> None:
        check_rank("rank2", self.rank2, rank_count)

    def run(self, mpi: MPI) -> Steps:
        if mpi.rank == 0:
            yield from mpi.print(f"rank2={self.rank2} messageSize={self.messageSize} iterations={self.iterations}")
            total_time = yield from self.run_iterations(mpi)
            report = self.format_latency_report(total_time, 2, self.messageSize)
            yield from mpi.print(f"PingPong: otherRank {self.rank2}, {report}")
        elif mpi.rank == self.rank2:
            yield from self.run_iterations(mpi)

    def run_iteration(self, mpi: MPI) -> Steps:
        peer = self.rank2 - mpi.rank
        for is_sender in (mpi.rank == 0, mpi.rank != 0):
            if self.blockingSend if is_sender else self.blockingRecv:
                yield from (mpi.send if is_sender else mpi.recv)(peer, self.messageSize)
            else:
                request = yield from (mpi.isend if is_sender else mpi.irecv)(peer, self.messageSize)
                yield from mpi.waitall([request]) if self.waitall else mpi.wait(request)


@declare
class Ring(IterativeMotif):
    messagesize: int = param(parse_unsigned, "Bytes.", 1024)

    def run(self, mpi: MPI) -> Steps:
        total_time = yield from self.run_iterations(mpi)
        if mpi.rank == 0:
            yield from mpi.print(f"Ring {self.format_latency_report(total_time, mpi.size, self.messagesize)}")

    def run_iteration(self, mpi: MPI) -> Steps:
        if mpi.rank > 0:
            yield from mpi.recv(mpi.rank - 1, self.messagesize)
        yield from mpi.send((mpi.rank + 1) % mpi.size, self.messagesize)
        if mpi.rank == 0:
            yield from mpi.recv(mpi.size - 1, self.messagesize)


class Comm(Ring):
    """Splits the ranks into halves and those into halves, and runs a Ring in each quarter."""

    def prepare(self, rank_count: int) -> None:
        if rank_count < 8 or rank_count % 2:
            raise ConfigError(f"it needs an even number of ranks, at least 8, and the job has {rank_count}.")

    def run(self, mpi: MPI) -> Steps:
        group = mpi
        for _ in range(2):
            group = yield from group.split(*divmod(group.rank, group.size // 2))
            group.charge_calls("Size", "Rank")
        if group.size > 1:  # a half of odd size leaves one rank on its own
            yield from self.run_iterations(group)


@declare
class DetailedRing(IterativeMotif):
    """Every rank sends to its successor, and computes while the messages are in flight."""

    messagesize: int = param(parse_unsigned, "Bytes.", 1024)
    computeTime: int = param(parse_unsigned, "Nanoseconds, in the first iteration only, as in SST.", 0)
    computeWindow: int | None = param(parse_positive, "Maximum nanoseconds between progress calls.", None)
    printRank: int = param(integer(-1), "The rank that prints its times. -1 selects all.", 0)
    detailedCompute: None = declare_unmodelled("computation in SST's Miranda and memHierarchy", "")
    stream_n: Any = declare_inert_param()

    def run(self, mpi: MPI) -> Steps:
        is_printing, prefix = self.printRank in (-1, mpi.rank), f"DetailedRing rank {mpi.rank},"
        window = self.computeWindow or self.computeTime
        if is_printing and self.computeTime:
            yield from mpi.print(f"{prefix} 'Simple' computeTime={self.computeTime} computeWindow={window}")
        start_time, remaining_time = mpi.now, self.computeTime
        for _ in range(self.iterations):
            requests = []
            for offset in (-1, 1) if mpi.rank else (1, -1):
                start_request = mpi.isend if offset > 0 else mpi.irecv
                requests.append((yield from start_request((mpi.rank + offset) % mpi.size, self.messagesize)))
            compute_start_time = mpi.now
            while remaining_time > 0:
                mpi.compute(min(window, remaining_time))
                remaining_time -= window
                yield from mpi.progress()
            compute_duration = mpi.now - compute_start_time
            for request in requests:
                yield from mpi.wait(request)
        if is_printing:
            yield from mpi.print(
                f"{prefix} {self.format_latency_report(mpi.now - start_time, mpi.size, self.messagesize)}\n"
                f"{prefix} `Simple` compute {compute_duration / 1000:.3f} us time per iteration"
            )


def _get_partner(mpi: MPI) -> int:
    """Return the rank at the same offset in the other half of the ranks."""
    half_size = mpi.size // 2
    return (mpi.rank + half_size) % (2 * half_size)


@declare
class AllPingPong(IterativeMotif):
    """With an odd rank count, the last rank is idle."""

    messageSize: int = param(parse_unsigned, "Bytes.", 128)
    computetime: int = param(parse_unsigned, "Nanoseconds before each round trip.", 1000)

    def prepare(self, rank_count: int) -> None:
        check_several_ranks(rank_count)

    def run(self, mpi: MPI) -> Steps:
        if mpi.rank < mpi.size // 2 * 2:
            total_time = yield from self.run_iterations(mpi)
            if mpi.rank == 0:
                yield from mpi.print(f"AllPingPong: {self.format_latency_report(total_time, 2, self.messageSize)}")

    def run_iteration(self, mpi: MPI) -> Steps:
        mpi.compute(self.computetime)
        peer = _get_partner(mpi)
        for mpi_call in (mpi.send, mpi.recv) if mpi.rank < peer else (mpi.recv, mpi.send):
            yield from mpi_call(peer, self.messageSize)


@declare
class BiPingPong(IterativeMotif):
    messageSize: int = param(parse_unsigned, "Bytes.", 1024)

    def prepare(self, rank_count: int) -> None:
        if rank_count % 2:
            raise ConfigError(f"it needs an even number of ranks, and the job has {rank_count}.")

    def run(self, mpi: MPI) -> Steps:
        total_time = yield from self.run_iterations(mpi)
        if mpi.rank == 0:
            yield from mpi.print(f"BiPingPong: {self.format_latency_report(total_time, 1, self.messageSize)}")

    def run_iteration(self, mpi: MPI) -> Steps:
        return exchange_messages(mpi, [_get_partner(mpi)], self.messageSize)


@declare
class Incast(IterativeMotif):
    messageSize: int = param(parse_unsigned, "Bytes.", 1024)
    incasttarget: int = param(parse_unsigned, "The rank to which all others send.", 0)

    def prepare(self, rank_count: int) -> None:
        check_rank("incasttarget", self.incasttarget, rank_count)

    def run_iteration(self, mpi: MPI) -> Steps:
        if mpi.rank != self.incasttarget:
            yield from mpi.send(self.incasttarget, self.messageSize)
            return
        receive_requests = []
        for peer in range(mpi.size):
            if peer != mpi.rank:
                receive_requests.append((yield from mpi.irecv(peer, self.messageSize)))
        yield from mpi.waitall(receive_requests)


@declare
class NtoM(IterativeMotif):
    """Each rank that is not a target sends to each target in turn."""

    messageSize: int = param(parse_unsigned, "Bytes.", 1024)
    numRecvBufs: int = param(integer(1, 10**6), "Receives that a target keeps posted.", 1)
    targetRankList: str = param(str, "The target ranks, such as 0,4-7.", "0")

    def prepare(self, rank_count: int) -> None:
        self._targets: list[int] = []
        for item in self.targetRankList.split(","):
            if not (match := re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", item)):
                raise ConfigError(f"targetRankList: {item!r} is neither a rank nor a range such as 4-7.")
            last_rank = int(match[2] or match[1])
            check_rank("a rank in targetRankList", last_rank, rank_count)
            self._targets += range(int(match[1]), last_rank + 1)
        if not 0 < len(self._targets) == len(set(self._targets)) < rank_count:
            raise ConfigError("targetRankList must name some of the ranks but not all, and each only once.")

    def run(self, mpi: MPI) -> Steps:
        source_count = mpi.size - len(self._targets)
        message_count = source_count * self.iterations
        if mpi.rank == 0:
            names = ("targetRankList", "messageSize", "iterations", "numRecvBufs")
            values = {name: getattr(self, name) for name in names} | {
                "numSrc": source_count,
                "totalMsgs": message_count,
            }
            yield from mpi.print("\n".join(f"{name + ':':16}{value}" for name, value in values.items()))
        if mpi.rank in self._targets:
            yield from self._receive_messages(mpi, message_count)
        else:
            yield from mpi.barrier()
            yield from self.run_iterations(mpi)

    def run_iteration(self, mpi: MPI) -> Steps:
        for target in self._targets:
            yield from mpi.send(target, self.messageSize)

    def _receive_messages(self, mpi: MPI, message_count: int) -> Steps:
        """Wait for the oldest receive and replace it. The reported time starts with the first message."""
        requests: deque[MpiRequest] = deque()
        for _ in range(self.numRecvBufs):
            requests.append((yield from mpi.irecv(ANY, self.messageSize)))
        yield from mpi.barrier()
        yield from mpi.wait(requests.popleft())
        start_time = mpi.now
        for _ in range(message_count - 1):
            requests.append((yield from mpi.irecv(ANY, self.messageSize)))
            yield from mpi.wait(requests.popleft())
        if mpi.rank == 0:
            microseconds, total_bytes = (mpi.now - start_time) / 1000, message_count * self.messageSize
            bandwidth = total_bytes / microseconds if microseconds else math.inf
            yield from mpi.print(
                f"NtoM: time={microseconds:.3f} us totalBytes={total_bytes} bandwidth={bandwidth:.3f} MB/s"
            )


@declare
class MsgRate(IterativeMotif):
    msgSize: int = param(parse_unsigned, "Bytes.", 0)
    numMsgs: int = param(parse_positive, "Messages that rank 0 sends to rank 1 at once.", 1)

    def prepare(self, rank_count: int) -> None:
        check_two_ranks(rank_count)

    def run(self, mpi: MPI) -> Steps:
        """Time each side from a barrier, before which the receiver posts its receives."""
        is_sender = mpi.rank == 0
        post_time = total_time = 0
        for _ in range(self.iterations):
            if is_sender:
                yield from mpi.barrier()
            start_time, requests = mpi.now, []
            for _message in range(self.numMsgs):
                requests.append((yield from (mpi.isend if is_sender else mpi.irecv)(1 - mpi.rank, self.msgSize)))
            post_time += mpi.now - start_time
            if not is_sender:
                yield from mpi.barrier()
                start_time = mpi.now
            yield from mpi.waitall(requests)
            total_time += mpi.now - start_time
        message_count, seconds = self.numMsgs * self.iterations, total_time / 1e9
        message_rate = message_count / seconds if seconds else math.inf
        role, call_name = ("Send", "isend") if is_sender else ("Recv", "irecv")
        yield from mpi.print(
            f"MsgRate: {role} msgSize {self.msgSize}, totalTime {seconds:.6f} sec, {message_rate:.3f} msg/sec, "
            f"{message_rate * self.msgSize / 1e6:.3f} MB/s, {post_time // message_count} ns/{call_name}"
        )


@declare
class Random(IterativeMotif):
    """Sends along a new random permutation in each iteration."""

    messagesize: int = param(parse_unsigned, "Doubles.", 1)

    def run(self, mpi: MPI) -> Steps:
        message_size = self.messagesize * DOUBLE
        for iteration in range(self.iterations):
            target_ranks, source_ranks = _generate_permutation(mpi.size, iteration)
            requests = []
            if target_ranks[mpi.rank] != mpi.rank:
                requests.append((yield from mpi.isend(target_ranks[mpi.rank], message_size)))
                requests.append((yield from mpi.irecv(source_ranks[mpi.rank], message_size)))
            yield from mpi.waitall(requests)


@lru_cache(maxsize=32)
def _generate_permutation(rank_count: int, iteration: int) -> tuple[list[int], list[int]]:
    """Return the permutation that SST generates for `iteration`, and its inverse."""
    rng, target_ranks = XorShift(rank_count + iteration), list(range(rank_count))
    for rank in range(rank_count):
        swap_index = rng.next_below(rank_count)
        target_ranks[rank], target_ranks[swap_index] = target_ranks[swap_index], target_ranks[rank]
    return target_ranks, sorted(range(rank_count), key=target_ranks.__getitem__)
