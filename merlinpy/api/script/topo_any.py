"""topoAny: a network of any shape, from GraphML or networkx."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar

from merlinpy.api.script import overrides, session
from merlinpy.api.script.derived_attribute import check_derived_attributes, derived_attribute
from merlinpy.api.script.network_builder import NetworkBuilder
from merlinpy.api.script.routers import Topology
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.network.graphs import network
from merlinpy.network.graphs.link_attributes import LinkAttributes
from merlinpy.network.routing.any_routing import AnyRouting
from merlinpy.network.routing.default_routes import RoutingTables, make_routing_tables
from merlinpy.network.routing.graph_provider import RouterGraphProvider
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.shortest import make_single_path_table, make_weighted_path_table
from merlinpy.network.routing.table import RoutingTable, compile_table

# SST prints this text on standard output.
_MULTIGRAPH_NOTE = (
    "NOTE: Inputting a multi-graph, multiple links can present between two routers. Please be aware of this."
)
_NO_ATTRIBUTES = LinkAttributes()


def _is_valid_cost(weight: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        return not isinstance(weight, str | bytes) and float(weight) >= 0
    return False


class topoAny(Topology, RouterGraphProvider, AnyRouting, name="merlin.anytopo"):
    """A network of any shape, from GraphML or networkx, with source or destination-tag routing."""

    _VARIABLES: ClassVar[tuple[str, ...]] = (
        *("topo_name", "loaded_graph", "simple_routing_table", "num_routers", "tot_num_endpoints"),
        *("rtr_to_EPs", "EP_to_rtr", "edges", "connectivity_map", "num_R2R_ports_map"),
        "simple_routing_entry_string",  # SST ignores this attribute
    )
    # Clones share the router graph, which holds the bandwidths of the cached tables.
    _SHARED_BY_CLONES: ClassVar[tuple[str, ...]] = (*Topology._SHARED_BY_CLONES, "_tables_by_bandwidth")

    _imported_network: network.Network | None = None
    _networkx_graph: Any = None
    _simple_table: Any = None
    _templates_by_router: Mapping[int, Any] = {}  # replacements of `router`

    def import_graph(self, graph: Any, endpoints: int | None = None, **options: Any) -> None:
        """Import a graph file or a networkx graph. `endpoints` (default 1) applies to nodes without that attribute.

        The `options` are `graph_format`, `keep_largest`, `names_from`, `link_bw_from` and `latency_from`.
        """
        if vars(self).get("_is_sealed") is False and self._imported_network is not None:
            return  # a subclass's `__init__` is running again for one router
        graph = overrides.active_overrides.get().resolve_value(self, "import_graph", graph)
        new_network = network.load_network(graph, network.parse_import_options(endpoints=endpoints, **options))
        is_file = isinstance(graph, str | os.PathLike)
        source_description = f"graph from file {graph}" if is_file else "NetworkX graph"
        print(
            f"Loaded {source_description} with {new_network.input_size[0]} vertices and "
            f"{new_network.input_size[1]} edges"
        )
        is_unmodified = not is_file and not graph.is_directed() and list(graph) == new_network.order
        if new_network.is_multigraph() or (is_unmodified and graph.is_multigraph()):
            print(_MULTIGRAPH_NOTE)
        if new_network.is_weighted():
            new_network.notes.append("As in SST, calculate_routing_table() takes the edges' 'weight' as their cost.")
        self._set_network(new_network, graph if is_unmodified else None, new_network.is_weighted())

    def _set_network(self, new_network: network.Network, networkx_graph: Any = None, is_weighted: bool = False) -> None:
        self._imported_network = new_network
        self._networkx_graph = networkx_graph
        self._sst_paths = self._compute_shortest_paths(is_weighted)
        self._simple_table = RoutingTable(self._sst_paths)
        self._tables_by_bandwidth: dict[object, RoutingTables] = {}  # caches only the latest link_bw
        self._mark_modified()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the computed paths, which `__setstate__` computes again."""
        state, table = super().__getstate__(), self._simple_table
        if self._imported_network is not None:
            if isinstance(table, RoutingTable) and table._paths is self._sst_paths:
                state |= {"_simple_table": None, "_simple_rows": table._rows}
            state |= {"_sst_paths": None, "_tables_by_bandwidth": {}}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._imported_network is not None:
            self._imported_network = self._network.copy_with_new_graph()
            self._sst_paths = self._compute_shortest_paths(self._network.is_weighted())
            if (rows := vars(self).pop("_simple_rows", None)) is not None:
                self._simple_table = RoutingTable(self._sst_paths)
                self._simple_table._rows = rows

    @property
    def _network(self) -> network.Network:
        return self._require_graph()

    def _require_graph(self) -> network.Network:
        if self._imported_network is None:
            raise ConfigError("topoAny has no graph yet. Call topo.import_graph(...) first.")
        return self._imported_network

    def _compute_shortest_paths(self, is_weighted: bool) -> Paths:
        """Return one shortest path per router pair, with the tie order of networkx's `all_pairs_dijkstra_path`."""
        if not is_weighted:
            return make_single_path_table(self._network.graph)
        graph = self._network.graph

        def get_cost(source: int, target: int, links: list[Any]) -> float:
            weights = [link.get("weight", 1) for link in links]
            for weight in weights:
                if not _is_valid_cost(weight):
                    edge_description = f"from {graph.format_router(source)} to {graph.format_router(target)}"
                    raise ConfigError(f"the edge {edge_description} has the weight {weight!r:.40}: use 0 or more.")
            return float(min(weights))

        adjacency_rows = self._network.adjacency
        if self._networkx_graph is not None:
            adjacency_rows = network.get_adjacency(self._networkx_graph, len(adjacency_rows))
        edge_costs = [
            {target_id: get_cost(source_id, target_id, links) for target_id, links in row.items()}
            for source_id, row in enumerate(adjacency_rows)
        ]
        return make_weighted_path_table(graph, edge_costs)

    @property
    def loaded_graph(self) -> Any:
        """The networkx graph, whose nodes are router ids."""
        if self._networkx_graph is None:
            self._networkx_graph = self._network.to_networkx()
        return self._networkx_graph

    @loaded_graph.setter
    def loaded_graph(self, graph: Any) -> None:
        """As in SST, this changes the input of `calculate_routing_table`, and not the network."""
        self._networkx_graph = graph

    def calculate_routing_table(self, routingAlgo: Callable[[Any], Any] | None = None) -> Any:
        """`table[source][destination] -> [(weight, hops), ...]`, from `routingAlgo(graph)` or by Dijkstra."""
        if routingAlgo is not None:
            return routingAlgo(self.loaded_graph)
        graph = self._networkx_graph
        if graph is not None and any("weight" in edge_attributes for *_, edge_attributes in graph.edges(data=True)):
            return RoutingTable(self._compute_shortest_paths(True))  # the script may have changed the weights
        self._require_graph()
        return RoutingTable(self._sst_paths)

    def _get_routing_tables(self) -> RoutingTables:
        """Return the default routes. They depend on `router.link_bw`, which applies to edges without a bandwidth."""
        link_bw = getattr(self.router, "link_bw", None)
        if link_bw not in self._tables_by_bandwidth:
            if self._tables_by_bandwidth and self._network.has_partial_bandwidths():
                self._replace_router_graph()
            graph = self._network.graph
            graph.set_bandwidths(self._network.list_bandwidths(link_bw and units.bits_per_second(link_bw)))
            self._tables_by_bandwidth.clear()
            self._tables_by_bandwidth[link_bw] = make_routing_tables(graph, self._sst_paths)
        return self._tables_by_bandwidth[link_bw]

    def _replace_router_graph(self) -> None:
        """Stop sharing the router graph, whose bandwidths a copy of this topology or a paused run may still use."""
        self._imported_network = self._network.copy_with_new_graph()
        old_paths, self._sst_paths = self._sst_paths, self._compute_shortest_paths(self._network.is_weighted())
        if isinstance(self._simple_table, RoutingTable) and self._simple_table._paths is old_paths:
            rows, self._simple_table = self._simple_table._rows, RoutingTable(self._sst_paths)
            self._simple_table._rows = rows
        self._tables_by_bandwidth = {}

    def getName(self) -> str:
        return self.topo_name or "topoAny"

    def getNumNodes(self) -> int:
        return len(self._network.graph.router_by_address) - len(self._get_failed_addresses())

    def getRouterNameForId(self, rtr_id: int) -> str:
        return f"router{rtr_id}"

    def _instanceRouter(self, radix: int, rtr_id: int) -> Any:
        if rtr_id not in self._templates_by_router:
            return super()._instanceRouter(radix, rtr_id)
        return self._templates_by_router[rtr_id].instanceRouter(self.getRouterNameForId(rtr_id), radix, rtr_id)

    def set_verbose_level(self, level: int) -> None:
        self.verbose_level = level

    def add_endpoint_mapping(self, router_id: int, endpoint_id: int) -> None:
        if self.get_endpoint_router_mapping().get(endpoint_id) != router_id:
            raise ConfigError(
                f"endpoint {endpoint_id} is not on router {router_id}. Set the nodes' 'endpoints' instead."
            )

    def get_endpoint_router_mapping(self) -> dict[int, int]:
        return dict(enumerate(self._network.graph.router_by_address))

    def get_num_endpoints_for_router(self, router_id: int) -> int:
        return len(self._network.graph.endpoints[router_id])

    tot_num_endpoints = derived_attribute(getNumNodes)
    EP_to_rtr = derived_attribute(get_endpoint_router_mapping)

    @derived_attribute
    def num_routers(self) -> int:
        return len(self._network.graph.names)

    @derived_attribute
    def rtr_to_EPs(self) -> dict[int, list[int]]:
        return {router: list(addresses) for router, addresses in enumerate(self._network.graph.endpoints)}

    @derived_attribute
    def edges(self) -> list[tuple[int, int]]:
        return [(router, peer) for router, peer, _ in self._network.links]

    @derived_attribute
    def connectivity_map(self) -> dict[int, dict[int, list[int]]]:
        """For each router, the ports that lead to each neighbour."""
        ports_by_router: dict[int, dict[int, list[int]]] = {}
        for router, neighbours in enumerate(self._network.graph.neighbours):
            ports_by_router[router] = {}
            for port, neighbour in enumerate(neighbours):
                ports_by_router[router].setdefault(neighbour, []).append(port)
        return ports_by_router

    @derived_attribute
    def num_R2R_ports_map(self) -> dict[int, int]:
        return {router: len(neighbours) for router, neighbours in enumerate(self._network.graph.neighbours)}

    @property
    def simple_routing_table(self) -> Any:
        """The path table for packets without a source route. A script may modify or replace this table."""
        self._require_graph()
        return self._simple_table

    @simple_routing_table.setter
    def simple_routing_table(self, table: Any) -> None:
        self._simple_table = table

    def _get_shared_params(self) -> dict[str, Any]:
        graph, fallback_paths, _ = self._get_routing_tables()
        simple_paths = compile_table(self._simple_table, graph)
        shared_params: dict[str, Any] = {
            "graph": graph,
            "default_paths": fallback_paths if simple_paths is self._sst_paths else simple_paths,
        }
        if self.routing_mode is None and self.dest_tag_routing_algo is not None:
            algorithms: Any = params.convert_value(self.Params, "dest_tag_routing_algo", self.dest_tag_routing_algo)
            routing_modes = ["source_routing" if name == "none" else "dest_tag_routing" for name in algorithms]
            shared_params["routing_mode"] = routing_modes
        return shared_params

    def build(self, endpoint: Any) -> None:
        """Build the network. As in SST, component names are not prefixed with `network_name`."""
        graph, link_attributes = self._network.graph, self._network.link_attributes
        check_derived_attributes(self)
        session.get_current().graph.notes += self._network.notes
        builder = NetworkBuilder(self, self._get_shared_params())
        link_bw = getattr(self.router, "link_bw", None)
        host_links = self._network.host_links
        bandwidths = {link.link_bw for row in (*link_attributes, host_links.values()) for link in row if link.link_bw}
        if bandwidths and bandwidths != {link_bw and units.bits_per_second(link_bw)}:
            session.get_current().graph.has_link_bandwidths = True
        for router_id, row in enumerate(graph.neighbours):
            builder.add_router(router_id, len(row) + len(graph.endpoints[router_id]))
            port_links = link_attributes[router_id]
            if host_links:
                port_links = port_links + [
                    host_links.get(address, _NO_ATTRIBUTES) for address in graph.endpoints[router_id]
                ]
            if port_bw := {port: link.link_bw for port, link in enumerate(port_links) if link.link_bw}:
                builder.routers[router_id].addParam("port_bw", port_bw)
        get_latency = cache(self._get_latency)  # lazy: a latency attribute is required only if a link uses it
        ports_by_router = self.connectivity_map
        for router, peer in dict.fromkeys(self.edges):
            for port, peer_port in zip(ports_by_router[router][peer], ports_by_router[peer][router], strict=True):
                latency = link_attributes[router][port].latency
                builder.add_link(
                    router, port, peer, peer_port, get_latency("link_latency") if latency is None else latency
                )
        for router_id, addresses in enumerate(graph.endpoints):
            for address in addresses:
                host_bandwidth, host_latency = host_links.get(address, _NO_ATTRIBUTES)
                if host_latency is None:
                    host_latency = get_latency("host_link_latency")
                host = nic_node, nic_port = endpoint.build(address, {})
                if host_bandwidth and nic_port == "rtr_port":  # replaces the link_bw of both ends, as on an edge
                    nic_node.addParam("link_bw", units.format_exact_rate(host_bandwidth))
                builder.add_host(router_id, graph.port_by_address[address], host, host_latency, host_latency)
