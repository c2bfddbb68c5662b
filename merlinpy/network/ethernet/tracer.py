"""Records the events of the frames that `--trace-packet` or a timeline selects."""

from collections import Counter
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.port import Port
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.ethernet.counters import FrameMonitor
from merlinpy.network.ethernet.egress import Egress, PortObserver
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.ethernet.switch import Host
from merlinpy.network.nics.packet_selector import PacketSelector


@final
class FrameTracer(PortObserver):
    """Observes every port. An endpoint's data frames, retransmissions included, are numbered as they leave it.

    `trace_logs` has the logs of the selected frames by endpoint address and frame number.
    """

    def __init__(
        self,
        event_queue: EventQueue,
        trace_logs: dict[int, dict[int, TraceLog]],
        selector: PacketSelector | None,
        get_source: Callable[[Frame], Host],
    ) -> None:
        self._trace_logs: Final = trace_logs
        self._selector: Final = selector
        self.monitor: Final[FrameMonitor] = _FinalEventRecorder(self)
        self._event_queue: Final = event_queue
        self._get_source: Final = get_source
        self._frame_counts: Final[Counter[int]] = Counter()
        self._active_logs: Final[dict[Frame, TraceLog]] = {}
        self._last_ports: Final[dict[Frame, Port]] = {}  # last port of each frame that is between two ports

    def on_admission(self, port: Egress, frame: Frame, queue_length: i64, action: str) -> None:
        self._number_frame(frame, port)
        if port is not self._get_source(frame).uplink:
            self._record_arrival(frame)
            self._record_event(frame, "admitted", port.port_view)

    def _number_frame(self, frame: Frame, port: Egress | None) -> None:
        """Number `frame` if `port` is the first port on its path. `port` is None at the destination."""
        source = self._get_source(frame)
        if frame.is_feedback or (frame.hop_count != 1 if source.uplink is None else port is not source.uplink):
            return
        trace_log = self._trace_logs.get(source.address, {}).get(self._frame_counts[source.address])
        if self._selector is not None:
            trace_log = self._selector.offer_packet(source.address, self._frame_counts[source.address], trace_log)
        self._frame_counts[source.address] += 1
        if trace_log is not None:
            self._start_trace(frame, trace_log, source.port_view)

    def _start_trace(self, frame: Frame, trace_log: TraceLog, port: Port) -> None:
        self._active_logs[frame] = trace_log
        send_time = self._event_queue.now if frame.is_resent else frame.created
        header = frame.header
        has_creation_time = header is not None and 0 <= header.created <= send_time
        trace_log.record_event("created", header.created if header and has_creation_time else send_time, port)
        trace_log.record_event("sent", send_time, port)

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        self._record_event(frame, "transmitted", port.port_view)

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        if frame in self._active_logs:
            self._record_event(frame, "serialized", port.port_view)
            self._last_ports[frame] = port.port_view

    def record_delivery(self, frame: Frame) -> None:
        if frame.enqueue_time < 0:  # the frame traversed no output port
            self._number_frame(frame, None)
        self.record_final_event(frame, "received")

    def record_final_event(self, frame: Frame, event: str) -> None:
        self._record_arrival(frame)
        self._record_event(frame, event, None)
        self._active_logs.pop(frame, None)

    def _record_arrival(self, frame: Frame) -> None:
        """Record the end of the propagation, which precedes any wait in a PFC ingress."""
        port = self._last_ports.pop(frame, None)
        if port is not None:
            trace_log = self._active_logs[frame]
            arrival_time = min(i64(trace_log.events[-1][1]) + port.delay, self._event_queue.now)
            trace_log.record_event("arrived", arrival_time, port.peer)

    def _record_event(self, frame: Frame, event: str, port: Port | None) -> None:
        trace_log = self._active_logs.get(frame)
        if trace_log is not None:
            trace_log.record_event(event, self._event_queue.now, port)


@final
class _FinalEventRecorder(FrameMonitor):
    def __init__(self, tracer: FrameTracer) -> None:
        self._tracer: Final = tracer

    def on_delivery(self, frame: Frame) -> None:
        self._tracer.record_delivery(frame)

    def on_drop(self, frame: Frame, reason: str) -> None:
        self._tracer.record_final_event(frame, f"dropped: {reason}")
