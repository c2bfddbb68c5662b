"""The worker process: runs one point and writes its outcome to the point's directory."""

import json
import os
import random
import signal
import sys
import traceback
from dataclasses import asdict
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from merlinpy import frontends
from merlinpy.api.script import overrides
from merlinpy.engine.errors import ConfigError, MerlinError, StallError, find_user_line, is_disk_full, is_out_of_memory
from merlinpy.engine.graph import ComponentGraph
from merlinpy.engine.io.output import write_atomically
from merlinpy.engine.signals import call_on_eof
from merlinpy.frontends.sweeps import point
from merlinpy.frontends.sweeps.point import PointJob, PointOutcome, PointStatus
from merlinpy.frontends.sweeps.workspace import Workspace
from merlinpy.report.results.flow_groups import summarize_flows
from merlinpy.report.results.model import Latency
from merlinpy.report.results.ranks import find_last_finish
from merlinpy.report.run_results import Results

_UNCONFINED_NOTE = (
    "The script starts subprocesses, and this kernel has no Landlock: files that they write by absolute path "
    "are shared by all points."
)


class _PointOverrides(overrides.Overrides):
    """Redirects statistics and logs to the point's directory."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def resolve_directory(self, directory: str) -> str:
        return os.path.join(self._directory, "logs")

    def on_graph_ready(self, graph: ComponentGraph) -> None:
        output_type = graph.statistic_output.lower()
        if "console" not in output_type:
            path = os.path.join(self._directory, "statistics.csv" if "csv" in output_type else "statistics.txt")
            graph.statistic_options = {**graph.statistic_options, "filepath": path}


def main(directory: str, workspace_root: str) -> None:
    """Run the job in `directory`. Exits with EX_IOERR if its files cannot be written."""
    job = PointJob(**json.loads(Path(directory, point.JOB_FILE).read_bytes()))
    sys.dont_write_bytecode = True  # a .pyc file would be saved as a file that the script wrote
    random.seed(job.seed)
    overrides.active_overrides.set(_PointOverrides(directory))
    workspace = Workspace(workspace_root, directory)
    try:
        job.file = workspace.confine_process(job.directory, job.file)
        _exit_with_parent(workspace)
        outcome, results = _run_job(job)
        if workspace.has_unconfined_subprocess:
            outcome.notes = [*outcome.notes, _UNCONFINED_NOTE]
        texts = {point.RESULTS_FILE: results.to_json()} if results else {}
        texts[point.OUTCOME_FILE] = json.dumps(asdict(outcome))  # last, because it marks the point as complete
        for file_name, text in texts.items():
            with write_atomically(os.path.join(directory, file_name)) as output_file:
                output_file.write(workspace.restore_paths(text))
    except Exception as error:
        if not is_disk_full(error):
            raise
        os._exit(os.EX_IOERR)


def _exit_with_parent(workspace: Workspace) -> None:
    """Exit on EOF of standard input, a pipe that closes when the parent process terminates."""
    pipe_fd = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def kill_point() -> None:
        workspace.delete_files()
        os.killpg(0, signal.SIGKILL)

    call_on_eof(pipe_fd, kill_point)


def _run_job(job: PointJob) -> tuple[PointOutcome, Results | None]:
    try:
        results = frontends.run(job.file, job.args, stop_at=job.stop_at, overrides=job.overrides, **job.options)
    except StallError as stall_error:
        print(stall_error, file=sys.stderr)
        return PointOutcome("stalled", str(stall_error).partition("\n")[0]), stall_error.results
    except ConfigError as error:
        return PointOutcome("refused", str(error)), None
    except SystemExit as exit_request:
        return PointOutcome("failed", f"the script called sys.exit({exit_request.code!r})."), None
    except Exception as error:
        if is_disk_full(error):
            raise
        if is_out_of_memory(error):
            return PointOutcome("out of memory", "it ran out of memory. Try fewer workers."), None
        traceback.print_exc()
        location = find_user_line(error.__cause__ or error)
        message = str(error) if isinstance(error, MerlinError) else f"{type(error).__name__}: {error}"
        return PointOutcome(
            "failed", f"{location}: {message}" if location and location not in message else message
        ), None
    status: PointStatus = "stopped" if results.status == "stopped" else "finished"
    return PointOutcome(status, None, _extract_measures(results), results.notes), results


def _extract_measures(results: Results) -> list[dict[str, Any]]:
    limits = [diagnosis.limit for diagnosis in results.diagnosis]
    run_totals: dict[str, Any] = {"simulated_time_ps": results.simulated_time_ps}
    run_totals |= {"delivered": results.packets.delivered, "dropped": results.packets.dropped}
    if results.collectives:
        collective_times = [collective.time_s for collective in results.collectives]
        run_totals["collective_time_s"] = None if None in collective_times else sum(filter(None, collective_times))
    if results.flows and not results.traces:
        finish_times = [flow.finish_s for flow in results.flows]
        run_totals["finish_s"] = None if None in finish_times else max(filter(None, finish_times), default=0.0)
    if results.ranks:
        run_totals["finish_s"] = find_last_finish(results.ranks)
    if results.flow_groups:
        total = summarize_flows([flow for flow in results.flows if flow.ideal_time_s])
        run_totals |= {f"slowdown_{name}": getattr(total.slowdown, name) for name in ("p50", "p95", "p99")}
        run_totals["unfinished_flows"] = total.unfinished
    load_rows = [
        {"job": load.job, "offered": load.offered, "accepted": load.accepted, **_extract_latencies(load.latency_ns)}
        | {"saturated": load.saturated, "limit": limit, **run_totals}
        for load, limit in zip(results.loads, chain(limits, repeat(None)), strict=False)
    ]
    if not load_rows:  # the one diagnosis is that of the entire run
        run_totals["limit"] = next(iter(limits), None)
    trace_rows = [
        {"job": trace.job, **_extract_latencies(trace.latency_ns), **run_totals, "finish_s": trace.finish_s}
        for trace in results.traces
    ]
    iteration_rows = [
        {"iteration_s" if name == "time_s" else name: value for name, value in asdict(iteration).items()}
        | {name: value for name, value in run_totals.items() if name != "finish_s"}
        for iteration in results.iterations
    ]
    return load_rows + trace_rows + iteration_rows or [run_totals]


def _extract_latencies(latency: Latency) -> dict[str, float | None]:
    return {f"latency_{name}_ns": value for name, value in asdict(latency).items()}
