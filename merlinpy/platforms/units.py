"""SimGrid's units, which differ from SST's: `m` is a minute, and a bare number is in seconds, bytes or flops."""

import re
from functools import lru_cache

from merlinpy.engine.errors import ConfigError

_DECIMAL_PREFIXES = {prefix: 1000.0**power for power, prefix in enumerate(["", *"kMGTPEZY"])}
_BINARY_PREFIXES = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPEZY", 1)}
_PREFIX_NAMES = ("", "kilo", "mega", "giga", "tera", "peta", "exa", "zeta", "yotta")
_SIZE_UNITS = {
    prefix + unit: scale / divisor
    for prefix, scale in (_DECIMAL_PREFIXES | _BINARY_PREFIXES).items()
    for unit, divisor in (("B", 1), ("b", 8))
}
_TIME_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
_SPEED_UNITS = {f"{prefix}f": scale for prefix, scale in _DECIMAL_PREFIXES.items()}
_SPEED_UNITS |= {f"{prefix_name}flops": 1000.0**power for power, prefix_name in enumerate(_PREFIX_NAMES)}
_DIMENSIONS = {
    "time": (_TIME_UNITS, "'50us' or '1.5ms'"),
    "bandwidth": ({f"{unit}ps": scale for unit, scale in _SIZE_UNITS.items()}, "'100Gbps', '12.5GBps' or '64kBps'"),
    "speed": (_SPEED_UNITS, "'100Gf' or '2teraflops'"),
}
_QUANTITY = re.compile(r"\+?((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)([A-Za-z]*)")


@lru_cache(maxsize=4096)
def _parse_quantity(text: str, dimension: str) -> float:
    units, examples = _DIMENSIONS[dimension]
    match = _QUANTITY.fullmatch(text.strip())
    if not match or (match[2] and match[2] not in units):
        raise ConfigError(
            f"{text!r} is not a {dimension}. Write a number of at least 0 and then its unit, as in {examples}."
        )
    value = float(match[1]) * units.get(match[2], 1.0)
    if value and not 1e-30 <= value <= 1e40:
        raise ConfigError(f"{text!r} is past the limits of a {dimension}, which are 1e-30 and 1e40.")
    return value


def parse_time(text: str) -> float:
    return _parse_quantity(text, "time")


def parse_bandwidth(text: str) -> float:
    """Parse a bandwidth into bytes per second."""
    return _parse_quantity(text, "bandwidth")


def parse_capacity(text: str) -> float:
    """Parse a nonzero bandwidth into bytes per second."""
    if bandwidth := parse_bandwidth(text):
        return bandwidth
    raise ConfigError("a bandwidth must be above 0.")


def parse_speed(text: str) -> float:
    """Parse a compute speed into flop/s."""
    return _parse_quantity(text, "speed")
