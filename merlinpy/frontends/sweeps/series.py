"""The points of one curve with one seed: the requested loads, then those of the saturation search."""

from typing import Any

from merlinpy.frontends.sweeps import table
from merlinpy.frontends.sweeps.point import Point
from merlinpy.frontends.sweeps.saturation import Bracket


class Series:
    def __init__(self, curve: dict[str, Any], seed: int | None, loads: list[Any], precision: float | None) -> None:
        """A load of None keeps the file's value. A `precision` of None disables the saturation search."""
        self.curve, self.seed = curve, seed
        self.loads = list(loads)  # all loads submitted so far
        self.points: dict[int, Point] = {}  # by index into `loads`
        self._precision = precision
        self._requested_count = len(loads)
        self.error: str | None = None  # the error that aborted the search

    def compute_bracket(self) -> Bracket:
        measures_by_load = {
            float(self.loads[i]): point.outcome.measures for i, point in self.points.items() if not point.failed
        }
        return Bracket.from_results(
            {load: any(row.get("saturated") for row in rows) for load, rows in measures_by_load.items()}
        )

    def add_next_load(self) -> bool:
        """Append the search's next load if all submitted loads have completed. Return whether one was appended."""
        if self._precision is None or len(self.points) < len(self.loads):
            return False
        points = [self.points[index] for index in range(len(self.loads))]
        successful_points = [point for point in points if not point.failed]
        # A failed search point aborts the search. A failed requested load does so only if all of them failed.
        is_fatal = len(points) > self._requested_count or not successful_points
        if self.error is None and points and points[-1].failed and is_fatal:
            self.error = points[-1].outcome.error
        if successful_points and not any("saturated" in measure for measure in successful_points[-1].outcome.measures):
            self.error = "the run measured no offered load, which the saturation search needs."
        next_load = None if self.error else self.compute_bracket().choose_next_load(self._precision)
        if next_load is not None:
            self.loads.append(next_load)
        return next_load is not None

    def discard_interrupted(self) -> None:
        self.points = {index: point for index, point in self.points.items() if point.outcome.status != "interrupted"}

    def has_converged(self) -> bool:
        if self.error is not None or self._precision is None:
            return False
        return not self.compute_bracket().choose_next_load(self._precision)


def build_saturation_row(seed_series: list[Series]) -> table.Row:
    """Merge the per-seed searches of one curve into a row with a confidence interval."""
    brackets = [series.compute_bracket() for series in seed_series if series.has_converged()]
    errors = [series.error for series in seed_series if series.error]
    return {
        **seed_series[0].curve,
        **table.compute_interval("saturation_load", [bracket.estimate_load() for bracket in brackets]),
        "saturates": any(bracket.high is not None for bracket in brackets),
        "low": min((bracket.low for bracket in brackets), default=None),
        "high": max((bracket.high for bracket in brackets if bracket.high is not None), default=None),
        "seeds": len(brackets),
        **table.summarize_failures(errors),
    }
