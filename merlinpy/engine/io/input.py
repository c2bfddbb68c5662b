"""Reads an input file into memory, with a size limit."""

import importlib
import io
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from merlinpy.engine.errors import ConfigError

MAX_JSON_BYTES = 256 << 20
MAX_LINE_LENGTH = 1 << 20
COMPRESSION_MODULES = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2"}  # as networkx opens them
READ_ERRORS = (OSError, EOFError, zlib.error)


def open_binary(path: str | os.PathLike[str]) -> IO[bytes]:
    """Open `path` for reading, decompressing it if its suffix is in COMPRESSION_MODULES."""
    file: IO[bytes] = importlib.import_module(COMPRESSION_MODULES.get(os.path.splitext(path)[1], "io")).open(path, "rb")
    return file


def make_read_error(path: str | os.PathLike[str], error: Exception) -> ConfigError:
    return ConfigError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.")


def read_head(path: str | os.PathLike[str], byte_count: int) -> bytes:
    try:
        with open_binary(path) as file:
            return file.read(byte_count)
    except READ_ERRORS as error:
        raise make_read_error(path, error) from None


def read_bytes(path: str | os.PathLike[str], max_bytes: int, hint: str = "") -> bytes:
    file_bytes = read_head(path, max_bytes + 1)
    if len(file_bytes) > max_bytes:
        raise ConfigError(f"{path} is larger than the limit of {max_bytes >> 20} MiB. {hint}".rstrip())
    return file_bytes


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line_number}: this is not UTF-8 text. Save the file as UTF-8.") from None


def iterate_lines(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the lines of a text file of any length. Bytes that are not UTF-8 become U+FFFD."""
    try:
        with io.TextIOWrapper(open_binary(path), "utf-8-sig", "replace") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise ConfigError(f"{path} has a line of more than {MAX_LINE_LENGTH:,} characters.")
                yield line
    except READ_ERRORS as error:
        raise make_read_error(path, error) from None


def read_json(path: str | os.PathLike[str]) -> Any:
    import json

    json_bytes = read_bytes(path, MAX_JSON_BYTES)
    try:
        return json.loads(json_bytes, object_pairs_hook=_reject_duplicate_keys)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON: {error}.") from None


def _reject_duplicate_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(items)) < len(items):
        raise ConfigError(f"an object has the key {Counter(key for key, _ in items).most_common(1)[0][0]!r} twice.")
    return values
