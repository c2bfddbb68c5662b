"""topoClos: a fat tree with multipath routing, and with a bandwidth, latency and bundle size for each level."""

from typing import Any, ClassVar

from merlinpy.api.script import core
from merlinpy.api.script.topo_regular import CoordinateTopology
from merlinpy.engine import params
from merlinpy.network.topologies.clos import ClosRouting


class topoClos(CoordinateTopology, ClosRouting, name="topoClos"):
    """A folded Clos network, wired as topoFatTree is, whose switches spread packets over all equal next hops."""

    _DISPLAY_NAME: ClassVar[str] = "Clos"

    def _build_impl(self, endpoint: Any) -> None:
        self._level_params = params.parse_params(self.Params, self._get_component_params())
        super()._build_impl(endpoint)

    def _instanceRouter(self, radix: int, rtr_id: int) -> core.Component:
        router = super()._instanceRouter(radix, rtr_id)
        if bandwidths := self._level_params.level_link_bw:
            layout: Any = self._get_layout()
            level = layout.get_location(rtr_id)[0]
            up_port = layout.count_down_ports(level)
            ports = range(0 if level else up_port, radix)
            router.addParam("port_bw", {port: bandwidths[level - (port < up_port)] for port in ports})
        return router

    def _get_uplink_latency(self, router_id: int, default_latency: int) -> int:
        latencies = self._level_params.level_latency or ()
        level = self._get_layout().get_location(router_id)[0]
        return int(latencies[level]) if level < len(latencies) else default_latency
