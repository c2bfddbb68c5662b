"""The operations that implement tasks, and a job's allocation of nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.activity import Activity
from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.engine.flow.profile import Profile
from merlinpy.engine.flow.resource import Link, Load, Resource
from merlinpy.platforms.applications.nodes import Node
from merlinpy.platforms.applications.patterns import Floats, Ranks

MAX_IN_FLIGHT = 2_000_000

type CompletionCallback = Callable[[Ranks], None]


class Allocation:
    """A job's nodes and in-flight activities. `is_shared` is true if another job names some of the same hosts."""

    def __init__(self, engine: FlowEngine, nodes: Sequence[Node], is_shared: bool) -> None:
        self.nodes = nodes
        self.busy_until = engine.now  # a lower bound on the job's finish time, unless it is killed
        self.profiles: set[Profile] = set()  # those that its tasks have met
        self.on_failure: Callable[[], None] | None = None
        self.is_shared = is_shared
        self._engine = engine
        self._in_flight: dict[int, Activity] = {}
        self._started_count = 0

    @property
    def now(self) -> float:
        return self._engine.now

    def start_timer(self, delay: float, on_complete: Callable[[], None]) -> None:
        self.busy_until = max(self.busy_until, self.now + delay)
        self.start_timeout(delay, on_complete)

    def start_timeout(self, delay: float, on_expiry: Callable[[], None]) -> None:
        """Start a timer that the job does not wait for."""
        self._track_activity(self._engine.after(delay, self._wrap_callback(on_expiry)))

    def start_task(self, load: Load, on_complete: Callable[[], None]) -> None:
        activity = self._engine.start_task(load, self._wrap_callback(on_complete))
        if load.variation:
            activity.on_failure = self.on_failure
            self.profiles.update(load.variation.profiles)
        self._track_activity(activity)

    def start_flow(
        self, size: float, resources: Sequence[Resource], weight: int, on_complete: Callable[[], None]
    ) -> None:
        self._track_activity(self._engine.start_flow(size, resources, self._wrap_callback(on_complete), weight=weight))

    def cancel_all(self) -> None:
        for activity in self._in_flight.values():
            self._engine.cancel(activity)
        self._in_flight.clear()

    def _wrap_callback(self, on_complete: Callable[[], None]) -> Callable[[], None]:
        self._started_count += 1
        return partial(self._complete_activity, self._started_count, on_complete)

    def _complete_activity(self, activity_id: int, on_complete: Callable[[], None]) -> None:
        del self._in_flight[activity_id]
        on_complete()

    def _track_activity(self, activity: Activity) -> None:
        self._in_flight[self._started_count] = activity
        if len(self._in_flight) > MAX_IN_FLIGHT:
            raise ConfigError(f"a job has more reads and writes in flight than the limit of {MAX_IN_FLIGHT:,}.")


class Operation:
    """One operation of a task. `run_counts` holds the number of completions per rank."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.run_counts = np.zeros(len(allocation.nodes))

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        """Start the operation on `ranks`. `on_complete` receives each rank exactly once, when it completes."""
        raise NotImplementedError

    def get_resources(self) -> set[Resource]:
        """Return the resources on which the operation may contend with other jobs."""
        return set()

    def iterate_link_bytes(self) -> Iterator[tuple[Link, float]]:
        """Yield each shared link with the bytes that completed runs have sent over it."""
        return iter(())


def _iterate_link_bytes(load: Load, run_count: float) -> Iterator[tuple[Link, float]]:
    return (
        (link, byte_count * run_count)
        for link, byte_count in load.amounts.items()
        if run_count and isinstance(link, Link) and link.shared
    )


def _group_by_value(ranks: Ranks, values: Floats) -> Iterator[tuple[Ranks, float]]:
    """Yield the groups of `ranks` that have equal `values`, each with its value."""
    if (values == values[0]).all():
        yield ranks, float(values[0])
        return
    sorted_indices = np.argsort(values, kind="stable")
    for rank_group in np.split(sorted_indices, np.flatnonzero(np.diff(values[sorted_indices])) + 1):
        yield ranks[rank_group], float(values[rank_group[0]])


class Delay(Operation):
    """An operation on an uncontended device, whose duration is known in advance."""

    def __init__(self, allocation: Allocation, seconds: Floats) -> None:
        super().__init__(allocation)
        self._seconds = seconds
        self.iteration_count = 1  # task iterations merged into one delay

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        for rank_group, seconds in _group_by_value(ranks, self._seconds[ranks]):
            self.allocation.start_timer(seconds * self.iteration_count, partial(on_complete, rank_group))


class DeviceQueue(NamedTuple):
    """Devices that each serve one request at a time: a node's GPUs, or its GPU interconnect."""

    resource: Resource  # represents the devices in contention checks
    free_times: list[float]


class QueuedOperation(Operation):
    """Occupies `device_count` devices of each rank's queue for `seconds`. Idle devices are preferred, then by index."""

    def __init__(
        self, allocation: Allocation, seconds: Floats, queues: Sequence[DeviceQueue], device_count: int
    ) -> None:
        super().__init__(allocation)
        self._seconds, self._queues, self._device_count = seconds.tolist(), queues, device_count

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        now, end_times = self.allocation.now, []
        for rank in ranks.tolist():
            free_times, seconds = self._queues[rank].free_times, self._seconds[rank]
            is_busy = [time > now for time in free_times]
            devices = sorted(range(len(free_times)), key=is_busy.__getitem__)[: self._device_count]
            for device_index in devices:
                free_times[device_index] = max(now, free_times[device_index]) + seconds
            end_times.append(max(free_times[device_index] for device_index in devices) if seconds else now)
        for rank_group, end_time in _group_by_value(ranks, np.array(end_times)):
            self.allocation.start_timer(end_time - now, partial(on_complete, rank_group))

    def get_resources(self) -> set[Resource]:
        return {queue.resource for queue in self._queues}


class JobParallelTask(Operation):
    """One parallel task for the whole job."""

    def __init__(self, allocation: Allocation, load: Load) -> None:
        super().__init__(allocation)
        self._load = load

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        self.allocation.start_task(self._load, partial(on_complete, ranks))

    def get_resources(self) -> set[Resource]:
        return {resource for resource in self._load.amounts if resource.shared}

    def iterate_link_bytes(self) -> Iterator[tuple[Link, float]]:
        return _iterate_link_bytes(self._load, float(self.run_counts[0]))


class PerRankTask(Operation):
    """One parallel task for each rank in `loads`."""

    def __init__(self, allocation: Allocation, loads: Mapping[int, Load]) -> None:
        super().__init__(allocation)
        self._loads = loads
        self._has_load = np.isin(np.arange(len(self.run_counts)), list(loads))

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        has_load = self._has_load[ranks]
        if not has_load.all():
            on_complete(ranks[~has_load])
        for single_rank in ranks[has_load, None]:
            self.allocation.start_task(self._loads[single_rank.item()], partial(on_complete, single_rank))

    def get_resources(self) -> set[Resource]:
        return {resource for load in self._loads.values() for resource in load.amounts if resource.shared}

    def iterate_link_bytes(self) -> Iterator[tuple[Link, float]]:
        for rank, load in self._loads.items():
            yield from _iterate_link_bytes(load, float(self.run_counts[rank]))


class DiskAccess(Operation):
    """Each rank transfers `sizes[rank]` bytes on each of its disks. A disk is a sequence of bandwidth resources."""

    def __init__(
        self,
        allocation: Allocation,
        sizes: Floats,
        local_disks: Mapping[int, Sequence[Resource]],
        striped_disks: Sequence[Sequence[Resource]],
    ) -> None:
        """A rank in `local_disks` uses only its own disk. Every other rank uses all `striped_disks`."""
        super().__init__(allocation)
        self._sizes, self._local_disks, self._striped_disks = sizes, local_disks, striped_disks
        self._is_local = np.isin(np.arange(len(sizes)), list(local_disks))

    def start_ranks(self, ranks: Ranks, on_complete: CompletionCallback) -> None:
        is_local = self._is_local[ranks]
        for single_rank in ranks[is_local, None]:
            disk = self._local_disks[single_rank.item()]
            self.allocation.start_flow(self._sizes[single_rank].item(), disk, 1, partial(on_complete, single_rank))
        if not is_local.all():
            for rank_group, stripe_bytes in _group_by_value(ranks[~is_local], self._sizes[ranks[~is_local]]):
                self._start_stripes(rank_group, stripe_bytes, on_complete)

    def _start_stripes(self, rank_group: Ranks, stripe_bytes: float, on_complete: CompletionCallback) -> None:
        """Equal stripes that start together finish together, so they form one flow weighted by their count."""
        remaining_count = len(self._striped_disks)

        def complete_stripe() -> None:
            nonlocal remaining_count
            remaining_count -= 1
            if not remaining_count:
                on_complete(rank_group)

        for disk in self._striped_disks:
            self.allocation.start_flow(stripe_bytes * len(rank_group), disk, len(rank_group), complete_stripe)

    def get_resources(self) -> set[Resource]:
        return {resource for disk in (*self._local_disks.values(), *self._striped_disks) for resource in disk}
