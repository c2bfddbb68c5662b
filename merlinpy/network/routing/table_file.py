"""The CSV format common to path tables and forwarding tables: a format line, a header row, and node names."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.delimited import MAX_LINE_LENGTH, DelimitedReader
from merlinpy.engine.io.output import escape_csv_cell, write_atomically

MAX_LINES = 100_000_000

_HEADER_ALIASES = {
    "endpoint": ("endpoint",),
    "source": ("source", "src", "from"),
    "destination": ("destination", "dest", "dst", "to", "target"),
    "weight": ("weight", "share"),
    "router": ("router", "switch"),
}


class TableKind(NamedTuple):
    """A table format. `hop_prefix` is the header prefix of the hop columns, which are numbered from 1."""

    name: str
    columns: tuple[str, str, str]
    hop_prefix: str


PATHS = TableKind("path", ("source", "destination", "weight"), "via")
FORWARDING = TableKind("forwarding", ("router", "destination", "endpoint"), "next")


def _escape_name(name: str) -> str:
    """Prefix `name` with an apostrophe if it could be parsed as a formula, a comment or an empty cell."""
    return f"'{name}" if name.startswith(tuple("'#=+-@`,;|\"")) else name


def format_node_cell(name: str) -> str:
    escaped_name = _escape_name(name.strip())
    delimiter = next((delimiter for delimiter in "\t;|" if delimiter in escaped_name), ",")
    return escape_csv_cell(escaped_name, delimiter)  # quoted if it contains any delimiter


@contextmanager
def open_table_writer(path: str | os.PathLike[str], kind: TableKind, hop_count: int) -> Iterator[TextIO]:
    """Open `path` and write the format line and a header row with `hop_count` hop columns."""
    if os.fspath(path).lower().endswith(".gz"):
        raise ConfigError(f"cannot write {path}: tables are written as plain CSV. Compress the file afterwards.")
    with write_atomically(path) as file:
        hops = (f"{kind.hop_prefix}{hop_index + 1}" for hop_index in range(max(hop_count, 1)))
        file.write(f"# merlinpy {kind.name} format 1\n{','.join([*kind.columns, *hops])}\n")
        yield file


class ColumnLayout:
    """The column indices of a table file. `columns` has the index of each of `kind.columns`, or -1 if absent."""

    def __init__(self, reader: DelimitedReader) -> None:
        for required_columns in (("source", "destination"), ("router", "destination"), ("router", "endpoint")):
            if header_columns := reader.read_header(_HEADER_ALIASES, required_columns):
                break
        else:
            raise ConfigError(
                f"{reader.path} has no header row. A path table has source,destination,weight,via1,via2,... "
                "and a forwarding table has router,destination,endpoint,next1,next2,..."
            )
        kind = self.kind = PATHS if "source" in required_columns else FORWARDING
        self.columns = [header_columns[name].position if name in header_columns else -1 for name in kind.columns]
        pattern = re.compile(rf"{kind.hop_prefix}[\W_]*(?:hops?)?[\W_]*(\d{{0,9}})", re.IGNORECASE)
        matches = enumerate(map(pattern.fullmatch, reader.heading))
        hops = [(int(match[1] or 0), index) for index, match in matches if match]
        self.hop_columns = [index for _, index in sorted(hops)]
        if not hops:
            prefix = kind.hop_prefix
            raise reader.make_error(f"a {kind.name} table needs the columns {prefix}1, {prefix}2 and so on.")
        # Unknown columns are ignored, unless a standard column is missing and one of them may be its misspelling.
        known_indices = self.columns + self.hop_columns
        unknown_columns = [cell for index, cell in enumerate(reader.heading) if cell and index not in known_indices]
        if unknown_columns and -1 in self.columns:
            missing_column = kind.columns[self.columns.index(-1)]
            raise reader.make_error(
                f"the column {unknown_columns[0]!r} is unknown and {missing_column!r} is missing. Rename or add one."
            )
        # If the hop columns come last, a row may have more hops than the header has hop columns.
        ends_with_hops = self.hop_columns[-1] == len(reader.heading) - 1
        self.first_extra_hop_column = len(reader.heading) if ends_with_hops else MAX_LINE_LENGTH


def index_node_names(names: Sequence[str]) -> dict[str, int]:
    """Map each accepted spelling of a node name (exact, NFC-normalized, escaped) to its router id."""
    exact_names = {name.strip(): router for router, name in enumerate(names)}
    normalized_names = {unicodedata.normalize("NFC", name): router for name, router in exact_names.items()}
    return normalized_names | exact_names | {_escape_name(name): router for name, router in exact_names.items()}


def resolve_node_name(cell: str, router_by_name: dict[str, int]) -> int:
    """Return the router id for a `cell` without an exact match. pandas writes integer columns with gaps as 1.0."""
    router = router_by_name.get(re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", cell)))
    if router is None:
        has_multiple_names = len(cell.split()) > 1 and all(word in router_by_name for word in cell.split())
        suggestion = "Write one node per cell." if has_multiple_names else suggest_name(cell, router_by_name)
        raise ConfigError(f"the graph has no node {cell!r}. {suggestion}")
    return router
