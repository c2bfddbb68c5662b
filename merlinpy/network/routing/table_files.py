"""CSV readers and writers for compiled tables. The files can have millions of lines, so this module is compiled."""

import os
from collections.abc import Callable, Iterator
from typing import Final, final

from librt.strings import BytesWriter
from librt.vecs import append, vec
from mypy_extensions import i64, u8

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.delimited import DelimitedReader, open_delimited
from merlinpy.engine.request import PATH_END, PORT_BITS
from merlinpy.network.routing.forwarding import NextHopTable, NextHopTableBuilder, count_ports, parse_target
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import MAX_WEIGHT, PathRow, Paths, RowBuilder, StoredPaths
from merlinpy.network.routing.table_file import (
    FORWARDING,
    MAX_LINES,
    PATHS,
    ColumnLayout,
    TableKind,
    format_node_cell,
    index_node_names,
    open_table_writer,
    resolve_node_name,
)

_COMMA: Final = 44
_NEWLINE: Final = 10


@final
class _LineReader:
    """Iterates over the lines of a table file, with access to the current line's cells by column."""

    def __init__(self, reader: DelimitedReader, kind: TableKind, graph: RouterGraph) -> None:
        layout = ColumnLayout(reader)
        if layout.kind != kind:
            hint = "the NIC's routing_table" if layout.kind == PATHS else "topo.forwarding_table, with dest_tag_routing"
            path = reader.path
            raise ConfigError(f"{path} is a {layout.kind.name} table, not a {kind.name} table. It goes in {hint}.")
        self.reader: Final = reader
        self._kind: Final = kind
        self._rows: Final[Iterator[list[str]]] = iter(reader)
        self._nodes: Final[dict[str, int]] = index_node_names(graph.names)
        self._columns: Final = vec[i64](layout.columns)
        self._hop_columns: Final = vec[i64](layout.hop_columns)
        self._first_extra_hop_column: Final[i64] = layout.first_extra_hop_column
        self._cells: list[str] = []
        self._line_count: i64 = 0

    def read_line(self) -> bool:
        while True:
            cells = next(self._rows, None)
            if cells is None:
                return False
            self._cells = cells
            self._line_count += 1
            if self._line_count > MAX_LINES:
                raise self.reader.make_error(f"the table has more lines than the limit of {MAX_LINES:,}.")
            # Concatenated files repeat the header row, possibly with more hop columns.
            if self.get_cell(0) in self._nodes or cells[:3] != self.reader.heading[:3]:
                return True

    def get_cell(self, column: i64) -> str:
        index = self._columns[column]
        return self._cells[index] if 0 <= index < len(self._cells) else ""

    def get_router(self, column: i64) -> i64:
        cell = self.get_cell(column)
        if cell == "":
            raise ConfigError(f"the line has no {self._kind.columns[column]}.")
        return self._parse_node(cell)

    def get_hops(self) -> vec[i64]:
        hops = vec[i64]()
        cell_count: i64 = len(self._cells)
        for hop_index in range(len(self._hop_columns) + max(cell_count - self._first_extra_hop_column, i64(0))):
            extra_index = hop_index - len(self._hop_columns)
            index = self._hop_columns[hop_index] if extra_index < 0 else self._first_extra_hop_column + extra_index
            if index < cell_count and self._cells[index] != "":
                if self._cells[index].startswith("#") and self._cells[index] not in self._nodes:
                    break
                hops = append(hops, self._parse_node(self._cells[index]))
        return hops

    def _parse_node(self, cell: str) -> i64:
        router = self._nodes.get(cell)
        return resolve_node_name(cell, self._nodes) if router is None else router


def detect_table_kind(path: str | os.PathLike[str]) -> TableKind:
    with open_delimited(os.fspath(path)) as reader:
        kind = ColumnLayout(reader).kind
    return kind


def _read_lines(
    path: str | os.PathLike[str], kind: TableKind, graph: RouterGraph, add_line: Callable[[_LineReader], None]
) -> None:
    with open_delimited(os.fspath(path)) as reader:
        lines = _LineReader(reader, kind, graph)
        while lines.read_line():
            try:
                add_line(lines)
            except ConfigError as error:
                raise reader.make_error(str(error)) from None


def read_paths(path: str | os.PathLike[str], graph: RouterGraph) -> Paths:
    builders = [RowBuilder(graph, source) for source in range(graph.size)]
    weight_flags = vec[vec[u8]]([vec[u8]() for _ in builders])  # by pair: bit 0 if a weight is blank, bit 1 if not 1
    _read_lines(path, PATHS, graph, lambda line_reader: _add_path(line_reader, builders, weight_flags, graph))
    rows: list[PathRow] = [builder.build_row(0, graph.size) for builder in builders]
    for source in range(graph.size):
        for destination in range(graph.size):
            if rows[source].count_paths(destination) and rows[source].get_total_weight(destination) == 0:
                raise ConfigError(
                    f"{path}: every path from {graph.names[source]!r} to {graph.names[destination]!r} has the "
                    "weight 0. At least one weight must be positive."
                )
    return StoredPaths(graph, rows.__getitem__)


def _add_path(
    line_reader: _LineReader, builders: list[RowBuilder], weight_flags: vec[vec[u8]], graph: RouterGraph
) -> None:
    source, destination, via_routers = line_reader.get_router(0), line_reader.get_router(1), line_reader.get_hops()
    if source == destination:
        return
    # The via columns may include the source and the destination.
    start_index = i64(len(via_routers) > 0 and via_routers[0] == source)
    end_index: i64 = (
        len(via_routers) - 1 if len(via_routers) > start_index and via_routers[-1] == destination else len(via_routers)
    )
    builder = builders[source]
    router = source
    for index in range(start_index, end_index + 1):
        next_router = via_routers[index] if index < end_index else destination
        step = graph.get_step(router, next_router)
        if step == PATH_END:
            link_name = f"{graph.names[router]!r} to {graph.names[next_router]!r}"
            raise ConfigError(f"the graph has no link from {link_name}. List the routers between them under via.")
        if next_router == destination and index < end_index:
            raise ConfigError(f"the path continues after it has reached {graph.names[destination]!r}.")
        builder.add_step(step)
        router = next_router
    weight = _parse_weight(line_reader.get_cell(2), line_reader.reader)
    builder.end_path(weight)
    # A blank weight among weights other than 1 is probably an omission, so it is rejected.
    if weight != 1.0 or line_reader.get_cell(2) == "":
        if len(weight_flags[source]) == 0:
            weight_flags[source] = vec[u8]([0] * graph.size)
        weight_flags[source][destination] |= u8(1) if weight == 1.0 else u8(2)
        if weight_flags[source][destination] == 3:
            raise ConfigError("some of this pair's paths have a weight and others do not. Specify all weights.")


def _parse_weight(cell: str, reader: DelimitedReader) -> float:
    if cell == "1" or cell == "":
        return 1.0
    weight = float(reader.normalize_number(cell.removesuffix("%").rstrip()) or "-1")
    if not 0 <= weight < MAX_WEIGHT:
        raise ConfigError(f"the weight {cell!r} must be a number, 0 or more.")
    return weight / 100 if cell.endswith("%") else weight


def read_forwarding(path: str | os.PathLike[str], graph: RouterGraph) -> NextHopTable:
    builder = NextHopTableBuilder(graph)

    def add_line(line_reader: _LineReader) -> None:
        builder.add_entry(line_reader.get_router(0), _parse_target(line_reader, graph), line_reader.get_hops())

    _read_lines(path, FORWARDING, graph, add_line)
    try:
        return builder.build_table()
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _parse_target(line_reader: _LineReader, graph: RouterGraph) -> i64:
    endpoint = line_reader.get_cell(2)
    if not endpoint:
        return line_reader.get_router(1)
    address = float(line_reader.reader.normalize_number(endpoint) or "nan")
    target = parse_target(graph, ("endpoint", int(address) if address.is_integer() else endpoint))
    endpoint_router = graph.router_by_address[target - graph.size]
    if line_reader.get_cell(1) and line_reader.get_router(1) != endpoint_router:
        raise ConfigError(
            f"endpoint {endpoint} is on {graph.names[endpoint_router]!r}, not on {line_reader.get_cell(1)!r}."
        )
    return target


def write_paths(path: str | os.PathLike[str], paths: Paths) -> None:
    graph = paths.graph
    cells = [format_node_cell(name).encode() for name in graph.names]
    max_hops: i64 = 0
    path_count: i64 = 0
    for source in range(graph.size):
        for hops in paths.get_hop_counts(source):
            max_hops = max(max_hops, i64(hops))
        for destination in range(graph.size):
            path_count += paths.count_paths(source, destination)
        if path_count > MAX_LINES:
            raise ConfigError(
                f"the table has more paths than the limit of {MAX_LINES:,}. Write the k shortest, or next hops."
            )
    with open_table_writer(path, PATHS, max_hops - 1) as file:
        for source in range(graph.size):
            file.write(_format_path_lines(paths, source, cells))


def _format_path_lines(paths: Paths, source: i64, cells: list[bytes]) -> str:
    bytes_writer = BytesWriter()
    selected_path = paths.selected
    for destination in range(paths.graph.size):
        weights = paths.get_weights(source, destination)
        for index in range(paths.count_paths(source, destination) if source != destination else i64(0)):
            bytes_writer.write(cells[source])
            bytes_writer.append(_COMMA)
            bytes_writer.write(cells[destination])
            bytes_writer.write(b",1" if len(weights) == 0 or weights[index] == 1 else f",{weights[index]:.7g}".encode())
            paths.select_path(source, destination, index)
            i = selected_path.start
            while selected_path.steps[i + 1] != PATH_END:
                bytes_writer.append(_COMMA)
                bytes_writer.write(cells[selected_path.steps[i] >> PORT_BITS])
                i += 1
            bytes_writer.append(_NEWLINE)
    return bytes_writer.getvalue().decode()


def write_forwarding(path: str | os.PathLike[str], table: NextHopTable) -> None:
    graph = table.graph
    cells = [format_node_cell(name) for name in graph.names]
    targets = vec[i64](table.list_targets())
    target_cells = [
        f",{cells[t]},," if t < graph.size else f",{cells[graph.router_by_address[t - graph.size]]},{t - graph.size},"
        for t in targets
    ]
    max_port_count: i64 = 0
    for target in targets:
        column = table.get_column(target)
        for router in range(graph.size):
            max_port_count = max(max_port_count, count_ports(column, router))
    with open_table_writer(path, FORWARDING, max_port_count) as file:
        for router in range(graph.size):
            file.write(_format_forwarding_lines(table, router, targets, cells, target_cells))


def _format_forwarding_lines(
    table: NextHopTable, router: i64, targets: vec[i64], cells: list[str], target_cells: list[str]
) -> str:
    lines: list[str] = []
    for index in range(len(targets)):
        hops = table.get_next_hops(router, targets[index])
        if hops:
            lines.append(f"{cells[router]}{target_cells[index]}{','.join([cells[hop] for hop in hops])}\n")
    return "".join(lines)
