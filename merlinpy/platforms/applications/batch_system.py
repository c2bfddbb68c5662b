"""The queue and the nodes, as a batch scheduler sees and changes them."""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.flow.profile import find_next_change, is_up
from merlinpy.platforms.applications.jobs import Job
from merlinpy.platforms.applications.nodes import Machine, Node

type NodeIds = npt.NDArray[np.intp]


class QueuedJob(NamedTuple):
    id: int
    job: Job


class StartedJob(NamedTuple):
    """`deadline` is the end of the job's walltime, or infinity."""

    id: int
    job: Job
    node_ids: NodeIds
    start_time: float
    deadline: float


class BatchSystem:
    """`nodes` and `gpu_counts` are indexed by node id. Times are in seconds."""

    def __init__(self, machine: Machine, jobs: Sequence[Job], launch_job: Callable[[StartedJob], None]) -> None:
        self.now = 0.0
        self.nodes: list[Node] = list(machine.nodes.values())
        self.gpu_counts = np.array([node.devices.num_gpus for node in self.nodes], int)
        self._launch_job, self._path = launch_job, machine.platform.path
        self._queue: dict[int, QueuedJob] = {}
        self._running: dict[int, StartedJob] = {}
        self._node_ids = {name: node_id for node_id, name in enumerate(machine.nodes)}
        self._use_counts = np.zeros(len(self.nodes), int)  # hosts that a job names are reserved from time 0
        self._is_up = np.ones(len(self.nodes), bool)
        states = machine.platform.profiles.state
        self._state_profiles = {i: states[node.host] for i, node in enumerate(self.nodes) if node.host in states}
        for job_id, job in enumerate(jobs):
            with prefix_errors(f"job {job_id}"):
                self._check_job(job)
            self._use_counts[[self._node_ids[host] for host in job.hosts]] += 1

    @property
    def queue(self) -> list[QueuedJob]:
        """The waiting jobs, in order of submission."""
        return list(self._queue.values())

    @property
    def running(self) -> list[StartedJob]:
        return list(self._running.values())

    @property
    def queue_length(self) -> int:
        return len(self._queue)

    def list_free_nodes(self, gpus_per_node: int = 0) -> NodeIds:
        """Return the ids of the idle nodes that are up and have at least `gpus_per_node` GPUs."""
        return np.flatnonzero((self._use_counts == 0) & self._is_up & (self.gpu_counts >= gpus_per_node))

    def find_allocation(self, job: Job) -> tuple[NodeIds, int] | None:
        """Return the lowest free node ids and the GPUs per node that give `job` the most GPUs, then the most nodes."""
        gpu_range = range(job.gpus_per_node, min(job.max_gpus_per_node, self.gpu_counts.max()) + 1)
        allocations = [(self.list_free_nodes(gpu_count)[: job.max_nodes], gpu_count) for gpu_count in gpu_range]
        return max(
            (allocation for allocation in allocations if len(allocation[0]) >= job.size),
            key=lambda allocation: (len(allocation[0]) * allocation[1], len(allocation[0])),
            default=None,
        )

    def start_job(self, entry: QueuedJob, node_ids: Sequence[int] | NodeIds, gpus_per_node: int | None = None) -> None:
        """Start a queued job with one rank on each of `node_ids`. The GPUs per node default to the job's minimum."""
        job, node_ids = entry.job, np.array(node_ids, np.intp)
        gpus_per_node = job.gpus_per_node if gpus_per_node is None else gpus_per_node
        with prefix_errors(f"the scheduler cannot start job {entry.id} at {self.now:g} s"):
            if entry.id not in self._queue:
                raise ConfigError("it is not in the queue.")
            if not (
                job.size <= len(node_ids) <= job.max_nodes
                and job.gpus_per_node <= gpus_per_node <= job.max_gpus_per_node
            ):
                raise ConfigError(
                    f"it takes {job.size} to {job.max_nodes} nodes with {job.gpus_per_node} to "
                    f"{job.max_gpus_per_node} GPUs, not {len(node_ids)} with {gpus_per_node}."
                )
            if np.isin(self.list_free_nodes(gpus_per_node), node_ids, kind="table").sum() < len(node_ids):
                raise ConfigError(f"its node ids must be distinct, and in list_free_nodes({gpus_per_node}).")
        del self._queue[entry.id]
        self._use_counts[node_ids] += 1
        self._record_start(entry.id, job.copy_with_size(len(node_ids), gpus_per_node), node_ids)

    def _record_start(self, job_id: int, job: Job, node_ids: NodeIds) -> None:
        self._running[job_id] = StartedJob(job_id, job, node_ids, self.now, self.now + (job.walltime or math.inf))
        self._launch_job(self._running[job_id])

    def _check_job(self, job: Job) -> None:
        for host in job.hosts:
            if host not in self._node_ids:
                suggestion = suggest_name(host, islice(self._node_ids, 5000))
                raise ConfigError(f"{self._path} has no compute node {host!r}. {suggestion}")
        if not job.hosts and (eligible_count := np.count_nonzero(self.gpu_counts >= job.gpus_per_node)) < job.size:
            request_text = f"{job.size:,} nodes" + f" with {job.gpus_per_node} GPUs each" * bool(job.gpus_per_node)
            raise ConfigError(f"the job needs {request_text}, and {self._path} has only {eligible_count:,}.")

    def set_time(self, now: float) -> None:
        self.now = now
        for node_id, profile in self._state_profiles.items():
            self._is_up[node_id] = is_up([profile], now)

    def find_next_state_change(self) -> float:
        return find_next_change(self._state_profiles.values(), self.now)

    def submit_job(self, job_id: int, job: Job) -> None:
        """Queue `job`, or start it at once if it names its hosts."""
        if job.hosts:
            self._record_start(job_id, job, np.array([self._node_ids[host] for host in job.hosts], np.intp))
        else:
            self._queue[job_id] = QueuedJob(job_id, job)

    def release_nodes(self, job_id: int) -> None:
        self._use_counts[self._running.pop(job_id).node_ids] -= 1
