"""A replica of the whole network in the root process, for global components and results.

A replica has only the Router or LinkControl attributes that those readers use. Changes go to the owning process.
"""

from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.router.drops import DropCounters
from merlinpy.network.router.router import Router
from merlinpy.parallel import snapshot

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.network.nics.address_map import JobAddressMap
    from merlinpy.parallel.communicator import Communicator
    from merlinpy.parallel.process_directory import ProcessDirectory
    from merlinpy.parallel.wiring import PartitionBoundary


def _describe_router(router: Router) -> tuple[Any, ...]:
    routing, params = router.routing, router.params
    addresses = {port.number: routing.get_endpoint_address(port.number) for port in router.ports if port.is_host}
    identity = (router._context.component_id, router.name, routing.router_id, routing.get_router_name())
    return len(router.ports), identity, (addresses, router._period, params.flit_size, params.xbar_bw)


class RouterReplica:
    """The replica of a router, which also serves as its routing and its process."""

    def __init__(
        self, network: NetworkReplica, ports: list[Port], identity: tuple[Any, ...], properties: tuple[Any, ...]
    ) -> None:
        self.order, self.name, self.router_id, self._router_name = identity
        self._addresses, self._period, flit_size, xbar_bw = properties
        self.params = SimpleNamespace(flit_size=flit_size, xbar_bw=xbar_bw)
        self.ports = ports
        self.routing = self._process = self
        self.head_packets: list[Request] = []
        self._network = network
        links = network.context.graph.components[self.name].links
        self._ends = [links.get(f"port{port_number}") for port_number in range(len(ports))]

    def get_router_name(self) -> str:
        return str(self._router_name)

    def get_endpoint_address(self, port: int) -> int:
        return int(self._addresses.get(port, -1))

    def list_heads(self) -> list[Request]:
        return self.head_packets

    def get_neighbour(self, port: int) -> RouterReplica | None:
        link_end = self._ends[port]
        return self._network.routers_by_name.get(link_end.peer.node.name) if link_end and link_end.peer else None

    def fail_port(self, port: Port, now: int) -> None:
        self._network.change_port(self, Router.fail_port, port, now)

    def restore_port(self, port: Port) -> None:
        self._network.change_port(self, Router.restore_port, port)

    def set_port_speed(self, port: Port, flit_time: int) -> None:
        port.change_flit_time(flit_time)
        self._network.change_port(self, Router.set_port_speed, port, flit_time)


class InterfaceReplica:
    __slots__ = ("_address_map", "_flit_bits", "address", "order", "pending_vns", "port")

    def __init__(self, port: Port, address_map: JobAddressMap, order: int, address: int, flit_bits: int) -> None:
        self.port = port
        self._address_map = address_map
        self.order = order
        self.address = address
        self._flit_bits = flit_bits
        self.pending_vns: list[int] = []  # the VNs on which packets wait to be received

    def job(self) -> JobAddressMap:
        return self._address_map

    def get_flit_bits(self) -> int:
        return self._flit_bits

    def request_to_receive(self, vn: int) -> bool:
        return vn in self.pending_vns


class NetworkReplica:
    """Serves the state of the local components. In the root process it also holds the replicas."""

    def __init__(
        self, context: RunContext, communicator: Communicator, directory: ProcessDirectory, boundary: PartitionBoundary
    ) -> None:
        self.context = context
        self.is_stale = True
        self.routers_by_name: dict[str, RouterReplica] = {}
        self._routers = {router.name: router for router in directory.routers}
        self._interfaces = directory.interfaces
        self._ports = [port for router in directory.routers for port in router.ports]
        self._ports += [nic.port for nic in self._interfaces]
        self._drop_counters = context.get_shared(DropCounters, DropCounters)
        self._replicas_by_rank: list[tuple[list[Port], list[RouterReplica], list[InterfaceReplica]]] = []
        self._service_key = context.register_service(self)
        nic_descriptions = [
            (nic._address_map.key, nic._context.component_id, nic.address, nic.get_flit_bits())
            for nic in self._interfaces
        ]
        boundary_links = [(link_end.node.name, link_end.port, peer.port.number) for link_end, peer in boundary.proxies]
        descriptions = communicator.gather_values(
            (
                snapshot.describe_ports(self._ports),
                list(map(_describe_router, directory.routers)),
                nic_descriptions,
                boundary_links,
            )
        )
        for description, router_entries, nic_descriptions, _ in descriptions:
            self._add_process(snapshot.create_port_replicas(description), router_entries, nic_descriptions, directory)
        for router_name, port, port_number in (link for *_, boundary_links in descriptions for link in boundary_links):
            local_port = self.routers_by_name[router_name].ports[int(port.removeprefix("port"))]
            neighbour = self.routers_by_name[router_name].get_neighbour(local_port.number)
            assert neighbour is not None
            local_port.peer = neighbour.ports[port_number]
        interfaces = [replica for _, _, replicas in self._replicas_by_rank for replica in replicas]
        get_order = attrgetter("order")
        context.replicas = sorted(self.routers_by_name.values(), key=get_order), sorted(interfaces, key=get_order)

    def _add_process(
        self, ports: list[Port], router_entries: list[Any], nic_descriptions: list[Any], directory: ProcessDirectory
    ) -> None:
        replicas, port_offset = [], 0
        for port_count, identity, properties in router_entries:
            replicas.append(RouterReplica(self, ports[port_offset : port_offset + port_count], identity, properties))
            port_offset += port_count
        self.routers_by_name |= {replica.name: replica for replica in replicas}
        port_nic_pairs = zip(ports[port_offset:], nic_descriptions, strict=True)
        interfaces = [
            InterfaceReplica(port, directory.jobs[job_key], *fields) for port, (job_key, *fields) in port_nic_pairs
        ]
        self._replicas_by_rank.append((ports, replicas, interfaces))

    def refresh_replicas(self) -> None:
        """Update the replicas and the drop counters."""
        if not self.is_stale:
            return
        self.is_stale = False
        states = self.context.call_all_processes(self._service_key, NetworkReplica._read_state)
        for replicas, (state, pending_vns, drop_counts) in zip(self._replicas_by_rank, states, strict=True):
            ports, router_entries, interfaces = replicas
            for router, head_packets in zip(router_entries, snapshot.apply_state(state, ports), strict=True):
                router.head_packets = head_packets
            for index, interface in enumerate(interfaces):
                interface.pending_vns = pending_vns.get(index, [])
            self._drop_counters.by_reason.update(drop_counts)

    def _read_state(self) -> tuple[bytes, dict[int, list[int]], Counter[str]]:
        head_packets = [router._process.list_heads() for router in self._routers.values()]
        drop_counts = self._drop_counters.by_reason.copy()
        self._drop_counters.by_reason.clear()  # the root process keeps the total
        return snapshot.read_state(self._ports, head_packets), snapshot.list_pending_vns(self._interfaces), drop_counts

    def change_port(self, replica: RouterReplica, method: Callable[..., None], port: Port, *args: int) -> None:
        self.is_stale = True
        change_arguments = replica.name, method, port.number, args
        self.context.call_all_processes(self._service_key, NetworkReplica._change_local_port, *change_arguments)

    def _change_local_port(
        self, router_name: str, method: Callable[..., None], port_number: int, args: tuple[int, ...]
    ) -> None:
        if router := self._routers.get(router_name):
            method(router, router.ports[port_number], *args)
