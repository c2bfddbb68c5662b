"""The Graph500 breadth-first search on a square grid of ranks, as a sequence of numbered call sites.

One model file gives the message size of each call site, and another the compute time between two call sites.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, number, one_of, param
from merlinpy.engine.rng import Mersenne
from merlinpy.traffic.ember.motifs.base import Motif, parse_positive, parse_unsigned
from merlinpy.traffic.ember.motifs.input_files import TextReader

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_SEARCH_COUNT = 64
_FIRST_CALL_SIZE = 8  # bytes of call site 1, which has no model
_EXTRA_BOTTOM_UP_PROBABILITY = 0.3
_EXTRA_TOP_DOWN_PROBABILITY = 0.67
_COEFFICIENT_COUNTS = {"CONSTANT": 1, "BILINEAR": 4, "EXPONENTIAL": 4, "TRACE": None}

# The call sites of each operation and communicator. The other call sites only compute.
_SITES_BY_CALL = {
    ("allreduce", "row"): (1, 2, 5, 25),
    ("allreduce", "column"): (33,),
    ("allreduce", "all"): (4, 23, 24, 37, 38, 39, 50, 52, 53),
    ("barrier", "all"): (3, 40, 51),
    ("bcast", "row"): (22, 43),
    ("bcast", "column"): (32, 42),
    ("bcast", "all"): (6, 7, 8, 9, 54),
    ("allgather", "row"): (21,),
    ("allgather", "column"): (15, 30, 31, 45, 46),
    ("alltoall", "row"): (34, 35, 36),
    ("transpose", "all"): (14, 16, 26, 27, 28, 29, 41, 44),
    ("shift", "row"): (47, 48, 49),
}
_CALL_BY_SITE = {site: call for call, sites in _SITES_BY_CALL.items() for site in sites}


def _generate_sites(seed: int, side: int) -> Iterator[tuple[int, int]]:
    """Yield the (call site, shift distance) of all searches. Every rank has the same sequence."""
    rng, top_down_step = Mersenne(seed), [(site, 0) for site in range(25, 40)]
    row_rotation = [call for distance in range(side) for call in ((47, 1), (48, distance), (49, distance))]
    bottom_up_step = [*((site, 0) for site in range(41, 47)), *row_rotation, (50, 0)]
    for _ in range(_SEARCH_COUNT):
        yield from ((site, 0) for site in range(1, 25))
        yield from [*2 * top_down_step, (40, 0)]
        yield from bottom_up_step * (3 + (rng.next_uniform() <= _EXTRA_BOTTOM_UP_PROBABILITY))
        yield from top_down_step * (1 + (rng.next_uniform() <= _EXTRA_TOP_DOWN_PROBABILITY))
        yield from ((site, 0) for site in range(51, 63))


@declare
class BFS(Motif):
    sz: int = param(parse_unsigned, "The graph's scale, a variable of the models.", 1)
    nodes: int = param(parse_unsigned, "The node count, a variable of the models.", 1)
    threads: int = param(parse_positive, "Threads of each rank. It selects the rows of the model files.", 1)
    seed: int = param(parse_unsigned, "Seed of the number of steps in each search.", 1)
    msg_model: str = param(str, "The file of message sizes in bytes.", "msg.model")
    exec_model: str = param(str, "The file of compute times in microseconds.", "exec.model")

    def prepare(self, rank_count: int) -> None:
        side = math.isqrt(rank_count)
        if side * side != rank_count:
            raise ConfigError(f"the number of ranks must be a square, and is {rank_count}.")
        sizes, times = self._read_models(self.msg_model, 1, 1), self._read_models(self.exec_model, 2, 1000)
        sizes[1,] = itertools.repeat(_FIRST_CALL_SIZE)
        self._steps = []  # call site, operation, communicator, shift distance, bytes, and nanoseconds after the call
        for (site, distance), (next_site, _) in itertools.pairwise([*_generate_sites(self.seed, side), (1, 0)]):
            operation, communicator = _CALL_BY_SITE.get(site, ("", "all"))
            size = 0 if operation in ("", "barrier") else self._sample_model(self.msg_model, sizes, site)
            compute_time = self._sample_model(self.exec_model, times, site, next_site)
            self._steps.append((site, operation, communicator, distance, size, compute_time))

    def _sample_model(self, path: str, models: dict[tuple[int, ...], Iterator[int]], *sites: int) -> int:
        if sites not in models:
            raise ConfigError(f"{path} has no line that starts '{' '.join(map(str, sites))} {self.threads}'.")
        return next(models[sites])

    def _read_models(self, path: str, site_count: int, scale: int) -> dict[tuple[int, ...], Iterator[int]]:
        """Return the endless values of each model for `threads`, multiplied by `scale`, by its call sites."""
        reader, key_length, models = TextReader(path), site_count + 1, {}
        exponents = None
        if "poly" in path:  # as in SST, the path selects the format
            headings = reader.read_row("the header")[key_length:]
            exponents = [
                reader.convert_fields(text.split(","), integer(-64, 64), 2, "the exponents") for text in headings
            ]
        for fields in reader:
            *sites, threads = reader.convert_fields(
                fields[:key_length], parse_unsigned, key_length, "the call sites and threads"
            )
            if threads == self.threads:
                try:
                    values = self._evaluate_model(reader, fields[key_length:], exponents, scale)
                except OverflowError, ZeroDivisionError:
                    raise reader.make_error(
                        f"the model has no finite value at sz={self.sz}, nodes={self.nodes}."
                    ) from None
                if min(values) < 0:
                    raise reader.make_error(f"the model is negative at sz={self.sz}, nodes={self.nodes}.")
                models[tuple(sites)] = itertools.cycle(values)
        return dict(models)

    def _evaluate_model(
        self, reader: TextReader, fields: Sequence[str], exponents: list[list[int]] | None, scale: int
    ) -> list[int]:
        if exponents is not None:
            coefficients = reader.convert_fields(fields, number, min(len(fields), len(exponents)), "the coefficients")
            terms = zip(coefficients, exponents, strict=False)
            return [max(round(scale * sum(factor * self.sz**i * self.nodes**j for factor, (i, j) in terms)), 0)]
        [kind] = reader.convert_fields(fields[:1], one_of(*_COEFFICIENT_COUNTS), 1, "the model type")
        value_count = _COEFFICIENT_COUNTS[kind] or max(len(fields) - 1, 1)
        values = reader.convert_fields(fields[1:], number, value_count, f"a {kind} model")
        if kind == "CONSTANT":
            return [int(scale * values[0])]
        if kind != "TRACE":
            bilinear_value = math.sumprod(values, (self.nodes * self.sz, self.nodes, self.sz, 1))
            values = [math.exp(bilinear_value) if kind == "EXPONENTIAL" else bilinear_value]
        return [round(scale * value) for value in values]

    def run(self, mpi: MPI) -> Steps:
        side = math.isqrt(mpi.size)
        row, column = divmod(mpi.rank, side)
        member_ranks = {
            "row": range(row * side, (row + 1) * side),
            "all": range(mpi.size),
            "column": range(column, mpi.size, side),
        }
        groups = {}
        for name, ranks in member_ranks.items():
            groups[name] = yield from mpi.create(ranks)
        for site, operation, communicator, distance, size, compute_time in self._steps:
            group = groups[communicator]
            if site == 1:
                mpi.charge_calls("Rank", "Rank", "Rank")
            if operation == "barrier":
                yield from group.barrier()
            elif operation == "alltoall":
                yield from group.alltoall([size] * side, [size] * side)
            elif operation == "transpose":
                yield from group.sendrecv(column * side + row, column * side + row, size)
            elif operation == "shift":
                yield from group.sendrecv((column + distance) % side, (column - distance) % side, size)
            elif operation:
                yield from getattr(group, operation)(size)
            mpi.compute(compute_time)
