"""The cost and flow models use the routes of the run, and respect physical bounds that are computed from the graph."""

import random
from itertools import combinations

import networkx as nx
import pytest
from networks import make_system
from platforms import load_xml, make_cluster

from merlinpy import (
    CollectiveJob,
    ConfigError,
    EthernetNIC,
    EthernetSwitch,
    FlowModel,
    LinkControl,
    graphs,
    hr_router,
    topoAny,
    topoPlatform,
)
from merlinpy.cost import CostModel, schedule
from merlinpy.traffic.collectives.algorithms import ALGORITHMS
from merlinpy.traffic.collectives.cost import flow_cost_model, queueing_model

PORT = {"link_bw": "100Gb/s", "input_buf_size": "16KiB", "output_buf_size": "16KiB"}


def compute_physical_bound(graph, cost, operation, size):
    """Return the larger of the worst cut's bytes over its bandwidth and the worst pair's latency, in seconds."""
    collective_schedule = schedule(operation, cost.algorithm, len(graph), **cost.options)
    messages = [(src, *send) for src in graph for step in collective_schedule.steps(src, size) for send in step.sends]
    lower_bounds = [
        nx.shortest_path_length(graph, src, dst, "seconds") for src, dst in {message[:2] for message in messages}
    ]
    for subset in (set(nodes) for node_count in range(1, len(graph)) for nodes in combinations(graph, node_count)):
        crossing_bytes = sum(
            message_bytes for src, dst, message_bytes in messages if src in subset and dst not in subset
        )
        lower_bounds.append(8 * crossing_bytes / nx.cut_size(graph, subset, weight="rate"))
    return max(lower_bounds)


@pytest.mark.parametrize("model_class", [CostModel, FlowModel])
@pytest.mark.parametrize("seed", range(8))
def test_no_estimate_is_below_the_cut_or_latency_bound(monkeypatch, model_class, seed):
    monkeypatch.setattr(queueing_model, "_ROUND_COUNT_RANGE", (2, 2 + seed % 2 * 254))
    monkeypatch.setattr(flow_cost_model, "MAX_SIMULATED_MESSAGES", 0)
    rng = random.Random(seed)
    graph = nx.connected_watts_strogatz_graph(6, rng.choice([2, 4]), 0.3, seed=seed)
    for _, _, edge in graph.edges(data=True):
        rate_gbps, latency_ns = rng.choice([1, 30, 100]), rng.choice([20, 2000])
        edge.update(link_bw=f"{rate_gbps}Gb/s", latency=f"{latency_ns}ns")
        edge.update(rate=rate_gbps * 1e9, seconds=latency_ns * 1e-9)
    model = model_class(graph, routing=rng.choice(["source", "ecmp", "nonadaptive", "valiant"]))
    operation = "alltoall" if seed < 2 else rng.choice([name for name in ALGORITHMS if name != "barrier"])
    size_bytes = rng.choice([60, 30_000, 6_000_000])
    for cost in model.rank(operation, size_bytes):
        assert cost.time_s >= compute_physical_bound(graph, cost, operation, size_bytes) * (1 - 1e-9), cost


def make_ethernet(transport):
    topo = topoAny(router=EthernetSwitch(link_bw="100Gb/s"), link_latency="200ns", host_link_latency="200ns")
    topo.import_graph(graphs.leafspine(leaves=2, spines=2, endpoints=4))
    topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"})
    return topo, EthernetNIC(link_bw="100Gb/s", transport=transport)


def test_ethernet_estimates_include_shared_links_between_switches():
    ranking = CostModel(*make_ethernet("Datagrams")).rank("allreduce", "100kB", simulate=100)
    assert max(abs(cost.time_s / cost.simulated_s - 1) for cost in ranking) < 0.15
    assert ranking.best.simulated_s < 1.05 * min(cost.simulated_s for cost in ranking)


def test_tcp_transfers_are_estimated_on_the_paths_of_their_connections():
    topo, nic = make_ethernet("Tcp")
    transfers = [(src, src + 4, "300kB") for src in range(4)]
    model = FlowModel(topo, nic)
    assert all(set(model.route(src, dst).fractions) == {1} for src, dst, _ in transfers)
    assert max(model.transfer_times(transfers)) == pytest.approx(max(model.packet_times(transfers)), rel=0.2)


def make_ring():
    router = hr_router(**PORT, xbar_bw="100Gb/s", flit_size="32B")
    topo = topoAny(router=router, link_latency="20ns", host_link_latency="10ns")
    topo.import_graph(nx.cycle_graph(4), 1)
    return topo


def test_bandwidth_change_at_time_zero_is_applied():
    topo = make_ring()
    topo.set_link_bw(0, 1, "10Gb/s")
    ring_cost = CostModel(topo, LinkControl(**PORT)).price("allgather", "ring", "80kB", simulate=1)
    assert ring_cost.time_s == pytest.approx(ring_cost.simulated_s, rel=0.05)
    assert ring_cost.time_s >= 60e3 * 8 / 10e9


def test_link_change_within_the_estimated_time_is_rejected():
    topo = make_ring()
    topo.fail_link(0, 1, at="10us")
    model = FlowModel(topo, LinkControl(**PORT))
    assert model.price("allgather", "ring", "1kB").time_s < 1e-6
    for compute_estimate in (lambda: model.rank("allgather", "1MB"), lambda: model.transfer_times([(0, 1, "1MB")])):
        with pytest.raises(ConfigError, match="between routers 0 and 1 changes at 10 us"):
            compute_estimate()


def test_slow_nic_limits_a_platform_estimate(tmp_path):
    topo, nic = topoPlatform(load_xml(tmp_path, make_cluster(3))), LinkControl(**PORT | {"link_bw": "100MB/s"})
    job = CollectiveJob(0, 3, network_interface=nic)
    job.addCollective("allgather", "30kB", "ring")
    simulated_time = make_system(topo, job).run().collectives[0].time_s
    assert CostModel(topo, nic).price("allgather", "ring", "30kB").time_s == pytest.approx(simulated_time, rel=0.1)


def test_flat_algorithm_is_limited_by_slower_intra_machine_links():
    model = CostModel(group_size=4, beta="1GB/s", inter_beta="10GB/s")
    assert model.price("allgather", "ring", "8GB", 8).beta_s == pytest.approx(7)
