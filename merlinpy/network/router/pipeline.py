"""Advances one router at a time: its endpoints' sources, its crossbar's ticks and its transmissions."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine import packed_route
from merlinpy.engine.block_pool import ENTRY_SIZE, is_first_entry, rewind_cursor
from merlinpy.engine.intrinsics import count_trailing_zeros
from merlinpy.engine.mailboxes import NO_MAILBOX
from merlinpy.engine.packet_header import HAS_PACKED_ROUTE, IS_HEAD, get_input
from merlinpy.engine.port_table import TO_MAILBOX, get_target
from merlinpy.engine.request import NEVER
from merlinpy.engine.window_scheduler import QueueRunner, WindowScheduler
from merlinpy.network.router.arbiters import Arbiter
from merlinpy.network.router.crossbar import Crossbar
from merlinpy.network.router.drops import DropCounters
from merlinpy.network.router.input_queues import InputQueues
from merlinpy.network.router.router_table import (
    HAS_LONG_LINKS,
    HAS_LRU_ARBITER,
    HAS_STARVED_SOURCE,
    HAS_STATISTICS,
    IS_CUSTOMIZED,
    IS_OBSERVED,
    IS_ORDERED,
    SENDING_PORT_BITS,
    WAS_EMPTY,
    RouterTable,
)
from merlinpy.network.router.routing_base import RoutingDirectory
from merlinpy.network.router.sources import SourceScheduler
from merlinpy.network.router.tick_calendar import TickCalendar

_PREFETCH_THRESHOLD: Final = 8  # mailbox entries from which loading all of a router's ports first is faster


@final
class Pipeline(QueueRunner):
    """All routers of a process share one instance."""

    def __init__(self, scheduler: WindowScheduler, drop_counters: DropCounters) -> None:
        links, queue_count = scheduler.links, len(scheduler.event_queues)
        router, routings = RouterTable(queue_count), RoutingDirectory(queue_count)
        calendar, inputs = TickCalendar(links, router), InputQueues(links, router, routings)
        self.router: Final = router
        self.links: Final = links
        self.calendar: Final = calendar
        self.crossbar: Final = Crossbar(links, router, inputs, calendar, drop_counters)
        self._until: i64 = 0  # end of the interval that the router is simulating, in ps
        self.load_checksum: i64 = 0
        self.arbiters: Final = vec[Arbiter | None]([None] * queue_count)
        self.routings: Final = routings
        self.inputs: Final = inputs
        self.source_scheduler: Final = _SourceScheduler(router, scheduler)

    def get_last_event_time(self) -> i64:
        return self.crossbar.last_move_time

    def is_running(self) -> bool:
        return self.links.mailboxes.running_index != NO_MAILBOX

    def run_queue(self, queue_index: i64, until: i64) -> i64:
        """Process every tick of a router before `until`, and return the time of its next event."""
        if self.is_running():
            raise _make_incomplete_window_error()
        self.router.select_router(queue_index)
        self.links.mailboxes.running_index = queue_index
        self._set_until(until)
        end_cursor = self.links.mailboxes.get_end_cursor(queue_index)
        if end_cursor - rewind_cursor(end_cursor) >= _PREFETCH_THRESHOLD * ENTRY_SIZE:
            self._prefetch_window(end_cursor)
        if self.router.source_time < until:
            self._run_sources(until)
        next_time = self._poll_long_links(until) if self.router.flags & HAS_LONG_LINKS else i64(NEVER)
        self.calendar.load_mailbox(until)
        self._run_ticks()
        if self.calendar.has_packets():
            self._empty_calendar()
        self.router.last_tick = self.calendar.last_tick
        if self.router.sending_ports:
            next_time = min(next_time, self._run_outputs())
        if self.router.flags & HAS_STARVED_SOURCE:
            self._run_sources(0)
        self.router.save_router()
        self.links.mailboxes.running_index = NO_MAILBOX
        mailbox_time = max(self.links.mailboxes.earliest_time, (self.router.last_tick + 1) * self.router.period)
        return min(min(next_time, mailbox_time), self.router.source_time)

    def _set_until(self, until: i64) -> None:
        self._until = until
        flags = self.router.flags
        if flags & (IS_OBSERVED | HAS_STATISTICS | IS_CUSTOMIZED):
            self.crossbar.departure_limit = i64(0) if flags & IS_OBSERVED else until
        else:
            self.crossbar.departure_limit = max(until, self.links.next_events.next_observation_time)

    def _run_sources(self, until: i64) -> None:
        sources = self.router.get_sources(self.router.index)
        self.router.source_time = sources.run_sources(until)
        starved_flag = HAS_STARVED_SOURCE * i64(sources.is_credit_starved)
        self.router.flags = self.router.flags & ~HAS_STARVED_SOURCE | starved_flag

    def _poll_long_links(self, until: i64) -> i64:
        """Move the packets that arrive on long links before `until` to the mailbox. Return the next arrival time."""
        next_time: i64 = NEVER
        for long_link in self.router.get_parts().long_links:
            long_link.move_due_packets(until)
            next_time = min(next_time, long_link.earliest_time)
        return next_time

    def _run_ticks(self) -> None:
        while self.calendar.has_packets():
            tick = self.calendar.get_next_tick()
            if self.router.flags & IS_CUSTOMIZED:
                self._stop_at_timer()
            if tick > self.calendar.last_tick:
                return
            if not self.crossbar.open_tick(tick, self.calendar.pop_chain(tick)):
                continue
            if self.router.flags & HAS_LRU_ARBITER:
                self.crossbar.grant_and_record()
                self.crossbar.close_tick()
            else:
                self._call_arbiter()
        if self.router.flags & IS_CUSTOMIZED:
            self._stop_at_timer()

    def _stop_at_timer(self) -> None:
        """End the interval early if a subclass of the router, or of one of its parts, has set a timer."""
        event_queue = self.router.get_parts().event_queue
        if event_queue.next_time < self._until:
            self._set_until(max(event_queue.next_time, event_queue.now + 1))
            self.calendar.set_end(self._until)

    def _call_arbiter(self) -> None:
        arbiter = self.arbiters[self.router.index]
        assert arbiter is not None
        is_customized = self.router.flags & IS_CUSTOMIZED != 0
        if is_customized:
            arbiter._event_queue.now = self.crossbar.now
            self.crossbar.mark_candidates()
        arbiter.arbitrate(self.crossbar)
        if is_customized:
            self.crossbar.deny_marked_candidates()
        self.crossbar.close_tick()
        self.router.flags = self.router.flags & ~WAS_EMPTY | WAS_EMPTY * i64(self.router.head_count == 0)

    def _empty_calendar(self) -> None:
        """Return later ticks' packets to the mailbox. If order matters, admit arrivals before outputs pass them."""
        packets = self.links.packets
        while self.calendar.has_packets():
            tick = self.calendar.get_next_tick()
            slot = self.calendar.pop_chain(tick)
            while slot:
                next_slot = packets.get_next(slot)
                if packets.get_header(slot) & IS_HEAD:
                    self.calendar.add_head(slot, tick)
                elif self.router.flags & IS_ORDERED and packets.get_time(slot) < self._until:
                    self.crossbar.admit_early(slot, tick)
                else:
                    self.calendar.return_packet(slot, packets.get_time(slot))
                slot = next_slot

    def _run_outputs(self) -> i64:
        """Run the non-empty outputs to the end of the interval, and return the time of their next event."""
        next_time: i64 = NEVER
        remaining_bits = self.router.sending_ports
        sending_ports: i64 = 0
        while remaining_bits:
            port = count_trailing_zeros(remaining_bits)
            port_bit = remaining_bits & -remaining_bits
            remaining_bits -= port_bit
            while port < self.router.port_count:
                row = self.router.get_port_row(port)
                self.links.run_port(row, self._until)
                next_time = min(next_time, self.links.ports.get_due_time(row))
                sending_ports |= port_bit * i64(self.links.ports.get_occupancy(row) != 0)
                port += SENDING_PORT_BITS
        self.router.sending_ports = sending_ports
        return next_time

    def _prefetch_window(self, end_cursor: i64) -> None:
        """Prefetch a busy router. Each loop reads only what an earlier one has prefetched."""
        links, router = self.links, self.router
        has_due_sources = router.source_time < self._until
        for port in range(router.port_count):
            links.ports.prefetch_row(router.get_port_row(port))
        if has_due_sources:
            router.get_sources(router.index).prefetch_ports()
        for cursor in range(rewind_cursor(end_cursor), end_cursor, ENTRY_SIZE):
            links.packets.prefetch_packet(links.mailboxes.entries.get_value(cursor))
        if has_due_sources:
            self.load_checksum = router.get_sources(router.index).load_sources()
        for port in range(router.port_count):
            row = router.get_port_row(port)
            link = links.ports.get_link(row)
            links.credits.prefetch_rings(row)
            links.mailboxes.prefetch_end(get_target(link) * (link & TO_MAILBOX))
            links.queues.prefetch_packets(row)
            self.inputs.prefetch_packets(row)

    def prefetch_queue(self, next_index: i64, later_index: i64, last_index: i64) -> None:
        """Prefetch the ports of one router's first packet, that packet of another, and the mailbox of a third."""
        self.router.prefetch_router(last_index)
        self.links.mailboxes.prefetch_end(last_index)
        self.links.packets.prefetch_packet(self._get_first_slot(later_index))
        if slot := self._get_first_slot(next_index):
            header = self.links.packets.get_header(slot)
            self.links.ports.prefetch_row(self.router.locate_port_row(next_index, get_input(header)))
            if header & HAS_PACKED_ROUTE:
                output = packed_route.get_next_port(self.links.packets.get_packed_route(slot))
                self.links.ports.prefetch_row(self.router.locate_port_row(next_index, output))

    def _get_first_slot(self, index: i64) -> i64:
        end_cursor = self.links.mailboxes.get_end_cursor(index)
        return self.links.mailboxes.entries.get_value(rewind_cursor(end_cursor)) * i64(not is_first_entry(end_cursor))


def _make_incomplete_window_error() -> RuntimeError:
    return RuntimeError("the run cannot continue, because an exception has interrupted a router")


@final
class _SourceScheduler(SourceScheduler):
    def __init__(self, router: RouterTable, scheduler: WindowScheduler) -> None:
        self._router: Final = router
        self._next_events: Final = scheduler.next_events

    def schedule_sources(self, index: i64, time: i64) -> None:
        self._router.schedule_sources(index, time)
        self._next_events.schedule_wakeup(index, time)
