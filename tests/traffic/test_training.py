"""The training job, and the symmetry that the flow level uses."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import make_system

import merlinpy
from merlinpy import CollectiveJob, ConfigError, Nccl, Program, TrainingJob, topoCluster
from merlinpy.traffic.flow_level.refinement import refine_colours

EXPERIMENT = Path(__file__).parents[2] / "topologies" / "llm-70b-256.yaml"
MODEL = {"layers": 4, "hidden_size": 256, "sequence_length": 128, "flops": "10Tflop/s", "attention_flops": False}
LAYER_PARAMETERS = 12 * 256**2
LAYER_SECONDS = 6 * LAYER_PARAMETERS * 128 / 10e12  # forward and backward, for one micro-batch
IDEAL_NETWORK = {"nic_bw": "1000Tb/s", "scale_up_bw": "2000Tb/s", "link_latency": "1ps", "scale_up_latency": "1ps"}


def run_training(cluster, stop_at=None, **attributes):
    topology = topoCluster(**cluster)
    attributes = MODEL | {"library": Nccl(algorithm="ring", overheads=False)} | attributes
    return make_system(topology, TrainingJob(0, topology.getNumNodes(), **attributes)).run(stop_at)


def get_sent_bytes(results, link_name, bandwidth):
    (link,) = [link for link in results.links if link.src == link_name]
    return link.utilization * results.simulated_time_ps / 1e12 * bandwidth


@pytest.mark.parametrize(("stages", "micro_batches"), [(1, 2), (2, 1), (4, 2), (4, 7)])
def test_the_bubble_follows_the_1f1b_formula(stages, micro_batches):
    cluster = {"servers": stages, "gpus_per_server": 1, **IDEAL_NETWORK}
    results = run_training(cluster, pipeline_parallel=stages, micro_batches=micro_batches, flops="10Gflop/s")
    (iteration,), stage_seconds = results.iterations, 1000 * LAYER_SECONDS * 4 / stages
    assert iteration.compute_s == pytest.approx(micro_batches * stage_seconds)
    assert iteration.bubble_s == pytest.approx((stages - 1) * stage_seconds, rel=1e-4)
    assert iteration.tokens_per_s == pytest.approx(128 * micro_batches / iteration.time_s)


@pytest.mark.parametrize(("sharding", "vector_count"), [("none", 2), ("optimizer", 2), ("full", 3 * 2)])
def test_data_parallelism_moves_the_volumes_of_zero(sharding, vector_count):
    results = run_training({"servers": 4, "gpus_per_server": 1}, sharding=sharding, micro_batches=2)
    expected_bytes = vector_count * 3 / 4 * 4 * LAYER_PARAMETERS * 2
    assert get_sent_bytes(results, "gpu1 NIC out", 50e9) == pytest.approx(expected_bytes)


def test_tensor_and_expert_parallelism_move_their_activations():
    attributes = {"tensor_parallel": 2, "expert_parallel": 2, "expert_interval": 2, "experts_per_token": 2}
    results = run_training({"servers": 2, "gpus_per_server": 2}, **attributes)
    activation_bytes = 128 * 256 * 2
    assert get_sent_bytes(results, "gpu0 scale-up out", 450e9) == pytest.approx(4 * 4 * activation_bytes)
    # The experts have no replicas, so two layers reduce only their attention block.
    gradient_bytes = (2 + 2 / 3) * LAYER_PARAMETERS
    assert get_sent_bytes(results, "gpu0 NIC out", 50e9) == pytest.approx(2 * 4 * activation_bytes / 2 + gradient_bytes)
    assert results.iterations[0].compute_s == pytest.approx(LAYER_SECONDS / 2 * (2 + 2 * 5 / 3))


def test_overlap_hides_all_but_the_last_reduction():
    cluster = {"servers": 2, "gpus_per_server": 1}
    overlapped, serial = (run_training(cluster, overlap_gradients=flag).iterations[0] for flag in (True, False))
    assert serial.exposed_data_s == pytest.approx(4 * overlapped.exposed_data_s)


@pytest.mark.parametrize(("servers", "gpus_per_server"), [(2, 4), (3, 2), (4, 1)])
def test_an_alltoall_across_servers_has_no_incast(servers, gpus_per_server):
    rank_count = servers * gpus_per_server
    job = CollectiveJob(0, rank_count, fidelity="flow", library=Nccl(overheads=False))
    job.addCollective("alltoall", rank_count * 10**7)
    results = make_system(topoCluster(servers=servers, gpus_per_server=gpus_per_server), job).run()
    assert results.collectives[0].time_s == pytest.approx((rank_count - gpus_per_server) * 1e7 / 50e9, rel=0.02)
    assert get_sent_bytes(results, "gpu1 NIC in", 50e9) == pytest.approx((rank_count - gpus_per_server) * 1e7)


def test_a_straggler_delays_its_group():
    results = run_training({"servers": 1, "gpus_per_server": 4}, tensor_parallel=4, stragglers={2: 2.0}, recompute=True)
    compute_s = LAYER_SECONDS * 4 / 3
    assert [rank.compute_s for rank in results.ranks] == pytest.approx([compute_s, compute_s, 2 * compute_s, compute_s])
    assert results.ranks[0].exposed_communication_s > compute_s
    assert {timeline.rank for timeline in results.rank_timelines} == {0, 2}


@st.composite
def draw_setups(draw):
    gpus_per_server, servers = draw(st.sampled_from([(1, 8), (2, 4), (4, 2), (2, 6), (2, 8)]))
    cluster = {
        "servers": servers,
        "gpus_per_server": gpus_per_server,
        "layout": draw(st.sampled_from(["rail", "tor"])),
        "gpus_per_leaf": draw(st.sampled_from([2, 4])),
        "oversubscription": draw(st.sampled_from([1, 2, 4])),
        "fabric": draw(st.sampled_from(["credits", "credits", "dcqcn"])),
    }
    tensor_parallel, stages = draw(st.sampled_from([(1, 1), (2, 1), (4, 1), (1, 2), (2, 2), (1, 4)]))
    data_parallel = servers * gpus_per_server // (tensor_parallel * stages)
    job = {
        "tensor_parallel": tensor_parallel,
        "pipeline_parallel": stages,
        "expert_parallel": draw(st.sampled_from([degree for degree in (1, 2, 3, 4) if data_parallel % degree == 0])),
        "sharding": draw(st.sampled_from(["none", "optimizer", "full"])),
        "micro_batches": draw(st.integers(1, 3)),
        "library": draw(st.sampled_from([None, Nccl(algorithm="ring", overheads=False)])),
        "stragglers": draw(st.sampled_from([{}, {}, dict.fromkeys(range(gpus_per_server), 1.5)])),
    }
    return cluster, job


@settings(max_examples=15)
@given(draw_setups())
def test_symmetry_does_not_change_the_results(setup):
    cluster, job = setup
    reduced, complete = (run_training(cluster, symmetry=flag, **job) for flag in (True, False))
    assert complete.run.flow_level_ranks == len(complete.ranks)
    assert [link.src for link in reduced.links] == [link.src for link in complete.links]
    assert reduced.utilization() == pytest.approx(complete.utilization(), rel=1e-6)
    for name in ("ranks", "iterations"):
        for row, expected_row in zip(getattr(reduced, name), getattr(complete, name), strict=True):
            assert asdict(row) == pytest.approx(asdict(expected_row), rel=1e-6, abs=1e-10)
    _, time_s, *parts, _ = asdict(reduced.iterations[0]).values()
    assert sum(parts) == pytest.approx(time_s)


def test_symmetry_applies_to_a_collective_job_on_an_oversubscribed_fabric():
    results = {}
    for symmetry in (True, False):
        job = CollectiveJob(0, 16, fidelity="flow", symmetry=symmetry)
        job.addCollective("allreduce", "1MB", "ring", background=True)
        for _ in range(4):
            job.addCollective("alltoall", "2MB", "pairwise")
        results[symmetry] = make_system(
            topoCluster(servers=16, gpus_per_server=1, gpus_per_leaf=4, oversubscription=4), job
        ).run()
    assert results[True].run.flow_level_ranks == 4
    times = {flag: [collective.finish_s for collective in result.collectives] for flag, result in results.items()}
    assert times[True] == pytest.approx(times[False], rel=1e-6)


@given(st.lists(st.integers(0, 1), min_size=1, max_size=12), st.integers(1, 3))
def test_refinement_finds_the_period_of_a_labelled_ring(labels, repeat_count):
    labels *= repeat_count
    size = len(labels)
    neighbours = [[(vertex - 1) % size, (vertex + 1) % size] for vertex in range(size)]
    colours = refine_colours(
        labels, neighbours, lambda vertex, colours: tuple(colours[peer] for peer in neighbours[vertex]), lambda _: False
    )
    period = next(shift for shift in range(1, size + 1) if labels[shift:] + labels[:shift] == labels)
    assert len(set(colours)) == period and colours[period:] + colours[:period] == colours


def test_the_flow_level_matches_the_packet_level():
    cluster = {"servers": 4, "gpus_per_server": 2, "gpus_per_leaf": 2, "oversubscription": 2, "packet_size": "4KiB"}
    job = {"layers": 2, "tensor_parallel": 2, "pipeline_parallel": 2, "expert_parallel": 2, "micro_batches": 2}
    flow, packet = (run_training(cluster, fidelity=name, **job).iterations[0] for name in ("flow", "packet"))
    assert flow.time_s == pytest.approx(packet.time_s, rel=0.05)
    assert flow.compute_s == packet.compute_s < 0.5 * packet.time_s


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (
            {"tensor_parallel": 3},
            r"8 GPUs, but tensor_parallel \(3\) x pipeline_parallel \(1\) x data_parallel \(2\) is 6",
        ),
        ({"tensor_parallel": 2, "data_parallel": 8}, "is 16"),
        ({"expert_parallel": 3}, r"expert_parallel \(3\) must divide data_parallel \(8\)"),
        ({"expert_parallel": 4, "experts": 6}, r"must divide experts \(6\)"),
        ({"experts_per_token": 2}, "exceeds experts"),
        ({"pipeline_parallel": 8}, "exceeds layers"),
        ({"stragglers": {8: 2}}, "names rank 8"),
        ({"stragglers": {1: 0}}, "slowdown"),
        ({"flops": "fast"}, "500Tflop/s"),
        ({"flops": 500}, "500Tflop/s"),
        ({"timeline_ranks": [8]}, "timeline_ranks"),
    ],
)
def test_invalid_parameters_are_refused(attributes, message):
    with pytest.raises(ConfigError, match=message):
        run_training({"servers": 1}, **attributes)


def test_a_subclass_can_replace_the_programs():
    class TwoReductions(TrainingJob):
        def create_programs(self):
            program = Program()
            for _ in range(2):
                program.add_collective(Program.parse_call(self.ranks, "allreduce", "8MB", "ring"), stream=0)
            return [program] * self.ranks

    job = TwoReductions(0, 8, **MODEL, library=Nccl(overheads=False))
    results = make_system(topoCluster(servers=1), job).run()
    assert results.run.flow_level_ranks == 1
    assert get_sent_bytes(results, "gpu5 scale-up in", 450e9) == pytest.approx(2 * 14e6)


def test_a_stopped_iteration_is_unfinished():
    results = run_training({"servers": 1}, stop_at="50us")
    assert results.iterations[0].time_s is results.ranks[0].finish_s is None
    assert results.ranks[0].compute_s == pytest.approx(50e-6)
    assert "unfinished" in repr(results)


def test_the_70b_experiment_with_its_report_and_timeline(tmp_path):
    results = merlinpy.run(EXPERIMENT, overrides={"jobs.0.layers": 8}, timeline=tmp_path / "timeline.json")
    assert results.run.flow_level_ranks == 4 and len(results.ranks) == 256
    assert results.iterations[0].compute_s == pytest.approx(0.0841, rel=1e-3)
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert {"forward 0", "backward 7", "tensor: allreduce", "bubble: forward 0"} <= {event["name"] for event in events}
    results.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "exposed expert communication" in page and "rank 192" in page


@pytest.mark.parametrize("failures", [{"fail_links": 0.2}, {"fail_links": 0.2, "fail_at": "1us"}])
def test_the_flow_level_refuses_random_failures(failures):
    with pytest.raises(ConfigError, match="cannot represent a link that fails"):
        run_training({"servers": 2, "gpus_per_server": 2, **failures})


@pytest.mark.parametrize("is_graph", [False, True])
def test_ultra_ethernet_sprays_under_ecmp_at_the_flow_level(is_graph):
    shape = {"servers": 4, "gpus_per_server": 2, "layout": "tor", "gpus_per_leaf": 2}
    cluster = ({"graph": merlinpy.graphs.cluster(**shape)} if is_graph else shape) | {"fabric": "uet"}
    model = {"layers": 1, "hidden_size": 2048, "flops": "100Pflop/s", "tensor_parallel": 2}
    source_time, ecmp_time = (
        run_training(cluster | {"routing": routing}, **model).iterations[0].time_s for routing in ("source", "ecmp")
    )
    assert ecmp_time == pytest.approx(source_time, rel=0.1)
