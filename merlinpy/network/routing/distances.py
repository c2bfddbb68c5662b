"""All-pairs hop distances of an undirected graph, in two bits per pair.

The distances of two adjacent routers to a destination differ by at most 1, so the distances modulo 4 determine which
neighbours are next hops on shortest paths.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64

from merlinpy.engine.intrinsics import prefetch_element, store_integer
from merlinpy.engine.shortest_paths import Digraph

ALL_ARCS: Final = 1 << 30
"""The `limit` of `DistanceTable.find_minimal_arcs` that excludes no arc."""
_BATCH_SIZE: Final = 63  # roots per search: one per bit of a non-negative 64-bit mask
_MAX_EAGER_PAIRS: Final = 1 << 31  # 512 MiB; larger tables store only the rows that are used
# By transposition stage: the bits whose index has a 0 in position `stage`, such as 0x5555... for stage 0.
_STAGE_MASKS: Final = vec[i64]([(2**64 - 1) // (2 ** (2**stage) + 1) for stage in range(6)])


def get_residue(row: vec[i64], router: i64) -> i64:
    """Return the distance of `router` modulo 4. Each word of `row` holds 32 routers."""
    return row[router >> 5] >> ((router & 31) << 1) & 3


@final
class Eccentricity:
    """`largest[r]` and `second_largest[r]` are the hop counts from r to the two furthest other edge routers, or 0."""

    def __init__(self, router_count: i64) -> None:
        self.largest: Final = vec[i64]([0] * router_count)
        self.second_largest: Final = vec[i64]([0] * router_count)
        self.diameter: i64 = 0  # maximum hop count between edge routers
        self.max_nonminimal_hops: i64 = 0  # maximum hop count between edge routers via any intermediate router

    def record_distance(self, router: i64, hops: i64) -> None:
        self.second_largest[router] = max(self.second_largest[router], min(self.largest[router], hops))
        self.largest[router] = max(self.largest[router], hops)


@final
class DistanceTable:
    """One row per destination, built on demand by a bit-parallel breadth-first search from a batch of destinations."""

    def __init__(self, adjacency: Digraph, has_endpoints: list[bool]) -> None:
        routers = range(len(has_endpoints))
        edge_batches = _split_into_batches([router for router in routers if has_endpoints[router]])
        self._adjacency: Final = adjacency
        self._edge_batch_count: Final = len(edge_batches)
        self._batches: Final = edge_batches + _split_into_batches(
            [router for router in routers if not has_endpoints[router]]
        )
        self._batch_indices: Final = vec[i64]([0] * adjacency.size)  # index into `_batches` of each router
        for index, batch in enumerate(self._batches):
            for router in batch:
                self._batch_indices[router] = index
        self._rows: Final = vec[vec[i64]]([vec[i64]() for _ in routers])
        self._eccentricity: Eccentricity | None = None
        line_count = adjacency.size >> 8  # cache lines per row; a 64-byte line holds 256 routers
        self._prefetches_rows: Final[bool] = 8 <= line_count <= 6 * len(adjacency.heads) // adjacency.size
        self.arcs: Final = vec[i64]([0] * adjacency.size)  # the output of `find_minimal_arcs`

    def get_row(self, destination: i64) -> vec[i64]:
        if len(self._rows[destination]) == 0:
            roots = self._batches[self._batch_indices[destination]]
            self._store_rows(roots, self._search_batch(roots, None))
        return self._rows[destination]

    def prefetch_row(self, destination: i64) -> None:
        """Load the row's cache lines in parallel, if a path lookup would miss on most of them one hop at a time."""
        if self._prefetches_rows:
            row = self.get_row(destination)
            for line_index in range(len(row) >> 3):
                prefetch_element(row, line_index << 3)

    def get_eccentricity(self) -> Eccentricity:
        """Search from all routers with endpoints. This also builds their rows, unless the table is very large."""
        eccentricity = self._eccentricity
        if eccentricity is None:
            eccentricity = self._eccentricity = Eccentricity(self._adjacency.size)
            is_eager = self._edge_batch_count * _BATCH_SIZE * self._adjacency.size <= _MAX_EAGER_PAIRS
            for roots in self._batches[: self._edge_batch_count]:
                matrix = self._search_batch(roots, eccentricity)
                if is_eager:
                    self._store_rows(roots, matrix)
            for router in range(self._adjacency.size):
                max_distance, second_distance = eccentricity.largest[router], eccentricity.second_largest[router]
                if self._batch_indices[router] < self._edge_batch_count:
                    eccentricity.diameter = max(eccentricity.diameter, max_distance)
                if second_distance:
                    eccentricity.max_nonminimal_hops = max(
                        eccentricity.max_nonminimal_hops, max_distance + second_distance
                    )
        return eccentricity

    def find_minimal_arcs(self, router: i64, destination: i64, limit: i64) -> i64:
        """Store in `arcs` the first `limit` arcs from `router` towards `destination`, and return their count.

        The two routers must be distinct and connected.
        """
        row = self.get_row(destination)
        first_arc, end_arc = self._adjacency.first_arc[router], self._adjacency.first_arc[router + 1]
        closer_residue = get_residue(row, router) - 1 & 3
        if closer_residue == 0:  # if this is the last hop, finding it needs no further cache line of the row
            arc = self._adjacency.find_arc(router, destination)
            if arc >= 0:
                store_integer(self.arcs, 0, arc)
                return 1
        return _filter_arcs(row, self._adjacency.heads, first_arc, end_arc, closer_residue, limit, self.arcs)

    def get_distance(self, router: i64, destination: i64) -> i64:
        """Return the hop count between two connected routers."""
        hops: i64 = 0
        while router != destination:
            self.find_minimal_arcs(router, destination, 1)
            router = i64(self._adjacency.heads[self.arcs[0]])
            hops += 1
        return hops

    def _search_batch(self, roots: list[int], eccentricity: Eccentricity | None) -> vec[i64]:
        """Return a bit matrix in which bit j of word `2 * r + b` is bit b of the distance from `roots[j]` to r."""
        router_count, first_arc, heads = self._adjacency.size, self._adjacency.first_arc, self._adjacency.heads
        matrix = vec[i64]([0] * (2 * router_count + 63 & -64))  # 2 * size, rounded up to a multiple of 64 words
        visited_masks = vec[i64]([0] * router_count)
        frontier_masks = vec[i64]([0] * router_count)  # by frontier router: the roots that reached it in the last level
        next_masks = vec[i64]([0] * router_count)
        frontier = vec[i32]([0] * (router_count + 1))
        next_frontier = vec[i32]([0] * (router_count + 1))
        for index, root in enumerate(roots):
            frontier[index] = i32(root)
            visited_masks[root] = frontier_masks[root] = 1 << index
        all_roots_mask: i64 = (1 << len(roots)) - 1
        incomplete_count = router_count  # routers that some root has not reached
        frontier_size: i64 = len(roots)
        hops: i64 = 0
        while frontier_size and incomplete_count:
            hops += 1
            next_count: i64 = 0
            for frontier_index in range(frontier_size):
                router = i64(frontier[frontier_index])
                root_mask = frontier_masks[router]
                for arc in range(first_arc[router], first_arc[router + 1]):
                    neighbour = i64(heads[arc])
                    next_frontier[next_count] = i32(neighbour)
                    next_count += i64(next_masks[neighbour] == 0)
                    next_masks[neighbour] |= root_mask
            frontier_size = 0
            for frontier_index in range(next_count):
                router = i64(next_frontier[frontier_index])
                root_mask = next_masks[router] & ~visited_masks[router]
                next_masks[router] = 0
                if root_mask:
                    visited_masks[router] |= root_mask
                    incomplete_count -= i64(visited_masks[router] == all_roots_mask)
                    frontier_masks[router] = root_mask
                    frontier[frontier_size] = i32(router)
                    frontier_size += 1
                    matrix[2 * router] |= root_mask * (hops & 1)
                    matrix[2 * router + 1] |= root_mask * (hops >> 1 & 1)
                    if eccentricity is not None:
                        eccentricity.record_distance(router, hops)
                        if root_mask & (root_mask - 1):  # at least two bits are set
                            eccentricity.record_distance(router, hops)
        return matrix

    def _store_rows(self, roots: list[int], matrix: vec[i64]) -> None:
        word_count: i64 = len(matrix) >> 6
        for block_index in range(word_count):
            _transpose_block(matrix, block_index << 6)
        for index in range(i64(len(roots))):
            row = vec[i64]([0] * word_count)
            for block_index in range(word_count):
                row[block_index] = matrix[block_index << 6 | index]
            self._rows[roots[index]] = row


def _filter_arcs(
    row: vec[i64], heads: vec[i32], arc: i64, end_arc: i64, residue: i64, limit: i64, arcs: vec[i64]
) -> i64:
    """Store in `arcs` the first `limit` of a router's arcs whose heads have this `residue`, and return their count."""
    arc_count: i64 = 0
    while arc < end_arc and arc_count < limit:
        arcs[arc_count] = arc
        arc_count += i64(get_residue(row, i64(heads[arc])) == residue)
        arc += 1
    return arc_count


def _split_into_batches(routers: list[int]) -> list[list[int]]:
    return [routers[start_index : start_index + _BATCH_SIZE] for start_index in range(0, len(routers), _BATCH_SIZE)]


def _transpose_block(matrix: vec[i64], start_index: i64) -> None:
    """Transpose the 64 x 64 bits of `matrix` from `start_index` by swapping off-diagonal blocks of each size."""
    for stage in range(i64(6)):
        block_width = i64(1) << stage
        stage_mask = _STAGE_MASKS[stage]
        for pair_index in range(i64(32)):
            low_index = (
                start_index + pair_index + (pair_index & -block_width)
            )  # `pair_index` with a 0 inserted at bit `stage`
            difference = (matrix[low_index] >> block_width ^ matrix[low_index + block_width]) & stage_mask
            matrix[low_index + block_width] ^= difference
            # The last two terms cancel when compiled. When interpreted, they sign-extend bit 63.
            sign_bit = difference >> 63 - block_width
            matrix[low_index] ^= difference << block_width ^ sign_bit << 63 ^ -sign_bit << 63
