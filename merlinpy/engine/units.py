"""Quantities with units, parsed exactly and converted once, before the run."""

import re
from bisect import bisect
from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.sst_decimal import compute_quotient, convert_float

MAX_TIME = 10**18
"""The maximum simulated time, in picoseconds (11.5 days). Sums of up to nine such times fit in 64 bits."""

_SI_EXPONENTS = {"a": -18, "f": -15, "p": -12, "n": -9, "u": -6, "m": -3, "": 0, "k": 3}
_SI_EXPONENTS |= {"M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
PREFIXES = {prefix: Fraction(10) ** power for prefix, power in _SI_EXPONENTS.items()}
_SI_PREFIXES, _SI_BOUNDS = list(PREFIXES), [*PREFIXES.values(), Fraction(10**21)]
PREFIXES |= {f"{prefix}i": Fraction(1024**power) for power, prefix in enumerate("KMGTPE", 1)}
PREFIXES |= {"K": PREFIXES["k"], "ki": PREFIXES["Ki"], "µ": PREFIXES["u"], "μ": PREFIXES["u"]}

_QUANTITY = re.compile(r"\s*(\+?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(\S*)\s*")

# For each dimension: the scale of each unit in base units, and an example for error messages.
_KINDS: dict[str, tuple[dict[str, int], str]] = {
    "time": ({"s": 10**12}, "20ns"),
    "size": ({"b": 1, "B": 8}, "4kB"),
    "bandwidth": ({"b/s": 1, "bps": 1, "B/s": 8, "Bps": 8}, "100Gb/s"),
    "frequency": ({"Hz": 1, "hz": 1}, "1GHz"),
    "count": ({"event": 1, "events": 1}, "100 events"),
}


@lru_cache(maxsize=4096)
def _parse_quantity(text: str, kind: str) -> Fraction:
    units, example = _KINDS[kind]
    match = _QUANTITY.fullmatch(text)
    if match:
        for unit, scale in units.items():
            prefix = match[2].removesuffix(unit)
            if prefix != match[2] and prefix in PREFIXES:
                return Fraction(match[1]) * PREFIXES[prefix] * scale
    raise ConfigError(f"{text!r} is not a {kind}. Write a number and a unit, such as {example!r}.")


@lru_cache(maxsize=4096)
def _parse_rounded(text: str, kind: str) -> int:
    value = round(_parse_quantity(text, kind))
    if value > MAX_TIME:
        limit_text = "1,000,000 s" if kind == "time" else "125 PB"
        raise ConfigError(f"{text!r} is past the limit of {limit_text}.")
    return value


def picoseconds(value: object) -> int:
    """Convert a time such as "20ns" to integer picoseconds."""
    return _parse_rounded(str(value), "time")


def bits(value: object) -> int:
    """Convert a size such as "4kB" to integer bits."""
    return _parse_rounded(str(value), "size")


def parse_event_count(value: object) -> int:
    """Convert a sample count such as "100 events" to an integer."""
    return min(round(_parse_quantity(str(value), "count")), MAX_TIME)


def bits_per_second(value: object) -> Fraction:
    """Convert a bandwidth such as "100Gb/s" to bits per second."""
    rate = _parse_quantity(str(value), "bandwidth")
    if not 1 <= rate <= 10**18:
        raise ConfigError(f"{value!r} is not a usable bandwidth. It must lie between 1 b/s and 1 Eb/s.")
    return rate


def parse_period(value: object) -> int:
    """Convert a time, or a frequency such as "1GHz", to a period in picoseconds."""
    text = str(value)
    if text.strip().lower().endswith("hz"):
        rate = _parse_quantity(text, "frequency")
        return round(10**12 / rate) if rate else 0
    return picoseconds(text)


@lru_cache(maxsize=4096)
def count_buffer_flits(buffer_bits: int, flit_bits: int) -> int:
    """Return the capacity of a buffer in flits, which is its credit count."""
    exact_value = Fraction(buffer_bits, flit_bits)
    return round(compute_quotient(buffer_bits, flit_bits) if _is_tie(exact_value) else exact_value)


def _is_tie(value: Fraction) -> bool:
    """Return whether `value` is halfway between two integers, so that SST's rounding error decides the result."""
    return value.denominator == 2


def compute_flit_time(flit_bits: int, bandwidth: Fraction) -> int:
    """Return the serialization time of one flit at `bandwidth` (b/s), in picoseconds."""
    return _compute_flit_time(flit_bits, bandwidth.as_integer_ratio())  # a Fraction is slow to hash


@lru_cache(maxsize=4096)
def _compute_flit_time(flit_bits: int, bandwidth_ratio: tuple[int, int]) -> int:
    bandwidth = Fraction(*bandwidth_ratio)
    exact_value = flit_bits * 10**12 / bandwidth
    if not 1 <= exact_value <= 10**12:
        raise ConfigError(
            f"a {format_size(flit_bits)} flit at {format_si(bandwidth, 'b/s')} takes "
            f"{format_time(exact_value)}, which must lie between 1 ps and 1 s. Change flit_size or the bandwidth."
        )
    return round(
        compute_quotient(10**12, compute_quotient(bandwidth, flit_bits)) if _is_tie(exact_value) else exact_value
    )


@lru_cache(maxsize=4096)
def compute_packet_gap(packet_bits: int, bandwidth: Fraction, load: float) -> int:
    """Return the interval in picoseconds between packets that use the fraction `load` of `bandwidth` (b/s)."""
    exact_value = packet_bits * 10**12 / bandwidth / Fraction(repr(load))
    if not 1 <= exact_value <= MAX_TIME:
        raise ConfigError(
            f"at load {load} the gap between packets is {format_time(exact_value)}, which must lie between 1 ps "
            "and 1,000,000 s. Change offered_load, message_size or link_bw."
        )
    if _is_tie(exact_value):
        return round(compute_quotient(compute_quotient(packet_bits, bandwidth) * 10**12, convert_float(load)))
    return round(exact_value)


def select_prefix(value: Fraction | int) -> str:
    index = bisect(_SI_BOUNDS, value) - 1
    return _SI_PREFIXES[index] if 0 <= index < len(_SI_PREFIXES) else ""


def format_si(value: Fraction | int, unit: str) -> str:
    """Format `value` with six significant digits and an SI prefix, as SST does: "280.841 ns"."""
    prefix = select_prefix(value)
    scaled_value = compute_quotient(value, PREFIXES[prefix])
    rounded_value = Context(prec=6, rounding=ROUND_HALF_EVEN).divide(
        Decimal(scaled_value.numerator), scaled_value.denominator
    )
    return f"{rounded_value.normalize():f} {prefix}{unit}"


def format_exact_rate(bandwidth: Fraction) -> str:
    """Format `bandwidth` (b/s) with enough digits to be parsed again."""
    text = format_si(bandwidth, "b/s").replace(" ", "")
    return text if bits_per_second(text) == bandwidth else f"{float(bandwidth)!r}b/s"


def format_time(ps: Fraction | float) -> str:
    return format_si(Fraction(ps) / 10**12, "s")


def format_mean_time(total_ps: int, count: int) -> str:
    """Format the mean of `count` times as SST does, or "0 s" if `count` is 0."""
    return format_si(compute_quotient(Fraction(total_ps, 10**12), count), "s") if count else "0 s"


def format_size(size_bits: int) -> str:
    return format_si(size_bits, "b") if size_bits % 8 else format_si(size_bits // 8, "B")
