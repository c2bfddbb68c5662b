"""Advances all event queues, one synchronization window at a time.

No message reaches another queue in less than a window, so within a window each queue runs independently.
"""

from typing import Final, final

from librt.time import time as wall_time
from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.request import NEVER

_STRIDES_PER_BARRIER: Final = 16  # staggered strides between barriers
_PREFETCH_QUEUE_COUNT: Final = 512  # more event queues than this seldom fit the CPU cache
_PREFETCH_DISTANCE: Final = 1  # queues between two stages of prefetching


class QueueRunner:
    """Runs the event queues that hold nothing but a built-in router, without loading them into the CPU cache."""

    def run_queue(self, queue_index: i64, until: i64) -> i64:
        """See `EventQueue.run`."""
        raise NotImplementedError

    def get_last_event_time(self) -> i64:
        """Return the time of the last event of all these queues, which do not keep their own."""
        return 0

    def prefetch_queue(self, next_index: i64, later_index: i64, last_index: i64) -> None:
        """Prefetch for three queues that run soon, in this order. Each is passed in all three positions in turn."""


@final
class WindowScheduler:
    def __init__(self, queue_count: i64) -> None:
        links = LinkLayer(queue_count)
        self.links: Final = links
        self.next_events: Final = links.next_events
        self.event_queues: Final = vec[EventQueue]([EventQueue(links, index) for index in range(queue_count)])
        self.global_queue: Final = EventQueue(LinkLayer(1), 0)  # runs at the barrier between windows
        self._runner = QueueRunner()
        self._has_runner: Final = vec[bool]([False] * queue_count)
        self.window: i64 = NEVER
        self._stride: i64 = NEVER  # the window length if host links are ignored
        self._uplink_delay: i64 = NEVER  # minimum delay from an endpoint to its router
        self._downlink_delay: i64 = NEVER
        self.lookahead: i64 = 0  # maximum lead of another process, in ps
        self.endpoint_time_limit: i64 = 0  # time up to which endpoints may advance beyond `until`, in ps
        self.endpoint_time: i64 = 0  # current simulation time of the endpoints, in ps
        self.has_remote_primaries = False
        self.minimum_end_time: i64 = 0  # lower bound on the time at which the last primary unregisters, in ps
        self.committed_time: i64 = 0  # every event before this time has run
        self.end_time: i64 = NEVER  # time at which the last primary component unregistered
        self.running_index: i64 = 0  # index of the queue that ran last
        self._is_reversed = False
        self.load_checksum: i64 = 0
        self._primary_queue_count: i64 = 0  # event queues with primary components

    def limit_window(self, length: i64) -> None:
        """Limit the window to `length` ps. Zero gives a 1 ps window, which repeats until it has no events."""
        self.window = min(self.window, max(length, i64(1)))
        self._stride = min(self._stride, length)

    def limit_by_host_link(self, uplink_delay: i64, downlink_delay: i64) -> None:
        self.window = min(self.window, max(min(uplink_delay, downlink_delay), i64(1)))
        self._uplink_delay = min(self._uplink_delay, uplink_delay)
        self._downlink_delay = min(self._downlink_delay, downlink_delay)
        self._stride = min(self._stride, uplink_delay + downlink_delay)

    def set_runner(self, queue_index: i64, runner: QueueRunner) -> None:
        """Let `runner`, which is the same for all queues, run a queue that will never have timers."""
        self._runner = runner
        self._has_runner[queue_index] = True

    def get_last_event_time(self) -> i64:
        time = self._runner.get_last_event_time()
        for event_queue in self.event_queues:
            time = max(time, event_queue.now)
        return time

    def start(self) -> None:
        for event_queue in self.event_queues:
            self.next_events.schedule_wakeup(event_queue.queue_index, 0)
            if event_queue.primary_count:
                self._primary_queue_count += 1

    def add_primary(self, event_queue: EventQueue) -> None:
        """Count one more primary component of `event_queue`, after `start`."""
        self._primary_queue_count += i64(event_queue.primary_count == 0)
        event_queue.primary_count += 1

    def has_primaries(self) -> bool:
        return self._primary_queue_count > 0 or self.has_remote_primaries

    def has_local_primaries(self) -> bool:
        return self._primary_queue_count > 0

    def get_maximum_skew(self) -> i64:
        """Return the maximum lead of one event queue over another, in ps."""
        return max(max(self.window, self._stride), self.lookahead)

    def get_end_horizon(self) -> i64:
        """Return the exclusive end of the run. As in SST, the picosecond after `end_time` still runs."""
        return self.end_time + 2

    def run(self, until: i64, wall_seconds: float) -> None:
        """Run the events before `until`. Return early at the end of the run, or after `wall_seconds`."""
        deadline = wall_time() + wall_seconds
        runs_since_clock_read: i64 = 0
        self.next_events.next_observation_time = min(max(until, self.endpoint_time_limit), self.minimum_end_time)
        is_staggered = self.window > 1 and 4 * (self._stride - self.window) > self.window
        while True:
            start_time = self.next_events.get_earliest_time()
            time_limit = min(until, self.get_end_horizon())
            if start_time >= time_limit:
                self.committed_time = time_limit
                return
            self.committed_time = start_time
            if runs_since_clock_read > 32:
                runs_since_clock_read = 0
                if wall_time() > deadline:
                    return
            end_time = min(time_limit, self.minimum_end_time)
            if is_staggered and start_time + self.window < end_time:
                runs_since_clock_read += self._run_staggered(
                    start_time, min(end_time, start_time + _STRIDES_PER_BARRIER * self._stride)
                )
            else:
                runs_since_clock_read += self._run_window(min(start_time + self.window, time_limit))

    def _run_staggered(self, start_time: i64, until: i64) -> i64:
        """Alternate routers and endpoints, each advancing by the round-trip delay of a host link."""
        stride = self._stride
        uplink_delay = min(self._uplink_delay, stride)
        downlink_delay = min(self._downlink_delay, stride)
        router_time = start_time
        endpoint_time = self.endpoint_time
        endpoint_limit = max(until, min(min(self.endpoint_time_limit, self.minimum_end_time), self.get_end_horizon()))
        run_count: i64 = 0
        while start_time < until:
            router_time = min(
                min(max(router_time, start_time) + stride, max(endpoint_time, start_time) + uplink_delay), until
            )
            run_count += self._run_due_queues(
                router_time, self.next_events.collect_due_queues(router_time, True, False)
            )
            endpoint_time = min(
                min(max(endpoint_time, start_time) + stride, router_time + downlink_delay), endpoint_limit
            )
            run_count += self._run_due_queues(
                endpoint_time, self.next_events.collect_due_queues(endpoint_time, False, True)
            )
            start_time = self.next_events.get_earliest_time()
        self.endpoint_time = endpoint_time
        return run_count

    def _run_window(self, until: i64) -> i64:
        """Run one window. Queues with primary components run first, so that no queue passes the run's end time."""
        return self._run_due_queues(until, self.next_events.collect_due_queues(until, True, True))

    def _run_due_queues(self, until: i64, queue_count: i64) -> i64:
        next_events = self.next_events
        due_indexes = next_events.due_indexes
        self._is_reversed = not self._is_reversed
        if self.window == 1:
            # With zero-delay links the execution order matters, so it is fixed: the credits of a crossbar tick
            # arrive before the timers of that picosecond.
            self._run_nonprimary_queues(until, queue_count, True)
            self._run_nonprimary_queues(until, queue_count, False)
        elif self._is_reversed:  # the queues that ran last are still in the CPU cache
            for i in range(queue_count >> 1):
                due_indexes[i], due_indexes[queue_count - 1 - i] = due_indexes[queue_count - 1 - i], due_indexes[i]
        deferred_count: i64 = 0
        for i in range(queue_count):
            queue_index = due_indexes[i]
            had_primaries = not self._has_runner[queue_index] and self.event_queues[queue_index].primary_count > 0
            if had_primaries or until <= self.minimum_end_time:
                self._run_due_queue(i, queue_count, until)
                if not had_primaries or self.event_queues[queue_index].primary_count:
                    continue
                self._release_primary_queue()
            due_indexes[deferred_count] = queue_index
            deferred_count += 1
        # Otherwise a remote primary outlasts the local ones.
        if until > self.minimum_end_time or not self.has_remote_primaries:
            until = min(until, self.get_end_horizon())
        for i in range(deferred_count):
            self._run_due_queue(i, deferred_count, until)
        return queue_count

    def _run_due_queue(self, position: i64, queue_count: i64, until: i64) -> None:
        if len(self.event_queues) > _PREFETCH_QUEUE_COUNT:
            self._prefetch_queues(position, queue_count)
        self._run_queue(self.next_events.due_indexes[position], until)

    def _run_queue(self, queue_index: i64, until: i64) -> None:
        self.running_index = queue_index
        if self._has_runner[queue_index]:
            next_time = self._runner.run_queue(queue_index, until)
        else:
            next_time = self.event_queues[queue_index].run(until)
        self.next_events.schedule_wakeup(queue_index, next_time)

    def _prefetch_queues(self, position: i64, queue_count: i64) -> None:
        """Prefetch for the queues after `position` among the due ones."""
        if position + 3 * _PREFETCH_DISTANCE < queue_count:
            due_indexes = self.next_events.due_indexes
            next_index = due_indexes[position + _PREFETCH_DISTANCE]
            if self._has_runner[next_index]:
                later_index = due_indexes[position + 2 * _PREFETCH_DISTANCE]
                self._runner.prefetch_queue(next_index, later_index, due_indexes[position + 3 * _PREFETCH_DISTANCE])
            else:
                self.load_checksum = self.event_queues[next_index].load_state()

    def _run_nonprimary_queues(self, until: i64, queue_count: i64, is_router: bool) -> None:
        next_events = self.next_events
        for i in range(queue_count):
            queue_index = next_events.due_indexes[i]
            if next_events.is_router(queue_index) == is_router and not self.event_queues[queue_index].primary_count:
                self._run_queue(queue_index, until)

    def _release_primary_queue(self) -> None:
        self._primary_queue_count -= 1
        if self._primary_queue_count == 0:
            self.end_time = 0
            for event_queue in self.event_queues:
                self.end_time = max(self.end_time, event_queue.last_release_time)

    def flush_deferred_state(self) -> None:
        for event_queue in self.event_queues:
            event_queue.flush_deferred_state(self.committed_time)
