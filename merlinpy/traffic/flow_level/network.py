"""The component that connects the ranks of all jobs at the flow level."""

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.engine.component import Component
from merlinpy.engine.flow.resource import Link, Route
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.engine.params import Params, anything, declare, param
from merlinpy.network.ethernet.random_stream import RandomStream
from merlinpy.traffic.collectives.cost.cluster_routes import ClusterRoutes
from merlinpy.traffic.collectives.endpoint import CollectiveEndpoint
from merlinpy.traffic.flow_level.link_sharing import LinkPath, SharedLink
from merlinpy.traffic.flow_level.rate_control import RateControl
from merlinpy.traffic.flow_level.symmetry import Symmetry, find_symmetry
from merlinpy.traffic.flow_level.transport import Connection, FlowTransport, PortArbiter, SendPort
from merlinpy.traffic.programs.endpoint import ProgramEndpoint

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_PHASE_COUNT = 8  # distinct offsets of staggered senders; each multiplies the number of classes of equivalent ranks
_SHORT_ALLTOALL_BYTES = 1 << 20  # a port's default buffer


@declare
class FlowNetworkParams(Params):
    node_routes: Any = param(anything, "The RouteProvider between the nodes of a cluster.", None, internal=True)
    packet_graph: Any = param(anything, "Otherwise, the component graph of the packet level.", None, internal=True)
    fabric: str = param(anything, "The scale-out fabric of a cluster.", "", internal=True)
    seed: int = param(anything, "The random seed of the ECN marks.", 0, internal=True)
    node_count: int = param(anything, "Nodes of the topology.", internal=True)


class FlowNetwork(Component):
    """Links without delay join it to every rank, so that all share one event queue."""

    Params: ClassVar[Any] = FlowNetworkParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._arbiter = PortArbiter(context.event_queue)
        self._ranks: dict[object, dict[int, CollectiveEndpoint]] = defaultdict(dict)  # by job, then by rank
        self._ports: dict[Hashable, SendPort] = {}
        self._links: dict[Link, SharedLink] = {}
        self._staggers_senders = False
        self.symmetry: Symmetry | None = None
        self.simulated_rank_count = 0
        self.needs_one_process("the flow level has one solver for all links")
        for port in context.node.links:
            context.bind_port(port, self)

    def init(self, phase: int) -> None:
        """Called before the `init` of the ranks, which plan their collectives with the cost models set here."""
        if phase > 0:
            return
        ranks = self._context.run_context.list_components(CollectiveEndpoint)
        for rank in ranks:
            self._ranks[rank.nic.job()][rank.rank] = rank
        if self.params.node_routes is None:
            self._use_replica_cost_models()
        if isinstance(self.params.node_routes, ClusterRoutes) and self.params.fabric != "uet":  # its queues stay short
            self._staggers_senders = any(_has_short_alltoall(job_ranks[0]) for job_ranks in self._ranks.values())
        if self.params.fabric != "dcqcn":  # random marks make all ranks differ
            with pause_collection():
                self.symmetry = find_symmetry(ranks, self._get_route, self._get_port_key)
        simulated_ranks = ranks if self.symmetry is None else self.symmetry.representatives
        self.simulated_rank_count = len(simulated_ranks)
        for rank in simulated_ranks:
            # Traced routes have the headers in their capacities.
            header_bits = 0 if self.params.node_routes is None else rank.packetizer.header_bits
            connect = partial(self._create_connection, rank)
            rank._transport = FlowTransport(
                connect, self.symmetry is not None, rank.packetizer.packet_bits, header_bits
            )
            rank._scheduler.events = self._arbiter.events

    def _use_replica_cost_models(self) -> None:
        """Give each job the routes and cost models that it has at the packet level."""
        from merlinpy.engine.simulation import Simulation
        from merlinpy.traffic.collectives.cost.selection import CostModelSelector

        with pause_collection():
            replica = Simulation(self.params.packet_graph, is_replica=True)
        replica_ranks = {rank.name: rank for rank in replica.context.list_components(CollectiveEndpoint)}
        for ranks in self._ranks.values():
            ranks[0]._get_planner().cost_models = CostModelSelector(replica_ranks[ranks[0].name])

    def _get_route(self, rank: CollectiveEndpoint, dest: int) -> Route:
        if self.params.node_routes is None:
            return rank._get_planner().routes.get_route(rank.rank, dest)
        job = rank.nic.job()
        routes, nodes = self.params.node_routes, (job.get_address(rank.rank), job.get_address(dest))
        route: Route = routes.get_route(*nodes)
        if self._staggers_senders and (phase := routes.get_arbitration_phase(*nodes) % _PHASE_COUNT):
            route.latency += phase * rank.packetizer.packet_bits / 8 / route.hops[1].capacity
        return route

    def _get_port_key(self, route: Route) -> Hashable:
        """Return a key that tells the ports of one rank apart. Only the nodes of a cluster have several."""
        return None if self.params.node_routes is None else route.hops[0]

    def _create_connection(self, rank: CollectiveEndpoint, context: int, dest: int) -> Connection:
        route, symmetry = self._get_route(rank, dest), self.symmetry
        weights: defaultdict[SharedLink, float] = defaultdict(float)
        rate_limit = math.inf
        for link, fraction in zip(route.hops, route.fractions or repeat(1.0), strict=False):
            if not link.shared:
                rate_limit = min(rate_limit, link.capacity / 1e12 / fraction)
            elif link.capacity < math.inf and fraction > 0:
                equivalent_links = [link] if symmetry is None else symmetry.link_classes[link]
                rank_count = 1 if symmetry is None else symmetry.rank_counts[rank]
                weights[self._get_shared_link(equivalent_links[0])] += fraction * rank_count / len(equivalent_links)
        port_key = (rank, self._get_port_key(route))
        if port_key not in self._ports:
            self._ports[port_key] = SendPort(self._arbiter, rank)
        target, src, target_context = (
            (self._ranks[rank.nic.job()][dest], -1, -1) if symmetry is None else symmetry.redirect(rank, context, dest)
        )
        path, latency = LinkPath(dict(weights), rate_limit), round(1e12 * route.latency)
        connection = Connection(self._ports[port_key], path, latency, target, src, target_context)
        if route.hops:
            connection.lone_byte_delay = max(1e12 / route.bandwidth - 1 / path.peak_rate, 0)
        if any(link.kmin < math.inf for link in weights):
            stream = RandomStream(self.params.seed, rank.nic.address_of(rank.rank) * self.params.node_count + dest)
            connection.rate_control = RateControl(self._arbiter.sharing, latency, stream)
        return connection

    def _get_shared_link(self, link: Link) -> SharedLink:
        if link not in self._links:
            self._links[link] = SharedLink(self._arbiter.sharing, link.name, link.capacity / 1e12, link.queue_limits)
        return self._links[link]

    def list_busy_times(self) -> list[tuple[str, float]]:
        """Return the name of each link that has carried data, and the picoseconds that the data takes at full rate."""
        return sorted(
            (member.name, shared_link.carried_bytes / shared_link.capacity)
            for link, shared_link in self._links.items()
            for member in ([link] if self.symmetry is None else self.symmetry.link_classes[link])
            if shared_link.carried_bytes
        )


def _has_short_alltoall(rank: CollectiveEndpoint) -> bool:
    """Return whether the rank's job has an all-to-all that the queues of oversubscribed uplinks can absorb.

    Simultaneous packets leave such a queue one after another. It amplifies that offset from call to call, until some
    ranks communicate while others compute. Fluid senders need an initial offset for that.
    """
    calls = rank.get_programs().distinct_calls.values() if isinstance(rank, ProgramEndpoint) else ()
    return any(call.operation == "alltoall" and call.size <= _SHORT_ALLTOALL_BYTES for call in calls)
