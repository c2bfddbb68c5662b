"""Work on resources with profiles. It runs as one ordinary activity per interval in which they are constant."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.activity import Activity
from merlinpy.engine.flow.profile import MAX_CHANGES, find_next_change, is_up
from merlinpy.engine.flow.resource import Load, Resource, Route, Variation

type Callback = Callable[[], object] | None


class Engine(Protocol):
    now: float

    def after(self, delay: float, done: Callback) -> Activity: ...
    def cancel(self, activity: Activity) -> None: ...
    def start_task(self, load: Load, done: Callback) -> Activity: ...
    def start_flow(
        self,
        size: float,
        resources: Sequence[Resource],
        done: Callback,
        delay: float,
        weight: float,
        limit: float,
        shares: Sequence[float],
    ) -> Activity: ...


class _VaryingWork:
    """`activity` represents all of the work. If the work fails, its `end` stays infinite."""

    def __init__(self, engine: Engine, variation: Variation, done: Callback, delay: float) -> None:
        self._engine, self._variation = engine, variation
        self.activity = Activity(engine.now, done)
        self.activity.on_cancel = self._cancel_interval
        self._start_time = engine.now + delay
        self._latency_end = self._start_time + variation.get_timing(self._start_time)[0]
        self._remaining_fraction = 1.0
        self._change_count = 0
        self._interval_activity: Activity | None = None
        self._interval_work = 0.0  # the initial `remaining_work` of `_interval_activity`
        self._timer = engine.after(delay, partial(self._begin_interval, self._start_time))

    def _start_activity(self, time: float) -> Activity | None:
        """Start the remaining work on the resources as they are at `time`. Return None if one has no capacity."""
        raise NotImplementedError

    def _begin_interval(self, time: float) -> None:
        engine, variation = self._engine, self._variation
        if self._interval_activity is not None:
            self._interval_activity.suspend_progress(engine.now)
            self._remaining_fraction *= max(0.0, self._interval_activity.remaining_work) / (self._interval_work or 1.0)
        self._cancel_interval()
        if not is_up(variation.state_profiles, time):
            self._fail_work()
            return
        self._change_count += 1
        if self._change_count > MAX_CHANGES:
            raise ConfigError(
                f"the work spans more changes of {variation.profiles[0].name} than the limit of {MAX_CHANGES:,}."
            )
        end_time = find_next_change(variation.profiles, time)
        if time < self._latency_end:
            end_time = min(end_time, self._latency_end)
        elif activity := self._start_activity(time):
            self._interval_activity, self._interval_work = activity, activity.remaining_work
        elif end_time == math.inf:
            self._fail_work()
        if end_time < math.inf:
            self._timer = engine.after(max(0.0, end_time - engine.now), partial(self._begin_interval, end_time))

    def _cancel_interval(self) -> None:
        self._engine.cancel(self._timer)
        if self._interval_activity is not None:
            self._engine.cancel(self._interval_activity)
            self._interval_activity = None

    def _fail_work(self) -> None:
        if self.activity.on_failure:
            self.activity.on_failure()

    def _finish_work(self) -> None:
        self._cancel_interval()
        self.activity.end = self._engine.now
        if self.activity.on_done:
            self.activity.on_done()


class VaryingTransfer(_VaryingWork):
    """As in SimGrid, the rate never exceeds the route's bandwidth at the start of the transfer."""

    def __init__(self, engine: Engine, route: Route, size: float, done: Callback, window: float, delay: float) -> None:
        assert route.variation is not None
        super().__init__(engine, route.variation, done, delay)
        self._route, self._size, self._window = route, size, window
        fractions = route.fractions or [1.0] * len(route.hops)
        links = zip(self._list_links(self._start_time), fractions, strict=True)
        self._rate_limit = min((link.capacity / fraction for link, fraction in links), default=0.0) or math.inf

    def _list_links(self, time: float) -> list[Resource]:
        return [self._variation.get_resource(link, time) for link in self._route.hops]

    def _start_activity(self, time: float) -> Activity | None:
        links, latency = self._list_links(time), self._variation.get_timing(time)[0]
        if not all(link.capacity for link in links):
            return None
        weight, window_limit = (1 / latency, self._window / (2 * latency)) if latency else (1.0, math.inf)
        size, rate_limit = self._size * self._remaining_fraction, min(self._rate_limit, window_limit)
        return self._engine.start_flow(size, links, self._finish_work, 0.0, weight, rate_limit, self._route.fractions)


class VaryingTask(_VaryingWork):
    def __init__(self, engine: Engine, load: Load, done: Callback) -> None:
        assert load.variation is not None
        super().__init__(engine, load.variation, done, 0.0)
        self._amounts = load.amounts

    def _start_activity(self, time: float) -> Activity | None:
        fraction, get_resource = self._remaining_fraction, self._variation.get_resource
        amounts = {
            get_resource(resource, time): amount * fraction for resource, amount in self._amounts.items() if amount
        }
        if not all(resource.capacity for resource in amounts):
            return None
        minimum_time = self._variation.get_timing(time)[1] * fraction
        return self._engine.start_task(Load(amounts, 0.0, minimum_time), self._finish_work)
