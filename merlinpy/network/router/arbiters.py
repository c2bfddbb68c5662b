"""Crossbar arbiters, which set the priority of packets that compete for a port."""

from typing import TYPE_CHECKING, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent, is_overridden
from merlinpy.engine.intrinsics import modulo
from merlinpy.engine.packet_header import get_input, get_input_vc, get_output
from merlinpy.engine.request import Request
from merlinpy.engine.rng import WORD_MASK, XorShift
from merlinpy.network.router.crossbar import Crossbar
from merlinpy.network.router.router_table import HAS_LRU_ARBITER, WAS_EMPTY

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_INPUT_BITS: Final = (1 << 32) - 1


@mypyc_attr(allow_interpreted_subclasses=True)
class Arbiter(SubComponent):
    """Grants the crossbar to candidates in order of `rank`. Override `rank`, or replace `arbitrate`.

    A candidate is the head of an input queue. It requests a move from `request.port` to `request.output`.
    """

    RANKS_BLOCKED_PACKETS: ClassVar[bool] = False
    """Also rank packets whose output is busy or full. This disables tick skipping while a packet is queued."""
    UNLIMITED: ClassVar[bool] = False
    """A grant occupies neither the input port nor the output port."""
    COUNTS_STALLS: ClassVar[bool] = True

    def attach_crossbar(self, crossbar: Crossbar) -> None:
        """Initialize the state for this router. Called once, before the run. All routers share `crossbar`."""

    def rank(self, request: Request) -> i64:
        """Return the priority of `request`, lowest first. Ties go to the lower input port, then the lower VC."""
        return 0

    def arbitrate(self, crossbar: Crossbar) -> None:
        """Call `crossbar.grant(request)` on any of `crossbar.candidates()`. It returns False for a blocked packet."""
        for request in self._sort_candidates(crossbar):
            crossbar.grant(request)

    @final
    def _sort_candidates(self, crossbar: Crossbar) -> list[Request]:
        """Return the candidates sorted by `rank`, which may be any number."""
        candidates = crossbar.candidates()
        return sorted(candidates, key=self.rank) if len(candidates) > 1 else candidates

    @final
    def _rank_candidates(self, crossbar: Crossbar) -> None:
        crossbar.ready.set_ranking([request.slot for request in self._sort_candidates(crossbar)])


@mypyc_attr(allow_interpreted_subclasses=True)
class LruArbiter(Arbiter):
    """Grants the least recently granted input queue first."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._crossbar: Crossbar | None = None
        self._has_default_rank: Final = not is_overridden(self, LruArbiter, "rank")

    def attach_crossbar(self, crossbar: Crossbar) -> None:
        self._crossbar = crossbar
        crossbar.reset_grant_timestamps()
        is_plain = not (type(self).UNLIMITED or type(self).RANKS_BLOCKED_PACKETS)
        if is_plain and self._has_default_rank and not is_overridden(self, LruArbiter, "arbitrate"):
            crossbar.router.flags |= HAS_LRU_ARBITER

    def rank(self, request: Request) -> i64:
        assert self._crossbar is not None
        row = self._crossbar.router.get_port_row(request.port)
        return max(self._crossbar.ports.get_grant_timestamp(row, i64(request.input_vc)), i64(0))

    def arbitrate(self, crossbar: Crossbar) -> None:
        if self._has_default_rank:
            crossbar.rank_by_last_grant()
        else:
            self._rank_candidates(crossbar)
        crossbar.grant_and_record()


@mypyc_attr(allow_interpreted_subclasses=True)
class InfiniteLruArbiter(LruArbiter):
    """An LRU arbiter on a crossbar that moves any number of packets per tick."""

    UNLIMITED: ClassVar[bool] = True
    COUNTS_STALLS: ClassVar[bool] = False


@mypyc_attr(allow_interpreted_subclasses=True)
class RoundRobinArbiter(Arbiter):
    """Rotates the highest-priority input port every tick.

    A port's highest-priority VC rotates in every tick in which the input is free and the router is not empty. Both
    pointers are computed from tick counts, so idle ticks can be skipped.
    """

    COUNTS_STALLS: ClassVar[bool] = False

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._port_count: i64 = 0
        self._vc_count: i64 = 0
        self._tick: i64 = 0
        self._empty_tick_count: i64 = 0
        self._busy_tick_counts = vec[i64]()  # indexed by port; excludes ticks in which the router is empty
        self._all_inputs_free_tick: i64 = 0  # first tick at which every input is free
        self._has_default_rank: Final = not is_overridden(self, RoundRobinArbiter, "rank")
        self._is_unlimited: Final[bool] = type(self).UNLIMITED

    def attach_crossbar(self, crossbar: Crossbar) -> None:
        self._port_count = crossbar.router.port_count
        self._vc_count = crossbar.router.vc_count
        self._busy_tick_counts = vec[i64]([0] * self._port_count)

    def rank(self, request: Request) -> i64:
        return self._rank_queue(request.port, i64(request.input_vc))

    @final
    def _rank_queue(self, port: i64, vc: i64) -> i64:
        rotation_count = self._tick - 1 - self._empty_tick_count - self._busy_tick_counts[port]
        vc_distance = _wrap_distance(vc - modulo(rotation_count, self._vc_count), self._vc_count)
        port_distance = _wrap_distance(port - modulo(self._tick - 1, self._port_count), self._port_count)
        return port_distance * self._vc_count + vc_distance

    def arbitrate(self, crossbar: Crossbar) -> None:
        self._count_ticks(crossbar)
        if crossbar.ready.count > 1:
            self._rank_conflicts(crossbar)
        for position in range(crossbar.ready.count):
            slot = crossbar.ready.get_slot(position)
            header, flits = crossbar.packets.get_header(slot), crossbar.packets.get_flits(slot)
            if crossbar.offer_grant(slot, header) and flits > 1:
                self._record_busy_input(get_input(header), flits)

    @final
    def _rank_conflicts(self, crossbar: Crossbar) -> None:
        """Rank the candidates, unless the order of the grants has no effect."""
        if not self._has_default_rank:
            self._rank_candidates(crossbar)
            return
        conflict_mask = i64(-1) if self._is_unlimited else _find_conflicts(crossbar)
        if conflict_mask == 0:
            return
        first_port = modulo(self._tick - 1, self._port_count)
        for index in range(crossbar.ready.count):
            header = crossbar.packets.get_header(crossbar.ready.get_slot(index))
            if conflict_mask & _INPUT_BITS:
                rank = self._rank_queue(get_input(header), get_input_vc(header))
            else:  # only outputs conflict, so the input port determines the rank
                rank = _wrap_distance(get_input(header) - first_port, self._port_count)
            crossbar.ready.set_rank(index, rank)

    @final
    def _count_ticks(self, crossbar: Crossbar) -> None:
        empty_since, tick = self._tick + 1, crossbar.tick
        self._tick = tick
        if crossbar.router.flags & WAS_EMPTY:
            self._empty_tick_count += tick - empty_since
            if self._all_inputs_free_tick > empty_since:
                for port in range(self._port_count):
                    free_tick = crossbar.ports.get_input_free_tick(crossbar.router.get_port_row(port))
                    self._busy_tick_counts[port] -= max(min(free_tick, tick) - empty_since, i64(0))

    @final
    def _record_busy_input(self, port: i64, flits: i64) -> None:
        self._busy_tick_counts[port] += flits - 1
        self._all_inputs_free_tick = max(self._all_inputs_free_tick, self._tick + flits)


def _wrap_distance(distance: i64, count: i64) -> i64:
    """Return `distance % count` for a `distance` between `-count` and `count`."""
    return distance + (distance >> 63 & count)


def _find_conflicts(crossbar: Crossbar) -> i64:
    """Return a mask of ports that several candidates may request: inputs in bits 0-31, outputs above them.

    Port numbers are hashed into the bits, so false positives are possible. With 0, the grant order has no effect.
    """
    used_port_mask: i64 = 0
    conflict_mask: i64 = 0
    for index in range(crossbar.ready.count):
        header = crossbar.packets.get_header(crossbar.ready.get_slot(index))
        port_bits = 1 << (get_input(header) & 31) | 1 << (32 + min(get_output(header) & 31, i64(30)))
        conflict_mask |= used_port_mask & port_bits
        used_port_mask |= port_bits
    return conflict_mask


@mypyc_attr(allow_interpreted_subclasses=True)
class _HeapArbiter(Arbiter):
    """Ranks every head whose input is free, and pops them from a binary heap, which breaks ties as SST does."""

    RANKS_BLOCKED_PACKETS: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._ranks = vec[i64]()
        self._heap = vec[i64]()

    def arbitrate(self, crossbar: Crossbar) -> None:
        ready_count = crossbar.ready.count
        if len(self._ranks) < ready_count:
            self._ranks = vec[i64]([0] * (2 * ready_count))
            self._heap = vec[i64]([0] * (2 * ready_count))
        heap = self._heap
        ranks = self._ranks
        crossbar.rank_by_input()
        for i in range(ready_count):
            ranks[i] = self.rank(crossbar.packets.load_request(crossbar.ready.get_slot(i)))
            _sift_up(heap, ranks, i, i)
        while ready_count:
            slot = crossbar.ready.get_slot(heap[0])
            crossbar.offer_grant(slot, crossbar.packets.get_header(slot))
            ready_count -= 1
            # Bottom-up deletion: move the empty root slot down to a leaf, then sift the last entry up from it.
            empty_index: i64 = 0
            while 2 * empty_index + 1 < ready_count:
                child_index = 2 * empty_index + 2
                if child_index == ready_count or ranks[heap[child_index]] > ranks[heap[child_index - 1]]:
                    child_index -= 1
                heap[empty_index] = heap[child_index]
                empty_index = child_index
            _sift_up(heap, ranks, empty_index, heap[ready_count])


def _sift_up(heap: vec[i64], ranks: vec[i64], empty_index: i64, entry_index: i64) -> None:
    while empty_index > 0 and ranks[heap[(empty_index - 1) >> 1]] > ranks[entry_index]:
        heap[empty_index] = heap[(empty_index - 1) >> 1]
        empty_index = (empty_index - 1) >> 1
    heap[empty_index] = entry_index


@mypyc_attr(allow_interpreted_subclasses=True)
class AgeArbiter(_HeapArbiter):
    """Grants the packet with the earliest injection time first, at a resolution of 1 ns."""

    def rank(self, request: Request) -> i64:
        return request.injected // 1000


@mypyc_attr(allow_interpreted_subclasses=True)
class RandomArbiter(_HeapArbiter):
    """Draws a new random priority for each candidate in every tick."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._rng: Final = XorShift(69)  # SST's seed

    def rank(self, request: Request) -> i64:
        random_word = self._rng.next_word()
        while random_word == WORD_MASK:
            random_word = self._rng.next_word()
        return random_word
