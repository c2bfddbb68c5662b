"""Carries the messages of ranks as transfers.

As at the packet level, each port of a rank transmits one message at a time, and a send completes when its last byte
has left. The route's queueing delay and latency follow.
"""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue, Event
from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.handler import Handler
from merlinpy.traffic.flow_level.link_sharing import LinkPath, LinkSharing, Transfer, round_time
from merlinpy.traffic.flow_level.rate_control import RateControl
from merlinpy.traffic.messages.message import Message
from merlinpy.traffic.messages.rank import MessageTransport, Rank


@final
class Connection:
    """The way from a port to `target`. With `context` of 0 or more, messages arrive with that context and `src`."""

    def __init__(self, port: SendPort, path: LinkPath, latency: i64, target: Rank, src: i64, context: i64) -> None:
        self.port: Final = port
        self.path: Final = path
        self.latency: Final = latency
        self.target: Final = target
        self.src: Final = src
        self.context: Final = context
        self.rate_control: RateControl | None = None
        self.lone_byte_delay = 0.0  # the queueing delay per byte of a message without other traffic
        self.last_arrival_time: i64 = 0


@final
class _MessageTransfer(Transfer):
    def __init__(self, connection: Connection, message: Message, size: float) -> None:
        super().__init__(connection.path, size)
        self._connection: Final = connection
        self.message: Final = message
        self.next_in_port: _MessageTransfer | None = None

    def start_transmission(self, sharing: LinkSharing) -> None:
        if self._connection.rate_control is not None:
            self._connection.rate_control.add_transfer(self)
        sharing.start_transfer(self)

    def handle_overload(self) -> None:
        if self._connection.rate_control is not None:
            self._connection.rate_control.start_sampling()

    def handle_transmission_end(self, queueing_delay: i64, spraying_delay: i64) -> None:
        connection = self._connection
        port = connection.port
        now = port.arbiter.events.event_queue.now
        delay = queueing_delay + connection.latency
        if queueing_delay and self.message.is_inner_round and connection.rate_control is None:
            # By packets, rings that share a queue drift apart within a few rounds, and then use it during each other's
            # latencies. Fluid rings would stay in lock-step, so the wait for other traffic overlaps with the latency.
            lone_delay = min(round_time(self.size * connection.lone_byte_delay), queueing_delay)
            delay = max(queueing_delay, lone_delay + connection.latency)
        arrival_time = max(now + delay + spraying_delay, connection.last_arrival_time)  # messages stay in order
        connection.last_arrival_time = self.message.tail_time = arrival_time
        port.arbiter.events.add_event(self, arrival_time - now)
        port.release_port()
        port.rank.handle_message_sent(self.message)

    def handle_event(self) -> None:
        connection, message = self._connection, self.message
        if connection.context >= 0:
            message.src = connection.src
            message.context = connection.context
        connection.target.handle_message_arrival(message)


@final
class SendPort:
    """Messages wait in order of their send time, and simultaneous ones in order of priority."""

    def __init__(self, arbiter: PortArbiter, rank: Rank) -> None:
        self.arbiter: Final = arbiter
        self.rank: Final = rank
        self.next_ready: SendPort | None = None
        self._head: _MessageTransfer | None = None
        self._tail: _MessageTransfer | None = None
        self._is_busy = False  # transmitting, or waiting for the arbiter

    def add_transfer(self, transfer: _MessageTransfer) -> None:
        tail = self._tail
        if tail is not None and _has_precedence(transfer.message, tail.message):
            self._insert_transfer(transfer)
            return
        if tail is None:
            self._head = transfer
        else:
            tail.next_in_port = transfer
        self._tail = transfer
        if not self._is_busy:
            self._is_busy = True
            self.arbiter.add_port(self)

    def _insert_transfer(self, transfer: _MessageTransfer) -> None:
        predecessor: _MessageTransfer | None = None
        successor = self._head
        while successor is not None and not _has_precedence(transfer.message, successor.message):
            predecessor = successor
            successor = successor.next_in_port
        transfer.next_in_port = successor
        if predecessor is None:
            self._head = transfer
        else:
            predecessor.next_in_port = transfer

    def pop_transfer(self) -> _MessageTransfer:
        transfer = self._head
        assert transfer is not None
        self._head = transfer.next_in_port
        transfer.next_in_port = None
        if transfer is self._tail:
            self._tail = None
        return transfer

    def release_port(self) -> None:
        if self._head is None:
            self._is_busy = False
        else:
            self.arbiter.add_port(self)


def _has_precedence(message: Message, queued_message: Message) -> bool:
    return message.priority < queued_message.priority and message.sent_at == queued_message.sent_at


@final
class _ArbitrationRequest(Handler):
    def __init__(self, events: DelayBucketQueue, arbitration: Event) -> None:
        self._events: Final = events
        self._arbitration: Final = arbitration
        self.is_pending = False

    def invoke_callback(self, value: i64) -> bool:
        if not self.is_pending:
            self.is_pending = True
            self._events.add_event(self._arbitration, 0)
        return True


@final
class PortArbiter(Event):
    """Starts the transfers of free ports, and then updates the rates, after all other events of a picosecond."""

    def __init__(self, event_queue: EventQueue) -> None:
        super().__init__()
        self.events: Final = DelayBucketQueue(event_queue)
        self._request: Final = _ArbitrationRequest(self.events, self)
        self.sharing: Final = LinkSharing(self.events, self._request)
        self._ready_head: SendPort | None = None
        self._ready_tail: SendPort | None = None
        self.events.set_tie_order([self])

    def add_port(self, port: SendPort) -> None:
        if self._ready_tail is None:
            self._ready_head = port
        else:
            self._ready_tail.next_ready = port
        self._ready_tail = port
        self._request.invoke_callback(0)

    def handle_event(self) -> None:
        self._request.is_pending = False
        self._ready_tail = None
        while (port := self._ready_head) is not None:
            self._ready_head = port.next_ready
            port.next_ready = None
            port.pop_transfer().start_transmission(self.sharing)
        self.sharing.update_rates()


@final
class FlowTransport(MessageTransport):
    """One rank's connections. `connect(context, dest)` creates one; the context is 0 unless `is_by_context`."""

    def __init__(
        self, connect: Callable[[int, int], Connection], is_by_context: bool, packet_bits: i64, header_bits: i64
    ) -> None:
        self._connect: Final = connect
        self._is_by_context: Final = is_by_context
        self._packet_bits: Final = packet_bits
        self._header_bits: Final = header_bits
        self._connections: Final[dict[int, dict[int, Connection]]] = {}  # by context, then by dest
        self._last_connections: dict[int, Connection] = {}  # those of `_last_context`
        self._last_connection: Connection | None = None
        self._last_context: i64 = -1 << 62
        self._last_dest: i64 = -1

    def transmit_message(self, message: Message) -> None:
        context = message.context if self._is_by_context else i64(0)
        connection = self._last_connection
        if connection is None or message.dest != self._last_dest or context != self._last_context:
            connection = self._get_connection(context, message.dest)
        bits = message.bits
        if self._header_bits:
            bits += (max(bits - 1, i64(0)) // self._packet_bits + 1) * self._header_bits
        connection.port.add_transfer(_MessageTransfer(connection, message, float(bits) / 8.0))

    def _get_connection(self, context: i64, dest: i64) -> Connection:
        if context != self._last_context:
            self._last_connections = self._connections.setdefault(context, {})
        connection = self._last_connections.get(dest)
        if connection is None:
            connection = self._last_connections[dest] = self._connect(context, dest)
        self._last_connection = connection
        self._last_context = context
        self._last_dest = dest
        return connection
