"""Advances all processes together, one window at a time.

A window lasts the minimum boundary link delay, so no packet arrives in the window in which it was sent. After each
window, neighbours exchange one buffer, and an all-reduce determines the start time of the next window.
"""

import math
import pickle
import time
from array import array
from typing import TYPE_CHECKING, NamedTuple

from merlinpy.engine.request import NEVER
from merlinpy.network.router.drops import NOTIFICATION_DELAY, DropCounters
from merlinpy.parallel import serialization

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.parallel.boundary_links import BoundaryLinks
    from merlinpy.parallel.communicator import Communicator
    from merlinpy.parallel.process_directory import ProcessDirectory


class _WindowReduction(NamedTuple):
    """The all-reduce after a window: the minimum of `start`, and the maximum of each other field."""

    start: int  # time of the earliest pending event
    has_primaries: int
    has_no_primaries: int
    minimum_end_time: int
    is_past_deadline: int  # the wall-time slice has expired
    committed_time: int
    remote_drop_count: int  # dropped packets whose destination is in another process


class WindowSynchronizer:
    def __init__(
        self,
        context: RunContext,
        communicator: Communicator,
        boundaries: list[BoundaryLinks],
        directory: ProcessDirectory,
    ) -> None:
        self._scheduler = context.scheduler
        self._communicator = communicator
        self._boundaries = boundaries
        self._directory = directory
        self._codec = serialization.PayloadCodec(context, directory)
        self._drop_counters = context.get_shared(DropCounters, DropCounters)
        self._had_primaries = False
        self._last_release_time = 0  # time at which the last local primary component unregistered, in ps
        self._committed_time = 0
        self.window_count = 0

    def run(self, limit: int, wall_seconds: float) -> bool:
        """Run as `WindowScheduler.run` does, across processes. Return whether no events remain."""
        scheduler = self._scheduler
        deadline = time.perf_counter() + wall_seconds if self._communicator.is_root else math.inf
        pause_time = limit
        while True:
            reduction = self._exchange_buffers(time.perf_counter() > deadline)
            self._had_primaries |= bool(reduction.has_primaries)
            end_time = reduction.minimum_end_time if self._had_primaries and not reduction.has_primaries else NEVER
            if reduction.is_past_deadline:
                pause_time = min(pause_time, reduction.committed_time)
            if reduction.start >= min(pause_time, end_time + 2):
                break
            scheduler.endpoint_time_limit = pause_time
            self._run_window(reduction, min(pause_time, end_time + 2, reduction.start + scheduler.lookahead))
        earliest_time = self._exchange_buffers(False).start  # exact, since no packet was sent
        scheduler.end_time = end_time
        scheduler.committed_time = self._committed_time = min(earliest_time, limit, scheduler.get_end_horizon())
        return end_time == NEVER and earliest_time >= NEVER

    def _run_window(self, reduction: _WindowReduction, window_end: int) -> None:
        """Run one window. A process without primary components lags, since it may not pass `minimum_end_time`.

        The other processes then advance by half windows, so that both kinds of process work concurrently.
        """
        scheduler = self._scheduler
        has_primaries = scheduler.has_local_primaries()
        scheduler.has_remote_primaries = bool(reduction.has_primaries)
        scheduler.end_time = reduction.minimum_end_time if self._had_primaries and not has_primaries else NEVER
        if has_primaries and reduction.has_no_primaries:
            window_end = min(window_end, max(reduction.start, self._committed_time) + (scheduler.lookahead + 1) // 2)
        scheduler.run(window_end, math.inf)
        self._committed_time = max(self._committed_time, scheduler.committed_time)
        if has_primaries and not scheduler.has_local_primaries():
            self._last_release_time = scheduler.end_time
        self.window_count += 1

    def _exchange_buffers(self, is_past_deadline: bool) -> _WindowReduction:
        communicator, codec, remote_drops = self._communicator, self._codec, self._drop_counters.remote_drops
        next_start_time = self._scheduler.next_events.get_earliest_time()
        requests = []
        for boundary in self._boundaries:
            next_start_time = min(next_start_time, boundary.pop_earliest_time())
            writer, pickled_attachments = boundary.writer, b""
            if writer.packets_with_attachments:
                pickled_attachments = serialization.dumps(
                    list(map(codec.encode_attachments, writer.packets_with_attachments))
                )
                writer.packets_with_attachments = []
            requests += communicator.start_send(boundary.rank, writer.flush_words(), pickled_attachments)
        if remote_drops:
            next_start_time = min(next_start_time, min(drop_time for _, drop_time in remote_drops) + NOTIFICATION_DELAY)
        has_primaries = self._scheduler.has_local_primaries()
        minimum_end_time = self._committed_time if has_primaries else self._last_release_time
        committed_time = max(self._committed_time, self._scheduler.endpoint_time)
        maximized_values = (
            has_primaries,
            not has_primaries,
            minimum_end_time,
            is_past_deadline,
            committed_time,
            len(remote_drops),
        )
        reduced_values = array(
            "q", [next_start_time, *[-value for value in maximized_values]]
        )  # negated, so that one minimum reduction serves all
        requests.append(communicator.start_minimum_reduction(reduced_values))
        for boundary in self._boundaries:
            if incomplete_packets := boundary.unpack_incoming(communicator.receive_words(boundary.rank)):
                all_attachments = pickle.loads(communicator.receive_objects(boundary.rank))
                for request, attachments in zip(incomplete_packets, all_attachments, strict=True):
                    codec.decode_attachments(request, attachments)
        communicator.wait_for_requests(requests)
        reduction = _WindowReduction(reduced_values[0], *[-value for value in reduced_values[1:]])
        if reduction.remote_drop_count:
            self._forward_drop_notifications()
        return reduction

    def _forward_drop_notifications(self) -> None:
        """Send each drop notification to the process of the packet's destination, which may be no neighbour."""
        buffers: list[list[object]] = [[] for _ in range(self._communicator.size)]
        for request, drop_time in self._drop_counters.remote_drops:
            attachments = self._codec.encode_attachments(request)
            request.payload = request._metadata = None
            buffers[self._directory.get_rank(request.address)].append((request, drop_time, attachments))
        self._drop_counters.remote_drops.clear()
        for buffer in self._communicator.exchange_buffers(list(map(serialization.dumps, buffers))):
            for request, drop_time, attachments in pickle.loads(buffer):
                self._codec.decode_attachments(request, attachments)
                self._drop_counters.notify_destination(request, drop_time)
