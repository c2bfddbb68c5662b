"""Base classes of Merlin's endpoints that send a fixed number of packets, at line rate or on a clock."""

from fractions import Fraction
from typing import TYPE_CHECKING, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.event_queue import CLOCK
from merlinpy.engine.request import Request
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Sender(Source):
    """Sends `send_limit` packets as fast as buffer space allows."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.send_limit: i64 = self.params.packets_to_send
        self.expected_packet_count: i64 = 0
        self.packets_sent: i64 = 0
        self.packets_received: i64 = 0
        self._packet_bits: i64 = self.params.packet_size

    def next_target(self) -> i64:
        """Return the destination of the next packet."""
        raise NotImplementedError

    def make_request(self, dest: i64, bits: i64) -> Request:
        request = Request(dest, self.endpoint_id, bits)
        request.created = self._event_queue.now
        return request

    def received(self, request: Request) -> None:
        self.packets_received += 1

    def _send_due(self) -> bool:
        while self.packets_sent < self.send_limit:
            if not self._try_to_send(self._packet_bits):
                return True
        return False

    @final
    def _try_to_send(self, packet_bits: i64) -> bool:
        if not self.nic.space_to_send(0, packet_bits):
            return False
        target = self.next_target() if self._retry_target < 0 else self._retry_target
        if not self.nic.send(self.make_request(target, packet_bits), 0):
            self._retry_target = target
            return False
        self._retry_target = -1
        self.packets_sent += 1
        return True

    @final
    def _get_packet_time(self) -> int:
        """Return one packet's serialization time in ps, without padding to whole flits."""
        return units.compute_packet_gap(self._packet_bits, Fraction(self.nic.bandwidth()), 1.0)

    def waiting_for(self) -> str:
        if self.packets_received >= self.expected_packet_count:
            return ""
        return f"has received {self.packets_received} of {self.expected_packet_count} packets"


@mypyc_attr(allow_interpreted_subclasses=True)
class ClockedSender(Sender):
    """Sends on clock edges. The clock is suspended while the output buffer is full."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._period: i64 = 1000
        self._is_stalled = False

    def setup(self) -> None:
        self._schedule_cycle(1)

    def _run_cycle(self) -> bool:
        """Run one cycle and schedule the next. Return False, without scheduling, if the output buffer is full."""
        raise NotImplementedError

    @final
    def _schedule_cycle(self, cycle_count: i64) -> None:
        cycle = min(self._event_queue.now // self._period + cycle_count, i64(units.MAX_TIME) // self._period + 1)
        self._send_timer.set_in_order(cycle * self._period, CLOCK)

    def _send_due(self) -> bool:
        if self._is_stalled:
            self._is_stalled = False
            self._schedule_cycle(1)
        else:
            self._is_stalled = not self._run_cycle()
        return self._is_stalled
