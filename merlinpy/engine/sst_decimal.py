"""The rounding error of SST's 24-digit decimal quantities, which decides the direction in which an exact tie rounds.

The error is far below a picosecond, but a 3 kB buffer of 16 B flits has 187.5 credits, and timing must equal SST's.
"""

import math
from fractions import Fraction
from itertools import accumulate

_RESOLUTION = Fraction(1, 10**24)
# The weights of the six 8-digit groups of an SST quantity, as exact values and as the doubles that SST uses.
_EXACT_WEIGHTS = [Fraction(10) ** exponent for exponent in range(16, -25, -8)]
_FLOAT_WEIGHTS = list(accumulate([1e16, *[1e8] * 5], lambda weight, radix: weight / radix))


def convert_float(value: float) -> Fraction:
    """Return the quantity that SST stores for `value`: its greedy expansion over `_FLOAT_WEIGHTS`."""
    terms = []
    for float_weight, exact_weight in zip(_FLOAT_WEIGHTS, _EXACT_WEIGHTS, strict=True):
        coefficient = int(value / float_weight)
        value -= coefficient * float_weight
        terms.append(coefficient * exact_weight)
    return sum(terms, Fraction())


def compute_quotient(dividend: Fraction | int, divisor: Fraction | int) -> Fraction:
    """Return SST's `dividend / divisor`, which is a truncated product with the reciprocal of `divisor`.

    The reciprocal is exact if its floating-point estimate is. Otherwise it errs away from 1, in the last digit.
    """
    reciprocal = 1 / Fraction(divisor)
    if convert_float(1 / float(divisor)) != reciprocal:
        if reciprocal > 1:
            return dividend * reciprocal + _RESOLUTION
        reciprocal = (math.ceil(reciprocal / _RESOLUTION) - 1) * _RESOLUTION
    return dividend * reciprocal // _RESOLUTION * _RESOLUTION
