"""Converts the arguments of a rank's operations. Text is parsed once, since programs repeat a few values."""

from functools import lru_cache
from typing import Any, Final

from mypy_extensions import i64

from merlinpy.engine.component import _parse_duration
from merlinpy.engine.errors import prefix_errors
from merlinpy.engine.params import integer
from merlinpy.traffic.messages.params import parse_byte_count

_MAX_TAG: Final = 1 << 62
_convert_tag: Final = integer(0, _MAX_TAG)
_parse_cached_bytes: Final[Any] = lru_cache(1024, typed=True)(parse_byte_count)
_parse_cached_picoseconds: Final[Any] = lru_cache(1024)(_parse_duration)


def parse_bytes(size: Any) -> i64:
    size_bytes: int = _parse_cached_bytes(size) if isinstance(size, (str, int)) else parse_byte_count(size)
    return i64(size_bytes)


def parse_picoseconds(time: Any) -> i64:
    duration: int = _parse_cached_picoseconds(time) if isinstance(time, str) else int(_parse_duration(time))
    return i64(duration)


def parse_tag(tag: Any) -> i64:
    if type(tag) is int and 0 <= tag <= _MAX_TAG:
        return i64(tag)
    with prefix_errors("tag"):
        tag = _convert_tag(tag)
    return i64(tag)
