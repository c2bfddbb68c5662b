"""The routers of a process: one cache line of state for each, and the objects that its slow paths need."""

from collections.abc import Callable
from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.intrinsics import FIRST_ALIGNED_INDEX, LINE_WORDS, prefetch_element, store_unchecked
from merlinpy.engine.port import Port
from merlinpy.engine.port_table import get_row_size
from merlinpy.engine.request import Request
from merlinpy.network.router.long_links import LongLink
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.router.sources import SourceGroup
from merlinpy.network.router.stall_counter import StallCounter

# Flags.
IS_ORDERED: Final = 1  # the routing or an observer depends on the order of arrivals and moves
IS_OBSERVED: Final = 2  # a granted packet or its output may be read before the packet leaves
IS_CUSTOMIZED: Final = 4  # users' code runs in it, and may read the time or set timers
HAS_LRU_ARBITER: Final = 8  # with no override, so that the crossbar need not call it
OFFERS_BLOCKED: Final = 16  # a head is a candidate whenever its input is free
IS_UNLIMITED: Final = 32  # a grant occupies neither the input nor the output port
OBSERVES_INJECTIONS: Final = 64
OBSERVES_ARRIVALS: Final = 128
OBSERVES_MOVES: Final = 256
COUNTS_STALLS: Final = 512
HAS_STATISTICS: Final = 1024
HAS_LONG_LINKS: Final = 2048
HAS_FAILED_PORTS: Final = 4096  # now or earlier
HAS_STARVED_SOURCE: Final = 8192  # a source waits for a credit that the router has yet to return
WAS_EMPTY: Final = 16384  # no packet was in an input queue after the last tick that ran
OBSERVES_PACKED_ROUTES: Final = 32768
IS_STATELESS: Final = 65536  # see `Routing._is_stateless`
_FLAG_MASK: Final = 0xFFFFFF
_VC_COUNT_SHIFT: Final = 24
_PORT_COUNT_SHIFT: Final = 40

# Columns.
_FIRST_PORT_ROW: Final = 0
_SHAPE: Final = 1  # port count, VC count and flags
_PERIOD: Final = 2
_LAST_TICK: Final = 3
_HEAD_COUNT: Final = 4
_TIMESTAMP: Final = 5
_SOURCE_TIME: Final = 6
_SENDING_PORTS: Final = 7

SENDING_PORT_BITS: Final = 32
"""Port i has the bit i % SENDING_PORT_BITS in `sending_ports`."""


@final
class RouterParts:
    def __init__(self, event_queue: EventQueue, routing: Routing, ports: vec[Port], sources: SourceGroup) -> None:
        self.event_queue: Final = event_queue
        self.routing: Final = routing
        self.ports: Final = ports
        self.sources: Final = sources
        self.first_vcs = vec[i64]()  # by virtual network
        self.long_links = vec[LongLink]()
        self.stall_counter: StallCounter | None = None
        self.on_arrival: Callable[[Request, int], None] | None = None
        self.on_move: Callable[[Request, int, int], None] | None = None


@final
class RouterTable:
    """A router has the index of its event queue. The attributes hold the row of the one that is selected."""

    def __init__(self, queue_count: i64) -> None:
        self._words: Final = vec[i64]([0] * FIRST_ALIGNED_INDEX)
        self._rows: Final = vec[i64]([0] * queue_count)
        self._row: i64 = 0
        self.index: i64 = 0
        self.flags: i64 = 0
        self.first_port_row: i64 = 0
        self.port_row_size: i64 = 0
        self.port_count: i64 = 0
        self.vc_count: i64 = 0
        self.period: i64 = 1
        self.last_tick: i64 = 0  # last tick of the interval already simulated
        self.head_count: i64 = 0  # non-empty input queues
        self.timestamp: i64 = 0  # of the last grant, for LRU arbitration
        self.source_time: i64 = 0  # lower bound on the next arrival from a source
        self.sending_ports: i64 = 0  # bits of the output ports that may have queued packets
        self._parts: Final = vec[RouterParts]()
        self._sources: Final = vec[SourceGroup]()

    def add_router(self, parts: RouterParts, vc_count: i64, period: i64, flags: i64) -> None:
        """Add a router, whose ports have consecutive rows, and select it."""
        index, row = parts.event_queue.queue_index, len(self._words)
        self._words = extend(self._words, vec[i64]([0] * LINE_WORDS))  # type: ignore[misc]
        if row == FIRST_ALIGNED_INDEX:  # the other queues get any elements, since optional ones are slow
            self._parts = vec[RouterParts]([parts] * len(self._rows))  # type: ignore[misc]
            self._sources = vec[SourceGroup]([parts.sources] * len(self._rows))  # type: ignore[misc]
        self._rows[index] = row
        self._parts[index] = parts
        self._sources[index] = parts.sources
        self._words[row + _FIRST_PORT_ROW] = parts.ports[0].row if len(parts.ports) else i64(0)
        self._words[row + _SHAPE] = (
            len(parts.ports) << _PORT_COUNT_SHIFT | vc_count << _VC_COUNT_SHIFT | flags | WAS_EMPTY
        )
        self._words[row + _PERIOD] = period
        self.select_router(index)

    def select_router(self, index: i64) -> None:
        row = self._row = self._rows[index]
        shape = self._words[row + _SHAPE]
        self.index = index
        self.flags = shape & _FLAG_MASK
        self.first_port_row = self._words[row + _FIRST_PORT_ROW]
        self.port_count = shape >> _PORT_COUNT_SHIFT
        self.vc_count = shape >> _VC_COUNT_SHIFT & 0xFFFF
        self.port_row_size = get_row_size(shape >> _VC_COUNT_SHIFT & 0xFFFF)
        self.period = self._words[row + _PERIOD]
        self.last_tick = self._words[row + _LAST_TICK]
        self.head_count = self._words[row + _HEAD_COUNT]
        self.timestamp = self._words[row + _TIMESTAMP]
        self.source_time = self._words[row + _SOURCE_TIME]
        self.sending_ports = self._words[row + _SENDING_PORTS]

    def save_router(self) -> None:
        row = self._row
        store_unchecked(self._words, row + _SHAPE, self._words[row + _SHAPE] & ~_FLAG_MASK | self.flags)
        store_unchecked(self._words, row + _LAST_TICK, self.last_tick)
        store_unchecked(self._words, row + _HEAD_COUNT, self.head_count)
        store_unchecked(self._words, row + _TIMESTAMP, self.timestamp)
        store_unchecked(self._words, row + _SOURCE_TIME, self.source_time)
        store_unchecked(self._words, row + _SENDING_PORTS, self.sending_ports)

    def schedule_sources(self, index: i64, time: i64) -> None:
        """Lower the `source_time` of a router that is not selected."""
        column = self._rows[index] + _SOURCE_TIME
        store_unchecked(self._words, column, min(self._words[column], time))

    def get_parts(self) -> RouterParts:
        return self._parts[self.index]

    def get_sources(self, index: i64) -> SourceGroup:
        return self._sources[index]

    def prefetch_router(self, index: i64) -> None:
        prefetch_element(self._words, self._rows[index])

    def get_port_row(self, port: i64) -> i64:
        return self.first_port_row + port * self.port_row_size

    def add_sending_port(self, port: i64) -> None:
        self.sending_ports |= 1 << (port & SENDING_PORT_BITS - 1)

    def locate_port_row(self, index: i64, port: i64) -> i64:
        """Return the row of `port` of any router."""
        row = self._rows[index]
        return self._words[row + _FIRST_PORT_ROW] + port * get_row_size(
            self._words[row + _SHAPE] >> _VC_COUNT_SHIFT & 0xFFFF
        )
