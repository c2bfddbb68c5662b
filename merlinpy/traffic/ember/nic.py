"""The NIC model: sends one message at a time, matches arrivals to receive buffers, and serves RDMA gets."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.handler import Handler
from merlinpy.engine.request import Request
from merlinpy.network.nics.interface import Interface
from merlinpy.traffic.ember.costs import NS, EmberCosts
from merlinpy.traffic.ember.dma import DmaLimiter
from merlinpy.traffic.ember.events import EventHandler, TimerPool
from merlinpy.traffic.ember.mpi_request import ACK, DATA, NULL_REQUEST, RDMA_GET, MpiRequest, RequestQueue
from merlinpy.traffic.ember.statistics import NicStatistics

_RECEIVE_CLOCK_PERIOD: Final = NS  # Firefly's receive engine processes one packet of a sender per 1 GHz cycle

# Event codes that `Nic.handle_event` receives.
_SEND_READY: Final = 0
_GET_READY: Final = 1
_TRANSMIT_DELAY_END: Final = 2
_NO_BUFFER: Final = 3

# Event codes that `Core.handle_event` receives.
ARRIVED: Final = 0
BUFFER_REQUESTED: Final = 1
ACK_SENT: Final = 2


@final
class ReceiveBuffers(EventHandler):
    """The receive buffers that one core has posted. A post is an event only while a message waits for a buffer."""

    def __init__(self, nic: Nic, core: EventHandler, timer_pool: TimerPool) -> None:
        self.core: Final = core
        self._nic: Final = nic
        self._timer_pool: Final = timer_pool
        self._free_count: i64 = 0
        self._post_times = vec[i64]()  # arrival times of posted buffers at the NIC, from `_head` to `_tail`
        self._head: i64 = 0
        self._tail: i64 = 0
        self._waiting: Final = RequestQueue()
        self._has_waiting = False

    def post_buffer(self, time: i64) -> None:
        if self._has_waiting:
            self._timer_pool.schedule_event(time, self, 0, NULL_REQUEST)
        else:
            self._collect_posted()
            if self._tail == len(self._post_times):
                self._post_times = append(self._post_times[self._head :] if self._head else self._post_times, time)
                self._tail -= self._head
                self._head = 0
            self._post_times[self._tail] = time
            self._tail += 1

    def take_buffer(self) -> bool:
        self._collect_posted()
        if self._free_count == 0:
            return False
        self._free_count -= 1
        return True

    def wait_for_buffer(self, request: MpiRequest) -> None:
        """Queue `request` until the core posts its next receive buffer, as SST does."""
        self._collect_posted()
        self._waiting.push(request)
        self._has_waiting = request.has_waited_for_buffer = True
        for index in range(self._head, self._tail):
            self.post_buffer(self._post_times[index])
        self._head = self._tail = 0

    def handle_event(self, event: i64, request: MpiRequest) -> None:
        if self._has_waiting:
            self._has_waiting = self._waiting.count > 1
            self._nic.assign_buffer(self._waiting.pop(), 0)
        else:
            self._free_count += 1

    def _collect_posted(self) -> None:
        while self._head < self._tail and self._post_times[self._head] <= self._timer_pool.event_queue.now:
            self._head += 1
            self._free_count += 1
        if self._head == self._tail:
            self._head = self._tail = 0


@final
class Nic(EventHandler):
    def __init__(
        self, link: Interface, timer_pool: TimerPool, costs: EmberCosts, core_count: i64, on_space: Handler
    ) -> None:
        self.id: i64 = -1
        self.buffers = vec[ReceiveBuffers]()  # receive buffers by core index
        self.statistics: NicStatistics | None = None
        self.waits_for_tail = False  # whether a packet counts as received with its last bit instead of its first
        self._link: Final = link
        self._on_space: Final = on_space
        self._timer_pool: Final = timer_pool
        self._event_queue: Final = timer_pool.event_queue
        self._costs: Final = costs
        self._core_count: Final = core_count
        self._current: MpiRequest | None = None
        self._is_started = False  # whether the transmit delay of `_current` has elapsed
        self._is_blocked = False
        self._idle_since: i64 = 0
        self._sent_packet_count: i64 = 0
        self._send_queue: Final = RequestQueue()
        self._get_queue: Final = RequestQueue()
        self._has_sends = False  # `_has_sends` and `_has_gets` avoid a cache miss on an empty queue
        self._has_gets = False
        self._dma: Final = DmaLimiter(costs.dma_bandwidth, costs.dma_contention) if costs.dma_bandwidth else None
        self._is_packet_read = False  # whether the DMA read of the next packet of `_current` has been charged
        self._write_end_time: i64 = 0  # when the last DMA write ends, in ps

    def submit_request(self, request: MpiRequest, time: i64) -> None:
        """Send the current phase of `request`, which reaches the NIC at `time`."""
        request.creation_time = time
        if request.protocol_phase == RDMA_GET:
            self._timer_pool.schedule_event(time, self, _GET_READY, request)
        else:  # including the transmit delay here avoids a second event on an idle NIC
            self._timer_pool.schedule_event(time + self._costs.transmit_delay, self, _SEND_READY, request)

    def handle_event(self, event: i64, request: MpiRequest) -> None:
        if event == _SEND_READY:
            if self._current is not None:
                self._send_queue.push(request)
                self._has_sends = True
            elif self._idle_since > request.creation_time:
                self._start_transmit_delay(request)
            else:
                self._start_message(request)
        elif event == _TRANSMIT_DELAY_END:
            self._start_message(request)
        elif event == _GET_READY:
            self._queue_get(request)
        else:
            self._get_buffers(request.target_rank).wait_for_buffer(request)
            self._notify_core(request.target_rank, self._event_queue.now, BUFFER_REQUESTED, NULL_REQUEST)

    def _start_transmit_delay(self, request: MpiRequest) -> None:
        self._current = request
        end_time = self._idle_since + self._costs.transmit_delay
        self._timer_pool.schedule_event(end_time, self, _TRANSMIT_DELAY_END, request)

    def _start_message(self, request: MpiRequest) -> None:
        self._current = request
        self._is_started = True
        self._resume_sending()

    def _queue_get(self, request: MpiRequest) -> None:
        """Queue an RDMA get behind only those packets that are already in the send queue of its virtual network."""
        request.send_position = self._sent_packet_count
        current_request = self._current
        if current_request is not None and self._is_started and current_request.vn == request.vn:
            request.send_position += min(self._count_packets(current_request.unsent_bits), self._costs.send_window)
        self._get_queue.push(request)
        self._has_gets = True
        self._resume_sending()

    def _resume_sending(self) -> None:
        if (not self._is_blocked or self._costs.vn_count > 1) and self._send_ready_packets():
            self._link.set_notify_on_send(self._on_space)

    def handle_space(self) -> bool:
        if self.statistics is not None:
            self.statistics.record_space(self._event_queue.now)
        return self._send_ready_packets()

    def _send_ready_packets(self) -> bool:
        """Send packets until none is ready. Return True if one is blocked by a full output buffer."""
        self._is_blocked = True
        blocked_vn: i64 = -1  # the virtual network on which an RDMA get is blocked
        while True:
            current_request = self._current
            get_request = self._get_queue.head if self._has_gets and blocked_vn < 0 else None
            if get_request is not None and get_request.send_position <= self._sent_packet_count:
                if self._send_packet(get_request):
                    self._get_queue.pop()
                    self._has_gets = self._get_queue.count > 0
                else:
                    blocked_vn = get_request.vn
            elif current_request is not None and self._is_started and current_request.vn != blocked_vn:
                if self._dma is not None and not self._read_packet(self._dma, current_request):
                    continue
                if not self._send_packet(current_request):
                    return True
                self._is_packet_read = False
                self._sent_packet_count += 1
                if current_request.unsent_bits == 0:
                    self._finish_message(current_request)
            else:
                self._is_blocked = blocked_vn >= 0
                return self._is_blocked

    def _read_packet(self, dma: DmaLimiter, request: MpiRequest) -> bool:
        """Charge the DMA read of the next packet once. Return False if it suspends `request` until the read ends."""
        if not self._is_packet_read:
            self._is_packet_read = True
            now = self._event_queue.now
            end_time = dma.transfer_bits(now, min(request.unsent_bits, self._costs.packet_bits), True)
            if end_time > now:
                self._is_started = False
                self._timer_pool.schedule_event(end_time, self, _TRANSMIT_DELAY_END, request)
        return self._is_started

    def _send_packet(self, request: MpiRequest) -> bool:
        payload_bits = min(request.unsent_bits, self._costs.packet_bits)
        packet = Request(
            request.target_rank // self._core_count, self.id, payload_bits + self._costs.overhead_bits, request
        )
        packet.created = request.creation_time
        if not self._link.send(packet, request.vn):
            return False
        request.unsent_bits -= payload_bits
        if self.statistics is not None:
            self.statistics.record_send(self._event_queue.now, payload_bits + self._costs.overhead_bits)
        return True

    def _finish_message(self, request: MpiRequest) -> None:
        self._current = None
        self._is_started = False
        self._idle_since = self._event_queue.now
        if self._has_sends:
            self._has_sends = self._send_queue.count > 1
            self._start_transmit_delay(self._send_queue.pop())
        if request.protocol_phase == ACK:
            self._notify_core(request.dest, self._event_queue.now, ACK_SENT, NULL_REQUEST)

    def receive_packet(self, packet: Request) -> None:
        request: MpiRequest = packet.payload
        costs, now = self._costs, self._event_queue.now
        arrival_time = self._link.get_tail_time(packet) if self.waits_for_tail else now
        if self.statistics is not None:
            self.statistics.record_receive(packet.size_in_bits, request.protocol_phase != RDMA_GET)
        if request.protocol_phase == RDMA_GET:
            request.begin_phase(DATA, request.dest, request.size)
            request.vn = costs.select_data_vn(request.size)
            self.submit_request(request, arrival_time + costs.host_read_delay)
            return
        if self._dma is not None:
            write_time = max(arrival_time, self._write_end_time)
            arrival_time = self._dma.transfer_bits(write_time, packet.size_in_bits - costs.overhead_bits, False)
            self._write_end_time = arrival_time
        is_first_packet = request.arrived_bits == 0
        request.arrived_bits += packet.size_in_bits - costs.overhead_bits
        request.arrival_time = max(request.arrival_time, arrival_time)
        if not is_first_packet:
            self._deliver_if_complete(request)
        elif request.protocol_phase == DATA:
            self.assign_buffer(request, 0)
        elif request.protocol_phase == ACK or self._get_buffers(request.target_rank).take_buffer():
            self.assign_buffer(request, costs.buffer_match_delay)
        else:
            self._timer_pool.schedule_event(now + costs.buffer_match_delay, self, _NO_BUFFER, request)

    def assign_buffer(self, request: MpiRequest, delay: i64) -> None:
        """Assign a receive buffer to `request` after `delay` ps.

        The first packet blocks the remaining packets until then. The NIC then processes one packet per cycle.
        """
        request.buffer_ready_time = self._event_queue.now + delay
        if request.protocol_phase != DATA and request.bits > self._costs.packet_bits:
            blocked_count = self._count_packets(request.bits) - 1
            request.buffer_ready_time += (blocked_count - 1) * _RECEIVE_CLOCK_PERIOD
        self._deliver_if_complete(request)

    def _deliver_if_complete(self, request: MpiRequest) -> None:
        if request.arrived_bits == request.bits and request.buffer_ready_time >= 0:
            delivery_time = max(request.buffer_ready_time, request.arrival_time)
            self._notify_core(request.target_rank, delivery_time, ARRIVED, request)

    def _notify_core(self, rank: i64, time: i64, event: i64, request: MpiRequest) -> None:
        self._timer_pool.schedule_event(time + self._costs.bus_latency, self._get_buffers(rank).core, event, request)

    def _get_buffers(self, rank: i64) -> ReceiveBuffers:
        return self.buffers[rank - self.id * self._core_count]

    def _count_packets(self, message_bits: i64) -> i64:
        return (message_bits + self._costs.packet_bits - 1) // self._costs.packet_bits
