"""Executes a job's program. Ranks that reach the same step at the same time are processed as one array."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from merlinpy.platforms.applications.operations import Allocation, Operation
from merlinpy.platforms.applications.patterns import Floats, Ranks
from merlinpy.platforms.applications.program import (
    BARRIER_WAIT,
    JOB_SCOPE,
    WAIT_NAMES,
    BarrierStep,
    Loop,
    LoopEnd,
    Program,
    StartStep,
    WaitStep,
)
from merlinpy.platforms.applications.timeline import Timeline


class IsolationInterval(NamedTuple):
    """The interval, in seconds, in which a loop shares no resource with another job and meets no profile event."""

    start_time: float
    end_time: float
    unscheduled_end_time: float = 0.0  # `end_time` if no queued job were started


class _LoopCheckpoint(NamedTuple):
    """A time at which all ranks began an iteration of a loop with no operation pending."""

    iteration_indices: list[int]  # iteration index of this loop and of each enclosing loop
    time: float
    totals: Floats


class ProgramInterpreter:
    def __init__(
        self,
        program: Program,
        allocation: Allocation,
        get_isolation: Callable[[Loop], IsolationInterval],
        on_finish: Callable[[], None],
        max_samples: int,
    ) -> None:
        self._steps, self._allocation = program.steps, allocation
        self._get_isolation, self._on_finish = get_isolation, on_finish
        self._rank_count = rank_count = len(allocation.nodes)
        self._all_ranks = np.arange(rank_count)
        # Per rank: the next step's index, then each open loop's iteration index.
        self._program_counters = np.zeros((rank_count, 1 + program.loop_depth), np.int64)
        self._pending_counts = np.zeros((program.scope_count, rank_count), np.int64)
        self._awaited_scopes = np.zeros(rank_count, np.intp)  # the scope that each rank waits for
        self._current_activities = np.zeros(rank_count, np.intp)
        self._arrived_count = 0
        # The ranks that have completed an (operation, scope) since the last step.
        self._completions: dict[tuple[Operation | None, int], list[Ranks]] = {}
        self._is_scheduled = False
        self._checkpoints: dict[Loop, _LoopCheckpoint] = {}
        # The loop being skipped, its checkpoint and its period in seconds.
        self._fast_forward: tuple[Loop, _LoopCheckpoint, float] | None = None
        self._activity_count = len(WAIT_NAMES) + len(program.activities)
        self.timeline = Timeline(allocation.now, self._activity_count, max_samples)
        self._schedule_resume()

    def update_timeline(self) -> None:
        """Extend the timeline to the current time or, while skipping, to the end of the last complete iteration."""
        if self._fast_forward:
            self._record_partial_skip(*self._fast_forward)
            return
        rank_counts = np.bincount(self._current_activities % self._activity_count, minlength=self._activity_count)
        self.timeline.append_interval(self._allocation.now, rank_counts / self._rank_count)

    def _record_partial_skip(self, loop: Loop, checkpoint: _LoopCheckpoint, period: float) -> None:
        skip_count = math.floor((self._allocation.now - self.timeline.end_time) / period) if period else 0
        self._record_skipped_iterations(loop, checkpoint, skip_count, self.timeline.end_time + skip_count * period)

    def _record_skipped_iterations(
        self, loop: Loop, checkpoint: _LoopCheckpoint, skip_count: int, end_time: float
    ) -> None:
        self._fast_forward = None
        self.timeline.repeat_interval(checkpoint.time, checkpoint.totals, skip_count, end_time)
        for operation, run_count in loop.operation_counts.items():
            operation.run_counts += skip_count * run_count

    def _schedule_resume(self) -> None:
        """Schedule `_resume_ranks` after all other completions at the current time."""
        if not self._is_scheduled:
            self._is_scheduled = True
            self._allocation.start_timer(0, self._resume_ranks)

    def _handle_completion(self, operation: Operation | None, scope: int, ranks: Ranks) -> None:
        self._completions.setdefault((operation, scope), []).append(ranks)
        self._schedule_resume()

    def _resume_ranks(self) -> None:
        self.update_timeline()
        while len(ready_ranks := self._collect_ready_ranks()):
            program_counters = self._program_counters[ready_ranks]
            while len(ready_ranks):
                is_same_step = (program_counters == program_counters[0]).all(axis=1)
                if not self._execute_steps(ready_ranks[is_same_step], program_counters[0].tolist()):
                    return
                ready_ranks, program_counters = ready_ranks[~is_same_step], program_counters[~is_same_step]
        self._is_scheduled = False

    def _collect_ready_ranks(self) -> Ranks:
        for (operation, scope), rank_arrays in self._completions.items():
            completion_counts = np.bincount(np.concatenate(rank_arrays), minlength=self._rank_count)
            self._pending_counts[scope] -= completion_counts
            if operation:
                operation.run_counts += completion_counts
        self._completions.clear()
        return np.flatnonzero(self._pending_counts[self._awaited_scopes, self._all_ranks] == 0)

    def _execute_steps(self, ranks: Ranks, program_counter: list[int]) -> bool:
        """Execute steps until `ranks` block. Return False if the job has finished or is skipping iterations."""
        step_index, *iteration_indices = program_counter
        is_all_ranks = len(ranks) == self._rank_count
        rank_selection = slice(None) if is_all_ranks else ranks
        while step_index < len(self._steps):
            step = self._steps[step_index]
            step_index += 1
            if isinstance(step, StartStep):
                self._pending_counts[step.scope, rank_selection] += 1
                step.operation.start_ranks(ranks, partial(self._handle_completion, step.operation, step.scope))
            elif isinstance(step, BarrierStep):
                if step.operation or not is_all_ranks:
                    self._enter_barrier(ranks, step)
            elif isinstance(step, WaitStep):
                if self._pending_counts[step.scope, rank_selection].any():
                    self._program_counters[rank_selection] = [step_index, *iteration_indices]
                    self._awaited_scopes[rank_selection] = step.scope
                    is_at_barrier = step.scope == JOB_SCOPE and self._arrived_count
                    self._current_activities[rank_selection] = BARRIER_WAIT if is_at_barrier else step.activity
                    return True
            elif isinstance(step, LoopEnd):
                loop = step.loop
                iteration_indices[loop.depth] = (iteration_indices[loop.depth] + 1) % loop.iteration_count
                step_index = loop.first_step if iteration_indices[loop.depth] else step_index
            elif is_all_ranks and not self._pending_counts.any() and self._try_fast_forward(step, iteration_indices):
                self._program_counters[:] = [step_index, *iteration_indices]
                return False
        self._on_finish()
        return False

    def _enter_barrier(self, ranks: Ranks, step: BarrierStep) -> None:
        self._pending_counts[JOB_SCOPE, ranks] += 1
        self._arrived_count = (self._arrived_count + len(ranks)) % self._rank_count
        if not self._arrived_count:
            self._current_activities[:] = step.activity
            if step.operation:
                step.operation.start_ranks(self._all_ranks, partial(self._handle_completion, step.operation, JOB_SCOPE))
            else:
                self._handle_completion(None, JOB_SCOPE, self._all_ranks)

    def _try_fast_forward(self, loop: Loop, iteration_indices: list[int]) -> bool:
        """Skip iterations if the previous one began and ended with all ranks synchronized and had no contention."""
        now, checkpoint = self._allocation.now, self._checkpoints.get(loop)
        *outer_indices, iteration_index = iteration_indices[: loop.depth + 1]
        self._checkpoints[loop] = _LoopCheckpoint([*outer_indices, iteration_index], now, self.timeline.totals)
        if checkpoint is None or checkpoint.iteration_indices != [*outer_indices, iteration_index - 1]:
            return False
        isolation, period = self._get_isolation(loop), now - checkpoint.time
        if isolation.start_time > checkpoint.time:
            return False
        loop_end_time = min(now + (loop.iteration_count - iteration_index) * period, isolation.unscheduled_end_time)
        self._allocation.busy_until = max(self._allocation.busy_until, loop_end_time)
        if isolation.end_time <= now:
            return False
        isolated_iterations = (isolation.end_time - now) / period if period else math.inf
        skip_count = math.floor(min(loop.iteration_count - 1 - iteration_index, isolated_iterations))
        if not skip_count:
            return False
        iteration_indices[loop.depth] += skip_count

        def finish_skip() -> None:
            self._record_skipped_iterations(loop, checkpoint, skip_count, self._allocation.now)
            next_indices = [*outer_indices, iteration_index + skip_count]
            self._checkpoints[loop] = _LoopCheckpoint(next_indices, self._allocation.now, self.timeline.totals)
            self._resume_ranks()

        self._fast_forward = loop, checkpoint, period
        self._allocation.start_timer(skip_count * period, finish_skip)
        return True
