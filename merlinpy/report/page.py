"""An HTML page builder that escapes all text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from merlinpy.engine import units
from merlinpy.engine.io.table import flatten_record, format_cell, format_html_table

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot

# The policy forbids scripts and all network requests.
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PIXELS_PER_INCH = 114
_PICOSECONDS = {"s": 10**12, "ps": 1}


class Page:
    def __init__(self, title: str) -> None:
        self._title = title
        self._fragments: list[str] = []
        self._sections: list[str] = []
        # Nesting depth of <details>; figures inside belong to another report, so --plot cannot save them.
        self._details_depth = 0

    def add_section(self, heading: str) -> None:
        self._sections.append(heading)
        self._fragments.append(f'<h2 id="s{len(self._sections)}">{escape(heading)}</h2>')

    def add_heading(self, text: str) -> None:
        self._fragments.append(f"<h3>{escape(text)}</h3>")

    def add_paragraph(self, text: str, css_class: str = "") -> None:
        self._fragments.append(f'<p class="{css_class}">{escape(text)}</p>')

    def add_metrics(self, metrics: Mapping[str, object]) -> None:
        items = (
            f"<div><dt>{escape(name)}</dt><dd>{escape(format_cell(value))}</dd></div>"
            for name, value in metrics.items()
        )
        self._fragments.append(f'<dl class="facts">{"".join(items)}</dl>')

    def add_alert(self, label: str, text: str, is_ok: bool) -> None:
        prefix = f"<b>{escape(label)}:</b> " if label else ""
        self._fragments.append(f'<p class="finding {"fine" if is_ok else "limited"}">{prefix}{escape(text)}</p>')

    def add_figure(self, name: str, plot: Plot, caption: str) -> None:
        svg = plot.render_inline_svg(str(len(self._fragments)))
        caption_html = escape(caption) + ("" if self._details_depth else f" <code>--plot {name}=FILE</code>")
        width_style = f"max-width:{plot.get_figwidth() * _PIXELS_PER_INCH:.0f}px"
        self._fragments.append(
            f'<figure data-figure="{name}" style="{width_style}">{svg}<figcaption>{caption_html}</figcaption></figure>'
        )

    def add_table(self, rows: Sequence[Any], row_limit: int = 50) -> None:
        records = [_format_time_columns(flatten_record(row)) for row in rows[:row_limit]]
        self._fragments.append(f'<div class="table">{format_html_table(records, len(rows))}</div>')

    def add_settings(self, heading: str, values: Mapping[str, object]) -> None:
        """Add a card of `values` at full precision, unlike `add_table`, which rounds."""
        cells = ((escape(str(name)), escape(_format_setting(value))) for name, value in values.items())
        rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in cells)
        self._fragments.append(f'<div class="card"><h4>{escape(heading)}</h4><table>{rows}</table></div>')

    @contextmanager
    def open_group(self, css_class: str) -> Iterator[None]:
        """Wrap the content in a <div>. `css_class` is "row" for a horizontal layout, "cards" for settings, or ""."""
        self._fragments.append(f'<div class="{css_class}">')
        yield
        self._fragments.append("</div>")

    @contextmanager
    def open_details(self, summary: str, is_open: bool = False) -> Iterator[None]:
        self._fragments.append(f"<details{' open' if is_open else ''}><summary>{escape(summary)}</summary>")
        self._details_depth += 1
        yield
        self._details_depth -= 1
        self._fragments.append("</details>")

    def render_html(self) -> str:
        stylesheet = files("merlinpy.report").joinpath("style.css").read_text(encoding="utf-8")
        links_html = "".join(
            f'<a href="#s{index}">{escape(heading)}</a>' for index, heading in enumerate(self._sections, 1)
        )
        body_html = "\n".join(self._fragments)
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">\n'
            f"<title>{escape(self._title)} - merlinpy</title>\n<style>\n{stylesheet}</style></head>\n"
            f"<body><h1>{escape(self._title)}</h1><nav>{links_html}</nav>\n{body_html}\n</body></html>\n"
        )


def _format_time_columns(record: dict[str, Any]) -> dict[str, Any]:
    """Replace columns such as `finish_s` by `finish`, with formatted times such as 23.3 us."""
    formatted_record = {}
    for name, value in record.items():
        stem, _, unit = str(name).rpartition("_")
        if stem and unit in _PICOSECONDS and stem not in record and isinstance(value, int | float | None):
            name, value = stem, None if value is None else units.format_time(value * _PICOSECONDS[unit])
        formatted_record[name] = value
    return formatted_record


def _format_setting(value: object) -> str:
    """Format a quantity such as 20000ps with an SI prefix, if no significant digit is lost."""
    if match := re.fullmatch(r"([0-9]{4,18})(ps|b/s|b)", text := str(value)):
        number = int(match[1])
        if len(str(number // 8 if match[2] == "b" else number).strip("0")) <= 6:
            text_by_unit = {"ps": units.format_time(number), "b": units.format_size(number)}
            return text_by_unit.get(match[2]) or units.format_si(number, "b/s")
    return text
