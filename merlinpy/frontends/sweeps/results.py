"""The results of a sweep, and their export as tables and reports."""

import json
import os
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import Interrupted
from merlinpy.engine.io.output import write_atomically
from merlinpy.frontends.sweeps import table
from merlinpy.frontends.sweeps.data import SweepData
from merlinpy.frontends.sweeps.point import Point, format_parameters
from merlinpy.frontends.sweeps.summary import format_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from merlinpy.report.sweep import SweepReport

_MAX_REPORTED_RUNS = 8


class SweepInterrupted(Interrupted):
    """A signal interrupted the sweep. `results` holds the completed points."""


class SweepResults(SweepData):
    def to_pandas(self) -> Any:
        return self.rows.to_pandas()

    def to_csv(self) -> str:
        return table.format_csv(self.rows)

    def to_json(self) -> str:
        document = {"format": table.FORMAT, "complete": self.complete, "settings": self.settings, "varied": self.varied}
        document |= {"changed": self.changed, "rows": self.rows, "saturation": self.saturation}
        document |= {"points": [point.to_dict() for point in self.points]}
        return json.dumps(document, indent=1, allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str], figure: str | None = None) -> None:
        """Write, by file extension, the table (.csv, .json), the report (.html) or one figure (.svg, .pdf, .png)."""
        serialize = {".csv": self.to_csv, ".json": self.to_json}.get(os.path.splitext(path)[1].lower())
        if serialize is None:
            self.report().save(path, figure)
            return
        with write_atomically(path) as output_file:
            output_file.write(serialize())

    def figure(self, name: str | None = None) -> Figure:
        return self.report().figure(name)

    def report(self) -> SweepReport:
        from merlinpy.report.sweep import SweepReport

        has_several_jobs = len({row.get("job") for row in self.rows} - {None}) > 1
        return SweepReport(
            self.rows,
            self.varied + ["job"] * has_several_jobs,
            runs={format_parameters(point.parameters): point.results() for point in self._select_reported_points()},
            saturation=self.saturation,
            settings=self.settings,
            title=os.path.basename(self.settings["file"]),
        )

    def _select_reported_points(self) -> list[Point]:
        """Select, per curve, the point with the lowest saturating load, or else the highest load."""

        def get_sort_key(point: Point) -> tuple[bool, float]:
            measures = point.outcome.measures
            is_saturated, load = (
                any(row.get("saturated") for row in measures),
                max(row.get("offered", 0) for row in measures),
            )
            return not is_saturated, load if is_saturated else -load

        points_by_curve: dict[str, list[Point]] = {}
        for point in self.points:
            if not point.failed:
                points_by_curve.setdefault(repr([point.parameters[name] for name in self.varied]), []).append(point)
        return [min(points, key=get_sort_key) for points in points_by_curve.values()][:_MAX_REPORTED_RUNS]

    def __repr__(self) -> str:
        return format_summary(self)

    def _repr_html_(self) -> str:
        return self.rows._repr_html_()
