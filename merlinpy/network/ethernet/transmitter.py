"""The part of an output port that serializes frames onto its link, and counts them."""

import math
from fractions import Fraction
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.port import Port
from merlinpy.network.ethernet.frame import NO_RECEIVER, Frame, FrameReceiver
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.switch_events import LazyPort, NetworkEvents

_MAX_TRANSMISSION_TIME: Final = 1e18  # upper bound in picoseconds, equal to the longest run
_MAX_WHOLE_BYTE_TIME: Final = 1e4  # keeps the transmission time of any frame exact as a float too
_ROUNDING_TOLERANCE: Final = 1.0 - 1e-14  # keeps floating-point error from rounding a whole picosecond up


class Transmitter(LazyPort):
    """Sends one frame at a time to `next_receiver`. `due_time` is the end of the latest transmission.

    `port_view` presents it to routings, controllers and results as a `Port` with one-byte flits, as of the last call
    of `update_port_view`.
    """

    next_receiver: FrameReceiver

    def __init__(self, events: NetworkEvents, port_view: Port) -> None:
        super().__init__()
        # The fields of each transmission come first, to share cache lines.
        self._is_fast_path = True  # FIFO and tail drop or trimming, with no PFC, observer, jitter or failure
        self.is_busy = False
        self.is_failed = False
        self.is_open = False
        self._is_lazy = False  # transmissions end without events
        self._is_posted = False  # `_current_frame` has been counted and passed on already
        self._events: Final = events
        self._event_queue: Final[EventQueue] = events.shared.event_queue
        self._whole_byte_time: i64 = 0  # `byte_time` if transmission times need no rounding, and else 0
        self._last_size: i64 = -1
        self._last_transmission_time: i64 = 0  # picoseconds for a frame of `_last_size` bytes
        self._busy_time: i64 = 0
        self.accepted_count: i64 = 0
        self.accepted_bytes: i64 = 0
        self.forwarded_count: i64 = 0
        self.forwarded_bytes: i64 = 0
        self._link_delay: i64 = 0  # unless it is 0, frames skip `next_receiver` and are posted to `_link_receiver`
        self._link_receiver = NO_RECEIVER
        self._link_queue_index: i64 = 0
        self._link_port: i64 = 0
        self._link_rank: i64 = 0
        self._mailbox_index: i64 = 0  # of the frame of the last `_send_at_once`
        self._current_frame: Frame | None = None
        self._discarded_bytes: i64 = 0
        self.port_view: Final = port_view
        self.bandwidth: Fraction | None = None
        self.byte_time: float = 0.0
        self.initial_byte_time: float = 0.0

    def set_bandwidth(self, bandwidth: Fraction, byte_time: float) -> None:
        """Set the bandwidth of later transmissions. A transmission in progress is not affected."""
        self.bandwidth = bandwidth
        self.byte_time = byte_time
        self.initial_byte_time = self.initial_byte_time or byte_time
        self._last_size = -1
        is_whole = byte_time.is_integer() and byte_time < _MAX_WHOLE_BYTE_TIME
        self._whole_byte_time = int(byte_time) if is_whole and self._events.shared.time_resolution == 1 else 0
        self.port_view.flit_time = max(int(byte_time + 0.5), 1)

    @final
    def update_link(self) -> None:
        """Copy the fields of `next_receiver`, if it is a link, so that a departure need not load it."""
        link = self.next_receiver
        if isinstance(link, PropagationDelay) and link.rank >= 0:
            self._link_queue_index = link.receiver_queue_index
            self._link_receiver = link if link.bypass is None else link.bypass
            self._link_port = link.bypass_port
            self._link_delay = link.delay
            self._link_rank = link.rank

    @final
    def make_lazy(self) -> None:
        """End transmissions without events, unless something could observe that."""
        self._is_lazy = self._is_fast_path and self._link_delay >= self._events.window

    @final
    def get_buffered_bytes(self) -> i64:
        """Return the queued bytes, including the frame in transmission."""
        return self.accepted_bytes - self.forwarded_bytes - self._discarded_bytes

    @final
    def get_queued_bytes(self) -> i64:
        return self.get_buffered_bytes() - (i64(0) if self._current_frame is None else self._current_frame.size)

    @final
    def get_busy_time(self, now: i64) -> i64:
        """Return the picoseconds spent transmitting before `now`."""
        return self._busy_time - max(self.due_time - now, i64(0))

    @final
    def update_port_view(self) -> None:
        port_view = self.port_view
        port_view.queued_flits = self.get_queued_bytes()
        port_view.sent_flits = self.accepted_bytes - self._discarded_bytes - port_view.queued_flits
        port_view.sent_packets = self.forwarded_count
        port_view.busy_until = self.due_time
        port_view._busy_offset = self._busy_time - port_view.sent_flits * port_view.flit_time

    @final
    def _count_arrival(self, frame: Frame) -> None:
        self.accepted_count += 1
        self.accepted_bytes += frame.size
        frame.enqueue_time = self._event_queue.now

    @final
    def _start_transmission(self, frame: Frame, now: i64) -> None:
        if self._whole_byte_time:
            self._last_size = frame.size
            self._last_transmission_time = frame.size * self._whole_byte_time
        elif frame.size != self._last_size:
            self._last_size = frame.size
            exact_time = min(float(frame.size) * self.byte_time * _ROUNDING_TOLERANCE, _MAX_TRANSMISSION_TIME)
            self._last_transmission_time = self._events.shared.round_delay(i64(math.ceil(exact_time)))
        frame.queueing_delay += now - frame.enqueue_time
        self._busy_time += self._last_transmission_time
        self.due_time = now + self._last_transmission_time

    @final
    def _await_departure(self, frame: Frame) -> None:
        """Keep `frame`, whose transmission has started, until `due_time`."""
        self.is_busy = True
        self._current_frame = frame
        if self._is_lazy:
            self._events.defer_departure(self)
        else:
            self._events.shared.add_event(self, self._last_transmission_time)

    @final
    def _send_at_once(self, frame: Frame) -> None:
        """Pass on `frame`, whose transmission ends within the window. The port counts as idle until `_recall_frame`."""
        self._mailbox_index = self._events.get_mailbox_size()
        self._count_departure(frame)
        self._pass_frame(frame)

    @final
    def _recall_frame(self) -> None:
        """Become busy, because another frame has arrived during the transmission of `_send_at_once`."""
        self._is_posted = True
        self._await_departure(self._events.get_posted_frame(self._mailbox_index))

    @final
    def _count_departure(self, frame: Frame) -> None:
        self.forwarded_count += 1
        self.forwarded_bytes += frame.size

    @final
    def _pass_frame(self, frame: Frame) -> None:
        if self._link_delay:
            frame.receiver = self._link_receiver
            frame.ingress_port = self._link_port
            self._events.post_frame(frame, self.due_time, self._link_delay, self._link_queue_index, self._link_rank)
        else:
            self.next_receiver.receive_frame(frame)


def compute_byte_time(bandwidth: Fraction) -> float:
    """Return the picoseconds per byte at `bandwidth` bits per second."""
    return 8 * 10**12 * bandwidth.denominator / bandwidth.numerator
