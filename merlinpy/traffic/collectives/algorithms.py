"""Builds the stages of each collective algorithm. A builder's keyword-only parameters are the algorithm's options."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import chain, product
from typing import Any

from merlinpy.traffic.collectives import patterns
from merlinpy.traffic.collectives.patterns import (
    WHOLE_VECTOR,
    Members,
    ceil_log2,
    make_constant_blocks,
    make_singleton_chunks,
    split_strided,
)
from merlinpy.traffic.collectives.schedule import Stage, Stream

type Stages = list[Stage]
type Algorithm = Callable[..., Stages]


def _make_stage(block_count: int, *streams: Iterable[Stream], reduces: bool = False, round_bound: int = 0) -> Stage:
    return Stage(list(chain(*streams)), block_count, reduces, round_bound)


def _reverse_stages(stages: Stages, *, reduces: bool = True) -> Stages:
    return [stage.reverse_direction(reduces=reduces) for stage in reversed(stages)]


def _reverse_algorithm(algorithm: Algorithm, *, reduces: bool) -> Algorithm:
    @wraps(algorithm)
    def build_reversed(rank_count: int, **options: Any) -> Stages:
        return _reverse_stages(algorithm(rank_count, **options), reduces=reduces)

    return build_reversed


def _prepend_reduction(stages: Stages) -> Stages:
    """Return an all-reduce: the reverse of the distribution `stages` as a reduction, followed by `stages`."""
    return _reverse_stages(stages) + stages


def _rotate_members(members: Members, start_index: int) -> list[int]:
    return [*members[start_index:], *members[:start_index]]


def _split_rows(rank_count: int, row_length: int) -> list[range]:
    return [range(row_start, min(row_start + row_length, rank_count)) for row_start in range(0, rank_count, row_length)]


# Broadcast. Reduce is the reversed broadcast, except for the scatter + all-gather algorithms.


def _build_chain_broadcast(rank_count: int, *, root: int, segments: int) -> Stages:
    members = _rotate_members(range(rank_count), root)
    return [_make_stage(segments, patterns.generate_chain_broadcast(members, segments))]


def _build_tree_broadcast(rank_count: int, *, root: int) -> Stages:
    return [_make_stage(1, patterns.generate_tree_broadcast(_rotate_members(range(rank_count), root)))]


def _build_star_broadcast(rank_count: int, *, root: int) -> Stages:
    return [_make_stage(1, patterns.generate_star_broadcast(_rotate_members(range(rank_count), root)))]


def _build_scatter_allgather(build_allgather: Algorithm, rank_count: int, *, root: int) -> Stages:
    return _build_tree_scatter(rank_count, root=root) + build_allgather(rank_count)


def _build_reduce_scatter_gather(build_allgather: Algorithm, rank_count: int, *, root: int) -> Stages:
    gather_stages = _reverse_stages(_build_tree_scatter(rank_count, root=root), reduces=False)
    return _reverse_stages(build_allgather(rank_count)) + gather_stages


def _build_two_tree_broadcast(rank_count: int, *, root: int, segments: int) -> Stages:
    streams = patterns.generate_two_tree_broadcast(_rotate_members(range(rank_count), root)[1:], segments, root)
    return [_make_stage(2 * segments, streams, round_bound=2 * (ceil_log2(rank_count) + segments))]


def _split_rows_from_root(rank_count: int, row_length: int, root: int) -> list[list[int]]:
    """Split the ranks into rows of `row_length`, rotated so that the root is first in the first row."""
    rows = [_rotate_members(row, root % row_length % len(row)) for row in _split_rows(rank_count, row_length)]
    return rows[root // row_length :] + rows[: root // row_length]


def _build_mesh_broadcast(rank_count: int, *, root: int, columns: int, segments: int) -> Stages:
    rows = _split_rows_from_root(rank_count, columns, root)
    return [
        _make_stage(segments, patterns.generate_chain_broadcast([row[0] for row in rows], segments)),
        _make_stage(segments, *(patterns.generate_chain_broadcast(row, segments) for row in rows)),
    ]


def _build_hierarchical_broadcast(rank_count: int, *, root: int, group_size: int) -> Stages:
    groups = _split_rows_from_root(rank_count, group_size, root)
    leaders = [group[0] for group in groups]
    return [
        _make_stage(1, patterns.generate_tree_broadcast(leaders)),
        _make_stage(1, *map(patterns.generate_tree_broadcast, groups)),
    ]


# Scatter. Gather is the reversed scatter.


def _build_scatter(generate_streams: Callable[..., Iterable[Stream]], rank_count: int, *, root: int) -> Stages:
    members = _rotate_members(range(rank_count), root)
    return [_make_stage(rank_count, generate_streams(members, make_singleton_chunks(members)))]


_build_tree_scatter = partial(_build_scatter, patterns.generate_tree_scatter)


def _build_mesh_scatter(rank_count: int, *, root: int, columns: int) -> Stages:
    rows = _split_rows_from_root(rank_count, columns, root)
    return [
        _make_stage(rank_count, patterns.generate_chain_scatter([row[0] for row in rows], rows)),
        _make_stage(rank_count, *(patterns.generate_chain_scatter(row, make_singleton_chunks(row)) for row in rows)),
    ]


# All-gather. Reduce-scatter is the reversed all-gather.


def _build_grid_allgather(
    shape: Sequence[int], axis_order: Iterable[int], interleave: bool, slice_count: int = 1, slice_index: int = 0
) -> Stages:
    """Build one ring all-gather per axis of the grid `shape`, in `axis_order`. Consecutive ranks differ in axis 0.

    The vector is divided into `slice_count` equal slices, of which the stages move slice `slice_index`.
    """
    strides = [1]
    for axis_length in shape:
        strides.append(strides[-1] * axis_length)
    rank_count = strides[-1]
    local_blocks = [_SubgridBlocks(slice_index * rank_count + rank, ()) for rank in range(rank_count)]
    stages = []
    for axis in axis_order:
        stride, axis_length = strides[axis], shape[axis]
        ring_members = [
            range(rank, rank + stride * axis_length, stride)
            for rank in range(rank_count)
            if rank // stride % axis_length == 0
        ]
        ring_streams = (
            patterns.generate_ring_allgather(ring, [local_blocks[rank] for rank in ring], interleave=interleave)
            for ring in ring_members
        )
        stages.append(_make_stage(slice_count * rank_count, *ring_streams))
        local_blocks = [
            _SubgridBlocks(
                blocks.first_block - rank // stride % axis_length * stride, (*blocks.axes, (stride, axis_length))
            )
            for rank, blocks in enumerate(local_blocks)
        ]
    return stages


class _SubgridBlocks(Sequence[int]):
    """The block indices of a subgrid, computed on demand. Each of `axes` is a (stride, length) pair."""

    def __init__(self, first_block: int, axes: tuple[tuple[int, int], ...]) -> None:
        self.first_block = first_block
        self.axes = axes

    def __len__(self) -> int:
        return math.prod(axis_length for _, axis_length in self.axes)

    def __getitem__(self, index: Any) -> Any:
        block_index = self.first_block
        for stride, axis_length in self.axes:
            index, coordinate = divmod(index, axis_length)
            block_index += coordinate * stride
        if index:
            raise IndexError(index)
        return block_index


def _build_ring_allgather(rank_count: int, *, interleave: bool) -> Stages:
    return _build_grid_allgather([rank_count], [0], interleave)


def _build_doubling_allgather(rank_count: int) -> Stages:
    ranks = range(rank_count)
    return [_make_stage(rank_count, patterns.generate_doubling_allgather(ranks, make_singleton_chunks(ranks)))]


def _build_star_allgather(rank_count: int) -> Stages:
    return [_make_stage(rank_count, patterns.generate_all_pairs(rank_count, lambda src, _: src, 0))]


def _build_star_reduce_scatter(rank_count: int) -> Stages:
    return [_make_stage(rank_count, patterns.generate_all_pairs(rank_count, lambda _, dst: dst, 0), reduces=True)]


def _build_mesh_allgather(rank_count: int, *, columns: int, interleave: bool) -> Stages:
    return _build_grid_allgather([columns, rank_count // columns], [1, 0], interleave)


def _build_torus_allgather(rank_count: int, *, group_size: int) -> Stages:
    return _build_mesh_allgather(rank_count, columns=group_size, interleave=False)


# All-to-all.


def _build_ring_alltoall(rank_count: int) -> Stages:
    return _build_mesh_alltoall(rank_count, columns=rank_count)


def _build_bruck_alltoall(rank_count: int) -> Stages:
    return [_make_stage(rank_count, patterns.generate_bruck_alltoall(rank_count))]


def _build_pairwise_alltoall(rank_count: int) -> Stages:
    streams = patterns.generate_all_pairs(rank_count, lambda src, dst: src * rank_count + dst, 1)
    return [_make_stage(rank_count, streams)]


def _build_mesh_alltoall(rank_count: int, *, columns: int) -> Stages:
    """Route each block along its source's row to its destination's column, then along that column."""

    def get_row_blocks(row: range, i: int, j: int) -> range:
        return range(row[i] * rank_count + j, (row[i] + 1) * rank_count, columns)

    def get_column_blocks(column: range, i: int, j: int) -> range:
        return range(i * columns * rank_count + column[j], (i + 1) * columns * rank_count, rank_count)

    rows, column_rings = _split_rows(rank_count, columns), split_strided(range(rank_count), columns)
    return [
        _make_stage(rank_count, *(patterns.generate_ring_alltoall(ring, partial(get_blocks, ring)) for ring in rings))
        for rings, get_blocks in ((rows, get_row_blocks), (column_rings, get_column_blocks))
    ]


# All-reduce. Builders that take `members` can also run among the group leaders of a hierarchical algorithm.


def _build_ring_allreduce(members: Members, *, interleave: bool = False) -> Stages:
    chunks = make_singleton_chunks(range(len(members)))
    streams = patterns.generate_ring_allgather(members, chunks, interleave=interleave)
    return _prepend_reduction([_make_stage(len(members), streams)])


def _build_tree_allreduce(members: Members) -> Stages:
    return _prepend_reduction([_make_stage(1, patterns.generate_tree_broadcast(members))])


def _build_star_allreduce(members: Members) -> Stages:
    return _prepend_reduction([_make_stage(1, patterns.generate_star_broadcast(members))])


def _reduce_to_power_of_two(members: Members, build_inner_stages: Callable[[Members], Stages]) -> Stages:
    """Run the inner stages on 2^k members. Each extra member sends its vector to a neighbour and gets the result."""
    extra_count = len(members) - (1 << len(members).bit_length() - 1)
    whole_vector = make_constant_blocks(WHOLE_VECTOR)
    result_stage = _make_stage(
        1, (Stream(members[2 * i], members[2 * i + 1], 1, whole_vector) for i in range(extra_count))
    )
    inner_stages = build_inner_stages([*members[: 2 * extra_count : 2], *members[2 * extra_count :]])
    return [*_reverse_stages([result_stage]), *inner_stages, result_stage]


def _build_halving_doubling(members: Members) -> Stages:
    def build_inner_stages(inner_members: Members) -> Stages:
        chunks = make_singleton_chunks(range(len(inner_members)))
        streams = patterns.generate_doubling_allgather(inner_members, chunks)
        return _prepend_reduction([_make_stage(len(inner_members), streams)])

    return _reduce_to_power_of_two(members, build_inner_stages)


def _build_recursive_doubling(members: Members) -> Stages:
    return _reduce_to_power_of_two(
        members,
        lambda inner_members: [_make_stage(1, patterns.generate_doubling_exchange(inner_members), reduces=True)],
    )


def _build_double_binary_tree(members: Members, *, segments: int) -> Stages:
    round_bound = 2 * (ceil_log2(len(members)) + segments - 1)
    streams = patterns.generate_two_tree_broadcast(members, segments)
    return _prepend_reduction([_make_stage(2 * segments, streams, round_bound=round_bound)])


def _apply_to_all_ranks(algorithm: Algorithm) -> Algorithm:
    @wraps(algorithm)
    def build_for_all_ranks(rank_count: int, **options: Any) -> Stages:
        return algorithm(range(rank_count), **options)

    return build_for_all_ranks


def _build_parameter_server(rank_count: int, *, servers: int) -> Stages:
    """Stagger the (rank, server) pairs so that the ranks start with different servers, and vice versa."""
    rank_server_pairs = sorted(
        product(range(rank_count), range(servers)), key=lambda pair: (pair[1] - pair[0]) % rank_count
    )
    shards = [make_constant_blocks((server,)) for server in range(servers)]
    return _prepend_reduction(
        [
            _make_stage(
                servers, (Stream(rank_count + server, rank, 1, shards[server]) for rank, server in rank_server_pairs)
            )
        ]
    )


LEADER_ALGORITHMS: dict[str, Algorithm] = {
    "tree": _build_tree_allreduce,
    "halving_doubling": _build_halving_doubling,
    "recursive_doubling": _build_recursive_doubling,
}


def _build_two_level_allreduce(
    rank_count: int,
    group_size: int,
    generate_intra_group: Callable[..., Iterable[Stream]],
    build_inter_group: Algorithm,
) -> Stages:
    broadcast_stage = _make_stage(1, *map(generate_intra_group, _split_rows(rank_count, group_size)))
    return [*_reverse_stages([broadcast_stage]), *build_inter_group(range(0, rank_count, group_size)), broadcast_stage]


def _build_hierarchical_allreduce(rank_count: int, *, group_size: int) -> Stages:
    return _build_two_level_allreduce(rank_count, group_size, patterns.generate_tree_broadcast, _build_ring_allreduce)


def _build_hierarchical_star(rank_count: int, *, group_size: int) -> Stages:
    return _build_two_level_allreduce(rank_count, group_size, patterns.generate_star_broadcast, _build_ring_allreduce)


def _build_hierarchical_tree(rank_count: int, *, group_size: int, leaders: str) -> Stages:
    build_inter_group = LEADER_ALGORITHMS[leaders]
    return _build_two_level_allreduce(rank_count, group_size, patterns.generate_tree_broadcast, build_inter_group)


def _build_hierarchical_double_tree(rank_count: int, *, group_size: int, segments: int) -> Stages:
    build_inter_group = partial(_build_double_binary_tree, segments=segments)
    return _build_two_level_allreduce(rank_count, group_size, patterns.generate_tree_broadcast, build_inter_group)


def _build_torus_allreduce(rank_count: int, *, group_size: int) -> Stages:
    return _prepend_reduction(_build_torus_allgather(rank_count, group_size=group_size))


def _build_mesh_allreduce(rank_count: int, *, columns: int, interleave: bool) -> Stages:
    return _prepend_reduction(_build_mesh_allgather(rank_count, columns=columns, interleave=interleave))


def _build_hierarchical_mesh(rank_count: int, *, group_size: int, columns: int) -> Stages:
    shape = [group_size, columns, rank_count // group_size // columns]
    return _prepend_reduction(_build_grid_allgather(shape, [2, 1, 0], False))


def _build_bidirectional_ring(rank_count: int) -> Stages:
    """Send half of the vector in each direction of the ring."""
    ranks, chunks = range(rank_count), make_singleton_chunks(range(2 * rank_count))
    forward_streams = patterns.generate_ring_allgather(ranks, chunks[:rank_count])
    backward_streams = patterns.generate_ring_allgather(ranks[::-1], chunks[rank_count:])
    return _prepend_reduction([_make_stage(2 * rank_count, forward_streams, backward_streams)])


def _build_bidirectional_mesh(rank_count: int, *, columns: int) -> Stages:
    """Send half of the vector along rows first, and the other half along columns first."""
    shape = [columns, rank_count // columns]
    stages_by_half = (
        _build_grid_allgather(shape, [1, 0], False, 2, 0),
        _build_grid_allgather(shape, [0, 1], False, 2, 1),
    )
    stages = [
        _make_stage(first_half.block_count, first_half.streams, second_half.streams)
        for first_half, second_half in zip(*stages_by_half, strict=True)
    ]
    return _prepend_reduction(stages)


_ALLGATHERS_AFTER_SCATTER: dict[str, Algorithm] = {
    "scatter_ring": partial(_build_ring_allgather, interleave=False),
    "halving_doubling": _build_doubling_allgather,
}
_BROADCAST: dict[str, Algorithm] = {
    "ring": _build_chain_broadcast,
    "tree": _build_tree_broadcast,
    "star": _build_star_broadcast,
    "double_binary_tree": _build_two_tree_broadcast,
    "mesh": _build_mesh_broadcast,
    "hierarchical": _build_hierarchical_broadcast,
}
_SCATTER: dict[str, Algorithm] = {
    "ring": partial(_build_scatter, patterns.generate_chain_scatter),
    "tree": _build_tree_scatter,
    "star": partial(_build_scatter, patterns.generate_star_scatter),
    "mesh": _build_mesh_scatter,
}
_ALLGATHER: dict[str, Algorithm] = {
    "ring": _build_ring_allgather,
    "tree": _build_doubling_allgather,
    "star": _build_star_allgather,
    "torus": _build_torus_allgather,
    "mesh": _build_mesh_allgather,
}
_ALLREDUCE: dict[str, Algorithm] = {
    "ring": _apply_to_all_ranks(_build_ring_allreduce),
    "star": _apply_to_all_ranks(_build_star_allreduce),
    "tree": _apply_to_all_ranks(_build_tree_allreduce),
    "halving_doubling": _apply_to_all_ranks(_build_halving_doubling),
    "recursive_doubling": _apply_to_all_ranks(_build_recursive_doubling),
    "double_binary_tree": _apply_to_all_ranks(_build_double_binary_tree),
    "parameter_server": _build_parameter_server,
    "hierarchical": _build_hierarchical_allreduce,
    "hierarchical_star": _build_hierarchical_star,
    "hierarchical_tree": _build_hierarchical_tree,
    "hierarchical_double_tree": _build_hierarchical_double_tree,
    "torus": _build_torus_allreduce,
    "mesh": _build_mesh_allreduce,
    "hierarchical_mesh": _build_hierarchical_mesh,
    "bidirectional_ring": _build_bidirectional_ring,
    "bidirectional_mesh": _build_bidirectional_mesh,
}


def _reverse_algorithms(algorithms: dict[str, Algorithm], *, reduces: bool) -> dict[str, Algorithm]:
    return {name: _reverse_algorithm(algorithm, reduces=reduces) for name, algorithm in algorithms.items()}


ALGORITHMS: dict[str, dict[str, Algorithm]] = {
    "broadcast": _BROADCAST
    | {
        name: partial(_build_scatter_allgather, build_allgather)
        for name, build_allgather in _ALLGATHERS_AFTER_SCATTER.items()
    },
    "reduce": _reverse_algorithms(_BROADCAST, reduces=True)
    | {
        name: partial(_build_reduce_scatter_gather, build_allgather)
        for name, build_allgather in _ALLGATHERS_AFTER_SCATTER.items()
    },
    "scatter": _SCATTER,
    "gather": _reverse_algorithms(_SCATTER, reduces=False),
    "allgather": _ALLGATHER,
    "reduce_scatter": _reverse_algorithms(_ALLGATHER, reduces=True) | {"star": _build_star_reduce_scatter},
    "allreduce": _ALLREDUCE,
    "alltoall": {
        "ring": _build_ring_alltoall,
        "bruck": _build_bruck_alltoall,
        "pairwise": _build_pairwise_alltoall,
        "mesh": _build_mesh_alltoall,
    },
    "barrier": {
        "dissemination": _build_doubling_allgather,
        "ring": _build_ring_allgather,
        "torus": _build_torus_allgather,
        "mesh": _build_mesh_allgather,
        **{name: _ALLREDUCE[name] for name in ("tree", "star", "recursive_doubling", "hierarchical")},
    },
}
