"""Packet-level runs on platforms."""

import itertools
import json
import random
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from platforms import MACHINE, load_xml, make_cluster, make_hosts, make_link, make_route, make_zone, write_platform

import merlinpy
from merlinpy import ConfigError, LinkControl, OfferedLoadJob, System, load_platform, topoPlatform


def measure_finish_times(path, transfers, **options):
    trace_path = path.parent / "trace.csv"
    trace_path.write_text(
        "time_ns,src,dst,bytes\n" + "".join(f"0,{src},{dst},{size_bytes}\n" for src, dst, size_bytes in transfers)
    )
    results = merlinpy.run(path, messages=trace_path, message_size="4KiB", **options)
    assert results.packets.in_flight == 0
    finish_times = {flow.id: flow.finish_s for flow in results.flows}
    return [finish_times[f"{src}->{dst}"] for src, dst, _ in transfers]


def make_host_pair(*links, link_names="x"):
    return make_zone("Full", make_hosts("ab"), *links, make_route("a", "b", link_names))


PEER = '<peer id="{}" speed="1f" bw_in="1GBps" bw_out="3GBps" coordinates="{} 0 0.1"/>'
SINGLE_TRANSFERS = {
    "long and fast": (make_host_pair(make_link("x", "100Gbps", "50us")), "a", "b"),
    "no latency": (make_host_pair(make_link("x", "7TBps", "0")), "a", "b"),
    "slow middle": (
        make_host_pair(make_link("x", "9GBps", "9us"), make_link("y", "1MBps", "0"), link_names="x y x"),
        "a",
        "b",
    ),
    "twice over one link": (make_host_pair(make_link("x", latency="1us"), link_names="x x"), "a", "b"),
    "fat pipe": (make_host_pair(make_link("x", policy="FATPIPE")), "b", "a"),
    "vivaldi": (make_zone("Vivaldi", PEER.format("a", 0), PEER.format("b", 1)), "a", "b"),
    "limiters": (make_cluster(9, "TORUS", "3,3", limiter_link="300MBps"), "n0", "n8"),
    "dragonfly": (make_cluster(8, "DRAGONFLY", "2,3;2,2;2,1;1"), "n2", "n7"),
    "loopback": (make_cluster(2, loopback_bw="5GBps"), "n0", "n0"),
}


@pytest.mark.parametrize("name", SINGLE_TRANSFERS)
def test_single_transfer_matches_flow_level(tmp_path, name):
    platform_xml, src, dst = SINGLE_TRANSFERS[name]
    path, transfers = (
        write_platform(tmp_path, platform_xml),
        [(src, dst, 20_000_000 if name == "no latency" else 3_000_000)],
    )
    assert measure_finish_times(path, transfers) == pytest.approx(
        load_platform(path).transfer_times(transfers), rel=0.005
    )


@pytest.mark.parametrize(
    ("policy", "link_names", "seconds"), [("SHARED", "x", 2), ("SPLITDUPLEX", "x:UP", 1), ("FATPIPE", "x", 1)]
)
def test_bidirectional_transfers_follow_the_sharing_policy(tmp_path, policy, link_names, seconds):
    path = write_platform(tmp_path, make_host_pair(make_link("x", "1MBps", "1us", policy), link_names=link_names))
    assert measure_finish_times(path, [("a", "b", 10**6), ("b", "a", 10**6)]) == pytest.approx([seconds] * 2, rel=0.01)


def test_serialization_delay_is_that_of_the_bottleneck(tmp_path):
    links = make_link("x", "1GBps", "1us"), make_link("y", "1MBps", "2us"), make_link("z", "2MBps", "0")
    path = write_platform(tmp_path, make_host_pair(*links, link_names="x z y"))
    assert measure_finish_times(path, [("a", "b", 1000)]) == pytest.approx([1003e-6], rel=1e-5)


@settings(max_examples=10)
@given(link_lists=st.lists(st.lists(st.sampled_from("wxyz"), min_size=1, max_size=5), min_size=3, max_size=3))
def test_routes_never_deadlock_or_exceed_link_rate(tmp_path, link_lists):
    routes = [
        make_route(*host_pair, " ".join(link_names))
        for host_pair, link_names in zip(("ab", "bc", "ca"), link_lists, strict=True)
    ]
    path = write_platform(
        tmp_path, make_zone("Full", make_hosts("abc"), *(make_link(name, latency="1us") for name in "wxyz"), *routes)
    )
    transfers = [(src, dst, 40 * 4096) for src, dst in ("ab", "ba", "bc", "cb", "ca", "ac")]
    crossing_count = max(2 * sum(link_names.count(name) for link_names in link_lists) for name in "wxyz")
    assert max(measure_finish_times(path, transfers, buffer_size="4KiB")) >= 40 * crossing_count * 4096e-9


@pytest.mark.parametrize("seed", range(12))
def test_transfers_respect_link_bandwidth_and_latency(tmp_path, seed):
    """The last transfer on a shared link finishes no earlier than the link's total serialization time."""
    rng = random.Random(seed)
    policies = {name: rng.choice(["SHARED", "SHARED", "FATPIPE"]) for name in "vwxyz"}
    links = [
        make_link(name, rng.choice(["100MBps", "1GBps", "7GBps"]), rng.choice(["0", "1us", "20us"]), policy)
        for name, policy in policies.items()
    ]
    host_pairs = list(itertools.combinations("abcd", 2))
    routes = [make_route(*pair, " ".join(rng.choices("vwxyz", k=rng.randint(1, 3)))) for pair in host_pairs]
    path = write_platform(tmp_path, make_zone("Full", make_hosts("abcd"), *links, *routes))
    host_pairs = rng.sample(list(itertools.permutations("abcd", 2)), rng.randint(2, 8))
    transfers = [(src, dst, rng.choice([1, 100, 4096, 4097, 30_000])) for src, dst in host_pairs]
    platform = load_platform(path)
    routes = [platform.route(src, dst) for src, dst in host_pairs]
    for finish_times in (measure_finish_times(path, transfers), platform.transfer_times(transfers)):
        busy_times, last_finish_times = Counter(), Counter()
        for route, (_, _, size_bytes), finish_time in zip(routes, transfers, finish_times, strict=True):
            assert finish_time >= (route.latency + size_bytes / route.bandwidth) * (1 - 1e-9)
            for link in route.hops:
                busy_times[link] += link.shared * size_bytes / link.bandwidth
                last_finish_times[link] = max(last_finish_times[link], finish_time)
        assert all(last_finish_times[link] >= (link.latency + busy_times[link]) * (1 - 1e-9) for link in busy_times)


def test_saturated_backbone_is_diagnosed(tmp_path):
    topo = topoPlatform(write_platform(tmp_path, make_cluster(8, bb_bw="2GBps")))
    job = OfferedLoadJob(0, 8, link_bw="1GB/s", message_size="1KiB", offered_load=[0.1, 0.8], arrivals="poisson")
    job.addParams({"warmup_time": "200us", "collect_time": "300us", "drain_time": "10us"})
    job.pattern = merlinpy.UniformTarget()
    job.network_interface = LinkControl(link_bw=topo.nic_bw, input_buf_size="1KiB", output_buf_size="4KiB")
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    results = system.run(trace_packets=[(0, 0)])
    light_load, heavy_load = results.loads
    assert (light_load.saturated, heavy_load.saturated) == (False, True)
    assert 2950 < light_load.latency_ns.p50 < 3600  # two link latencies, and nearly 1024 ns of serialization
    assert heavy_load.accepted == pytest.approx(0.25, rel=0.01)
    assert [(diagnosis.limit, diagnosis.src) for diagnosis in results.diagnosis] == [
        ("none", "c_backbone"),
        ("link", "c_backbone"),
    ]
    assert "link c_backbone" in [delay.at for delay in results.packet_traces[0].delays]


def test_command_runs_a_platform(run_command, tmp_path):
    options = "--load", "0.1", "--message-size", "4KiB", "--warmup-time", "20us", "--collect-time", "100us"
    completed_process = run_command(
        "run", MACHINE, *options, "--traffic", "shift", "--json", "out.json", "--report", "out.html"
    )
    assert completed_process.returncode == 0, completed_process.stderr
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["network"]["endpoints"] == 20  # the file server runs no job
    assert results["loads"][0]["accepted"] == pytest.approx(0.1, rel=0.1)
    assert "rack_backbone" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"routing": "ugal"}, "--routing has no meaning for a platform"),
        ({"hosts": "a,b,q"}, "no host 'q'"),
        ({"hosts": "a,a"}, "twice"),
        ({"hosts": "a"}, "needs two"),
        ({"hosts": "a,c"}, "no route from"),
        ({"hosts": "a,b", "traffic": "worst_case"}, "no graph of routers"),
    ],
)
def test_invalid_run_options_are_rejected(tmp_path, options, message):
    path = write_platform(
        tmp_path, make_zone("Full", make_hosts("abc"), make_link("x", latency="1us"), make_route("a", "b", "x"))
    )
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(path, **options)


def test_platform_rejects_router_parameters_and_link_failures(tmp_path):
    topo = topoPlatform(load_xml(tmp_path, make_cluster(2)))
    with pytest.raises(ConfigError, match="cannot change"):
        topo.fail_link(0, 1)
    topo.router.link_bw = "1GB/s"
    with pytest.raises(ConfigError, match="router has no meaning"):
        System(topology=topo).run()


def test_ember_runs_through_a_source_routing_nic(tmp_path, write_script, capsys):
    def measure_round_trip(latency):
        merlinpy.run(
            write_script(f"""
            from merlinpy import topoPlatform
            from sst.ember import EmberMPIJob
            PlatformDefinition.setCurrentPlatform("firefly-defaults")
            topo = topoPlatform({str(write_platform(tmp_path, make_cluster(2, lat=latency)))!r})
            job = EmberMPIJob(0, 2)
            job.network_interface = SourceRoutingNIC(topo, link_bw="1GB/s", input_buf_size="8kB", output_buf_size="8kB")
            for motif in ("Init", "PingPong messageSize=64 iterations=1", "Fini"):
                job.addMotif(motif)
            system = System(topology=topo)
            system.allocateNodes(job, "linear")
            system.build()
            """)
        )
        return float(re.search(r"total time ([\d.]+) us", capsys.readouterr().out)[1])

    assert measure_round_trip("11us") - measure_round_trip("1us") == pytest.approx(40, rel=0.01)


def test_endpoints_preserve_declaration_order(tmp_path):
    assert topoPlatform(load_xml(tmp_path, make_cluster(0, radical="9-10,2"))).hosts == ["n9", "n10", "n2"]


def test_offered_load_requires_links_or_host_link_bw(tmp_path):
    host_elements = (f'<host id="{name}" speed="1Gf" coordinates="{x} 0 0"/>' for name, x in (("a", 0), ("b", 0.001)))
    path = write_platform(tmp_path, make_zone("Vivaldi", *host_elements))
    with pytest.raises(ConfigError, match="Give --host-link-bw"):
        merlinpy.run(path)
    assert merlinpy.run(path, host_link_bw="10Gb/s").loads[0].accepted == pytest.approx(0.2, rel=0.05)


def test_worst_case_pattern_runs_on_ethernet_beside_a_platform(tmp_path, write_script):
    script_text = f"""
        from merlinpy import EthernetNIC, EthernetSwitch, WorstCaseTarget, topoPlatform
        platform = topoPlatform({str(write_platform(tmp_path, make_cluster(2)))!r})
        make_system(platform, TestJob(0, 2, network_interface=configure_nic(LinkControl()))).build()
        ring = make_topo(router=EthernetSwitch(link_bw="8GB/s"))
        nic = EthernetNIC(link_bw="8GB/s")
        make_system(ring, make_load(ring, job_id=1, pattern=WorstCaseTarget(), network_interface=nic)).build()
    """
    assert merlinpy.run(write_script(script_text)).loads[-1].accepted == pytest.approx(0.3, abs=0.05)
