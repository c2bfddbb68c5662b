"""Collectives on the packet network."""

import json

import networkx as nx
import pytest
from networks import configure_nic, make_load, make_system, make_topo

from merlinpy import (
    BackgroundTrafficJob,
    CollectiveJob,
    ConfigError,
    LinkControl,
    MessageJob,
    NICplugin,
    SourceRoutingNIC,
    StallError,
    TestJob,
    UniformTarget,
)
from merlinpy.cost import CostModel, schedule
from merlinpy.traffic.collectives.algorithms import ALGORITHMS

BYTES_PER_SECOND = 8e9


def make_job(topo, job_id=0, size=None, cls=CollectiveJob, **attributes):
    nic = configure_nic(SourceRoutingNIC(topo))
    return cls(job_id, size or topo.getNumNodes(), network_interface=nic, **{"packet_size": "128B"} | attributes)


def run_collective(*arguments, graph=None, job=None, **options):
    topo = make_topo(graph)
    collective_job = make_job(topo, **job or {})
    collective_job.addCollective(*arguments, **options)
    return make_system(topo, collective_job).run().collectives[0]


@pytest.mark.parametrize("operation", ALGORITHMS)
def test_packet_count_of_every_algorithm_matches_its_schedule(operation):
    topo, size_bytes = make_topo(nx.cycle_graph(7)), 0 if operation == "barrier" else 1000
    job = make_job(topo, synchronize=False)
    for algorithm in ALGORITHMS[operation]:
        job.addCollective(operation, size_bytes, algorithm, ranks=[5, 0, 3, 6, 1, 2])
    results = make_system(topo, job).run()
    assert [result.algorithm for result in results.collectives] == list(ALGORITHMS[operation])
    packet_count = 0
    for result in results.collectives:
        assert result.time_s > 0
        options = {name: value for name, value in result.options.items() if name != "root"}
        expected_schedule = schedule(operation, result.algorithm, result.ranks, **options)
        sends = [send for rank in range(6) for step in expected_schedule.steps(rank, size_bytes) for send in step.sends]
        packet_count += sum(max(-(-send.size // 128), 1) for send in sends)
    assert results.packets.sent == results.packets.delivered == packet_count


def test_ring_allreduce_reaches_link_bandwidth_by_default():
    duration_s = run_collective("allreduce", "120kB", "ring", job={"packet_size": None}).time_s
    assert 1 <= duration_s / (2 * 3 / 4 * 120e3 / BYTES_PER_SECOND) <= 1.05


def test_reduction_takes_time_and_overlap_hides_it():
    baseline_time, serial_time, overlapped_time = (
        run_collective("allreduce", "16kB", "ring", job=job).time_s
        for job in ({}, {"reduce_bw": "16GB/s"}, {"reduce_bw": "16GB/s", "overlap": 1})
    )
    assert serial_time - baseline_time == pytest.approx(3 / 4 * 16e3 / 16e9, rel=0.02)
    assert overlapped_time == baseline_time


def test_consecutive_collectives_are_timed_in_isolation():
    topo = make_topo()
    job = make_job(topo)
    collective_arguments = [("reduce", "32kB", "tree"), ("gather", "16kB", "star"), ("allreduce", "16kB", "ring")]
    for arguments in collective_arguments:
        job.addCollective(*arguments)
    results = make_system(topo, job).run()
    isolated_times = [run_collective(*arguments).time_s for arguments in collective_arguments]
    assert [result.time_s for result in results.collectives] == pytest.approx(isolated_times, rel=0.05)
    stored_collectives = json.loads(results.to_json())["collectives"]
    assert [(result["operation"], result["algorithm"]) for result in stored_collectives] == [
        (operation, algorithm) for operation, _, algorithm in collective_arguments
    ]
    assert "gather of 16 kB on 4 ranks by star" in repr(results)


def test_collectives_on_disjoint_ranks_run_concurrently():
    topo = make_topo(nx.cycle_graph(8))
    first_job, second_job = make_job(topo, 0, 4), make_job(topo, 1, 2)
    first_job.addCollective("broadcast", "8kB", "tree", ranks=[0, 1], root=1)
    first_job.addCollective("broadcast", "8kB", "tree", ranks=[2, 3])
    second_job.addCollective("allreduce", "8kB")
    results = make_system(topo, first_job, second_job, make_load(topo, job_id=2, size=2)).run()
    rows = [(result.job, result.start_s, result.options.get("root")) for result in results.collectives]
    assert rows == [(0, 0, 1), (0, 0, 2), (1, 0, None)]


def test_background_collective_overlaps_computation():
    topo = make_topo()
    job = make_job(topo)
    job.addCollective("allreduce", "16kB", "ring", background=True)
    job.addCompute("10us")
    job.addWait()
    job.addCompute("1us")
    results = make_system(topo, job).run()
    assert results.simulated_time_ps == 11_000_000
    assert results.collectives[0].time_s == run_collective("allreduce", "16kB", "ring").time_s


def test_auto_selects_the_top_ranked_algorithm():
    graph = nx.cycle_graph(8)
    topo = make_topo(graph)
    model = CostModel(topo, configure_nic(SourceRoutingNIC(topo)), packet_size="128B")
    selections = [run_collective("allreduce", size_bytes, graph=graph) for size_bytes in ("8B", "32kB")]
    assert [selection.algorithm for selection in selections] == [
        model.rank("allreduce", selection.size_bytes).best.algorithm for selection in selections
    ]
    assert selections[0].algorithm != selections[1].algorithm


@pytest.mark.parametrize(
    "routing",
    [
        {"source_routing_algo": "valiant"},
        {"source_routing_algo": "UGAL_L"},
        {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"},
        {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "adaptive"},
    ],
)
def test_auto_works_on_any_routing_and_its_probes_are_not_counted(routing):
    topo = make_topo(nx.cycle_graph(6), **routing)
    job = CollectiveJob(0, 6, network_interface=configure_nic(LinkControl()))
    job.addCollective("allreduce", "2kB")
    results = make_system(topo, job).run()
    assert results.collectives[0].time_s > 0
    assert results.packets.detoured == round(results.packets.detoured_share * results.packets.sent)


def test_programs_mix_collectives_with_their_own_messages():
    def run_rank(rank):
        unmatched_receive = rank.recv()
        row_ranks = [0, 1] if rank.rank < 2 else [2, 3]
        yield [rank.collective("allreduce", "1kB"), rank.collective("allgather", "1kB", "ring", ranks=row_ranks)]
        assert not unmatched_receive.done
        yield rank.barrier()
        rank.send(rank.rank, 8)

    topo = make_topo()
    results = make_system(topo, make_job(topo, cls=MessageJob, program=run_rank)).run()
    operations = sorted(result.operation for result in results.collectives)
    assert operations == ["allgather", "allgather", "allreduce", "barrier"]


def test_mismatched_collective_arguments_stall():
    topo = make_topo()
    job = make_job(
        topo, cls=MessageJob, program=lambda rank: rank.collective("allreduce", 64 + (rank.rank == 1), "ring")
    )
    with pytest.raises(StallError, match=r"rank 1\) waits for .* ring allreduce of 65 B.*same arguments"):
        make_system(topo, job).run()


def test_packet_loss_error_reports_blocked_rank():
    class DropThirdPacket(NICplugin):
        packet_count = 0

        def process_incoming(self, request, vn):
            self.packet_count += 1
            return None if (request.dest, self.packet_count) == (1, 3) else request

    topo = make_topo()
    job = make_job(topo)
    job.network_interface.addPlugin(DropThirdPacket)
    job.addCollective("allgather", "4kB", "ring")
    with pytest.raises(StallError, match=r"rank 1\) waits for a message from rank 0 in a ring .* packets are missing"):
        make_system(topo, job).run()


def test_link_failure_error_reports_blocked_rank():
    topo = make_topo()
    topo.fail_link(0, 1, at="1us")
    job = make_job(topo)
    job.addCollective("allgather", "64kB", "ring")
    with pytest.raises(StallError, match=r"rank 1\) waits for a message from rank 0 in a ring allgather") as error_info:
        make_system(topo, job).run()
    assert error_info.value.results.collectives[0].time_s is None
    assert "The network dropped packets" in str(error_info.value)


@pytest.mark.parametrize("has_failure", [False, True])
@pytest.mark.parametrize("cls", [CollectiveJob, TestJob])
def test_background_traffic_does_not_hide_a_stall(cls, has_failure):
    topo = make_topo(nx.cycle_graph(6))
    if cls is TestJob:
        job = TestJob(
            0, 4, network_interface=configure_nic(SourceRoutingNIC(topo)), num_messages=200, message_size="64B"
        )
    else:
        job = make_job(topo, size=4)
        job.addCollective("allgather", "64kB", "ring")
        job.addCompute("5us")
    load_options = {"offered_load": 0.1, "message_size": "64B", "pattern": UniformTarget()}
    system = make_system(topo, job, BackgroundTrafficJob(1, 2, network_interface=job.network_interface, **load_options))
    if not has_failure:
        assert system.run().status == "finished"
        return
    topo.fail_link(0, 1, at="1us")
    with pytest.raises(StallError, match=r"(?s)only .* left.* waits .*dropped packets"):
        system.run()


@pytest.mark.parametrize("routing", ["weighted", "valiant"])
def test_choosing_an_algorithm_does_not_change_the_run(routing):
    def run_algorithm(algorithm, **options):
        topo = make_topo(nx.cycle_graph(5), source_routing_algo=routing)
        job = make_job(topo)
        job.addCollective("allgather", "5kB", algorithm, **options)
        return make_system(topo, job).run().collectives[0]

    selected_result = run_algorithm("auto")
    assert run_algorithm(selected_result.algorithm, **selected_result.options) == selected_result


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("allreduce",), {}, "needs the size"),
        (("barrier", "1kB"), {}, "carries no data"),
        (("allreduce", "1kB", "rnig"), {}, "no algorithm 'rnig'"),
        (("allreduce", "1kB"), {"ranks": [0, 4]}, "ranks: 4 is out of range"),
        (("allreduce", "1kB"), {"ranks": [1, 1]}, "none twice"),
        (("allreduce", "1kB"), {"ranks": 3}, "must list"),
        (("reduce", "1kB"), {"ranks": [0, 1], "root": 2}, "not among"),
        (("allreduce", "1kB"), {"servers": 4}, "fewer than"),
        (("allreduce", "1kB", "torus"), {"group_size": 3}, "must divide"),
        (("allreduce", "1kB"), {"segmants": 3}, "Did you mean 'segments'"),
    ],
)
def test_add_collective_rejects_invalid_arguments(arguments, options, message):
    with pytest.raises(ConfigError, match=message):
        CollectiveJob(0, 4).addCollective(*arguments, **options)


def test_job_without_collectives_is_rejected():
    topo = make_topo()
    with pytest.raises(ConfigError, match="nothing to do"):
        make_system(topo, make_job(topo)).run()
