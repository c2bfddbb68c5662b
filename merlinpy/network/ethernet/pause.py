"""PFC's pause frames, and the base class of the ingresses that send them."""

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue, Event
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import Frame, FrameListener, FrameReceiver
from merlinpy.network.ethernet.pfc_state import BlockedIngress

_PAUSE_FRAME_BYTES: Final = 64
PAUSE_LISTENER: Final = FrameListener()
"""The listener of every pause frame. The `flags` of a pause frame are 1 to pause its priority, and 0 to resume it."""


class PausingIngress(BlockedIngress):
    """An ingress that can pause `sender`, the output port at the other end of its link."""

    def __init__(self, events: DelayBucketQueue) -> None:
        super().__init__()
        self.sender: Egress | None = None  # None for a source that is attached without a link
        self.pause_link: FrameReceiver | None = None  # carries pause frames to `sender`; None if it has no delay
        self.asserted_mask: i64 = 0  # one bit per paused priority
        self.pause_count: i64 = 0
        self.resume_count: i64 = 0
        self.dropped_count: i64 = 0
        self.on_pause_frame: Callable[[Any, int, bool], None] | None = None  # gets (ingress, priority, is_pause)
        self._events: Final = events

    def list_blocking_ports(self, priority: i64) -> list[Egress]:
        """Return the output ports of which one must send a frame of `priority` before this ingress can resume it."""
        raise NotImplementedError

    @final
    def _signal_sender(self, sender: Egress, priority: i64, is_pause: bool) -> None:
        if is_pause:
            self.asserted_mask |= i64(1) << priority
            self.pause_count += 1
        else:
            self.asserted_mask &= ~(i64(1) << priority)
            self.resume_count += 1
        if self.on_pause_frame is not None:
            self.on_pause_frame(self, priority, is_pause)
        if self.pause_link is not None:
            now = self._events.event_queue.now
            frame = Frame(PAUSE_LISTENER, -1, priority, _PAUSE_FRAME_BYTES, vec[FrameReceiver](), now)
            frame.flags = i64(is_pause)
            self.pause_link.receive_frame(frame)
        elif is_pause:
            sender.set_paused(priority, True)
        else:
            self._events.add_event(_ResumeEvent(self, sender, priority), 0)  # a call would recurse along the path


@final
class PauseReceiver(FrameReceiver):
    """Applies pause frames to `port`."""

    def __init__(self, port: Egress) -> None:
        super().__init__()
        self._port: Final = port

    def receive_frame(self, frame: Frame) -> None:
        self._port.set_paused(frame.priority, frame.flags != 0)


@final
class _ResumeEvent(Event):
    """A resume on a zero-delay link. It reads the ingress state, since a simultaneous pause may supersede it."""

    def __init__(self, ingress: PausingIngress, port: Egress, priority: i64) -> None:
        super().__init__()
        self._ingress: Final = ingress
        self._port: Final = port
        self._priority: Final = priority

    def handle_event(self) -> None:
        self._port.set_paused(self._priority, bool(self._ingress.asserted_mask >> self._priority & 1))
