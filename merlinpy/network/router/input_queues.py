"""The input queues of the running router, and the routing of their heads."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine import packed_route
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_header import (
    HAS_PACKED_ROUTE,
    HAS_REQUEST,
    IS_INJECTED,
    add_input_vc,
    add_output,
    get_input,
    get_input_vc,
    increase_vc,
    replace_vc,
)
from merlinpy.engine.packet_table import NO_PACKET
from merlinpy.engine.port_table import IS_HOST, get_first_slot, get_last_slot, get_target, make_queue
from merlinpy.engine.request import Request
from merlinpy.network.router.router_table import (
    COUNTS_STALLS,
    IS_CUSTOMIZED,
    IS_ORDERED,
    IS_STATELESS,
    OBSERVES_ARRIVALS,
    OBSERVES_INJECTIONS,
    OBSERVES_PACKED_ROUTES,
    RouterTable,
)
from merlinpy.network.router.routing_base import Routing, RoutingDirectory

NOT_HEAD: Final = 0
_EMPTY: Final = 0
_HEAD_ONLY: Final = 1 << 31  # as a queue word, it has no slots


@final
class InputQueues:
    """Each VC of each input port has a queue. Its head is in the calendar or the mailbox, and the rest is linked."""

    def __init__(self, links: LinkLayer, router: RouterTable, routings: RoutingDirectory) -> None:
        self._ports: Final = links.ports
        self._packets: Final = links.packets
        self._router: Final = router
        self._routings: Final = routings

    def admit_packet(self, slot: i64, header: i64, tick: i64) -> i64:
        """Process an arrival before `tick`. Return its new header if it is the head of its queue, else NOT_HEAD."""
        row = self._router.get_port_row(get_input(header))
        link = self._ports.get_link(row)
        if self._router.flags & OBSERVES_ARRIVALS:
            header = self._notify_arrival(slot)
        if link & IS_HOST:
            header = self._inject_packet(slot, header | IS_INJECTED, get_target(link))
        header = add_input_vc(header)
        vc = get_input_vc(header)
        if vc >= self._router.vc_count:  # the neighbour has more VCs
            raise self.make_vc_error(self._packets.get_request(slot))
        queue = self._ports.get_input_queue(row, vc)
        if queue != _EMPTY:
            self._packets.set_header(slot, header)
            self._packets.set_next(slot, NO_PACKET)
            self._packets.set_next(get_last_slot(queue), slot)  # branchless: the row of NO_PACKET is unused
            self._ports.set_input_queue(row, vc, make_queue(get_first_slot(queue) or slot, slot))
            return NOT_HEAD
        self._ports.set_input_queue(row, vc, _HEAD_ONLY)
        self._router.head_count += 1
        if self._router.flags & COUNTS_STALLS:
            self._count_head(get_input(header), tick, True)
        return self._route_packet(slot, header, -1)

    def remove_only_head(self, row: i64, header: i64) -> bool:
        """Empty the queue of the input `row` and return True, if the head with this `header` is its only packet."""
        vc = get_input_vc(header)
        if self._ports.get_input_queue(row, vc) != _HEAD_ONLY:
            return False
        self._ports.set_input_queue(row, vc, _EMPTY)
        self._router.head_count -= 1
        if self._router.flags & COUNTS_STALLS:
            self._count_head(get_input(header), 0, False)
        return True

    def replace_head(self, row: i64, vc: i64, now: i64) -> i64:
        """Make the second packet of a queue its head, route it, and return its slot."""
        queue = self._ports.get_input_queue(row, vc)
        slot = get_first_slot(queue)
        next_slot = self._packets.get_next(slot)
        self._packets.prefetch_packet(next_slot)
        queue = make_queue(next_slot, get_last_slot(queue))
        self._ports.set_input_queue(row, vc, queue if next_slot else i64(_HEAD_ONLY))
        self._route_packet(slot, self._packets.get_header(slot), now)
        return slot

    def _count_head(self, port: i64, tick: i64, is_added: bool) -> None:
        stall_counter = self._router.get_parts().stall_counter
        assert stall_counter is not None
        if is_added:
            stall_counter.add_head(port, tick)
        else:
            stall_counter.remove_head(port)

    def _notify_arrival(self, slot: i64) -> i64:
        parts, request = self._router.get_parts(), self._packets.get_request(slot)
        assert parts.on_arrival is not None
        parts.event_queue.now = request.time
        parts.on_arrival(request, request.port)
        return self._packets.get_header(slot)

    def _inject_packet(self, slot: i64, header: i64, endpoint_row: i64) -> i64:
        """Move a packet from an endpoint to the first VC of its virtual network, and show it to the routing."""
        time, network_vn = self._packets.get_time(slot), self._packets.get_network_vn(slot)
        self._packets.set_injection_time(slot, header, time - self._ports.get_delay(endpoint_row))
        if network_vn:
            header = replace_vc(header, self._router.get_parts().first_vcs[network_vn])
        if header & HAS_PACKED_ROUTE or self._is_stateless(header):
            self._routings.count_routed_packet(self._router.index)
        elif self._router.flags & OBSERVES_INJECTIONS:
            return self._call_inject(slot, header, time)
        return header

    def _is_stateless(self, header: i64) -> bool:
        return self._router.flags & IS_STATELESS != 0 and header & HAS_REQUEST == 0

    def _call_inject(self, slot: i64, header: i64, time: i64) -> i64:
        routing, request = self._get_routing(time), self._packets.load_for_routing(slot, header)
        routing.inject(request, request.port)
        if not 0 <= request.vc < self._router.vc_count:
            raise self.make_vc_error(request)
        header = replace_vc(header, request.vc)
        return header if header & HAS_REQUEST else self._packets.save_routing_state(slot, header)

    def _get_routing(self, now: i64) -> Routing:
        routing = self._routings.get_routing(self._router.index)
        if self._router.flags & (IS_ORDERED | IS_CUSTOMIZED):
            routing._event_queue.now = now
        return routing

    def _route_packet(self, slot: i64, header: i64, now: i64) -> i64:
        """Select the output of a new head at `now`, or at its arrival if that is later. Store and return its header."""
        if header & HAS_PACKED_ROUTE:
            ports = self._packets.get_packed_route(slot)
            later_ports = packed_route.remove_next_port(ports)
            self._packets.set_packed_route(slot, later_ports)
            output = packed_route.get_next_port(ports)
            if self._router.flags & OBSERVES_PACKED_ROUTES:
                output = self._routings.follow_packed_route(self._router.index, output, self._packets.get_flits(slot))
            header = add_output(increase_vc(header, i64(packed_route.has_ports(later_ports))), output)
        elif self._is_stateless(header):
            self._packets.load_destination(slot, header)
            if self._router.flags & IS_ORDERED:
                self._routings.set_time(self._router.index, max(now, self._packets.get_time(slot)))
            output = self._routings.route_packet(self._router.index, self._packets.view, get_input(header))
            header = self._apply_route(header, self._packets.view, output)
        else:
            header = self._call_route(slot, header, now)
        self._packets.set_header(slot, header)
        return header

    def _call_route(self, slot: i64, header: i64, now: i64) -> i64:
        request = self._packets.load_for_routing(slot, header)
        routing = self._get_routing(max(now, request.time))
        output = routing.route(request, request.port)
        header = self._apply_route(header, request, output)
        if self._packets.allows_packed_routes and (ports := routing._get_packed_route(request, output)):
            self._packets.set_packed_route(slot, ports)
            if header & HAS_REQUEST == 0:
                request.clear_path()
            return header | HAS_PACKED_ROUTE
        return header if header & HAS_REQUEST else self._packets.save_routing_state(slot, header)

    def _apply_route(self, header: i64, request: Request, output: i64) -> i64:
        if not 0 <= output < self._router.port_count:
            raise self.make_port_error(request, output)
        if not 0 <= request.vc < self._router.vc_count:
            raise self.make_vc_error(request)
        return add_output(replace_vc(header, request.vc), output)

    def make_port_error(self, request: Request, output: i64) -> ConfigError:
        return ConfigError(
            f"routing sent a packet for endpoint {request.address} to port {output}, which has no link. "
            f"The router has {self._router.port_count} ports."
        )

    def make_vc_error(self, request: Request) -> ConfigError:
        return ConfigError(
            f"routing sent a packet for endpoint {request.address} to channel {request.vc}, "
            f"but there are {self._router.vc_count}. Raise vcs_per_vn."
        )

    def prefetch_packets(self, row: i64) -> None:
        """Prefetch the ends of the lowest VC's queue."""
        queue = self._ports.get_input_queue(row, 0)
        self._packets.prefetch_packet(get_first_slot(queue))
        self._packets.prefetch_packet(get_last_slot(queue))

    def list_packets_after(self, head: Request) -> list[Request]:
        """Return the packets that wait behind `head` in its queue."""
        queue = self._ports.get_input_queue(self._router.get_port_row(head.port), i64(head.input_vc))
        return [] if queue == _HEAD_ONLY else self._packets.list_requests(get_first_slot(queue), get_last_slot(queue))
