"""Edge lists: two node names a line, then attributes as a dict (networkx), as values, or under a header."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.delimited import DelimitedReader, open_delimited
from merlinpy.engine.io.input import read_head, read_text
from merlinpy.network.graphs.columns import BANDWIDTH, LATENCY
from merlinpy.network.graphs.graphml import MAX_EDGES, Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES, check_size

type _Row = tuple[str, str, Attributes]

_HEADER_KEYWORDS = {"source": ("source", "src", "from"), "target": ("target", "dst", "dest", "destination", "to")}


def read_edge_list(path: str) -> GraphFile:
    has_dicts = re.search(rb"^[^#%{\n]*\{", read_head(path, 1 << 16), re.MULTILINE)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # a backslash in a dict's string
        rows = list(itertools.islice(_read_dict_rows(path) if has_dicts else _read_table_rows(path), MAX_EDGES + 1))
    ids = list(dict.fromkeys(name for row in rows for name in row[:2]))
    with prefix_errors(path):
        check_size(len(ids), len(rows))
    if all(name.isdecimal() for name in ids):
        ids.sort(key=lambda name: (len(name), name))
    node_indices = {name: index for index, name in enumerate(ids)}
    pairs = {row[:2] for row in rows}
    is_directed = any(source != target and (target, source) in pairs for source, target in pairs)
    edges = [Edge(node_indices[source], node_indices[target], is_directed, values) for source, target, values in rows]
    return GraphFile(ids, [{} for _ in ids], edges)


def _read_dict_rows(path: str) -> Iterator[_Row]:
    for line_number, line in enumerate(read_text(path, MAX_TEXT_BYTES).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith(("#", "%")):
            continue
        names_text, brace, dict_text = line.partition("{")
        names, attributes = re.findall(r"\([^()]*\)|[^\s,;]+", names_text.partition("#")[0]), None
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
            attributes = {} if dict_text in ("", "}") else ast.literal_eval(brace + dict_text)
        if len(names) != 2 or not isinstance(attributes, dict):
            raise ConfigError(
                f"{path}, line {line_number}: expected two nodes and a dict, as in 0 1 {{'latency': '1us'}}, "
                f"not {line[:80]!r}."
            )
        yield names[0], names[1], attributes


def _read_table_rows(path: str) -> Iterator[_Row]:
    with open_delimited(path) as reader:
        columns = reader.read_header(_HEADER_KEYWORDS, _HEADER_KEYWORDS)
        end_indices = [columns[name].position for name in _HEADER_KEYWORDS] if columns else [0, 1]
        for row in reader.iterate_records() if columns else reader:
            if row[0].startswith("%"):
                continue
            cells = row if columns else list(itertools.takewhile(lambda cell: not cell.startswith("#"), row))
            if len(cells) < 2 or not all(cells[index] for index in end_indices):
                raise reader.make_error("an edge needs two nodes.")
            values = {index: cell for index, cell in enumerate(cells) if cell and index not in end_indices}
            attributes: Attributes = {}
            for index, cell in values.items():
                number = reader.normalize_number(cell)
                if columns and index >= len(reader.heading):
                    break  # a comment
                name = reader.heading[index] if columns else "weight" if number else _infer_attribute(reader, cell)
                if name in attributes:
                    raise reader.make_error(f"the edge has two values of {name!r}. Name the columns in a header.")
                attributes[name] = float(number) if number else cell
            yield cells[end_indices[0]], cells[end_indices[1]], attributes


def _infer_attribute(reader: DelimitedReader, cell: str) -> str:
    for spec in (BANDWIDTH, LATENCY):
        with suppress(ConfigError):
            spec.convert(cell)
            return spec.name
    raise reader.make_error(f"{cell!r} is not a weight, a bandwidth or a latency. Name the columns in a header.")
