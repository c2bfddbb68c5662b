"""Reads delimited text tables, including spreadsheet exports."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from merlinpy.engine.errors import ConfigError

MAX_LINE_LENGTH = 1 << 20  # characters
_MAX_BLANK_LINES = 2_000_000  # consecutive blank lines; a spreadsheet export can contain half as many
_SNIFF_LINE_COUNT = 50  # lines searched for the separator and the header
_FORMAT = re.compile(r"#\s*merlinpy \w+ format\W+(\d+)", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d{1,3})?", re.ASCII)
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([,. '’\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])(\d*))?", re.ASCII)
# Excludes spreadsheet error values such as #N/A.
_COMMENT = re.compile(r"```|#(?!(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)$)")
_UNCLOSED_CELL = re.compile(r'(?:^|[,;|\t] *)"(?:[^"]|"")*+$')
_SPACE_SEPARATED_CELL = re.compile(r'"([^"]*)"|(\S+)')


class Column(NamedTuple):
    position: int
    words: list[str]  # the words of the column heading, in their original case


class DelimitedReader:
    """Iterates over non-empty rows, without comments and trailing blank cells.

    Cells are separated by tabs, semicolons, bars, commas or spaces. `line_number` is that of the last row read.
    """

    def __init__(self, path: str, file: TextIO) -> None:
        self.path = path
        self.line_number = 0
        self.cell_count = 0  # of the last row read, including blank cells
        self.heading: list[str] = []
        self._decimal_marks: set[str] = set()  # decimal marks seen in unambiguous numbers
        # Assumed decimal mark -> line and text of the first number like 1,234.
        self._ambiguous_numbers: dict[str, tuple[int, str]] = {}
        lines = self._read_lines(file)
        head_lines = list(itertools.islice(lines, _SNIFF_LINE_COUNT))
        for self.line_number, text in head_lines:
            if (version_match := _FORMAT.search(text)) and version_match[1] != "1":
                raise self.make_error(
                    f"this is format {version_match[1]}, and this merlinpy reads format 1. Update merlinpy."
                )
        body_lines = [re.sub('"[^"]*"', "", text) for _, text in head_lines if not text.lstrip().startswith("#")]
        self._separator = next(
            (
                separator
                for separator in "\t;|,"
                if sum(separator in text for text in body_lines) >= min(2, len(body_lines))
            ),
            " ",
        )
        self._head_lines = head_lines
        self._remaining_lines = lines

    def _read_lines(self, file: TextIO) -> Iterator[tuple[int, str]]:
        last_nonblank_line = line_number = 0
        while text := file.readline(MAX_LINE_LENGTH + 1):
            self.line_number = start_line = line_number = line_number + 1
            if text.count('"') % 2 and _UNCLOSED_CELL.search(text) and not text.lstrip().startswith("#"):
                continuation = self._read_cell_continuation(file)
                text += "".join(continuation)
                line_number += len(continuation)
            if len(text) > MAX_LINE_LENGTH or start_line - last_nonblank_line > _MAX_BLANK_LINES:
                raise self.make_error(
                    f"a line may have {MAX_LINE_LENGTH:,} characters, and {_MAX_BLANK_LINES:,} in a row be blank."
                )
            if text.strip(' \t\r\n,;|"\x1a'):
                last_nonblank_line = line_number
                yield start_line, text

    def _read_cell_continuation(self, file: TextIO) -> list[str]:
        """Read the remaining lines of a quoted cell that contains line breaks."""
        lines: list[str] = []
        remaining_length = MAX_LINE_LENGTH
        while text := file.readline(remaining_length):
            lines.append(text)
            remaining_length -= len(text)
            if text.count('"') % 2:
                return lines
        raise self.make_error("a cell opens a quotation mark that is never closed.")

    def _split_cells(self, text: str) -> list[str]:
        if '"' not in text:
            cells = text.split(None if self._separator == " " else self._separator)
        elif self._separator == " ":
            cells = [quoted_cell or bare_cell for quoted_cell, bare_cell in _SPACE_SEPARATED_CELL.findall(text)]
        else:
            cells = next(csv.reader([text], delimiter=self._separator, skipinitialspace=True))
        cells = [cell.strip() for cell in cells]
        self.cell_count = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def __iter__(self) -> Iterator[list[str]]:
        for line_number, text in itertools.chain(self._head_lines, self._remaining_lines):
            self.line_number = line_number
            cells = self._split_cells(text)
            if cells and not _COMMENT.match(cells[0]):
                yield cells

    def read_header(
        self,
        names: Mapping[str, Iterable[str]],
        required: Iterable[str],
        is_excluded: Callable[[list[str]], bool] = lambda _: False,
    ) -> dict[str, Column] | None:
        """Skip to the first row, possibly a comment, that names the `required` columns, and return its columns.

        `names` maps each column to its keywords. A heading is assigned to the first column with a matching keyword,
        unless `is_excluded` returns True for its words.
        """
        comment_flags = [text.lstrip().startswith("#") for _, text in self._head_lines]
        for index in sorted(range(len(comment_flags)), key=comment_flags.__getitem__):
            self.line_number, text = self._head_lines[index]
            cells = self._split_cells(text.lstrip("# ") if self._separator != " " else _join_units(text.lstrip("# ")))
            # Accept as a header only if the next row has the same cell count.
            if comment_flags[index] or self._separator == " ":
                rows = (row for i, (_, row) in enumerate(self._head_lines) if i > index and not comment_flags[i])
                if len(self._split_cells(next(rows, text).partition(" #")[0])) != len(cells):
                    continue
            matches: dict[str, list[Column]] = {}
            for column_index, cell in enumerate(cells):
                words = split_heading(cell)
                lowercase_words = set() if is_excluded(words) else {word.lower() for word in words}
                if name := next(
                    (name for name, keywords in names.items() if lowercase_words.intersection(keywords)), None
                ):
                    matches.setdefault(name, []).append(Column(column_index, words))
            if matches.keys() >= set(required):
                for name, columns in matches.items():
                    if len(columns) > 1:
                        candidates = " and ".join(repr(cells[column.position]) for column in columns[:2])
                        raise self.make_error(f"{candidates} could both be the column {name}. Rename or remove one.")
                self.heading = cells
                self._head_lines = self._head_lines[index + 1 :]
                return {name: columns[0] for name, columns in matches.items()}
        return None

    def iterate_records(self) -> Iterator[list[str]]:
        """Yield the rows after the header, padded to its cell count. Repeated headers are skipped."""
        heading, column_count = self.heading, len(self.heading)
        for cells in self:
            if len(cells) > column_count:
                if not cells[column_count].startswith("#"):
                    raise self.make_error(f"the row has {len(cells)} cells, and the header has {column_count}.")
            elif len(cells) < column_count:
                cells += [""] * (column_count - len(cells))
            if cells != heading:
                yield cells

    def normalize_number(self, cell: str) -> str:
        """Return the number in `cell` in Python syntax, or an empty string if `cell` is not a number."""
        if cell.isascii() and cell.isdigit():
            return cell
        if grouped_match := _GROUPED_NUMBER.fullmatch(cell):
            mark, decimal_mark, decimals = grouped_match.groups()
            if mark not in ".," or decimal_mark or cell.count(mark) > 1:
                integer_part = cell[: grouped_match.start(2)] if decimal_mark else cell
                self._decimal_marks.update(decimal_mark or {".": ",", ",": "."}.get(mark, ""))
                return f"{integer_part.replace(mark, '')}.{decimals or 0}"
            other_mark = "." if mark == "," else ","
            is_thousands_separator = self._decimal_marks == {other_mark}
            self._ambiguous_numbers.setdefault(other_mark if is_thousands_separator else mark, (self.line_number, cell))
            return cell.replace(mark, "" if is_thousands_separator else ".")
        text = cell.replace(",", ".")
        if not _PLAIN_NUMBER.fullmatch(text):
            return ""
        if "." in text:
            self._decimal_marks.add("," if "," in cell else ".")
        return text

    def _check_ambiguous_numbers(self) -> None:
        """Check that the file's unambiguous numbers confirm the interpretation of 1,234 or 1.234."""
        marks = self._decimal_marks or ({"."} if self._separator != ";" else set())
        for mark, (line_number, cell) in self._ambiguous_numbers.items():
            self.line_number = line_number
            if marks != {mark}:
                raise self.make_error(
                    f"{cell!r} may have decimals or thousands. Save numbers without thousands separators."
                )

    def make_error(self, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.line_number}: {text}")


def split_heading(heading: str) -> list[str]:
    """Return the words of `heading`, split at punctuation and at camel-case boundaries."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z]{3})(?=[A-Z])", " ", heading))


def _join_units(text: str) -> str:
    """Attach a bracketed unit to its heading, so that "time (ns)" is one space-separated cell."""
    return re.sub(r"\s+(?=[(\[])", "", text)


@contextmanager
def open_delimited(path: str) -> Iterator[DelimitedReader]:
    """Open a UTF-8 table, decompressing it if `path` ends in .gz."""
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            reader = DelimitedReader(path, file)
            yield reader
            reader._check_ambiguous_numbers()
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
