"""The default routes on links of unequal bandwidth."""

from collections import Counter
from itertools import pairwise, permutations

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy
from merlinpy import (
    DijkstraController,
    EthernetNIC,
    EthernetSwitch,
    FlowJob,
    LinkControl,
    ShiftTarget,
    SourceRoutingNIC,
    routes,
)

DEST_TAG_ALGORITHMS = ["nonadaptive", "ECMP", "adaptive", "UGAL"]


def make_two_sites(*paths, endpoint_count=1):
    """Connect routers "a" and "b" by disjoint paths, each given as its links' bandwidths in Gb/s."""
    graph = nx.MultiGraph()
    graph.add_nodes_from("ab", endpoints=endpoint_count)
    for index, bandwidths in enumerate(paths):
        switches = [f"{index}.{hop}" for hop in range(len(bandwidths) - 1)]
        graph.add_nodes_from(switches, endpoints=0)
        for router_pair, bandwidth in zip(pairwise(["a", *switches, "b"]), bandwidths, strict=True):
            graph.add_edge(*router_pair, link_bw=f"{bandwidth}Gb/s")
    return graph


def run_shift(graph, algorithm, load, controller=None, failed_link=None, **times):
    """Send between the two sites over host links of 64 Gb/s."""
    topo = make_topo(graph, router=make_router(xbar_bw="512Gb/s"))
    nic = LinkControl()
    if algorithm in DEST_TAG_ALGORITHMS:
        topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": algorithm})
    elif algorithm != "no path":
        nic = SourceRoutingNIC(topo, path_selection_algorithm=algorithm)
    pattern = ShiftTarget(shift=topo.getNumNodes() // 2)
    job = make_load(topo, network_interface=configure_nic(nic), pattern=pattern, offered_load=load, **times)
    system = make_system(topo, job)
    if controller:
        topo.fail_link(*failed_link, at="1ns")
        system.addController(controller)
    return system.run()


@pytest.mark.parametrize("algorithm", ["no path", "random_weighted", "weighted_round_robin", *DEST_TAG_ALGORITHMS[:3]])
@pytest.mark.parametrize(
    "paths",
    [[(2, 2), (64, 64)], [(64, 2), (64, 64)], [(2,), (64, 64)], [(2, 2), (64, 64, 64)], [(2,), (64,), (2,)]],
    ids=["equal length", "slow last hop", "slow shortcut", "longer and faster", "parallel links"],
)
def test_low_bandwidth_path_does_not_limit_throughput(paths, algorithm):
    (load_result,) = run_shift(make_two_sites(*paths), algorithm, 0.5).loads
    assert load_result.accepted == pytest.approx(0.5, rel=0.05) and not load_result.saturated


@pytest.mark.parametrize("algorithm", ["random_weighted", "weighted_round_robin", "adaptive"])
@pytest.mark.parametrize("paths", [[(48, 48), (16, 16)], [(48,), (16,)], [(32, 32), (16, 16), (16, 64)]])
def test_per_packet_routing_uses_the_total_capacity(paths, algorithm):
    """The fastest path alone, and an even split over all paths, each carry a load of at most 0.75."""
    (load_result,) = run_shift(make_two_sites(*paths), algorithm, 0.85).loads
    assert load_result.accepted == pytest.approx(0.85, rel=0.06)


@pytest.mark.parametrize(
    ("bandwidths", "expected_count"), [([400, 100], 1), ([200, 100], 1), ([100, 90], 2), ([400, *[100] * 8], 9)]
)
def test_ecmp_uses_the_next_hops_that_maximize_throughput(bandwidths, expected_count):
    topo = make_topo(make_two_sites(*((bandwidth, bandwidth) for bandwidth in bandwidths)))
    assert sorted(routes.next_hops(topo)["a"][1]) == list(range(2, 2 + expected_count))


def test_explicit_tables_ignore_bandwidth():
    topo = make_topo(make_two_sites((2, 2), (64, 64)))
    assert topo.calculate_routing_table()[0][1] == routes.paths(topo, "shortest")[0][1] == [(1.0, [2, 1])]
    assert routes.paths(topo, "all-shortest")[0][1] == [(0.5, [2, 1]), (0.5, [3, 1])]
    assert routes.paths(topo)[0][1] == [(1.0, [3, 1])]


def test_edge_bandwidth_defaults_to_router_link_bw():
    graph = nx.cycle_graph(4)
    graph.edges[0, 1]["link_bw"] = graph.edges[1, 2]["link_bw"] = "100Gb/s"
    topo = make_topo(graph)
    for link_bw, expected_path in (("1Gb/s", [1, 2]), ("2000Gb/s", [3, 2])):
        topo.router.link_bw = link_bw
        assert routes.paths(topo)[0][2] == [(1.0, expected_path)]


def test_symmetric_bandwidths_keep_the_even_split():
    graph = merlinpy.graphs.fattree(4)
    for from_router, to_router, attributes in graph.edges(data=True):
        attributes["link_bw"] = "400Gb/s" if max(from_router, to_router) >= 16 else "100Gb/s"
    topo = make_topo(graph)
    assert routes.paths(topo)[0][7] == routes.paths(topo, "all-shortest")[0][7]


def test_rerouting_avoids_low_bandwidth_links():
    graph = make_two_sites((64, 64), (2, 2), (48, 48, 48))
    results = run_shift(graph, "ECMP", 0.5, DijkstraController(interval="10us"), ("a", "0.0"))
    assert results.loads[0].accepted == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("mode", ["source_routing", "dest_tag_routing"])
def test_ethernet_flow_uses_high_bandwidth_path(mode):
    topo = make_topo(make_two_sites((1, 1), (100, 100)), router=EthernetSwitch(link_bw="100Gb/s"), routing_mode=mode)
    job = FlowJob(0, 2, network_interface=EthernetNIC(link_bw="100Gb/s", transport=merlinpy.Tcp))
    job.addFlow(0, 1, size="100kB")
    assert make_system(topo, job).run().flows[0].finish_s < 20e-6  # the slow path takes 800 us


@pytest.mark.parametrize("routing", ["source", "ecmp"])
def test_graph_run_breaks_hop_count_ties_by_bandwidth(tmp_path, routing):
    nx.write_graphml(make_two_sites((2400, 2400), (100, 100)), tmp_path / "sites.graphml")
    (tmp_path / "trace.csv").write_text("time_s,src,dst,bytes\n0,0,1,2400000\n")
    options = {"messages": tmp_path / "trace.csv", "host_link_bw": "2400Gb/s", "routing": routing}
    assert 8e6 <= merlinpy.run(tmp_path / "sites.graphml", **options).simulated_time_ps < 10e6


@st.composite
def generate_unequal_graph(draw):
    router_count, seed = draw(st.integers(3, 8)), draw(st.integers(0, 999))
    graph = nx.MultiGraph(nx.random_labeled_tree(router_count, seed=seed))
    graph.add_edges_from(nx.gnm_random_graph(router_count, router_count, seed=seed).edges)
    for *_, attributes in graph.edges(data=True):
        attributes["gbps"] = draw(st.sampled_from([4, 16, 32, 64]))
        attributes["link_bw"] = f"{attributes['gbps']}Gb/s"
    return graph


@given(generate_unequal_graph())
def test_default_paths_are_simple_and_sampled_by_their_weights(graph):
    tables = make_topo(graph)._get_routing_tables()
    paths = tables.default_table._paths
    for _, _, attributes in graph.edges(data=True):
        attributes["cost"] = 1 / attributes["gbps"]
    for source, destination in permutations(graph, 2):
        path_entries = paths.list_paths(source, destination)
        assert all(nx.is_simple_path(graph, [source, *hops]) and hops[-1] == destination for _, hops in path_entries)
        sample_counts = Counter(paths.choose_path(source, destination, (i + 0.5) / 50) for i in range(50))
        assert [sample_counts[i] / 50 for i in range(len(path_entries))] == pytest.approx(
            [weight for weight, _ in path_entries], abs=0.021
        )
        ((_, hops),) = tables.fallback_paths.list_paths(source, destination)
        minimum_cost = nx.shortest_path_length(graph, source, destination, weight="cost")
        assert nx.path_weight(graph, [source, *hops], "cost") == pytest.approx(minimum_cost)


@pytest.mark.parametrize("routing", ["source", "nonadaptive", "ecmp"])
def test_the_report_predicts_the_link_loads_of_the_default_routes(routing):
    graph = make_two_sites((64, 32), (16, 64), (8,), (4,), (64, 64, 64), endpoint_count=2)
    topo = make_topo(graph, router=make_router())
    prediction = routes.report(topo, routing=routing, shift=2).prediction
    algorithm = {"source": "weighted_round_robin", "ecmp": "ECMP"}.get(routing, routing)
    results = run_shift(graph, algorithm, 0.2, collect_time="10us")
    assert [link.utilization for link in results.links] == pytest.approx(
        [0.2 * link.load for link in prediction.links], rel=0.3, abs=0.02
    )
