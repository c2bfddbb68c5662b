"""The objects that the link layer calls off its fast path."""

from typing import Final

from mypy_extensions import i64

from merlinpy.engine.request import Request
from merlinpy.engine.statistics import PortStatistics


class PacketSink:
    """An endpoint that only measures arriving packets, so that their arrivals need no events."""

    def consume_packet(self, request: Request) -> None:
        """Record `request`, which arrives at `request.time`, before the next observation time. It may be the view."""
        raise NotImplementedError


class LinkReceiver:
    """The far end of a link that leads neither to a mailbox nor to an endpoint."""

    def receive_packet(self, slot: i64) -> None:
        """Take over a packet, whose time and input port are those of its arrival."""
        raise NotImplementedError

    def receive_credit(self, time: i64, credit: i64) -> bool:
        """Take over a credit and return True, if the port for which it is meant is in another process."""
        return False


class PortHooks:
    """What a port has besides its row. `Port` is the only subclass."""

    def __init__(self, queue_index: i64) -> None:
        self.statistics: PortStatistics | None = None
        self.queue_index: Final = queue_index
        self.vc_count: i64 = 0

    def record_send(self, now: i64, bits: i64) -> None:
        if self.statistics is not None:
            self.statistics.record_send(now, bits)

    def record_sleep(self, now: i64, is_blocked: bool) -> None:
        assert self.statistics is not None
        self.statistics.record_sleep(now, is_blocked)

    def record_unblock(self, now: i64) -> None:
        assert self.statistics is not None
        self.statistics.record_unblock(now)

    def get_peer_row(self) -> i64:
        raise NotImplementedError

    def dequeue_by_policy(self, now: i64) -> i64:
        """Return the slot of the packet that the port's policy has dequeued, or NO_PACKET."""
        raise NotImplementedError

    def get_retry_time(self) -> i64:
        raise NotImplementedError

    def add_arrival(self, request: Request) -> None:
        """Hold `request` for an event of the endpoint at `request.time`."""
        raise NotImplementedError

    def drain_arrivals(self) -> None:
        """Pass the held packets to the endpoint's sink."""
        raise NotImplementedError
