"""Halo-exchange motifs on two- and three-dimensional grids of ranks."""

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, number, param, positive
from merlinpy.traffic.collectives.patterns import list_divisors
from merlinpy.traffic.ember.motifs.base import (
    DOUBLE,
    IterativeMotif,
    Motif,
    check_grid,
    exchange_messages,
    find_grid_neighbour,
    list_axis_neighbours,
    parse_positive,
    parse_unsigned,
)

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


@declare
class _Halo2D(IterativeMotif):
    iterations: int = param(parse_positive, "Iteration count.", 10)
    computenano: int = param(parse_unsigned, "Nanoseconds in each iteration.", 10)
    messagesizey: int = param(parse_unsigned, "Bytes to a neighbour in x, as in SST.", 128)
    messagesizex: int = param(parse_unsigned, "Bytes to a neighbour in y.", 128)
    sizex: int = param(parse_unsigned, "Ranks in x. If either is 0, the grid is the nearest to a square.", 0)
    sizey: int = param(parse_unsigned, "Ranks in y.", 0)

    def prepare(self, rank_count: int) -> None:
        if not (self.sizex and self.sizey):
            self.sizex = max(divisor for divisor in list_divisors(rank_count) if divisor * divisor <= rank_count)
            self.sizey = rank_count // self.sizex
        check_grid(rank_count, sizex=self.sizex, sizey=self.sizey)

    def _iterate_axes(self, rank: int) -> Iterator[tuple[list[int], int, bool]]:
        """Yield (neighbours, message size in bytes, is_odd) for x and then y. Odd ranks send before they receive."""
        is_odd_x, is_odd_y = rank % 2 == 1, rank // self.sizex % 2 == 1
        dimensions = (self.sizex, self.sizey)
        yield list_axis_neighbours(rank, dimensions, 0, (-1, 1) if is_odd_x else (1, -1)), self.messagesizey, is_odd_x
        yield list_axis_neighbours(rank, dimensions, 1, (1, -1) if is_odd_y else (-1, 1)), self.messagesizex, is_odd_y


@declare
class Halo2D(_Halo2D):
    computecopy: int = param(parse_unsigned, "Nanoseconds between the two axes.", 5)

    def run_iteration(self, mpi: MPI) -> Steps:
        compute_times = self.computenano, self.computecopy
        for compute_time, (peers, message_size, is_odd) in zip(
            compute_times, self._iterate_axes(mpi.rank), strict=True
        ):
            mpi.compute(compute_time)
            for peer in peers:
                for mpi_call in (mpi.send, mpi.recv) if is_odd else (mpi.recv, mpi.send):
                    yield from mpi_call(peer, message_size)


class Halo2DNBR(_Halo2D):
    def run(self, mpi: MPI) -> Steps:
        if mpi.rank == 0:  # SST prints the name PingPong in this line
            yield from mpi.print(
                f"PingPong, size={mpi.size} msgSizeX={self.messagesizey} msgSizeY={self.messagesizex} "
                f"iter={self.iterations} nsCompute={self.computenano}"
            )
        yield from self.run_iterations(mpi)

    def run_iteration(self, mpi: MPI) -> Steps:
        mpi.compute(self.computenano)
        for peers, message_size, _ in self._iterate_axes(mpi.rank):
            for peer in peers:
                yield from exchange_messages(mpi, [peer], message_size)


# The (x, y, z) offsets of a cell's 26 neighbours, in Ember's order: faces, edges, corners.
_NEIGHBOUR_OFFSETS = [
    tuple("-0+".index(sign) - 1 for sign in signs)
    for group in (
        ("-00", "+00", "0-0", "0+0", "00-", "00+"),
        ("--0", "0--", "+-0", "0-+", "-0+", "+0+", "-0-", "+0-", "-+0", "0++", "++0", "0+-"),
        ("--+", "+-+", "---", "+--", "-++", "+++", "-+-", "++-"),
    )
    for signs in group
]


@declare
class _Halo3D(IterativeMotif):
    nx: int = param(parse_positive, "Cells of each rank in x.", 100)
    ny: int = param(parse_positive, "Cells of each rank in y.", 100)
    nz: int = param(parse_positive, "Cells of each rank in z.", 100)
    pex: int = param(parse_unsigned, "Ranks in x. If any of the three is 0, the grid is the nearest to a cube.", 0)
    pey: int = param(parse_unsigned, "Ranks in y.", 0)
    pez: int = param(parse_unsigned, "Ranks in z.", 0)
    fields_per_cell: int = param(parse_unsigned, "Values in a cell.", 1)
    datatype_width: int = param(parse_unsigned, "Bytes in a value.", 8)
    computetime: int | None = param(integer(0, 10**15), "Nanoseconds per iteration. Unset, it is from peflops.", None)
    flopspercell: int = param(parse_unsigned, "Floating-point operations per value.", 26)
    peflops: float = param(positive(number), "Floating-point operations per second of a rank.", 1e9)
    copytime: int = param(parse_unsigned, "Nanoseconds after each axis. Halo3D26 only prints it, as in SST.", 0)
    doreduce: int = param(integer(), "1 ends each iteration with an all-reduce. Halo3D26 only prints it.", 1)

    def prepare(self, rank_count: int) -> None:
        if not (self.pex and self.pey and self.pez):
            self.pex, self.pey, self.pez = _find_most_cubic_grid(rank_count)
        check_grid(rank_count, pex=self.pex, pey=self.pey, pez=self.pez)

    def _count_flops(self) -> int:
        return self.nx * self.ny * self.nz * self.fields_per_cell * self.flopspercell

    def _format_header(self, compute_time: int) -> str:
        return (
            f"Halo3D processor decomposition solution: {self.pex}x{self.pey}x{self.pez}\n"
            f"Halo3D problem size: {self.nx}x{self.ny}x{self.nz}\n"
            f"Halo3D compute time: {compute_time} ns\n"
            f"Halo3D copy time:    {self.copytime} ns\n"
            f"Halo3D iterations:   {self.iterations}\n"
            f"Halo3D items/cell:   {self.fields_per_cell}\n"
            f"Halo3D do reduction: {int(self.doreduce == 1)}"
        )


@declare
class Halo3D(_Halo3D):
    peflops: float = param(positive(number), "Floating-point operations per second of a rank.", 1e10)

    def run(self, mpi: MPI) -> Steps:
        time = int(self._count_flops() / (self.peflops / 1e9)) if self.computetime is None else self.computetime
        if mpi.rank == 0:
            yield from mpi.print(re.sub(" +", " ", self._format_header(time)).replace("items", "iterms"))  # as SST does
        for _ in range(self.iterations):
            mpi.compute(time)
            yield from self._exchange_faces(mpi, self.fields_per_cell)
            if self.doreduce == 1:
                yield from mpi.allreduce(DOUBLE)

    def _exchange_faces(self, mpi: MPI, field_count: int) -> Steps:
        block_size = self.nx * self.ny * self.nz * field_count * self.datatype_width
        for axis, cell_count in enumerate((self.nx, self.ny, self.nz)):
            peers = list_axis_neighbours(mpi.rank, (self.pex, self.pey, self.pez), axis)
            yield from exchange_messages(mpi, peers, block_size // cell_count)
            mpi.compute(self.copytime)


@declare
class Halo3DSV(Halo3D):
    """Computes and exchanges `field_chunk` of a cell's fields at a time. `computetime` is per field."""

    field_chunk: int = param(parse_positive, "Fields in each exchange.", 1)
    doreduce: int = param(parse_unsigned, "Iterations between all-reduces. 0 disables them.", 1)

    def prepare(self, rank_count: int) -> None:
        super().prepare(rank_count)
        if self.fields_per_cell % self.field_chunk:
            raise ConfigError(f"field_chunk is {self.field_chunk}, and must divide fields_per_cell.")

    def run(self, mpi: MPI) -> Steps:
        flop_count = self.nx * self.ny * self.nz * self.flopspercell
        field_time = int(flop_count / (self.peflops / 1e9)) if self.computetime is None else self.computetime
        if mpi.rank == 0:
            header = self._format_header(field_time).rpartition("\n")[0]
            yield from mpi.print(
                f"{header}\nHalo3D items/chunk:  {self.field_chunk}\nHalo3D do reduction: {self.doreduce}"
            )
        for iteration in range(self.iterations):
            for _ in range(self.fields_per_cell // self.field_chunk):
                mpi.compute(field_time * self.field_chunk)
                yield from self._exchange_faces(mpi, self.field_chunk)
            if self.doreduce and iteration % self.doreduce == 0:
                yield from mpi.allreduce(DOUBLE)


class Halo3D26(_Halo3D):
    def run(self, mpi: MPI) -> Steps:
        flop_count = self._count_flops()
        compute_time = int(flop_count / self.peflops * 1e9) if self.computetime is None else self.computetime
        if mpi.rank == 0:
            if self.computetime is None:
                yield from mpi.print(f"Halo3D: total_flops: {flop_count}\nHalo3D: peFlops:     {self.peflops:f}")
            yield from mpi.print(self._format_header(compute_time))
        halo_messages = self._list_halo_messages(mpi.rank)
        for _ in range(self.iterations):
            mpi.compute(compute_time)
            requests = []
            for start_request in (mpi.irecv, mpi.isend):
                for peer, message_size in halo_messages:
                    requests.append((yield from start_request(peer, message_size)))
            yield from mpi.waitall(requests)

    def _list_halo_messages(self, rank: int) -> list[tuple[int, int]]:
        """Return (neighbour, message size in bytes) for each neighbour of `rank` in the non-periodic grid."""
        cell_size = self.fields_per_cell * self.datatype_width
        return [
            (peer, cell_size * (1 if dx else self.nx) * (1 if dy else self.ny) * (1 if dz else self.nz))
            for dx, dy, dz in _NEIGHBOUR_OFFSETS
            if (peer := find_grid_neighbour(rank, (self.pex, self.pey, self.pez), (dx, dy, dz))) is not None
        ]


# The directions of CommDouble, in Ember's order: the axes, then those that are diagonal in x and y.
_DOUBLING_DIRECTIONS = [
    *((-x, -y, -z) for x, y, z in _NEIGHBOUR_OFFSETS[:6]),
    *itertools.product((1, -1), (1, -1), (0, 1, -1)),
]


@declare
class CommDouble(Motif):
    """In each phase the distance to the peers triples, from 9. A rank ends with its first phase without peers."""

    pex: int = param(parse_positive, "Ranks in x.")
    pey: int = param(parse_positive, "Ranks in y.")
    pez: int = param(parse_positive, "Ranks in z.")
    basephase: int = param(parse_unsigned, "Ranks added to each phase's distance.", 0)
    items_per_node: int = param(parse_unsigned, "Bytes. Each phase adds 1,124 and triples the sum.", 64)
    compute_at_step: int = param(parse_unsigned, "Nanoseconds before each phase.", 2000)

    def prepare(self, rank_count: int) -> None:
        check_grid(rank_count, pex=self.pex, pey=self.pey, pez=self.pez)

    def run(self, mpi: MPI) -> Steps:
        message_size = self.items_per_node
        for exponent in itertools.count(2):
            mpi.compute(self.compute_at_step)
            message_size, distance = 3 * (message_size + 1124), 3**exponent + self.basephase
            requests = []
            for direction in _DOUBLING_DIRECTIONS:
                offsets = [distance * sign for sign in direction]
                if (peer := find_grid_neighbour(mpi.rank, (self.pex, self.pey, self.pez), offsets)) is not None:
                    requests.append((yield from mpi.isend(peer, message_size)))
                    requests.append((yield from mpi.irecv(peer, message_size)))
            if not requests:
                return
            yield from mpi.waitall(requests)


def _find_most_cubic_grid(rank_count: int) -> tuple[int, int, int]:
    """Return the grid whose dimensions have the minimum integer variance. Ties go to the largest x, then y."""
    divisors = list_divisors(rank_count)[-2::-1]
    grids = [
        (x, y, rank_count // (x * y)) for x in divisors for y in divisors if rank_count % (x * y) == 0 and x * y > 1
    ]
    grids.append((rank_count, 1, 1))
    return min(grids, key=lambda grid: sum(axis_length**2 for axis_length in grid) // 3 - (sum(grid) // 3) ** 2)
