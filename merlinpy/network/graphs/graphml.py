"""GraphML parser for the output of graph editors and graph libraries."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.xml_file import XmlReader

MAX_NODES = 1_000_000
MAX_EDGES = 2_000_000
MAX_VALUES = 20_000_000
MAX_BYTES = 512 << 20
MAX_DEPTH = 200

type Attributes = dict[str, Any]


class Edge(NamedTuple):
    source: int
    target: int
    is_directed: bool
    attributes: Attributes


class GraphFile(NamedTuple):
    """Nodes and edges in file order. An edge refers to its nodes by their indices in `ids`."""

    ids: list[str]
    nodes: list[Attributes]
    edges: list[Edge]
    labels: tuple[str, ...] = ()  # each node's label, if the file comes from a graph editor
    notes: tuple[str, ...] = ()
    is_sst_format: bool = True  # False for a file that SST cannot import
    paths: Any = None  # the DimensionOrderPaths of a network that ASTRA-sim's file describes


def _parse_float(text: str) -> float:
    return float.fromhex(text) if "0x" in text else float(text)  # graph-tool writes hexadecimal floats


_CONVERTERS: dict[str | None, Callable[[str], Any]] = {
    "int": int,
    "integer": int,
    "long": int,
    "float": _parse_float,
    "double": _parse_float,
    "boolean": lambda text: text.lower() in ("true", "1"),
}
_LINK_ATTRIBUTES = ("link_bw", "latency")
_LABEL_TAGS = ("NodeLabel", "Label.Text")  # yEd and yEd Live, respectively


class _Element:
    """A key, node, edge or graph element. `values` maps key ids to unparsed text: a key may be declared after use."""

    __slots__ = ("conflicting_keys", "graphics", "is_group", "line", "parent", "values", "xml_attributes")

    def __init__(self, xml_attributes: dict[str, str], line: int, parent: _Element | None) -> None:
        self.xml_attributes = xml_attributes
        self.line = line
        self.parent = parent  # the enclosing element
        self.values: dict[str, str] = {}
        self.graphics: dict[str, str] = {}
        self.is_group = False
        self.conflicting_keys: tuple[str, ...] = ()  # key ids for which this element has conflicting values

    @property
    def title(self) -> str:
        return self.graphics.get("label") or self.xml_attributes.get("id", "")


class _GraphmlParser(XmlReader):
    """Collects the elements in one pass. From editor graphics it extracts only node labels and positions."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.elements: dict[str, list[_Element]] = {"key": [], "graph": [], "node": [], "edge": []}
        self.graph_count = 0  # number of top-level <graph> elements
        self._stack: list[tuple[str, _Element | None]] = []  # (role, owning element) of each open XML element
        self._text: list[str] = []
        self._key_id = ""
        self.expat.StartElementHandler = self._start_element
        self.expat.EndElementHandler = self._end_element
        self.expat.CharacterDataHandler = self._append_text

    def _start_element(self, name: str, xml_attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if len(self._stack) >= MAX_DEPTH:
            self.raise_error(f"elements are nested deeper than the limit of {MAX_DEPTH}.")
        parent_role, element = self._stack[-1] if self._stack else ("file", None)
        role = "other"
        if parent_role == "file":
            if tag != "graphml":
                self.raise_error(f"this is not GraphML: it starts with <{name}>, not <graphml>.")
            role = tag
        elif parent_role in ("value", "drawing", "label"):
            role = self._parse_graphics(tag, xml_attributes, element)
        elif (parent_role, tag) in (("node", "data"), ("edge", "data"), ("graph", "data"), ("key", "default")):
            role, self._key_id, self._text = "value", xml_attributes.get("key", ""), []
        elif (parent_role, tag) == ("graph", "hyperedge"):
            self.raise_error("a link connects exactly two routers. Use <edge>, not <hyperedge>.")
        elif (parent_role, tag) == ("graphml", "graph") and self.graph_count:
            self.graph_count += 1
        elif tag in _CHILD_TAGS.get(parent_role, ()):
            self.graph_count += (parent_role, tag) == ("graphml", "graph")
            if element and parent_role == "node":
                element.is_group = True
            role, element = tag, _Element(xml_attributes, self.expat.CurrentLineNumber, element)
            self.elements[tag].append(element)
            max_count = MAX_EDGES if tag == "edge" else MAX_NODES
            if len(self.elements[tag]) > max_count:
                self.raise_error(f"the file has more {tag}s than the limit of {max_count:,}.")
        self._stack.append((role, element))

    def _parse_graphics(self, tag: str, xml_attributes: dict[str, str], element: _Element | None) -> str:
        assert element is not None
        if self._stack[-1][0] == "value":
            self._stack[-1] = ("drawing", element)
        if tag == "Geometry":
            element.graphics.update({axis: xml_attributes[axis] for axis in "xy" if axis in xml_attributes})
        elif tag == "Label" and xml_attributes.get("Text", "").strip():
            element.graphics.setdefault("label", " ".join(xml_attributes["Text"].split()))
        elif tag in _LABEL_TAGS:
            self._text = []
            return "label"
        return "drawing"

    def _append_text(self, text: str) -> None:
        if self._stack[-1][0] in ("value", "label"):
            self._text.append(text)

    def _end_element(self, _: str) -> None:
        role, element = self._stack.pop()
        if element and role in ("value", "label") and (text := "".join(self._text).strip()):
            if role == "value":
                if element.values.setdefault(self._key_id, text) != text:
                    element.conflicting_keys += (self._key_id,)
            else:
                element.graphics.setdefault("label", " ".join(text.split()))


_CHILD_TAGS = {"graphml": ("key", "graph"), "graph": ("node", "edge"), "node": ("graph",), "edge": ("graph",)}


def get_edge_defaults(graph_attributes: Attributes, key_defaults: Attributes) -> Attributes:
    """Return the attributes of edges that lack their own: a `link_bw` or `latency` of the graph, or key defaults.

    A default `weight` is excluded, because SST's shortest paths use only explicit weights.
    """
    defaults = key_defaults | {name: value for name, value in graph_attributes.items() if name in _LINK_ATTRIBUTES}
    return {name: value for name, value in defaults.items() if name != "weight"}


class _KeyDeclarations:
    """The attribute keys that a file declares for one domain: nodes, edges or graphs."""

    def __init__(self, parser: _GraphmlParser, domain: str) -> None:
        self._parser = parser
        self._declarations: dict[str, tuple[str, Callable[[str], Any]]] = {}
        self.defaults: Attributes = {}
        keys_by_id: dict[str, _Element] = {}
        for key in parser.elements["key"]:
            key_id, key_domain = key.xml_attributes.get("id", ""), key.xml_attributes.get("for", "all")
            name = key.xml_attributes.get("attr.name") or key_id
            convert = _CONVERTERS.get(key.xml_attributes.get("attr.type"), _parse_float if name == "weight" else str)
            if key_domain not in (domain, "all"):  # some writers reuse an id in another domain
                self._declarations.setdefault(key_id, (name, convert))
                continue
            if (first_key := keys_by_id.setdefault(key_id, key)) is not key:
                first_name, first_convert = self._declarations[key_id]
                if first_name != name:
                    parser.raise_error_at(
                        key.line,
                        f"the key id {key_id!r} names {name!r} here and {first_name!r} on line {first_key.line}. "
                        "Key ids must be unique.",
                    )
                if first_convert is not convert:  # networkx declares a key per type of an attribute's values
                    convert = _parse_float
            self._declarations[key_id] = (name, convert)
            for text in key.values.values():
                self._add_value(self.defaults, key, key_id, text)

    def get_attributes(self, element: _Element) -> Attributes:
        if element.conflicting_keys:
            name, _ = self._declarations.get(element.conflicting_keys[0], (element.conflicting_keys[0], str))
            self._parser.raise_error_at(element.line, f"this element has different values of {name!r}. Remove one.")
        attributes: Attributes = {}
        for key_id, text in element.values.items():
            self._add_value(attributes, element, key_id, text)
        return element.graphics | self.defaults | attributes

    def _add_value(self, attributes: Attributes, element: _Element, key_id: str, text: str) -> None:
        name, convert = self._declarations.get(key_id, (key_id, str))
        try:
            value = convert(text)
        except ValueError, OverflowError:
            value = text  # attributes are validated where they are used
        if name in attributes and attributes[name] != value:
            values_text = f"{attributes[name]!r} and {value!r}"
            self._parser.raise_error_at(element.line, f"{name!r} has the two values {values_text}. Remove one.")
        attributes[name] = value


def read_graphml(path: str | os.PathLike[str]) -> GraphFile:
    """Parse the first graph in the file at `path`, flattening nested graphs. A DOCTYPE is never fetched."""
    parser = _GraphmlParser(os.fspath(path))
    parser.read_file("graph", MAX_BYTES)
    if not parser.graph_count:
        raise ConfigError(f"{path} has no <graph> element.")
    return _assemble_graph(parser)


def _assemble_graph(parser: _GraphmlParser) -> GraphFile:
    elements = parser.elements
    node_keys, edge_keys, graph_keys = (_KeyDeclarations(parser, domain) for domain in ("node", "edge", "graph"))
    edge_keys.defaults = get_edge_defaults(graph_keys.get_attributes(elements["graph"][0]), edge_keys.defaults)
    if len(node_keys.defaults) * len(elements["node"]) + len(edge_keys.defaults) * len(elements["edge"]) > MAX_VALUES:
        raise ConfigError(f"{parser.path}: its key defaults expand to more values than the limit of {MAX_VALUES:,}.")
    nodes_by_id: dict[str, _Element] = {}
    for node in elements["node"]:
        if "id" not in node.xml_attributes:
            parser.raise_error_at(node.line, "this node has no id.")
        node_id = node.xml_attributes["id"]
        if (first_node := nodes_by_id.setdefault(node_id, node)) is not node:
            message = f"the node {node_id!r} is also on line {first_node.line}. Node ids must be unique."
            parser.raise_error_at(node.line, message)
    router_elements = [node for node in nodes_by_id.values() if not node.is_group]
    node_indices = {node.xml_attributes["id"]: index for index, node in enumerate(router_elements)}
    nodes = [node_keys.get_attributes(node) for node in router_elements]
    for node, attributes in zip(router_elements, nodes, strict=True):
        if node.parent and (group_element := node.parent.parent):
            attributes.setdefault("group", group_element.title)

    def get_node_index(edge: _Element, end: str) -> int:
        name = edge.xml_attributes.get(end)
        if name in node_indices:
            return node_indices[name]
        message = f"this edge has no {end}." if name is None else f"this edge's {end} {name!r} is not a node."
        if name in nodes_by_id:
            message = f"this edge ends on the group {nodes_by_id[name].title!r}. Connect it to a node in the group."
        parser.raise_error_at(edge.line, message)

    edges = []
    for edge in elements["edge"]:
        is_directed = edge.parent is not None and edge.parent.xml_attributes.get("edgedefault") == "directed"
        if "directed" in edge.xml_attributes:
            is_directed = edge.xml_attributes["directed"].lower() in ("true", "1")
        source, target = get_node_index(edge, "source"), get_node_index(edge, "target")
        edges.append(Edge(source, target, is_directed, edge_keys.get_attributes(edge)))
    notes = []
    if parser.graph_count > 1:
        notes.append(f"The file contains {parser.graph_count} graphs. Only the first was read.")
    if group_count := len(nodes_by_id) - len(router_elements):
        notes.append(f"The file's {group_count} group node(s) were flattened: only the nodes inside them are routers.")
    labels = tuple(node.graphics.get("label", "") for node in router_elements)
    return GraphFile(list(node_indices), nodes, edges, labels if any(labels) else (), tuple(notes))
