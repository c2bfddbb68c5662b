"""The path tables that a topology provides when the script specifies none."""

from typing import NamedTuple

from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.route_dag import SINGLE_PATH
from merlinpy.network.routing.shortest import CapacityPaths, FirstShortestPaths, make_default_path_table
from merlinpy.network.routing.table import RoutingTable


class RoutingTables(NamedTuple):
    graph: RouterGraph
    fallback_paths: Paths  # for packets that reach their first router without a path
    default_table: RoutingTable  # for source-routing NICs without a table


def make_routing_tables(graph: RouterGraph, sst_paths: Paths) -> RoutingTables:
    """Return the default tables. `sst_paths` is the fallback, unless it counts hops and link bandwidths differ."""
    fallback_paths = sst_paths
    if sst_paths.is_minimal and len(set(graph.bandwidths)) > 1:
        fallback_paths = CapacityPaths(SINGLE_PATH, FirstShortestPaths(graph))
    return RoutingTables(graph, fallback_paths, RoutingTable(make_default_path_table(graph)))
