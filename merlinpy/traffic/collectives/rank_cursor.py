"""Iterates over one rank's messages in a schedule, round by round."""

from collections.abc import Sequence
from typing import Any, Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER

# Maximum number of rank pairs per stage for shifting streams; each pair needs a route.
_MAX_SHIFTING_LOADS: Final = 1 << 16


@final
class StreamHeader:
    """The timing fields of a `Stream`. With `message_count` below the total, it is an evenly spaced sample."""

    def __init__(self, stream: Any, stream_id: i64, max_message_count: i64) -> None:
        src, dst, width, _, start_round, message_count, period, shift, growth = stream
        self.src: Final[i64] = src
        self.dst: Final[i64] = dst
        self.width: Final[i64] = width
        self.start_round: Final[i64] = start_round
        self.period: Final[i64] = period
        self.shift: Final[i64] = shift
        self.growth: Final[i64] = growth
        self.stream_id: Final = stream_id
        self.total_message_count: Final[i64] = message_count
        self.is_sampled: Final = self.period > 0 and self.total_message_count > max_message_count
        self.message_count: Final = max_message_count if self.is_sampled else self.total_message_count


@final
class PairLoad:
    """`message_count` messages with a mean of `size` bytes from rank `src` to rank `dst`."""

    def __init__(self, src: i64, dst: i64, size: i64, message_count: i64) -> None:
        self.src: Final = src
        self.dst: Final = dst
        self.size: Final = size
        self.message_count: Final = float(message_count)


@final
class StageIndex:
    """A stage's streams indexed by rank, each sampled down to at most `max_message_count` messages."""

    def __init__(
        self, streams: Sequence[Any], block_count: int, is_reduction: bool, max_message_count: i64 = NEVER
    ) -> None:
        headers = [StreamHeader(stream, stream_id, max_message_count) for stream_id, stream in enumerate(streams)]
        headers_by_rank: dict[int, list[StreamHeader]] = {}
        for header in headers:
            headers_by_rank.setdefault(header.src, []).append(header)
            if header.shift == 0:
                headers_by_rank.setdefault(header.dst, []).append(header)
        self.headers: Final = headers
        self.message_count: Final = sum([int(header.message_count) for header in headers])
        self.headers_by_rank: Final = headers_by_rank
        self.block_count: Final = block_count
        self.is_reduction: Final = is_reduction

    def list_loads(self, size: int, rank_count: i64) -> list[PairLoad]:
        """Return the stage's traffic for a vector of `size` bytes. Omit shifting streams above the load limit."""
        loads = []
        for header in self.headers:
            message_count = header.total_message_count
            if header.shift == 0:
                loads.append(PairLoad(header.src, header.dst, self._get_mean_size(header, size), message_count))
            elif message_count * rank_count <= _MAX_SHIFTING_LOADS:
                message_size = self._get_mean_size(header, size)
                for index in range(message_count):
                    dst = (header.dst + index * header.shift) % rank_count
                    loads.append(PairLoad(header.src, dst, message_size, 1))
        return loads

    def list_omitted_loads(self, size: int) -> list[PairLoad]:
        """Return the traffic that sampling omits from the streams that have a fixed destination."""
        loads = []
        for header in self.headers:
            if header.shift == 0:
                omitted_count = header.total_message_count - header.message_count
                loads.append(PairLoad(header.src, header.dst, self._get_mean_size(header, size), omitted_count))
        return loads

    def _get_mean_size(self, header: StreamHeader, vector_size: int) -> i64:
        twice_mean_width = int(2 * header.width + (header.total_message_count - 1) * header.growth)
        return i64(-(-vector_size * twice_mean_width // (2 * self.block_count)))


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class ScheduledMessage:
    """Message `index` of the stream `header`. `peer` is the destination of a send or the source of a receive."""

    def __init__(self, peer: i64, size: i64, header: StreamHeader, index: i64) -> None:
        self.peer: Final = peer
        self.size: Final = size  # message size in bytes
        self.header: Final = header
        self.index: Final = index


_PLACEHOLDER_MESSAGE: Final = ScheduledMessage(0, 0, StreamHeader((0,) * 9, 0, 0), 0)  # fills unused capacity


@final
class MessageList:
    """A list of messages whose storage is reused in every round."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self._messages = vec[ScheduledMessage]([_PLACEHOLDER_MESSAGE])

    def get_message(self, index: i64) -> ScheduledMessage:
        return self._messages[index]

    def add_message(self, message: ScheduledMessage) -> None:
        if self.count == len(self._messages):
            self._messages = extend(self._messages, list(self._messages))
        self._messages[self.count] = message
        self.count += 1

    def to_list(self) -> list[ScheduledMessage]:
        return [self._messages[index] for index in range(self.count)]


@final
class RankCursor:
    """After `advance_round`, `sends` and `receives` hold the rank's messages in `round` of `stage`."""

    def __init__(self, stage_indexes: list[StageIndex], rank_count: i64, rank: i64, size: int) -> None:
        self._stage_indexes: Final = stage_indexes
        self._rank_count: Final = rank_count
        self._rank: Final = rank
        self._size: Final = size
        self._headers: list[StreamHeader] = []
        self._block_count = 1
        self._next_round: i64 = NEVER
        self.stage: i64 = -1
        self.round: i64 = 0
        self.is_reduction = False
        self.sends: Final = MessageList()
        self.receives: Final = MessageList()

    def advance_round(self) -> bool:
        """Move to the next round in which the rank has messages. Return False at the end of the schedule."""
        self.sends.count = self.receives.count = 0
        while self._next_round == NEVER:
            if self.stage + 1 == len(self._stage_indexes):
                return False
            self._enter_stage(self.stage + 1)
        current_round = self.round = self._next_round
        next_round: i64 = NEVER
        for header in self._headers:
            if current_round < header.start_round:
                next_round = min(next_round, header.start_round)
            elif header.period == 0:
                for message_index in range(header.message_count if current_round == header.start_round else i64(0)):
                    self._add_message(header, message_index)
            else:
                message_index = (current_round - header.start_round) // header.period
                if (
                    message_index < header.message_count
                    and current_round == header.start_round + message_index * header.period
                ):
                    self._add_message(header, message_index)
                if message_index + 1 < header.message_count:
                    next_round = min(next_round, header.start_round + (message_index + 1) * header.period)
        self._next_round = next_round
        return True

    def is_inner_round(self) -> bool:
        is_last = self._next_round == NEVER and self.stage + 1 == len(self._stage_indexes)
        return not is_last and (self.stage > 0 or self.round > 0)

    def get_round_key(self) -> i64:
        """Return `stage` and `round` as one integer, which is equal at both ends of a message."""
        return self.stage << 32 | self.round

    def _enter_stage(self, stage: i64) -> None:
        stage_index = self._stage_indexes[stage]
        self.stage = stage
        self.is_reduction = stage_index.is_reduction
        self._block_count = stage_index.block_count
        self._headers = stage_index.headers_by_rank.get(self._rank, [])
        for header in self._headers:
            self._next_round = min(self._next_round, header.start_round)

    def _add_message(self, header: StreamHeader, message_index: i64) -> None:
        stream_offset = message_index
        if header.is_sampled:  # the middle message of the index-th of `message_count` equal intervals
            stream_offset = (2 * message_index + 1) * header.total_message_count // (2 * header.message_count)
        message_size = i64(-(-self._size * int(header.width + stream_offset * header.growth) // self._block_count))
        if header.shift:
            distance = header.dst - header.src + stream_offset * header.shift
            self.sends.add_message(
                ScheduledMessage((self._rank + distance) % self._rank_count, message_size, header, message_index)
            )
            self.receives.add_message(
                ScheduledMessage((self._rank - distance) % self._rank_count, message_size, header, message_index)
            )
        elif header.src == self._rank:
            self.sends.add_message(ScheduledMessage(header.dst, message_size, header, message_index))
        else:
            self.receives.add_message(ScheduledMessage(header.src, message_size, header, message_index))
