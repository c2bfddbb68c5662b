"""Time-varying profiles and Wi-Fi. Times marked as SimGrid's were measured with SimGrid 3.32."""

import math
import random

import pytest
from platforms import load_xml, make_hosts, make_link, make_route, make_zone
from pytest import approx

import merlinpy
from merlinpy import ConfigError, FlowEngine
from merlinpy.applications import Job, run_jobs
from merlinpy.platforms.profile_file import parse_profile


def load_pair(tmp_path, kind, events, element="l", period=-1):
    """Load hosts a and b of 1 Gflop/s, joined by the link l of 1 MB/s and 1 ms, with one profile."""
    trace = f'<trace id="t" periodicity="{period}">{events}</trace>'
    trace += f'<trace_connect kind="{kind}" trace="t" element="{element}"/>'
    return load_xml(
        tmp_path, make_zone("Full", make_hosts("ab"), make_link("l", "1MBps"), make_route("a", "b", "l"), trace)
    )


def make_model(task, iterations=1):
    return {"phases": [{"iterations": iterations, "tasks": [task]}]}


@pytest.mark.parametrize(
    ("kind", "events", "simgrid_transfer_time", "simgrid_task_time"),
    [
        ("BANDWIDTH", "1 2000000\n2 500000", 6.002, 4.002),
        ("LATENCY", "0 0.1\n1 0.3", 4.1, 4.1),
        ("LINK_AVAIL", "1 0\n2 1", math.inf, math.inf),
    ],
)
def test_link_profiles_give_simgrid_times(tmp_path, kind, events, simgrid_transfer_time, simgrid_task_time):
    platform, engine = load_pair(tmp_path, kind, events), FlowEngine()
    assert platform.transfer_times([("a", "b", 4e6)]) == approx([simgrid_transfer_time])
    task = engine.start_task(platform.parallel_task(transfers=[("a", "b", 4e6)]))
    engine.run()
    assert task.end == approx(simgrid_task_time)


def test_profile_file_is_found_beside_the_platform(tmp_path):
    (tmp_path / "bandwidth.txt").write_bytes(b"\xef\xbb\xbf# B/s\r\n0 5e5 \r\n1\t2.5e5\r\nLOOPAFTER 1\r\n")
    link = '<link id="l" bandwidth="1MBps" bandwidth_file="bandwidth.txt"/>'
    platform = load_xml(tmp_path, make_zone("Full", make_hosts("ab"), link, make_route("a", "b", "l")))
    assert platform.transfer_times([("a", "b", 2e6)]) == approx([5])
    assert merlinpy.FlowModel(platform.path).transfer_times([("a", "b", "250kB", "1s")]) == approx([2])
    with pytest.raises(ConfigError, match="has a profile"):
        merlinpy.run(platform.path)


@pytest.mark.parametrize("seed", range(10))
def test_compute_time_is_the_inverse_of_the_integrated_speed(tmp_path, seed):
    generator = random.Random(seed)
    factors = [0.5, *(generator.choice([0, 0.25, 1, 2]) for _ in range(4))]
    events = "\n".join(f"{index * 0.7} {factor}" for index, factor in enumerate(factors))
    platform = load_pair(tmp_path, "SPEED", events, "a", period=3.5)
    iteration_count, seconds = generator.choice([1, 7, 100_000]), generator.uniform(1, 20)
    task = {"type": "cpu", "flops": seconds * 1e9 / iteration_count, "computation_pattern": "uniform"}
    finish_time = run_jobs(platform, Job(make_model(task, iteration_count), ["a"])).jobs[0].finish_s
    interval_count, remainder = divmod(finish_time, 0.7)
    full_seconds = sum(0.7 * factors[index % 5] for index in range(int(interval_count)))
    assert full_seconds + remainder * factors[int(interval_count) % 5] == approx(seconds)


def test_job_fails_with_its_host_and_the_next_waits_for_the_repair(tmp_path):
    platform, model = load_pair(tmp_path, "HOST_AVAIL", "3 0\n8 1", "b"), make_model({"type": "idle", "delay": 1}, 5)
    jobs = run_jobs(platform, [Job(model, 2), Job(model, 2)]).jobs
    assert [(job.state, job.start_s, job.finish_s) for job in jobs] == [("failed", 0, 3), ("finished", 8, 13)]


def test_job_fails_with_its_link(tmp_path):
    model = make_model({"type": "cpu", "bytes": 1e5, "communication_pattern": "all_to_all"}, 1000)
    job = run_jobs(load_pair(tmp_path, "LINK_AVAIL", "20 0"), Job(model, 2)).jobs[0]
    assert (job.state, job.finish_s) == ("failed", approx(20))


def test_stochastic_profile_is_reproducible_and_has_its_mean_delay():
    profiles = [parse_profile("p", "STOCHASTIC LOOP\nEXP 2 UNIF 1 3", "p.txt") for _ in range(2)]
    time = 0.0
    for _ in range(2000):
        time = profiles[0].get_interval(time).end
    assert time == approx(1000, rel=0.1)
    assert profiles[0].get_interval(500) == profiles[1].get_interval(500)


def test_wifi_stations_share_air_time(tmp_path):
    cell = make_zone(
        "Wifi",
        '<prop id="access_point" value="ap"/><router id="ap"/><host id="a" speed="1Gf"/>',
        '<host id="b" speed="1Gf"><prop id="wifi_level" value="1"/></host>',
        make_link("air", "54Mbps,36Mbps", "0", "WIFI"),
        name="cell",
    )
    route = make_route("cell", "wired", "l", "zoneRoute", gw_src="ap", gw_dst="c")
    wired_zone = make_zone("Full", make_hosts("c"), name="wired")
    platform = load_xml(tmp_path, make_zone("Full", cell, wired_zone, make_link("l", "100Mbps", "0"), route))
    assert platform.route("a", "b").links == ["air", "air"]
    assert platform.transfer_times([("c", "b", 36e6 / 8)]) == approx([1])
    assert platform.transfer_times([("a", "b", 1e6)]) == approx([8 / 54 + 8 / 36])
    assert platform.transfer_times([("a", "c", 1e6), ("b", "c", 1e6)]) == approx([8 / 54 + 8 / 36] * 2)
