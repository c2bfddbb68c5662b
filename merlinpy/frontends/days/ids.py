"""The ids that Days assigns to ports, sources and sinks."""

from merlinpy.frontends.days.topology import DaysTopology
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.switch import Host, Switch
from merlinpy.network.transports.tcp import Tcp
from merlinpy.traffic.flows.source_flow import SourceFlow


def assign_port_ids(topology: DaysTopology, switches: list[Switch], hosts: list[Host]) -> dict[Egress, int]:
    """Number the ports by receiving node, then the host links: each host's uplink before its downlink."""
    ports_by_peer = [{peer.routing.router_id: port for port, peer in switch.list_switch_links()} for switch in switches]
    ports = [ports_by_peer[sender][node] for node, senders in enumerate(topology.neighbours) for sender in senders]
    for host in (hosts[topology.endpoint_by_host[index]] for index in topology.hosts):
        ports += filter(None, (host.uplink, host.get_switch().egresses[host.switch_port]))
    return {port: index for index, port in enumerate(ports)}


def assign_source_ids(topology: DaysTopology, flows: list[SourceFlow]) -> dict[SourceFlow, int]:
    """Return the source id of each flow. Its sink id is the source id plus 1."""
    source_ids = {}
    next_id = len(topology.nodes)
    for flow in flows:
        # Days reserves an id for the application.
        next_id += isinstance(flow.transport, Tcp) and flow.spec.duration is not None
        source_ids[flow] = next_id
        next_id += 2
    return source_ids
