"""The output directory of a Days run."""

import os
from contextlib import ExitStack
from typing import TextIO

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import write_atomically


class CsvWriter:
    """Writes a CSV file whose cells need no quoting. The header is written with the first row."""

    def __init__(self, file: TextIO, columns: str) -> None:
        self.has_rows = False
        self._file = file
        self._columns = columns.split()

    def write_row(self, *cells: object) -> None:
        self.write_lines(",".join(map(_format_cell, cells)) + "\n")

    def write_lines(self, text: str) -> None:
        if text and not self.has_rows:
            self.has_rows = True
            self._file.write(",".join(self._columns) + "\n")
        self._file.write(text)


def _format_cell(value: object) -> str:
    return "" if value is None else "true" if value is True else "false" if value is False else str(value)


class LogDirectory:
    """Creates output files, which replace existing ones when `stack` closes without an error."""

    def __init__(self, directory: str, stack: ExitStack) -> None:
        self._directory = directory
        self._stack = stack
        try:
            os.makedirs(directory, exist_ok=True)
        except (OSError, ValueError) as error:
            raise ConfigError(f"log_path: cannot create {directory!r}: {getattr(error, 'strerror', error)}.") from None

    def has_file(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._directory, name))

    def open_file(self, name: str) -> TextIO:
        return self._stack.enter_context(write_atomically(os.path.join(self._directory, name)))

    def open_csv(self, name: str, columns: str) -> CsvWriter:
        """Open the CSV file `name`. `columns` holds the column names, separated by spaces."""
        return CsvWriter(self.open_file(name), columns)

    def open_optional_csv(self, name: str, columns: str, is_enabled: bool) -> CsvWriter | None:
        """Open `name` if `is_enabled`. Otherwise return None, and truncate any file left by an earlier run."""
        writer = self.open_csv(name, columns) if is_enabled or self.has_file(name) else None
        return writer if is_enabled else None
