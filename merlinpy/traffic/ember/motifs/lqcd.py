"""Lattice QCD: the conjugate-gradient iteration of MILC on a four-dimensional lattice."""

import math
from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, number, param, positive
from merlinpy.traffic.collectives.patterns import list_divisors
from merlinpy.traffic.ember.motifs.base import DOUBLE, IterativeMotif, list_axis_neighbours, parse_positive

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_SU3_VECTOR_SIZE = 6 * DOUBLE
_MULTIPLY_FLOPS = 288  # per site, for the matrix-vector products of four directions
_RESIDUAL_FLOPS = 157  # per site of one parity


@declare
class LQCD(IterativeMotif):
    nx: int = param(parse_positive, "Sites of the whole lattice in x.", 64)
    ny: int = param(parse_positive, "Sites in y.", 64)
    nz: int = param(parse_positive, "Sites in z.", 64)
    nt: int = param(parse_positive, "Sites in t.", 64)
    peflops: float = param(positive(number), "Floating-point operations per second of a rank.", 2e10)

    def prepare(self, rank_count: int) -> None:
        """Divide the lattice by each prime factor of `rank_count`, largest first, along its longest divisible axis."""
        self._block, self._grid = [self.nx, self.ny, self.nz, self.nt], [1, 1, 1, 1]
        for prime in reversed(_list_prime_factors(rank_count)):
            divisible_axes = [axis for axis, length in enumerate(self._block) if length % prime == 0]
            if not divisible_axes:
                raise ConfigError(f"nx, ny, nz and nt have too few factors of {prime} for {rank_count} ranks.")
            axis = max(divisible_axes, key=lambda axis: (self._block[axis], self._grid[axis] > 1))
            self._block[axis] //= prime
            self._grid[axis] *= prime
        self._site_count = math.prod(self._block)
        self._multiply_time = int(self._site_count * _MULTIPLY_FLOPS / (self.peflops / 1e9))
        self._residual_time = int(self._site_count * _RESIDUAL_FLOPS // 2 / (self.peflops / 1e9))

    def run(self, mpi: MPI) -> Steps:
        if mpi.rank == 0:
            yield from mpi.print(self._format_header())
        upward_faces, downward_faces = (
            [
                (peer, self._site_count // self._block[axis])
                for axis in range(4)[::step]
                for peer in list_axis_neighbours(mpi.rank, self._grid, axis, [step])
            ]
            for step in (1, -1)
        )
        for _ in range(self.iterations):
            for _parity in range(2):
                upward_requests = yield from _start_gather(mpi, upward_faces)
                downward_requests = yield from _start_gather(mpi, downward_faces)
                for requests in (upward_requests, downward_requests):
                    for request in requests:
                        yield from mpi.wait(request)
                    mpi.compute(self._multiply_time)
            yield from mpi.allreduce(DOUBLE)
            mpi.compute(self._residual_time)
            yield from mpi.allreduce(DOUBLE)

    def _format_header(self) -> str:
        format_lengths, volume = "x{}y{}z{}t{}".format, self.nx * self.ny * self.nz
        compute_line = f"compute time resid: {self._residual_time} mmvs4d: {self._multiply_time} ns"
        lines = [
            compute_line,
            f"nsquares size: {format_lengths(*self._grid)}",
            f"square size: {format_lengths(*self._block)}",
            f"problem size: {format_lengths(self.nx, self.ny, self.nz, self.nt)}",
            f"gather num_elements (1st and Naik): {9 * volume} {27 * volume}",
            compute_line,
            f"iterations: {self.iterations}",
            f"sites per node: {self._site_count}",
        ]
        return "\n".join(f"LQCD {line}" for line in lines)


def _start_gather(mpi: MPI, faces: list[tuple[int, int]]) -> Steps:
    """Send one parity of each (peer, site count) face: one layer, then two for the Naik term. Return the receives."""
    requests = []
    for layer_count in (1, 2):
        messages = [(peer, layer_count * site_count // 2 * _SU3_VECTOR_SIZE) for peer, site_count in faces]
        for message in messages:
            requests.append((yield from mpi.irecv(*message)))
        for message in messages:
            yield from mpi.send(*message)
    return requests


def _list_prime_factors(value: int) -> list[int]:
    """Return the prime factors of `value` in ascending order, with repetitions."""
    factors = []
    for divisor in list_divisors(value)[1:]:
        while value % divisor == 0:
            factors.append(divisor)
            value //= divisor
    return factors
