"""The propagation delay of a link."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.network.ethernet.counters import ON_FAILED_LINK, FrameCounters
from merlinpy.network.ethernet.frame import Frame, FrameReceiver
from merlinpy.network.ethernet.switch_events import NetworkEvents


class LinkBypass(FrameReceiver):
    """Takes the arrivals from the links of one switch directly, which avoids the cache misses on their objects.

    If `has_failed_link`, it must pass each frame to the `handle_arrival` of `links[frame.ingress_port]`.
    """

    def __init__(self, port_count: i64) -> None:
        super().__init__()
        self.has_failed_link = False
        self.links: Final = vec[PropagationDelay | None]([None] * int(port_count))

    @final
    def add_link(self, link: PropagationDelay, port: i64) -> None:
        link.bypass = self
        link.bypass_port = port
        self.links[port] = link


@final
class PropagationDelay(FrameReceiver):
    """Passes each frame to `next_receiver` after `delay` picoseconds.

    `rank` orders simultaneous arrivals. It is -1 for a delay within one event queue that is no link.
    """

    def __init__(
        self,
        events: NetworkEvents,
        counters: FrameCounters,
        delay: i64,
        next_receiver: FrameReceiver,
        receiver_queue_index: i64 = -1,
        rank: i64 = -1,
    ) -> None:
        super().__init__()
        self.next_receiver: Final = next_receiver
        self._lost_until: i64 = -1  # frames that arrive before this time were on the link when it failed
        self.delay: Final = events.shared.round_delay(delay)
        self.receiver_queue_index = receiver_queue_index
        self.rank: Final = rank
        self._events: Final = events
        self._counters: Final = counters
        self.bypass: FrameReceiver | None = None  # if set, ports post their frames to it instead
        self.bypass_port: i64 = 0

    def receive_frame(self, frame: Frame) -> None:
        self.send_frame(frame, self._events.shared.event_queue.now)

    def send_frame(self, frame: Frame, departure_time: i64) -> None:
        frame.receiver = self
        if self.rank < 0:
            self._events.shared.add_event(frame, self.delay)
        else:
            self._events.post_frame(frame, departure_time, self.delay, self.receiver_queue_index, self.rank)

    def handle_arrival(self, frame: Frame) -> None:
        if frame.due_time < self._lost_until:
            self._counters.drop_frame(frame, ON_FAILED_LINK)
        else:
            self.next_receiver.receive_frame(frame)

    def drop_frames_in_flight(self) -> None:
        self._lost_until = self._events.shared.event_queue.now + self.delay
        if isinstance(self.bypass, LinkBypass):
            self.bypass.has_failed_link = True
