"""The NIC plug-in that measures the traffic from its endpoint to each destination."""

from typing import TYPE_CHECKING, Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import Request
from merlinpy.engine.statistics import Accumulator, Statistic
from merlinpy.network.nics.endpoint_nic import NicPlugin
from merlinpy.network.nics.params import DemandMatrixParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class DemandMatrix(NicPlugin):
    """Adds each sent packet to the statistic of its destination."""

    Params: ClassVar[Any] = DemandMatrixParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "demand_matrix": Statistic("as `metric`", "Traffic sent to endpoint N of the job, under the sub-id dst_N.")
    }

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._unit_bits: Final[i64] = {"packets": 0, "bytes": 8, "bits": 1}[self.params.metric]
        self._accumulators: list[Accumulator] = []

    def _validate_configuration(self) -> None:
        if self._context.has_enabled_statistics():
            peer_ids = range(len(self.nic.job().endpoints))
            self._accumulators = [self.statistic("demand_matrix", f"dst_{peer_id}") for peer_id in peer_ids]

    def packet_sent(self, request: Request, vn: i64) -> None:
        if request.dest < len(self._accumulators):
            unit_bits = self._unit_bits
            unit_count = (request.size_in_bits + unit_bits - 1) // unit_bits if unit_bits else i64(1)
            self._accumulators[request.dest].add(unit_count)
