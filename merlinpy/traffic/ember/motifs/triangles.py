"""Triangle counting. Rank 0 assigns pairs of vertex partitions, whose edges a worker fetches from their owners."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import boolean, declare, integer, param
from merlinpy.traffic.ember.motifs.base import LONG, Motif, check_several_ranks, parse_unsigned
from merlinpy.traffic.ember.motifs.input_files import TextReader
from merlinpy.traffic.ember.mpi_request import ANY, MpiRequest
from merlinpy.traffic.ember.params import declare_inert_param

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_TASK_REQUEST, _TASK, _NO_TASK, _ALL_DONE, _EDGE_REQUEST, _EDGES = range(6)  # message tags
_TASKS_PER_WORKER = 6  # approximately, since the task count is a triangular number


@declare
class TriCount(Motif):
    vertices_filename: str = param(str, "A file with the edge count, then each vertex and its first edge.", "")
    use_constant_degree: bool = param(boolean, "Use scale and constant_degree instead of a file.", False)
    scale: int = param(integer(0, 40), "The base-2 logarithm of the vertex count.", 0)
    constant_degree: int = param(parse_unsigned, "Edges of each vertex.", 0)
    debug_level: Any = declare_inert_param()

    def prepare(self, rank_count: int) -> None:
        check_several_ranks(rank_count)
        first_edges: Sequence[int]  # by vertex, followed by the end of the last partition
        if self.use_constant_degree and self.scale and self.constant_degree:
            edge_count = self.constant_degree << self.scale
            first_edges = range(0, edge_count + 1, self.constant_degree)
        elif self.vertices_filename and not self.use_constant_degree:
            edge_count, first_edges = _read_vertices(self.vertices_filename)
        else:
            raise ConfigError("set vertices_filename, or else use_constant_degree with scale and constant_degree.")
        worker_count = rank_count - 1
        self._partition_count = round((math.sqrt(1 + 8 * _TASKS_PER_WORKER * worker_count) - 1) / 2)
        self._partitions = _partition_edges(first_edges, edge_count, self._partition_count)
        quotient, remainder = divmod(edge_count, worker_count)  # the last `remainder` workers own one more edge
        self._owner_bounds = [
            index * quotient + max(index - worker_count + remainder, 0) for index in range(rank_count)
        ]

    def run(self, mpi: MPI) -> Steps:
        return self._run_worker(mpi) if mpi.rank else self._run_server(mpi)

    def _run_server(self, mpi: MPI) -> Steps:
        yield from mpi.print("Running Tricount Ember motif")
        tasks = itertools.combinations_with_replacement(range(self._partition_count), 2)
        for task in [*tasks, *[None] * (mpi.size - 1)]:
            request = yield from mpi.recv(ANY, LONG, _TASK_REQUEST)
            yield from mpi.send(request.src, LONG, _TASK if task else _NO_TASK, task)
        for worker in range(1, mpi.size):
            yield from mpi.send(worker, LONG, _ALL_DONE)

    def _run_worker(self, mpi: MPI) -> Steps:
        """Wait for the task's edges or else for rank 0, and meanwhile serve other workers' requests for edges."""
        sends: list[MpiRequest] = []
        cached_partitions = [-1, -1]
        awaited = yield from _request_task(mpi, sends)
        edge_request = yield from mpi.irecv(ANY, LONG, _EDGE_REQUEST)
        while True:
            index = yield from mpi.waitany([*awaited, edge_request])
            if index == len(awaited):
                sends.append((yield from mpi.isend(edge_request.src, edge_request.payload * LONG, _EDGES)))
                edge_request = yield from mpi.irecv(ANY, LONG, _EDGE_REQUEST)
                continue
            message = awaited.pop(index)
            if message.tag == _ALL_DONE:
                break
            if message.tag == _NO_TASK:
                awaited = [(yield from mpi.irecv(0, LONG, ANY))]
            elif message.tag == _TASK:
                awaited = yield from self._request_edges(mpi, message.payload, cached_partitions)
            if not awaited:
                awaited = yield from _request_task(mpi, sends)
        yield from mpi.cancel(edge_request)
        if sends:
            yield from mpi.waitall(sends)

    def _request_edges(self, mpi: MPI, task: tuple[int, int], cached_partitions: list[int]) -> Steps:
        """Request the partitions of `task` that are not cached, and return the receives."""
        receives: list[MpiRequest] = []
        if max(task) >= len(self._partitions):
            return receives
        for slot, partition in enumerate(dict.fromkeys(task)):
            if cached_partitions[slot] == partition:
                continue
            cached_partitions[slot] = partition
            edges, bounds = self._partitions[partition], self._owner_bounds
            for owner in range(
                bisect.bisect_right(bounds, edges.start), min(bisect.bisect_left(bounds, edges.stop) + 1, mpi.size)
            ):
                edge_count = min(edges.stop, bounds[owner]) - max(edges.start, bounds[owner - 1])
                if owner != mpi.rank:
                    yield from mpi.isend(owner, LONG, _EDGE_REQUEST, edge_count)
                    receives.append((yield from mpi.irecv(owner, edge_count * LONG, _EDGES)))
        return receives


def _request_task(mpi: MPI, sends: list[MpiRequest]) -> Steps:
    """Ask rank 0 for a task, remove the completed requests from `sends`, and return the reply's receive in a list."""
    yield from mpi.send(0, LONG, _TASK_REQUEST)
    reply = yield from mpi.irecv(0, LONG, ANY)
    while sends and (index := (yield from mpi.testany(sends))) >= 0:
        del sends[index]
    return [reply]


def _partition_edges(first_edges: Sequence[int], edge_count: int, partition_count: int) -> list[range]:
    """Split the edges at vertices. The first quarter of partitions have 1.5 times the mean size, and the last 0.5."""
    vertex_count, starts = len(first_edges) - 1, [0]
    target_edge, vertex = int(1.5 * edge_count / partition_count), -1
    for partition_number in itertools.count(1):
        vertex = bisect.bisect_left(first_edges, target_edge, vertex + 1, vertex_count)
        if vertex >= vertex_count:
            break
        starts += [vertex] if vertex else []
        if target_edge == edge_count:
            break
        quartiles_passed = sum(partition_number >= int(fraction * partition_count + 0.5) for fraction in (0.25, 0.75))
        size = int((1.5 - quartiles_passed / 2) * edge_count / partition_count)
        target_edge = min(first_edges[vertex] + size, edge_count)
    bounds = [first_edges[vertex] for vertex in (*starts, vertex_count)]
    return [range(start, max(end, start + 1)) for start, end in itertools.pairwise(bounds)]


def _read_vertices(path: str) -> tuple[int, list[int]]:
    """Return the edge count, and the first edge of each vertex with the last repeated, as SST reads them."""
    reader, parse_count = TextReader(path), integer(0, 2**62)
    [edge_count] = reader.read_values(parse_count, 1, "the edge count")
    first_edges: list[int] = []
    for fields in reader:
        vertex, first_edge = reader.convert_fields(fields, parse_count, 2, "a vertex and its first edge")
        if vertex != len(first_edges):
            raise reader.make_error(f"expected vertex {len(first_edges)}, and found {vertex}.")
        if not (first_edges[-1] if first_edges else 0) <= first_edge <= edge_count:
            raise reader.make_error(f"the first edges must be ascending and at most {edge_count}.")
        first_edges.append(first_edge)
    if not first_edges:
        raise reader.make_error("the file has no vertices.")
    return edge_count, [*first_edges, first_edges[-1]]
