"""Bounds on imports, set-up work and memory. No test measures time."""

import copy
import dataclasses
import gc
import json
import pickle
import subprocess
import sys
import tracemalloc
from itertools import permutations, product, takewhile
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

import merlinpy as m
from merlinpy.cli import _parse_simple_run
from merlinpy.engine.io.table import to_json_value
from merlinpy.engine.params import ParamsFactory
from merlinpy.engine.request import PATH_END
from merlinpy.network.nics.params import LinkControlParams
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.path_registry import compute_max_hops
from merlinpy.network.routing.paths import StoredPaths
from merlinpy.network.routing.shortest import AllShortestPaths, FirstShortestPaths
from merlinpy.report.results.model import Distribution, Latency, LoadPoint, Window

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "cases" / "any_ugal.py"


def test_script_run_imports_no_unused_modules(tmp_path):
    program_text = "import sys; from merlinpy.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", program_text, "run", SCRIPT, "--stop-at", "1ns", "--json", tmp_path / "out.json"]
    loaded_modules = set(
        subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1].split()
    )
    assert json.loads((tmp_path / "out.json").read_text())["simulated_time_ps"] == 1000
    libraries = {"click", "numpy", "scipy", "networkx", "yaml", "rich", "mpi4py", "tomllib", "subprocess", "hashlib"}
    libraries |= {"traceback"}
    internal_modules = {"frontends.sweeps", "report.run", "api.presets.bare_graph", "engine.io.delimited"}
    internal_modules |= {"platforms", "applications", "network.ethernet", "cost", "ember"}
    assert not loaded_modules & (libraries | {f"merlinpy.{name}" for name in internal_modules})


@pytest.mark.parametrize(
    "command_line",
    ["", "run", "run --help", "info x", "run a.py b c", "run a.py --json", "run a.py --load 1", "run a.py -- --json"],
)
def test_other_command_lines_fall_back_to_click(command_line):
    assert _parse_simple_run(command_line.split()) is None


def make_router_graph(graph, edge_routers=()):
    """Build a `RouterGraph` with adjacent parallel links and one endpoint on each of `edge_routers`."""
    neighbours = [[peer for peer, edges in graph.adj[router].items() for _ in edges] for router in graph]
    return RouterGraph(
        list(map(str, graph)), neighbours, [[edge_routers.index(r)] if r in edge_routers else [] for r in graph]
    )


@st.composite
def generate_multigraph(draw):
    """Generate a multigraph that may be disconnected and may have self-loops."""
    router_strategy = st.integers(0, draw(st.integers(1, 12)))
    graph = nx.empty_graph(13, nx.MultiGraph)
    graph.add_edges_from(draw(st.lists(st.tuples(router_strategy, router_strategy), max_size=30)))
    return graph


def get_steps(paths, source, destination):
    paths.select_path(source, destination, 0)
    return list(takewhile(lambda step: step != PATH_END, list(paths.selected.steps)[paths.selected.start :]))


@given(generate_multigraph())
def test_implicit_paths_equal_stored_paths(graph):
    router_graph = make_router_graph(graph)
    implicit_paths, stored_paths = FirstShortestPaths(router_graph), StoredPaths(router_graph)
    for pair in product(graph, repeat=2):
        assert implicit_paths.list_paths(*pair) == stored_paths.list_paths(*pair)
        assert implicit_paths.count_paths(*pair) == stored_paths.count_paths(*pair)
        if stored_paths.count_paths(*pair):
            assert get_steps(implicit_paths, *pair) == get_steps(stored_paths, *pair)
            assert implicit_paths.get_length(*pair, 0) == stored_paths.get_length(*pair, 0)


@given(generate_multigraph())
@example(nx.MultiGraph(nx.cycle_graph(32)))  # the depth exceeds the packed representation
def test_all_shortest_paths_are_those_of_networkx(graph):
    paths = AllShortestPaths(make_router_graph(graph))
    for pair in permutations(graph, 2):
        expected_paths = [path[1:] for path in nx.all_shortest_paths(graph, *pair)] if nx.has_path(graph, *pair) else []
        assert sorted(hops for _, hops in paths.list_paths(*pair)) == sorted(expected_paths)


@given(generate_multigraph(), st.sets(st.integers(0, 12)), st.booleans())
@example(nx.MultiGraph(nx.random_labeled_tree(150, seed=1)), set(range(5, 140)), True)  # the roots exceed one batch
def test_max_hops_of_implicit_paths_equals_that_of_stored_paths(graph, hosts, is_nonminimal):
    router_graph = make_router_graph(graph, sorted(hosts))
    stored_paths = StoredPaths(router_graph, lambda _: None)
    assert compute_max_hops(AllShortestPaths(router_graph), is_nonminimal) == compute_max_hops(
        stored_paths, is_nonminimal
    )


@given(generate_multigraph(), st.randoms(use_true_random=False), st.booleans())
def test_weighted_paths_break_ties_as_networkx_does(tmp_path, graph, rng, is_from_file):
    graph.add_edges_from(nx.path_graph(13).edges)
    for *_, attributes in graph.edges(data=True):
        attributes["weight"] = rng.choice([0.0, 0.1, 0.2, 0.3, 1.0, 1.0, 2.0])
    nx.write_graphml(graph, tmp_path / "graph.graphml")
    topo = make_topo(tmp_path / "graph.graphml" if is_from_file else graph)
    table = topo.calculate_routing_table()
    for source, paths in nx.all_pairs_dijkstra_path(topo.loaded_graph):
        assert table[source] == {peer: [(1.0, path[1:])] for peer, path in paths.items()}


@pytest.mark.parametrize(("side", "count"), [(7, 924), (8, 3432)])  # 3432 exceeds the packed 16-bit representation
def test_paths_across_a_grid_are_counted(side, count):
    grid = nx.MultiGraph(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)))
    paths = AllShortestPaths(make_router_graph(grid)).list_paths(0, side * side - 1)
    assert len({tuple(hops) for _, hops in paths}) == count


@pytest.mark.parametrize("algorithm", ["weighted", "UGAL", "UGAL_L"])
def test_implicit_and_stored_paths_give_equal_results(algorithm, monkeypatch):
    def run_system(table):
        monkeypatch.setattr("merlinpy.api.script.topo_any.make_single_path_table", table)
        system = make_uniform_system(nx.random_regular_graph(3, 16, seed=1), 0.7, "200ns")
        system.topology.source_routing_algo = algorithm
        return system.run()

    results = run_system(FirstShortestPaths)
    assert results.packets.delivered > 500
    assert results == run_system(StoredPaths)


def make_uniform_system(graph, load, window):
    topo = make_topo(graph, 2)
    nic = configure_nic(m.SourceRoutingNIC(topo, topo.calculate_routing_table()))
    job_id = make_load(topo, offered_load=load, warmup_time=window, collect_time=window, network_interface=nic)
    return make_system(topo, job_id)


def measure_peak_bytes(make_test_system, *arguments, stop_at=None):
    gc.collect()
    tracemalloc.start()
    try:
        make_test_system(*arguments).run(stop_at)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("load", [0.1, 1.0])
def test_memory_is_constant_over_a_long_run(load):
    graph = nx.cycle_graph(8)
    measure_peak_bytes(make_uniform_system, graph, load, "1ns")  # warm the caches
    short_run_peak_bytes, long_run_peak_bytes = (
        measure_peak_bytes(make_uniform_system, graph, load, duration) for duration in ("2us", "20us")
    )
    assert long_run_peak_bytes < 1.2 * short_run_peak_bytes


def make_partial_uniform_system(size):
    topo = make_topo(nx.cycle_graph(4), size // 4)
    return make_system(topo, make_load(topo, pattern=m.UniformTarget(max=size // 2)))


def make_all_to_all_system(size):
    topo = make_topo(nx.cycle_graph(4), size // 4)
    return make_system(topo, m.TestJob(0, size, network_interface=configure_nic(m.LinkControl())))


@pytest.mark.parametrize("make_test_system", [make_partial_uniform_system, make_all_to_all_system])
def test_set_up_memory_is_linear_in_the_endpoint_count(make_test_system):
    measure_peak_bytes(make_test_system, 8, stop_at="1ps")
    small_peak_bytes, large_peak_bytes = (
        measure_peak_bytes(make_test_system, endpoint_count, stop_at="1ps") for endpoint_count in (64, 256)
    )
    assert large_peak_bytes < 4.2 * small_peak_bytes


def test_earlier_runs_are_freed():
    program_text = (
        "import gc, sys, merlinpy; from merlinpy.engine.context import RunContext\n"
        "for _ in range(10): merlinpy.run(sys.argv[1], stop_at='1ps')\n"
        "print(gc.get_freeze_count(), sum(type(x) is RunContext for x in gc.get_objects()))"
    )
    output = subprocess.run(
        [sys.executable, "-c", program_text, SCRIPT], check=True, capture_output=True, text=True
    ).stdout
    frozen_count, context_count = map(int, output.split()[-2:])
    assert frozen_count == 0 and context_count <= 4


def test_records_compare_and_print_as_dataclasses_do():
    window = Window(1, 2, [0.5])
    assert window == Window(1, 2, [0.5]) and window != Window(1, 2, [0.25]) and window != (1, 2, [0.5])
    assert repr(window) == "Window(start_ps=1, end_ps=2)"
    assert pickle.loads(pickle.dumps(window)) == window


def test_records_support_the_functions_of_dataclasses():
    load, other_load = (LoadPoint(0, 0.5, 0.4, False, 9, Latency(1, 2, 3, 4), end_ps=7) for _ in range(2))
    assert load.distribution == Distribution([], []) and load.distribution is not other_load.distribution
    assert dataclasses.asdict(load)["latency_ns"] == {"mean": 1, "p50": 2, "p99": 3, "max": 4}
    assert dataclasses.astuple(dataclasses.replace(load, start_ps=5))[6:8] == (5, 7)
    assert copy.replace(load, job=1).job == 1
    assert [(column.type, column.repr) for column in dataclasses.fields(Window)][1:] == [
        (int, True),
        (list[float], False),
    ]
    subclass = dataclasses.make_dataclass("NamedWindow", [("name", str)], bases=(Window,))
    assert to_json_value(subclass(1, 2, [], "a")) == {"start_ps": 1, "end_ps": 2, "utilization": [], "name": "a"}
    with pytest.raises(TypeError, match=r"Window.__init__.*'utilization'"):
        Window(1, 2)


def test_components_get_independent_parameter_objects():
    factory = ParamsFactory(LinkControlParams, {"link_bw": 5})
    first_params, second_params, third_params = (factory.create_instance({"job_id": job_id}) for job_id in (1, "2", 3))
    first_params.link_bw = second_params.link_bw = 7
    assert (first_params.job_id, second_params.job_id, third_params.job_id, third_params.link_bw) == (1, 2, 3, 5)
    assert factory.create_instance({"job_id": 4}).link_bw == 5
    assert factory.create_instance({"job_id": None}).job_id == -1
    with pytest.raises(m.ConfigError, match="job_id: 'x' is not a"):
        factory.create_instance({"job_id": "x"})
