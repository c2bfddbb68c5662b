"""Zones whose routes are written in the file."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

from librt.vecs import vec

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import Link
from merlinpy.engine.shortest_paths import Digraph
from merlinpy.platforms.netpoints import NetPoint, NoRouteError, RouteSegment, Zone

_MAX_CACHED_ENTRIES = 4_000_000  # total entries in a zone's cached shortest-path trees


class FullZone(Zone):
    """routing="Full": only declared routes exist, and they are never concatenated."""

    def __init__(self, name: str, line: int, kind: str, loopback: Link) -> None:
        super().__init__(name, line, kind)
        self.declared_routes: dict[tuple[NetPoint, NetPoint], RouteSegment] = {}
        self.loopback = loopback

    def declare_route(self, src: NetPoint, dst: NetPoint, segment: RouteSegment) -> None:
        if self.declared_routes.setdefault((src, dst), segment) is not segment:
            raise ConfigError(
                f"the route from {src.name!r} to {dst.name!r} is declared twice. A route also declares its reverse, "
                'unless it has symmetrical="NO".'
            )

    def list_declared_segments(self) -> list[RouteSegment]:
        return [*self.bypasses.values(), *self.declared_routes.values()]

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        if (src, dst) in self.declared_routes:
            return (self.declared_routes[src, dst],)
        return (RouteSegment(src, (self.loopback,), dst),) if src is dst else ()


class ShortestPathZone(FullZone):
    """Concatenates declared routes into the path with the fewest links. Each source's tree is computed on demand.

    Dijkstra breaks ties by discovery order. Floyd-Warshall tries intermediate nodes in declaration order, which selects
    the path that minimizes the sum of 2 ** position over its intermediate nodes. The same search finds that path
    without an all-pairs table.
    """

    def __init__(self, name: str, line: int, kind: str, loopback: Link) -> None:
        super().__init__(name, line, kind, loopback)
        self._trees: dict[NetPoint, list[int]] = {}

    @cached_property
    def _leaf_neighbours(self) -> dict[NetPoint, NetPoint]:
        """Maps each leaf to its only neighbour. Most hosts are leaves, and the search excludes them."""
        neighbours: dict[NetPoint, set[NetPoint]] = {}
        for src, dst in self.declared_routes:
            if src is not dst:
                neighbours.setdefault(src, set()).add(dst)
                neighbours.setdefault(dst, set()).add(src)
        sole_neighbours = {
            netpoint: adjacent_nodes.pop()
            for netpoint, adjacent_nodes in neighbours.items()
            if len(adjacent_nodes) == 1
        }
        return {leaf: neighbour for leaf, neighbour in sole_neighbours.items() if neighbour not in sole_neighbours}

    @cached_property
    def _core_nodes(self) -> list[NetPoint]:
        """The non-leaf netpoints, in tie-breaking order."""
        netpoints = dict.fromkeys(
            netpoint for pair in self.declared_routes for netpoint in pair if netpoint not in self._leaf_neighbours
        )
        return sorted(netpoints, key=lambda netpoint: netpoint.position) if self.kind == "Floyd" else list(netpoints)

    @cached_property
    def _node_indices(self) -> dict[NetPoint, int]:
        return {netpoint: predecessor_index for predecessor_index, netpoint in enumerate(self._core_nodes)}

    @cached_property
    def _edges(self) -> list[list[tuple[int, int]]]:
        node_indices = self._node_indices
        edges: list[list[tuple[int, int]]] = [[] for _ in node_indices]
        for (src, dst), segment in self.declared_routes.items():
            if src in node_indices and dst in node_indices:
                edges[node_indices[src]].append((node_indices[dst], len(segment.links)))
        return edges

    @cached_property
    def _graph(self) -> tuple[Digraph, vec[float]]:
        """The core nodes' adjacency, and each arc's link count."""
        link_counts = vec[float]([float(link_count) for row in self._edges for _, link_count in row])
        return Digraph([[neighbour for neighbour, _ in row] for row in self._edges]), link_counts

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        if src is dst:
            return super().find_segments(src, dst)
        first_core, last_core = self._leaf_neighbours.get(src, src), self._leaf_neighbours.get(dst, dst)
        if first_core not in self._node_indices or last_core not in self._node_indices:
            return ()
        predecessors = self._trees.get(first_core) or self._compute_tree(first_core)
        path = [dst] if dst is last_core else [dst, last_core]
        while path[-1] is not first_core:
            predecessor_index = predecessors[self._node_indices[path[-1]]]
            if predecessor_index < 0:
                return ()
            path.append(self._core_nodes[predecessor_index])
        if src is not first_core:
            path.append(src)
        path.reverse()
        segments = [self.declared_routes[pair] for pair in itertools.pairwise(path) if pair in self.declared_routes]
        return segments if len(segments) == len(path) - 1 else ()

    def _compute_tree(self, src: NetPoint) -> list[int]:
        """Return each core node's predecessor index on its shortest path from `src`."""
        edges, (graph, link_counts) = self._edges, self._graph
        tree = graph.search_weighted(self._node_indices[src], link_counts, breaks_ties_by_index=True)
        predecessors, distances = list(tree.parent), list(tree.distance)
        # Among equal-length paths, Floyd-Warshall selects the lowest-numbered intermediate nodes.
        if self.kind == "Floyd":
            # Path bitmask by node: bit i is set if node i is an earlier node of the path.
            path_masks = {self._node_indices[src]: 0}
            for node in tree.order[: tree.size]:
                path_mask = path_masks[node] | 1 << node
                for neighbour, link_count in edges[node]:
                    if distances[node] + link_count == distances[neighbour] and path_mask < path_masks.get(
                        neighbour, path_mask + 1
                    ):
                        predecessors[neighbour], path_masks[neighbour] = node, path_mask
        if len(self._trees) * len(edges) > _MAX_CACHED_ENTRIES:
            self._trees.clear()
        self._trees[src] = predecessors
        return predecessors


class StarZone(Zone):
    """routing="Cluster": a route is the source's uplink, the backbone and the destination's downlink."""

    def __init__(self, name: str, line: int, kind: str) -> None:
        super().__init__(name, line, kind)
        self.backbone: Link | None = None
        self.host_links: dict[NetPoint, tuple[Link, Link]] = {}
        self._loopbacks: dict[NetPoint, RouteSegment] = {}

    def declare_route(self, src: NetPoint, dst: NetPoint, segment: RouteSegment) -> None:
        if src is not dst:
            super().declare_route(src, dst, segment)
        self._loopbacks[src] = segment

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        if src is dst and src in self._loopbacks:
            return (self._loopbacks[src],)
        if isinstance(src, Zone) or isinstance(dst, Zone):
            return ()
        return (RouteSegment(src, self._find_route_links(src, dst), dst),)

    def _find_route_links(self, src: NetPoint, dst: NetPoint) -> list[Link]:
        up_links = (self.host_links[src][0], self.backbone) if src in self.host_links else ()
        down_links = (self.backbone, self.host_links[dst][1]) if dst in self.host_links else ()
        return [link for link in dict.fromkeys(up_links + down_links) if link]


class VivaldiZone(StarZone):
    """A star with latencies from coordinates in milliseconds. The gateway of a nested zone is `router_<zone>`."""

    def __init__(self, name: str, line: int, kind: str, netpoints: dict[str, NetPoint]) -> None:
        super().__init__(name, line, kind)
        self._netpoints = netpoints

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        start_gateway, end_gateway = self._get_gateway(src), self._get_gateway(dst)
        (x1, y1, h1), (x2, y2, h2) = _get_coordinates(src, start_gateway), _get_coordinates(dst, end_gateway)
        has_loopback = src is dst and src in self._loopbacks
        links = self._loopbacks[src].links if has_loopback else self._find_route_links(src, dst)
        return (
            RouteSegment(start_gateway, links, end_gateway, (math.hypot(x1 - x2, y1 - y2) + abs(h1) + abs(h2)) / 1000),
        )

    def _get_gateway(self, netpoint: NetPoint) -> NetPoint:
        if not isinstance(netpoint, Zone):
            return netpoint
        gateway = self._netpoints.get(f"router_{netpoint.name}")
        if gateway is None or isinstance(gateway, Zone) or netpoint not in gateway.list_ancestors():
            raise NoRouteError(f"the zone {netpoint.name!r} in a Vivaldi zone needs a router 'router_{netpoint.name}'.")
        return gateway


def _get_coordinates(netpoint: NetPoint, gateway: NetPoint) -> tuple[float, float, float]:
    coordinates = netpoint.coordinates or gateway.coordinates
    if coordinates is None:
        raise NoRouteError(f"{gateway.name!r} (line {gateway.line}) needs coordinates for Vivaldi routing.")
    return coordinates
