"""The schedules of NCCL's algorithms, for a group of ranks that is spread over servers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain

from merlinpy.traffic.collectives import patterns
from merlinpy.traffic.collectives.algorithm_registry import make_schedule
from merlinpy.traffic.collectives.schedule import Schedule, Stage, Stream

type Servers = tuple[tuple[int, ...], ...]
"""The schedule ranks in each server. Ranks with the same index in their servers share a rail."""

_ROOTED_OPERATIONS = ("broadcast", "reduce")


def _build_server_alltoall(rank_count: int, server_size: int) -> list[Stage]:
    """Order the messages so that the n-th messages of all NICs have different destinations, which avoids incast."""

    def get_blocks(src: int, first_dst: int, message_index: int) -> Iterable[int]:
        return (src * rank_count + (first_dst + message_index * server_size) % rank_count,)

    streams = []
    for src in range(rank_count):
        for offset in range(server_size):  # one of the distances `offset - server_size` and `offset` leaves the server
            dst = (src + (offset - server_size if offset else server_size)) % rank_count
            message_count = rank_count // server_size - (offset == 0)
            streams.append(Stream(src, dst, 1, partial(get_blocks, src, dst), 0, message_count, 0, server_size))
    return [Stage(streams, rank_count)]


def _are_equal_blocks(servers: Servers) -> bool:
    """Return whether there are several servers, which have equally many consecutive ranks."""
    ranks = list(chain.from_iterable(servers))
    return len(servers) > 1 and len(set(map(len, servers))) == 1 and ranks == sorted(ranks)


def list_rings(servers: Servers) -> list[list[int]]:
    """Return one ring per rail. Each leaves a server through another NIC, and enters the next on the same rail."""
    rail_count = min(map(len, servers)) if len(servers) > 1 else 1
    offsets = [index % 2 for index in range(len(servers))]  # of the rail on which a ring enters each server
    if len(servers) % 2 and len(servers) > 1:
        offsets[-1] = 2
    rings = []
    for channel in range(rail_count):
        ring: list[int] = []
        for index, ranks in enumerate(servers):
            entry, exit_ = ((channel + offsets[(index + step) % len(servers)]) % rail_count for step in (0, 1))
            direction = -1 if exit_ == (entry + 1) % rail_count != entry else 1
            order = [(entry + direction * step) % len(ranks) for step in range(len(ranks))]
            ring += [ranks[local_index] for local_index in sorted(order, key=lambda i: i == exit_ != entry)]
        rings.append(ring)
    return rings


def _merge_streams(streams: Iterable[Stream]) -> list[Stream]:
    """Join the channels that connect the same two ranks in the same rounds into one stream."""
    parallel_streams = defaultdict(list)
    for stream in streams:
        parallel_streams[stream.src, stream.dst, stream.start_round].append(stream)
    return [
        group[0]._replace(width=sum(stream.width for stream in group), get_blocks=partial(_join_blocks, group))
        for group in parallel_streams.values()
    ]


def _join_blocks(streams: Sequence[Stream], message_index: int) -> Iterable[int]:
    return chain.from_iterable(stream.get_blocks(message_index) for stream in streams)


def _build_ring_stages(operation: str, servers: Servers, root: int, segment_count: int) -> list[Stage]:
    rings = list_rings(servers)
    rank_count, channel_count = len(rings[0]), len(rings)
    if operation in _ROOTED_OPERATIONS:
        chain_stage = Stage(list(patterns.generate_chain_broadcast(range(rank_count), segment_count)), segment_count)
        chains = [ring[ring.index(root) :] + ring[: ring.index(root)] for ring in rings]
        stage = chain_stage.map_to_groups(chains, range(channel_count), channel_count)
    else:
        streams = (
            patterns.generate_ring_allgather(ring, [(channel * rank_count + rank,) for rank in ring])
            for channel, ring in enumerate(rings)
        )
        stage = Stage(_merge_streams(chain.from_iterable(streams)), channel_count * rank_count)
    if operation in ("broadcast", "allgather"):
        return [stage]
    return [stage.reverse_direction(reduces=True), *[stage] * (operation == "allreduce")]


def _build_tree_stages(servers: Servers, segment_count: int) -> list[Stage]:
    """Reduce-scatter in each server, all-reduce on each rail by a double binary tree, and all-gather."""
    rail_count, rails = len(servers[0]), list(zip(*servers, strict=True))
    local_stages = [
        stage.map_to_groups(servers, [0] * len(servers), 1)
        for stage in make_schedule("allreduce", "ring", rail_count).stages
    ]
    rail_stages = [
        stage.map_to_groups(rails, range(rail_count), rail_count)
        for stage in make_schedule("allreduce", "double_binary_tree", len(servers), segments=segment_count).stages
    ]
    return [*local_stages[:1], *rail_stages, *local_stages[1:]]


def _build_in_switch_stages(rank_count: int) -> list[Stage]:
    """Load each link as in-switch reduction does: with the vector, and one rank's reduced shard, in each direction.

    The switch is not a rank, so the bytes are spread over the other ranks, and every rank waits for all of them.
    """
    streams = patterns.generate_all_pairs(rank_count, lambda src, _: src, 0)
    return [Stage([stream._replace(width=rank_count + 1) for stream in streams], rank_count * (rank_count - 1))]


def build_direct_alltoall(rank_count: int) -> list[Stage]:
    return [
        Stage(list(patterns.generate_all_pairs(rank_count, lambda src, dst: src * rank_count + dst, 0)), rank_count)
    ]


def list_algorithms(operation: str, servers: Servers, reduces_in_switch: bool) -> list[str]:
    """Return NCCL's algorithms for `operation` on this group."""
    if operation == "allreduce":
        if len(servers) == 1:
            return ["ring", "nvls"] if reduces_in_switch and len(servers[0]) > 2 else ["ring"]
        return ["ring", "tree"] if len(set(map(len, servers))) == 1 else ["ring"]
    if operation in ("alltoall", "gather", "scatter", "barrier"):
        return ["dissemination" if operation == "barrier" else "direct"]
    return ["ring"]


def is_pipelined(operation: str, algorithm: str) -> bool:
    return algorithm == "tree" or operation in _ROOTED_OPERATIONS


@lru_cache(256)
def build_schedule(operation: str, algorithm: str, servers: Servers, root: int, segment_count: int) -> Schedule:
    """Return the schedule. Groups of one shape get the same object."""
    rank_count = sum(map(len, servers))
    options: dict[str, int | str] = {"segments": segment_count} if is_pipelined(operation, algorithm) else {}
    if operation in (*_ROOTED_OPERATIONS, "gather", "scatter"):
        options["root"] = root
    if rank_count == 1:
        stages = []
    elif algorithm == "ring":
        stages = _build_ring_stages(operation, servers, root, segment_count)
        options["channels"] = min(map(len, servers)) if len(servers) > 1 else 1
    elif operation == "alltoall" and _are_equal_blocks(servers):
        stages = _build_server_alltoall(rank_count, len(servers[0]))
    elif algorithm == "tree":
        stages = _build_tree_stages(servers, segment_count)
    elif algorithm == "nvls":
        stages = _build_in_switch_stages(rank_count)
    elif operation == "alltoall":
        stages = build_direct_alltoall(rank_count)
    else:
        stages = make_schedule(operation, algorithm, rank_count, **options).stages
    return Schedule(operation, algorithm, rank_count, stages, options)
