"""A priority queue for large numbers of events that have few distinct delays."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.calendar_queue import CalendarQueue, Event, OrderedEventHeap
from merlinpy.engine.event_queue import ClockedProcess, EventQueue
from merlinpy.engine.handler import Handler
from merlinpy.engine.intrinsics import count_trailing_zeros
from merlinpy.engine.request import NEVER

__all__ = ["DelayBucketQueue", "Event", "LazyTimer"]

_BUCKET_COUNT: Final = 64


@final
class TieOrder:
    """Defers simultaneous events and fires them by rank, using a two-level bitmap of 32-bit words instead of a sort."""

    def __init__(self, events: list[Event]) -> None:
        self.deferred_count: i64 = 0
        self._events: Final = vec[Event](events)
        self._rank_bitmap: Final = vec[i64]([0] * (len(events) // 32 + 1))
        self._word_bitmap: Final = vec[i64]([0] * (len(events) // 1024 + 1))
        for rank, event in enumerate(events):
            event.tie_rank = rank

    def defer_event(self, rank: i64) -> None:
        self.deferred_count += 1
        self._rank_bitmap[rank >> 5] |= i64(1) << (rank & 31)  # set bit rank % 32 of word rank // 32
        self._word_bitmap[rank >> 10] |= i64(1) << (rank >> 5 & 31)  # mark that word as non-zero

    def fire_deferred_events(self) -> None:
        block_index: i64 = 0
        while self.deferred_count:
            while self._word_bitmap[block_index] == 0:
                block_index += 1
            word_mask = self._word_bitmap[block_index]
            self._word_bitmap[block_index] = word_mask & (word_mask - 1)  # clear the lowest set bit
            word_index = block_index << 5 | count_trailing_zeros(word_mask)
            bits = self._rank_bitmap[word_index]
            self._rank_bitmap[word_index] = 0
            while bits:
                self.deferred_count -= 1
                self._events[word_index << 5 | count_trailing_zeros(bits)].handle_event()
                bits &= bits - 1  # clear the lowest set bit


@final
class DelayBucketQueue(ClockedProcess):
    """Fires events in time order, and simultaneous events in insertion order unless a tie order is set.

    Events with equal delays are inserted in time order, so they share a FIFO bucket, and only the head of each bucket
    is in the heap. With few distinct delays the heap stays small for any number of pending events.
    """

    def __init__(self, event_queue: EventQueue, is_process: bool = True) -> None:
        """Unless `is_process` is false, `event_queue` calls `run`."""
        self.event_queue: Final = event_queue
        self.time_resolution: i64 = 1
        self.insertion_count: i64 = 0
        self.calendar: Final = CalendarQueue()  # takes the new events instead while a logical process is running
        self._prefetch_checksum: i64 = 0
        self._bucket_heads: Final = OrderedEventHeap()
        self._bucket_tails: Final = vec[Event]([Event()] * _BUCKET_COUNT)
        self._tie_order: TieOrder | None = None
        if is_process:
            event_queue.add_process(self)

    def set_tie_order(self, events: list[Event]) -> None:
        """Fire simultaneous members of `events` in list order, after any other events of the same picosecond."""
        self._tie_order = TieOrder(events)

    def round_delay(self, delay: i64) -> i64:
        """Round `delay` up to a multiple of `time_resolution`, in picoseconds."""
        if self.time_resolution == 1:
            return delay
        return (delay + self.time_resolution - 1) // self.time_resolution * self.time_resolution

    def add_event(self, event: Event, delay: i64) -> None:
        self.add_ordered_event(event, delay, 0)

    def add_ordered_event(self, event: Event, delay: i64, base_order: i64) -> None:
        """Add `event`. It follows the simultaneous events that have a far lower `base_order`."""
        self.insertion_count += 1
        event.order = base_order + self.insertion_count
        event.due_time = self.event_queue.now + delay
        if self.calendar.queue_index < 0:
            self.insert_event(event, delay)
        else:
            event.bucket = _BUCKET_COUNT
            event.queue_index = self.calendar.queue_index
            self.calendar.add_event(event)

    def insert_event(self, event: Event, delay: i64) -> None:
        """Insert `event`, whose `due_time` and `order` are set, into the bucket of `delay`."""
        bucket = ((delay & 0x7FFFFFFF) * 0x9E3779B1 >> 26) & (_BUCKET_COUNT - 1)  # Fibonacci hash of the delay
        tail = self._bucket_tails[bucket]
        if tail.bucket == bucket and tail.precedes(event):
            tail.next_in_bucket = event
        else:
            self._bucket_heads.push_event(event)
        event.bucket = bucket
        self._bucket_tails[bucket] = event

    def get_next_time(self) -> i64:
        return self._bucket_heads.get_next_time()

    def wake_event_queue(self) -> None:
        """Reschedule the event queue after a global component has added events from outside it."""
        self.event_queue.next_events.schedule_wakeup(self.event_queue.queue_index, self.event_queue.now)

    def run(self, until: i64) -> i64:
        event_queue = self.event_queue
        while self._bucket_heads.size:
            event = self._bucket_heads.peek_event()
            due_time = event.due_time
            # An event may schedule a timer on the event queue, or end the run.
            if due_time >= until or due_time >= event_queue.next_time or due_time >= event_queue._window_end:
                return due_time
            successor = event.next_in_bucket
            if successor is None:
                self._bucket_heads.remove_root()
            else:
                event.next_in_bucket = None
                if successor.next_in_bucket is not None:  # starts a cache miss that overlaps with this event's work
                    self._prefetch_checksum += successor.next_in_bucket.bucket
                self._bucket_heads.replace_root(successor)
            event.bucket = -1
            event_queue.now = due_time
            if self._tie_order is None:
                event.handle_event()
            else:
                self._fire_by_rank(self._tie_order, event)
        return NEVER

    def _fire_by_rank(self, tie_order: TieOrder, event: Event) -> None:
        if event.tie_rank >= 0 and (tie_order.deferred_count or self._has_simultaneous_event()):
            tie_order.defer_event(event.tie_rank)
        else:
            event.handle_event()
        if tie_order.deferred_count and not self._has_simultaneous_event():
            tie_order.fire_deferred_events()

    def _has_simultaneous_event(self) -> bool:
        return self.get_next_time() == self.event_queue.now


@final
class LazyTimer:
    """Calls `handler.call(tag)` at `expiration_time`. Postponing it adds no event, which suits timeouts."""

    def __init__(self, events: DelayBucketQueue, handler: Handler, tag: i64) -> None:
        self.expiration_time: i64 = NEVER
        self._events: Final = events
        self._handler: Final = handler
        self._tag: Final = tag
        self._event = _TimerEvent(self)

    def set_time(self, time: i64) -> None:
        self.expiration_time = time
        if self._event.bucket >= 0:
            if self._event.due_time <= time:
                return
            self._event = _TimerEvent(self)
        self._events.add_event(self._event, time - self._events.event_queue.now)

    def cancel(self) -> None:
        self.expiration_time = NEVER

    def _handle_event(self, event: _TimerEvent) -> None:
        if event is not self._event or self.expiration_time == NEVER:
            return
        if self.expiration_time > event.due_time:
            self.set_time(self.expiration_time)
        else:
            self.expiration_time = NEVER
            self._handler.invoke_callback(self._tag)


@final
class _TimerEvent(Event):
    def __init__(self, timer: LazyTimer) -> None:
        super().__init__()
        self._timer: Final = timer

    def handle_event(self) -> None:
        self._timer._handle_event(self)
