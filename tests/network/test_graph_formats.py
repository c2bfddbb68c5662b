"""Graph files other than GraphML, the bisection, and layouts of files with missing coordinates."""

import gzip
import itertools
import json
import random

import networkx as nx
import numpy as np
import pytest

import merlinpy
from merlinpy import ConfigError, graphs
from merlinpy.network.graphs.formats import read_graph
from merlinpy.network.graphs.formats.slurm import expand_hostlist
from merlinpy.network.graphs.layout import GraphLayout

SLURM = """# two racks
SwitchName=leaf1 Nodes=n[01-04]
switchname = leaf2 Nodes=n[05-06],\\
gpu[1-2]x  # continued
SwitchName=core Switches=leaf[1-2] LinkSpeed=100
"""
IBNETDISCOVER = """#
# Topology file: generated on a Monday
vendid=0x2c9
switchguid=0xa1(a1)
Switch\t41 "S-00a1"\t\t# "leaf # one" base port 0 lid 1 lmc 0
[1]\t"H-00b1"[1](b2) \t\t# "node1 mlx5_0" lid 3 4xHDR
[2]\t"H-00c1"[1](c2) \t\t# "node2 mlx5_0" lid 4 4xHDR
[7][ext 3]\t"S-00a2"[7]\t\t# "leaf two" lid 2 4xEDR
[8]\t"S-00a2"[8]\t\t# "leaf two" lid 2 4xQDR
[41]\t"H-00e1"[1](e1) \t\t# "Mellanox Technologies Aggregation Node" lid 9 4xHDR

Switch\t36 "S-00a2"\t\t# "leaf two" enhanced port 0 lid 2 lmc 0
[1]\t"H-00d1"[1](d2) \t\t# "node3 mlx5_0" lid 5 2xHDR
[7]\t"S-00a1"[7][ext 3]\t\t# "leaf # one" lid 1 4xEDR
[8]\t"S-00a1"[8]\t\t# "leaf # one" lid 1 4xQDR

caguid=0xb1
Ca\t1 "H-00b1"\t\t# "node1 mlx5_0"
[1](b2) \t"S-00a1"[1]\t\t# lid 3 lmc 0 "leaf # one" lid 1 4xHDR
"""
PORTS_REPORT = """SW     1  1 0x00a1 4x HDR - CA     3  1 0x00b2 ( 'one' - 'node1' )
SW     1  2 0x00a1 4x SDR                                    'one'
SW     1  7 0x00a1 4x FDR10 - SW     2  7 0x00a2 ( 'one' - 'two' )
SW     2  7 0x00a2 4x FDR10 - SW     1  7 0x00a1 ( 'two' - 'one' )
CA     5  1 0x00d2 4x HDR - SW     2  1 0x00a2 ( 'node3' - 'two' )
"""
ANYNET = "router 0 node 0 node 1 router 1 15\nrouter 1 node 2\n\nnode 3 router 2\nrouter 2 router 1 router 0\n"


def describe_text(tmp_path, text, name="network.txt", **options):
    (tmp_path / name).write_bytes(text.encode())
    return graphs.describe(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("text", "counts"),
    [(SLURM, (3, 2, 8)), (IBNETDISCOVER, (2, 2, 3)), (PORTS_REPORT, (2, 1, 2)), (ANYNET, (3, 3, 4))],
    ids=["slurm", "ibnetdiscover", "ports", "anynet"],
)
def test_cluster_files_give_their_counts_however_they_are_saved(tmp_path, text, counts):
    description = describe_text(tmp_path, text)
    assert (description.routers, description.cables, description.endpoints) == counts
    assert description.ports == 2 * counts[1] + counts[2]
    assert describe_text(tmp_path, "\ufeff" + text.replace("\n", " \r\n")) == description
    (tmp_path / "network.gz").write_bytes(gzip.compress(text.encode()))
    assert graphs.describe(tmp_path / "network.gz") == description
    results = merlinpy.run(tmp_path / "network.txt", load=0.05, warmup_time="1us", collect_time="2us")
    assert (results.network.routers, results.network.links, results.network.endpoints) == counts
    assert results.packets.delivered


def test_infiniband_rates_are_data_rates(tmp_path):
    assert describe_text(tmp_path, IBNETDISCOVER).link_bw_bps == {32e9: 1, 100e9: 1}
    graph_file = read_graph(tmp_path / "network.txt")
    assert graph_file.ids == ["leaf # one", "leaf two"]
    assert [node["host_link_bw"] for node in graph_file.nodes] == ["200Gb/s", "100Gb/s"]


def test_anynet_link_has_the_higher_latency_of_its_channels(tmp_path):
    assert describe_text(tmp_path, ANYNET).latency_ps == {1000: 2, 15000: 1}


def test_slurm_host_on_two_switches_does_not_forward(tmp_path):
    description = describe_text(tmp_path, "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n[3-5]\n")
    assert (description.switches, description.endpoints) == (2, 5)


def test_hostlists_expand_as_in_slurm():
    assert expand_hostlist("r[1-2]n[08-10,7],x, x", 100) == [
        *(f"r{rack}n{number}" for rack in (1, 2) for number in ("08", "09", "10", "7")),
        "x",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_networkx_formats_give_the_graphml_result(tmp_path, seed):
    generator = random.Random(seed)
    graph = nx.MultiGraph(nx.random_regular_graph(3, 12, seed))
    graph.add_edge(*next(iter(graph.edges())))
    for *_, attributes in graph.edges(data=True):
        attributes |= {"link_bw": generator.choice(["10Gb/s", "40Gb/s"]), "latency": f"{generator.randint(1, 9)}ns"}
    graphs.save(graph, tmp_path / "g.graphml")
    nx.write_gml(graph, tmp_path / "g.gml")
    nx.write_edgelist(graph, tmp_path / "dicts.txt")
    nx.write_edgelist(graph, tmp_path / "values.txt", data=["latency", "link_bw"])
    nx.to_pandas_edgelist(graph).to_csv(tmp_path / "g.csv", sep=";")
    for key in ("edges", "links"):
        (tmp_path / f"{key}.json").write_text(json.dumps(nx.node_link_data(graph, edges=key)))
    descriptions = [vars(graphs.describe(path)) for path in sorted(tmp_path.iterdir())]
    for description in descriptions:
        description |= {"notes": None, "pieces": None}
    assert len(descriptions) == 7
    assert all(description == descriptions[0] for description in descriptions)


def test_gml_of_the_topology_zoo(tmp_path):
    text = """Creator "graph [" graph [ node [ id 0 label "Zürich" ] node [ id 1 label "Zürich" Note "two
    lines" ] edge [ source 0 target 1 Raw 1e+9 ] edge [ source 0 target 1 Raw 2.5E9 ] ]"""
    assert describe_text(tmp_path, text, "zoo.gml", link_bw_from="Raw:b/s").link_bw_bps == {1e9: 1, 2.5e9: 1}


def test_edge_list_with_both_directions_has_one_link_per_pair(tmp_path):
    description = describe_text(tmp_path, "% comment\n10 2\n2 10\n2 3 # uplink\n3 2\n")
    assert (description.cables, description.pieces) == (2, [["2", "3", "10"]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.dot",
            "graph {\n a -- b;\n}\n",
            "GraphML.*GML.*node-link JSON.*topology.conf.*ibnetdiscover.*anynet.*edge list",
        ),
        ("a.gml", "graph [\nnode [ id 0 ]\nnode [ id", "line 4: this is not valid GML"),
        ("a.json", '{"nodes": [{"id": 1}], "links": [{"source": 1, "target": 2}]}', "ends on 2"),
        ("a.json", '{"nodes": [{"id": 1}, {"id": 1}], "links": []}', "several nodes"),
        ("a.json", '{"nodes": [{"id": 1}], "links": [{"source": 1}]}', "has no 'target'"),
        ("a.edges", "0 1\n2\n", "line 2: an edge needs two nodes"),
        ("a.edges", "0 1 {}\n1 2 {'a': \n", "line 2: expected two nodes and a dict"),
        ("a.conf", SLURM.replace("leaf[1-2]", "leaf[1-3]"), "line 5: no SwitchName defines the switch 'leaf3'"),
        ("a.conf", "SwitchName=s Nodes=n[1-99999999999]", "line 1: .* limit"),
        ("a.conf", "SwitchName=s Nodes=n[1-4", "line 1: the brackets"),
        ("a.conf", "SwitchName=s Node=n1", "Did you mean 'Nodes'"),
        ("a.conf", "Include a.conf", "included once"),
        ("a.conf", "BlockName=b Nodes=n1", "BlockName groups nodes"),
        ("a.out", IBNETDISCOVER[: IBNETDISCOVER.index("\nSwitch\t36")], "line 8: the node 'S-00a2' has no record"),
        (
            "a.out",
            IBNETDISCOVER.replace('"S-00a1"[8]', '"S-00a1"[9]'),
            "line 15: the port S-00a2.8. is connected to both",
        ),
        ("a.anynet", "router 0 node 0\nrouter 1 node 0", "line 2: node 0 is connected to both"),
        ("a.anynet", "router 0 node 0 switch 1", "line 1: expected 'router N'"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, name, text, message):
    with pytest.raises(ConfigError, match=message):
        describe_text(tmp_path, text, name)


@pytest.mark.parametrize("weight", ["1j", "[1]", "b'1'", "9" * 400])
def test_weight_that_is_no_real_number_is_refused(tmp_path, weight):
    (tmp_path / "a.edges").write_text(f"0 1 {{'weight': {weight}}}\n")
    with pytest.raises(ConfigError, match="from 0 to 1 has the weight"):
        merlinpy.topoAny().import_graph(tmp_path / "a.edges")


@pytest.mark.filterwarnings("error")
def test_backslash_in_an_edge_dict_gives_no_warning(tmp_path):
    assert describe_text(tmp_path, "0 1 {'label': 'a\\s'}\n", "a.edges").host_links == 2


def test_bisections_of_known_topologies():
    assert graphs.describe(graphs.torus("8x8")).bisection_links == 16  # 2 k^(n-1)
    fat_tree = graphs.describe(graphs.fattree(4))
    assert (fat_tree.bisection_links, fat_tree.bisection_bw_bps) == (8, 8 * 100e9)  # half the hosts


@pytest.mark.parametrize("seed", range(5))
def test_bisection_equals_exhaustive_search(seed):
    generator, graph = random.Random(seed), nx.connected_watts_strogatz_graph(10, 4, 0.5, seed=seed)
    for *_, attributes in graph.edges(data=True):
        attributes["gbps"] = generator.choice([10, 25, 100])
    expected = min(nx.cut_size(graph, half, weight="gbps") for half in itertools.combinations(graph, 5))
    assert graphs.describe(graph, link_bw_from="gbps:Gb/s").bisection_bw_bps == expected * 1e9


def test_file_layout_positions_nodes_without_coordinates_near_their_neighbours():
    nodes = [{"Longitude": 0, "Latitude": 0}, {"Longitude": 100, "Latitude": 0}, {}, {}, {}, {}]
    positions = GraphLayout(nodes, [(0, 2), (1, 2), (1, 3), (1, 4)], [1] * 6).compute_positions("file")
    assert positions[:2].tolist() == [[0, 0], [100, 0]]
    assert np.allclose(positions[2:5], [[50, 0], [100, 0], [100, 0]], atol=5)
    assert len(np.unique(positions, axis=0)) == 6


def test_tree_without_level_attributes_is_drawn_in_levels():
    layout = GraphLayout([{}, {}, {}], [(0, 2), (1, 2)], [4, 4, 0])
    assert layout.compute_positions(layout.choose_layout())[:, 1].tolist() == [0, 0, 1]
