"""Summary statistics of a graph."""

import json
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from merlinpy.engine import units
from merlinpy.network.graphs import network
from merlinpy.network.graphs.bisection import Capacities, find_bisection
from merlinpy.network.graphs.components import describe_disconnection, find_components
from merlinpy.network.graphs.link_attributes import DEFAULT_LINK_BW
from merlinpy.network.routing.graph import RouterGraph

_MAX_ROUTERS = 30_000  # limit for distance statistics, which need one breadth-first search per router


@dataclass(frozen=True)
class Description:
    """Each dict is a histogram. Distances are in hops, and None if the graph is disconnected."""

    routers: int
    cables: int
    endpoints: int
    degrees: dict[int, int]
    endpoints_per_router: dict[int, int]
    link_bw_bps: dict[float, int]
    latency_ps: dict[int, int]
    pieces: list[list[str]]
    diameter: int | None
    mean_hops: float | None  # mean hop count over all pairs of distinct endpoints
    notes: list[str]
    switches: int  # routers, less the nodes that do not forward
    host_links: int
    ports: int  # connected router ports: two per cable, and one per endpoint
    radixes: dict[int, int]  # connected ports of a router
    bisection_links: int | None  # None if fewer than two routers have endpoints
    bisection_bw_bps: float | None  # in one direction

    def to_json(self) -> str:
        return json.dumps({"format": 1, **asdict(self)}, indent=2) + "\n"

    def __str__(self) -> str:
        def format_histogram(counts: dict[Any, int], format_value: Any = str) -> str:
            if len(counts) > 6:
                return f"{format_value(min(counts))} to {format_value(max(counts))}"
            return ", ".join(f"{format_value(value)} ({count:,})" for value, count in counts.items())

        rows = {
            "Routers": f"{self.routers:,}",
            "Switches": f"{self.switches:,}" * (self.switches < self.routers),
            "Links": f"{self.cables:,}",
            "Endpoints": f"{self.endpoints:,}",
            "Host links": f"{self.host_links:,}",
            "Ports": f"{self.ports:,}",
            "Ports per router": format_histogram(self.radixes),
            "Degree": format_histogram(self.degrees),
            "Endpoints per router": format_histogram(self.endpoints_per_router),
            "Bandwidth": format_histogram(self.link_bw_bps, lambda rate: units.format_si(round(rate), "b/s")),
            "Latency": format_histogram(self.latency_ps, units.format_time),
            "Diameter": "" if self.diameter is None else str(self.diameter),
            "Mean hops": "" if self.mean_hops is None else f"{self.mean_hops:.3f}",
        }
        if self.bisection_bw_bps is not None:
            bandwidth = units.format_si(round(self.bisection_bw_bps), "b/s")
            rows["Bisection bandwidth"] = f"{bandwidth} over {self.bisection_links:,} link(s), the smallest cut found"
        lines = [f"{name:<21}{text}" for name, text in rows.items() if text]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def _count_values(values: Iterable[Any]) -> dict[Any, int]:
    return dict(sorted(Counter(values).items()))


def describe(graph: Any, **options: Any) -> Description:
    """Describe a graph file or a networkx graph, read with `import_graph`'s options. It may be disconnected."""
    graph_network = network.load_network(graph, network.parse_import_options(**options), must_be_connected=False)
    router_graph, links, notes = graph_network.graph, graph_network.list_link_attributes(), graph_network.notes
    components = find_components(graph_network.adjacency)
    endpoint_counts = [len(addresses) for addresses in router_graph.endpoints]
    degrees = [len(neighbours) - neighbours.count(router) for router, neighbours in enumerate(router_graph.neighbours)]
    diameter = mean_hops = bisection_links = bisection_bw = None
    if sum(map(bool, endpoint_counts)) > 1 and len(endpoint_counts) <= _MAX_ROUTERS:
        bisection_links, bisection_bw = _measure_bisection(graph_network, endpoint_counts)
        if not all(link.link_bw for link in links):
            notes.append(f"For the bisection, links without a bandwidth have {DEFAULT_LINK_BW}, as in a run.")
    if len(components) > 1:
        notes.append(f"The graph is {describe_disconnection(components, router_graph.names, graph_network.nodes)}")
    elif len(endpoint_counts) > _MAX_ROUTERS:
        notes.append(f"Distances and the bisection are computed only for graphs of up to {_MAX_ROUTERS:,} routers.")
    elif router_graph.has_terminals and (pair := _find_unreachable_pair(router_graph)):
        notes.append(f"Every path from {pair[0]!r} to {pair[1]!r} passes through a node whose 'forwards' is false.")
    else:
        diameter, total_hops = _measure_distances(router_graph, endpoint_counts)
        pair_count = sum(endpoint_counts) * (sum(endpoint_counts) - 1)
        mean_hops = total_hops / pair_count if pair_count else None
    return Description(
        routers=len(endpoint_counts),
        cables=len(links),
        endpoints=sum(endpoint_counts),
        degrees=_count_values(degrees),
        endpoints_per_router=_count_values(endpoint_counts),
        link_bw_bps=_count_values(float(link.link_bw) for link in links if link.link_bw),
        latency_ps=_count_values(link.latency for link in links if link.latency is not None),
        pieces=[[router_graph.names[router] for router in component] for component in components],
        diameter=diameter,
        mean_hops=mean_hops,
        notes=notes,
        switches=len(endpoint_counts) - len(router_graph.terminals),
        host_links=sum(endpoint_counts),
        ports=sum(degrees) + sum(endpoint_counts),
        radixes=_count_values(map(operator.add, degrees, endpoint_counts, strict=True)),
        bisection_links=bisection_links,
        bisection_bw_bps=bisection_bw,
    )


def _measure_bisection(graph_network: network.Network, endpoint_counts: list[int]) -> tuple[int, float]:
    """Return the link count and the bits per second of the smallest cut found that halves the endpoints."""
    neighbours = graph_network.graph.neighbours
    arcs = [(router, peer) for router, peers in enumerate(neighbours) for peer in peers]
    bandwidths = list(map(round, graph_network.list_bandwidths(units.bits_per_second(DEFAULT_LINK_BW))))
    capacities: Capacities = [{} for _ in neighbours]
    for (router, peer), bandwidth in zip(arcs, bandwidths, strict=True):
        if router != peer:
            capacities[router][peer] = capacities[router].get(peer, 0) + bandwidth
    sides = find_bisection(capacities, endpoint_counts)
    cut = [bandwidth for (router, peer), bandwidth in zip(arcs, bandwidths, strict=True) if sides[router] > sides[peer]]
    return len(cut), float(sum(cut))


def _find_unreachable_pair(graph: RouterGraph) -> tuple[str, str] | None:
    """Return the names of two routers with endpoints that have no path, if there are any."""
    routers = [router for router, addresses in enumerate(graph.endpoints) if addresses]
    for source in routers:
        depths = graph.build_tree(source).depth
        for destination in routers:
            if depths[destination] < 0:
                return graph.names[source], graph.names[destination]
    return None


def _measure_distances(graph: RouterGraph, endpoint_counts: list[int]) -> tuple[int, int]:
    """Return the diameter and the sum of hop counts over all ordered endpoint pairs."""
    diameter = total_hops = 0
    for router, endpoint_count in enumerate(endpoint_counts):
        depths = list(graph.build_tree(router).depth)
        diameter = max(diameter, max(depths))
        total_hops += endpoint_count and endpoint_count * sum(map(operator.mul, depths, endpoint_counts, strict=True))
    return diameter, total_hops
