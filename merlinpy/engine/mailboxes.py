"""The packets that each router has to look at: those in flight to it, and those that wait for its crossbar."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.block_pool import BlockPool, advance_cursor, is_first_entry
from merlinpy.engine.intrinsics import store_unchecked
from merlinpy.engine.next_event_table import NextEventTable
from merlinpy.engine.request import NEVER

NO_MAILBOX: Final = -1
_INITIAL_SIZE: Final = 8


@final
class Mailboxes:
    """A mailbox is an unsorted array of (time, slot) entries, and has the index of its router's event queue.

    A sender only appends, and the router reads in sequence, so neither waits for a chain of cache misses.
    """

    def __init__(self, next_events: NextEventTable) -> None:
        self.entries: Final = BlockPool()
        self._end_cursors: Final = vec[i64]([0] * len(next_events.due_indexes))
        self.running_index: i64 = NO_MAILBOX  # its router needs no wake-up
        self.earliest_time: i64 = NEVER  # of the entries in that mailbox
        self._next_events: Final = next_events
        self.entries.allocate_block(_INITIAL_SIZE)  # for cursor 0, which the queues without a mailbox have

    def create_mailbox(self, index: i64) -> None:
        self.set_end_cursor(index, self.entries.allocate_block(_INITIAL_SIZE))

    def get_end_cursor(self, index: i64) -> i64:
        return self._end_cursors[index]

    def set_end_cursor(self, index: i64, cursor: i64) -> None:
        store_unchecked(self._end_cursors, index, cursor)

    def post_packet(self, index: i64, time: i64, slot: i64) -> None:
        """Add an entry, and make the router run by `time`."""
        self.add_entry(index, time, slot)
        self.wake_router(index, time)

    def wake_router(self, index: i64, time: i64) -> None:
        if index == self.running_index:
            self.earliest_time = min(self.earliest_time, time)
        else:
            self._next_events.schedule_wakeup(index, time)

    def add_entry(self, index: i64, time: i64, slot: i64) -> None:
        cursor = self._end_cursors[index]
        self.entries.set_entry(cursor, time, slot)
        cursor = advance_cursor(cursor)
        if is_first_entry(cursor):
            cursor = self.entries.grow_block(cursor)
        self.set_end_cursor(index, cursor)

    def prefetch_end(self, index: i64) -> None:
        self.entries.prefetch_entry(self._end_cursors[index])
