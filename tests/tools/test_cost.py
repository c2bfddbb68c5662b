"""The cost model: from parameters against closed formulas, and on networks against simulation."""

import json
import math

import networkx as nx
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_router

from merlinpy import ConfigError, LinkControl, graphs, topoTorus
from merlinpy.cli.cost import cost as command
from merlinpy.cost import CostModel
from merlinpy.traffic.collectives.algorithms import ALGORITHMS
from merlinpy.traffic.collectives.cost import queueing_model
from merlinpy.traffic.collectives.cost.ranking import find_fastest, rank_algorithms

CLUSTER = {"group_size": 8, "alpha": "1us", "beta": 1e-11, "inter_alpha": "5us", "inter_beta": 1e-10, "gamma": 1e-11}
REFERENCE_TIMES = {
    "ring": (630.207, 836.719, 207_349),
    "tree": (61.26, 1_320, 1_260_060),
    "halving_doubling": (60.2067, 266.719, 206_779),
    "recursive_doubling": (30.66, 690, 660_030),
    "double_binary_tree": (121.26, 600, 219_265),
    "parameter_server": (23.44, 13_450, 13_440_000),
    "hierarchical": (76.2738, 349.75, 273_826),
    "torus": (84.0492, 133.219, 49_302.8),
}
SIZES = ("1kB", "1MB", "1GB")


def approx_microseconds(cost):
    return pytest.approx(cost.time_s * 1e6, rel=5e-6)


def test_costs_match_reference_values():
    rankings = [CostModel(**CLUSTER).rank("allreduce", size, 64, REFERENCE_TIMES) for size in SIZES]
    for algorithm, times_s in REFERENCE_TIMES.items():
        assert list(times_s) == [approx_microseconds(ranking[algorithm]) for ranking in rankings]
    assert [ranking["double_binary_tree"].options["segments"] for ranking in rankings] == [1, 7, 229]
    assert [ranking.best.algorithm for ranking in rankings] == ["parameter_server", "torus", "torus"]
    shared_uplink_costs = [CostModel(**CLUSTER, uplinks=1).price("allreduce", "torus", size, 64) for size in SIZES]
    assert list(map(approx_microseconds, shared_uplink_costs)) == [84.2023, 286.344, 202_428]
    sigma_ranking = CostModel(**CLUSTER, sigma="1us").rank("allreduce", "1kB", 64, REFERENCE_TIMES)
    assert (approx_microseconds(sigma_ranking["parameter_server"]), sigma_ranking.best.algorithm) == (
        149.44,
        "recursive_doubling",
    )
    algorithms = ["halving_doubling", "recursive_doubling"]
    assert [
        CostModel(**CLUSTER).rank("allreduce", size_bytes, 64, algorithms).best.algorithm
        for size_bytes in (66_185, 66_183)
    ] == algorithms


@pytest.mark.parametrize(
    ("algorithm", "parameters", "options", "seconds"),
    [
        ("ring", {"overlap": 0.3}, {}, 7.508),
        ("hierarchical", {}, {}, 4.125),
        ("hierarchical_star", {}, {}, 6.125),
        ("torus", {}, {}, 2.666),
        ("torus", {"uplinks": 1}, {}, 3.322),
        ("mesh", {}, {"columns": 8}, 3.453),
    ],
)
def test_costs_with_groups_of_eight_ranks(algorithm, parameters, options, seconds):
    model = CostModel(group_size=8, alpha=0.1, beta=5e-8, inter_beta=5e-7, gamma=5e-7, **parameters)
    assert model.price("allreduce", algorithm, "1MB", 32, **options).time_s == pytest.approx(seconds, abs=5e-4)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(2, 7), st.integers(2, 7), st.integers(1, 10**8), st.integers(1, 9), st.integers(1, 5))
def test_costs_match_closed_formulas(r, c, n, s, k):
    alpha, beta, gamma, sigma = 2e-6, 1e-10, 3e-11, 5e-7
    rank_count = r * c
    level_count, remote_fraction, floor_level_count = (
        math.ceil(math.log2(rank_count)),
        (rank_count - 1) / rank_count,
        int(math.log2(rank_count)),
    )
    power_of_two_fraction, has_remainder = 1 - 2**-floor_level_count, floor_level_count != level_count
    direct_latency, grid_options, pipeline_options = alpha + (rank_count - 2) * sigma, {"columns": c}, {"segments": s}
    cases = [
        ("allreduce", "ring", {}, 2 * (rank_count - 1) * alpha + remote_fraction * n * (2 * beta + gamma)),
        ("allreduce", "star", {}, 2 * direct_latency + (rank_count - 1) * n * (2 * beta + gamma)),
        ("allreduce", "tree", {}, level_count * (2 * alpha + 2 * n * beta + n * gamma)),
        (
            "allreduce",
            "halving_doubling",
            {},
            2 * (floor_level_count + has_remainder) * alpha
            + (power_of_two_fraction + has_remainder) * n * (2 * beta + gamma),
        ),
        (
            "allreduce",
            "recursive_doubling",
            {},
            (floor_level_count + 2 * has_remainder) * (alpha + n * beta)
            + (floor_level_count + has_remainder) * n * gamma,
        ),
        (
            "allreduce",
            "double_binary_tree",
            pipeline_options,
            2 * (level_count + s - 1) * (2 * alpha + n * (2 * beta + gamma) / (2 * s)),
        ),
        (
            "allreduce",
            "parameter_server",
            {"servers": min(k, rank_count)},
            2 * alpha + 2 * (rank_count - 1) * sigma + rank_count * n * (2 * beta + gamma) / min(k, rank_count),
        ),
        ("allreduce", "mesh", grid_options, 2 * (r + c - 2) * alpha + remote_fraction * n * (2 * beta + gamma)),
        ("alltoall", "ring", {}, (rank_count - 1) * (alpha + n * beta / 2)),
        ("alltoall", "pairwise", {}, (rank_count - 1) * alpha + remote_fraction * n * beta),
        ("alltoall", "mesh", grid_options, (r + c - 2) * (alpha + n * beta / 2)),
        ("barrier", "dissemination", {}, level_count * alpha),
    ]
    if not has_remainder:
        cases.append(("alltoall", "bruck", {}, level_count * (alpha + n * beta / 2)))
    for operation, reduction_cost in (("broadcast", 0), ("reduce", gamma)):
        cases += [
            (operation, "ring", pipeline_options, (rank_count + s - 2) * (alpha + n * (beta + reduction_cost) / s)),
            (operation, "tree", {}, level_count * (alpha + n * (beta + reduction_cost))),
            (operation, "star", {}, direct_latency + (rank_count - 1) * n * (beta + reduction_cost)),
            (
                operation,
                "scatter_ring",
                {},
                (level_count + rank_count - 1) * alpha + remote_fraction * n * (2 * beta + reduction_cost),
            ),
            (
                operation,
                "halving_doubling",
                {},
                2 * level_count * alpha + remote_fraction * n * (2 * beta + reduction_cost),
            ),
            (
                operation,
                "double_binary_tree",
                pipeline_options,
                2 * (level_count + s) * (alpha + n * (beta + reduction_cost) / (2 * s)),
            ),
            (
                operation,
                "mesh",
                grid_options | pipeline_options,
                (r + c + 2 * s - 4) * (alpha + n * (beta + reduction_cost) / s),
            ),
        ]
    for operation, reduction_cost in (("gather", 0), ("scatter", 0), ("allgather", 0), ("reduce_scatter", gamma)):
        latencies = {
            "ring": (rank_count - 1) * alpha,
            "tree": level_count * alpha,
            "star": direct_latency,
            "mesh": (r + c - 2) * alpha,
        }
        cases += [
            (
                operation,
                name,
                grid_options if name == "mesh" else {},
                latency + remote_fraction * n * (beta + reduction_cost),
            )
            for name, latency in latencies.items()
        ]
    model = CostModel(alpha=alpha, beta=beta, gamma=gamma, sigma=sigma)
    for operation, algorithm, options, expected_seconds in cases:
        estimate = model.price(operation, algorithm, 0 if operation == "barrier" else n, rank_count, **options)
        assert estimate.time_s == pytest.approx(expected_seconds), (operation, algorithm)


@pytest.mark.parametrize("operation", ALGORITHMS)
def test_one_rank_has_zero_cost_and_prime_rank_counts_are_supported(operation):
    size = None if operation == "barrier" else "1MB"
    assert {cost.time_s for cost in CostModel(**CLUSTER).rank(operation, size, 1)} == {0}
    times_s = [cost.time_s for cost in CostModel(**CLUSTER, sigma="5us").rank(operation, size, 13)]
    assert times_s == pytest.approx(sorted(times_s))
    assert times_s[0] >= 4e-6


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(2, 20), st.integers(1, 10**6), st.sampled_from([0, 0.5, 1]))
def test_selected_segment_count_is_optimal(ranks, size, overlap):
    model = CostModel(gamma=2e-10, overlap=overlap)
    best_cost = model.price("reduce", "ring", size, ranks)
    other_times = (
        model.price("reduce", "ring", size, ranks, segments=segment_count).time_s
        for segment_count in range(1, min(size, 70) + 1)
    )
    assert best_cost.time_s <= min(other_times) * (1 + 1e-9)


def test_overlap_lowers_cost_down_to_the_longer_term():
    rankings = [
        CostModel(**CLUSTER, overlap=overlap).rank("allreduce", "1MB", 32, segments=4) for overlap in (0, 0.4, 1)
    ]
    for no_overlap_cost in rankings[0]:
        partial_overlap_cost, full_overlap_cost = (ranking[no_overlap_cost.algorithm] for ranking in rankings[1:])
        assert (
            no_overlap_cost.time_s
            > partial_overlap_cost.time_s
            > full_overlap_cost.time_s
            >= max(full_overlap_cost.alpha_s + full_overlap_cost.beta_s, full_overlap_cost.gamma_s) * (1 - 1e-12)
        )


def test_ports_halve_the_beta_term_and_half_duplex_doubles_it():
    ring_cost = CostModel().price("allreduce", "ring", "1MB", 16).beta_s
    for algorithm in ("bidirectional_ring", "bidirectional_mesh"):
        assert CostModel().price("allreduce", algorithm, "1MB", 16).beta_s == pytest.approx(ring_cost)
        assert CostModel(ports=2).price("allreduce", algorithm, "1MB", 16).beta_s == pytest.approx(ring_cost / 2)
    assert CostModel(half_duplex=True).price("allreduce", "ring", "1MB", 16).beta_s == pytest.approx(2 * ring_cost)


def test_ties_are_broken_by_round_count():
    assert CostModel(alpha=0).rank("allreduce", "1MB", 8, ["ring", "mesh", "halving_doubling"]).best.rounds == 6


@pytest.mark.parametrize("operation", ALGORITHMS)
def test_network_model_matches_simulation(operation):
    model = CostModel(nx.cycle_graph(6), gamma="50GB/s", sigma="30ns", overlap=0.5)
    ranking = model.rank(operation, None if operation == "barrier" else "24kB", simulate=100)
    relative_errors = sorted(abs(cost.time_s / cost.simulated_s - 1) for cost in ranking)
    assert relative_errors[-1] < 0.1
    assert ranking.best.simulated_s < 1.05 * min(cost.simulated_s for cost in ranking)
    for cost in ranking:
        assert cost.time_s == pytest.approx(cost.alpha_s + cost.beta_s + cost.gamma_s - cost.hidden_s)


@pytest.mark.parametrize("operation", ["allreduce", "broadcast"])
def test_messages_of_later_rounds_delay_those_of_earlier_ones(operation):
    tree_cost = CostModel(graphs.fattree(4)).price(operation, "double_binary_tree", "400kB", segments=8, simulate=1)
    assert tree_cost.time_s == pytest.approx(tree_cost.simulated_s, rel=0.08)


@pytest.mark.parametrize(
    ("operation", "algorithm", "options"),
    [
        ("allreduce", "ring", {}),
        ("reduce", "ring", {"segments": 100}),
        ("allreduce", "double_binary_tree", {"segments": 60}),
        ("scatter", "ring", {}),
        ("gather", "ring", {}),
        ("alltoall", "ring", {}),
        ("alltoall", "pairwise", {}),
    ],
)
@pytest.mark.parametrize("size", ["4kB", "400kB"])
def test_sampled_rounds_match_the_full_schedule(monkeypatch, operation, algorithm, options, size):
    graph = nx.cycle_graph(10)
    graph.edges[3, 4].update(link_bw="50Gb/s", latency="300ns")
    model = CostModel(graph, endpoints=4, gamma="50GB/s")
    unsampled_time = model.price(operation, algorithm, size, **options).time_s
    monkeypatch.setattr(queueing_model, "_ROUND_COUNT_RANGE", (16, 16))
    assert model.price(operation, algorithm, size, **options).time_s == pytest.approx(unsampled_time, rel=0.1)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.sampled_from(["allreduce", "reduce", "allgather"]), st.integers(2, 10), st.integers(0, 6))
def test_pruning_does_not_change_the_selection(operation, ranks, power):
    arguments = (CostModel(nx.petersen_graph(), gamma="50GB/s")._get_model(range(10)), operation, ranks, 10**power, {})
    assert find_fastest(*arguments).get_sort_key() == rank_algorithms(*arguments)[0].get_sort_key()


def test_model_accounts_for_slow_links_and_small_buffers():
    graph = nx.path_graph(4)  # no route avoids the slow link
    graph.edges[1, 2]["link_bw"] = "25Gb/s"
    baseline_time = CostModel(nx.cycle_graph(4)).price("allreduce", "ring", "200kB", 4).time_s
    for model in (CostModel(graph), CostModel(nx.cycle_graph(4), buffer_size="2kB", link_latency="500ns")):
        ring_cost = model.price("allreduce", "ring", "200kB", simulate=1)
        assert ring_cost.time_s == pytest.approx(ring_cost.simulated_s, rel=0.1)
        assert ring_cost.time_s > 2 * baseline_time


def test_long_simulation_gives_a_warning(monkeypatch, capsys):
    monkeypatch.setattr("merlinpy.tools.cost.testbed._SLOW_RUN_PACKET_COUNT", 10)
    CostModel(nx.cycle_graph(4), packet_size="1kB").price("alltoall", "ring", "8kB", simulate=1)
    assert "simulating ring takes 48 packets" in capsys.readouterr().err


def test_model_accepts_a_topology_with_built_in_routing():
    topo = topoTorus(shape="3x3", width="1x1", local_ports=1, link_latency="10ns", router=make_router())
    ranking = CostModel(topo, configure_nic(LinkControl())).rank("allgather", "18kB", simulate=1)
    assert ranking.best.time_s == pytest.approx(ranking.best.simulated_s, rel=0.1)


@pytest.mark.parametrize(
    ("call_model", "message"),
    [
        (lambda: CostModel(beta=100e9), "no unit"),
        (lambda: CostModel(overlap=2), "between 0 and 1"),
        (lambda: CostModel(uplinks=1), "group_size"),
        (lambda: CostModel(link_bw="1GB/s"), "needs a network"),
        (lambda: CostModel(nx.cycle_graph(3), alpha="1us"), "follows from the network"),
        (lambda: CostModel(nx.cycle_graph(3)).rank("allreduce", "1kB", 3, servers=1), "too few"),
        (lambda: CostModel().rank("allreduce", "1kB"), "number of ranks"),
        (lambda: CostModel().rank("allreduce", ranks=4), "needs the size"),
        (lambda: CostModel().rank("allreduce", "1kB", 10**5), "limit"),
        (lambda: CostModel().rank("allreduce", "1kB", 4, simulate=1), "only a network"),
        (lambda: CostModel().price("allreduce", "torus", "1kB", 12, group_size=8), "must divide"),
    ],
)
def test_invalid_arguments_are_rejected(call_model, message):
    with pytest.raises(ConfigError, match=message):
        call_model()


def test_the_command_prints_writes_and_plots(tmp_path):
    json_path, plot_path, graph_path = tmp_path / "costs.json", tmp_path / "costs.svg", tmp_path / "ring.graphml"
    arguments = ["all-reduce", "--ranks", "8", "--size", "1kB,1GB", "--json", json_path, "--plot", plot_path]
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert "allreduce of 1 GB on 8 ranks" in result.output
    rankings = json.loads(json_path.read_text())["rankings"]
    assert rankings[1] == CostModel().rank("allreduce", "1GB", 8).to_dict()
    assert "halving_doubling" in plot_path.read_text()
    nx.write_graphml(nx.cycle_graph(4), graph_path)
    result = CliRunner().invoke(command, ["barrier", str(graph_path), "--simulate", "2"], catch_exceptions=False)
    assert result.output.count("%") == 2
