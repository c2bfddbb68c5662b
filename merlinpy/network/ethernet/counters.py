"""Counters of the frames that a network has sent, delivered and dropped."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.network.ethernet.frame import Frame, FrameListener
from merlinpy.network.router.drops import FAILURE_REASONS

PORT_FULL: Final = 0
POLICY_DROP: Final = 1
INGRESS_FULL: Final = 2
ROUTED_TO_FAILED_LINK: Final = 3
QUEUED_FOR_FAILED_LINK: Final = 4
ON_FAILED_LINK: Final = 5
HEADROOM_FULL: Final = 6
_REASONS: Final = (
    "the port was full",
    "picked by the drop policy",
    "the input was full",
    *FAILURE_REASONS,
    "the PFC headroom was full",
)


class FrameMonitor:
    """Receives a callback when any frame leaves the network."""

    def on_delivery(self, frame: Frame) -> None:
        raise NotImplementedError

    def on_drop(self, frame: Frame, reason: str) -> None:
        raise NotImplementedError


@final
class FrameCounters:
    def __init__(self) -> None:
        self.sent_count: i64 = 0
        self.delivered_count: i64 = 0
        self.aborted_connection_count: i64 = 0
        self.monitor: FrameMonitor | None = None
        self.failure_victims: Final[set[FrameListener]] = set()  # routed to a failed link since the last restoration
        self._drop_counts: Final = vec[i64]([0] * len(_REASONS))

    def drop_frame(self, frame: Frame, reason: i64) -> None:
        self._drop_counts[reason] += 1
        if reason == ROUTED_TO_FAILED_LINK:
            self.failure_victims.add(frame.listener)
        if self.monitor is not None:
            self.monitor.on_drop(frame, _REASONS[reason])
        frame.listener.on_drop(frame)

    def count_congestion_drops(self) -> int:
        """Return the total of the ports' `congestion_drop_count`."""
        return self._drop_counts[PORT_FULL] + self._drop_counts[POLICY_DROP] + self._drop_counts[HEADROOM_FULL]

    def get_drops_by_reason(self) -> dict[str, int]:
        return {reason: self._drop_counts[i] for i, reason in enumerate(_REASONS) if self._drop_counts[i]}
