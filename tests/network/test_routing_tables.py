"""Routing table computation, table files and route reports."""

import itertools
import json
from collections import Counter
from itertools import pairwise

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

from merlinpy import ConfigError, LinkControl, ReorderLinkControl, ShiftTarget, SourceRoutingNIC, routes
from merlinpy.network.routing.path_table import write_path_table
from merlinpy.tools.routes import METHODS


@st.composite
def generate_graph(draw, max_size=8):
    """Generate a connected graph with both bridges and cycles."""
    node_count, seed = draw(st.integers(2, max_size)), draw(st.integers(0, 999))
    graph = nx.random_labeled_tree(node_count, seed=seed)
    graph.add_edges_from(nx.gnm_random_graph(node_count, draw(st.integers(0, 2 * node_count)), seed=seed).edges)
    return graph


def list_paths(table, source, destination):
    return [(source, *hops) for _, hops in table[source][destination]]


def convert_to_dict(table):
    return {source: dict(row) for source, row in table.items()}


def make_square():
    return make_topo(nx.relabel_nodes(nx.cycle_graph(4), dict(enumerate("abcd"))))


@given(generate_graph(), st.integers(1, 7))
def test_k_shortest_path_lengths_match_networkx(graph, k):
    table = routes.paths(make_topo(graph), "k-shortest", k)
    for pair in itertools.permutations(graph, 2):
        paths = list_paths(table, *pair)
        expected_paths = itertools.islice(nx.shortest_simple_paths(graph, *pair), k)
        assert list(map(len, paths)) == list(map(len, expected_paths))
        assert len(set(paths)) == len(paths)
        assert all(nx.is_simple_path(graph, list(path)) and path[-1] == pair[1] for path in paths)


@given(generate_graph(10), st.integers(1, 5))
def test_edge_disjoint_paths_have_maximum_count_and_minimum_total_length(graph, k):
    table = routes.paths(make_topo(graph), "edge-disjoint", k)
    directed_graph = graph.to_directed()
    nx.set_edge_attributes(directed_graph, 1, "capacity")
    nx.set_edge_attributes(directed_graph, 1, "weight")
    for destination in range(1, len(graph)):
        paths = list_paths(table, 0, destination)
        edges = [frozenset(link) for path in paths for link in pairwise(path)]
        assert len(paths) == min(k, nx.edge_connectivity(graph, 0, destination))
        assert len(set(edges)) == len(edges)
        nx.set_node_attributes(
            directed_graph, dict.fromkeys(graph, 0) | {0: -len(paths), destination: len(paths)}, "demand"
        )
        assert len(edges) == nx.min_cost_flow_cost(directed_graph)


def test_edge_disjoint_paths_exclude_a_shortest_path_that_blocks_the_others():
    graph = nx.Graph([(0, 1), (1, 2), (2, 3), (0, 4), (4, 5), (5, 2), (1, 6), (6, 7), (7, 3)])
    table = routes.paths(make_topo(graph), "edge-disjoint")
    assert set(list_paths(table, 0, 3)) == {(0, 4, 5, 2, 3), (0, 1, 6, 7, 3)}


NAMES = st.text("ab1 ,;|\"'#=-.é", min_size=1, max_size=4).map(str.strip).filter(bool)


@given(generate_graph(5), st.lists(NAMES, min_size=5, max_size=5, unique=True), st.sampled_from(METHODS))
def test_tables_round_trip_through_files_for_any_node_names(tmp_path, graph, names, method):
    topo = make_topo(nx.relabel_nodes(graph, dict(enumerate(names))))
    table_path = tmp_path / "table.csv"
    table = routes.paths(topo, method)
    routes.save(topo, table, table_path)
    loaded_table = routes.load(topo, table_path)
    for pair in itertools.permutations(range(len(graph)), 2):
        assert list_paths(loaded_table, *pair) == list_paths(table, *pair)
    routes.save(topo, routes.next_hops(topo), table_path)
    assert convert_to_dict(routes.load(topo, table_path)) == convert_to_dict(routes.next_hops(topo))


def test_table_and_its_file_give_equal_results(tmp_path):
    topo = make_topo(nx.cycle_graph(4))
    table = convert_to_dict(routes.paths(topo))
    table[0][2] = [(0.75, [1, 2]), (0.25, [3, 2])]
    write_path_table(tmp_path / "t.csv", table, "0123")
    nics = [configure_nic(SourceRoutingNIC(topo, table_source)) for table_source in (table, tmp_path / "t.csv")]
    table_results, file_results = (make_system(topo, make_load(topo, network_interface=nic)).run() for nic in nics)
    assert table_results.links == file_results.links
    assert table_results.loads == file_results.loads


@pytest.mark.parametrize(
    "text",
    [
        "source,destination,weight,via1\na,c,0.75,b\na,c,0.25,d\n",
        "\ufeffMy paths\r\n\r\nSource;Destination;Weight;Via 1;;\r\na;c;0,75;b;;\r\n;;;;\r\na ; c ;0,25;d\r\n",
        "via\tweight\tdst\tsrc\tnote\nb\t75%\tc\ta\tfast\n# slow\nd\t25%\tc\ta\t\n",
        "source,destination,weight,via\na,c,.75,a,b,c\nsource,destination,weight,via\na,c,2.5E-1,d, # spare\na,a,1\n",
    ],
)
def test_path_file_format_variants_are_accepted(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert routes.load(make_square(), tmp_path / "t.csv")["a"][2] == [(0.75, [1, 2]), (0.25, [3, 2])]


def test_numeric_cells_in_pandas_format_parse_as_node_names(tmp_path):
    (tmp_path / "t.csv").write_text(",source,destination,weight,via1\n0,30,10,1.0,20.0\n1,30,20,1.0,\n")
    table = routes.load(make_topo(nx.path_graph(["30", "20", "10"])), tmp_path / "t.csv")
    assert (table[0][2], table[0][1]) == ([(1.0, [1, 2])], [(1.0, [1])])


def test_decomposed_unicode_names_are_matched(tmp_path):
    (tmp_path / "t.csv").write_text("router,endpoint,destination,next\na,1E+00,,u\u0308\n", encoding="utf-8")
    assert routes.load(make_topo(nx.path_graph("aü")), tmp_path / "t.csv")["a"] == {("endpoint", 1): [1]}


def test_small_weights_keep_their_ratios(tmp_path):
    (tmp_path / "t.csv").write_text("source,destination,weight,via1\na,c,1e-7,b\na,c,4e-7,d\n")
    assert [weight for weight, _ in routes.load(make_square(), tmp_path / "t.csv")[0][2]] == [0.25, 1.0]


PATHS, HOPS = "source,destination,weight,via1\n", "router,destination,endpoint,next1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("# merlinpy path format 2\n" + PATHS, "format 2"),
        (PATHS + "a,b,1\na,c,1\n", "line 3: the graph has no link from 'a' to 'c'"),
        (PATHS + "a,x,1\n", "line 2: the graph has no node 'x'"),
        (PATHS + "a,d,1,b c\n", "one node per cell"),
        (PATHS + "a,b,1,b,c\n", "continues after it has reached 'b'"),
        (PATHS + "a,b,-1\n", "0 or more"),
        (PATHS + "a,b,nan\n", "0 or more"),
        (PATHS + "a,c,,b\na,c,0.25,d\n", "line 3: some of this pair's paths have a weight"),
        (PATHS + "a,b,0\n", "has the weight 0"),
        (PATHS + "a,,1\n", "no destination"),
        ("source,destination,wieght,via1\na,b,2\n", "'wieght' is unknown and 'weight' is missing"),
        (HOPS + "a,c,,b\nb,c,,a\n", "loop"),
        (HOPS + "a,b,,b\na,b,,d\n", "line 3: .* already has an entry"),
        (HOPS + "a,b,2,b\n", "endpoint 2 is on 'c'"),
        (HOPS + "a,,9,b\n", "no endpoint 9"),
    ],
)
def test_invalid_table_file_error_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ConfigError, match=message):
        routes.load(make_square(), tmp_path / "t.csv")


def test_table_type_mismatch_error_names_the_correct_attribute(tmp_path):
    topo = make_square()
    routes.save(topo, routes.next_hops(topo), tmp_path / "t.csv")
    job = make_load(topo, network_interface=configure_nic(SourceRoutingNIC(topo, str(tmp_path / "t.csv"))))
    with pytest.raises(ConfigError, match=r"goes in topo\.forwarding_table"):
        make_system(topo, job).run()


@given(generate_graph())
def test_uniform_loads_on_all_shortest_paths_are_the_edge_betweenness(graph):
    report = routes.report(make_topo(graph))
    expected_loads = nx.edge_betweenness_centrality(graph.to_directed(), normalized=False)
    for link in report.prediction.links:
        assert link.load * (len(graph) - 1) == pytest.approx(expected_loads[int(link.src), int(link.dst)])
    assert report.mean_hops == pytest.approx(nx.average_shortest_path_length(graph))
    assert report.channels == report.max_hops + 1 == nx.diameter(graph) + 1


@given(generate_graph(), st.sampled_from(METHODS))
def test_cycle_is_reported_iff_dependency_graph_is_cyclic(graph, method):
    topo = make_topo(graph)
    table = routes.paths(topo, method, 2)
    paths = (path for pair in itertools.permutations(graph, 2) for path in list_paths(table, *pair))
    dependency_graph = nx.DiGraph(link_pair for path in paths for link_pair in pairwise(pairwise(path)))
    cycle = list(map(int, routes.report(topo, table).cycle))
    assert bool(cycle) != nx.is_directed_acyclic_graph(dependency_graph)
    assert all(dependency_graph.has_edge(*link_pair) for link_pair in pairwise(pairwise(cycle + cycle[:2])))


@pytest.mark.parametrize("routing", ["source", "valiant", "nonadaptive", "ecmp"])
def test_predicted_loads_match_simulation(routing):
    graph = nx.MultiGraph(nx.circular_ladder_graph(3))
    graph.add_edges_from([(0, 1), (0, 3)])
    graph.edges[1, 2, 0]["link_bw"] = "4GB/s"
    graph.nodes[5]["endpoints"] = 0
    topo = make_topo(graph, 2, router=make_router(xbar_bw="16GB/s"), routing_seed=5)
    if routing in ("source", "valiant"):
        table = routes.paths(topo, "k-shortest", 2)
        topo.source_routing_algo = {"source": "weighted"}.get(routing, routing)
        nic = SourceRoutingNIC(topo, table)
    else:
        table = topo.forwarding_table = routes.next_hops(topo)
        topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": routing.replace("ecmp", "ECMP")})
        nic = LinkControl()
    prediction = routes.report(topo, table, routing=routing, shift=3, seed=5).prediction
    load_params = {"pattern": ShiftTarget(shift=3), "offered_load": 0.15, "collect_time": "15us"}
    results = make_system(topo, make_load(topo, network_interface=configure_nic(nic), **load_params)).run()
    for predicted_link, measured_link in zip(prediction.links, results.links, strict=True):
        assert (predicted_link.src, predicted_link.dst) == (measured_link.src, measured_link.dst)
        assert measured_link.utilization == pytest.approx(0.15 * predicted_link.load, rel=0.15, abs=0.012)


def test_host_link_can_be_the_bottleneck():
    prediction = routes.report(make_topo(nx.complete_graph(5)), hot_share=1).prediction
    assert (prediction.saturation, prediction.bottleneck) == (pytest.approx(0.25), "the link to endpoint 0")


def test_report_of_a_partial_table_omits_loads():
    report = routes.report(make_square(), {"a": {"c": [(3, ["b", "c"]), (1, ["d", "c"])], "b": [(1, ["d", "c", "b"])]}})
    assert (report.missing_pairs, report.lengths, report.prediction) == (10, {2: 0.5, 3: 0.5}, None)
    assert "has no path" in report.notes[0]


def test_single_next_hops_are_balanced_over_the_spines():
    table = routes.next_hops(make_topo(nx.complete_bipartite_graph(40, 4)), "shortest")
    spine_counts = Counter(hop for leaf in range(40) for peer in range(40) for hop in table[leaf].get(peer, []))
    assert spine_counts.total() == 40 * 39
    assert min(spine_counts[spine] for spine in range(40, 44)) > 330


def test_routes_command_output_is_valid_report_and_run_input(run_command, tmp_path):
    nx.write_graphml(nx.relabel_nodes(nx.cycle_graph(5), dict(enumerate("vwxyz"))), tmp_path / "g.graphml")
    assert run_command("routes", "g.graphml", "--paths", "edge-disjoint", "-o", "t.csv").returncode == 0
    assert "v,w,1,z,y,x\n" in (tmp_path / "t.csv").read_text()
    completed_process = run_command("routes", "g.graphml", "--table", "t.csv", "--shift", "1", "--json", "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["channels"], len(report["cycle"]), report["prediction"]["saturation"]) == (5, 5, 0.5)
    assert "Saturates at an offered load of 0.500" in completed_process.stdout
    short_run_options = ["--warmup-time", "1us", "--collect-time", "4us", "--shift", "1", "--json", "run.json"]
    assert run_command("run", "g.graphml", "--table", "t.csv", *short_run_options).returncode == 0
    packet_counts = json.loads((tmp_path / "run.json").read_text())["packets"]
    assert packet_counts["hops"] / packet_counts["sent"] == pytest.approx(2.5, abs=0.3)
    for args in (["--routing", "ecmp"], ["-o", "t.csv"], ["-k", "2"]):
        failed_process = run_command("routes", "g.graphml", "--table", "t.csv", *args)
        assert (failed_process.returncode, "Traceback" in failed_process.stderr) == (2, False)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_nic_with_mismatched_topology_is_rejected(is_wrapped):
    nic_topology, system_topology = make_topo(), make_topo()
    nic = configure_nic(SourceRoutingNIC(nic_topology))
    job = make_load(system_topology, network_interface=ReorderLinkControl(network_interface=nic) if is_wrapped else nic)
    system = make_system(system_topology, job)
    with pytest.raises(ConfigError, match="not the topology of the System"):
        system.run()
    nic.topology = system_topology.clone()
    assert system.run("200ns").packets.delivered > 0
