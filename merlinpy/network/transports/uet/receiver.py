"""The receiver of the Ultra Ethernet transport."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.transports.flow import Flow, TransportReceiver
from merlinpy.network.transports.uet.credits import CreditGrant
from merlinpy.network.transports.uet.header import ACK_REQUEST, HEADER_BYTES, LAST_PACKET, NACK, PROBE, SACK_BITS

_INITIAL_RING_SIZE: Final = 64


@mypyc_attr(allow_interpreted_subclasses=True)
class UetReceiver(TransportReceiver):
    """Accepts packets in any order and delivers them in order. It coalesces ACKs, and has no timer."""

    def __init__(self, flow: Flow, sack_threshold: i64, grant: CreditGrant | None) -> None:
        super().__init__(flow)
        self._grant: Final = grant  # None without receiver credits
        self._sack_threshold: Final = sack_threshold
        self._expected_sequence: i64 = 0
        self._highest_sequence: i64 = -1
        self._start_sequence: i64 = -1
        self._received_bytes: i64 = 0  # of distinct packets, with headers
        self._unacknowledged_bytes: i64 = 0
        self._is_ack_requested = False  # an ACK is due when the last hole closes
        self._has_last_packet = False
        self._held_count: i64 = 0
        self._held_frames = vec[Frame | None]()  # a ring of the packets after the expected one, by sequence number

    def receive(self, frame: Frame) -> None:
        if frame.flags & PROBE:
            self._send_ack(frame, False)
            return
        grant = self._grant
        if grant is not None:
            if grant.pacer.rate_control is not None:
                grant.pacer.rate_control.record_frame(frame, self.flow.events.event_queue.now)
            grant.update_target(frame.byte_count, frame.is_control)
        if not frame.is_control:
            self._receive_data(frame)
        elif frame.is_trimmed and not self._has_received(frame.sequence):
            nack = self._create_feedback(frame)
            nack.flags = NACK
            nack.is_last_hop_trim = frame.is_last_hop_trim
            self.flow.send(nack)
        else:
            self._send_ack(frame, False)

    @final
    def _has_received(self, sequence: i64) -> bool:
        if sequence < self._expected_sequence:
            return True
        index = sequence & (len(self._held_frames) - 1)
        return sequence <= self._highest_sequence and self._held_frames[index] is not None

    @final
    def _receive_data(self, frame: Frame) -> None:
        sequence = frame.sequence
        if self._has_received(sequence):
            self._unacknowledged_bytes = 0
            self._send_ack(frame, frame.marked)
            return
        self._received_bytes += frame.size
        self._unacknowledged_bytes += frame.size
        is_urgent = frame.marked
        if frame.flags & ACK_REQUEST:
            is_urgent = self._is_ack_requested = True
            self._has_last_packet = self._has_last_packet or frame.flags & LAST_PACKET != 0
        is_ack_due = is_urgent or self._unacknowledged_bytes >= self._sack_threshold
        if frame.cumulative_sequence > self._start_sequence:  # the first packet to arrive
            self._start_sequence = frame.cumulative_sequence
            is_ack_due = True
        if sequence == self._expected_sequence:
            self._deliver_frames(frame)
            if self._is_ack_requested and self._held_count == 0:
                self._is_ack_requested = False
                is_ack_due = True
                if self._has_last_packet:  # a finished flow needs no ring
                    self._held_frames = vec[Frame | None]()
        else:
            self._hold_frame(frame)
        if is_ack_due:
            self._unacknowledged_bytes = 0
            self._send_ack(frame, is_urgent)

    @final
    def _deliver_frames(self, frame: Frame) -> None:
        """Deliver the expected `frame`, and the held ones that follow it without a hole."""
        self._expected_sequence += 1
        self.flow.deliver(frame)
        while self._held_count:
            index = self._expected_sequence & (len(self._held_frames) - 1)
            held_frame = self._held_frames[index]
            if held_frame is None:
                return
            self._held_frames[index] = None
            self._held_count -= 1
            self._expected_sequence += 1
            self.flow.deliver(held_frame)

    @final
    def _hold_frame(self, frame: Frame) -> None:
        while frame.sequence - self._expected_sequence >= len(self._held_frames):
            self._grow_ring()
        index = frame.sequence & (len(self._held_frames) - 1)
        self._held_frames[index] = frame
        self._held_count += 1
        self._highest_sequence = max(self._highest_sequence, frame.sequence)

    @final
    def _grow_ring(self) -> None:
        ring_size = max(2 * len(self._held_frames), i64(_INITIAL_RING_SIZE))
        held_frames = vec[Frame | None]([None] * int(ring_size))
        for frame in self._held_frames:
            if frame is not None:
                held_frames[frame.sequence & (ring_size - 1)] = frame
        self._held_frames = held_frames

    @final
    def _create_feedback(self, frame: Frame) -> Frame:
        feedback = self.flow.feedback(HEADER_BYTES, frame.priority)
        feedback.is_control = True
        feedback.sequence = frame.sequence
        feedback.entropy = frame.entropy
        feedback.has_ecn_flag = frame.marked
        feedback.is_resent = frame.is_resent
        return feedback

    @final
    def _send_ack(self, frame: Frame, starts_at_frame: bool) -> None:
        """Acknowledge `frame`. The SACK bitmap starts at its number if `starts_at_frame`, and otherwise ends there."""
        ack = self._create_feedback(frame)
        ack.flags = frame.flags & PROBE
        ack.cumulative_sequence = self._expected_sequence
        ack.byte_count = self._received_bytes
        ack.transmission_index = self._held_count
        if self._held_count:
            sack_base = frame.sequence if starts_at_frame else frame.sequence - SACK_BITS + 1
            first_sequence = max(sack_base, self._expected_sequence + 1)
            last_sequence = (sack_base if starts_at_frame else first_sequence) + SACK_BITS - 1
            index_mask = len(self._held_frames) - 1
            sack_bitmap: i64 = 0
            for sequence in range(first_sequence, min(last_sequence, self._highest_sequence) + 1):
                index = sequence & index_mask
                sack_bitmap |= i64(self._held_frames[index] is not None) << (sequence - first_sequence)
            ack.sack_base = first_sequence
            ack.sack_bitmap = sack_bitmap
        self.flow.send(ack)
