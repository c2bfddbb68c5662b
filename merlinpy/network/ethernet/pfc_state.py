"""The state of an output port under priority flow control."""

from collections import deque
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.network.ethernet.frame import PRIORITY_COUNT, Frame, FrameQueue, FrameReceiver, create_queues


class BlockedIngress(FrameReceiver):
    """An ingress that buffers frames until their output port has space."""

    def on_output_space(self, priority: i64) -> None:
        raise NotImplementedError


@final
class PfcEgressState:
    """The PFC state of an output port. The port's capacity applies to each priority separately."""

    def __init__(self, lossless_mask: i64, has_control_queue: bool) -> None:
        self.lossless_mask: Final = lossless_mask  # both masks have one bit per priority
        self.paused_mask: i64 = 0
        self.queue_lengths: Final = vec[i64]([0] * PRIORITY_COUNT)
        self.queued_bytes: Final = vec[i64]([0] * PRIORITY_COUNT)
        self.has_control_queue: Final = has_control_queue
        self.control_queue: Final = FrameQueue()  # served first, and never paused
        # Frames that were dequeued while their priority was paused.
        self.paused_queues: Final[vec[FrameQueue]] = create_queues(PRIORITY_COUNT)
        self.paused_frame_count: i64 = 0
        self.blocked_ingresses: Final[list[deque[BlockedIngress]]] = [deque() for _ in range(PRIORITY_COUNT)]
        self.blocked_count: i64 = 0
        self._last_priority: i64 = 0

    def pop_resumed_frame(self) -> Frame | None:
        """Return a deferred frame whose priority is no longer paused, round robin by priority, or None."""
        for offset in range(i64(1), i64(PRIORITY_COUNT + 1)):
            priority = (self._last_priority + offset) % PRIORITY_COUNT
            if self.paused_queues[priority].head is not None and not self.paused_mask >> priority & 1:
                self._last_priority = priority
                self.paused_frame_count -= 1
                return self.paused_queues[priority].pop()
        return None

    def unblock_ingress(self, priority: i64) -> None:
        """Offer one free queue slot of `priority` to the ingress that has been blocked longest."""
        if self.blocked_count and self.blocked_ingresses[priority]:
            self.blocked_count -= 1
            self.blocked_ingresses[priority].popleft().on_output_space(priority)

    def set_paused(self, priority: i64, is_paused: bool) -> None:
        priority_mask = i64(1) << priority
        self.paused_mask = self.paused_mask | priority_mask if is_paused else self.paused_mask & ~priority_mask

    def pop_any_frame(self) -> Frame | None:
        """Return a deferred frame, or else a control frame, or None."""
        for queue in self.paused_queues:
            if queue.head is not None:
                self.paused_frame_count -= 1
                return queue.pop()
        return None if self.control_queue.head is None else self.control_queue.pop()

    def reset_queues(self) -> None:
        """Record that the port has dropped all its frames, and unblock every ingress."""
        for priority in range(i64(PRIORITY_COUNT)):
            self.queue_lengths[priority] = self.queued_bytes[priority] = 0
            while self.blocked_ingresses[priority]:
                self.unblock_ingress(priority)
