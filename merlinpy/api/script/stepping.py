"""A run that a script advances in steps, inspects and changes."""

import html
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NoReturn, Self

from merlinpy.api.script import inspection
from merlinpy.api.script.execution import RunDriver, handle_interrupts, prepare_graph, publish_results
from merlinpy.api.script.session import Session
from merlinpy.api.script.template import InstanceList, Template, allocate_revision, freeze_templates
from merlinpy.api.script.timeline_output import record_timeline
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.garbage_collection import defer_collection, pause_collection, raise_collection_threshold
from merlinpy.engine.graph import ComponentGraph
from merlinpy.engine.io.output import FilePath
from merlinpy.engine.io.table import Table, format_html_table
from merlinpy.engine.request import NEVER
from merlinpy.engine.simulation import Simulation
from merlinpy.network.control.links import parse_time
from merlinpy.network.control.manual import ManualController
from merlinpy.network.control.plane import MAX_CONTROLLED_ROUTERS, ControlPlane
from merlinpy.network.fabric import PacketTotals, QueuedPacket
from merlinpy.report.results.collect import collect_flows, count_packets
from merlinpy.report.results.model import Flow
from merlinpy.report.run_results import Results
from merlinpy.traffic.load_changes import LoadChanger
from merlinpy.traffic.offered_load import OfferedLoad

if TYPE_CHECKING:
    from merlinpy.network.control.view import View


class SteppedSimulation:
    """The paused run that `System.start` returns. Times are text such as "5us", or numbers of picoseconds.

    At a pause, every event before `now` has run, and so have the controllers and link changes at `now`.
    """

    def __init__(
        self,
        graph: ComponentGraph,
        session: Session,
        templates: list[Template],
        stop_at: int | None,
        trace_packets: Any,
        quiet: bool,
        timeline: FilePath | None,
        timeline_packets: str | None,
    ) -> None:
        self.status = "paused"  # or the results' status, "closed", or "failed" after an exception
        self._session = session
        self._results: Results | None = None
        self._stall_report = ""
        self._load_changers: dict[int, LoadChanger] = {}  # by job id
        start_time = time.perf_counter()
        with ExitStack() as exit_stack:
            timeline_events = exit_stack.enter_context(record_timeline(timeline, timeline_packets))
            graph = prepare_graph(graph, session, stop_at, trace_packets, timeline_events, quiet)
            with defer_collection(), freeze_templates():
                with pause_collection():
                    self._simulation = Simulation(graph)
                self._driver = exit_stack.enter_context(RunDriver(self._simulation, session, start_time, quiet))
                self._driver.begin_run()
            self._output_files = exit_stack.pop_all()
        planes = self._simulation.context.list_components(ControlPlane)
        self._controller = next((plane.manual_controller for plane in planes if plane.manual_controller), None)
        self._templates = [template for template in templates if template._COMPONENT_CLASS is not None]
        self._simulation.context.template_params = {
            id(template): (template._get_component_params(),) for template in self._templates
        }
        self._start_revision = allocate_revision()
        if session.in_script:
            session.finish_stepped_run = self.finish
        self._advance_to(0)

    @property
    def now(self) -> int:
        """The simulated time in ps."""
        return self._simulation.time

    @property
    def is_finished(self) -> bool:
        return self.status != "paused"

    def run_until(self, until: str | float | Callable[[Self], object], check_interval: str | float = "1us") -> Self:
        """Advance to the time `until`, or until `until(self)` is true, which is tested every `check_interval`.

        The run may end first, which sets `is_finished`. A stall raises StallError. After a KeyboardInterrupt the run
        is paused, and can continue.
        """
        self._require_paused("run_until")
        if callable(until):
            interval = parse_time("run_until: check_interval", check_interval)
            if interval == 0:
                raise ConfigError("run_until: check_interval must be at least 1 ps.")
            while not (self.is_finished or until(self)):
                self._advance_to(self.now + interval)
            return self
        end_time = parse_time("run_until", until)
        if end_time < self.now:
            raise ConfigError(
                f"run_until: cannot step back to {units.format_time(end_time)}: the run is at "
                f"{units.format_time(self.now)}. system.start() begins another run."
            )
        self._advance_to(end_time)
        return self

    def run_for(self, duration: str | float) -> Self:
        """Advance by `duration`."""
        self._require_paused("run_for")
        self._advance_to(self.now + parse_time("run_for", duration))
        return self

    def finish(self) -> Results:
        """Run to the end, unless the run has ended, and return the results."""
        if self._results is None:
            self._require_paused("finish")
            self._advance_to(NEVER)
        assert self._results is not None
        return publish_results(self._session, self._results, self._stall_report)

    def close(self) -> None:
        """Abandon a paused run. Its statistics files and its timeline are not written."""
        if not self.is_finished:
            self._abandon_run("closed", GeneratorExit())
            if self._session.finish_stepped_run == self.finish:
                self._session.finish_stepped_run = None

    def _abandon_run(self, status: str, error: BaseException) -> None:
        self.status = status
        self._output_files.__exit__(type(error), error, error.__traceback__)

    def _require_paused(self, operation: str) -> None:
        if self.status in ("failed", "closed"):
            cause = "an exception" if self.status == "failed" else "close()"
            raise ConfigError(f"{operation}: {cause} has ended the run. system.start() begins another.")
        if self.is_finished:
            raise ConfigError(
                f"{operation}: the run has ended, at {units.format_time(self.now)}. finish() returns its results."
            )
        if self._simulation.is_advancing:
            raise ConfigError(f"{operation}: a component cannot call this during a step. Use a Controller.")

    def _advance_to(self, pause_time: int) -> None:
        for template in self._templates:
            if template._revision > self._start_revision and template._cached_params is None:
                self._session.emit_warning(
                    f"{type(template).__name__} was changed after system.start(), which affects only later runs. "
                    "A paused run has set_load(), fail_link() and install()."
                )
        simulation = self._simulation
        try:
            with freeze_templates(), raise_collection_threshold():
                with handle_interrupts(simulation, None):
                    status = self._driver.advance_run(pause_time)
                # Under `merlinpy run`, an interrupt ends the run, so that its results are written.
                is_resumable = simulation.is_resumable and not self._session.in_script
                is_paused = status is None or (status == "interrupted" and is_resumable)
                if status is not None and not is_paused:
                    self._results, self._stall_report = self._driver.end_run(status) or (None, "")
                    self.status = status
        except BaseException as error:
            self._abandon_run("failed", error)
            raise
        if not is_paused:
            self._output_files.close()
            self.finish()
        elif status == "interrupted":
            simulation.is_interrupt_requested = False
            raise KeyboardInterrupt

    # Inspection, which does not affect the results.

    def get_view(self) -> View:
        """Return a controller's view of the interval since the previous view, or since the start."""
        controller = self._get_controller("get_view")
        self._simulation.flush_deferred_state()
        return controller.measure_interval(self.now)

    def get_packet_counts(self) -> PacketTotals:
        """Return the numbers of packets `sent`, `delivered`, `dropped` and `in_flight` so far."""
        self._simulation.flush_deferred_state()
        return count_packets(self._simulation.context)

    def get_ports(self) -> Table[inspection.PortState]:
        """Return the state of every output port, those of endpoints included."""
        self._simulation.flush_deferred_state()
        return inspection.list_ports(self._simulation.context, self.now)

    def get_queue(self, src: int | str, dst: int | str) -> Table[QueuedPacket]:
        """Return the packets that wait for the link from `src` to `dst`: router numbers, or names of `get_ports`."""
        self._simulation.flush_deferred_state()
        return inspection.list_queued_packets(self._simulation.context, src, dst)

    def get_flows(self) -> Table[Flow]:
        """Return the `flows` of the results, as far as they have progressed."""
        self._simulation.flush_deferred_state()
        return Table(collect_flows(self._simulation)[1])

    # Changes.

    def install(
        self,
        paths: Mapping[tuple[Any, Any], Any] | None = None,
        next_hops: Mapping[tuple[Any, Any], Any] | None = None,
        flow_paths: Mapping[tuple[int, int], Any] | None = None,
    ) -> None:
        """Apply `Controller.install` now, or raise UpdateError and change nothing."""
        self._apply_change("install", lambda controller: controller.install(paths, next_hops, flow_paths))

    def fail_link(self, a: int | str, b: int | str, at: str | float | None = None) -> None:
        """Fail the link between the routers `a` and `b` now, or at the later time `at`."""
        self._apply_change("fail_link", lambda controller: controller.fail_link(a, b, at))

    def restore_link(self, a: int | str, b: int | str, at: str | float | None = None) -> None:
        self._apply_change("restore_link", lambda controller: controller.restore_link(a, b, at))

    def set_link_bw(self, a: int | str, b: int | str, bw: str, at: str | float | None = None) -> None:
        self._apply_change("set_link_bw", lambda controller: controller.set_link_bw(a, b, bw, at))

    def set_load(self, job: Any, load: float) -> None:
        """Make an OfferedLoadJob, or the one with the id `job`, offer `load` until the next load in its list."""
        self._require_paused("set_load")
        sources = self._simulation.context.list_components(OfferedLoad)
        if isinstance(job, Template):
            instances = self._simulation.context.get_shared((InstanceList, id(job)), InstanceList)
            sources = [source for source in instances if isinstance(source, OfferedLoad)]
        else:
            sources = [source for source in sources if source.nic.job().job_id == job]
        if not sources:
            job_name = f"the {type(job).__name__}" if isinstance(job, Template) else f"job {job!r}"
            raise ConfigError(f"set_load: {job_name} is not an OfferedLoadJob of this run.")
        changer = self._load_changers.setdefault(sources[0].nic.job().job_id, LoadChanger(sources))
        with prefix_errors("set_load"):
            changer.set_load(self.now, params.number(load))

    def _get_controller(self, operation: str) -> ManualController:
        if self._controller is None:
            raise ConfigError(
                f"{operation} needs a packet-level network of at most {MAX_CONTROLLED_ROUTERS:,} routers or switches. "
                "On a topology that is not built in, set system.sample_interval too."
            )
        return self._controller

    def _apply_change(self, operation: str, change: Callable[[ManualController], None]) -> None:
        self._require_paused(operation)
        controller = self._get_controller(operation)
        self._simulation.flush_deferred_state()
        self._simulation.scheduler.global_queue.now = self.now
        change(controller)
        self._advance_to(self.now)  # runs the link changes that are due, and the controllers that they notify

    def __reduce__(self) -> NoReturn:
        raise TypeError("a paused run cannot be pickled or copied. Copy its system with clone(), and start that.")

    def __repr__(self) -> str:
        counts = self.get_packet_counts()
        return (
            f"<Simulation {self.status} at {units.format_time(self.now)}: {counts.sent:,} packets sent, "
            f"{counts.delivered:,} delivered, {counts.dropped:,} dropped, {counts.in_flight:,} in flight>"
        )

    def _repr_html_(self) -> str:
        ports = sorted(self.get_ports(), key=lambda port: (-port.queued_bytes, -port.utilization))
        table = format_html_table(Table(ports[:5]).to_records(), len(ports))
        return f"<p>{html.escape(repr(self)[1:-1])}. The ports with the longest queues:</p>{table}"
