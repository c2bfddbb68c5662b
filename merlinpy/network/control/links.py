"""The links of a running network, and the changes that scripts and controllers make to them."""

from fractions import Fraction
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.port import Port
from merlinpy.engine.request import PORT_BITS
from merlinpy.network.control.protocols import ChangeableLink, FrameSwitch
from merlinpy.network.router.duplex_link import DuplexLink
from merlinpy.network.router.router import Router
from merlinpy.network.routing.graph import RouterGraph

type LinkChangeKind = Literal["failed", "restored", "bandwidth"]


class LinkChange(NamedTuple):
    """A link change requested by a script or a controller. `a` and `b` are router ids or names."""

    kind: LinkChangeKind
    a: Any
    b: Any
    time: int
    bandwidth: Fraction | None = None


class LinkEvent(NamedTuple):
    """Both directions between routers `a` and `b` changed at `time`. `bandwidth` is per parallel link, in b/s."""

    kind: LinkChangeKind
    a: int
    b: int
    time: int
    bandwidth: float | None = None


def parse_time(operation: str, value: object) -> int:
    """Convert text with a unit, or a number of picoseconds, to picoseconds."""
    if isinstance(value, str):
        with prefix_errors(operation):
            return units.picoseconds(value)
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value <= units.MAX_TIME:
        raise ConfigError(f'{operation}: {value!r} is not a time. Give one such as "5us", or a number of picoseconds.')
    return int(value) if isinstance(value, Integral) else round(float(value))


def get_router_id(graph: RouterGraph, node: Any) -> int:
    router_id = -1 if isinstance(node, bool) else graph.find_router(node)
    if router_id < 0:
        hint = suggest_name(node, graph.names) if isinstance(node, str) else f"They run from 0 to {graph.size - 1}."
        raise ConfigError(f"there is no router {node!r}. {hint}")
    return router_id


def get_endpoint_address(graph: RouterGraph, endpoint: Any) -> int:
    endpoint_count = len(graph.router_by_address)
    if isinstance(endpoint, bool) or not isinstance(endpoint, Integral) or not 0 <= int(endpoint) < endpoint_count:
        raise ConfigError(f"there is no endpoint {endpoint!r}. They run from 0 to {endpoint_count - 1}.")
    return int(endpoint)


def get_link_ends(graph: RouterGraph, a: Any, b: Any) -> tuple[int, int]:
    first_id, second_id = get_router_id(graph, a), get_router_id(graph, b)
    if first_id == second_id or second_id not in graph.neighbours[first_id]:
        neighbours = [neighbour for neighbour in dict.fromkeys(graph.neighbours[first_id]) if neighbour != first_id]
        neighbour_labels = ", ".join(map(graph.format_router, neighbours[:20]))
        raise ConfigError(
            f"no link joins routers {graph.format_router(first_id)} and {graph.format_router(second_id)}. "
            f"The first has {f'links to {neighbour_labels}' if neighbour_labels else 'none'}."
        )
    return first_id, second_id


def build_router_graph(routers: list[Router]) -> RouterGraph:
    """Build the graph of a topology that does not provide one. `routers` must be sorted by id."""
    router_ids = {router: router_id for router_id, router in enumerate(routers)}
    neighbours, endpoints = [], []
    for router in routers:
        peers = [router.get_neighbour(port.number) for port in router.ports]
        neighbours.append(sorted(router_ids[peer] for peer in peers if peer is not None))
        endpoints.append([router.routing.get_endpoint_address(port.number) for port in router.ports if port.is_host])
    return RouterGraph([router.routing.get_router_name() for router in routers], neighbours, endpoints)


class LinkTable:
    """Each entry is one direction of all parallel links between two routers, indexed like `graph.steps`."""

    def __init__(self, graph: RouterGraph, routers: list[Any]) -> None:
        self.graph = graph
        self.ends = [
            (router, graph.steps[link_index] >> PORT_BITS)
            for router in range(graph.size)
            for link_index in range(graph.first_step[router], graph.first_step[router + 1])
        ]
        self.link_indices = {router_pair: link_index for link_index, router_pair in enumerate(self.ends)}
        self.parallel_links: list[list[ChangeableLink]] = [[] for _ in self.ends]
        for router_id, router in enumerate(routers):
            create_link = router.create_duplex_link if isinstance(router, FrameSwitch) else partial(DuplexLink, router)
            for port in router.ports:
                peer = router.get_neighbour(port.number)
                # The graph has no self-loops, and omits a dragonfly's `failed_links`.
                link_index = None if peer is None else self.link_indices.get((router_id, peer.routing.router_id))
                if link_index is not None:
                    self.parallel_links[link_index].append(create_link(port.number))
        self.down_links: set[tuple[int, int]] = set()  # router id pairs of failed links, in both directions
        self._surviving_graph: RouterGraph | None = graph

    @property
    def surviving_graph(self) -> RouterGraph:
        """`graph` without `down_links`."""
        self._surviving_graph = self._surviving_graph or self.graph.exclude_links(frozenset(self.down_links))
        return self._surviving_graph

    def list_ports(self) -> list[Port]:
        """Return the sending port of each physical link, in the order of `parallel_links`."""
        return [duplex_link.port for duplex_links in self.parallel_links for duplex_link in duplex_links]

    def validate_change(self, change: LinkChange) -> LinkChange:
        """Return `change` with router ids in place of names, or raise ConfigError if it is invalid."""
        first_id, second_id = get_link_ends(self.graph, change.a, change.b)
        if change.bandwidth is not None:
            for duplex_link in self.parallel_links[self.link_indices[first_id, second_id]]:
                duplex_link.check_bandwidth(change.bandwidth)
        return change._replace(a=first_id, b=second_id)

    def apply_change(self, change: LinkChange) -> LinkEvent | None:
        """Apply a validated change. Return its event, or None if the link was already in the requested state."""
        kind, first_id, second_id, now, bandwidth = change
        if kind != "bandwidth" and (kind == "failed") == ((first_id, second_id) in self.down_links):
            return None
        for duplex_link in self.parallel_links[self.link_indices[first_id, second_id]]:
            if bandwidth is not None:
                duplex_link.set_bandwidth(bandwidth)
            elif kind == "failed":
                duplex_link.fail(now)
            else:
                duplex_link.restore()
        if bandwidth is None:
            self.down_links ^= {(first_id, second_id), (second_id, first_id)}
            self._surviving_graph = None
        return LinkEvent(kind, first_id, second_id, now, None if bandwidth is None else float(bandwidth))

    def find_disconnected_endpoints(self) -> list[int]:
        """Return the endpoints outside the largest surviving fragment of their original connected component."""
        graph, surviving_graph = self.graph, self.surviving_graph
        addresses_by_root: dict[int, list[int]] = {}
        for router, addresses in enumerate(graph.endpoints):
            addresses_by_root.setdefault(surviving_graph.get_component(router), []).extend(addresses)
        largest_roots: dict[int, int] = {}
        for root in sorted(addresses_by_root, key=lambda root: -len(addresses_by_root[root])):
            largest_roots.setdefault(graph.get_component(root), root)
        return sorted(
            address
            for root in addresses_by_root.keys() - set(largest_roots.values())
            for address in addresses_by_root[root]
        )
