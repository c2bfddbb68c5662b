"""Atomic output files, and escaping of their contents."""

import io
import os
from collections.abc import Buffer, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TextIO

from merlinpy.engine.errors import ConfigError, OutputError, is_disk_full

type FilePath = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 20


@contextmanager
def convert_write_errors(path: FilePath) -> Iterator[None]:
    """Convert an OSError into an OutputError that names `path`."""
    try:
        yield
    except OutputError, BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}.") from None


class _OutputFile(io.FileIO):
    """Names `display_path` in write errors, which tells apart the files that are open at the same time."""

    def __init__(self, path: FilePath, display_path: FilePath, mode: str) -> None:
        try:
            super().__init__(path, mode)
        except OSError as error:
            error_class = OutputError if is_disk_full(error) else ConfigError
            raise error_class(f"cannot write {display_path}: {error.strerror}.") from None
        self._display_path = display_path

    def write(self, data: Buffer, /) -> int:
        with convert_write_errors(self._display_path):
            return super().write(data)


@contextmanager
def write_atomically(path: FilePath) -> Iterator[TextIO]:
    """Open `path` for writing, validating it at once. An existing file is replaced only if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
        with io.TextIOWrapper(io.BufferedWriter(_OutputFile(path, path, "w")), "utf-8", newline="") as file:
            yield file
        return
    target_path = os.path.realpath(path)
    temporary_path = f"{target_path}.{os.getpid()}.part"
    with io.TextIOWrapper(io.BufferedRandom(_OutputFile(temporary_path, path, "w+")), "utf-8", newline="") as file:
        os.remove(temporary_path)  # unlinked while it is written, so a killed process leaves no temporary file
        yield file
        file.seek(0)
        try:
            with convert_write_errors(path):
                with open(temporary_path, "wb") as temporary_file:
                    temporary_file.writelines(iter(lambda: file.buffer.read(_CHUNK_BYTES), b""))
                os.replace(temporary_path, target_path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary_path)


def write_if_requested(path: FilePath | None) -> AbstractContextManager[TextIO | None]:
    """Like `write_atomically`, but yield None if there is no `path`."""
    return write_atomically(path) if path else nullcontext()


def check_output_paths(outputs: Iterable[FilePath | None], inputs: Iterable[FilePath | None] = ()) -> None:
    """Raise ConfigError if one of `outputs` would overwrite one of `inputs` or another output."""
    used_paths = {os.path.realpath(path) for path in inputs if path}
    for path in outputs:
        if path and (os.path.isfile(path) or not os.path.exists(path)):  # a device or a pipe may be used twice
            if os.path.realpath(path) in used_paths:
                raise ConfigError(f"{path} would be overwritten: the command already uses it. Name another file.")
            used_paths.add(os.path.realpath(path))


def escape_csv_cell(text: str, separator: str = ",") -> str:
    """Escape `text` as a CSV cell that a spreadsheet does not evaluate as a formula."""
    if text.startswith(("=", "+", "-", "@", "\t", "\r")):
        text = f"'{text}"
    if any(special in text for special in (separator.strip() or separator, '"', "\n", "\r")):
        text = '"' + text.replace('"', '""') + '"'
    return text


def get_image_format(path: FilePath) -> str:
    """Return the image format for the extension of `path`."""
    image_format = os.path.splitext(path)[1][1:].lower()
    if image_format not in ("svg", "png", "pdf"):
        raise ConfigError(f"cannot tell what to draw in {path}. End its name with .svg, .png or .pdf.")
    return image_format
