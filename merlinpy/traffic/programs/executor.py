"""Executes a rank's program. The rank's messages go to the packet network or to the flow level."""

import heapq
from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.traffic.collectives.endpoint import CollectiveEndpoint, CollectiveInvocation
from merlinpy.traffic.messages import operations
from merlinpy.traffic.messages.matching import ANY
from merlinpy.traffic.messages.message import Message
from merlinpy.traffic.messages.operations import Operation
from merlinpy.traffic.programs.operation_table import (
    ARRIVED,
    COMPUTE,
    RECEIVE,
    RECEIVED,
    SEND,
    OperationType,
)
from merlinpy.traffic.programs.program import Program
from merlinpy.traffic.programs.time_breakdown import TimeBreakdown

if TYPE_CHECKING:
    from merlinpy.engine.flow.resource import Route
    from merlinpy.traffic.collectives.call import CollectiveCall

ACKNOWLEDGEMENT_CONTEXT: Final = -2  # matching context of the reply to a rendezvous send


@final
class _Stream:
    def __init__(self) -> None:
        self.is_busy = False
        self.waiting_operations: Final[list[int]] = []  # a min-heap


@final
class _RunningOperation(Operation):
    """Completes operation `index` when `source` is done, or when its own timer expires."""

    def __init__(self, executor: ProgramExecutor, index: i64, operation_type: OperationType) -> None:
        super().__init__(executor.scheduler)
        self._executor: Final = executor
        self.index: Final = index
        self.operation_type: Final = operation_type
        self.start_time: Final = executor.scheduler.event_queue.now
        self.source: Operation | None = None
        self.message: Message | None = None  # that of a send

    def start_operation(self) -> None:
        self._executor.handle_source_done(self)

    def handle_timer(self) -> None:
        self._executor.complete_operation(self)


@final
class ProgramExecutor(Operation):
    """An operation that runs `program` on `rank`. `calls` are the program's calls on this rank's groups.

    Operations start after the other events of their picosecond, in order of index. The result therefore does not
    depend on the order of simultaneous events, which `symmetry` relies on.
    """

    def __init__(
        self, rank: CollectiveEndpoint, program: Program, calls: list[CollectiveCall], reports_collectives: bool
    ) -> None:
        super().__init__(rank._scheduler)
        self._rank: Final = rank
        self._table: Final = program.table
        self._peers: Final = program.peers
        self._calls: Final = calls
        self._dependencies: Final = program.table.get_dependency_index()
        self._streams: Final = vec[_Stream]([_Stream() for _ in program.table.stream_indexes])
        self._ready_operations: Final[list[int]] = []  # a min-heap
        self._missing_counts: Final[dict[int, int]] = {}  # of operations with some, but not all, dependencies met
        self._running_indexes: Final[set[int]] = set()
        self._unfinished_count: i64 = len(program)
        self._is_dispatch_pending = False
        self._reports_collectives: Final = reports_collectives
        self._routes: Final[dict[int, Route]] = {}
        self._port_free_times: Final[dict[object, float]] = {}
        self.invocations: Final[dict[int, CollectiveInvocation]] = {}  # the reported ones, by operation index
        self.breakdown = TimeBreakdown(program.table.categories)

    def start_operation(self) -> None:
        self.dependency_count = 1  # stall reports name the operations that have no dependencies
        self._ready_operations.extend(self._dependencies.roots)
        self.handle_timer()

    def describe_wait(self) -> str:
        return "the end of its program"

    def list_running_indexes(self) -> list[int]:
        return sorted(self._running_indexes)

    def list_waiting_indexes(self, running_index: int) -> list[int]:
        """Return the ready operations that wait for the stream of the operation `running_index`."""
        stream = self._table.types[running_index].stream
        return list(self._streams[stream].waiting_operations) if stream >= 0 else []

    def handle_timer(self) -> None:
        """Start the ready operations whose streams are free."""
        self._is_dispatch_pending = True
        while self._ready_operations:
            index = heapq.heappop(self._ready_operations)
            operation_type = self._table.types[index]
            if operation_type.stream >= 0:
                stream = self._streams[operation_type.stream]
                if stream.is_busy:
                    heapq.heappush(stream.waiting_operations, index)
                    continue
                stream.is_busy = True
            self._issue_operation(_RunningOperation(self, index, operation_type))
        self._is_dispatch_pending = False
        if self._unfinished_count == 0:
            self.scheduler.finish_operation(self)

    def _issue_operation(self, operation: _RunningOperation) -> None:
        index, kind, table, rank = operation.index, operation.operation_type.kind, self._table, self._rank
        self._running_indexes.add(index)
        self.breakdown.start_interval(operation.operation_type, operation.start_time)
        self._resolve_dependents(2 * index)
        if kind == COMPUTE:
            operation.schedule_timer(operation.start_time + table.values[index], operations.COMPUTE)
            return
        operand = i64(table.operands[index])
        if kind == SEND:
            peer = i64(self._peers[operand])
            is_rendezvous = operation.operation_type.completion == RECEIVED
            # The payload of a rendezvous is the tag of its acknowledgement.
            payload = int(index) if is_rendezvous else None
            message = Message(rank.endpoint_id, peer, 8 * table.values[index], table.tags[index], payload)
            message.priority = index
            operation.message = message
            source = rank._post_send(message)
            if is_rendezvous:
                source = rank._post_receive(peer, index, ACKNOWLEDGEMENT_CONTEXT)
        elif kind == RECEIVE:
            source = rank._post_receive(i64(ANY if operand < 0 else self._peers[operand]), table.tags[index], 0)
        else:
            source = rank._start_invocation(self.get_invocation(index), None, index)
        operation.source = source
        self.scheduler.add_dependencies(operation, source)
        if operation.dependency_count == 0:
            self.handle_source_done(operation)

    def get_invocation(self, index: int, step_index: i64 = 0) -> CollectiveInvocation:
        """Return the invocation of the collective `index`. The first call determines its sequence number."""
        invocation = self.invocations.get(index)
        if invocation is None:
            call = self._calls[i64(self._table.operands[index])]
            invocation = self._rank._create_invocation(call, step_index, self._reports_collectives)
            if self._reports_collectives:
                self.invocations[index] = invocation
        return invocation

    def handle_source_done(self, operation: _RunningOperation) -> None:
        operation_type, source, rank = operation.operation_type, operation.source, self._rank
        if operation_type.kind == RECEIVE and source is not None:
            message: Message = source.result
            self.complete_operation(operation, message.sent_at)
            if message.data is not None:
                rank._post_send(Message(rank.endpoint_id, message.src, 0, message.data, None, ACKNOWLEDGEMENT_CONTEXT))
        elif operation_type.completion == ARRIVED:
            operation.schedule_timer(self._estimate_arrival_time(operation), operations.NETWORK)
        else:
            self.complete_operation(operation)

    def _estimate_arrival_time(self, operation: _RunningOperation) -> i64:
        """Return the arrival time of a message that the NIC has just accepted.

        This is exact at the flow level. At the packet level a sender cannot observe the arrival, so the estimate
        assumes that the packets which are still in flight meet no queue.
        """
        index, now = operation.index, self.scheduler.event_queue.now
        peer = self._peers[i64(self._table.operands[index])]
        if peer == self._rank.rank:
            return now
        if self._rank._transport is not None and operation.message is not None:
            return operation.message.tail_time
        if peer not in self._routes:
            self._routes[peer] = self._rank._get_planner().routes.get_route(self._rank.rank, peer)
        route = self._routes[peer]
        departure_time = float(now)
        if route.hops:
            start_time = max(self._port_free_times.get(route.hops[0], 0.0), float(operation.start_time))
            departure_time = max(departure_time, start_time + 1e12 * float(self._table.values[index]) / route.bandwidth)
            self._port_free_times[route.hops[0]] = departure_time
        return i64(round(departure_time) + round(1e12 * route.latency))

    def complete_operation(self, operation: _RunningOperation, send_time: i64 = 0) -> None:
        """`send_time` is that of the message of a receive."""
        operation_type = operation.operation_type
        self._running_indexes.discard(operation.index)
        self._unfinished_count -= 1
        self.breakdown.end_interval(operation_type, operation.start_time, send_time, self.scheduler.event_queue.now)
        if operation_type.stream >= 0:
            stream = self._streams[operation_type.stream]
            stream.is_busy = False
            if stream.waiting_operations:
                heapq.heappush(self._ready_operations, heapq.heappop(stream.waiting_operations))
        self._resolve_dependents(2 * operation.index + 1)
        if not self._is_dispatch_pending and (self._ready_operations or self._unfinished_count == 0):
            self._is_dispatch_pending = True
            self.defer_timer()

    def _resolve_dependents(self, event: i64) -> None:
        dependencies = self._dependencies
        for position in range(i64(dependencies.offsets[event]), i64(dependencies.offsets[event + 1])):
            dependent = i64(dependencies.dependents[position])
            missing_count = int(dependencies.dependency_counts[dependent])
            if missing_count > 1:
                missing_count = self._missing_counts.pop(dependent, missing_count)
            if missing_count > 1:
                self._missing_counts[dependent] = missing_count - 1
            else:
                heapq.heappush(self._ready_operations, dependent)
