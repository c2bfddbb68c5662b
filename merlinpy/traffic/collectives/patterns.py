"""Communication patterns among a list of members. Algorithms compose and reverse them.

`members[0]` is the root. `chunks[i]` holds the block indices that belong to member i.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise

from merlinpy.traffic.collectives.schedule import Blocks, Stream

type Members = Sequence[int]
type Chunks = Sequence[Sequence[int]]
type Streams = Iterator[Stream]

WHOLE_VECTOR = range(1)  # the single block of an undivided vector


def ceil_log2(count: int) -> int:
    return (count - 1).bit_length()


def list_divisors(count: int) -> list[int]:
    small_divisors = [divisor for divisor in range(1, math.isqrt(count) + 1) if count % divisor == 0]
    return sorted({*small_divisors, *(count // divisor for divisor in small_divisors)})


def split_strided(blocks: range, count: int) -> list[range]:
    return [blocks[i::count] for i in range(count)]


def make_constant_blocks(blocks: Sequence[int]) -> Blocks:
    return lambda _: blocks


def make_singleton_chunks(members: Members) -> list[Sequence[int]]:
    return [(member,) for member in members]


def _make_union_blocks(chunks: Chunks, indices: range) -> Blocks:
    return lambda _: chain.from_iterable(chunks[i % len(chunks)] for i in indices)


def _make_rotating_blocks(chunks: Chunks, start_index: int, step: int) -> Blocks:
    return lambda k: chunks[(start_index + k * step) % len(chunks)]


def _iterate_binomial_edges(node_count: int) -> Iterator[tuple[int, int, range]]:
    """Yield (round, parent, subtree) for each edge of a binomial tree. The child is `subtree[0]`."""
    for round_index, level in enumerate(reversed(range(ceil_log2(node_count)))):
        for child in range(1 << level, node_count, 2 << level):
            yield round_index, child - (1 << level), range(child, min(child + (1 << level), node_count))


def generate_chain_broadcast(members: Members, segment_count: int) -> Streams:
    for i, (src, dst) in enumerate(pairwise(members)):
        yield Stream(src, dst, 1, lambda k: (k,), i, segment_count)


def generate_tree_broadcast(members: Members) -> Streams:
    whole_vector = make_constant_blocks(WHOLE_VECTOR)
    for round_index, parent, subtree in _iterate_binomial_edges(len(members)):
        yield Stream(members[parent], members[subtree[0]], 1, whole_vector, round_index)


def generate_heap_broadcast(members: Members) -> Streams:
    """Broadcast down a binary tree in heap order: the children of member i are 2i + 1 and 2i + 2."""
    whole_vector = make_constant_blocks(WHOLE_VECTOR)
    for child in range(1, len(members)):
        yield Stream(members[(child - 1) // 2], members[child], 1, whole_vector, (child + 1).bit_length() - 2)


def generate_star_broadcast(members: Members) -> Streams:
    return generate_star_scatter(members, [WHOLE_VECTOR] * len(members))


def generate_chain_scatter(members: Members, chunks: Chunks) -> Streams:
    """Scatter along a chain, starting with the chunk of the last member."""
    for i, (src, dst) in enumerate(pairwise(members)):
        yield Stream(src, dst, len(chunks[0]), _make_rotating_blocks(chunks, -1, -1), i, len(members) - 1 - i)


def generate_tree_scatter(members: Members, chunks: Chunks) -> Streams:
    for round_index, parent, subtree in _iterate_binomial_edges(len(members)):
        blocks = _make_union_blocks(chunks, subtree)
        yield Stream(members[parent], members[subtree[0]], len(chunks[0]) * len(subtree), blocks, round_index)


def generate_k_ary_scatter(members: Members, chunks: Chunks, fan_out: int) -> Streams:
    """Split each node's descendants into up to `fan_out` balanced subtrees, in order of increasing size."""
    subtrees = [(0, range(len(members)))]
    for round_index, subtree in subtrees:
        parent, descendants = members[subtree[0]], subtree[1:]
        for branch_count in range(fan_out, 0, -1):
            if branch_size := len(descendants) // branch_count:
                branch, descendants = descendants[:branch_size], descendants[branch_size:]
                subtrees.append((round_index + 1, branch))
                blocks = _make_union_blocks(chunks, branch)
                yield Stream(parent, members[branch[0]], len(chunks[0]) * branch_size, blocks, round_index)


def generate_star_scatter(members: Members, chunks: Chunks) -> Streams:
    for member, chunk in zip(members[1:], chunks[1:], strict=True):
        yield Stream(members[0], member, len(chunk), make_constant_blocks(chunk))


def generate_ring_allgather(members: Members, chunks: Chunks, *, interleave: bool = False) -> Streams:
    """With `interleave` the ring order is 0, 2, 4, ... 3, 1, so a message crosses at most two hops of a line."""
    if interleave:
        members, chunks = [*members[::2], *members[1::2][::-1]], [*chunks[::2], *chunks[1::2][::-1]]
    member_count = len(members)
    for i in range(member_count if member_count > 1 else 0):
        blocks = _make_rotating_blocks(chunks, i, -1)
        yield Stream(members[i], members[(i + 1) % member_count], len(chunks[i]), blocks, 0, member_count - 1)


def generate_doubling_allgather(members: Members, chunks: Chunks) -> Streams:
    """Recursive doubling in order of decreasing distance; Bruck's pattern if the count is not a power of two."""
    member_count, block_count = len(members), len(chunks[0])
    if member_count & member_count - 1:  # not a power of two
        yield from generate_bruck_allgather(members, chunks)
        return
    for round_index in range(ceil_log2(member_count)):
        distance = member_count >> round_index + 1
        for i in range(member_count):
            chunk_indices = range(i % (2 * distance), member_count, 2 * distance)
            blocks = _make_union_blocks(chunks, chunk_indices)
            yield Stream(members[i], members[i ^ distance], block_count * len(chunk_indices), blocks, round_index)


def generate_bruck_allgather(members: Members, chunks: Chunks) -> Streams:
    """In round k, member i sends all of its chunks to member i - 2^k."""
    member_count, block_count = len(members), len(chunks[0])
    for round_index in range(ceil_log2(member_count)):
        distance = 1 << round_index
        for i in range(member_count):
            chunk_indices = range(i, i + min(distance, member_count - distance))
            blocks = _make_union_blocks(chunks, chunk_indices)
            yield Stream(members[i], members[i - distance], block_count * len(chunk_indices), blocks, round_index)


def generate_doubling_exchange(members: Members) -> Streams:
    """In round k, members whose indices differ in bit k exchange the whole vector. The count is a power of two."""
    whole_vector = make_constant_blocks(WHOLE_VECTOR)
    for round_index in range(ceil_log2(len(members))):
        for i, member in enumerate(members):
            yield Stream(member, members[i ^ 1 << round_index], 1, whole_vector, round_index)


def generate_all_pairs(rank_count: int, get_block: Callable[[int, int], int], period: int) -> Streams:
    """Each rank sends `get_block(src, dst)` to every other rank: one per round, or all at once if `period` is 0."""

    def get_blocks(src: int, k: int) -> Iterable[int]:
        return (get_block(src, (src + 1 + k) % rank_count),)

    for src in range(rank_count if rank_count > 1 else 0):
        yield Stream(src, (src + 1) % rank_count, 1, partial(get_blocks, src), 0, rank_count - 1, period, shift=1)


def generate_ring_alltoall(members: Members, get_pair_blocks: Callable[[int, int], Sequence[int]]) -> Streams:
    """Deliver `get_pair_blocks(i, j)` from member i to member j. Each member forwards all undelivered blocks."""
    member_count = len(members)

    def get_blocks(i: int, k: int) -> Iterable[int]:
        return chain.from_iterable(
            get_pair_blocks((i - k) % member_count, (i + j) % member_count) for j in range(1, member_count - k)
        )

    block_count = len(get_pair_blocks(0, 0))
    for i in range(member_count if member_count > 1 else 0):
        successor = members[(i + 1) % member_count]
        yield Stream(
            members[i],
            successor,
            block_count * (member_count - 1),
            partial(get_blocks, i),
            0,
            member_count - 1,
            growth=-block_count,
        )


def generate_bruck_alltoall(rank_count: int) -> Streams:
    """In round k, a block moves 2^k ranks forward if bit k of its source-to-destination distance is set."""

    def get_blocks(rank: int, bit: int, _: int) -> Iterable[int]:
        for distance in range(rank_count):
            if distance & bit:
                src = (rank - distance % bit) % rank_count
                yield src * rank_count + (src + distance) % rank_count

    for round_index in range(ceil_log2(rank_count)):
        bit = 1 << round_index
        # Number of distances below the rank count that have `bit` set.
        block_count = rank_count // (2 * bit) * bit + max(rank_count % (2 * bit) - bit, 0)
        for rank in range(rank_count):
            yield Stream(rank, (rank + bit) % rank_count, block_count, partial(get_blocks, rank, bit), round_index)


def generate_two_tree_broadcast(members: Members, segment_count: int, source: int | None = None) -> Streams:
    """Broadcast `segment_count` blocks down each of two binary trees, whose roots receive them from `source`.

    Each member is a leaf in at least one tree. The edges are two-coloured, and the colours take alternate rounds,
    so no member sends or receives twice in a round (Sanders, Speck and Träff).
    """
    member_count = len(members)
    edges: list[tuple[int, int, int]] = []  # tree, parent, child; parents before their children
    for tree_index in range(2 if member_count else 0):
        tree_order = [members[(i + tree_index) % member_count] for i in range(member_count)]
        if source is not None:
            edges.append((tree_index, source, tree_order[(1 << member_count.bit_length() - 1) - 1]))
        for parent, child in _iterate_inorder_edges(member_count):
            edges.append((tree_index, tree_order[parent - 1], tree_order[child - 1]))
    ready_rounds: dict[tuple[int, int], int] = {}
    blocks_by_tree = split_strided(range(2 * segment_count), 2)
    for (tree_index, parent, child), colour in zip(
        edges, _assign_edge_colours([edge[1:] for edge in edges]), strict=True
    ):
        start_round = ready_rounds.get((tree_index, parent), 0)
        start_round += (start_round + colour) % 2
        ready_rounds[tree_index, child] = start_round + 1
        yield Stream(
            parent, child, 1, partial(_get_nth_block, blocks_by_tree[tree_index]), start_round, segment_count, 2
        )


def _get_nth_block(blocks: range, block_index: int) -> range:
    return blocks[block_index : block_index + 1]


def _iterate_inorder_edges(node_count: int) -> Iterator[tuple[int, int]]:
    """Yield (parent, child) top-down for the in-order binary tree on 1 to `node_count`. Its leaves are odd."""
    for level in reversed(range(node_count.bit_length() - 1)):
        for child in range(1 << level, node_count + 1, 2 << level):
            parent = child
            while parent == child or parent > node_count:
                lowest_bit = parent & -parent
                parent = (parent - lowest_bit) | 2 * lowest_bit  # clear the lowest set bit, set the next higher bit
            yield parent, child


def _assign_edge_colours(edges: list[tuple[int, int]]) -> list[int]:
    """Give different colours to edges with a common sender or receiver. The conflict graph is bipartite."""
    incident_edges = defaultdict(list)
    for edge_index, edge in enumerate(edges):
        for edge_end in enumerate(edge):
            incident_edges[edge_end].append(edge_index)
    colours = [-1] * len(edges)
    for start_index in range(len(edges)):
        pending_edges = [(start_index, 0)]
        while pending_edges:
            edge_index, colour = pending_edges.pop()
            if colours[edge_index] < 0:
                colours[edge_index] = colour
                for edge_end in enumerate(edges[edge_index]):
                    pending_edges += [(neighbour, 1 - colour) for neighbour in incident_edges[edge_end]]
    return colours
