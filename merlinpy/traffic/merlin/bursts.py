"""Endpoints that send at line rate and print the received bandwidth: incast, bisection and point to point."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER, Request
from merlinpy.traffic.merlin.params import BisectionParams, IncastParams, PointToPointParams
from merlinpy.traffic.merlin.sender import Sender
from merlinpy.traffic.pattern_specs import check_endpoints

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


def _compute_gbps(bit_count: int, duration_ns: int) -> float:
    return bit_count / duration_ns if duration_ns else math.inf if bit_count else 0.0


@mypyc_attr(allow_interpreted_subclasses=True)
class BandwidthReceiver(Sender):
    """Measures the time from the head of the first received packet to the tail of the last."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._start_ns: i64 = 0

    def received(self, request: Request) -> None:
        self.packets_received += 1
        if self.packets_received == 1:
            self._start_ns = self._event_queue.now // 1000
        if self.packets_received == self.expected_packet_count:
            self.after(self._get_packet_time(), self._finish_receiving)

    def _finish_receiving(self) -> None:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Incast(BandwidthReceiver):
    """Every endpoint that is not a target sends to the targets, round robin."""

    Params: ClassVar[Any] = IncastParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        targets = self.params.target_nids
        check_endpoints("target_nids", targets, self.num_peers)
        if not 0 < len(targets) < self.num_peers:
            raise ConfigError("target_nids must name at least one endpoint, and leave at least one to send.")
        if self.send_limit == 0:
            raise ConfigError("packets_to_send must be at least 1, or -1 to send indefinitely.")
        self._targets: Final = vec[i64](targets)
        self._is_target = False
        self._end_ns: i64 = -1

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        packets_per_target, targets = self.send_limit, self.params.target_nids
        self._is_target = self.endpoint_id in targets
        if self._is_target:
            self.send_limit = 0
            self.expected_packet_count = packets_per_target * (self.num_peers - len(targets))
            if packets_per_target > 0:
                self.keep_running()
        else:
            self.send_limit = packets_per_target * len(targets) if packets_per_target > 0 else i64(NEVER)
            self.nic.check_traffic(self._packet_bits, targets)
            if packets_per_target < 0:
                self._mark_unbounded()

    def setup(self) -> None:
        if not self._is_target:
            self._send_timer.set(self.params.delay_start)

    def next_target(self) -> i64:
        return self._targets[self.packets_sent % len(self._targets)]

    def _finish_receiving(self) -> None:
        self._end_ns = self._event_queue.now // 1000
        self.allow_end()

    def finish(self) -> None:
        if self._is_target:
            end_ns = int(self._end_ns) if self._end_ns >= 0 else round(Fraction(self.now, 1000))
            total_bits = int(self._packet_bits) * int(self.packets_received)
            self.print(
                f"{self.endpoint_id}:\n  Total packets recieved = {self.packets_received}\n"
                f"  Start time = {self._start_ns}\n  End time = {end_ns}\n  Total sent = {total_bits:f} bits\n"
                f"  BW = {_compute_gbps(total_bits, end_ns - self._start_ns):f} Gbits/sec"
            )


@mypyc_attr(allow_interpreted_subclasses=True)
class Bisection(BandwidthReceiver):
    """Endpoint i exchanges packets with endpoint N - 1 - i, where N is the job's size."""

    Params: ClassVar[Any] = BisectionParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.expected_packet_count = self.send_limit
        context.register_primary()

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self.nic.check_traffic(self._packet_bits, [int(self.num_peers - 1 - self.endpoint_id)])

    def setup(self) -> None:
        self._send_timer.set(0)

    def next_target(self) -> i64:
        return self.num_peers - 1 - self.endpoint_id

    def _finish_receiving(self) -> None:
        end_ns, total_bits = self.now // 1000, int(self._packet_bits) * int(self.packets_received)
        self.print(
            f"{self.endpoint_id}:\n  Start time = {self._start_ns}\n  End time = {end_ns}\n  Total sent = "
            f"{total_bits:g}\n"
            f"  BW = {_compute_gbps(total_bits, end_ns - self._start_ns):g} Gbits/sec"
        )
        self.allow_end()


@final
class _StreamStatistics:
    """Receiver-side statistics of one stream. Times are in ps."""

    def __init__(self) -> None:
        self.packet_count: i64 = 0
        self.first_arrival: i64 = 0
        self.last_arrival: i64 = 0


@mypyc_attr(allow_interpreted_subclasses=True)
class PointToPoint(Sender):
    """Streams from `src[i]` to `dest[i]`. An endpoint sends at most one, and may receive several."""

    Params: ClassVar[Any] = PointToPointParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        if not 0 < len(params.src) == len(params.dest) or len(params.stream_delays) not in (0, len(params.src)):
            raise ConfigError("src, dest and any stream_delays must have one entry for each stream.")
        self._dest: i64 = -1
        self._streams: Final[dict[int, _StreamStatistics]] = {}
        self._last_arrival: i64 = 0
        self._reported_bits = Fraction(0)
        self.print(f"report_interval = {units.format_time(params.report_interval)}")

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        params = self.params
        check_endpoints("src", params.src, len(self.nic.job().endpoints))
        for source, dest in sorted(zip(params.src, params.dest, strict=True)):
            if source == self.endpoint_id:
                self._dest = dest
                self.nic.check_traffic(self._packet_bits, [dest])
            if dest == self.endpoint_id:
                self._streams[source] = _StreamStatistics()
        self.expected_packet_count = self.send_limit * len(self._streams)
        if self._streams:
            self.keep_running()

    def setup(self) -> None:
        params = self.params
        if self._dest >= 0:
            start_delay = params.stream_delays[params.src.index(self.endpoint_id)] if params.stream_delays else 0
            self._send_timer.set(round(Fraction(start_delay, 1000)) * 1000)
        if self._streams and params.report_interval:
            self.after(params.report_interval, self._print_report)

    def next_target(self) -> i64:
        return self._dest

    def received(self, request: Request) -> None:
        stream = self._streams[request.src]
        stream.last_arrival = self._last_arrival = self._event_queue.now
        if stream.packet_count == 0:
            stream.first_arrival = stream.last_arrival
        stream.packet_count += 1
        self.packets_received += 1
        if self.packets_received == self.expected_packet_count:
            self.allow_end()

    @final
    def _print_report(self) -> None:
        """Print the last interval's Gb/s. A partly received packet counts in proportion to its received bits."""
        packet_time, interval = self._get_packet_time(), self.params.report_interval
        remaining_time = max(int(self._last_arrival) + packet_time - self.now, 0) if self.packets_received else 0
        total_bits = (int(self.packets_received) - Fraction(remaining_time, packet_time)) * int(self._packet_bits)
        self.print(f"{self.endpoint_id}, {self.now}, {float((total_bits - self._reported_bits) * 1000 / interval):g} ")
        self._reported_bits = total_bits
        self.after(interval, self._print_report)

    def finish(self) -> None:
        for source, stream in self._streams.items():
            last_arrival = int(stream.last_arrival) if stream.packet_count == self.params.packets_to_send else self.now
            bit_rate = Fraction(
                int(stream.packet_count) * int(self._packet_bits) * 10**12,
                last_arrival - stream.first_arrival or self._get_packet_time(),
            )
            self.print(
                f"For src = {source} and dest = {self.endpoint_id}:\n"
                f"  First packet received at: {units.format_time(int(stream.first_arrival))}\n"
                f"  Last packet received at: {units.format_time(last_arrival)}\n"
                f"  Bandwidth: {units.format_si(bit_rate, 'b/s')} ({units.format_si(bit_rate / 8, 'B/s')})\n"
            )
