"""Sorts the mailbox of the running router by crossbar tick."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.block_pool import ENTRY_SIZE, rewind_cursor
from merlinpy.engine.intrinsics import count_trailing_zeros, divide, store_unchecked
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_header import IS_HEAD, get_input
from merlinpy.engine.packet_table import NO_PACKET
from merlinpy.engine.request import NEVER
from merlinpy.network.router.router_table import IS_ORDERED, RouterTable

_WORD_BITS: Final = 5
_WORD_COUNT: Final = 62
_MAX_TICKS: Final = _WORD_COUNT << _WORD_BITS
NEXT_RUN: Final = -1
"""The time in the mailbox of a head that is looked at whenever its router runs, and does not wake it."""


def get_maximum_window(period: i64) -> i64:
    """Return the longest window, in ps, that the calendar covers for a crossbar with this `period`."""
    return period * (_MAX_TICKS // 2 - 2)


@final
class TickCalendar:
    """Chains each due packet to the first tick after its time. A waiting head's time is just before its next attempt.

    All routers share one instance, which keeps it in the CPU cache. It is empty between their windows.
    """

    def __init__(self, links: LinkLayer, router: RouterTable) -> None:
        self._packets: Final = links.packets
        self._mailboxes: Final = links.mailboxes
        self._router: Final = router
        self.last_tick: i64 = 0  # of the window
        self._first_tick: i64 = 0
        self._used_words: i64 = 0  # a bit for each non-zero word of `_used_ticks`
        self._used_ticks: Final = vec[i64]([0] * _WORD_COUNT)  # a bit for each non-empty chain
        self._chains: Final = vec[i64]([NO_PACKET] * _MAX_TICKS)

    def set_end(self, until: i64) -> None:
        last_tick, period = self._router.last_tick, self._router.period
        self.last_tick = last_tick + divide(max(until - 1 - last_tick * period, i64(0)), period)

    def load_mailbox(self, until: i64) -> None:
        """Take the packets of the ticks before `until`. If order matters, take all that arrive before `until`."""
        self.set_end(until)
        index, period, is_ordered = self._router.index, self._router.period, self._router.flags & IS_ORDERED != 0
        base_tick = max(self._router.last_tick, self.last_tick - (_MAX_TICKS - 2))
        self._first_tick = base_tick + 1
        base_time = base_tick * period
        end_time = until if is_ordered else self.last_tick * period
        earliest_time: i64 = NEVER
        end_cursor = self._mailboxes.get_end_cursor(index)
        retained_cursor = rewind_cursor(end_cursor)
        for cursor in range(retained_cursor, end_cursor, ENTRY_SIZE):
            time, slot = self._mailboxes.entries.get_time(cursor), self._mailboxes.entries.get_value(cursor)
            if time < end_time:
                self._insert_packet(divide(max(time - base_time, i64(0)), period), slot, is_ordered)
            else:
                self._mailboxes.entries.set_entry(retained_cursor, time, slot)
                retained_cursor += ENTRY_SIZE
                earliest_time = min(earliest_time, time)
        self._mailboxes.set_end_cursor(index, retained_cursor)
        self._mailboxes.earliest_time = earliest_time

    def _insert_packet(self, offset: i64, slot: i64, is_ordered: bool) -> None:
        """Add a packet to a chain: at its start, or with `is_ordered`, an arrival by its time and port."""
        first_slot = self._chains[offset]
        if is_ordered and first_slot and self._is_arrival_after(slot, first_slot):
            self._insert_sorted(slot, first_slot)
            return
        self._packets.set_next(slot, first_slot)
        store_unchecked(self._chains, offset, slot)
        word_index = offset >> _WORD_BITS & 63
        store_unchecked(self._used_ticks, word_index, self._used_ticks[word_index] | 1 << (offset & 31))
        self._used_words |= 1 << word_index

    def _insert_sorted(self, slot: i64, previous_slot: i64) -> None:
        next_slot = self._packets.get_next(previous_slot)
        while next_slot and self._is_arrival_after(slot, next_slot):
            previous_slot = next_slot
            next_slot = self._packets.get_next(next_slot)
        self._packets.set_next(slot, next_slot)
        self._packets.set_next(previous_slot, slot)

    def _is_arrival_after(self, slot: i64, other_slot: i64) -> bool:
        header = self._packets.get_header(slot)
        is_higher_port = get_input(header) > get_input(self._packets.get_header(other_slot))
        is_later = self._packets.get_time(slot) + i64(is_higher_port) > self._packets.get_time(other_slot)
        return is_later & (header & IS_HEAD == 0)

    def add_head(self, slot: i64, tick: i64) -> None:
        """Look at a waiting head again at `tick`, which is after the open one."""
        if tick <= self.last_tick:
            self._insert_packet(tick - self._first_tick, slot, False)
        else:
            self.return_packet(slot, tick * self._router.period - 1)

    def return_packet(self, slot: i64, time: i64) -> None:
        self._mailboxes.add_entry(self._router.index, time, slot)
        if time != NEXT_RUN:
            self._mailboxes.earliest_time = min(self._mailboxes.earliest_time, time)

    def has_packets(self) -> bool:
        return self._used_words != 0

    def get_next_tick(self) -> i64:
        """Return the earliest tick that has a chain, of which there must be one."""
        word_index = count_trailing_zeros(self._used_words)
        return self._first_tick + (word_index << _WORD_BITS) + count_trailing_zeros(self._used_ticks[word_index])

    def pop_chain(self, tick: i64) -> i64:
        """Remove the chain of the earliest `tick`, and return its first slot."""
        offset = tick - self._first_tick
        slot = self._chains[offset]
        store_unchecked(self._chains, offset, NO_PACKET)
        word_index = offset >> _WORD_BITS
        bits = self._used_ticks[word_index]
        bits &= bits - 1
        store_unchecked(self._used_ticks, word_index, bits)
        self._used_words &= self._used_words - i64(bits == 0)
        return slot
