"""Adapts path tables and forwarding tables to the links that are down from the start of a run."""

from collections.abc import Collection
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import Paths, StoredPaths
from merlinpy.network.routing.route_dag import PER_PACKET, build_default_dag
from merlinpy.network.routing.shortest import make_default_path_table

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.network.routing.table import PathsByDestination

_MAX_REPLACEMENT_PATHS = 16  # per router pair


def get_route_graph(run_context: RunContext, graph: RouterGraph) -> RouterGraph:
    """Return the graph on which the run computes its routes: `graph` without the links that are down from the start."""
    down_links = run_context.graph.down_links.get(graph)
    if not down_links:
        return graph
    return run_context.get_shared((get_route_graph, graph), partial(_build_route_graph, graph, down_links))


def _build_route_graph(graph: RouterGraph, down_links: Collection[tuple[int, int]]) -> RouterGraph:
    """Keep one failed link between components, so that a packet for a disconnected router is dropped at that link.

    Such a link is a bridge, so no path within a component uses it.
    """
    surviving_graph = graph.exclude_links(frozenset(down_links))
    components, excluded_links = DisjointSets(graph.size), set(down_links)
    for first_id, second_id in sorted(down_links):
        first_root, second_root = surviving_graph.get_component(first_id), surviving_graph.get_component(second_id)
        if components.find_root(first_root) != components.find_root(second_root):
            components.merge_sets(first_root, second_root)
            excluded_links -= {(first_id, second_id), (second_id, first_id)}
    return surviving_graph if len(excluded_links) == len(down_links) else graph.exclude_links(frozenset(excluded_links))


def list_component_labels(run_context: RunContext, graph: RouterGraph) -> list[int]:
    """Return the connected component of each router at the start of the run, or [] if all links are up."""
    down_links = run_context.graph.down_links.get(graph)
    return graph.exclude_links(down_links).list_component_labels() if down_links else []


def adapt_path_table(table: Paths, route_graph: RouterGraph) -> Paths:
    """Return `table` without the links that `route_graph` excludes.

    A computed table is computed again. In any other, a pair keeps its surviving paths, or else gets the default routes.
    """
    if not route_graph.down_links:
        return table
    if table.is_complete:
        return table.recompute_paths(route_graph)
    default_paths = make_default_path_table(route_graph)

    def adapt_row(source: int) -> PathsByDestination:
        row = {}
        for destination in range(route_graph.size):
            if destination != source and (paths := table.list_paths(source, destination)):
                surviving_paths = [
                    path for path in paths if route_graph.down_links.isdisjoint(pairwise([source, *path[1]]))
                ]
                is_usable = len(surviving_paths) == len(paths) or any(weight for weight, _ in surviving_paths)
                row[destination] = surviving_paths if is_usable else _sample_paths(default_paths, source, destination)
        return row

    return StoredPaths(route_graph, adapt_row)


def _sample_paths(table: Paths, source: int, destination: int) -> list[tuple[float, list[int]]]:
    """Return the pair's paths, or an evenly spaced sample of them if there are many."""
    if table.count_paths(source, destination) <= _MAX_REPLACEMENT_PATHS:
        return table.list_paths(source, destination)
    samples = ((index + 0.5) / _MAX_REPLACEMENT_PATHS for index in range(_MAX_REPLACEMENT_PATHS))
    return [(1.0, table.list_hops(source, destination, table.choose_path(source, destination, x))) for x in samples]


def adapt_forwarding_table(table: NextHopTable, route_graph: RouterGraph) -> NextHopTable:
    """Return `table` without the links that `route_graph` excludes.

    A computed table is computed again. In any other, a router keeps the next hops that still lead to the target, or
    else gets the default ones. A packet that reaches a router of the first kind meets no other, so it cannot loop.
    """
    if not route_graph.down_links:
        return table
    adapted_table = NextHopTable(route_graph, table.is_complete, table.granularity)
    routers = range(route_graph.size)
    for target in () if table.is_complete else table.list_targets():
        target_router = target if target < route_graph.size else route_graph.router_by_address[target - len(routers)]
        entries = {router: table.get_next_hops(router, target) for router in routers}
        if any(neighbour in entries[router] for router, neighbour in route_graph.down_links):
            column = table.get_column(target)
            default_dag = build_default_dag(route_graph, target_router, PER_PACKET)
            routed_routers = {target_router}
            for router in sorted(routers, key=lambda router: table.count_hops(column, router, target_router)):
                surviving_hops = [
                    hop
                    for hop in entries[router]
                    if hop in routed_routers and (router, hop) not in route_graph.down_links
                ]
                if surviving_hops:
                    routed_routers.add(router)
                entries[router] = surviving_hops or default_dag.list_next_hops(router)
        adapted_table.install_column(target, adapted_table.build_updated_column(target, entries))
    return adapted_table
