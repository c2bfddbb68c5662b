"""The optimum of a topology, for scripts."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import count
from typing import Any

from merlinpy.api.script.routers import Topology
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.network.control.optimum import DEFAULT_GAP, Optimum, solve_optimum
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.graph_provider import RouterGraphProvider
from merlinpy.network.routing.table import RoutingTable
from merlinpy.traffic.patterns import Pattern


def optimum(
    topo: Any, demand: Any = "uniform", seed: int = 0, *, gap: float = DEFAULT_GAP, **attributes: Any
) -> Optimum:
    """Return the maximum offered load that any routing can sustain on `topo`, and paths that achieve it.

    `demand` is a pattern name, configured by `attributes`, or a router-to-router matrix in units of the router's
    `link_bw`. With a pattern, the bound also accounts for the capacity of the host links. A large network is solved
    to within the fraction `gap`. Links and routers that are down from the start are excluded.
    """
    from merlinpy.api.script.topo_any import topoAny
    from merlinpy.traffic.demand import demand as pattern_demand

    if not isinstance(topo, RouterGraphProvider) or not isinstance(topo, Topology):
        raise ConfigError(f"optimum() takes a built-in topology, not {topo!r}.")
    graph, _, equal_cost_table = topo._get_routing_tables()
    failures, peak_endpoint_load = topo._get_failure_plan(), 0.0
    if isinstance(demand, str):
        job_graph = _remove_endpoints(graph, failures.failed_addresses) if failures.failed_addresses else graph
        pattern = pattern_demand(job_graph, demand, seed, **attributes)
        demand = pattern.between_routers(job_graph.router_by_address, graph.size)
        peak_endpoint_load = max(*pattern.get_send_rates(), *pattern.compute_receive_rates())
    elif isinstance(demand, Pattern):
        raise ConfigError('optimum() takes a pattern by its name, as in optimum(topo, "shift", shift=2).')
    elif attributes:
        raise ConfigError(f"{', '.join(attributes)} can go only with a pattern's name, not with a matrix.")
    link_attributes = topo._network.link_attributes if isinstance(topo, topoAny) else None
    bandwidths_by_edge = defaultdict(list)
    for router, peers in enumerate(graph.neighbours):
        for port, peer in enumerate(peers):
            if peer != router and (router, peer) not in failures.down_links:
                link_bw = link_attributes and link_attributes[router][port].link_bw
                bandwidths_by_edge[router, peer].append(_get_relative_bandwidth(link_bw, topo.router))
    capacities = [
        len(parallel_bandwidths) * min(parallel_bandwidths) for parallel_bandwidths in bandwidths_by_edge.values()
    ]
    max_bound = 1 / peak_endpoint_load if peak_endpoint_load else math.inf
    solution = solve_optimum(list(bandwidths_by_edge), capacities, demand, graph.size, graph.terminals, gap, max_bound)

    def build_table() -> RoutingTable:
        routing_table = equal_cost_table.create_unmodified()
        for (source, destination), paths in solution.paths.items():
            routing_table[source][destination] = paths
        return routing_table

    return replace(solution, _build_table=build_table)


def _remove_endpoints(graph: RouterGraph, addresses: frozenset[int]) -> RouterGraph:
    """Return `graph` without the endpoints at `addresses`, and with the others numbered consecutively."""
    new_addresses = dict(zip(sorted(set(range(len(graph.router_by_address))) - addresses), count(), strict=False))
    endpoints = [[new_addresses[address] for address in row if address not in addresses] for row in graph.endpoints]
    job_graph = RouterGraph(graph.names, graph.neighbours, endpoints, graph.terminals)
    job_graph.bandwidths = graph.bandwidths
    job_graph.packet_weights = graph.packet_weights
    job_graph.flow_weights = graph.flow_weights
    return job_graph


def _get_relative_bandwidth(bandwidth: Any, router: Any) -> float:
    if not bandwidth:
        return 1.0
    if router.link_bw is None:
        raise ConfigError("the graph's links have their own speeds, so optimum() needs topo.router.link_bw as well.")
    return float(bandwidth / units.bits_per_second(router.link_bw))
