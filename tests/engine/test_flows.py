"""The flow engine, compared with analytical times and a non-incremental reference solver."""

import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from platforms import load_xml, make_cluster, make_hosts, make_link, make_route, make_zone

from merlinpy import ConfigError, FlowEngine
from merlinpy.engine.flow.resource import Load, Resource


def compute_fair_rates(flows):
    """Return max-min rates by progressive filling, for flows given as (resources, weight, limit)."""
    rates = {}
    while len(rates) < len(flows):
        unfrozen_keys = [key for key in flows if key not in rates]
        fair_shares = [(flows[key][2] / flows[key][1], [key]) for key in unfrozen_keys]
        for resource in {resource for key in unfrozen_keys for resource in flows[key][0]}:
            residual_capacity = resource.capacity - sum(
                rate * flows[key][0].count(resource) for key, rate in rates.items()
            )
            total_weight = sum(flows[key][1] * flows[key][0].count(resource) for key in unfrozen_keys)
            fair_shares.append(
                (residual_capacity / total_weight, [key for key in unfrozen_keys if resource in flows[key][0]])
            )
        fair_share, frozen_keys = min(fair_shares)
        rates |= {key: fair_share * flows[key][1] for key in frozen_keys}
    return rates


def compute_reference_finish_times(flows):
    now, remaining_sizes, finish_times = 0, {key: flow[0] for key, flow in enumerate(flows)}, {}
    while remaining_sizes:
        rates = compute_fair_rates({key: flows[key][2:] for key in remaining_sizes if flows[key][1] <= now})
        start_times = [flows[key][1] for key in remaining_sizes if key not in rates]
        next_time = min(start_times + [now + remaining_sizes[key] / rate for key, rate in rates.items()])
        for key, rate in rates.items():
            remaining_sizes[key] -= rate * (next_time - now)
            if remaining_sizes[key] <= 1e-11 * flows[key][0]:
                finish_times[key] = next_time
                del remaining_sizes[key]
        now = next_time
    return [finish_times[key] for key in range(len(flows))]


@settings(max_examples=150)
@given(st.randoms(use_true_random=True), st.integers(1, 12), st.integers(1, 30), st.booleans())
def test_incremental_solver_matches_the_reference(rng, resource_count, flow_count, has_ties):
    def draw_value():
        return rng.choice([1, 2, 4]) if has_ties else 10 ** rng.uniform(-1, 1)

    resources = [Resource(str(index), draw_value()) for index in range(resource_count)]
    flows = []
    for _ in range(flow_count):
        flow_resources = rng.choices(resources, k=rng.randint(1, 3))
        rate_limit = rng.choice([math.inf, math.inf, draw_value() / 4])
        flows.append((draw_value(), rng.choice([0, draw_value()]), flow_resources, draw_value(), rate_limit))
    engine = FlowEngine()
    activities = [
        engine.start_flow(flow_size, flow_resources, None, delay, *arguments)
        for flow_size, delay, flow_resources, *arguments in flows
    ]
    engine.run()
    assert [flow.end for flow in activities] == pytest.approx(compute_reference_finish_times(flows), rel=1e-8)


@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_ties_with_large_weight_ratio_match_exact_solution(rng):
    """Rounding error dominates the residual capacity if weights differ greatly, as with a zero-latency route."""
    resources = [Resource(str(index), 10**9) for index in range(4)]
    weights = 1, 1, rng.randint(10**5, 10**8)
    flows = [(rng.choice([1, 3]), 0, rng.sample(resources, rng.randint(1, 2)), rng.choice(weights)) for _ in range(6)]
    engine = FlowEngine()
    activities = [
        engine.start_flow(flow_size, flow_resources, None, 0, weight) for flow_size, _, flow_resources, weight in flows
    ]
    engine.run()
    exact_times = compute_reference_finish_times(
        [
            (Fraction(flow_size), 0, flow_resources, Fraction(weight), math.inf)
            for flow_size, _, flow_resources, weight in flows
        ]
    )
    assert [flow.end for flow in activities] == pytest.approx(list(map(float, exact_times)), rel=1e-6, abs=0)


@pytest.fixture
def make_branched_platform(tmp_path):
    """Return a factory for a platform whose routes a-b (latency 1 ms) and a-c (3 ms) share link x."""

    def make_platform(policy):
        links = make_link("x", policy=policy), make_link("y", "9GBps", "2ms")
        return load_xml(
            tmp_path,
            make_zone("Full", make_hosts("abc"), *links, make_route("a", "b", "x"), make_route("a", "c", "x y")),
        )

    return make_platform


def test_flow_weight_is_inverse_latency(make_branched_platform):
    # The first flow is alone for 2 ms, and then gets three quarters of the bandwidth.
    transfer_times = make_branched_platform("SHARED").transfer_times([("a", "b", 10**9), ("c", "a", 1e9)])
    assert transfer_times == pytest.approx([0.003 + 0.998 / 0.75, 2.001])


def test_fatpipe_link_limits_each_flow_separately(make_branched_platform):
    transfer_times = make_branched_platform("FATPIPE").transfer_times([("a", "b", 1e9), ("a", "c", 1e9), ("a", "c", 0)])
    assert transfer_times == pytest.approx([1.001, 1.003, 0.003])


def test_tcp_window_limits_the_rate(make_branched_platform):
    assert make_branched_platform("SHARED").transfer_times([("a", "c", 1e9)], window=6e5) == pytest.approx([10.003])


@pytest.mark.parametrize(
    "transfer", [("a", "b", -1), ("a", "b", "1GB"), ("a", "b", math.nan), ("a", "b"), ("a", "q", 1)]
)
def test_invalid_transfer_is_rejected(make_branched_platform, transfer):
    with pytest.raises(ConfigError):
        make_branched_platform("SHARED").transfer_times([transfer])


def run_tasks(*loads):
    engine = FlowEngine()
    tasks = [engine.start_task(task_load) for task_load in loads]
    engine.run()
    return [task.end for task in tasks]


def test_single_parallel_task_is_limited_by_its_slowest_resource(tmp_path):
    platform = load_xml(tmp_path, make_cluster(3, core=2, lat="1ms"))
    gather_transfers = [("n1", "n0", 1e9), ("n2", "n0", 2e9)]
    assert run_tasks(platform.parallel_task({"n0": 2e9}, gather_transfers)) == pytest.approx(
        [3.002]
    )  # limited by n0's downlink
    assert run_tasks(platform.parallel_task({"n0": 5e9}, gather_transfers)) == pytest.approx(
        [5.002]
    )  # limited by one core
    assert run_tasks(platform.parallel_task({}, gather_transfers, window=1e6)) == pytest.approx(
        [8.002]
    )  # 2 x 2 ms x 2 GB / 1 MB
    assert run_tasks(*[platform.parallel_task({"n0": 1e9})] * 3) == pytest.approx([1.5] * 3)  # 3 tasks share 2 cores
    assert run_tasks(platform.parallel_task()) == [0]


def test_parallel_tasks_share_equally_and_use_residual_capacity():
    resource = Resource("wire", 12)
    assert run_tasks(Load({resource: 12}), Load({resource: 24})) == pytest.approx([2, 3])
    assert run_tasks(Load({resource: 8}, 0, 4), Load({resource: 20})) == pytest.approx([4, 2])
    # SimGrid's rounds grant 1, 4 and 4, and then half of the remaining 3 to each of the last two tasks.
    assert run_tasks(Load({resource: 9}, 0, 9), Load({resource: 45}, 0, 9), Load({resource: 11}))[2] == pytest.approx(2)


def test_callbacks_start_and_cancel_flows():
    engine, resource, callback_times = FlowEngine(), Resource("wire", 1), []
    long_flow = engine.start_flow(1e9, [resource], lambda: callback_times.append("never"))
    engine.start_flow(
        2, [resource], lambda: engine.start_flow(1, [resource], lambda: callback_times.append(engine.now))
    )
    engine.after(5, lambda: engine.cancel(long_flow))
    assert (engine.run(until=4.5), callback_times) == (4.5, [])
    assert (engine.run(), callback_times, long_flow.end) == (5.5, [5.5], math.inf)


def test_zero_capacity_and_mixed_sharing_policies_are_rejected():
    engine, resource = FlowEngine(), Resource("wire", 1)
    with pytest.raises(ConfigError, match="never end"):
        engine.start_flow(1, [Resource("dead", 0)])
    engine.start_flow(1, [resource])
    with pytest.raises(ConfigError, match="both flows and parallel tasks"):
        engine.start_task(Load({resource: 1}))
