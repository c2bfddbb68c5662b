"""An output port."""

from fractions import Fraction
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.counters import (
    ON_FAILED_LINK,
    POLICY_DROP,
    PORT_FULL,
    QUEUED_FOR_FAILED_LINK,
    ROUTED_TO_FAILED_LINK,
    FrameCounters,
)
from merlinpy.network.ethernet.drop_policies import DropPolicy
from merlinpy.network.ethernet.frame import Frame, FrameQueue
from merlinpy.network.ethernet.jitter import ArrivalJitter
from merlinpy.network.ethernet.pfc_state import PfcEgressState
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.schedulers import Scheduler
from merlinpy.network.ethernet.switch_events import NetworkEvents
from merlinpy.network.ethernet.transmitter import Transmitter
from merlinpy.network.ethernet.trimming_queue import TrimmingQueue


@mypyc_attr(allow_interpreted_subclasses=True)
class PortObserver:
    """Receives callbacks for the events of each port that it is added to."""

    def on_admission(self, port: Egress, frame: Frame, queue_length: i64, action: str) -> None:
        """`frame` arrived behind `queue_length` frames. `action` is "enqueue", "mark_ecn" or "drop"."""

    def on_enqueue(self, port: Egress, frame: Frame) -> None:
        """`frame` was added to the queue of `port`."""

    def on_departure_mark(self, port: Egress, frame: Frame) -> None:
        """The drop policy marked `frame` as it left the queue."""

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        """The transmission of `frame` started, and ends at `port.due_time`."""

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        """The transmission of `frame` ended. Called before the next receiver gets it."""

    def on_trim(self, port: Egress, frame: Frame, byte_count: i64) -> None:
        """`frame` lost `byte_count` bytes, because the data queue was full."""

    def on_discard(self, port: Egress, frame: Frame) -> None:
        """`frame` was queued or in transmission, and was dropped because the link failed."""


class FrameSupplier:
    """Supplies the port of a NIC with data frames on demand."""

    def supply_frame(self) -> None:
        """Called when the port is idle and has no queued frame that it may send."""
        raise NotImplementedError


@final
class Egress(Transmitter):
    """One direction of a link, with its queue. Its event is the end of a transmission."""

    def __init__(self, events: NetworkEvents, counters: FrameCounters, port_view: Port, capacity: i64) -> None:
        super().__init__(events, port_view)
        self.queue_length: i64 = 0
        self.trimming_queue: TrimmingQueue | None = None  # if set, also `_queue`
        self._queue = FrameQueue()
        self.capacity: Final[i64] = capacity if capacity else i64(NEVER)
        self.supplier: FrameSupplier | None = None
        self.link_index: i64 = -1  # set by the fabric
        self.congestion_drop_count: i64 = 0
        self.marked_count: i64 = 0
        # A lazy port does not update these two, which only Days' reports read.
        self.total_queueing_delay: float = 0.0  # picoseconds that forwarded frames waited in this and earlier ports
        self.last_departure: i64 = 0
        self._counters: Final = counters
        self.dropped_count: i64 = 0
        self.trimmed_count: i64 = 0
        self.unsent_bytes: i64 = 0  # bytes that adaptive routing has sent to this port since the link failed
        self.scheduler: Scheduler | None = None
        self._next_frame: Frame | None = None  # dequeued from the scheduler, but still counted in `queue_length`
        self.policy: DropPolicy | None = None
        self.pfc_state: PfcEgressState | None = None
        self._observers = vec[PortObserver]()
        self._jitter: ArrivalJitter | None = None  # set by a tail drop during the transmission of another flow's frame

    def set_bandwidth(self, bandwidth: Fraction, byte_time: float) -> None:
        super().set_bandwidth(bandwidth, byte_time)
        if self.scheduler is not None:
            self.scheduler.byte_time = byte_time

    def set_trimming_queue(self, queue: TrimmingQueue) -> None:
        self._queue = self.trimming_queue = queue

    def add_observer(self, observer: PortObserver) -> None:
        """Add `observer`, before the first frame."""
        self._observers = append(self._observers, observer)
        self._is_lazy = False
        self.update_fast_path()

    def update_fast_path(self) -> None:
        """Recompute `_is_fast_path`. Call this after setting `scheduler`, `policy` or `pfc_state`."""
        has_policy = self.scheduler is not None or self.policy is not None or self.pfc_state is not None
        self._is_fast_path = not (has_policy or self._jitter is not None or self.is_failed or len(self._observers) > 0)

    def has_changed_since(self, time: i64) -> bool:
        return self.due_time >= time or self.queue_length > 0 or self.is_failed

    def receive_frame(self, frame: Frame) -> None:
        if self._is_lazy:
            self._synchronize_state()
        if self._is_fast_path and not self.is_busy:
            self._count_arrival(frame)
            self._start_transmission(frame, self._event_queue.now)
            if self._is_lazy and self._events.is_in_window(self.due_time):
                self._send_at_once(frame)
            else:
                self._await_departure(frame)
        elif self.trimming_queue is not None:
            if self._is_fast_path and self.trimming_queue.has_ample_space(frame, self._last_size, self.capacity):
                self._count_arrival(frame)
                self.trimming_queue.push_frame(frame)
                self.queue_length += 1
            else:
                self._admit_or_trim(self.trimming_queue, frame)
        elif not self._is_fast_path:
            if self._jitter is None or not self._apply_jitter(self._jitter, frame):
                self._admit_frame(frame)
        elif self.queue_length >= self.capacity and self._get_arrival_queue_length(frame) >= self.capacity:
            self._drop_arrival(frame, PORT_FULL)
        else:
            self._count_arrival(frame)
            self._queue.push(frame)
            self.queue_length += 1

    def _admit_or_trim(self, queue: TrimmingQueue, frame: Frame) -> None:
        if self.is_failed or (self.policy is not None and self.policy.picks(frame, self.queue_length)):
            self.drop_arrival(frame, i64(ROUTED_TO_FAILED_LINK) if self.is_failed else i64(POLICY_DROP))
            return
        if not frame.is_control and queue.lacks_data_space(frame, self._current_frame, self.capacity):
            if queue.select_tail(frame):
                self._notify_admission(frame)
                self._count_arrival(frame)
                frame = queue.replace_tail(frame)
                self.accepted_count -= 1
                self.accepted_bytes -= frame.size
                frame.queueing_delay += self._event_queue.now - frame.enqueue_time
            if queue.trim_size == 0 or not frame.is_trimmable:
                self.drop_arrival(frame, PORT_FULL)
                return
            self._trim_frame(frame, min(queue.trim_size, frame.size))
        if frame.is_control and not queue.has_control_space(frame.size):
            self.drop_arrival(frame, PORT_FULL)
            return
        self._notify_admission(frame)
        self._count_arrival(frame)
        queue.push_frame(frame)
        self.queue_length += 1
        for observer in self._observers:
            observer.on_enqueue(self, frame)
        if not self.is_busy:
            self._send_next_frame(self._event_queue.now)

    def _notify_admission(self, frame: Frame) -> None:
        for observer in self._observers:
            observer.on_admission(self, frame, self.queue_length, "enqueue")

    def _trim_frame(self, frame: Frame, size: i64) -> None:
        removed_bytes = frame.size - size
        frame.trim_payload(size, self.port_view.is_host)
        self.trimmed_count += 1
        for observer in self._observers:
            observer.on_trim(self, frame, removed_bytes)

    def _drop_arrival(self, frame: Frame, drop_reason: i64) -> None:
        self.dropped_count += 1
        self.congestion_drop_count += i64(drop_reason != ROUTED_TO_FAILED_LINK)
        current_frame = self._current_frame
        is_contended = current_frame is not None and current_frame.listener is not frame.listener
        if (
            is_contended
            and self.trimming_queue is None
            and drop_reason == PORT_FULL
            and frame.listener.jitter_fraction > 0.0
            and self.capacity != NEVER
        ):
            self._jitter = self._jitter or ArrivalJitter(self._events.shared)
            self._is_fast_path = False
        self._counters.drop_frame(frame, drop_reason)

    def _apply_jitter(self, jitter: ArrivalJitter, frame: Frame) -> bool:
        """Return whether `frame` is delayed, and arrives again later."""
        is_contended = self.is_busy and self.queue_length + 1 >= self.capacity
        transmission_time = self._last_transmission_time if is_contended else i64(0)
        delay = jitter.draw_delay(frame, transmission_time, self.accepted_count, self.dropped_count)
        if delay >= 0:
            frame.queueing_delay += delay
            frame.receiver = self
            self._events.post_local_frame(frame, delay)
        return delay >= 0

    def handle_arrival(self, frame: Frame) -> None:
        if self._is_lazy:
            self._synchronize_state()
        self._admit_frame(frame)

    def drop_arrival(self, frame: Frame, drop_reason: i64) -> None:
        """Drop a frame that has arrived for this port, and notify the observers."""
        for observer in self._observers:
            observer.on_admission(self, frame, self.queue_length, "drop")
        self._drop_arrival(frame, drop_reason)

    def list_frames(self) -> list[Frame]:
        """Return the frames that are queued or in transmission, except those that a scheduler holds."""
        frames = [] if self._current_frame is None else [self._current_frame]
        if self.pfc_state is not None:
            frames += [frame for queue in self.pfc_state.paused_queues for frame in queue.list_frames()]
        return frames + self._queue.list_frames()

    def _uses_control_queue(self, frame: Frame) -> bool:
        return frame.is_control and self.pfc_state is not None and self.pfc_state.has_control_queue

    def _get_arrival_queue_length(self, frame: Frame) -> i64:
        """Return the queue length for an arriving `frame`. A simultaneous departure selects its successor first.

        A frame from a source always gets the freed slot. One from another port gets it only if the departure has fired.
        """
        if self.queue_length == 0 or self.due_time != self._event_queue.now:
            return self.queue_length
        if self.scheduler is not None and self._next_frame is None:
            self._next_frame = self.scheduler.dequeue()
        return self.queue_length - i64(frame.enqueue_time < 0)

    def _admit_frame(self, frame: Frame) -> None:
        pfc_state, policy = self.pfc_state, self.policy
        queue_length = (
            self._get_arrival_queue_length(frame) if pfc_state is None else pfc_state.queue_lengths[frame.priority]
        )
        is_marked = False
        drop_reason: i64 = -1
        if policy is not None and policy._reads_queued_bytes:
            policy._queued_bytes = self.get_queued_bytes()
        if policy is not None and policy.picks(frame, queue_length):
            is_marked = policy.marks and frame.ecn_capable
            if not is_marked and (pfc_state is None or not pfc_state.lossless_mask >> frame.priority & 1):
                drop_reason = POLICY_DROP
        if self.is_failed:
            drop_reason = ROUTED_TO_FAILED_LINK
        elif queue_length >= self.capacity:
            drop_reason = PORT_FULL
        for observer in self._observers:
            action = "drop" if drop_reason >= 0 else "mark_ecn" if is_marked else "enqueue"
            observer.on_admission(self, frame, queue_length, action)
        if drop_reason >= 0:
            self._drop_arrival(frame, drop_reason)
            return
        if is_marked:
            frame.marked = True
            self.marked_count += 1
        self._count_arrival(frame)
        self.queue_length += 1
        if pfc_state is not None:
            pfc_state.queue_lengths[frame.priority] = queue_length + 1
            pfc_state.queued_bytes[frame.priority] += frame.size
        if pfc_state is not None and self._uses_control_queue(frame):
            pfc_state.control_queue.push(frame)
        elif self.scheduler is None:
            self._queue.push(frame)
        else:
            self.scheduler.enqueue(frame)
        for observer in self._observers:
            observer.on_enqueue(self, frame)
        if not self.is_busy:
            self._send_next_frame(self._event_queue.now)

    def _dequeue_frame(self) -> Frame:
        if self.trimming_queue is not None:
            return self.trimming_queue.pop_frame()
        if self.scheduler is None:
            return self._queue.pop()
        next_frame = self._next_frame
        self._next_frame = None
        return self.scheduler.dequeue() if next_frame is None else next_frame

    def _send_next_frame(self, now: i64) -> None:
        pfc_state = self.pfc_state
        frame = self._dequeue_frame() if pfc_state is None else self._dequeue_unpaused_frame(pfc_state)
        if frame is None:
            return
        self.queue_length -= 1
        self._start_transmission(frame, now)
        self._await_departure(frame)
        if pfc_state is not None:
            pfc_state.queued_bytes[frame.priority] -= frame.size
        if self.policy is not None and frame.ecn_capable:
            self._mark_departure(self.policy, frame)
        for observer in self._observers:
            observer.on_transmission_start(self, frame)
        if pfc_state is not None:
            pfc_state.queue_lengths[frame.priority] -= 1
            pfc_state.unblock_ingress(frame.priority)

    def _mark_departure(self, policy: DropPolicy, frame: Frame) -> None:
        pfc_state = self.pfc_state
        queued_bytes = self.get_queued_bytes() if pfc_state is None else pfc_state.queued_bytes[frame.priority]
        if policy.marks_departure(frame, queued_bytes):
            frame.marked = True
            self.marked_count += 1
            for observer in self._observers:
                observer.on_departure_mark(self, frame)

    def _dequeue_unpaused_frame(self, pfc_state: PfcEgressState) -> Frame | None:
        if pfc_state.control_queue.head is not None:
            return pfc_state.control_queue.pop()
        if pfc_state.paused_frame_count:
            resumed_frame = pfc_state.pop_resumed_frame()
            if resumed_frame is not None:
                return resumed_frame
        while self.queue_length > pfc_state.paused_frame_count:
            frame = self._dequeue_frame()
            if not pfc_state.paused_mask >> frame.priority & 1:
                return frame
            pfc_state.paused_queues[frame.priority].push(frame)
            pfc_state.paused_frame_count += 1
        return None

    def prefetch_state(self) -> i64:
        checksum = self._busy_time + self._link_rank + self.capacity
        if self._current_frame is not None:
            checksum += self._current_frame.prefetch_state()
        if self.queue_length and self._queue.head is not None:
            checksum += self._queue.head.prefetch_state()
        return checksum

    def _synchronize_state(self) -> None:
        """Bring a lazy port to its state at the current time."""
        if self.is_busy:
            if self.due_time <= self._event_queue.now:
                self.send_until(self._event_queue.now)
        elif self.due_time > self._event_queue.now:
            self._recall_frame()

    def send_until(self, time: i64) -> i64:
        while self.is_busy:
            if self.due_time > time:
                return self.due_time
            self._end_transmission()
        return NEVER

    def handle_event(self) -> None:
        self.send_until(self.due_time)

    def _end_transmission(self) -> None:
        frame = self._current_frame
        if frame is not None:
            self._current_frame = None
            if not self._is_posted:
                self._count_departure(frame)
            if self.queue_length and self.trimming_queue is not None:
                self._mark_by_backlog(self.trimming_queue, frame)
            if not self._is_lazy:
                self._report_departure(frame)
            if not self._is_posted:
                self._pass_frame(frame)  # before the next dequeue, so that a resulting pause applies to it
        self.is_busy = self._is_posted = False
        self._resume_sending(self.due_time)

    def _report_departure(self, frame: Frame) -> None:
        self.total_queueing_delay += float(frame.queueing_delay)
        self.last_departure = self.due_time
        if not self._is_fast_path:
            if self.scheduler is not None and not self._uses_control_queue(frame):
                self.scheduler.sent(frame)
            for observer in self._observers:
                observer.on_transmission_end(self, frame)
        if self.supplier is not None:
            frame.listener.on_departure(frame)

    def _mark_by_backlog(self, queue: TrimmingQueue, frame: Frame) -> None:
        if queue.data_count and frame.ecn_capable and not frame.is_control and queue.should_mark():
            frame.marked = True
            self.marked_count += 1
            for observer in self._observers:
                observer.on_departure_mark(self, frame)

    def _resume_sending(self, now: i64) -> None:
        if self.queue_length and self._is_fast_path:
            self.queue_length -= 1
            frame = self._queue.pop() if self.trimming_queue is None else self.trimming_queue.pop_frame()
            self._start_transmission(frame, now)
            self._await_departure(frame)
        elif self.queue_length:
            self._send_next_frame(now)
        if self.supplier is not None and not self.is_busy:
            self.supplier.supply_frame()

    def set_paused(self, priority: i64, is_paused: bool) -> None:
        assert self.pfc_state is not None
        self.pfc_state.set_paused(priority, is_paused)
        if not self.is_busy:
            self._resume_sending(self._event_queue.now)

    def set_failed(self, is_failed: bool) -> None:
        """Fail or restore the port. A failure drops the frames that are queued, in transmission or propagating."""
        self.is_failed = self.port_view.is_failed = is_failed
        self.update_fast_path()
        if not is_failed:
            self._counters.failure_victims.clear()
            return
        pfc_state, current_frame = self.pfc_state, self._current_frame
        if self.is_open and isinstance(self.next_receiver, PropagationDelay):
            self.next_receiver.drop_frames_in_flight()
        if current_frame is not None:
            self._current_frame = None
            self._discard_frame(current_frame, ON_FAILED_LINK)
        while self.queue_length:
            self.queue_length -= 1
            frame = None if pfc_state is None else pfc_state.pop_any_frame()
            self._discard_frame(self._dequeue_frame() if frame is None else frame, QUEUED_FOR_FAILED_LINK)
        if pfc_state is not None:
            pfc_state.reset_queues()

    def _discard_frame(self, frame: Frame, drop_reason: i64) -> None:
        self.dropped_count += 1
        self._discarded_bytes += frame.size
        if self.scheduler is not None and not self._uses_control_queue(frame):
            self.scheduler.sent(frame)
        for observer in self._observers:
            observer.on_discard(self, frame)
        self._counters.drop_frame(frame, drop_reason)
