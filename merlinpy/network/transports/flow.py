"""A flow, and the base classes of the sender and the receiver that carry it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.delay_queue import DelayBucketQueue, LazyTimer
from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.ethernet.arbiter import FrameSource, NicArbiter
from merlinpy.network.ethernet.counters import FrameCounters
from merlinpy.network.ethernet.frame import Frame, FrameQueue, FrameReceiver
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.routes import build_route
from merlinpy.network.ethernet.switch import Host
from merlinpy.network.routing.hashing import hash_flow, hash_packet
from merlinpy.network.routing.paths import Paths
from merlinpy.network.transports.frame_plugins import FramePlugins
from merlinpy.network.transports.params import TransportParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_ENTROPY_SHIFT: Final = 16  # keeps a frame's entropy apart from the low bits of the flow id in the routing hash
_MAX_TIMEOUTS_IF_DISCONNECTED: Final = 3


class Flow(FrameSource):
    """Connects a transport and its receiver to two hosts. A subclass implements the applications at both ends."""

    transport: Transport
    receiver: TransportReceiver

    def __init__(self, flow_id: i64, priority: i64, source: Host, sink: Host) -> None:
        super().__init__(priority)
        self.id = flow_id
        self.events: Final[DelayBucketQueue] = source.network.events.shared
        self._event_queue: Final[EventQueue] = source.network.events.shared.event_queue
        self._network: Final = source.network
        self._counters: Final[FrameCounters] = source.network.counters
        self._route = vec[FrameReceiver]()
        self._first_hop: FrameReceiver = source
        self._arbiter: Final[NicArbiter | None] = source.arbiter  # None if the source has no link
        self._backlog: Final = FrameQueue()  # data frames that the arbiter has not pulled yet
        self._is_polling = False
        self.closed = False  # true once the application has written all its data
        self.is_aborted = False
        self.is_reliable = False
        self.written_bytes: i64 = 0
        self.in_flight_count: i64 = 0  # frames in both directions, including the backlog
        self.last_retire_time: i64 = 0  # switches run in any order within a window, so this may be after `now`
        self.sent_packets: i64 = 0  # the `sent_` counters exclude retransmissions
        self.sent_bytes: i64 = 0
        self.received_packets: i64 = 0  # the `received_` and `total_` counters include duplicates
        self.received_bytes: i64 = 0
        self.total_queueing_delay: float = 0.0
        self.total_delay: float = 0.0
        self.delivered_packets: i64 = 0  # the `delivered_` counters count data that reached the application
        self.delivered_bytes: i64 = 0
        self.acknowledged_bytes: i64 = 0
        self.resent_packets: i64 = 0
        self.resent_bytes: i64 = 0
        self.start_time: i64 = -1
        self.source: Final = source
        self.sink = sink
        self._feedback_route = vec[FrameReceiver]()
        self._feedback_first_hop: FrameReceiver = sink
        self.on_event: Callable[[str, Frame | None], None] | None = None  # receives the calls of `record_event`
        self.vn: i64 = 0
        self._path_table: Paths | None = None  # set for a source-routing NIC
        self._feedback_path_table: Paths | None = None
        self._path_seed: i64 = 0
        self.outgoing_plugins: FramePlugins | None = None
        self.incoming_plugins: FramePlugins | None = None
        self._timers = vec[LazyTimer]()
        # In a distributed run, each process that a frame reaches has a replica of the flow.
        self.serial_number: i64 = 0  # with `id`, identifies the flow in all processes
        self.remote_frame_count: i64 = 0  # the replicas' totals at the last sample
        self.remote_delivered_bytes: i64 = 0
        source.network.flows.append(self)

    @final
    def attach_transport(self, transport: Transport, path: list[int] | None) -> None:
        """Attach `transport` and open the ports of `path`, a list of switch ids. If it is None, switches route."""
        self.transport = transport
        self.receiver = transport.create_receiver()
        self.is_reliable = type(transport).RELIABLE
        if isinstance(transport.params, TransportParams):
            self.jitter_fraction = transport.params.jitter
            self.jitter_seed = transport.params.seed
        self._first_hop = self._get_first_hop(self.source)
        if path is not None:
            self._route = build_route(path, self.source, self.sink, self.id)
        if type(transport).HAS_FEEDBACK:
            self._feedback_first_hop = self._get_first_hop(self.sink)
            if path is not None:
                self._feedback_route = build_route(path[::-1], self.sink, self.source, self.id)

    @final
    def _get_first_hop(self, host: Host) -> FrameReceiver:
        """Return the receiver of the frames from `host`. A path with no port gets an event to avoid recursion."""
        if host.uplink is None and self.source.get_switch() is self.sink.get_switch():
            return PropagationDelay(self._network.events, self._counters, 0, host.get_first_receiver())
        return host.get_first_receiver()

    @final
    def load_path_tables(self) -> None:
        """Use the path tables of the source-routing NICs at both ends, if they have any."""
        routing = self.source.get_switch().routing
        self._path_table = routing.get_nic_path_table(self.source.address)
        self._path_seed = self.vn + i64(getattr(routing.params, "routing_seed", 0))
        self._feedback_path_table = self.sink.get_switch().routing.get_nic_path_table(self.sink.address)

    @final
    def write_data(self, size: i64) -> None:
        self.written_bytes += size
        self.transport.write(size)

    @final
    def has_unsent_data(self) -> bool:
        """Return whether written data has yet to leave the NIC, or to be delivered by a reliable transport."""
        completed_bytes = self.delivered_bytes + self.remote_delivered_bytes if self.is_reliable else self.sent_bytes
        return not self._backlog.is_empty() or (completed_bytes < self.written_bytes and not self.is_aborted)

    @final
    def has_pending_timer(self) -> bool:
        """Return whether the flow's own event or a timer of its transport is scheduled."""
        return self.bucket >= 0 or any(timer.expiration_time != NEVER for timer in self._timers)

    # Methods for transports and receivers.

    @final
    def packet(self, size: i64) -> Frame:
        """Create a data frame of `size` bytes for `send`."""
        return Frame(self, self.id, self.priority, size, self._route, self._event_queue.now)

    @final
    def feedback(self, size: i64, priority: i64) -> Frame:
        """Create a frame of `size` bytes from the sink to the source, for `send`."""
        frame = Frame(self, self.id, priority, size, self._feedback_route, self._event_queue.now)
        frame.is_feedback = True
        return frame

    @final
    def send(self, frame: Frame) -> None:
        """Pass `frame` to the NIC. Feedback and control precede data, which waits for its round-robin turn."""
        self._counters.sent_count += 1
        self.in_flight_count += 1
        if len(frame.route) == 0:
            self._attach_header(frame)
            meter = self.source.meter
            if meter is not None and not frame.is_feedback:
                meter.record_packet(self.source.address, self.sink.address, 8 * frame.size, self._event_queue.now)
        if frame.is_feedback:
            self._feedback_first_hop.receive_frame(frame)
            return
        if frame.is_control:
            self._first_hop.receive_frame(frame)
            return
        if frame.is_resent:
            self.resent_packets += 1
            self.resent_bytes += frame.size - frame.header_size
        else:
            self.sent_packets += 1
            self.sent_bytes += frame.size - frame.header_size
        arbiter = self._arbiter
        if arbiter is None:
            self._first_hop.receive_frame(frame)
        else:
            frame.enqueue_time = self._event_queue.now
            self._backlog.push(frame)
            arbiter.add_source(self)

    @final
    def request_send(self) -> None:
        """Have `transport.send_next` called at each turn of this flow, until a call sends nothing."""
        if self._arbiter is not None:
            self._arbiter.add_source(self)
        elif not self._is_polling:
            self._is_polling = True
            frame_count: i64 = -1
            while frame_count != self.sent_packets + self.resent_packets:
                frame_count = self.sent_packets + self.resent_packets
                self.transport.send_next()
            self._is_polling = False

    def deliver(self, frame: Frame) -> None:
        """Pass the data of `frame` to the application at the sink."""
        self.delivered_packets += 1
        self.delivered_bytes += frame.size - frame.header_size

    def refill(self) -> None:
        """Request more data from the application. An application with data ready calls `transport.write` at once."""

    def is_closed_by(self, time: i64) -> bool:
        """Return whether the application writes no data at or after `time`."""
        return self.closed

    def finish(self) -> None:
        """Report that the sender has completed. The flow finishes once all its data has also been delivered."""

    def abort_flow(self, unsent_bytes: i64) -> None:
        """Report that the sender has aborted the connection, with `unsent_bytes` written but never sent."""
        self.closed = self.is_aborted = True

    @final
    def abort_after_timeouts(self, timeout_count: i64, max_count: i64) -> bool:
        """Abort and return True once `timeout_count` reaches `max_count` (0: never), or 3 for a disconnected peer."""
        is_unreachable = timeout_count >= _MAX_TIMEOUTS_IF_DISCONNECTED and self.is_disconnected()
        if max_count == 0 or not (timeout_count >= max_count or is_unreachable):
            return False
        self._counters.aborted_connection_count += 1
        self.abort_flow(self.written_bytes - self.sent_bytes)
        return True

    @final
    def record_event(self, kind: str, frame: Frame | None) -> None:
        if self.on_event is not None:
            self.on_event(kind, frame)

    @final
    def is_disconnected(self) -> bool:
        """Return whether link failures have permanently disconnected the sink from the source."""
        switch, sink_switch = self.source.get_switch(), self.sink.get_switch()
        is_disconnected = switch.is_disconnected
        return is_disconnected is not None and is_disconnected(switch.routing.router_id, sink_switch.routing.router_id)

    # Methods for the network.

    @final
    def pull_frame(self) -> Frame | None:
        if self._backlog.is_empty():
            self.transport.send_next()
        frame = self._backlog.head
        if frame is None or (
            self.outgoing_plugins is not None and not self._apply_plugins(self.outgoing_plugins, frame)
        ):
            return None
        self._backlog.pop()
        frame.queueing_delay += self._event_queue.now - frame.enqueue_time
        return frame

    @final
    def _apply_plugins(self, plugins: FramePlugins, frame: Frame) -> bool:
        header = frame.header
        assert header is not None
        header.created = frame.created
        header.sequence = frame.sequence
        header.injected = self._event_queue.now
        if plugins.process_outgoing(self, frame):
            return True
        self._attach_header(frame)  # undoes the changes of the plug-ins before the one that rejected the frame
        return False

    def _attach_header(self, frame: Frame) -> None:
        self._address_frame(frame, self.id)

    @final
    def _address_frame(self, frame: Frame, entropy: i64) -> None:
        """Give `frame` what switches route by: an address and a hash if that suffices, and else a header."""
        if self._network.routes_by_hash and self.outgoing_plugins is None and self.incoming_plugins is None:
            source_address, frame.address = self.source.address, self.sink.address
            if frame.is_feedback:
                frame.address = source_address
                source_address = self.sink.address
            frame.flow_hash = hash_packet(source_address, frame.address, entropy ^ frame.entropy << _ENTROPY_SHIFT)
            return
        header = self._create_header(frame, entropy)
        if self.is_reliable or frame.is_feedback:
            self._assign_path(header, frame.is_feedback)

    @final
    def _assign_path(self, header: Request, is_feedback: bool) -> None:
        """Select one of the NIC's current paths by a hash of the entropy, so that equal entropies stay in order."""
        table = self._feedback_path_table if is_feedback else self._path_table
        if table is not None:
            source, sink = (self.sink, self.source) if is_feedback else (self.source, self.sink)
            source_id, sink_id = source.get_switch().routing.router_id, sink.get_switch().routing.router_id
            if source_id != sink_id and table.count_paths(source_id, sink_id):
                quantile = (
                    float(hash_flow(self._path_seed, source.address, sink.address, header.entropy)) / 4294967296.0
                )
                table.assign_path(header, source_id, sink_id, table.choose_path(source_id, sink_id, quantile))

    @final
    def _create_header(self, frame: Frame, entropy: i64) -> Request:
        """Give `frame` the header that routings read. Unless `frame.entropy` varies, ECMP keeps a flow on one path."""
        source, sink = self.source, self.sink
        if frame.is_feedback:
            source = self.sink
            sink = self.source
        header = Request(sink.endpoint_id, source.endpoint_id, 8 * frame.size)
        header.address = sink.address
        header.flits = frame.size
        header.created = self._event_queue.now
        header.entropy = entropy ^ frame.entropy << _ENTROPY_SHIFT
        header.injected = self.id ^ frame.entropy << _ENTROPY_SHIFT
        frame.header = header
        return header

    @final
    def on_delivery(self, frame: Frame) -> None:
        if frame.is_feedback:
            self.transport.receive_feedback(frame)
        elif frame.is_control:
            self.transport.receive(frame)
        elif self.incoming_plugins is None or self.incoming_plugins.process_incoming(frame):
            self.received_packets += 1
            self.received_bytes += frame.size - frame.header_size
            self.total_queueing_delay += float(frame.queueing_delay)
            self.total_delay += float(self._event_queue.now - frame.created)
            self.transport.receive(frame)
        self._retire_frame()

    def on_drop(self, frame: Frame) -> None:
        self._retire_frame()

    def adopt_frame(self) -> None:
        """Count a frame that has entered this process."""
        self.in_flight_count += 1

    @final
    def _retire_frame(self) -> None:
        self.in_flight_count -= 1
        self.last_retire_time = max(self.last_retire_time, self._event_queue.now)
        if self.closed and self.in_flight_count == 0:
            self._on_drained()

    def _on_drained(self) -> None:
        """Called when the flow is closed and none of its frames is in flight."""


@mypyc_attr(allow_interpreted_subclasses=True)
class TransportReceiver:
    """The receiving end of a transport. It communicates with the sender only through the frames of `flow`."""

    def __init__(self, flow: Flow) -> None:
        self.flow: Final = flow

    def receive(self, frame: Frame) -> None:
        """Handle a data frame at the sink."""
        self.flow.deliver(frame)


@mypyc_attr(allow_interpreted_subclasses=True)
class Transport(SubComponent):
    """The sender of one flow, `self.flow`. It also creates the flow's receiver."""

    Params: ClassVar[Any] = TransportParams
    RELIABLE: ClassVar[bool] = False  # the transport carries an ordered byte stream and retransmits lost data
    HAS_FEEDBACK: ClassVar[bool] = True  # the receiver sends frames to the sender
    SELECTS_ENTROPY: ClassVar[bool] = False  # the transport calls an EntropySelector for each frame
    LIMITS_RATE: ClassVar[bool] = True  # a window or a pacing rate limits the sender, even without a link

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.flow: Final[Flow] = context.parent_arguments["flow"]

    def create_receiver(self) -> TransportReceiver:
        return TransportReceiver(self.flow)

    def get_framing(self) -> tuple[int, int, int]:
        """Return the maximum payload (0: one write per packet), the header and the final ACK (0: none), in bytes."""
        return 0, 0, 0

    def start(self) -> None:
        """Called when the flow starts."""

    def write(self, size: i64) -> None:
        """Accept `size` more bytes from the application. If they are its last, `flow.closed` is already true."""
        raise NotImplementedError

    def send_next(self) -> None:
        """Called when the NIC can transmit a frame of this flow: pass one to `flow.send`, or else none."""

    def receive(self, frame: Frame) -> None:
        """Pass a data frame that has reached the sink to the receiver."""
        self.flow.receiver.receive(frame)

    def receive_feedback(self, frame: Frame) -> None:
        """Handle a feedback frame at the source."""

    def suspend_sending(self) -> tuple[Any, ...] | None:
        """Reset this drained transport for another peer, and return the state that `resume` needs, which may be ().

        Return None and change nothing if the transport cannot be reused.
        """
        return None

    def resume(self, state: tuple[Any, ...]) -> None:
        """Restore a non-empty `state` from `suspend`. Called after `start`."""

    def on_timer(self, tag: i64) -> None:
        """Called when the timer that was created with `tag` expires."""

    @final
    def create_timer(self, tag: i64) -> LazyTimer:
        """Create a timer with `set_time(ps)` and `cancel()` that calls `on_timer(tag)`. It is cheaper than `after`."""
        timer = LazyTimer(self.flow.events, _TimerHandler(self), tag)
        self.flow._timers = append(self.flow._timers, timer)
        return timer


@final
class _TimerHandler(Handler):
    def __init__(self, transport: Transport) -> None:
        self._transport: Final = transport

    def invoke_callback(self, value: i64) -> bool:
        self._transport.on_timer(value)
        return True


@mypyc_attr(allow_interpreted_subclasses=True)
class Datagrams(Transport):
    """Sends each packet once, without congestion control. A flow that loses a packet never finishes."""

    HAS_FEEDBACK: ClassVar[bool] = False
    LIMITS_RATE: ClassVar[bool] = False

    def write(self, size: i64) -> None:
        flow = self.flow
        frame = flow.packet(size)
        frame.sequence = flow.sent_packets
        flow.send(frame)
        if flow.closed:
            flow.finish()

    def send_next(self) -> None:
        self.flow.refill()
        if self.flow.closed:
            self.flow.finish()

    def suspend_sending(self) -> tuple[Any, ...] | None:
        return () if type(self) is Datagrams else None  # a subclass may have state
