"""Selects the cost model and the route source that suit the fabric of a job."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from merlinpy.engine.component import BaseComponent, GlobalComponent
from merlinpy.engine.port import Port
from merlinpy.engine.simulation import Simulation
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.router.routing_base import Routing
from merlinpy.traffic.collectives.cost.model import CostEstimator
from merlinpy.traffic.collectives.cost.network_model import RankCosts
from merlinpy.traffic.collectives.cost.queueing_model import QueueingCostModel
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer
from merlinpy.traffic.collectives.cost.router_tracer import RouterTracer
from merlinpy.traffic.messages.endpoint import MessageEndpoint, get_bottom_interface

if TYPE_CHECKING:
    from merlinpy.engine.flow.resource import Link
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider


class CostModelSelector:
    """Creates cost models for the job of `rank`, on its network as it is at time 0."""

    def __init__(self, rank: MessageEndpoint) -> None:
        self.rank = rank
        self._deterministic_tracer: RouteTracer | None = None

    def create_cost_model(self, members: Sequence[int], is_flow_level: bool = False) -> CostEstimator:
        """Create the model of the job ranks `members`. A platform or a cluster always gets the flow model."""
        params = self.rank.params
        costs = RankCosts(params.message_overhead, float(params.reduce_bw or math.inf), float(params.overlap))
        if not (is_flow_level or self._untraced_routes):
            return QueueingCostModel(self._get_tracer(), costs, members)
        from merlinpy.traffic.collectives.cost.flow_cost_model import FlowCostModel

        return FlowCostModel(self.create_routes(), costs, members, self.rank.packetizer.packet_bits)

    def create_routes(self) -> RouteProvider:
        from merlinpy.traffic.collectives.cost.flow_routes import TracedRoutes

        links: dict[Hashable, Link] = self.rank._context.run_context.get_shared(TracedRoutes, dict)
        return self._untraced_routes or TracedRoutes(self._get_tracer(), links)

    @cached_property
    def _untraced_routes(self) -> RouteProvider | None:
        nic = get_bottom_interface(self.rank.nic)
        if (cluster := self.rank.params.cluster) is not None:
            routes: RouteProvider = cluster.create_routes(list(map(nic.address_of, range(self.rank.num_peers))))
            return routes
        # The fabric is Ethernet or routers, not a platform.
        if not isinstance(nic, LinkControl) or nic.port.is_endpoint:
            return None
        from merlinpy.network.platform.network import PlatformNetwork
        from merlinpy.traffic.collectives.cost.flow_routes import PlatformRoutes

        for network in self.rank._context.run_context.list_components(PlatformNetwork):
            if network.get_job_hosts(nic.job()):
                return PlatformRoutes(network, [int(nic.address_of(peer)) for peer in range(self.rank.num_peers)])
        return None

    def _get_tracer(self) -> RouteTracer:
        """Return a route tracer. Stateful routing gets a new network replica, so probes have no side effects."""
        if self._deterministic_tracer is None:
            run_context = self.rank._context.run_context
            needs_replica = run_context.is_distributed or run_context.has_started
            components = run_context.get_replica_components() if needs_replica else run_context.components
            if any(component.depends_on_order() for component in components if isinstance(component, Routing)):
                return _create_tracer(Simulation(run_context.graph, is_replica=True).components, self.rank.name)
            self._deterministic_tracer = _create_tracer(components, self.rank.name)
        return self._deterministic_tracer


def _create_tracer(components: list[BaseComponent], rank_name: str) -> RouteTracer:
    endpoints = [component for component in components if isinstance(component, MessageEndpoint)]
    job = next(endpoint for endpoint in endpoints if endpoint.name == rank_name).nic.job()
    ranks = [endpoint for endpoint in endpoints if endpoint.nic.job() is job]
    interfaces = [get_bottom_interface(rank.nic) for rank in ranks]
    bandwidths = _get_initial_bandwidths(components)
    if not isinstance(interfaces[0], LinkControl):
        from merlinpy.network.transports.nic import EthernetNic
        from merlinpy.traffic.collectives.cost.ethernet_tracer import EthernetTracer

        if nics := [nic for nic in interfaces if isinstance(nic, EthernetNic)]:
            return EthernetTracer(components, ranks[0], nics, bandwidths)
    return RouterTracer(components, ranks, bandwidths)


def _get_initial_bandwidths(components: list[BaseComponent]) -> dict[Port, float]:
    """Return the bandwidth, in b/s, of each port whose link a script changes at time 0."""
    bandwidths: dict[Port, float] = {}
    for component in components:
        if isinstance(component, GlobalComponent):
            from merlinpy.network.control.plane import ControlPlane

            if isinstance(component, ControlPlane):
                bandwidths |= component.get_initial_bandwidths()
    return bandwidths
