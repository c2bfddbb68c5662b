"""Port observers, which a switch adds only when a routing, a subclass or a statistic needs them."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.statistics import Accumulator
from merlinpy.network.ethernet.egress import Egress, PortObserver
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.router.routing_base import Routing


@final
class QueueDepthObserver(PortObserver):
    """Updates a port's `port_view` for an adaptive routing."""

    def __init__(self, routing: Routing) -> None:
        self._routing: Final = routing

    def on_admission(self, port: Egress, frame: Frame, queue_length: i64, action: str) -> None:
        if action == "drop" and frame.header is not None:
            if port.is_failed:
                port.unsent_bytes += frame.size
            else:
                self._routing.discount_dropped_flits(port.port_view.number, frame.size)

    def on_enqueue(self, port: Egress, frame: Frame) -> None:
        port.update_port_view()

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        port.update_port_view()

    def on_trim(self, port: Egress, frame: Frame, byte_count: i64) -> None:
        if frame.header is not None:
            self._routing.discount_dropped_flits(port.port_view.number, byte_count)

    def on_discard(self, port: Egress, frame: Frame) -> None:
        if frame.header is not None:
            port.unsent_bytes += frame.size
        port.update_port_view()


@final
class DepartureObserver(PortObserver):
    def __init__(self, callback: Callable[[Frame, int], None]) -> None:
        self._callback: Final = callback

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        self._callback(frame, port.port_view.number)


@final
class StatisticsObserver(PortObserver):
    """Records the switch's statistics. `statistics` is in the order of `Switch.STATISTICS`."""

    def __init__(self, statistics: list[Accumulator]) -> None:
        self._bits, self._packets, self._queueing_delay, self._queue_length, self._dropped, self._marked = statistics

    def on_admission(self, port: Egress, frame: Frame, queue_length: i64, action: str) -> None:
        self._queue_length.add(queue_length)
        if action != "enqueue":
            (self._dropped if action == "drop" else self._marked).add(1)

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        now: i64 = port._event_queue.now
        self._queueing_delay.add(now - frame.enqueue_time)

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        self._bits.add(8 * frame.size)
        self._packets.add(1)

    def on_departure_mark(self, port: Egress, frame: Frame) -> None:
        self._marked.add(1)

    def on_discard(self, port: Egress, frame: Frame) -> None:
        self._dropped.add(1)
