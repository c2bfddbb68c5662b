"""GML and node-link JSON, through networkx's readers."""

import re
from collections import Counter
from typing import Any

import networkx as nx

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_json, read_text
from merlinpy.network.graphs.graphml import Edge, GraphFile, get_edge_defaults
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES, check_size

# A comment, a string, the graph's opening bracket, or the mantissa of a number such as 1e9.
_GML_TOKEN = re.compile(r'#.*|"[^"]*"|(?P<start>\bgraph\s*\[)|(?<![\w.])(?P<mantissa>\d+)(?=[eE][-+]?\d)')
_GML_POSITION = re.compile(r"(.*) at \((\d+), \d+\)", re.DOTALL)


def _normalize_gml_token(match: re.Match[str]) -> str:
    """Rewrite what networkx rejects or misreads, keeping the line numbers."""
    if match["start"]:
        return f"{match[0]} multigraph 1 "  # the Topology Zoo has parallel edges without this flag
    if match["mantissa"]:
        return f"{match[0]}.0"  # networkx reads 1e+9 as the value 1 and a key e
    return "" if match[0].startswith("#") else match[0].replace("\n", " ") + "\n" * match[0].count("\n")


def read_gml(path: str) -> GraphFile:
    text = _GML_TOKEN.sub(_normalize_gml_token, "\n".join(read_text(path, MAX_TEXT_BYTES).splitlines()))
    try:
        graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label="id")
    except (nx.NetworkXError, AttributeError, TypeError, ValueError, IndexError, RecursionError) as error:
        match = _GML_POSITION.fullmatch(str(error))
        location, cause = (f"{path}, line {match[2]}", match[1]) if match else (path, str(error))
        raise ConfigError(f"{location}: this is not valid GML: {cause[:200]}.") from None
    for _, attributes in graph.nodes(data=True):
        if isinstance(graphics := attributes.pop("graphics", None), dict):
            attributes |= {axis: graphics[axis] for axis in "xy" if axis in graphics and axis not in attributes}
    labels = tuple(str(label) for _, label in graph.nodes(data="label", default=""))
    graph_file = _convert_graph(path, graph)
    return graph_file._replace(labels=labels) if any(labels) and list(labels) != graph_file.ids else graph_file


def read_node_link(path: str) -> GraphFile:
    document = read_json(path)
    edge_keys = [key for key in ("edges", "links") if isinstance(document, dict) and key in document]
    if len(edge_keys) != 1 or "nodes" not in document:
        raise ConfigError(
            f"{path} is not node-link JSON, which is an object with 'nodes' and either 'edges' or 'links'."
        )
    try:
        parts = {"multigraph": True, edge_keys[0]: []}
        node_count = len(nx.node_link_graph(document | parts, edges=edge_keys[0]))
        graph = nx.node_link_graph(document | {"multigraph": True}, edges=edge_keys[0])
        graph.graph = dict(graph.graph)
    except KeyError as error:
        raise ConfigError(f"{path}: an item of {edge_keys[0]!r} has no {error}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is not node-link JSON: {error}.") from None
    if node_count < len(document["nodes"]):
        node_id = Counter(str(node.get("id")) for node in document["nodes"]).most_common(1)[0][0]
        raise ConfigError(f"{path}: several nodes have the id {node_id!r}. Node ids must be unique.")
    if len(graph) > node_count:
        raise ConfigError(f"{path}: an edge ends on {list(graph)[node_count]!r}, which is not the id of a node.")
    if graph.number_of_edges() < len(document[edge_keys[0]]):
        raise ConfigError(f"{path}: parallel edges have the same 'key'. Remove the keys, or make them unique.")
    return _convert_graph(path, graph)


def _convert_graph(path: str, graph: Any) -> GraphFile:
    with prefix_errors(path):
        check_size(len(graph), graph.number_of_edges())
        ids = list(map(str, graph))
        if len(set(ids)) < len(ids):
            raise ConfigError(f"several nodes have the id {Counter(ids).most_common(1)[0][0]!r}.")
    node_indices = {node: index for index, node in enumerate(graph)}
    edge_defaults = get_edge_defaults(graph.graph, {})
    edges = [
        Edge(node_indices[source], node_indices[target], graph.is_directed(), edge_defaults | attributes)
        for source, target, attributes in graph.edges(data=True)
    ]
    return GraphFile(ids, [attributes for _, attributes in graph.nodes(data=True)], edges)
