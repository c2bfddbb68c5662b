"""The text summary of a sweep."""

import os
from collections.abc import Sequence

from merlinpy.engine.io.table import format_cell
from merlinpy.engine.io.text_table import format_text_table
from merlinpy.frontends.sweeps.data import SweepData
from merlinpy.frontends.sweeps.point import OUTPUT_FILE, WRITTEN_FILES, Point, format_parameters
from merlinpy.frontends.sweeps.table import CONFIDENCE, Row

_SUMMARY_COLUMNS = (
    *("offered", "accepted", "latency_mean_ns", "latency_p99_ns", "saturated", "collective_time_s", "finish_s"),
    *("slowdown_p50", "slowdown_p99"),
    *("iteration_s", "tokens_per_s", "compute_s", "bubble_s"),
)
_EXPOSED_TIME_COLUMNS = ("exposed_tensor_s", "exposed_expert_s", "exposed_pipeline_s", "exposed_data_s")
_MAX_MESSAGES = 10  # limit on notes, and on distinct errors


def format_summary(results: SweepData) -> str:
    return "\n".join(filter(None, [format_tables(results), format_remarks(results)]))


def format_tables(results: SweepData) -> str:
    rows = results.rows
    measure_columns = [name for name in _SUMMARY_COLUMNS if rows and name in rows[0]] or [
        "simulated_time_ps",
        "delivered",
    ]
    measure_columns += [name for name in _EXPOSED_TIME_COLUMNS if any(row.get(name) for row in rows)]
    job_columns = ["job"] * (len({row.get("job") for row in rows} - {None}) > 1)
    failure_columns = ["failed"] * bool(results.failed)
    load_columns = [key for key in [results.settings["load_key"]] if rows and key in rows[0]]
    key_columns = [*results.varied, *load_columns, *job_columns]
    main_table = _format_columns(rows, [*key_columns, *measure_columns, "limit", *failure_columns])
    saturation_table = _format_columns(results.saturation, [*results.varied, "saturation_load", *failure_columns])
    return "\n\n".join(filter(None, [main_table, saturation_table]))


def _format_columns(rows: Sequence[Row], column_names: list[str]) -> str:
    def format_value(row: Row, name: str) -> str:
        half_width = row.get(f"{name}_ci")
        cell_text = " ".join(format_cell(row.get(name)).split())
        return cell_text if half_width is None else f"{cell_text} +-{format_cell(float(f'{half_width:.2g}'))}"

    return (
        format_text_table([column_names, *([format_value(row, name) for name in column_names] for row in rows)])
        if rows
        else ""
    )


def format_remarks(results: SweepData) -> str:
    points = results.points
    reused_count = sum(point.reused for point in points)
    run_count, failed_count = len(points) - reused_count, len(results.failed)
    lines = [f"{len(points):,} points: {run_count:,} run, {reused_count:,} reused, {failed_count:,} failed."]
    if any(row["seeds"] > 1 for row in results.rows):
        lines.append(f"+- is the {CONFIDENCE:.0%} confidence interval over seeds.")
    if any(row["saturation_load"] is not None and not row["saturates"] for row in results.saturation):
        lines.append("Where no load saturated the network, saturation_load is the highest load simulated.")
    written_directories = (os.path.join(point.folder, WRITTEN_FILES) for point in points if point.folder)
    if directory := next(filter(os.path.isdir, written_directories), None):
        lines.append(f"The files that a point wrote are in its own directory, such as {os.path.relpath(directory)}.")
    notes = dict.fromkeys(note for point in points for note in point.outcome.notes)
    lines += [f"Note: {note}" for note in list(notes)[:_MAX_MESSAGES]]
    points_by_error: dict[str | None, list[Point]] = {}
    for point in results.failed:
        points_by_error.setdefault(point.outcome.error, []).append(point)
    for error, (first_point, *other_points) in list(points_by_error.items())[:_MAX_MESSAGES]:
        count_suffix = f" (and {len(other_points):,} more)" if other_points else ""
        status, point_label = first_point.outcome.status.capitalize(), format_parameters(first_point.parameters)
        lines.append(f"{status} at {point_label}{count_suffix}: {error}")
        if first_point.folder and first_point.outcome.status != "refused":
            lines.append(f"  Its output is in {os.path.relpath(os.path.join(first_point.folder, OUTPUT_FILE))}")
    if len(points_by_error) > _MAX_MESSAGES:
        lines.append("The table's column 'error' has the other failures.")
    search_errors = dict.fromkeys(
        row["error"] for row in results.saturation if row["error"] not in (None, *points_by_error)
    )
    lines += [f"The saturation search was aborted: {error}" for error in list(search_errors)[:_MAX_MESSAGES]]
    if not results.complete:
        lines.append("Interrupted. Run the same command with --resume to continue.")
    return "\n".join(lines)
