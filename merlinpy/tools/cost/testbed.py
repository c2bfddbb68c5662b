"""Builds a network in an isolated session to estimate and simulate collectives."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from merlinpy.api import MessageJob
from merlinpy.api.script import session
from merlinpy.api.script.message_jobs import CollectiveJob
from merlinpy.api.script.system import System
from merlinpy.api.script.topo_cluster import topoCluster
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.simulation import Simulation
from merlinpy.engine.units import bits, format_time
from merlinpy.report.run_results import Results
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.collectives.cost.flow_cost_model import FlowCostModel
from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
from merlinpy.traffic.collectives.cost.model import CostEstimator
from merlinpy.traffic.collectives.cost.network_model import RankCosts
from merlinpy.traffic.collectives.cost.params import HostParams
from merlinpy.traffic.collectives.cost.selection import CostModelSelector
from merlinpy.traffic.collectives.library import CollectiveLibrary
from merlinpy.traffic.collectives.schedule import Schedule

_SLOW_RUN_PACKET_COUNT = 2 * 10**7  # about one minute of CPU time


class Testbed:
    """Ranks are allocated linearly from the topology's first node."""

    __test__ = False

    def __init__(self, topology: Any, interface: Any, host_params: HostParams, attributes: Mapping[str, Any]) -> None:
        self._topology = topology
        self._attributes = {
            "network_interface": interface,
            "reduce_bw": f"{1 / host_params.gamma:.15g}B/s" if host_params.gamma else None,
            "message_overhead": f"{round(host_params.sigma * 10**12)}ps",
            "overlap": host_params.overlap,
            **attributes,
        }
        reduce_bandwidth = 8 / host_params.gamma if host_params.gamma else math.inf
        self._costs = RankCosts(round(host_params.sigma * 10**12), reduce_bandwidth, host_params.overlap)
        self.node_count = int(topology.getNumNodes())

    def _create_system(self, job_size: int) -> tuple[System, CollectiveJob]:
        if job_size > self.node_count:
            raise ConfigError(f"the job needs {job_size:,} endpoints, and the network has {self.node_count:,}.")
        system, job = System(topology=self._topology), CollectiveJob(0, job_size, **self._attributes)
        system.allocateNodes(job, "linear")
        return system, job

    @cached_property
    def cost_models(self) -> CostModelSelector:
        """The cost models of a job on every node."""
        system, job = self._create_system(self.node_count)
        with session.enter_session(session.Session()) as build_session:
            system.build()
            Simulation(build_session.graph)
        return CostModelSelector(job.instances[0])

    @cached_property
    def routes(self) -> RouteProvider:
        if isinstance(self._topology, topoCluster):
            return self._topology.create_routes(range(self.node_count))
        return self.cost_models.create_routes()

    @property
    def _packet_bits(self) -> int:
        if isinstance(self._topology, topoCluster):
            return bits(self._attributes.get("packet_size") or self._topology.packet_size or "4KiB")
        return self.cost_models.rank.packetizer.packet_bits

    def create_cost_model(self, members: Sequence[int], is_flow_level: bool) -> CostEstimator:
        """Create the model of the nodes `members`. That of a cluster needs no packet-level components."""
        if isinstance(self._topology, topoCluster):
            return FlowCostModel(self.routes, self._costs, members, self._packet_bits)
        return self.cost_models.create_cost_model(members, is_flow_level)

    def check_static_until(self, seconds: float) -> None:
        """Raise ConfigError if a link changes before the time `seconds`. Bandwidth changes at time 0 are allowed."""
        for change in self._topology._get_failure_plan().link_changes:
            if (change.time or change.bandwidth is None) and change.time < seconds * 1e12:
                raise ConfigError(
                    f"the link between routers {change.a!r} and {change.b!r} changes at {format_time(change.time)}, "
                    "which the cost and flow models cannot represent. Change the graph instead, or run a job."
                )

    def run_program(self, program: Any) -> None:
        """Run a MessageJob's program on every node."""
        system = System(topology=self._topology)
        system.allocateNodes(MessageJob(0, self.node_count, program=program, **self._attributes), "linear")
        _run_to_completion(system)

    def simulate_schedule(self, schedule: Schedule, size: int, members: Sequence[int]) -> float:
        """Return the simulated time of `schedule` on the nodes `members` in seconds, for a vector of `size` bytes."""
        packet_count = 8 * schedule.count_bytes(size) // self._packet_bits
        if packet_count > _SLOW_RUN_PACKET_COUNT:
            session.get_current().emit_warning(
                f"simulating {schedule.algorithm} takes {packet_count:,} packets and will be slow. "
                "Reduce size or increase packet_size."
            )
        options = tuple(schedule.options.items())
        return self.simulate_call(CollectiveCall(schedule.operation, size, schedule.algorithm, members, options))

    def simulate_call(self, call: CollectiveCall, library: CollectiveLibrary | None = None) -> float:
        """Return the simulated time of `call` in seconds."""
        system, job = self._create_system(max(call.members) + 1)
        if library is not None:
            job.addParam("library", library)
        job._add_step(call.members, call=call)
        simulated_time = _run_to_completion(system).collectives[0].time_s
        assert simulated_time is not None  # a run that does not finish raises an error
        return simulated_time


def _run_to_completion(system: System) -> Results:
    with session.isolate_session():
        results = system.run()
    if results.status == "stopped":
        raise ConfigError("the packets would take longer than the limit of simulated time, 1,000,000 s.")
    return results
