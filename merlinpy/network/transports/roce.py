"""RoCE's reliable connection: paced packets with headers, and go-back-N or selective recovery."""

from collections import deque
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError, MissingParameterError
from merlinpy.engine.request import NEVER
from merlinpy.engine.units import format_si
from merlinpy.network.ethernet.delay_bounds import get_delay_bounds
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.ethernet.path_timing import PathFinder
from merlinpy.network.transports.flow import Flow, Transport, TransportReceiver
from merlinpy.network.transports.params import RoceParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

ACK: Final = 0  # the `flags` of feedback
NACK: Final = 1
CNP: Final = 2
_NO_ACK_REQUEST: Final = 1  # the `flags` of data that needs no ACK of its own
_PACING_TIMER: Final = 0
_RETRANSMISSION_TIMER: Final = 1
_MIN_TIMEOUT: Final = 1e9  # picoseconds
_MAX_TIMEOUT_DOUBLINGS: Final = 6
MIN_RATE_FRACTION: Final = 0.001


@mypyc_attr(allow_interpreted_subclasses=True)
class RoceReceiver(TransportReceiver):
    """Delivers packets in order, and answers each with the number that it expects. Feedback echoes the `payload`."""

    def __init__(self, flow: Flow, params: Any) -> None:
        super().__init__(flow)
        self._ack_size: Final[i64] = params.ack_size
        self._ack_priority: Final[i64] = flow.priority if params.ack_priority is None else params.ack_priority
        self._nack_interval: Final[i64] = params.nack_interval
        self._is_selective: Final[bool] = params.recovery == "selective"
        self._expected_sequence: i64 = 0
        self._next_nack_time: i64 = 0  # go-back-N reports the same gap again from this time on
        self._out_of_order_frames: Final[dict[int, Frame]] = {}

    def receive(self, frame: Frame) -> None:
        flow, buffered_frames = self.flow, self._out_of_order_frames
        is_early = frame.sequence > self._expected_sequence
        if is_early and self._is_selective:
            buffered_frames[frame.sequence] = frame
        elif is_early:
            now = flow.events.event_queue.now
            if now < self._next_nack_time:
                return
            self._next_nack_time = now + self._nack_interval
        next_frame = frame if frame.sequence == self._expected_sequence else None
        while next_frame is not None:
            self._expected_sequence += 1
            self._next_nack_time = 0
            flow.deliver(next_frame)
            next_frame = buffered_frames.pop(self._expected_sequence, None) if len(buffered_frames) else None
        if frame.flags == _NO_ACK_REQUEST and not is_early:
            return
        ack = flow.feedback(self._ack_size, self._ack_priority)
        ack.is_control = True
        ack.flags = i64(NACK) if is_early else i64(ACK)
        ack.sequence = frame.sequence
        ack.cumulative_sequence = self._expected_sequence
        ack.has_ecn_flag = frame.marked
        ack.payload = frame.payload
        flow.send(ack)


@final
@mypyc_attr(free_list_len=1)
class _Packet:
    """A sent packet that has no cumulative acknowledgement."""

    def __init__(self, sequence: i64, size: i64, now: i64) -> None:
        self.next: _Packet | None = None
        self.sequence: Final = sequence
        self.size: Final = size  # payload bytes
        self.first_send_time: Final = now
        self.is_reported = False  # the receiver has it, according to a selective NACK


@mypyc_attr(allow_interpreted_subclasses=True)
class Roce(Transport):
    """A reliable RDMA connection at a constant rate. A subclass sets `current_rate` (b/s) and `current_window`."""

    Params: ClassVar[Any] = RoceParams
    RELIABLE: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        max_rate = get_max_rate(params, self.flow)
        self.highest_rate: Final[float] = float(max_rate)
        self._initial_rate: Final[float] = float(params.rate or max_rate)
        default_min_rate = min(MIN_RATE_FRACTION * self.highest_rate, self._initial_rate)
        self.lowest_rate: Final[float] = float(params.min_rate or default_min_rate)
        check_rates(self._initial_rate, self.lowest_rate, self.highest_rate)
        self.current_rate: float = self._initial_rate
        self.current_window: float = float(params.window or NEVER)  # limit on the unacknowledged payload, in bytes
        self.next_sequence: i64 = 0  # the number of the next new packet
        self.timeouts: i64 = 0
        self._mtu: Final[i64] = params.mtu
        self._header_size: Final[i64] = params.header_size
        self._ack_interval: Final[i64] = params.ack_interval
        self._min_gap: Final[i64] = max(params.pacing_interval, 1)
        self._is_selective: Final[bool] = params.recovery == "selective"
        self._message_bytes: i64 = 0  # unsent bytes of the current message
        self._later_messages: deque[int] | None = None  # the sizes of the messages behind it
        self._is_refilling = False
        self._flight_bytes: i64 = 0
        self._first_packet: _Packet | None = None
        self._last_packet: _Packet | None = None
        self._resend_packet: _Packet | None = None  # the next to resend, if it precedes `_resend_end`
        self._resend_end: i64 = 0
        self._reported_packet: _Packet | None = None  # the search for the packet of a selective NACK starts here
        self._next_send_time: i64 = 0
        self._timeout: i64 = params.timeout or 0  # 0 until the first transmission, if it is automatic
        self._backoff_count: i64 = 0  # timeouts since the last new acknowledgement
        self._pacing_timer: Final = self.create_timer(_PACING_TIMER)
        self._retransmission_timer: Final = self.create_timer(_RETRANSMISSION_TIMER)

    def on_packet(self, frame: Frame) -> None:
        """Called before a data frame is sent, and before `current_rate` sets the time of the next."""

    def on_ack(self, frame: Frame) -> None:
        """Called for each ACK or NACK. It echoes its data's `sequence`, `payload` and mark (`has_ecn_flag`)."""

    @final
    def get_base_rtt(self) -> int:
        """Return the picoseconds from sending a full packet to the farthest endpoint to its ACK, without queueing."""
        source = self.flow.source
        return PathFinder.get_instance(self._context.run_context).get_max_round_trip(
            source, self._mtu + self._header_size, self.params.ack_size
        )

    def get_framing(self) -> tuple[int, int, int]:
        return self._mtu, self._header_size, self.params.ack_size

    def create_receiver(self) -> TransportReceiver:
        return RoceReceiver(self.flow, self.params)

    def write(self, size: i64) -> None:
        """Queue a message. Messages share no packet, except those that a source writes on demand."""
        if self._is_refilling or self._message_bytes == 0:
            self._message_bytes += size
        elif self._later_messages is None:
            self._later_messages = deque([size])
        else:
            self._later_messages.append(size)
        if not self._is_refilling:
            self.flow.request_send()

    def send_next(self) -> None:
        if self.flow.is_aborted:
            return
        packet = self._find_packet_to_resend()
        size = self._fill_packet() if packet is None else packet.size
        now = self._event_queue.now
        if size == 0:
            self._finish_if_acknowledged()
        elif packet is None and self._flight_bytes and float(self._flight_bytes + size) > self.current_window:
            return
        elif now < self._next_send_time:
            self._pacing_timer.set_time(self._next_send_time)
        elif packet is None:
            self._transmit_packet(self._append_packet(size), False)
        else:
            self._resend_packet = packet.next
            self._transmit_packet(packet, True)

    @final
    def _find_packet_to_resend(self) -> _Packet | None:
        packet = self._resend_packet
        while packet is not None and packet.is_reported:
            packet = packet.next
        self._resend_packet = packet
        return packet if packet is not None and packet.sequence < self._resend_end else None

    @final
    def _fill_packet(self) -> i64:
        """Ask the application for data up to one MTU, and return the payload size of the next new packet."""
        previous_bytes: i64 = -1
        self._is_refilling = True
        while previous_bytes < self._message_bytes < self._mtu and not self._later_messages:
            previous_bytes = self._message_bytes
            self.flow.refill()
        self._is_refilling = False
        return min(self._message_bytes, self._mtu)

    @final
    def _append_packet(self, size: i64) -> _Packet:
        packet = _Packet(self.next_sequence, size, self._event_queue.now)
        self.next_sequence += 1
        self._flight_bytes += size
        self._message_bytes -= size
        if self._message_bytes == 0 and self._later_messages:
            self._message_bytes = self._later_messages.popleft()
        if self._last_packet is None:
            self._first_packet = packet
            self._restart_timer()
        else:
            self._last_packet.next = packet
        self._last_packet = packet
        if self._resend_packet is None:
            self._resend_packet = packet
        return packet

    @final
    def _transmit_packet(self, packet: _Packet, is_resent: bool) -> None:
        flow = self.flow
        frame = flow.packet(packet.size + self._header_size)
        frame.header_size = self._header_size
        frame.sequence = packet.sequence
        frame.created = packet.first_send_time
        frame.is_resent = is_resent
        frame.ecn_capable = True
        self.on_packet(frame)
        if self._ack_interval > 1 and (packet.sequence + 1) % self._ack_interval and not is_resent:
            can_continue = self._message_bytes > 0 and float(self._flight_bytes + self._mtu) <= self.current_window
            frame.flags = i64(_NO_ACK_REQUEST) if can_continue else i64(0)
        if not self.current_rate > 0.0:
            raise ConfigError(f"current_rate must be positive, and is {self.current_rate}.")
        gap = i64(int(min(8e12 * float(frame.size) / self.current_rate + 0.5, 1e18)))
        self._next_send_time = self._event_queue.now + flow.events.round_delay(max(gap, self._min_gap))
        flow.send(frame)

    def receive_feedback(self, frame: Frame) -> None:
        if self.flow.is_aborted:
            return
        self._acknowledge_packets(frame.cumulative_sequence)
        first_packet = self._first_packet
        if frame.flags == NACK and first_packet is not None and frame.sequence > first_packet.sequence:
            if self._is_selective:
                self._mark_reported(first_packet, frame.sequence)
            elif frame.cumulative_sequence == first_packet.sequence:
                self._resend_all()
        self.on_ack(frame)
        if self._message_bytes or self._resend_packet is not None or not self.flow.closed:
            self.flow.request_send()
        self._finish_if_acknowledged()

    @final
    def _acknowledge_packets(self, end_sequence: i64) -> None:
        packet = self._first_packet
        if packet is None or packet.sequence >= end_sequence:
            return
        while packet is not None and packet.sequence < end_sequence:
            self._flight_bytes -= packet.size
            self.flow.acknowledged_bytes += packet.size
            next_packet = packet.next
            packet.next = None
            if self._resend_packet is packet:
                self._resend_packet = next_packet
            packet = next_packet
        self._first_packet = packet
        self._backoff_count = 0
        if packet is None:
            self._last_packet = None
            self._retransmission_timer.cancel()
        else:
            self._restart_timer()

    @final
    def _mark_reported(self, first_packet: _Packet, sequence: i64) -> None:
        """Record that the receiver has packet `sequence`. The packets that are missing before it are resent once."""
        packet = self._reported_packet
        if packet is None or not first_packet.sequence <= packet.sequence <= sequence:
            packet = first_packet
        while packet.sequence < sequence and packet.next is not None:
            packet = packet.next
        packet.is_reported = True
        self._reported_packet = packet
        self._resend_end = max(self._resend_end, sequence)

    @final
    def _resend_all(self) -> None:
        self._resend_packet = self._first_packet
        self._resend_end = self.next_sequence

    @final
    def _finish_if_acknowledged(self) -> None:
        if self._first_packet is None and self._message_bytes == 0 and self.flow.is_closed_by(self._event_queue.now):
            self.flow.finish()

    @final
    def _restart_timer(self) -> None:
        if self._timeout == 0:
            drain_time, _ = get_delay_bounds(self.flow.source.get_switch(), self._mtu + self._header_size)
            self._timeout = i64(int(min(max(2.0 * drain_time, _MIN_TIMEOUT) + 2.0 * self.get_base_rtt(), 1e15)))
        timeout = float(self._timeout) * float(i64(1) << min(self._backoff_count, i64(_MAX_TIMEOUT_DOUBLINGS)))
        delay = self.flow.events.round_delay(i64(int(min(timeout, 1e18))))
        self._retransmission_timer.set_time(self._event_queue.now + delay)

    def on_timer(self, tag: i64) -> None:
        flow = self.flow
        if tag == _RETRANSMISSION_TIMER:
            self.timeouts += 1
            self._backoff_count += 1
            if flow.abort_after_timeouts(self._backoff_count, self.params.max_timeouts):
                return
            self._resend_all()
            self._restart_timer()
        flow.request_send()

    def suspend_sending(self) -> tuple[Any, ...] | None:
        return () if type(self) is Roce and self._is_idle() else None  # a subclass may have more state

    @final
    def _is_idle(self) -> bool:
        return self._first_packet is None and self._message_bytes == 0 and self._next_send_time <= self._event_queue.now


def get_max_rate(params: Any, flow: Flow) -> Fraction:
    """Return `params.max_rate`, or else the bandwidth of the sender's NIC."""
    max_rate: Fraction | None = params.max_rate or flow.source.bandwidth
    if max_rate is None:
        raise MissingParameterError("max_rate must be set, because the NIC has no link_bw.", "max_rate")
    return max_rate


def check_rates(rate: float, min_rate: float, max_rate: float) -> None:
    if not min_rate <= rate <= max_rate:
        rate_text, min_text, max_text = [format_si(int(value), "b/s") for value in (rate, min_rate, max_rate)]
        raise ConfigError(f"the rate, {rate_text}, must lie between min_rate and max_rate, {min_text} and {max_text}.")
