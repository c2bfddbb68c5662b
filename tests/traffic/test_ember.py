"""Ember jobs. Their agreement with SST is in test_conformance.py."""

import re
from typing import ClassVar

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_router, make_system, make_topo
from platforms import load_xml, make_cluster

from merlinpy import ConfigError, LinkControl, PlatformDefinition, SourceRoutingNIC, StallError, System, topoPlatform
from merlinpy.ember import EmberMPIJob, Motif
from merlinpy.traffic.critical_path import HostCost
from merlinpy.traffic.ember.schedules import build_binary_tree, build_scatter_tree, get_tree_node
from merlinpy.traffic.ember.size_cost import Segment, SizeCost

NS = 1000


def make_job(topo, *motifs, job_id=0, node_count=2, core_count=1, nic_count=1, settings=None):
    PlatformDefinition.setCurrentPlatform("firefly-defaults")
    job = EmberMPIJob(job_id, node_count, core_count, nic_count)
    job.network_interface = configure_nic(SourceRoutingNIC(topo), output_buf_size="4kB")
    job.addParams(settings or {})
    for motif in ("Init", *motifs):
        job.addMotif(motif)
    return job


def make_network(endpoints):
    router = make_router(flit_size="64B", input_buf_size="4kB", output_buf_size="4kB")
    return make_topo(nx.complete_graph(2), endpoints, router=router)


def run_motifs(*motifs, node_count=2, nic_count=1, **options):
    topo = make_network(-(-node_count * nic_count // 2))
    return make_system(topo, make_job(topo, *motifs, node_count=node_count, nic_count=nic_count, **options)).run()


def time_ping_pong(size, **settings):
    return run_motifs(f"PingPong messageSize={size}", settings=settings).simulated_time_ps


# A round trip has two messages, and a rendezvous message crosses each NIC's bus more often than an eager one.
@pytest.mark.parametrize(
    ("size", "name", "value", "added_ns"),
    [
        (8, "nic.nic2host_lat", "1150ns", 4000),
        (8, "nic.txDelay_ns", 1050, 2000),
        (8, "nic.rxMatchDelay_ns", 1100, 2000),
        (8, "os.ctrl.matchDelay_ns", 1150, 2000),
        (8, "os.ctrl.txSetupModParams.base", "1130ns", 2000),
        (8, "os.ctrl.rxSetupModParams.range.0", "0-8:1us", 2000),
        (9, "os.ctrl.rxSetupModParams.range.0", "0-8:1us", 0),
        (8, "os.ctrl.txMemcpyModParams.range.0", "0-:25ns", 2000),
        (12_000, "nic.hostReadDelay_ns", 1200, 0),
        (12_001, "nic.hostReadDelay_ns", 1200, 2000),
    ],
)
def test_each_latency_parameter_adds_the_expected_time(size, name, value, added_ns):
    assert time_ping_pong(size, **{name: value}) - time_ping_pong(size) == pytest.approx(added_ns * NS, abs=16 * NS)


def test_long_message_uses_rendezvous():
    assert run_motifs("PingPong messageSize=12000").packets.sent == 2 * 6
    assert run_motifs("PingPong messageSize=12001").packets.sent == 2 * (6 + 3)


def test_cores_of_a_node_do_not_use_the_network():
    assert run_motifs("Alltoall bytes=20000", node_count=1, core_count=4, nic_count=2).packets.sent == 0
    assert run_motifs("Alltoall", node_count=2, core_count=4, nic_count=2).packets.sent == 8 * 4


@given(st.integers(1, 4), st.sampled_from([(1, 1), (2, 1), (2, 2)]), st.sampled_from([0, 1, 1600]), st.data())
def test_every_motif_terminates_for_any_rank_count(node_count, shape, count, data):
    core_count, nic_count = shape
    rank_count = node_count * core_count
    root_rank = data.draw(st.integers(0, rank_count - 1))
    motifs = [f"{name} count={count} root={root_rank}" for name in ("Reduce", "Bcast", "Scatter")]
    motifs += [f"Allreduce count={count}", f"Allgather count={count}", f"Alltoall bytes={count}", "Barrier"]
    motifs += [
        "Halo3D26 nx=3 ny=4 nz=5",
        f"Sweep3D pex={node_count} pey={core_count} nz=1",
        f"FFT3D nx=5 ny=7 npRow={core_count}",
    ]
    motifs += [f"{name} count={count}" for name in ("Allgatherv", "Alltoallv")]
    motifs += [f"{name} messagesizex={count * 9} iterations=1" for name in ("Halo2D", "Halo2DNBR")]
    motifs += [
        "Halo3D nx=50 ny=4 nz=50",
        "Sweep2D ny=3 y_block=2",
        f"NASLU pex={node_count} pey={core_count} nz=2",
        "Null",
    ]
    motifs += [f"Incast incasttarget={root_rank}", f"Random messagesize={count} iterations=3"]
    motifs += ["AllPingPong"] * (rank_count > 1) + ["BiPingPong"] * (rank_count % 2 == 0)
    motifs += ["MsgRate numMsgs=3"] * (rank_count == 2)
    selected_motifs = data.draw(st.lists(st.sampled_from(motifs), min_size=1, max_size=3))
    packet_counts = run_motifs(
        *selected_motifs, "Fini", node_count=node_count, core_count=core_count, nic_count=nic_count
    ).packets
    assert packet_counts.sent == packet_counts.delivered >= 2 * (node_count - 1)


@given(st.integers(1, 200), st.data())
def test_trees_reach_each_rank_once(ranks, data):
    root_rank = data.draw(st.integers(0, ranks - 1))
    for build_tree in (build_binary_tree, build_scatter_tree):
        tree_nodes = [get_tree_node(build_tree(ranks), rank, root_rank) for rank in range(ranks)]
        assert sorted(
            (child, rank, block_count) for rank in range(ranks) for child, block_count in tree_nodes[rank].children
        ) == [(rank, *tree_nodes[rank][:2]) for rank in range(ranks) if rank != root_rank]
    for rank, (_, block_count, children) in enumerate(tree_nodes):
        assert (ranks if rank == root_rank else block_count) == 1 + sum(subtree_size for _, subtree_size in children)


def test_result_lines(capsys):
    run_motifs("Ring messagesize=16", "Bcast count=3", "Halo3D26 nx=2 ny=2 nz=2", node_count=3, core_count=4)
    lines = re.sub(r"\d+\.\d{3,}", "#", capsys.readouterr().out).splitlines()
    assert "Ring total time # us, loop 1, bufLen 16, latency # us. bandwidth # GB/s" in lines
    assert "Bcast: ranks 12, loop 1, bytes 24, latency # us" in lines
    assert "Halo3D processor decomposition solution: 3x2x2" in lines


def test_linear_costs_interpolate_between_ranges():
    cost = SizeCost(
        0.0, "Linear", [Segment.parse("0-100:1ns"), Segment.parse("100-200:3ns"), Segment.parse("201-:4ns")]
    )
    assert [cost.compute_picoseconds(size) // NS for size in (50, 100, 150, 300)] == [50, 200, 450, 1200]


class UnmatchedReceive(Motif):
    def run(self, mpi):
        yield from mpi.recv(0, 8, tag=2) if mpi.rank else mpi.send(1, 8, tag=1)


def test_an_unmatched_receive_names_its_rank():
    with pytest.raises(StallError, match=r"rank 1\) waits in UnmatchedReceive for a message of 8 B from rank 0; no "):
        run_motifs("UnmatchedReceive")


class OversizedMessage(Motif):
    def run(self, mpi):
        yield from mpi.recv(0, 8) if mpi.rank else mpi.send(1, 9)


def test_a_message_longer_than_its_receive_is_an_error():
    with pytest.raises(ConfigError, match="rank 1 receives at most 8 B, and rank 0 sent 9 B"):
        run_motifs("OversizedMessage")


@pytest.mark.parametrize("get_template", [lambda job: job, lambda job: job.nic])
def test_statistics_use_sst_names(get_template):
    topo = make_network(1)
    job = make_job(topo, "PingPong messageSize=100")
    get_template(job).enableStatistics(["sentByteCount", "posted_receive_list"], {})
    rows = {(row.component, row.statistic): (row.sum, row.samples) for row in make_system(topo, job).run().statistics}
    assert rows["nic1", "sentByteCount"] == (145, 1)
    assert rows["nic0core0_EmberEP:OS:proto:process", "posted_receive_list"] == (0, 1)


class ReversedTags(Motif):
    MESSAGE_COUNT: ClassVar = 50

    def run(self, mpi):
        for tag in range(self.MESSAGE_COUNT):
            yield from mpi.recv(0, 8, self.MESSAGE_COUNT - 1 - tag) if mpi.rank else mpi.send(1, 8, tag)


def test_unexpected_messages_do_not_block_the_awaited_one():
    assert run_motifs("ReversedTags").packets.delivered == ReversedTags.MESSAGE_COUNT


def test_jobs_are_isolated_and_share_a_log(tmp_path):
    topo = make_network(2)
    jobs = [make_job(topo, motif, job_id=job_index) for job_index, motif in enumerate(["Barrier", "Ring"])]
    jobs[0].enableMotifLog(tmp_path / "motifs")
    jobs[1].enableMotifLog(tmp_path / "motifs", [1])
    system = make_system(topo, *jobs)
    assert system.run().simulated_time_ps == system.run().simulated_time_ps
    lines = (tmp_path / "motifs.log").read_text().splitlines()
    assert lines[0] == "0 0 0 Init 0 ns 180 ns"
    assert sorted(line[:10] for line in lines[3:]) == ["0 0 1 Barr", "0 1 1 Barr", "1 1 1 Ring"]


@pytest.mark.parametrize(
    ("motif", "message"),
    [
        ("Alreduce", "no motif 'Alreduce'. Did you mean 'Allreduce'"),
        ("", "no motif ''"),
        ("Allreduce count = 3", "not of the form name=value"),
        ("Allreduce count=many", "count: 'many' is not a whole number"),
        ("Barrier iterations=0", "iterations: '0' is out of range"),
        ("Bcast root=2", "ranks are 0 to 1"),
        ("PingPong rank2=2", "ranks are 0 to 1"),
        ("Halo3D26 pex=2 pey=2 pez=1", "must equal the job's 2 ranks"),
        ("Sweep3D pex=2", "pey must be set"),
        ("FFT3D npRow=3", "must divide"),
    ],
)
def test_invalid_motif_is_rejected(motif, message):
    with pytest.raises(ConfigError, match=message):
        run_motifs(motif)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nic.packetOverhead", 2040, "at least 32 bytes more"),
        ("nic.packetSize", None, "firefly-defaults"),
        ("nic.maxActiveRecvStreams", 4, "below SST's default of 16"),
        ("nic.numSendMachines", 2, "does not model"),
        ("os.ctrl.txSetupModParams.range.0", "10ns", "not a range of sizes"),
    ],
)
def test_invalid_parameter_is_rejected(name, value, message):
    with pytest.raises(ConfigError, match=message):
        run_motifs(settings={name: value})


def test_buffers_need_only_hold_the_packets_that_are_sent():
    assert run_motifs("Barrier", settings={"nic.packetSize": "1MB"}).packets.sent == 2
    with pytest.raises(ConfigError, match="buf_size"):
        run_motifs("PingPong messageSize=9000", settings={"nic.packetSize": "1MB"})


def test_unknown_motif_argument_causes_a_warning(capsys):
    assert run_motifs("Ring messageSize=9000").simulated_time_ps == run_motifs("Ring").simulated_time_ps
    assert "Ring does not read the argument 'messageSize'. Did you mean 'messagesize'?" in capsys.readouterr().err


def test_unit_suffix_is_ignored_as_in_sst(capsys):
    assert run_motifs("Barrier compute=700ns").simulated_time_ps == run_motifs("Barrier compute=700").simulated_time_ps
    assert not capsys.readouterr().err
    assert run_motifs("Barrier compute=7us").simulated_time_ps == run_motifs("Barrier compute=7").simulated_time_ps
    assert "compute=7us counts as 7, as in SST" in capsys.readouterr().err


def test_ember_is_loaded_only_on_import(write_script, run_command):
    script_text = """
        assert "merlinpy.traffic.ember" not in sys.modules
        import sst.ember
        PlatformDefinition.setCurrentPlatform("firefly-defaults")
        topo = make_topo()
        job = sst.ember.EmberMPIJob(0, 1, network_interface=configure_nic(LinkControl()))
        job.addMotif("Init")
        job.addMotif("Ring")
        make_system(topo, job).build()
    """
    process = run_command("run", write_script(script_text))
    assert process.returncode == 3
    assert "(rank 0) waits in Ring for rank 0 to receive" in process.stderr


class MixedSizes(Motif):
    """Sends messages of mixed sizes, so that a reordered message would match a receive buffer that is too small."""

    def run(self, mpi):
        for size in (3000, 8, 2000, 0) * 4:
            if mpi.rank == 0:
                yield from mpi.send(1, size)
            elif mpi.rank == 1:
                yield from mpi.recv(0, size)


def test_messages_keep_their_order_on_paths_of_unequal_latency():
    graph = nx.Graph()
    graph.add_nodes_from(range(4))
    graph.add_edges_from([(0, 2), (2, 1), (0, 3), (3, 1, {"latency": "5us"})])
    router = make_router(flit_size="64B", input_buf_size="8kB", output_buf_size="8kB")
    topo = make_topo(graph, router=router, source_routing_algo="valiant")
    results = make_system(topo, make_job(topo, "MixedSizes")).run()
    assert results.packets.delivered == 4 * 5


def get_critical_path(*motifs, **options):
    topo = make_network(1)
    job = make_job(topo, *motifs, **options)
    end_time = make_system(topo, job).run().simulated_time_ps
    path = max((endpoint.get_critical_path() for endpoint in job.instances), key=lambda path: path.end_time)
    assert path.end_time == end_time
    return path


@pytest.mark.parametrize(
    ("cost", "zero_cost_arguments", "zero_cost_settings"),
    [
        (HostCost.COMPUTE, "computetime=0", {}),
        (HostCost.PAGE_PINNING, "", {"os.ctrl.regRegionBaseDelay_ns": 0, "os.ctrl.regRegionPerPageDelay_ns": 0}),
        (
            HostCost.NIC_LATENCY,
            "",
            {"nic.nic2host_lat": "1ns", "nic.txDelay_ns": 0, "nic.rxMatchDelay_ns": 0, "nic.hostReadDelay_ns": 0},
        ),
    ],
)
def test_removing_a_host_cost_saves_its_time_on_the_critical_path(cost, zero_cost_arguments, zero_cost_settings):
    motif = "Sweep2D nx=20000 ny=1 computetime=9000"
    path = get_critical_path(motif)
    saved_time = (
        path.end_time - get_critical_path(f"{motif} {zero_cost_arguments}", settings=zero_cost_settings).end_time
    )
    assert saved_time == pytest.approx(path.host_times[cost], rel=0.05)
    assert 0 < path.network_time < path.end_time / 2


def test_message_on_a_platform_completes_with_its_last_bit(tmp_path):
    topo = topoPlatform(load_xml(tmp_path, make_cluster(2, bw="1MBps")))
    job = make_job(topo, "PingPong messageSize=1000")
    job.network_interface = LinkControl(link_bw="1GB/s", input_buf_size="4kB", output_buf_size="4kB")
    assert make_system(topo, job).run().simulated_time_ps >= 2 * 1045 * 10**6


@pytest.mark.parametrize("is_graph_attribute", [True, False])
def test_message_is_no_faster_than_a_slow_link_between_routers(is_graph_attribute):
    graph = nx.Graph([(0, 1, {"link_bw": "1MB/s"} if is_graph_attribute else {})])
    topo = make_topo(graph, router=make_router(flit_size="64B", input_buf_size="4kB", output_buf_size="4kB"))
    if not is_graph_attribute:
        topo.set_link_bw(0, 1, "1MB/s")
    assert make_system(topo, make_job(topo, "PingPong messageSize=1000")).run().simulated_time_ps >= 2 * 1000 * 10**6


def test_allocation_that_splits_a_node_is_rejected():
    topo = make_network(2)
    system = System(topology=topo)
    system.allocateNodes(make_job(topo, "Barrier", node_count=1, core_count=2, nic_count=2), "indexed", [1, 2])
    with pytest.raises(ConfigError, match=r"setTopology\(topo, 2\)"):
        system.run()
