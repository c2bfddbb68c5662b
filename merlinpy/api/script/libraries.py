"""Script classes of collective libraries."""

from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.api.script.template import Template
from merlinpy.engine import params
from merlinpy.traffic.collectives.library import CollectiveLibrary, CollectivePlan
from merlinpy.traffic.collectives.nccl.params import NcclParams

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.call import CollectiveCall
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
    from merlinpy.traffic.collectives.nccl.planner import NcclPlanner


class Nccl(Template, CollectiveLibrary):
    """NCCL's rings, trees and in-switch reduction, with its launch and protocol overheads, for a job's `library`."""

    Params: ClassVar[Any] = NcclParams

    _planner: NcclPlanner | None = None
    _planner_revision = -1

    def plan_collective(self, call: CollectiveCall, routes: RouteProvider) -> CollectivePlan:
        from merlinpy.traffic.collectives.nccl.planner import NcclPlanner

        if self._planner is None or self._planner_revision != self._revision:
            self._planner = NcclPlanner(params.parse_params(NcclParams, self._get_component_params()))
            self._planner_revision = self._revision
        return self._planner.plan_collective(call, routes)
