"""Converters for `param`. Each accepts the forms that scripts and YAML use, and raises an error for other values."""

from merlinpy.engine.params import anything, boolean, integer, number, one_of, positive, several
from merlinpy.engine.params import parse_fraction as fraction
from merlinpy.engine.units import bits, bits_per_second, picoseconds
from merlinpy.network.ethernet.params import parse_byte_count as byte_count

__all__ = [
    "anything",
    "bits",
    "bits_per_second",
    "boolean",
    "byte_count",
    "fraction",
    "integer",
    "number",
    "one_of",
    "picoseconds",
    "positive",
    "several",
]
