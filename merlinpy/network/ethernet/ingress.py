"""Switch ingresses, which route each frame and, under PFC, buffer it until its output port has space."""

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue, Event, LazyTimer
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler
from merlinpy.network.ethernet.counters import INGRESS_FULL, FrameCounters
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import PRIORITY_COUNT, Frame, FrameQueue, FrameReceiver, create_queues
from merlinpy.network.ethernet.pause import PausingIngress
from merlinpy.network.ethernet.propagation import LinkBypass
from merlinpy.network.router.routing_base import Routing

_QUANTUM_BYTES: Final = 64.0


@final
class Forwarder(LinkBypass):
    """The routing state that all ingresses of one switch share."""

    def __init__(self, events: DelayBucketQueue, routing: Routing, port_count: i64) -> None:
        super().__init__(port_count)
        self.on_arrival: Callable[[Frame, int], None] | None = None
        self.outputs: Final = vec[FrameReceiver | None]([None] * int(port_count))
        self._events: Final = events
        self._routing: Final = routing

    def handle_arrival(self, frame: Frame) -> None:
        port = frame.ingress_port
        if self.has_failed_link:
            link = self.links[port]
            assert link is not None
            link.handle_arrival(frame)
        else:
            self.select_output(frame, port).receive_frame(frame)

    def _notify_arrival(self, frame: Frame, port: i64) -> None:
        assert self.on_arrival is not None
        self.on_arrival(frame, port)

    def select_output(self, frame: Frame, port: i64) -> FrameReceiver:
        if self.on_arrival is not None:
            self._notify_arrival(frame, port)
        hop_index = frame.hop_count
        frame.hop_count = hop_index + 1
        address = frame.address
        if address >= 0:
            port_index = self._routing.route_by_hash(address, frame.flow_hash)
        else:
            header = frame.header
            if header is None:
                return frame.route[hop_index]
            header.time = self._events.event_queue.now
            if hop_index == 0:
                self._routing.inject(header, port)
            address, port_index = header.address, self._routing.route(header, port)
        output = self.outputs[port_index] if 0 <= port_index < len(self.outputs) else None
        if output is None:
            raise _make_port_error(address, port_index)
        return output


def _make_port_error(address: int, port: int) -> ConfigError:
    return ConfigError(f"routing sent a packet for endpoint {address} to port {port}, which has no link.")


@final
class Ingress(FrameReceiver):
    def __init__(self, forwarder: Forwarder, port: i64) -> None:
        super().__init__()
        self.forwarder: Final = forwarder
        self.port: Final = port

    def receive_frame(self, frame: Frame) -> None:
        self.forwarder.select_output(frame, self.port).receive_frame(frame)


@final
class PfcThresholds:
    """The PFC settings of one switch, indexed by priority."""

    def __init__(self, params: Any) -> None:
        self.buffer_sizes: Final = vec[i64](params.pfc_buffer)
        self.quanta: Final = vec[i64](params.pause_quanta)
        self.xoff: Final = vec[i64](params.xoff)
        self.xon: Final = vec[i64](params.xon)
        self.refresh_interval: Final[i64] = params.pause_refresh or 0
        self.drain_interval: Final[i64] = params.pfc_drain_interval
        self.lossless_mask: Final[i64] = sum(1 << i for i, quanta in enumerate(params.pause_quanta) if quanta)
        for priority, (xon, xoff) in enumerate(zip(params.xon, params.xoff, strict=True)):
            if xon > xoff and self.quanta[priority]:
                raise ConfigError(f"xon ({xon:,} B) is above xoff ({xoff:,} B) for priority {priority}.")


@final
class PfcIngress(PausingIngress):
    """One queue per priority. Pauses `sender` at xoff bytes and refreshes the pause until the queue drains to xon.

    A source that is attached without a link has no `sender`, so its frames are buffered here without limit.
    """

    def __init__(
        self,
        events: DelayBucketQueue,
        counters: FrameCounters,
        forwarder: Forwarder,
        port: i64,
        thresholds: PfcThresholds,
    ) -> None:
        super().__init__(events)
        self.thresholds: Final = thresholds
        self.occupancy: Final = vec[i64]([0] * PRIORITY_COUNT)  # buffered bytes, indexed by priority
        self.total_occupancy: i64 = 0
        self.peak_occupancy: i64 = 0  # maximum of `total_occupancy` since a report last reset it
        self._counters: Final = counters
        self._forwarder: Final = forwarder
        self._port: Final = port
        self._queues: Final[vec[FrameQueue]] = create_queues(PRIORITY_COUNT)
        self._refresh_timers: Final[dict[int, LazyTimer]] = {}

    def receive_frame(self, frame: Frame) -> None:
        output = self._forwarder.select_output(frame, self._port)
        priority, thresholds = frame.priority, self.thresholds
        queue = self._queues[priority]
        occupancy_bytes = self.occupancy[priority] + frame.size
        if self.sender is not None and 0 < thresholds.buffer_sizes[priority] < occupancy_bytes:
            self.dropped_count += 1
            self._counters.drop_frame(frame, INGRESS_FULL)
            return
        self.peak_occupancy = max(self.peak_occupancy, self.total_occupancy + frame.size)
        is_above_xoff = occupancy_bytes >= thresholds.xoff[priority] and thresholds.quanta[priority] > 0
        is_unblocked = queue.head is None and self._check_output_space(output, priority)
        if is_unblocked and not is_above_xoff:
            output.receive_frame(frame)
            return
        frame.receiver = output
        queue.push(frame)
        self.occupancy[priority] = occupancy_bytes
        self.total_occupancy += frame.size
        if is_above_xoff and not self.asserted_mask >> priority & 1:
            self._send_pause_frame(priority, True)
        if is_unblocked:
            self._drain_queue(priority)

    def _check_output_space(self, output: FrameReceiver, priority: i64) -> bool:
        """Return whether `output` has space. If not, register for a call of `on_output_space` when it has."""
        if not isinstance(output, Egress):
            return True
        pfc_state = output.pfc_state
        if pfc_state is None or pfc_state.queue_lengths[priority] < output.capacity:
            return True
        pfc_state.blocked_ingresses[priority].append(self)
        pfc_state.blocked_count += 1
        return False

    def on_output_space(self, priority: i64) -> None:
        drain_interval = self.thresholds.drain_interval
        # Ps until the next multiple of `drain_interval`.
        delay = -self._events.event_queue.now % drain_interval if drain_interval else i64(0)
        if delay:
            self._events.add_event(_DrainRetry(self, priority), self._events.round_delay(delay))
        else:
            self._drain_queue(priority)

    def _drain_queue(self, priority: i64) -> None:
        queue = self._queues[priority]
        while True:
            output = self.get_blocking_output(priority)
            if output is None or not self._check_output_space(output, priority):
                break
            frame = queue.pop()
            self.occupancy[priority] -= frame.size
            self.total_occupancy -= frame.size
            output.receive_frame(frame)
        if self.asserted_mask >> priority & 1 and self.occupancy[priority] <= self.thresholds.xon[priority]:
            self._send_pause_frame(priority, False)

    def get_blocking_output(self, priority: i64) -> FrameReceiver | None:
        """Return the output that blocks the head frame of `priority`, or None if the queue is empty."""
        head_frame = self._queues[priority].head
        return None if head_frame is None else head_frame.receiver

    def list_blocking_ports(self, priority: i64) -> list[Egress]:
        output = self.get_blocking_output(priority)
        return [output] if isinstance(output, Egress) else []

    def _send_pause_frame(self, priority: i64, is_pause: bool) -> None:
        sender = self.sender
        if sender is None:
            return
        if priority not in self._refresh_timers:
            self._refresh_timers[priority] = LazyTimer(self._events, _PauseRefresh(self), priority)
        if is_pause:
            refresh_period = i64(
                int(min(float(self.thresholds.quanta[priority]) * _QUANTUM_BYTES * sender.byte_time, 1e18))
            )
            if self.thresholds.refresh_interval:
                refresh_period = min(refresh_period, self.thresholds.refresh_interval)
            refresh_period = self._events.round_delay(max(refresh_period, i64(1)))
            self._refresh_timers[priority].set_time(self._events.event_queue.now + refresh_period)
        else:
            self._refresh_timers[priority].cancel()
        self._signal_sender(sender, priority, is_pause)


@final
class _PauseRefresh(Handler):
    def __init__(self, ingress: PfcIngress) -> None:
        self._ingress: Final = ingress

    def invoke_callback(self, value: i64) -> bool:
        self._ingress._send_pause_frame(value, True)
        return True


@final
class _DrainRetry(Event):
    def __init__(self, ingress: PfcIngress, priority: i64) -> None:
        super().__init__()
        self._ingress: Final = ingress
        self._priority: Final = priority

    def handle_event(self) -> None:
        self._ingress._drain_queue(self._priority)
