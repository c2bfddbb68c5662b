"""The packet-train back end: each message crosses the link queues as a few trains. Times are in the tracer's unit."""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.traffic.collectives.cost.link_queues import Event, LinkQueues, MessageInFlight, Train
from merlinpy.traffic.collectives.cost.modelled_rank import ModelledRank
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedHost
from merlinpy.traffic.collectives.executor import ScheduleExecutor
from merlinpy.traffic.collectives.rank_cursor import ScheduledMessage, StageIndex


@final
class StreamTiming:
    """Message times of a sampled stream, used to extrapolate the times of the omitted messages."""

    def __init__(self) -> None:
        self.first_send_time = math.inf
        self.midpoint_time = 0.0  # arrival time of the last message in the first half of the sample
        self.end_time = 0.0


@final
class TrainSimulation:
    """One trial of a schedule on `hosts`. A message is split into at most `max_train_count` trains."""

    def __init__(self, tracer: RouteTracer, hosts: list[TracedHost], max_train_count: i64, seed: i64) -> None:
        self.queues: Final = LinkQueues(tracer, seed)
        self.hosts: Final = vec[TracedHost](hosts)
        self.max_train_count: Final = max_train_count
        self.ranks = vec[_TrainRank]()
        self.timings: Final[list[dict[int, StreamTiming]]] = []  # by stage, then by the id of each sampled stream
        self.train_count: i64 = 0

    def run_schedule(
        self, stages: list[StageIndex], executors: list[ScheduleExecutor], overhead: float, limit: float
    ) -> float:
        """Return the finish time of the last rank, or infinity if that is after `limit`."""
        for stage in stages:
            self.timings.append({header.stream_id: StreamTiming() for header in stage.headers if header.is_sampled})
        for rank_index, executor in enumerate(executors):
            rank = _TrainRank(executor, overhead, self, self.hosts[rank_index])
            self.ranks = append(self.ranks, rank)
            rank.start_reduction(0.0, 0.0)
        self.queues.run_until(limit)
        finish_times = [rank.finish_time for rank in self.ranks]
        self.ranks = vec[_TrainRank]()  # breaks the reference cycle between the ranks and this object
        return math.inf if min(finish_times) < 0.0 else max(finish_times)


@final
class _TrainRank(ModelledRank):
    """Transmits its messages serially. A round's sends are complete when all remaining flits fit the NIC's buffer."""

    def __init__(
        self, executor: ScheduleExecutor, overhead: float, simulation: TrainSimulation, host: TracedHost
    ) -> None:
        super().__init__(executor, overhead)
        self.simulation: Final = simulation
        self.host: Final = host
        self.uplink_free_time = 0.0
        self._queue_head: _TrainMessage | None = None
        self._queue_tail: _TrainMessage | None = None
        self._queued_flits: i64 = 0
        self._last_ready_time = 0.0
        self._incomplete_send_count: i64 = 0
        self._is_transmit_scheduled = False

    def queue_message(self, message: ScheduledMessage, ready_time: float) -> None:
        train_message = _TrainMessage(self, message, ready_time)
        if self._queue_head is None or self._queue_tail is None:
            self._queue_head = train_message
        else:
            self._queue_tail.next = train_message
        self._queue_tail = train_message
        self._queued_flits += train_message.flit_count
        self._last_ready_time = ready_time
        self._incomplete_send_count += 1

    def flush_messages(self, now: float) -> None:
        self._complete_buffered_sends(now)
        if not self._is_transmit_scheduled:
            self.transmit_trains(now)

    def transmit_trains(self, now: float) -> None:
        uplink = self.host.uplink.link
        while (message := self._queue_head) is not None:
            start_time = max(self.uplink_free_time, message.ready_time)
            if start_time > now:
                self._is_transmit_scheduled = True
                self.simulation.queues.events.push(start_time, _TransmitEvent(self))
                return
            train = message.create_next_train()
            if message.unsent_packet_count == 0:
                self._queue_head = message.next
            self._queued_flits -= train.flit_count
            self.uplink_free_time = now + float(train.flit_count) * uplink.flit_time
            train.leave_sender(uplink, now)
            self._complete_buffered_sends(now)
        self._queue_tail = None
        self._is_transmit_scheduled = False

    def _complete_buffered_sends(self, now: float) -> None:
        free_flits = self.simulation.queues.tracer.nic_buffer_flits - self._queued_flits
        send_count = self._incomplete_send_count
        if send_count and free_flits >= 0:
            self._incomplete_send_count = 0
            accept_time = self.uplink_free_time - float(free_flits) * self.host.uplink.link.flit_time
            self.executor.complete_sends(send_count, max(max(accept_time, now), self._last_ready_time))

    def start_reduction(self, start_time: float, duration: float) -> None:
        self.simulation.queues.events.push(start_time + duration, _RoundEvent(self))


@final
class _RoundEvent(Event):
    def __init__(self, rank: _TrainRank) -> None:
        self._rank: Final = rank

    def handle_event(self, now: float) -> None:
        self._rank.start_round(now)


@final
class _TransmitEvent(Event):
    def __init__(self, rank: _TrainRank) -> None:
        self._rank: Final = rank

    def handle_event(self, now: float) -> None:
        self._rank.transmit_trains(now)


@final
class _TrainMessage(MessageInFlight):
    def __init__(self, sender: _TrainRank, message: ScheduledMessage, ready_time: float) -> None:
        simulation, cursor = sender.simulation, sender.executor.cursor
        tracer, target_host = simulation.queues.tracer, simulation.hosts[message.peer]
        super().__init__(tracer.get_route(sender.host, target_host), target_host.downlink)
        self._sender: Final = sender
        self._message: Final = message
        self._round_key: Final = cursor.get_round_key()
        self._timing: Final = (
            simulation.timings[cursor.stage][message.header.stream_id] if message.header.is_sampled else None
        )
        self._tail_flits: Final = tracer.count_tail_flits(8 * message.size)
        self._arrival_time = 0.0
        self.ready_time: Final = ready_time
        self.flit_count: Final = tracer.count_flits(8 * message.size)
        self.unsent_packet_count = tracer.count_packets(8 * message.size)
        self._unsent_train_count = self._pending_train_count = min(simulation.max_train_count, self.unsent_packet_count)
        self.next: _TrainMessage | None = None

    def create_next_train(self) -> Train:
        simulation = self._sender.simulation
        packet_count = (self.unsent_packet_count + self._unsent_train_count - 1) // self._unsent_train_count
        self.unsent_packet_count -= packet_count
        self._unsent_train_count -= 1
        simulation.train_count += 1
        tail_flits = simulation.queues.tracer.packet_flits if self.unsent_packet_count else self._tail_flits
        return Train(simulation.queues, self, packet_count, tail_flits)

    def block_sender(self, until: float) -> None:
        self._sender.uplink_free_time = max(self._sender.uplink_free_time, until)

    def record_train_arrival(self, time: float) -> None:
        self._arrival_time = max(self._arrival_time, time)
        self._pending_train_count -= 1
        if self._pending_train_count:
            return
        message, timing = self._message, self._timing
        if timing is not None:
            timing.end_time = max(timing.end_time, self._arrival_time)
            if message.index == 0:
                timing.first_send_time = self.ready_time
            if message.index == message.header.message_count // 2 - 1:
                timing.midpoint_time = self._arrival_time
        receiver = self._sender.simulation.ranks[message.peer]
        receiver.receive_message(self._round_key, self.ready_time, self._arrival_time)
