"""Selects NCCL's algorithm and protocol for a call, and expresses its overheads as a delay and a larger vector."""

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import Link, Route
from merlinpy.traffic.collectives.call import AUTO, CollectiveCall
from merlinpy.traffic.collectives.cost.flow_cost_model import FlowCostModel
from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
from merlinpy.traffic.collectives.cost.network_model import RankCosts
from merlinpy.traffic.collectives.library import CollectiveLibrary, CollectivePlan, select_schedule
from merlinpy.traffic.collectives.nccl import schedules, timing
from merlinpy.traffic.collectives.nccl.calibration import Measurements, read_nccl_tests
from merlinpy.traffic.collectives.nccl.params import NcclParams
from merlinpy.traffic.collectives.nccl.timing import PROTOCOLS, GroupShape, find_shape
from merlinpy.traffic.collectives.schedule import Schedule

_SEGMENT_COUNTS = (1, 4, 16, 64, 256)
_NO_HOST_COSTS = RankCosts(0, math.inf, 0.0)
_MIN_SEGMENT_BITS = 8 * 4096
_MIRRORED_OPERATIONS = {
    "allgather": "reduce_scatter",
    "reduce_scatter": "allgather",
    "broadcast": "reduce",
    "reduce": "broadcast",
}
_PLAIN_RINGS = {("ring", operation) for operation in ("alltoall", "gather", "scatter", "barrier")}  # NCCL has none
_CORRECTION_COUNT = 3  # simulations that refine a calibrated plan


class _Estimate(NamedTuple):
    """NCCL takes `latency + transfer_time`, and the bare `schedule` takes `wire_latency + size * byte_time`."""

    schedule: Schedule
    latency: float
    transfer_time: float
    wire_latency: float
    byte_time: float

    @property
    def time(self) -> float:
        return self.latency + self.transfer_time


class NcclPlanner(CollectiveLibrary):
    def __init__(self, params: NcclParams) -> None:
        if not params.overheads and (params.calibration or params.launch_overhead is not None):
            raise ConfigError("calibration and launch_overhead need overheads to be true.")
        self._params = params
        self._tables = [table for path in params.calibration for table in read_nccl_tests(path)]
        self._plans: dict[Hashable, CollectivePlan] = {}
        self._stage_loads: dict[Hashable, list[timing.StageLoad]] = {}

    def plan_collective(self, call: CollectiveCall, routes: RouteProvider) -> CollectivePlan:
        params, options = self._params, dict(call.options)
        root = options.pop("root", 0)
        if options or call.algorithm not in (AUTO, "ring") or (call.algorithm, call.operation) in _PLAIN_RINGS:
            schedule = select_schedule(
                call, lambda: FlowCostModel(routes, _NO_HOST_COSTS, call.members, _MIN_SEGMENT_BITS)
            )
            return CollectivePlan(schedule, call.size, round(self._get_launch_time("Simple") * 1e12))
        server = getattr(routes, "server", None)
        reduces_in_switch = params.in_switch_reduction
        if reduces_in_switch is None:
            reduces_in_switch = params.algorithm == "nvls" or (server is not None and server.reduces_in_switch)
        algorithm = params.algorithm if call.algorithm == AUTO else call.algorithm
        key = (call.operation, call.size, find_shape(call.members, routes), root, algorithm, reduces_in_switch)
        if key not in self._plans:
            self._plans[key] = self._create_plan(*key)
        return self._plans[key]

    def _create_plan(
        self, operation: str, size: int, shape: GroupShape, root: int, algorithm: str, reduces_in_switch: bool
    ) -> CollectivePlan:
        estimate = self._find_fastest(operation, size, shape, root, algorithm, reduces_in_switch)
        if not (estimate.schedule.stages and self._params.overheads):
            return CollectivePlan(estimate.schedule, size)
        table = self._find_table(operation, shape)
        if table is None:
            delay = round((estimate.latency - estimate.wire_latency) * 1e12)
            return CollectivePlan(estimate.schedule, round(estimate.transfer_time / estimate.byte_time), delay)
        measured_time, launch_time = table.interpolate_time(size), table.launch_time
        if not _is_exact(table, operation, shape):  # scale the model by its error on the measured group
            first_ranks = [sum(table.server_sizes[:index]) for index in range(len(table.server_sizes))]
            servers = tuple(
                tuple(range(first, first + count)) for first, count in zip(first_ranks, table.server_sizes, strict=True)
            )
            measured_shape = shape._replace(servers=servers)
            reference = self._find_fastest(table.operation, size, measured_shape, 0, algorithm, reduces_in_switch)
            scale = measured_time / reference.time
            measured_time, launch_time = scale * estimate.time, scale * estimate.latency
        return _fit_plan(estimate, shape, size, measured_time, launch_time)

    def _find_table(self, operation: str, shape: GroupShape) -> Measurements | None:
        """Return the most similar table that, like the group, stays in one server or does not."""

        def get_distance(table: Measurements) -> tuple[bool, float, bool]:
            is_similar = table.operation in (operation, _MIRRORED_OPERATIONS.get(operation))
            shape_distance = abs(math.log(sum(table.server_sizes) / shape.rank_count))
            shape_distance += abs(math.log(len(table.server_sizes) / len(shape.servers)))
            return not is_similar, shape_distance, table.operation != operation

        is_local = len(shape.servers) == 1
        tables = [
            table
            for table in self._tables
            if (len(table.server_sizes) == 1) == is_local and table.operation != "sendrecv"
        ]
        return min(tables, key=get_distance, default=None)

    def _get_launch_time(self, protocol_name: str) -> float:
        launch_overhead = self._params.launch_overhead
        if not self._params.overheads:
            return 0.0
        return PROTOCOLS[protocol_name].launch_time if launch_overhead is None else launch_overhead / 1e12

    def _find_fastest(
        self, operation: str, size: int, shape: GroupShape, root: int, algorithm: str, reduces_in_switch: bool
    ) -> _Estimate:
        algorithms = schedules.list_algorithms(operation, shape.servers, reduces_in_switch)
        if algorithm != AUTO:
            algorithms = [algorithm] if algorithm in algorithms else algorithms[:1]
        estimates = []
        for name in algorithms:
            protocol_names = list(PROTOCOLS) if self._params.protocol == AUTO else [self._params.protocol]
            for segment_count in _SEGMENT_COUNTS if schedules.is_pipelined(operation, name) else (1,):
                schedule = schedules.build_schedule(operation, name, shape.servers, root, segment_count)
                key = (operation, name, shape.servers, root, segment_count)
                if key not in self._stage_loads:
                    self._stage_loads[key] = timing.measure_stages(schedule, shape.servers)
                for protocol_name in ["Simple"] if name == "nvls" else protocol_names:
                    estimates.append(self._estimate_time(schedule, self._stage_loads[key], shape, size, protocol_name))
        return min(estimates, key=lambda estimate: estimate.time)

    def _estimate_time(
        self, schedule: Schedule, loads: Sequence[timing.StageLoad], shape: GroupShape, size: int, protocol_name: str
    ) -> _Estimate:
        wire_latency, byte_time = timing.compute_wire_latency(loads, shape), timing.compute_byte_time(loads, shape)
        if not self._params.overheads:
            return _Estimate(schedule, wire_latency, size * byte_time, wire_latency, byte_time)
        protocol = PROTOCOLS[protocol_name]
        step_latency = max(timing.compute_step_latency(schedule, shape, protocol), wire_latency)
        efficiency = timing.IN_SWITCH_EFFICIENCY if schedule.algorithm == "nvls" else protocol.efficiency
        transfer_time = size * timing.compute_byte_time(loads, shape, self._params.scale_up_efficiency) / efficiency
        latency = self._get_launch_time(protocol_name) + step_latency
        return _Estimate(schedule, latency, transfer_time, wire_latency, byte_time)


def create_ideal_library() -> NcclPlanner:
    """Return a library that runs NCCL's rings, and adds no overhead."""
    return NcclPlanner(NcclParams(algorithm="ring", overheads=False))


def _is_exact(table: Measurements, operation: str, shape: GroupShape) -> bool:
    is_similar = table.operation in (operation, _MIRRORED_OPERATIONS.get(operation))
    return is_similar and sorted(table.server_sizes) == sorted(map(len, shape.servers))


def _fit_plan(estimate: _Estimate, shape: GroupShape, size: int, time: float, launch_time: float) -> CollectivePlan:
    """Return the plan that takes `time` on idle ports. Its delay is at most `launch_time`, and bytes add the rest."""
    schedule = estimate.schedule
    model = FlowCostModel(_IdlePorts(shape), _NO_HOST_COSTS, range(shape.rank_count), _MIN_SEGMENT_BITS)
    wire_latency, bare_time = model.estimate_time(schedule, 0), model.estimate_time(schedule, size)
    delay = max(min(time - bare_time, launch_time - wire_latency), 0)
    for _ in range(_CORRECTION_COUNT):  # the time is nearly linear in the size
        if bare_time <= wire_latency or math.isclose(delay + bare_time, time, rel_tol=1e-3):
            break
        size = max(round(size * (time - delay - wire_latency) / (bare_time - wire_latency)), 0)
        bare_time = model.estimate_time(schedule, size)
    return CollectivePlan(schedule, size, round(delay * 1e12))


class _IdlePorts:
    """Routes on which only the ports limit a group, so that a calibration does not hide the fabric's contention."""

    def __init__(self, shape: GroupShape) -> None:
        self._shape = shape
        self._server_by_rank = {rank: index for index, ranks in enumerate(shape.servers) for rank in ranks}
        self._get_link = cache(lambda rank, is_local, direction: Link(direction, self._get_port(is_local).bandwidth))

    def _get_port(self, is_local: bool) -> timing.Port:
        return self._shape.scale_up if is_local else self._shape.scale_out

    def get_route(self, src: int, dst: int) -> Route:
        is_local = self._server_by_rank[src] == self._server_by_rank[dst]
        links = [self._get_link(src, is_local, "out"), self._get_link(dst, is_local, "in")]
        return Route(links, self._get_port(is_local).latency)

    def get_locality_key(self, rank: int) -> Hashable:
        return self._server_by_rank[rank]
