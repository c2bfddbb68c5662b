"""The transmit arbiter of a NIC."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.network.ethernet.egress import Egress, FrameSupplier
from merlinpy.network.ethernet.frame import Frame, FrameListener


class FrameSource(FrameListener):
    """A flow from which a NIC pulls data frames of one `priority`."""

    def __init__(self, priority: i64) -> None:
        super().__init__()
        self.priority = priority
        self.is_scheduled = False  # true from `add_source` until `pull_frame` returns None
        self.next_source: FrameSource | None = None

    def pull_frame(self) -> Frame | None:
        """Return the next frame. After None, the arbiter does not call again until the next `add_source`."""
        raise NotImplementedError


@final
class NicArbiter(FrameSupplier):
    """Pulls one frame at a time from its sources, round robin, and skips the priorities that PFC has paused.

    Feedback bypasses the arbiter: it joins the queue of `port`, which the port serves before it calls `supply_frame`.
    """

    def __init__(self, port: Egress) -> None:
        self._port: Final = port
        self._head: FrameSource | None = None
        self._tail: FrameSource | None = None
        self._last_source: FrameSource | None = None  # requeued behind the sources added during its transmission
        self._paused_sources: list[FrameSource] = []
        self._paused_mask: i64 = 0  # the port's paused priorities at the last `supply_frame`, one bit each
        self._is_pulling = False
        self.source_count: i64 = 0  # scheduled sources

    def add_source(self, source: FrameSource) -> None:
        if not source.is_scheduled:
            source.is_scheduled = True
            self.source_count += 1
            self._append_source(source)
            if not self._port.is_busy:
                self.supply_frame()

    def _append_source(self, source: FrameSource) -> None:
        tail = self._tail
        if tail is None:
            self._head = source
        else:
            tail.next_source = source
        self._tail = source

    def supply_frame(self) -> None:
        if self._is_pulling:
            return
        port = self._port
        if port.pfc_state is not None and port.pfc_state.paused_mask != self._paused_mask:
            self._paused_mask = port.pfc_state.paused_mask
            for paused_source in self._paused_sources:
                self._append_source(paused_source)
            self._paused_sources = []
        if self._last_source is not None:
            self._append_source(self._last_source)
            self._last_source = None
        self._is_pulling = True
        while not port.is_busy:
            source = self._head
            if source is None:
                break
            self._head = source.next_source
            source.next_source = None
            if self._head is None:
                self._tail = None
            self._serve_source(source)
        self._is_pulling = False

    def _serve_source(self, source: FrameSource) -> None:
        if self._paused_mask >> source.priority & 1:
            self._paused_sources.append(source)
            return
        frame = source.pull_frame()
        if frame is None:
            source.is_scheduled = False
            self.source_count -= 1
        else:
            self._last_source = source
            self._port.receive_frame(frame)
