"""The sender of the Ultra Ethernet transport."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.delay_queue import LazyTimer
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.transports.flow import Transport, TransportReceiver
from merlinpy.network.transports.uet.congestion import MAX_WINDOW_FACTOR, Nscc, UetCongestionControl
from merlinpy.network.transports.uet.credits import CreditAccount, CreditGrant
from merlinpy.network.transports.uet.entropy import BUILT_IN_SELECTORS, EntropySelector
from merlinpy.network.transports.uet.fast_recovery import FastRecovery
from merlinpy.network.transports.uet.header import (
    ACK_REQUEST,
    HEADER_BYTES,
    LAST_PACKET,
    NACK,
    PROBE,
    PULL,
    REQUEST_TO_SEND,
)
from merlinpy.network.transports.uet.host_settings import get_credit_pacer, get_host_settings
from merlinpy.network.transports.uet.params import MAX_PATH_COUNT, UetParams
from merlinpy.network.transports.uet.receiver import UetReceiver
from merlinpy.network.transports.uet.scoreboard import OUTSTANDING, Scoreboard

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_RETRANSMISSION_TIMER: Final = 0
_PROBE_TIMER: Final = 1
_MAX_ENTROPY: Final[int] = MAX_PATH_COUNT - 1
_CONSTANT_TIMEOUT_COUNT: Final = 16  # the timeout doubles only after this many in a row without any feedback
_MAX_DOUBLINGS: Final = 12
_FIRST_CREDIT_WAIT_DOUBLINGS: Final = 2
_FIRST_PROBE_RTTS: Final = 3
_PROBE_RETRY_RTTS: Final = 5


@mypyc_attr(allow_interpreted_subclasses=True)
class Uet(Transport):
    """Ultra Ethernet's reliable transport. It sprays packets, and retransmits those that are trimmed or time out."""

    Params: ClassVar[Any] = UetParams
    RELIABLE: ClassVar[bool] = True
    SELECTS_ENTROPY: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        settings = get_host_settings(context, self.flow.source)
        self.control: Final[UetCongestionControl] = context.load_anonymous(
            "congestion_control", UetCongestionControl, params.congestion_control, {}, **settings.window_arguments
        )
        self.selector: Final[EntropySelector] = context.load_anonymous(
            "entropy", EntropySelector, settings.entropy_selector, {}
        )
        self.control._context.parent_arguments = settings.window_arguments  # shared, to save memory
        self._scoreboard: Final = Scoreboard()
        self._mss: Final[i64] = params.mtu - HEADER_BYTES
        self._inverse_mss: Final[float] = 1.0 / float(self._mss)
        self._uses_window: Final[bool] = params.mode != "receiver"
        self._credit: Final[CreditAccount | None] = (
            None if params.mode == "sender" else CreditAccount(int(MAX_WINDOW_FACTOR * settings.bdp))
        )
        self._recovery: Final[FastRecovery | None] = (
            FastRecovery(self._scoreboard, self.control) if params.fast_recovery and self._uses_window else None
        )
        self._unsent_bytes: i64 = 0  # payload that has never been sent
        self._reported_bytes: i64 = 0  # the receiver's total
        self._start_sequence: i64 = -1  # the first packet since the last (re)start, or -1 before the first
        self._is_aborted = False
        self._request_sequence: i64 = -1  # the last packet, while it is owed the ACK that it has requested
        # Until the first congestion signal a connection has learned nothing, so it restarts whenever it has drained.
        # That lets a NIC reuse it for another peer without changing the results.
        self._is_stateless: bool = (
            params.mode == "sender"
            and self._recovery is None
            and type(self) is Uet
            and type(self.control) is Nscc
            and type(self.selector) in BUILT_IN_SELECTORS
        )
        self._rto: Final[i64] = self.flow.events.round_delay(settings.rto)
        self._timer: Final = self.create_timer(_RETRANSMISSION_TIMER)
        self._silent_timeout_count: i64 = 0  # rounds of timeouts since the last feedback
        self._timeout_time: i64 = -1  # when the last of those rounds began
        self._credit_wait_time: i64 = 0  # when the last pull arrived, or was last asked for again
        self._credit_wait_doublings: i64 = _FIRST_CREDIT_WAIT_DOUBLINGS
        self._next_request_time: i64 = 0
        self._probe_timer: Final[LazyTimer | None] = None if self._recovery is None else self.create_timer(_PROBE_TIMER)
        self.ack_count: i64 = 0
        self.nack_count: i64 = 0
        self.pull_count: i64 = 0
        self.request_count: i64 = 0  # requests to send
        self.timeouts: i64 = 0

    @property
    def inferred_loss_count(self) -> int:
        """The number of packets that `fast_recovery` has retransmitted."""
        return 0 if self._recovery is None else self._recovery.lost_count

    def get_framing(self) -> tuple[int, int, int]:
        return self._mss, HEADER_BYTES, HEADER_BYTES

    def create_receiver(self) -> TransportReceiver:
        grant = None
        if self._credit is not None:
            pacer = get_credit_pacer(self._context.run_context, self.params, self.flow.sink, self.control.network_rtt)
            grant = CreditGrant(self.flow, pacer, self._credit.limit)
        return UetReceiver(self.flow, self.params.sack_threshold, grant)

    def suspend_sending(self) -> tuple[Any, ...] | None:
        return () if self._is_stateless and self._is_drained() else None

    # Transmission.

    def write(self, size: i64) -> None:
        if self._start_sequence < 0 or (self._is_stateless and self._is_drained()):
            self._start_sequence = self._scoreboard.next_sequence
            flow_id = self.flow.id
            self.selector.seed = hash_flow(self.params.seed, flow_id >> 32, flow_id, self._event_queue.now)
            self.selector.start()
            self.control.start()
        had_backlog = self._has_backlog()
        self._unsent_bytes += size
        if self._lacks_credit() and not had_backlog:  # no packet has asked for credit for this data
            self._next_request_time = 0
            self._request_credit()
        self.flow.request_send()

    @final
    def _has_backlog(self) -> bool:
        return self._unsent_bytes > 0 or self._scoreboard.lost_bytes > 0

    @final
    def _is_drained(self) -> bool:
        return self._unsent_bytes == 0 and self._scoreboard.first_sequence == self._scoreboard.next_sequence

    @final
    def _lacks_credit(self) -> bool:
        return self._credit is not None and self._credit.balance <= 0

    @final
    def _get_next_size(self) -> i64:
        """Return the size of the next packet with its header, or 0 if there is none."""
        if self._scoreboard.lost_bytes:
            return self._scoreboard.get_size(self._scoreboard.find_first_lost())
        return min(self._unsent_bytes, self._mss) + HEADER_BYTES if self._unsent_bytes else i64(0)

    @final
    def _may_send(self, size: i64) -> bool:
        if self._lacks_credit():
            return False
        if not self._uses_window or float(self._scoreboard.flight_bytes + size) <= self.control.window:
            return True
        if self._scoreboard.flight_bytes <= 0:  # a subclass's window may be smaller than a packet
            return True
        if self._request_sequence < 0 and not self.flow.closed:  # the receiver may hold back its ACK until a timeout
            return True
        return self._recovery is not None and self._recovery.is_recovering and self._scoreboard.lost_bytes > 0

    @final
    def _refill_backlog(self) -> None:
        """Ask the application for enough data to fill the next packet, and to request credit for those after it."""
        limit = self._mss if self._credit is None else max(self._credit.limit, self._mss)
        previous_bytes: i64 = -1
        while previous_bytes < self._unsent_bytes <= limit:
            previous_bytes = self._unsent_bytes
            self.flow.refill()

    def send_next(self) -> None:
        if self._is_aborted:
            return
        if not self.flow.closed:
            self._refill_backlog()
        size = self._get_next_size()
        if size == 0:
            self._finish_if_complete()
        elif self._may_send(size):
            self._send_data(size)

    @final
    def _send_data(self, size: i64) -> None:
        scoreboard, flow, now = self._scoreboard, self.flow, self._event_queue.now
        frame = flow.packet(size)
        frame.header_size = HEADER_BYTES
        frame.ecn_capable = frame.is_trimmable = True
        frame.cumulative_sequence = self._start_sequence
        frame.entropy = self._select_entropy()
        if scoreboard.lost_bytes:
            frame.sequence = scoreboard.find_first_lost()
            frame.is_resent = True
        else:
            frame.sequence = scoreboard.next_sequence
            self._unsent_bytes -= size - HEADER_BYTES
        scoreboard.record_transmission(frame.sequence, size, frame.entropy, now)
        if self._credit is not None:
            self._credit.balance -= size
            frame.byte_count = self._compute_pull_target(self._credit)
        is_window_full = self._uses_window and float(scoreboard.flight_bytes + size) >= self.control.window
        self._request_sequence = -1
        if frame.is_resent or self._unsent_bytes == 0 or is_window_full or self._lacks_credit():
            frame.flags = ACK_REQUEST
            self._request_sequence = frame.sequence
            if self._unsent_bytes == 0 and flow.closed and not frame.is_resent:
                frame.flags |= LAST_PACKET
        if self._timer.expiration_time > now + self._rto:
            self._timer.set_time(now + self._rto)
        flow.send(frame)

    @final
    def _select_entropy(self) -> i64:
        entropy = self.selector.select_entropy(self.control.window * self._inverse_mss)
        if entropy < 0 or entropy > _MAX_ENTROPY:
            raise _make_entropy_error(entropy)
        return entropy

    @final
    def _compute_pull_target(self, credit: CreditAccount) -> i64:
        mtu, arbiter = self._mss + HEADER_BYTES, self.flow.source.arbiter
        header_bytes = (self._unsent_bytes + self._mss - 1) // self._mss * HEADER_BYTES
        backlog_bytes = self._unsent_bytes + header_bytes + self._scoreboard.lost_bytes
        if self._uses_window:
            backlog_bytes = min(backlog_bytes, i64(int(min(self.control.window, 1e18))) + mtu)
        flow_count = i64(1) if arbiter is None else arbiter.source_count
        return credit.compute_target(backlog_bytes, mtu if self._unsent_bytes else i64(0), flow_count)

    @final
    def _create_control(self, flags: i64, sequence: i64) -> Frame:
        frame = self.flow.packet(HEADER_BYTES)
        frame.header_size = HEADER_BYTES
        frame.is_control = True
        frame.flags = flags
        frame.sequence = sequence
        frame.entropy = self._select_entropy()
        return frame

    @final
    def _send_request(self) -> None:
        """Ask the receiver for an ACK and for credit, at most once per round trip."""
        now = self._event_queue.now
        if now >= self._next_request_time:
            self._next_request_time = now + self.control.network_rtt
            self.request_count += 1
            frame = self._create_control(REQUEST_TO_SEND, -1)
            if self._credit is not None:
                frame.byte_count = self._compute_pull_target(self._credit)
            self.flow.send(frame)

    @final
    def _request_credit(self) -> None:
        now = self._credit_wait_time = self._event_queue.now
        self._send_request()
        if self._timer.expiration_time == NEVER:
            self._timer.set_time(now + self._rto)

    @final
    def _resume_sending(self) -> None:
        size = self._get_next_size()
        if self._may_send(size) if size else not self.flow.closed:
            self.flow.request_send()

    @final
    def _finish_if_complete(self) -> None:
        if self._is_drained():
            self._timer.cancel()
            if self._probe_timer is not None:
                self._probe_timer.cancel()
            if self.flow.closed:
                self._scoreboard.release_ring()
                self.flow.finish()

    # Feedback.

    def receive_feedback(self, frame: Frame) -> None:
        if self._is_aborted:
            return
        if self._silent_timeout_count:
            self._silent_timeout_count = 0
            if self._timer.expiration_time != NEVER:  # the timeout may have been doubled
                self._timer.set_time(self._event_queue.now)
        if self._credit is not None:
            self._credit.end_speculation()
        if frame.sequence == self._request_sequence and not frame.flags & (PULL | PROBE):
            self._request_sequence = -1
        if frame.flags & NACK:
            self._handle_nack(frame)
        elif frame.flags & PULL:
            self._handle_pull(frame)
        else:
            self._handle_ack(frame)
        self._resume_sending()

    @final
    def _handle_ack(self, ack: Frame) -> None:
        scoreboard, control, sequence, is_marked = self._scoreboard, self.control, ack.sequence, ack.has_ecn_flag
        self.ack_count += 1
        byte_count = max(ack.byte_count - self._reported_bytes, i64(0))
        self._reported_bytes += byte_count
        scoreboard.flight_bytes -= byte_count
        delay: i64 = -1
        if ack.flags & PROBE:
            if self._recovery is not None and sequence == self._recovery.probe_number:
                delay = max(self._event_queue.now - self._recovery.probe_time - control.base_rtt, i64(0))
        elif scoreboard.get_state(sequence) == OUTSTANDING and (
            scoreboard.get_transmission_count(sequence) == 1 + i64(ack.is_resent)  # else the sample is ambiguous
        ):
            rtt = self._event_queue.now - scoreboard.get_send_time(sequence)
            control.update_base_rtt(rtt)
            delay = rtt - control.base_rtt
        if delay >= 0:
            control.add_delay_sample(delay, is_marked)
        else:
            delay = i64(int(control.average_delay))
        scoreboard.acknowledge_packets(ack.cumulative_sequence, ack.sack_base, ack.sack_bitmap)
        self.selector.on_delivery(ack.entropy, is_marked)
        if is_marked:
            self._is_stateless = False
        if self._uses_window:
            control.on_ack(byte_count, delay, is_marked, scoreboard.flight_bytes)
        if self._recovery is not None:
            self._recover_losses(self._recovery, ack, delay)
        self._finish_if_complete()

    @final
    def _handle_nack(self, nack: Frame) -> None:
        scoreboard, control, sequence = self._scoreboard, self.control, nack.sequence
        self.nack_count += 1
        self._is_stateless = False
        if scoreboard.get_state(sequence) != OUTSTANDING:
            return
        # After a timeout the NACK may be that of an earlier transmission, whose send time is unknown.
        if control.samples_nacks and self.timeouts == 0:
            control.update_base_rtt(self._event_queue.now - scoreboard.get_send_time(sequence))
        if self._uses_window:
            is_credited = nack.is_last_hop_trim and self._credit is not None
            control.on_nack(scoreboard.get_size(sequence), is_credited, scoreboard.flight_bytes)
        scoreboard.mark_lost(sequence)
        if nack.is_last_hop_trim:  # every path shares the last hop
            self.selector.on_delivery(nack.entropy, nack.has_ecn_flag)
        else:
            self.selector.on_trim(nack.entropy)

    @final
    def _handle_pull(self, pull: Frame) -> None:
        self.pull_count += 1
        self._credit_wait_time = self._event_queue.now
        self._credit_wait_doublings = _FIRST_CREDIT_WAIT_DOUBLINGS
        if self._credit is not None:
            self._credit.add_grant(pull.byte_count)

    @final
    def _recover_losses(self, recovery: FastRecovery, ack: Frame, delay: i64) -> None:
        control = self.control
        if ack.flags & PROBE and delay < control.target_delay:
            recovery.restart_recovery()
        recovery.detect_losses(ack.transmission_index)
        if self._unsent_bytes:
            self._schedule_probe(_FIRST_PROBE_RTTS * control.base_rtt)
        else:
            self._schedule_probe(control.base_rtt + control.target_delay)

    # Timeouts.

    @final
    def _schedule_probe(self, delay: i64) -> None:
        if self._probe_timer is not None:
            self._probe_timer.set_time(self._event_queue.now + self.flow.events.round_delay(delay))

    def on_timer(self, tag: i64) -> None:
        if self._is_aborted:
            return
        if tag == _RETRANSMISSION_TIMER:
            self._handle_timeouts()
        elif tag == _PROBE_TIMER and self._recovery is not None:
            self._recovery.probe_number += 1
            self._recovery.probe_time = self._event_queue.now
            self._schedule_probe(_PROBE_RETRY_RTTS * self.control.base_rtt << self._count_doublings())
            probe = self._create_control(PROBE, self._recovery.probe_number)
            probe.ecn_capable = True
            self.flow.send(probe)
            probe.is_control = False  # it has priority only at the NIC, since it must measure the data queues

    @final
    def _count_doublings(self) -> i64:
        return min(max(self._silent_timeout_count - _CONSTANT_TIMEOUT_COUNT, i64(0)), i64(_MAX_DOUBLINGS))

    @final
    def _handle_timeouts(self) -> None:
        """Retransmit the packets that have timed out, and set the timer. ACKs never touch it, which saves time."""
        scoreboard, now = self._scoreboard, self._event_queue.now
        while not self._is_aborted:
            sequence = scoreboard.find_oldest_outstanding()
            if sequence < 0:
                self._wait_for_credit()
                return
            send_time = scoreboard.get_send_time(sequence)
            deadline = send_time + _double_timeout(self._rto, self._count_doublings())
            if deadline > now:
                self._timer.set_time(deadline)
                return
            if send_time < self._timeout_time or self._count_silent_timeout():
                self._retransmit_packet(sequence)

    @final
    def _retransmit_packet(self, sequence: i64) -> None:
        scoreboard = self._scoreboard
        size, had_losses = scoreboard.get_size(sequence), scoreboard.lost_bytes > 0
        self.timeouts += 1
        self._is_stateless = False
        self.flow.record_event("timeout", None)
        self.selector.on_timeout(scoreboard.get_entropy(sequence))
        scoreboard.mark_lost(sequence)
        if self._uses_window:
            self.control.on_timeout(size)
        if had_losses and self._credit is not None:
            self._credit.end_speculation()
        self._resume_sending()
        if self._credit is not None if had_losses else not self._may_send(size):
            self._send_request()

    @final
    def _wait_for_credit(self) -> None:
        """With nothing outstanding, ask again at growing intervals, since the last pull may have been lost."""
        if self._credit is None or not self._has_backlog():
            return
        now = self._event_queue.now
        deadline = self._credit_wait_time + _double_timeout(self._rto, self._credit_wait_doublings)
        if deadline <= now and self._lacks_credit():
            if not self._count_silent_timeout():
                return
            self._credit_wait_doublings = min(self._credit_wait_doublings + 1, i64(_MAX_DOUBLINGS))
            self._request_credit()
        self._timer.set_time(max(deadline, now + self._rto))

    @final
    def _count_silent_timeout(self) -> bool:
        """Count a round of timeouts. Abort the connection and return False if there have been too many."""
        self._silent_timeout_count += 1
        self._timeout_time = self._event_queue.now
        self._is_aborted = self.flow.abort_after_timeouts(self._silent_timeout_count, self.params.max_timeouts)
        if self._is_aborted:
            self._timer.cancel()
        return not self._is_aborted


def _double_timeout(timeout: i64, doubling_count: i64) -> i64:
    return min(timeout, i64(NEVER) >> doubling_count) << doubling_count


def _make_entropy_error(entropy: int) -> ConfigError:
    return ConfigError(f"select_entropy returned {entropy}. An entropy lies between 0 and {_MAX_ENTROPY:,}.")
