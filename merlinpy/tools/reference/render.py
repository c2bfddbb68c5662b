"""The reference as plain text and as Markdown."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from merlinpy.tools.reference.entries import CATEGORIES, Entry

_PREFACE = """# Components

Every built-in component, as `merlinpy info` shows it. `python -m merlinpy.tools.reference` generates
this page from the declarations in the source. "As X" names the rows that a component shares with X, above it.

A time, size or bandwidth is text with a unit, such as `20ns`, `4kB` or `100Gb/s`. A slot takes any component of its
kind, [your own](extending.md) included. An interface passes the attributes that it lacks to the one below it."""


def _list_tables(entry: Entry) -> Iterator[tuple[tuple[str, ...], Sequence[Sequence[str]]]]:
    """Yield the headings and rows of each non-empty table of `entry`."""
    slots = [(name, CATEGORIES[category].base.__name__) for name, category in entry.slots.items()]
    tables = (
        (("Parameter", "Unit", "Default", "Meaning"), entry.parameters),
        (("Statistic", "Unit", "Meaning"), entry.statistics),
        (("Slot", "Takes"), slots),
    )
    return ((headings, rows) for headings, rows in tables if rows)


def _format_title(entry: Entry) -> str:
    primary_name, *aliases = entry.names
    return f"{primary_name} ({', '.join(aliases)})" if aliases else primary_name


def format_text(entries: list[Entry], width: int, brief: bool = False) -> str:
    lines = []
    for category_key, category_entries in groupby(entries, lambda entry: entry.category):
        lines += [f"{CATEGORIES[category_key].title.upper()}, for {CATEGORIES[category_key].usage}", ""]
        for entry in category_entries:
            lines += [_format_title(entry), *_wrap_text(entry.summary, width, 2)]
            if not brief:
                lines += [*_format_text_tables(entry, width), ""]
        lines += [""] * brief
    return "\n".join(lines).rstrip()


def format_details(entry: Entry, width: int) -> str:
    category = CATEGORIES[entry.category]
    lines = [_format_title(entry), textwrap.indent(entry.description, "  "), ""]
    lines += [f"  Signature:  {entry.constructor_signature}", f"  Used in:    {category.usage}"]
    lines += [f"  Defined in: {'merlinpy' if entry.is_built_in else entry.cls.__module__}", ""]
    return "\n".join(lines + _format_text_tables(entry, width)).rstrip()


def _format_text_tables(entry: Entry, line_width: int) -> list[str]:
    lines = []
    for headings, rows in _list_tables(entry):
        lines.append(f"  {headings[0]}s")
        column_width = max(len(row[0]) for row in rows) + 2
        for name, *properties, description in rows:
            if len(properties) == 2 and properties[1] not in ("required", "unset"):
                properties[1] = f"default {properties[1]}"
            annotation = "; ".join(filter(None, properties))
            description = f"[{annotation}] {description}" if annotation else description
            wrapped_lines = _wrap_text(description, line_width, 4 + column_width) or [""]
            lines += [f"    {name:{column_width}}{wrapped_lines[0].lstrip()}", *wrapped_lines[1:]]
    if entry.other_attributes:
        lines += ["  Other attributes", *_wrap_text(", ".join(entry.other_attributes), line_width, 4)]
    return lines


def _wrap_text(text: str, line_width: int, indent_width: int) -> list[str]:
    indentation = " " * indent_width
    return textwrap.wrap(
        text, max(line_width, indent_width + 30), initial_indent=indentation, subsequent_indent=indentation
    )


def format_markdown(entries: list[Entry], preface: bool) -> str:
    """Return one table for each category, with a bold row for each component and a row for each declaration."""
    lines = [_PREFACE, ""] if preface else []
    for category_key, grouped_entries in groupby(entries, lambda entry: entry.category):
        category, category_entries = CATEGORIES[category_key], list(grouped_entries)
        common_attributes = set.intersection(*(set(entry.other_attributes) for entry in category_entries))
        common_slots = {
            name for name in category_entries[0].slots if all(name in other.slots for other in category_entries)
        }
        introduction = f"Subclasses of `{category.base.__name__}`, for `{category.usage}`."
        introduction += _format_names("All have the attributes", sorted(common_attributes))
        introduction += _format_slots("All have the slots", category_entries[0], common_slots)
        lines += [f"## {category.title}", "", introduction, "", "| Name | Unit | Default | Meaning |", "|---" * 4 + "|"]
        owner_by_row: dict[tuple[str, ...], str] = {}
        for entry in category_entries:
            rows = _list_markdown_rows(entry, common_attributes | common_slots, owner_by_row)
            lines += [f"| {' | '.join(row)} |" for row in rows]
        lines.append("")
    return "\n".join(lines).rstrip()


def _list_markdown_rows(
    entry: Entry, common_names: set[str], owner_by_row: dict[tuple[str, ...], str]
) -> list[tuple[str, ...]]:
    """Return the rows of `entry`, and add them to `owner_by_row`. Rows that are already there are only named."""
    entry_name = _escape_markdown(entry.names[0])
    statistic_rows = [(name, unit, "(statistic)", help_text) for name, unit, help_text in entry.statistics]
    rows_by_owner: dict[str, list[tuple[str, ...]]] = {}
    for row in (*entry.parameters, *statistic_rows):
        rows_by_owner.setdefault(owner_by_row.setdefault(row, entry_name), []).append(row)
    own_rows = [_format_markdown_row(*row) for row in rows_by_owner.pop(entry_name, [])]

    description = _escape_markdown(entry.summary) + _format_names("Also named", entry.names[1:])
    for owner, rows in rows_by_owner.items():
        description += _format_names(f"As {owner}:", [row[0] for row in rows])
    description += _format_slots("Slots:", entry, entry.slots.keys() - common_names)
    description += _format_names("Other attributes:", sorted(set(entry.other_attributes) - common_names))
    return [(f"**{entry_name}**", "", "", description.strip()), *own_rows]


def _format_markdown_row(name: str, unit: str, default: str, help_text: str) -> tuple[str, ...]:
    """Return a declaration's cells, without a list of choices that `help_text` repeats."""
    choices = unit.removeprefix("one of ").removesuffix(", or a list").split(", ")
    if unit.startswith("one of ") and set(choices) <= set(re.findall(r"[\w-]+", help_text)):
        unit = "one or a list" if unit.endswith(", or a list") else ""
    return f"`{name}`", *map(_escape_markdown, (unit, default, help_text))


def _format_slots(label: str, entry: Entry, names: set[str]) -> str:
    slots = [f"`{name}` ({CATEGORIES[key].base.__name__})" for name, key in entry.slots.items() if name in names]
    return f" {label} {', '.join(slots)}." if slots else ""


def _format_names(label: str, names: Sequence[str]) -> str:
    """Return a space and a sentence of `label` and `names` as code spans, or nothing if `names` is empty."""
    return f" {label} {', '.join(f'`{name}`' for name in names)}." if names else ""


def _escape_markdown(text: str) -> str:
    """Escape `text` for one Markdown table cell. Code spans in backticks are preserved."""
    segments = re.split(r"(`[^`]+`)", " ".join(text.split()))
    segments[::2] = [re.sub(r"([\\<>*\[\]`&])", r"\\\1", segment) for segment in segments[::2]]
    return "".join(segments).replace("|", r"\|")
