"""A NIC plug-in that limits the unacknowledged bits per destination."""

from collections import Counter
from itertools import count
from typing import Any, ClassVar

from merlinpy import NICplugin, Params, Request, Statistic, convert, declare, param


@declare
class WindowParams(Params):
    window: int = param(convert.positive(convert.bits), "Maximum unacknowledged data per destination.", "4kB")
    ack_size: int = param(convert.positive(convert.bits), "Size of an acknowledgement.", "8B")
    timeout: int = param(
        convert.positive(convert.picoseconds), "Time after which an unacknowledged packet leaves the window.", "50us"
    )


class EndToEndWindow(NICplugin):
    """Limits the data in flight to each destination, so that packets queue at the source instead of in routers.

    The receiving NIC acknowledges each packet. A packet larger than the window is sent alone. There is no
    retransmission.
    """

    Params: ClassVar[Any] = WindowParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "round_trip": Statistic("ps", "Time from sending a packet to its acknowledgement."),
        "timeouts": Statistic("packets", "Packets that left the window with no acknowledgement."),
    }

    def prepare(self) -> None:
        self.in_flight_bits: Counter[int] = Counter()  # unacknowledged bits, keyed by destination
        # Maps each sequence number to (destination, size in bits, send time in ps, timer).
        self.unacknowledged: dict[int, tuple[int, int, int, Any]] = {}
        self.blocked_vns: set[int] = set()
        self.sequence_numbers = count()
        self.round_trip = self.statistic("round_trip")
        self.timeouts = self.statistic("timeouts")

    def process_outgoing(self, request: Request, vn: int) -> Request | None:
        outstanding_bits = self.in_flight_bits[request.dest]
        if outstanding_bits and outstanding_bits + request.size_in_bits > self.params.window:
            self.blocked_vns.add(vn)
            return None
        return request

    def packet_sent(self, request: Request, vn: int) -> None:
        sequence_number = request.metadata["window"] = next(self.sequence_numbers)
        timer = self.after(self.params.timeout, self.handle_timeout, sequence_number)
        self.unacknowledged[sequence_number] = request.dest, request.size_in_bits, self.now, timer
        self.in_flight_bits[request.dest] += request.size_in_bits

    def process_incoming(self, request: Request, vn: int) -> Request | None:
        self.send_control(Request(request.src, request.dest, self.params.ack_size, request.metadata["window"]), vn)
        return request

    def control_received(self, request: Request, vn: int) -> None:
        if request.payload in self.unacknowledged:
            self.round_trip.add(self.now - self.release_packet(request.payload))

    def handle_timeout(self, sequence_number: int) -> None:
        self.timeouts.add(1)
        self.release_packet(sequence_number)

    def release_packet(self, sequence_number: int) -> int:
        """Remove a packet from the window, and return its send time."""
        destination, packet_bits, send_time, timer = self.unacknowledged.pop(sequence_number)
        timer.cancel()
        self.in_flight_bits[destination] -= packet_bits
        for vn in sorted(self.blocked_vns):
            self.resume(vn)
        self.blocked_vns.clear()
        return send_time
