"""A platform's whole network as one component, with an endpoint's NIC on each of its ports."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.component import Component
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.event_queue import ClockedProcess, EventQueue
from merlinpy.engine.flow.resource import Link, Route
from merlinpy.engine.link_hooks import LinkReceiver
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, PATH_END, PORT_BITS, PacketFifo, Request
from merlinpy.network.fabric import FabricKind, declare_fabric
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.platform.params import PlatformParams
from merlinpy.network.platform.queues import DelayLine, HostEgress, LinkEventQueue, LinkQueue
from merlinpy.network.router.link_ends import BufferLimit, HostLinkEnd
from merlinpy.network.router.routing_base import Routing

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.engine.graph import LinkAttachment

NIC_DELAY: Final = 1000  # picoseconds between a NIC and the platform, in each direction
FLIT_BITS: Final = 64  # used only for NIC credits; links count bits
_MAX_CACHED_STEPS: Final = 1 << 24  # the route cache is cleared above this length


@final
class _ClusterQueues:
    """The queues of one cluster's shared links, by link id."""

    def __init__(self, cluster: Any) -> None:
        self.find_link_ids: Final[Any] = cluster.router.find_link_ids
        self.links_by_id: Final[Any] = cluster.links_by_id
        self.shared_queues: Final[dict[int, LinkQueue]] = {}


@mypyc_attr(allow_interpreted_subclasses=True)
class PlatformNetwork(Component):
    """Each link is a credit-based queue, created on first use. Packets are source-routed along platform routes."""

    Params: ClassVar[Any] = PlatformParams
    _HAS_OWN_EVENT_QUEUE: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        context.run_context.require_single_process("a platform's network is one component")
        declare_fabric(context.run_context, FabricKind.PLATFORM)
        event_queue = self._event_queue
        self.host_names: Final[list[str]] = list(self.params.host_names)
        self.ports: Final = vec[Port](
            [Port(event_queue.links, event_queue.queue_index, port_index) for port_index in range(len(self.host_names))]
        )
        self._link_ends: Final[list[LinkAttachment | None]] = [
            context.bind_port(f"port{port.number}", self) for port in self.ports
        ]
        routing_arguments = {"ports": self.ports, "router_id": 0, "num_vns": self.params.num_vns, "network": self}
        self._routing: Final = context.load_anonymous(
            "routes", Routing, PlatformRouting, {}, oql_track_port=False, oql_track_remote=False, **routing_arguments
        )
        self.queues: Final[dict[Link, list[LinkQueue]]] = {}  # a FATPIPE has one queue per endpoint pair
        self.nic_rates: Final = vec[float]([0.0] * len(self.ports))  # bytes per second
        self._pair_queues: Final[dict[tuple[Link | None, int], LinkQueue]] = {}
        self.link_events: Final = LinkEventQueue()
        self._arrivals: Final = _Ingress(event_queue)
        self._ingress_lines = vec[DelayLine]()
        self._steps = vec[i64]()
        self._route_offsets: Final[dict[int, int]] = {}  # offsets into `_steps`, by virtual network and endpoint pair
        platform, clusters = self.params.loaded, dict[object, _ClusterQueues]()
        self._clusters: Final[list[_ClusterQueues | None]] = []  # by endpoint
        self._host_positions: Final = vec[i64]([platform.host(name).position for name in self.host_names])
        for name in self.host_names:
            if (cluster := platform.find_plain_cluster(name)) and cluster not in clusters:
                clusters[cluster] = _ClusterQueues(cluster)
            self._clusters.append(clusters.get(cluster))

    def _negotiate_links(self) -> None:
        run_context, buffer_bits = self._context.run_context, self.params.buffer_size
        buffer_flits = max(units.count_buffer_flits(buffer_bits, FLIT_BITS), 1)
        buffer_limit = run_context.get_shared(BufferLimit, BufferLimit)
        buffer_limit.include_buffer(buffer_flits, buffer_bits, "the platform's buffer_size")
        run_context.scheduler.limit_window(NIC_DELAY - 1)
        link_events = self.link_events
        link_events.ingress_ports = self.ports
        for port in self.ports:
            host_name, link_end = self.host_names[port.number], self._link_ends[port.number]
            link_events.egresses = append(link_events.egresses, HostEgress(link_events, port, f"host {host_name}"))
            self._ingress_lines = append(self._ingress_lines, DelayLine(link_events))
            nic = None if link_end is None else self._context.get_peer_binding(link_end)
            if not isinstance(nic, HostLinkEnd):
                raise ConfigError(f"the host {host_name!r} needs an endpoint with a LinkControl.")
            self._attach_nic(port, nic, buffer_flits)
        self._event_queue.add_process(_NetworkProcess(self))

    @final
    def _attach_nic(self, port: Port, nic: HostLinkEnd, buffer_flits: int) -> None:
        """Connect `nic` to `port`, with enough credits for the round trip so that the connection never throttles."""
        vn_count: int = self.params.num_vns
        flit_time = max(round(FLIT_BITS * 1e12 / float(nic.bandwidth)), 1)
        in_flight_flits = 2 * NIC_DELAY // flit_time + 4
        credit_count = units.count_buffer_flits(nic.input_bits, FLIT_BITS) + in_flight_flits
        port.allocate_row(vn_count)
        nic.port.allocate_row(vn_count)
        port.capacity = NEVER
        port.peer_capacity = credit_count
        port.is_host = True
        port.connect(nic.port, flit_time, NIC_DELAY, NIC_DELAY)
        nic.port.connect(port, flit_time, NIC_DELAY, NIC_DELAY)
        port.open_channels()
        port.send_to_endpoint()
        nic.port.send_to_receiver(self._arrivals)
        nic.routing = self._routing
        nic.address = port.number
        nic.flit_bits = FLIT_BITS
        nic.router_credits = buffer_flits + in_flight_flits
        nic.endpoint_vns = list(range(vn_count))
        self.nic_rates[port.number] = min(float(nic.bandwidth), FLIT_BITS * 1e12) / 8

    @final
    def get_route(self, source: int, destination: int) -> Route:
        """Return the route between two endpoint addresses."""
        route: Route = self.params.loaded.route(self.host_names[source], self.host_names[destination])
        if route.variation is not None or any(fraction != 1.0 for fraction in route.fractions):
            raise ConfigError(
                f"the route from {self.host_names[source]!r} to {self.host_names[destination]!r} has a profile or a "
                "wifi_level. Only `merlinpy flows` and ElastiSim jobs model those, not packets or collectives."
            )
        return route

    @final
    def get_job_hosts(self, job: object) -> list[str]:
        """Return the host name of each endpoint of `job`, or an empty list if it runs on another network."""
        nics = [nic for nic in self._context.run_context.list_components(LinkControl) if nic.job() is job]
        if not nics or not any(port is nics[0].port.peer for port in self.ports):
            return []
        return [self.host_names[nics[0].address_of(endpoint)] for endpoint in range(len(nics))]

    @final
    def process_events(self, until: i64) -> i64:
        while self._arrivals.packets.head is not None:
            self._admit_packet(self._arrivals.packets.pop())
        return self.link_events.run_until(until)

    @final
    def _admit_packet(self, request: Request) -> None:
        if request.has_path():
            raise ConfigError("a packet on a platform takes the platform's route, so it can have no path of its own.")
        source = request.port
        route_key = int((request.network_vn * len(self.ports) + source) * len(self.ports) + request.address)
        route_offset = self._route_offsets.get(route_key, -1)
        if route_offset < 0:
            self._event_queue.now = request.time
            route_offset = self._store_route(source, request.address, request.network_vn)
            self._route_offsets[route_key] = route_offset
        request.assign_path(self._steps, route_offset)
        request.injected = request.time - NIC_DELAY
        request.waypoint = source
        request.stage = request.flits * self.ports[request.address].flit_time
        self._ingress_lines[source].push_packet(request)

    @final
    def _store_route(self, source: i64, destination: i64, vn: i64) -> int:
        """Append the route's channel indices to `_steps` and return their start offset."""
        if len(self._steps) > _MAX_CACHED_STEPS:
            self._steps = vec[i64]()
            self._route_offsets.clear()
        cluster = self._clusters[source]
        is_same_host = self._host_positions[source] == self._host_positions[destination]
        if cluster is not None and cluster is self._clusters[destination] and not is_same_host:
            queues = self._find_cluster_queues(cluster, source, destination)
        else:
            queues = self._find_route_queues(source, destination)
        route_offset, max_bit_time = len(self._steps), 0.0
        vn_count: i64 = self.params.num_vns
        for hop_index in range(len(queues)):
            channel = queues[hop_index].get_channel(hop_index * vn_count + vn)
            self._steps = append(self._steps, channel.channel_index << PORT_BITS)
            max_bit_time = max(max_bit_time, channel.queue.bit_time)
        self._steps = append(self._steps, PATH_END)
        nic_rate = min(self.nic_rates[source], self.nic_rates[destination])
        if 0 < nic_rate * 1.001 * max_bit_time < 1e12 / 8:
            note = "Some NICs' link_bw is below the bandwidth of their routes, and limits their rate."
            self._context.run_context.add_note(note)
        return route_offset

    @final
    def _find_cluster_queues(self, cluster: _ClusterQueues, source: i64, destination: i64) -> list[LinkQueue]:
        """Return the same queues as `_find_route_queues` without calling the interpreter, except for a new link."""
        link_ids: vec[i64] = cluster.find_link_ids(self._host_positions[source], self._host_positions[destination])
        queues = []
        for link_id in link_ids:
            queue = cluster.shared_queues.get(link_id)
            if queue is None:
                link = cluster.links_by_id[link_id]
                queue = self._get_link_queue(link, source * len(self.ports) + destination)
                if link.shared:
                    cluster.shared_queues[link_id] = queue
            queues.append(queue)
        return queues

    @final
    def _find_route_queues(self, source: i64, destination: i64) -> list[LinkQueue]:
        route = self.get_route(source, destination)
        pair_index = int(source * len(self.ports) + destination)
        queues = []
        extra_latency: float = route.latency
        for link in route.hops:
            queues.append(self._get_link_queue(link, pair_index))
            extra_latency -= link.latency
        if extra_latency > 1e-12:  # latency from Vivaldi coordinates, which belongs to no link
            if (None, pair_index) not in self._pair_queues:
                latency = _convert_to_picoseconds(extra_latency)
                self._pair_queues[None, pair_index] = LinkQueue(self.link_events, "the distance", 0.0, latency, NEVER)
            queues.append(self._pair_queues[None, pair_index])
        return queues

    @final
    def _get_link_queue(self, link: Link, pair_index: int) -> LinkQueue:
        queues = self.queues.get(link)
        if queues is None:
            queues = self.queues[link] = []
        elif link.shared:
            return queues[0]
        elif (link, pair_index) in self._pair_queues:
            return self._pair_queues[link, pair_index]
        # In bits: the buffer, and the bandwidth-delay product of a round trip (2 latencies, 8 bits per byte).
        credit_bits = int(min(16 * link.capacity * link.latency + self.params.buffer_size, 1e18))
        latency = _convert_to_picoseconds(link.latency)
        queue = LinkQueue(self.link_events, f"link {link.name}", 1e12 / 8 / link.capacity, latency, credit_bits)
        queues.append(queue)
        if not link.shared:
            self._pair_queues[link, pair_index] = queue
        return queue

    def waiting_for(self) -> str:
        for port in self.ports:
            if port.queued_flits:
                return f"waits for credits from {self.host_names[port.number]!r}, which does not call recv()"
        return ""


def _convert_to_picoseconds(seconds: float) -> int:
    return min(round(seconds * 1e12), units.MAX_TIME)


@final
class PlatformRouting(Routing):
    """The Routing object that NICs reference. A missing route raises an error when a packet first needs it."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.network: Final[PlatformNetwork] = context.parent_arguments["network"]


@final
class _Ingress(LinkReceiver):
    """Collects the packets that the NICs transmit."""

    def __init__(self, event_queue: EventQueue) -> None:
        self.packets: Final = PacketFifo()
        self._event_queue: Final = event_queue

    def receive_packet(self, slot: i64) -> None:
        request = self._event_queue.links.packets.take_request(slot)
        self.packets.push(request)
        self._event_queue.next_events.schedule_wakeup(self._event_queue.queue_index, request.time)


@final
class _NetworkProcess(ClockedProcess):
    def __init__(self, network: PlatformNetwork) -> None:
        self._network: Final = network

    def run(self, until: i64) -> i64:
        return self._network.process_events(until)
