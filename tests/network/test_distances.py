"""The implicit tables of large graphs give the routes of the explicit tables."""

import random
from itertools import product

import networkx as nx
import pytest
from networks import configure_nic, make_load, make_system, make_topo

from merlinpy import EndpointNIC, LinkControl, NICplugin, routes, topoAny
from merlinpy.network.routing.graph import MAX_EXPLICIT_ROUTERS
from merlinpy.network.routing.route_dag import build_minimal_dag
from merlinpy.network.routing.shortest import AllShortestPaths


def make_large_graph(parallel_count):
    """Return an irregular graph with just enough routers for implicit tables, and few endpoints."""
    graph = nx.MultiGraph(nx.connected_watts_strogatz_graph(MAX_EXPLICIT_ROUTERS + 3, 6, 0.3, seed=1))
    graph.add_edges_from(list(graph.edges()) * (parallel_count - 1))
    nx.set_node_attributes(graph, {router: int(router % 50 == 0) for router in graph}, "endpoints")
    return graph


@pytest.mark.parametrize("graph", [nx.cycle_graph(70), nx.grid_2d_graph(9, 8), nx.barbell_graph(30, 5)])
def test_distances_match_networkx(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    distances = make_topo(graph)._get_routing_tables().graph.get_distances()
    expected_distances = dict(nx.all_pairs_shortest_path_length(graph))
    for source, destination in random.Random(0).sample(list(product(graph, repeat=2)), 400):
        assert distances.get_distance(source, destination) == expected_distances[source][destination]
    assert list(distances.get_eccentricity().largest) == [
        max(expected_distances[router].values()) for router in range(len(graph))
    ]


def test_enumerated_paths_are_in_port_order_before_and_after_a_column_is_built():
    topo = make_topo(nx.convert_node_labels_to_integers(nx.grid_2d_graph(21, 20)))
    graph = topo._get_routing_tables().graph
    paths = AllShortestPaths(graph)
    for source in (1, 21, 43, 105, 105, 105, 126, 43, 1):  # the distant sources exceed the enumeration limit
        hops = [hops for _, hops in paths.list_paths(source, 0)]
        assert hops == sorted(path[1:] for path in nx.all_shortest_paths(topo.loaded_graph, source, 0))
    assert paths.count_paths(300, 0) == build_minimal_dag(graph, 0).get_path_counts()[300]


class DelegatingRouting(topoAny):
    def route(self, request, port):
        return super().route(request, port)


class EmptyPathChecker(NICplugin):
    def process_incoming(self, request, vn):
        assert request.get_path() == []
        return request


@pytest.mark.parametrize(("algorithm", "parallel_count"), [("nonadaptive", 2), ("ECMP", 1), ("ECMP", 2), ("UGAL", 1)])
def test_implicit_next_hops_match_explicit_table(algorithm, parallel_count):
    def run_system(cls, is_explicit):
        topo = make_topo(
            make_large_graph(parallel_count), cls=cls, routing_mode="dest_tag_routing", dest_tag_routing_algo=algorithm
        )
        if is_explicit:
            topo.forwarding_table = routes.next_hops(topo)
            for target in range(0, topo.num_routers, 1 if algorithm == "UGAL" else 50):
                topo.forwarding_table._table.get_column(target)
        nic = EndpointNIC(network_interface=configure_nic(LinkControl()))
        nic.addPlugin(EmptyPathChecker)
        topo.ugal_bias = 0
        results = make_system(topo, make_load(topo, network_interface=nic, offered_load=0.6)).run("400ns")
        return results.packets, results.links

    expected = run_system(topoAny, True)
    assert expected[0].delivered > 50
    assert run_system(topoAny, False) == expected
    if algorithm == "ECMP":  # an overridden `route` selects each hop separately
        assert run_system(DelegatingRouting, False) == expected
