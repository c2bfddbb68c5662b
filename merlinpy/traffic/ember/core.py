"""One rank's processor core, with the eager and rendezvous protocols of its MPI library.

The library has no progress thread: it processes arrivals only within an MPI call. A core's local `time` runs ahead of
the event queue as costs are added. Before it polls for arrivals, the core yields and is resumed at its local time.
"""

from collections.abc import Callable, Generator, Iterator
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.sparse_counter import SparseCounter
from merlinpy.traffic.critical_path import CriticalPath, HostCost
from merlinpy.traffic.ember.costs import NS, EmberCosts
from merlinpy.traffic.ember.events import EventHandler, TimerPool
from merlinpy.traffic.ember.mpi_request import (
    ACK,
    ACK_BODY_SIZE,
    ANY,
    DATA,
    EAGER,
    ENVELOPE_SIZE,
    LOCAL,
    NULL_REQUEST,
    RDMA_GET,
    READY_TO_SEND,
    HostTimes,
    MpiRequest,
    RequestQueue,
)
from merlinpy.traffic.ember.nic import ARRIVED, BUFFER_REQUESTED, Nic, ReceiveBuffers
from merlinpy.traffic.ember.statistics import CoreStatistics

type Steps = Generator[None, None, Any]

_LOOPBACK_LATENCY: Final = 2 * NS
_LOCAL_ACK: Final = 3  # core events, in addition to those defined in nic.py
_RESUME: Final = 4

# The points at which `complete_awaited` can pause.
_NOT_PAUSED: Final = 0
_WAITING: Final = 1
_RETURNING: Final = 2
_FINAL_POLL: Final = 3


@final
class Core(EventHandler):
    def __init__(
        self, rank: i64, nic: Nic, timer_pool: TimerPool, costs: EmberCosts, node_cores: dict[int, Core]
    ) -> None:
        self.rank: Final = rank
        self.costs: Final = costs
        self.time: i64 = 0
        self.motif_index: i64 = 0
        self.is_finished = False
        self.statistics: CoreStatistics | None = None
        self._nic: Final = nic
        self._timer_pool: Final = timer_pool
        self._event_queue: Final = timer_pool.event_queue
        self._node_cores: Final = node_cores  # the node's cores by rank, this one included
        self._first_node_rank: i64 = 0  # the bounds of the node's ranks avoid most lookups in `_node_cores`
        self._last_node_rank: i64 = 0
        self._program: Iterator[None] = iter(())
        self._on_finish: Callable[[], None] | None = None
        self._paused_call: Iterator[None] | None = None
        self._is_blocked = False
        self._has_pending_events = False
        self._pause_state: i64 = _NOT_PAUSED
        self._awaited = vec[MpiRequest]()
        self._awaited_count: i64 = 0
        self.awaits_any = False  # whether the wait ends with the first completed request, as in MPI_Waitany
        self.completed_index: i64 = 0  # index of that request among the awaited

        self._posted: Final = RequestQueue()
        self._unexpected: Final = RequestQueue()
        self._arrivals: Final = RequestQueue()  # messages that the progress engine has not matched yet
        self._acknowledged: Final = RequestQueue()  # sends with an unprocessed acknowledgement
        self._fetched: Final = RequestQueue()  # rendezvous messages whose data has arrived
        self._reply_count: i64 = 0  # total length of `_acknowledged` and `_fetched`

        # MPI's non-overtaking rule: messages from one rank are matched in the order sent.
        self._sent_counts: Final = SparseCounter()
        self._received_counts: Final = SparseCounter()
        self._out_of_order: dict[tuple[int, int], MpiRequest] | None = None  # by source and sequence number

        # The components of `time` on the critical path, in ps. The remainder is time spent in the MPI library.
        self._compute_time: i64 = 0
        self._pin_time: i64 = 0
        self._nic_time: i64 = 0
        self._network_time: i64 = 0

        self._posted_buffer_count: i64 = 0
        self._requested_buffer_count: i64 = 0
        self._extra_buffer_count: i64 = 0  # posted at the NIC's request, before any matching receive
        self._local_arrival_count: i64 = 0  # loopback messages, whose receives post no buffer
        self.buffers: Final = ReceiveBuffers(nic, self, timer_pool)

    def start_program(self, program: Iterator[None], on_finish: Callable[[], None]) -> None:
        self._first_node_rank = min(self._node_cores)
        self._last_node_rank = max(self._node_cores)
        self._program = program
        self._on_finish = on_finish
        self._timer_pool.schedule_event(0, self, _RESUME, NULL_REQUEST)

    def handle_event(self, event: i64, request: MpiRequest) -> None:
        if event == _RESUME:
            self._resume_program()
            return
        if event == ARRIVED:
            self._record_arrival(request)
        elif event == BUFFER_REQUESTED:
            self._requested_buffer_count += 1
        elif event == _LOCAL_ACK:
            self._acknowledged.push(request)
            self._reply_count += 1
        self._has_pending_events = True
        if self._is_blocked:
            self._is_blocked = False
            if self.is_ahead():
                self._timer_pool.schedule_event(self.time, self, _RESUME, NULL_REQUEST)
            else:
                self._extend_critical_path(request)
                self._resume_program()

    def _extend_critical_path(self, request: MpiRequest) -> None:
        """Adopt the critical path of `request`, or extend this core's path if `request` waited for a buffer."""
        now = self._event_queue.now
        if request is NULL_REQUEST or request.has_waited_for_buffer:
            self._network_time += now - self.time
        else:
            self._compute_time, self._pin_time, self._nic_time, library_time = request.host_times
            self._network_time = now - self._compute_time - self._pin_time - self._nic_time - library_time

    def _get_host_times(self, nic_latency: i64) -> HostTimes:
        library_time = self.time - self._compute_time - self._pin_time - self._nic_time - self._network_time
        return self._compute_time, self._pin_time, self._nic_time + nic_latency, library_time

    def get_critical_path(self) -> CriticalPath:
        costs = HostCost.COMPUTE, HostCost.PAGE_PINNING, HostCost.NIC_LATENCY, HostCost.MPI_LIBRARY
        return CriticalPath.create(self.time, costs, self._get_host_times(0))

    def _record_arrival(self, request: MpiRequest) -> None:
        phase = request.protocol_phase
        if phase == ACK:
            self._acknowledged.push(request)
            self._reply_count += 1
        elif phase == DATA:
            self._fetched.push(request)
            self._reply_count += 1
        elif phase == LOCAL:
            self._local_arrival_count += 1
            self._queue_arrival(request)
        else:
            self._posted_buffer_count -= 1
            if self._out_of_order is None and request.sequence_number == self._received_counts.get_count(request.src):
                self._received_counts.fetch_and_increment(request.src)
                self._queue_arrival(request)
            else:
                self._reorder_arrival(request)

    def _reorder_arrival(self, request: MpiRequest) -> None:
        buffered_messages, src = self._out_of_order or {}, request.src
        buffered_messages[src, request.sequence_number] = request
        while (next_message := buffered_messages.pop((src, self._received_counts.get_count(src)), None)) is not None:
            self._received_counts.fetch_and_increment(src)
            self._queue_arrival(next_message)
        self._out_of_order = buffered_messages or None

    def _queue_arrival(self, message: MpiRequest) -> None:
        self._arrivals.push(message)
        if self.statistics is not None:
            self.statistics.arrivals.add(self._arrivals.count)

    def _resume_program(self) -> None:
        self.time = self._event_queue.now
        if self._resume_wait() and self._advance_program():
            self.mark_finished()
        elif not self._is_blocked:
            self._timer_pool.schedule_event(self.time, self, _RESUME, NULL_REQUEST)

    def mark_finished(self) -> None:
        """Stop keeping the run from ending. A background motif calls this and continues to run."""
        self.is_finished = True
        if self._on_finish is not None:
            self._on_finish()

    def _advance_program(self) -> bool:
        """Run the program until its next yield, and return whether the program has ended."""
        if self._paused_call is not None:
            if next(self._paused_call, self) is not self:
                return False
            self._paused_call = None
        return next(self._program, self) is self

    def run_call(self, call: Steps) -> Steps:
        """Run the MPI generator `call`, which the core resumes directly, bypassing the motif's interpreted frames."""
        if next(call, self) is not self:
            self._paused_call = call
            yield

    def compute_for(self, duration: i64) -> None:
        self.time += duration
        self._compute_time += duration

    def _pin_buffer(self, buffer_size: i64) -> None:
        duration = self.costs.get_pin_time(buffer_size)
        self.time += duration
        self._pin_time += duration

    def is_ahead(self) -> bool:
        return self.time > self._event_queue.now

    # An MPI call is an optional `start_send` or `start_receive`, followed by `add_awaited` and `complete_awaited`.

    def post_initial_buffers(self) -> None:
        for _buffer in range(self.costs.initial_buffer_count):
            self._post_buffer()

    def start_send(self, dest: i64, size: i64, tag: i64, context: i64, eager_vn: i64) -> MpiRequest:
        costs = self.costs
        send_request = MpiRequest(self.rank, dest, size, tag, context)
        self.time += costs.send_setup.get_time(size)
        if self._first_node_rank <= dest <= self._last_node_rank and dest in self._node_cores:
            send_request.protocol_phase = LOCAL
            self._send_loopback(dest, ARRIVED, send_request)
            return send_request
        send_request.sequence_number = self._sent_counts.fetch_and_increment(dest)
        self.time += costs.copy_out.get_time(ENVELOPE_SIZE)
        if size > costs.eager_limit:
            self._pin_buffer(size)
            self._transmit_phase(send_request, READY_TO_SEND, dest, ENVELOPE_SIZE, costs.rendezvous_vn)
        else:
            self.time += costs.copy_out.get_time(size)
            self._transmit_phase(send_request, EAGER, dest, ENVELOPE_SIZE + size, eager_vn)
            send_request.is_complete = True
            send_request.completion_cost = costs.send_completion.get_time(size)
        return send_request

    def start_receive(self, src: i64, size: i64, tag: i64, context: i64) -> MpiRequest:
        costs = self.costs
        receive_request = MpiRequest(src, self.rank, size, tag, context)
        receive_request.is_receive = True
        if self._posted_buffer_count < costs.max_buffer_count:
            if self._extra_buffer_count:
                self._extra_buffer_count -= 1
            elif self._local_arrival_count:
                self._local_arrival_count -= 1
            else:
                self._post_buffer()
        if self.statistics is not None:
            self.statistics.posted.add(self._posted.count)
        self.time += costs.receive_post.get_time(size)
        if size > costs.eager_limit:
            self._pin_buffer(size)
        message = self._unexpected.pop_match(receive_request)
        self.time += self._unexpected.comparison_count * costs.match_comparison
        if message is None:
            self._posted.push(receive_request)
        else:
            self._accept_message(message, receive_request)
        return receive_request

    def cancel_receive(self, receive_request: MpiRequest) -> None:
        self._posted.discard_request(receive_request)

    def add_awaited(self, request: MpiRequest) -> None:
        if self._awaited_count == len(self._awaited):
            self._awaited = append(self._awaited, request)
        self._awaited[self._awaited_count] = request
        self._awaited_count += 1

    def complete_awaited(self) -> bool:
        """Wait for the awaited requests, then poll once for arrivals.

        Return False if the core must pause: the program then yields, and is resumed when the wait is complete.
        """
        while self._retire_completed():
            if self._must_pause():
                self._pause_state = _WAITING
                return False
            self._make_progress()
        if self.is_ahead():
            self._pause_state = _RETURNING
            return False
        return self._poll_before_return()

    def _poll_before_return(self) -> bool:
        if self._arrivals.count:
            if self._must_pause():
                self._pause_state = _FINAL_POLL
                return False
            self._make_progress()
        return True

    def _resume_wait(self) -> bool:
        """Continue `complete_awaited` from its pause point, and return whether the wait is complete."""
        pause_state = self._pause_state
        self._pause_state = _NOT_PAUSED
        if pause_state == _RETURNING:
            return self._poll_before_return()
        if pause_state != _NOT_PAUSED:
            self._make_progress()
        return pause_state != _WAITING or self.complete_awaited()

    def _retire_completed(self) -> bool:
        """Remove the completed requests from the awaited list and charge their costs. Return whether any remain."""
        pending_count: i64 = 0
        for index in range(self._awaited_count):
            request = self._awaited[index]
            if request.is_complete:
                self.time += request.completion_cost
                if request.is_receive and request.size > self.costs.eager_limit:
                    self._pin_buffer(request.size)
                if self.awaits_any:
                    self.awaits_any = False
                    self.completed_index = index
                    pending_count = 0
                    break
            else:
                self._awaited[pending_count] = request
                pending_count += 1
        self._awaited_count = pending_count
        return pending_count > 0

    def _must_pause(self) -> bool:
        """Return whether the core must yield before polling. Mark the core as blocked if no events are pending."""
        if self._has_pending_events:
            return self.is_ahead()
        if self._requested_buffer_count and self._posted_buffer_count == 0 and self._posted.count:
            # Exceed maxUnexpectedMsg, which would otherwise block the awaited message indefinitely.
            self._post_extra_buffer()
        self._is_blocked = True
        return True

    def _make_progress(self) -> None:
        """Run the progress engine once: complete one rendezvous receive, or else match all arrivals."""
        costs = self.costs
        self._has_pending_events = False
        while self._requested_buffer_count and self._extra_buffer_count < costs.max_extra_buffer_count:
            self._post_extra_buffer()
        while self._reply_count and self._acknowledged.count:
            self._reply_count -= 1
            send_request = self._acknowledged.pop()
            send_request.is_complete = True
            if send_request.protocol_phase != LOCAL:
                send_request.completion_cost = costs.send_completion.get_time(send_request.size)
        if self._reply_count:
            self._reply_count -= 1
            message = self._fetched.pop()
            receive_request = message.matched_receive
            assert receive_request is not None
            self.time += costs.send_ack
            receive_request.is_complete = True
            receive_request.completion_cost = costs.receive_completion.get_time(receive_request.size)
            self._transmit_phase(message, ACK, message.src, ACK_BODY_SIZE, costs.ack_vn)
        else:
            while self._arrivals.count:
                self._match_message(self._arrivals.pop())

    def _match_message(self, message: MpiRequest) -> None:
        receive_request = self._posted.pop_match(message)
        self.time += self._posted.comparison_count * self.costs.match_comparison
        if receive_request is None:
            self._unexpected.push(message)
        else:
            self._accept_message(message, receive_request)

    def _accept_message(self, message: MpiRequest, receive_request: MpiRequest) -> None:
        if message.size > receive_request.size:
            raise _make_truncation_error(message, receive_request)
        receive_request.src = message.src
        receive_request.tag = message.tag
        receive_request.received_size = message.size
        receive_request.payload = message.payload
        costs = self.costs
        self.time += costs.receive_setup.get_time(message.size)
        if message.protocol_phase == READY_TO_SEND:
            message.matched_receive = receive_request
            self._transmit_phase(message, RDMA_GET, message.src, 0, costs.get_vn)
            return
        self.time += costs.copy_in.get_time(message.size)
        receive_request.is_complete = True
        if message.protocol_phase == LOCAL:
            self._send_loopback(message.src, _LOCAL_ACK, message)
        else:
            receive_request.completion_cost = costs.receive_completion.get_time(message.size)

    def _transmit_phase(self, request: MpiRequest, phase: i64, target_rank: i64, body_size: i64, vn: i64) -> None:
        request.begin_phase(phase, target_rank, body_size)
        request.vn = vn
        costs = self.costs
        target_delay = costs.host_read_delay if phase == RDMA_GET else costs.buffer_match_delay
        request.host_times = self._get_host_times(2 * costs.bus_latency + costs.transmit_delay + target_delay)
        self._nic.submit_request(request, self.time + costs.bus_latency)

    def _send_loopback(self, rank: i64, event: i64, request: MpiRequest) -> None:
        request.host_times = self._get_host_times(_LOOPBACK_LATENCY)
        self._timer_pool.schedule_event(self.time + _LOOPBACK_LATENCY, self._node_cores[rank], event, request)

    def _post_extra_buffer(self) -> None:
        self._requested_buffer_count -= 1
        self._extra_buffer_count += 1
        self._post_buffer()

    def _post_buffer(self) -> None:
        self._posted_buffer_count += 1
        self.buffers.post_buffer(self.time + self.costs.bus_latency)

    def describe_wait(self) -> str:
        awaited_request = self._awaited[0] if self._awaited_count else NULL_REQUEST
        if awaited_request.is_receive:
            source_text = "any rank" if awaited_request.src == ANY else f"rank {awaited_request.src}"
            description = f"a message of {awaited_request.size:,} B from {source_text}"
        else:
            description = f"rank {awaited_request.dest} to receive its message of {awaited_request.size:,} B"
        if (head_message := self._unexpected.head) is not None:
            description += (
                f"; no receive has taken {self._unexpected.count:,} message(s), the first from rank {head_message.src}"
            )
        return description


def _make_truncation_error(message: MpiRequest, receive: MpiRequest) -> ConfigError:
    return ConfigError(
        f"rank {receive.dest} receives at most {receive.size:,} B, and rank {message.src} sent {message.size:,} B."
    )
