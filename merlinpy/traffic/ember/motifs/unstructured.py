"""An exchange along the edges of a graph of ranks, read from a Matrix Market file."""

from typing import TYPE_CHECKING

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, param
from merlinpy.traffic.ember.motifs.base import IterativeMotif, parse_unsigned, print_finish_time
from merlinpy.traffic.ember.motifs.input_files import TextReader

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI


@declare
class Unstructured(IterativeMotif):
    graphfile: str = param(str, "A Matrix Market file in coordinate format, with a row for each rank.")
    p_size: int = param(parse_unsigned, "Cells in a message.", 10_000)
    fields_per_cell: int = param(parse_unsigned, "Values in a cell.", 1)
    datatype_width: int = param(parse_unsigned, "Bytes in a value.", 8)
    computetime: int = param(parse_unsigned, "Nanoseconds in each iteration.", 0)

    def prepare(self, rank_count: int) -> None:
        self._neighbours = _read_neighbours(self.graphfile, rank_count)

    def run(self, mpi: MPI) -> Steps:
        if mpi.rank == 0:
            lines = [
                f"problem size: {self.p_size}",
                f"compute time: {self.computetime} ns",
                f"iterations: {self.iterations}",
                f"iterms/cell: {self.fields_per_cell}",  # SST's spelling
                f"communication graph file: {self.graphfile}",
                "rankmap: LinearRankMap",
            ]
            yield from mpi.print("\n".join(f"Unstructured motif {line}" for line in lines))
        start_time = mpi.now
        yield from self.run_iterations(mpi)
        if mpi.rank == 0:
            microseconds, prefix = mpi.now // 1000 - start_time // 1000, f"Motif Latency: JobNum:{mpi.job_id}"
            yield from mpi.print(
                f"{prefix} Total latency:{microseconds:.3f} us\n"
                f"{prefix} Per iteration latency:{microseconds / self.iterations:.3f} us"
            )
            yield from print_finish_time(mpi)

    def run_iteration(self, mpi: MPI) -> Steps:
        mpi.compute(self.computetime)
        message_size, requests = self.p_size * self.fields_per_cell * self.datatype_width, []
        for peer in self._neighbours[mpi.rank]:
            requests.append((yield from mpi.irecv(peer, message_size)))
            yield from mpi.send(peer, message_size)
        for request in requests:
            yield from mpi.wait(request)


def _read_neighbours(path: str, rank_count: int) -> list[list[int]]:
    """Return the sorted neighbours of each rank. The values of the entries are ignored."""
    reader = TextReader(path, "%")
    banner = reader.first_line.lower().split()
    if banner[:3] != ["%%matrixmarket", "matrix", "coordinate"] or len(banner) != 5:
        raise reader.make_error("expected a banner such as '%%MatrixMarket matrix coordinate pattern symmetric'.")
    row_count, column_count, entry_count = reader.read_values(parse_unsigned, 3, "the rows, columns and entries")
    if not row_count == column_count == rank_count:
        raise reader.make_error(f"the matrix is {row_count} x {column_count}, and the job has {rank_count} ranks.")
    neighbours: list[set[int]] = [set() for _ in range(rank_count)]
    parse_index = integer(1, rank_count)
    for _ in range(entry_count):
        fields = reader.read_row(f"the last of its {entry_count} entries")
        row, column = reader.convert_fields(fields[:2], parse_index, 2, "the row and column")
        neighbours[row - 1].add(column - 1)
        if banner[4] != "general":
            neighbours[column - 1].add(row - 1)
    if any(reader):
        raise reader.make_error(f"the file has more than the declared {entry_count} entries.")
    for rank, peers in enumerate(neighbours):
        for peer in peers:
            if rank not in neighbours[peer]:
                raise ConfigError(f"{path} has the entry {rank + 1} {peer + 1}, and needs its transpose too.")
    return list(map(sorted, neighbours))
