"""The structure of a regular topology, as used by the network builder, the routing and the graph export."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self, cast
from weakref import WeakValueDictionary

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PORT_MASK
from merlinpy.network.routing.default_routes import RoutingTables, make_routing_tables
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.shortest import make_single_path_table

MAX_ROUTERS = 1_000_000
MAX_PORTS = 50_000_000

type PortLink = tuple[int, int, int]
"""A router-to-router link, as (local port, peer router id, peer port)."""

_instances: WeakValueDictionary[object, Layout] = WeakValueDictionary()


class Layout:
    """The first `edge_router_count` routers have `hosts_per_router` endpoints, on ports from `first_host_port`."""

    ENDPOINTS_FIRST: ClassVar[bool] = False  # whether endpoints are created before their router

    def __init__(self, router_count: int, radix: int, hosts_per_router: int, first_host_port: int = 0) -> None:
        for count, max_count, quantity_name in (
            (router_count, MAX_ROUTERS, "routers"),
            (radix, PORT_MASK, "ports on a router"),
            (router_count * radix, MAX_PORTS, "ports in total"),
        ):
            if count > max_count:
                raise ConfigError(f"this shape has more {quantity_name} than the limit of {max_count:,}.")
        self.router_count = self.edge_router_count = router_count
        self.hosts_per_router = hosts_per_router
        self.first_host_port = first_host_port
        self._radix = radix

    @classmethod
    def get_instance(cls, *shape: Any) -> Self:
        """Return the cached layout of `shape`, so that a network's routers and NICs share its tables."""
        layout = _instances.get((cls, shape))
        if layout is None:
            layout = _instances[cls, shape] = cls(*shape)
        return cast(Self, layout)

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        """Yield the router-to-router links of `router`, in port order."""
        raise NotImplementedError

    def iterate_working_links(self, router: int) -> Iterator[PortLink]:
        """Yield the links of `router` that are neither failed nor self-loops."""
        return (link for link in self.iterate_links(router) if link[1] != router)

    def get_radix(self, router: int) -> int:
        return self._radix

    def get_creation_order(self) -> Iterable[int]:
        return range(self.router_count)

    def get_location(self, router: int) -> tuple[int, ...]:
        return (router,)

    def get_position(self, router: int) -> dict[str, int]:
        """Return the attributes with which a drawing places `router`: x and y, level, or group."""
        return {}

    def format_name(self, location: Iterable[int]) -> str:
        return "rtr{}".format(*location)

    def get_addresses(self, router: int) -> range:
        """Return the addresses of the endpoints on `router`."""
        host_count = self.hosts_per_router if router < self.edge_router_count else 0
        return range(router * host_count, (router + 1) * host_count)

    def group_ports_by_neighbour(self, router: int) -> dict[int, list[int]]:
        ports: dict[int, list[int]] = {}
        for port, neighbour, _ in self.iterate_working_links(router):
            ports.setdefault(neighbour, []).append(port)
        return ports

    @cached_property
    def graph(self) -> RouterGraph:
        """The router graph. Its links are numbered in `group_ports_by_neighbour` order, not by port."""
        routers = range(self.router_count)
        neighbours = [
            [peer for peer, ports in self.group_ports_by_neighbour(router).items() for _ in ports] for router in routers
        ]
        names = [self.format_name(self.get_location(router)) for router in routers]
        return RouterGraph(names, neighbours, [list(self.get_addresses(router)) for router in routers])

    @cached_property
    def tables(self) -> RoutingTables:
        return make_routing_tables(self.graph, make_single_path_table(self.graph))


def get_index_excluding(index: int, excluded_index: int) -> int:
    """Return the position of `index` in a sequence from which `excluded_index` is removed."""
    return index - (index > excluded_index)
