"""Selects the packets that a timeline shows, while they are being sent."""

import heapq
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.routing.hashing import hash_flow

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext

_MIN_PRUNE_LENGTH: Final = 1024


@final
class PacketSelector:
    """Keeps the logs of `count` packets: the slowest, or a uniform sample, which is those with the highest hash."""

    def __init__(self, count: int, keeps_slowest: bool) -> None:
        self._count: Final = count
        self._keeps_slowest: Final = keeps_slowest
        # Priority, source address, packet index, push count and log. Several networks may share an address.
        self._heap: Final[list[tuple[int, int, int, int, TraceLog]]] = []
        self._push_count = 0
        self._unranked: list[tuple[int, int, TraceLog]] = []  # packets whose latency is not yet known
        self._prune_length = _MIN_PRUNE_LENGTH

    def offer_packet(self, source: i64, index: i64, trace_log: TraceLog | None) -> TraceLog | None:
        """Return the log for packet `index` of `source`, or None. `trace_log` is set if it is traced already."""
        if self._keeps_slowest:
            if len(self._unranked) >= self._prune_length:
                self._rank_packets(-1)
            trace_log = trace_log or TraceLog()
            self._unranked.append((source, index, trace_log))
            return trace_log
        priority = hash_flow(0, source, 0, index)
        if len(self._heap) < self._count or priority >= self._heap[0][0]:
            trace_log = trace_log or TraceLog()
            self._push_packet(priority, source, index, trace_log)
        return trace_log

    def _push_packet(self, priority: int, source: int, index: int, trace_log: TraceLog) -> None:
        self._push_count += 1
        heapq.heappush(self._heap, (priority, source, index, self._push_count, trace_log))
        if len(self._heap) > self._count:
            heapq.heappop(self._heap)

    def _rank_packets(self, now: int) -> None:
        """Rank the packets that have left the network. If `now` is not negative, rank the others by their age."""
        packets, self._unranked = self._unranked, []
        for source, index, trace_log in packets:
            end_time = now
            for event, time, _ in trace_log.events[-2:]:  # "reordered" may follow "received"
                if event == "received" or event.startswith("dropped"):
                    end_time = time
            if end_time < 0:
                self._unranked.append((source, index, trace_log))
            else:
                self._push_packet(end_time - trace_log.events[0][1], source, index, trace_log)
        self._prune_length = 2 * len(self._unranked) + _MIN_PRUNE_LENGTH

    def list_packets(self, now: int) -> list[tuple[int, int, TraceLog]]:
        """Return the source address, index and log of each selected packet, once the run has ended at `now`."""
        self._rank_packets(now)
        return [(source, index, trace_log) for _, source, index, _, trace_log in sorted(self._heap)]


def get_packet_selector(run_context: RunContext) -> PacketSelector | None:
    """Return the run's selector, or None unless its timeline shows packets."""
    timeline = run_context.graph.timeline
    if timeline is None or not timeline.packet_count:
        return None
    count, keeps_slowest = timeline.packet_count, timeline.keeps_slowest
    selector: PacketSelector = run_context.get_shared(PacketSelector, lambda: PacketSelector(count, keeps_slowest))
    return selector
