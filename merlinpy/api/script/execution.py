"""Executes a component graph, and handles output, statistics files, progress, interrupts and results."""

import copy
import io
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, redirect_stdout
from itertools import batched
from typing import TYPE_CHECKING, Any

from merlinpy.api.script import overrides
from merlinpy.api.script.processes import RunOutcome
from merlinpy.api.script.session import Session
from merlinpy.api.script.statistic_output import open_statistics_writer
from merlinpy.api.script.template import freeze_templates
from merlinpy.compiled import get_uncompiled_reason
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, Interrupted, StallError
from merlinpy.engine.garbage_collection import defer_collection, pause_collection
from merlinpy.engine.graph import ComponentGraph
from merlinpy.engine.params import integer
from merlinpy.engine.recorder import StatisticReport, StatisticRow
from merlinpy.engine.request import NEVER
from merlinpy.engine.signals import interrupt_on_sigterm
from merlinpy.engine.simulation import RunStatus, Simulation
from merlinpy.report.results.collect import collect_results
from merlinpy.report.results.packet_traces import validate_traced_packets
from merlinpy.report.results.sampler import get_samplers
from merlinpy.report.run_results import Results
from merlinpy.traffic.stall_detection import JobStallDetector

if TYPE_CHECKING:
    from merlinpy.engine.timeline import Timeline
    from merlinpy.report.results.timeline_events import TimelineRecorder

_BATCH_REPORTS = 1024  # a large run has millions, of which only the rows are kept


@defer_collection()
def execute_graph(
    graph: ComponentGraph,
    session: Session,
    stop_at: int | None = None,
    trace_packets: Sequence[Any] = (),
    is_script_finished: bool = False,
    quiet: bool = False,
    timeline: Timeline | None = None,
) -> Results:
    """Run `graph`. A stall raises StallError and an interrupt raises Interrupted, each with the partial results.

    `is_script_finished` is True if no script code runs after this call.
    """
    graph = prepare_graph(graph, session, stop_at, trace_packets, timeline, quiet)
    processes, run_outcome = session.processes, None
    start_time = time.perf_counter()
    with processes.simulation_scope(), freeze_templates():
        with pause_collection():
            simulation = processes.build_simulation(graph)
        if simulation is not None:
            run_outcome = _run_simulation(simulation, session, start_time, quiet)
    results, stall_report = processes.share_outcome(
        simulation, run_outcome, session.may_run_again and not is_script_finished
    )
    return publish_results(session, results, stall_report)


def prepare_graph(
    graph: ComponentGraph,
    session: Session,
    stop_at: int | None,
    trace_packets: Sequence[Any],
    timeline: Timeline | None,
    quiet: bool,
) -> ComponentGraph:
    """Return a shallow copy of `graph` with the settings of one run."""
    for callback in graph.before_run.values():
        callback()
    if graph.has_manual_wiring:
        from merlinpy.api.sst.parameter_translation import translate_params

        translate_params(graph, session)
    graph = copy.copy(graph)
    overrides.active_overrides.get().on_graph_ready(graph)
    graph.stop_at = stop_at or session.stop_at or graph.stop_at
    graph.traced_packets = _group_by_endpoint([*session.trace_packets, *trace_packets])
    if timeline and session.timeline:
        raise ConfigError("both --timeline and the script name a timeline. Give only one.")
    graph.timeline = timeline or session.timeline
    if graph.timeline is not None:
        graph.timeline.clear_events()
    if not quiet and (uncompiled_reason := get_uncompiled_reason()):
        print(f"merlinpy: the engine is not compiled, so this run will be slow: {uncompiled_reason}.", file=sys.stderr)
    return graph


def publish_results(session: Session, results: Results, stall_report: str) -> Results:
    """Store and return `results`, or raise the exception of a stalled or interrupted run."""
    session.results, session.finish_stepped_run = results, None
    if results.status in ("stalled", "interrupted"):
        error = StallError(stall_report) if results.status == "stalled" else Interrupted()
        error.results = results
        raise error
    return results


def discard_output(quiet: bool) -> AbstractContextManager[object]:
    """Return a context manager that discards standard output if `quiet` is set."""
    return redirect_stdout(_NullOutput()) if quiet else nullcontext()


class _NullOutput(io.StringIO):
    def write(self, text: str, /) -> int:
        return len(text)


class RunDriver(ExitStack):
    """Connects a simulation to its output and its results. Only the root process writes output."""

    def __init__(self, simulation: Simulation, session: Session, start_time: float, quiet: bool) -> None:
        super().__init__()
        self._simulation = simulation
        self._session = session
        self._start_time = start_time
        self._quiet = quiet
        self._write_reports: Callable[[Iterable[StatisticReport]], None] = lambda _: None
        self._timeline_recorder: TimelineRecorder | None = None
        self._run_seconds = 0.0  # wall time, without the pauses

    def begin_run(self, update_progress: Callable[[int], None] = lambda _: None) -> None:
        simulation, context = self._simulation, self._simulation.context
        stall_detector = JobStallDetector(context)
        validate_traced_packets(context)
        sample_reports = list(simulation.gather_reports(context.recorder.create_sample_reports()))
        if context.is_root_process:
            get_samplers(context)
            if self._session.wall_time_limit:
                self.enter_context(_limit_wall_time(simulation, self._session))
            with discard_output(self._quiet):  # the console writer keeps the current standard output
                self._write_reports = self.enter_context(open_statistics_writer(context.graph, sample_reports))
        if context.graph.timeline is not None:
            from merlinpy.report.results.timeline_events import TimelineRecorder

            self._timeline_recorder = TimelineRecorder(context, context.graph.timeline)
        self._build_seconds = time.perf_counter() - self._start_time
        simulation.begin_run(self._write_output, self._write_reports, update_progress, stall_detector)
        self._run_seconds = time.perf_counter() - self._start_time - self._build_seconds

    def _write_output(self, text: str) -> None:
        if not self._quiet:
            sys.stdout.write(text)

    def advance_run(self, pause_time: int = NEVER) -> RunStatus | None:
        start_time = time.perf_counter()
        status = self._simulation.advance_run(pause_time)
        self._run_seconds += time.perf_counter() - start_time
        return status

    def end_run(self, status: RunStatus) -> RunOutcome | None:
        """Close the statistics files, and return the outcome in the root process."""
        start_time = time.perf_counter()
        self._simulation.end_run()
        with pause_collection():  # the results of a large network are millions of objects
            return self._collect_outcome(status, start_time)

    def _collect_outcome(self, status: RunStatus, start_time: float) -> RunOutcome | None:
        simulation, context = self._simulation, self._simulation.context
        self._write_reports(simulation.gather_reports(context.recorder.pop_triggered_reports()))
        statistic_rows: list[StatisticRow] = []
        final_reports = simulation.gather_reports(context.recorder.create_final_reports(simulation.time))
        for batch in batched(final_reports, _BATCH_REPORTS, strict=False):
            self._write_reports(batch)
            statistic_rows += [report.row for report in batch]
        self.close()
        if status in ("finished", "stopped") and context.is_root_process:
            self._write_output(f"Simulation is complete, simulated time: {units.format_time(simulation.time)}\n")
        run_seconds = self._run_seconds + time.perf_counter() - start_time
        results = collect_results(Results, simulation, status, statistic_rows, self._build_seconds, run_seconds)
        if results is None:
            return None
        if status == "stalled" and not (results.packets.dropped or results.packets.in_flight or context.is_distributed):
            from merlinpy.traffic.programs.rank_cycles import check_rank_cycles

            check_rank_cycles(context)
        results.run.input = self._session.input
        if self._timeline_recorder is not None:
            self._timeline_recorder.add_results(results)
        return RunOutcome(results, _format_stall_report(simulation, results))


def _run_simulation(simulation: Simulation, session: Session, start_time: float, quiet: bool) -> RunOutcome | None:
    is_root_process = simulation.context.is_root_process
    with RunDriver(simulation, session, start_time, quiet) as driver:
        if is_root_process:
            driver.enter_context(handle_interrupts(simulation, session.processes.interrupt_timeout))
            driver.enter_context(interrupt_on_sigterm())
        driver.begin_run(
            driver.enter_context(_show_progress(simulation, session.progress and is_root_process and not quiet))
        )
        status = driver.advance_run()
        assert status is not None
        return driver.end_run(status)


def _format_stall_report(simulation: Simulation, results: Results) -> str:
    lines = simulation.stall.format_report(simulation.time) if simulation.stall else []
    if drop_counts := results.packets.dropped_by_reason:
        reason_summary = ", ".join(f"{drop_count:,} {reason}" for reason, drop_count in drop_counts.items())
        lines.append(f"The network dropped packets, which only a reliable transport retransmits: {reason_summary}.")
    return "\n  ".join(lines)


def _group_by_endpoint(packets: Sequence[Any]) -> dict[int, set[int]]:
    indices_by_endpoint: dict[int, set[int]] = {}
    for packet in packets:
        try:
            endpoint, packet_index = map(integer(0), packet.split(":") if isinstance(packet, str) else packet)
        except ValueError, TypeError:
            raise ConfigError(
                f"cannot trace {packet!r}. Give an endpoint and which of its packets, both from 0, such as 3:100."
            ) from None
        indices_by_endpoint.setdefault(endpoint, set()).add(packet_index)
    return indices_by_endpoint


@contextmanager
def handle_interrupts(simulation: Simulation, timeout: float | None) -> Iterator[None]:
    """Stop the run at the next window on SIGINT.

    Raise KeyboardInterrupt on a second SIGINT, or after `timeout` seconds unless that is None.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def force_interrupt() -> None:
        if simulation.is_advancing:
            signal.raise_signal(signal.SIGINT)

    timer = None if timeout is None else threading.Timer(timeout, force_interrupt)

    def handle_signal(*_: object) -> None:
        if simulation.is_interrupt_requested:
            raise KeyboardInterrupt
        simulation.is_interrupt_requested = True
        if timer:
            timer.start()

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        if timer:
            timer.cancel()
        signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def _limit_wall_time(simulation: Simulation, session: Session) -> Iterator[None]:
    """Stop the run at the next window once the session has used its `wall_time_limit`."""
    remaining_seconds = session.start_time + session.wall_time_limit - time.monotonic()
    timer = threading.Timer(remaining_seconds, setattr, (simulation, "is_interrupt_requested", True))
    timer.daemon = True  # a script may abandon a paused run
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _show_progress(simulation: Simulation, is_enabled: bool) -> Iterator[Callable[[int], None]]:
    if not is_enabled:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    end_times = filter(None, (simulation.context.expected_end, simulation.context.graph.stop_at))
    columns = ("Simulating", BarColumn(), TaskProgressColumn(), "{task.description}", TimeRemainingColumn())
    console = Console(stderr=True, soft_wrap=True)
    # Standard output to a terminal is printed above the progress bar. A file or pipe is not redirected.
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as progress_bar:
        task_id = progress_bar.add_task("", total=min(end_times, default=None))
        next_refresh_time = 0.0

        def update_progress(simulated_time: int) -> None:
            nonlocal next_refresh_time
            if time.monotonic() >= next_refresh_time:
                next_refresh_time = time.monotonic() + 0.1
                description = units.format_time(simulated_time)
                progress_bar.update(task_id, completed=simulated_time, description=description, refresh=True)

        yield update_progress
