"""Sequential readers for the input files of motifs. Their errors name the file and the line or byte offset."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import read_bytes, read_text
from merlinpy.engine.params import Convert

_MAX_FILE_SIZE = 1 << 30


class TextReader:
    """Iterates over the whitespace-separated fields of each line that is neither blank nor a comment."""

    def __init__(self, path: str, comment_prefix: str = "#") -> None:
        self.path = path
        self._line_number = 0
        lines = read_text(path, _MAX_FILE_SIZE).splitlines()
        self.first_line = next(filter(str.strip, lines), "")
        self._rows = self._split_lines(lines, comment_prefix)

    def _split_lines(self, lines: list[str], comment_prefix: str) -> Iterator[list[str]]:
        for self._line_number, line in enumerate(lines, 1):
            if (fields := line.split()) and not fields[0].startswith(comment_prefix):
                yield fields

    def __iter__(self) -> Iterator[list[str]]:
        return self._rows

    def read_row(self, description: str) -> list[str]:
        if (fields := next(self._rows, None)) is None:
            raise self.make_error(f"the file ends before {description}.")
        return fields

    def read_values[T](self, convert: Convert[T], count: int, description: str) -> list[T]:
        return self.convert_fields(self.read_row(description), convert, count, description)

    def convert_fields[T](self, fields: Sequence[str], convert: Convert[T], count: int, description: str) -> list[T]:
        if len(fields) != count:
            raise self.make_error(f"expected {count} value(s) for {description}, and found {len(fields)}.")
        try:
            return list(map(convert, fields))
        except ConfigError as error:
            raise self.make_error(f"{description}: {error}") from None

    def make_error(self, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {max(self._line_number, 1)}: {text}")


class BinaryReader:
    """Reads packed little-endian records."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.offset = 0
        self._data = read_bytes(path, _MAX_FILE_SIZE)

    def read_record(self, layout: str) -> tuple[Any, ...]:
        """Read one record with the `struct` format `layout`."""
        try:
            values = struct.unpack_from(f"<{layout}", self._data, self.offset)
        except struct.error:
            raise self.make_error("the file ends too early.") from None
        self.offset += struct.calcsize(f"<{layout}")
        return values

    def make_error(self, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, byte {self.offset}: {text}")
