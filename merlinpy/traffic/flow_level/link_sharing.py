"""Times transfers over shared links with fluid queues. Sizes are in bytes and times in picoseconds.

A link's queue integrates the excess of its load over its capacity. While the queues of its path have space, a transfer
is sent at its peak rate, and needs only one event. A full queue throttles its transfers: they go to the max-min solver,
and stay there until they end. Each link sees the rate at the source, so a path's delay is that of its longest queue.
"""

import math
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine import units
from merlinpy.engine.delay_queue import DelayBucketQueue, Event, LazyTimer
from merlinpy.engine.flow.max_min import Flow, MaxMin
from merlinpy.engine.flow.resource import QueueLimits, Resource
from merlinpy.engine.handler import Handler

_LOAD_TOLERANCE: Final = 1e-9  # allows for rounding in the sum of the rates


@final
class SharedLink(Handler):
    """A link of `capacity` bytes per picosecond. As a handler, it is called when its queue is due to be full."""

    def __init__(self, sharing: LinkSharing, name: str, capacity: float, limits: QueueLimits) -> None:
        self._sharing: Final = sharing
        self.resource: Final = Resource(name, capacity)
        self.capacity: Final = capacity
        self.load_limit: Final = capacity * (1.0 + _LOAD_TOLERANCE)
        self.buffer_size: Final[float] = limits.buffer_size
        self.kmin: Final[float] = limits.kmin
        self.kmax: Final[float] = limits.kmax
        self.pmax: Final[float] = limits.pmax
        # The time from a mark to the packet's departure. Any backlog beyond `kmin` then waits in upstream ports.
        self.mark_lead: Final[float] = limits.kmin / capacity if limits.marks_arrivals else 0.0
        self.spray_factor: Final[float] = limits.spray_factor
        self._max_imbalance: Final[float] = limits.max_imbalance
        self._previous_load = 0.0  # before the changes at `_backlog_time`
        self.load = 0.0  # sum of the rates of all transfers
        self.backlog = 0.0  # the queued bytes at `_backlog_time`
        self._backlog_time: i64 = 0
        self.is_full = False
        self.is_changed = False
        self.transfer_count: i64 = 0
        self.carried_bytes = 0.0
        # The first `entry_count` entries include all active transfers, and some that have ended.
        self.entries = vec[Transfer]()
        self.entry_count: i64 = 0
        self.fill_timer: Final = LazyTimer(sharing.events, self, 0)

    def update_backlog(self, now: i64) -> None:
        if self.backlog > 0.0 or self.load > self.load_limit:
            backlog = self.backlog + (self.load - self.capacity) * float(now - self._backlog_time)
            self.backlog = max(min(backlog, self.buffer_size), 0.0)
        if now > self._backlog_time:
            self._previous_load = self.load
        self._backlog_time = now

    def compute_spraying_delay(self, duration: float) -> float:
        """Return the time by which the busiest port is behind the others, after `duration` at the latest load."""
        load = min(self._previous_load, self.capacity)
        imbalance = self.spray_factor * math.sqrt(max(load * duration, 0.0)) - (self.capacity - load) * duration
        return min(imbalance, self._max_imbalance) / self.capacity

    def invoke_callback(self, value: i64) -> bool:
        self._sharing.mark_changed(self)
        self._sharing.on_change.invoke_callback(0)
        return True

    def add_entry(self, transfer: Transfer) -> None:
        if self.entry_count > 2 * self.transfer_count + 8:
            self._compact_entries()
        position = self.entry_count
        if position == len(self.entries):
            self.entries = append(self.entries, transfer)
        else:
            self.entries[position] = transfer
        self.entry_count = position + 1
        self.transfer_count += 1

    def _compact_entries(self) -> None:
        kept_count: i64 = 0
        for position in range(self.entry_count):
            if self.entries[position].is_active:
                self.entries[kept_count] = self.entries[position]
                kept_count += 1
        self.entry_count = kept_count


@final
class LinkPath:
    """A transfer at rate r uses `weights[link] * r` of each link, and its rate is at most `rate_limit`."""

    def __init__(self, weights: dict[SharedLink, float], rate_limit: float) -> None:
        self.links: Final = vec[SharedLink](list(weights))
        self.weights: Final = vec[float](list(weights.values()))
        self.demands: Final[dict[Resource, float]] = {}  # of the links without a buffer, which always limit the rate
        self.link_rate = math.inf
        for link, weight in weights.items():
            if link.buffer_size == 0.0:
                self.demands[link.resource] = weight
                self.link_rate = min(self.link_rate, link.capacity / weight)
        self.peak_rate: Final = min(rate_limit, self.link_rate)


class Transfer(Event):
    """`size` bytes on `path`."""

    def __init__(self, path: LinkPath, size: float) -> None:
        super().__init__()
        self.path: Final = path
        self.size: Final = size
        self.is_active = False
        self.rate_limit = path.peak_rate
        self.rate = 0.0
        self.transmission: _Transmission | None = None  # set while the transfer is sent at `rate_limit`
        self.flow: Flow | None = None  # set while the solver assigns the rate

    def get_remaining_bytes(self, now: i64) -> float:
        if self.transmission is not None:
            return float(self.transmission.due_time - now) * self.rate
        flow = self.flow
        if flow is None:
            return self.size if self.is_active else 0.0
        return max(flow.finish_time - float(now), 0.0) * flow.rate if flow.rate > 0.0 else flow.remaining_work

    def handle_overload(self) -> None:
        """Called when the queue of a link that marks packets is growing."""

    def handle_transmission_end(self, queueing_delay: i64, spraying_delay: i64) -> None:
        raise NotImplementedError


@final
class _Transmission(Event):
    """The end of `transfer` at a constant rate. It has no effect once the rate has changed."""

    def __init__(self, sharing: LinkSharing, transfer: Transfer) -> None:
        super().__init__()
        self._sharing: Final = sharing
        self._transfer: Final = transfer

    def handle_event(self) -> None:
        if self._transfer.transmission is self:
            self._sharing.end_transfer(self._transfer)


@final
class LinkSharing(Handler):
    """Call `update_rates` after the last change of each picosecond. `on_change` is called when that is due."""

    def __init__(self, events: DelayBucketQueue, on_change: Handler) -> None:
        self.events: Final = events
        self.on_change: Final = on_change
        self._solver: Final = MaxMin(True)
        self._throttled_transfers: Final[dict[object, Transfer]] = {}  # by flow
        self._changed_links: Final[list[SharedLink]] = []
        self._needs_solver = False
        self._timer: Final = LazyTimer(events, self, 0)

    def start_transfer(self, transfer: Transfer) -> None:
        links = transfer.path.links
        transfer.is_active = True
        is_blocked = False
        for position in range(len(links)):
            links[position].add_entry(transfer)
            is_blocked = is_blocked or links[position].is_full
        if is_blocked and transfer.size > 0.0:
            self._throttle_transfer(transfer, transfer.size)
        else:
            self._start_transmission(transfer, transfer.size)

    def limit_rate(self, transfer: Transfer, rate_limit: float) -> None:
        """Change the peak rate of the active `transfer`."""
        remaining_bytes = transfer.get_remaining_bytes(self.events.event_queue.now)
        transfer.rate_limit = rate_limit
        if transfer.flow is None:
            self._start_transmission(transfer, remaining_bytes)
        else:
            self._throttle_transfer(transfer, remaining_bytes)
        if self._needs_solver or self._changed_links:
            self.on_change.invoke_callback(0)

    def _start_transmission(self, transfer: Transfer, remaining_bytes: float) -> None:
        transmission = _Transmission(self, transfer)
        transfer.transmission = transmission
        self.events.add_event(transmission, round_time(remaining_bytes / transfer.rate_limit))
        if transfer.size > 0.0:
            self._set_rate(transfer, transfer.rate_limit)

    def _set_rate(self, transfer: Transfer, rate: float) -> None:
        path, rate_change, now = transfer.path, rate - transfer.rate, self.events.event_queue.now
        transfer.rate = rate
        for position in range(len(path.links)):
            link = path.links[position]
            link.update_backlog(now)
            link.load += path.weights[position] * rate_change
            if link.load > link.load_limit or link.is_full:
                self.mark_changed(link)

    def mark_changed(self, link: SharedLink) -> None:
        if not link.is_changed:
            link.is_changed = True
            self._changed_links.append(link)

    def _throttle_transfer(self, transfer: Transfer, remaining_bytes: float) -> None:
        """Give `transfer` to the solver, with the links that are full now."""
        self._remove_flow(transfer)
        path, flow = transfer.path, Flow(0.0, None)
        flow.demands = path.demands
        if len(path.demands) < len(path.links):
            flow.demands = path.demands.copy()
            for position in range(len(path.links)):
                if path.links[position].is_full:
                    flow.demands[path.links[position].resource] = path.weights[position]
        if transfer.rate_limit < path.link_rate:
            flow.rate_limit = transfer.rate_limit
        flow.remaining_work = remaining_bytes
        flow.is_active = True
        transfer.transmission = None
        transfer.flow = flow
        self._throttled_transfers[flow] = transfer
        self._solver.add_activity(flow)
        self._needs_solver = True

    def _remove_flow(self, transfer: Transfer) -> None:
        flow = transfer.flow
        if flow is not None:
            transfer.flow = None
            flow.is_active = False
            self._solver.remove_activity(flow)
            del self._throttled_transfers[flow]

    def end_transfer(self, transfer: Transfer) -> None:
        path = transfer.path
        transfer.is_active = False
        transfer.transmission = None
        rate = transfer.rate
        self._set_rate(transfer, 0.0)
        queueing_delay = spraying_delay = 0.0
        for position in range(len(path.links)):
            link = path.links[position]
            if link.backlog > 0.0:
                queueing_delay = max(queueing_delay, link.backlog / link.capacity)
            if link.spray_factor > 0.0 and rate > 0.0:
                spraying_delay = max(spraying_delay, link.compute_spraying_delay(transfer.size / rate))
            link.carried_bytes += path.weights[position] * transfer.size
            link.transfer_count -= 1
            if link.transfer_count == 0:
                link.load = 0.0  # discards the accumulated rounding error
                link.entry_count = 0
        if self._changed_links:
            self.on_change.invoke_callback(0)
        transfer.handle_transmission_end(round_time(queueing_delay), round_time(spraying_delay))

    def update_rates(self) -> None:
        """Alternate between the solver and the links. Each pass sees one set of rates, so its order has no effect."""
        now = self.events.event_queue.now
        while self._needs_solver or self._changed_links:
            if self._needs_solver:
                self._run_solver(now)
            while self._changed_links:
                self._check_link(self._changed_links.pop(), now)

    def _run_solver(self, now: i64) -> None:
        self._needs_solver = False
        finish_time = self._solver.update_rates(float(now))
        if finish_time == math.inf:
            self._timer.cancel()
        else:
            self._timer.set_time(max(now, round_time(finish_time)))
        for flow in self._solver.changed_flows:
            self._set_rate(self._throttled_transfers[flow], flow.rate)
        self._solver.changed_flows.clear()

    def _check_link(self, link: SharedLink, now: i64) -> None:
        link.is_changed = False
        if link.load <= link.load_limit:
            link.is_full = link.is_full and link.load >= link.capacity * (1.0 - _LOAD_TOLERANCE)
            return
        link.update_backlog(now)
        fill_delay = round_time((link.buffer_size - link.backlog) / (link.load - link.capacity))
        link.is_full = fill_delay == 0
        if not link.is_full and fill_delay < units.MAX_TIME:
            link.fill_timer.set_time(now + fill_delay)
        if link.is_full or link.kmin < math.inf:
            for position in range(link.entry_count):
                transfer = link.entries[position]
                if transfer.is_active and transfer.size > 0.0:
                    flow = transfer.flow
                    if link.is_full and (flow is None or link.resource not in flow.demands):
                        self._throttle_transfer(transfer, transfer.get_remaining_bytes(now))
                    transfer.handle_overload()

    def invoke_callback(self, value: i64) -> bool:
        """End the throttled transfers that finish now."""
        self._needs_solver = True
        self.on_change.invoke_callback(0)
        for flow in self._solver.pop_finished(float(self.events.event_queue.now) + 0.5):
            transfer = self._throttled_transfers[flow]
            self._remove_flow(transfer)
            self.end_transfer(transfer)
        return True


def round_time(picoseconds: float) -> i64:
    return i64(int(min(picoseconds, 2.0 * units.MAX_TIME) + 0.5))
