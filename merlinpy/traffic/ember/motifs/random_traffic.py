"""Motifs in which each rank sends to random peers until a message count or a time is reached."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, param
from merlinpy.engine.rng import Mersenne
from merlinpy.traffic.ember.motifs.base import (
    LONG,
    Motif,
    check_several_ranks,
    check_two_ranks,
    parse_positive,
    parse_unsigned,
)
from merlinpy.traffic.ember.motifs.sampling import RAND_MAX, generate_c_rand, generate_normal
from merlinpy.traffic.ember.mpi_request import ANY, MpiRequest
from merlinpy.traffic.ember.params import declare_inert_param, parse_non_negative
from merlinpy.traffic.seeds import derive_seed

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_DATA_TAG, _STOP_TAG = 0, 1
_DEFAULT_ITERATIONS = 1000


@declare
class _RandomTraffic(Motif):
    maxMessageSize: int = param(parse_positive, "Maximum elements in a message, and those of each receive.", 2**20)
    messageSizeMean: float = param(parse_non_negative, "Mean elements in a message.", 1024)
    messageSizeStdDev: float = param(parse_non_negative, "Standard deviation of the elements in a message.", 1024)
    hotSpots: int = param(parse_unsigned, "Number of hot ranks.", 0)
    hotSpotsRatio: int = param(parse_unsigned, "Messages to any rank between two messages to a hot rank.", 99)
    stopIterations: int | None = param(parse_unsigned, "Messages of each rank. 1,000 unless stopTimeUs is set.", None)
    stopTimeUs: int | None = param(integer(1, 10**12), "Simulated time after which no rank sends.", None)
    seed: int = param(parse_unsigned, "Seed of the destinations. SST has no such argument.", 0)
    debugLevel: Any = declare_inert_param()

    def prepare(self, rank_count: int) -> None:
        check_several_ranks(rank_count)
        if self.stopIterations is not None and self.stopTimeUs is not None:
            raise ConfigError("set either stopIterations or stopTimeUs, not both.")
        if self.hotSpots > rank_count:
            raise ConfigError(f"hotSpots is {self.hotSpots}, and the job has {rank_count} ranks.")
        if self.stopIterations is None and self.stopTimeUs is None:
            self.stopIterations = _DEFAULT_ITERATIONS
        self._hot_ranks: set[int] = set()
        c_rand = generate_c_rand()
        while len(self._hot_ranks) < self.hotSpots:
            self._hot_ranks.add(next(c_rand) % rank_count)
        self._first_draws = list(itertools.islice(c_rand, 64))

    def is_before_stop_time(self, mpi: MPI) -> bool:
        return self.stopTimeUs is None or mpi.now < 1000 * self.stopTimeUs

    def generate_peers(self, mpi: MPI) -> Iterator[int]:
        """Yield the destinations of `mpi.rank`.

        SST's ranks share one generator, and each reseeds it before its first message. So that destination is SST's.
        The later ones come from a generator per rank, which makes them independent of the order of events.
        """
        hot_ranks, draws = sorted(self._hot_ranks), iter(self._first_draws)
        rank_draws = iter(Mersenne(derive_seed(self.seed, "peers", mpi.rank)).next_word, None)
        has_hot_peers = hot_ranks and mpi.rank not in self._hot_ranks
        for message_number in itertools.count(1):
            if has_hot_peers and message_number % (self.hotSpotsRatio + 1) == 0:
                yield hot_ranks[next(draws) % len(hot_ranks)]
            else:
                yield next(draw % mpi.size for draw in draws if draw % mpi.size != mpi.rank)
            draws = rank_draws

    def generate_sizes(self, rank: int) -> Iterator[int]:
        for sample in generate_normal(self.messageSizeMean, self.messageSizeStdDev, 11 + rank, RAND_MAX // (rank + 1)):
            yield min(max(int(abs(sample)), 1), self.maxMessageSize)


class _Exchange:
    """One rank's traffic. It keeps one send and one receive pending until rank 0 announces that all have stopped."""

    def __init__(self, motif: _RandomTraffic, mpi: MPI, element_size: int, extra_sends: int) -> None:
        self.sent_counts: Counter[int] = Counter()  # by destination
        self.received_count = self.received_elements = 0
        self.requests: dict[str, MpiRequest] = {}  # the pending "stop", "receive" and "send"
        self._motif, self._mpi, self._element_size = motif, mpi, element_size
        self._remaining_sends = None if motif.stopIterations is None else motif.stopIterations + extra_sends
        self._peers, self._sizes = motif.generate_peers(mpi), motif.generate_sizes(mpi.rank)

    def is_sending(self) -> bool:
        return (self._remaining_sends is None or self._remaining_sends > 0) and self._motif.is_before_stop_time(
            self._mpi
        )

    def post_receive(self) -> Steps:
        size = self._motif.maxMessageSize * self._element_size
        self.requests["receive"] = yield from self._mpi.irecv(ANY, size, _DATA_TAG)

    def _post_stop_receive(self) -> Steps:
        self.requests["stop"] = yield from self._mpi.irecv(0 if self._mpi.rank else ANY, 1, _STOP_TAG)

    def _send_message(self) -> Steps:
        peer = next(self._peers)
        self.sent_counts[peer] += 1
        if self._remaining_sends is not None:
            self._remaining_sends -= 1
        self.requests["send"] = yield from self._mpi.isend(peer, next(self._sizes) * self._element_size, _DATA_TAG)

    def run(self, priorities: tuple[str, ...], send_delay: int, element_time: int) -> Steps:
        """Serve the completed requests in the order of `priorities`, with compute times in ns per send and element."""
        mpi, stopped_count = self._mpi, 0
        yield from self._post_stop_receive()
        yield from self.post_receive()
        yield from self._send_message()
        while True:
            kinds = [kind for kind in priorities if kind in self.requests]
            kind = kinds[(yield from mpi.waitany([self.requests[kind] for kind in kinds]))]
            request = self.requests.pop(kind)
            if kind == "receive":
                self.received_count += 1
                if self._motif.is_before_stop_time(mpi):
                    element_count = int(request.received_size) // self._element_size
                    self.received_elements += element_count
                    mpi.compute(element_count * element_time if self.is_sending() else 0)
                yield from self.post_receive()
            elif kind == "send" and self.is_sending():
                yield from self._send_message()
                mpi.compute(send_delay)
            elif mpi.rank:
                if kind == "stop":
                    return
                yield from mpi.send(0, 1, _STOP_TAG)
            else:
                stopped_count += kind == "stop"
                if stopped_count == mpi.size - 1 and not self.is_sending():
                    break
                if kind == "stop":
                    yield from self._post_stop_receive()
        for peer in range(1, mpi.size):
            yield from mpi.send(peer, 1, _STOP_TAG)


@declare
class TrafficGen(_RandomTraffic):
    """Elements are 8-byte integers. The pattern plusOne is instead an endless background exchange of two ranks."""

    pattern: str = param(str, "plusOne, or any other name for random traffic.", "plusOne")
    computeDelay: int = param(parse_unsigned, "Nanoseconds for each element received.", 100)
    messageSize: int = param(parse_unsigned, "plusOne: bytes.", 1024)
    mean: float = param(parse_non_negative, "plusOne: mean microseconds between exchanges.", 5000)
    stddev: float = param(parse_non_negative, "plusOne: standard deviation of that time.", 300)
    startDelay: float = param(parse_non_negative, "plusOne: additional microseconds before the first exchange.", 0)

    def prepare(self, rank_count: int) -> None:
        self.is_background = self.pattern == "plusOne"
        (check_two_ranks if self.is_background else super().prepare)(rank_count)

    def run(self, mpi: MPI) -> Steps:
        return self._run_pair(mpi) if self.is_background else self._run_random(mpi)

    def _run_pair(self, mpi: MPI) -> Steps:
        delay = self.startDelay
        for sample in generate_normal(self.mean, self.stddev, 11 + mpi.rank, mpi.job_id):
            mpi.compute(1000 * (max(sample, 0) + delay))
            delay = 0
            yield from mpi.sendrecv(1 - mpi.rank, 1 - mpi.rank, self.messageSize)

    def _run_random(self, mpi: MPI) -> Steps:
        exchange = _Exchange(self, mpi, LONG, extra_sends=2)  # SST sends stopIterations + 2 messages
        yield from exchange.run(("receive", "send", "stop"), 0, self.computeDelay)
        element_count = yield from mpi.reduce(LONG, value=exchange.received_elements)
        if mpi.rank == 0:  # SST reports elements as bytes
            duration = mpi.now if self.stopTimeUs is None else 1000 * self.stopTimeUs
            yield from mpi.print(f"Total observed bandwidth: {element_count / duration:g} GB/s")
        yield from mpi.cancel(exchange.requests["receive"])


@declare
class HotSpots(_RandomTraffic):
    """Elements are bytes. Every message is received before the motif ends."""

    messageSize: int | None = param(parse_unsigned, "Bytes. Unset, they are normally distributed.", None)
    delayNano: int = param(parse_unsigned, "Nanoseconds after each send but the first.", 1000)

    def prepare(self, rank_count: int) -> None:
        super().prepare(rank_count)
        if (self.messageSize or 0) > self.maxMessageSize:
            raise ConfigError(f"messageSize is {self.messageSize}, and must not exceed maxMessageSize.")

    def generate_sizes(self, rank: int) -> Iterator[int]:
        return super().generate_sizes(rank) if self.messageSize is None else itertools.repeat(self.messageSize)

    def run(self, mpi: MPI) -> Steps:
        exchange = _Exchange(self, mpi, 1, extra_sends=0)
        yield from exchange.run(("stop", "receive", "send"), self.delayNano, 0)
        sent_counts = yield from mpi.allreduce(LONG * mpi.size, exchange.sent_counts)
        missing_count, byte_count = sent_counts[mpi.rank] - exchange.received_count, exchange.received_elements
        for index in range(missing_count):
            if index:
                yield from exchange.post_receive()
            yield from mpi.wait(exchange.requests["receive"])
            byte_count += exchange.requests["receive"].received_size
        if not missing_count:
            yield from mpi.cancel(exchange.requests["receive"])
        byte_count = yield from mpi.reduce(LONG, value=byte_count)
        if mpi.rank == 0:
            yield from mpi.print(
                f"EmberHotSpots completed in {mpi.now / 1e9:g} seconds\n with {byte_count} total bytes sent\n"
                f"Total observed bandwidth: {byte_count / mpi.now:g} GB/s"
            )
