"""Reads a trace of timed messages into compact columns."""

import re
from array import array
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.delimited import Column, DelimitedReader, open_delimited
from merlinpy.traffic.columns import is_unit_heading, iterate_rows, normalize_unit
from merlinpy.traffic.labels import ENDPOINT_COLUMNS, LabelResolver, infer_label_kind

if TYPE_CHECKING:
    from merlinpy.traffic.placement import JobPlacement

MAX_MESSAGES = 50_000_000
_COLUMNS = {
    **ENDPOINT_COLUMNS,
    "time": ("time", "timestamp", "start", "t"),
    "size": ("size", "bytes", "bits", "length"),
    "flow": ("flow",),
}
_OTHER_TIME_WORDS = {"delta", "gap", "inter", "interarrival", "duration", "end", "finish", "completion", "recv"}
_STOP_WORDS = {"in", "of", "message", "msg", "send", "payload", "flow", "total"}


class MessageColumns(NamedTuple):
    """Columns sorted by sender, then time. Endpoint i sends rows `sender_offsets[i]:sender_offsets[i + 1]`."""

    sender_offsets: Any
    time: Any  # send times, in ps
    dst: Any
    bits: Any
    flow: Any
    flow_ids: list[str]
    notes: list[str]


def read_trace(path: str, placement: JobPlacement, time_unit: str | None, speedup: float) -> MessageColumns:
    label_resolver = LabelResolver(path, placement)
    send_times, message_sizes = array("q"), array("q")
    senders, receivers, flows = array("i"), array("i"), array("i")
    flow_indices: dict[str, int] = {}
    with open_delimited(path) as reader:
        columns = reader.read_header(_COLUMNS, ("time", "src", "dst", "size"), is_unit_heading)
        if columns is None:
            raise ConfigError(f"{path} needs a header that names its columns, such as time_ns,src,dst,bytes.")
        parse_time = _create_quantity_parser(reader, columns, "time", units.picoseconds, time_unit)
        parse_size = _create_quantity_parser(reader, columns, "size", units.bits, None)
        time_column, src_column, dst_column, size_column = (
            columns[name].position for name in ("time", "src", "dst", "size")
        )
        flow_column = columns["flow"].position if "flow" in columns else None
        for cells in iterate_rows(reader, columns, "size", label_resolver.notes):
            if len(send_times) == MAX_MESSAGES:
                raise reader.make_error(f"the trace has more messages than the limit of {MAX_MESSAGES:,}.")
            senders.append(label_resolver.add(cells[src_column], reader.line_number))
            receivers.append(label_resolver.add(cells[dst_column], reader.line_number))
            send_times.append(parse_time(cells[time_column]))
            message_sizes.append(parse_size(cells[size_column]))
            if flow_column is not None:
                name = cells[flow_column] or f"{cells[src_column]}->{cells[dst_column]}"
                flows.append(flow_indices.setdefault(name, len(flow_indices)))
    if not send_times:
        raise ConfigError(f"{path} has no messages below its header.")
    label_kind = infer_label_kind(columns[end] for end in ENDPOINT_COLUMNS) or label_resolver.infer_kind()
    endpoints = np.array(label_resolver.resolve_endpoints(label_kind), dtype=np.int64)
    source_ids, target_ids, due_times = (
        endpoints[np.asarray(senders)],
        endpoints[np.asarray(receivers)],
        np.asarray(send_times),
    )
    if speedup != 1:
        if int(due_times.max()) / speedup > units.MAX_TIME:
            raise ConfigError(f"at a speedup of {speedup}, {path} lasts past the limit of 1,000,000 s.")
        due_times = np.rint(due_times / speedup).astype(np.int64)
    if flow_column is None:
        pairs, flow_by_message = np.unique(source_ids * placement.size + target_ids, return_inverse=True)
        router_names = (
            dict(zip(endpoints.tolist(), label_resolver.indices, strict=True)) if label_kind == "routers" else {}
        )
        flow_ids = [
            "->".join(str(router_names.get(end, end)) for end in divmod(pair, placement.size))
            for pair in pairs.tolist()
        ]
    else:
        flow_by_message, flow_ids = np.asarray(flows), list(flow_indices)
    sort_order = np.lexsort((due_times, source_ids))
    sender_offsets = np.searchsorted(source_ids[sort_order], np.arange(placement.size + 1))
    message_columns = due_times, target_ids, np.asarray(message_sizes), flow_by_message.astype(np.int64)
    due_times, target_ids, message_bits, flow_by_message = (column[sort_order] for column in message_columns)
    return MessageColumns(
        sender_offsets, due_times, target_ids, message_bits, flow_by_message, flow_ids, label_resolver.notes
    )


def _create_quantity_parser(
    reader: DelimitedReader,
    columns: dict[str, Column],
    name: str,
    convert: Callable[[str], int],
    default_unit: str | None,
) -> Callable[[str], int]:
    """Return a parser for the cells of column `name`. A unit in the cell overrides the unit in the heading."""

    @lru_cache(maxsize=64)
    def get_scale(unit: str) -> int:
        try:
            return convert("1" + normalize_unit(unit))
        except ConfigError:
            return 0

    heading = reader.heading[columns[name].position]
    words = [word for word in columns[name].words if word.lower() not in _STOP_WORDS]
    words = [word.lower() for word in words] if name == "time" else words
    if name == "time" and _OTHER_TIME_WORDS.intersection(words):
        raise reader.make_error(f"the column {heading!r} is not a send time. Give times from the start of the trace.")
    heading_units = [word for word in words if get_scale(word)]
    unknown_words = [word for word in words if not get_scale(word) and word.lower() not in _COLUMNS[name]]
    if heading_units and default_unit and get_scale(heading_units[0]) != get_scale(default_unit):
        raise reader.make_error(f"the heading {heading!r} and the time unit {default_unit!r} disagree.")
    if heading_units and heading_units[0].endswith("b") and len(heading_units[0]) > 1:
        raise reader.make_error(f"the heading {heading!r} may mean bits or bytes. Write it as kB or MB, or give bits.")
    fallback_unit = default_unit or ("B" if name == "size" and not unknown_words else "")
    default_scale = get_scale(heading_units[0] if heading_units else fallback_unit)
    hint = "Name the column time_ns, write 10ns, or set the time unit" if name == "time" else "Name the column bytes"

    def parse_cell(cell: str) -> int:
        value: int | Decimal
        if default_scale and cell.isdigit() and cell.isascii() and len(cell) < 20:
            value = int(cell) * default_scale
        else:
            match = re.fullmatch(r"(.{0,60}\d\.?)\s*([^\W\d]*)", cell)
            number_text = reader.normalize_number(match[1]) if match else ""
            scale = get_scale(match[2]) if match and match[2] else default_scale
            if not match or not number_text or Decimal(number_text) < 0 or (match[2] and not scale):
                raise reader.make_error(
                    f"{cell[:60]!r} is not a {name}. Write a number, 0 or more. A unit is optional."
                )
            if not scale and Decimal(number_text):
                raise reader.make_error(f"the {name} {cell!r} has no unit. {hint}.")
            value = Decimal(number_text) * scale
            if name == "size" and scale <= 8 and Decimal(number_text) != Decimal(number_text).to_integral_value():
                raise reader.make_error(f"the size {cell!r} is no whole number. Save it without thousands separators.")
        if value > units.MAX_TIME:
            limit_text = "1,000,000 s. Count from the start of the trace" if name == "time" else "125 PB"
            raise reader.make_error(f"the {name} {cell!r} is past the limit of {limit_text}.")
        return round(value)

    return parse_cell
