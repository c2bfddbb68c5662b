"""Computes, saves, loads and reports on the routing tables of a topoAny."""

import os
from typing import Any

from merlinpy.api.presets.graph_routing import SOURCE_ROUTING_ALGORITHMS, RoutingOptions, select_routing
from merlinpy.api.presets.graph_traffic import compute_demand
from merlinpy.api.script.topo_any import topoAny
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.multipath import build_multipath_table
from merlinpy.network.routing.params import fold_seed
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.report import OBLIVIOUS, RouteReport, build_report
from merlinpy.network.routing.route_dag import BY_HOP_COUNT, PER_FLOW, PER_PACKET
from merlinpy.network.routing.shortest import AllShortestPaths
from merlinpy.network.routing.table import ForwardingTable, RoutingTable, compile_forwarding, compile_table
from merlinpy.network.routing.table_file import MAX_LINES
from merlinpy.network.routing.table_files import write_forwarding, write_paths

NEXT_HOP_METHODS = ("default", "shortest", "all-shortest")
METHODS = (*NEXT_HOP_METHODS, "k-shortest", "edge-disjoint")
DEFAULT_K = 4
MAX_K = 1024


def parse_method(name: str) -> str:
    return params.one_of(*METHODS)(str(name).replace("_", "-"))


def paths(topo: topoAny, method: str = "default", k: int = DEFAULT_K) -> RoutingTable:
    """Return a table for `routing_table`. `k` limits the paths per pair for k-shortest and edge-disjoint."""
    graph, _, default_table = topo._get_routing_tables()
    method = parse_method(method)
    if method == "default":
        return default_table.create_unmodified()
    if method in NEXT_HOP_METHODS:
        return topo.calculate_routing_table() if method == "shortest" else RoutingTable(AllShortestPaths(graph))
    k = params.integer(1, MAX_K)(k)
    is_disjoint = method == "edge-disjoint"
    if graph.size * sum(min(k, len(neighbours)) if is_disjoint else k for neighbours in graph.neighbours) > MAX_LINES:
        raise ConfigError(f"the table could have more paths than the limit of {MAX_LINES:,}. Lower k.")
    return RoutingTable(build_multipath_table(graph, k, is_disjoint))


def next_hops(topo: topoAny, method: str = "default") -> ForwardingTable:
    """Return a table for `forwarding_table`: ECMP's default next hops, or those of all shortest paths or of one."""
    method = parse_method(method)
    if method not in NEXT_HOP_METHODS:
        raise ConfigError(f"next hops along {method} paths would form loops. Choose default, shortest or all-shortest.")
    policy = PER_FLOW if method == "default" else BY_HOP_COUNT
    table = compile_forwarding(None, topo._get_routing_tables().graph, policy)
    return ForwardingTable(table.keep_first_hops() if method == "shortest" else table)


def _compile_table(topo: topoAny, table: Any, routing: str) -> Paths | NextHopTable:
    graph, _, default_table = topo._get_routing_tables()
    if routing in SOURCE_ROUTING_ALGORITHMS:
        return compile_table(default_table if table is None else table, graph)
    return compile_forwarding(table, graph, PER_FLOW if routing in OBLIVIOUS else PER_PACKET)


def load(topo: topoAny, file: str | os.PathLike[str]) -> RoutingTable | ForwardingTable:
    """Load a path table or a forwarding table from `file`, and validate it against the graph."""
    table = _compile_table(topo, file, select_routing(None, file))
    return RoutingTable(table) if isinstance(table, Paths) else ForwardingTable(table)


def save(topo: topoAny, table: Any, file: str | os.PathLike[str]) -> None:
    """Validate a path table or a forwarding table against the graph, and write it to `file`."""
    compiled_table = _compile_table(topo, table, select_routing(None, table))
    if isinstance(compiled_table, Paths):
        write_paths(file, compiled_table)
    else:
        write_forwarding(file, compiled_table)


def report(topo: topoAny, table: Any = None, **options: Any) -> RouteReport:
    """Analyse `table`, which is a table or a file path. The default is the table that a run would use.

    `options` are those of the command, such as `routing="valiant", traffic="shift", shift=54`.
    """
    routing_options = params.parse_params(RoutingOptions, options)
    routing = select_routing(routing_options.routing, table)
    compiled_table = _compile_table(topo, table, routing)
    graph = compiled_table.graph
    demand = compute_demand(graph, routing_options) if len(graph.router_by_address) > 1 else None
    return build_report(compiled_table, routing, demand, _get_capacities(topo), fold_seed(routing_options.seed))


def _get_capacities(topo: topoAny) -> list[float]:
    """Return each link's bandwidth divided by `router.link_bw`, which is assumed to be the host link bandwidth."""
    bandwidths = [link.link_bw for row in topo._network.link_attributes for link in row]
    if not any(bandwidths):
        return [1.0] * len(bandwidths)
    if topo.router is None or topo.router.link_bw is None:
        raise ConfigError("some edges have a link_bw, so the host link bandwidth is needed. Set topo.router.link_bw.")
    default_bandwidth = units.bits_per_second(topo.router.link_bw)
    return [1.0 if bandwidth is None else float(bandwidth / default_bandwidth) for bandwidth in bandwidths]
