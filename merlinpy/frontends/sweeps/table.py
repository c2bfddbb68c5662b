"""Merges the points that differ only in their seed into rows, with confidence intervals."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from merlinpy.engine.extras import require_extra
from merlinpy.engine.io.output import escape_csv_cell
from merlinpy.frontends.sweeps.point import Point

FORMAT = 1
CONFIDENCE = 0.95
# The result columns in output order, each with whether it is averaged over seeds.
_COLUMNS = {
    **dict.fromkeys(("job", "offered"), False),
    **dict.fromkeys(("accepted", "latency_mean_ns", "latency_p50_ns", "latency_p99_ns", "latency_max_ns"), True),
    **dict.fromkeys(("saturated", "limit", "saturation_load"), False),
    **dict.fromkeys(("slowdown_p50", "slowdown_p95", "slowdown_p99", "unfinished_flows"), True),
    **dict.fromkeys(("iteration_s", "tokens_per_s", "compute_s", "bubble_s"), True),
    **dict.fromkeys(("exposed_tensor_s", "exposed_expert_s", "exposed_pipeline_s", "exposed_data_s"), True),
    **dict.fromkeys(("collective_time_s", "finish_s", "simulated_time_ps", "delivered", "dropped"), True),
    **dict.fromkeys(("seeds", "failed", "error", "format"), False),
}

type Row = dict[str, Any]


def is_measure(name: str) -> bool:
    return name.removesuffix("_ci") in _COLUMNS


def compute_t_quantile(sample_count: int) -> float:
    with require_extra("analysis", "a sweep over several seeds"):
        from scipy.special import stdtrit
    return float(stdtrit(sample_count - 1, (1 + CONFIDENCE) / 2))


def compute_interval(name: str, values: Sequence[float | None]) -> Row:
    """Return the mean and the half-width of its Student's t interval. Both are None if any value is missing."""
    samples = [value for value in values if value is not None]
    if not samples or len(samples) < len(values):
        return {name: None, f"{name}_ci": None}
    half_width = None
    if len(samples) > 1:
        half_width = compute_t_quantile(len(samples)) * statistics.stdev(samples) / math.sqrt(len(samples))
    return {name: statistics.mean(samples), f"{name}_ci": half_width}


def summarize_failures(errors: list[str]) -> Row:
    return {"failed": len(errors), "error": " | ".join(dict.fromkeys(errors)) or None}


def merge_points(points: Sequence[Point], load: Any) -> list[Row]:
    """Return one row per job and load of `points`, or a single row if all of them failed."""
    measure_groups: dict[tuple[Any, ...], list[Row]] = {}
    for point in points:
        repeat_counts: Counter[tuple[Any, ...]] = Counter()  # a job may run the same load twice
        for measure in point.outcome.measures:
            key = (measure.get("job"), measure.get("offered"))
            repeat_counts[key] += 1
            measure_groups.setdefault((*key, repeat_counts[key]), []).append(measure)
    rows = [_merge_measures(measures) for measures in measure_groups.values()]
    empty_row = {"offered": load} if isinstance(load, int | float) else {}
    errors = [point.outcome.error for point in points if point.outcome.error is not None]
    return [row | summarize_failures(errors) for row in rows or [empty_row | {"seeds": 0}]]


def _merge_measures(measures: list[Row]) -> Row:
    row: Row = {"seeds": len(measures)}
    for name, first_value in measures[0].items():
        values = [measure.get(name) for measure in measures]
        row |= compute_interval(name, values) if _COLUMNS.get(name) else {name: first_value}
    if "saturated" in row:
        row["saturated"] = 2 * sum(measure["saturated"] for measure in measures) >= len(measures)
    if "limit" in row:
        row["limit"] = statistics.mode(
            measure["limit"] for measure in measures if measure.get("saturated") == row.get("saturated")
        )
    return row


def align_columns(rows: list[Row], leading_columns: Sequence[str]) -> list[Row]:
    """Give every row the same columns, in a fixed order."""
    used_columns = {name for row in rows for name in row}
    column_order = [*leading_columns, *(name + suffix for name in _COLUMNS for suffix in ("", "_ci"))]
    return [{name: row.get(name) for name in column_order if name in used_columns} for row in rows]


def format_csv(rows: Sequence[Row]) -> str:
    """Format `rows` as CSV. The format version is a column, so the file needs no comment line."""
    lines = [[*(rows[0] if rows else ()), "format"], *([*row.values(), FORMAT] for row in rows)]
    return "".join(",".join(map(_format_cell, line)) + "\n" for line in lines)


def _format_cell(value: Any) -> str:
    if isinstance(value, str | list | dict):
        return escape_csv_cell(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
    return "" if value is None else str(value)
