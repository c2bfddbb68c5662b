"""The exchanges of CMT-nek, a spectral-element flow solver, with normally distributed compute times."""

from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, number, param
from merlinpy.traffic.ember.motifs.base import IterativeMotif, check_grid, list_axis_neighbours, parse_positive
from merlinpy.traffic.ember.motifs.sampling import generate_normal
from merlinpy.traffic.ember.params import parse_non_negative

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_DEFAULT_RELATIVE_DEVIATION = 0.05


def _parse_frequency(value: Any) -> int:
    return parse_positive(int(number(value)))


def _swap_messages(mpi: MPI, peer: int, size: int, sends_first: bool) -> Steps:
    for mpi_call in (mpi.send, mpi.recv) if sends_first else (mpi.recv, mpi.send):
        yield from mpi_call(peer, size)


@declare
class _Cmt(IterativeMotif):
    elementsize: int = param(parse_positive, "Grid points along an element's edge, a byte each.", 10)
    variables: int = param(parse_positive, "Physical quantities. Each runs all iterations.", 1)
    threads: int = param(parse_positive, "Has no effect on any time, as in SST.", 1)
    processorflops: int = param(parse_positive, "Floating-point operations per cycle.", 4)
    processorfreq: int = param(_parse_frequency, "GHz, rounded down as in SST.", 2)
    nsComputeMean: float | None = param(parse_non_negative, "Nanoseconds. Unset: from the operation count.", None)
    nsComputeStddev: float | None = param(parse_non_negative, "Nanoseconds. Unset: 5% of the mean.", None)

    def _count_elements(self) -> int:
        raise NotImplementedError

    def _format_header(self, rank_count: int, compute_line: str) -> str:
        raise NotImplementedError

    def _format_sizes(self, rank_count: int) -> str:
        return (
            f"element_size = {self.elementsize}, elements_per_proc = {self._count_elements()}, "
            f"total processes = {rank_count}"
        )

    def run(self, mpi: MPI) -> Steps:
        flop_count = self.elementsize**3 * self._count_elements() * (2 * self.elementsize - 1)
        mean = (
            flop_count / (self.processorflops * self.processorfreq)
            if self.nsComputeMean is None
            else self.nsComputeMean
        )
        deviation = mean * _DEFAULT_RELATIVE_DEVIATION if self.nsComputeStddev is None else self.nsComputeStddev
        if mpi.rank == 0:
            yield from mpi.print(
                self._format_header(mpi.size, f"compute time: mean = {mean:f}ns ,stddev = {deviation:f}ns")
            )
        compute_times = generate_normal(mean, deviation, 7 + mpi.rank, mpi.job_id)
        for _ in range(self.iterations * self.variables):
            mpi.compute(max(next(compute_times), 0))
            yield from self.run_iteration(mpi)


@declare
class CMT1D(_Cmt):
    nelt: int = param(parse_positive, "Elements of each rank.", 1000)

    def _count_elements(self) -> int:
        return self.nelt

    def _format_header(self, rank_count: int, compute_line: str) -> str:
        return (
            f"CMT1D (Pairwise Exchange) Motif\n{self._format_sizes(rank_count)}\n{compute_line}\n"
            f"xfersize: {self.elementsize**2}"
        )

    def run_iteration(self, mpi: MPI) -> Steps:
        """Shift a face down the line of ranks, and then up."""
        for step in (-1, 1):
            for mpi_call, peer in ((mpi.send, mpi.rank + step), (mpi.recv, mpi.rank - step)):
                if 0 <= peer < mpi.size:
                    yield from mpi_call(peer, self.elementsize**2)


@declare
class _CmtGrid(_Cmt):
    px: int = param(parse_positive, "Ranks in x.", 8)
    py: int = param(parse_positive, "Ranks in y.", 8)
    mx: int = param(parse_positive, "Elements of each rank in x.", 10)
    my: int = param(parse_positive, "Elements of each rank in y.", 10)
    mz: int = param(parse_positive, "Elements of each rank in z.", 10)

    def _get_grid(self) -> dict[str, int]:
        return {"px": self.px, "py": self.py}

    def prepare(self, rank_count: int) -> None:
        check_grid(rank_count, **self._get_grid())

    def _count_elements(self) -> int:
        return self.mx * self.my * self.mz

    def _list_face_sizes(self) -> list[int]:
        element_counts = (self.mx, self.my, self.mz)[: len(self._get_grid())]
        return [self.elementsize**2 * self._count_elements() // count for count in element_counts]

    def _format_grid(self) -> str:
        return " ,".join(f"{name}: {length}" for name, length in self._get_grid().items())

    def _format_face_sizes(self) -> str:
        return " ,".join(f"{axis}_xfer: {size}" for axis, size in zip("xyz", self._list_face_sizes(), strict=False))

    def run_iteration(self, mpi: MPI) -> Steps:
        """Swap faces along each axis in turn. Ranks with an odd coordinate send first."""
        dimensions, remaining_index = list(self._get_grid().values()), mpi.rank
        for axis, face_size in enumerate(self._list_face_sizes()):
            remaining_index, coordinate = divmod(remaining_index, dimensions[axis])
            for peer in list_axis_neighbours(mpi.rank, dimensions, axis, (1, -1)):
                yield from _swap_messages(mpi, peer, face_size, coordinate % 2 == 1)


class CMT2D(_CmtGrid):
    def _format_header(self, rank_count: int, compute_line: str) -> str:
        sizes_line = self._format_sizes(rank_count)
        return "\n".join([" CMT2D Motif", sizes_line, compute_line, self._format_face_sizes(), self._format_grid()])


@declare
class CMT3D(_CmtGrid):
    elementsize: int = param(parse_positive, "Grid points along an element's edge, a byte each.", 5)
    pz: int = param(parse_positive, "Ranks in z.", 8)

    def _get_grid(self) -> dict[str, int]:
        return super()._get_grid() | {"pz": self.pz}

    def _format_header(self, rank_count: int, compute_line: str) -> str:
        return (
            f"CMT3D (Pairwise Exchange) Motif\n"
            f"nx1 (elt_size) = {self.elementsize}, nelt (elts/proc) = {self._count_elements()}, "
            f"np (total processes) = {rank_count}, elements (total) = {self._count_elements() * rank_count}\n"
            f"{self._format_grid()} ,threads/proc: {self.threads}\nmx: {self.mx} ,my: {self.my} ,mz: {self.mz}\n"
            f"{compute_line}\n{self._format_face_sizes()}"
        )


class CMTCR(CMT3D):
    """The crystal router: a swap along each dimension of a hypercube."""

    def prepare(self, rank_count: int) -> None:
        super().prepare(rank_count)
        if rank_count.bit_count() != 1:
            raise ConfigError(f"the number of ranks must be a power of two, and is {rank_count}.")

    def _format_header(self, rank_count: int, compute_line: str) -> str:
        title = "CMTCR (Crystal Router Reduction) Motif"
        return "\n".join([title, self._format_sizes(rank_count), compute_line, self._format_grid()])

    def run_iteration(self, mpi: MPI) -> Steps:
        for bit_index in reversed(range(mpi.size.bit_length() - 1)):
            peer = mpi.rank ^ 1 << bit_index
            yield from _swap_messages(mpi, peer, self.elementsize**2 * self._count_elements(), mpi.rank < peer)
