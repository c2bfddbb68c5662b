"""Traffic patterns, arrival processes and the `loads` results."""

import itertools
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy
from merlinpy import ConfigError, OfferedLoadJob, SourceRoutingNIC
from merlinpy.api.presets.graph_traffic import PatternOptions, compute_demand
from merlinpy.traffic.demand import demand


def make_router_graph(graph, endpoints=1):
    return make_topo(graph, endpoints)._get_routing_tables().graph


def get_targets(pattern, size, seed=0, **attributes):
    matrix = demand(make_router_graph(nx.path_graph(size)), pattern, seed, **attributes).between_endpoints()
    return [int(row.argmax()) if row.any() else None for row in matrix]


def run_recording(topo, **attributes):
    """Run an offered load job on `topo`, and return the results and each packet's (due time, src, dst)."""
    sent_packets = []

    class RecordingJob(OfferedLoadJob):
        def make_request(self, dest, due):
            sent_packets.append((due, self.endpoint_id, dest))
            return super().make_request(dest, due)

    return make_system(topo, make_load(topo, RecordingJob, **attributes)).run(), sorted(sent_packets)


def test_transpose_diagonal_sends_nothing():
    assert get_targets("transpose", 9) == [None, 3, 6, 1, None, 7, 2, 5, None]
    assert get_targets("transpose", 6) == [None, 2, 4, 1, 3, None]
    assert get_targets("transpose", 5) == [None, 2, 1, None, None]


def test_tornado_offset_in_each_dimension():
    assert get_targets("tornado", 8) == [3, 4, 5, 6, 7, 0, 1, 2]
    assert get_targets("tornado", 5) == [2, 3, 4, 0, 1]
    assert get_targets("tornado", 40, shape="5x4")[1] == 1 + 2 * (2 + 5 * 1)


@given(st.integers(2, 40), st.integers(0, 2**64 - 1))
def test_a_random_permutation_has_no_fixed_point(size, seed):
    permutation = get_targets("permutation", size, seed)
    assert None not in permutation
    assert sorted(permutation) == list(range(size))


@pytest.mark.parametrize(
    ("name", "cls", "attributes"),
    [
        ("uniform", merlinpy.UniformTarget, {"min": 1, "max": 4}),
        ("shift", merlinpy.ShiftTarget, {"shift": -2}),
        ("bit_complement", merlinpy.BitComplementTarget, {}),
        ("permutation", merlinpy.PermutationTarget, {}),
        ("transpose", merlinpy.TransposeTarget, {}),
        ("tornado", merlinpy.TornadoTarget, {}),
        ("hot_spot", merlinpy.HotSpotTarget, {"hot_share": 0.4}),
        ("hot_spot", merlinpy.HotSpotTarget, {"hot_spots": [1, 2], "hot_share": 0.4}),
        ("worst_case", merlinpy.WorstCaseTarget, {}),
    ],
)
def test_simulated_traffic_matches_the_demand_matrix(name, cls, attributes):
    topo = make_topo(nx.path_graph(3), 2)
    results, sent_packets = run_recording(
        topo, pattern=cls(**attributes), seed=5, offered_load=0.1, collect_time="20us"
    )
    observed_matrix = np.zeros((6, 6))
    for _, src, dst in sent_packets:
        observed_matrix[src, dst] += 40 / 20_300
    expected_matrix = demand(topo._network.graph, name, 5, **attributes).between_endpoints()
    assert observed_matrix == pytest.approx(expected_matrix, abs=0.07)
    assert ((observed_matrix > 0) == (expected_matrix > 0)).all()
    assert results.loads[0].accepted == pytest.approx(0.1, rel=0.01)
    assert not results.loads[0].saturated


def test_demand_aggregates_match_matrix_sums():
    graph = make_router_graph(nx.cycle_graph(4), 3)
    result_demand = demand(graph, "hot_spot", hot_spots=[0, 7])
    matrix = result_demand.between_endpoints()
    assert result_demand.between_routers(graph.router_by_address, 4) == pytest.approx(
        matrix.reshape(4, 3, 4, 3).sum((1, 3))
    )
    assert result_demand.compute_receive_rates() == pytest.approx(matrix.sum(0))
    assert result_demand.get_send_rates() == pytest.approx(matrix.sum(1))


def compute_max_link_load(graph, pairs):
    load_by_link = Counter()
    for source, target in pairs:
        paths = list(nx.all_shortest_paths(graph, source, target))
        for path in paths:
            for link in itertools.pairwise(path):
                load_by_link[link] += 1 / len(paths) / graph.edges[link]["gbps"]
    return max(load_by_link.values(), default=0)


@given(
    st.integers(0, 1000),
    st.lists(st.integers(0, 2), min_size=5, max_size=5).filter(lambda values: 2 <= sum(values) <= 5),
)
def test_no_permutation_is_worse_than_the_worst_case(seed, counts):
    graph = nx.connected_watts_strogatz_graph(5, 2, 0.5, seed=seed)
    graph.add_edge(seed % 5, (seed + 2) % 5)
    nx.set_node_attributes(graph, dict(enumerate(counts)), "endpoints")
    for src, dst, edge in graph.edges(data=True):
        edge["gbps"] = [64, 16, 64][(seed + src * dst) % 3] if seed % 2 else 64
        edge["link_bw"] = f"{edge['gbps']}Gb/s"
    router_graph = make_router_graph(graph)
    router_by_endpoint = list(router_graph.router_by_address)

    def list_pairs(method):
        matrix = demand(router_graph, "worst_case", method=method).between_endpoints()
        assert matrix.sum(0).max() == matrix.sum(1).max() == 1
        return [(router_by_endpoint[src], router_by_endpoint[dst]) for src, dst in zip(*matrix.nonzero(), strict=True)]

    def count_hops(pairs):
        return sum(nx.shortest_path_length(graph, *pair) for pair in pairs)

    all_pairings = [
        list(zip(router_by_endpoint, permutation, strict=True))
        for permutation in set(itertools.permutations(router_by_endpoint))
    ]
    assert compute_max_link_load(graph, list_pairs("bottleneck")) == pytest.approx(
        max(compute_max_link_load(graph, pairing) for pairing in all_pairings)
    )
    assert count_hops(list_pairs("longest")) == max(map(count_hops, all_pairings))


def test_worst_case_uses_the_job_placement():
    topo = make_topo(nx.path_graph(6))
    sent_packets = set()

    class RecordingJob(OfferedLoadJob):
        def received(self, request):
            sent_packets.add((request.src, self.endpoint_id))

    system = merlinpy.System(topology=topo)
    job = make_load(topo, RecordingJob, size=4, pattern=merlinpy.WorstCaseTarget())
    system.allocateNodes(job, "indexed", [0, 5, 1, 4])
    system.run()
    assert len(sent_packets) == 4
    assert all((src + dst) % 2 for src, dst in sent_packets)  # every pair crosses the bisection


def test_worst_case_of_a_run_overloads_the_slow_link():
    graph = nx.complete_graph(4)
    graph.edges[1, 3]["link_bw"] = "8Gb/s"
    _, sent_packets = run_recording(make_topo(graph), pattern=merlinpy.WorstCaseTarget(), offered_load=0.05)
    assert {(1, 3), (3, 1)} <= {(src, dst) for _, src, dst in sent_packets}


def test_poisson_interarrival_times_are_exponential():
    _, sent_packets = run_recording(make_topo(), arrivals="poisson", collect_time="10us")
    interarrival_times = np.concatenate(
        [np.diff([due_time for due_time, src, _ in sent_packets if src == sender]) for sender in range(4)]
    )
    assert interarrival_times.mean() == pytest.approx(4000 / 0.3, rel=0.05)
    assert interarrival_times.std() == pytest.approx(interarrival_times.mean(), rel=0.08)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pattern": merlinpy.UniformTarget()},
        {"pattern": merlinpy.PermutationTarget()},
        {"pattern": merlinpy.HotSpotTarget()},
        {"pattern": merlinpy.ShiftTarget(shift=1), "arrivals": "poisson"},
    ],
)
def test_the_seed_varies_all_random_traffic(attributes):
    packets_by_run = [run_recording(make_topo(endpoints=2), seed=seed, **attributes)[1] for seed in (0, 1, 1)]
    assert packets_by_run[0] != packets_by_run[1] == packets_by_run[2]


def test_custom_pattern_sets_rates():
    class UnevenRatePattern(merlinpy.ShiftTarget):
        def rate(self):
            return [1, 0.5, 0.25, 0][self.endpoint_id]

    results, sent_packets = run_recording(
        make_topo(), pattern=UnevenRatePattern(shift=1), offered_load=[0.4, 0.8], collect_time="4us"
    )
    count_by_source = Counter(src for _, src, _ in sent_packets)
    assert [count_by_source[src] / count_by_source[0] for src in range(4)] == pytest.approx([1, 0.5, 0.25, 0], abs=0.01)
    assert [load.accepted for load in results.loads] == pytest.approx([0.4, 0.8], rel=0.01)


@pytest.mark.parametrize("arrivals", ["fixed", "poisson"])
@pytest.mark.parametrize(("load", "saturated"), [(0.43, False), (0.55, True)])
def test_one_overloaded_link_with_large_buffers_is_saturated(load, saturated, arrivals):
    """Two of 24 flows share each direction of the link. The other flows are local to a router."""
    permutation = [12, 13, *range(3, 12), 2, 0, 1, *range(15, 24), 14]
    large_buffers = {"input_buf_size": "1MB", "output_buf_size": "1MB"}
    topo = make_topo(nx.path_graph(2), 12, router=make_router(xbar_bw="32GB/s", **large_buffers))
    job = make_load(topo, offered_load=load, arrivals=arrivals, pattern=merlinpy.PermutationTarget(order=permutation))
    job.addParams({"warmup_time": "1us", "collect_time": "6us"})
    job.network_interface = configure_nic(SourceRoutingNIC(topo), **large_buffers)
    load_result = make_system(topo, job).run().loads[0]
    assert load_result.accepted > 0.97 * load
    assert load_result.saturated == saturated


def test_burst_that_fills_a_small_buffer_is_not_saturated():
    topo = make_topo(endpoints=2)
    nic = configure_nic(SourceRoutingNIC(topo), output_buf_size="32B")
    job = make_load(topo, network_interface=nic, arrivals="poisson", offered_load=0.7, collect_time="3us")
    job.pattern = merlinpy.PermutationTarget(order=[1, 0, 3, 2, 5, 4, 7, 6])
    outcomes = []
    for job.seed in range(4):
        outcomes.append((make_system(topo, job).run().loads[0].saturated, job.instances[0].measurements[0].has_backlog))
    assert (False, True) in outcomes
    assert not any(saturated for saturated, _ in outcomes)


def test_one_synchronized_packet_round_is_not_saturated():
    topo = make_topo(nx.path_graph(30))
    job = make_load(topo, offered_load=0.004, warmup_time="1us", collect_time="900ns")
    assert not make_system(topo, job).run().loads[0].saturated


@pytest.mark.parametrize("is_slowed", [False, True])
def test_a_backlog_that_drains_in_the_window_is_noted(is_slowed):
    topo = make_topo(nx.path_graph(2))
    if is_slowed:
        topo.set_link_bw(0, 1, "100MB/s")
        topo.set_link_bw(0, 1, "8GB/s", at="900ns")
    results = make_system(topo, make_load(topo, warmup_time="1us")).run()
    assert (results.loads[0].accepted > 0.5) == is_slowed
    assert any("still draining" in note for note in results.notes) == is_slowed


def test_a_job_that_ends_before_another_is_measured_over_its_own_window():
    topo = make_topo(endpoints=2)
    results = make_system(topo, make_load(topo, size=4), make_load(topo, job_id=1, size=4, collect_time="3us")).run()
    assert [load.accepted for load in results.loads] == pytest.approx([0.3, 0.3], rel=0.05)


def test_warmup_shorter_than_latency_is_not_saturated():
    results = make_system(make_topo(nx.complete_graph(4), link_latency="600ns")).run()
    assert not results.loads[0].saturated
    assert any("warm-up" in note for note in results.notes)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (merlinpy.ShiftTarget(shift=5), "no target but itself"),
        (merlinpy.BitComplementTarget(), "endpoint 2 of 5 no target but itself"),
        (merlinpy.PermutationTarget(order=[1, 1, 0, 2, 3]), "twice"),
        (merlinpy.PermutationTarget(order=[1, 0]), "has 2 entries"),
        (merlinpy.HotSpotTarget(hot_spots=5), "0 to 4"),
        (merlinpy.TornadoTarget(shape="2x2"), "divide evenly"),
        (merlinpy.TransposeTarget(rows=4), "4 x 1"),
    ],
)
def test_invalid_pattern_is_rejected(pattern, message):
    topo = make_topo(nx.cycle_graph(5))
    with pytest.raises(ConfigError, match=message):
        make_system(topo, make_load(topo, pattern=pattern)).run()


@pytest.fixture
def ring_path(tmp_path):
    nx.write_graphml(nx.cycle_graph(5), tmp_path / "ring.graphml")
    return tmp_path / "ring.graphml"


@pytest.mark.parametrize("traffic", ["bit_complement", "permutation", "transpose", "tornado", "hotspot", "worst-case"])
def test_bare_graphs_accept_every_pattern(ring_path, traffic):
    options = {"load": "0.1,0.2", "message_size": "64B", "warmup_time": "1us", "collect_time": "4us", "seed": "3"}
    results = merlinpy.run(ring_path, traffic=traffic, **options)
    assert results.simulated_time_ps == 110 * 10**6
    assert [load.accepted for load in results.loads] == pytest.approx([0.1, 0.2], rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"traffic": "tornado", "shift": 1}, "--shift has no meaning for tornado"),
        ({"traffic": "matrix"}, "needs --matrix"),
        ({"messages": "a.csv", "load": 0.1}, "--load has no meaning for a trace"),
        ({"hot_share": "2"}, "between 0 and 1"),
    ],
)
def test_bare_graphs_reject_inapplicable_options(ring_path, options, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(ring_path, **options)


def test_pattern_option_selects_its_pattern():
    result_demand = compute_demand(make_router_graph(nx.cycle_graph(5)), PatternOptions(hot_share=1, hot_spots="[2]"))
    assert result_demand.compute_receive_rates() == [0, 0, 4, 0, 0]
