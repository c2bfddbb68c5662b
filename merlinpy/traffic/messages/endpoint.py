"""An endpoint that segments and reassembles messages."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.event_queue import Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import Request
from merlinpy.network.nics.interface import Interface, Layer
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.traffic.messages.message import Message
from merlinpy.traffic.messages.params import MessageEndpointParams
from merlinpy.traffic.packetizer import Packetizer
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

PORT_SLOT: Final = "ports"  # the slot of the interfaces after the first
# Several packets must fit a buffer for credits to keep a link busy.
_PACKETS_PER_BUFFER: Final = 8
_MAX_PACKET_BITS: Final = 8 * 1024


@final
class _PeerState:
    """Sequence numbers and reassembly state for one peer endpoint."""

    def __init__(self, port: _SendQueue) -> None:
        self.port = port  # the local port that leads to the peer
        self.peer_port_id: i64 = -1  # the id, within the job, of the peer's port
        self.sent_count: i64 = 0
        self.delivered_count: i64 = 0
        self.last_timer_time: i64 = -1  # time of the last delivery that was deferred to a timer
        # Incomplete or out-of-order messages by sequence number.
        self.pending_messages: dict[int, Message] | None = None


@mypyc_attr(allow_interpreted_subclasses=True)
class MessageEndpoint(Source):
    """Sends messages in `transmit_message` order per port, and delivers them in that order per peer.

    A GPU has more ports than `nic`. Its port i has the id `endpoint_id + i * num_peers` within the job.
    """

    Params: ClassVar[Any] = MessageEndpointParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        extra_nics = context.load_subcomponents(PORT_SLOT, Interface, vns=self.nic.num_vns)
        packet_bits, header_bits = self.params.packet_size or 0, self.params.header_size
        self._ports: Final = vec[_SendQueue](
            [_SendQueue(self, nic, Packetizer(nic, packet_bits, header_bits)) for nic in [self.nic, *extra_nics]]
        )
        for nic in extra_nics:
            nic.set_notify_on_receive(_PortArrivalHandler(self, nic))
        self.packetizer: Final = self._ports[0].packetizer
        self._peers: Final[dict[int, _PeerState]] = {}

    def handle_message_sent(self, message: Message) -> None:
        """Called when the NIC has accepted the last packet of `message`."""

    def handle_message_arrival(self, message: Message) -> None:
        """Called when the last bit of `message`, and of every earlier message from its source, has arrived."""

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        for port in self._ports:
            packetizer = port.packetizer
            if packetizer.packet_bits == 0:
                packetizer.packet_bits = _choose_packet_bits(find_link_control(port.nic), packetizer.header_bits)
            port.nic.check_traffic(packetizer.packet_bits + packetizer.header_bits, [])
            port.port_id = port.nic.endpoint_id()

    @final
    def transmit_message(self, message: Message, endpoint: i64) -> None:
        peer_state = self._get_peer(endpoint)
        if peer_state.sent_count == 0:
            self._connect_peer(peer_state, endpoint)
        message.endpoint = peer_state.peer_port_id
        message.sequence = peer_state.sent_count
        message.sent_at = self._event_queue.now
        peer_state.sent_count += 1
        peer_state.port.add_message(message)

    @final
    def _connect_peer(self, peer_state: _PeerState, endpoint: i64) -> None:
        nic, cluster = self.nic, self.params.cluster
        nic.check_traffic(0, [int(endpoint)])
        peer_state.peer_port_id = endpoint
        if cluster is not None:
            port_index, peer_port_index = cluster.select_ports(
                nic.address_of(self.endpoint_id), nic.address_of(endpoint)
            )
            peer_state.port = self._ports[port_index]
            peer_state.peer_port_id += i64(peer_port_index) * self.num_peers

    @final
    def _get_peer(self, endpoint: i64) -> _PeerState:
        peer_state = self._peers.get(endpoint)
        if peer_state is None:
            peer_state = self._peers[endpoint] = _PeerState(self._ports[0])
        return peer_state

    def received(self, request: Request) -> None:
        self._receive_packet(request, self.nic)

    @final
    def _receive_packet(self, request: Request, nic: Interface) -> None:
        message: Message = request.payload
        peer_state = self._get_peer(request.src if request.src < self.num_peers else request.src % self.num_peers)
        payload_bits = request.size_in_bits - self.packetizer.header_bits
        pending_messages = peer_state.pending_messages
        if payload_bits < message.bits or message.sequence != peer_state.delivered_count:
            if pending_messages is None:
                pending_messages = peer_state.pending_messages = {}
            message = pending_messages.setdefault(message.sequence, message)
        message.arrived_bits += payload_bits
        message.tail_time = max(message.tail_time, nic.get_tail_time(request))
        while message.arrived_bits >= message.bits and message.sequence == peer_state.delivered_count:
            peer_state.delivered_count += 1
            self._deliver_message(message, peer_state)
            if not pending_messages:
                return
            pending_messages.pop(message.sequence, None)
            message = pending_messages.get(peer_state.delivered_count, message)

    @final
    def _deliver_message(self, message: Message, peer_state: _PeerState) -> None:
        now = self._event_queue.now
        if message.tail_time <= now and peer_state.last_timer_time < now:
            self.handle_message_arrival(message)
        else:  # timers of equal time run in the order in which they were set
            peer_state.last_timer_time = max(peer_state.last_timer_time, max(message.tail_time, now))
            timer = Timer(self._event_queue, _DeliveryHandler(self, message), self._context.component_id)
            timer.set(peer_state.last_timer_time)

    @final
    def has_incomplete_message(self, endpoint: i64) -> bool:
        """Return whether a message from `endpoint` is partly received or waits for a predecessor."""
        peer_state = self._peers.get(endpoint)
        return peer_state is not None and bool(peer_state.pending_messages)


@final
class _SendQueue(Handler):
    """The messages that wait for one port. The port's interface calls it when there is buffer space."""

    def __init__(self, owner: MessageEndpoint, nic: Interface, packetizer: Packetizer) -> None:
        self._owner: Final = owner
        self.nic: Final = nic
        self.packetizer: Final = packetizer
        self.port_id: i64 = -1
        self._head: Message | None = None
        self._tail: Message | None = None
        self._is_sending = False

    def add_message(self, message: Message) -> None:
        if self._tail is None:
            self._head = message
        else:
            self._tail.next = message
        self._tail = message
        if not self._is_sending and self.invoke_callback(0):
            self.nic.set_notify_on_send(self)

    def invoke_callback(self, value: i64) -> bool:
        """Send until the queue is empty. Return True if blocked on buffer space."""
        self._is_sending = True
        while (message := self._head) is not None:
            if not self.packetizer.send(message.endpoint, self.port_id, message.bits, message, message.sent_at):
                return True
            self._head = message.next
            message.next = None
            if message is self._tail:
                self._tail = None
            self._owner.handle_message_sent(message)
        self._is_sending = False
        return False


@final
class _PortArrivalHandler(Handler):
    def __init__(self, owner: MessageEndpoint, nic: Interface) -> None:
        self._owner: Final = owner
        self._nic: Final = nic

    def invoke_callback(self, value: i64) -> bool:
        request = self._nic.recv(value)
        if request is not None:
            self._owner._receive_packet(request, self._nic)
        return True


@final
class _DeliveryHandler(Handler):
    def __init__(self, owner: MessageEndpoint, message: Message) -> None:
        self._owner: Final = owner
        self._message: Final = message

    def invoke_callback(self, value: i64) -> bool:
        self._owner.handle_message_arrival(self._message)
        return True


def get_bottom_interface(nic: Interface) -> Interface:
    while isinstance(nic, Layer):
        nic = nic.inner
    return nic


def find_link_control(nic: Interface) -> LinkControl | None:
    """Return the LinkControl at the bottom of the interface stack, or None if the bottom is another class."""
    nic = get_bottom_interface(nic)
    return nic if isinstance(nic, LinkControl) else None


def _choose_packet_bits(link_control: LinkControl | None, header_bits: i64) -> i64:
    if link_control is None:
        return _MAX_PACKET_BITS
    flit_bits = link_control.get_flit_bits()
    flit_count = min(link_control.get_max_flits() // _PACKETS_PER_BUFFER, i64(_MAX_PACKET_BITS) // flit_bits)
    return max(flit_count, header_bits // flit_bits + 1) * flit_bits - header_bits
