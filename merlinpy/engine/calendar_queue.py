"""Events, and their containers: a binary heap, a mailbox, and a calendar queue for one synchronization window."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import count_trailing_zeros, store_integer
from merlinpy.engine.request import NEVER

_SLOT_COUNT: Final = 1024  # 32 bitmap words of 32 bits


class Event:
    """An event is queued at most once and cannot be cancelled. Events fire by `due_time`, and then by `order`."""

    def __init__(self) -> None:
        self.tie_rank: i64 = -1  # index in the queue's tie order, or -1
        self.bucket: i64 = -1  # -1 while the event is not queued
        self.order: i64 = 0
        self.due_time: i64 = 0
        self.queue_index: i64 = -1  # the logical process that handles the event, if a `CalendarQueue` is in use
        self.next_in_bucket: Event | None = None

    def handle_event(self) -> None:
        raise NotImplementedError

    def prefetch_state(self) -> i64:
        """Read what `handle_event` will, so that the cache misses of several events overlap. The result is unused."""
        return self.due_time

    @final
    def precedes(self, other: Event) -> bool:
        return self.due_time < other.due_time or (self.due_time == other.due_time and self.order < other.order)


@final
class OrderedEventHeap:
    def __init__(self) -> None:
        self.size: i64 = 0
        self._events = vec[Event]()

    def peek_event(self) -> Event:
        return self._events[0]

    def get_next_time(self) -> i64:
        return self._events[0].due_time if self.size else i64(NEVER)

    def push_event(self, event: Event) -> None:
        index = self.size
        self.size = index + 1
        if index == len(self._events):
            self._events = append(self._events, event)
        events = self._events
        while index:
            parent_index = (index - 1) >> 1
            if not event.precedes(events[parent_index]):
                break
            events[index] = events[parent_index]
            index = parent_index
        events[index] = event

    def pop_event(self) -> Event:
        event = self._events[0]
        self.remove_root()
        return event

    def remove_root(self) -> None:
        last_index = self.size - 1
        self.size = last_index
        self.replace_root(self._events[last_index])

    def replace_root(self, event: Event) -> None:
        events = self._events
        index: i64 = 0
        child_index: i64 = 1
        while child_index < self.size:
            right_index = child_index + 1
            if right_index < self.size and events[right_index].precedes(events[child_index]):
                child_index = right_index
            if not events[child_index].precedes(event):
                break
            events[index] = events[child_index]
            index = child_index
            child_index = 2 * index + 1
        events[index] = event


@final
class Mailbox:
    """Unsorted events. `chain_events` links them by group of logical processes, without loading any."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self.first_time: i64 = NEVER
        self.events = vec[Event]()
        self.links = vec[i64]()  # each event's `queue_index`, and after `chain_events` the next index or -1
        self.placeholder: Final = Event()  # replaces the events that are removed

    def add_event(self, event: Event) -> None:
        index = self.size
        self.size = index + 1
        self.first_time = min(self.first_time, event.due_time)
        if index == len(self.events):
            self._append_slot()
        self.events[index] = event
        self.links[index] = event.queue_index

    def _append_slot(self) -> None:
        self.events = append(self.events, self.placeholder)
        self.links = append(self.links, -1)

    def take_events(self, other: Mailbox) -> None:
        """Move all events of `other` here. All earlier ones must have been removed."""
        events, links = self.events, self.links
        self.events = other.events
        self.links = other.links
        self.size = other.size
        other.events = events
        other.links = links
        other.size = 0
        other.first_time = NEVER

    def chain_events(self, first_indexes: vec[i64], group_shift: i64) -> None:
        """Prepend each event to the chain that starts at `first_indexes[(queue_index >> group_shift) + 1]`."""
        links = self.links
        for index in range(self.size):
            group_index = (links[index] >> group_shift) + 1
            links[index] = first_indexes[group_index]
            first_indexes[group_index] = index

    def prefetch_chain(self, index: i64) -> i64:
        checksum: i64 = 0
        while index >= 0:
            checksum += self.events[index].prefetch_state()
            index = self.links[index]
        return checksum


@final
class CalendarQueue:
    """Sorts the events of one window into time slots (Brown, 1988). Most slots get at most one, and need no heap."""

    def __init__(self) -> None:
        self.end_time: i64 = 0  # of the window; 0 while none is open
        self.queue_index: i64 = -1  # of the running logical process, or -1
        self.later_events: Final = Mailbox()  # the events from `end_time` on
        self._start_time: i64 = 0
        self._slot_shift: i64 = 0  # a slot is 2 ** _slot_shift ps long
        self._current_slot: i64 = -1
        self._word_bitmap: i64 = 0  # the nonzero words of `_slot_bitmap`
        self._slot_bitmap: Final = vec[i64]([0] * (_SLOT_COUNT >> 5))  # the slots that have events
        self._slots: Final = vec[Event | None]([None] * _SLOT_COUNT)  # unsorted lists
        self._current_events: Final = OrderedEventHeap()  # those of the slots up to `_current_slot`

    def set_max_window(self, duration: i64) -> None:
        self._slot_shift = int((duration - 1) // _SLOT_COUNT).bit_length()

    def open_window(self, start_time: i64, end_time: i64) -> None:
        """Start a window. The queue must be empty."""
        self._start_time = start_time
        self.end_time = end_time
        self._current_slot = -1

    def add_event(self, event: Event) -> None:
        if event.due_time < self.end_time:
            self.insert_event(event)
        else:
            self.later_events.add_event(event)

    def insert_event(self, event: Event) -> None:
        """Insert `event`, which is due within the window."""
        slot = (event.due_time - self._start_time) >> self._slot_shift
        if slot <= self._current_slot:
            self._current_events.push_event(event)
            return
        event.next_in_bucket = self._slots[slot]
        _store_event(self._slots, slot, event)
        word_index = slot >> 5
        store_integer(self._slot_bitmap, word_index, self._slot_bitmap[word_index] | i64(1) << (slot & 31))
        self._word_bitmap |= i64(1) << word_index

    def has_events(self) -> bool:
        return self._word_bitmap | self._current_events.size != 0

    def pop_event(self) -> Event:
        if self._current_events.size == 0:
            word_index = count_trailing_zeros(self._word_bitmap)
            bits = self._slot_bitmap[word_index]
            slot = self._current_slot = word_index << 5 | count_trailing_zeros(bits)
            bits &= bits - 1  # clear the lowest set bit
            store_integer(self._slot_bitmap, word_index, bits)
            self._word_bitmap ^= i64(bits == 0) << word_index
            event = self._slots[slot]
            assert event is not None
            _store_event(self._slots, slot, None)
            if event.next_in_bucket is None:
                return event
            self._sort_slot(event)
        return self._current_events.pop_event()

    def _sort_slot(self, event: Event | None) -> None:
        while event is not None:
            next_event = event.next_in_bucket
            event.next_in_bucket = None
            self._current_events.push_event(event)
            event = next_event


def _store_event(slots: vec[Event | None], index: i64, event: Event | None) -> None:
    """Set `slots[index]`. See `store_integer`."""
    slots[index] = event
