"""The node attributes `forwards`, `host_link_bw` and `host_link_latency`."""

import random

import networkx as nx
import pytest

import merlinpy
from merlinpy import ConfigError, LinkControl, MessageJob, SourceRoutingNIC, System, graphs, hr_router, topoAny
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.multipath import build_multipath_table
from merlinpy.network.routing.route_dag import PER_FLOW, PER_PACKET, SINGLE_PATH
from merlinpy.network.routing.shortest import AllShortestPaths, CapacityPaths, make_single_path_table

BUFFERS = {"link_bw": "100Gb/s", "input_buf_size": "16KiB", "output_buf_size": "16KiB"}


def create_topology(graph):
    router = hr_router(**BUFFERS, xbar_bw="400Gb/s", flit_size="32B")
    topology = topoAny(router=router, link_latency="20ns", host_link_latency="10ns")
    topology.import_graph(graph)
    return topology


def create_shortcut_graph():
    """A ring of six in which node 1, which has no endpoint and does not forward, is on the short path from 0 to 2."""
    graph = nx.cycle_graph(6)
    nx.set_node_attributes(graph, {node: int(node in (0, 2)) for node in graph}, "endpoints")
    graph.nodes[1]["forwards"] = False
    return graph


@pytest.mark.parametrize("seed", range(8))
def test_tables_have_exactly_the_paths_that_avoid_terminals(seed):
    rng = random.Random(seed)
    graph = nx.connected_watts_strogatz_graph(10, 4, 0.5, seed=seed)
    terminals = rng.sample(range(10), 5)
    neighbours = [sorted(graph[node]) for node in range(10)]
    router_graph = RouterGraph(list("0123456789"), neighbours, [[node] for node in range(10)], terminals)
    bandwidths = {frozenset(edge): rng.choice([1.0, 4.0]) for edge in graph.edges}
    router_graph.set_bandwidths([bandwidths[frozenset((a, b))] for a, row in enumerate(neighbours) for b in row])
    shortest_paths = AllShortestPaths(router_graph)
    tables = [shortest_paths, make_single_path_table(router_graph)]
    tables += [CapacityPaths(granularity, shortest_paths) for granularity in (SINGLE_PATH, PER_FLOW, PER_PACKET)]
    tables += [build_multipath_table(router_graph, 3, is_disjoint) for is_disjoint in (False, True)]
    for source, destination in nx.complete_graph(10, nx.DiGraph).edges:
        usable_graph = graph.subgraph(set(graph) - set(terminals) | {source, destination})
        is_reachable = nx.has_path(usable_graph, source, destination)
        assert router_graph.are_connected(source, destination) == is_reachable
        for table in tables:
            paths = [[source, *hops] for _, hops in table.list_paths(source, destination)]
            assert bool(paths) == is_reachable and all(nx.is_path(usable_graph, path) for path in paths)
            if table is shortest_paths and is_reachable:
                assert sorted(paths) == sorted(nx.all_shortest_paths(usable_graph, source, destination))


@pytest.mark.parametrize("routing", ["source", "valiant", "ugal", "nonadaptive", "ecmp", "adaptive", "dest_tag_ugal"])
def test_no_routing_passes_through_a_terminal(tmp_path, routing):
    graphs.save(create_shortcut_graph(), tmp_path / "ring.graphml")
    options = {"routing": routing, "load": 0.9, "warmup_time": "200ns", "collect_time": "500ns"}
    results = merlinpy.run(tmp_path / "ring.graphml", **options)
    assert results.packets.delivered > 0
    assert {link.src for link in results.links if link.utilization} == {"0", "2", "3", "4", "5"}


def test_optimum_avoids_a_terminal():
    assert merlinpy.optimum(create_topology(create_shortcut_graph()), "shift", shift=1).paths[0, 2] == [
        (pytest.approx(1), [5, 4, 3, 2])
    ]


def run_message(topology, table=None):
    """Return the time, in ps, in which 10 kB travels from the first endpoint to the second."""

    def program(rank):
        yield rank.recv() if rank.rank else rank.send(1, "10kB")

    interface = SourceRoutingNIC(topology, table, network_interface=LinkControl(**BUFFERS))
    system = System(topology=topology)
    system.allocateNodes(MessageJob(0, 2, program=program, network_interface=interface), "linear")
    return system.run().simulated_time_ps


def test_a_path_through_a_terminal_is_refused():
    with pytest.raises(ConfigError, match="passes through router 1, whose 'forwards' is false"):
        run_message(create_topology(create_shortcut_graph()), {0: {2: [(1, [1, 2])]}, 2: {0: [(1, [3, 4, 5, 0])]}})
    graph = create_shortcut_graph()
    graph.remove_edge(3, 4)
    with pytest.raises(ConfigError, match="every path from router 0 to router 2 passes through"):
        run_message(create_topology(graph))
    assert "'forwards' is false" in graphs.describe(graph).notes[-1]


@pytest.mark.parametrize(
    ("attributes", "expected_ns"),
    [
        ({"host_link_bw": "200Gb/s"}, 400),
        ({"host_link_bw": "200Gb/s,10Gb/s"}, 8000),
        ({"host_link_latency": "50ns, 300ns"}, 800 + 350),
    ],
)
def test_nodes_set_their_host_links(attributes, expected_ns):
    graph = nx.empty_graph(1)
    graph.nodes[0].update(attributes, endpoints=2)
    assert run_message(create_topology(graph)) / 1000 == pytest.approx(expected_ns, abs=60)


def test_loads_are_fractions_of_each_host_link(tmp_path):
    graph = nx.path_graph(2)
    nx.set_node_attributes(graph, {0: "50Gb/s", 1: "25Gb/s"}, "host_link_bw")
    graphs.save(graph, tmp_path / "pair.graphml")
    results = merlinpy.run(tmp_path / "pair.graphml", load=0.4, warmup_time="1us", collect_time="20us")
    assert results.loads[0].accepted == pytest.approx(0.4, rel=0.03)
    assert [link.utilization for link in results.links] == pytest.approx([0.2, 0.1], rel=0.1)
