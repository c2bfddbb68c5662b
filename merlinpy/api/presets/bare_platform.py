"""A packet-level run of a SimGrid platform, with the traffic options of a bare graph."""

import math
import os
import random
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

from merlinpy.api import OfferedLoadJob
from merlinpy.api.presets.bare_graph import GraphOptions
from merlinpy.api.presets.graph_hardware import MIN_BUFFER_BITS
from merlinpy.api.presets.graph_traffic import TrafficOptions, create_job
from merlinpy.api.presets.steady_state import Dynamics, MeasurementPlan, Preset
from merlinpy.api.script.interfaces import LinkControl
from merlinpy.api.script.system import System
from merlinpy.api.script.topo_platform import select_job_hosts, topoPlatform
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.xml_file import read_root_tag
from merlinpy.platforms.loader import load_platform
from merlinpy.platforms.netpoints import NoRouteError
from merlinpy.platforms.platform import Platform

_PLATFORM_OPTIONS = ("hosts", "buffer_size", "host_link_bw")
_MAX_HOST_PAIRS = 4096


def create_platform_preset(path: str, values: dict[str, Any]) -> Preset:
    options = params.parse_params(GraphOptions, values)
    reject_graph_options(values, [*_PLATFORM_OPTIONS, *params.get_fields(TrafficOptions)])
    packet_bits = units.bits(options.message_size or "256B")
    topo, interface, _ = create_platform_components(path, options, packet_bits, options.messages is not None)
    platform, hosts = topo.platform, topo.hosts
    if len(hosts) < 2:
        raise ConfigError(f"{path} has {len(hosts)} host(s) to use, and traffic needs two. Name them with --hosts.")
    route_timing = _RouteTiming(platform, hosts, options.host_link_bw)
    job = create_job(len(hosts), options, f"{float(route_timing.host_rate):.15g}b/s")
    measurement_plan = (
        MeasurementPlan(job, options, route_timing, Dynamics()) if isinstance(job, OfferedLoadJob) else None
    )
    notes = []
    if measurement_plan and options.host_link_bw is None:
        notes.append(f"Loads are fractions of {units.format_si(route_timing.host_rate, 'b/s')} (--host-link-bw).")
    if options.host_link_bw:
        interface.link_bw = options.host_link_bw
    job.network_interface = interface
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    return Preset(system, measurement_plan, notes)


def is_platform(network: Any) -> bool:
    if not isinstance(network, str | os.PathLike):
        return isinstance(network, Platform)
    return read_root_tag(os.fspath(network)) == "platform"


def reject_graph_options(options: Mapping[str, Any], allowed_names: Collection[str]) -> None:
    for name, value in options.items():
        if name not in allowed_names and value is not None:
            raise ConfigError(f"--{name.replace('_', '-')} has no meaning for a platform: it has its links and routes.")


def create_platform_components(
    source: Any, options: Any, packet_bits: int, include_service_hosts: bool
) -> tuple[topoPlatform, LinkControl, int]:
    """Return the topology, a NIC that is no bottleneck for packets of `packet_bits`, and the service host count.

    With `include_service_hosts` and no `options.hosts`, hosts that run no jobs follow the compute hosts.
    """
    platform = source if isinstance(source, Platform) else load_platform(source)
    host_names = options.hosts
    selected_hosts = select_job_hosts(platform, f"[{host_names}]" if isinstance(host_names, str) else host_names)
    hosts = selected_hosts
    if include_service_hosts and host_names is None:
        hosts = list(dict.fromkeys(selected_hosts + platform.hosts))
    buffer_size = f"{options.buffer_size or max(MIN_BUFFER_BITS, 8 * packet_bits)}b"
    topo = topoPlatform(platform, hosts, buffer_size=buffer_size)
    nic = LinkControl(link_bw=topo.nic_bw, input_buf_size=buffer_size, output_buf_size=buffer_size)
    return topo, nic, len(hosts) - len(selected_hosts)


class _RouteTiming:
    """Timing of the routes between `hosts`: all pairs, or a sample in which each host is the source once."""

    def __init__(self, platform: Platform, hosts: list[str], host_link_bw: str | None) -> None:
        if len(hosts) ** 2 <= _MAX_HOST_PAIRS:
            host_pairs = [(src, dst) for src in hosts for dst in hosts if src != dst]
        else:
            shuffled_hosts = random.Random(0).sample(hosts, len(hosts))
            host_pairs = list(zip(shuffled_hosts, shuffled_hosts[1:] + shuffled_hosts[:1], strict=True))
        self._routes = []
        host_capacities: dict[str, float] = {}
        for src, dst in host_pairs:
            try:
                route = platform.route(src, dst)
            except NoRouteError:  # a missing route is an error only if traffic uses it
                continue
            self._routes.append(route)
            link_capacity = next(
                (link.capacity for link in route.hops[:2] if not link.name.endswith("_limiter")), math.inf
            )
            host_capacities[src] = max(host_capacities.get(src, 0.0), link_capacity)
        if self._routes and not host_link_bw and not any(route.hops for route in self._routes):
            raise ConfigError(f"{platform.path} has no links of which a load could be a fraction. Give --host-link-bw.")
        host_byte_rate = min(*host_capacities.values(), platform.max_bandwidth, 1e15)
        self.host_rate = units.bits_per_second(host_link_bw or f"{host_byte_rate:.15g}B/s")
        self.min_rate = min(
            self.host_rate, 8 * Fraction(min([host_byte_rate, *(route.bandwidth for route in self._routes)]))
        )

    def estimate_path_latency(self, packet_bits: int, latency_threshold: int) -> int:
        path_latencies = (route.latency + packet_bits / 8 / route.bandwidth for route in self._routes)
        return math.ceil(max(path_latencies, default=0) * 10**12)
