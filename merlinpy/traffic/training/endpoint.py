"""The rank of a training job."""

from typing import Any, ClassVar

from mypy_extensions import mypyc_attr

from merlinpy.engine.errors import MissingParameterError
from merlinpy.traffic.collectives.nccl.params import NcclParams
from merlinpy.traffic.collectives.nccl.planner import NcclPlanner
from merlinpy.traffic.programs.endpoint import TimedProgramRank
from merlinpy.traffic.programs.program import Program
from merlinpy.traffic.training.layout import TrainingLayout
from merlinpy.traffic.training.params import TrainingParams
from merlinpy.traffic.training.programs import create_programs


@mypyc_attr(allow_interpreted_subclasses=True)
class TrainingRank(TimedProgramRank):
    """Runs one training iteration of a transformer."""

    Params: ClassVar[Any] = TrainingParams

    def prepare(self) -> None:
        if self.params.id == 0:  # refuses wrong degrees before the other ranks are built
            self.get_layout()

    def get_layout(self) -> TrainingLayout:
        return TrainingLayout(self.params, self.ranks)

    def get_flop_rate(self) -> float:
        params = self.params
        if params.flops is not None:
            return float(params.flops)
        if params.cluster is None or params.cluster.layout is None:
            raise MissingParameterError("flops must be set, such as to 500Tflop/s, without a server type.", "flops")
        return float(params.cluster.layout.server.peak_flops / 2)

    def create_programs(self) -> list[Program]:
        """Return a program for each rank. Override it for another schedule."""
        return create_programs(self.get_layout(), self.get_flop_rate())

    def count_tokens(self) -> int:
        return self.get_layout().iteration_token_count

    def _get_library(self) -> Any:
        return self.params.library or NcclPlanner(NcclParams())

    def _reports_collectives(self) -> bool:
        return False
