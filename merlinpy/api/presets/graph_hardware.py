"""The routers and links of a bare GraphML run, sized for the graph's link bandwidths and latencies."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from merlinpy.api.script.interfaces import LinkControl
from merlinpy.api.script.routers import RouterTemplate, hr_router
from merlinpy.api.script.topo_any import topoAny
from merlinpy.engine import units
from merlinpy.engine.params import Params, declare, param, positive
from merlinpy.network.graphs.link_attributes import DEFAULT_LINK_BW, ROUTER_LATENCY
from merlinpy.network.graphs.network import Network
from merlinpy.network.routing.path_registry import compute_max_hops
from merlinpy.network.routing.shortest import AllShortestPaths

_FLIT_BITS = 256
_PORT_LATENCY = ROUTER_LATENCY // 2  # picoseconds; used for both input_latency and output_latency
MIN_BUFFER_BITS = 16 * 1024 * 8


def _make_text_validator(validate: Callable[[Any], object]) -> Callable[[Any], str]:
    """Return a converter that checks a value with `validate` and returns it as a string."""

    def convert_value(value: Any) -> str:
        validate(value)
        return str(value)

    return convert_value


_validate_rate, _validate_time = _make_text_validator(units.bits_per_second), _make_text_validator(units.picoseconds)


@declare
class HardwareOptions(Params):
    link_bw: str = param(_validate_rate, "Bandwidth of links that specify none.", DEFAULT_LINK_BW)
    link_latency: str = param(_validate_time, "Latency of links that specify none.", "20ns")
    host_link_bw: str | None = param(_validate_rate, "Bandwidth of each endpoint's link. [default: as --link-bw]", None)
    host_link_latency: str = param(_validate_time, "Latency of each endpoint's link.", "10ns")
    buffer_size: int | None = param(
        positive(units.bits), "Buffer size per virtual channel. [default: 16KiB, or more for long links]", None
    )


class HardwareFactory:
    """Creates router, NIC and topology templates. Rates are in bits per second, sizes in bits and times in ps."""

    def __init__(self, network: Network, options: HardwareOptions) -> None:
        self._network = network
        self._options = options
        host_rates = [link.link_bw for link in network.host_links.values() if link.link_bw]
        self.host_link_bw = options.host_link_bw or options.link_bw
        if host_rates and len(host_rates) == len(network.graph.router_by_address):
            self.host_link_bw = units.format_exact_rate(min(host_rates))
        self.host_rate = units.bits_per_second(self.host_link_bw)
        self._host_link = (self.host_rate, units.picoseconds(options.host_link_latency))
        self._default_rate, default_latency = (
            units.bits_per_second(options.link_bw),
            units.picoseconds(options.link_latency),
        )
        self._link_attributes = network.list_link_attributes()
        self._links = [
            (link.link_bw or self._default_rate, default_latency if link.latency is None else link.latency)
            for link in self._link_attributes
        ]
        self._link_types = {self._host_link, *(self._links[:1] if network.has_uniform_links else self._links)}
        self._host_link_types = {self._host_link} | {
            (rate or self.host_rate, self._host_link[1] if latency is None else latency)
            for rate, latency in set(network.host_links.values())
        }
        self._link_types |= self._host_link_types
        self.min_rate = min(rate for rate, _ in self._link_types)

    def list_assumptions(self) -> list[str]:
        """Return notes on which link attributes come from the graph and which from defaults."""
        options, link_count = self._options, len(self._link_attributes)
        notes = []
        if specified_count := sum(link.link_bw is not None for link in self._link_attributes):
            note = f"{specified_count:,} of {link_count:,} links have their own bandwidth. "
            if specified_count < link_count:
                note += f"The other {link_count - specified_count:,} run at {options.link_bw} (--link-bw). "
            if not self._network.host_links:
                note += f"Endpoints' links, of which loads are fractions, run at {self.host_link_bw} (--host-link-bw)."
            notes.append(note.rstrip())
        if 0 < (unset_count := sum(link.latency is None for link in self._link_attributes)) < link_count:
            notes.append(f"{unset_count:,} of {link_count:,} links specify no latency, and use {options.link_latency}.")
        if self._network.is_weighted():
            notes.append("The edges' 'weight' was not taken as a cost: routes follow hop counts and bandwidths.")
        return notes

    def compute_buffer_sizes(self, packet_bits: int) -> dict[str, str]:
        """Return buffer sizes. An input buffer covers the bandwidth-delay product of the credit round trip."""
        output_bits = max(MIN_BUFFER_BITS, 4 * packet_bits)
        in_flight_bits = max(rate * 2 * (latency + ROUTER_LATENCY) / 10**12 for rate, latency in self._link_types)
        buffer_sizes = {
            "input_buf_size": max(output_bits, math.ceil(in_flight_bits * 5 / 4) + 4 * packet_bits),
            "output_buf_size": output_bits,
        }
        requested_bits = self._options.buffer_size
        return {
            name: f"{requested_bits or math.ceil(size_bits / _FLIT_BITS) * _FLIT_BITS}b"
            for name, size_bits in buffer_sizes.items()
        }

    def create_link_control(self, packet_bits: int) -> LinkControl:
        return LinkControl(link_bw=self.host_link_bw, **self.compute_buffer_sizes(packet_bits))

    def create_router(self, packet_bits: int) -> hr_router:
        """Return a router template for packets of up to `packet_bits`."""
        return hr_router(
            link_bw=self.host_link_bw,
            xbar_bw=f"{math.ceil(2 * max(self._default_rate, *(rate for rate, _ in self._link_types)))}b/s",
            flit_size=f"{_FLIT_BITS}b",
            input_latency=f"{_PORT_LATENCY}ps",
            output_latency=f"{_PORT_LATENCY}ps",
            num_vns=1,
            **self.compute_buffer_sizes(packet_bits),
        )

    def create_topology(self, router: RouterTemplate) -> topoAny:
        """Return a topoAny whose default paths ignore edge weights."""
        options, network = self._options, self._network
        if self._default_rate != self.host_rate:  # the router's link_bw then applies only to host ports
            network.link_attributes = [
                [link._replace(link_bw=link.link_bw or self._default_rate) for link in row]
                for row in network.link_attributes
            ]
        topo = topoAny(router=router, link_latency=options.link_latency, host_link_latency=options.host_link_latency)
        topo._set_network(network)
        return topo

    def estimate_path_latency(self, packet_bits: int, latency_threshold: int) -> int:
        """Return an upper bound on the zero-load path latency. A bound below `latency_threshold` is not refined."""

        def get_hop_delay(rate: Fraction, latency: int) -> int:
            return latency + ROUTER_LATENCY + math.ceil(packet_bits * 10**12 / rate)

        graph = self._network.graph
        delays_by_type = {link_type: get_hop_delay(*link_type) for link_type in self._link_types}
        hop_delays = sorted((delays_by_type[link] for link in self._links), reverse=True)

        def get_path_delay(hop_count: int) -> int:
            return 2 * max(map(delays_by_type.__getitem__, self._host_link_types)) + sum(hop_delays[:hop_count])

        upper_bound = get_path_delay(2 * max(graph.build_tree(0).depth))
        if graph.has_terminals:
            return get_path_delay(compute_max_hops(AllShortestPaths(graph), False))
        if upper_bound <= latency_threshold:
            return upper_bound
        return get_path_delay(max(graph.get_distances().get_eccentricity().largest))
