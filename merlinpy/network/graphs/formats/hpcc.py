"""The topology files of the HPCC simulator, which ASTRA-sim's ns-3 back end and SimAI use too.

The counts come first, then the switches' ids, then `a b rate delay error_rate` for each link. Other nodes are hosts.
"""

import re
from collections import defaultdict
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.tokens import TokenReader
from merlinpy.engine.params import integer, parse_fraction
from merlinpy.network.graphs.columns import join_endpoint_values
from merlinpy.network.graphs.graphml import MAX_EDGES, MAX_NODES, Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES

_SIMAI_HEADER_LENGTH = 6  # nodes, GPUs per server, NVSwitches, other switches, links, GPU type


class _Link(NamedTuple):
    a: int
    b: int
    link_bw: Fraction
    latency: int


@cache
def _parse_rate(text: str) -> Fraction:
    """Convert ns-3's data rate, such as 100Gbps. A plain number is in b/s."""
    return units.bits_per_second(re.sub(r"(?<=[0-9])$", "b/s", re.sub("ps$", "/s", text)))


def _parse_error_rate(text: str) -> None:
    if parse_fraction(text):
        raise ConfigError(f"links do not corrupt packets, so it must be 0, not {text}.")


def read_hpcc_topology(path: str) -> GraphFile:
    """Each endpoint has its node's id in the `host_ids` attribute of its router."""
    reader = TokenReader(path, MAX_TEXT_BYTES)
    is_simai = reader.count_line_tokens() == _SIMAI_HEADER_LENGTH
    node_count = reader.read_value("the number of nodes", integer(1, MAX_NODES))
    scale_up_count = 0
    if is_simai:
        reader.read_value("the number of GPUs per server", integer(1))
        scale_up_count = reader.read_value("the number of NVSwitches", integer(0, node_count))
    switch_count = scale_up_count + reader.read_value("the number of switches", integer(0, node_count))
    link_count = reader.read_value("the number of links", integer(0, MAX_EDGES))
    if is_simai:
        reader.read_value("the GPU type", str)
    parse_node = integer(0, node_count - 1)
    switches: dict[int, bool] = {}  # whether each switch is an NVSwitch
    for index in range(switch_count):
        switch = reader.read_value(f"switch {index + 1:,} of {switch_count:,}", parse_node)
        if switch in switches:
            raise reader.make_error(f"node {switch} is listed twice among the {switch_count:,} switches.")
        switches[switch] = index < scale_up_count
    links = []
    for index in range(link_count):
        label = f"link {index + 1:,} of {link_count:,}"
        a, b = (reader.read_value(f"a node of {label}", parse_node) for _ in range(2))
        if a == b:
            raise reader.make_error(f"{label} joins node {a} to itself.")
        link_bw = reader.read_value(f"the rate of {label}", _parse_rate)
        links.append(_Link(a, b, link_bw, reader.read_value(f"the delay of {label}", units.picoseconds)))
        reader.read_value(f"the error rate of {label}", _parse_error_rate)
    return _build_graph(node_count, switches, links)._replace(notes=reader.list_notes(f"{link_count:,} links"))


def _build_graph(node_count: int, switches: dict[int, bool], links: list[_Link]) -> GraphFile:
    """If every host has one link, to a switch, hosts are endpoints of switches. Otherwise each is a node."""
    links_by_host: dict[int, list[_Link]] = {node: [] for node in range(node_count) if node not in switches}
    for link in links:
        for host, peer in ((link.a, link.b), (link.b, link.a)):
            if host in links_by_host:
                links_by_host[host].append(link._replace(a=host, b=peer))
    nodes: dict[int, Attributes] = {
        switch: {"endpoints": 0} | ({"scale_up": True} if is_scale_up else {})
        for switch, is_scale_up in switches.items()
    }
    if all(len(host_links) == 1 and host_links[0].b in switches for host_links in links_by_host.values()):
        links_by_switch = defaultdict(list)
        for (link,) in links_by_host.values():
            links_by_switch[link.b].append(link)
        for switch, host_links in links_by_switch.items():
            nodes[switch] |= _describe_endpoints(host_links)
        node_ids = [*links_by_switch, *sorted(switches.keys() - links_by_switch.keys())]
    else:
        for host, host_links in links_by_host.items():
            total_bw = sum(link.link_bw for link in host_links) or Fraction(1)
            nodes[host] = {"forwards": False} | _describe_endpoints([_Link(host, host, total_bw, 0)])
        node_ids = sorted(nodes)
    indices = {node: index for index, node in enumerate(node_ids)}
    edges = [
        Edge(indices[a], indices[b], False, {"link_bw": units.format_exact_rate(link_bw), "latency": f"{latency}ps"})
        for a, b, link_bw, latency in links
        if a in indices and b in indices
    ]
    return GraphFile(list(map(str, node_ids)), [nodes[node] for node in node_ids], edges)


def _describe_endpoints(host_links: list[_Link]) -> Attributes:
    return {
        "endpoints": len(host_links),
        "host_ids": ",".join(str(link.a) for link in host_links),
        "host_link_bw": join_endpoint_values([units.format_exact_rate(link.link_bw) for link in host_links]),
        "host_link_latency": join_endpoint_values([f"{link.latency}ps" for link in host_links]),
    }
