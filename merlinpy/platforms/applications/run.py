"""Runs jobs concurrently on a platform, as a batch scheduler starts them."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError, Interrupted, prefix_errors
from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.engine.flow.profile import find_next_change, is_up
from merlinpy.engine.flow.resource import Link, Resource
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.engine.io.table import Table
from merlinpy.engine.signals import interrupt_on_sigterm
from merlinpy.platforms.applications.batch_system import BatchSystem, StartedJob
from merlinpy.platforms.applications.interpreter import IsolationInterval, ProgramInterpreter
from merlinpy.platforms.applications.jobs import Job
from merlinpy.platforms.applications.nodes import Machine
from merlinpy.platforms.applications.operations import Allocation, Delay, Operation
from merlinpy.platforms.applications.program import WAIT_NAMES, Loop, Program
from merlinpy.platforms.applications.results import JobResult, JobResults, LinkResult, TaskResult, TimelineInterval
from merlinpy.platforms.applications.schedulers import Scheduler, create_scheduler
from merlinpy.platforms.applications.tasks import DeviceState, TaskPlanner
from merlinpy.platforms.loader import load_platform
from merlinpy.platforms.platform import Platform

# Timeline samples: the total is divided among the jobs and clamped to a per-job range.
_TOTAL_SAMPLES, _MIN_JOB_SAMPLES, _MAX_JOB_SAMPLES = 20_000, 20, 1000
_TIME_TOLERANCE = 1e-10  # relative rounding error allowed when comparing with a deadline
_MAX_IDLE_STATE_CHANGES = 100_000  # queued jobs that no such number of node state changes starts never start


def run_jobs(
    platform: Platform | str | os.PathLike[str],
    jobs: Job | Iterable[Job],
    window: float | None = None,
    scheduler: str | Scheduler | type[Scheduler] = "fcfs",
) -> JobResults:
    """Run jobs that contend for the platform. A transfer sends at most `window` bytes per round trip.

    SIGINT or SIGTERM raises Interrupted, whose `results` holds the partial results.
    """
    machine = Machine(platform if isinstance(platform, Platform) else load_platform(platform))
    window = machine.platform.window if window is None else window
    machine.platform.parallel_task(window=window)  # validates `window`, even if no job communicates
    runner = _JobRunner(machine, [jobs] if isinstance(jobs, Job) else list(jobs), window, create_scheduler(scheduler))
    try:
        with interrupt_on_sigterm():
            runner.run_all_jobs()
    except KeyboardInterrupt:
        interrupt = Interrupted()
        interrupt.results = runner.build_results("interrupted")
        raise interrupt from None
    return runner.build_results("finished")


def _collect_resources(operations: Iterable[Operation]) -> set[Resource]:
    return set().union(*(operation.get_resources() for operation in operations))


class _JobOutcome(NamedTuple):
    job: JobResult
    tasks: list[TaskResult]
    intervals: list[TimelineInterval]
    link_bytes: list[tuple[Link, float]]


class _RunningJob:
    """The state of one started job."""

    def __init__(self, runner: _JobRunner, job_id: int, job: Job, allocation: Allocation) -> None:
        self.job_id, self.job, self.allocation, self._runner = job_id, job, allocation, runner
        self._program = Program(job, TaskPlanner(job, allocation, runner.devices))
        self.operations = [operation for activity in self._program.activities for operation in activity.plan.operations]
        self.resources = _collect_resources(self.operations)  # resources that another job could also use
        if self.resources and not allocation.is_shared:
            links = {resource for resource in self.resources if isinstance(resource, Link)}
            self.resources = {*links.difference(*map(runner.devices.get_exclusive_links, allocation.nodes))}
        # The other running jobs, each with the resources that it shares with this job.
        self.contending_jobs: dict[_RunningJob, set[Resource]] = {}
        self.isolated_since = self._start_time = allocation.now
        self._deadline = self._start_time + job.walltime if job.walltime else math.inf
        self._loop_resources: dict[Loop, set[Resource]] = {}
        on_finish = partial(self._finish_job, "finished")
        self._interpreter = ProgramInterpreter(
            self._program, allocation, self._get_isolation_interval, on_finish, runner.max_samples
        )
        if job.walltime:
            allocation.start_timeout(
                job.walltime + self._deadline * _TIME_TOLERANCE, partial(self._finish_job, "killed")
            )
        allocation.on_failure = partial(self._finish_job, "failed")
        states = runner.devices.machine.platform.profiles.state
        self._state_profiles = [states[node.host] for node in allocation.nodes if node.host in states]
        if self._state_profiles:
            allocation.profiles.update(self._state_profiles)
            allocation.start_timeout(0, partial(self._check_node_states, allocation.now))

    def _check_node_states(self, time: float) -> None:
        if not is_up(self._state_profiles, time):
            self._finish_job("failed")
        elif (change_time := find_next_change(self._state_profiles, time)) < math.inf:
            delay = max(0.0, change_time - self.allocation.now)
            self.allocation.start_timeout(delay, partial(self._check_node_states, change_time))

    def get_earliest_finish_time(self) -> float:
        now = self.allocation.now
        return min(self.allocation.busy_until, self._deadline, find_next_change(self.allocation.profiles, now))

    def _get_isolation_interval(self, loop: Loop) -> IsolationInterval:
        if loop not in self._loop_resources:
            self._loop_resources[loop] = _collect_resources(loop.operation_counts) & self.resources
        loop_resources = self._loop_resources[loop]
        if any(not loop_resources.isdisjoint(shared_resources) for shared_resources in self.contending_jobs.values()):
            return IsolationInterval(math.inf, 0)
        intervals = [profile.get_interval(self.allocation.now) for profile in self.allocation.profiles]
        start_time = max([self._start_time, *(interval.start for interval in intervals)])
        end_time = min([self._deadline, *(interval.end for interval in intervals)])
        if not loop_resources:
            return IsolationInterval(start_time, end_time, end_time)
        next_start_time = self._runner.get_earliest_start_time(self)
        return IsolationInterval(max(start_time, self.isolated_since), min(end_time, next_start_time), end_time)

    def _finish_job(self, state: str) -> None:
        self.allocation.cancel_all()
        self._runner.finish_job(self, self.build_outcome(state))

    def build_outcome(self, state: str) -> _JobOutcome:
        self._interpreter.update_timeline()
        job, hosts = self.job, [node.host.name for node in self.allocation.nodes]
        finish_time = min(
            self.allocation.now if state == "failed" else self._interpreter.timeline.end_time, self._deadline
        )
        times = self._start_time, finish_time, finish_time - self._start_time
        wait_time = self._start_time - job.submit_time
        queue_times = job.submit_time, wait_time if wait_time > 2 * _TIME_TOLERANCE * self._start_time else 0.0
        job_result = JobResult(
            self.job_id, job.name, state, job.size, job.gpus_per_node, *times, hosts, job.arguments, *queue_times
        )
        intervals = [TimelineInterval(self.job_id, *item) for item in self._interpreter.timeline.iterate_intervals()]
        link_bytes = [item for operation in self.operations for item in operation.iterate_link_bytes()]
        return _JobOutcome(job_result, self._build_task_results(), intervals, link_bytes)

    def _build_task_results(self) -> list[TaskResult]:
        activity_seconds, rows = self._interpreter.timeline.totals.tolist(), []
        for task_index, (task, phase_name, plan) in enumerate(self._program.activities):
            run_count = min(
                float(operation.run_counts.mean()) * (operation.iteration_count if isinstance(operation, Delay) else 1)
                for operation in plan.operations
            )
            amounts = run_count, activity_seconds[task_index], run_count * plan.flops, run_count * plan.bytes
            rows.append(TaskResult(self.job_id, task_index, phase_name, task.name or task.type, task.type, *amounts))
        indexed_wait_names = enumerate(WAIT_NAMES, len(rows))
        return rows + [
            TaskResult(self.job_id, index, "", name, "wait", 0, activity_seconds[index], 0, 0)
            for index, name in indexed_wait_names
        ]


class _JobRunner:
    def __init__(self, machine: Machine, jobs: list[Job], window: float, scheduler: Scheduler) -> None:
        if not jobs:
            raise ConfigError("there are no jobs to run.")
        self.devices = DeviceState(machine, window)
        self.max_samples = min(_MAX_JOB_SAMPLES, max(_MIN_JOB_SAMPLES, _TOTAL_SAMPLES // len(jobs)))
        self._machine, self._jobs, self._engine = machine, jobs, FlowEngine()
        self._scheduler, self._batch = scheduler, BatchSystem(machine, jobs, self._start_job)
        self._host_request_counts = Counter(host for job in jobs for host in job.hosts)
        self._pending_job_ids = sorted(range(len(jobs)), key=lambda job_id: jobs[job_id].submit_time)[::-1]
        self._running_jobs: list[_RunningJob] = []
        self._outcomes: dict[int, _JobOutcome] = {}
        self._link_bytes: defaultdict[Link, float] = defaultdict(float)

    def _get_next_wake_time(self) -> float:
        """Return the time of the next submission or, if jobs are queued, of the next node state change."""
        submit_time = self._jobs[self._pending_job_ids[-1]].submit_time if self._pending_job_ids else math.inf
        return min(submit_time, self._batch.find_next_state_change() if self._batch.queue_length else math.inf)

    def get_earliest_start_time(self, running_job: _RunningJob) -> float:
        """Return a lower bound on the time at which another job starts, for as long as `running_job` runs."""
        other_jobs = (job for job in self._running_jobs if job is not running_job) if self._batch.queue_length else ()
        return min([self._get_next_wake_time(), *(job.get_earliest_finish_time() for job in other_jobs)])

    def run_all_jobs(self) -> None:
        engine, batch, pending_ids, idle_change_count = self._engine, self._batch, self._pending_job_ids, 0
        while (pending_ids or batch.queue_length) and idle_change_count < _MAX_IDLE_STATE_CHANGES:
            wake_time, finished_count = self._get_next_wake_time(), len(self._outcomes)
            while len(self._outcomes) == finished_count and engine.step(wake_time):
                pass
            if len(self._outcomes) == finished_count:
                if wake_time == math.inf:
                    break
                engine.run(wake_time)
            horizon_time = engine.now * (1 + 2 * _TIME_TOLERANCE)  # other jobs may end a rounding error later
            while engine.step(horizon_time):
                pass
            batch.set_time(engine.now)
            while pending_ids and self._jobs[pending_ids[-1]].submit_time <= engine.now:
                batch.submit_job(job_id := pending_ids.pop(), self._jobs[job_id])
            if batch.queue_length:
                self._scheduler.schedule(batch)
            idle_change_count = 0 if self._running_jobs or pending_ids else idle_change_count + 1
        engine.run()

    def build_results(self, status: str) -> JobResults:
        for running_job in self._running_jobs:
            if running_job.job_id not in self._outcomes:
                self._record_outcome(running_job.build_outcome(status))
        outcomes = [self._outcomes[job_id] for job_id in sorted(self._outcomes)]
        jobs, tasks = [outcome.job for outcome in outcomes], [task for outcome in outcomes for task in outcome.tasks]
        end_time = max((job.finish_s for job in jobs), default=0.0)
        duration = end_time - min((job.start_s for job in jobs), default=0.0)
        links = [
            LinkResult(link.name, byte_count, byte_count / link.capacity / duration if duration else 0.0)
            for link, byte_count in self._link_bytes.items()
        ]
        notes = [note for job in self._jobs for note in job.notes]
        if len(jobs) < len(self._jobs):
            notes.append(f"{len(self._jobs) - len(jobs):,} of the {len(self._jobs):,} jobs had not started.")
            if status == "finished":
                notes.append(f"The scheduler never started job {self._batch.queue[0].id}, the first of those.")
        return JobResults(
            platform=self._machine.platform.path,
            window=self.devices.window if self.devices.window < math.inf else None,
            time_s=end_time,
            jobs=Table(jobs),
            tasks=Table(tasks),
            links=Table(sorted(links, key=lambda link: (-link.utilization, link.link))),
            timeline=Table(interval for outcome in outcomes for interval in outcome.intervals),
            notes=list(dict.fromkeys(notes)),
            status=status,
        )

    def _start_job(self, entry: StartedJob) -> None:
        nodes = [self._batch.nodes[node_id] for node_id in entry.node_ids.tolist()]
        is_shared = any(self._host_request_counts[host] > 1 for host in entry.job.hosts)
        with prefix_errors(f"job {entry.id}"), pause_collection():
            started_job = _RunningJob(self, entry.id, entry.job, Allocation(self._engine, nodes, is_shared))
        for other_job in self._running_jobs if started_job.resources else ():
            if shared_resources := started_job.resources & other_job.resources:
                started_job.contending_jobs[other_job] = other_job.contending_jobs[started_job] = shared_resources
        self._running_jobs.append(started_job)

    def _record_outcome(self, outcome: _JobOutcome) -> None:
        self._outcomes[outcome.job.job] = outcome._replace(link_bytes=[])
        for link, byte_count in outcome.link_bytes:
            self._link_bytes[link] += byte_count

    def finish_job(self, finished_job: _RunningJob, outcome: _JobOutcome) -> None:
        self._record_outcome(outcome)
        self._running_jobs.remove(finished_job)
        self._batch.release_nodes(finished_job.job_id)
        for other_job in finished_job.contending_jobs:
            del other_job.contending_jobs[finished_job]
            other_job.isolated_since = self._engine.now
