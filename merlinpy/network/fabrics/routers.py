"""The fabric of `hr_router`s. With `router_backlogs`, this is all that results and diagnosis read of a router."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from merlinpy.engine.context import RunContext
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.fabric import (
    BACKLOG_PACKETS,
    Backlogs,
    CreditLoop,
    CrossbarInfo,
    DelayBounds,
    EndpointLinks,
    LinkCounters,
    LinkInfo,
    LinkRole,
    PacketTotals,
    PortName,
    QueuedPacket,
    SwitchInfo,
)
from merlinpy.network.fabrics.link_control import (
    LinkControlFabric,
    PacketQueue,
    describe_packets,
    get_delay_bounds,
    iterate_output_queues,
)
from merlinpy.network.fabrics.router_backlogs import BacklogSnapshot, LinkTable
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.router.deadlock import DeadlockDetector
from merlinpy.network.router.drops import FAILURE_REASONS, DropCounters
from merlinpy.network.router.router import Router


class RouterFabric(LinkControlFabric):
    """A link is the index of its sending port in `LinkTable.ports`."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(context, [nic for nic in context.list_components(LinkControl) if nic.port.is_endpoint])
        self._local_routers = context.list_components(Router)
        self._drop_counters = context.get_shared(DropCounters, DropCounters)
        self._service_key = context.register_service(self)

    @cached_property
    def _table(self) -> LinkTable:
        routers, nics = self._context.replicas or (self._local_routers, self._local_nics)
        return LinkTable(routers, nics)

    @cached_property
    def roles(self) -> Sequence[LinkRole]:
        internal_role, downlink_role = LinkRole.INTERNAL, LinkRole.DOWNLINK
        router_ports = self._table.ports[: len(self._table.port_routers)]
        router_roles = [downlink_role if port.is_host else internal_role for port in router_ports]
        return router_roles + [LinkRole.UPLINK] * len(self._table.nics)

    def iterate_links(self) -> Iterator[tuple[int, str, str, int]]:
        table = self._table
        router_names = {router: router.routing.get_router_name() for router in table.routers}
        for link, (router, port) in enumerate(zip(table.port_routers, table.ports, strict=False)):
            if table.is_between_routers(link):
                yield link, router_names[router], router_names[table.get_router(port.peer)], port.sent_packets

    def count_links(self) -> int:
        return self._table.count_links_between_routers() // 2

    def count_link_types(self) -> Counter[tuple[bool, float, int]]:
        link_counts: Counter[tuple[bool, float, int]] = Counter()
        for router in self._table.routers:
            flit_bits = router.params.flit_size
            link_counts.update(
                (port.is_host, flit_bits * 1e12 / int(port.flit_time), link_end.latency)
                for port, link_end in zip(router.ports, router._ends, strict=True)
                if link_end is not None
            )
        return link_counts

    def list_endpoints(self) -> list[EndpointLinks]:
        table = self._table
        return [
            EndpointLinks(table.job_by_address[nic.address], table.get_link(nic.port), table.get_link(nic.port.peer))
            for nic in table.nics
        ]

    def describe_link(self, link: int) -> LinkInfo:
        port = self._table.ports[link]
        (source_name, source_label), (destination_name, destination_label) = (
            self._get_owner_names(port),
            self._get_owner_names(port.peer),
        )
        return LinkInfo(source_name, destination_name, f"from {source_label} to {destination_label}")

    def get_bandwidth(self, link: int) -> float:
        port = self._table.ports[link]
        return self._get_flit_bits(port) * 1e12 / int(port.flit_time)

    def _get_owner_names(self, port: Port | None) -> tuple[str, str]:
        """Return the name of the router or endpoint of `port` in results, and its name in a sentence."""
        if router := self._table.get_router(port):
            name = router.routing.get_router_name()
            return name, f"router {name!r}"
        name = f"endpoint {self._table.get_nic(port).address}"
        return name, name

    def _get_flit_bits(self, port: Port) -> int:
        return int((self._table.get_router(port) or self._table.get_router(port.peer)).params.flit_size)

    def read_counters(self, now: int) -> LinkCounters:
        self._context.refresh_replicas()
        drops_by_reason = self._drop_counters.by_reason
        drop_count = sum(drops_by_reason[reason] for reason in FAILURE_REASONS)
        return LinkCounters(array("q", self._table.read_busy_times(now)), drop_count)

    def count_in_flight(self) -> int:
        all_totals = self._context.call_all_processes(self._service_key, RouterFabric.count_packets)
        return sum(totals.in_flight for totals in all_totals)

    def get_next_event_time(self) -> int:
        return min(self._context.call_all_processes(self._service_key, RouterFabric._get_next_timer_time))

    def _get_next_timer_time(self) -> int:
        return min(event_queue.next_time for event_queue in self._context.scheduler.event_queues)

    def find_backlogs(self, now: int, get_utilization: Callable[[int], float]) -> Backlogs:
        return BacklogSnapshot(self._table, now, get_utilization).find_backlogs()

    def list_delayed_jobs(self) -> set[int]:
        address_sets = self._context.call_all_processes(self._service_key, RouterFabric._list_delayed_addresses)
        return {self._table.job_by_address[address] for addresses in address_sets for address in addresses}

    def _list_delayed_addresses(self) -> set[int]:
        return {packet.address for _, packets in self._iterate_queues() for packet in packets[BACKLOG_PACKETS:]}

    def get_credit_loop(self, link: int, packet_flits: int) -> CreditLoop:
        port = self._table.ports[link]
        round_trip_time, flit_bits = self._table.get_round_trip(port), self._get_flit_bits(port)
        packet_count = -(-round_trip_time // (packet_flits * port.flit_time))
        return CreditLoop(
            round_trip_time,
            port.peer_capacity * flit_bits,
            packet_count * packet_flits * flit_bits,
            int(self._table.get_credit_window(port, packet_flits)) / int(round_trip_time),
        )

    def get_crossbar(self, link: int) -> CrossbarInfo:
        table = self._table
        router = table.get_router(table.ports[link])
        output_links = [table.get_link(port) for port in router.ports if port.peer is not None]
        return CrossbarInfo(router.routing.get_router_name(), float(router.params.xbar_bw), output_links)

    def count_packets(self) -> PacketTotals:
        routings = [router.routing for router in self._local_routers]
        routed_count = sum(routing.routed_count for routing in routings)
        nonminimal_count = sum(routing.nonminimal_count for routing in routings)
        return super().count_packets()._replace(routed=routed_count, nonminimal=nonminimal_count)

    def list_queued_bits(self) -> list[int]:
        return [port.queued_flits and port.queued_flits * self._get_flit_bits(port) for port in self._table.ports]

    def list_queued_packets(self, link: int) -> list[QueuedPacket]:
        return describe_packets(self._table.ports[link].list_packets(), True)

    def list_switches(self) -> list[SwitchInfo]:
        return [
            SwitchInfo(router._context.component_id, router.routing, sum(port.is_host for port in router.ports))
            for router in self._local_routers
        ]

    def get_port_names(self) -> dict[object, PortName]:
        port_names = super().get_port_names()
        for router in self._local_routers:
            name = router.routing.get_router_name()
            port_names |= dict.fromkeys(router.ports, PortName(f"router {name}", name))
        return port_names

    def find_deadlock(self) -> list[str]:
        return DeadlockDetector.get_instance(self._context).find_cycle()

    def count_transmissions(self) -> int:
        return sum(port.sent_packets for router in self._local_routers for port in router.ports)

    def _get_drops_by_address(self) -> Counter[int]:
        return self._drop_counters.by_address

    def _iterate_queues(self) -> Iterator[PacketQueue]:
        yield from iterate_output_queues(nic.port for nic in self._local_nics)
        for router in self._local_routers:
            yield from iterate_output_queues(router.ports)
            input_queues: defaultdict[tuple[Router, int, int], list[Request]] = defaultdict(list)
            for packet in router._process.list_queued_packets():
                input_queues[router, packet.port, packet.pool].append(packet)
            yield from input_queues.items()

    def _get_delay_bounds(self, packet_bits: int) -> DelayBounds:
        ports = [(port, router.params.flit_size) for router in self._local_routers for port in router.ports]
        ports += [(nic.port, nic.get_flit_bits()) for nic in self._local_nics]
        return get_delay_bounds(ports, self._context.scheduler.committed_time, packet_bits)
