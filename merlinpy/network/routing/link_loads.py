"""Expected link loads under oblivious routing, in units of the host link bandwidth at an offered load of 1."""

from typing import TYPE_CHECKING, Any

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK
from merlinpy.network.routing.dest_tag import select_flow_port
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.shortest import AllShortestPaths, CapacityPaths, get_multipath_dag
from merlinpy.network.routing.unreachable import make_unreachable_error

if TYPE_CHECKING:
    from merlinpy.network.routing.demand import Demand


def compute_path_loads(paths: Paths, matrix: Any) -> list[float]:
    """Return the load of each link. `matrix` is the router-to-router demand; each nonzero pair must have a path."""
    graph = paths.graph
    loads = vec[float]([0.0] * len(graph.link_targets))
    for router in range(graph.size):
        if isinstance(paths, (AllShortestPaths, CapacityPaths)):
            if matrix[:, router].any():
                _propagate_loads(paths, router, vec[float](matrix[:, router].tolist()), loads)
        else:
            _add_path_loads(paths, router, vec[float](matrix[router].tolist()), loads)
    # A path lists only routers, so its load is split over parallel links.
    weights = graph.packet_weights if graph.has_unequal_bundles else vec[float]([1.0] * len(loads))
    link: i64 = 0
    while link < len(loads):
        end_link = link + graph.parallel_counts[link]
        load_per_weight = loads[link] / sum(list(weights[link:end_link]))
        while link < end_link:
            loads[link] = load_per_weight * weights[link]
            link += 1
    return list(loads)


def _add_path_loads(paths: Paths, source: i64, demands: vec[float], loads: vec[float]) -> None:
    graph = paths.graph
    for destination in range(graph.size):
        if demands[destination] == 0 or destination == source:
            continue
        fractions = paths.get_fractions(source, destination)
        for index in range(len(fractions)):
            paths.select_path(source, destination, index)
            steps, i = paths.selected.steps, paths.selected.start
            router = source
            while steps[i] != PATH_END:
                loads[graph.first_link[router] + (steps[i] & PORT_MASK)] += demands[destination] * fractions[index]
                router = steps[i] >> PORT_BITS
                i += 1


def _propagate_loads(paths: Paths, destination: i64, demands: vec[float], loads: vec[float]) -> None:
    """Propagate `demands` towards `destination`, starting with the furthest routers."""
    graph = paths.graph
    dag = get_multipath_dag(paths, destination)
    for index in range(len(dag.order) - 1, 0, -1):
        router = i64(dag.order[index])
        load_per_weight = demands[router] / dag.get_total_weight(router)
        for arc in range(graph.first_step[router], graph.first_step[router + 1]):
            if dag.has_arc(router, arc):
                load = load_per_weight * dag.get_weight(router, arc)
                demands[graph.steps[arc] >> PORT_BITS] += load
                loads[graph.first_link[router] + (graph.steps[arc] & PORT_MASK)] += load


def compute_flow_loads(table: NextHopTable, demand: Demand, is_hashed: bool, seed: i64) -> list[float]:
    """Return the load of each link. Flows use the routers' hash, so ECMP collisions match the simulation."""
    loads = vec[float]([0.0] * len(table.graph.link_targets))
    groups = vec[vec[i64]]([vec[i64](group) for group in demand.groups])
    for source, row in enumerate(demand.rows):
        for group, fraction in zip(row.groups, row.fractions, strict=True):
            if fraction:
                _add_flows(table, source, groups[group], fraction, is_hashed, seed, loads)
    return list(loads)


def _add_flows(
    table: NextHopTable, source: i64, members: vec[i64], fraction: float, is_hashed: bool, seed: i64, loads: vec[float]
) -> None:
    graph = table.graph
    destination_count: i64 = 0
    for address in members:
        destination_count += i64(address != source)
    load = fraction / float(destination_count)
    for address in members:
        column = table.get_endpoint_column(address)
        flow_hash = hash_flow(seed, source, address, 0) if is_hashed else i64(-1)
        router = graph.router_by_address[source]
        while (port := select_flow_port(table, column, router, address, flow_hash)) >= 0:
            link = graph.first_link[router] + port
            loads[link] += load
            router = graph.link_targets[link]
        if router != graph.router_by_address[address]:
            raise make_unreachable_error(graph, source, address, "forwarding_table")


def list_reachable(paths: Paths, source: i64) -> list[bool]:
    """Return, for each router, whether `paths` has a path to it from `source`."""
    return [router != source and paths.count_paths(source, router) > 0 for router in range(paths.graph.size)]
