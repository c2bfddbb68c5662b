"""Hosts with several ports that send independently, such as a GPU's scale-up port and its NIC.

Such a host is a router with one address per port. The link to each address has the bandwidth of that port's links in
the graph, so each port has its own queues and flow control, and its transport sees the right line rate.
"""

from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.engine.params import boolean
from merlinpy.network.graphs.columns import read_node_values
from merlinpy.network.graphs.link_attributes import LinkAttributes
from merlinpy.network.graphs.network import Network
from merlinpy.network.routing.graph import RouterGraph


class HostPort(NamedTuple):
    address: int
    neighbours: frozenset[int]
    is_scale_up: bool


class HostPorts:
    """Adds an address to `network` for each port of a host after the first, which is its scale-out port.

    A host's links form one port if they have one bandwidth and lead to switches that reach the same hosts, as the
    planes of a fabric do.
    """

    def __init__(self, network: Network, default_bandwidth: Fraction) -> None:
        graph = network.graph
        self.node_count = len(graph.router_by_address)
        self.scale_up_switches = _list_flagged_routers(network, "scale_up")
        self.hosts = find_hosts(network)
        self.ports_by_node: dict[int, list[HostPort]] = {}
        reachable_hosts = self._find_reachable_hosts(graph)
        addresses = [list(router_addresses) for router_addresses in graph.endpoints]
        next_address = self.node_count
        for host in sorted(self.hosts):
            links_by_port: defaultdict[tuple[bool, int, Fraction, Hashable], list[int]] = defaultdict(list)
            for neighbour, link in zip(graph.neighbours[host], network.link_attributes[host], strict=True):
                if neighbour != host:
                    peers = reachable_hosts.get(neighbour) or frozenset({neighbour})
                    bandwidth = link.link_bw or default_bandwidth
                    links_by_port[neighbour in self.scale_up_switches, -len(peers), bandwidth, peers].append(neighbour)
            [node] = graph.endpoints[host]
            maximum_bandwidth, latency = network.host_links.get(node, LinkAttributes())
            for port_index, key in enumerate(sorted(links_by_port, key=lambda key: key[:3])):
                if port_index:
                    addresses[host].append(next_address)
                    next_address += 1
                address, bandwidth = addresses[host][-1], key[2] * len(links_by_port[key])
                network.host_links[address] = LinkAttributes(min(bandwidth, maximum_bandwidth or bandwidth), latency)
                self.ports_by_node.setdefault(node, []).append(HostPort(address, frozenset(links_by_port[key]), key[0]))
        network.graph = RouterGraph(graph.names, graph.neighbours, addresses, graph.terminals)
        network.graph.node_attributes = graph.node_attributes

    def _find_reachable_hosts(self, graph: RouterGraph) -> dict[int, frozenset[int]]:
        """Map each switch to the routers with endpoints that it reaches through switches alone."""
        switches = [router for router in range(graph.size) if router not in self.hosts]
        components = DisjointSets(graph.size)
        for switch in switches:
            for neighbour in graph.neighbours[switch]:
                if neighbour not in self.hosts:
                    components.merge_sets(neighbour, switch)
        hosts_by_root: defaultdict[int, set[int]] = defaultdict(set)
        for switch in switches:
            hosts_by_root[components.find_root(switch)].update(
                router for router in (switch, *graph.neighbours[switch]) if graph.endpoints[router]
            )
        frozen_hosts = {root: frozenset(hosts) for root, hosts in hosts_by_root.items()}
        return {switch: frozen_hosts[components.find_root(switch)] for switch in switches}

    def find_port(self, node: int, neighbour: int) -> int:
        """Return the index of the port of endpoint `node` that leads to the router `neighbour`."""
        ports = self.ports_by_node.get(node, ())
        return next((index for index, port in enumerate(ports) if neighbour in port.neighbours), 0)

    def get_address(self, node: int, port_index: int) -> int:
        return self.ports_by_node[node][port_index].address if port_index else node


def find_hosts(network: Network) -> set[int]:
    """Return the nodes with one endpoint whose `forwards` is false or whose `multi_port` is true."""
    candidate_routers = _list_flagged_routers(network, "multi_port").union(network.graph.terminals)
    return {router for router in candidate_routers if len(network.graph.endpoints[router]) == 1}


def _list_flagged_routers(network: Network, attribute: str) -> set[int]:
    values = read_node_values(network.nodes, network.graph.names, attribute, boolean)
    return {router for router, is_set in values if is_set}
