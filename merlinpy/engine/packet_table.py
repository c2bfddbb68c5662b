"""The packets in a network. Each is one cache line of integers, identified by its offset: its slot.

A packet that Python code can see also has a `Request`. Built-in code reads any other through a shared one, a view.
"""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i32, i64

from merlinpy.engine import packed_route
from merlinpy.engine.intrinsics import FIRST_ALIGNED_INDEX, prefetch_element, store_unchecked
from merlinpy.engine.packet_header import (
    HAS_PACKED_ROUTE,
    HAS_REQUEST,
    IS_INJECTED,
    IS_TRACED,
    MAX_CHANNELS,
    get_input,
    get_input_vc,
    get_output,
    get_vc,
    replace_vc,
)
from merlinpy.engine.request import PATH_END, PLACEHOLDER, Request

NO_PACKET: Final = 0
MAX_FLITS: Final = (1 << 28) - 1
ROW_SIZE: Final = 8

# Columns.
_TIME: Final = 0  # arrival time at the end of the last link
_HEADER: Final = 1
_NEXT: Final = 2  # the next slot in a queue, in a tick's chain or in the free list
_SIZE: Final = 3  # flits, virtual network and destination address
_ROUTE: Final = 4  # the packed route, or the routing's cursor, waypoint and stage
_CREATED: Final = 5
_INJECTED: Final = 6
_ORIGIN: Final = 7  # source, size in bits and sequence number + 1
_TAIL_TIME: Final = _CREATED  # of a packet with a Request

# Fields. A packet with a value that does not fit has a Request.
_VN_SHIFT: Final = 28
_ADDRESS_SHIFT: Final = 40
_ID_BITS: Final = 22  # of addresses, endpoint ids, sequence numbers, cursors and waypoints
_ID_MASK: Final = (1 << _ID_BITS) - 1
_HIGH_SHIFT: Final = 2 * _ID_BITS
_HIGH_BITS: Final = 63 - _HIGH_SHIFT  # of sizes in bits and stages


@final
class PacketTable:
    def __init__(self) -> None:
        self._words: Final = vec[i64]([0] * (FIRST_ALIGNED_INDEX + ROW_SIZE))
        self._free_slot: i64 = NO_PACKET
        self.view: Final = Request()  # for routings and arbiters
        self._sink_view: Final = Request()  # a routing that reads a queue length may cause a delivery
        self._requests: Final = vec[Request]([PLACEHOLDER])
        self.allows_packed_routes = True  # no router needs its routing to see a packet that has a complete path
        self.is_path_order_kept = True  # packets with the same packed route cannot overtake each other
        self.needs_requests = False  # a user's component or a control plane may look at any packet
        self.view.is_view = self._sink_view.is_view = True

    def get_time(self, slot: i64) -> i64:
        return self._words[slot + _TIME]

    def set_time(self, slot: i64, time: i64) -> None:
        store_unchecked(self._words, slot + _TIME, time)

    def get_header(self, slot: i64) -> i64:
        return self._words[slot + _HEADER]

    def set_header(self, slot: i64, header: i64) -> None:
        store_unchecked(self._words, slot + _HEADER, header)

    def get_next(self, slot: i64) -> i64:
        return self._words[slot + _NEXT] & 0xFFFFFFFF

    def set_next(self, slot: i64, next_slot: i64) -> None:
        store_unchecked(self._words, slot + _NEXT, next_slot)

    def get_flits(self, slot: i64) -> i64:
        return self._words[slot + _SIZE] & MAX_FLITS

    def get_network_vn(self, slot: i64) -> i64:
        return self._words[slot + _SIZE] >> _VN_SHIFT & MAX_CHANNELS - 1

    def get_input_pool(self, slot: i64, header: i64) -> i64:
        """Return the credit pool of the input buffer that holds the packet. A host link has one for each VN."""
        network_vn, input_vc = self.get_network_vn(slot), get_input_vc(header)
        return network_vn if header & IS_INJECTED else input_vc

    def get_size_in_bits(self, slot: i64) -> i64:
        if self.get_header(slot) & HAS_REQUEST:
            return self._requests[slot >> 3].size_in_bits
        return self._words[slot + _ORIGIN] >> _HIGH_SHIFT

    def get_packed_route(self, slot: i64) -> i64:
        return self._words[slot + _ROUTE]

    def set_packed_route(self, slot: i64, ports: i64) -> None:
        store_unchecked(self._words, slot + _ROUTE, ports)

    def set_injection_time(self, slot: i64, header: i64, time: i64) -> None:
        if header & HAS_REQUEST:
            self._requests[slot >> 3].injected = time
        else:
            store_unchecked(self._words, slot + _INJECTED, time)

    def advance_tail_time(self, slot: i64, end_time: i64, delay: i64) -> None:
        """Account for a transmission until `end_time`, of a packet with a Request, on a link with this `delay`."""
        store_unchecked(self._words, slot + _TAIL_TIME, max(self._words[slot + _TAIL_TIME], end_time) + delay)

    def prefetch_packet(self, slot: i64) -> None:
        prefetch_element(self._words, slot)

    def _allocate_slot(self) -> i64:
        if self._free_slot == NO_PACKET:
            self._grow_table()
        slot = self._free_slot
        self._free_slot = self.get_next(slot)
        return slot

    def _grow_table(self) -> None:
        first_slot, slot_count = len(self._words), len(self._requests)
        self._words = extend(self._words, self._words[FIRST_ALIGNED_INDEX:])  # type: ignore[misc]
        self._requests = extend(self._requests, vec[Request]([PLACEHOLDER] * slot_count))  # type: ignore[misc]
        for index in range(slot_count - 1, -1, -1):
            self.free_slot(first_slot + index * ROW_SIZE)

    def free_slot(self, slot: i64) -> None:
        """Remove a packet that has no Request. The most recently freed slot, still cached, is reused first."""
        self.set_next(slot, self._free_slot)
        self._free_slot = slot

    def add_values(
        self, flits: i64, vn: i64, address: i64, source: i64, bits: i64, sequence: i64, created: i64, ports: i64
    ) -> i64:
        """Add a packet without a Request, for which `can_hold_values` is true. `ports` is its packed route, if any."""
        slot = self._allocate_slot()
        self.set_header(slot, replace_vc(i64(ports != packed_route.NO_PACKED_ROUTE) * HAS_PACKED_ROUTE, vn))
        store_unchecked(self._words, slot + _SIZE, address << _ADDRESS_SHIFT | vn << _VN_SHIFT | flits)
        store_unchecked(self._words, slot + _ROUTE, ports)
        store_unchecked(self._words, slot + _CREATED, created)
        store_unchecked(self._words, slot + _ORIGIN, bits << _HIGH_SHIFT | (sequence + 1) << _ID_BITS | source)
        return slot

    def add_request(self, request: Request) -> i64:
        """Add `request`, on `request.vc`, and return its slot."""
        slot = self._allocate_slot()
        self.set_time(slot, request.time)
        self.set_header(slot, replace_vc(i64(request.is_traced) * IS_TRACED, request.vc))
        store_unchecked(self._words, slot + _SIZE, request.network_vn << _VN_SHIFT | request.flits)
        self._attach_request(slot, request)
        return slot

    def _attach_request(self, slot: i64, request: Request) -> None:
        request.slot = i32(slot)
        _store_request(self._requests, slot >> 3, request)
        self.set_header(slot, self.get_header(slot) | HAS_REQUEST)
        store_unchecked(self._words, slot + _TAIL_TIME, request.tail_time)

    def load_for_routing(self, slot: i64, header: i64) -> Request:
        """Return the packet's Request, or else the view, with what a routing reads. `header` must be current."""
        if header & HAS_REQUEST:
            request = self._requests[slot >> 3]
        else:
            request = self.view
            self._load_values(slot, request)
            self._load_routing_state(slot, request)
        request.time = self.get_time(slot)
        request.vc = get_vc(header)
        request.port = get_input(header)
        return request

    def load_destination(self, slot: i64, header: i64) -> None:
        """Give the view what a stateless routing reads of a packet without a Request."""
        size = self._words[slot + _SIZE]
        self.view.network_vn = size >> _VN_SHIFT & MAX_CHANNELS - 1
        self.view.address = size >> _ADDRESS_SHIFT
        self.view.vc = get_vc(header)

    def _load_values(self, slot: i64, request: Request) -> None:
        size, origin = self._words[slot + _SIZE], self._words[slot + _ORIGIN]
        request.flits = size & MAX_FLITS
        request.network_vn = size >> _VN_SHIFT & MAX_CHANNELS - 1
        request.address = size >> _ADDRESS_SHIFT
        request.src = origin & _ID_MASK
        request.size_in_bits = origin >> _HIGH_SHIFT
        request.injected = self._words[slot + _INJECTED]

    def _load_routing_state(self, slot: i64, request: Request) -> None:
        state = self._words[slot + _ROUTE]
        request.cursor = state & _ID_MASK
        request.waypoint = state >> _ID_BITS & _ID_MASK
        request.stage = state >> _HIGH_SHIFT

    def _load_receiver_values(self, slot: i64, request: Request) -> None:
        request.sequence = (self._words[slot + _ORIGIN] >> _ID_BITS & _ID_MASK) - 1
        request.created = self._words[slot + _CREATED]

    def save_routing_state(self, slot: i64, header: i64) -> i64:
        """Store what a routing has written to the view. Return `header`, with HAS_REQUEST if that did not fit."""
        view = self.view
        if len(view.steps) or (view.cursor | view.waypoint) >> _ID_BITS | view.stage >> _HIGH_BITS:
            self._attach_view(slot)
            return header | HAS_REQUEST
        store_unchecked(self._words, slot + _ROUTE, view.stage << _HIGH_SHIFT | view.waypoint << _ID_BITS | view.cursor)
        return header

    def _attach_view(self, slot: i64) -> None:
        self._load_receiver_values(slot, self.view)
        self._attach_request(slot, self.view.copy_view())
        self.view.clear_path()

    def load_request(self, slot: i64) -> Request:
        """Return the packet's Request, or else the view, with the packet's position in its router."""
        header = self.get_header(slot)
        request = self.load_for_routing(slot, header)
        request.output = i32(get_output(header))
        request.input_vc = i32(get_input_vc(header))
        request.pool = i32(self.get_input_pool(slot, header))
        return request

    def get_request(self, slot: i64) -> Request:
        """Return the packet's Request, which it keeps from now on, with the packet's position in its router."""
        header = self.get_header(slot)
        if header & HAS_REQUEST == 0:  # this must not use `view`, which a routing may be reading
            request = Request()
            request.is_in_flight = True
            self._load_values(slot, request)
            self._load_receiver_values(slot, request)
            if header & HAS_PACKED_ROUTE == 0:
                self._load_routing_state(slot, request)
            self._attach_request(slot, request)
        return self.load_request(slot)

    def holds_request(self, request: Request) -> bool:
        index = i64(request.slot) >> 3
        return 0 <= index < len(self._requests) and self._requests[index] is request

    def take_request(self, slot: i64) -> Request:
        """Remove the packet, and return its Request."""
        request = self.get_request(slot)
        request.tail_time = self._words[slot + _TAIL_TIME]
        self._restore_cursor(slot, request)
        self._detach_request(slot, request)
        self.free_slot(slot)
        return request

    def take_for_sink(self, slot: i64, time: i64) -> Request:
        """Remove the packet, which arrives at `time`. Return its Request, or else the view, with what sinks read."""
        if self.get_header(slot) & HAS_REQUEST:
            request = self._requests[slot >> 3]
            self._detach_request(slot, request)
        else:
            request = self._sink_view
            self._load_values(slot, request)
            self._load_receiver_values(slot, request)
        request.time = time
        self.free_slot(slot)
        return request

    def _detach_request(self, slot: i64, request: Request) -> None:
        """Undo any change that a plug-in has made to the attributes by which credits are returned."""
        request.flits = self.get_flits(slot)
        request.network_vn = self.get_network_vn(slot)
        _store_request(self._requests, slot >> 3, PLACEHOLDER)

    def get_bare_packed_route(self, slot: i64) -> i64:
        """Return the packed route of a packet whose Request has no path to replace it, or else NO_PACKED_ROUTE."""
        is_bare = self.get_header(slot) & HAS_PACKED_ROUTE != 0 and not self._requests[slot >> 3].has_path()
        return self.get_packed_route(slot) if is_bare else i64(packed_route.NO_PACKED_ROUTE)

    def restore_packed_route(self, slot: i64, ports: i64) -> None:
        if ports != packed_route.NO_PACKED_ROUTE:
            self.set_packed_route(slot, ports)
            self.set_header(slot, self.get_header(slot) | HAS_PACKED_ROUTE)

    def _restore_cursor(self, slot: i64, request: Request) -> None:
        """Replace the packet's packed route by the position on the path of `request` that it has reached."""
        header = self.get_header(slot)
        if header & HAS_PACKED_ROUTE and request.has_path():
            while request.steps[request.cursor] != PATH_END:
                request.cursor += 1
            request.cursor -= packed_route.count_hops(self.get_packed_route(slot))
            self.set_header(slot, header & ~HAS_PACKED_ROUTE)

    def disable_packed_routes(self) -> None:
        """Make every router call its routing from now on. Requires `needs_requests`."""
        if self.allows_packed_routes:
            self.allows_packed_routes = False
            for request in self._requests:
                if request is not PLACEHOLDER:
                    self._restore_cursor(i64(request.slot), request)

    def export_values(self, slot: i64, words: vec[i64], offset: i64) -> None:
        """Remove a packet that has no Request, and write its row to `words` at `offset`."""
        for column in range(i64(ROW_SIZE)):
            words[offset + column] = self._words[slot + column]
        self.free_slot(slot)

    def import_values(self, words: vec[i64], offset: i64) -> i64:
        """Add the packet that `export_values` has written, and return its slot."""
        slot = self._allocate_slot()
        for column in range(i64(ROW_SIZE)):
            store_unchecked(self._words, slot + column, words[offset + column])
        return slot

    def list_requests(self, slot: i64, last_slot: i64) -> list[Request]:
        """Return the Requests of a queue, from `slot` to `last_slot`."""
        requests = [self.get_request(slot)]
        while slot != last_slot:
            slot = self.get_next(slot)
            requests.append(self.get_request(slot))
        return requests


def can_hold_values(address: i64, source: i64, bits: i64, sequence: i64) -> bool:
    return (address | source | sequence + 1) >> _ID_BITS | bits >> _HIGH_BITS == 0


def _store_request(requests: vec[Request], index: i64, request: Request) -> None:
    """See `store_integer`."""
    requests[index] = request
