"""One process's partition of a run."""

import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, Protocol

from merlinpy.api.script.template import InstanceList
from merlinpy.engine import registry
from merlinpy.engine.context import RunContext, ServiceKey
from merlinpy.engine.event_queue import EventQueue, Timer
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.engine.handler import Handler
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.queue_assignment import assign_event_queues
from merlinpy.engine.recorder import StatisticReport, StatisticsRecorder
from merlinpy.engine.request import NEVER
from merlinpy.engine.simulation import Phase, Simulation
from merlinpy.engine.window_scheduler import WindowScheduler
from merlinpy.parallel import instances, reductions, untimed_messages, wiring
from merlinpy.parallel.communicator import Communicator
from merlinpy.parallel.network_replica import NetworkReplica
from merlinpy.parallel.partition import Partition, PartitionError
from merlinpy.parallel.process_directory import ProcessDirectory
from merlinpy.parallel.window_synchronizer import WindowSynchronizer


class Replica(Protocol):
    """The root process's copy of the network's state."""

    is_stale: bool

    def refresh_replicas(self) -> None: ...


class DistributedContext(RunContext):
    is_distributed = True
    network_replica: Replica

    def __init__(self, graph: ComponentGraph, scheduler: WindowScheduler, communicator: Communicator) -> None:
        super().__init__(graph, scheduler)
        self.is_root_process = communicator.is_root
        self._communicator = communicator

    def allgather_values[T](self, value: T) -> list[T]:
        return self._communicator.allgather_values(value)

    def call_all_processes[Service, *Args, Result](
        self, key: ServiceKey[Service], method: Callable[[Service, *Args], Result], *args: *Args
    ) -> list[Result]:
        return self.serve_call(*self._communicator.broadcast_value((key, method, args)))

    def serve_call(self, key: ServiceKey[Any], method: Callable[..., Any], args: tuple[Any, ...]) -> list[Any]:
        """Call `method` on the local service `key`, and gather the results in the root process."""
        return self._communicator.gather_values(method(self._services[key], *args))

    def refresh_replicas(self) -> None:
        self.network_replica.refresh_replicas()


class DistributedSimulation(Simulation):
    """Global components exist only in the root process. While they run, the other processes serve their calls."""

    context: DistributedContext

    def __init__(self, graph: ComponentGraph, communicator: Communicator, partition: Partition) -> None:
        """Raises PartitionError in every process if a component requires a single process."""
        self._communicator = communicator
        self._partition = partition
        super().__init__(graph)
        self.context.expected_end = max(communicator.allgather_values(self.context.expected_end))
        self._synchronizer = self._create_synchronizer()

    def _create_synchronizer(self) -> WindowSynchronizer:
        return WindowSynchronizer(self.context, self._communicator, self._peer_links, self._directory)

    def _select_local_components(self, components: list[Node]) -> list[Node]:
        ranks, rank = self._partition.ranks, self._communicator.rank
        return [node for node in components if ranks[node] == rank]

    def _create_context(self, graph: ComponentGraph) -> RunContext:
        return DistributedContext(graph, self.scheduler, self._communicator)

    def _build_components(self) -> None:
        context, partition = self.context, self._partition
        context.prototypes = []
        global_components = []
        with self._annotate_errors(self._get_building_name):
            for index, node in enumerate(context.graph.components.values()):
                component_count = len(context.components)
                if node in self._queue_indexes:
                    self._build_component(index, node)
                    context.prototypes += context.components[component_count:]
                elif node in partition.prototypes:
                    context.prototypes += self._build_prototype(index, node)
                elif node not in partition.ranks:
                    global_components.append((index, node))
        if reason := next(filter(None, context.allgather_values(context.single_process_reason)), ""):
            for template_instances in context.list_shared(InstanceList):
                template_instances.clear()
            raise PartitionError(reason)
        wiring.share_routes(context)
        self._boundary = wiring.PartitionBoundary(context, self._communicator, partition)
        self._peer_links = self._boundary.peer_links
        self._build_global_components(global_components)

    def _build_global_components(self, global_components: list[tuple[int, Node]]) -> None:
        context = self.context
        self._has_global_components = bool(global_components)
        self._local_components = context.components[:]
        with self._annotate_errors(self._get_building_name):
            for index, node in global_components:
                if context.is_root_process:
                    self._build_component(index, node)
                else:
                    registry.resolve_class(node.kind).create_agent(context, node)
        self._global_components = context.components[len(self._local_components) :]

    def _build_prototype(self, index: int, node: Node) -> list[Any]:
        """Build a remote component without wiring it, for its contribution to the shared objects."""
        context = self.context
        saved_state = context.components, context.port_bindings, context.recorder, context.output
        context.components, context.port_bindings, context.output = [], {}, []
        context.recorder = StatisticsRecorder(context.get_position)
        with redirect_stdout(io.StringIO()):
            self._build_component(index, node, EventQueue(LinkLayer(1), 0))
        components = context.components
        context.components, context.port_bindings, context.recorder, context.output = saved_state
        return components

    def _call_all_components(self, phase: Phase, *args: int) -> None:
        context = self.context
        if phase is Phase.FINISH:
            reductions.reduce_accumulators(context)
            if instances.is_read_at_finish(context):
                instances.RemoteInstances(context.graph, context, self._communicator)
        context.stage += 1
        self._call_local_components(phase, *args)
        if self._has_global_components:
            self._run_on_root(partial(self._call_components, self._global_components, phase, *args))

    def _call_local_components(self, phase: Phase, *args: int) -> None:
        context = self.context
        self._call_components(self._local_components, phase, *args)
        if phase is Phase.NEGOTIATE_LINKS:
            self._boundary.connect_proxies()
        elif phase is Phase.OPEN_PORTS:
            self._directory = ProcessDirectory(context, self._communicator.rank)
            wiring.share_limits(context)
            context.network_replica = NetworkReplica(context, self._communicator, self._directory, self._boundary)

    def _run_on_root(self, action: Callable[[], None]) -> None:
        """Run `action` in the root process, then broadcast the next event time of the global components."""
        communicator, global_queue = self._communicator, self.scheduler.global_queue
        if communicator.is_root:
            action()
            communicator.broadcast_value(global_queue.next_time)
            return
        while isinstance(command := communicator.broadcast_value(None), tuple):
            self.context.serve_call(*command)
        global_queue.cancel_timers()
        if command != NEVER:
            Timer(global_queue, Handler()).set(command)

    def end_run(self) -> None:
        super().end_run()
        self._run_on_root(self._fetch_results)

    def _fetch_results(self) -> None:
        self.context.refresh_replicas()

    def _start_run(self) -> None:
        super()._start_run()
        self._run_on_root(lambda: None)

    def _run_until(self, time_limit: int, wall_seconds: float) -> bool:
        self.context.network_replica.is_stale = True
        return self._synchronizer.run(time_limit, wall_seconds)

    def _run_global_components(self, now: int) -> None:
        self._run_on_root(partial(super()._run_global_components, now))

    def _deliver_untimed_messages(self) -> bool:
        if not any(self._communicator.allgather_values(bool(self.context.untimed_messages))):
            return False
        untimed_messages.forward_messages(self.context, self._communicator, self._directory)
        super()._deliver_untimed_messages()
        return True

    def gather_reports(self, reports: Iterable[StatisticReport]) -> Iterable[StatisticReport]:
        return sorted(chain.from_iterable(self._communicator.gather_values(list(reports))), key=attrgetter("order"))

    def _flush_output(self, write: Callable[[str], object]) -> None:
        output = self.context.output
        local_lines = [(time, self._queue_names[queue_index], text) for time, queue_index, text in output]
        process_outputs = self._communicator.gather_values(local_lines)
        output.clear()
        if sum(map(bool, process_outputs)) == 1 and process_outputs[0]:
            queue_indexes = {name: queue_index for queue_index, name in self._queue_names.items()}
        else:
            queue_indexes = self._global_queue_indexes if any(process_outputs) else {}
        output += [(time, queue_indexes[name], text) for lines in process_outputs for time, name, text in lines]
        super()._flush_output(write)

    @cached_property
    def _global_queue_indexes(self) -> dict[str, int]:
        """The queue indexes of a single-process run, which order output lines within a picosecond."""
        return {node.name: index for node, index in assign_event_queues(list(self._partition.ranks)).items()}

    def get_exchange_counts(self) -> dict[str, int]:
        """Return the communication counters for `RunInfo`."""
        local_packet_count = sum(links.sent_packet_count for links in self._peer_links)
        return {
            "processes": self._communicator.size,
            "windows": self._synchronizer.window_count,
            "exchanged_packets": sum(self._communicator.allgather_values(local_packet_count)),
        }
