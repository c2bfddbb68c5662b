"""The base class of traffic sources."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import Component
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.unmodelled import note_ignored
from merlinpy.network.nics.interface import Interface
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.traffic.params import EndpointParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.traffic.critical_path import CriticalPath


@mypyc_attr(allow_interpreted_subclasses=True)
class Endpoint(Component):
    """A component attached to the network through `nic`. The base class sends nothing, like an unallocated node."""

    Params: ClassVar[Any] = EndpointParams
    VIRTUAL_NETWORKS: ClassVar[int] = 1
    _INTERFACE_SLOT: ClassVar[str] = "networkIF"

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        vn_count: int = self.params.get_vn_count(type(self).VIRTUAL_NETWORKS)
        self.nic: Final[Interface] = _load_interface(context, type(self)._INTERFACE_SLOT, vn_count)
        self.num_peers: Final[i64] = self.params.num_peers
        self.endpoint_id: i64 = -1  # assigned before `init` is called
        note_ignored(context)

    def get_critical_path(self) -> CriticalPath | None:
        """Return the critical path to this endpoint's last completed operation, or None for open-loop traffic."""
        return None

    def _validate_configuration(self) -> None:
        self.endpoint_id = self.nic.endpoint_id()

    @final
    def _mark_unbounded(self) -> None:
        """Declare that this endpoint sends indefinitely, so another job or a stop time must end the run."""
        self.after(0, self._check_termination)

    @final
    def _check_termination(self) -> None:
        graph, scheduler = self._context.run_context.graph, self._context.run_context.scheduler
        if not (graph.stop_at or scheduler.has_primaries() or scheduler.end_time == 0):
            raise ConfigError("the job sends indefinitely, and nothing ends the run. Add a finite job, or --stop-at.")


@final
class DrainingEndpoints:
    """Primary endpoints that cannot know how many packets to expect. The stall detector ends them by job."""

    def __init__(self) -> None:
        self.is_sending: Final[dict[Endpoint, bool]] = {}


def _load_interface(context: ComponentContext, slot: str, vn_count: int) -> Interface:
    """Load the interface in `slot`. If `slot` is empty and `link_bw` is set, create a LinkControl on port `rtr`."""
    default_link = context.params.get_default_link()
    if context.has_slot(slot) or default_link is None:
        return context.load_subcomponent(slot, Interface, vns=vn_count)
    bandwidth, buffer_bits = default_link
    buffer_size = f"{buffer_bits}b"
    link_params = {"link_bw": f"{float(bandwidth)}b/s", "input_buf_size": buffer_size, "output_buf_size": buffer_size}
    return context.load_anonymous(slot, LinkControl, LinkControl, {**link_params, "port_name": "rtr"}, vns=vn_count)
