"""One run: builds the components of a component graph and executes their phases."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import cache, cached_property
from operator import methodcaller
from typing import Any, Literal

from merlinpy.engine import units
from merlinpy.engine.component import BaseComponent, Component, GlobalComponent
from merlinpy.engine.context import ComponentContext, RunContext
from merlinpy.engine.errors import ComponentError, ConfigError, UnknownAttributeError, find_user_line, is_user_code
from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.engine.link import LinkEnd
from merlinpy.engine.queue_assignment import assign_event_queues, list_classes
from merlinpy.engine.recorder import StatisticReport
from merlinpy.engine.request import NEVER
from merlinpy.engine.stall import Stall, StallDetector, StallKind
from merlinpy.engine.window_scheduler import WindowScheduler

type RunStatus = Literal["finished", "stopped", "stalled", "interrupted"]

_SLICE_SECONDS = 0.05  # wall time between checks for signals and progress updates
_MAX_WINDOW = 10**9
_MAX_PHASES = 1_000_000


class Phase(StrEnum):
    """A pass over all components, in order of execution. Each value is the name of a BaseComponent method."""

    NEGOTIATE_LINKS = "_negotiate_links"
    OPEN_PORTS = "_open_ports"
    VALIDATE = "_validate_configuration"
    INIT = "init"
    SETUP = "setup"
    CLOSE_STATISTICS = "_close_statistics"
    COMPLETE = "complete"
    FINISH = "finish"


class Simulation:
    """One simulation of a component graph: call `begin_run`, then `advance_run` until the run ends, then `end_run`."""

    def __init__(self, graph: ComponentGraph, is_replica: bool = False) -> None:
        nodes = list(graph.components.values())
        if not nodes:
            raise ConfigError("there are no components to simulate. Does the script call system.build()?")
        classes = list_classes(nodes)
        global_classes = {cls for cls in set(classes) if issubclass(cls, GlobalComponent)}
        global_components = [node for node, cls in zip(nodes, classes, strict=True) if cls in global_classes]
        queue_indexes = self._queue_indexes = assign_event_queues(
            self._select_local_components([node for node in nodes if node not in global_components])
        )
        self.scheduler = WindowScheduler(max(queue_indexes.values(), default=0) + 1)
        self.scheduler.limit_window(_MAX_WINDOW)
        self.context = self._create_context(graph)
        self.context.is_replica = is_replica
        self.context.get_replica_components = cache(lambda: Simulation(graph, is_replica=True).components)
        self.time = 0
        self.is_interrupt_requested = False  # set from a signal handler to end the run early
        self.is_advancing = False  # True while a KeyboardInterrupt yields partial results
        self.is_resumable = True  # False once an interrupt has left a synchronization window incomplete
        self._has_ended = False
        self.stall: Stall | None = None
        self._global_component_names = " or ".join(node.name for node in global_components)
        context = self.context
        context.get_active_position = lambda: (
            0,
            building_context.component_id if (building_context := context.building_context) else 0,
        )
        self._build_components()
        self.components: list[BaseComponent] = context.components
        for phase in (Phase.NEGOTIATE_LINKS, Phase.OPEN_PORTS, Phase.VALIDATE):
            self._call_all_components(phase)
        link_bindings = {end: binding for end, binding in context.port_bindings.items() if type(binding) is LinkEnd}
        # `_check_links` is slow, and cannot fail if every link end is bound to a network port.
        if link_bindings or context.is_distributed or len(context.port_bindings) != self._count_link_ends():
            self._check_links()
        context.port_bindings = link_bindings  # the others serve only the wiring, and take much memory

    @cached_property
    def _queue_names(self) -> dict[int, str]:
        return {queue_index: node.name for node, queue_index in reversed(self._queue_indexes.items())}

    def _select_local_components(self, components: list[Node]) -> list[Node]:
        return components

    def _create_context(self, graph: ComponentGraph) -> RunContext:
        return RunContext(graph, self.scheduler)

    def _build_components(self) -> None:
        with self._annotate_errors(self._get_building_name):
            for index, node in enumerate(self.context.graph.components.values()):
                self._build_component(index, node)

    def _get_building_name(self) -> str:
        return self.context.building_context.name if self.context.building_context else ""

    def _build_component(self, index: int, node: Node, event_queue: EventQueue | None = None) -> None:
        if event_queue is None:
            scheduler, queue_index = self.scheduler, self._queue_indexes.get(node)
            event_queue = scheduler.global_queue if queue_index is None else scheduler.event_queues[queue_index]
        ComponentContext(self.context, node, node.name, event_queue, index).build_component(Component)

    def begin_run(
        self,
        write: Callable[[str], object],
        record: Callable[[Iterable[StatisticReport]], None],
        progress: Callable[[int], None],
        stall_detector: StallDetector,
    ) -> None:
        """Run the phases before time 0. `write` receives output, `record` statistics and `progress` the time."""
        self._write, self._record, self._progress, self._stall_detector = write, record, progress, stall_detector
        self._run_untimed_phases(Phase.INIT)
        self._call_all_components(Phase.SETUP)
        self._start_run()
        self._report_time = self._get_next_report_time(0)

    def advance_run(self, pause_time: int = NEVER) -> RunStatus | None:
        """Simulate until the run ends and return its status, or until `pause_time` (ps) and return None."""
        try:
            self.is_advancing = True
            return self._run_event_loop(pause_time)
        except KeyboardInterrupt:  # the interrupt arrived during a synchronization window
            if self.context.is_distributed:
                raise
            self.time, self.is_resumable = self.scheduler.committed_time, False
            return "interrupted"
        finally:
            self.is_advancing = False

    def flush_deferred_state(self) -> None:
        """Make the counters of all components exact, unless an interrupt has left a window incomplete."""
        if self.is_resumable and not self._has_ended:
            self.scheduler.flush_deferred_state()

    def end_run(self) -> None:
        """Run the phases after the last event."""
        write = self._write
        self.flush_deferred_state()
        self._has_ended = True
        self._flush_output(write)
        for event_queue in (*self.scheduler.event_queues, self.scheduler.global_queue):
            event_queue.now = self.time
        self._call_all_components(Phase.CLOSE_STATISTICS)
        self._run_untimed_phases(Phase.COMPLETE)
        self._call_all_components(Phase.FINISH)
        self._flush_output(write)
        self.context.stage += 1
        self.context.get_active_position = lambda: (0, 0)

    def _start_run(self) -> None:
        context, scheduler = self.context, self.scheduler
        context.has_started = True
        context.stage += 1
        context.get_active_position = lambda: (scheduler.event_queues[scheduler.running_index].now, 0)
        scheduler.minimum_end_time = context.expected_end
        scheduler.start()

    def _run_until(self, time_limit: int, wall_seconds: float) -> bool:
        """Advance to `time_limit`, and return whether no events remain although the run has not ended."""
        scheduler = self.scheduler
        scheduler.run(time_limit, wall_seconds)
        return scheduler.end_time == NEVER and scheduler.next_events.get_earliest_time() >= NEVER

    def gather_reports(self, reports: Iterable[StatisticReport]) -> Iterable[StatisticReport]:
        """Gather the `reports` of all processes in the root process."""
        return reports

    def get_exchange_counts(self) -> dict[str, int]:
        """Return the fields of `RunInfo` that count inter-process communication."""
        return {}

    def _get_next_report_time(self, after: int) -> int:
        return min(self.context.allgather_values(self.context.recorder.get_next_time(after)))

    def _is_interrupted(self) -> bool:
        return any(self.context.allgather_values(self.is_interrupt_requested))

    def _run_event_loop(self, pause_time: int) -> RunStatus | None:
        write, record, stall_detector = self._write, self._record, self._stall_detector
        scheduler, recorder = self.scheduler, self.context.recorder
        stop_time = self.context.graph.stop_at or units.MAX_TIME
        while True:
            report_time = self._report_time
            time_limit = min(
                stop_time, report_time + 1, stall_detector.next_check_time, scheduler.global_queue.next_time
            )
            with self._annotate_errors(lambda: self._queue_names[scheduler.running_index]):
                is_idle = self._run_until(min(time_limit, pause_time), _SLICE_SECONDS)
            self._flush_output(write)
            record(self.gather_reports(recorder.pop_triggered_reports()))
            self.time = committed_time = scheduler.committed_time
            if pause_time <= committed_time < time_limit:
                if scheduler.end_time == NEVER and (not is_idle or self.context.graph.stop_at):
                    return "interrupted" if self.is_interrupt_requested else None
                pause_time = NEVER  # the run has ended, which the next iteration handles as if it had never paused
                continue
            if committed_time > report_time:
                scheduler.flush_deferred_state()
                record(self.gather_reports(recorder.process_due(report_time)))
                report_time = self._report_time = self._get_next_report_time(report_time)
            if committed_time >= scheduler.get_end_horizon():
                self.time = scheduler.end_time
                self.stall = stall_detector.find_deadlock()
                return "stalled" if self.stall else "finished"
            if is_idle:
                self.time = max(self.context.allgather_values(scheduler.get_last_event_time()))
                if stall_detector.is_drained():
                    return "finished"
                self.stall = stall_detector.find_deadlock() or self._find_idle_stall()
                if self.stall:
                    return "stalled"
                if self.context.graph.stop_at:  # as in SST, simulated time advances to `stop_at`
                    scheduler.flush_deferred_state()
                    while report_time < stop_time and not self._is_interrupted():
                        record(self.gather_reports(recorder.process_due(report_time)))
                        report_time = self._report_time = self._get_next_report_time(report_time)
                    self.time = min(stop_time, report_time)
                    return "interrupted" if report_time < stop_time else "stopped"
                return "finished"
            if scheduler.global_queue.next_time <= committed_time < min(stop_time, scheduler.end_time):
                self._run_barrier(committed_time)
            elif committed_time >= scheduler.global_queue.next_time:
                scheduler.global_queue.cancel_timers()
            if committed_time >= min(stop_time, stall_detector.next_check_time):
                self.stall = stall_detector.find_stall(committed_time)
                if self.stall:
                    return "stalled"
            if committed_time >= stop_time:
                self.time = min(stop_time, scheduler.end_time)
                if stop_time == units.MAX_TIME:
                    self.context.add_note("The run was stopped at the limit of simulated time, 1,000,000 s.")
                return "stopped"
            if self._is_interrupted():
                return "interrupted"
            self._progress(committed_time)

    def _run_barrier(self, now: int) -> None:
        scheduler = self.scheduler
        scheduler.flush_deferred_state()
        for event_queue in scheduler.event_queues:
            event_queue.now = now
        self._run_global_components(now)

    def _run_global_components(self, now: int) -> None:
        with self._annotate_errors(lambda: self._global_component_names):
            self.scheduler.global_queue.run(now + 1)

    def _find_idle_stall(self) -> Stall | None:
        """With no events left, return a stall if a component is still blocked."""
        wait_reasons = [(component, component.waiting_for()) for component in self.components]
        lines = self.context.allgather_sorted(
            [
                (component._context.component_id, f"{component.name} {wait_reason}")
                for component, wait_reason in wait_reasons
                if wait_reason
            ]
        )
        if lines or not self.context.graph.stop_at:  # a component may rely on stop-at to end the run
            contexts = [
                component._context
                for component, wait_reason in wait_reasons
                if not wait_reason and component._context.is_primary()
            ]
            lines += self.context.allgather_sorted(
                [(context.component_id, f"{context.name} has not called allow_end()") for context in contexts]
            )
        return Stall(StallKind.STALL, "no events are left, but", lines) if lines else None

    def _run_untimed_phases(self, phase: Phase) -> None:
        for iteration in range(_MAX_PHASES):
            self._call_all_components(phase, iteration)
            if not self._deliver_untimed_messages() or self._is_interrupted():
                return
        raise ConfigError(f"untimed messages were still being sent after {_MAX_PHASES:,} {phase} phases.")

    def _deliver_untimed_messages(self) -> bool:
        """Deliver the pending untimed messages, and return whether there were any."""
        deliveries, self.context.untimed_messages = self.context.untimed_messages, []
        for deliver in deliveries:
            deliver()
        return bool(deliveries)

    def _call_all_components(self, phase: Phase, *args: int) -> None:
        self.context.stage += 1
        self._call_components(self.components, phase, *args)

    def _call_components(self, components: list[BaseComponent], phase: Phase, *args: int) -> None:
        component = components[0]
        self.context.get_active_position = lambda: (0, component._context.component_id)
        with self._annotate_errors(lambda: component.name):
            call_phase = methodcaller(phase.value, *args)
            for component in components:
                call_phase(component)

    def _count_link_ends(self) -> int:
        return sum([len(node.links) for component in self._queue_indexes for node in component.list_subtree()])

    def _check_links(self) -> None:
        bindings = self.context.port_bindings
        for component in self._queue_indexes:
            for node in component.list_subtree():
                for port, attachment in node.links.items():
                    if attachment not in bindings:
                        raise ConfigError(
                            f"{node.name} does not use the port {port!r}, which {attachment.link!r} joins."
                        )
                    binding = bindings[attachment]
                    if isinstance(binding, LinkEnd) and binding.peer is None and attachment.peer in bindings:
                        raise ConfigError(
                            f"{attachment.link!r} joins {node.name} to a network port. Use a LinkControl."
                        )

    def _flush_output(self, write: Callable[[str], object]) -> None:
        output = self.context.output
        if output:
            output.sort(key=lambda line: line[:2])
            write("".join(f"{text}\n" for _, _, text in output))
            output.clear()

    @contextmanager
    def _annotate_errors(self, get_component_name: Callable[[], str]) -> Iterator[None]:
        """Add the component name and the simulated time to any exception."""
        try:
            yield
        except Exception as error:
            location = _find_raising_component(error) or get_component_name()
            if self.context.has_started:
                now = max(self.time, int(self.scheduler.event_queues[self.scheduler.running_index].now))
                location += f" at {units.format_time(now)}"
            user_line = find_user_line(error)
            if isinstance(error, ConfigError) and not (user_line and isinstance(error, UnknownAttributeError)):
                raise ConfigError(f"{location}{user_line and f' ({user_line})'}: {error}") from None
            if not self.context.has_started:
                location += " before the run (0 s)"
            raise ComponentError(f"error in {location}: {type(error).__name__}: {error}") from error


def _find_raising_component(error: Exception) -> str:
    """Return the name of the innermost user component in the traceback. Several may share one event queue."""
    import traceback

    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        component: Any = frame.f_locals.get("self")
        is_initialized = isinstance(component, BaseComponent) and hasattr(component, "_context")
        if is_initialized and is_user_code(frame.f_code.co_filename):
            return str(component.name)
    return ""
