"""The operations of a rank, and the scheduler that starts each when its dependencies are complete."""

from collections.abc import Generator
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine import units
from merlinpy.engine.delay_queue import DelayBucketQueue, Event
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.event_queue import EventQueue, Timer
from merlinpy.engine.handler import Handler
from merlinpy.traffic.messages.message import HostTimes, Message

type Program = Generator[Any, Any, Any]

# Indices into HostTimes.
COMPUTE: Final = 0
REDUCTION: Final = 1
MESSAGE_OVERHEAD: Final = 2
NETWORK: Final = -1  # a delay that is no host time


class Operation(Handler):
    """When `done` is True, `result` and the completion time `finished` (ps) are valid."""

    def __init__(self, scheduler: OperationScheduler) -> None:
        self.scheduler: Final = scheduler
        self.done = False
        self.result: Any = None
        self.finished: i64 = 0
        self.dependency_count: i64 = 0  # number of unfinished operations that this operation depends on
        self.dependent: Operation | None = None  # first dependent, stored inline to avoid a list allocation
        self.extra_dependents: list[Operation] | None = None
        self.previous_pending: Operation | None = None  # doubly linked list of the scheduler's pending operations
        self.next_pending: Operation | None = None
        self.next_ready: Operation | None = None
        self._host_times: HostTimes = (0, 0, 0)  # host times on the critical path up to the timer's expiration

    def start_operation(self) -> None:
        raise NotImplementedError

    def describe_wait(self) -> str:
        """Describe this operation for a stall report."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.describe_wait()}{', done' if self.done else ''}>"

    def invoke_callback(self, value: i64) -> bool:
        self.scheduler.set_critical_path(self._host_times)
        self.handle_timer()
        self.scheduler.run_ready()
        return True

    def handle_timer(self) -> None:
        """Called at the time passed to `schedule_timer`."""
        self.scheduler.finish_operation(self)

    def handle_sent(self) -> None:
        """Called when the NIC has accepted a message that was sent for this operation."""
        self.scheduler.finish_operation(self)

    def handle_match(self, message: Message) -> None:
        """Called when `message` matches a receive that was posted for this operation."""
        self.result = message
        self.scheduler.finish_operation(self)

    @final
    def schedule_timer(self, time: i64, cost: i64) -> None:
        """Call `handle_timer` at `time`, and add the delay to the critical path's host time with index `cost`."""
        scheduler = self.scheduler
        delay = time - scheduler.event_queue.now
        if delay > 0:
            compute_time, reduction_time, overhead_time = scheduler.host_times
            compute_time += delay * i64(cost == COMPUTE)
            reduction_time += delay * i64(cost == REDUCTION)
            overhead_time += delay * i64(cost == MESSAGE_OVERHEAD)
            self._host_times = (compute_time, reduction_time, overhead_time)
            scheduler.set_timer(self, delay)
        else:
            self.handle_timer()

    @final
    def defer_timer(self) -> None:
        """Call `handle_timer` after the events that are already queued for the current picosecond."""
        self._host_times = self.scheduler.host_times
        self.scheduler.set_timer(self, 0)


@final
class _TimerEvent(Event):
    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self._operation: Final = operation

    def handle_event(self) -> None:
        self._operation.invoke_callback(0)


@final
class OperationScheduler:
    """Tracks the dependencies among one rank's operations and runs those that are ready."""

    def __init__(self, event_queue: EventQueue, component_id: i64, on_idle: Handler) -> None:
        self.event_queue: Final = event_queue
        self.component_id: Final = component_id
        self.host_times: HostTimes = (0, 0, 0)  # host times on the critical path up to the rank's latest event
        self.path_end_time: i64 = 0
        self._pending_tail: Operation | None = None
        self._ready_head: Operation | None = None
        self._ready_tail: Operation | None = None
        self._is_running = False
        self._on_idle: Final = on_idle
        self.events: DelayBucketQueue | None = None  # holds the timers if all ranks share `event_queue`

    def set_timer(self, operation: Operation, delay: i64) -> None:
        if self.events is None:
            Timer(self.event_queue, operation, self.component_id).set(self.event_queue.now + delay)
        else:
            self.events.add_event(_TimerEvent(operation), delay)

    def set_critical_path(self, host_times: HostTimes) -> None:
        """Continue from the critical path of the current event, unless the rank has finished."""
        if self._pending_tail is not None:
            self.host_times = host_times
            self.path_end_time = self.event_queue.now

    def add_operation(self, operation: Operation, after: Any = None) -> Operation:
        """Start `operation` when `after`, an operation or a list of operations, is complete."""
        operation.previous_pending = self._pending_tail
        if self._pending_tail is not None:
            self._pending_tail.next_pending = operation
        self._pending_tail = operation
        if after is not None:
            self.add_dependencies(operation, after)
        if operation.dependency_count == 0:
            self.enqueue_ready(operation)
            self.run_ready()
        return operation

    def list_pending(self) -> list[Operation]:
        """Return the unfinished operations, oldest first."""
        pending_operations = []
        operation = self._pending_tail
        while operation is not None:
            pending_operations.append(operation)
            operation = operation.previous_pending
        return pending_operations[::-1]

    def add_dependencies(self, operation: Operation, dependencies: Any) -> None:
        if isinstance(dependencies, list):
            for dependency in dependencies:
                self._add_dependency(operation, dependency)
        elif isinstance(dependencies, tuple):
            self.add_dependencies(operation, list(dependencies))
        else:
            self._add_dependency(operation, dependencies)

    def _add_dependency(self, operation: Operation, dependency: Any) -> None:
        if not isinstance(dependency, Operation):
            raise ConfigError(
                f"a rank cannot wait for {dependency!r}. It waits for what send, recv, compute, sleep, start or "
                "collective returned, or for a list of those. Call a generator of your own with `yield from`."
            )
        if dependency.scheduler is not self:
            raise ConfigError(f"{dependency!r} is another rank's operation. Ranks depend on each other by messages.")
        if dependency.done:
            return
        operation.dependency_count += 1
        if dependency.dependent is None:
            dependency.dependent = operation
        elif dependency.extra_dependents is None:
            dependency.extra_dependents = [operation]
        else:
            dependency.extra_dependents.append(operation)

    def finish_operation(self, operation: Operation) -> None:
        operation.done = True
        operation.finished = self.event_queue.now
        predecessor, successor = operation.previous_pending, operation.next_pending
        if predecessor is not None:
            predecessor.next_pending = successor
        if successor is None:
            self._pending_tail = predecessor
        else:
            successor.previous_pending = predecessor
        if operation.dependent is not None:
            self._resolve_dependency(operation.dependent)
        if operation.extra_dependents is not None:
            for dependent in operation.extra_dependents:
                self._resolve_dependency(dependent)
        operation.previous_pending = operation.next_pending = operation.dependent = None
        operation.extra_dependents = None

    def _resolve_dependency(self, operation: Operation) -> None:
        operation.dependency_count -= 1
        if operation.dependency_count == 0:
            self.enqueue_ready(operation)

    def enqueue_ready(self, operation: Operation) -> None:
        if self._ready_tail is None:
            self._ready_head = operation
        else:
            self._ready_tail.next_ready = operation
        self._ready_tail = operation

    def run_ready(self) -> None:
        if self._is_running:
            return
        self._is_running = True
        while (operation := self._ready_head) is not None:
            self._ready_head = operation.next_ready
            operation.next_ready = None
            if operation is self._ready_tail:
                self._ready_tail = None
            operation.start_operation()
        self._is_running = False
        if self._pending_tail is None:
            self._on_idle.invoke_callback(0)


@final
class SerialResource:
    """A resource that serves one request at a time, in FIFO order. `cost` is its index into HostTimes."""

    def __init__(self, cost: i64) -> None:
        self.cost: Final = cost
        self._free_time: i64 = 0

    def reserve_time(self, start: i64, duration: i64) -> i64:
        """Reserve `duration` ps, no earlier than `start`, and return the end time."""
        self._free_time = max(self._free_time, start) + duration
        if self._free_time > units.MAX_TIME:
            raise ConfigError("the rank's work runs past the limit of simulated time, 1,000,000 s.")
        return self._free_time


@final
class ComputeOperation(Operation):
    def __init__(self, scheduler: OperationScheduler, resource: SerialResource, duration: i64) -> None:
        super().__init__(scheduler)
        self._resource: Final = resource
        self._duration: Final = duration

    def start_operation(self) -> None:
        end_time = self._resource.reserve_time(self.scheduler.event_queue.now, self._duration)
        self.schedule_timer(end_time, self._resource.cost)

    def describe_wait(self) -> str:
        return f"a delay of {units.format_time(int(self._duration))}"


@final
class GeneratorTask(Operation):
    """Runs a generator that yields operations to wait for and is resumed with their results."""

    def __init__(self, scheduler: OperationScheduler, program: Program, label: str) -> None:
        super().__init__(scheduler)
        self._program: Final = program
        self.label: Final = label
        self.awaited: Any = None

    def start_operation(self) -> None:
        while self.dependency_count == 0:
            awaited_operations = self.awaited
            resume_value: Any
            if isinstance(awaited_operations, list):
                resume_value = [operation.result for operation in awaited_operations]
            else:
                resume_value = None if awaited_operations is None else awaited_operations.result
            try:
                awaited_operations = self._program.send(resume_value)
            except StopIteration as stop_iteration:
                self.result = stop_iteration.value
                self.awaited = None
                self.scheduler.finish_operation(self)
                return
            self.awaited = (
                list(awaited_operations) if isinstance(awaited_operations, (list, tuple)) else awaited_operations
            )
            self.scheduler.add_dependencies(self, awaited_operations)

    def describe_wait(self) -> str:
        return self.label
