"""A job's application as a flat list of steps, with its formulas evaluated and its routes resolved."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.platforms.applications import formulas
from merlinpy.platforms.applications.jobs import Job
from merlinpy.platforms.applications.json_document import parse_quantity
from merlinpy.platforms.applications.model import Amount, Phase, Task
from merlinpy.platforms.applications.operations import Delay, Operation
from merlinpy.platforms.applications.tasks import TaskPlan, TaskPlanner

MAX_ITERATIONS = 10**12

# Each rank counts its pending operations by scope. Each level of nested sequences adds a scope for asynchronous I/O.
RANK_SCOPE, JOB_SCOPE, PHASE_SCOPE = range(3)
# The wait states of a rank. They are the last two activities, hence the negative indices.
WAIT_NAMES = ("waiting for other ranks", "waiting for asynchronous I/O")
BARRIER_WAIT, IO_WAIT = -2, -1


class StartStep(NamedTuple):
    operation: Operation
    scope: int


class BarrierStep(NamedTuple):
    """Enters a barrier. When all ranks have arrived, `operation` starts in JOB_SCOPE."""

    operation: Operation | None
    activity: int


class WaitStep(NamedTuple):
    scope: int
    activity: int


@dataclass(eq=False)
class Loop:
    """A loop. As a step, it marks the checkpoint at which iterations may be skipped. `LoopEnd` ends an iteration."""

    iteration_count: int
    depth: int
    first_step: int
    operation_counts: Counter[Operation] = field(default_factory=Counter)  # runs per iteration


class LoopEnd(NamedTuple):
    loop: Loop


type Step = StartStep | BarrierStep | WaitStep | Loop | LoopEnd


class Activity(NamedTuple):
    """A leaf task (not a sequence) with its phase name and plan."""

    task: Task
    phase: str
    plan: TaskPlan


class Program:
    def __init__(self, job: Job, planner: TaskPlanner) -> None:
        self.steps: list[Step] = []
        self.activities: list[Activity] = []
        self.scope_count = PHASE_SCOPE + 1
        self.loop_depth = 0  # maximum nesting depth of loops
        self._job, self._planner = job, planner
        self._open_loops: list[Loop] = []  # the loops that enclose the step being added
        if job.application.on_init:
            self._add_phase(job.application.on_init)
            self._add_phase_barrier()
        for phase in job.application.phases:
            self._add_phase(phase)
        self._add_phase_barrier()

    def _add_phase(self, phase: Phase) -> None:
        if iteration_count := self._evaluate_iterations(phase):
            with self._open_loop(iteration_count) as checkpoint_steps:
                if phase.has_barrier:
                    self._add_phase_barrier()
                self.steps += checkpoint_steps
                for task in phase.tasks:
                    self._add_task(task, phase.name, PHASE_SCOPE)

    def _add_task(self, task: Task, phase_name: str, scope: int) -> None:
        if not (iteration_count := self._evaluate_iterations(task)):
            return
        with prefix_errors(task.location):
            amounts = {
                key: Amount(self._evaluate_amount(key, value), pattern)
                for key, (value, pattern) in task.amounts.items()
            }
            plan = self._planner.plan_task(task._replace(amounts=amounts))
        rank_operations, job_operation, activity_index = plan.rank_operations, plan.job_operation, len(self.activities)
        if task.type != "sequence":
            self.activities.append(Activity(task, phase_name, plan))
        is_single_delay = len(rank_operations) == 1 and not (job_operation or task.is_synchronized)
        if is_single_delay and not self._job.walltime and isinstance(rank_operations[0], Delay):
            rank_operations[0].iteration_count, iteration_count = iteration_count, 1
        is_async = task.is_async and plan.bytes > 0  # a loop of empty asynchronous I/O would never reach a checkpoint
        with self._open_loop(iteration_count) as checkpoint_steps:
            if task.is_synchronized:
                self._add_barrier()
            self.steps += checkpoint_steps
            if task.type == "sequence":
                self.scope_count = max(self.scope_count, scope + 2)
                for subtask in task.tasks:
                    self._add_task(subtask, phase_name, scope + 1)
                self.steps.append(WaitStep(scope + 1, IO_WAIT))
            self.steps += [StartStep(operation, scope if is_async else RANK_SCOPE) for operation in rank_operations]
            if job_operation:
                self.steps.append(BarrierStep(job_operation, activity_index))
            if rank_operations and not is_async:
                self.steps.append(WaitStep(RANK_SCOPE, activity_index))
            if job_operation:
                self.steps.append(WaitStep(JOB_SCOPE, activity_index))
            if self._open_loops:
                self._open_loops[-1].operation_counts.update(plan.operations)

    @contextmanager
    def _open_loop(self, iteration_count: int) -> Iterator[list[Step]]:
        """Repeat the steps added in the block. The caller must also add the yielded checkpoint steps."""
        if iteration_count == 1:
            yield []
            return
        loop = Loop(iteration_count, len(self._open_loops), len(self.steps))
        self._open_loops.append(loop)
        self.loop_depth = max(self.loop_depth, len(self._open_loops))
        yield [loop]
        self._open_loops.pop()
        self.steps.append(LoopEnd(loop))
        if self._open_loops:
            self._open_loops[-1].operation_counts.update(
                {operation: run_count * iteration_count for operation, run_count in loop.operation_counts.items()}
            )

    def _add_barrier(self) -> None:
        self.steps += [BarrierStep(None, BARRIER_WAIT), WaitStep(JOB_SCOPE, BARRIER_WAIT)]

    def _add_phase_barrier(self) -> None:
        self.steps.append(WaitStep(PHASE_SCOPE, IO_WAIT))
        self._add_barrier()

    def _evaluate_iterations(self, phase_or_task: Phase | Task) -> int:
        with prefix_errors(phase_or_task.location):
            iteration_count = math.floor(self._evaluate_number("iterations", phase_or_task.iterations))
            if iteration_count * math.prod(loop.iteration_count for loop in self._open_loops) > MAX_ITERATIONS:
                raise ConfigError(f"the product of nested iteration counts is past the limit of {MAX_ITERATIONS:,}.")
        return iteration_count

    def _evaluate_amount(self, key: str, value: float | str | list[float]) -> float | list[float]:
        return value if isinstance(value, list) else self._evaluate_number(key, value)

    def _evaluate_number(self, key: str, value: float | str) -> float:
        if not isinstance(value, str):
            return value
        with prefix_errors(key):
            if (number := formulas.evaluate_formula(value, self._job.variables)) < 0:
                raise ConfigError(f"the formula {value[:80]!r} gives {number:g}, which is below zero.")
            return parse_quantity(number)
