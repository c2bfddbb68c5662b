"""Weighted max-min fairness by incremental progressive filling.

A flow's rate is its weight times its *level*. All levels rise from zero, and a resource that saturates freezes its
unfrozen flows: it is their bottleneck. A change propagates only through saturated resources, to flows at an equal or
higher level. Only those flows are unfrozen and solved again; all others keep their rates.
"""

import math
from collections.abc import Callable
from typing import Final, cast, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.flow.activity import Activity, SharingPolicy
from merlinpy.engine.flow.resource import Resource
from merlinpy.engine.indexed_heap import IndexedHeap

_UNFROZEN: Final = -1.0  # the level of a flow that has no bottleneck yet
_ROUNDING_FACTOR: Final = 1.0 + 1e-12  # levels within this factor differ only by rounding


@final
class Flow(Activity):
    """`demands`, `rate` and `rate_limit` are in units of level, so the work is the size divided by the weight."""

    def __init__(self, start: float, on_done: Callable[[], object] | None) -> None:
        super().__init__(start, on_done)
        self.level = 0.0
        self.bottleneck: i64 = -1
        self.resource_ids = vec[i64]()
        self.weights = vec[float]()


@final
class _ResourceState:
    """The flows of one resource, and the running sums of their weights and rates."""

    def __init__(self, index: i64, capacity: float) -> None:
        self.index: Final = index
        self.capacity = capacity
        self.flows = vec[Flow]()  # removed flows remain at level 0 until the next compaction
        self.weights = vec[float]()
        self.removed_count: i64 = 0
        self.is_saturated = False
        self.is_dirty = False
        self.load = 0.0  # total rate of the frozen flows
        self.unfrozen_count: i64 = 0
        self.unfrozen_weight = 0.0

    def estimate_level(self) -> float:
        """Return the level at which the resource saturates; a lower bound if frozen flows are above that level."""
        return (self.capacity - self.load) / self.unfrozen_weight if self.unfrozen_weight > 0.0 else 0.0

    def recompute_sums(self) -> float:
        """Recompute the running sums to remove accumulated rounding error. Return the maximum frozen level."""
        flows, weights = self.flows, self.weights
        load = total_weight = maximum_level = 0.0
        for i in range(len(flows)):
            level = flows[i].level
            if level == _UNFROZEN:
                total_weight += weights[i]
            else:
                load += weights[i] * level
                if level > maximum_level:
                    maximum_level = level
        self.load = load
        self.unfrozen_weight = total_weight
        return maximum_level

    def compute_saturation_level(self) -> float:
        """Return the level at which the resource saturates if higher frozen flows are lowered to that level."""
        flows, weights = self.flows, self.weights
        level = 0.0
        while True:  # Newton's method, from below
            load = total_weight = 0.0
            for i in range(len(flows)):
                flow_level = flows[i].level
                if flow_level == _UNFROZEN or flow_level > level:
                    total_weight += weights[i]
                else:
                    load += weights[i] * flow_level
            next_level = (self.capacity - load) / total_weight
            if next_level <= level:
                return level
            level = next_level

    def record_removal(self) -> None:
        self.removed_count += 1
        if 4 * self.removed_count > len(self.flows):
            flows, weights = vec[Flow](), vec[float]()
            for i in range(len(self.flows)):
                if self.flows[i].is_active:
                    flows = append(flows, self.flows[i])
                    weights = append(weights, self.weights[i])
            self.flows = flows
            self.weights = weights
            self.removed_count = 0


@final
class MaxMin(SharingPolicy):
    def __init__(self, lists_changes: bool = False) -> None:
        """With `lists_changes`, each flow that gets a new rate is appended to `changed_flows`."""
        self._lists_changes: Final = lists_changes
        self.changed_flows: Final[list[Flow]] = []
        self._resource_ids: Final[dict[Resource, int]] = {}
        self._states = vec[_ResourceState]()
        self._free_states: Final[list[_ResourceState]] = []  # reusable; each modelled a removed flow's rate limit
        self._dirty_ids = vec[i64]()  # resources whose flows changed; the first `_dirty_count` entries are valid
        self._dirty_count: i64 = 0
        self._unfrozen_count: i64 = 0
        self._current_level = 0.0  # level of the last resource that saturated in this update
        self._saturation_heap: Final = IndexedHeap()  # unsaturated resources by a lower bound on their saturation level
        self._finish_heap: Final = IndexedHeap()  # saturated resources by the earliest finish time of their flows

    def add_activity(self, activity: Activity) -> None:
        flow = cast(Flow, activity)
        for resource, weight in flow.demands.items():
            index = self._resource_ids.get(resource)
            if index is None:
                index = self._resource_ids[resource] = self._create_state(resource.capacity).index
            self._attach_flow(flow, self._states[index], weight)
        if flow.rate_limit < math.inf:
            state = self._free_states.pop() if self._free_states else self._create_state(0.0)
            state.capacity = flow.rate_limit
            self._attach_flow(flow, state, 1.0)
        self._unfreeze_flow(flow)

    def _create_state(self, capacity: float) -> _ResourceState:
        state = _ResourceState(len(self._states), capacity)
        self._states = append(self._states, state)
        self._dirty_ids = append(self._dirty_ids, 0)
        self._saturation_heap.add_slot()
        self._finish_heap.add_slot()
        return state

    def _attach_flow(self, flow: Flow, state: _ResourceState, weight: float) -> None:
        flow.resource_ids = append(flow.resource_ids, state.index)
        flow.weights = append(flow.weights, weight)
        state.flows = append(state.flows, flow)
        state.weights = append(state.weights, weight)

    def remove_activity(self, activity: Activity) -> None:
        flow = cast(Flow, activity)
        if flow.level != _UNFROZEN:
            self._unfreeze_flow(flow)
        self._freeze_flow(flow, 0.0, -1)
        for index in flow.resource_ids:
            self._states[index].record_removal()
        if flow.rate_limit < math.inf:
            self._free_states.append(self._states[flow.resource_ids[-1]])

    def update_rates(self, now: float) -> float:
        saturation_heap = self._saturation_heap
        self._current_level = 0.0
        self._propagate_changes()
        while self._unfrozen_count:
            state = self._states[saturation_heap.peek_item()]
            if state.unfrozen_count == 0:
                saturation_heap.discard_item(state.index)
            elif state.estimate_level() > saturation_heap.peek_key():
                saturation_heap.set_key(state.index, state.estimate_level())
            else:
                self._saturate_resource(state, now)
        saturation_heap.clear()
        return self._finish_heap.peek_key()

    def _propagate_changes(self) -> None:
        """Unfreeze the flows bottlenecked by dirty resources, transitively."""
        visited_count: i64 = 0
        while visited_count < self._dirty_count:
            index = self._dirty_ids[visited_count]
            state = self._states[index]
            visited_count += 1
            if state.is_saturated:
                state.is_saturated = False
                self._finish_heap.discard_item(index)
                for flow in state.flows:
                    if flow.bottleneck == index:
                        self._unfreeze_flow(flow)
        for i in range(visited_count):
            index = self._dirty_ids[i]
            state = self._states[index]
            state.is_dirty = False
            if state.unfrozen_count:
                self._saturation_heap.set_key(index, state.estimate_level())
        self._dirty_count = 0

    def _saturate_resource(self, state: _ResourceState, now: float) -> None:
        """Freeze the flows of `state` if the exact sums confirm that it saturates next; otherwise requeue it."""
        maximum_level = state.recompute_sums()
        # Flows at or below the current level are final. Clamp the level, or rounding could cause an infinite loop.
        level = max(state.estimate_level(), self._current_level)
        index = state.index
        if maximum_level > level * _ROUNDING_FACTOR:
            level = max(state.compute_saturation_level(), self._current_level * _ROUNDING_FACTOR)
            for flow in state.flows:
                if flow.level > level or flow.level == maximum_level:
                    self._unfreeze_flow(flow)
            self._propagate_changes()
            return
        self._saturation_heap.discard_item(index)
        if level > self._saturation_heap.peek_key() * _ROUNDING_FACTOR:
            self._saturation_heap.set_key(index, level)
            return
        self._current_level = level
        earliest_finish_time = math.inf
        for flow in state.flows:
            if flow.level == _UNFROZEN:
                self._freeze_flow(flow, level, index)
                if self._lists_changes and flow.rate != level:
                    self.changed_flows.append(flow)
                flow.suspend_progress(now)
                flow.resume_progress(now, level)
                earliest_finish_time = min(earliest_finish_time, flow.finish_time)
        state.is_saturated = True
        self._finish_heap.set_key(index, earliest_finish_time)

    def _unfreeze_flow(self, flow: Flow) -> None:
        states, resource_ids, weights = self._states, flow.resource_ids, flow.weights
        for i in range(len(resource_ids)):
            state = states[resource_ids[i]]
            state.load -= weights[i] * flow.level
            state.unfrozen_weight += weights[i]
            state.unfrozen_count += 1
            if not state.is_dirty:
                state.is_dirty = True
                dirty_count = self._dirty_count
                self._dirty_ids[dirty_count] = state.index
                self._dirty_count = dirty_count + 1
        flow.level = _UNFROZEN
        flow.bottleneck = -1
        self._unfrozen_count += 1

    def _freeze_flow(self, flow: Flow, level: float, bottleneck: i64) -> None:
        states, resource_ids, weights = self._states, flow.resource_ids, flow.weights
        for i in range(len(resource_ids)):
            state = states[resource_ids[i]]
            state.load += weights[i] * level
            state.unfrozen_count -= 1
            state.unfrozen_weight = state.unfrozen_weight - weights[i] if state.unfrozen_count else 0.0
        flow.level = level
        flow.bottleneck = bottleneck
        self._unfrozen_count -= 1

    def pop_finished(self, until: float) -> list[Activity]:
        finished_flows: list[Activity] = []
        while self._finish_heap.peek_key() <= until:
            index = self._finish_heap.peek_item()
            self._finish_heap.discard_item(index)
            for flow in self._states[index].flows:
                if flow.bottleneck == index and flow.finish_time <= until:
                    finished_flows.append(flow)
        return finished_flows
