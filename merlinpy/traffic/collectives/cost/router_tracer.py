"""Hosts and link timing of a network of routers, for the route tracer."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.component import BaseComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.port import Port
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.router.router import Router
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedLink, get_peer_port
from merlinpy.traffic.messages.endpoint import MessageEndpoint, find_link_control


@final
class RouterTracer(RouteTracer):
    def __init__(
        self, components: list[BaseComponent], ranks: list[MessageEndpoint], bandwidths: dict[Port, float]
    ) -> None:
        link_control = _get_link_control(ranks[0])
        super().__init__(components, ranks[0], link_control.get_flit_bits(), bandwidths)
        self._routers: Final = {
            port: component for component in components if isinstance(component, Router) for port in component.ports
        }
        self.min_segment_bits = self.flit_bits
        self.nic_buffer_flits = link_control.port.capacity
        self.router_buffer_flits = link_control.port.peer_capacity + get_peer_port(link_control.port).capacity
        for rank in ranks:
            nic = _get_link_control(rank)
            bandwidths[nic.port] = bandwidths[get_peer_port(nic.port)] = nic.bandwidth()
            self.add_host(nic, nic.port, nic.get_network_vn(0))

    def measure_link(self, port: Port) -> TracedLink:
        """Limit the rate to one peer buffer of whole packets per credit round trip."""
        peer_port = get_peer_port(port)
        peer_router = self._routers.get(peer_port)
        bandwidth = self.bandwidths.get(port) or min(
            self._get_port_bandwidth(port), self._get_port_bandwidth(peer_port)
        )
        serialization_time = self.bandwidth / bandwidth
        delay = serialization_time + self.convert_time(float(port.delay))
        if peer_router is not None:  # a packet waits half a crossbar period on average
            delay += self.bandwidth / float(peer_router.params.xbar_bw) / 2
        window_flits = max(port.peer_capacity // self.packet_flits * self.packet_flits, i64(1))
        round_trip_time = delay + self.convert_time(float(peer_port.delay))
        flit_time = max(serialization_time, round_trip_time / float(window_flits))
        return TracedLink(flit_time, serialization_time, delay, True)

    def _get_port_bandwidth(self, port: Port) -> float:
        return float(self._routers[port]._settings[port.number].link_bw)


def _get_link_control(rank: MessageEndpoint) -> LinkControl:
    link_control = find_link_control(rank.nic)
    if link_control is None:
        raise ConfigError(
            "the cost model needs an interface stack that ends in a LinkControl or an EthernetNIC. "
            "Set the collective's algorithm and its options explicitly."
        )
    return link_control
