"""The flow model on graphs, topologies and schedules, compared with packet-level simulation."""

import json

import networkx as nx
import pytest
from platforms import MACHINE, load_xml, make_cluster, make_link, make_route, make_zone, write_platform

from merlinpy import ConfigError, FlowModel, LinkControl, load_platform, topoTorus
from merlinpy.cost import CostModel
from merlinpy.network.graphs.files import save
from merlinpy.platforms.graph import platform_graph
from merlinpy.traffic.collectives.algorithms import ALGORITHMS


def test_a_flow_spreads_over_a_graphs_shortest_paths():
    graph = nx.cycle_graph("abcd")
    nx.set_edge_attributes(graph, "1GB/s", "link_bw")
    model = FlowModel(graph)
    assert (model.route("a", "c").bandwidth, model.route(0, 1).bandwidth) == pytest.approx((2e9, 1e9))
    transfer_times = model.transfer_times([("a", "c", "2GB"), ("c", "b", 10**9), ("a", "b", "1GB", "5s")])
    assert transfer_times == pytest.approx([1, 1, 6], rel=1e-6)


@pytest.mark.parametrize("routing", ["source", "ecmp"])
def test_single_transfer_on_a_graph_matches_packet_level(routing):
    graph = nx.path_graph(3)
    graph.edges[1, 2].update(link_bw="10Gb/s", latency="2us")
    model, transfers = FlowModel(graph, routing=routing), [(0, 2, "500kB", "1us")]
    assert model.transfer_times(transfers) == pytest.approx([403e-6], rel=0.002)
    assert model.packet_times(transfers) == pytest.approx(model.transfer_times(transfers), rel=0.005)


def test_flow_model_accepts_merlin_topologies():
    topo = topoTorus(shape="4", width="1", local_ports=1, link_latency="10ns", host_link_latency="10ns")
    port_parameters = {"link_bw": "1GB/s", "input_buf_size": "8KiB", "output_buf_size": "8KiB"}
    topo.router.addParams({**port_parameters, "xbar_bw": "4GB/s", "flit_size": "8B", "num_vns": 1})
    model = FlowModel(topo, LinkControl(**port_parameters))
    assert max(model.transfer_times([(0, 1, "1GB"), (2, 1, "1GB")])) == pytest.approx(2, rel=1e-6)


def test_schedule_times_match_analytical_values(tmp_path):
    platform = load_xml(tmp_path, make_cluster(4))
    assert FlowModel(platform).price("allreduce", "ring", "4GB").time_s == pytest.approx(6 * (1 + 2e-6), rel=1e-9)
    # The root sends three messages back to back, so the latency is paid once.
    assert FlowModel(platform).price("broadcast", "star", "1GB").time_s == pytest.approx(3 + 2e-6, rel=1e-9)
    reduction_cost = FlowModel(platform, gamma="2GB/s", sigma="1ms").price("allreduce", "ring", "4GB")
    assert (reduction_cost.alpha_s, reduction_cost.beta_s, reduction_cost.gamma_s) == pytest.approx(
        (6 * 2.002e-3, 6, 1.5)
    )
    assert FlowModel(load_xml(tmp_path, make_cluster(4, bb_bw="1GBps"))).price(
        "allgather", "ring", "4GB"
    ).beta_s == pytest.approx(12)


@pytest.mark.parametrize("operation", ALGORITHMS)
def test_schedules_terminate_and_best_estimate_matches_packet_simulation(tmp_path, operation):
    model = CostModel(write_platform(tmp_path, make_cluster(6)))
    ranking = model.rank(operation, None if operation == "barrier" else "96kB", simulate=1)
    assert all(0 < cost.time_s < 1e-2 for cost in ranking)
    assert ranking.best.time_s == pytest.approx(ranking.best.simulated_s, rel=0.1)


@pytest.mark.parametrize(("operation", "algorithm"), [("allreduce", "ring"), ("alltoall", "pairwise")])
def test_sampled_rounds_match_the_full_schedule(tmp_path, monkeypatch, operation, algorithm):
    monkeypatch.setattr("merlinpy.traffic.collectives.cost.flow_cost_model.MAX_SIMULATED_MESSAGES", 0)
    estimated_time = FlowModel(load_xml(tmp_path, make_cluster(60))).price(operation, algorithm, "60MB").time_s
    assert estimated_time == pytest.approx(59 * 1002e-6 * (2 if operation == "allreduce" else 1), rel=1e-9)


@pytest.mark.parametrize(("operation", "algorithm"), [("allreduce", "ring"), ("alltoall", "pairwise")])
def test_unrepresentative_rounds_are_not_extrapolated(tmp_path, monkeypatch, operation, algorithm):
    """A ring crosses between the two zones four times in sequence, and a sample of its rounds only once."""
    clusters = [make_cluster(25, id=name, prefix=name) for name in "ab"]
    route = make_route("a", "b", "wan", "zoneRoute", gw_src="aa_router", gw_dst="bb_router")
    platform = load_xml(tmp_path, make_zone("Full", *clusters, make_link("wan"), route))
    exact_time = FlowModel(platform).price(operation, algorithm, "50kB").time_s
    monkeypatch.setattr("merlinpy.traffic.collectives.cost.flow_cost_model.MAX_SIMULATED_MESSAGES", 0)
    assert FlowModel(platform).price(operation, algorithm, "50kB").time_s == exact_time


def test_run_beyond_the_time_limit_is_rejected(tmp_path):
    model = FlowModel(load_xml(tmp_path, make_cluster(2, bw="1Bps")))
    with pytest.raises(ConfigError, match="limit of simulated time"):
        model.packet_times([(0, 1, "2kB", "999000s")])


def test_a_platforms_other_hosts_can_be_named_but_run_no_jobs():
    model, transfers = FlowModel(MACHINE), [("node25", "files", 10**9), ("files", "spare1", 10**8)]
    assert model.transfer_times(transfers) == load_platform(MACHINE).transfer_times(transfers)
    assert model.price("barrier", "dissemination").rounds == 5
    assert {model.get_endpoint_name(transfer.dst) for transfer in model.pattern("shift", "1kB")} == set(
        load_platform(MACHINE).hosts[1:]
    )


def test_flows_command(run_command, tmp_path):
    platform = write_platform(tmp_path, make_cluster(3))
    (tmp_path / "trace.csv").write_text("time_us,src,dst,bytes\n0,n0,n1,100000\n500,n2,n1,200000\n")
    process = run_command("flows", platform, "--messages", "trace.csv", "--simulate", "--json", "out.json")
    assert "n2 to n1" in process.stdout and "702 us" in process.stdout
    for row, end_time in zip(
        json.loads((tmp_path / "out.json").read_text())["transfers"], (102e-6, 702e-6), strict=True
    ):
        assert (row["flow_s"], row["packet_s"]) == pytest.approx((end_time, end_time), rel=5e-3)
    assert "Mean of 6" in run_command("flows", platform, "--size", "2GB").stdout
    assert run_command("flows", platform, "--size", "1B", "--messages", "trace.csv").returncode == 2


@pytest.mark.parametrize("transfer", [("n0", "n9", 1), (0, 2, 1), (0, 1), (0, 1, "1GBps"), (0, 1, 1, -1), 7])
def test_invalid_transfer_is_rejected(tmp_path, transfer):
    with pytest.raises(ConfigError, match="the transfer"):
        FlowModel(write_platform(tmp_path, make_cluster(2))).transfer_times([transfer])


def test_platform_export_preserves_link_parameters(tmp_path):
    save(
        platform_graph(load_xml(tmp_path, make_cluster(9, "TORUS", "3,3", bw="3GiBps", lat="1.5us"))),
        tmp_path / "out.graphml",
    )
    model = FlowModel(tmp_path / "out.graphml")
    assert model.route("n0", "n1").bandwidth == pytest.approx(3 * 2**30, rel=1e-4)
    assert model.route("n0", "n4").latency - model.route("n0", "n1").latency == pytest.approx(1.55e-6, rel=0.01)
