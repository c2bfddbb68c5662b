"""Translates each task type into operations on a job's nodes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import Link, Load, Resource
from merlinpy.platforms.all_to_all import AllToAll
from merlinpy.platforms.applications import patterns
from merlinpy.platforms.applications.jobs import Job
from merlinpy.platforms.applications.model import Task
from merlinpy.platforms.applications.nodes import BurstBuffer, Machine, Node
from merlinpy.platforms.applications.operations import (
    Allocation,
    Delay,
    DeviceQueue,
    DiskAccess,
    JobParallelTask,
    Operation,
    PerRankTask,
    QueuedOperation,
)
from merlinpy.platforms.applications.patterns import Floats, TrafficMatrix
from merlinpy.platforms.clusters import FlatCluster, LazyDict
from merlinpy.platforms.zones import VivaldiZone

MAX_STRIPES = 2**24  # limit per wide-striped task on (ranks with data) * (node count)


class TaskPlan(NamedTuple):
    """One task iteration. Each rank starts `rank_operations` independently; `job_operation` follows a barrier."""

    rank_operations: list[Operation]
    job_operation: Operation | None = None
    flops: float = 0.0
    bytes: float = 0.0

    @property
    def operations(self) -> list[Operation]:
        return [*self.rank_operations, self.job_operation] if self.job_operation else self.rank_operations


class _Disk(NamedTuple):
    read: tuple[Resource, Resource]
    write: tuple[Resource, Resource]


class DeviceState:
    """The state of the nodes' devices, for all jobs of a run."""

    def __init__(self, machine: Machine, window: float) -> None:
        self.machine, self.window = machine, window
        self.disks = LazyDict(self._create_disk)
        self.gpus = LazyDict[Node, DeviceQueue](lambda node: _create_queue(node, "GPUs", node.devices.num_gpus))
        self.gpu_links = LazyDict[Node, DeviceQueue](lambda node: _create_queue(node, "GPU links", 1))

    @cached_property
    def _transit_hosts(self) -> set[str]:
        """Names of the hosts whose links may carry the traffic of jobs on other hosts."""
        host_names = set().union(*{node.devices.pfs_targets for node in self.machine.nodes.values()})
        for zone in self.machine.platform.zones:
            if isinstance(zone, VivaldiZone):
                host_names.update(f"router_{member.name}" for member in zone.members)
            for segment in zone.list_declared_segments():
                host_names.update((segment.start.name, segment.end.name))
        return host_names

    def get_exclusive_links(self, node: Node) -> set[Link]:
        """Return the links that carry only the traffic of `node`."""
        host, zone = node.host, node.host.zone
        if not isinstance(zone, FlatCluster) or host.name in self._transit_hosts:
            return set()
        router = zone.members[zone.size]
        links = {*zone.find_segments(host, router)[0].links, *zone.find_segments(router, host)[0].links}
        return links.difference([zone.backbone])

    def get_burst_buffer(self, node: Node) -> BurstBuffer:
        if node.devices.burst_buffer is None:
            location = self.machine.get_location(node.host)
            raise ConfigError(f"{location} has no burst buffer. Set its node_local_bb to true.")
        return node.devices.burst_buffer

    def _create_disk(self, node: Node) -> _Disk:
        """Reads and writes each have a bandwidth limit, and their sum is limited to the larger of the two."""
        buffer, name = self.get_burst_buffer(node), f"{node.host.name}'s burst buffer"
        total_limit = Resource(name, max(buffer.read_bw, buffer.write_bw))
        return _Disk((Resource(name, buffer.read_bw), total_limit), (Resource(name, buffer.write_bw), total_limit))


def _create_queue(node: Node, device_name: str, device_count: int) -> DeviceQueue:
    return DeviceQueue(Resource(f"{node.host.name}'s {device_name}", device_count), [0.0] * device_count)


def _iterate_leaf_tasks(tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        yield from _iterate_leaf_tasks(task.tasks) if task.type == "sequence" else [task]


class TaskPlanner:
    """Plans the tasks of one job, whose formulas have been evaluated."""

    def __init__(self, job: Job, allocation: Allocation, devices: DeviceState) -> None:
        self._allocation, self._devices, self._gpu_count = allocation, devices, job.gpus_per_node
        self._platform, self._nodes = devices.machine.platform, allocation.nodes
        self._host_names = [node.host.name for node in self._nodes]
        phases = [phase for phase in (job.application.on_init, *job.application.phases) if phase]
        leaf_tasks = (task for phase in phases for task in _iterate_leaf_tasks(phase.tasks))
        buffer_tasks = [task for task in leaf_tasks if task.type.startswith("bb_")]
        buffers = {node.devices.burst_buffer for node in self._nodes} if buffer_tasks else set()
        # A device with at most one user at a time needs no sharing model: its operations are fixed delays.
        self._has_shared_disks = allocation.is_shared or any(task.is_async for task in buffer_tasks)
        has_striping_cost = any(buffer and buffer.flops_per_byte for buffer in buffers)
        has_speed_profile = any(node.host in self._platform.profiles.speed for node in self._nodes)
        self._has_shared_processors = allocation.is_shared or has_striping_cost or has_speed_profile

    def plan_task(self, task: Task) -> TaskPlan:
        planners: dict[str, Callable[[Task], TaskPlan]] = {
            "cpu": self._plan_cpu_task,
            "gpu": self._plan_gpu_task,
            "pfs_read": self._plan_pfs_task,
            "pfs_write": self._plan_pfs_task,
            "bb_read": self._plan_burst_buffer_task,
            "bb_write": self._plan_burst_buffer_task,
            "idle": lambda task: TaskPlan([Delay(self._allocation, self._distribute_amount(task, "delay"))]),
            "busy_wait": lambda task: self._plan_compute(self._distribute_amount(task, "delay") * self._speeds),
            "sequence": lambda _: TaskPlan([]),
        }
        return planners[task.type](task)

    def _distribute_amount(self, task: Task, key: str) -> Floats:
        amount_value, pattern = task.amounts[key]
        assert not isinstance(amount_value, str)
        return patterns.distribute_amount(amount_value, pattern, len(self._nodes))

    @cached_property
    def _speeds(self) -> Floats:
        for node in self._nodes:
            if not node.host.speed:
                location = self._devices.machine.get_location(node.host)
                raise ConfigError(f"{location} cannot compute, since its speed is 0.")
        return np.array([node.host.speed for node in self._nodes])

    @cached_property
    def _all_to_all(self) -> AllToAll:
        return AllToAll(self._platform, self._host_names)

    def _build_load(self, flops: Floats | None, transfers: Sequence[tuple[str, str, float]]) -> Load:
        flops_by_host = None if flops is None else dict(zip(self._host_names, flops.tolist(), strict=True))
        return self._platform.parallel_task(flops_by_host, transfers, self._devices.window)

    def _plan_exchange(self, matrix: TrafficMatrix, flops: Floats | None = None) -> JobParallelTask:
        host_names = self._host_names
        transfers = [(host_names[src], host_names[dst], byte_count) for (src, dst), byte_count in matrix.pairs.items()]
        is_symmetric = not (self._platform.profiles or self._platform.has_wifi)  # as AllToAll assumes
        if matrix.all_to_all_bytes and not is_symmetric:
            transfers += [(src, dst, matrix.all_to_all_bytes) for src, dst in permutations(host_names, 2)]
        load = self._build_load(flops, transfers)
        if matrix.all_to_all_bytes and is_symmetric:
            load = _merge_loads(load, self._all_to_all.build_load(matrix.all_to_all_bytes, self._devices.window))
        return JobParallelTask(self._allocation, load)

    def _plan_compute(self, flops: Floats) -> TaskPlan:
        operation: Operation = Delay(self._allocation, flops / self._speeds)
        if self._has_shared_processors:
            loads = {
                rank: self._platform.parallel_task({self._host_names[rank]: rank_flops})
                for rank, rank_flops in _list_nonzero(flops)
            }
            operation = PerRankTask(self._allocation, loads)
        return TaskPlan([operation], flops=float(flops.sum()))

    def _plan_cpu_task(self, task: Task) -> TaskPlan:
        flops = self._distribute_amount(task, "flops") if "flops" in task.amounts else None
        plan = TaskPlan([]) if flops is None else self._plan_compute(flops)
        if "bytes" not in task.amounts:
            return plan
        amount_value, pattern = task.amounts["bytes"]
        assert not isinstance(amount_value, str)
        matrix = patterns.build_matrix(amount_value, pattern, len(self._nodes))
        job_operation = self._plan_exchange(matrix, flops if task.is_coupled else None)
        rank_operations = [] if task.is_coupled else plan.rank_operations
        return TaskPlan(rank_operations, job_operation, plan.flops, matrix.get_total_bytes(len(self._nodes)))

    def _plan_gpu_task(self, task: Task) -> TaskPlan:
        gpu_count, nodes = self._gpu_count, self._nodes
        if not gpu_count:
            raise ConfigError("the job has no GPUs. Give it some with num_gpus_per_node, or --gpus-per-node.")
        for node in nodes:
            if node.devices.num_gpus < gpu_count:
                gpu_text = f"{self._devices.machine.get_location(node.host)} has num_gpus {node.devices.num_gpus}"
                raise ConfigError(f"the job needs {gpu_count} GPUs per node, and {gpu_text}.")
        plan = TaskPlan([])
        if "flops" in task.amounts:
            flops = self._distribute_amount(task, "flops")
            seconds = flops / gpu_count / [node.devices.flops_per_gpu for node in nodes]
            operation = self._plan_queued_operation(seconds, self._devices.gpus, gpu_count)
            plan = TaskPlan([operation], flops=float(flops.sum()))
        if "bytes" not in task.amounts:
            return plan
        amount_value, pattern = task.amounts["bytes"]
        assert isinstance(amount_value, float)
        intra_node_matrix, inter_node_matrix = patterns.build_gpu_matrices(amount_value, pattern, len(nodes), gpu_count)
        if gpu_count > 1:
            seconds = intra_node_matrix.get_max_pair_bytes() / np.array([node.devices.gpu_to_gpu_bw for node in nodes])
            plan.rank_operations.append(self._plan_queued_operation(seconds, self._devices.gpu_links, 1))
        byte_count = len(nodes) * intra_node_matrix.get_total_bytes(gpu_count) + inter_node_matrix.get_total_bytes(
            len(nodes)
        )
        return TaskPlan(plan.rank_operations, self._plan_exchange(inter_node_matrix), plan.flops, byte_count)

    def _plan_queued_operation(
        self, seconds: Floats, queues: LazyDict[Node, DeviceQueue], device_count: int
    ) -> Operation:
        if not self._allocation.is_shared:
            return Delay(self._allocation, seconds)
        return QueuedOperation(self._allocation, seconds, [queues[node] for node in self._nodes], device_count)

    def _plan_pfs_task(self, task: Task) -> TaskPlan:
        byte_counts, loads = self._distribute_amount(task, "bytes"), {}
        rate_limits = self._distribute_bandwidth(task).tolist()
        for rank, byte_count in _list_nonzero(byte_counts):
            host, targets = self._host_names[rank], self._nodes[rank].devices.pfs_targets
            if not targets:
                raise ConfigError(f"{self._platform.path} has no PFS. Set a host's property pfs_host to true.")
            load = self._build_load(None, _list_stripe_transfers(task, host, targets, byte_count / len(targets)))
            if rate_limits[rank]:  # a resource, so that overlapping asynchronous iterations share the limit
                rate_limit = Resource(f"{host}'s PFS bandwidth", rate_limits[rank])
                load = load._replace(amounts={**load.amounts, rate_limit: byte_count})
            loads[rank] = load
        return TaskPlan([PerRankTask(self._allocation, loads)], bytes=float(byte_counts.sum()))

    def _distribute_bandwidth(self, task: Task) -> Floats:
        """Return each rank's rate limit in bytes per second, or 0 for none. As in ElastiSim, `uniform` divides it."""
        amount_value, pattern = task.amounts.get("bandwidth", (0.0, "uniform"))
        assert not isinstance(amount_value, str)
        return patterns.distribute_amount(
            amount_value, "all_ranks" if pattern == "uniform" else pattern, len(self._nodes)
        )

    def _plan_burst_buffer_task(self, task: Task) -> TaskPlan:
        byte_counts, nodes, is_read = self._distribute_amount(task, "bytes"), self._nodes, task.type == "bb_read"
        buffers = [self._devices.get_burst_buffer(node) for node in nodes]
        is_wide_striped = np.array([buffer.wide_striping for buffer in buffers])
        plan = TaskPlan([], bytes=float(byte_counts.sum()))
        if not is_wide_striped.any() and not self._has_shared_disks:
            bandwidths = [buffer.read_bw if is_read else buffer.write_bw for buffer in buffers]
            plan.rank_operations.append(Delay(self._allocation, byte_counts / bandwidths))
            return plan
        disks = [disk.read if is_read else disk.write for disk in map(self._devices.disks.__getitem__, nodes)]
        local_disks = {rank: disks[rank] for rank in np.flatnonzero(~is_wide_striped).tolist()}
        if is_wide_striped.all() and not self._allocation.is_shared:
            # Identical disks get identical load, so one of each is simulated.
            disks = list(dict(zip(buffers, disks, strict=True)).values())
        byte_counts = np.where(is_wide_striped, byte_counts / len(nodes), byte_counts)
        plan.rank_operations.append(DiskAccess(self._allocation, byte_counts, local_disks, disks))
        if not is_wide_striped.any():
            return plan
        stripes = _list_nonzero(byte_counts * is_wide_striped)
        if len(stripes) * len(nodes) > MAX_STRIPES:
            raise ConfigError(f"{len(stripes):,} ranks on {len(nodes):,} disks are past the limit of {MAX_STRIPES:,}.")
        flops_per_byte = np.array([buffer.flops_per_byte for buffer in buffers])
        loads = {}
        for rank, byte_count in stripes:
            peers = self._host_names[:rank] + self._host_names[rank + 1 :]
            flops = flops_per_byte * byte_count if flops_per_byte.any() else None
            loads[rank] = self._build_load(
                flops, _list_stripe_transfers(task, self._host_names[rank], peers, byte_count)
            )
        plan.rank_operations.append(PerRankTask(self._allocation, loads))
        return plan._replace(flops=float(flops_per_byte.sum() * (byte_counts * is_wide_striped).sum()))


def _list_nonzero(amounts: Floats) -> list[tuple[int, float]]:
    return [(rank, amount) for rank, amount in enumerate(amounts.tolist()) if amount]


def _list_stripe_transfers(
    task: Task, host: str, peers: Sequence[str], byte_count: float
) -> list[tuple[str, str, float]]:
    if task.type.endswith("read"):
        return [(peer, host, byte_count) for peer in peers]
    return [(host, peer, byte_count) for peer in peers]


def _merge_loads(compute_load: Load, transfer_load: Load) -> Load:
    amounts = {**compute_load.amounts, **transfer_load.amounts}
    return Load(amounts, transfer_load.latency, max(compute_load.minimum_time, transfer_load.minimum_time))
