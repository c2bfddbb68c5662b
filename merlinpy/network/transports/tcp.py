"""TCP without handshake: NewReno's recovery (RFC 5681 and 6582) or SACK, RFC 6298's timer and RFC 3168's ECN."""

import heapq
from collections import deque
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.delay_bounds import get_delay_bounds
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.transports.congestion import Ack, CongestionControl
from merlinpy.network.transports.flow import Flow, Transport, TransportReceiver
from merlinpy.network.transports.params import TcpParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_DUPLICATE_ACK_THRESHOLD: Final = 3
_RFC_RTO: Final = 1e12  # picoseconds: the initial and the minimum RTO of RFC 6298
_DATA_CENTRE_MIN_RTO: Final = 1e9
_RETRANSMISSION_TIMER: Final = 0
_PACING_TIMER: Final = 1


@final
class TcpReceiver(TransportReceiver):
    """Delivers the byte stream in order, and answers every segment with a cumulative acknowledgement."""

    def __init__(self, flow: Flow, ack_size: i64) -> None:
        super().__init__(flow)
        self._ack_size: Final = ack_size
        self._expected_sequence: i64 = 0
        self._out_of_order_frames: Final[dict[int, Frame]] = {}
        self._is_echoing_ecn = False

    def receive(self, frame: Frame) -> None:
        flow, buffered_frames = self.flow, self._out_of_order_frames
        self._is_echoing_ecn = frame.marked or (self._is_echoing_ecn and not frame.has_ecn_flag)
        if frame.sequence > self._expected_sequence:
            buffered_frames[frame.sequence] = frame
        next_frame = frame if frame.sequence == self._expected_sequence else None
        while next_frame is not None:
            self._expected_sequence += next_frame.size
            flow.deliver(next_frame)
            next_frame = buffered_frames.pop(self._expected_sequence, None) if len(buffered_frames) else None
        ack = flow.feedback(self._ack_size, frame.priority)
        ack.sequence = self._expected_sequence
        ack.has_ecn_flag = self._is_echoing_ecn
        ack.flags = i64(frame.marked)
        ack.sack_base = frame.sequence
        ack.transmission_index = frame.transmission_index
        ack.is_resent = frame.is_resent  # so that a spurious retransmission does not count as a duplicate ACK
        flow.send(ack)


@final
@mypyc_attr(free_list_len=1)
class _Segment:
    """A sent and unacknowledged segment. A retransmission has the same `start` and `size`."""

    def __init__(self, start: i64, size: i64, now: i64) -> None:
        self.next: _Segment | None = None
        self.start: Final = start
        self.size: Final = size
        self.first_send_time: Final = now
        self.is_resent = False
        self.is_sacked = False
        self.is_lost = False  # by the scoreboard, and not yet resent
        # The sender's state at the last transmission, for delivery rate estimation.
        self.is_app_limited = False
        self.transmission_index: i64 = 0
        self.send_time: i64 = now
        self.delivered_bytes: i64 = 0
        self.delivery_time: i64 = 0
        self.interval_start: i64 = 0


@final
class _Scoreboard:
    """RFC 6675's state. A transmission is lost once three later ones have been acknowledged."""

    def __init__(self) -> None:
        self.pipe_bytes: i64 = 0  # neither acknowledged nor lost
        self.segments: Final[dict[int, _Segment]] = {}  # the unacknowledged ones, by `start`
        self._transmissions: Final[deque[tuple[int, _Segment]]] = deque()  # in order, with their transmission indices
        self._lost_segments: Final[deque[_Segment]] = deque()
        self._highest_indices: Final = [-1] * _DUPLICATE_ACK_THRESHOLD  # a heap of acknowledged transmissions

    def record_transmission(self, segment: _Segment) -> None:
        segment.is_lost = False
        self.pipe_bytes += segment.size
        self.segments[segment.start] = segment
        self._transmissions.append((segment.transmission_index, segment))

    def record_delivery(self, segment: _Segment) -> None:
        if not segment.is_sacked:
            segment.is_sacked = True
            self.pipe_bytes -= 0 if segment.is_lost else segment.size
            del self.segments[segment.start]

    def process_ack(self, frame: Frame) -> bool:
        """Record the segment that caused the acknowledgement `frame`, and return whether that reveals a loss."""
        segment = self.segments.get(frame.sack_base)
        if segment is not None:
            self.record_delivery(segment)
        heapq.heappushpop(self._highest_indices, frame.transmission_index)
        return self.mark_lost(self._highest_indices[0])

    def mark_lost(self, end_index: int) -> bool:
        """Mark the unacknowledged transmissions below `end_index` as lost, and return whether there was one."""
        has_loss = False
        while self._transmissions and self._transmissions[0][0] < end_index:
            segment = self._transmissions.popleft()[1]
            if not segment.is_sacked:
                segment.is_lost = has_loss = True
                self.pipe_bytes -= segment.size
                self._lost_segments.append(segment)
        return has_loss

    def peek_lost_segment(self) -> _Segment | None:
        segments = self._lost_segments
        while segments and (segments[0].is_sacked or not segments[0].is_lost):
            segments.popleft()
        return segments[0] if segments else None


@mypyc_attr(allow_interpreted_subclasses=True)
class Tcp(Transport):
    """A reliable stream with NewReno's recovery and a replaceable congestion control."""

    Params: ClassVar[Any] = TcpParams
    RELIABLE: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        if (params.min_rto or 0) > params.max_rto:
            raise ConfigError("min_rto must not be above max_rto.")
        self.control: Final[CongestionControl] = context.load_anonymous(
            "congestion_control", CongestionControl, params.congestion_control, {}, mss=params.mss
        )
        self._mss: Final[i64] = params.mss
        self._uses_ecn: Final[bool] = params.ecn
        self._inflates_window: Final[bool] = type(self.control).INFLATES_WINDOW
        # Sequence numbers, in ascending order.
        self._acked_sequence: i64 = 0
        self._next_sequence: i64 = 0  # a timeout resets this sequence number to `_acked_sequence`
        self.highest_sequence: i64 = 0
        self._written_sequence: i64 = 0
        self._first_segment: _Segment | None = None
        self._last_segment: _Segment | None = None
        self._next_segment: _Segment | None = None  # the segment at `_next_sequence`, if it was sent before
        self.last_segment_size: i64 = 0
        self._last_send_time: i64 = -1
        self._window_limited_sequence: i64 = 0  # `highest_sequence` when the window last blocked data

        self._scoreboard: Final = _Scoreboard() if params.sack else None
        self._duplicate_ack_count: i64 = 0
        self._is_recovering = False
        self._is_retransmission_pending = False  # `_first_segment` is retransmitted next, regardless of the window
        self._has_partial_ack = False
        self._recovery_sequence: i64 = 0  # `highest_sequence` at the last loss
        self._window_inflation: i64 = 0
        self._reduction_sequence: i64 = -1  # `highest_sequence` at the last window reduction
        self._is_cwr_pending = False

        self._rto: i64 = 0  # retransmission timeout in ps; 0 until the first transmission
        self._rtt_variance: float = 0.0
        self._backoff_count: i64 = 0  # timeouts since the last new acknowledgement
        self.rto_doubling_count: i64 = 0  # timeouts since the last RTT sample
        self._max_timeouts: Final[i64] = params.max_timeouts
        self._is_aborted = False
        self._min_rto: float = 0.0
        self._max_rto: Final[float] = float(params.max_rto)
        self._rto_margin: float = 0.0
        self._timer_tick: Final[i64] = self.flow.events.round_delay(params.timer_tick)
        self._deadline: i64 = NEVER
        self._retransmission_timer: Final = self.create_timer(_RETRANSMISSION_TIMER)
        self._pacing_timer: Final = self.create_timer(_PACING_TIMER)
        self._next_send_time: i64 = 0
        self.timeouts: i64 = 0

        self.last_ack: Final = Ack()
        self.last_flight: i64 = 0  # bytes in flight at the last window reduction
        self._delivery_time: i64 = 0
        self._interval_start: i64 = 0
        self._duplicate_acked_bytes: i64 = 0  # delivered according to duplicate ACKs, but not yet acknowledged
        self._round_end_bytes: i64 = 0
        self._app_limited_sequence: i64 = 0

    def get_framing(self) -> tuple[int, int, int]:
        return self._mss, 0, self.params.ack_size

    def create_receiver(self) -> TransportReceiver:
        return TcpReceiver(self.flow, self.params.ack_size)

    def write(self, size: i64) -> None:
        if self._acked_sequence == self._written_sequence and self._last_send_time >= 0:
            self.control.on_idle(self._event_queue.now - self._last_send_time, self._rto)
        self._written_sequence += size
        self.flow.request_send()

    def send_next(self) -> None:
        if self._is_aborted:
            return
        if self._scoreboard is not None:
            self._send_by_scoreboard(self._scoreboard)
            return
        segment = self._next_segment
        if self._is_retransmission_pending:
            self._is_retransmission_pending = False
            first_segment = self._first_segment
            if first_segment is not None and first_segment is not segment:
                first_segment.is_resent = True
                self._transmit_segment(first_segment)
                return
        segment_size = self._fill_segment() if segment is None else segment.size
        window_bytes = max(i64(int(min(self.control.window, 1e18))), self._mss) + self._window_inflation
        if segment_size == 0:
            self._app_limited_sequence = self._next_sequence + 1
            self._finish_if_acknowledged()
        elif self._next_sequence + segment_size > self._acked_sequence + window_bytes:
            self._window_limited_sequence = self.highest_sequence
        elif self._event_queue.now < self._next_send_time:
            self._pacing_timer.set_time(self._next_send_time)
        else:
            self._next_sequence += segment_size
            if segment is None:
                segment = self._append_segment(segment_size)
            else:
                self._next_segment = segment.next
                segment.is_resent = True
            self._transmit_segment(segment)

    @final
    def _send_by_scoreboard(self, scoreboard: _Scoreboard) -> None:
        segment = scoreboard.peek_lost_segment()
        segment_size = self._fill_segment() if segment is None else segment.size
        if segment_size == 0:
            self._app_limited_sequence = self._next_sequence + 1
            self._finish_if_acknowledged()
        elif scoreboard.pipe_bytes and float(scoreboard.pipe_bytes + segment_size) > self.control.window:
            self._window_limited_sequence = self.highest_sequence
        elif self._event_queue.now < self._next_send_time:
            self._pacing_timer.set_time(self._next_send_time)
        else:
            if segment is None:
                segment = self._append_segment(segment_size)
                self._next_sequence = self.highest_sequence
            else:
                segment.is_resent = True
            self._transmit_segment(segment)

    @final
    def _fill_segment(self) -> i64:
        """Ask the application for data up to one MSS, and return the size of the next new segment."""
        previous_sequence: i64 = -1
        while previous_sequence < self._written_sequence < self._next_sequence + self._mss:
            previous_sequence = self._written_sequence
            self.flow.refill()
        return min(self._written_sequence - self._next_sequence, self._mss)

    @final
    def _append_segment(self, segment_size: i64) -> _Segment:
        now = self._event_queue.now
        segment = _Segment(self.highest_sequence, segment_size, now)
        self.highest_sequence += segment_size
        self.last_segment_size = segment_size
        if self._last_segment is None:
            self._first_segment = segment
            self._delivery_time = self._interval_start = now
        else:
            self._last_segment.next = segment
        self._last_segment = segment
        return segment

    @final
    def _transmit_segment(self, segment: _Segment) -> None:
        now, flow = self._event_queue.now, self.flow
        segment.send_time = self._last_send_time = now
        segment.delivered_bytes = self.last_ack.delivered_bytes
        segment.delivery_time = self._delivery_time
        segment.interval_start = self._interval_start
        segment.is_app_limited = self._acked_sequence < self._app_limited_sequence
        frame = flow.packet(segment.size)
        frame.sequence = segment.start
        frame.transmission_index = segment.transmission_index = flow.sent_packets + flow.resent_packets
        if self._scoreboard is not None:
            self._scoreboard.record_transmission(segment)
        frame.created = segment.first_send_time
        frame.is_resent = segment.is_resent
        if segment.is_resent:
            self.last_ack.lost_bytes += segment.size
        elif self._uses_ecn:
            frame.ecn_capable = True
            frame.has_ecn_flag = self._is_cwr_pending
            self._is_cwr_pending = False
        pacing_rate = self.control.pacing_rate
        if pacing_rate > 0.0:
            pacing_interval = i64(int(min(8e12 * float(segment.size) / pacing_rate + 0.5, 1e18)))
            self._next_send_time = now + flow.events.round_delay(pacing_interval)
        if self._deadline == NEVER:
            self._restart_timer()
        flow.send(frame)

    @final
    def _finish_if_acknowledged(self) -> None:
        if self._acked_sequence == self._written_sequence and self.flow.is_closed_by(self._event_queue.now):
            self.flow.finish()

    def suspend_sending(self) -> tuple[Any, ...] | None:
        if (
            type(self) is not Tcp
            or self._scoreboard is not None
            or self._acked_sequence < self._written_sequence
            or not self.control.is_initial()
        ):
            return None
        state = (self._rto, self._last_send_time, self.last_ack.smoothed_rtt, self._rtt_variance)
        self.resume((0, -1, 0.0, 0.0))
        return state

    def resume(self, state: tuple[Any, ...]) -> None:
        self._rto, self._last_send_time, self.last_ack.smoothed_rtt, self._rtt_variance = state

    # The retransmission timer.

    def on_timer(self, tag: i64) -> None:
        if tag == _PACING_TIMER:
            self.flow.request_send()
        elif self._deadline <= self._event_queue.now:
            self._handle_timeout()
        elif self._deadline != NEVER:
            self._arm_timer()

    @final
    def _restart_timer(self) -> None:
        if self._rto == 0:
            self._initialise_rto()
        self._deadline = self._event_queue.now + self._rto
        if self._deadline < self._retransmission_timer.expiration_time:
            self._arm_timer()

    @final
    def _initialise_rto(self) -> None:
        """Set the timeouts. By default they are RFC 6298's 1 s, or less where the network's delays are bounded."""
        params = self.params
        drain_time, max_rtt = get_delay_bounds(self.flow.source.get_switch(), self._mss)
        self._min_rto = float(params.min_rto or min(max(2.0 * drain_time, _DATA_CENTRE_MIN_RTO), _RFC_RTO))
        self._rto_margin = self._min_rto if params.rto_margin is None else float(params.rto_margin)
        self._rto = i64(params.initial_rto or self._clamp_rto(min(max_rtt + self._rto_margin, _RFC_RTO)))

    @final
    def _clamp_rto(self, rto: float) -> i64:
        return i64(int(min(max(rto, self._min_rto), self._max_rto)))

    @final
    def _arm_timer(self) -> None:
        """Set the timer to `_deadline`, rounded up to a multiple of `timer_tick` after the flow's start."""
        start_time, tick_duration = self.flow.start_time, self._timer_tick
        self._retransmission_timer.set_time(
            start_time + (self._deadline - start_time + tick_duration - 1) // tick_duration * tick_duration
        )

    @final
    def _handle_timeout(self) -> None:
        self.timeouts += 1
        if self._backoff_count == 0:  # RFC 5681, section 3.1: a repeated timeout leaves ssthresh unchanged
            self.control.on_timeout(self._record_reduction())
        self.flow.record_event("timeout", None)
        self._backoff_count += 1
        self.rto_doubling_count += 1
        self._deadline = NEVER
        if self.flow.abort_after_timeouts(self._backoff_count, self._max_timeouts):
            self._is_aborted = True
            return
        self._rto = i64(int(min(2.0 * float(self._rto), self._max_rto)))
        self._is_recovering = False
        self._recovery_sequence = self.highest_sequence
        self._duplicate_ack_count = self._window_inflation = self._next_send_time = 0
        if self._scoreboard is None:
            self._next_sequence = self._acked_sequence
            self._next_segment = self._first_segment
        else:
            self._scoreboard.mark_lost(NEVER)
        self.flow.request_send()

    # Acknowledgements.

    def receive_feedback(self, frame: Frame) -> None:
        if self._is_aborted:
            return
        if frame.has_ecn_flag and frame.sequence > self._reduction_sequence and not self._is_recovering:
            self.control.on_ecn(self._record_reduction())
            self.flow.record_event("congestion", None)
        first_segment, scoreboard = self._first_segment, self._scoreboard
        self.last_ack.is_marked = frame.flags != 0
        if frame.sequence > self._acked_sequence:
            self._handle_new_ack(frame.sequence)
        elif frame.sequence == self._acked_sequence and first_segment is not None and scoreboard is None:
            if first_segment.is_resent and frame.transmission_index > first_segment.transmission_index:
                self._is_retransmission_pending = True  # a later frame has arrived, so the retransmission was lost
            if not frame.is_resent:
                self._handle_duplicate_ack()
        if scoreboard is not None and scoreboard.process_ack(frame) and self._acked_sequence >= self._recovery_sequence:
            self._enter_recovery()
        self.flow.request_send()
        self._finish_if_acknowledged()

    @final
    def _record_reduction(self) -> i64:
        """Record a window reduction, and return the bytes in flight from which it starts."""
        self._reduction_sequence = self.highest_sequence
        self._is_cwr_pending = True
        # The window bounds the result, which would otherwise include data that has arrived after a sequence gap.
        window_bytes = i64(int(min(self.control.window, 1e18)))
        self.last_flight = min(self.highest_sequence - self._acked_sequence, window_bytes)
        return self.last_flight

    @final
    def _handle_duplicate_ack(self) -> None:
        self._duplicate_ack_count += 1
        if self._duplicate_acked_bytes + self._mss < self.highest_sequence - self._acked_sequence:
            self._duplicate_acked_bytes += self._mss
            self.last_ack.delivered_bytes += self._mss
            self._delivery_time = self._event_queue.now
        if self._is_recovering:
            if self._inflates_window:
                self._window_inflation += self._mss
        elif self._duplicate_ack_count < _DUPLICATE_ACK_THRESHOLD:
            self._window_inflation = self._duplicate_ack_count * self._mss  # limited transmit, RFC 3042
        elif self._duplicate_ack_count == _DUPLICATE_ACK_THRESHOLD and self._acked_sequence >= self._recovery_sequence:
            self._enter_recovery()
            self._window_inflation = _DUPLICATE_ACK_THRESHOLD * self._mss if self._inflates_window else i64(0)
            self._is_retransmission_pending = True

    @final
    def _enter_recovery(self) -> None:
        if self._acked_sequence >= self._reduction_sequence:
            self.control.on_loss(self._record_reduction())
            self.flow.record_event("congestion", None)
        self._is_recovering = True
        self._has_partial_ack = False
        self._recovery_sequence = self.highest_sequence
        self._restart_timer()  # RFC 6298, section 5: the retransmission gets a whole RTO

    @final
    def _handle_new_ack(self, ack_sequence: i64) -> None:
        ack = self.last_ack
        ack.size = ack_sequence - self._acked_sequence
        ack.flight = max(self._next_sequence - ack_sequence, i64(0))
        ack.recovering = self._is_recovering
        ack.is_window_limited = self._acked_sequence < self._window_limited_sequence
        self.flow.acknowledged_bytes = self._acked_sequence = ack_sequence
        self._duplicate_ack_count = 0
        self._backoff_count = 0
        self._is_retransmission_pending = False
        self._sample_acked_segments(ack_sequence)
        if self._next_sequence <= ack_sequence:
            self._next_sequence = ack_sequence
            self._next_segment = self._first_segment
        self.control.on_ack(ack)
        restarts_timer = True
        if not self._is_recovering:
            self._window_inflation = 0
            self.flow.record_event("ack", None)
        elif ack_sequence >= self._recovery_sequence:
            self._is_recovering = False
            self._window_inflation = 0
            self.flow.record_event("recovery_exit", None)
        else:
            # RFC 6582, section 4: only the first partial ACK restarts the timer, so many losses end in slow start.
            restarts_timer = self._scoreboard is not None or not self._has_partial_ack
            self._has_partial_ack = True
            if self._inflates_window:
                self._window_inflation = max(self._window_inflation - ack.size, i64(0)) + self._mss
            self._is_retransmission_pending = True
        if self._first_segment is None:
            self._deadline = NEVER
        elif restarts_timer:
            self._restart_timer()

    @final
    def _sample_acked_segments(self, sequence: i64) -> None:
        """Remove the segments before `sequence`, and sample the RTT and delivery rate from the last one sent."""
        ack, now = self.last_ack, self._event_queue.now
        segment = latest_segment = self._first_segment
        assert latest_segment is not None
        is_ambiguous = False
        while segment is not None and segment.start < sequence:
            is_ambiguous = is_ambiguous or segment.is_resent
            if self._scoreboard is not None:
                self._scoreboard.record_delivery(segment)
            if segment.send_time >= latest_segment.send_time:
                latest_segment = segment
            next_segment = segment.next
            segment.next = None
            segment = next_segment
        self._first_segment = segment
        if segment is None:
            self._last_segment = None
        counted_bytes = min(self._duplicate_acked_bytes, max(ack.size - self._mss, i64(0)))
        self._duplicate_acked_bytes = i64(0) if segment is None else self._duplicate_acked_bytes - counted_bytes
        ack.delivered_bytes += ack.size - counted_bytes
        sample_duration = max(
            now - latest_segment.delivery_time, latest_segment.send_time - latest_segment.interval_start
        )
        interval_bytes = float(ack.delivered_bytes - latest_segment.delivered_bytes)
        ack.rate = 8e12 * interval_bytes / float(sample_duration) if sample_duration and not is_ambiguous else 0.0
        ack.is_app_limited = latest_segment.is_app_limited
        ack.new_round = latest_segment.delivered_bytes >= self._round_end_bytes
        if ack.new_round:
            self._round_end_bytes = ack.delivered_bytes
        self._delivery_time = now
        self._interval_start = latest_segment.send_time
        ack.rtt = i64(-1) if is_ambiguous else now - latest_segment.send_time
        if not is_ambiguous:
            self._update_rto(float(ack.rtt))

    @final
    def _update_rto(self, rtt: float) -> None:
        ack = self.last_ack
        self.rto_doubling_count = 0
        if ack.smoothed_rtt == 0.0:
            ack.smoothed_rtt = rtt
            self._rtt_variance = rtt / 2.0
        else:
            self._rtt_variance += (abs(ack.smoothed_rtt - rtt) - self._rtt_variance) / 4.0
            ack.smoothed_rtt += (rtt - ack.smoothed_rtt) / 8.0
        self._rto = self._clamp_rto(ack.smoothed_rtt + max(self._rto_margin, 4.0 * self._rtt_variance))
