"""Integer and vector operations for the packet path, in the form for which mypyc generates the fastest code."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, u32

LINE_WORDS: Final = 8
"""Words in a cache line."""
FIRST_ALIGNED_INDEX: Final = 3
"""The first element of a large `vec[i64]` that starts a cache line, after the headers of glibc and of the vector."""


def divide(dividend: i64, divisor: i64) -> i64:
    """Return `dividend // divisor`. On many CPUs, a 32-bit division is several times faster than a 64-bit one."""
    if (dividend | divisor) >> 32:
        return dividend // divisor
    return i64(u32(dividend) // u32(divisor))


def modulo(dividend: i64, divisor: i64) -> i64:
    """Return `dividend % divisor`. See `divide`."""
    return dividend - divide(dividend, divisor) * divisor


def count_trailing_zeros(bits: i64) -> i64:
    """Return the index of the lowest set bit of the positive `bits`."""
    return i64(int(bits & -bits & (1 << 62) - 1).bit_length()) - 1


def prefetch_element(vector: vec[i64], index: i64) -> None:
    """Start loading `vector[index]` into the CPU cache. It has no effect, except for the hint that `setup.py` adds."""


def store_integer(vector: vec[i64], index: i64, value: i64) -> None:
    """Set `vector[index]`. mypyc borrows a Final attribute as an argument, but not in an item assignment."""
    vector[index] = value


def store_unchecked(vector: vec[i64], index: i64, value: i64) -> None:
    """`store_integer` for the classes whose bounds checks `setup.py` removes. `index` must be in range from 0."""
    vector[index] = value


def add_unchecked(vector: vec[i64], index: i64, increment: i64) -> None:
    """See `store_unchecked`."""
    vector[index] += increment
