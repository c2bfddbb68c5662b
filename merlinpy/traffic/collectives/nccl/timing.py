"""Closed-form times of NCCL's algorithms on idle ports. Times are in seconds and bandwidths in bytes per second.

The constants are the defaults of NCCL's own tuning model, in `src/graph/tuning.cc`.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
from merlinpy.traffic.collectives.nccl.schedules import Servers
from merlinpy.traffic.collectives.patterns import ceil_log2
from merlinpy.traffic.collectives.schedule import Schedule, Stage


class Protocol(NamedTuple):
    efficiency: float  # payload over transmitted bytes
    launch_time: float
    ring_steps: tuple[float, float]  # the time of a step inside a server, and between servers
    tree_steps: tuple[float, float]


PROTOCOLS = {
    "LL": Protocol(1 / 2, 6.6e-6, (0.6e-6, 2.7e-6), (0.6e-6, 5e-6)),
    "LL128": Protocol(120 / 128, 14e-6, (1.9e-6, 4e-6), (1.25e-6, 8.5e-6)),
    "Simple": Protocol(1, 8.4e-6, (3.4e-6, 14e-6), (4e-6, 14e-6)),
}
IN_SWITCH_TIME = 25e-6  # includes the launch
IN_SWITCH_EFFICIENCY = 0.85


class Port(NamedTuple):
    bandwidth: float
    latency: float  # to a peer


class GroupShape(NamedTuple):
    """A group of ranks, with a rank's port to its own server and its port to other servers."""

    servers: Servers
    scale_up: Port
    scale_out: Port

    @property
    def rank_count(self) -> int:
        return sum(map(len, self.servers))


def find_shape(members: Sequence[int], routes: RouteProvider) -> GroupShape:
    """Return the shape of the job ranks `members`. A kind of port that the group does not use copies the other."""
    indices_by_server: dict[Hashable, list[int]] = {}
    for index, rank in enumerate(members):
        indices_by_server.setdefault(routes.get_locality_key(rank), []).append(index)
    servers = tuple(map(tuple, indices_by_server.values()))
    pairs = [ranks[:2] for ranks in servers if len(ranks) > 1][:1]
    if len(servers) > 1:
        pairs.append((servers[0][0], servers[1][0]))
    sample_routes = [routes.get_route(members[src], members[dst]) for src, dst in pairs]
    ports = [Port(route.hops[0].capacity if route.hops else 1e30, route.latency) for route in sample_routes]
    return GroupShape(servers, *((ports[0], ports[-1]) if ports else [Port(1, 0)] * 2))


class StageLoad(NamedTuple):
    """The fraction of the vector that the busiest port of each kind carries, including a pipeline's idle rounds."""

    scale_up: float
    scale_out: float
    round_count: int


def measure_stages(schedule: Schedule, servers: Servers) -> list[StageLoad]:
    server_by_rank = {rank: index for index, ranks in enumerate(servers) for rank in ranks}
    return [_measure_stage(stage, servers, server_by_rank) for stage in schedule.stages]


def _measure_stage(stage: Stage, servers: Servers, server_by_rank: dict[int, int]) -> StageLoad:
    local_loads, remote_loads = Counter[tuple[int, bool]](), Counter[tuple[int, bool]]()  # by rank and direction
    for stream in stage.streams:
        server = server_by_rank[stream.src]
        if stream.shift:  # together, the streams of a rank have one message to every other rank
            local_loads[stream.src, True] = stream.width * (len(servers[server]) - 1)
            remote_loads[stream.src, True] = stream.width * (len(server_by_rank) - len(servers[server]))
        else:
            loads = local_loads if server == server_by_rank[stream.dst] else remote_loads
            loads.update({(stream.src, True): stream.total_width, (stream.dst, False): stream.total_width})
    busy_round_count = max(stream.message_count * stream.period for stream in stage.streams)
    fill_factor = max(stage.round_count / busy_round_count, 1) if busy_round_count > 2 else 1
    local_load, remote_load = (max(loads.values(), default=0) for loads in (local_loads, remote_loads))
    scale = fill_factor / stage.block_count
    return StageLoad(local_load * scale, remote_load * scale, stage.round_count)


def compute_wire_latency(loads: Sequence[StageLoad], shape: GroupShape) -> float:
    """Return the time that the schedule takes for an empty vector."""
    return sum(load.round_count * (shape.scale_out if load.scale_out else shape.scale_up).latency for load in loads)


def compute_byte_time(loads: Sequence[StageLoad], shape: GroupShape, scale_up_efficiency: float = 1) -> float:
    """Return the time that each byte of the vector adds."""
    scale_up_bandwidth = shape.scale_up.bandwidth * scale_up_efficiency
    return sum(max(load.scale_up / scale_up_bandwidth, load.scale_out / shape.scale_out.bandwidth) for load in loads)


def compute_step_latency(schedule: Schedule, shape: GroupShape, protocol: Protocol) -> float:
    """Return NCCL's time for an empty vector, less the launch. Its steps in a server include the wire's latency."""
    server_count, rank_count = len(shape.servers), shape.rank_count
    local_step, remote_step = protocol.tree_steps if schedule.algorithm == "tree" else protocol.ring_steps
    if schedule.algorithm == "nvls":
        return IN_SWITCH_TIME - protocol.launch_time
    if schedule.algorithm == "tree":
        local_count, remote_count = rank_count // server_count - 1, ceil_log2(server_count)
    elif schedule.algorithm == "ring":
        local_count, remote_count = rank_count - server_count, server_count - 1
    else:
        local_count, remote_count = (schedule.rounds, 0) if server_count == 1 else (0, schedule.rounds)
    phase_count = 2 if schedule.operation == "allreduce" else 1
    return phase_count * (local_count * local_step + remote_count * (remote_step + shape.scale_out.latency))
