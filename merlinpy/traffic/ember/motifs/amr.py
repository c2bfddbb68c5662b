"""The halo exchange of miniAMR, on a mesh of blocks with several levels of refinement."""

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, one_of, param
from merlinpy.traffic.ember.motifs.base import DOUBLE, IterativeMotif, parse_positive, parse_unsigned
from merlinpy.traffic.ember.motifs.input_files import BinaryReader, TextReader
from merlinpy.traffic.ember.params import declare_inert_param

if TYPE_CHECKING:
    from merlinpy.traffic.ember.core import Steps
    from merlinpy.traffic.ember.mpi import MPI

_BOUNDARY = -2  # the neighbour level of a face on the mesh's boundary
_MAX_LEVEL = 32
_BLOCK_TIME = 5  # ns before each block's messages; a constant in SST's motif


class _Block(NamedTuple):
    """Blocks are numbered level by level, as if every level were complete, with x varying fastest."""

    id: int
    level: int
    neighbour_levels: list[int]  # for the faces -x, +x, -y, +y, -z and +z


class _Mesh:
    def __init__(self, path: str, shape: list[int], blocks_by_rank: list[list[_Block]]) -> None:
        self._path, self._shape = path, shape  # the number of level-0 blocks along each axis
        self.blocks_by_rank = blocks_by_rank
        self._owners: dict[int, int] = {}
        for rank, blocks in enumerate(blocks_by_rank):
            for block in blocks:
                if block.id in self._owners:
                    raise self._make_error(block, "appears twice")
                if not 0 <= block.level < _MAX_LEVEL or not self._get_first_id(
                    block.level
                ) <= block.id < self._get_first_id(block.level + 1):
                    raise self._make_error(block, f"does not belong to its level, {block.level}")
                self._owners[block.id] = rank

    def _get_first_id(self, level: int) -> int:
        return math.prod(self._shape) * ((1 << 3 * level) - 1) // 7

    def list_neighbour_owners(self, block: _Block) -> list[tuple[int, int]]:
        """Return (axis, rank) for each block that shares a face with `block`."""
        width, height, _ = (length << block.level for length in self._shape)
        index = block.id - self._get_first_id(block.level)
        position = (index % width, index // width % height, index // (width * height))
        owners = []
        for (axis, step), level in zip(itertools.product(range(3), (-1, 1)), block.neighbour_levels, strict=True):
            if level == _BOUNDARY:
                continue
            if level < 0 or abs(level - block.level) > 1:
                raise self._make_error(block, f"of level {block.level} has a neighbour of level {level}")
            if level > block.level:
                coordinates = [[2 * coordinate, 2 * coordinate + 1] for coordinate in position]
                coordinates[axis] = [2 * (position[axis] + step) + (step < 0)]
            else:
                coordinates = [[coordinate >> block.level - level] for coordinate in position]
                coordinates[axis][0] += step
            for z, y, x in itertools.product(*reversed(coordinates)):
                neighbour_id = (
                    self._get_first_id(level) + x + (self._shape[0] << level) * (y + (self._shape[1] << level) * z)
                )
                if neighbour_id not in self._owners:
                    raise self._make_error(block, f"has the neighbour {neighbour_id}, which is not in the file")
                owners.append((axis, self._owners[neighbour_id]))
        return owners

    def _make_error(self, block: _Block, text: str) -> ConfigError:
        return ConfigError(f"{self._path}: block {block.id} {text}.")


def _read_binary_mesh(path: str, rank_count: int) -> _Mesh:
    reader = BinaryReader(path)
    file_rank_count, _block_count, _max_level, *shape = reader.read_record("IIB3I")
    if file_rank_count != rank_count:
        raise ConfigError(f"{path} has blocks for {file_rank_count} ranks, and the job has {rank_count}.")
    reader.read_record(f"{rank_count}Q")  # the offset of each rank's blocks, which are stored consecutively
    blocks_by_rank = []
    for _ in range(rank_count):
        records = [reader.read_record("I7b") for _ in range(*reader.read_record("I"))]
        blocks_by_rank.append([_Block(block_id, level, levels) for block_id, level, *levels in records])
    return _Mesh(path, shape, blocks_by_rank)


def _read_text_mesh(path: str, rank_count: int) -> _Mesh:
    reader, parse_field = TextReader(path), integer(_BOUNDARY, 2**32 - 1)
    _block_count, _max_level, *shape = reader.read_values(parse_unsigned, 5, "the block count, top level and shape")
    blocks_by_rank = []
    for rank in range(rank_count):
        [block_count] = reader.read_values(parse_unsigned, 1, f"the block count of rank {rank}")
        records = [reader.read_values(parse_field, 8, f"a block of rank {rank}") for _ in range(block_count)]
        blocks_by_rank.append([_Block(block_id, level, levels) for block_id, level, *levels in records])
    if any(reader):
        raise reader.make_error(f"the file has blocks for more than the job's {rank_count} ranks.")
    return _Mesh(path, shape, blocks_by_rank)


@declare
class AdaptiveMesh(IterativeMotif, name="3DAMR"):
    blockfile: str = param(str, "The mesh, as miniAMR or sst-meshconvert writes it.", "blocks.amr")
    filetype: str = param(one_of("text", "binary"), "The format of blockfile.", "text")
    nx: int = param(parse_positive, "Cells of each block in x.", 8)
    ny: int = param(parse_positive, "Cells of each block in y.", 8)
    nz: int = param(parse_positive, "Cells of each block in z.", 8)
    fieldspercell: int = param(parse_unsigned, "Doubles in a cell.", 1)
    verbose: Any = declare_inert_param()

    def prepare(self, rank_count: int) -> None:
        mesh = (_read_binary_mesh if self.filetype == "binary" else _read_text_mesh)(self.blockfile, rank_count)
        self._faces_by_rank = [list(map(mesh.list_neighbour_owners, blocks)) for blocks in mesh.blocks_by_rank]

    def run_iteration(self, mpi: MPI) -> Steps:
        cell_counts, requests = (self.ny * self.nz, self.nx * self.nz, self.nx * self.ny), []
        for block_faces in self._faces_by_rank[mpi.rank]:
            mpi.compute(_BLOCK_TIME)
            for axis, peer in block_faces:
                if peer != mpi.rank:
                    message_size = cell_counts[axis] * self.fieldspercell * DOUBLE
                    for start_request in (mpi.irecv, mpi.isend):
                        requests.append((yield from start_request(peer, message_size, axis)))
        if requests:
            yield from mpi.waitall(requests)
