"""The sharing policy of parallel tasks: each resource is split equally, and unused capacity is redistributed."""

import math
from collections.abc import Callable
from typing import Final, cast, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.flow.activity import Activity, SharingPolicy
from merlinpy.engine.flow.resource import Resource
from merlinpy.engine.indexed_heap import EventHeap

_EXHAUSTED_FRACTION: Final = 1e-12  # a resource is exhausted when at most this fraction of its capacity remains
_ROUNDING_FACTOR: Final = 1.0 + 1e-12


@final
class Task(Activity):
    """One unit of work, whose `demands` all progress at the same relative rate."""

    def __init__(self, start: float, on_done: Callable[[], object] | None) -> None:
        super().__init__(start, on_done)
        self.resource_states = vec[_ResourceState]()
        self.amounts = vec[float]()
        self.visit_stamp: i64 = 0
        self.granted_rate = 0.0  # accumulated while the rates are being solved
        self.last_increment = 0.0  # the rate granted in the task's last allocation round


@final
class _ResourceState:
    """The tasks of one resource, and its capacity during the allocation rounds."""

    def __init__(self, capacity: float) -> None:
        self.capacity: Final = capacity
        self.tasks = vec[Task]()
        self.visit_stamp: i64 = 0
        self.remaining_capacity = 0.0
        self.unsatisfied_count: i64 = 0  # tasks whose rates can still increase
        self.satisfied_usage = 0.0  # usage of the satisfied tasks' last increments
        self.pending_usage = 0.0  # `satisfied_usage` until the current round has subtracted it


@final
class EqualShares(SharingPolicy):
    def __init__(self) -> None:
        self._resource_states: Final[dict[Resource, _ResourceState]] = {}
        self._changed_tasks: list[Task] = []
        self._visit_stamp: i64 = 0
        self._finish_heap: Final[EventHeap[Task]] = EventHeap()  # earliest tasks of each connected component

    def add_activity(self, activity: Activity) -> None:
        task = cast(Task, activity)
        for resource, amount in task.demands.items():
            state = self._resource_states.get(resource)
            if state is None:
                state = self._resource_states[resource] = _ResourceState(resource.capacity)
            state.tasks = append(state.tasks, task)
            task.resource_states = append(task.resource_states, state)
            task.amounts = append(task.amounts, amount)
        self._changed_tasks.append(task)

    def remove_activity(self, activity: Activity) -> None:
        self._discard_finish_time(activity)
        self._changed_tasks.append(cast(Task, activity))

    def _discard_finish_time(self, activity: Activity) -> None:
        if activity.heap_handle >= 0:
            self._finish_heap.remove(activity.heap_handle).heap_handle = -1

    def update_rates(self, now: float) -> float:
        if self._changed_tasks:
            self._visit_stamp += 1
            for task in self._changed_tasks:
                for state in task.resource_states:
                    if state.visit_stamp != self._visit_stamp:
                        self._solve_component(self._find_connected_tasks(state), now)
                if task.is_active and len(task.resource_states) == 0:
                    self._solve_component(vec[Task]([task]), now)
            self._changed_tasks = []
        return self._finish_heap.get_min_time()

    def _solve_component(self, tasks: vec[Task], now: float) -> None:
        _allocate_rates(tasks)
        earliest_finish_time = math.inf
        for task in tasks:
            self._discard_finish_time(task)
            task.suspend_progress(now)
            task.resume_progress(now, task.granted_rate)
            earliest_finish_time = min(earliest_finish_time, task.finish_time)
        for task in tasks:
            if task.finish_time <= earliest_finish_time * _ROUNDING_FACTOR:
                task.heap_handle = self._finish_heap.push(task.finish_time, task)

    def _find_connected_tasks(self, start_state: _ResourceState) -> vec[Task]:
        """Return the tasks that are connected to `start_state` through shared resources (breadth-first search)."""
        component = self._visit_resource(start_state, vec[Task]())
        visited_count: i64 = 0
        while visited_count < len(component):
            for state in component[visited_count].resource_states:
                if state.visit_stamp != self._visit_stamp:
                    component = self._visit_resource(state, component)
            visited_count += 1
        return component

    def _visit_resource(self, state: _ResourceState, component: vec[Task]) -> vec[Task]:
        """Reset `state` for allocation, remove its inactive tasks, and append its unvisited tasks to `component`."""
        tasks = state.tasks
        active_count: i64 = 0
        for task in tasks:
            if task.is_active:
                tasks[active_count] = task
                active_count += 1
                if task.visit_stamp != self._visit_stamp:
                    task.visit_stamp = self._visit_stamp
                    task.granted_rate = 0.0
                    component = append(component, task)
        if active_count < len(tasks):
            state.tasks = tasks[:active_count]
        state.visit_stamp = self._visit_stamp
        state.remaining_capacity = state.capacity
        state.unsatisfied_count = active_count
        state.satisfied_usage = 0.0
        return component

    def pop_finished(self, until: float) -> list[Activity]:
        finished_tasks: list[Activity] = []
        while self._finish_heap.get_min_time() <= until:
            task = self._finish_heap.pop()
            task.heap_handle = -1
            finished_tasks.append(task)
        return finished_tasks


def _allocate_rates(unsatisfied_tasks: vec[Task]) -> None:
    """In each round, raise each rate by an equal share of the remaining capacity, until a resource is exhausted.

    To match SimGrid's times, a satisfied task's last increment is subtracted again in every later round.
    """
    while len(unsatisfied_tasks):
        for task in unsatisfied_tasks:
            rate_increment = task.rate_limit - task.granted_rate
            for i in range(len(task.resource_states)):
                state = task.resource_states[i]
                equal_share = state.remaining_capacity / (float(state.unsatisfied_count) * task.amounts[i])
                rate_increment = min(rate_increment, equal_share)
                state.pending_usage = state.satisfied_usage
            task.last_increment = rate_increment
            task.granted_rate += rate_increment
        for task in unsatisfied_tasks:
            for i in range(len(task.resource_states)):
                state = task.resource_states[i]
                state.remaining_capacity -= state.pending_usage + task.last_increment * task.amounts[i]
                state.pending_usage = 0.0
        remaining_tasks = vec[Task]()
        for task in unsatisfied_tasks:
            is_satisfied = task.granted_rate * _ROUNDING_FACTOR >= task.rate_limit
            for state in task.resource_states:
                is_satisfied = is_satisfied or state.remaining_capacity <= state.capacity * _EXHAUSTED_FRACTION
            if is_satisfied:
                for i in range(len(task.resource_states)):
                    state = task.resource_states[i]
                    state.unsatisfied_count -= 1
                    state.satisfied_usage += task.last_increment * task.amounts[i]
            else:
                remaining_tasks = append(remaining_tasks, task)
        unsatisfied_tasks = remaining_tasks
