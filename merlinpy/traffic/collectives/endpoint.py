"""Ranks that execute collective schedules."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, MissingParameterError
from merlinpy.traffic.collectives.executor import Backend, ScheduleExecutor
from merlinpy.traffic.collectives.params import CollectiveEndpointParams, MessageJobParams
from merlinpy.traffic.collectives.rank_cursor import ScheduledMessage
from merlinpy.traffic.messages.message import Message
from merlinpy.traffic.messages.operations import (
    MESSAGE_OVERHEAD,
    REDUCTION,
    Operation,
    SerialResource,
)
from merlinpy.traffic.messages.rank import Rank

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.traffic.collectives.call import CollectiveCall
    from merlinpy.traffic.collectives.library import CollectivePlan
    from merlinpy.traffic.collectives.planner import CollectivePlanner


@final
class CollectiveInvocation:
    """One rank's execution of one collective. `sequence_number` counts its earlier calls with equal arguments."""

    def __init__(self, call: CollectiveCall, plan: CollectivePlan, sequence_number: i64, step_index: i64) -> None:
        self.call: Final = call
        self.sequence_number: Final = sequence_number
        self.step_index: Final = step_index  # index in a CollectiveJob's step list; negative for an unreported barrier
        self.plan: Final = plan
        self.start_time: i64 = -1
        self.finish_time: i64 = -1


@mypyc_attr(allow_interpreted_subclasses=True)
class CollectiveEndpoint(Rank):
    Params: ClassVar[Any] = CollectiveEndpointParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.invocations: Final[list[CollectiveInvocation]] = []  # those that the results report
        self._last_invocations: Final[dict[int, CollectiveInvocation]] = {}  # by matching context
        self._planner: CollectivePlanner | None = None
        self._reducer: Final = SerialResource(REDUCTION)
        self._overlap: Final = float(self.params.overlap)
        reduce_bw = self.params.reduce_bw
        self._reduce_time_per_byte: Final[float] = float(8 * 10**12 / reduce_bw if reduce_bw else 0)

    @final
    def collective(
        self,
        operation: Any,
        size: Any = None,
        algorithm: Any = "auto",
        ranks: Any = None,
        after: Any = None,
        **options: Any,
    ) -> Operation:
        """Start a collective. Each of `ranks` (default: all) must call this with the same arguments."""
        call = self._get_planner().parse_call(operation, size, algorithm, ranks, options)
        if self.rank not in call.member_indices:
            raise ConfigError(f"rank {self.rank} is not among the ranks of its {call.operation}.")
        return self._start_invocation(self._create_invocation(call, 0, True), after)

    @final
    def barrier(self, algorithm: Any = "dissemination", ranks: Any = None, after: Any = None) -> Operation:
        return self.collective("barrier", None, algorithm, ranks, after)

    @final
    def _get_planner(self) -> CollectivePlanner:
        if self._planner is None:
            from merlinpy.traffic.collectives.planner import CollectivePlanner

            self._planner = CollectivePlanner.get_instance(self, self._get_library())
        return self._planner

    @final
    def _create_invocation(self, call: CollectiveCall, step_index: i64, is_reported: bool) -> CollectiveInvocation:
        previous = self._last_invocations.get(call.context)
        if previous is None:
            invocation = CollectiveInvocation(call, self._get_planner().get_plan(call), 0, step_index)
        else:
            invocation = CollectiveInvocation(call, previous.plan, previous.sequence_number + 1, step_index)
        self._last_invocations[call.context] = invocation
        if is_reported:
            self.invocations.append(invocation)
        return invocation

    @final
    def _start_invocation(self, invocation: CollectiveInvocation, after: Any = None, priority: i64 = 0) -> Operation:
        return self._scheduler.add_operation(_CollectiveOperation(self, invocation, priority), after)

    def _get_library(self) -> Any:
        return self.params.library

    def _describe_context(self, context: i64, tag: i64) -> str:
        if context == 0:
            return super()._describe_context(context, tag)
        invocation = self._last_invocations.get(context)
        if invocation is None:
            return "in a collective that this rank has not called with the same arguments"
        call = invocation.call
        size_text = f" of {units.format_size(8 * call.size)}" if call.size else ""
        return f"in a {invocation.plan.schedule.algorithm} {call.operation}{size_text}"


@final
class _CollectiveOperation(Operation):
    """Runs the rounds of one invocation. It is itself the send and receive operation of each of their messages."""

    def __init__(self, rank: CollectiveEndpoint, invocation: CollectiveInvocation, priority: i64) -> None:
        super().__init__(rank._scheduler)
        schedule, size, delay = invocation.plan
        cursor = schedule.create_cursor(invocation.call.member_indices[rank.rank], size)
        self._rank: Final = rank
        self._invocation: Final = invocation
        self._members: Final = invocation.call.members
        self._context: Final[i64] = invocation.call.context
        self._priority: Final = priority
        self._launch_delay: Final[i64] = delay
        self._executor: Final = ScheduleExecutor(cursor, rank._reduce_time_per_byte, rank._overlap)
        self._backend: Backend | None = _RankBackend(self)
        self._round_start: i64 = 0  # the executor's times are in picoseconds from this time

    def start_operation(self) -> None:
        """Start the launch delay or the next round."""
        now = self.scheduler.event_queue.now
        if self._invocation.start_time < 0:
            self._invocation.start_time = now
            if self._launch_delay:
                self.schedule_timer(now + self._launch_delay, MESSAGE_OVERHEAD)
                return
        self._round_start = now
        assert self._backend is not None
        if not self._executor.start_round(self._backend, 0.0):
            self._backend = None  # breaks the reference cycle
            self._invocation.finish_time = now
            self.scheduler.finish_operation(self)

    def handle_timer(self) -> None:
        self.scheduler.enqueue_ready(self)

    def post_receive(self, peer_index: i64) -> None:
        tag = self._invocation.sequence_number
        message = self._rank._matcher.post_receive(self._members[peer_index], tag, self._context, self)
        if message is not None:
            self.handle_match(message)

    def start_send(self, peer_index: i64, size: i64) -> None:
        rank, tag = self._rank, self._invocation.sequence_number
        message = Message(rank.endpoint_id, self._members[peer_index], 8 * size, tag, None, self._context)
        message.priority = self._priority
        message.is_inner_round = self._executor.cursor.is_inner_round()
        rank._send_message(message, self)

    def handle_match(self, message: Message) -> None:
        elapsed_time = self.scheduler.event_queue.now - self._round_start
        self._executor.complete_receive(float(message.sent_at - self._round_start), float(elapsed_time))

    def handle_sent(self) -> None:
        self._executor.complete_sends(1, float(self.scheduler.event_queue.now - self._round_start))

    def start_reduction(self, duration: float) -> None:
        if duration > 0.0:
            reduction_time = min(round(duration), units.MAX_TIME)
            self.schedule_timer(
                self._rank._reducer.reserve_time(self.scheduler.event_queue.now, reduction_time), REDUCTION
            )
        else:
            self.scheduler.enqueue_ready(self)

    def describe_wait(self) -> str:
        sources = self._rank._matcher.list_awaited_sources(self)
        if not sources:
            return f"the end of its {self._invocation.call.operation}"
        overflow_text = f", and {len(sources) - 1:,} more" if len(sources) > 1 else ""
        return self._rank._describe_receive(sources[0], self._invocation.sequence_number, self._context) + overflow_text


@final
class _RankBackend(Backend):
    def __init__(self, operation: _CollectiveOperation) -> None:
        self._operation: Final = operation

    def post_receive(self, message: ScheduledMessage) -> None:
        self._operation.post_receive(message.peer)

    def start_send(self, message: ScheduledMessage) -> None:
        self._operation.start_send(message.peer, message.size)

    def start_reduction(self, start_time: float, duration: float) -> None:
        self._operation.start_reduction(duration)


@mypyc_attr(allow_interpreted_subclasses=True)
class ProgramRank(CollectiveEndpoint):
    """Runs the function `program`, or a subclass's `run`, on each rank."""

    Params: ClassVar[Any] = MessageJobParams

    def run(self) -> Any:
        if self.params.program is None:
            raise MissingParameterError(
                "program must be set to a generator function, unless a subclass overrides run().", "program"
            )
        return self.params.program(self)
