"""GraphML import, including the variants that editors and libraries write."""

import gzip
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import merlinpy
from merlinpy import ConfigError, graphs, topoAny
from merlinpy.network.graphs import graphml, network

SAMPLE_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "graphml"
TWO_NODES = '<node id="a"/><node id="b"/><edge source="a" target="b"/>'


@pytest.fixture
def write_graphml(tmp_path):
    """Return a GraphML writer. An undeclared key is a string attribute named by its id."""

    def write_graphml(body, keys="", edges="undirected", prolog=""):
        path = tmp_path / "case.graphml"
        path.write_text(f'{prolog}<graphml>{keys}<graph edgedefault="{edges}">{body}</graph></graphml>', "utf-8")
        return path

    return write_graphml


def format_data(values):
    return "".join(f'<data key="{key}">{value}</data>' for key, value in values.items())


def format_node(name, **values):
    return f'<node id="{name}">{format_data(values)}</node>'


def format_edge(source, target, **values):
    return f'<edge source="{source}" target="{target}">{format_data(values)}</edge>'


def format_yed_node(name, label, nested_graph=""):
    shape_xml = f'<y:ShapeNode><y:Geometry x="1" y="2"/><y:NodeLabel>{label}<y:LabelModel/></y:NodeLabel></y:ShapeNode>'
    return f'<node id="{name}"><data key="d9">{shape_xml}</data>{nested_graph}</node>'


def load_network(path, **options):
    return network.load_network(path, network.parse_import_options(**options))


def has_note(graph_network, text):
    return any(text in note for note in graph_network.notes)


@st.composite
def generate_multigraph(draw):
    node_names = draw(st.permutations([str(n) for n in range(draw(st.integers(2, 12)))]))
    tree_edges = [(name, draw(st.sampled_from(node_names[:index]))) for index, name in enumerate(node_names) if index]
    extra_edges = draw(st.lists(st.tuples(st.sampled_from(node_names), st.sampled_from(node_names)), max_size=12))
    return node_names, draw(st.permutations(tree_edges + extra_edges))


@given(generate_multigraph())
def test_port_order_and_tie_breaking_match_networkx(write_graphml, case):
    """SST reads a file with networkx, relabels the nodes, and derives ports and paths from the relabelled graph."""
    node_names, edges = case
    path = write_graphml("".join(map(format_node, node_names)) + "".join(format_edge(*pair) for pair in edges))
    expected_graph = nx.read_graphml(path)
    expected_graph = nx.relabel_nodes(expected_graph, {name: index for index, name in enumerate(expected_graph)})
    topo = topoAny()
    topo.import_graph(path)
    assert topo._network.graph.neighbours == [
        [peer for _, peer in expected_graph.edges(router_id)] for router_id in expected_graph
    ]
    routing_table = topo.calculate_routing_table()
    for source, paths in nx.all_pairs_dijkstra_path(expected_graph):
        assert all(routing_table[source][target] == [(1.0, hops[1:])] for target, hops in paths.items())


@given(generate_multigraph())
def test_single_and_paired_directed_edges_give_the_same_links(write_graphml, case):
    node_names, node_pairs = case
    node_pairs = [sorted(pair) for pair in node_pairs if pair[0] != pair[1]]
    nodes_xml, forward_edges = (
        "".join(map(format_node, node_names)),
        "".join(format_edge(source, target) for source, target in node_pairs),
    )
    reverse_edges = "".join(format_edge(target, source) for source, target in node_pairs)
    expected_neighbours = load_network(write_graphml(nodes_xml + forward_edges)).graph.neighbours
    for edges in (forward_edges, forward_edges + reverse_edges):
        graph_network = load_network(write_graphml(nodes_xml + edges, edges="directed"))
        assert graph_network.graph.neighbours == expected_neighbours
        assert has_note(graph_network, "each converted to one link")


def test_opposite_edges_merge_with_minimum_bandwidth_and_maximum_latency(write_graphml):
    nodes_xml = format_node("a") + format_node("b")
    forward_edges = format_edge("a", "b", link_bw="1Gb/s") + format_edge("a", "b", link_bw="2Gb/s")
    reverse_edges = format_edge("b", "a", link_bw="2Gb/s") + format_edge("b", "a", link_bw="1000Mb/s")
    graph_network = load_network(write_graphml(nodes_xml + forward_edges + reverse_edges, edges="directed"))
    assert graph_network.list_link_attributes() == [(10**9, None), (2 * 10**9, None)]
    assert not has_note(graph_network, "differ")
    asymmetric_edges = format_edge("a", "b", link_bw="2Gb/s", latency="5ns")
    asymmetric_edges += format_edge("b", "a", link_bw="1Gb/s", latency="1ns")
    graph_network = load_network(write_graphml(nodes_xml + asymmetric_edges, edges="directed"))
    assert graph_network.list_link_attributes() == [(10**9, 5000)] and has_note(graph_network, "differ")


@pytest.mark.parametrize("kind", ["int", "long", "double", "string", "vector_float"])
@pytest.mark.parametrize("text", ["2", "2.0", " 2\n", "+2", "2e0"])
def test_endpoint_counts_parse_from_any_key_type(write_graphml, kind, text):
    key_xml = f'<key id="k" for="node" attr.name="Endpoints " attr.type="{kind}"><default>3</default></key>'
    body_xml = format_node("a", k=text) + format_node("b") + format_node("c", k="")
    body_xml += format_edge("a", "b") + format_edge("b", "c")
    assert list(map(len, load_network(write_graphml(body_xml, key_xml)).graph.endpoints)) == [2, 3, 3]


def test_missing_counts_use_the_default_with_a_note(write_graphml):
    path = write_graphml(format_node("a", endpoints="NaN") + format_node("b", endpoints=0) + format_edge("a", "b"))
    assert has_note(load_network(path), "1 of 2 nodes") and load_network(path).graph.endpoints == [[0], []]
    assert load_network(path, endpoints=2).graph.endpoints == [[0, 1], []]


def test_hexadecimal_floats_and_weights(write_graphml):
    key_xml = '<key id="w" for="edge" attr.name="weight" attr.type="float"><default>9</default></key>'
    topo = topoAny()
    body_xml = "".join(map(format_node, "abc"))
    body_xml += format_edge("a", "c", w="0x1.8p+1") + format_edge("a", "b") + format_edge("b", "c")
    topo.import_graph(write_graphml(body_xml, key_xml))
    assert topo.calculate_routing_table()[0][2] == [(1.0, [1, 2])]  # as in SST, the key's default is not applied


def test_yed_labels_and_groups(write_graphml):
    nested_nodes = format_yed_node("n0::n0", "core") + format_yed_node("n0::n1", "edge  1")
    nested_graph = f"<graph>{nested_nodes}{format_edge('n0::n0', 'n0::n1')}</graph>"
    body_xml = format_yed_node("n0", "Rack", nested_graph) + format_yed_node("n1", "wan")
    path = write_graphml(body_xml + format_edge("n1", "n0::n0"))
    graph_network = load_network(path)
    assert graph_network.graph.names == ["core", "edge 1", "wan"]
    assert graph_network.graph.neighbours == [[1, 2], [0], [0]]
    assert [attributes.get("group") for attributes in graph_network.nodes] == ["Rack", "Rack", None]
    assert load_network(path, names_from="id").graph.names == ["n0::n0", "n0::n1", "n1"]
    with pytest.raises(ConfigError, match="ends on the group 'Rack'"):
        load_network(write_graphml(body_xml + format_edge("n1", "n0")))


def test_duplicate_labels_fall_back_to_ids(write_graphml):
    graph_network = load_network(
        write_graphml(format_yed_node("n0", "switch") + format_yed_node("n1", "switch") + format_edge("n0", "n1"))
    )
    assert graph_network.graph.names == ["n0", "n1"] and has_note(graph_network, "duplicated")


def test_names_and_quantities_from_other_attributes(write_graphml):
    path = write_graphml(
        format_node("0", city="Oslo") + format_node("1", city="Rome") + format_edge(0, 1, Speed="2.5e9", delay=3)
    )
    assert has_note(load_network(path, latency_from=""), "'Speed'")
    graph_network = load_network(path, names_from="city", link_bw_from="Speed:b/s", latency_from="delay:ms")
    assert graph_network.graph.names == ["Oslo", "Rome"]
    assert graph_network.list_link_attributes() == [(25 * 10**8, 3 * 10**9)]
    with pytest.raises(ConfigError, match="Did you mean 'Speed'"):
        load_network(path, link_bw_from="Sped:b/s")
    path = write_graphml(format_node("a") + format_node("b") + format_edge("a", "b", latency=3))
    assert load_network(path, latency_from="").has_uniform_links


DISCONNECTED_BODY = "".join([*map(format_node, "xabycz"), *(format_edge(*pair) for pair in ("xy", "ab", "cb", "zz"))])


def test_duplicate_names_get_an_id_suffix(write_graphml):
    nodes_xml = format_node("0", city="Oslo") + format_node("1", city="Rome") + format_node("2", city="Oslo")
    graph_network = load_network(write_graphml(nodes_xml + format_edge(0, 1) + format_edge(1, 2)), names_from="city")
    assert graph_network.graph.names == ["Oslo#0", "Rome", "Oslo#2"] and has_note(graph_network, "share a 'city'")
    with pytest.raises(ConfigError, match="several nodes would be named 'Oslo#2'"):
        load_network(write_graphml(nodes_xml + format_node("3", city="Oslo#2")), names_from="city")


def test_components_are_reported_or_dropped(write_graphml):
    with pytest.raises(ConfigError, match=r"3 components.*'a', 'b', 'c'.*'x', 'y'.*'z'.*keep_largest"):
        topoAny().import_graph(write_graphml(DISCONNECTED_BODY))
    graph_network = load_network(write_graphml(DISCONNECTED_BODY), keep_largest=True)
    assert graph_network.graph.names == ["a", "b", "c"] and graph_network.graph.neighbours == [[1], [0, 2], [1]]
    assert has_note(graph_network, "'x', 'y'")
    topo = topoAny()
    topo.import_graph(nx.Graph([(4, 2), (0, 3), (2, 1)]), keep_largest=True)
    assert sorted(topo.loaded_graph.edges) == [(1, 0), (2, 1)] and topo._network.graph.names == ["1", "2", "4"]


def test_disconnected_graph_is_accepted_only_in_scripts(write_graphml):
    path = write_graphml(
        "".join(format_node(name, endpoints=2) for name in "abcd") + format_edge("a", "b") + format_edge("c", "d")
    )
    assert has_note(load_network(path), "disconnected")
    with pytest.raises(ConfigError, match="--keep-largest"):
        merlinpy.run(path)


def test_encodings_compression_and_namespaces(write_graphml, tmp_path):
    graphml_text = write_graphml(TWO_NODES.replace('"a"', '"é"')).read_text("utf-8")
    content_by_file_name = {
        "wide.xml": graphml_text.encode("utf-16"),
        "marked.xml": graphml_text.encode("utf-8-sig"),
        "latin.xml": f'<?xml version="1.0" encoding="ISO-8859-1"?>{graphml_text}'.encode("latin-1"),
        "packed.graphml.gz": gzip.compress(graphml_text.encode()),
        "prefixed.xml": graphml_text.replace("<", "<g:").replace("<g:/", "</g:").encode(),
        "two.xml": graphml_text.replace("</graphml>", '<graph><node id="z"/></graph></graphml>').encode(),
    }
    for file_name, content in content_by_file_name.items():
        (tmp_path / file_name).write_bytes(content)
        assert load_network(tmp_path / file_name).graph.names == ["é", "b"]


def test_a_doctype_is_not_opened(write_graphml, tmp_path):
    (tmp_path / "broken.dtd").write_text("<!not a DTD")
    path = write_graphml(TWO_NODES, prolog=f'<!DOCTYPE graphml SYSTEM "{tmp_path}/broken.dtd">')
    assert load_network(path).graph.names == ["a", "b"]


@pytest.mark.parametrize(
    ("body", "prolog", "message"),
    [
        ("", "", "no nodes"),
        (TWO_NODES + '\n<node id="a"/>', "", "line 2: the node 'a' is also on line 1"),
        (TWO_NODES + "<node/>", "", "no id"),
        (TWO_NODES + format_edge("a", "c"), "", "target 'c' is not a node"),
        (TWO_NODES + '<edge target="a"/>', "", "no source"),
        (TWO_NODES + "<hyperedge/>", "", "exactly two"),
        (TWO_NODES + "<node", "", "not well-formed"),
        (TWO_NODES, "<html>", "not GraphML"),
        (format_node("a", endpoints="2.5"), "", "'endpoints' of the node 'a'.*(whole|integer)"),
        (format_node("a", endpoints=-1), "", "out of range"),
        (format_node("a", endpoints="1e12"), "", "out of range"),
        (TWO_NODES + format_edge("a", "b", link_bw=100), "", "from 'a' to 'b'.*link_bw:UNIT"),
        (TWO_NODES + format_edge("a", "b", link_bw="0Gb/s"), "", "usable bandwidth"),
        (TWO_NODES + format_edge("a", "b", latency="-1ns"), "", "not a time"),
        (TWO_NODES, '<!DOCTYPE graphml [<!ENTITY e "text">]>', "entity 'e'"),
        (format_node("a", endpoints="&e;"), '<!DOCTYPE graphml SYSTEM "absent.dtd">', "entity 'e'"),
        (TWO_NODES, '<!DOCTYPE graphml [<!ATTLIST edge directed CDATA "true">]>', "default 'directed'"),
        pytest.param("<a>" * 300, "", "nested deeper", id="deep"),
    ],
)
def test_invalid_file_error_names_the_cause(write_graphml, body, prolog, message):
    with pytest.raises(ConfigError, match=message) as error:
        load_network(write_graphml(body, prolog=prolog))
    assert "case.graphml" in str(error.value)


@pytest.mark.parametrize("limit", ["MAX_NODES", "MAX_EDGES", "MAX_BYTES", "MAX_VALUES"])
def test_input_size_limits_are_enforced(write_graphml, monkeypatch, limit):
    monkeypatch.setattr(graphml, limit, 1)
    with pytest.raises(ConfigError, match="limit"):
        load_network(write_graphml(TWO_NODES + format_edge("a", "b"), '<key id="k"><default>1</default></key>'))


@pytest.mark.parametrize(
    "values",
    [
        {"bandwidth": "10Gb/s", "delay": "3ms"},
        {"Bandwidth (Gbps)": 10, "delay_ms": 3},
        {"capacity": "10Gb/s", "link_latency": "3ms"},
        {"link_bw": "10Gb/s", "bandwidth": 7, "latency": "3ms", "delay": 7},
    ],
)
def test_link_attribute_aliases_are_applied(write_graphml, values):
    path = write_graphml(format_node("a") + format_node("b") + format_edge("a", "b", **values))
    assert load_network(path).list_link_attributes() == [(10**10, 3 * 10**9)]


def test_sst_compatible_script_ignores_attribute_aliases(write_graphml):
    nodes_xml = format_node("a", endpoints=1) + format_node("b", endpoints=1)
    path = write_graphml(nodes_xml + format_edge("a", "b", bandwidth="10Gb/s"))
    assert load_network(path).has_uniform_links and not load_network(path, keep_largest=False).has_uniform_links


KEY = '<key id="{}" for="{}" attr.name="{}" attr.type="{}">{}</key>'.format


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        (TWO_NODES + format_edge("a", "b", delay=3), "", "--latency-from delay:UNIT"),
        (TWO_NODES + format_edge("a", "b", link_bw="1Gb/s", LinkBW="2Gb/s"), "", "'link_bw' is '1Gb/s' and 'LinkBW'"),
        (format_node("a", num_endpoints=4), "", "Rename it to 'endpoints'"),
        (format_node("a", link_bw="1Gb/s"), "", "rename it to 'host_link_bw'"),
        (format_node("a", forwards="seldom"), "", "'forwards' of the node 'a'"),
        (format_node("a", host_link_bw=10), "", "'host_link_bw' of the node 'a'"),
        ('<node id="a"><data key="endpoints">1</data><data key="endpoints">2</data></node>', "", "different values"),
        (TWO_NODES, KEY("k", "edge", "link_bw", "string", "") + KEY("k", "edge", "colour", "string", ""), "key id 'k'"),
        (TWO_NODES, "".join(KEY(n, "node", "endpoints", "int", f"<default>{n}</default>") for n in "12"), "1 and 2"),
    ],
)
def test_unsupported_attributes_are_rejected(write_graphml, body, keys, message):
    with pytest.raises(ConfigError, match=message):
        load_network(write_graphml(body, keys))


def test_a_key_declared_once_per_number_type_is_read(write_graphml):
    """`graphs.save` in version 0.2.0 declared a key once per numeric type."""
    keys_xml = KEY("weight", "edge", "weight", "double", "") + KEY("weight", "edge", "weight", "long", "")
    body_xml = "".join(map(format_node, "abc")) + format_edge("a", "b", weight=2.5) + format_edge("b", "c", weight=1)
    assert [attributes["weight"] for *_, attributes in load_network(write_graphml(body_xml, keys_xml)).links] == [
        2.5,
        1,
    ]


@pytest.mark.parametrize("node_type", [str, int])
def test_key_defaults_and_graph_attributes_round_trip(tmp_path, node_type):
    keys = KEY("e", "node", "endpoints", "int", "<default>4</default>") + KEY("l", "graph", "latency", "string", "")
    keys += KEY("b", "edge", "link_bw", "string", "<default>1Gb/s</default>")
    body = '<data key="l">5ns</data>' + format_node(0) + format_node(1) + format_edge(0, 1)
    path = tmp_path / "graph.graphml"
    path.write_text(f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{keys}<graph>{body}</graph></graphml>')
    graph = nx.read_graphml(path, node_type)
    graphs.save(graph, tmp_path / "saved.graphml")
    for graph_source in (path, graph, tmp_path / "saved.graphml"):
        imported_network = load_network(graph_source)
        assert (len(imported_network.graph.router_by_address), imported_network.list_link_attributes()) == (
            8,
            [(10**9, 5000)],
        )


def test_mixed_types_and_lists_are_saved_for_networkx(tmp_path):
    graph = nx.cycle_graph(3)
    nx.set_edge_attributes(graph, {(0, 1): 1, (1, 2): 2.5, (0, 2): np.float32(2.5)}, "weight")
    nx.set_node_attributes(graph, {0: "heavy", 1: 2, 2: None}, "weight")
    graph.nodes[0]["pos"] = [1.0, np.int64(2)]
    graphs.save(graph, tmp_path / "graph.graphml")
    saved_graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert sorted(weight for *_, weight in saved_graph.edges(data="weight")) == [1, 2.5, 2.5]
    assert list(saved_graph.nodes.values()) == [{"weight": "heavy", "pos": "[1.0, 2]"}, {"weight": "2"}, {}]
    assert graph.nodes[2] == {"weight": None}


@pytest.mark.parametrize("value", [object(), "\0", [{1}]])
def test_unserializable_attribute_error_includes_its_name(tmp_path, value):
    with pytest.raises(ConfigError, match="edge attribute 'owner'"):
        graphs.save(nx.Graph([(0, 1, {"owner": value})]), tmp_path / "graph.graphml")


def test_default_run_does_not_import_networkx(write_graphml):
    path = write_graphml(format_node("a") + format_node("b") + format_edge("a", "b", weight="heavy"))
    program_text = f"import sys, merlinpy; merlinpy.run({str(path)!r}, load=0.01); sys.exit('networkx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program_text], capture_output=True).returncode == 0


@pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason="the public samples are not part of the project")
@pytest.mark.parametrize(
    ("name", "router_count", "link_count", "component_count"),
    [
        ("gephi-got-network.graphml", 107, 352, 1),
        ("graphtool-search_example.xml", 10, 17, 1),
        ("igraph-blackadder-topology.graphml", 3, 2, 1),
        ("rome-grafo1853.13.graphml", 13, 15, 1),
        ("yed-small_internet.graphml", 15, 18, 1),
        ("yfiles-multigraph.graphml", 2, 2, 1),
        ("zoo-Abilene.graphml", 11, 14, 1),
        ("zoo-Airtel.graphml", 16, 37, 1),
        ("zoo-Geant2012.graphml", 40, 61, 1),
        ("zoo-Interoute.graphml", 110, 156, 1),
        ("zoo-JanetExternal.graphml", 10, 9, 2),
        ("zoo-Ntt.graphml", 32, 216, 16),
    ],
)
def test_public_files_run(name, router_count, link_count, component_count):
    assert len(graphs.describe(SAMPLE_DIRECTORY / name).pieces) == component_count
    results = merlinpy.run(SAMPLE_DIRECTORY / name, keep_largest=component_count > 1, load=0.02)
    assert (results.network.routers, results.network.links) == (router_count, link_count)
    assert results.loads[0].accepted == pytest.approx(0.02, rel=0.1)
