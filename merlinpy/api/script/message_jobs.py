"""CollectiveJob, whose ranks run a sequence of collectives and compute steps."""

from typing import Any, ClassVar

from merlinpy.api.script.jobs import Job
from merlinpy.engine import units
from merlinpy.engine.errors import prefix_errors
from merlinpy.traffic.collectives.call import CollectiveCall, parse_members
from merlinpy.traffic.programs import endpoint
from merlinpy.traffic.programs.step_programs import JobStep


class CollectiveJob(Job, endpoint.CollectiveRank, name="merlin.collective_job"):
    _NAME_PREFIX: ClassVar[str] = "rank"
    _steps: tuple[JobStep, ...] = ()

    def addCollective(
        self,
        operation: str,
        size: str | int | None = None,
        algorithm: str = "auto",
        ranks: Any = None,
        background: bool = False,
        **options: Any,
    ) -> None:
        """Run a collective on `ranks` of the job (default: all). `size` is the size of the whole vector.

        With `background`, the ranks continue until `addWait`. `options` are algorithm options, such as `root`.
        """
        with prefix_errors("addCollective"):
            collective_call = CollectiveCall.parse(self.size, operation, size, algorithm, ranks, options)
        self._add_step(collective_call.members, call=collective_call, is_background=background)

    def addCompute(self, time: str, ranks: Any = None) -> None:
        """Add a compute step of duration `time`, such as "50us", on `ranks` of the job (default: all)."""
        self._add_step(ranks, compute_time=units.picoseconds(time))

    def addWait(self) -> None:
        """Block each rank until its background collectives have completed."""
        self._add_step(None)

    def _add_step(self, ranks: Any, **step_fields: Any) -> None:
        self._steps += (JobStep(parse_members(self.size, ranks), **step_fields),)
        self._mark_modified()

    def _get_component_params(self) -> dict[str, Any]:
        component_params = super()._get_component_params()
        component_params["steps"] = self._steps
        return component_params
