"""The data that a sweep produces."""

from dataclasses import dataclass
from typing import Any

from merlinpy.engine.io.table import Table
from merlinpy.frontends.sweeps.point import Point
from merlinpy.frontends.sweeps.table import Row


@dataclass(repr=False)
class SweepData:
    rows: Table[Row]  # one for each curve, load and job, with the seeds merged
    saturation: Table[Row]  # one per curve, if the saturation search was enabled
    points: list[Point]  # one point for each simulation run
    varied: list[str]  # the columns that identify a curve
    settings: dict[str, Any]
    complete: bool
    changed: list[str]  # named inputs that changed during the sweep

    @property
    def failed(self) -> list[Point]:
        return [point for point in self.points if point.failed]
