"""Schedulers, which select the next frame that a port transmits."""

import heapq
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.network.ethernet.frame import Frame, FrameQueue, create_queues
from merlinpy.network.ethernet.params import (
    DrrParams,
    SchedulerParams,
    StrictPriorityParams,
    VirtualClockParams,
    WeightedParams,
)

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Scheduler(SubComponent):
    """The scheduler of one port. Override `rank`, or else `enqueue` and `dequeue`."""

    Params: ClassVar[Any] = SchedulerParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.port: Final[i64] = context.parent_arguments["port"]
        self.byte_time: float = context.parent_arguments["byte_time"]  # picoseconds per byte at the port's bandwidth
        self.class_count: i64 = 8
        self._is_classified_by_flow: Final[bool] = self.params.classes_by == "flow"
        self._arrival_count: i64 = 0
        self._rank_heap: Final[list[tuple[Any, int, Frame]]] = []

    def get_class(self, frame: Frame) -> i64:
        class_key = frame.flow_id if self._is_classified_by_flow else frame.priority
        return class_key if class_key < self.class_count else class_key % self.class_count

    def rank(self, frame: Frame) -> Any:
        """Return the sort key of `frame` when it is enqueued. The lowest key is sent first, with ties in FIFO order."""
        return 0

    def enqueue(self, frame: Frame) -> None:
        self._arrival_count += 1
        heapq.heappush(self._rank_heap, (self.rank(frame), self._arrival_count, frame))

    def dequeue(self) -> Frame:
        """Remove and return the next frame. Called only when the port is idle and the queue is not empty."""
        return heapq.heappop(self._rank_heap)[2]

    def sent(self, frame: Frame) -> None:
        """Called when the transmission of a frame from `dequeue` ends."""


@mypyc_attr(allow_interpreted_subclasses=True)
class FifoScheduler(Scheduler):
    """Serves packets in order of arrival."""


@mypyc_attr(allow_interpreted_subclasses=True)
class _ClassQueueScheduler(Scheduler):
    def __init__(self, context: ComponentContext, class_count: i64) -> None:
        super().__init__(context)
        self.class_count = class_count
        self._queues: Final[vec[FrameQueue]] = create_queues(class_count)

    def enqueue(self, frame: Frame) -> None:
        self._queues[self.get_class(frame)].push(frame)


@mypyc_attr(allow_interpreted_subclasses=True)
class StrictPriority(_ClassQueueScheduler):
    """Serves the class with the highest priority first. Classes of equal priority share a queue."""

    Params: ClassVar[Any] = StrictPriorityParams

    def __init__(self, context: ComponentContext) -> None:
        priorities = context.params.priorities
        super().__init__(context, len(priorities))
        level_by_priority = {priority: level for level, priority in enumerate(sorted(set(priorities), reverse=True))}
        self._levels: Final = vec[i64]([level_by_priority[priority] for priority in priorities])

    def enqueue(self, frame: Frame) -> None:
        self._queues[self._levels[self.get_class(frame)]].push(frame)

    def dequeue(self) -> Frame:
        level: i64 = 0
        while self._queues[level].head is None:
            level += 1
        return self._queues[level].pop()


@mypyc_attr(allow_interpreted_subclasses=True)
class WeightedRoundRobin(_ClassQueueScheduler):
    """Serves classes round robin. A class sends as many packets per round as its weight."""

    Params: ClassVar[Any] = WeightedParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context, len(context.params.weights))
        self._weights: Final = vec[i64](self.params.weights)
        self._cursor: i64 = 0
        self._sent_count: i64 = 0

    def dequeue(self) -> Frame:
        while self._sent_count >= self._weights[self._cursor] or self._queues[self._cursor].head is None:
            self._sent_count = 0
            self._cursor = (self._cursor + 1) % self.class_count
        self._sent_count += 1
        return self._queues[self._cursor].pop()


@mypyc_attr(allow_interpreted_subclasses=True)
class DeficitRoundRobin(_ClassQueueScheduler):
    """Serves classes round robin, each up to its byte deficit, which grows by a weighted quantum per round."""

    Params: ClassVar[Any] = DrrParams

    def __init__(self, context: ComponentContext) -> None:
        weights = context.params.weights
        super().__init__(context, len(weights))
        min_weight = min(weights)
        self.quanta: Final = vec[i64]([self.params.quantum * weight // min_weight for weight in weights])
        self.deficits: Final = vec[i64]([0] * len(weights))
        self.cursor: i64 = 0
        self.scan_step_count: i64 = 0  # cursor steps in the last `dequeue`

    def dequeue(self) -> Frame:
        self.scan_step_count = 0
        while True:
            cursor = self.cursor
            head_frame = self._queues[cursor].head
            if head_frame is not None and head_frame.size <= self.deficits[cursor]:
                self.deficits[cursor] -= head_frame.size
                return self._queues[cursor].pop()
            self.scan_step_count += 1
            self.cursor += 1
            if self.cursor == self.class_count:
                self.cursor = 0
                for i in range(self.class_count):
                    self.deficits[i] = i64(0) if self._queues[i].head is None else self.deficits[i] + self.quanta[i]


@mypyc_attr(allow_interpreted_subclasses=True)
class _FinishTagScheduler(_ClassQueueScheduler):
    """Serves the minimum tag first. Tags are picoseconds, and increase within a class."""

    def __init__(self, context: ComponentContext, class_count: i64) -> None:
        super().__init__(context, class_count)
        self._last_tags: Final = vec[float]([0.0] * int(class_count))

    @final
    def _assign_tag(self, frame: Frame, class_index: i64, start_time: float, service_time: float) -> None:
        last_tag = self._last_tags[class_index]
        frame.tag = (last_tag if last_tag > start_time else start_time) + service_time
        self._last_tags[class_index] = frame.tag

    @final
    def _push_frame(self, frame: Frame, class_index: i64) -> None:
        self._arrival_count += 1
        frame.arrival_order = self._arrival_count
        self._queues[class_index].push(frame)

    def dequeue(self) -> Frame:
        earliest_frame: Frame | None = None
        class_index: i64 = 0
        for i in range(self.class_count):
            head_frame = self._queues[i].head
            if head_frame is not None and (
                earliest_frame is None
                or head_frame.tag < earliest_frame.tag
                or (head_frame.tag == earliest_frame.tag and head_frame.arrival_order < earliest_frame.arrival_order)
            ):
                earliest_frame = head_frame
                class_index = i
        return self._queues[class_index].pop()


@mypyc_attr(allow_interpreted_subclasses=True)
class WeightedFairQueueing(_FinishTagScheduler):
    """Serves packets in the order in which generalized processor sharing with `weights` would finish them."""

    Params: ClassVar[Any] = WeightedParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context, len(context.params.weights))
        self.virtual_time: float = 0.0
        self._weights: Final = vec[i64](self.params.weights)
        self._frame_counts: Final = vec[i64]([0] * len(self._weights))  # per class, queued or in transmission
        self._active_weight: i64 = 0
        self._update_time: i64 = 0

    @final
    def _advance_virtual_time(self) -> None:
        now = self._event_queue.now
        if self._active_weight:
            self.virtual_time += float(now - self._update_time) / float(self._active_weight)
        self._update_time = now

    def enqueue(self, frame: Frame) -> None:
        self._advance_virtual_time()
        class_index = self.get_class(frame)
        weight = self._weights[class_index]
        if self._frame_counts[class_index] == 0:
            self._active_weight += weight
        self._frame_counts[class_index] += 1
        self._assign_tag(frame, class_index, self.virtual_time, float(frame.size) * self.byte_time / float(weight))
        self._push_frame(frame, class_index)

    def sent(self, frame: Frame) -> None:
        self._advance_virtual_time()
        class_index = self.get_class(frame)
        self._frame_counts[class_index] -= 1
        if self._frame_counts[class_index] == 0:
            self._active_weight -= self._weights[class_index]
        if self._active_weight == 0:
            self.virtual_time = 0.0
            for i in range(self.class_count):
                self._last_tags[i] = 0.0


@mypyc_attr(allow_interpreted_subclasses=True)
class VirtualClock(_FinishTagScheduler):
    """Serves packets in the order in which each class would finish them at its reserved rate."""

    Params: ClassVar[Any] = VirtualClockParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context, len(context.params.vticks))
        self._byte_times: Final = vec[float]([8e12 * virtual_tick for virtual_tick in self.params.vticks])
        uses_heap = self.params.equal_tags == "heap" and self.class_count > 1  # one class has no equal tags
        self._heap: Final[list[_TaggedFrame] | None] = [] if uses_heap else None

    def enqueue(self, frame: Frame) -> None:
        class_index = self.get_class(frame)
        self._assign_tag(
            frame, class_index, float(self._event_queue.now), float(frame.size) * self._byte_times[class_index]
        )
        if self._heap is None:
            self._push_frame(frame, class_index)
        else:
            heapq.heappush(self._heap, _TaggedFrame(frame))

    def dequeue(self) -> Frame:
        return super().dequeue() if self._heap is None else heapq.heappop(self._heap).frame


@final
class _TaggedFrame:
    def __init__(self, frame: Frame) -> None:
        self.frame: Final = frame

    def __lt__(self, other: _TaggedFrame) -> bool:
        return self.frame.tag < other.frame.tag
