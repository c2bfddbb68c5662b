"""Base classes of regular topologies, which build their network and router graph from a layout."""

import os
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from merlinpy.api.script import core
from merlinpy.api.script.network_builder import NetworkBuilder
from merlinpy.api.script.routers import Topology
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.network.routing.default_routes import RoutingTables
from merlinpy.network.routing.graph_provider import RouterGraphProvider
from merlinpy.network.routing.table import RoutingTable
from merlinpy.network.topologies.layouts.base import Layout


class RegularTopology(Topology, RouterGraphProvider):
    """A topology whose `Params` determine its layout."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ("bundleEndpoints",)  # an SST partitioner hint; no effect on results
    _DISPLAY_NAME: ClassVar[str]

    _cached_layout: tuple[dict[str, Any], Layout] | None = None  # (parameter values, the layout computed from them)

    def _get_layout(self) -> Layout:
        component_params = self._get_component_params()
        if self._cached_layout is None or self._cached_layout[0] is not component_params:
            with prefix_errors(type(self).__name__):
                self._cached_layout = component_params, params.parse_params(self.Params, component_params).get_layout()
        return self._cached_layout[1]

    def getName(self) -> str:
        return self._DISPLAY_NAME

    def getNumNodes(self) -> int:
        layout = self._get_layout()
        return layout.edge_router_count * layout.hosts_per_router - len(self._get_failed_addresses())

    def getRouterNameForId(self, rtr_id: int) -> str:
        layout = self._get_layout()
        if rtr_id not in range(layout.router_count):
            raise ConfigError(f"there is no router {rtr_id!r}. They run from 0 to {layout.router_count - 1}.")
        return self._get_router_name(layout.get_location(rtr_id))

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return self._get_layout().format_name(location)

    # Network construction.

    def _get_shared_params(self) -> dict[str, Any]:
        """Return the routing parameters that are not attributes of this template."""
        return {}

    def _get_host_latencies(self) -> tuple[int, int]:
        """Return a host link's (uplink, downlink) latencies in picoseconds."""
        latency = self._get_latency("link_latency" if self.host_link_latency is None else "host_link_latency")
        return latency, latency

    def _get_uplink_latency(self, router_id: int, default_latency: int) -> int:
        """Return the latency of the links from `router_id` to routers with higher ids, in picoseconds."""
        return default_latency

    def _build_impl(self, endpoint: Any) -> None:
        layout = self._get_layout()
        builder = NetworkBuilder(self, self._get_shared_params())
        uplink_latency, downlink_latency = self._get_host_latencies()
        latency = self._get_latency("link_latency") if layout.router_count > 1 or self.link_latency else uplink_latency
        for router_id in layout.get_creation_order():
            hosts: Iterable[Any] = (endpoint.build(address, {}) for address in layout.get_addresses(router_id))
            if layout.ENDPOINTS_FIRST:
                hosts = list(hosts)
            self._applyStatisticsSettings(builder.add_router(router_id, layout.get_radix(router_id)))
            for port, host in enumerate(hosts, layout.first_host_port):
                builder.add_host(router_id, port, host, uplink_latency, downlink_latency)
        for router_id in builder.routers:
            uplink_latency = self._get_uplink_latency(router_id, latency)
            for port, peer_id, peer_port in layout.iterate_links(router_id):
                if router_id < peer_id or (router_id == peer_id and port < peer_port):
                    builder.add_link(router_id, port, peer_id, peer_port, uplink_latency)

    # Router-graph methods, with the same interface as topoAny.

    def _get_routing_tables(self) -> RoutingTables:
        return self._get_layout().tables

    @property
    def num_routers(self) -> int:
        return self._get_layout().router_count

    @property
    def loaded_graph(self) -> Any:
        """A new networkx graph of the router ids and the links that have not failed."""
        import networkx as nx

        layout = self._get_layout()
        router_ids = range(layout.router_count)
        links = [
            (router_id, peer_id)
            for router_id in router_ids
            for _, peer_id, _ in layout.iterate_working_links(router_id)
            if router_id < peer_id
        ]
        graph: Any = nx.MultiGraph() if len(set(links)) < len(links) else nx.Graph()
        graph.add_nodes_from((router, {"endpoints": len(layout.get_addresses(router))}) for router in router_ids)
        graph.add_edges_from(links)
        return graph

    def calculate_routing_table(self, routingAlgo: Callable[[Any], Any] | None = None) -> Any:
        """`table[source][destination] -> [(weight, hops), ...]`: `routingAlgo(graph)`, or one shortest path each."""
        if routingAlgo is not None:
            return routingAlgo(self.loaded_graph)
        return RoutingTable(self._get_routing_tables().fallback_paths)

    def export_graph(self, path: str | os.PathLike[str]) -> None:
        """Write GraphML with router names as node ids. topoAny imports it with the same router and endpoint ids."""
        import networkx as nx

        from merlinpy.network.graphs.files import save

        save(nx.relabel_nodes(self.loaded_graph, self.getRouterNameForId), path)


class CoordinateTopology(RegularTopology):
    """A regular topology whose routers are named by their coordinates."""

    def _get_router_name(self, location: tuple[int, ...]) -> str:
        return self.getRouterNameForLocation(list(location))

    def getRouterNameForLocation(self, location: Iterable[int]) -> str:
        return self._get_layout().format_name(location)

    def findRouterByLocation(self, location: Iterable[int]) -> Any:
        return core.findComponentByName(self.getRouterNameForLocation(location))
