"""One router's handle on the shared pipeline, for all that happens between windows."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.block_pool import ENTRY_SIZE, rewind_cursor
from merlinpy.engine.event_queue import ClockedProcess
from merlinpy.engine.packet_header import IS_HEAD, get_input
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.router.drops import ON_FAILED_LINK, QUEUED_FOR_FAILED_LINK, DropCounters
from merlinpy.network.router.pipeline import Pipeline
from merlinpy.network.router.router_table import HAS_FAILED_PORTS, HAS_STATISTICS, IS_OBSERVED, RouterParts
from merlinpy.network.router.tick_calendar import NEXT_RUN


@final
class RouterProcess(ClockedProcess):
    def __init__(self, pipeline: Pipeline, parts: RouterParts) -> None:
        self._pipeline: Final = pipeline
        self._index: Final = parts.event_queue.queue_index
        self.parts: Final = parts

    def run(self, until: i64) -> i64:
        return self._pipeline.run_queue(self._index, until)

    def flush_deferred_state(self, until: i64) -> None:
        self._pipeline.router.select_router(self._index)
        if self._pipeline.router.flags & HAS_STATISTICS == 0:  # only they observe what an empty port defers
            return
        for port in self.parts.ports:
            port.flush_deferred_state(until)
            if self.parts.stall_counter is not None:
                self._pipeline.crossbar.count_stalls(port.number, self._pipeline.router.last_tick + 1)

    def _list_mailbox(self) -> list[tuple[int, int]]:
        """Return the time and the slot of each entry."""
        mailboxes = self._pipeline.links.mailboxes
        end_cursor = mailboxes.get_end_cursor(self._index)
        return [
            (mailboxes.entries.get_time(cursor), mailboxes.entries.get_value(cursor))
            for cursor in range(rewind_cursor(end_cursor), end_cursor, ENTRY_SIZE)
        ]

    def list_heads(self) -> list[Request]:
        """Return the head of each non-empty input queue, sorted by port and VC."""
        packets = self._pipeline.links.packets
        heads = [packets.get_request(slot) for _, slot in self._list_mailbox() if packets.get_header(slot) & IS_HEAD]
        return sorted(heads, key=lambda head: (head.port, head.input_vc))

    def list_queued_packets(self) -> list[Request]:
        """Return the packets in the input queues: first the heads, and then the others in order."""
        heads = self.list_heads()
        self._pipeline.router.select_router(self._index)
        return heads + [request for head in heads for request in self._pipeline.inputs.list_packets_after(head)]

    def list_arriving_packets(self) -> list[Request]:
        packets = self._pipeline.links.packets
        slots = [slot for _, slot in self._list_mailbox() if not packets.get_header(slot) & IS_HEAD]
        slots += [slot for long_link in self.parts.long_links for slot in long_link.list_slots()]
        return [packets.get_request(slot) for slot in slots]

    def fail_port(self, port: Port, now: i64, drop_counters: DropCounters) -> None:
        """Redirect or drop the packets that are queued for `port`, and drop those on their way to it."""
        links, router = self._pipeline.links, self._pipeline.router
        router.select_router(self._index)
        router.flags |= HAS_FAILED_PORTS | IS_OBSERVED  # a redirected packet may join any output at any time
        port.is_failed = True
        for slot in port.remove_packets():
            self._pipeline.crossbar.redirect_packet(slot, port, now, QUEUED_FOR_FAILED_LINK)
        router.save_router()
        for long_link in self.parts.long_links:
            if long_link.port == port.number:
                long_link.move_due_packets(NEVER)
        entries = self._list_mailbox()
        links.mailboxes.set_end_cursor(self._index, rewind_cursor(links.mailboxes.get_end_cursor(self._index)))
        for time, slot in entries:
            header = links.packets.get_header(slot)
            if header & IS_HEAD:  # it may have waited for the output queue that is now empty
                links.mailboxes.add_entry(self._index, NEXT_RUN, slot)
            elif get_input(header) == port.number and time >= now:
                request = links.packets.take_request(slot)
                port.return_credits(now, request.vc, request.flits)
                drop_counters.drop_packet(request, ON_FAILED_LINK, now, port)
            else:
                links.mailboxes.add_entry(self._index, time, slot)
        links.next_events.schedule_wakeup(self._index, now)
