"""The credits in flight to each port."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.block_pool import BlockPool, advance_cursor, rewind_cursor
from merlinpy.engine.packet_header import MAX_CHANNELS
from merlinpy.engine.port_table import PortTable
from merlinpy.engine.request import NEVER

_INITIAL_SIZE: Final = 4
_POOL_BITS: Final = 12


def make_credit(pool: i64, flits: i64) -> i64:
    return flits << _POOL_BITS | pool


@final
class CreditRings:
    """Each port reads a ring of (arrival time, credit) entries that its peer writes. Each keeps its own cursor.

    The time of a vacant entry is NEVER, or NEVER plus the row of a port that has to be woken when it is written.
    """

    def __init__(self, ports: PortTable) -> None:
        self._ports: Final = ports
        self._entries: Final = BlockPool()

    def create_ring(self, row: i64, peer_row: i64) -> None:
        cursor = self._entries.allocate_block(_INITIAL_SIZE)
        self._ports.set_read_cursor(row, cursor)
        self._ports.set_write_cursor(peer_row, cursor)

    def grow_ring(self, row: i64, peer_row: i64) -> None:
        cursor = self._entries.grow_block(self._ports.get_read_cursor(row))
        self._ports.set_read_cursor(row, rewind_cursor(cursor))
        self._ports.set_write_cursor(peer_row, cursor)

    def get_next_time(self, row: i64) -> i64:
        """Return the arrival time of the port's next credit, or at least NEVER."""
        return self._entries.get_time(self._ports.get_read_cursor(row))

    def apply_next_credit(self, row: i64) -> i64:
        """Add the next credit to the port's count, and return `get_next_time`."""
        cursor = self._ports.get_read_cursor(row)
        credit = self._entries.get_value(cursor)
        self._entries.set_time(cursor, NEVER)
        self._ports.add_credits(row, credit & MAX_CHANNELS - 1, credit >> _POOL_BITS)
        cursor = advance_cursor(cursor)
        self._ports.set_read_cursor(row, cursor)
        return self._entries.get_time(cursor)

    def request_wakeup(self, row: i64) -> None:
        """Make the next `try_write` to the port's empty ring fail."""
        self._entries.set_time(self._ports.get_read_cursor(row), NEVER + row)

    def try_write(self, row: i64, time: i64, credit: i64) -> bool:
        """Send `credit` to the peer of `row`, unless its ring is full or it has requested a wake-up."""
        cursor = self._ports.get_write_cursor(row)
        if self._entries.get_time(cursor) != NEVER:
            return False
        self._entries.set_entry(cursor, time, credit)
        self._ports.set_write_cursor(row, advance_cursor(cursor))
        return True

    def get_waiting_peer(self, row: i64) -> i64:
        """Return the row of the peer if it has requested a wake-up, and otherwise at most 0."""
        return self._entries.get_time(self._ports.get_write_cursor(row)) - NEVER

    def cancel_wakeup(self, row: i64) -> None:
        self._entries.set_time(self._ports.get_write_cursor(row), NEVER)

    def count_credits_before(self, row: i64, pool: i64, time: i64) -> i64:
        """Count the credits of `pool` that the port has, or that arrive before `time`."""
        credit_count = self._ports.get_credits(row, pool)
        cursor = first_cursor = self._ports.get_read_cursor(row)
        while self._entries.get_time(cursor) < time:
            credit = self._entries.get_value(cursor)
            if credit & MAX_CHANNELS - 1 == pool:
                credit_count += credit >> _POOL_BITS
            cursor = advance_cursor(cursor)
            if cursor == first_cursor:
                break
        return credit_count

    def prefetch_rings(self, row: i64) -> None:
        self._entries.prefetch_entry(self._ports.get_read_cursor(row))
        self._entries.prefetch_entry(self._ports.get_write_cursor(row))
