"""Per-link bandwidth and latency, the defaults of a bare run, and `merlinpy topo`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import merlinpy
from merlinpy import ConfigError, graphs

GRAPH_DIRECTORY = Path(__file__).parents[2] / "graphs"


@pytest.fixture
def write_path_graph(tmp_path):
    """Return a function that writes a path graph with one edge per dict and endpoints only on the end routers."""

    def save_graph(*edges, endpoints=1):
        graph = nx.path_graph(len(edges) + 1)
        nx.set_edge_attributes(graph, dict(zip(graph.edges, edges, strict=True)))
        nx.set_node_attributes(
            graph, {router: endpoints * (router in (0, len(edges))) for router in graph}, "endpoints"
        )
        graphs.save(graph, tmp_path / "line.graphml")
        return tmp_path / "line.graphml"

    return save_graph


def measure_load(path, **options):
    return merlinpy.run(path, traffic="shift", **options).loads[0]


@settings(max_examples=8)
@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=3))
def test_link_latencies_are_additive(write_path_graph, delays):
    base_latency = measure_load(write_path_graph(*[{}] * len(delays)), load=0.02).latency_ns.mean
    load_result = measure_load(write_path_graph(*({"latency": f"{delay_ns}ns"} for delay_ns in delays)), load=0.02)
    # Each router's crossbar ticks every 1.28 ns.
    assert load_result.latency_ns.mean - base_latency == pytest.approx(
        sum(delays) - 20 * len(delays), abs=1.3 * len(delays)
    )
    assert load_result.accepted == pytest.approx(0.02, rel=0.06) and not load_result.saturated


@pytest.mark.parametrize("gbps", [0.1, 10, 40])
def test_slowest_link_limits_throughput(write_path_graph, gbps):
    load_result = measure_load(write_path_graph({}, {"link_bw": f"{gbps}Gb/s"}, {"link_bw": "1.6Tb/s"}), load=0.8)
    assert load_result.saturated and load_result.accepted == pytest.approx(gbps / 100, rel=0.02)


def test_fast_link_carries_several_endpoints(write_path_graph):
    load_result = measure_load(write_path_graph({"link_bw": "400Gb/s"}, endpoints=4), load=0.9)
    assert load_result.accepted == pytest.approx(0.9, rel=0.01) and not load_result.saturated


@pytest.mark.parametrize("routing", ["source", "ecmp"])
@pytest.mark.parametrize("fabric", ["ethernet", "pfc", "dcqcn", "tcp"])
def test_ethernet_fabric_stores_and_forwards_on_graph_links(write_path_graph, fabric, routing):
    load_result = measure_load(
        write_path_graph({"link_bw": "50Gb/s", "latency": "1us"}), fabric=fabric, routing=routing, load=0.05
    )
    assert load_result.accepted == pytest.approx(0.05, rel=0.02)
    packet_bytes = 256 + 62 * (fabric == "dcqcn")
    assert load_result.latency_ns.mean == pytest.approx(2 * (10 + 40) + 0.32 * packet_bytes + 1000, abs=0.1)


@pytest.mark.parametrize(
    ("fabric", "drops", "pauses", "marks"),
    [("ethernet", True, False, False), ("pfc", False, True, False), ("dcqcn", False, True, True)],
)
def test_overload_causes_drops_pauses_or_marks_by_fabric(write_path_graph, fabric, drops, pauses, marks):
    options = {"load": 0.9, "buffer_size": "4KiB", "warmup_time": "1us", "collect_time": "10us"}
    packet_counts = merlinpy.run(
        write_path_graph({"link_bw": "10Gb/s"}), fabric=fabric, traffic="shift", **options
    ).packets
    assert (bool(packet_counts.dropped), bool(packet_counts.pause_frames), bool(packet_counts.marked)) == (
        drops,
        pauses,
        marks,
    )


def test_ethernet_buffer_smaller_than_packet_is_rejected(write_path_graph):
    with pytest.raises(ConfigError, match="--buffer-size must hold a packet"):
        measure_load(write_path_graph({}), fabric="tcp", buffer_size="100B")


def test_buffers_and_warm_up_cover_a_long_link(write_path_graph):
    path = write_path_graph({"latency": "50us"})
    load_result = measure_load(path, load=0.98)
    assert load_result.accepted == pytest.approx(0.98, rel=0.01) and not load_result.saturated
    assert measure_load(path, load=0.98, buffer_size="16KiB", collect_time="200us").accepted < 0.05


def test_link_options_set_bandwidths_and_latencies(write_path_graph):
    path = write_path_graph({}, endpoints=2)
    assert measure_load(path, load=1, link_bw="10Gb/s").accepted == pytest.approx(0.5, rel=0.02)
    assert measure_load(path, load=1, link_bw="10Gb/s", host_link_bw="50Gb/s").accepted == pytest.approx(0.1, rel=0.02)
    assert measure_load(path, load=0.9, link_bw="200Gb/s", host_link_bw="100Gb/s").accepted == pytest.approx(
        0.9, rel=0.02
    )
    increased_latency = measure_load(path, link_latency="120ns", host_link_latency="60ns").latency_ns.mean
    assert increased_latency - measure_load(path).latency_ns.mean == pytest.approx(200, abs=3)


def test_default_buffers_support_large_packets(write_path_graph):
    assert measure_load(write_path_graph({}), load=0.5, message_size="32KiB").accepted == pytest.approx(0.5, rel=0.01)


def test_load_after_saturated_load_is_unaffected(write_path_graph):
    path = write_path_graph({"link_bw": "5Gb/s"})
    first_load, _, repeated_load = merlinpy.run(path, load=[0.02, 0.9, 0.02]).loads
    assert (
        repeated_load.latency_ns.mean == pytest.approx(first_load.latency_ns.mean, rel=0.02)
        and not repeated_load.saturated
    )


def test_very_slow_link_keeps_run_time_bounded(write_path_graph):
    results = merlinpy.run(write_path_graph({"link_bw": "1Mb/s"}, endpoints=20), traffic="shift", load=0.9)
    assert results.loads[0].saturated and results.packets.sent < 10_000
    assert results.loads[0].accepted == pytest.approx(1e6 / 100e9 / 20, rel=0.02)


def test_single_router_graph_runs(tmp_path):
    graphs.save(graphs.torus([1], endpoints=3), tmp_path / "one.graphml")
    assert merlinpy.run(tmp_path / "one.graphml").loads[0].accepted == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("path", sorted(GRAPH_DIRECTORY.glob("*.graphml")), ids=lambda path: path.stem)
def test_bundled_graphs_run_with_their_tables(path):
    for table_path in [None, *GRAPH_DIRECTORY.glob(f"{path.stem}.*.csv")]:
        load_result = merlinpy.run(path, table=table_path, load=0.02, collect_time="5us").loads[0]
        assert load_result.accepted == pytest.approx(0.02, rel=0.2) and not load_result.saturated


def test_run_over_packet_limit_is_rejected(write_path_graph):
    with pytest.raises(ConfigError, match="--host-link-bw"):
        merlinpy.run(write_path_graph({"latency": "20s"}))


def test_graph_without_endpoints_is_rejected(write_path_graph):
    with pytest.raises(ConfigError, match="0 endpoint"):
        merlinpy.run(write_path_graph({}, endpoints=0))


def test_description_reports_size_distances_and_components():
    graph = nx.MultiGraph([("a", "b"), ("a", "b"), ("b", "c"), ("c", "c")])
    nx.set_node_attributes(graph, {"a": 2, "b": 0, "c": 1}, "endpoints")
    graph.edges["b", "c", 0]["link_bw"] = "25Gb/s"
    description = graphs.describe(graph)
    assert (description.routers, description.cables, description.endpoints, description.diameter) == (3, 3, 3, 2)
    assert description.mean_hops == pytest.approx(4 / 3) and description.degrees == {1: 1, 2: 1, 3: 1}
    assert "25 Gb/s (1)" in str(description)
    graph.add_node("d")
    assert graphs.describe(graph).pieces == [["a", "b", "c"], ["d"]]


def test_draw_escapes_node_names(tmp_path):
    graphs.draw(nx.path_graph(["$\\broken$", "<b>&", "-->"]), tmp_path / "a.svg")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    positions = graphs.draw(graphs.fattree(4)).axes[0].collections[1].get_offsets()
    assert list(positions[:, 1]) == [0] * 8 + [1] * 8 + [2] * 4
    for name, layout, message in (("a.txt", None, r"\.svg"), ("a.png", "sprung", "spring"), ("a.png", "file", "x and")):
        with pytest.raises(ConfigError, match=message):
            graphs.draw(nx.path_graph(2), tmp_path / name, layout)


def test_topo_command_generates_and_describes_graphs(run_command, tmp_path):
    shape_options = ("--routers-per-group", 2, "--global-links", 1)
    generate_process = run_command(
        "topo", "dragonfly", *shape_options, "--global-latency", "1us", "--table", "t.csv", "-o", "d.graphml"
    )
    assert generate_process.returncode == 0 and "6 routers" in generate_process.stderr
    assert (tmp_path / "t.csv").read_text().count("\n") == 2 + 6 * 5
    assert run_command("topo", "describe", "d.graphml", "--json", "d.json").returncode == 0
    assert json.loads((tmp_path / "d.json").read_text())["latency_ps"] == {"1000000": 3}
    assert len(nx.parse_graphml(run_command("topo", "torus", "--shape", "3x4").stdout)) == 12
    original_text = (tmp_path / "d.graphml").read_text()
    rejected_process = run_command("topo", "slimfly", "--q", 6, "-o", "d.graphml")
    assert rejected_process.returncode == 2 and "prime power" in rejected_process.stderr
    assert (tmp_path / "d.graphml").read_text() == original_text
