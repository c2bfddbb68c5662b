"""The state of all ports, in one table. A port is identified by the offset of its row."""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import FIRST_ALIGNED_INDEX, LINE_WORDS, add_unchecked, prefetch_element, store_unchecked
from merlinpy.engine.packet_header import MAX_CHANNELS
from merlinpy.engine.request import NEVER

ASLEEP: Final = -1
UNUSED_ROW: Final = 3  # FIRST_ALIGNED_INDEX, as a literal so that mypyc inlines it
"""The row of every port that has none of its own. It is never written."""

# Flags in a port's link word. Without one of the first two, its target is the row of an endpoint's port.
TO_MAILBOX: Final = 1  # its target is the index of a mailbox
TO_RECEIVER: Final = 2  # its target is the index of a `LinkReceiver`
IS_HOST: Final = 4  # it sends to an endpoint, whose credit pools are the virtual networks
IS_BLOCKED: Final = 8  # every queued packet lacks credits
IS_FAILED: Final = 16
HAS_POLICY: Final = 32
HAS_STATISTICS: Final = 64
HAS_SINK: Final = 128
HAS_SOURCE: Final = 256  # a `PacketSource` steps it, instead of its event queue
HAS_PENDING_ARRIVALS: Final = 512  # its endpoint may have arrivals that no event has handled
HAS_LACKED_CREDITS: Final = 1024
HAS_LACKED_SHARED_CREDITS: Final = 2048  # on a VC whose index is not that of its pool
_PEER_PORT_SHIFT: Final = 16
_TARGET_SHIFT: Final = 32

# Columns. The first cache line is for sending only, and the second has all that receiving needs.
_TIMER: Final = 0
_DUE_TIME: Final = 1  # of the next step for queued packets
_OCCUPANCY: Final = 2  # 0 if no packet is queued, -slot of the only one, or else a bit for each non-empty VC
_QUEUED_FLITS: Final = 3
_READ_CURSOR: Final = 4  # of the ring of credits in flight to the port
_LAST_PACKET: Final = 5  # flits and VC + 1 of the last transmission
_BUSY_UNTIL: Final = 6
_SENT_PACKETS: Final = 7
_SENT_FLITS: Final = 8
_FLIT_TIME: Final = 9
_CAPACITY: Final = 10  # flits in each output queue
_OUTPUT_FREE_TICK: Final = 11
_LINK: Final = 12
_DELAY: Final = 13
_INPUT_FREE_TICK: Final = 14
_WRITE_CURSOR: Final = 15  # of the peer's ring of credits
_SINK: Final = _INPUT_FREE_TICK  # of an endpoint's port: the endpoint's address and the index of its sink
_DELIVERED_PACKETS: Final = _OUTPUT_FREE_TICK  # of an endpoint's port
# Columns of each VC.
_CREDITS: Final = 16  # of the pool with this index
_GRANT_TIMESTAMP: Final = 17
_INPUT_QUEUE: Final = 18
_OUTPUT_QUEUE: Final = 19
_OUTPUT_FLITS: Final = 20
_CHANNEL_SIZE: Final = 5
MIN_ROW_SIZE: Final = _CREDITS


def get_row_size(vc_count: i64) -> i64:
    return (_CREDITS + vc_count * _CHANNEL_SIZE + LINE_WORDS - 1) & -LINE_WORDS


def get_peer_port(link: i64) -> i64:
    return link >> _PEER_PORT_SHIFT & 0xFFFF


def get_target(link: i64) -> i64:
    return link >> _TARGET_SHIFT & 0x7FFFFFFF


# A queue is one word: its first and its last slot. `PacketTable.get_next` links them.


def make_queue(first_slot: i64, last_slot: i64) -> i64:
    return first_slot << 32 | last_slot


def get_first_slot(queue: i64) -> i64:
    return queue >> 32 & 0x7FFFFFFF


def get_last_slot(queue: i64) -> i64:
    return queue & 0x7FFFFFFF


@final
class PortTable:
    def __init__(self) -> None:
        self._words: Final = vec[i64]([0] * FIRST_ALIGNED_INDEX)

    def add_row(self, vc_count: i64) -> i64:
        row = len(self._words)
        self._words = extend(self._words, vec[i64]([0] * get_row_size(vc_count)))  # type: ignore[misc]
        self.set_timer(row, ASLEEP)
        self.set_due_time(row, NEVER)
        self.set_flit_time(row, 1)
        return row

    def get_timer(self, row: i64) -> i64:
        return self._words[row + _TIMER]

    def set_timer(self, row: i64, time: i64) -> None:
        store_unchecked(self._words, row + _TIMER, time)

    def get_due_time(self, row: i64) -> i64:
        return self._words[row + _DUE_TIME]

    def set_due_time(self, row: i64, time: i64) -> None:
        store_unchecked(self._words, row + _DUE_TIME, time)

    def get_occupancy(self, row: i64) -> i64:
        return self._words[row + _OCCUPANCY]

    def set_occupancy(self, row: i64, occupancy: i64) -> None:
        store_unchecked(self._words, row + _OCCUPANCY, occupancy)

    def get_queued_flits(self, row: i64) -> i64:
        return self._words[row + _QUEUED_FLITS]

    def set_queued_flits(self, row: i64, flits: i64) -> None:
        store_unchecked(self._words, row + _QUEUED_FLITS, flits)

    def get_read_cursor(self, row: i64) -> i64:
        return self._words[row + _READ_CURSOR]

    def set_read_cursor(self, row: i64, cursor: i64) -> None:
        store_unchecked(self._words, row + _READ_CURSOR, cursor)

    def get_write_cursor(self, row: i64) -> i64:
        return self._words[row + _WRITE_CURSOR]

    def set_write_cursor(self, row: i64, cursor: i64) -> None:
        store_unchecked(self._words, row + _WRITE_CURSOR, cursor)

    def get_last_vc(self, row: i64) -> i64:
        """Return the VC of the last transmission, or -1."""
        return (self._words[row + _LAST_PACKET] & 2 * MAX_CHANNELS - 1) - 1

    def get_last_flits(self, row: i64) -> i64:
        return self._words[row + _LAST_PACKET] >> 16 & 0xFFFFFFFF

    def set_last_packet(self, row: i64, vc: i64, flits: i64) -> None:
        store_unchecked(self._words, row + _LAST_PACKET, flits << 16 | vc + 1)

    def get_busy_until(self, row: i64) -> i64:
        return self._words[row + _BUSY_UNTIL]

    def set_busy_until(self, row: i64, time: i64) -> None:
        store_unchecked(self._words, row + _BUSY_UNTIL, time)

    def get_sent_packets(self, row: i64) -> i64:
        return self._words[row + _SENT_PACKETS]

    def get_sent_flits(self, row: i64) -> i64:
        return self._words[row + _SENT_FLITS]

    def add_sent_counts(self, row: i64, packet_count: i64, flits: i64) -> None:
        add_unchecked(self._words, row + _SENT_PACKETS, packet_count)
        add_unchecked(self._words, row + _SENT_FLITS, flits)

    def get_flit_time(self, row: i64) -> i64:
        return self._words[row + _FLIT_TIME]

    def set_flit_time(self, row: i64, flit_time: i64) -> None:
        store_unchecked(self._words, row + _FLIT_TIME, flit_time)

    def get_capacity(self, row: i64) -> i64:
        return self._words[row + _CAPACITY]

    def set_capacity(self, row: i64, flits: i64) -> None:
        store_unchecked(self._words, row + _CAPACITY, flits)

    def get_delay(self, row: i64) -> i64:
        return self._words[row + _DELAY]

    def set_delay(self, row: i64, delay: i64) -> None:
        store_unchecked(self._words, row + _DELAY, delay)

    def get_link(self, row: i64) -> i64:
        """Return the link word: the port's flags, the number of its peer, and the target of its packets."""
        return self._words[row + _LINK] & 0x7FFFFFFFFFFFFFFF

    def has_flag(self, row: i64, flag: i64) -> bool:
        return self._words[row + _LINK] & flag != 0

    def set_flag(self, row: i64, flag: i64, is_set: bool) -> None:
        store_unchecked(self._words, row + _LINK, self._words[row + _LINK] & ~flag | flag * i64(is_set))

    def set_target(self, row: i64, target_kind: i64, target: i64, peer_port: i64) -> None:
        flags = self.get_link(row) & (1 << _PEER_PORT_SHIFT) - 1 & ~(TO_MAILBOX | TO_RECEIVER) | target_kind
        store_unchecked(self._words, row + _LINK, target << _TARGET_SHIFT | peer_port << _PEER_PORT_SHIFT | flags)

    def get_input_free_tick(self, row: i64) -> i64:
        return self._words[row + _INPUT_FREE_TICK]

    def get_output_free_tick(self, row: i64) -> i64:
        return self._words[row + _OUTPUT_FREE_TICK]

    def occupy_crossbar_ports(self, input_row: i64, output_row: i64, free_tick: i64) -> None:
        store_unchecked(self._words, input_row + _INPUT_FREE_TICK, free_tick)
        store_unchecked(self._words, output_row + _OUTPUT_FREE_TICK, free_tick)

    def get_address(self, row: i64) -> i64:
        return self._words[row + _SINK] >> 32 & 0x7FFFFFFF

    def get_sink_index(self, row: i64) -> i64:
        return self._words[row + _SINK] & 0x7FFFFFFF

    def set_sink(self, row: i64, address: i64, sink_index: i64) -> None:
        store_unchecked(self._words, row + _SINK, address << 32 | sink_index)

    def get_delivered_packets(self, row: i64) -> i64:
        return self._words[row + _DELIVERED_PACKETS]

    def count_delivery(self, row: i64) -> None:
        add_unchecked(self._words, row + _DELIVERED_PACKETS, 1)

    def get_credits(self, row: i64, pool: i64) -> i64:
        return self._words[row + pool * _CHANNEL_SIZE + _CREDITS]

    def add_credits(self, row: i64, pool: i64, flits: i64) -> None:
        add_unchecked(self._words, row + pool * _CHANNEL_SIZE + _CREDITS, flits)

    def get_grant_timestamp(self, row: i64, vc: i64) -> i64:
        return self._words[row + vc * _CHANNEL_SIZE + _GRANT_TIMESTAMP]

    def set_grant_timestamp(self, row: i64, vc: i64, timestamp: i64) -> None:
        store_unchecked(self._words, row + vc * _CHANNEL_SIZE + _GRANT_TIMESTAMP, timestamp)

    def get_input_queue(self, row: i64, vc: i64) -> i64:
        return self._words[row + vc * _CHANNEL_SIZE + _INPUT_QUEUE]

    def set_input_queue(self, row: i64, vc: i64, queue: i64) -> None:
        store_unchecked(self._words, row + vc * _CHANNEL_SIZE + _INPUT_QUEUE, queue)

    def get_output_queue(self, row: i64, vc: i64) -> i64:
        return self._words[row + vc * _CHANNEL_SIZE + _OUTPUT_QUEUE]

    def set_output_queue(self, row: i64, vc: i64, queue: i64) -> None:
        store_unchecked(self._words, row + vc * _CHANNEL_SIZE + _OUTPUT_QUEUE, queue)

    def get_output_flits(self, row: i64, vc: i64) -> i64:
        return self._words[row + vc * _CHANNEL_SIZE + _OUTPUT_FLITS]

    def add_output_flits(self, row: i64, vc: i64, flits: i64) -> None:
        add_unchecked(self._words, row + vc * _CHANNEL_SIZE + _OUTPUT_FLITS, flits)

    def prefetch_row(self, row: i64) -> None:
        """Prefetch the port and its first VCs."""
        prefetch_element(self._words, row + _TIMER)
        prefetch_element(self._words, row + _SENT_FLITS)
        prefetch_element(self._words, row + _CREDITS)
