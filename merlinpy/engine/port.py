"""One end of a link, as an object: its wiring, its hooks, and its row of the port table by attribute name."""

from typing import Final, NamedTuple, final

from mypy_extensions import i32, i64

from merlinpy.engine.credit_rings import make_credit
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler
from merlinpy.engine.link_hooks import LinkReceiver, PacketSink, PortHooks
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_table import NO_PACKET
from merlinpy.engine.port_table import (
    HAS_POLICY,
    HAS_SINK,
    HAS_SOURCE,
    HAS_STATISTICS,
    IS_BLOCKED,
    IS_FAILED,
    IS_HOST,
    TO_MAILBOX,
    TO_RECEIVER,
    UNUSED_ROW,
    get_first_slot,
    get_last_slot,
)
from merlinpy.engine.request import NEVER, PacketFifo, Request
from merlinpy.engine.statistics import PortStatistics

_NO_ARRIVALS: Final = PacketFifo()


class OutputQueue(NamedTuple):
    """The packets of one VC that wait to leave a port."""

    vc: int
    flits: int
    head: Request


class OutputPolicy:
    """Replaces the round-robin choice among a port's virtual channels."""

    def dequeue_packet(self, port: Port, now: i64) -> Request | None:
        """Dequeue the packet that `port` transmits at `now`, or return None if none is eligible."""
        raise NotImplementedError

    def get_retry_time(self) -> i64:
        """Return the time at which to retry after `dequeue_packet` returned None, even if no credit arrives."""
        return NEVER


@final
class Port(PortHooks):
    """A port that only mirrors another, such as an Ethernet port, gets its row when an attribute is first set."""

    def __init__(self, links: LinkLayer, queue_index: i64, number: i64) -> None:
        super().__init__(queue_index)
        self.links: Final = links
        self.row: i64 = UNUSED_ROW
        self.next_arrival: i64 = NEVER  # of `arrivals`, which holds the packets for an endpoint
        self.arrivals = _NO_ARRIVALS
        self.order: i64 = 0  # order value of the timer in the event queue
        self.on_arrival: Handler | None = None
        self.on_departure: Handler | None = None
        self.credit_delay: i64 = 0
        self.is_endpoint = False  # the port sends from an endpoint to a router
        self.link_index: i32 = -1  # index in the `LinkTable` of the results
        self.number: Final = number
        self.peer: Port | None = None
        self.policy: OutputPolicy | None = None
        self.peer_capacity: i64 = 0  # flits in each credit pool
        self._busy_offset: i64 = 0  # busy-time correction for flits sent at earlier bandwidths, in ps

    def allocate_row(self, vc_count: i64) -> None:
        self.row = self.links.add_row(self, vc_count)
        self.vc_count = vc_count

    def _get_own_row(self) -> i64:
        if self.row == UNUSED_ROW:
            self.allocate_row(1)
        return self.row

    def connect(self, peer: Port, flit_time: i64, delay: i64, credit_delay: i64) -> None:
        self.peer = peer
        self.flit_time = flit_time
        self.delay = delay
        self.credit_delay = credit_delay

    def open_channels(self) -> None:
        """Fill each credit pool to `peer_capacity`. Both ends of the link must have their rows."""
        self.links.credits.create_ring(self.row, self.get_peer_row())
        for pool in range(self.vc_count):
            self.links.ports.add_credits(self.row, pool, self.peer_capacity)

    def send_to_endpoint(self) -> None:
        self.links.ports.set_target(self.row, 0, self.get_peer_row(), self._get_peer().number)

    def send_to_mailbox(self) -> None:
        self.links.ports.set_target(self.row, TO_MAILBOX, self._get_peer().queue_index, self._get_peer().number)

    def send_to_receiver(self, receiver: LinkReceiver) -> None:
        self.links.ports.set_target(self.row, TO_RECEIVER, self.links.add_receiver(receiver), self._get_peer().number)

    def set_policy(self, policy: OutputPolicy) -> None:
        self.policy = policy
        self._set_flag(HAS_POLICY, True)

    def set_statistics(self, statistics: PortStatistics) -> None:
        self.statistics = statistics
        self._set_flag(HAS_STATISTICS, True)

    def set_address(self, address: i64) -> None:
        """Set the address of this port's endpoint, which each packet that it receives must have."""
        self.links.ports.set_sink(self.row, address, 0)

    def set_sink(self, sink: PacketSink | None) -> None:
        """Make the router pass this endpoint's packets to `sink`, if they arrive before the next observation time."""
        router_port = self._get_peer()
        router_port._set_flag(HAS_SINK, sink is not None and router_port.policy is None)
        if sink is not None:
            self.links.ports.set_sink(self.row, self.links.ports.get_address(self.row), self.links.add_sink(sink))

    def change_flit_time(self, flit_time: i64) -> None:
        """Change the bandwidth during the run. The port's deferred state must have been flushed."""
        self._busy_offset += self.sent_flits * (self.flit_time - flit_time)
        self.flit_time = flit_time
        self.links.ports.set_last_packet(self.row, self.last_vc, 0)

    def has_flag(self, flag: i64) -> bool:
        return self.links.ports.has_flag(self.row, flag)

    def _set_flag(self, flag: i64, is_set: bool) -> None:
        self.links.ports.set_flag(self._get_own_row(), flag, is_set)

    @property
    def is_host(self) -> bool:
        return self.has_flag(IS_HOST)

    @is_host.setter
    def is_host(self, is_host: bool) -> None:
        self._set_flag(IS_HOST, is_host)

    @property
    def is_failed(self) -> bool:
        return self.has_flag(IS_FAILED)

    @is_failed.setter
    def is_failed(self, is_failed: bool) -> None:
        self._set_flag(IS_FAILED, is_failed)

    @property
    def is_blocked(self) -> bool:
        return self.has_flag(IS_BLOCKED)

    @is_blocked.setter
    def is_blocked(self, is_blocked: bool) -> None:
        self._set_flag(IS_BLOCKED, is_blocked)

    @property
    def flit_time(self) -> i64:
        return self.links.ports.get_flit_time(self.row)

    @flit_time.setter
    def flit_time(self, flit_time: i64) -> None:
        self.links.ports.set_flit_time(self._get_own_row(), flit_time)

    @property
    def delay(self) -> i64:
        return self.links.ports.get_delay(self.row)

    @delay.setter
    def delay(self, delay: i64) -> None:
        self.links.ports.set_delay(self._get_own_row(), delay)

    @property
    def capacity(self) -> i64:
        return self.links.ports.get_capacity(self.row)

    @capacity.setter
    def capacity(self, flits: i64) -> None:
        self.links.ports.set_capacity(self._get_own_row(), flits)

    @property
    def queued_flits(self) -> i64:
        return self.links.ports.get_queued_flits(self.row)

    @queued_flits.setter
    def queued_flits(self, flits: i64) -> None:
        self.links.ports.set_queued_flits(self._get_own_row(), flits)

    @property
    def busy_until(self) -> i64:
        return self.links.ports.get_busy_until(self.row)

    @busy_until.setter
    def busy_until(self, time: i64) -> None:
        self.links.ports.set_busy_until(self._get_own_row(), time)

    @property
    def sent_packets(self) -> i64:
        return self.links.ports.get_sent_packets(self.row)

    @sent_packets.setter
    def sent_packets(self, packet_count: i64) -> None:
        self.links.ports.add_sent_counts(self._get_own_row(), packet_count - self.sent_packets, 0)

    @property
    def sent_flits(self) -> i64:
        return self.links.ports.get_sent_flits(self.row)

    @sent_flits.setter
    def sent_flits(self, flits: i64) -> None:
        self.links.ports.add_sent_counts(self._get_own_row(), 0, flits - self.sent_flits)

    @property
    def has_source(self) -> bool:
        return self.has_flag(HAS_SOURCE)

    @property
    def due_time(self) -> i64:
        return self.links.ports.get_due_time(self.row)

    @property
    def last_vc(self) -> i64:
        return self.links.ports.get_last_vc(self.row)

    def _get_peer(self) -> Port:
        assert self.peer is not None
        return self.peer

    def get_peer_row(self) -> i64:
        return self._get_peer().row

    def get_busy_time(self, now: i64) -> i64:
        """Picoseconds spent transmitting before `now`."""
        return self.sent_flits * self.flit_time + self._busy_offset - max(self.busy_until - now, i64(0))

    def has_space(self, vc: i64, flits: i64) -> bool:
        return self.links.queues.has_space(self.row, vc, flits)

    def get_pool(self, request: Request) -> i64:
        """Return the credit pool that `request` needs in order to leave."""
        return request.network_vn if self.is_host else request.vc

    def has_credits(self, request: Request) -> bool:
        return self.links.ports.get_credits(self.row, self.get_pool(request)) >= request.flits

    def count_eventual_credits(self, pool: i64) -> i64:
        """Count the credits of `pool` that are available or in flight."""
        return self.links.credits.count_credits_before(self.row, pool, NEVER)

    def return_credits(self, now: i64, pool: i64, flits: i64) -> None:
        """Return credits to the peer for `flits` that left this port's input buffer `pool` at `now`."""
        if not 0 <= pool < self.vc_count:
            raise _make_pool_error(pool)
        self.links.send_credit(self.row, now + self.credit_delay, make_credit(pool, flits))

    def run(self, until: i64) -> None:
        self.links.run_port(self.row, until)

    def flush_deferred_state(self, until: i64) -> None:
        """Make the statistics exact up to `until`."""
        links, row = self.links, self.row
        links.run_port(row, until)
        if self.peer is not None and links.ports.get_occupancy(row) == 0:
            links.store_timer(row, links.replay_credits(row, until), until)
        if self.statistics is not None:
            self.statistics.apply_arrivals(until - 1)

    def close_statistics(self, now: i64) -> None:
        if self.statistics is not None:
            self.statistics.apply_arrivals(now)
            self.statistics.end_idle(now)

    def dequeue_by_policy(self, now: i64) -> i64:
        assert self.policy is not None
        request = self.policy.dequeue_packet(self, now)
        return i64(NO_PACKET) if request is None else i64(request.slot)

    def get_retry_time(self) -> i64:
        assert self.policy is not None
        return self.policy.get_retry_time()

    def add_arrival(self, request: Request) -> None:
        if self.next_arrival == NEVER:
            if self.arrivals is _NO_ARRIVALS:
                self.arrivals = PacketFifo()
            self.next_arrival = request.time
            self.links.next_events.schedule_wakeup(self.queue_index, request.time)
        self.arrivals.push(request)

    def pop_arrival(self) -> Request:
        request = self.arrivals.pop()
        next_packet = self.arrivals.head
        self.next_arrival = i64(NEVER) if next_packet is None else next_packet.time
        return request

    def drain_arrivals(self) -> None:
        while self.next_arrival != NEVER:
            self.links.consume_request(self.row, self.pop_arrival())

    def list_queues(self) -> list[OutputQueue]:
        """Return the non-empty output queues."""
        links, row = self.links, self.row
        return [
            OutputQueue(vc, links.queues.get_flits(row, vc), links.packets.get_request(links.queues.get_head(row, vc)))
            for vc in self._list_queued_vcs()
        ]

    def _list_queued_vcs(self) -> list[int]:
        if self.links.ports.get_occupancy(self.row) == 0:
            return []
        self.links.queues.use_channel_queues(self.row)
        return [vc for vc in range(self.vc_count) if self.links.ports.get_output_queue(self.row, vc)]

    def list_packets(self) -> list[Request]:
        """Return the queued packets."""
        requests: list[Request] = []
        for vc in self._list_queued_vcs():
            queue = self.links.ports.get_output_queue(self.row, vc)
            requests += self.links.packets.list_requests(get_first_slot(queue), get_last_slot(queue))
        return requests

    def remove_packets(self) -> list[int]:
        """Empty the output queues, and return the slots of their packets."""
        links, row = self.links, self.row
        slots: list[int] = []
        for vc in self._list_queued_vcs():
            while slot := links.queues.get_head(row, vc):
                links.queues.remove_head(row, vc, slot, self.vc_count)
                slots.append(slot)
        links.ports.set_due_time(row, NEVER)
        self.is_blocked = False
        return slots


def _make_pool_error(pool: i64) -> ConfigError:
    return ConfigError(f"a packet's network_vn was changed to {pool} while it was in the network.")
