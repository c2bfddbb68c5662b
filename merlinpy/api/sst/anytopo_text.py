"""Parses the graph and path-table strings that SST passes to merlin.anytopo and merlin.sourceRoutingPlugin."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.engine.params import integer, number
from merlinpy.network.routing.default_routes import RoutingTables, make_routing_tables
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import StoredPaths
from merlinpy.network.routing.shortest import make_single_path_table
from merlinpy.network.routing.table import RoutingTable

type RoutingEntry = dict[int, list[tuple[float, list[int]]]]
"""One source router's row of a path table: (weight, hops) pairs by destination router."""

_parse_index = integer(0)


def _parse_routing_entry(text: str) -> RoutingEntry:
    """Parse the format that `serialize_routing_entry` writes."""
    routing_entry: RoutingEntry = {}
    for field in filter(str.strip, text.split("|")):
        destination, _, paths_text = field.partition(":")
        path_fields = [_split_items(path) for path in paths_text.split(";")]
        routing_entry[_parse_index(destination)] = [
            (number(row[0]), list(map(_parse_index, row[1:]))) for row in path_fields if row
        ]
    return routing_entry


def _split_items(text: str) -> list[str]:
    return list(filter(str.strip, text.split(",")))


def _parse_router_lists(text: str) -> dict[int, list[int]]:
    """Parse text such as "1,0;2,1,2", in which each group is a router id followed by its ports or next hops."""
    rows = [list(map(_parse_index, _split_items(row))) for row in text.split(";")]
    return {row[0]: row[1:] for row in rows if row}


def _parse_index_map(value: Any) -> dict[int, int]:
    """Parse a mapping of integers to integers, given as a dict or as its string form."""
    if isinstance(value, Mapping):
        return {_parse_index(key): _parse_index(item) for key, item in value.items()}
    key_value_pairs = [pair.partition(":") for pair in _split_items(re.sub(r"[{}'\"]", "", value))]
    return {_parse_index(key): _parse_index(item) for key, _, item in key_value_pairs}


@contextmanager
def _open_params(node: Node) -> Iterator[dict[str, Any]]:
    node.inline_shared_params()
    with prefix_errors(node.name):
        yield node.params


def _pop_param(values: dict[str, Any], key: str, convert_value: Any, default: Any = "") -> Any:
    try:
        return convert_value(values.pop(key, default))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{key}: {error}") from None


class _ParsedNetwork:
    """The graph that the routers' parameters define. It replaces the topoAny that source routing requires."""

    def __init__(self, routers: dict[int, Node]) -> None:
        self._router_count = len(routers)
        self._entries: dict[int, RoutingEntry] = {}
        self.next_hops: dict[int, dict[int, list[int]]] = {}
        neighbours, endpoints = [], []
        for router_id, node in sorted(routers.items()):
            with _open_params(node) as node_params:
                neighbours.append(self._parse_neighbours(node_params))
                endpoints.append(self._parse_endpoints(node_params, len(neighbours[-1])))
                if routing_entry := _pop_param(node_params, "simple_routing_entry_string", _parse_routing_entry):
                    self._entries[router_id] = routing_entry
                if next_hops := _pop_param(node_params, "routing_table", _parse_router_lists):
                    self.next_hops[router_id] = next_hops
        addresses = sorted(address for row in endpoints for address in row)
        if addresses != list(range(len(addresses))):
            raise ConfigError(f"the routers' endpoint_to_port_map must name each of 0 to {len(addresses) - 1} once.")
        for router_id, row in enumerate(neighbours):
            for peer in set(row):
                if row.count(peer) != neighbours[peer].count(router_id):
                    raise ConfigError(f"the connectivity of routers {router_id} and {peer} disagrees on their links.")
        self.graph = RouterGraph([str(router_id) for router_id in range(self._router_count)], neighbours, endpoints)
        graph = self.graph
        self.default_paths = StoredPaths(graph, self._entries.get) if self._entries else make_single_path_table(graph)
        self._tables = make_routing_tables(self.graph, self.default_paths)

    def _parse_neighbours(self, values: dict[str, Any]) -> list[int]:
        if _pop_param(values, "num_routers", _parse_index, self._router_count) != self._router_count:
            raise ConfigError(f"num_routers must be {self._router_count}, the number of routers with merlin.anytopo.")
        ports_by_peer = _pop_param(values, "connectivity", _parse_router_lists)
        port_peers = sorted((port, peer) for peer, peer_ports in ports_by_peer.items() for port in peer_ports)
        port_count = _pop_param(values, "num_R2R_ports", _parse_index, len(port_peers))
        if [port for port, _ in port_peers] != list(range(port_count)) or max(
            ports_by_peer, default=0
        ) >= self._router_count:
            raise ConfigError(
                f"connectivity must give each of the {port_count} ports to routers once, "
                f"as 'router,port,port;router,port', with routers from 0 to {self._router_count - 1}."
            )
        if any(
            peer_ports and max(peer_ports) - min(peer_ports) >= len(peer_ports) for peer_ports in ports_by_peer.values()
        ):
            raise ConfigError("connectivity: merlinpy needs parallel links to be on consecutive ports.")
        return [peer for _, peer in port_peers]

    def _parse_endpoints(self, values: dict[str, Any], first_port: int) -> list[int]:
        ports_by_address = _pop_param(values, "endpoint_to_port_map", _parse_index_map)
        addresses_by_port = {port: address for address, port in ports_by_address.items()}
        port_count = _pop_param(values, "num_R2N_ports", _parse_index, len(addresses_by_port))
        if sorted(addresses_by_port) != list(range(first_port, first_port + port_count)):
            raise ConfigError(f"endpoint_to_port_map must fill the {port_count} ports from {first_port} on.")
        if _pop_param(values, "port_to_endpoint_map", _parse_index_map, addresses_by_port) != addresses_by_port:
            raise ConfigError("port_to_endpoint_map must be the inverse of endpoint_to_port_map.")
        return [addresses_by_port[port] for port in sorted(addresses_by_port)]

    def _get_routing_tables(self) -> RoutingTables:
        return self._tables


def translate_anytopo(graph: ComponentGraph, routers: list[Node]) -> None:
    """Replace the routers' string parameters in `graph` with one shared router graph and path table."""
    routings_by_id: dict[int, Node] = {}
    for router in routers:
        for node in router.slots["topology"].values():
            if node.kind == "merlin.anytopo" and "graph" not in node.params:
                with _open_params(router) as node_params:
                    if routings_by_id.setdefault(_pop_param(dict(node_params), "id", _parse_index), node) is not node:
                        raise ConfigError(f"another router with merlin.anytopo has the id {node_params['id']}.")
    if not routings_by_id:
        return
    if max(routings_by_id) >= (router_count := len(routings_by_id)):
        raise ConfigError(f"the {router_count} routers with merlin.anytopo must have the ids 0 to {router_count - 1}.")
    network = _ParsedNetwork(routings_by_id)
    for node in routings_by_id.values():
        node.params |= {"graph": network.graph, "default_paths": network.default_paths}
        node.params.setdefault("forwarding_table", network.next_hops or None)
    routing_table: dict[int, RoutingEntry] = {}
    for component in graph.components.values():
        for node in component.list_subtree():
            if node.kind == "merlin.sourceRoutingPlugin":
                with _open_params(node) as node_params:
                    _translate_plugin(node_params, network, routing_table)


def _translate_plugin(values: dict[str, Any], network: _ParsedNetwork, table: dict[int, RoutingEntry]) -> None:
    """Convert a source-routing plug-in's `values`. As in SST, the endpoints of a router share one table row."""
    values.pop("num_routers", None)
    values.pop("endpoint_router_mapping", None)  # duplicates the routers' endpoint_to_port_map
    router_by_address = network.graph.router_by_address
    router_id = router_by_address[_pop_param(values, "EP_id", integer(0, len(router_by_address) - 1))]
    routing_entry = _pop_param(values, "routing_entry_string", _parse_routing_entry)
    if routing_entry and table.setdefault(router_id, routing_entry) != routing_entry:
        raise ConfigError(f"routing_entry_string differs from that of another endpoint on router {router_id}.")
    values["topology"] = network
    values["routing_table"] = table if routing_entry or router_id in table else RoutingTable(network.default_paths)
