"""Counts dropped packets and notifies their destinations."""

from collections import Counter
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import ARRIVAL, Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.router.link_ends import HostLinkEnd

NOTIFICATION_DELAY: Final = 1_000_000
"""Picoseconds from a drop to the destination's notification. It models a timeout or a negative acknowledgement."""

# Keys of `dropped_by_reason` in the results.
ROUTED_TO_FAILED_LINK: Final = "routed to a failed link"
QUEUED_FOR_FAILED_LINK: Final = "queued for a link that failed"
ON_FAILED_LINK: Final = "on a link that failed"
FAILURE_REASONS: Final = (ROUTED_TO_FAILED_LINK, QUEUED_FOR_FAILED_LINK, ON_FAILED_LINK)


@final
class DropCounters:
    """The drop counters of one simulation."""

    def __init__(self) -> None:
        self.by_reason: Final[Counter[str]] = Counter()
        self.by_address: Final[Counter[int]] = Counter()  # keyed by destination address
        self.unsent_flits: Final[Counter[Port]] = Counter()  # flits routed to a port and dropped before transmission
        self.host_ends: Final[dict[int, HostLinkEnd]] = {}  # by address
        self.remote_drops: Final[list[tuple[Request, int]]] = []  # packet and drop time, for remote destinations
        self.has_duplicate_addresses = False  # several networks share addresses

    def register_host(self, host_end: HostLinkEnd) -> None:
        self.has_duplicate_addresses |= host_end.address in self.host_ends
        self.host_ends[host_end.address] = host_end

    def drop_packet(self, request: Request, reason: str, now: i64, port: Port) -> None:
        """Count `request` as dropped at `port`. The caller has dequeued it and returned its credits."""
        self.by_reason[reason] += 1
        self.by_address[request.address] += 1
        if request.time < now:  # the packet had already arrived at this router
            self.unsent_flits[port] += request.flits
        request.release_packet()
        if request.is_traced:
            request.record_event(f"dropped: {reason}", now, port)
        if request.address in self.host_ends:
            self.notify_destination(request, now)
        else:
            self.remote_drops.append((request, now))

    def notify_destination(self, request: Request, now: i64) -> None:
        """Schedule the destination's loss callback for a packet that was dropped at time `now`."""
        host_end = self.host_ends[request.address]
        if host_end.on_loss is not None:
            event_queue = host_end.event_queue
            host_end.port.set_sink(None)  # later arrivals must be events, to be ordered with the notification
            # Simultaneous notifications are ordered by source and sequence number, independent of router order.
            event_order = ARRIVAL + (1 << 31) + ((request.src << 12 | request.sequence & 0xFFF) & 0x7FFFFFFF)
            Timer(event_queue, _DropNotification(host_end, request)).set_in_order(now + NOTIFICATION_DELAY, event_order)
            event_queue.next_events.schedule_wakeup(event_queue.queue_index, now + NOTIFICATION_DELAY)


@final
class _DropNotification(Handler):
    def __init__(self, host_end: HostLinkEnd, request: Request) -> None:
        self._host_end: Final = host_end
        self._request: Final = request

    def invoke_callback(self, value: i64) -> bool:
        if self._host_end.on_loss is not None:
            self._host_end.on_loss(self._request)
        return True
