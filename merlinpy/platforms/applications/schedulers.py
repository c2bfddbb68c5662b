"""Batch scheduling policies."""

import math

import numpy as np

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.platforms.applications.batch_system import BatchSystem
from merlinpy.platforms.applications.jobs import Job


class Scheduler:
    """The base class of batch schedulers."""

    def schedule(self, batch: BatchSystem) -> None:
        """Call `batch.start_job` for each job to start. This runs when jobs arrive or end, or nodes change state."""
        raise NotImplementedError


class Fcfs(Scheduler):
    """First come, first served. A moldable job takes the largest size that is free."""

    def schedule(self, batch: BatchSystem) -> None:
        for entry in batch.queue:
            if (allocation := batch.find_allocation(entry.job)) is None:
                break
            batch.start_job(entry, *allocation)


class EasyBackfilling(Fcfs):
    """FCFS, and a later job starts early if, by the walltimes, that cannot delay the job at the head of the queue."""

    def schedule(self, batch: BatchSystem) -> None:
        super().schedule(batch)
        free_count = len(batch.list_free_nodes())
        if not (free_count and batch.queue_length > 1):
            return
        head, *entries = batch.queue
        shadow_time, spare_count = _compute_reservation(batch, head.job)
        for entry in entries:
            job = entry.job
            ends_in_time = bool(job.walltime) and batch.now + job.walltime <= shadow_time < math.inf
            if job.size > free_count or (job.size > spare_count and not (ends_in_time or head.job.gpus_per_node)):
                continue
            if (allocation := batch.find_allocation(job)) is None:
                continue
            node_ids, gpus_per_node = allocation
            if not ends_in_time:  # it may hold only spare nodes, and nodes that the head job cannot use
                free_ids = batch.list_free_nodes(gpus_per_node)
                is_usable = batch.gpu_counts[free_ids] >= head.job.gpus_per_node
                node_ids = np.concatenate((free_ids[~is_usable], free_ids[is_usable][:spare_count]))[: job.max_nodes]
                if len(node_ids) < job.size:
                    continue
                spare_count -= max(0, len(node_ids) - int(np.count_nonzero(~is_usable)))
            batch.start_job(entry, np.sort(node_ids), gpus_per_node)
            free_count -= len(node_ids)


def _compute_reservation(batch: BatchSystem, job: Job) -> tuple[float, int]:
    """Return the time by which `job` will have its nodes, and how many usable nodes will be spare then."""
    available_count, shadow_time = len(batch.list_free_nodes(job.gpus_per_node)), math.inf
    for started_job in sorted(batch.running, key=lambda started_job: started_job.deadline):
        if available_count >= job.size and (started_job.deadline > shadow_time or started_job.deadline == math.inf):
            break
        available_count += int(np.count_nonzero(batch.gpu_counts[started_job.node_ids] >= job.gpus_per_node))
        shadow_time = started_job.deadline
    if available_count < job.size or shadow_time == math.inf:
        return math.inf, 0
    return shadow_time, available_count - job.size


SCHEDULERS: dict[str, type[Scheduler]] = {"fcfs": Fcfs, "easy": EasyBackfilling}


def create_scheduler(scheduler: str | Scheduler | type[Scheduler]) -> Scheduler:
    if isinstance(scheduler, str):
        if scheduler.lower() not in SCHEDULERS:
            raise ConfigError(f"there is no scheduler {scheduler!r}. {suggest_name(scheduler, SCHEDULERS)}")
        scheduler = SCHEDULERS[scheduler.lower()]
    instance = scheduler() if isinstance(scheduler, type) else scheduler
    if not isinstance(instance, Scheduler):
        raise ConfigError(f"a scheduler is fcfs, easy or a subclass of Scheduler, not {scheduler!r}.")
    return instance
