"""The communication patterns of the MPI library's collectives, cached by rank count."""

from functools import lru_cache
from typing import NamedTuple

from merlinpy.traffic.collectives import patterns
from merlinpy.traffic.collectives.rank_cursor import StageIndex

_SCATTER_FAN_OUT = 4
_CACHE_SIZE = 32


class TreeNode(NamedTuple):
    """A rank's node in a tree. `children` holds (child rank, block count) pairs."""

    parent: int  # -1 for the root
    block_count: int
    children: list[tuple[int, int]]


@lru_cache(_CACHE_SIZE)
def build_binary_tree(rank_count: int) -> StageIndex:
    return StageIndex(list(patterns.generate_heap_broadcast(range(rank_count))), 1, False)


@lru_cache(_CACHE_SIZE)
def build_scatter_tree(rank_count: int) -> StageIndex:
    members = range(rank_count)
    streams = patterns.generate_k_ary_scatter(members, patterns.make_singleton_chunks(members), _SCATTER_FAN_OUT)
    return StageIndex(list(streams), 1, False)


@lru_cache(_CACHE_SIZE)
def build_bruck_allgather(rank_count: int) -> StageIndex:
    """Return Bruck's all-gather with messages in the direction of increasing rank."""
    members = range(rank_count)[::-1]
    streams = patterns.generate_bruck_allgather(members, patterns.make_singleton_chunks(members))
    return StageIndex(list(streams), 1, False)


def get_tree_node(tree: StageIndex, rank: int, root: int) -> TreeNode:
    """Return the node of `rank` in `tree`, which is rooted at rank 0, after swapping rank 0 with `root`."""
    rank_swap = {0: root, root: 0}
    node_index = rank_swap.get(rank, rank)
    headers = tree.headers_by_rank.get(node_index, [])
    children = [(rank_swap.get(header.dst, header.dst), header.width) for header in headers if header.src == node_index]
    if rank == root:
        return TreeNode(-1, 0, children)
    return TreeNode(rank_swap.get(headers[0].src, headers[0].src), headers[0].width, children)
