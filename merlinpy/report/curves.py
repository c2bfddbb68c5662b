"""The input data of the charts. This module does not import matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Point:
    x: Any  # a number, or text for a category
    y: float
    error: float = 0  # half-width of the confidence interval of `y`
    saturated: bool = False


@dataclass
class Curve:
    label: str
    points: list[Point] = field(default_factory=list)


def merge_equal_curves(curves: Sequence[Curve]) -> list[Curve]:
    """Merge curves with identical points, which would overlap, into one labelled "a = b"."""
    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        if curve.points:
            groups.setdefault(repr(curve.points), []).append(curve)
    return [Curve(" = ".join(curve.label for curve in group), group[0].points) for group in groups.values()]
