"""Converts the steps of a CollectiveJob into programs."""

from collections.abc import Sequence
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.programs.job_programs import JobPrograms
from merlinpy.traffic.programs.program import Program


class JobStep(NamedTuple):
    """A step on `ranks`: a `call`, a `compute_time` in ps, or else a wait for the background calls."""

    ranks: Sequence[int]
    call: CollectiveCall | None = None
    is_background: bool = False
    compute_time: int | None = None


class StepPrograms(JobPrograms):
    """Ranks that take part in the same steps share a program."""

    def __init__(self, steps: Sequence[JobStep], rank_count: int, synchronize: bool) -> None:
        if not steps:
            raise ConfigError('the job has nothing to do. Add a collective: job.addCollective("allreduce", "4MB").')
        self._steps = steps
        self._barriers = _create_barriers(steps, rank_count) if synchronize else {}
        self._step_indexes: dict[Program, dict[int, int]] = {}
        steps_by_rank: list[list[int]] = [[] for _ in range(rank_count)]
        for step_index, step in enumerate(steps):
            for rank in step.ranks:
                if rank >= rank_count:
                    raise ConfigError(f"a step names rank {rank}, and the job now has {rank_count} ranks.")
                steps_by_rank[rank].append(step_index)
        programs = {key: self._create_program(key) for key in dict.fromkeys(map(tuple, steps_by_rank))}
        super().__init__([programs[tuple(step_indexes)] for step_indexes in steps_by_rank], rank_count)

    def get_step_indexes(self, rank: int) -> dict[int, int]:
        """Map the operation index of each collective of `rank` to its step's index, or to -1 for a barrier."""
        return self._step_indexes[self.programs[rank]]

    def _create_program(self, step_indexes: Sequence[int]) -> Program:
        program = Program()
        indexes_by_operation = self._step_indexes[program] = {}
        previous_operation, background_operation = program.add_compute(0), 0
        for step_index in step_indexes:
            step = self._steps[step_index]
            if step_index in self._barriers:
                barrier_operation = program.add_collective(self._barriers[step_index])
                program.add_dependency(barrier_operation, previous_operation)
                indexes_by_operation[barrier_operation] = -1
                previous_operation = barrier_operation
            if step.call is None:
                operation = program.add_compute(step.compute_time or 0)
            else:
                operation = program.add_collective(step.call)
                indexes_by_operation[operation] = step_index
            program.add_dependency(operation, previous_operation)
            if step.is_background or (step.call is None and step.compute_time is None):
                program.add_dependency(operation, background_operation)
            if step.is_background:
                background_operation = operation
            else:
                previous_operation = operation
        return program


def _create_barriers(steps: Sequence[JobStep], rank_count: int) -> dict[int, CollectiveCall]:
    """Return, by step index, a barrier for each timed collective whose ranks took part in an earlier one."""
    barriers = {}
    used_ranks: set[int] = set()
    for step_index, step in enumerate(steps):
        if step.call is not None:
            if not step.is_background and not used_ranks.isdisjoint(step.ranks):
                ranks = sorted(step.ranks)
                barriers[step_index] = CollectiveCall.parse(rank_count, "barrier", None, "dissemination", ranks, {})
            used_ranks.update(step.ranks)
    return barriers
