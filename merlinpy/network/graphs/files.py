"""GraphML output for networkx graphs."""

import json
import os
import re
from collections import Counter, defaultdict
from typing import Any, TextIO

import networkx as nx
import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import write_atomically
from merlinpy.network.graphs.graphml import get_edge_defaults

_INVALID_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _convert_value(value: Any) -> bool | int | float | str:
    """Return `value` as one of GraphML's types. Lists and dicts become JSON text."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_convert_value)
    if isinstance(value, str) and _INVALID_XML_CHARACTER.search(value):
        raise TypeError(f"{value!r} has a character that XML cannot represent")
    for scalar_type in (bool, int, float, str):
        if isinstance(value, scalar_type):
            return scalar_type(value)
    raise TypeError(f"GraphML has no type for a {type(value).__name__}")


def _normalize_attributes(rows: list[dict[Any, Any]], defaults: dict[Any, Any], domain: str) -> None:
    """Apply `defaults` to `rows`, drop None, and give each attribute the single type that its key declares."""
    types_by_name: defaultdict[Any, set[type]] = defaultdict(set)
    for row in rows:
        for name, value in (defaults | row).items():
            row.pop(name, None)
            if value is not None:
                try:
                    row[name] = _convert_value(value)
                except TypeError as error:
                    raise ConfigError(f"cannot save the {domain} attribute {name!r}: {error}.") from None
                types_by_name[name].add(type(row[name]))
    for name, value_types in types_by_name.items():
        if len(value_types) > 1:
            common_type = float if value_types == {int, float} else str
            for row in rows:
                if name in row:
                    row[name] = common_type(row[name])


def write_graphml(graph: Any, output: TextIO) -> None:
    if len(set(map(str, graph))) < len(graph):
        name, _ = Counter(map(str, graph)).most_common(1)[0]
        raise ConfigError(f"cannot save the graph: several nodes would have the id {name!r}.")
    graph = graph.copy()
    node_defaults = graph.graph.pop("node_default", {})
    edge_defaults = get_edge_defaults({}, graph.graph.pop("edge_default", {}))
    domains = {
        "graph": ([graph.graph], {}),
        "node": ([attributes for _, attributes in graph.nodes(data=True)], node_defaults),
        "edge": ([attributes for *_, attributes in graph.edges(data=True)], edge_defaults),
    }
    attribute_names: list[str] = []
    for domain, (rows, defaults) in domains.items():
        _normalize_attributes(rows, defaults, domain)
        attribute_names += set().union(*rows)
    output.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    lines = nx.generate_graphml(
        graph, named_key_ids=len(set(attribute_names)) == len(attribute_names)
    )  # key ids must be unique
    output.writelines(f"{line}\n" for line in lines)


def save(graph: Any, path: str | os.PathLike[str]) -> None:
    """Write `graph` as GraphML."""
    with write_atomically(path) as output_file:
        write_graphml(graph, output_file)
