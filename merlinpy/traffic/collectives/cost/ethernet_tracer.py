"""Hosts and link timing of an Ethernet network, for the route tracer. A flit is one byte."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.component import BaseComponent
from merlinpy.engine.port import Port
from merlinpy.engine.registry import resolve_class
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedHost, TracedLink
from merlinpy.traffic.messages.endpoint import MessageEndpoint


@final
class EthernetTracer(RouteTracer):
    """Switches store and forward, and their queues are taken to be unbounded."""

    def __init__(
        self,
        components: list[BaseComponent],
        rank: MessageEndpoint,
        nics: list[EthernetNic],
        bandwidths: dict[Port, float],
    ) -> None:
        super().__init__(components, rank, i64(8), bandwidths)
        self.min_segment_bits = self.packet_bits
        self.nic_buffer_flits = nics[0].params.output_buf_size
        self.router_buffer_flits = NEVER
        self.varies_entropy = resolve_class(nics[0].params.transport).SELECTS_ENTROPY
        self._nics: Final = {nic.endpoint_id(): nic for nic in nics}
        for component in components:
            if isinstance(component, Switch):
                for egress in component.egresses:
                    if egress is not None and egress.bandwidth is not None:
                        bandwidths.setdefault(egress.port_view, float(egress.bandwidth))
        for nic in nics:
            bandwidths[nic.port] = nic.bandwidth()
            self.add_host(nic, nic.port, 0)

    def measure_link(self, port: Port) -> TracedLink:
        serialization_time = self.bandwidth / self.bandwidths[port]
        return TracedLink(serialization_time, serialization_time, self.convert_time(float(port.delay)), False)

    def create_pinned_header(self, source: TracedHost, target: TracedHost, entropy: i64) -> Request | None:
        return self._nics[source.endpoint_id].create_stream_header(target.endpoint_id, entropy)
