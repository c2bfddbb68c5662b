"""Reads a demand matrix from a delimited text file."""

import re
from array import array
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.extras import require_extra
from merlinpy.engine.io.delimited import Column, DelimitedReader, open_delimited, split_heading
from merlinpy.network.routing.demand import EMPTY_ROW, Demand, DemandRow
from merlinpy.traffic.columns import can_hold_demands, is_unit_heading, iterate_rows
from merlinpy.traffic.labels import ENDPOINT_COLUMNS, LabelResolver, infer_label_kind

with require_extra("analysis", "a demand matrix"):
    from scipy import sparse

if TYPE_CHECKING:
    from merlinpy.traffic.placement import JobPlacement

MAX_ENTRIES = 25_000_000
_DEMAND_HEADINGS = "demand weight rate share load traffic volume value bytes bandwidth size"
_COLUMNS = {**ENDPOINT_COLUMNS, "demand": _DEMAND_HEADINGS.split()}
_ZERO_CELLS = ("", "-", "–", "—")
_FORMAT_HINT = "A matrix is a square grid, or a list under the header src,dst,demand."


class _DemandParser:
    """Parses demand cells, which must all have one dimension: plain number, size or bandwidth."""

    def __init__(self, reader: DelimitedReader) -> None:
        self._reader = reader
        self.kind = ""

    def parse_cell(self, cell: str) -> tuple[float, str] | None:
        if cell in _ZERO_CELLS:
            return 0.0, ""
        if number_text := self._reader.normalize_number(cell):
            return float(number_text), "plain number"
        match = re.fullmatch(r"(.{0,60}\d)\s*(%|\w{0,2}[bB](ps|/s)?)", cell)
        if not match or not (number_text := self._reader.normalize_number(match[1])):
            return None
        if match[2] == "%":
            return float(number_text) / 100, "plain number"
        try:
            unit_scale = units.bits_per_second(f"1{match[2]}") if match[3] else units.bits(f"1{match[2]}")
        except ConfigError:
            return None
        return float(number_text) * float(unit_scale), "bandwidth" if match[3] else "size"

    def is_text(self, cell: str) -> bool:
        return self.parse_cell(cell) is None

    def read_demand(self, cell: str) -> float:
        parsed_cell = self.parse_cell(cell)
        if parsed_cell is None or not 0 <= parsed_cell[0] < 1e100:
            raise self._reader.make_error(f"{cell[:60]!r} is not a demand. Write a number, 0 or more.")
        demand, demand_kind = parsed_cell
        if demand:
            if self.kind not in ("", demand_kind):
                raise self._reader.make_error(
                    f"{cell!r} is a {demand_kind}, and an earlier demand is a {self.kind}. Use one kind."
                )
            self.kind = demand_kind
        return demand


def read_matrix_demand(path: str, placement: JobPlacement, between: str | None, scale: str) -> Demand:
    label_resolver = LabelResolver(path, placement)
    with open_delimited(path) as reader:
        parser = _DemandParser(reader)
        if columns := reader.read_header(_COLUMNS, ENDPOINT_COLUMNS, is_unit_heading):
            between = between or infer_label_kind(columns[column_name] for column_name in ENDPOINT_COLUMNS)
            entries = _read_list(reader, columns, label_resolver, parser)
        else:
            entries = _read_grid(reader, placement, label_resolver, parser)
    if scale == "none" and parser.kind in ("size", "bandwidth"):
        raise ConfigError(f"{path} holds {parser.kind}s, and scale 'none' needs plain fractions of a link.")
    groups = _resolve_groups(path, placement, label_resolver, entries.shape[0], between)
    demand = _distribute_demand(path, entries, groups, placement.size, scale)
    demand.notes += label_resolver.notes
    return demand


def _read_list(
    reader: DelimitedReader, columns: dict[str, Column], label_resolver: LabelResolver, parser: _DemandParser
) -> Any:
    src_column, dst_column = columns["src"].position, columns["dst"].position
    if "demand" not in columns:
        candidate_columns = [
            Column(column_index, words)
            for column_index, words in enumerate(map(split_heading, reader.heading))
            if words and column_index not in (src_column, dst_column) and not is_unit_heading(words)
        ]
        if len(candidate_columns) > 1 or not all(can_hold_demands(candidate.words) for candidate in candidate_columns):
            raise reader.make_error("it is not clear which column has the demands. Name it 'demand'.")
        if candidate_columns:
            columns["demand"] = candidate_columns[0]
    demand_column = columns["demand"].position if "demand" in columns else None
    senders, receivers, demands = array("q"), array("q"), array("d")
    for cells in iterate_rows(reader, columns, "demand", label_resolver.notes):
        _check_entry_count(reader, len(demands) + 1)
        senders.append(label_resolver.add(cells[src_column], reader.line_number))
        receivers.append(label_resolver.add(cells[dst_column], reader.line_number))
        if demand_column is not None and not cells[demand_column]:
            raise reader.make_error("the demand is missing.")
        demands.append(parser.read_demand("1" if demand_column is None else cells[demand_column]))
    if not demands:
        raise reader.make_error("there are no rows below the header.")
    entries = sparse.csr_array((demands, (senders, receivers)), shape=(len(label_resolver.indices),) * 2)
    if entries.nnz < len(demands):
        label_resolver.notes.append(
            f"{len(demands) - entries.nnz} row(s) of {reader.path} repeat a pair, and were added to it."
        )
    return entries


class _GridRow(NamedTuple):
    line_number: int
    width: int  # cell count, including blank cells
    text: str  # cells joined by newlines, which uses less memory than a list per row

    def get_cells(self) -> list[str]:
        return self.text.split("\n")

    def get_first_cell(self) -> str:
        return self.text.partition("\n")[0]


def _read_grid_rows(reader: DelimitedReader, label_resolver: LabelResolver, parser: _DemandParser) -> list[_GridRow]:
    """Return the rows of a grid, skipping any title rows above it."""
    grid_rows: list[_GridRow] = []
    title_rows: list[_GridRow] = []
    cell_count = 0
    for cells in reader:
        cell_count += len(cells)
        _check_entry_count(reader, cell_count)
        grid_row = _GridRow(reader.line_number, reader.cell_count, "\n".join(cells))
        is_in_grid = grid_rows or any(cell and not parser.is_text(cell) for cell in cells)
        if is_in_grid or all(map(label_resolver.is_resolvable, cells[1:] or [""])):
            grid_rows.append(grid_row)
        else:
            title_rows = [grid_row]
    if len(grid_rows) < 2:
        raise ConfigError(f"{reader.path} has no rows of demands. {_FORMAT_HINT}")
    # A last title row as wide as the grid is a header with an invalid label. Keep the row to report that label.
    return [grid_row for grid_row in title_rows if len(grid_row.get_cells()) >= grid_rows[0].width - 1 > 1] + grid_rows


def _detect_headers(
    grid_rows: list[_GridRow], placement: JobPlacement, label_resolver: LabelResolver, parser: _DemandParser
) -> tuple[bool, bool]:
    """Return whether the grid has column labels and whether it has row labels."""

    def is_mostly_text(cells: list[str]) -> bool:
        return 2 * sum(map(parser.is_text, cells)) > len(cells)

    top_cells, first_cells = grid_rows[0].get_cells(), [grid_row.get_first_cell() for grid_row in grid_rows[1:]]
    if top_cells[0]:
        is_caption = parser.is_text(top_cells[0]) and not label_resolver.is_resolvable(top_cells[0])
        has_corner_cell = is_caption and all(map(label_resolver.is_resolvable, top_cells[1:]))
    elif len(grid_rows) in (placement.size, len(placement.endpoints_by_router)):
        # If the whole diagonal is blank, the blank first cell is a diagonal entry rather than a corner cell.
        has_corner_cell = any(any(grid_row.get_cells()[i : i + 1]) for i, grid_row in enumerate(grid_rows))
    else:
        has_corner_cell = True
    has_corner_cell &= all(map(label_resolver.is_resolvable, first_cells)) and len(set(first_cells)) == len(first_cells)
    omits_corner_cell = len(top_cells) == len(first_cells) and len(grid_rows[1].get_cells()) == len(top_cells) + 1
    has_row_labels = has_corner_cell or omits_corner_cell or is_mostly_text(first_cells)
    has_index_header = top_cells == list(map(str, range(len(first_cells))))
    return has_row_labels or is_mostly_text(top_cells) or has_index_header, has_row_labels


def _read_grid(
    reader: DelimitedReader, placement: JobPlacement, label_resolver: LabelResolver, parser: _DemandParser
) -> Any:
    """Read a square grid whose rows are sources and whose columns are destinations."""
    grid_rows = _read_grid_rows(reader, label_resolver, parser)
    has_column_labels, has_row_labels = _detect_headers(grid_rows, placement, label_resolver, parser)
    senders = receivers = list(range(len(grid_rows)))
    if has_column_labels:
        header = grid_rows.pop(0)
        corner_width = has_row_labels and (
            not label_resolver.is_resolvable(header.get_first_cell()) or len(header.get_cells()) > len(grid_rows)
        )
        senders = receivers = [
            label_resolver.add(label, header.line_number) for label in header.get_cells()[corner_width:]
        ]
        if has_row_labels:
            senders = [label_resolver.add(grid_row.get_first_cell(), grid_row.line_number) for grid_row in grid_rows]
    if len(set(senders)) < len(senders) or len(set(receivers)) < len(receivers):
        raise ConfigError(f"{reader.path} has the same label on two rows or on two columns.")
    if len(senders) != len(grid_rows):
        raise ConfigError(f"{reader.path} has {len(grid_rows)} rows below {len(senders)} labels. {_FORMAT_HINT}")
    demands, row_indices, column_indices = array("d"), array("q"), array("q")
    for sender, grid_row in zip(senders, grid_rows, strict=True):
        reader.line_number, cells = grid_row.line_number, grid_row.get_cells()[has_row_labels:]
        if not len(cells) <= len(receivers) <= grid_row.width - has_row_labels:
            raise reader.make_error(f"the row has {len(cells)} demands, and needs {len(receivers)}. {_FORMAT_HINT}")
        for cell, receiver in zip(cells, receivers, strict=False):
            if demand := parser.read_demand(cell):
                demands.append(demand)
                row_indices.append(sender)
                column_indices.append(receiver)
    return sparse.csr_array(
        (demands, (row_indices, column_indices)), shape=(len(label_resolver.indices) or len(grid_rows),) * 2
    )


def _check_entry_count(reader: DelimitedReader, entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise reader.make_error(f"the matrix has more entries than the limit of {MAX_ENTRIES:,}.")


def _resolve_groups(
    path: str, placement: JobPlacement, label_resolver: LabelResolver, row_count: int, label_kind: str | None
) -> list[list[int]]:
    """Return the endpoint ids of each row and column index."""
    endpoints_by_router = placement.endpoints_by_router
    if label_resolver.indices:
        names_all_routers = label_resolver.indices.keys() == placement.routers_by_name.keys()
        if label_kind is None and row_count != placement.size and names_all_routers:
            label_resolver.notes.append(f"{path} names every node and no more, so it was taken as between routers.")
            label_kind = "routers"
        return label_resolver.resolve_groups(label_kind or label_resolver.infer_kind())
    if label_kind != "routers" and row_count == placement.size:
        return [[endpoint] for endpoint in range(row_count)]
    if label_kind != "endpoints" and row_count == len(endpoints_by_router):
        return endpoints_by_router
    raise ConfigError(
        f"{path} has {row_count} rows and no labels, so it needs a row for each of the job's {placement.size} "
        f"endpoints or of the {len(endpoints_by_router)} "
        f"routers{f', and between is {label_kind!r}' if label_kind else ''}."
    )


def _distribute_demand(path: str, entries: Any, groups: list[list[int]], endpoint_count: int, scale: str) -> Demand:
    """Divide each group's row evenly among the group's endpoints."""
    unique_groups = {tuple(group): None for group in groups}  # merges equivalent labels, such as 7 and 7.0
    group_indices = {group: group_index for group_index, group in enumerate(unique_groups)}
    group_by_label = np.array([group_indices[tuple(group)] for group in groups])
    group_sizes = np.array(list(map(len, unique_groups)))
    if group_sizes.sum() != len({endpoint for group in unique_groups for endpoint in group}):
        raise ConfigError(f"{path} names both a node and one of its endpoints. Use one or the other.")
    entries = entries.tocoo()
    senders, receivers = group_by_label[entries.row], group_by_label[entries.col]
    is_valid = (group_sizes[senders] > 0) & (group_sizes[receivers] > (senders == receivers))
    notes = []
    if excluded_demand := entries.data[~is_valid].sum():
        notes.append(
            f"{excluded_demand / entries.data.sum():.1%} of the demand in {path} was left out: it is from an "
            "endpoint to itself, or at routers without endpoints of the job."
        )
    is_valid &= entries.data > 0
    if not is_valid.any():
        raise ConfigError(f"{path} has no demand between two endpoints of the job.")
    senders, receivers = senders[is_valid], receivers[is_valid]
    matrix = sparse.csr_array(
        (entries.data[is_valid] / group_sizes[senders], (senders, receivers)), shape=(len(group_sizes),) * 2
    )
    row_sums = matrix.sum(axis=1)
    rows = [EMPTY_ROW] * endpoint_count
    for group_index, group in enumerate(unique_groups):
        if row_sums[group_index]:
            row_slice = slice(matrix.indptr[group_index], matrix.indptr[group_index + 1])
            divisor = {"busiest": row_sums.max(), "rows": row_sums[group_index], "none": 1.0}[scale]
            fractions = matrix.data[row_slice] / divisor
            row = DemandRow(array("q", matrix.indices[row_slice].tolist()), array("d", fractions.tolist()))
            for endpoint in group:
                rows[endpoint] = row
    return Demand(list(unique_groups), rows, notes)
