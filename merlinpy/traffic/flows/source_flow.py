"""A flow whose data comes from a packet source, until its size or its duration is reached."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.component import is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.ethernet.switch import Host
from merlinpy.network.transports.flow import Flow
from merlinpy.traffic.flows.params import FlowSpec
from merlinpy.traffic.flows.sources import PacketSource

_RATE_HINT: Final = "Give its source a gap, or its NIC a link_bw."


@final
class SourceFlow(Flow):
    """A flow of a FlowJob. It is also the event of its own start, and then of each write."""

    def __init__(
        self,
        spec: FlowSpec,
        source: Host,
        sink: Host,
        packet_source: PacketSource,
        on_end: Callable[[SourceFlow], None],
    ) -> None:
        super().__init__(spec.id, spec.priority, source, sink)
        self._packet_source: Final = packet_source
        self._size: Final[i64] = i64(NEVER) if spec.size is None else i64(spec.size)
        self._is_size_exact: Final[bool] = spec.is_size_exact
        self._end_time: i64 = NEVER
        self._last_gap: i64 = -1  # caches the rounding of a constant gap
        self._rounded_gap: i64 = 0
        self._writes_on_demand = False  # the next write waits for `refill`
        self._is_sender_done = False
        self.has_ended = False  # no frame is in flight, and the flow has finished or never will
        self.finish_time: i64 = -1
        self.sender_done_time: i64 = -1
        self.last_delivery_time: i64 = -1
        self.on_resume: Callable[[SourceFlow], None] | None = None  # called when `adopt_frame` clears `has_ended`
        self.spec: Final = spec
        self.dependency_count: i64 = len(spec.after)
        self.dependents: Final[list[SourceFlow]] = []
        self.on_start: Callable[[SourceFlow], None] | None = None
        self.on_stop: Callable[[SourceFlow], None] | None = None  # called once, when the sender is done or aborts
        self._on_end: Final = on_end

    def check_rate_limit(self) -> None:
        """Raise ConfigError for an unbounded flow that crosses no port, since simulated time would never advance."""
        crosses_no_port = self.source.uplink is None and self.source.get_switch() is self.sink.get_switch()
        if crosses_no_port and self.spec.size is None and self.is_reliable and self._is_always_ready():
            raise ConfigError(f"nothing limits its rate. {_RATE_HINT}")

    def _is_always_ready(self) -> bool:
        packet_source = self._packet_source
        return packet_source.params.gap is None and not is_overridden(packet_source, PacketSource, "next_gap")

    def list_route_ports(self) -> list[Egress] | None:
        """Return the output ports of an explicit path, or None if switches route the flow."""
        ports = [] if self.source.uplink is None else [self.source.uplink]
        return ports + [port for port in self._route if isinstance(port, Egress)] if len(self._route) else None

    def get_mean_write_size(self) -> int:
        """Return the bytes that the source writes at a time, on average."""
        sizes = self._packet_source.params.packet_size
        if self.sent_packets and is_overridden(self._packet_source, PacketSource, "next_size"):
            return max(int(self.sent_bytes // self.sent_packets), 1)
        return max(int(sizes.mean or (sizes.low + sizes.high) / 2), 1)

    def schedule_start(self) -> None:
        """Schedule the start of the flow at the later of `spec.start` and the current time."""
        delay = max(i64(self.spec.start) - self._event_queue.now, i64(0))
        self.events.add_event(self, self.events.round_delay(delay))

    def handle_event(self) -> None:
        if self.start_time < 0:
            self._start_flow()
        elif self.written_bytes == 0:
            self._write_first_data()
        elif not self.is_aborted:
            self._write_packet()

    def _start_flow(self) -> None:
        now = self.start_time = self._event_queue.now
        if self.spec.duration is not None:
            self._end_time = now + self.spec.duration
        if self.on_start is not None:
            self.on_start(self)
        self.transport.start()
        delay: i64 = 0
        if self.spec.polling is not None:
            first_tick, period = self.spec.polling
            delay = max(first_tick - now, (first_tick - now) % period)
        if delay:
            self.events.add_event(self, self.events.round_delay(delay))
        else:
            self._write_first_data()

    def _write_first_data(self) -> None:
        if self._size == 0 or self._end_time <= self._event_queue.now:
            self.closed = True
            self.finish()
        elif self.is_reliable and self._end_time == NEVER and self._is_always_ready():
            self.closed = True
            self.write_data(self._size)
        else:
            self._write_packet()

    def _write_packet(self) -> None:
        gap = self._packet_source.next_gap()
        size_bytes = self._packet_source.next_size()
        if gap < 0 or size_bytes < 1 or gap > 10**18 or size_bytes > 10**9:
            raise ConfigError(f"the source of flow {self.id} returned a gap of {gap} ps and a size of {size_bytes} B.")
        if self._is_size_exact or self.is_reliable:
            size_bytes = min(size_bytes, self._size - self.written_bytes)
        self._writes_on_demand = gap == 0
        if gap == 0 and self.source.uplink is None and not type(self.transport).LIMITS_RATE:
            raise ConfigError(f"nothing limits the rate of flow {self.id}. {_RATE_HINT}")
        if gap != self._last_gap:
            self._last_gap = gap
            self._rounded_gap = self.events.round_delay(gap)
        if self.written_bytes + size_bytes >= self._size or self._event_queue.now + self._rounded_gap >= self._end_time:
            self.closed = True
        elif gap:
            self.events.add_event(self, self._rounded_gap)
        self.write_data(size_bytes)

    def refill(self) -> None:
        if self._writes_on_demand and not self.is_closed_by(self._event_queue.now):
            self._write_packet()

    def is_closed_by(self, time: i64) -> bool:
        if self._writes_on_demand and time >= self._end_time:
            self.closed = True
        return self.closed

    def deliver(self, frame: Frame) -> None:
        super().deliver(frame)
        self.last_delivery_time = self._event_queue.now
        if self._is_sender_done:
            self._finish_if_delivered()

    def finish(self) -> None:
        if not self._is_sender_done:
            self._is_sender_done = True
            self.sender_done_time = self._event_queue.now
            self._finish_if_delivered()
            self._stop_sender()

    def is_delivered(self) -> bool:
        expected_bytes = self.written_bytes if self.is_reliable else max(self.written_bytes, self.sent_bytes)
        return self.closed and self.delivered_bytes >= expected_bytes

    def _finish_if_delivered(self) -> None:
        if self.finish_time < 0 and self.is_delivered():
            self.finish_time = max(self.sender_done_time, self.last_delivery_time)
            for dependent_flow in self.dependents:
                dependent_flow.dependency_count -= 1
                if dependent_flow.dependency_count == 0:
                    dependent_flow.schedule_start()

    def abort_flow(self, unsent_bytes: i64) -> None:
        super().abort_flow(unsent_bytes)
        self._stop_sender()

    def _stop_sender(self) -> None:
        self.last_retire_time = max(self.last_retire_time, self._event_queue.now)
        on_stop = self.on_stop
        self.on_stop = None
        if on_stop is not None:
            on_stop(self)
        if self.closed and self.in_flight_count == 0:
            self._on_drained()

    def adopt_frame(self) -> None:
        super().adopt_frame()
        if self.has_ended and self.on_resume is not None:
            self.has_ended = False
            self.on_resume(self)

    def _on_drained(self) -> None:
        if not self.has_ended and (self._is_sender_done or self.is_aborted or self.source.is_remote):
            self.has_ended = True
            self._on_end(self)
