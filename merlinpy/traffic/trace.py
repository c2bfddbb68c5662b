"""An endpoint that replays a trace of timed messages."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.event_queue import Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import Request
from merlinpy.traffic.accumulator import JobAccumulator, create_zeros, merge_maxima, merge_sums
from merlinpy.traffic.histogram import Histogram
from merlinpy.traffic.packetizer import Packetizer
from merlinpy.traffic.params import TraceParams
from merlinpy.traffic.placement import JobPlacement
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@final
class TraceState(JobAccumulator):
    """A job's messages and their delivery state. See `MessageColumns` for the columns."""

    def __init__(self, job_key: object, messages: Any) -> None:
        super().__init__(job_key)
        self.sender_offsets: Final = vec[i64](memoryview(messages.sender_offsets))
        self.time: Final = vec[i64](memoryview(messages.time))
        self.dst: Final = vec[i64](memoryview(messages.dst))
        self.bits: Final = vec[i64](memoryview(messages.bits))
        self.flow: Final = vec[i64](memoryview(messages.flow))
        self.arrived_bits: Final = create_zeros(len(self.time))
        self.tail_times: Final = create_zeros(len(self.time))  # latest arrival of the last bit of a packet
        self.lost_bits: Final[dict[int, int]] = {}  # dropped bits by message index
        self.pending_counts: Final = create_zeros(len(self.sender_offsets) - 1)  # outstanding messages, by destination
        self.flow_ids: Final[list[str]] = messages.flow_ids
        flow_count = len(self.flow_ids)
        self.flow_message_counts: Final = create_zeros(flow_count)
        self.flow_completed_counts: Final = create_zeros(flow_count)  # fully delivered messages, by flow
        self.flow_packet_counts: Final = create_zeros(flow_count)
        self.flow_bits: Final = create_zeros(flow_count)
        self.flow_finish_times: Final = create_zeros(flow_count)
        self.flow_delay_sums: Final = [0] * flow_count  # sum over packets, in ps; may exceed 64 bits
        self.latencies: Final = Histogram()  # message latencies, in ps
        self.finish_time: i64 = 0
        self.lost_messages = 0  # messages with at least one dropped packet
        for message_index in range(len(self.time)):
            self.pending_counts[self.dst[message_index]] += 1
            self.flow_message_counts[self.flow[message_index]] += 1

    def record_packet(self, message: i64, bits: i64, tail_time: i64) -> None:
        flow_index = self.flow[message]
        self.flow_packet_counts[flow_index] += 1
        self.flow_bits[flow_index] += bits
        self.flow_delay_sums[flow_index] += int(tail_time - self.time[message])
        self.arrived_bits[message] += bits
        self.tail_times[message] = max(self.tail_times[message], tail_time)

    def record_completion(self, message: i64, now: i64) -> None:
        flow_index = self.flow[message]
        self.latencies.add(now - self.time[message])
        self.flow_completed_counts[flow_index] += 1
        self.flow_finish_times[flow_index] = max(self.flow_finish_times[flow_index], now)
        self.finish_time = max(self.finish_time, now)

    def is_incomplete(self, flow: i64) -> bool:
        return self.flow_completed_counts[flow] < self.flow_message_counts[flow]

    def record_loss(self, message: i64, bits: i64) -> None:
        if message not in self.lost_bits:
            self.lost_messages += 1
        self.lost_bits[message] = self.lost_bits.get(message, 0) + int(bits)

    def export_state(self) -> Any:
        columns = [self.flow_packet_counts, self.flow_bits, self.flow_completed_counts, self.flow_finish_times]
        scalars = (self.lost_messages, self.finish_time)
        return self.latencies.export_state(), scalars, list(self.flow_delay_sums), [list(column) for column in columns]

    def merge_state(self, state: Any) -> None:
        latency_state, (lost_message_count, finish_time), delay_sums, columns = state
        packet_counts, flow_bits, completed_counts, finish_times = columns
        self.latencies.merge_state(*latency_state)
        self.lost_messages += lost_message_count
        self.finish_time = max(self.finish_time, finish_time)
        for flow_index, delay_sum in enumerate(delay_sums):
            self.flow_delay_sums[flow_index] += delay_sum
        merge_sums(self.flow_packet_counts, packet_counts)
        merge_sums(self.flow_bits, flow_bits)
        merge_sums(self.flow_completed_counts, completed_counts)
        merge_maxima(self.flow_finish_times, finish_times)


@mypyc_attr(allow_interpreted_subclasses=True)
class Trace(Source):
    """Sends its messages in time order as back-to-back packets. Ends when all are delivered or dropped."""

    Params: ClassVar[Any] = TraceParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.trace_state: TraceState | None = None
        self._packetizer: Final = Packetizer(self.nic, self.params.packet_size)
        self._next_message: i64 = 0  # index of the next message to send
        self._end_message: i64 = 0
        self.nic.set_notify_on_loss(self._handle_loss)

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        state: TraceState = self._context.run_context.get_shared((TraceState, self.nic.job()), self._load_trace)
        self.trace_state = state
        self._next_message = state.sender_offsets[self.endpoint_id]
        self._end_message = state.sender_offsets[self.endpoint_id + 1]
        maximum_bits: i64 = 0
        targets: set[int] = set()
        for message_index in range(self._next_message, self._end_message):
            maximum_bits = max(maximum_bits, state.bits[message_index])
            targets.add(int(state.dst[message_index]))
        self.nic.check_traffic(min(maximum_bits, self._packetizer.packet_bits), sorted(targets))
        if state.pending_counts[self.endpoint_id]:
            self.keep_running()

    @final
    def _load_trace(self) -> TraceState:
        from merlinpy.traffic.trace_file import read_trace

        run_context, params = self._context.run_context, self.params
        placement = JobPlacement.from_job(run_context, self.nic.job(), self.num_peers)
        messages = read_trace(params.file, placement, params.time_unit, params.speedup)
        for note in messages.notes:
            run_context.add_note(note)
        run_context.expected_end = max(run_context.expected_end, int(messages.time.max()))
        return TraceState(self.nic.job().key, messages)

    def setup(self) -> None:
        if self.trace_state is not None and self._next_message < self._end_message:
            self._send_timer.set(self.trace_state.time[self._next_message])

    def completed(self, src: i64, size_in_bits: i64, due: i64) -> None:
        """Called at the destination when a message has fully arrived."""

    def _send_due(self) -> bool:
        state = self.trace_state
        assert state is not None
        while self._next_message < self._end_message:
            message_index = self._next_message
            if state.time[message_index] > self._event_queue.now:
                self._send_timer.set(state.time[message_index])
                break
            dest, message_bits, due_time = (
                state.dst[message_index],
                state.bits[message_index],
                state.time[message_index],
            )
            if not self._packetizer.send(dest, self.endpoint_id, message_bits, int(message_index), due_time):
                return True
            self._next_message += 1
        return False

    def received(self, request: Request) -> None:
        state = self.trace_state
        assert state is not None
        message_index: i64 = request.payload
        state.record_packet(message_index, request.size_in_bits, self.nic.get_tail_time(request))
        if state.arrived_bits[message_index] < state.bits[message_index]:
            self._check_lost_message(state, message_index)
        elif state.tail_times[message_index] > self._event_queue.now:
            handler = _CompletionHandler(self, message_index, request.src)
            Timer(self._event_queue, handler, self._context.component_id).set(state.tail_times[message_index])
        else:
            self._complete_message(message_index, request.src)

    @final
    def _complete_message(self, message_index: i64, source: i64) -> None:
        state = self.trace_state
        assert state is not None
        state.record_completion(message_index, self._event_queue.now)
        self.completed(source, state.bits[message_index], state.time[message_index])
        self._retire_message(state)

    @final
    def _handle_loss(self, request: Request) -> None:
        state = self.trace_state
        assert state is not None
        message_index: i64 = request.payload
        state.record_loss(message_index, request.size_in_bits)
        self._check_lost_message(state, message_index)

    @final
    def _check_lost_message(self, state: TraceState, message: i64) -> None:
        """Stop waiting for an incomplete `message` if all its missing packets were dropped."""
        if state.lost_messages and state.arrived_bits[message] + state.lost_bits.get(message, 0) >= state.bits[message]:
            self._retire_message(state)

    @final
    def _retire_message(self, state: TraceState) -> None:
        state.pending_counts[self.endpoint_id] -= 1
        if state.pending_counts[self.endpoint_id] == 0:
            self.allow_end()

    def waiting_for(self) -> str:
        pending_count = 0 if self.trace_state is None else int(self.trace_state.pending_counts[self.endpoint_id])
        return f"waits for {pending_count} message(s) of the trace" if pending_count else ""

    def finish(self) -> None:
        state = self.trace_state
        if self.endpoint_id == 0 and state is not None:
            latencies = state.latencies
            summary = f"Trace: {int(latencies.count):,} of {len(state.time):,} messages delivered"
            if latencies.count:
                mean_text = units.format_mean_time(latencies.get_total(), latencies.count)
                summary += f" by {units.format_time(int(state.finish_time))}; latency {mean_text} on average, "
                summary += f"{units.format_time(int(latencies.maximum))} at most"
            if state.lost_messages:
                summary += f"; {state.lost_messages:,} lost in whole or in part"
            self.print(summary)


@final
class _CompletionHandler(Handler):
    def __init__(self, owner: Trace, message: i64, source: i64) -> None:
        self._owner: Final = owner
        self._message: Final = message
        self._source: Final = source

    def invoke_callback(self, value: i64) -> bool:
        self._owner._complete_message(self._message, self._source)
        return True
