"""Handles the extra columns of a trace or matrix: applies unit columns and rejects unsupported features."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.delimited import Column, DelimitedReader, split_heading
from merlinpy.traffic.labels import ENDPOINT_COLUMNS

_UNIT_ALIASES = {"byte": "B", "bytes": "B", "bit": "b", "bits": "b", "sec": "s", "second": "s", "seconds": "s"}
_UNIT_ALIASES |= {f"{prefix}sec": f"{prefix}s" for prefix in "pnum"}
_UNIT_ALIASES |= {"picoseconds": "ps", "nanoseconds": "ns", "microseconds": "us", "milliseconds": "ms"}
_UNIT_ALIASES |= {"kilobytes": "kB", "megabytes": "MB", "gigabytes": "GB"}
_UNIT_HEADINGS = {"unit", "units", "uom"}
_DATA_UNIT = re.compile(r"(?i:bytes|bits)|[kKMGT]i?[bB](ps|/s)?")

_MULTIPLIER_HEADINGS = (
    "n count counts repeat repeats repetitions reps times copies iterations multiplicity multiplier factor scale "
    "weight packets pkts messages msgs"
)
_CONSTANT = None  # marks a column that is accepted only if all rows have the same value
_OTHER_OPERATIONS = r"recv|receive|compute|calc|sleep|wait|reduce|gather|scatter|b(road)?cast|barrier|all.?to.?all"
# Maps each unsupported feature to its heading keywords and a regex for the cell values that have no effect.
_UNSUPPORTED_COLUMNS = {
    "a multiplier": (_MULTIPLIER_HEADINGS, r"(1([.,]0*)?)?"),
    "extra timing": ("interval period gap delay offset duration rate bandwidth bw", r"(0([.,]0*)?\s*\w?s?)?"),
    "dependencies": (
        "after depends dep deps dependency dependencies parent parents predecessor predecessors requires wait",
        r"|-1?|none|null|\[\]",
    ),
    "explicit routes": ("path route via", r"|-|none|null"),
    "a reverse direction": ("bidirectional symmetric duplex", r"|0|false|no"),
    "disabled rows": ("enabled active valid", r"|1|true|yes"),
    "skipped rows": ("disabled skip ignore", r"|0|false|no"),
    "other operations than sends": ("op operation type kind event call", rf"(?!.*({_OTHER_OPERATIONS})).*"),
    "traffic classes": ("priority prio qos tos dscp vn vc", _CONSTANT),
    "mixed directions": ("direction dir", _CONSTANT),
    "several snapshots": ("time timestamp start date hour epoch snapshot", _CONSTANT),
}


def normalize_unit(unit: str) -> str:
    """Return the symbol of a spelled-out unit such as "bytes", or else `unit`."""
    return _UNIT_ALIASES.get(unit.lower(), unit)


def is_unit_heading(words: list[str]) -> bool:
    """Return whether `words` head a column of units, as "unit" and "size_unit" do."""
    lowercase_words = [word.lower() for word in words]
    names_endpoint = any(word in keywords for word in lowercase_words for keywords in ENDPOINT_COLUMNS.values())
    return bool(_UNIT_HEADINGS.intersection(lowercase_words[:1] + lowercase_words[-1:])) and not names_endpoint


def can_hold_demands(words: list[str]) -> bool:
    """Return whether a column with the heading `words` can hold demands: true for "Gbps", false for "id"."""
    keywords = {word for headings, _ in _UNSUPPORTED_COLUMNS.values() for word in headings.split()}
    keywords = (keywords - {*_MULTIPLIER_HEADINGS.split(), "bw"}) | {"id", "index", "latency", "distance"}
    return keywords.isdisjoint(word.lower() for word in words)


@lru_cache(maxsize=64)
def _is_time_unit(unit: str) -> bool:
    try:
        return units.picoseconds(f"1{unit}") > 0
    except ConfigError:
        return False


def iterate_rows(
    reader: DelimitedReader, columns: Mapping[str, Column], quantity: str, notes: list[str]
) -> Iterator[list[str]]:
    """Yield the records of `reader`, with each unit cell appended to the column "time" or the column `quantity`.

    `columns` are those that the caller reads. Raise ConfigError for another cell that would change the result.
    """
    used_positions = {column.position for column in columns.values()}
    extra_words = {
        position: [word.lower() for word in split_heading(heading)]
        for position, heading in enumerate(reader.heading)
        if position not in used_positions
    }
    unit_positions = [position for position, words in extra_words.items() if is_unit_heading(words)]
    other_positions = [position for position in extra_words if position not in unit_positions]
    column_checks: list[tuple[int, str, re.Pattern[str]]] = []
    for row_index, cells in enumerate(reader.iterate_records()):
        if row_index == 0:
            column_checks = _create_checks(
                reader, {position: extra_words[position] for position in other_positions}, cells
            )
            _note_ignored_columns(reader, other_positions, notes)
        for position, feature, no_effect_pattern in column_checks:
            if not no_effect_pattern.fullmatch(cells[position]):
                raise reader.make_error(
                    f"the column {reader.heading[position]!r} has {cells[position][:60]!r}, and merlinpy does not read "
                    f"{feature} from this file. Write out the rows that it stands for, or remove the column."
                )
        for position in unit_positions:
            if unit := normalize_unit(cells[position]):
                column_name = "time" if _is_time_unit(unit) else quantity
                if column_name not in columns or ("time" in extra_words[position] and column_name != "time"):
                    raise reader.make_error(
                        f"the unit {unit[:60]!r} under {reader.heading[position]!r} fits no column."
                    )
                if cells[columns[column_name].position]:
                    cells[columns[column_name].position] += f" {unit}"
        yield cells


def _create_checks(
    reader: DelimitedReader, words_by_position: Mapping[int, list[str]], first_row: list[str]
) -> list[tuple[int, str, re.Pattern[str]]]:
    """Return the position, feature and permitted cells of each column that names an unsupported feature."""
    column_checks = []
    for position, words in words_by_position.items():
        if _DATA_UNIT.fullmatch(first_row[position]):
            raise reader.make_error(
                f"the column {reader.heading[position]!r} holds units. Name it 'unit' to apply them."
            )
        for feature, (headings, no_effect_pattern) in _UNSUPPORTED_COLUMNS.items():
            if set(words).intersection(headings.split()):
                pattern = re.escape(first_row[position]) if no_effect_pattern is _CONSTANT else no_effect_pattern
                column_checks.append((position, feature, re.compile(pattern, re.IGNORECASE)))
    return column_checks


def _note_ignored_columns(reader: DelimitedReader, positions: Collection[int], notes: list[str]) -> None:
    if headings := [repr(reader.heading[position][:60]) for position in positions if reader.heading[position]]:
        notes.append(f"These columns of {reader.path} were not used: {', '.join(headings[:10])}.")
