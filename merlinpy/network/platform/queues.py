"""A platform's links as packet queues. A packet's source route lists the channels that it traverses.

A link has a separate channel, with its own credits, for each hop index at which routes use it. Channel dependencies
thus follow increasing hop indices and cannot deadlock.

`Request.waypoint` holds the source address. `Request.stage` holds the maximum serialization time, in picoseconds,
over the links traversed so far and the destination NIC.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.indexed_heap import IndexedHeap
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, PATH_END, PORT_BITS, PacketFifo, Request


class LinkEventSource:
    """An object with at most one pending event, at `due_time`."""

    def __init__(self, event_queue: LinkEventQueue) -> None:
        self.event_queue: Final = event_queue
        self.due_time: i64 = NEVER
        self.source_index: Final[i64] = len(event_queue.sources)
        event_queue.sources = append(event_queue.sources, self)
        event_queue.events.add_slot()

    @final
    def set_due_time(self, time: i64) -> None:
        if time == self.due_time:
            return
        self.due_time = time
        if time == NEVER:
            self.event_queue.events.discard_item(self.source_index)
        else:
            self.event_queue.events.set_key(self.source_index, float(time))

    def handle_event(self, now: i64) -> None:
        raise NotImplementedError


@final
class LinkEventQueue:
    """The event queue of all link event sources of one network."""

    def __init__(self) -> None:
        self.sources = vec[LinkEventSource]()
        self.events: Final = IndexedHeap()
        self.channels = vec[Channel]()
        self.ingress_ports = vec[Port]()  # port of each endpoint, indexed by address
        self.egresses = vec[HostEgress]()
        self.blocked_egresses: list[HostEgress] = []  # egresses that wait for credits from their NICs

    def run_until(self, until: i64) -> i64:
        """Run the events before `until`, and return the time of the next."""
        if self.blocked_egresses:
            blocked_egresses = self.blocked_egresses
            self.blocked_egresses = []
            for egress in blocked_egresses:
                egress.is_listed_blocked = False
                egress.sync_with_port()
        while self.events.size:
            source_index = self.events.peek_item()
            source = self.sources[source_index]
            if source.due_time >= until:
                return source.due_time
            source.handle_event(source.due_time)
        return NEVER

    def free_buffer(self, request: Request, now: i64) -> None:
        """Return the packet's credits to the previous hop when it leaves that hop's receive buffer."""
        if request.cursor == request.path_start:
            source = request.waypoint
            self.ingress_ports[source].return_credits(now, request.network_vn, request.flits)
        else:
            previous_step = request.cursor - 1
            channel_index = request.steps[previous_step] >> PORT_BITS
            self.channels[channel_index].schedule_credit(now, request.size_in_bits)


@final
class DelayLine(LinkEventSource):
    """Packets propagating to the next link or to their endpoint."""

    def __init__(self, event_queue: LinkEventQueue) -> None:
        super().__init__(event_queue)
        self._packets: Final = PacketFifo()

    def push_packet(self, request: Request) -> None:
        self._packets.push(request)
        if self.due_time == NEVER:
            self.set_due_time(request.time)

    def handle_event(self, now: i64) -> None:
        request = self._packets.pop()
        next_request = self._packets.head
        self.set_due_time(i64(NEVER) if next_request is None else next_request.time)
        step = request.steps[request.cursor]
        if step == PATH_END:
            self.event_queue.egresses[request.address].enqueue_packet(request, now)
        else:
            channel_index = step >> PORT_BITS
            self.event_queue.channels[channel_index].enqueue_packet(request, now)


@final
class Channel:
    """A virtual channel. Credits are in bits. Any positive balance permits sending, so no packet size blocks."""

    def __init__(self, queue: LinkQueue, credit: i64) -> None:
        self.queue: Final = queue
        self.packets: Final = PacketFifo()
        self.credit: i64 = credit
        self._credit_returns = vec[i64]([0] * 8)  # ring buffer of (arrival time, bits); its length is a power of two
        self._ring_head: i64 = 0
        self._ring_tail: i64 = 0
        self.channel_index: Final[i64] = len(queue.event_queue.channels)
        queue.event_queue.channels = append(queue.event_queue.channels, self)

    def enqueue_packet(self, request: Request, now: i64) -> None:
        queue = self.queue
        if request.is_traced:
            request.record_event("arrived", now, queue.location)
        if queue.queued_count == 0 and queue.free_time <= now and self.get_ready_time(now) == now:
            queue.transmit_packet(self, request, now)
        else:
            self.packets.push(request)
            queue.queued_count += 1
            queue.schedule_arbitration(self.get_ready_time(now))

    def get_ready_time(self, now: i64) -> i64:
        """Return `now` if the channel has credit, otherwise the time of the next credit return."""
        ring = self._credit_returns
        while self._ring_head < self._ring_tail:
            index = self._ring_head & (len(ring) - 1)
            if ring[index] > now:
                return now if self.credit > 0 else ring[index]
            self.credit += ring[index + 1]
            self._ring_head += 2
        return now if self.credit > 0 else i64(NEVER)

    def schedule_credit(self, now: i64, bits: i64) -> None:
        ring = self._credit_returns
        if self._ring_tail - self._ring_head == len(ring):
            old_ring = ring
            ring = self._credit_returns = vec[i64]([0] * (2 * len(old_ring)))
            for i in range(self._ring_head, self._ring_tail):
                ring[i & (len(ring) - 1)] = old_ring[i & (len(old_ring) - 1)]
        index = self._ring_tail & (len(ring) - 1)
        time = now + self.queue.latency
        ring[index] = time
        ring[index + 1] = bits
        self._ring_tail += 2
        if self.packets.head is not None:
            self.queue.schedule_arbitration(time)


@final
class LinkQueue(LinkEventSource):
    """Transmits one packet at a time, round robin over its channels.

    Forwarding is cut-through: a packet is delayed only by the excess of this link's serialization time over that of
    earlier links, so the total is the serialization time at the bottleneck.
    """

    def __init__(self, event_queue: LinkEventQueue, name: str, bit_time: float, latency: i64, credit: i64) -> None:
        super().__init__(event_queue)
        self.location: Final = name
        self.latency: Final = latency
        self.free_time: i64 = 0
        self.queued_count: i64 = 0
        self.sent_packet_count: i64 = 0
        self.bit_time: Final = bit_time
        self._time_remainder = 0.0  # sub-picosecond remainder, carried to the next packet
        self._busy_time: i64 = 0
        self._tail_time: i64 = 0  # earliest time at which the link can have carried all packets so far
        self._initial_credit: Final = credit
        self._delay_line: Final = DelayLine(event_queue)
        self._channels = vec[Channel]()
        self._channel_keys = vec[i64]()
        self._last_channel: i64 = 0

    def get_channel(self, key: i64) -> Channel:
        for i in range(len(self._channel_keys)):
            if self._channel_keys[i] == key:
                return self._channels[i]
        channel = Channel(self, self._initial_credit)
        self._channel_keys = append(self._channel_keys, key)
        self._channels = append(self._channels, channel)
        return channel

    def schedule_arbitration(self, time: i64) -> None:
        """Schedule arbitration for `time`, or for when the link becomes idle if that is later."""
        self.set_due_time(min(self.due_time, max(time, self.free_time)))

    def handle_event(self, now: i64) -> None:
        channels = self._channels
        next_time: i64 = NEVER
        for _attempt in range(len(channels)):
            self._last_channel = self._last_channel + 1 if self._last_channel + 1 < len(channels) else i64(0)
            channel = channels[self._last_channel]
            if channel.packets.head is not None:
                next_time = min(next_time, channel.get_ready_time(now))
                if next_time == now:
                    self.queued_count -= 1
                    self.transmit_packet(channel, channel.packets.pop(), now)
                    next_time = self.free_time if self.queued_count else i64(NEVER)
                    break
        self.set_due_time(next_time)

    def transmit_packet(self, channel: Channel, request: Request, now: i64) -> None:
        exact_duration = min(float(request.size_in_bits) * self.bit_time + self._time_remainder, 1e18)
        duration = i64(exact_duration)
        self._time_remainder = exact_duration - float(duration)
        self._busy_time += duration
        self.free_time = now + duration
        self.sent_packet_count += 1
        channel.credit -= request.size_in_bits
        self.event_queue.free_buffer(request, now)
        if request.is_traced:
            request.record_event("transmitted", now, self.location)
        request.cursor += 1
        # Earlier links have delayed the packet by `overlap_time`, which overlaps with this transmission.
        overlap_time = request.stage - request.flits * self.event_queue.ingress_ports[request.address].flit_time
        self._tail_time = max(self._tail_time, now - overlap_time) + duration
        request.tail_time = max(request.tail_time, self._tail_time) + self.latency
        request.time = now + self.latency + max(duration - request.stage, i64(0))
        request.stage = max(request.stage, duration)
        self._delay_line.push_packet(request)

    def get_busy_time(self, now: i64) -> i64:
        return self._busy_time - max(self.free_time - now, i64(0))


@final
class HostEgress(LinkEventSource):
    """The output port to a NIC. A packet holds its last link's credits until it is transmitted."""

    def __init__(self, event_queue: LinkEventQueue, port: Port, location: str) -> None:
        super().__init__(event_queue)
        self.port: Final = port
        self.is_listed_blocked = False
        self._location: Final = location

    def enqueue_packet(self, request: Request, now: i64) -> None:
        if request.is_traced:
            request.record_event("arrived", now, self._location)
        links = self.port.links
        slot = links.packets.add_request(request)
        links.accept_packet(self.port.row, slot, links.packets.get_header(slot), now, 0)
        self.sync_with_port()

    def handle_event(self, now: i64) -> None:
        if self.port.links.step_port(self.port.row):
            peer = self.port.peer
            assert peer is not None
            sent_request = peer.arrivals.tail
            assert sent_request is not None
            self.event_queue.free_buffer(sent_request, now)
        self.sync_with_port()

    def sync_with_port(self) -> None:
        self.set_due_time(self.port.due_time)
        if self.port.is_blocked and not self.is_listed_blocked:
            self.is_listed_blocked = True
            self.event_queue.blocked_egresses.append(self)
