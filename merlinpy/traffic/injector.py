"""The fast path of `OfferedLoad`, for an endpoint whose pattern and interface stack are all built in."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.component import is_builtin
from merlinpy.engine.intrinsics import prefetch_element, store_integer
from merlinpy.engine.packed_route import NO_PACKED_ROUTE
from merlinpy.engine.packet_table import can_hold_values
from merlinpy.engine.port_table import IS_BLOCKED
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.nics.endpoint_nic import EndpointNic
from merlinpy.network.nics.interface import Interface
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.nics.reorder import ReorderLinkControl
from merlinpy.network.nics.source_routing import SourceRouting
from merlinpy.network.router.sources import PacketSource, SourceGroup
from merlinpy.network.routing.fixed_paths import FixedPaths
from merlinpy.traffic.arrival_process import ArrivalProcess

# Packets are prepared in batches, so that the state of the pattern and the layers is seldom loaded into the CPU cache.
_BATCH_SIZE: Final = 16
_TARGET: Final = 0  # columns of the batch: sequence number << _SEQUENCE_SHIFT | target, and the packed route
_PACKED_ROUTE: Final = 1
_ENTRY_SIZE: Final = 2
_BATCH_WORDS: Final = _BATCH_SIZE * _ENTRY_SIZE
_SEQUENCE_SHIFT: Final = 31
_TARGET_MASK: Final = (1 << _SEQUENCE_SHIFT) - 1


@final
class Injector(PacketSource):
    """Sends what `OfferedLoad._send_due` would, at the same times, without events or calls through the layers."""

    def __init__(
        self,
        arrivals: ArrivalProcess,
        link: LinkControl,
        routing: SourceRouting | None,
        reordering: ReorderLinkControl | None,
        router_sources: SourceGroup,
        packet_bits: i64,
    ) -> None:
        super().__init__(link.port)
        needs_requests, network_vn = link.port.links.packets.needs_requests, link.get_network_vn(0)
        is_path_ignored = not needs_requests and link.get_routing()._ignores_nic_paths(network_vn)
        makes_packed_routes = (
            link.port.links.packets.allows_packed_routes
            and not needs_requests
            and link.get_routing()._follows_nic_paths(network_vn)
        )
        self._arrivals: Final = arrivals
        self._set_time: i64 = 0  # time at which `send_time` was set
        self._is_port_first = True  # the port's timer was set before `send_time`, so it goes first in a tie
        self._is_waiting = False  # for buffer space
        self._needs_requests: Final = needs_requests
        self._assigns_paths: Final = routing is not None and not is_path_ignored
        self._makes_packed_routes: Final = makes_packed_routes
        self._batch_index: i64 = _BATCH_WORDS
        self._batch: Final = vec[i64]([0] * _BATCH_WORDS)
        self._link: Final = link
        self._address_map: Final = link.job()
        self._endpoint_id: Final = link.endpoint_id()
        self._packet_bits: Final = packet_bits
        self._flits: Final = link.count_flits(packet_bits)
        self._network_vn: Final = network_vn
        self._routing: Final = routing
        self._fixed_paths: Final[FixedPaths | None] = (
            routing.get_fixed_paths() if routing is not None and makes_packed_routes else None
        )
        self._reordering: Final = reordering
        self._router_sources: Final = router_sources

    def schedule_send(self, now: i64) -> None:
        """Send the next packet when it is due. Call it from an event of the endpoint."""
        self._set_timer(now)
        self._router_sources.schedule_source(self)

    def _set_timer(self, now: i64) -> None:
        self.send_time = self._arrivals.due_time
        self._set_time = now
        self._is_port_first = True

    def send_packets(self, until: i64) -> None:
        row = self.row
        while True:
            due_time = self.links.ports.get_due_time(row)
            now = min(due_time, self.send_time)
            if now >= until:
                return
            if due_time == now and (
                now < self.send_time or self._is_port_first or self.links.ports.has_flag(row, IS_BLOCKED)
            ):
                self._is_port_first = False
                if not (self.links.step_port(row) and self._is_waiting):
                    continue
                self._is_waiting = False
            else:
                self.send_time = NEVER
            self._send_due(now, until)

    def _send_due(self, now: i64, until: i64) -> None:
        row = self.row
        has_transmitted = False
        while self._arrivals.due_time <= now and not has_transmitted:
            queued_flits = self.links.ports.get_queued_flits(row)
            if queued_flits + self._flits > self.links.ports.get_capacity(row):
                self._link.record_backpressure(now)
                self._is_waiting = True
                return
            slot = self._create_packet(self._arrivals.due_time, now)
            self._arrivals.advance_due_time()
            if queued_flits == 0:
                timer = self.links.replay_credits(row, now + 1)
                expiry_time = now + i64(timer == now and self._is_port_timer_earlier(timer))
                header, deadline = self.links.packets.get_header(slot), min(until, self._arrivals.due_time)
                has_transmitted = self.links.accept_only_packet(row, slot, header, now, timer, expiry_time, deadline)
            else:
                self.links.queues.add_packet(row, slot)
        self._set_timer(now)
        self._is_port_first = not has_transmitted

    def _is_port_timer_earlier(self, timer: i64) -> bool:
        """See `EventQueue._is_port_timer_earlier`."""
        if timer == self.links.ports.get_busy_until(self.row):
            return self._is_port_first
        return timer - self.links.ports.get_flit_time(self.row) <= self._set_time

    def _create_packet(self, due_time: i64, now: i64) -> i64:
        if self._batch_index == _BATCH_WORDS:
            self._prepare_batch()
        entry, ports = self._batch[self._batch_index + _TARGET], self._batch[self._batch_index + _PACKED_ROUTE]
        self._batch_index += _ENTRY_SIZE
        target, sequence = entry & _TARGET_MASK, entry >> _SEQUENCE_SHIFT
        address = self._address_map.get_address(target)
        self._link.record_send(address, self._flits, now)
        if self._needs_requests or not can_hold_values(address, self._endpoint_id, self._packet_bits, sequence):
            return self._add_request(self._make_request(target, sequence, due_time))
        if self._assigns_paths and ports == NO_PACKED_ROUTE:
            request = self._make_request(target, sequence, due_time)
            ports = self._pack_route(request)
            if ports == NO_PACKED_ROUTE:
                return self._add_request(request)
        return self.links.packets.add_values(
            self._flits, self._network_vn, address, self._endpoint_id, self._packet_bits, sequence, due_time, ports
        )

    def _make_request(self, target: i64, sequence: i64, due_time: i64) -> Request:
        request = Request(target, self._endpoint_id, self._packet_bits)
        request.sequence = sequence
        request.created = due_time
        if self._routing is not None:
            self._routing.process_outgoing(request, 0)
        return request

    def _pack_route(self, request: Request) -> i64:
        routing = self._routing
        return (
            routing.pack_route(request) if routing is not None and self._makes_packed_routes else i64(NO_PACKED_ROUTE)
        )

    def _add_request(self, request: Request) -> i64:
        request.address = self._address_map.get_address(request.dest)
        request.flits = self._flits
        request.vc = request.network_vn = self._network_vn
        request.is_in_flight = True
        return self.links.packets.add_request(request)

    def _prepare_batch(self) -> None:
        for index in range(i64(0), i64(_BATCH_WORDS), _ENTRY_SIZE):
            store_integer(self._batch, index + _TARGET, self._arrivals.draw_target() | ~_TARGET_MASK)
        fixed_paths = self._fixed_paths
        if fixed_paths is not None:
            for index in range(i64(0), i64(_BATCH_WORDS), _ENTRY_SIZE):
                address = self._address_map.get_address(self._batch[index + _TARGET] & _TARGET_MASK)
                store_integer(self._batch, index + _PACKED_ROUTE, fixed_paths.get_packed_route(address))
        reordering = self._reordering
        if reordering is not None:
            for index in range(i64(0), i64(_BATCH_WORDS), _ENTRY_SIZE):
                # Packets on a pair's only path stay in order, so they need no sequence number.
                if self._batch[index + _PACKED_ROUTE] == NO_PACKED_ROUTE or not self.links.packets.is_path_order_kept:
                    target = self._batch[index + _TARGET] & _TARGET_MASK
                    sequence = reordering.allocate_sequence(target, 0)
                    store_integer(self._batch, index + _TARGET, sequence << _SEQUENCE_SHIFT | target)
        self._batch_index = 0

    def load_state(self) -> i64:
        prefetch_element(self._batch, self._batch_index)
        return (self._arrivals.due_time + self._link.sent_packets + self._network_vn) & 1


def create_injector(nic: Interface, arrivals: ArrivalProcess, packet_bits: i64) -> Injector | None:
    """Attach an injector to the router of `nic`. Return None if a layer of `nic` could observe the difference."""
    routing: SourceRouting | None = None
    reordering: ReorderLinkControl | None = None
    while type(nic) is not LinkControl:
        if type(nic) is ReorderLinkControl and reordering is None:
            reordering = nic
            nic = nic.inner
        elif type(nic) is EndpointNic:
            for plugin in nic._plugins:
                if routing is not None or type(plugin) is not SourceRouting or not is_builtin(plugin._selector):
                    return None
                routing = plugin
            nic = nic.inner
        else:
            return None
    router_sources = nic.get_router_sources()
    if router_sources is None or not is_builtin(arrivals.pattern):
        return None
    injector = Injector(arrivals, nic, routing, reordering, router_sources, packet_bits)
    router_sources.add_source(injector)
    return injector
