"""Builds a run from a GraphML file, with defaults for all parameters that the file does not specify."""

from typing import Any

from merlinpy.api import OfferedLoadJob
from merlinpy.api.presets.graph_control import (
    ControlOptions,
    configure_control_plane,
    configure_failures,
    get_convergence_time,
)
from merlinpy.api.presets.graph_fabric import FabricOptions, create_fabric_components, get_segment_bits
from merlinpy.api.presets.graph_hardware import HardwareFactory, HardwareOptions
from merlinpy.api.presets.graph_routing import RoutingOptions, configure_routing
from merlinpy.api.presets.graph_traffic import TrafficOptions, create_job, has_flows
from merlinpy.api.presets.steady_state import Dynamics, MeasurementPlan, Preset
from merlinpy.api.script.system import System
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, param
from merlinpy.network.graphs import network


def declare_hosts_option() -> Any:
    return param(params.anything, "Comma-separated hosts of a platform to use. [default: all compute hosts]", None)


@declare
class GraphOptions(
    ControlOptions, FabricOptions, HardwareOptions, TrafficOptions, RoutingOptions, network.ImportOptions
):
    hosts: Any = declare_hosts_option()


def create_graph_preset(path: str, values: dict[str, Any]) -> Preset:
    if has_flows(values):
        values = {"fabric": "dcqcn"} | ({} if "table" in values else {"routing": "ecmp"}) | values
        if values["fabric"] == "credits":
            raise ConfigError("flows need an Ethernet --fabric, such as dcqcn or tcp.")
    options = params.parse_params(GraphOptions, {"keep_largest": False} | values)
    reject_hosts_option(options)
    imported_network = network.load_graphml(path, options)
    endpoint_count = len(imported_network.graph.router_by_address)
    if endpoint_count < 2:
        advice = "Raise the nodes' 'endpoints', or use --endpoints for nodes without that attribute"
        raise ConfigError(f"{path} has {endpoint_count} endpoint(s), and traffic needs two. {advice}.")
    hardware_factory = HardwareFactory(imported_network, options)
    imported_network.notes += hardware_factory.list_assumptions()
    packet_bits = units.bits(options.message_size or "256B")
    if has_flows(values):
        packet_bits = get_segment_bits(options.fabric) or units.bits("1kB")
    router, interface = create_fabric_components(
        options.fabric, hardware_factory, packet_bits, options.buffer_size, options.seed
    )
    topo = hardware_factory.create_topology(router)
    configure_failures(topo, options, options.seed)
    if topo.getNumNodes() < 2:
        raise ConfigError("--fail-routers leaves one endpoint, and traffic needs two.")
    job = create_job(topo.getNumNodes(), options, hardware_factory.host_link_bw)
    if imported_network.host_links and isinstance(job, OfferedLoadJob):
        job.scale_to_link = True
    dynamics = Dynamics(
        convergence_time=get_convergence_time(options),
        has_slow_start=options.fabric == "tcp",
        has_timed_failures=bool(options.fail_link or options.fail_at),
        has_congestion_control=options.fabric in ("tcp", "dcqcn", "uet"),
    )
    measurement_plan = (
        MeasurementPlan(job, options, hardware_factory, dynamics) if isinstance(job, OfferedLoadJob) else None
    )
    job.network_interface = configure_routing(topo, options, interface)
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    configure_control_plane(system, options)
    return Preset(system, measurement_plan)


def reject_hosts_option(options: Any) -> None:
    if options.hosts is not None:
        raise ConfigError("--hosts is for SimGrid platforms, and this network is a graph.")
