"""The Ethernet NIC: the interface of any job, over a transport that the user selects."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import _DelayedCall
from merlinpy.engine.errors import ConfigError, MissingParameterError
from merlinpy.engine.event_queue import ARRIVAL, Timer
from merlinpy.engine.handler import Handler, wrap_handler
from merlinpy.engine.registry import resolve_class
from merlinpy.engine.request import PacketFifo, Request
from merlinpy.engine.statistics import Accumulator, Statistic
from merlinpy.network.ethernet.frame import PRIORITY_COUNT, Frame
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.routes import enable_routing
from merlinpy.network.ethernet.switch import Host
from merlinpy.network.ethernet.windows import EndpointCoupling, assign_event_queues
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.interface import Interface, NotifyHandler
from merlinpy.network.nics.meter import DemandMeter
from merlinpy.network.router.drops import NOTIFICATION_DELAY
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.transports.flow import Flow, Transport
from merlinpy.network.transports.params import EthernetNicParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_PACKET_BITS: Final = 8 * 10**9
_MIN_CONNECTION_COUNT: Final = 16  # a NIC with more connections reuses idle ones
_REUSE_ATTEMPT_COUNT: Final = 4  # connections that are tested for reuse before a new one is created


@mypyc_attr(allow_interpreted_subclasses=True)
class EthernetNic(Interface):
    """An endpoint's link to an EthernetSwitch, with one connection per peer and virtual network in use.

    The receive buffer is unlimited, so a slow receiver causes no backpressure.
    """

    Params: ClassVar[Any] = EthernetNicParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "packet_latency": Statistic("ns", "Time of each received packet from `send` to its arrival."),
        "send_bit_count": Statistic("bits", "Size of each packet sent."),
    }

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        job_id = params.job_id if params.use_nid_remap else None
        shared_key = (Host, job_id, context.get_network_id("rtr_port"))
        create_address_map = partial(JobAddressMap, params.job_id, shared_key)
        self._address_map: Final[JobAddressMap] = context.run_context.get_shared(shared_key, create_address_map)
        self._nics: Final[dict[int, EthernetNic]] = context.run_context.get_shared((EthernetNic, shared_key), dict)
        self.host: Final = Host(EthernetNetwork.get_instance(context), context.name, params.link_bw)
        self.port: Final = self.host.port_view
        self.address: i64 = -1
        self._priorities: Final = vec[i64](params.priorities or [vn % PRIORITY_COUNT for vn in range(self.num_vns)])
        if len(self._priorities) != self.num_vns:
            raise ConfigError(f"priorities has {len(self._priorities)} entries, and the job uses {self.num_vns} VN(s).")
        self._send_buffer_size: Final[i64] = params.output_buf_size
        self._unsent_bytes: Final = vec[i64]([0] * int(self.num_vns))
        self._receive_queues: Final = vec[PacketFifo]([PacketFifo() for _ in range(self.num_vns)])
        self._connections: Final[dict[int, Connection]] = {}
        self._reuse_queue: Final[deque[Connection]] = deque()  # values of `_connections`, least recently tested first
        self._suspended_states: Final[dict[int, tuple[Any, ...]]] = {}  # transport states, keyed like `_connections`
        self._on_receive: Handler | None = None
        self._on_send: Handler | None = None
        self._on_loss: Callable[[Request], object] | None = None
        self._latency: Final[Accumulator] = self.statistic("packet_latency")
        self._sent_bits: Final[Accumulator] = self.statistic("send_bit_count")
        if context.bind_port("rtr_port", self.host) is None:
            raise ConfigError("the port 'rtr_port' must be linked to an EthernetSwitch.")

    @property
    def meter(self) -> DemandMeter | None:
        """The demand meter, if a controller measures this network."""
        return self.host.meter

    @meter.setter
    def meter(self, meter: DemandMeter | None) -> None:
        self.host.meter = meter

    def _open_ports(self) -> None:
        host = self.host
        host.get_switch()
        self.address = host.address
        host.endpoint_id = self.params.logical_nid if self.params.use_nid_remap else host.address
        self._address_map.add_endpoint(host.endpoint_id, host.address)
        self._nics[host.endpoint_id] = self

    def _validate_configuration(self) -> None:
        network, run_context = self.host.network, self._context.run_context
        if self.host.uplink is not None:
            self.host.get_first_receiver()
        if network.assign_queues is None:
            network.assign_queues = partial(assign_event_queues, network, run_context, EndpointCoupling.MUTUAL)

    @final
    def get_peer(self, endpoint: i64) -> EthernetNic:
        self._address_map.get_address(endpoint)
        return self._nics[endpoint]

    def send(self, request: Request, vn: i64) -> bool:
        if request.is_in_flight:
            raise ConfigError(f"{request} is already in the network. Make a new Request for each packet.")
        if not self._has_space(vn, request.size_in_bits):
            return False
        connection = self._connections.get(request.dest * self.num_vns + vn)
        if connection is None:
            connection = self._open_connection(request.dest, vn)
        if request.cursor < 0:  # a reused request still has its previous path
            request.assign_path(vec[i64](), 0)
        request.address = connection.sink.address
        request.flits = _count_bytes(request.size_in_bits)
        request.vn = vn
        request.vc = request.network_vn = request.waypoint = request.stage = 0
        request.injected = self._event_queue.now
        request.is_in_flight = True
        self._unsent_bytes[vn] += request.flits
        self._sent_bits.add(request.size_in_bits)
        connection.write_request(request)
        return True

    @final
    def _open_connection(self, endpoint_id: i64, vn: i64) -> Connection:
        peer = self.get_peer(endpoint_id)
        gateway = self.host.network.gateway
        connection = self._pop_idle_connection() if gateway is None else None  # replicas cannot follow a reuse
        if connection is None:
            connection = self._create_connection(peer)
        connection_key = connection.key = endpoint_id * self.num_vns + vn
        self._connections[connection_key] = connection
        self._reuse_queue.append(connection)
        connection.bind_peer(peer, vn, self._priorities[vn])
        if gateway is not None:
            connection.serial_number = len(self._reuse_queue) * self.num_vns + vn
            gateway.register_connection(connection)
        connection.transport.start()
        if suspended_state := self._suspended_states.pop(connection_key, None):
            connection.transport.resume(suspended_state)
        return connection

    @final
    def _create_connection(self, peer: EthernetNic) -> Connection:
        self._require_link()
        enable_routing(self._context)
        connection = Connection(self, peer)
        slot_name = f"transport[{peer.host.endpoint_id}]"
        transport = self._context.load_anonymous(slot_name, Transport, self.params.transport, {}, flow=connection)
        connection.attach_transport(transport, None)
        return connection

    @final
    def create_connection_replica(self, peer: EthernetNic, serial_number: i64) -> Connection:
        """Create a connection of this remote NIC. Its sender is never started."""
        connection, vn = self._create_connection(peer), serial_number % self.num_vns
        connection.bind_peer(peer, vn, self._priorities[vn])
        connection.serial_number = serial_number
        return connection

    @final
    def _pop_idle_connection(self) -> Connection | None:
        """Suspend an idle connection and return it for reuse, so that memory use follows the active peers only."""
        for _attempt in range(i64(_REUSE_ATTEMPT_COUNT)):
            if len(self._reuse_queue) < _MIN_CONNECTION_COUNT:
                break
            connection = self._reuse_queue.popleft()
            suspended_state = connection.transport.suspend_sending() if connection.is_drained() else None
            if suspended_state is not None:
                del self._connections[connection.key]
                if suspended_state:
                    self._suspended_states[connection.key] = suspended_state
                return connection
            if not connection.closed:
                self._reuse_queue.append(connection)
        return None

    @final
    def _require_link(self) -> None:
        if self.host.uplink is None:
            raise MissingParameterError("the EthernetNIC's link_bw must be set, such as to '100Gb/s'.", "link_bw")

    def space_to_send(self, vn: i64, bits: i64) -> bool:
        return self._has_space(vn, bits)

    @final
    def _has_space(self, vn: i64, bits: i64) -> bool:
        """Return whether the send buffer of `vn` has space for `bits`. An empty buffer accepts any size."""
        if bits > _MAX_PACKET_BITS:
            raise ConfigError(f"a packet of {bits // 8:,} B exceeds the limit of 1 GB.")
        unsent_bytes = self._unsent_bytes[self._check_vn(vn)]
        if unsent_bytes == 0 or unsent_bytes + _count_bytes(bits) <= self._send_buffer_size:
            return True
        if self.host.meter is not None:
            self.host.meter.record_blocking(self.address, self._event_queue.now)
        return False

    @final
    def _check_vn(self, vn: i64) -> i64:
        if vn < 0 or vn >= self.num_vns:
            raise ConfigError(f"there is no VN {vn}: the endpoint uses {self.num_vns} VN(s). Raise VIRTUAL_NETWORKS.")
        return vn

    @final
    def _free_send_buffer(self, vn: i64, byte_count: i64) -> None:
        self._unsent_bytes[vn] -= byte_count
        handler = self._on_send
        if handler is not None and not handler.invoke_callback(vn) and self._on_send is handler:
            self._on_send = None

    @final
    def _receive_request(self, request: Request) -> None:
        vn = request.vn
        request.time = self._event_queue.now
        self._latency.add(request.time // 1000 - request.injected // 1000)
        self._receive_queues[vn].push(request)
        handler = self._on_receive
        if handler is not None and not handler.invoke_callback(vn) and self._on_receive is handler:
            self._on_receive = None

    @final
    def _report_loss(self, request: Request) -> None:
        request.is_in_flight = False
        request.cursor = -1
        if self._on_loss is not None:
            self._on_loss(request)

    def recv(self, vn: i64) -> Request | None:
        queue = self._receive_queues[self._check_vn(vn)]
        if queue.head is None:
            return None
        request = queue.pop()
        request.is_in_flight = False
        request.cursor = -1
        return request

    def request_to_receive(self, vn: i64) -> bool:
        return self._receive_queues[self._check_vn(vn)].head is not None

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        self._on_receive = wrap_handler(handler)

    def set_notify_on_send(self, handler: NotifyHandler) -> None:
        self._on_send = wrap_handler(handler)

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        self._on_loss = handler

    def send_untimed(self, request: Request) -> None:
        self._context.run_context.untimed_messages += self._address_map.create_untimed_messages(
            request, self.host.endpoint_id, self._context.component_id
        )

    def recv_untimed(self) -> Request | None:
        return self._address_map.pop_untimed(self.host.endpoint_id)

    def setup(self) -> None:
        self._address_map.discard_untimed(self.host.endpoint_id)

    def endpoint_id(self) -> i64:
        return self.host.endpoint_id

    def address_of(self, endpoint: i64) -> i64:
        return self._address_map.get_address(endpoint)

    def job(self) -> Any:
        return self._address_map

    def bandwidth(self) -> float:
        self._require_link()
        return float(self.host.bandwidth or 0)

    def check_traffic(self, bits: int, destinations: Sequence[int] | None) -> None:
        self._require_link()
        enable_routing(self._context)
        self.check_routes(destinations)

    @final
    def check_routes(self, destinations: Sequence[int] | None) -> None:
        """Raise ConfigError unless the switches' routing leads to these endpoints. None means the whole job."""
        self.host.get_switch().routing.check_routes(self.address, self._address_map.get_addresses(destinations))

    @final
    def create_stream_header(self, endpoint: i64, entropy: i64) -> Request | None:
        """Return the header that a reliable transport's frames to `endpoint` get. None for any other transport."""
        if not resolve_class(self.params.transport).RELIABLE:
            return None
        connection = Connection(self, self.get_peer(endpoint))
        header = Request(endpoint, self.host.endpoint_id)
        header.address = connection.sink.address
        header.injected = connection.id
        header.entropy = entropy
        connection.load_path_tables()
        connection._assign_path(header, False)
        return header


def _count_bytes(bits: i64) -> i64:
    return max((bits + 7) >> 3, i64(1))


@final
class Connection(Flow):
    """Carries a job's requests to one peer: as a byte stream if the transport is reliable, else one per frame."""

    def __init__(self, nic: EthernetNic, peer: EthernetNic) -> None:
        super().__init__(nic.address << 32 | peer.address, 0, nic.host, peer.host)  # the id packs both addresses
        self.key: i64 = -1  # the key in `EthernetNic._connections`
        self._nic: Final = nic
        self._peer = peer
        self._requests: Final = PacketFifo()  # requests not yet delivered (reliable transport) or not yet framed
        self._partial_bytes: i64 = 0  # delivered stream bytes of the first of `_requests`
        self._entropy: i64 = 0  # a stream uses the entropy and explicit path of its latest request
        self._explicit_path: list[int] = []

    def bind_peer(self, peer: EthernetNic, vn: i64, priority: i64) -> None:
        """Make this new or idle connection the one to `peer` on `vn`."""
        self.id = self._nic.address << 32 | peer.address
        self.vn = vn
        self.priority = priority
        self._peer = peer
        self.sink = peer.host
        self._feedback_first_hop = peer.host.get_first_receiver()
        self.load_path_tables()
        self.start_time = self._event_queue.now

    def is_drained(self) -> bool:
        return self._requests.head is None and self.in_flight_count == 0 and not (self.is_scheduled or self.closed)

    def write_request(self, request: Request) -> None:
        self._entropy = request.entropy
        if self.is_reliable and (request.has_explicit_path or self._explicit_path):
            self._explicit_path = request.get_path() if request.has_explicit_path else []
        gateway = self.source.network.gateway
        if gateway is not None and self.is_reliable and self.sink.is_remote:
            gateway.forward_request(self, request)
        else:
            self._requests.push(request)
        self.write_data(request.flits)

    def expect_request(self, request: Request) -> None:
        """Append a request that the remote sender has written to the stream."""
        self._requests.push(request)

    def _attach_header(self, frame: Frame) -> None:
        if not (frame.is_feedback or self.is_reliable):
            frame.header = self._requests.pop()
            return
        if self._explicit_path and not frame.is_feedback:
            self._create_header(frame, self._entropy).set_path(self._explicit_path)
        else:
            self._address_frame(frame, self._entropy)

    def on_departure(self, frame: Frame) -> None:
        if not (frame.is_feedback or frame.is_resent or frame.is_control):
            self._nic._free_send_buffer(self.vn, frame.size - frame.header_size)

    def deliver(self, frame: Frame) -> None:
        super().deliver(frame)
        if not self.is_reliable:
            assert frame.header is not None
            self._peer._receive_request(frame.header)
            return
        self._partial_bytes += frame.size - frame.header_size
        while True:
            head_request = self._requests.head
            if head_request is None or head_request.flits > self._partial_bytes:
                return
            self._partial_bytes -= head_request.flits
            self._peer._receive_request(self._requests.pop())

    def on_drop(self, frame: Frame) -> None:
        super().on_drop(frame)
        if not (self.is_reliable or frame.is_feedback):
            assert frame.header is not None
            self._announce_loss(frame.header)

    def _announce_loss(self, request: Request | None) -> None:
        gateway, time = self.source.network.gateway, self._event_queue.now + NOTIFICATION_DELAY
        if gateway is not None and self.sink.is_remote:
            gateway.forward_loss(self, request, time)
        else:
            self.schedule_loss(request, time)

    def schedule_loss(self, request: Request | None, time: i64) -> None:
        """Report the loss of `request` to the peer at `time`. None means all that are undelivered then."""
        peer, event_queue = self._peer, self._event_queue
        if request is None:
            call = _DelayedCall(self._report_undelivered, ())
        elif peer._on_loss is not None:
            call = _DelayedCall(peer._report_loss, (request,))
        else:
            peer._report_loss(request)
            return
        # The order within the picosecond must not depend on the order of the switches that dropped the requests.
        order = ARRIVAL + (hash_flow(0, self.source.address, self.vn, 0 if request is None else request.injected) >> 1)
        Timer(event_queue, call, peer._context.component_id).set_in_order(time, order)
        event_queue.next_events.schedule_wakeup(event_queue.queue_index, time)

    def _report_undelivered(self) -> None:
        while self._requests.head is not None:
            self._peer._report_loss(self._requests.pop())

    def abort_flow(self, unsent_bytes: i64) -> None:
        """Report the undelivered requests as lost. The next request opens a new connection."""
        super().abort_flow(unsent_bytes)
        del self._nic._connections[self.key]
        self._announce_loss(None)
        self._nic._free_send_buffer(self.vn, unsent_bytes)
