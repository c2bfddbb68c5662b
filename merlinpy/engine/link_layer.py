"""Transmission with credit flow control, for the ports of routers and endpoints alike.

A port selects a packet when its timer expires: at the end of a transmission, or one flit time after a packet or a
credit wakes it. If no packet is eligible, it sleeps. It schedules no events: the effect of credits on its timer is
replayed when the port is next needed.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.credit_rings import CreditRings, make_credit
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.link_hooks import LinkReceiver, PacketSink, PortHooks
from merlinpy.engine.mailboxes import Mailboxes
from merlinpy.engine.next_event_table import NextEventTable
from merlinpy.engine.output_queues import OutputQueues
from merlinpy.engine.packet_header import HAS_REQUEST, IS_TRACED, get_vc, make_arrival_header
from merlinpy.engine.packet_table import NO_PACKET, PacketTable
from merlinpy.engine.port_table import (
    ASLEEP,
    HAS_LACKED_CREDITS,
    HAS_LACKED_SHARED_CREDITS,
    HAS_PENDING_ARRIVALS,
    HAS_POLICY,
    HAS_SINK,
    HAS_SOURCE,
    HAS_STATISTICS,
    IS_BLOCKED,
    IS_HOST,
    MIN_ROW_SIZE,
    TO_MAILBOX,
    TO_RECEIVER,
    PortTable,
    get_peer_port,
    get_target,
)
from merlinpy.engine.request import NEVER, Request

ENDPOINT_CREDIT_DELAY: Final = 1000
"""Picoseconds that an endpoint on a router takes to return a credit."""


@final
class LinkLayer:
    """All ports and packets of one process. A `row` identifies a port, and a `slot` a packet."""

    def __init__(self, queue_count: i64) -> None:
        next_events, ports, packets = NextEventTable(queue_count), PortTable(), PacketTable()
        self.ports: Final = ports
        self.packets: Final = packets
        self.queues: Final = OutputQueues(ports, packets)
        self.credits: Final = CreditRings(ports)
        self.mailboxes: Final = Mailboxes(next_events)
        self.next_events: Final = next_events
        self._sinks = vec[PacketSink]()
        self._receivers = vec[LinkReceiver]()
        self._hooks = vec[PortHooks]()  # indexed by row // MIN_ROW_SIZE
        self._sink_indexes: Final[dict[PacketSink, int]] = {}
        unused_row = self.add_row(PortHooks(0), 1)
        self.credits.create_ring(unused_row, unused_row)

    def add_row(self, hooks: PortHooks, vc_count: i64) -> i64:
        row = self.ports.add_row(vc_count)
        while len(self._hooks) <= row // MIN_ROW_SIZE:
            self._hooks = append(self._hooks, hooks)
        return row

    def _get_hooks(self, row: i64) -> PortHooks:
        index = row // MIN_ROW_SIZE
        return self._hooks[index]

    def add_receiver(self, receiver: LinkReceiver) -> i64:
        self._receivers = append(self._receivers, receiver)
        return len(self._receivers) - 1

    def add_sink(self, sink: PacketSink) -> i64:
        if sink not in self._sink_indexes:
            self._sink_indexes[sink] = len(self._sinks)
            self._sinks = append(self._sinks, sink)
        return self._sink_indexes[sink]

    def accept_packet(self, row: i64, slot: i64, header: i64, now: i64, deadline: i64) -> bool:
        """Add a packet that has space, before every other event at `now`. See `accept_only_packet`."""
        if self.ports.get_occupancy(row):
            self.run_port(row, now)
            if self.ports.get_occupancy(row):
                self.enqueue_packet(row, slot, now)
                return False
        return self.accept_only_packet(row, slot, header, now, self.replay_credits(row, now), now, deadline)

    def enqueue_packet(self, row: i64, slot: i64, now: i64) -> None:
        self.queues.add_packet(row, slot)
        self.wake_port(row, now)

    def accept_only_packet(
        self, row: i64, slot: i64, header: i64, now: i64, timer: i64, expiry_time: i64, deadline: i64
    ) -> bool:
        """Add a packet to an empty port, whose `timer` has expired if it is before `expiry_time`.

        If the packet is certain to leave before `deadline`, transmit it at once and return True. Until `deadline`, no
        other packet may join, and nothing may read the port without `count_departing_flits`.
        """
        link = self.ports.get_link(row)
        if link & HAS_STATISTICS:
            self._record_expiry(row, timer, expiry_time)
        wake_time = now + self.ports.get_flit_time(row)
        timer += (wake_time - timer) & (timer - expiry_time) >> 63  # branchless: wake_time if the timer has expired
        if timer < deadline and link & HAS_POLICY == 0 and self._consume_credits(row, slot, header, link):
            self._transmit_packet(row, slot, header, link, timer)
            return True
        self.queues.add_only_packet(row, slot, self.packets.get_flits(slot))
        self.ports.set_timer(row, timer)
        self.ports.set_due_time(row, timer)
        return False

    def wake_port(self, row: i64, now: i64) -> None:
        """Schedule a step of a non-empty port, one flit time after `now` if it is asleep."""
        timer = self.ports.get_timer(row)
        if timer == ASLEEP:
            timer = now + self.ports.get_flit_time(row)
            self.ports.set_timer(row, timer)
            self.ports.set_flag(row, IS_BLOCKED, False)
        self.ports.set_due_time(row, timer)

    def replay_credits(self, row: i64, until: i64) -> i64:
        """Apply the credits that reach an empty port before `until`, and return its timer, which the caller stores.

        Each credit wakes the port if it is asleep.
        """
        timer = self.ports.get_timer(row)
        credit_time = self.credits.get_next_time(row)
        while credit_time < until:
            if self.ports.has_flag(row, HAS_STATISTICS):
                self._record_expiry(row, timer, credit_time)
            timer += (credit_time + self.ports.get_flit_time(row) - timer) & (timer - credit_time) >> 63
            credit_time = self.credits.apply_next_credit(row)
        return timer

    def store_timer(self, row: i64, timer: i64, expiry_time: i64) -> None:
        """Store the `timer` of an empty port, or put the port to sleep if that is before `expiry_time`."""
        if self.ports.has_flag(row, HAS_STATISTICS):
            self._record_expiry(row, timer, expiry_time)
        self.ports.set_timer(row, timer if timer >= expiry_time else i64(ASLEEP))

    def _record_expiry(self, row: i64, timer: i64, time: i64) -> None:
        if ASLEEP < timer < time:
            self._get_hooks(row).record_sleep(timer, False)

    def run_port(self, row: i64, until: i64) -> None:
        """Perform every transmission that is due before `until`."""
        while self.ports.get_due_time(row) < until:
            self.step_port(row)

    def step_port(self, row: i64) -> bool:
        """Perform the step at the port's due time, and return whether it transmitted a packet."""
        now, link = self.ports.get_due_time(row), self.ports.get_link(row)
        credit_time = self.credits.get_next_time(row)
        if link & IS_BLOCKED:
            self._unblock_port(row, now, credit_time <= now)
            return False
        while credit_time <= now:
            credit_time = self.credits.apply_next_credit(row)
        slot = self._dequeue_by_policy(row, now) if link & HAS_POLICY else self._dequeue_round_robin(row, link)
        if slot == NO_PACKET:
            self._block_port(row, now, link, credit_time)
            return False
        end_time = self._transmit_packet(row, slot, self.packets.get_header(slot), link, now)
        self.ports.set_due_time(row, max(end_time, i64(self.ports.get_occupancy(row) == 0) * NEVER))
        return True

    def _block_port(self, row: i64, now: i64, link: i64, credit_time: i64) -> None:
        self.ports.set_timer(row, ASLEEP)
        self.ports.set_flag(row, IS_BLOCKED, True)
        if credit_time >= NEVER:
            self.credits.request_wakeup(row)
        retry_time = self._get_hooks(row).get_retry_time() if link & HAS_POLICY else i64(NEVER)
        self.ports.set_due_time(row, min(credit_time, retry_time))
        if link & HAS_STATISTICS:
            self._get_hooks(row).record_sleep(now, True)

    def _unblock_port(self, row: i64, now: i64, has_credit: bool) -> None:
        """Wake a blocked port for a credit, or else at once, for its policy's retry."""
        self.wake_port(row, now if has_credit else now - self.ports.get_flit_time(row))
        if has_credit and self.ports.has_flag(row, HAS_STATISTICS):
            self._get_hooks(row).record_unblock(now)

    def _dequeue_by_policy(self, row: i64, now: i64) -> i64:
        self.queues.use_channel_queues(row)
        return self._get_hooks(row).dequeue_by_policy(now)

    def _dequeue_round_robin(self, row: i64, link: i64) -> i64:
        """Dequeue from the first VC after the last one served whose head has enough credits, or return NO_PACKET."""
        slot = -self.ports.get_occupancy(row)
        if slot > 0:
            if not self._consume_credits(row, slot, self.packets.get_header(slot), link):
                self.record_credit_shortage(row, slot)
                return NO_PACKET
            self.queues.remove_only_packet(row)
            return slot
        return self._dequeue_from_channels(row)

    def _dequeue_from_channels(self, row: i64) -> i64:
        vc_count = self._get_hooks(row).vc_count if self.queues.may_scan_channels(row) else i64(0)
        vc = first_vc = self.queues.find_next_vc(row, self.ports.get_last_vc(row), vc_count)
        while not (slot := self.try_dequeue(row, vc, vc_count)):
            vc = self.queues.find_next_vc(row, vc, vc_count)
            if vc == first_vc:
                break
        return slot

    def try_dequeue(self, row: i64, vc: i64, vc_count: i64) -> i64:
        """Remove and return the head of `vc` if it has enough credits, which it consumes. Else return NO_PACKET."""
        slot = self.queues.get_head(row, vc)
        if not self._consume_credits(row, slot, self.packets.get_header(slot), self.ports.get_link(row)):
            self.record_credit_shortage(row, slot)
            return NO_PACKET
        self.queues.remove_head(row, vc, slot, vc_count)
        return slot

    def _get_pool(self, slot: i64, header: i64, link: i64) -> i64:
        network_vn, vc = self.packets.get_network_vn(slot), get_vc(header)
        return network_vn if link & IS_HOST else vc

    def _consume_credits(self, row: i64, slot: i64, header: i64, link: i64) -> bool:
        pool, flits = self._get_pool(slot, header, link), self.packets.get_flits(slot)
        if self.ports.get_credits(row, pool) < flits:
            return False
        self.ports.add_credits(row, pool, -flits)
        return True

    def record_credit_shortage(self, row: i64, slot: i64) -> None:
        header = self.packets.get_header(slot)
        is_shared = self._get_pool(slot, header, self.ports.get_link(row)) != get_vc(header)
        self.ports.set_flag(row, HAS_LACKED_CREDITS | HAS_LACKED_SHARED_CREDITS * i64(is_shared), True)

    def count_departing_flits(self, row: i64, now: i64) -> i64:
        """Return the size of the packet that has been transmitted ahead of time, and leaves at `now` or later."""
        flits = self.ports.get_last_flits(row)
        return flits * i64(now <= self.ports.get_busy_until(row) - flits * self.ports.get_flit_time(row))

    def _transmit_packet(self, row: i64, slot: i64, header: i64, link: i64, now: i64) -> i64:
        """Start a transmission at `now`, and return the time at which it ends."""
        flits = self.packets.get_flits(slot)
        end_time = now + flits * self.ports.get_flit_time(row)
        self.ports.set_timer(row, end_time)
        self.ports.set_busy_until(row, end_time)
        self.ports.set_last_packet(row, get_vc(header), flits)
        self.ports.add_sent_counts(row, 1, flits)
        delay = self.ports.get_delay(row)
        if header & HAS_REQUEST:
            self.packets.advance_tail_time(slot, end_time, delay)
        if link & HAS_STATISTICS | header & IS_TRACED:
            self._record_transmission(row, slot, now)
        self.deliver_packet(row, slot, header, link, now + delay)
        return end_time

    def _record_transmission(self, row: i64, slot: i64, now: i64) -> None:
        hooks = self._get_hooks(row)
        hooks.record_send(now, self.packets.get_size_in_bits(slot))
        if self.packets.get_header(slot) & IS_TRACED:
            self.packets.get_request(slot).record_event("transmitted", now, hooks)

    def deliver_packet(self, row: i64, slot: i64, header: i64, link: i64, time: i64) -> None:
        """Deliver a packet to the peer of `row`, where it arrives at `time`."""
        if link & HAS_SINK and time < self.next_events.next_observation_time:
            self._deliver_to_sink(row, slot, link, time)
            return
        self.packets.set_time(slot, time)
        self.packets.set_header(slot, make_arrival_header(header, get_peer_port(link)))
        if link & TO_MAILBOX:
            self.mailboxes.post_packet(get_target(link), time, slot)
        else:
            self._deliver_to_object(row, slot, link)

    def _deliver_to_object(self, row: i64, slot: i64, link: i64) -> None:
        target = get_target(link)
        if link & TO_RECEIVER:
            self._receivers[target].receive_packet(slot)
        else:
            self.ports.set_flag(row, HAS_PENDING_ARRIVALS, True)
            self._get_hooks(target).add_arrival(self.packets.take_request(slot))

    def _deliver_to_sink(self, row: i64, slot: i64, link: i64, time: i64) -> None:
        if link & HAS_PENDING_ARRIVALS:  # they go first, so that credits return in order
            self.ports.set_flag(row, HAS_PENDING_ARRIVALS, False)
            self._get_hooks(get_target(link)).drain_arrivals()
        self.consume_request(get_target(link), self.packets.take_for_sink(slot, time))

    def consume_request(self, row: i64, request: Request) -> None:
        """Pass `request` to the sink of the endpoint whose port is `row`, and return its credits."""
        self.count_delivery(row, request)
        credit_time = request.time + self.ports.get_delay(row) + ENDPOINT_CREDIT_DELAY
        self.send_credit(row, credit_time, make_credit(request.network_vn, request.flits))
        request.release_packet()
        sink_index = self.ports.get_sink_index(row)
        self._sinks[sink_index].consume_packet(request)

    def count_delivery(self, row: i64, request: Request) -> None:
        if request.address != self.ports.get_address(row):
            raise _make_misdelivery_error(request.address, self.ports.get_address(row))
        self.ports.count_delivery(row)

    def send_credit(self, row: i64, time: i64, credit: i64) -> None:
        """Send `credit` to the peer of `row`, where it arrives at `time`."""
        if not self.credits.try_write(row, time, credit):
            self._send_credit_to_busy_entry(row, time, credit)

    def _send_credit_to_busy_entry(self, row: i64, time: i64, credit: i64) -> None:
        link, peer_row = self.ports.get_link(row), self.credits.get_waiting_peer(row)
        target = get_target(link)
        if link & TO_RECEIVER and self._receivers[target].receive_credit(time, credit):
            return
        if peer_row <= 0:
            self.credits.grow_ring(self._get_hooks(row).get_peer_row(), row)
        else:
            self.credits.cancel_wakeup(row)
            if self.ports.has_flag(peer_row, IS_BLOCKED):
                self.ports.set_due_time(peer_row, min(self.ports.get_due_time(peer_row), time))
                if not self.ports.has_flag(peer_row, HAS_SOURCE):
                    queue_index = target if link & TO_MAILBOX else self._get_hooks(peer_row).queue_index
                    self.next_events.schedule_wakeup(queue_index, time)
        self.credits.try_write(row, time, credit)


def _make_misdelivery_error(address: i64, actual_address: i64) -> ConfigError:
    return ConfigError(f"routing delivered a packet for endpoint {address} to {actual_address}.")
