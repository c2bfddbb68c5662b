"""Wavefront motifs on a grid of ranks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from merlinpy.engine.params import declare, number, param, positive
from merlinpy.traffic.ember.motifs.base import (
    IterativeMotif,
    check_grid,
    list_axis_neighbours,
    parse_positive,
    parse_unsigned,
)
from merlinpy.traffic.ember.params import parse_non_negative

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


def _run_wavefront(
    mpi: MPI,
    dimensions: Sequence[int],
    direction: Sequence[int],
    message_sizes: Sequence[int],
    block_count: int,
    compute_time: int,
    tag: int,
) -> Steps:
    """For each block: receive from upstream, compute, and send downstream. The sequences are indexed by axis."""
    upstream_peers, downstream_peers = (
        [
            (peer, message_sizes[axis])
            for axis, step in enumerate(direction)
            for peer in list_axis_neighbours(mpi.rank, dimensions, axis, [sign * step])
        ]
        for sign in (-1, 1)
    )
    for _ in range(block_count):
        for peer, message_size in upstream_peers:
            yield from mpi.recv(peer, message_size, tag)
        mpi.compute(compute_time)
        for peer, message_size in downstream_peers:
            yield from mpi.send(peer, message_size, tag)


@declare
class Sweep2D(IterativeMotif):
    nx: int = param(parse_positive, "Cells of each rank in x, a byte each.", 50)
    ny: int = param(parse_positive, "Rows.", 50)
    y_block: int = param(parse_positive, "Rows in each step.", 1)
    computetime: int = param(parse_unsigned, "Nanoseconds in each step.", 1000)

    def run_iteration(self, mpi: MPI) -> Steps:
        message_size, block_count = self.nx * self.y_block, -(-self.ny // self.y_block)
        for tag, step in enumerate((1, -1, -1, 1)):
            yield from _run_wavefront(mpi, [mpi.size], [step], [message_size], block_count, self.computetime, tag)


@declare
class Sweep3D(IterativeMotif):
    pex: int = param(parse_positive, "Ranks in x.")
    pey: int = param(parse_positive, "Ranks in y.")
    nx: int = param(parse_positive, "Cells of each rank in x.", 50)
    ny: int = param(parse_positive, "Cells of each rank in y.", 50)
    nz: int = param(parse_positive, "Planes.", 50)
    kba: int = param(parse_positive, "Planes in each step.", 1)
    fields_per_cell: int = param(parse_unsigned, "Values in a cell.", 8)
    datatype_width: int = param(parse_unsigned, "Bytes in a value.", 8)
    computetime: float | None = param(
        parse_non_negative, "Nanoseconds per field and plane. Unset: from nodeflops.", None
    )
    flops_per_cell: float = param(parse_non_negative, "Floating-point operations per value.", 275)
    nodeflops: float = param(positive(number), "Floating-point operations per second of a rank.", 1e9)

    def prepare(self, rank_count: int) -> None:
        check_grid(rank_count, pex=self.pex, pey=self.pey)

    def run_iteration(self, mpi: MPI) -> Steps:
        """Run two sweeps from each corner of the grid."""
        flop_time = self.nx * self.ny * self.flops_per_cell / self.nodeflops * 1e9
        value_count = self.kba * self.fields_per_cell
        compute_time = int(flop_time if self.computetime is None else self.computetime) * value_count
        message_sizes = (self.nx * value_count * self.datatype_width, self.ny * value_count * self.datatype_width)
        for tag, direction in 2 * list(enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)])):
            yield from _run_wavefront(
                mpi, (self.pex, self.pey), direction, message_sizes, -(-self.nz // self.kba), compute_time, tag
            )


@declare
class NASLU(IterativeMotif):
    pex: int = param(parse_positive, "Ranks in x.")
    pey: int = param(parse_positive, "Ranks in y.")
    nx: int = param(parse_positive, "Cells of each rank in x, a byte each.", 50)
    ny: int = param(parse_positive, "Cells of each rank in y.", 50)
    nz: int = param(parse_positive, "Planes.", 50)
    nzblock: int = param(parse_positive, "Planes in each step.", 1)
    computetime: int = param(parse_unsigned, "Nanoseconds in each step.", 1000)

    def prepare(self, rank_count: int) -> None:
        check_grid(rank_count, pex=self.pex, pey=self.pey)

    def run_iteration(self, mpi: MPI) -> Steps:
        message_sizes, block_count = (self.nx * self.nzblock, self.ny * self.nzblock), -(-self.nz // self.nzblock)
        for tag, direction in enumerate([(1, 1), (-1, -1)]):
            yield from _run_wavefront(
                mpi, (self.pex, self.pey), direction, message_sizes, block_count, self.computetime, tag
            )
