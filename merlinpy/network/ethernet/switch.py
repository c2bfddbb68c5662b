"""The Ethernet switch: store and forward, with a queue at each output."""

from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import Component, is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.port import Port
from merlinpy.engine.statistics import Statistic
from merlinpy.network.ethernet.arbiter import NicArbiter
from merlinpy.network.ethernet.buffers import SwitchBuffers
from merlinpy.network.ethernet.drop_policies import DropPolicy, TailDrop
from merlinpy.network.ethernet.duplex_link import EthernetDuplexLink
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import Frame, FrameReceiver
from merlinpy.network.ethernet.ingress import Forwarder, Ingress
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.observers import DepartureObserver, QueueDepthObserver, StatisticsObserver
from merlinpy.network.ethernet.params import SwitchParams, check_buffer_parameters
from merlinpy.network.ethernet.pause import PauseReceiver
from merlinpy.network.ethernet.pfc_state import PfcEgressState
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.schedulers import FifoScheduler, Scheduler
from merlinpy.network.ethernet.shared_buffer import SharedBuffer
from merlinpy.network.ethernet.transmitter import compute_byte_time
from merlinpy.network.nics.meter import DemandMeter
from merlinpy.network.router.routing_base import Routing

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.engine.graph import LinkAttachment

NOMINAL_FRAME_BYTES: Final = 1500  # converts a capacity in frames to bytes
_WINDOW_BYTES: Final = 100_000.0  # a synchronization window lasts at most the transmission time of this size
NOMINAL_CAPACITY: Final = 1000  # frames that routings and timeouts assume for a port of unlimited capacity


@mypyc_attr(allow_interpreted_subclasses=True)
class Switch(Component):
    """An output-queued switch. The routing in its `topology` slot routes the frames that have no explicit route.

    A port's scheduler and drop policy are created when the port is opened, which happens only if traffic can use it.
    """

    Params: ClassVar[Any] = SwitchParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "send_bit_count": Statistic("bits", "Size of each packet sent, by port."),
        "send_packet_count": Statistic("packets", "Packets sent, by port."),
        "queueing_delay": Statistic("ps", "Queueing delay of each packet, by port."),
        "queue_length": Statistic("packets", "Queue length at each arrival, by port."),
        "dropped_packets": Statistic("packets", "Packets dropped, by port."),
        "marked_packets": Statistic("packets", "Packets marked for ECN, by port."),
    }
    _SHARES_EVENT_QUEUE: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params, event_queue = self.params, self._event_queue
        self.network: Final = EthernetNetwork.get_instance(context)
        events = self.network.events.shared
        events.time_resolution = max(events.time_resolution, i64(params.time_grain))
        self.switch_index: Final = self.network.switch_count
        self.network.switch_count += 1
        self.ports: Final = vec[Port](
            [Port(event_queue.links, event_queue.queue_index, index) for index in range(params.num_ports)]
        )
        self._ends: Final[list[LinkAttachment | None]] = [
            context.bind_port(f"port{port.number}", _SwitchEnd(self, port)) for port in self.ports
        ]
        self.routing: Final[Routing] = context.load_subcomponent(
            "topology",
            Routing,
            ports=self.ports,
            router_id=params.id,
            num_vns=1,
            oql_track_port=True,
            oql_track_remote=False,
        )
        self.forwarder: Final = Forwarder(events, self.routing, len(self.ports))
        self.egresses: Final[list[Egress | None]] = [None] * len(self.ports)
        self._peers: Final[list[Any]] = [None] * len(self.ports)  # a _SwitchEnd or a Host
        check_buffer_parameters(params)
        self._buffers: SwitchBuffers | None = None
        self.buffer_pool: SharedBuffer | None = None
        self.first_rank: Final = self.network.rank_count
        self.network.rank_count += 2 * len(self.ports)
        self._passive_policy: DropPolicy | None = None
        self._reports_departures: Final[bool] = is_overridden(self, Switch, "packet_sent")
        self._byte_time: Final = compute_byte_time(params.link_bw)
        # Tests whether failures have permanently disconnected two switch ids.
        self.is_disconnected: Callable[[int, int], bool] | None = None
        # Bound the window, because the simulator checks for interrupts only between windows.
        context.run_context.scheduler.limit_window(int(min(_WINDOW_BYTES * self._byte_time, 1e18)))
        if is_overridden(self, Switch, "packet_arrived"):
            self.forwarder.on_arrival = self.packet_arrived

    def packet_arrived(self, frame: Frame, port: int) -> None:
        """Called when `frame` arrives on `port`, before it is routed."""

    def packet_sent(self, frame: Frame, port: int) -> None:
        """Called when the transmission of `frame` on `port` ends."""

    @final
    def get_port_counters(self, port: int) -> tuple[int, int, float]:
        """Return the bytes that `port` has sent, the bytes in its queue, and its bandwidth in b/s."""
        egress = self.egresses[port]
        if egress is None:
            raise ConfigError(f"port {port} has no link with a bandwidth.")
        return egress.forwarded_bytes, egress.get_queued_bytes(), 8e12 / egress.byte_time

    @final
    def get_neighbour(self, port: int) -> Switch | None:
        """Return the switch that `port` is linked to, or None."""
        peer = self._peers[port]
        return peer.switch if isinstance(peer, _SwitchEnd) else None

    @final
    def list_hosts(self) -> list[Host]:
        return [peer for peer in self._peers if isinstance(peer, Host)]

    @final
    def list_switch_links(self) -> list[tuple[Egress, Switch]]:
        """Return (output port, peer switch) for each link to another switch."""
        switch_links = []
        for port_index, peer in enumerate(self._peers):
            egress = self.egresses[port_index]
            if egress is not None and isinstance(peer, _SwitchEnd):
                switch_links.append((egress, peer.switch))
        return switch_links

    @final
    def create_duplex_link(self, port: int) -> Any:
        gateway = self.network.gateway
        return self.create_local_duplex_link(port) if gateway is None else gateway.share_duplex_link(self.name, port)

    @final
    def create_local_duplex_link(self, port: int) -> EthernetDuplexLink:
        peer: _SwitchEnd = self._peers[port]
        egress, peer_egress = self.egresses[port], peer.switch.egresses[peer.port.number]
        assert egress is not None and peer_egress is not None
        return EthernetDuplexLink(self.network, [(self.routing, egress), (peer.switch.routing, peer_egress)])

    @final
    def _get_port_bandwidth(self, port_index: i64) -> Fraction:
        port_bandwidths = self.params.port_bw
        bandwidth: Fraction = (
            port_bandwidths.get(port_index, self.params.link_bw) if port_bandwidths else self.params.link_bw
        )
        return bandwidth

    def _negotiate_links(self) -> None:
        network, capacity = self.network, i64(self.params.capacity)
        has_shared_buffer = self.params.shared_buffer is not None
        port_overrides = self.params.port_overrides
        default_bandwidth, latency = self.params.link_bw, i64(self.params.latency)
        for port in self.ports:
            port_index = port.number
            link_end = self._ends[port_index]
            if link_end is None:
                continue
            peer = self._peers[port_index] = self._context.get_peer_binding(link_end)
            if isinstance(peer, _SwitchEnd):
                port.peer = peer.port
                peer_bandwidth = peer.switch._get_port_bandwidth(peer.port.number)
            elif isinstance(peer, Host) and self.routing.get_endpoint_address(port_index) >= 0:
                peer.attach_to_switch(self, port, link_end)
                if peer.bandwidth is None:
                    network.min_endpoint_delay = 0
                    delay = PropagationDelay(network.events, network.counters, latency, peer) if latency else peer
                    self.forwarder.outputs[port_index] = delay
                    continue
                peer_bandwidth = peer.bandwidth
            else:
                raise ConfigError(
                    f"port{port_index} must lead to an EthernetSwitch, or on an endpoint port to an EthernetNIC, "
                    f"and {link_end.link!r} does not. Set the job's network_interface to EthernetNIC()."
                )
            local_bandwidth = self._get_port_bandwidth(port_index)
            bandwidth = local_bandwidth if local_bandwidth is peer_bandwidth else min(local_bandwidth, peer_bandwidth)
            if port_overrides and port_index in port_overrides:
                bandwidth = port_overrides[port_index][0]
            port.delay = link_end.latency + latency
            port.capacity = (capacity if capacity else i64(NOMINAL_CAPACITY)) * NOMINAL_FRAME_BYTES
            egress = Egress(network.events, network.counters, port, i64(0) if has_shared_buffer else capacity)
            egress.queue_index = self.switch_index
            byte_time = self._byte_time if bandwidth is default_bandwidth else compute_byte_time(bandwidth)
            egress.set_bandwidth(bandwidth, byte_time)
            self.egresses[port_index] = self.forwarder.outputs[port_index] = egress
        if has_shared_buffer or self.params.pfc:
            self._buffers = SwitchBuffers(self.params, list(filter(None, self.egresses)))
            self.buffer_pool = self._buffers.pool
        if self._context.run_context.single_process_reason:
            network.use_shared_queue()

    def _validate_configuration(self) -> None:
        if self._context.has_enabled_statistics():
            self.open_ports()

    @final
    def enable_routing(self) -> None:
        """Open all ports and prepare the routing for frames without an explicit route."""
        self.routing.get_vc_counts()
        is_adaptive = self.routing.depends_on_order()
        self.open_ports()
        for egress in self.egresses:
            if egress is not None and is_adaptive:
                egress.add_observer(QueueDepthObserver(self.routing))

    @final
    def open_ports(self) -> None:
        for port_index, link_end in enumerate(self._ends):
            if link_end is not None:
                self.get_output(port_index)

    @final
    def get_output(self, port_index: i64) -> FrameReceiver:
        """Return the receiver of the frames that leave by `port_index`, opening the port if necessary."""
        egress = self.egresses[port_index]
        if egress is not None and not egress.is_open:
            self._open_port(egress, port_index)
        output = self.forwarder.outputs[port_index]
        assert output is not None
        return output

    @final
    def _open_port(self, egress: Egress, port_index: i64) -> None:
        context, peer = self._context, self._peers[port_index]
        if not (egress.port_view.is_host and self.params.plain_host_ports):
            self._load_port_policies(egress, port_index)
        if self._buffers is not None:
            self._buffers.add_port(egress)
        if self._reports_departures:
            egress.add_observer(DepartureObserver(self.packet_sent))
        if context.has_enabled_statistics():
            statistics = [self.statistic(name, f"port{port_index}") for name in Switch.STATISTICS]
            egress.add_observer(StatisticsObserver(statistics))
        if isinstance(peer, Host):
            receiver = self._create_link(port_index, egress.port_view.delay, peer, False)
        else:
            name = "" if peer.switch._buffers is None else f"port{port_index} of {context.name}"
            ingress = peer.switch.create_ingress(peer.port.number, egress, name)
            receiver = self._create_link(port_index, egress.port_view.delay, ingress, False)
        self.network.open_port(egress, receiver)

    @final
    def _create_link(self, port_index: i64, delay: i64, receiver: FrameReceiver, is_pause: bool) -> FrameReceiver:
        """Return the receiver of the data or pause frames that leave by `port_index` for `receiver`."""
        peer = self._peers[port_index]
        if isinstance(peer, Host):
            rank = self.first_rank + 2 * port_index + i64(is_pause)
            return self.network.create_endpoint_link(delay, receiver, self.switch_index, rank, True)
        rank = peer.switch.first_rank + 2 * peer.port.number + i64(is_pause)
        return self.network.create_switch_link(delay, receiver, peer.switch.switch_index, rank)

    @final
    def _load_port_policies(self, egress: Egress, port_index: i64) -> None:
        params, policy = self.params, self._passive_policy
        if params.scheduler is not None:
            scheduler = self._load_port_component("scheduler", Scheduler, egress)
            egress.scheduler = None if type(scheduler) is FifoScheduler else scheduler
        if policy is None and params.drop_policy is not None:
            policy = self._load_port_component("drop_policy", DropPolicy, egress)
        if policy is not None:
            if (queue := policy._create_queue(port_index, egress.initial_byte_time)) is not None:
                egress.set_trimming_queue(queue)
            if policy._is_passive:
                self._passive_policy = policy
            elif type(policy) is not TailDrop:
                egress.policy = policy

    @final
    def _load_port_component(self, slot: str, base: type, egress: Egress) -> Any:
        params, port_index = self.params, egress.port_view.number
        arguments = {"switch": params.id, "port": port_index, "capacity": params.capacity, "owner": self}
        arguments["byte_time"] = egress.byte_time
        return self._context.load_anonymous(f"{slot}[{port_index}]", base, getattr(params, slot), {}, **arguments)

    @final
    def create_ingress(self, port_index: i64, sender: Egress | None, name: str) -> FrameReceiver:
        """Create the ingress on `port_index` for the frames from `sender`, which is `name` in a deadlock report."""
        network, link_end = self.network, self._ends[port_index]
        assert link_end is not None
        if self._buffers is None:
            return Ingress(self.forwarder, port_index)
        ingress = self._buffers.create_ingress(network, self.forwarder, port_index, self.egresses[port_index])
        if sender is not None:
            ingress.sender = sender
            network.pfc_ingresses[sender] = ingress
            network.port_names[sender] = name
            if sender.pfc_state is None:
                sender.pfc_state = PfcEgressState(0, self.buffer_pool is not None)
            pause_link = self._create_link(port_index, link_end.latency, PauseReceiver(sender), True)
            ingress.pause_link = pause_link if link_end.latency else None
        return ingress

    @final
    def find_port(self, switch_id: i64, parallel_link_index: i64) -> i64:
        """Return a port that leads to `switch_id`, or -1. `parallel_link_index` selects among parallel links."""
        port_indices = vec[i64]()
        for port_index in range(len(self.ports)):
            peer = self._peers[port_index]
            if isinstance(peer, _SwitchEnd) and peer.switch.routing.router_id == switch_id:
                port_indices = append(port_indices, port_index)
        return port_indices[parallel_link_index % len(port_indices)] if len(port_indices) else i64(-1)


@final
class _SwitchEnd:
    def __init__(self, switch: Switch, port: Port) -> None:
        self.switch: Final = switch
        self.port: Final = port


@final
class Host(FrameReceiver):
    """The endpoint side of a host link. If `bandwidth` is None, frames pass in both directions without delay."""

    def __init__(self, network: EthernetNetwork, name: str, bandwidth: Fraction | None) -> None:
        super().__init__()
        event_queue = network.events.shared.event_queue
        self._counters: Final = network.counters
        self.is_remote = False  # another process simulates the host
        self.address: i64 = -1
        self.endpoint_id: i64 = -1  # the endpoint's id within its job
        self.entropy_selector: Any = None  # set by an EntropyPlugin
        self.meter: DemandMeter | None = None  # set if a controller measures demand
        self.network: Final = network
        self.name: Final = name
        self.bandwidth = bandwidth
        self.port_view: Final = Port(event_queue.links, event_queue.queue_index, 0)
        self.uplink: Egress | None = None
        self.arbiter: NicArbiter | None = None
        self._switch: Switch | None = None
        self.switch_port: i64 = -1

    def attach_to_switch(self, switch: Switch, port: Port, end: LinkAttachment) -> None:
        assert end.peer is not None
        self._switch = switch
        self.switch_port = port.number
        self.address = switch.routing.get_endpoint_address(port.number)
        port.is_host = True
        port.peer = self.port_view
        self.port_view.peer = port
        self.port_view.delay = end.peer.latency
        if self.bandwidth is not None:
            bandwidth = self.bandwidth = min(self.bandwidth, switch._get_port_bandwidth(port.number))
            uplink = self.uplink = Egress(self.network.events, self._counters, self.port_view, 0)
            uplink.set_bandwidth(bandwidth, compute_byte_time(bandwidth))
            uplink.supplier = self.arbiter = NicArbiter(uplink)
        elif end.latency or end.peer.latency:
            raise ConfigError(f"{self.name} needs a link_bw, because its link has a latency.")

    def get_switch(self) -> Switch:
        if self._switch is None:
            raise ConfigError("an EthernetNIC must be linked to an EthernetSwitch. Set the topology's router to one.")
        return self._switch

    def get_first_receiver(self) -> FrameReceiver:
        """Return the receiver of the frames that a new flow sends from this host."""
        uplink = self.uplink
        if uplink is None:
            return self.get_switch().create_ingress(self.switch_port, None, "")
        if not uplink.is_open:
            switch = self.get_switch()
            ingress = switch.create_ingress(self.switch_port, uplink, self.name)
            rank, delay = switch.first_rank + 2 * self.switch_port, self.port_view.delay
            link = self.network.create_endpoint_link(delay, ingress, switch.switch_index, rank, False)
            self.network.open_port(uplink, link)
        return uplink

    def handle_arrival(self, frame: Frame) -> None:
        self.receive_frame(frame)

    def receive_frame(self, frame: Frame) -> None:
        header = frame.header
        if header is not None and header.address != self.address:
            raise ConfigError(f"routing delivered a packet for endpoint {header.address} to {self.address}.")
        self._counters.delivered_count += 1
        if self._counters.monitor is not None:
            self._counters.monitor.on_delivery(frame)
        frame.listener.on_delivery(frame)
