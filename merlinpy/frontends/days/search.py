"""One shortest path for each pair of nodes, with ties broken as in Days."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

_UNVISITED: Final = -1


@final
class ShortestPaths:
    """Dijkstra's algorithm on a binary heap keyed by distance only. The heap's tie order selects the paths."""

    def __init__(self, neighbours: list[list[int]]) -> None:
        offsets = vec[i64]([0])
        for row in neighbours:
            offsets = append(offsets, offsets[-1] + len(row))
        self._offsets: Final = offsets
        self._neighbours: Final = vec[i32]([neighbour for row in neighbours for neighbour in row])
        self._node_count: Final[i64] = len(neighbours)
        self._heap: Final = vec[i32]([0] * len(neighbours))
        self._depth: Final = vec[i32]([0] * len(neighbours))
        self._parents: Final = vec[i32]([0] * len(neighbours))
        self._heap_size: i64 = 0
        self._root: i64 = -1

    def find_path(self, source: i64, sink: i64) -> list[int]:
        """Return the nodes from `source` to `sink`, or [] if unreachable. Resumes the search for the same `source`."""
        if source != self._root:
            self._restart_search(source)
        while self._depth[sink] == _UNVISITED and self._heap_size:
            self._expand_node(self._pop_node())
        if self._depth[sink] == _UNVISITED:
            return []
        nodes = [int(sink)]
        while sink != source:
            sink = i64(self._parents[sink])
            nodes.append(sink)
        return nodes[::-1]

    def _restart_search(self, root: i64) -> None:
        for node in range(self._node_count):
            self._depth[node] = _UNVISITED
        self._root = root
        self._depth[root] = 0
        self._heap[0] = i32(root)
        self._heap_size = 1

    def _expand_node(self, node: i64) -> None:
        for i in range(self._offsets[node], self._offsets[node + 1]):
            neighbour = i64(self._neighbours[i])
            if self._depth[neighbour] == _UNVISITED:
                self._depth[neighbour] = self._depth[node] + 1
                self._parents[neighbour] = i32(node)
                self._heap[self._heap_size] = i32(neighbour)  # has the maximum depth, so it needs no sift-up
                self._heap_size += 1

    def _get_depth(self, index: i64) -> i32:
        node = i64(self._heap[index])
        return self._depth[node]

    def _pop_node(self) -> i64:
        """Pop the root: sift the gap down to a leaf, preferring the right child on ties, then sift the last node up."""
        heap = self._heap
        nearest_node = i64(heap[0])
        self._heap_size -= 1
        last_node = i64(heap[self._heap_size])
        index: i64 = 0
        while 2 * index + 1 < self._heap_size:
            child_index = 2 * index + 1
            if child_index + 1 < self._heap_size and self._get_depth(child_index + 1) <= self._get_depth(child_index):
                child_index += 1
            heap[index] = heap[child_index]
            index = child_index
        while index and self._get_depth((index - 1) >> 1) > self._depth[last_node]:
            heap[index] = heap[(index - 1) >> 1]
            index = (index - 1) >> 1
        heap[index] = i32(last_node)
        return nearest_node
