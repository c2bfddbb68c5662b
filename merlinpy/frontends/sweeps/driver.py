"""Runs a sweep on an executor."""

import json
import os
import queue
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, OutputError, prefix_errors
from merlinpy.engine.io.output import check_output_paths
from merlinpy.engine.io.table import Table
from merlinpy.engine.signals import interrupt_on_sigterm
from merlinpy.frontends.sweeps import process, table
from merlinpy.frontends.sweeps.inputs import NamedInputs
from merlinpy.frontends.sweeps.plan import SweepPlan
from merlinpy.frontends.sweeps.point import RESULTS_FILE, Point, PointJob, PointOutcome, compute_key
from merlinpy.frontends.sweeps.progress import ProgressCallback, open_progress
from merlinpy.frontends.sweeps.results import SweepInterrupted, SweepResults
from merlinpy.frontends.sweeps.series import Series, build_saturation_row
from merlinpy.frontends.sweeps.store import DEFAULT_STORE, PointStore
from merlinpy.version import __version__

DEFAULT_PRECISION = 0.02

type _PointFuture = Future[tuple[PointOutcome, str]]


def sweep(
    path: str | os.PathLike[str],
    vary: Mapping[str, Any] | None = None,
    *,
    cases: Mapping[str, Mapping[str, Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    args: Sequence[str] = (),
    seeds: int | Iterable[int] | None = None,
    saturation: bool = False,
    precision: float = DEFAULT_PRECISION,
    workers: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    resume: bool = False,
    fresh: bool = False,
    outputs: Sequence[str] = (),
    progress: bool | None = None,
    **options: Any,
) -> SweepResults:
    """Run a script, an experiment or a graph for each of `cases` with each combination of the values in `vary`.

    `overrides` and `options` apply to every point. `seeds` is a seed count or a list of seeds. `saturation` bisects
    for each curve's saturation load to the relative `precision`. `timeout` is in seconds per point. `resume` reuses
    the completed points of the latest sweep with the same settings, unless `fresh`. `outputs` are paths that the
    caller will write, which must not be inputs.

    A failed point is reported in the results. Raises ConfigError if the sweep or all of its points are invalid, and
    SweepInterrupted on SIGINT or SIGTERM.
    """
    fixed_values = {**(overrides or {}), **{name: value for name, value in options.items() if value is not None}}
    plan = SweepPlan(os.fspath(path), args, vary or {}, cases or {}, fixed_values, seeds)
    if not 1e-6 <= precision < 1:
        raise ConfigError(f"precision is a fraction of the load, from 1e-06 to below 1, and not {precision}.")
    if timeout is not None and not timeout > 0:
        raise ConfigError(f"the timeout must be more than zero seconds, and is {timeout}.")
    if workers is not None and (workers < 1 or executor is not None):
        raise ConfigError("workers must be at least 1, and cannot be combined with executor.")
    if len(plan.seeds) > 1:
        table.compute_t_quantile(len(plan.seeds))  # reports a missing extra before the runs
    series = _create_series(plan, precision if saturation else None)
    jobs = [
        plan.create_job(plan.get_parameters(curve_series.curve, load, curve_series.seed))
        for curve_series in series
        for load in curve_series.loads
    ]
    inputs = NamedInputs(jobs)
    check_output_paths(outputs, inputs.paths.values())
    settings_key = compute_key(json.dumps([saturation and precision, [job.compute_key() for job in jobs]]))
    point_store = PointStore(store, settings_key, inputs, resume and not fresh)
    shows_progress, is_complete = sys.stderr.isatty() if progress is None else progress, True
    with (
        interrupt_on_sigterm(),
        nullcontext(executor) if executor else ThreadPoolExecutor(workers or os.process_cpu_count()) as pool,
    ):
        runner = _SweepRunner(plan, point_store, inputs, pool, timeout)
        try:
            with open_progress(len(jobs), shows_progress) as report_progress:
                runner.run_points(series, report_progress)
        except KeyboardInterrupt:
            is_complete = False
            for curve_series in series:  # a batch system also signals the workers, which may exit first
                curve_series.discard_interrupted()
        finally:
            runner.stop_points()
    results = _build_results(plan, series, runner.changed_inputs, saturation, is_complete)
    if not is_complete:
        interrupt = SweepInterrupted()
        interrupt.results = results
        raise interrupt
    statuses = {point.outcome.status for point in results.points}
    if statuses == {"refused"}:
        raise ConfigError(results.points[0].outcome.error)
    if statuses == {"out of memory"}:
        raise MemoryError
    return results


def _create_series(plan: SweepPlan, precision: float | None) -> list[Series]:
    """Create one series per curve and seed, with its initial loads."""
    if precision is not None:
        if plan.load_key in plan.get_keys() - plan.vary.keys():
            raise ConfigError("the search for saturation chooses the load. Vary it or leave it out, and do not set it.")
        with prefix_errors("the search for saturation needs single loads"):
            params.several(params.positive(params.number))(plan.loads)
    loads = plan.loads or ([] if precision else [None])
    series = [Series(curve, seed, loads, precision) for curve in plan.curves for seed in plan.seeds]
    for curve_series in series:
        curve_series.add_next_load()
    return series


class _Submission(NamedTuple):
    future: _PointFuture
    is_reused: bool


class _SweepRunner:
    def __init__(
        self, plan: SweepPlan, store: PointStore, inputs: NamedInputs, executor: Executor, timeout: float | None
    ) -> None:
        self.changed_inputs: list[str] = []
        self._plan, self._store, self._inputs, self._executor, self._timeout = plan, store, inputs, executor, timeout
        self._invocation_id = os.urandom(8).hex()
        self._submissions: dict[str, _Submission] = {}  # submissions keyed by job key
        self._completion_queue: queue.SimpleQueue[tuple[Series, int, dict[str, Any], _Submission]] = queue.SimpleQueue()
        self._submitted_count = 0

    def run_points(self, all_series: list[Series], report_progress: ProgressCallback) -> None:
        for series in all_series:
            for index in range(len(series.loads)):
                self._start_point(series, index)
        completed_count = 0
        while completed_count < self._submitted_count:
            series, index, parameters, (future, is_reused) = self._completion_queue.get()
            point = Point(parameters, *_get_outcome(future), is_reused)
            if not is_reused:
                self._check_inputs(point)
            series.points[index] = point
            completed_count += 1
            if series.add_next_load():
                self._start_point(series, len(series.loads) - 1)
            report_progress(point, completed_count, self._submitted_count)

    def _check_inputs(self, point: Point) -> None:
        """Once a named input has changed, fail `point` and all later ones, so that a table never mixes versions."""
        if not self.changed_inputs and (changed_inputs := self._inputs.list_changed()):
            self.changed_inputs = changed_inputs
            self.stop_points()
        if self.changed_inputs:
            point.outcome = PointOutcome("failed", f"{self.changed_inputs[0]} changed during the sweep.")
            if point.folder:
                # Prevents a resumed sweep from reusing the point.
                Path(point.folder, RESULTS_FILE).unlink(missing_ok=True)

    def _start_point(self, series: Series, index: int) -> None:
        parameters = self._plan.get_parameters(series.curve, series.loads[index], series.seed)
        job = self._plan.create_job(parameters)
        if (key := job.compute_key()) not in self._submissions:
            self._submissions[key] = self._submit_job(job)
        submission = self._submissions[key]
        self._submitted_count += 1
        completion = series, index, parameters, submission
        submission.future.add_done_callback(lambda _: self._completion_queue.put(completion))

    def _submit_job(self, job: PointJob) -> _Submission:
        future: _PointFuture = Future()
        if stored_point := self._store.find_point(job):
            future.set_result(stored_point)
            return _Submission(future, True)
        try:
            prefix = self._store.get_directory_prefix(job)
            future = self._executor.submit(process.run_point, job, prefix, self._timeout, self._invocation_id)
        except RuntimeError as error:  # the executor is broken or shut down
            future.set_exception(error)
        return _Submission(future, False)

    def stop_points(self) -> None:
        for submission in self._submissions.values():
            submission.future.cancel()
        process.stop_invocation(self._invocation_id)


def _get_outcome(future: _PointFuture) -> tuple[PointOutcome, str]:
    try:
        return future.result()
    except OutputError:
        raise
    except Exception as error:
        return PointOutcome("crashed", f"the executor could not run it: {type(error).__name__}: {error}"), ""


def _build_results(
    plan: SweepPlan, series: list[Series], changed_inputs: list[str], has_search: bool, is_complete: bool
) -> SweepResults:
    rows: list[table.Row] = []
    saturation_rows: list[table.Row] = []
    for start_index in range(0, len(series), len(plan.seeds)):
        seed_series = series[start_index : start_index + len(plan.seeds)]
        saturation_columns: table.Row = {}
        if has_search:
            saturation_rows.append(build_saturation_row(seed_series))
            saturation_columns = {name: saturation_rows[-1][name] for name in ("saturation_load", "saturation_load_ci")}
        for load, points in _group_by_load(plan, seed_series):
            rows += [
                seed_series[0].curve | {plan.load_key: load} | row | saturation_columns
                for row in table.merge_points(points, load)
            ]
    # The load gets a separate column only if it differs from `offered`.
    has_load_column = any(row[plan.load_key] not in (None, row.get("offered")) for row in rows)
    settings: dict[str, Any] = {"file": plan.file, "args": plan.args, "set": plan.fixed_values}
    settings |= {"cases": plan.cases, "vary": plan.vary, "seeds": [seed for seed in plan.seeds if seed is not None]}
    return SweepResults(
        Table(table.align_columns(rows, plan.varied + [plan.load_key] * has_load_column)),
        Table(saturation_rows),
        [point for curve_series in series for _, point in sorted(curve_series.points.items())],
        plan.varied,
        settings | {"load_key": plan.load_key, "version": __version__},
        is_complete,
        changed_inputs,
    )


def _group_by_load(plan: SweepPlan, seed_series: list[Series]) -> list[tuple[Any, list[Point]]]:
    """Group points by requested load or, if none was requested, by the loads of the saturation search."""
    if plan.loads:
        groups = [
            (load, [curve_series.points[i] for curve_series in seed_series if i in curve_series.points])
            for i, load in enumerate(plan.loads)
        ]
        return [(load, points) for load, points in groups if points]
    points_by_load: dict[Any, list[Point]] = {}
    for series in seed_series:
        for index, point in series.points.items():
            points_by_load.setdefault(series.loads[index], []).append(point)
    return sorted(points_by_load.items(), key=lambda item: item[0] or 0)
