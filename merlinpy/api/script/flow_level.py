"""Builds the component graph of a system whose jobs run at the flow level."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from merlinpy.api.script import session
from merlinpy.api.script.core import Component, Link
from merlinpy.api.script.jobs import Job
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import ComponentGraph
from merlinpy.engine.registry import get_registered_name, resolve_class
from merlinpy.traffic.flow_level.interface import PORT_NAME, FlowInterface
from merlinpy.traffic.flow_level.network import FlowNetwork


def select_flow_jobs(topology: Any, jobs: Sequence[Job]) -> list[Job]:
    """Return those of `jobs`, whose fidelity is flow or auto, that run at the flow level."""
    names = [name for job in jobs if (name := _find_unmodelled_transport(topology, job))]
    if not names:
        return list(jobs)
    reason = f"The flow level has no model of {names[0]} on this network"
    if all(job._get_fidelity() == "auto" for job in jobs):
        session.get_current().emit_warning(f"{reason}, so every packet is simulated.")
        return []
    session.get_current().graph.notes.append(f'{reason}, so it can be far too fast. Compare with fidelity="packet".')
    return list(jobs)


def _find_unmodelled_transport(topology: Any, job: Job) -> str:
    """Return the name of the job's transport if the flow level omits its losses or its rate control, else nothing."""
    if job.network_interface is None:
        return topology.fabric if getattr(topology, "fabric", None) in ("ethernet", "tcp") else ""
    for interface in job.network_interface._list_descendants():
        if (transport := getattr(interface, "transport", None)) is not None and resolve_class(transport).RELIABLE:
            return get_registered_name(resolve_class(transport))
    return ""


def build_flow_level(topology: Any, jobs_by_node: Mapping[int, Job], build_packet_level: Callable[[], None]) -> None:
    """Add the ranks and a FlowNetwork to the graph. Except on a cluster, routes come from a packet-level replica."""
    graph, node_count = session.get_current().graph, topology.getNumNodes()
    if graph.components:
        raise ConfigError("a system at the flow level cannot share its simulation with other components.")
    has_link_changes = any(change.time or change.bandwidth is None for change in topology._link_changes)
    if has_link_changes or topology._has_planned_failures():
        raise ConfigError('the flow level cannot represent a link that fails or changes. Set fidelity="packet".')
    graph.is_flow_level = True
    network = Component("flow_network", FlowNetwork)
    network.addParam("node_count", node_count)
    is_cluster = hasattr(topology, "create_routes")
    if is_cluster:
        network.addParam("node_routes", topology.create_routes(range(node_count)))
        options = topology._get_cluster().options
        network.addParams({"fabric": options.fabric, "seed": options.seed})
    else:
        network.addParam("packet_graph", _build_isolated_graph(build_packet_level))
    for node_id, job in sorted(jobs_by_node.items()):
        if is_cluster and job.network_interface is not None:
            raise ConfigError("the flow level of a cluster cannot represent a job's network_interface. Remove it.")
        rank = job._create_node(node_id, topology._get_endpoint_params(job) if is_cluster else {})
        interface = rank.setSubComponent(job._INTERFACE_SLOT, FlowInterface)
        interface.addParams({"job_id": job.job_id, "rank": job._nid_map[node_id], "node": node_id})
        Link(f"flow_link_{node_id}").connect((interface, PORT_NAME, "0ps"), (network, f"node{node_id}", "0ps"))


def _build_isolated_graph(build_components: Callable[[], None]) -> ComponentGraph:
    with session.enter_session(session.Session()) as build_session:
        build_components()
    return build_session.graph
