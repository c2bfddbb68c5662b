"""A controller's snapshot of the network."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.table import Table
from merlinpy.engine.params import integer
from merlinpy.engine.units import format_time
from merlinpy.network.control.links import LinkTable, get_endpoint_address, get_link_ends, get_router_id
from merlinpy.network.control.optimum import DEFAULT_GAP, Optimum, solve_optimum
from merlinpy.network.routing.forwarding import parse_target
from merlinpy.network.routing.graph import RouterGraph

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from merlinpy.network.control.route_installer import RouteInstaller


class LinkStateCache:
    """Values that are derived from the link state on first use. Views with the same link state share them."""

    component_labels: list[int] | None = None
    graph: Any = None

    def __init__(self) -> None:
        self.shortest_paths: dict[tuple[int, int, int], list[list[int]]] = {}  # by source, destination and count


class FlowRate(NamedTuple):
    """The traffic from the endpoint `src` to the endpoint `dst`, in bits per second."""

    src: int
    dst: int
    rate: float


class _DetachedNetwork:
    """Replaces the link table and the route installer in a pickled view."""

    def __init__(self, links: LinkTable, installer: RouteInstaller) -> None:
        graph = links.graph
        self._graph_arguments = graph.names, graph.neighbours, graph.endpoints, list(graph.terminals)
        self.link_indices = links.link_indices
        self.max_hops = installer.max_hops
        self.max_flow_hops = installer.max_flow_hops
        self.tables = [None] * len(installer.tables)
        self.has_next_hops = installer.has_next_hops

    @cached_property
    def graph(self) -> RouterGraph:
        return RouterGraph(*self._graph_arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "graph"}

    def get_paths(self, *_: int) -> NoReturn:
        raise ConfigError("a pickled view has no routes, which belong to the run. Read them before pickling.")

    get_flow_paths = get_forwarding_table = get_paths


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """The measurements from `start` to `time`, and the link state that was last reported.

    Arrays are read-only, and per-link arrays are indexed like `links`. Times are picoseconds and rates bits per second.
    """

    start: int
    time: int
    links: NDArray[Any]  # source and destination router of each link
    up: NDArray[Any]
    bandwidth: NDArray[Any]
    host_bandwidth: NDArray[Any]  # per router: total bandwidth of its endpoint links
    latency: NDArray[Any]
    utilization: NDArray[Any]  # fraction of the interval spent transmitting
    queued: NDArray[Any]  # bits in the link's output queues at `time`
    demand: NDArray[Any]  # [source router, destination router]: the rate at which NICs accepted traffic
    held_demand: NDArray[Any]  # the portion of `demand` that was blocked by a full NIC buffer
    held: NDArray[Any]  # indexed like `demand`: the mean number of blocked endpoints
    packets: int  # number of packets that endpoints sent in the interval
    throughput: float  # the rate at which all endpoints together received traffic
    _flow_counts: NDArray[Any]  # a row of source, destination and bits for each measured endpoint pair
    _links: LinkTable
    _installer: RouteInstaller
    _cache: LinkStateCache

    def __repr__(self) -> str:
        return (
            f"<View of {format_time(self.start)} to {format_time(self.time)}: {len(self.names):,} routers, "
            f"{self.packets:,} packets sent, peak link utilization {self.utilization.max(initial=0):.0%}>"
        )

    def __copy__(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        network = _DetachedNetwork(self._links, self._installer)
        return vars(self) | {"_links": network, "_installer": network, "_cache": LinkStateCache()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for value in state.values():
            if isinstance(value, type(self.links)):
                value.flags.writeable = False

    @property
    def names(self) -> tuple[str, ...]:
        """The router names, indexed by router id."""
        return tuple(self._links.graph.names)

    @cached_property
    def hosts(self) -> tuple[int, ...]:
        """The routers that have endpoints."""
        return tuple(router for router, addresses in enumerate(self._links.graph.endpoints) if addresses)

    @property
    def max_hops(self) -> int:
        """The maximum path length that the virtual channels allow."""
        return self._installer.max_hops

    @property
    def max_flow_hops(self) -> int:
        """The maximum length of a path in `flow_paths`, or 0 if `install` takes none."""
        return self._installer.max_flow_hops

    @property
    def has_paths(self) -> bool:
        """Whether any packets are source-routed, so that `install` takes paths."""
        return bool(self._installer.tables)

    @property
    def has_next_hops(self) -> bool:
        """Whether any packets are routed by destination, so that `install` takes next hops."""
        return self._installer.has_next_hops

    def _get_down_links(self) -> set[tuple[int, int]]:
        return {(source, target) for source, target in self.links[~self.up].tolist()}

    def _get_component_labels(self) -> list[int]:
        """Return the connected component of each router, or [] if all links are up."""
        if self._cache.component_labels is None:
            self._cache.component_labels = []
            if down_links := self._get_down_links():
                graph = self._links.graph.exclude_links(frozenset(down_links))
                self._cache.component_labels = graph.list_component_labels()
        return self._cache.component_labels

    @property
    def graph(self) -> Any:
        """A frozen networkx graph of the router ids and the links that are up."""
        import networkx as nx

        if self._cache.graph is None:
            graph: Any = nx.Graph()
            terminals = set(self._links.graph.terminals)
            for router, (name, addresses) in enumerate(zip(self.names, self._links.graph.endpoints, strict=True)):
                graph.add_node(router, name=name, endpoints=len(addresses), forwards=router not in terminals)
            columns = (self.links.tolist(), self.up, self.bandwidth.tolist(), self.latency.tolist())
            for (source, target), is_up, bandwidth, latency in zip(*columns, strict=True):
                if is_up and source < target:
                    graph.add_edge(source, target, bandwidth=bandwidth, latency=latency)
            self._cache.graph = nx.freeze(graph)
        return self._cache.graph

    def weighted(self, weights: Any) -> Any:
        """Return a new networkx DiGraph of the links that are up. `weights` is indexed like `links`."""
        import networkx as nx

        if len(weights) != len(self.links):
            raise ConfigError(f"weighted() takes a weight for each of {len(self.links)} links, not {len(weights)}.")
        graph: Any = nx.empty_graph(len(self.names), nx.DiGraph)
        rows = zip(self.links.tolist(), weights, self.up, strict=True)
        graph.add_weighted_edges_from(
            (source, target, float(weight)) for (source, target), weight, is_up in rows if is_up
        )
        return graph

    def find_shortest_paths(self, source: int | str, destination: int | str, count: int) -> list[list[int]]:
        """Return the hops of up to `count` shortest loop-free paths between two routers, over the links that are up."""
        import networkx as nx

        router_graph = self._links.graph
        ends = get_router_id(router_graph, source), get_router_id(router_graph, destination)
        key = (*ends, count)
        if key not in self._cache.shortest_paths:
            with prefix_errors("find_shortest_paths: count"):
                count = integer(0)(count)
            graph = self.graph
            if router_graph.has_terminals:
                graph = nx.restricted_view(graph, set(router_graph.terminals).difference(ends), ())
            paths = islice(nx.shortest_simple_paths(graph, *ends), count) if nx.has_path(graph, *ends) else ()
            self._cache.shortest_paths[key] = [path[1:] for path in paths]
        return [list(hops) for hops in self._cache.shortest_paths[key]]

    def optimum(self, demand: Any = None, gap: float = DEFAULT_GAP) -> Optimum:
        """Return the optimal paths over the links that are up, for `demand` in b/s (default: the measured demand)."""
        demand = self.demand if demand is None else demand
        terminals = self._installer.graph.terminals
        return solve_optimum(self.links[self.up], self.bandwidth[self.up], demand, len(self.names), terminals, gap)

    def link(self, a: int | str, b: int | str) -> int:
        """Return the index in the per-link arrays of the link from `a` to `b`."""
        return self._links.link_indices[get_link_ends(self._links.graph, a, b)]

    def paths(self, source: int | str, destination: int | str) -> list[tuple[float, list[int]]]:
        """Return the installed paths from `source` to `destination` as (weight, hops)."""
        graph = self._links.graph
        return self._installer.get_paths(get_router_id(graph, source), get_router_id(graph, destination))

    def get_top_flows(self, count: int) -> Table[FlowRate]:
        """Return the `count` endpoint pairs that sent most in the interval, the heaviest first."""
        import numpy as np

        with prefix_errors("get_top_flows"):
            count = integer(0)(count)
        sources, destinations, bits = self._flow_counts.T
        rows = self._flow_counts[np.lexsort((destinations, sources, -bits))[:count]].tolist()
        return Table(FlowRate(src, dst, bit_count * 1e12 / (self.time - self.start)) for src, dst, bit_count in rows)

    def get_router(self, endpoint: int) -> int:
        """Return the router that `endpoint` is attached to."""
        graph = self._links.graph
        return int(graph.router_by_address[get_endpoint_address(graph, endpoint)])

    def get_flow_paths(self, src: int, dst: int) -> list[tuple[float, list[int]]]:
        """Return the paths that `flow_paths` has installed from the endpoint `src` to `dst`, or []."""
        graph = self._links.graph
        return self._installer.get_flow_paths(get_endpoint_address(graph, src), get_endpoint_address(graph, dst))

    def next_hops(self, router: int | str, destination: Any) -> list[int]:
        """Return the installed next hops of `router` for `destination`."""
        graph, table = self._links.graph, self._installer.get_forwarding_table()
        return table.get_next_hops(get_router_id(graph, router), parse_target(graph, destination))
