"""The interface of a rank at the flow level, which identifies the rank and carries no packets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, anything, declare, param
from merlinpy.engine.request import Request
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.interface import Interface, NotifyHandler

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

PORT_NAME = "flows"


@declare
class FlowInterfaceParams(Params):
    job_id: int = param(anything, "The id of the job.", internal=True)
    rank: int = param(anything, "The endpoint's id within the job.", internal=True)
    node: int = param(anything, "The endpoint's node in the topology.", internal=True)


class FlowInterface(Interface):
    Params: ClassVar[Any] = FlowInterfaceParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        job_id = self.params.job_id
        self._job = context.run_context.get_shared((FlowInterface, job_id), lambda: JobAddressMap(job_id, job_id))
        self._job.add_endpoint(self.params.rank, self.params.node)
        context.bind_port(PORT_NAME, self)

    def endpoint_id(self) -> int:
        return int(self.params.rank)

    def address_of(self, endpoint: int) -> int:
        return self._job.get_address(endpoint)

    def job(self) -> JobAddressMap:
        return self._job

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        """Do nothing, since no packet arrives."""

    def check_traffic(self, bits: int, destinations: Sequence[int] | None) -> None:
        """Do nothing, since there are no buffers that a packet must fit."""

    def send(self, request: Request, vn: int) -> bool:
        return self.space_to_send(vn, request.size_in_bits)

    def space_to_send(self, vn: int, bits: int) -> bool:
        raise ConfigError('the flow level has no packets. Use send(), or set fidelity="packet".')
