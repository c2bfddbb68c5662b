"""Lists of records that convert to pandas and display in a notebook."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

from merlinpy.engine.extras import require_extra
from merlinpy.engine.records import get_field_names

_MAX_ROWS = 20
_MAX_ITEMS = 8
_BATCH_ROWS = 4096
_encode_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode
_SCALARS = (str, int, float, type(None))


class Table[T](list[T]):
    """A list of dataclasses, named tuples or dicts."""

    def to_records(self) -> list[dict[str, Any]]:
        """Return a flat dict for each row. A nested record gives columns such as `latency_ns_mean`."""
        return [flatten_record(row) for row in self]

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame` of `to_records()`."""
        with require_extra("pandas", "to_pandas()"):
            import pandas
        return pandas.DataFrame(self.to_records())

    def _repr_html_(self) -> str:
        return format_html_table([flatten_record(row) for row in self[:_MAX_ROWS]], len(self))


@cache
def _get_field_names(cls: Any) -> tuple[str, ...] | None:
    """Return the field names of a dataclass or a named tuple, or None for another class."""
    names = get_field_names(cls)
    return getattr(cls, "_fields", None) if names is None else names


def _get_items(record: Any) -> Iterable[tuple[str, Any]] | None:
    cls: type = type(record)
    if (names := _get_field_names(cls)) is not None:
        return [(name, getattr(record, name)) for name in names]
    return record.items() if isinstance(record, Mapping) else None


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON-compatible dicts and lists."""
    if isinstance(value, _SCALARS):
        return value
    if (items := _get_items(value)) is not None:
        return {name: item if isinstance(item, _SCALARS) else to_json_value(item) for name, item in items}
    return [to_json_value(item) for item in value] if isinstance(value, list | tuple) else value


def encode_json_lines(values: dict[str, Any]) -> Iterator[str]:
    """Yield the fragments of a JSON object, with one line per key and per row of a `Table`."""
    for key_index, (name, value) in enumerate(values.items()):
        yield f"{',' if key_index else '{'}\n {_encode_json(name)}: "
        if isinstance(value, Table) and value:
            for start_index in range(0, len(value), _BATCH_ROWS):
                lines = _encode_rows(value[start_index : start_index + _BATCH_ROWS])
                yield f"{',' if start_index else '['}\n  " + ",\n  ".join(lines)
            yield "\n ]"
        else:
            yield _encode_json(to_json_value(value))
    yield "\n}\n"


def _encode_rows(rows: Sequence[Any]) -> Iterable[str]:
    """Return each row as JSON. Records of one class are encoded by column, which is several times as fast."""
    cls, *other_classes = set(map(type, rows))
    names = None if other_classes else _get_field_names(cls)
    if not names:
        return [_encode_json(to_json_value(row)) for row in rows]
    row_format = "{" + ", ".join(f'"{name}": %s' for name in names) + "}"
    columns = [_encode_column(list(map(attrgetter(name), rows))) for name in names]
    return map(row_format.__mod__, zip(*columns, strict=True))


def _encode_column(values: list[Any]) -> Iterable[str]:
    classes = set(map(type, values))
    if classes == {str}:
        return map(json.encoder.encode_basestring_ascii, values)
    if classes <= {int, float, bool, type(None)}:
        return _encode_json(values)[1:-1].split(", ")
    return _encode_rows(values)


def flatten_record(record: Any) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, value in _get_items(record) or [("value", record)]:
        if name in ("distribution", "slowest_sources"):  # too large for a table cell
            continue
        if not isinstance(value, tuple) and _get_field_names(value.__class__) is not None:
            columns |= {f"{name}_{nested_name}": item for nested_name, item in flatten_record(value).items()}
        else:
            columns[name] = value
    return columns


def format_cell(value: Any) -> str:
    """Format `value` for a table cell."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**4 <= abs(value) < 10**15 else f"{value:,.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={format_cell(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        if value and _get_items(value[0]) is not None:
            return f"{len(value):,} rows"
        suffix = f", ... ({len(value):,} in all)" if len(value) > _MAX_ITEMS else ""
        return ", ".join(map(format_cell, value[:_MAX_ITEMS])) + suffix
    return str(value)


def format_html_table(records: Sequence[Mapping[str, Any]], total_count: int | None = None) -> str:
    """Return an HTML table with all text escaped. `total_count` is the row count before truncation."""
    import html

    if not records:
        return "<p>No rows.</p>"
    names = list(dict.fromkeys(name for record in records for name in record))
    numeric_columns = {name for name in names if all(_is_number(record.get(name)) for record in records)}

    def format_row(tag: str, texts: Iterable[str]) -> str:
        alignments = ("right" if name in numeric_columns else "left" for name in names)
        cells = (
            f'<{tag} style="text-align:{alignment}">{html.escape(text)}</{tag}>'
            for alignment, text in zip(alignments, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "\n".join(format_row("td", (format_cell(record.get(name)) for name in names)) for record in records)
    is_truncated = total_count is not None and total_count > len(records)
    suffix = f'<p class="more">{len(records):,} of {total_count:,} rows.</p>' if is_truncated else ""
    # The CSS classes stop Jupyter from parsing dollar signs in names as TeX.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><thead>{format_row("th", map(str, names))}</thead>'
        f"<tbody>\n{body}\n</tbody></table>{suffix}"
    )


def _is_number(value: Any) -> bool:
    return value is None or (isinstance(value, int | float) and not isinstance(value, bool))
