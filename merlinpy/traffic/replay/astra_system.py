"""ASTRA-sim's system file, as a collective library that runs an algorithm in each dimension."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_json
from merlinpy.engine.params import boolean, integer, number, one_of, positive, several
from merlinpy.traffic.collectives.algorithm_registry import make_schedule
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
from merlinpy.traffic.collectives.library import CollectiveLibrary, CollectivePlan
from merlinpy.traffic.collectives.nccl.planner import create_ideal_library
from merlinpy.traffic.collectives.nccl.schedules import build_direct_alltoall
from merlinpy.traffic.collectives.patterns import WHOLE_VECTOR, make_constant_blocks
from merlinpy.traffic.collectives.schedule import Schedule, Stage, Stream

_OPERATION_KEYS = {
    "allreduce": "all-reduce-implementation",
    "allgather": "all-gather-implementation",
    "reduce_scatter": "reduce-scatter-implementation",
    "alltoall": "all-to-all-implementation",
}
_IMPLEMENTATIONS = (
    "ring",
    "direct",
    "doubleBinaryTree",
    "halvingDoubling",
    "oneRing",
    "oneDirect",
    "oneHalvingDoubling",
)
_MAX_CHUNKS = 1024
_NEGLIGIBLE_MEMORY_BW = 1e16  # B/s above which a reduction takes no time


class _Phase(NamedTuple):
    """An operation along one axis of the group's grid, on one of `slice_count` slices of the vector."""

    operation: str
    axis: int
    slice_count: int


def read_logical_dimensions(path: str) -> tuple[int, ...]:
    document = read_json(path)
    with prefix_errors(f"{path}: logical-dims"):
        return several(integer(1))(document.get("logical-dims") if isinstance(document, dict) else None)


def _parse_implementation(name: Any) -> str:
    return one_of(*_IMPLEMENTATIONS)(
        re.sub(r"(?<=irect)\d+$", "", str(name))
    )  # "direct4" limits the messages in flight


class AstraSystem(CollectiveLibrary):
    """Without a file, every dimension uses a ring, in one chunk. Bandwidths are in B/s."""

    def __init__(self, path: str | None = None, dimensions: tuple[int, ...] = ()) -> None:
        self.path = path
        self.dimensions = dimensions
        self.axes_by_group: dict[Sequence[int], list[int]] = {}  # of the groups that span some whole dimensions
        self._values = read_json(path) if path else {"collective-optimization": "localBWAware"}
        if not isinstance(self._values, dict):
            raise ConfigError(f"{path} must hold a JSON object, as ASTRA-sim's system files do.")
        for key in _OPERATION_KEYS.values():
            if self._values.get(f"{key}-custom") or self._values.get(f"{key}-chakra"):
                raise ConfigError(f"{path}: merlinpy does not run custom implementations. Set {key} instead.")
        self._implementations = {
            operation: self._read_value(key, several(_parse_implementation), ())
            for operation, key in _OPERATION_KEYS.items()
        }
        for operation, names in self._implementations.items():
            if names and len(names) < len(dimensions) and not names[0].startswith("one"):
                raise ConfigError(
                    f"{path}: {_OPERATION_KEYS[operation]} needs a name for each of {len(dimensions)} dimensions."
                )
        chunk_count = self._read_value("preferred-dataset-splits", integer(1, _MAX_CHUNKS), 1)
        self._wave_count = math.ceil(chunk_count / self._read_value("active-chunks-per-dimension", integer(1), 1))
        optimization = self._read_value("collective-optimization", one_of("baseline", "localBWAware"), "baseline")
        self._is_bandwidth_aware = optimization == "localBWAware"
        self._step_delay = round(1000 * self._read_value("endpoint-delay", integer(0), 10))
        self.memory_bw: float = 1e9 * self._read_value("local-mem-bw", positive(number), 0)
        self.peak_flops: float = 1e12 * self._read_value("peak-perf", positive(number), 0)
        self.uses_roofline: bool = self._read_value("roofline-enabled", boolean, False)
        self.is_replay_only: bool = self._read_value("replay-only", boolean, False)
        self._fallback_library = create_ideal_library()
        self._schedules: dict[Hashable, Schedule] = {}

    def _read_value(self, key: str, convert: Any, default: Any) -> Any:
        with prefix_errors(f"{self.path}: {key}"):
            return convert(self._values[key]) if key in self._values else default

    @property
    def reduce_bw(self) -> str | None:
        """A step that reduces reads two operands and writes one."""
        return f"{self.memory_bw / 3:.15g}B/s" if 0 < self.memory_bw < _NEGLIGIBLE_MEMORY_BW else None

    def plan_collective(self, call: CollectiveCall, routes: RouteProvider) -> CollectivePlan:
        if call.operation not in _OPERATION_KEYS:
            return self._fallback_library.plan_collective(call, routes)
        rank_count, dimensions = len(call.members), self.dimensions
        names = self._implementations[call.operation] or ("ring",) * max(len(dimensions), 1)
        axes = range(len(dimensions)) if rank_count == math.prod(dimensions) else self.axes_by_group.get(call.members)
        if len(dimensions) <= 1 or names[0].startswith("one"):
            grid = [(rank_count, names[0])]
        elif axes is None:
            grid = [(rank_count, "ring")]
        else:
            grid = [(dimensions[axis], names[axis]) for axis in axes]
        key = (call.operation, *grid)
        if key not in self._schedules:
            self._schedules[key] = self._build_schedule(call.operation, [entry for entry in grid if entry[0] > 1])
        schedule = self._schedules[key]
        return CollectivePlan(schedule, call.size, self._step_delay * schedule.rounds)

    def _list_phases(self, operation: str, shape: list[int]) -> list[_Phase]:
        axes = range(len(shape))
        if operation == "alltoall" or (operation == "allreduce" and not self._is_bandwidth_aware):
            return [_Phase(operation, axis, 1) for axis in axes]
        scatters = [_Phase("reduce_scatter", axis, math.prod(shape[:axis])) for axis in axes]
        gathers = [phase._replace(operation="allgather") for phase in reversed(scatters)]
        if operation == "allreduce":
            return [*scatters[:-1], *(phase._replace(operation=operation) for phase in scatters[-1:]), *gathers[1:]]
        return gathers if operation == "allgather" else scatters

    def _build_schedule(self, operation: str, grid: list[tuple[int, str]]) -> Schedule:
        """Chunks that are in progress together form a wave. Waves pass through the phases as through a pipeline."""
        shape = [length for length, _ in grid]
        ranks, wave_count = range(math.prod(shape)), self._wave_count
        phase_stages = []
        for phase_operation, axis, slice_count in self._list_phases(operation, shape):
            stride, (length, name) = math.prod(shape[:axis]), grid[axis]
            stages = _build_stages(phase_operation, name.removeprefix("one").lower(), length)
            if len(shape) > 1 or wave_count > 1:
                groups = [ranks[rank::stride][:length] for rank in ranks if rank // stride % length == 0]
                slice_indices = [group[0] % slice_count for group in groups]
                stages = [stage.map_to_groups(groups, slice_indices, slice_count * wave_count) for stage in stages]
            phase_stages.append(stages)
        stages = []
        for slot in range(len(phase_stages) + wave_count - 1 if phase_stages else 0):
            stages += _overlap_phases(phase_stages[max(slot - wave_count + 1, 0) : slot + 1])
        return Schedule(operation, "+".join(name for _, name in grid) or "ring", len(ranks), stages, {})


def _build_stages(operation: str, name: str, rank_count: int) -> list[Stage]:
    if operation == "alltoall" and name == "ring":  # each shard is forwarded hop by hop, in a step of its own
        step_count, blocks = rank_count * (rank_count - 1) // 2, make_constant_blocks(WHOLE_VECTOR)
        streams = [Stream(rank, (rank + 1) % rank_count, 1, blocks, 0, step_count) for rank in range(rank_count)]
        return [Stage(streams, rank_count)]
    if operation == "alltoall":
        return (
            build_direct_alltoall(rank_count)
            if name == "direct"
            else make_schedule(operation, "bruck", rank_count).stages
        )
    if operation == "allreduce" and name == "direct":
        return [stage for part in ("reduce_scatter", "allgather") for stage in _build_stages(part, name, rank_count)]
    return make_schedule(
        operation, "ring" if name == "doublebinarytree" and operation != "allreduce" else name, rank_count
    ).stages


def _overlap_phases(phases: list[list[Stage]]) -> list[Stage]:
    """Return stages that run `phases` concurrently, round by round. Only their timing is meaningful."""
    if len(phases) == 1:
        return phases[0]
    block_count = math.lcm(*(stage.block_count for stages in phases for stage in stages))
    streams = []
    for stages in phases:
        first_round = 0
        for stage in stages:
            scale = block_count // stage.block_count
            streams += [
                stream._replace(width=stream.width * scale, start_round=stream.start_round + first_round)
                for stream in stage.streams
            ]
            first_round += stage.round_count
    return [Stage(streams, block_count, any(stages[0].is_reduction for stages in phases))]
