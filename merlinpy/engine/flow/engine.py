"""Runs flows, parallel tasks and delays on one clock, in seconds."""

import math
from collections.abc import Sequence
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError, check_interrupt
from merlinpy.engine.flow.activity import Activity, SharingPolicy
from merlinpy.engine.flow.equal_shares import EqualShares, Task
from merlinpy.engine.flow.max_min import Flow, MaxMin
from merlinpy.engine.flow.resource import Load, Resource, Route
from merlinpy.engine.flow.varying import Callback, VaryingTask, VaryingTransfer
from merlinpy.engine.indexed_heap import EventHeap

_ROUNDING_FACTOR: Final = 1.0 + 1e-12  # times within this factor differ only by rounding


@final
class FlowEngine:
    """Activities may start at any time. Each calls `done()` when it ends, from within `step` or `run`.

    Flows and parallel tasks have different sharing policies, so one resource cannot serve both.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._flows: Final = MaxMin()
        self._tasks: Final = EqualShares()
        self._flow_resources: Final[set[Resource]] = set()
        self._task_resources: Final[set[Resource]] = set()
        self._delays: Final[EventHeap[Activity]] = EventHeap()
        self._started_count: i64 = 0

    def after(self, delay: float, done: Callback) -> Activity:
        return self._start_activity(Activity(self.now, done), delay, None)

    def start_flow(
        self,
        size: float,
        resources: Sequence[Resource],
        done: Callback = None,
        delay: float = 0.0,
        weight: float = 1.0,
        limit: float = math.inf,
        shares: Sequence[float] = (),
    ) -> Activity:
        """After `delay`, move `size` through all of `resources` at a weighted max-min fair rate of at most `limit`.

        With `shares`, resource i carries only the fraction `shares[i]` of the flow.
        """
        _check_non_negative(size, "a flow's size")
        if not (0.0 < weight < math.inf and limit > 0.0):
            raise ConfigError(f"a flow's weight and limit must be above 0, not {weight} and {limit}.")
        flow = Flow(self.now, done)
        demands = flow.demands
        minimum_capacity = math.inf
        has_fractions = len(shares) > 0
        for index, resource in enumerate(resources):
            fraction = shares[index] if has_fractions else 1.0
            capacity = _get_capacity(resource) / fraction
            if not resource.shared:
                limit = min(limit, capacity)
            elif capacity < math.inf:
                demand_count = len(demands)
                previous_demand = demands.setdefault(resource, weight * fraction)
                if len(demands) == demand_count:  # the flow crosses the resource again
                    demands[resource] = previous_demand + weight * fraction
                minimum_capacity = min(minimum_capacity, capacity)
                if self._task_resources and resource in self._task_resources:
                    raise _make_mixed_use_error(resource)
        self._flow_resources.update(demands)
        if limit < minimum_capacity:
            flow.rate_limit = limit / weight
        flow.remaining_work = size / weight
        return self._start_activity(flow, delay, self._flows)

    def start_transfer(
        self, route: Route, size: float, done: Callback = None, window: float = math.inf, after: float = 0.0
    ) -> Activity:
        """Start a flow of `size` bytes after the route's latency, with the weight 1 / latency (SimGrid's CM02)."""
        if route.variation is not None:
            return VaryingTransfer(self, route, size, done, window, after).activity
        latency = route.latency
        if latency == 0.0:
            return self.start_flow(size, route.hops, done, after, shares=route.fractions)
        rate_limit = window / (2.0 * latency)
        return self.start_flow(size, route.hops, done, after + latency, 1.0 / latency, rate_limit, route.fractions)

    def start_task(self, load: Load, done: Callback = None) -> Activity:
        """Start a parallel task, which shares each resource equally with the other tasks (SimGrid's L07)."""
        if load.variation is not None:
            return VaryingTask(self, load, done).activity
        minimum_time = load.minimum_time
        _check_non_negative(minimum_time, "a task's minimum time")
        task = Task(self.now, done)
        for resource, amount in load.amounts.items():
            _check_non_negative(amount, "an amount of work")
            if amount > 0.0:
                capacity = _get_capacity(resource)
                if not resource.shared:
                    minimum_time = max(minimum_time, amount / capacity)
                elif capacity < math.inf:
                    task.demands[resource] = amount
                    if resource in self._flow_resources:
                        raise _make_mixed_use_error(resource)
                    self._task_resources.add(resource)
        if minimum_time > 0.0:
            task.rate_limit = 1.0 / minimum_time
        task.remaining_work = 1.0
        return self._start_activity(task, load.latency, self._tasks)

    def _start_activity(self, activity: Activity, delay: float, policy: SharingPolicy | None) -> Activity:
        _check_non_negative(delay, "a delay")
        self._started_count += 1
        activity.sequence_number = self._started_count
        if activity.remaining_work > 0.0 and (activity.demands or activity.rate_limit < math.inf):
            activity.policy = policy
        activity.heap_handle = self._delays.push(self.now + delay, activity)
        return activity

    def cancel(self, activity: Activity) -> None:
        """Cancel `activity` without invoking its callback. A finished activity is unchanged."""
        if activity.end == math.inf:
            activity.is_cancelled = True
            _deactivate_activity(activity)
            if activity.on_cancel is not None:
                activity.on_cancel()
            if activity.heap_handle >= 0:
                self._delays.remove(activity.heap_handle).heap_handle = -1

    def step(self, until: float = math.inf) -> bool:
        """Advance to the next activation or completion. Return False if there is none by `until`."""
        delays = self._delays
        finished_activities: list[Activity] = []
        event_time = delays.get_min_time()
        if event_time > self.now:  # recompute rates only after all events of the current time
            event_time = min(event_time, min(self._flows.update_rates(self.now), self._tasks.update_rates(self.now)))
            if event_time > until or event_time == math.inf:
                return False
            self.now = max(self.now, event_time)
            horizon_time = self.now * _ROUNDING_FACTOR
            finished_activities = self._flows.pop_finished(horizon_time) + self._tasks.pop_finished(horizon_time)
            for activity in finished_activities:
                _deactivate_activity(activity)
        started_activities: list[Activity] = []
        while delays.get_min_time() <= self.now * _ROUNDING_FACTOR:
            activity = delays.pop()
            activity.heap_handle = -1
            (finished_activities if activity.policy is None else started_activities).append(activity)
        if len(started_activities) > 1:
            started_activities.sort(key=_get_sequence_number)
        for activity in started_activities:
            assert activity.policy is not None
            activity.is_active = True
            activity.policy.add_activity(activity)
        if len(finished_activities) > 1:
            finished_activities.sort(key=_get_sequence_number)
        for activity in finished_activities:
            if not activity.is_cancelled:
                activity.end = self.now
                callback = activity.on_done
                activity.on_done = None
                if callback is not None:
                    callback()
        return True

    def run(self, until: float = math.inf) -> float:
        """Run until no activity remains, or until the time `until`. Return the current time."""
        while self.step(until):
            check_interrupt()
        if self.now < until < math.inf:
            self.now = until
        return self.now


def _deactivate_activity(activity: Activity) -> None:
    if activity.is_active and activity.policy is not None:
        activity.is_active = False
        activity.policy.remove_activity(activity)


def _get_sequence_number(activity: Activity) -> int:
    return activity.sequence_number


def _check_non_negative(value: float, description: str) -> None:
    if not 0.0 <= value < math.inf:
        raise ConfigError(f"{description} must be a finite number of at least 0, not {value}.")


def _get_capacity(resource: Resource) -> float:
    capacity = resource.capacity
    if not capacity > 0.0:
        raise ConfigError(f"work on {resource.name!r} would never end, since its capacity is {capacity:g}.")
    return capacity


def _make_mixed_use_error(resource: Resource) -> ConfigError:
    return ConfigError(f"{resource.name!r} cannot serve both flows and parallel tasks in one engine. Use one kind.")
