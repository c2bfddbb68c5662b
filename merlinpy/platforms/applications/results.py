"""The results of `run_jobs`. Times are in seconds."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from merlinpy.engine.io.table import Table, to_json_value

FORMAT = 1


class JobResult(NamedTuple):
    job: int
    name: str
    state: str  # "finished", "killed" at its walltime, "failed" with a host or link, or "interrupted"
    nodes: int
    gpus_per_node: int
    start_s: float
    finish_s: float
    time_s: float
    hosts: list[str]
    arguments: dict[str, float | str]
    submit_s: float
    wait_s: float  # time in the queue


class TaskResult(NamedTuple):
    """`time_s` is the mean over ranks, so a job's rows sum to its duration. A job's last two rows are its waits.

    `runs` is the mean number of completed iterations per rank. `flops` and `bytes` are their totals over all ranks.
    """

    job: int
    task: int
    phase: str
    name: str
    type: str
    runs: float
    time_s: float
    flops: float
    bytes: float


class TimelineInterval(NamedTuple):
    """The mean fraction (`share`) of a job's ranks that execute a task between `start_s` and `end_s`."""

    job: int
    task: int
    start_s: float
    end_s: float
    share: float


class LinkResult(NamedTuple):
    link: str
    bytes: float
    utilization: float  # fraction of the link capacity used between the first job start and the last job finish


@dataclass
class JobResults:
    platform: str
    window: float | None
    time_s: float
    jobs: Table[JobResult]
    tasks: Table[TaskResult]
    links: Table[LinkResult]  # shared links that carried traffic, by descending utilization
    timeline: Table[TimelineInterval]
    notes: list[str]
    status: str = "finished"  # or "interrupted", in which case jobs that had not started have no rows

    def __repr__(self) -> str:
        return f"<JobResults: {len(self.jobs):,} on {self.platform}, ended at {self.time_s:g} s>"

    @property
    def jobs_by_id(self) -> dict[int, JobResult]:
        return {job.job: job for job in self.jobs}

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **to_json_value(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False) + "\n"
