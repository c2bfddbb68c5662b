"""The messages of a collective algorithm and their order, independent of timing and of any back end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from merlinpy.traffic.collectives.rank_cursor import PairLoad, RankCursor, StageIndex

type Blocks = Callable[[int], Iterable[int]]


class Stream(NamedTuple):
    """Messages from one rank. Message k is sent in round `start_round + k * period` and holds `get_blocks(k)`.

    It goes to `dst + k * shift` and has `width + k * growth` blocks. If one rank has a stream with a `shift`, every
    rank has a rotated copy of it. `get_blocks` is used only for verification; timing depends on the other fields.
    """

    src: int
    dst: int
    width: int
    get_blocks: Blocks
    start_round: int = 0
    message_count: int = 1
    period: int = 1
    shift: int = 0
    growth: int = 0

    @property
    def last_round(self) -> int:
        return self.start_round + (self.message_count - 1) * self.period

    @property
    def total_width(self) -> int:
        return self.message_count * self.width + self.message_count * (self.message_count - 1) // 2 * self.growth


@dataclass(frozen=True)
class Stage:
    """Consecutive rounds on a vector of `block_count` equal blocks: element e is in block e mod `block_count`.

    In an all-to-all, block `s * ranks + d` is the data from rank s to rank d.
    """

    streams: list[Stream]
    block_count: int
    is_reduction: bool = False  # whether a receiver combines the received blocks with its own
    round_bound: int = 0  # round count in the algorithm's published cost formula; the schedule may need fewer

    @cached_property
    def round_count(self) -> int:
        return max((stream.last_round + 1 for stream in self.streams), default=0)

    @cached_property
    def index(self) -> StageIndex:
        return StageIndex(self.streams, self.block_count, self.is_reduction)

    def sample_streams(self, max_message_count: int) -> StageIndex:
        """Return an index of at most `max_message_count` evenly spaced messages per stream."""
        return StageIndex(self.streams, self.block_count, self.is_reduction, max_message_count)

    def reverse_direction(self, *, reduces: bool) -> Stage:
        """Reverse every message and the round order: a broadcast becomes a reduce, and a scatter a gather."""
        last_round = self.round_count - 1
        streams = [
            Stream(
                stream.dst,
                stream.src,
                stream.width,
                _reverse_blocks(stream),
                last_round - stream.last_round,
                stream.message_count,
                stream.period,
            )
            for stream in self.streams
        ]
        return Stage(streams, self.block_count, reduces, self.round_bound)

    def map_to_groups(self, groups: Iterable[Sequence[int]], slice_indices: Iterable[int], slice_count: int) -> Stage:
        """Run this stage in each of `groups` at once, on the group's one of `slice_count` slices of the vector.

        Rank i of this stage becomes rank i of a group. A stream with a `shift` becomes one stream per message.
        """
        streams = []
        for group, slice_index in zip(groups, slice_indices, strict=True):
            for stream in self.streams:
                get_blocks = partial(_get_slice_blocks, stream.get_blocks, slice_index, slice_count)
                if not stream.shift:
                    streams.append(stream._replace(src=group[stream.src], dst=group[stream.dst], get_blocks=get_blocks))
                    continue
                for index in range(stream.message_count):
                    dst, start_round = (
                        (stream.dst + index * stream.shift) % len(group),
                        stream.start_round + index * stream.period,
                    )
                    get_message_blocks = partial(_get_message_blocks, get_blocks, index)
                    streams.append(Stream(group[stream.src], group[dst], stream.width, get_message_blocks, start_round))
        return Stage(streams, self.block_count * slice_count, self.is_reduction, self.round_bound)


def _get_slice_blocks(get_blocks: Blocks, slice_index: int, slice_count: int, message_index: int) -> Iterable[int]:
    return (block * slice_count + slice_index for block in get_blocks(message_index))


def _get_message_blocks(get_blocks: Blocks, first_index: int, message_index: int) -> Iterable[int]:
    return get_blocks(first_index + message_index)


def _reverse_blocks(stream: Stream) -> Blocks:
    return stream.get_blocks if stream.message_count == 1 else lambda k: stream.get_blocks(stream.message_count - 1 - k)


class Transfer(NamedTuple):
    peer: int
    size: int  # message size in bytes


@dataclass(slots=True)
class Step:
    """One rank's messages in one round. The rank starts all messages together and waits until all are complete."""

    reduces: bool
    sends: list[Transfer] = field(default_factory=list)
    receives: list[Transfer] = field(default_factory=list)


@dataclass(frozen=True)
class Schedule:
    """Ranks are 0 to `ranks - 1`, followed by the servers. A schedule is independent of the vector size."""

    operation: str
    algorithm: str
    ranks: int
    stages: list[Stage]
    options: dict[str, int | str]  # all options of the algorithm, including defaults

    @property
    def servers(self) -> int:
        return int(self.options.get("servers", 0))

    @property
    def rounds(self) -> int:
        return sum(stage.round_count for stage in self.stages)

    def count_bytes(self, size: int) -> int:
        """Return the total bytes that all ranks send for a vector of `size` bytes."""
        return sum(
            size * sum(stream.total_width for stream in stage.streams) // stage.block_count for stage in self.stages
        )

    def list_loads(self, size: int) -> list[PairLoad]:
        """Return the traffic between pairs of ranks for a vector of `size` bytes."""
        return [load for stage in self.stages for load in stage.index.list_loads(size, self.ranks)]

    def create_cursor(self, rank: int, size: int) -> RankCursor:
        """Return a cursor over the rounds of `rank` for a vector of `size` bytes."""
        return RankCursor([stage.index for stage in self.stages], self.ranks, rank, size)

    def steps(self, rank: int, size: int) -> Iterator[Step]:
        """Yield the steps of `rank` for a vector of `size` bytes. Both ends of a pair agree on the order."""
        cursor = self.create_cursor(rank, size)
        while cursor.advance_round():
            sends, receives = (
                [Transfer(message.peer, message.size) for message in messages.to_list()]
                for messages in (cursor.sends, cursor.receives)
            )
            yield Step(cursor.is_reduction, sends, receives)
