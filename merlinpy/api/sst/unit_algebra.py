"""sst.UnitAlgebra: arithmetic on quantities with units. `str` of a quantity is a valid parameter value."""

import re
from decimal import ROUND_HALF_EVEN, Context
from fractions import Fraction
from functools import total_ordering
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError

_BASE_UNITS = ("s", "B", "b", "events")
type _Exponents = tuple[int, ...]  # one exponent per base unit

_UNITS: dict[str, _Exponents] = {
    base: tuple(int(other == base) for other in _BASE_UNITS) for base in (*_BASE_UNITS, "1")
}
_UNITS |= {"Hz": (-1, 0, 0, 0), "hz": (-1, 0, 0, 0), "Bps": (-1, 1, 0, 0), "bps": (-1, 0, 1, 0)}
_UNITS["event"] = _UNITS["events"]
_QUANTITY_PATTERN = re.compile(r"\s*([-+]?(?:\d{1,60}\.?\d{0,60}|\.\d{1,60})(?:[eE][-+]?\d{1,2})?)\s*(\S*)\s*")


def _parse_units(text: str) -> tuple[Fraction, _Exponents]:
    """Return the scale and the exponents of a unit string such as "GB/s" or "b-s/B"."""
    scale, exponents = Fraction(1), _UNITS["1"]
    for sign, factors_text in zip((1, -1), text.split("/", 1), strict=False):
        for symbol in filter(None, factors_text.split("-")):
            prefix = next(
                (
                    candidate_prefix
                    for candidate_prefix in units.PREFIXES
                    if symbol.startswith(candidate_prefix) and symbol[len(candidate_prefix) :] in _UNITS
                ),
                None,
            )
            if prefix is None:
                raise ConfigError(f"{symbol!r} is not a unit. Choose from {', '.join(_UNITS)}, with any SI prefix.")
            scale *= units.PREFIXES[prefix] ** sign
            exponents = _combine_exponents(exponents, _UNITS[symbol[len(prefix) :]], sign)
    return scale, exponents


def _combine_exponents(left: _Exponents, right: _Exponents, sign: int) -> _Exponents:
    return tuple(
        left_exponent + sign * right_exponent for left_exponent, right_exponent in zip(left, right, strict=True)
    )


def _format_number(value: Fraction, precision: int) -> str:
    """Format `value` like C's %g with `precision` significant digits. 0 selects SST's 24 decimal places."""
    decimal_context = Context(prec=precision if precision > 0 else 48, rounding=ROUND_HALF_EVEN)
    rounded_value = decimal_context.normalize(decimal_context.divide(int(value * 10**24), 10**24))
    if -4 <= rounded_value.adjusted() < decimal_context.prec:
        return f"{rounded_value:f}"
    return f"{decimal_context.scaleb(rounded_value, -rounded_value.adjusted()):f}e{rounded_value.adjusted():+03}"


@total_ordering
class UnitAlgebra:
    """A number and its units. As in SST, bits and bytes are different units: multiply by "8b/B" to convert."""

    def __init__(self, value: Any) -> None:
        if isinstance(value, UnitAlgebra):
            self._value: Fraction = value._value
            self._exponents: _Exponents = value._exponents
        elif match := _QUANTITY_PATTERN.fullmatch(str(value)):
            scale, self._exponents = _parse_units(match[2])
            self._value = Fraction(match[1]) * scale
        else:
            raise ConfigError(f"{value!r} is not a quantity. Write a number and its units, such as '4GB/s'.")

    def _replace_value(self, value: Fraction, exponents: _Exponents | None = None) -> UnitAlgebra:
        quantity = UnitAlgebra(self)
        quantity._value, quantity._exponents = value, exponents or self._exponents
        return quantity

    def _get_compatible_value(self, other: Any) -> Fraction:
        other = UnitAlgebra(other)
        if other._exponents != self._exponents:
            raise ConfigError(f"{self.bestSI()!r} and {other.bestSI()!r} have different units.")
        value: Fraction = other._value
        return value

    def __add__(self, other: Any) -> UnitAlgebra:
        return self._replace_value(self._value + self._get_compatible_value(other))

    def __sub__(self, other: Any) -> UnitAlgebra:
        return self._replace_value(self._value - self._get_compatible_value(other))

    def __mul__(self, other: Any) -> UnitAlgebra:
        other = UnitAlgebra(other)
        return self._replace_value(self._value * other._value, _combine_exponents(self._exponents, other._exponents, 1))

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> UnitAlgebra:
        return self * UnitAlgebra(other).invert()

    def __neg__(self) -> UnitAlgebra:
        return self._replace_value(-self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnitAlgebra) and (self._value, self._exponents) == (other._value, other._exponents)

    def __lt__(self, other: Any) -> bool:
        return self._value < self._get_compatible_value(other)

    def __hash__(self) -> int:
        return hash((self._value, self._exponents))

    def __bool__(self) -> bool:
        return bool(self._value)

    def getRoundedValue(self) -> int:
        return round(self._value)

    def getFloatValue(self) -> float:
        return float(self._value)

    __int__ = getRoundedValue
    __float__ = getFloatValue

    def isValueZero(self) -> bool:
        return not self

    def hasUnits(self, text: str) -> bool:
        return _parse_units(text)[1] == self._exponents

    def invert(self) -> UnitAlgebra:
        if not self:
            raise ConfigError(f"cannot divide by {str(self)!r}.")
        return self._replace_value(1 / self._value, _combine_exponents(_UNITS["1"], self._exponents, -1))

    def _format_units(self) -> str:
        if self._exponents == _UNITS["Hz"]:
            return "Hz"
        unit_exponents = list(zip(_BASE_UNITS, self._exponents, strict=True))
        numerator = "-".join(base for base, exponent in unit_exponents for _ in range(exponent))
        denominator = "-".join(base for base, exponent in unit_exponents for _ in range(-exponent))
        return f"{numerator or 1}/{denominator}" if denominator else numerator

    def precision(self, digits: int = 6) -> str:
        return f"{_format_number(self._value, digits)} {self._format_units()}"

    def bestSI(self, digits: int = 6) -> str:
        prefix = units.select_prefix(abs(self._value)).replace("k", "K")
        return f"{_format_number(self._value / units.PREFIXES[prefix], digits)} {prefix}{self._format_units()}"

    def __str__(self) -> str:
        return self.precision(0)

    def __repr__(self) -> str:
        return f"UnitAlgebra({str(self)!r})"
