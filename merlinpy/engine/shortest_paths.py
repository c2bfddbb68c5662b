"""Single-source shortest paths in a directed graph."""

import heapq
import math
from collections.abc import Sequence
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64


@final
class ShortestPathTree:
    """The shortest paths from one root."""

    def __init__(self, node_count: i64) -> None:
        self.size: i64 = 0
        self.order: Final = vec[i32]([0] * node_count)  # the `size` reachable nodes, by increasing distance
        self.depth: Final = vec[i32]([-1] * node_count)  # hop count from the root; -1 if unreachable
        self.parent: Final = vec[i32]([-1] * node_count)
        self.arc: Final = vec[i32]([0] * node_count)  # index of the arc from the parent
        self.distance = vec[float]()  # in cost units; empty after a breadth-first search


@final
class Digraph:
    """Adjacency arrays: the arcs of node n have the indices `first_arc[n]` up to `first_arc[n + 1]`.

    A path may start or end at one of the nodes `terminals`, and never passes through one.
    """

    def __init__(self, successors: list[list[int]], terminals: Sequence[int] = ()) -> None:
        self.size: Final[i64] = len(successors)
        self.heads: Final = vec[i32]([head for row in successors for head in row])  # head node of each arc
        self.first_arc: Final = vec[i64]([0] * (len(successors) + 1))
        for node, row in enumerate(successors):
            self.first_arc[node + 1] = self.first_arc[node] + len(row)
        self.has_terminals: Final[bool] = len(terminals) > 0
        self._is_terminal: Final = vec[bool]([False] * (len(successors) if terminals else 0))
        for node in terminals:
            self._is_terminal[node] = True

    def is_terminal(self, node: i64) -> bool:
        return self.has_terminals and self._is_terminal[node]

    def find_arc(self, tail: i64, head: i64) -> i64:
        """Return the index of the first arc from `tail` to `head`, or -1."""
        for arc in range(self.first_arc[tail], self.first_arc[tail + 1]):
            if i64(self.heads[arc]) == head:
                return arc
        return -1

    def search_breadth_first(self, root: i64) -> ShortestPathTree:
        """Return the tree that `search_weighted` gives for equal costs."""
        tree = ShortestPathTree(self.size)
        order, depth = tree.order, tree.depth
        order[0] = i32(root)
        depth[root] = 0
        visited_count: i64 = 1
        expanded_count: i64 = 0
        while expanded_count < visited_count < self.size:
            node = i64(order[expanded_count])
            expanded_count += 1
            if self.is_terminal(node) and node != root:
                continue
            for arc in range(self.first_arc[node], self.first_arc[node + 1]):
                head = i64(self.heads[arc])
                if depth[head] < 0:
                    depth[head] = depth[node] + 1
                    tree.parent[head] = i32(node)
                    tree.arc[head] = i32(arc)
                    order[visited_count] = i32(head)
                    visited_count += 1
        tree.size = visited_count
        return tree

    def search_weighted(self, root: i64, costs: vec[float], breaks_ties_by_index: bool = False) -> ShortestPathTree:
        """Dijkstra's algorithm, for a non-negative cost per arc.

        A node's parent is the first predecessor on a shortest path to be expanded. Nodes at the same distance are
        expanded in order of discovery, as in networkx, or with `breaks_ties_by_index` in index order, as in SimGrid.
        """
        tree = ShortestPathTree(self.size)
        distances = tree.distance = vec[float]([math.inf] * self.size)
        distances[root] = 0.0
        tree.depth[root] = 0
        # Costs mostly take few distinct values, so the heap holds distances and each distance has a bucket of nodes.
        buckets: dict[float, list[int]] = {0.0: [int(root)]}
        heap: list[float] = [0.0]
        while heap:
            distance: float = heapq.heappop(heap)
            bucket = buckets[distance]
            position = sorted_count = 0
            while position < len(bucket):  # arcs of cost 0 extend the bucket
                if breaks_ties_by_index and sorted_count < len(bucket):
                    bucket[position:] = sorted(bucket[position:])
                    sorted_count = len(bucket)
                node = i64(bucket[position])
                position += 1
                if distances[node] < distance:
                    continue
                tree.order[tree.size] = i32(node)
                tree.size += 1
                if self.is_terminal(node) and node != root:
                    continue
                for arc in range(self.first_arc[node], self.first_arc[node + 1]):
                    head = i64(self.heads[arc])
                    head_distance = distance + costs[arc]
                    if head_distance < distances[head] or tree.depth[head] < 0:
                        distances[head] = head_distance
                        tree.depth[head] = tree.depth[node] + 1
                        tree.parent[head] = i32(node)
                        tree.arc[head] = i32(arc)
                        if head_distance not in buckets:
                            buckets[head_distance] = []
                            heapq.heappush(heap, head_distance)
                        buckets[head_distance].append(head)
        return tree
