"""Intentional differences from SST."""

import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, Probe, TwoVnProbe, deliver_packets, list_arrivals

import merlinpy as m


def test_reorder_buffer_releases_packets_simultaneously():
    topo = make_topo(nx.cycle_graph(6))
    packets = [Packet(0, 1, path=(5, 4, 3, 2, 1))] + [Packet(0, 1)] * 3
    overtaken_arrival, *early_arrivals = deliver_packets(topo, packets)
    assert all(arrival.time < overtaken_arrival.time for arrival in early_arrivals)
    ordered_arrivals = deliver_packets(
        topo, packets, configure_nic(m.SourceRoutingNIC(topo, use_reorderLinkControl=True))
    )
    assert [arrival.time for arrival in ordered_arrivals] == [overtaken_arrival.time] * 4


def test_reordering_latency_is_independent_of_warmup_time():
    def measure_latency(warmup_time):
        topo = make_topo(nx.petersen_graph(), source_routing_algo="UGAL")
        nic = configure_nic(m.SourceRoutingNIC(topo, use_reorderLinkControl=True))
        job = make_load(topo, network_interface=nic, offered_load=0.5, warmup_time=warmup_time)
        return make_system(topo, job).run().loads[0].latency_ns.mean

    assert measure_latency("4us") == pytest.approx(measure_latency("1us"), rel=0.1)


def test_full_endpoint_buffer_applies_backpressure(tmp_path, capsys):
    source_path = Path(__file__).parents[1] / "conformance/any/arbiter_lru.py"
    shutil.copy(source_path.with_suffix(".graphml"), tmp_path)
    case_path = tmp_path / source_path.name
    assert "input buffer filled" not in str(m.run(source_path))
    case_path.write_text(source_path.read_text().replace("nic.addPlugin", "nic.input_buf_size = '256B'\nnic.addPlugin"))
    assert "input buffer filled" in str(m.run(case_path))
    output = capsys.readouterr().out
    assert "228.556 ns" in output and "2.11284 us" in output


@pytest.mark.parametrize("algorithm", ["UGAL", "UGAL_THRESHOLD"])
def test_ugal_selects_paths_from_custom_routing_table(algorithm):
    topo = make_topo(source_routing_algo=algorithm)
    clockwise_table = {
        src: {dst: [(1, [(src + i + 1) % 4 for i in range((dst - src) % 4)])] for dst in range(4)} for src in range(4)
    }
    anticlockwise_table = {
        src: {dst: [(1, [(src - i - 1) % 4 for i in range((src - dst) % 4)])] for dst in range(4)} for src in range(4)
    }
    for table, path in ((clockwise_table, [1, 2]), (anticlockwise_table, [3, 2])):
        assert deliver_packets(topo, [Packet(0, 2)], configure_nic(m.SourceRoutingNIC(topo, table)))[0].path == path


def test_blocked_virtual_network_does_not_block_another():
    class Vn1OnlyProbe(TwoVnProbe):
        def handle_arrival(self, vn):
            if vn == 1:
                self.receive_packet(vn)

    topo = make_topo(nx.path_graph(3), router=make_router(num_vns=2, input_buf_size="64B", output_buf_size="64B"))
    packets = [Packet(0, 2, 64, vn=0)] * 12 + [Packet(0, 2, 64, vn=1, time=5_000_000)] * 3
    job = Vn1OnlyProbe(3, packets, configure_nic(m.SourceRoutingNIC(topo), input_buf_size="64B"))
    with pytest.raises(m.StallError):
        make_system(topo, job).run()
    assert [arrival.index for arrival in list_arrivals(job)] == [12, 13, 14]


@pytest.mark.parametrize(("algorithm", "max_vc_count"), [("weighted", 12), ("UGAL", 23)])
def test_vc_count_covers_the_longest_path(algorithm, max_vc_count):
    topo = make_topo(nx.path_graph(12), source_routing_algo=algorithm)
    assert deliver_packets(topo, [Packet(0, 11)])[0].path == list(range(1, 12))
    assert 12 <= topo.instances[0].get_vc_counts()[0] <= max_vc_count
    topo.vcs_per_vn = 11
    with pytest.raises(m.ConfigError, match=r"vcs_per_vn is 11.*Raise vcs_per_vn"):
        make_system(topo).run()


def test_short_paths_use_eight_vcs():
    topo = make_topo()
    deliver_packets(topo, [])
    assert topo.instances[0].get_vc_counts() == [8]


def test_test_job_with_broadcast_runs_on_ten_routers(capsys):
    topo = make_topo(nx.petersen_graph(), 2)
    nic = configure_nic(m.SourceRoutingNIC(topo))
    results = make_system(topo, m.TestJob(0, 20, num_messages=2, send_untimed_bcast=True, network_interface=nic)).run()
    output = capsys.readouterr().out
    assert output.count("received all packets (total of 40)!") == 20 and " got " not in output
    assert results.packets.delivered == 800


@pytest.mark.parametrize("buffer", ["input_buf_size", "output_buf_size"])
@pytest.mark.parametrize("owner", ["router", "NIC"])
def test_packet_exceeding_buffer_size_is_rejected(owner, buffer):
    topo = make_topo()
    job = make_load(topo, message_size="72B")
    setattr(topo.router if owner == "router" else job.network_interface, buffer, "64B")
    with pytest.raises(m.ConfigError, match=rf"72 B .* {owner}'s {buffer} of 64 B"):
        make_system(topo, job).run()
    with pytest.raises(m.ConfigError, match=rf"72 B .* {owner}'s {buffer} of 64 B"):
        deliver_packets(topo, [Packet(0, 1, 72)], job.network_interface)


class SelfTarget(m.TargetGenerator):
    def next_target(self):
        return self.endpoint_id


@pytest.mark.parametrize(
    ("pattern", "size"),
    [
        (m.ShiftTarget(shift=4), 4),
        (m.BitComplementTarget(), 3),
        (m.UniformTarget(), 1),
        (m.UniformTarget(min=2, max=2), 4),
        (SelfTarget(), 4),
    ],
)
def test_pattern_with_only_self_target_is_rejected(pattern, size):
    topo = make_topo()
    with pytest.raises(m.ConfigError, match="no target but itself"):
        make_system(topo, make_load(topo, size=size, pattern=pattern)).run()


def test_unknown_path_selector_is_rejected():
    topo = make_topo()
    with pytest.raises(m.ConfigError, match=r"'round_robin'.*weighted_round_robin"):
        deliver_packets(topo, [], configure_nic(m.SourceRoutingNIC(topo, path_selection_algorithm="round_robin")))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_2048_endpoints_fit_in_500_mb(write_script):
    case_path = write_script("""
        topo = make_topo(nx.random_regular_graph(16, 512, seed=1), 4)
        nic = configure_nic(SourceRoutingNIC(topo, topo.calculate_routing_table()))
        job = make_load(topo, network_interface=nic, offered_load=0.1, warmup_time="0ns", collect_time="120ns")
        assert make_system(topo, job).run().packets.delivered > 2048
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """)
    process = subprocess.run([sys.executable, "-m", "merlinpy", "run", case_path], capture_output=True, check=True)
    assert int(process.stdout.split()[-1]) < 500_000  # kB


def test_parallel_links_share_the_load():
    topo = make_topo(nx.MultiGraph([(0, 1)] * 3), 2)
    packet_counts = [link.packets for link in make_system(topo).run().links]
    assert len(packet_counts) == 6 and min(packet_counts) > max(packet_counts) / 3


# SST aborts on each of the following configurations.


def test_router_without_endpoints_forwards_packets():
    graph = nx.star_graph(2)
    graph.nodes[0]["endpoints"] = 0
    assert deliver_packets(make_topo(graph), [Packet(0, 1)])[0].path == [0, 2]


def test_source_routing_uses_allocated_nodes():
    topo = make_topo(nx.path_graph(5))
    job = Probe(2, [Packet(0, 1), Packet(1, 0)], configure_nic(m.SourceRoutingNIC(topo)))
    system = m.System(topology=topo)
    system.allocateNodes(job, "indexed", [4, 2])
    system.run()
    assert [arrival.path for arrival in list_arrivals(job)] == [[3, 2], [3, 4]]
