"""The transfer of packets from the input queues of the running router to its output ports."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.credit_rings import make_credit
from merlinpy.engine.intrinsics import divide
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packet_header import (
    IS_CANDIDATE,
    IS_HEAD,
    IS_TRACED,
    get_input,
    get_input_key,
    get_input_vc,
    get_output,
    get_vc,
    replace_output,
    replace_vc,
)
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.router.drops import ROUTED_TO_FAILED_LINK, DropCounters
from merlinpy.network.router.input_queues import NOT_HEAD, InputQueues
from merlinpy.network.router.ranked_list import MIN_RANK, RankedList
from merlinpy.network.router.router_table import (
    COUNTS_STALLS,
    HAS_FAILED_PORTS,
    HAS_LRU_ARBITER,
    IS_ORDERED,
    IS_UNLIMITED,
    OBSERVES_MOVES,
    OFFERS_BLOCKED,
    RouterTable,
)
from merlinpy.network.router.tick_calendar import NEXT_RUN, TickCalendar


@final
class Crossbar:
    """A tick consists of `open_tick`, the arbiter's grants, and `close_tick`. All routers share one instance.

    A head that cannot move goes back to the calendar, at the first tick at which it might. Other ticks do not run.
    """

    def __init__(
        self, links: LinkLayer, router: RouterTable, inputs: InputQueues, calendar: TickCalendar, drops: DropCounters
    ) -> None:
        self.router: Final = router
        self.ports: Final = links.ports
        self.packets: Final = links.packets
        self._links: Final = links
        self._inputs: Final = inputs
        self._calendar: Final = calendar
        self.tick: i64 = 0
        self.now: i64 = 0  # time of `tick`
        self.departure_limit: i64 = 0  # a packet is not transmitted ahead of time to this time or later
        self.last_move_time: i64 = 0
        self.ready: Final = RankedList()  # the candidates of this tick
        self._winners: Final = RankedList()  # granted packets whose moves must be in the order of their inputs
        self._marks_candidates = False  # a user's arbiter runs, and may offer a packet twice or never
        self._drop_counters: Final = drops

    def reserve_candidates(self, queue_count: i64) -> None:
        self.ready.reserve_entries(queue_count)
        self._winners.reserve_entries(queue_count)

    def open_tick(self, tick: i64, slot: i64) -> bool:
        """Admit the arrivals in the chain at `slot`, and list the candidates. Return whether the tick is still open.

        For LRU arbitration, also rank the candidates, or grant the only one.
        """
        self.tick = tick
        self.now = tick * self.router.period
        while slot:
            next_slot, header = self.packets.get_next(slot), self.packets.get_header(slot)
            if header & IS_HEAD == 0:
                header = self._inputs.admit_packet(slot, header, tick)
            if header != NOT_HEAD:
                free_tick = self._get_free_tick(header)
                if free_tick > tick:
                    self._calendar.add_head(slot, free_tick)
                elif self.router.flags & HAS_LRU_ARBITER == 0:
                    self.ready.add_slot(slot)
                elif next_slot | self.ready.count or not self._has_output_space(slot, header):
                    self.ready.add_ranked_slot(slot, self._rank_by_last_grant(header))
                else:
                    self.router.timestamp += 1
                    self._record_grant(header, self.router.timestamp)
                    self._occupy_ports(slot, header)
                    self._move_packet(slot, header)
                    return False
            slot = next_slot
        return True

    def admit_early(self, slot: i64, tick: i64) -> None:
        """Admit an arrival whose `tick` is in the next window."""
        if self._inputs.admit_packet(slot, self.packets.get_header(slot), tick) != NOT_HEAD:
            self._calendar.add_head(slot, tick)

    def _get_free_tick(self, header: i64) -> i64:
        """Return the first tick at which the ports of a head allow it to be a candidate."""
        input_tick = self.ports.get_input_free_tick(self.router.get_port_row(get_input(header)))
        if self.router.flags & OFFERS_BLOCKED:
            return input_tick
        return max(input_tick, self.ports.get_output_free_tick(self.router.get_port_row(get_output(header))))

    def _has_output_space(self, slot: i64, header: i64) -> bool:
        row, flits = self.router.get_port_row(get_output(header)), self.packets.get_flits(slot)
        if self.ports.get_queued_flits(row) + flits <= self.ports.get_capacity(row):
            return True
        return self._recheck_output_space(slot, header, row)

    def _recheck_output_space(self, slot: i64, header: i64, row: i64) -> bool:
        if self.ports.get_capacity(row) == 0:
            raise self._inputs.make_port_error(self.packets.get_request(slot), get_output(header))
        self._links.run_port(row, self.now)
        return self._links.queues.has_space(row, get_vc(header), self.packets.get_flits(slot))

    def _wait_for_space(self, slot: i64, header: i64) -> None:
        """Make a head wait until its full output can have transmitted a packet."""
        due_time = self.ports.get_due_time(self.router.get_port_row(get_output(header)))
        if due_time == NEVER:  # the credit that the output waits for wakes the router
            self._calendar.return_packet(slot, NEXT_RUN)
        else:
            self._calendar.add_head(slot, self.tick + divide(due_time - self.now, self.router.period) + 1)

    def _rank_by_last_grant(self, header: i64) -> i64:
        row = self.router.get_port_row(get_input(header))
        return max(self.ports.get_grant_timestamp(row, get_input_vc(header)) - self.router.timestamp, i64(MIN_RANK))

    def reset_grant_timestamps(self) -> None:
        """Give the input queues unique negative timestamps, ordered by port and then by VC."""
        port_count, vc_count = self.router.port_count, self.router.vc_count
        for port in range(port_count):
            for vc in range(vc_count):
                self.ports.set_grant_timestamp(self.router.get_port_row(port), vc, (port - port_count) * vc_count + vc)

    def rank_by_last_grant(self) -> None:
        for position in range(self.ready.count):
            self.ready.set_rank(position, self._rank_by_last_grant(self._get_candidate_header(position)))

    def rank_by_input(self) -> None:
        for position in range(self.ready.count):
            self.ready.set_rank(position, get_input_key(self._get_candidate_header(position)))

    def _get_candidate_header(self, position: i64) -> i64:
        return self.packets.get_header(self.ready.get_slot(position))

    def grant_and_record(self) -> None:
        """Grant in order. The first candidate granted gets the newest timestamp, hence the lowest LRU priority."""
        timestamp = self.router.timestamp = self.router.timestamp + self.ready.count
        for position in range(self.ready.count):
            slot = self.ready.get_slot(position)
            header = self.packets.get_header(slot)
            if self.offer_grant(slot, header):
                self._record_grant(header, timestamp - position)

    def _record_grant(self, header: i64, timestamp: i64) -> None:
        self.ports.set_grant_timestamp(self.router.get_port_row(get_input(header)), get_input_vc(header), timestamp)

    def offer_grant(self, slot: i64, header: i64) -> bool:
        """Grant a candidate and return True if it can move, and otherwise make it wait. Call it once for each."""
        if self._marks_candidates:
            return self._grant_marked_candidate(slot)
        if not self._can_move(slot, header):
            self._deny_candidate(slot, header)
            return False
        self._grant_candidate(slot, header)
        return True

    def _can_move(self, slot: i64, header: i64) -> bool:
        input_tick = self.ports.get_input_free_tick(self.router.get_port_row(get_input(header)))
        output_tick = self.ports.get_output_free_tick(self.router.get_port_row(get_output(header)))
        return max(input_tick, output_tick) <= self.tick and self._has_output_space(slot, header)

    def _deny_candidate(self, slot: i64, header: i64) -> None:
        free_tick = self._get_free_tick(header)
        if free_tick > self.tick or self.router.flags & OFFERS_BLOCKED or self._has_output_space(slot, header):
            self._calendar.add_head(slot, max(free_tick, self.tick + 1))
        else:
            self._wait_for_space(slot, header)

    def _grant_candidate(self, slot: i64, header: i64) -> None:
        flags = self.router.flags
        if flags & IS_UNLIMITED == 0:
            self._occupy_ports(slot, header)
            # A move triggers the routing of the next packet in its queue, and may be observed.
            if flags & IS_ORDERED and (self.ready.count > 1 or flags & OBSERVES_MOVES):
                self._winners.add_ranked_slot(slot, get_input(header))
                return
        self._move_packet(slot, header)

    def mark_candidates(self) -> None:
        """Prepare the tick for `candidates` and `grant`."""
        self._marks_candidates = True
        for position in range(self.ready.count):
            self.packets.set_header(self.ready.get_slot(position), self._get_candidate_header(position) | IS_CANDIDATE)

    def deny_marked_candidates(self) -> None:
        self._marks_candidates = False
        for position in range(self.ready.count):
            slot, header = self.ready.get_slot(position), self._get_candidate_header(position)
            if header & IS_CANDIDATE:
                self.packets.set_header(slot, header - IS_CANDIDATE)
                self._deny_candidate(slot, header)

    def candidates(self) -> list[Request]:
        """Return the packets that compete in this tick, sorted by input port and then by VC."""
        slots = [self.ready.get_slot(position) for position in range(self.ready.count)]
        requests = [self.packets.get_request(slot) for slot in slots if self._is_eligible(slot)]
        return sorted(requests, key=_get_input_queue) if len(requests) > 1 else requests

    def _is_eligible(self, slot: i64) -> bool:
        header = self.packets.get_header(slot)
        return header & IS_CANDIDATE != 0 and (
            self.router.flags & OFFERS_BLOCKED != 0 or self._has_output_space(slot, header)
        )

    def grant(self, request: Request) -> bool:
        """Move `request` across and return True, if both ports are free and the output queue has space."""
        return self.packets.holds_request(request) and self._grant_marked_candidate(i64(request.slot))

    def _grant_marked_candidate(self, slot: i64) -> bool:
        header = self.packets.get_header(slot)
        if header & IS_CANDIDATE == 0 or not self._can_move(slot, header):
            return False
        self.packets.set_header(slot, header - IS_CANDIDATE)
        self._grant_candidate(slot, header - IS_CANDIDATE)
        return True

    def _occupy_ports(self, slot: i64, header: i64) -> None:
        input_row = self.router.get_port_row(get_input(header))
        if self.router.flags & COUNTS_STALLS:
            self.count_stalls(get_input(header), self.tick)
        free_tick = self.tick + self.packets.get_flits(slot)
        self.ports.occupy_crossbar_ports(input_row, self.router.get_port_row(get_output(header)), free_tick)

    def count_stalls(self, port: i64, end_tick: i64) -> None:
        stall_counter = self.router.get_parts().stall_counter
        assert stall_counter is not None
        stall_counter.count_stalls(port, self.ports.get_input_free_tick(self.router.get_port_row(port)), end_tick)

    def close_tick(self) -> None:
        for position in range(self._winners.count):
            slot = self._winners.get_slot(position)
            self._move_packet(slot, self.packets.get_header(slot))
        self._winners.count = self.ready.count = 0

    def _move_packet(self, slot: i64, header: i64) -> None:
        """Make the next packet of the input queue its head, return the credits, and pass the packet to its output."""
        now = self.now
        self.last_move_time = max(self.last_move_time, now)
        input_row = self.router.get_port_row(get_input(header))
        if not self._inputs.remove_only_head(input_row, header):
            self._promote_next_packet(input_row, get_input_vc(header))
        credit = make_credit(self.packets.get_input_pool(slot, header), self.packets.get_flits(slot))
        self._links.send_credit(input_row, now + self.ports.get_delay(input_row), credit)
        if self.router.flags & HAS_FAILED_PORTS | header & IS_TRACED and self._trace_and_check_failure(slot):
            return
        row = self.router.get_port_row(get_output(header))
        # No other packet can join the port before the crossbar's output is free.
        deadline = min(self.departure_limit, self.ports.get_output_free_tick(row) * self.router.period)
        if not self._links.accept_packet(row, slot, header, now, deadline):
            self.router.add_sending_port(get_output(header))
            if self.router.flags & OBSERVES_MOVES:
                self._notify_move(slot)

    def _promote_next_packet(self, row: i64, vc: i64) -> None:
        slot = self._inputs.replace_head(row, vc, self.now)
        self._calendar.add_head(slot, max(self._get_free_tick(self.packets.get_header(slot)), self.tick + 1))

    def _notify_move(self, slot: i64) -> None:
        parts, request = self.router.get_parts(), self.packets.get_request(slot)
        assert parts.on_move is not None
        parts.event_queue.now = self.now
        parts.on_move(request, request.port, i64(request.output))

    def _trace_and_check_failure(self, slot: i64) -> bool:
        """Slow path of a move: record trace events, and redirect or drop the packet if its output has failed.

        Return whether it has failed.
        """
        ports, header = self.router.get_parts().ports, self.packets.get_header(slot)
        output = ports[get_output(header)]
        if header & IS_TRACED:
            request = self.packets.get_request(slot)
            request.record_event("arrived", request.time, ports[request.port])
            request.record_event("crossed", self.now, output)
        if output.is_failed:
            self.redirect_packet(slot, output, self.now, ROUTED_TO_FAILED_LINK)
        return output.is_failed

    def redirect_packet(self, slot: i64, failed_output: Port, now: i64, drop_reason: str) -> None:
        """Enqueue a packet of `failed_output` at the output of a repaired path, or drop it if the routing has none.

        Only packets that were routed before the failure are redirected, so they may exceed the queue's capacity.
        """
        parts, request = self.router.get_parts(), self.packets.get_request(slot)
        parts.event_queue.now = now
        ports: vec[Port] = parts.ports
        output = ports[parts.routing.repair_path(request, failed_output.number)]
        if output.is_failed:
            self._drop_counters.drop_packet(self.packets.take_request(slot), drop_reason, now, failed_output)
            return
        if not 0 <= request.vc < self.router.vc_count:
            raise self._inputs.make_vc_error(request)
        header = replace_output(replace_vc(self.packets.get_header(slot), request.vc), output.number)
        self.packets.set_header(slot, header)
        self._links.accept_packet(output.row, slot, header, now, 0)
        self.router.add_sending_port(output.number)


def _get_input_queue(request: Request) -> tuple[int, int]:
    return request.port, request.input_vc
