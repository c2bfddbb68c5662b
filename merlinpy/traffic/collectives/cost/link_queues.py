"""The network of the packet-train model: each link is a FIFO queue that serves trains of back-to-back packets.

Times are in the tracer's unit.
"""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.indexed_heap import EventHeap
from merlinpy.engine.rng import Mersenne
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedLink, WeightedHop

_UNIT_VARIANCE_WIDTH: Final = 3.4641016151377544  # sqrt(12): the width of a uniform distribution of variance 1


class Event:
    def handle_event(self, now: float) -> None:
        raise NotImplementedError


@final
class LinkQueues:
    """The time at which each link becomes idle, and the pending events."""

    def __init__(self, tracer: RouteTracer, seed: i64) -> None:
        self.tracer: Final = tracer
        self.rng: Final = Mersenne(seed)
        self.has_used_rng = False
        self.events: EventHeap[Event] = EventHeap()
        self._idle_times = vec[float]()

    def reserve_link(self, link: TracedLink, ready_time: float, service_time: float) -> float:
        """Reserve `link` for `service_time`, no earlier than `ready_time`, and return the start time."""
        link_index = link.index
        while len(self._idle_times) <= link_index:
            self._idle_times = append(self._idle_times, 0.0)
        start_time = max(ready_time, self._idle_times[link_index])
        self._idle_times[link_index] = start_time + service_time
        return start_time

    def run_until(self, limit: float) -> None:
        """Handle the events up to the time `limit`, and discard the later ones."""
        events = self.events
        while (now := events.get_min_time()) <= limit and now < math.inf:
            events.pop().handle_event(now)
        self.events = EventHeap()  # breaks the reference cycle between pending events and this object


class MessageInFlight:
    """The message that a train belongs to."""

    def __init__(self, first_hop: WeightedHop | None, downlink: WeightedHop) -> None:
        self.first_hop: Final = downlink if first_hop is None else first_hop
        self.downlink: Final = downlink

    def block_sender(self, until: float) -> None:
        """Apply backpressure: the buffers on the route are full until the time `until`."""
        raise NotImplementedError

    def record_train_arrival(self, time: float) -> None:
        raise NotImplementedError


@final
class Train(Event):
    """`packet_count` packets that leave their sender back to back. The last one has `tail_flits` flits."""

    def __init__(self, queues: LinkQueues, message: MessageInFlight, packet_count: i64, tail_flits: i64) -> None:
        self._queues: Final = queues
        self._message: Final = message
        self._packet_count: Final = float(packet_count)
        self._tail_flits: Final = float(tail_flits)
        self._head_flits: Final = float(queues.tracer.packet_flits if packet_count > 1 else tail_flits)
        self.flit_count: Final = (packet_count - 1) * queues.tracer.packet_flits + tail_flits
        self._hop = message.first_hop
        self._head_time = 0.0  # arrival time of the first packet at `_hop`
        self._last_time = 0.0  # arrival time of the last packet at `_hop`
        self._tail_lag = 0.0  # delay from the first to the last flit of the last packet, set by the slowest link so far
        self._buffer_flits = 0.0  # buffer space between the sender and `_hop`
        self._rounding_offset = -1.0  # in [0, 1) once drawn; assigns the remainder packets of a split to links

    def leave_sender(self, uplink: TracedLink, now: float) -> None:
        self._head_time = now + uplink.get_delay(self._head_flits)
        self._last_time = now + (float(self.flit_count) - self._tail_flits) * uplink.flit_time
        self._last_time += uplink.get_delay(self._tail_flits)
        self._tail_lag = self._tail_flits * uplink.cut_through_flit_time
        self.handle_event(now)

    def handle_event(self, now: float) -> None:
        """Cross the hops that the train has reached by `now`, and schedule the next one."""
        message = self._message
        while self._head_time <= now:
            hop = self._hop
            self._cross_hop(hop)
            if hop is message.downlink:
                message.record_train_arrival(self._last_time + self._tail_lag)
                return
            next_hop = hop.next_hop
            self._hop = message.downlink if next_hop is None else next_hop
        self._queues.events.push(self._head_time, self)

    def _cross_hop(self, hop: WeightedHop) -> None:
        queues, packet_count = self._queues, self._packet_count
        self._buffer_flits += float(queues.tracer.router_buffer_flits)
        last_time = self._last_time
        head_delay = preceding_fraction = 0.0
        alternative_hop: WeightedHop | None = hop
        while alternative_hop is not None:
            link, fraction = alternative_hop.link, alternative_hop.fraction
            link_packet_count = (
                packet_count if fraction == 1.0 else self._draw_packet_count(preceding_fraction, fraction)
            )
            if link_packet_count > 0:
                service_time = float(self.flit_count) * link_packet_count / packet_count * link.flit_time
                start_time = queues.reserve_link(link, self._head_time, service_time)
                end_time = start_time + service_time
                departure_time = max(self._last_time, end_time - self._tail_flits * link.flit_time)
                last_time = max(last_time, departure_time + link.get_delay(self._tail_flits))
                # Concurrent trains interleave, so the first packet waits for only one packet of each other train.
                head_wait_time = (start_time - self._head_time) / packet_count
                head_delay += (head_wait_time + link.get_delay(self._head_flits)) * link_packet_count / packet_count
                self._tail_lag = max(self._tail_lag, self._tail_flits * link.cut_through_flit_time)
                self._message.block_sender(end_time - self._buffer_flits * link.flit_time)
            preceding_fraction += fraction
            alternative_hop = alternative_hop.next_alternative
        self._last_time = last_time
        self._head_time = last_time if packet_count == 1.0 else min(self._head_time + head_delay, last_time)

    def _draw_packet_count(self, preceding_fraction: float, fraction: float) -> float:
        """Draw how many packets take a link of weight `fraction`, with the binomial's mean and variance."""
        queues, packet_count = self._queues, self._packet_count
        if self._rounding_offset < 0:
            self._rounding_offset = queues.rng.next_uniform()
            queues.has_used_rng = True
        range_start = int(packet_count * preceding_fraction + self._rounding_offset)
        even_count = float(int(packet_count * (preceding_fraction + fraction) + self._rounding_offset) - range_start)
        if packet_count == 1.0 or fraction >= 1.0:
            return even_count
        noise_width = _UNIT_VARIANCE_WIDTH * math.sqrt((packet_count - 1) * fraction * (1 - fraction))
        if noise_width / 2 > packet_count * fraction:  # the count could become negative
            return even_count
        return even_count + noise_width * (queues.rng.next_uniform() - 0.5)
