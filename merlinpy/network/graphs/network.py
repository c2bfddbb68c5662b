"""Conversion of an input graph to routers, links and endpoints, numbered as in SST."""

import copy
import numbers
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from itertools import cycle
from typing import Any

from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import Params, boolean, declare, integer, one_of, param
from merlinpy.network.graphs.columns import Column, list_attribute_names, read_node_values
from merlinpy.network.graphs.components import describe_disconnection, find_components, format_components
from merlinpy.network.graphs.formats import FORMATS, read_graph
from merlinpy.network.graphs.graphml import Attributes, Edge, GraphFile, get_edge_defaults
from merlinpy.network.graphs.link_attributes import LinkAttributeReader, LinkAttributes
from merlinpy.network.routing.graph import RouterGraph

MAX_ENDPOINTS = 10_000_000

type GraphLink = tuple[int, int, Attributes]
type Adjacency = list[dict[int, list[Attributes]]]

_ENDPOINT_SYNONYMS = ("endpoint_count", "num_endpoints", "num_hosts", "host_count", "hosts", "hosts_per_router")
_EXTENSION_ATTRIBUTES = ("forwards", "host_link_bw", "host_link_latency")  # node attributes that SST does not have
_parse_count = integer(0, 65_535)


@declare
class ImportOptions(Params):
    """Graph import options. `keep_largest=False` rejects any disconnected graph; None only those SST rejects."""

    endpoints: int | None = param(
        _parse_count, "Endpoints on each node without an endpoints attribute. [default: 1]", None
    )
    graph_format: str | None = param(
        one_of(*FORMATS), f"The file's format: {', '.join(FORMATS)}. [default: from its suffix or contents]", None
    )
    keep_largest: bool | None = param(boolean, "Keep only the largest connected component of the graph.", None)
    names_from: str | None = param(
        str, "The node attribute that names routers, or id. [default: graph editor labels, else id]", None
    )
    link_bw_from: str | None = param(
        str, "The edge attribute with bandwidths: NAME, NAME:UNIT, or '' for none. [default: link_bw]", None
    )
    latency_from: str | None = param(
        str, "The edge attribute with latencies: NAME, NAME:UNIT, or '' for none. [default: latency]", None
    )


def parse_import_options(**values: Any) -> ImportOptions:
    options: ImportOptions = params.parse_params(ImportOptions, values)
    return options


class Network:
    """`adjacency[r]` maps each neighbour of router r, in port order, to the attributes of the links to it.

    `order` lists the routers in input order, which determines the endpoint addresses.
    `link_attributes[r][port]` is the bandwidth and latency of the link on that port, and `host_links[address]`
    that of an endpoint's link, if its node specifies either.
    """

    def __init__(self, builder: _NetworkBuilder) -> None:
        self.nodes = builder.nodes
        self.adjacency = builder.adjacency
        self.order = builder.order
        self.notes = builder.notes
        self.grid_paths = builder.grid_paths
        self.input_size = builder.input_size  # node count and edge count of the input graph
        self.links: list[GraphLink] = []
        visited_routers: set[int] = set()
        for router in self.order:
            for neighbour, links in self.adjacency[router].items():
                if neighbour not in visited_routers:
                    self.links += [(router, neighbour, attributes) for attributes in links]
            visited_routers.add(router)
        names = builder.names
        neighbours = [[neighbour for neighbour, links in row.items() for _ in links] for row in self.adjacency]
        addresses = self._assign_addresses(names, builder.options.endpoints)
        terminals = [router for router, value in read_node_values(self.nodes, names, "forwards", boolean) if not value]
        self.graph = RouterGraph(names, neighbours, addresses, terminals)
        self.graph.node_attributes = self.nodes
        bandwidths = self._read_endpoint_values("host_link_bw", units.bits_per_second)
        latencies = self._read_endpoint_values("host_link_latency", units.picoseconds)
        self.host_links = {
            address: LinkAttributes(bandwidths.get(address), latencies.get(address))
            for address in bandwidths | latencies
        }
        self.has_uniform_links = builder.link_reader.has_uniform_links  # True if no edge has a bandwidth or a latency
        self.link_attributes = [[LinkAttributes()] * len(row) for row in neighbours]
        read_link = builder.link_reader.read_link
        for router, row in enumerate([] if self.has_uniform_links else self.adjacency):
            self.link_attributes[router] = [
                LinkAttributes() if peer == router else read_link(attributes, (names[router], names[peer]))
                for peer, links in row.items()
                for attributes in links
            ]
        if self_loop_count := sum(source_node == target_node for source_node, target_node, _ in self.links):
            self.notes.append(f"{self_loop_count} self-loop(s) carry no traffic and are not counted as links.")
        link_groups = (
            links
            for source_node, row in enumerate(self.adjacency)
            for target_node, links in row.items()
            if source_node < target_node
        )
        if parallel_count := sum(len(links) - 1 for links in link_groups):
            self.notes.append(f"{parallel_count} parallel edge(s) were each converted to a separate link.")

    def _read_endpoint_values[T](self, name: str, convert: Callable[[Any], T]) -> dict[int, T]:
        """Return the node attribute `name` by address. It is one value, or a comma-separated one per endpoint."""
        graph = self.graph
        values_by_address: dict[int, T] = {}
        for router, values in read_node_values(
            self.nodes, graph.names, name, lambda text: [convert(item) for item in str(text).split(",")]
        ):
            addresses = graph.endpoints[router]
            if len(values) not in (1, len(addresses)):
                raise ConfigError(
                    f"{name!r} of the node {graph.names[router]!r} has {len(values)} values "
                    f"for {len(addresses)} endpoint(s)."
                )
            values_by_address.update(zip(addresses, cycle(values)))
        return values_by_address

    def _assign_addresses(self, names: list[str], default_count: int | None) -> list[list[int]]:
        column = Column("endpoints", list_attribute_names(self.nodes))
        raw_counts = [column.get_raw_value(node) for node in self.nodes]
        unspecified_count = sum(address_count is None for address_count in raw_counts)
        if unspecified_count and default_count is None:
            self.notes.append(
                f"{unspecified_count} of {len(names)} nodes have no 'endpoints' attribute, so each has 1 endpoint."
            )
        if (
            not unspecified_count
            and default_count is not None
            and any(str(address_count) != str(default_count) for address_count in raw_counts)
        ):
            self.notes.append(
                f"Every node has an 'endpoints' attribute, so the default of {default_count} was not used."
            )
        addresses: list[list[int]] = [[] for _ in names]
        endpoint_count = 0
        for router in self.order:
            address_count = (
                (1 if default_count is None else default_count) if raw_counts[router] is None else raw_counts[router]
            )
            if isinstance(address_count, str):
                with suppress(ValueError):
                    address_count = float(address_count)  # accepts "2.0"
            try:
                address_count = self.nodes[router]["endpoints"] = _parse_count(address_count)
            except ConfigError as error:
                raise ConfigError(f"'endpoints' of the node {names[router]!r}: {error}") from None
            if endpoint_count + address_count > MAX_ENDPOINTS:
                raise ConfigError(f"the graph has more endpoints than the limit of {MAX_ENDPOINTS:,}.")
            addresses[router] = list(range(endpoint_count, endpoint_count + address_count))
            endpoint_count += address_count
        return addresses

    def list_link_attributes(self) -> list[LinkAttributes]:
        """Return the attributes of each bidirectional router-to-router link."""
        rows = enumerate(zip(self.graph.neighbours, self.link_attributes, strict=True))
        return [link for router, row in rows for peer, link in zip(*row, strict=True) if router < peer]

    def list_bandwidths(self, default: Fraction | None) -> list[float]:
        """Return the bits per second of each directed link. An unknown `default` counts as the highest bandwidth."""
        bandwidths = [link.link_bw for row in self.link_attributes for link in row]
        default_bandwidth = float(default or max(filter(None, bandwidths), default=1))
        return [default_bandwidth if bandwidth is None else float(bandwidth) for bandwidth in bandwidths]

    def has_partial_bandwidths(self) -> bool:
        """Return whether only some links have a bandwidth, so that the routes depend on the default one."""
        return len({link.link_bw is None for row in self.link_attributes for link in row}) > 1

    def copy_with_new_graph(self) -> Network:
        """Return a copy whose router graph can take other bandwidths."""
        network, graph = copy.copy(self), self.graph
        network.graph = RouterGraph(graph.names, graph.neighbours, graph.endpoints, graph.terminals)
        network.graph.node_attributes = self.nodes
        return network

    def is_multigraph(self) -> bool:
        return any(len(links) > 1 for row in self.adjacency for links in row.values())

    def is_weighted(self) -> bool:
        return any("weight" in attributes for _, _, attributes in self.links)

    def to_networkx(self) -> Any:
        import networkx as nx

        graph: Any = nx.MultiGraph() if self.is_multigraph() else nx.Graph()
        graph.add_nodes_from((router, self.nodes[router]) for router in self.order)
        graph.add_edges_from(self.links)
        return graph


class _NetworkBuilder:
    """Builds a `Network`. `adjacency` follows the file's order unless the caller replaces it."""

    def __init__(self, file: GraphFile, options: ImportOptions, must_be_connected: bool) -> None:
        if not file.ids:
            raise ConfigError("the graph has no nodes.")
        self.options = options
        self.nodes = file.nodes
        self.grid_paths = file.paths
        self.notes = list(file.notes)
        self.input_size = (len(file.ids), len(file.edges))
        self.names = self._choose_names(file)
        self.order = list(range(len(file.ids)))
        rows = [edge.attributes for edge in file.edges]
        self._must_be_connected = must_be_connected
        node_attribute_names = list_attribute_names(file.nodes)
        # For a script that SST can run, read only the standard attributes, so that the results equal SST's.
        self._is_sst_script = (
            must_be_connected
            and file.is_sst_format
            and options.keep_largest is None
            and all("endpoints" in node for node in file.nodes)
            and not any(Column(name, node_attribute_names).keys for name in _EXTENSION_ATTRIBUTES)
            and not any(edge.is_directed for edge in file.edges)
        )
        self.link_reader = LinkAttributeReader(
            rows, options.link_bw_from, options.latency_from, not self._is_sst_script, self.notes
        )
        if must_be_connected and not self._is_sst_script:
            self._check_node_attributes(list_attribute_names(rows))
        # Lower-numbered neighbours take the first ports of each router.
        upper_adjacency: Adjacency = [{} for _ in file.ids]
        for source, target, _, attributes in self.link_reader.merge_directed_edges(file.edges, self.names):
            upper_adjacency[min(source, target)].setdefault(max(source, target), []).append(attributes)
        self.adjacency: Adjacency = [{} for _ in file.ids]
        for router, row in enumerate(upper_adjacency):
            for neighbour, links in row.items():
                self.adjacency[router][neighbour] = self.adjacency[neighbour][router] = links

    def _check_node_attributes(self, edge_attribute_names: list[str]) -> None:
        """Raise ConfigError for node attributes that describe the network but are not supported."""
        options, names = self.options, list_attribute_names(self.nodes)
        hints: dict[str, str] = {}
        if options.endpoints is None and not Column("endpoints", names).keys:
            hints |= dict.fromkeys(_ENDPOINT_SYNONYMS, "Rename it to 'endpoints', or set --endpoints.")
        for name, host_name, option_value in (
            ("link_bw", "host_link_bw", options.link_bw_from),
            ("latency", "host_link_latency", options.latency_from),
        ):
            # A key for="all" gives nodes the edges' default.
            if option_value is None and not Column(name, edge_attribute_names).keys:
                hints[name] = f"Put {name!r} on the edges, or rename it to {host_name!r} for the endpoints' links."
        for name, hint in hints.items():
            column = Column(name, names)
            for node_name, node in zip(self.names, self.nodes, strict=True) if column.keys else ():
                key = column.find_key(node)
                if key is not None:
                    raise ConfigError(f"the node {node_name!r} has {key}={node[key]!r}, which is not supported. {hint}")

    def _choose_names(self, file: GraphFile) -> list[str]:
        key = self.options.names_from
        if key is None and file.labels:
            if all(file.labels) and len(set(file.labels)) == len(file.labels):
                self.notes.append("Routers are named by their editor labels. --names-from id uses the node ids.")
                return list(file.labels)
            self.notes.append("Routers are named by node id, because some editor labels are missing or duplicated.")
        if key is None or key == "id":
            return file.ids
        attribute_names = list_attribute_names(file.nodes)
        if key not in attribute_names:
            suggestion = suggest_name(key, [*attribute_names, "id"])
            raise ConfigError(f"names_from: no node has the attribute {key!r}. {suggestion}")
        for node_id, node in zip(file.ids, file.nodes, strict=True):
            if key not in node:
                raise ConfigError(f"names_from: the node {node_id!r} has no {key!r}.")
        raw_names = [str(node[key]) for node in file.nodes]
        name_counts = Counter(raw_names)
        name_id_pairs = zip(raw_names, file.ids, strict=True)
        names = [f"{name}#{node_id}" if name_counts[name] > 1 else name for name, node_id in name_id_pairs]
        if len(set(names)) < len(names):
            raise ConfigError(f"names_from: several nodes would be named {Counter(names).most_common(1)[0][0]!r}.")
        if qualified_names := [name for name, value in zip(names, raw_names, strict=True) if name != value]:
            self.notes.append(
                f"{len(qualified_names):,} nodes share a {key!r}, so their ids are appended: {qualified_names[0]!r}."
            )
        return names

    def build_network(self) -> Network:
        components = find_components(self.adjacency)
        if len(components) > 1 and self.options.keep_largest:
            dropped_description = format_components(components[1:], self.names, self.nodes)
            self.notes.append(
                f"Only the largest component, of {len(components[0]):,} routers, was kept, not: {dropped_description}."
            )
            self._restrict_to_routers(components[0])
        elif len(components) > 1 and self._must_be_connected:
            description = describe_disconnection(components, self.names, self.nodes)
            if not self._is_sst_script:
                raise ConfigError(
                    f"the graph is {description} Connect them, or keep the largest with --keep-largest "
                    "(keep_largest=True in import_graph)."
                )
            self.notes.append(f"The graph is {description} Each job must stay within one component.")
        return Network(self)

    def _restrict_to_routers(self, routers: list[int]) -> None:
        new_ids = {router: index for index, router in enumerate(routers)}
        self.names = [self.names[router] for router in routers]
        self.nodes = [self.nodes[router] for router in routers]
        self.adjacency = [
            {new_ids[peer]: links for peer, links in self.adjacency[router].items()} for router in routers
        ]
        self.order = [new_ids[router] for router in self.order if router in new_ids]


def load_graphml(path: str | os.PathLike[str], options: ImportOptions, must_be_connected: bool = True) -> Network:
    """Load a graph file, numbering routers in file order. `must_be_connected=False` accepts any graph."""
    file = read_graph(path, options.graph_format)
    with prefix_errors(path):
        return build_network(file, options, must_be_connected)


def build_network(file: GraphFile, options: ImportOptions, must_be_connected: bool = True) -> Network:
    return _NetworkBuilder(file, options, must_be_connected).build_network()


def get_adjacency(graph: Any, router_count: int) -> Adjacency:
    """Return the adjacency of a networkx graph whose nodes are router ids."""
    rows = (graph.adj.get(router, {}) for router in range(router_count))
    edge_defaults, is_multigraph = _get_networkx_edge_defaults(graph), graph.is_multigraph()
    return [
        {
            int(neighbour): [edge_defaults | link for link in (edge_data.values() if is_multigraph else [edge_data])]
            for neighbour, edge_data in row.items()
        }
        for row in rows
    ]


def _get_networkx_edge_defaults(graph: Any) -> Attributes:
    """Return the default edge attributes of `graph`. networkx stores GraphML key defaults without applying them."""
    return get_edge_defaults(graph.graph, graph.graph.get("edge_default", {}))


def convert_networkx(graph: Any, options: ImportOptions, must_be_connected: bool = True) -> Network:
    """Convert a networkx graph. Nodes 0 to n - 1 keep their ids; any others are numbered in iteration order."""
    labels = list(graph)
    is_directed = graph.is_directed()
    is_numbered = not is_directed and all(isinstance(label, int) and 0 <= label < len(labels) for label in labels)
    routers = list(range(len(labels))) if is_numbered else labels
    node_indices = {label: index for index, label in enumerate(routers)}
    edge_defaults = _get_networkx_edge_defaults(graph)
    edges = [
        Edge(node_indices[source_node], node_indices[target_node], is_directed, edge_defaults | attributes)
        for source_node, target_node, attributes in graph.edges(data=True)
    ]
    nodes = [graph.graph.get("node_default", {}) | graph.nodes[router] for router in routers]
    builder = _NetworkBuilder(GraphFile(list(map(str, routers)), nodes, edges), options, must_be_connected)
    if is_numbered:
        builder.order = labels
        builder.adjacency = get_adjacency(graph, len(routers))
    elif all(isinstance(label, numbers.Integral) for label in labels) and labels != list(range(len(labels))):
        builder.notes.append("The graph's nodes were renumbered from 0, in iteration order, to form router ids.")
    return builder.build_network()


def load_network(source: Any, options: ImportOptions, must_be_connected: bool = True) -> Network:
    """Load `source`, which is the path of a graph file or a networkx graph."""
    if isinstance(source, str | os.PathLike):
        return load_graphml(source, options, must_be_connected)
    import networkx as nx

    if isinstance(source, nx.Graph):
        return convert_networkx(source, options, must_be_connected)
    raise ConfigError(f"a graph must be a file's path or a networkx graph, not {source!r}.")
