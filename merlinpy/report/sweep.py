"""The report of a sweep."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from merlinpy.report.base import Report
from merlinpy.report.curves import Curve, Point, merge_equal_curves
from merlinpy.report.page import Page
from merlinpy.report.results.model import RunData
from merlinpy.report.results.ranks import ITERATION_PARTS
from merlinpy.report.run import OFFERED_LOAD_LABEL, RunReport
from merlinpy.version import __version__

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot

type Row = Mapping[str, Any]

_MAX_RUNS = 8
_MAX_ROWS = 1_000
_MAX_ITERATION_BARS = 40
_INTERVAL_CAPTION = " Bars are confidence intervals over the seeds."
_CAPTIONS = {
    "latency": "Mean latency. At a saturated load it grows with the length of the run.",
    "accepted": "Accepted load.",
    "saturation": "The load at which the network saturates.",
    "iteration": "The time of a training iteration. Its parts are means over the ranks.",
    "time": "The simulated time that each run took.",
}


class SweepReport(Report):
    """`rows` has one row per setting and load, with seeds merged. `varied` names the columns that identify a curve.

    A column `x_ci` is the half-width of the confidence interval of `x`. `runs` maps labels to points shown in full.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        varied: Sequence[str],
        runs: Mapping[str, RunData] | None = None,
        saturation: Sequence[Row] = (),
        settings: Mapping[str, Any] | None = None,
        title: str = "Sweep",
    ) -> None:
        self.rows = rows
        self.varied = list(varied)
        self.runs = dict(runs or {})
        self.saturation = saturation
        self.settings = dict(settings or {})
        self.title = title

    def get_figure_factories(self) -> dict[str, Callable[[], Plot]]:
        return {name: create_figure for name, (curves, create_figure) in self._get_figure_specs().items() if curves}

    def list_informative_figures(self) -> list[str]:
        specs = self._get_figure_specs()
        return [name for name, (curves, _) in specs.items() if sum(len(curve.points) for curve in curves) > 1]

    def _get_figure_specs(self) -> dict[str, tuple[list[Curve], Callable[[], Plot]]]:
        from merlinpy.report import charts

        # With a single load, the x axis is the first varied parameter that is numeric, or else the first.
        is_load_axis = len({row.get("offered") for row in self.rows} - {None}) > 1 or not self.varied
        numeric_parameters = [
            name
            for name in self.varied
            if name != "job" and all(isinstance(_to_axis_value(row.get(name)), float) for row in self.rows)
        ]
        first_parameter = next(iter(numeric_parameters + self.varied), None)
        x_column, x_label = ("offered", OFFERED_LOAD_LABEL) if is_load_axis else (first_parameter, str(first_parameter))
        latency_curves = self._make_curves(self.rows, x_column, "latency_mean_ns")
        accepted_curves = self._make_curves(self.rows, x_column, "accepted")
        saturation_curves = self._make_curves(self.saturation, first_parameter, "saturation_load")
        time_curves = (
            [] if accepted_curves else self._make_curves(self.rows, first_parameter, "simulated_time_ps", 1e-3)
        )
        bar_names, part_curves = self._make_iteration_bars()
        return {
            "latency": (latency_curves, lambda: charts.plot_times(latency_curves, x_label, "Mean latency")),
            "accepted": (
                accepted_curves,
                lambda: charts.plot_loads(accepted_curves, x_label, "Accepted load", is_load_axis),
            ),
            "saturation": (
                saturation_curves,
                lambda: charts.plot_loads(saturation_curves, first_parameter or "", "Saturation load"),
            ),
            "iteration": (part_curves, lambda: charts.plot_stacked_times(bar_names, part_curves, "Iteration time")),
            "time": (time_curves, lambda: charts.plot_times(time_curves, first_parameter or "", "Simulated time")),
        }

    def _make_iteration_bars(self) -> tuple[list[str], list[Curve]]:
        """Return the name of each finished iteration and a curve for each part, unless there are too many to draw."""
        rows = [row for row in self.rows if row.get("iteration_s") is not None]
        if not 0 < len(rows) <= _MAX_ITERATION_BARS:
            return [], []
        label_columns = _list_differing_columns(rows, dict.fromkeys([*self.varied, "job"])) or self.varied
        names = [_format_label(row, label_columns) or "default" for row in rows]
        return names, [
            Curve(
                part_name.removesuffix(" communication"),
                [Point(index, 1e9 * row[key]) for index, row in enumerate(rows)],
            )
            for key, part_name in ITERATION_PARTS.items()
        ]

    def _make_curves(self, rows: Sequence[Row], x_column: str | None, y_column: str, scale: float = 1) -> list[Curve]:
        label_columns = _list_differing_columns(rows, [name for name in self.varied if name != x_column])
        curves_by_label: dict[str, Curve] = {}
        for row in rows:
            label = _format_label(row, label_columns)
            curve = curves_by_label.setdefault(label, Curve(label or ("default" if label_columns else "")))
            if row.get(y_column) is not None:
                x_value, y_error = _to_axis_value(row.get(x_column)) if x_column else "", row.get(f"{y_column}_ci") or 0
                curve.points.append(Point(x_value, row[y_column] * scale, y_error * scale, bool(row.get("saturated"))))
        return merge_equal_curves(list(curves_by_label.values()))

    def _fill_page(self, page: Page) -> None:
        failed_rows = [row for row in self.rows if row.get("error")]
        page.add_metrics(
            {"Points": len(self.rows), "Varied": ", ".join(self.varied) or "load"}
            | ({"Failed": len(failed_rows)} if failed_rows else {})
            | {"merlinpy": __version__}
        )
        figure_names = self.list_informative_figures()
        if figure_names or self.saturation:
            page.add_section("Comparison")
        has_intervals = any(row.get("accepted_ci") or row.get("latency_mean_ns_ci") for row in self.rows)
        with page.open_group("row"):
            for name in figure_names:
                page.add_figure(name, self.figure(name), _CAPTIONS[name] + _INTERVAL_CAPTION * has_intervals)
            if self.saturation:
                page.add_table(self.saturation, _MAX_ROWS)
        if failed_rows:
            page.add_section("Failed points")
            columns = (*self.varied, "offered", "error")
            page.add_table([{name: row.get(name) for name in columns} for row in failed_rows])
        if self.runs:
            page.add_section("Chosen runs")
        for index, (label, results) in enumerate(list(self.runs.items())[:_MAX_RUNS]):
            self._add_run(page, label, RunReport(results), index == 0)
        if len(self.runs) > _MAX_RUNS:
            page.add_paragraph(f"{len(self.runs) - _MAX_RUNS:,} more are not shown.", "note")
        page.add_section("All points")
        used_columns = {name for row in self.rows for name, value in row.items() if value not in (None, "")}
        rows = [{name: value for name, value in row.items() if name in used_columns} for row in self.rows]
        page.add_table(rows, _MAX_ROWS)
        page.add_section("Configuration")
        formatted_settings = {
            name: value if isinstance(value, str) else json.dumps(value, default=str)
            for name, value in self.settings.items()
        }
        page.add_settings("Sweep", {"version": __version__} | formatted_settings)

    def _add_run(self, page: Page, label: str, run_report: RunReport, is_open: bool) -> None:
        page.add_heading(label)
        run_report.add_diagnoses(page)
        with page.open_details("Figures and configuration", is_open):
            run_report.add_metrics(page)
            run_report.add_figures(page, "distribution", "tail")
            if run_report.results.links:
                run_report.add_links(page, is_brief=True)
            run_report.add_timeline(page)
            run_report.add_figures(page, "collectives")
            run_report.add_figures(page, "ranks")
            with page.open_details("Configuration"):
                run_report.add_configuration(page)


def _to_axis_value(value: Any) -> Any:
    """Convert `value` to a float if it is numeric, and otherwise to a category label."""
    try:
        number = float(value)
    except TypeError, ValueError:
        return "default" if value is None else str(value)
    return number if abs(number) < 1e300 and not isinstance(value, bool) else str(value)


def _list_differing_columns(rows: Sequence[Row], names: Iterable[str]) -> list[str]:
    return [name for name in names if len({str(row.get(name)) for row in rows}) > 1]


def _format_label(row: Row, columns: Sequence[str]) -> str:
    return ", ".join(_format_setting(name, row[name]) for name in columns if row.get(name) is not None)


def _format_setting(name: str, value: Any) -> str:
    """Return a legend label: a word such as "ugal" unchanged, any other `value` prefixed with `name`."""
    is_word = isinstance(value, str) and value[:1].isalpha() and value.lower() not in ("true", "false", "none")
    return value if is_word else f"{name.rpartition('.')[2]} {value}"
