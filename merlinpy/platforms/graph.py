"""Converts a platform to a graph, where possible.

SimGrid links have no endpoints, but consecutive links of a route share a node. A platform is a true graph if merging
those nodes keeps all hosts distinct and every link has a reverse link of equal bandwidth and latency.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NoReturn

import networkx as nx

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.flow.resource import Link
from merlinpy.platforms.clusters import Cluster, FlatCluster
from merlinpy.platforms.netpoints import Host, NetPoint, Zone
from merlinpy.platforms.platform import Platform
from merlinpy.platforms.zones import StarZone, VivaldiZone

type LinkPath = tuple[Hashable, tuple[Link, ...], Hashable]  # (start, links, end); an end is a netpoint or switch name


def platform_graph(platform: Platform) -> Any:
    """A networkx graph with `endpoints` on its nodes, and `link_bw` and `latency` on its edges.

    Routes, loopbacks and unconnected netpoints are omitted. Raises ConfigError if the platform is not a true graph.
    """
    with prefix_errors(f"{platform.path} is not a true graph"):
        return _build_graph(platform)


def _build_graph(platform: Platform) -> Any:
    resolver = _NodeResolver(platform)
    unpaired_links: defaultdict[tuple[str, str, float, float], list[Link]] = defaultdict(list)
    edges = []
    for link in resolver.links:
        tail_name, head_name = resolver.get_node_name((link, "tail")), resolver.get_node_name((link, "head"))
        if reverse_links := unpaired_links.get((head_name, tail_name, link.bandwidth, link.latency)):
            reverse_links.pop()
            edges.append(
                (head_name, tail_name, {"link_bw": f"{link.bandwidth:.15g}B/s", "latency": f"{link.latency:.12g}s"})
            )
        else:
            unpaired_links[tail_name, head_name, link.bandwidth, link.latency].append(link)
    for (tail_name, head_name, *_), links in unpaired_links.items():
        if links:
            raise ConfigError(
                f"the link {links[0].name!r} runs from {tail_name!r} to {head_name!r}, and has no reverse "
                "link of equal "
                "bandwidth and latency."
            )
    if not edges:
        raise ConfigError("no link joins two of its hosts.")
    graph: Any = nx.Graph() if len({frozenset(edge[:2]) for edge in edges}) == len(edges) else nx.MultiGraph()
    nodes = dict.fromkeys(end_point for edge in edges for end_point in edge[:2])
    graph.add_nodes_from((name for name in platform.hosts if name in nodes), endpoints=1)
    graph.add_nodes_from([name for name in nodes if name not in graph], endpoints=0)
    graph.add_edges_from(edges)
    return graph


class _NodeResolver:
    """Merges netpoints and link ends into graph nodes with a union-find."""

    def __init__(self, platform: Platform) -> None:
        self.links: dict[Link, None] = {}
        self._union_find: Any = nx.utils.UnionFind()
        self._names: dict[Hashable, str] = {}
        self._used_names = set(platform.netpoints)
        switch_names: dict[str, None] = {}
        for zone in platform.zones:
            for start_point, links, end_point in _iterate_paths(zone):
                self._merge_path(start_point, links, end_point)
                switch_names.update({name: None for name in (start_point, end_point) if isinstance(name, str)})
        for link in self.links:
            if self._union_find[link, "tail"] == self._union_find[link, "head"]:
                raise ConfigError(f"routes cross the link {link.name!r} both ways or in a cycle. Make it SPLITDUPLEX.")
        for name in platform.hosts:
            existing_name = self._names.setdefault(self._union_find[platform.netpoints[name]], name)
            if existing_name != name:
                raise ConfigError(
                    f"its routes put {existing_name!r} and {name!r} on one end of a link. "
                    "A graph needs SPLITDUPLEX links, each between two fixed nodes."
                )
        for netpoint in platform.netpoints.values():
            if type(netpoint) is NetPoint:
                self._names.setdefault(self._union_find[netpoint], netpoint.name)
        for name in switch_names:
            self.get_node_name(name, name)

    def _merge_path(self, start_point: Hashable, links: tuple[Link, ...], end_point: Hashable) -> None:
        points = [start_point, *((link, side) for link in links for side in ("tail", "head")), end_point]
        for pair in list(pairwise(points))[::2]:
            self._union_find.union(*pair)
        for link in links:
            if not link.shared:
                raise ConfigError(f"the link {link.name!r} is a FATPIPE.")
            self.links[link] = None

    def get_node_name(self, point: Hashable, preferred_name: str = "") -> str:
        node = self._union_find[point]
        if node not in self._names:
            name = preferred_name or f"switch_{len(self._names)}"
            while name in self._used_names:
                name += "_"
            self._used_names.add(name)
            self._names[node] = name
        return self._names[node]


def _iterate_paths(zone: Zone) -> Iterator[LinkPath]:
    def reject_zone(feature: str) -> NoReturn:
        raise ConfigError(f"{zone.name!r} (line {zone.line}) has {feature}.")

    if isinstance(zone, VivaldiZone):
        reject_zone("Vivaldi routing, whose latencies belong to no link")
    if isinstance(zone, FlatCluster | StarZone) and zone.backbone:
        reject_zone("a backbone, which all of its hosts share")
    if isinstance(zone, Cluster):
        if not zone.link_spec.is_split_duplex:
            reject_zone("links whose two directions share one capacity")
        if zone.link_spec.limiter_bandwidth:
            reject_zone("limiters")
        for lower_node, upper_node, forward_link, reverse_link in zone.iterate_duplex_links():
            if lower_node != upper_node:
                yield from ((lower_node, (forward_link,), upper_node), (upper_node, (reverse_link,), lower_node))
    elif isinstance(zone, StarZone):
        central_switch = f"{zone.name}_switch"
        routers = (netpoint for netpoint in zone.members if not isinstance(netpoint, Host | Zone))
        yield from ((router, (), central_switch) for router in routers)
        for netpoint, (uplink, downlink) in zone.host_links.items():
            yield from ((netpoint, (uplink,), central_switch), (central_switch, (downlink,), netpoint))
    for segment in zone.list_declared_segments():
        if segment.start is not segment.end:
            yield segment.start, tuple(segment.links), segment.end
