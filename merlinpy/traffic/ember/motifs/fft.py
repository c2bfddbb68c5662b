"""The three-dimensional Fourier transform."""

from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, param
from merlinpy.traffic.ember.motifs.base import COMPLEX, IterativeMotif, parse_positive
from merlinpy.traffic.ember.params import parse_non_negative

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


@declare
class FFT3D(IterativeMotif):
    npRow: int = param(parse_positive, "Rows in the grid of ranks.")
    nx: int = param(parse_positive, "Points of the whole problem in x.", 100)
    ny: int = param(parse_positive, "Points in y.", 100)
    nz: int = param(parse_positive, "Points in z.", 100)
    nsPerElement: float = param(parse_non_negative, "Nanoseconds for each point in each transform.", 1)
    fwd_fft1: float = param(parse_non_negative, "Time factor of the first forward transform.", 1)
    fwd_fft2: float = param(parse_non_negative, "Time factor of the second forward transform.", 1)
    fwd_fft3: float = param(parse_non_negative, "Time factor of the third forward transform.", 1)
    bwd_fft1: float = param(parse_non_negative, "Time factor of the first backward transform.", 1)
    bwd_fft2: float = param(parse_non_negative, "Time factor of the second backward transform.", 1)
    bwd_fft3: float = param(parse_non_negative, "Time factor of the third backward transform, which runs twice.", 1)

    def prepare(self, rank_count: int) -> None:
        if rank_count % self.npRow:
            raise ConfigError(f"npRow is {self.npRow}, and must divide the job's {rank_count} ranks.")

    def run(self, mpi: MPI) -> Steps:
        factors = [self.fwd_fft1, self.fwd_fft2, self.fwd_fft3, self.bwd_fft1, self.bwd_fft2, self.bwd_fft3]
        if mpi.rank == 0:
            yield from mpi.print(f"FFT3D: nsPerElement={self.nsPerElement:.5f} {' '.join(f'{f:.2f}' for f in factors)}")
        transform_time = int(self.nsPerElement * self.nx * (self.ny * self.nz // mpi.size))
        compute_times = [transform_time * factor for factor in (*factors[:5], 2 * factors[5])]

        row_count, column_count = self.npRow, mpi.size // self.npRow
        column, row = divmod(mpi.rank, row_count)
        row_ranks, column_ranks = range(row, mpi.size, row_count), range(column * row_count, (column + 1) * row_count)
        row_group = yield from mpi.create(row_ranks)
        column_group = yield from mpi.create(column_ranks)
        x_by_row, y_by_row = _split_evenly(self.nx // 2 + 1, row_count), _split_evenly(self.ny, row_count)
        y_by_column, z_by_column = _split_evenly(self.ny, column_count), _split_evenly(self.nz, column_count)
        x_split_sizes = [COMPLEX * x * y_by_row[row] * z_by_column[column] for x in x_by_row]
        y_joined_sizes = [COMPLEX * x_by_row[row] * y * z_by_column[column] for y in y_by_row]
        y_split_sizes = [COMPLEX * x_by_row[row] * y * z_by_column[column] for y in y_by_column]
        z_joined_sizes = [COMPLEX * x_by_row[row] * y_by_column[column] * z for z in z_by_column]
        row_transpose = (y_split_sizes, z_joined_sizes, row_group)
        passes = {
            "nRanks={} fwd": (compute_times[:3], [(x_split_sizes, y_joined_sizes, column_group), row_transpose]),
            "rRanks={} bwd": (compute_times[3:], [row_transpose, (y_joined_sizes, x_split_sizes, column_group)]),
        }

        total_times = dict.fromkeys(passes, 0)
        for _ in range(self.iterations):
            for label, (pass_times, transposes) in passes.items():
                start_time = mpi.now
                for compute_time, (sent, received, group) in zip(pass_times, transposes, strict=False):
                    mpi.compute(compute_time)
                    yield from group.alltoall(sent, received)
                mpi.compute(pass_times[-1])
                yield from mpi.barrier()
                total_times[label] += mpi.now - start_time
        for group in (row_group, column_group):
            yield from group.free()
        if mpi.rank == 0:
            for label, total_time in total_times.items():
                yield from mpi.print(f"FFT3D: {label.format(mpi.size)} time {total_time / 1e9 / self.iterations:f} sec")


def _split_evenly(element_count: int, block_count: int) -> list[int]:
    return [len(range(block_index, element_count, block_count)) for block_index in range(block_count)]
