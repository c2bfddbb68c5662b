"""The size limit and the number syntax that htsim's files share."""

import re

from merlinpy.engine.errors import ConfigError

MAX_FILE_BYTES = 256 << 20
_DECIMAL = re.compile(r"\+?\d{1,18}(\.\d*)?", re.ASCII)


def parse_integer(key: str, text: str, minimum: int, maximum: int = 2**31 - 1) -> int:
    """Parse the value of `key`. As in htsim, a fraction is dropped."""
    if not _DECIMAL.fullmatch(text) or not minimum <= (value := int(text.partition(".")[0])) <= maximum:
        raise ConfigError(f"{key} is {text[:40]!r}. It must be a whole number from {minimum:,} to {maximum:,}.")
    return value
