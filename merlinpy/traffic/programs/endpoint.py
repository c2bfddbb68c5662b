"""Ranks that run static programs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import MissingParameterError
from merlinpy.traffic.collectives.endpoint import CollectiveEndpoint
from merlinpy.traffic.programs.executor import ACKNOWLEDGEMENT_CONTEXT, ProgramExecutor
from merlinpy.traffic.programs.job_programs import MAX_REPORTED_CALLS, JobPrograms
from merlinpy.traffic.programs.params import (
    CollectiveJobParams,
    ProgramEndpointParams,
    ProgramJobParams,
    parse_programs,
)
from merlinpy.traffic.programs.program import Program
from merlinpy.traffic.programs.step_programs import StepPrograms
from merlinpy.traffic.programs.time_breakdown import MAX_SPANS

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_REPORTED_NAMES: Final = 3


@mypyc_attr(allow_interpreted_subclasses=True)
class ProgramEndpoint(CollectiveEndpoint):
    """Runs this rank's entry of the job's programs, unless an equivalent rank runs in its place."""

    Params: ClassVar[Any] = ProgramEndpointParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._executor: ProgramExecutor | None = None
        self.representative: ProgramEndpoint | None = None  # the equivalent rank that is simulated instead

    def _create_programs(self) -> JobPrograms:
        """Return the programs of the job. It is called on one rank."""
        raise NotImplementedError

    def _reports_collectives(self) -> bool:
        return True

    @final
    def get_programs(self) -> JobPrograms:
        return self._context.run_context.get_shared((JobPrograms, self.nic.job()), self._create_programs)

    @final
    def get_executor(self) -> ProgramExecutor:
        if self._executor is None:
            programs = self.get_programs()
            self._executor = ProgramExecutor(
                self, programs.programs[self.rank], programs.calls[self.rank], self._reports_collectives()
            )
        return self._executor

    def init(self, phase: int) -> None:
        if phase == 0:  # planning after the start of the run needs a replica of the network
            planner = self._get_planner()
            for call in self.get_programs().calls[self.rank]:
                planner.get_plan(call)

    def run(self) -> Any:
        if self.representative is None:
            yield self._scheduler.add_operation(self.get_executor())

    def complete(self, phase: int) -> None:
        """Copy the times of the representative's collectives."""
        if phase == 0 and self.representative is not None:
            for index, original in self.representative.get_executor().invocations.items():
                invocation = self.get_executor().get_invocation(index)
                invocation.start_time = original.start_time
                invocation.finish_time = original.finish_time

    def _describe_context(self, context: i64, tag: i64) -> str:
        if context == ACKNOWLEDGEMENT_CONTEXT:
            return "that acknowledges its rendezvous send"
        return super()._describe_context(context, tag)


@mypyc_attr(allow_interpreted_subclasses=True)
class TimedProgramRank(ProgramEndpoint):
    """Runs `programs[rank]` on each rank, and reports each rank's time."""

    Params: ClassVar[Any] = ProgramJobParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.has_timeline = False

    def create_programs(self) -> Sequence[Program]:
        """Return a program for each rank. It is called on one rank."""
        if self.params.programs is None:
            raise MissingParameterError(
                "programs must be set, unless a subclass overrides create_programs().", "programs"
            )
        programs: Sequence[Program] = self.params.programs
        return programs

    def _create_programs(self) -> JobPrograms:
        programs = JobPrograms(parse_programs(self.create_programs()), self.ranks)
        if programs.call_count > MAX_REPORTED_CALLS and not self.count_tokens():
            self._context.run_context.add_note(
                f"The results omit the collectives, since the ranks make more than {MAX_REPORTED_CALLS:,} calls."
            )
        return programs

    def _reports_collectives(self) -> bool:
        return self.get_programs().call_count <= MAX_REPORTED_CALLS

    def setup(self) -> None:
        super().setup()
        programs, ranks = self.get_programs(), self.params.timeline_ranks
        key = ("timeline ranks", self.nic.job())
        if self.rank in self._context.run_context.get_shared(key, lambda: programs.select_timeline_ranks(ranks)):
            self.has_timeline = True
            (self.representative or self).get_executor().breakdown.spans = []

    def count_tokens(self) -> int:
        """Return the number of tokens that the job processes, if it is a training iteration."""
        return 0

    def finish(self) -> None:
        super().finish()
        if self.has_timeline and len((self.representative or self).get_executor().breakdown.spans or []) == MAX_SPANS:
            self._context.run_context.add_note(f"A rank's timeline has only its first {MAX_SPANS:,} operations.")

    def waiting_for(self) -> str:
        wait_text = super().waiting_for()
        indexes = self.get_executor().list_running_indexes()[:_MAX_REPORTED_NAMES] if wait_text else []
        names = [self.get_programs().programs[self.rank].table.describe_operation(index) for index in indexes]
        return f"{wait_text}; it runs {', '.join(names)}" if names else wait_text


@mypyc_attr(allow_interpreted_subclasses=True)
class CollectiveRank(ProgramEndpoint):
    """Runs the job's collectives in the order in which they were added."""

    Params: ClassVar[Any] = CollectiveJobParams

    def _create_programs(self) -> JobPrograms:
        return StepPrograms(self.params.steps, self.ranks, self.params.synchronize)

    def init(self, phase: int) -> None:
        """Create every invocation, so that the results also list those that never start."""
        if phase == 0:
            programs = self.get_programs()
            assert isinstance(programs, StepPrograms)
            for index, step_index in programs.get_step_indexes(self.rank).items():
                self.get_executor().get_invocation(index, step_index)
