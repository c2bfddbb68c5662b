"""An endpoint that runs a program of sends, receives and computation."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler
from merlinpy.traffic.critical_path import CriticalPath, HostCost
from merlinpy.traffic.messages.arguments import parse_bytes, parse_picoseconds, parse_tag
from merlinpy.traffic.messages.endpoint import MessageEndpoint
from merlinpy.traffic.messages.matching import ANY, Matcher
from merlinpy.traffic.messages.message import Message
from merlinpy.traffic.messages.operations import (
    COMPUTE,
    MESSAGE_OVERHEAD,
    ComputeOperation,
    GeneratorTask,
    Operation,
    OperationScheduler,
    Program,
    SerialResource,
)
from merlinpy.traffic.messages.params import RankParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_REPORTED_WAITS: Final = 3


class MessageTransport:
    """Carries a rank's messages without packets. It calls `handle_message_sent` and `handle_message_arrival`."""

    def transmit_message(self, message: Message) -> None:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Rank(MessageEndpoint):
    """Override `run` with a generator. Each call below starts an operation and returns it; `yield` waits for it.

    `after` is an operation of this rank, or a list of them, that must be done first.
    """

    Params: ClassVar[Any] = RankParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._scheduler: Final = OperationScheduler(self._event_queue, context.component_id, _IdleHandler(self))
        self._matcher: Final = Matcher()
        self._processor: Final = SerialResource(COMPUTE)
        self._send_resource: Final = SerialResource(MESSAGE_OVERHEAD)
        self._receive_resource: Final = SerialResource(MESSAGE_OVERHEAD)
        self._overhead: Final[i64] = self.params.message_overhead
        self._transport: MessageTransport | None = None  # set at the flow level

    def run(self) -> Any:
        """Return the rank's generator. The rank finishes when it and all operations it started are complete."""

    @property
    def rank(self) -> int:
        return self.endpoint_id

    @property
    def ranks(self) -> int:
        """The number of ranks in the job."""
        return self.num_peers

    @final
    def send(self, dest: Any, size: Any, tag: Any = 0, data: Any = None, after: Any = None) -> Operation:
        """Send `size` ("4kB", or a number of bytes) to `dest`. Completes when the NIC accepts the last packet."""
        message = Message(self.endpoint_id, self._validate_rank(dest), 8 * parse_bytes(size), parse_tag(tag), data)
        return self._post_send(message, after)

    @final
    def recv(self, src: Any = None, tag: Any = None, after: Any = None) -> Operation:
        """Receive a message, which becomes the result. None for `src` or `tag` is a wildcard."""
        source_rank = i64(ANY) if src is None else self._validate_rank(src)
        return self._post_receive(source_rank, i64(ANY) if tag is None else parse_tag(tag), 0, after)

    @final
    def compute(self, time: Any, after: Any = None) -> Operation:
        """Occupy the rank's single processor for `time`. Communication overlaps with it."""
        operation = ComputeOperation(self._scheduler, self._processor, parse_picoseconds(time))
        return self._scheduler.add_operation(operation, after)

    @final
    def sleep(self, time: Any, after: Any = None) -> Operation:
        """Wait for `time` without occupying the processor."""
        operation = ComputeOperation(self._scheduler, SerialResource(COMPUTE), parse_picoseconds(time))
        return self._scheduler.add_operation(operation, after)

    @final
    def start(self, program: Any, after: Any = None) -> Operation:
        """Run the generator `program` concurrently. The result is its return value."""
        if not isinstance(program, Generator):
            raise ConfigError(f"start takes a generator, such as start(work(rank)), not {program!r}.")
        return self._start_task(program, f"the end of {getattr(program, '__name__', 'a generator')}()", after)

    @final
    def _post_send(self, message: Message, after: Any = None) -> Operation:
        return self._scheduler.add_operation(_SendOperation(self, message), after)

    @final
    def _post_receive(self, src: i64, tag: i64, context: i64, after: Any = None) -> Operation:
        return self._scheduler.add_operation(_ReceiveOperation(self, src, tag, context), after)

    @final
    def _start_task(self, program: Program, label: str, after: Any = None) -> Operation:
        return self._scheduler.add_operation(GeneratorTask(self._scheduler, program, label), after)

    @final
    def _validate_rank(self, rank: Any) -> i64:
        if not (isinstance(rank, int) and 0 <= rank < int(self.num_peers)) and rank not in range(self.ranks):
            raise ConfigError(f"there is no rank {rank!r}: the job's ranks are 0 to {self.ranks - 1}.")
        return i64(int(rank))

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self.keep_running()

    def setup(self) -> None:
        self.after(0, self._start_program)

    @final
    def _start_program(self) -> None:
        self._start_task(self._run_program(), "the end of its program")

    def _run_program(self) -> Program:
        program = self.run()
        if isinstance(program, Generator):
            yield from program
        elif program is not None and not isinstance(program, Operation | list):
            raise ConfigError(f"a rank's program must be a generator, with `yield` to wait, and gave {program!r}.")

    @final
    def _send_message(self, message: Message, operation: Operation) -> None:
        """Send `message` after the overhead, and call `operation.handle_sent` when the NIC has accepted it."""
        message.operation = operation
        if self._overhead:
            send_time = self._send_resource.reserve_time(self._event_queue.now, self._overhead)
            _DepartureOperation(self, message).schedule_timer(send_time, MESSAGE_OVERHEAD)
        else:
            self._depart_message(message)

    @final
    def _depart_message(self, message: Message) -> None:
        message.host_times = self._scheduler.host_times
        message.sent_at = self._event_queue.now
        if message.dest == self.endpoint_id:
            operation: Operation = message.operation
            message.operation = None
            operation.handle_sent()
            self.handle_message_arrival(message)
        elif self._transport is None:
            self.transmit_message(message, message.dest)
        else:
            self._transport.transmit_message(message)

    def handle_message_sent(self, message: Message) -> None:
        operation: Operation = message.operation
        message.operation = None
        self._scheduler.set_critical_path(message.host_times)
        operation.handle_sent()
        self._scheduler.run_ready()

    def handle_message_arrival(self, message: Message) -> None:
        self._scheduler.set_critical_path(message.host_times)
        if self._overhead:
            match_time = self._receive_resource.reserve_time(self._event_queue.now, self._overhead)
            _ArrivalOperation(self, message).schedule_timer(match_time, MESSAGE_OVERHEAD)
        else:
            self._match_message(message)
        self._scheduler.run_ready()

    @final
    def _match_message(self, message: Message) -> None:
        receive_operation: Operation | None = self._matcher.match_message(message)
        if receive_operation is not None:
            receive_operation.handle_match(message)

    def get_critical_path(self) -> CriticalPath:
        host_costs = (HostCost.COMPUTE, HostCost.REDUCTION, HostCost.MESSAGE_OVERHEAD)
        return CriticalPath.create(self._scheduler.path_end_time, host_costs, self._scheduler.host_times)

    def _describe_context(self, context: i64, tag: i64) -> str:
        """Describe a receive's `context` and `tag` for a stall report."""
        return "with any tag" if tag == ANY else f"with tag {tag}"

    @final
    def _describe_receive(self, src: i64, tag: i64, context: i64, is_done: bool = False) -> str:
        source_text = "any rank" if src == ANY else f"rank {src}"
        suffix = ", of which packets are missing" if not is_done and self.has_incomplete_message(src) else ""
        return f"a message from {source_text} {self._describe_context(context, tag)}{suffix}"

    def waiting_for(self) -> str:
        pending_operations = self._scheduler.list_pending()
        root_operations = [
            operation for operation in pending_operations if operation.dependency_count == 0
        ] or pending_operations[::-1]
        if not root_operations:
            return ""
        overflow_text = (
            f", and {len(root_operations) - _MAX_REPORTED_WAITS:,} more"
            if len(root_operations) > _MAX_REPORTED_WAITS
            else ""
        )
        descriptions = [operation.describe_wait() for operation in root_operations[:_MAX_REPORTED_WAITS]]
        wait_text = f"(rank {self.rank}) waits for {', and '.join(descriptions)}{overflow_text}"
        if root_operations[0].dependency_count:
            wait_text += ", which depend on each other"
        send_operations = [operation for operation in pending_operations if isinstance(operation, _SendOperation)]
        if blocked_sends := [send_operation for send_operation in send_operations if send_operation.dependency_count]:
            wait_text += f"; that holds back {blocked_sends[0].describe_wait()}"
        unexpected_text = self._describe_unexpected()
        return f"{wait_text}; it has {unexpected_text}" if unexpected_text else wait_text

    @final
    def _describe_unexpected(self) -> str:
        messages = self._matcher.list_unexpected()
        if not messages:
            return ""
        oldest_message = messages[0]
        origin_text = (
            f"from rank {oldest_message.src} {self._describe_context(oldest_message.context, oldest_message.tag)}"
        )
        return f"{len(messages):,} message(s) that no receive has taken, the first {origin_text}"

    def finish(self) -> None:
        if not self._scheduler.list_pending() and (unexpected_text := self._describe_unexpected()):
            topic = ("unreceived", self.nic.job().key)
            self._context.run_context.add_note(f"Rank {self.rank} ({self.name}) ended with {unexpected_text}.", topic)


@final
class _IdleHandler(Handler):
    def __init__(self, owner: Rank) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner.allow_end()
        return True


@final
class _SendOperation(Operation):
    def __init__(self, owner: Rank, message: Message) -> None:
        super().__init__(owner._scheduler)
        self._owner: Final = owner
        self._message: Final = message

    def start_operation(self) -> None:
        self._owner._send_message(self._message, self)

    def describe_wait(self) -> str:
        return f"its send of {units.format_size(int(self._message.bits))} to rank {self._message.dest}"


@final
class _ReceiveOperation(Operation):
    def __init__(self, owner: Rank, src: i64, tag: i64, context: i64) -> None:
        super().__init__(owner._scheduler)
        self._owner: Final = owner
        self._src: Final = src
        self._tag: Final = tag
        self._context: Final = context

    def start_operation(self) -> None:
        self.result = self._owner._matcher.post_receive(self._src, self._tag, self._context, self)
        if self.result is not None:
            self.scheduler.finish_operation(self)

    def describe_wait(self) -> str:
        return self._owner._describe_receive(self._src, self._tag, self._context, self.done)


@final
class _DepartureOperation(Operation):
    """Delays a message until the send overhead has elapsed."""

    def __init__(self, owner: Rank, message: Message) -> None:
        super().__init__(owner._scheduler)
        self._owner: Final = owner
        self._message: Final = message

    def handle_timer(self) -> None:
        self._owner._depart_message(self._message)


@final
class _ArrivalOperation(Operation):
    """Delays matching of a message until the receive overhead has elapsed."""

    def __init__(self, owner: Rank, message: Message) -> None:
        super().__init__(owner._scheduler)
        self._owner: Final = owner
        self._message: Final = message

    def handle_timer(self) -> None:
        self._owner._match_message(self._message)
