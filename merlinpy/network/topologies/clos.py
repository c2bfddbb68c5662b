"""Multipath routing on a folded Clos network."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr, u32

from merlinpy.engine.request import NEVER, Request
from merlinpy.network.routing.hashing import hash_flow, hash_packet, mix_hash, scale_hash
from merlinpy.network.topologies.layouts.clos import CLOS_ALGORITHMS, ClosParams
from merlinpy.network.topologies.regular import RegularRouting

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_ECMP: Final = 0  # indexes into CLOS_ALGORITHMS
_ADAPTIVE: Final = 1


@mypyc_attr(allow_interpreted_subclasses=True)
class ClosRouting(RegularRouting):
    """Routes up until the destination is below, over any of the equal next hops. `request.stage` is the flow hash."""

    Params: ClassVar[Any] = ClosParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        layout, params = self._layout, self.params
        level, group, _ = layout.get_location(self.router_id)
        self._subtree_size: Final[i64] = math.prod(layout.down_port_counts[:level])  # endpoints below each neighbour
        self._address_count: Final[i64] = self._subtree_size * layout.down_port_counts[level]
        self._first_address: Final[i64] = group * self._address_count
        self._bundle_size: Final[i64] = layout.bundle_sizes[level]
        self._down_port_count: Final[i64] = layout.count_down_ports(level)
        self._up_port_count: Final[i64] = layout.get_radix(self.router_id) - self._down_port_count
        self._algorithm: Final[i64] = CLOS_ALGORITHMS.index(params.routing_alg)
        self._salt: Final[i64] = hash_flow(params.routing_seed, self.router_id, 0, params.routing_seed)
        self._min_spray_bits: Final[i64] = params.min_spray_size
        self._thresholds: Final = vec[i64](params.adaptive_thresholds or ())
        self._draw_count: i64 = 0
        self._is_leaf: Final[bool] = level == 0
        self._turn_index: i64 = 0
        self._port_orders: Final[dict[int, list[int]]] = {}  # by destination; a leaf has one for all

    def _is_deterministic(self) -> bool:
        return self._algorithm == _ECMP

    def routes_by_hash(self) -> bool:
        return self._bypass is None and self._path_registry is None and not self.depends_on_order()

    def _admit_packet(self, request: Request, source: i64) -> None:
        request.stage = hash_packet(source, request.address, request.entropy)

    @final
    def _find_ports(self, address: i64) -> tuple[i64, i64]:
        """Return the first of the equal next hops to `address`, and their number."""
        offset = address - self._first_address
        if offset < 0 or offset >= self._address_count:
            return self._down_port_count, self._up_port_count
        neighbour_index = i64(u32(offset) // u32(self._subtree_size))  # a 32-bit division is faster
        return neighbour_index * self._bundle_size, self._bundle_size

    def route_by_hash(self, address: i64, flow_hash: i64) -> i64:
        first_port, port_count = self._find_ports(address)
        return first_port + scale_hash(mix_hash(flow_hash, self._salt), port_count)

    def _select_output(self, request: Request, port: i64) -> i64:
        if self._algorithm == _ECMP or request.size_in_bits < self._min_spray_bits:
            return self.route_by_hash(request.address, request.stage)
        first_port, port_count = self._find_ports(request.address)
        if port_count == 1:
            return first_port
        if self._algorithm == _ADAPTIVE:
            return self._find_shortest_queue(request, first_port, port_count)
        return self._select_round_robin(request.address, first_port, port_count)

    @final
    def _draw_below(self, bound: i64) -> i64:
        self._draw_count += 1
        return scale_hash(mix_hash(self._salt, self._draw_count), bound)

    @final
    def _find_shortest_queue(self, request: Request, first_port: i64, port_count: i64) -> i64:
        best_port = first_port
        min_length: i64 = NEVER
        tie_count: i64 = 0
        flit_bits = (request.size_in_bits + request.flits - 1) // request.flits
        for port in range(first_port, first_port + port_count):
            length = self.queue_length(port, request.vc)
            if len(self._thresholds):
                is_sending = self._ports[port].busy_until > self._event_queue.now
                queued_bits = length * flit_bits + i64(is_sending) * request.size_in_bits
                length = 0
                for threshold in self._thresholds:
                    length += i64(queued_bits >= threshold)
            if length <= min_length:
                tie_count = tie_count + 1 if length == min_length else i64(1)
                min_length = length
                if tie_count == 1 or self._draw_below(tie_count) == 0:
                    best_port = port
        return best_port

    @final
    def _select_round_robin(self, address: i64, first_port: i64, port_count: i64) -> i64:
        """As in htsim, the switch has one counter, and shuffles the order of the destination that ends a round."""
        key = i64(0) if self._is_leaf else address
        ports = self._port_orders.get(key)
        if ports is None:
            ports = self._port_orders[key] = list(range(first_port, first_port + port_count))
            self._shuffle_ports(ports)
        if self._turn_index >= port_count:
            self._turn_index = 0
            self._shuffle_ports(ports)
        self._turn_index += 1
        return ports[self._turn_index - 1]

    @final
    def _shuffle_ports(self, ports: list[int]) -> None:
        for index in range(1, len(ports)):
            other_index = self._draw_below(index + 1)
            ports[index], ports[other_index] = ports[other_index], ports[index]
