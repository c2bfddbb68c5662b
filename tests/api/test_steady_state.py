"""The warm-up and collection times that merlinpy chooses for bare graphs and platforms."""

import networkx as nx
import pytest
from networks import make_load, make_system, make_topo
from platforms import make_cluster, write_platform

import merlinpy
from merlinpy.compiled import get_uncompiled_reason

needs_compiled_engine = pytest.mark.skipif(bool(get_uncompiled_reason()), reason="too many packets to interpret")


@pytest.fixture
def run_graph(tmp_path):
    def write_and_run(graph, **options):
        nx.write_graphml(nx.convert_node_labels_to_integers(graph), tmp_path / "graph.graphml")
        return merlinpy.run(tmp_path / "graph.graphml", **options)

    return write_and_run


@needs_compiled_engine
def test_tcp_on_long_links_is_measured_after_slow_start(run_graph):
    (load_result,) = run_graph(nx.cycle_graph(4), fabric="tcp", traffic="shift", link_latency="10us", load=0.1).loads
    assert load_result.accepted == pytest.approx(0.1, rel=0.02) and load_result.steady and not load_result.saturated


@pytest.mark.parametrize("arrivals", ["fixed", pytest.param("poisson", marks=needs_compiled_engine)])
def test_low_loads_reach_minimum_packet_count(run_graph, arrivals):
    offered_loads = [0.0001, 0.0007, 0.0015]
    load_results = run_graph(nx.cycle_graph(16), load=offered_loads, arrivals=arrivals).loads
    assert [load_result.accepted for load_result in load_results] == pytest.approx(
        offered_loads, rel=0.001 if arrivals == "fixed" else 0.04
    )
    assert all(1000 <= load_result.packets < 12_000 and not load_result.saturated for load_result in load_results)


def test_low_load_on_a_platform(tmp_path):
    (load_result,) = merlinpy.run(write_platform(tmp_path, make_cluster(4)), load=0.0003).loads
    assert load_result.accepted == pytest.approx(0.0003, rel=0.01) and load_result.packets >= 1000


def test_sparse_matrix_reaches_minimum_packet_count_and_prints_once(run_graph, tmp_path, capsys):
    (path := tmp_path / "matrix.csv").write_text("src,dst,demand\n0,3,1\n")
    results = run_graph(nx.cycle_graph(8), matrix=path)
    assert results.loads[0].packets >= 1000
    assert "--collect-time 320us" in results.notes[0]
    assert capsys.readouterr().out.count("Simulation is complete") == 1


@needs_compiled_engine
def test_large_buffers_are_full_before_a_saturated_load_is_measured(run_graph):
    """Sources 0 and 1 send half of their packets over a link of 40 Gb/s, which then blocks the other half."""
    graph = nx.Graph([(0, 1, {"link_bw": "40Gb/s"})])
    options = {"endpoints": 2, "load": 0.6, "buffer_size": "128KiB"}
    (load_result,) = run_graph(graph, **options).loads
    (reference_load,) = run_graph(graph, **options, warmup_time="1ms", collect_time="200us").loads
    (transient_load,) = run_graph(graph, **options, warmup_time="5us", collect_time="5us").loads
    assert load_result.steady and load_result.accepted == pytest.approx(reference_load.accepted, rel=0.03)
    assert not transient_load.steady and transient_load.accepted > 1.2 * reference_load.accepted


@needs_compiled_engine
def test_credit_limited_long_link_is_averaged_over_its_bursts(run_graph):
    (load_result,) = run_graph(nx.path_graph(2), link_latency="100us", buffer_size="16KiB").loads
    assert load_result.saturated and load_result.accepted == pytest.approx(16 * 1024 * 8 / 200e-6 / 100e9, rel=0.05)


def test_explicit_times_are_preserved(run_graph):
    load_results = run_graph(nx.cycle_graph(4), load="0.001,0.1", warmup_time="1us", collect_time="5us,2us").loads
    assert [load_result.end_ps - load_result.start_ps for load_result in load_results] == [5_000_000, 2_000_000]


def test_list_of_times_must_match_the_loads():
    topo = make_topo()
    with pytest.raises(merlinpy.ConfigError, match="collect_time has 2 entries, and offered_load has 1"):
        make_system(topo, make_load(topo, collect_time=["1us", "2us"])).run()


def test_slowest_sources_use_the_bottleneck_link(run_graph):
    """Leaf i sends to leaf i + 1, so each link of the star carries two sources."""
    graph = nx.star_graph(8)
    graph.edges[0, 2]["link_bw"] = "10Gb/s"
    graph.edges[0, 6]["latency"] = "900ns"
    results = run_graph(graph, shift=1, warmup_time="4us", collect_time="8us")
    slowest_sources = results.loads[0].slowest_sources
    assert [{source.endpoint for source in slowest_sources[i : i + 2]} for i in (0, 2)] == [{1, 2}, {5, 6}]
    assert [source.accepted for source in slowest_sources] == pytest.approx([0.1, 0.1, 0.2, 0.2, 0.2], rel=0.05)
    assert slowest_sources[3].mean_latency_ns > 900 > slowest_sources[4].mean_latency_ns
    assert f"Slowest sources: endpoint {slowest_sources[0].endpoint}, 0." in repr(results)


TCP_HOT_SPOT = {"fabric": "tcp", "hot_share": 1.0, "load": 0.26, "buffer_size": "4KiB"}


@needs_compiled_engine
def test_collection_window_exceeds_retransmission_timeout(run_graph, monkeypatch):
    """In 320 us, one of four senders delivers nothing. The hot spot's link limits each sender to a load of 0.25."""
    monkeypatch.setattr("merlinpy.api.presets.steady_state._MAX_ATTEMPTS", 4)
    (load_result,) = run_graph(nx.star_graph(4), **TCP_HOT_SPOT).loads
    assert all(source.packets for source in load_result.slowest_sources) and 0.21 < load_result.accepted <= 0.25


@needs_compiled_engine
def test_timeout_after_a_loss_before_the_window_is_diagnosed(run_graph):
    results = run_graph(nx.star_graph(4), **TCP_HOT_SPOT, warmup_time="320us", collect_time="100us")
    assert [advice.parameter for advice in results.diagnosis[0].advice] == ["capacity"]
