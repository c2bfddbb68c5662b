"""Ethernet script classes: the switch, the NIC and FlowJob."""

from collections.abc import Iterable
from typing import Any, ClassVar

from merlinpy.api.script.interfaces import NetworkInterface
from merlinpy.api.script.jobs import Job
from merlinpy.api.script.routers import RouterTemplate
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.network.ethernet import switch
from merlinpy.network.transports import nic
from merlinpy.network.transports import params as transport_params
from merlinpy.traffic.flows import flow_job
from merlinpy.traffic.flows.params import FlowSpec
from merlinpy.traffic.messages.params import parse_byte_count


class EthernetSwitch(RouterTemplate, switch.Switch, name="EthernetSwitch"):
    """A store-and-forward switch with a scheduler and a drop policy at each output, for `topo.router`."""

    def getDefaultNetworkInterface(self) -> Any:
        return EthernetNIC()


class EthernetNIC(NetworkInterface, nic.EthernetNic, name="EthernetNIC"):
    """An endpoint's link to an EthernetSwitch, with one transport per peer. It is the lowest interface layer."""

    def _build_stack(self, node: Any, job_id: int, job_size: int, nid: int, use_nid_remap: bool) -> tuple[Any, str]:
        self._applyStatisticsSettings(node)
        node.addParams({"job_id": job_id, "logical_nid": nid, "use_nid_remap": use_nid_remap})
        return node, "rtr_port"


class FlowJob(Job, flow_job.FlowEndpoint, name="FlowJob"):
    """Runs flows over Ethernet, each with its own source and transport, and records their completion times."""

    _NAME_PREFIX: ClassVar[str] = "host"
    _flow_observer: Any = None

    def __init__(self, job_id: int, size: int, **attributes: Any) -> None:
        self._flow_specs: dict[int, FlowSpec] = {}
        super().__init__(job_id, size, **{"network_interface": EthernetNIC(), **attributes})

    def addFlow(
        self,
        src: int,
        dst: int,
        size: str | int | None = None,
        duration: str | None = None,
        start: str = "0ns",
        after: Iterable[int] = (),
        priority: int = 0,
        path: Iterable[int] | None = None,
        source: Any = None,
        transport: Any = None,
    ) -> int:
        """Add a flow from endpoint `src` to endpoint `dst` of the job, and return its id. Ids count from 0.

        The flow begins once `start` has passed and the flows in `after` have finished. `path` lists switch ids.
        """
        flow_id = len(self._flow_specs)
        parse_endpoint, parse_ids = params.integer(0, self.size - 1), params.several(params.integer(0))
        with prefix_errors("addFlow"):
            if (size is None) == (duration is None):
                raise ConfigError("give either a size or a duration.")
            self._flow_specs[flow_id] = FlowSpec(
                flow_id,
                parse_endpoint(src),
                parse_endpoint(dst),
                None if size is None else parse_byte_count(size),
                None if duration is None else units.picoseconds(duration),
                units.picoseconds(start),
                tuple(dict.fromkeys(parse_ids(after))),
                None if path is None else parse_ids(path),
                transport_params.parse_priority(priority),
                source,
                transport,
                stream=flow_id,
            )
        self._mark_modified()
        return flow_id

    def _get_component_params(self) -> dict[str, Any]:
        component_params = super()._get_component_params()
        component_params["flows"] = self._flow_specs.values()
        component_params["observer"] = self._flow_observer
        return component_params
