"""Jobs from application models: tasks, patterns, ordering, contention and result-preserving optimizations."""

import json
import math
import signal
from collections import Counter
from itertools import permutations
from pathlib import Path

import pytest
from application_fixtures import (
    BUFFER,
    GIGA,
    GPUS,
    get_job_time,
    list_finish_times,
    make_compute_task,
    make_idle_task,
    make_io_task,
    make_model,
    make_send_task,
    make_sequence,
    write_crossbar,
)
from hypothesis import given
from hypothesis import strategies as st
from platforms import load_xml, make_cluster
from pytest import approx

from merlinpy import ConfigError, Interrupted
from merlinpy.applications import Job, run_jobs
from merlinpy.platforms.all_to_all import AllToAll
from merlinpy.platforms.applications.timeline import Timeline

DATA = Path(__file__).parents[3] / "shared" / "data" / "platforms"


@pytest.fixture
def path(tmp_path):
    return write_crossbar(tmp_path, 5, **BUFFER, **GPUS)


@pytest.mark.parametrize(
    ("pattern", "seconds", "flops"),
    [
        *[("all_ranks", 6, 30), ("TOTAL", 6, 30), ("uniform", 30, 150)],
        *[("root_only", 30, 30), ("even_ranks", 10, 30), ("odd_ranks", 15, 30)],
    ],
)
def test_rank_patterns_distribute_the_amount(path, pattern, seconds, flops):
    results = run_jobs(path, Job(make_model(make_compute_task(30 * GIGA, pattern)), 5))
    assert (results.time_s, results.tasks[0].flops) == approx((seconds, flops * GIGA))
    assert get_job_time(path, {"type": "Busy_Wait", "delay": 30, "pattern": pattern}, nodes=5) == approx(seconds)


@pytest.mark.parametrize(
    ("pattern", "up", "down"),
    [  # `up` and `down` are the GB on each node's links, for a task of 200 GB
        ("all_to_all", [40] * 5, [40] * 5),
        ("gather", [0, 40, 40, 40, 40], [160, 0, 0, 0, 0]),
        ("scatter", [160, 0, 0, 0, 0], [0, 40, 40, 40, 40]),
        ("master_worker", [400, 100, 100, 100, 100], [400, 100, 100, 100, 100]),
        ("ring", [40] * 5, [40] * 5),
    ],
)
def test_pair_patterns_load_the_expected_links(tmp_path, pattern, up, down):
    platform = write_crossbar(tmp_path, 5, lat="1us")
    results = run_jobs(platform, Job(make_model(make_send_task(200 * GIGA, pattern)), 5))
    link_gigabytes = Counter({link.link: link.bytes / GIGA for link in results.links})
    assert [
        link_gigabytes[f"c_link_{node_index}_{direction}"] for direction in ("UP", "DOWN") for node_index in range(5)
    ] == approx(up + down)
    assert results.time_s == approx(max(up + down) / 10 + 2e-6, rel=1e-9)
    assert get_job_time(platform, make_send_task(200 * GIGA, pattern), nodes=1) == 0


@pytest.mark.parametrize(
    ("pattern", "directions"),
    [("ring_clockwise", {"UP"}), ("ring_counter_clockwise", {"DOWN"}), ("ring", {"UP", "DOWN"})],
)
def test_ring_directions(tmp_path, pattern, directions):
    platform = load_xml(tmp_path, make_cluster(4, "TORUS", "4", lat="1ms"))
    results = run_jobs(platform, Job(make_model(make_send_task(8 * GIGA, pattern)), 4), window=math.inf)
    assert {link.link.rpartition("_")[2] for link in results.links} == directions
    assert results.time_s == approx(2 / len(directions) + 1e-3)


def test_ring_of_two_adds_both_neighbours(path):
    assert get_job_time(path, make_send_task(40 * GIGA, "ring"), nodes=2) == approx(2)


def test_matrix_rows_are_senders(path):
    results = run_jobs(path, Job(make_model(make_send_task([0, 20 * GIGA, 0, 0], "matrix")), 2))
    assert [link.link for link in results.links] == ["c_link_0_UP", "c_link_1_DOWN"] and results.time_s == approx(2)


def test_computation_overlaps_communication_unless_coupled(path):
    # Rank 0 sleeps for 2 s and then sends for 1 s. Rank 1 computes for 4 s.
    combined_task = make_compute_task([0, 4 * GIGA], "vector") | make_send_task(20 * GIGA, "ring")
    assert get_job_time(path, make_idle_task(2, "root_only"), combined_task, nodes=2) == approx(4)
    assert get_job_time(path, make_idle_task(2, "root_only"), combined_task | {"coupled": True}, nodes=2) == approx(6)


def test_ranks_synchronize_only_at_barriers(path):
    first_task, second_task = make_idle_task([3, 1], "vector"), make_idle_task([1, 3], "vector")
    assert get_job_time(path, first_task, second_task, nodes=2) == approx(4)
    assert get_job_time(path, first_task, second_task | {"synchronized": True}, nodes=2) == approx(6)
    assert get_job_time(path, first_task, make_send_task(0, "ring"), second_task, nodes=2) == approx(6)
    for has_barrier, expected_seconds in ((True, 6), (False, 4)):
        phases = [{"tasks": [first_task]}, {"tasks": [second_task], "barrier": has_barrier}]
        assert list_finish_times(path, Job({"phases": phases}, 2)) == approx([expected_seconds])
    assert list_finish_times(
        path, Job({"on_init": {"tasks": [first_task]}} | make_model(second_task, barrier=False), 2)
    ) == approx([6])


def test_asynchronous_io_is_awaited_at_the_end_of_its_scope(path):
    write_task = make_io_task("bb_write", 4 * GIGA, is_async=True)  # the write takes 2 s
    assert get_job_time(path, write_task, make_idle_task(1, synchronized=True), make_idle_task(2)) == approx(3)
    assert get_job_time(path, make_sequence(write_task, make_idle_task(1)), make_idle_task(2)) == approx(4)
    assert get_job_time(path, write_task, make_sequence(make_idle_task(1)), make_idle_task(2)) == approx(3)
    for has_barrier, expected_seconds in ((True, 5), (False, 3)):
        phases = [{"tasks": [write_task]}, {"tasks": [make_idle_task(3)], "barrier": has_barrier}]
        assert list_finish_times(path, Job({"phases": phases}, 2)) == approx([expected_seconds])
    tasks = run_jobs(path, Job(make_model(write_task, make_idle_task(0.5)), 2)).tasks
    assert {task.name: task.time_s for task in tasks if task.time_s} == {"idle": 0.5, tasks[-1].name: 1.5}


def test_iterations_multiply_and_round_down(path):
    inner_task = make_sequence(
        {"type": "idle", "delay": 1, "iterations": "n / num_nodes"}, make_idle_task(9, iterations=0), iterations=3
    )
    assert list_finish_times(
        path, Job(make_model(inner_task, make_idle_task(1), iterations="n"), 4, arguments={"n": 11})
    ) == approx([11 * (6 + 1)])


def test_iterations_are_fast_forwarded(path):
    tasks = (
        make_compute_task(GIGA, "root_only", iterations=1000),
        make_send_task(40 * GIGA, "ring", iterations=1000),
        make_io_task("pfs_write", 3 * GIGA),
    )
    results = run_jobs(path, Job(make_model(*tasks, iterations=10**6), 4))
    assert results.time_s == approx(10**6 * (1000 + 1000 + 4))
    assert [task.runs for task in results.tasks[:3]] == [10**9, 10**9, 10**6] and len(results.timeline) < 5000


def test_window_limits_high_latency_transfer(tmp_path):
    platform, job = write_crossbar(tmp_path, lat="1ms"), Job(make_model(make_send_task(2 * GIGA, "gather")), 2)
    assert run_jobs(platform, job).time_s == approx(2e-3 + GIGA * 4e-3 / 4194304)
    assert run_jobs(platform, job, window=math.inf).time_s == approx(2e-3 + 0.1)


def test_jobs_contend_for_storage(path):
    # The first job writes 3 GB/s for 2 s, then shares the PFS for 4 s to write its remaining 6 GB.
    first_job, second_job = (
        Job(make_model(make_io_task("pfs_write", 12 * GIGA)), 1),
        Job(make_model(make_io_task("pfs_write", 9 * GIGA)), 1, submit_time=2),
    )
    assert list_finish_times(path, first_job, second_job) == approx([6, 7])


def test_jobs_contend_for_a_backbone_and_for_shared_nodes(tmp_path):
    platform = write_crossbar(tmp_path, extra_attributes='bb_bw="1GBps"')
    assert list_finish_times(
        platform,
        *(Job(make_model(make_send_task(GIGA, "ring"), iterations=iteration_count), 2) for iteration_count in (3, 100)),
    ) == approx([6, 103])
    assert list_finish_times(
        platform,
        Job(make_model(make_compute_task(GIGA)), ["n1"]),
        Job(make_model(make_compute_task(2 * GIGA)), ["n1", "n2"]),
    ) == approx([2, 3])


def test_late_job_interrupts_skipped_iterations(path):
    long_job, late_model = (
        Job(make_model(make_io_task("pfs_write", 3 * GIGA), iterations=1000), 1),
        make_model(make_io_task("pfs_write", 6 * GIGA)),
    )
    assert list_finish_times(path, long_job, Job(late_model, 1, submit_time=500.5)) == approx([1002, 504.5])


def test_pfs_target_node_links_are_contended(tmp_path):
    # n1 receives 10 GB/s from n0. From 50.5 s, a 10 GB write from n2 shares n1's link.
    long_job, late_model = (
        Job(make_model(make_send_task(20 * GIGA, "scatter"), iterations=100), 2),
        make_model(make_io_task("pfs_write", 10 * GIGA)),
    )
    assert list_finish_times(
        write_crossbar(tmp_path, pfs_targets="n1"), long_job, Job(late_model, 1, submit_time=50.5)
    ) == approx([101, 52.5])


def test_killed_job_frees_its_nodes_and_links(path):
    long_job = Job(make_model(make_io_task("pfs_write", 1.5 * GIGA), iterations=10**6), 4, walltime=101)
    results = run_jobs(
        path, [long_job, Job(make_model(make_io_task("pfs_write", 3 * GIGA)), 5, submit_time=101, walltime=5)]
    )
    assert [(job.state, job.finish_s) for job in results.jobs] == [("killed", 101), ("finished", approx(106))]
    assert results.tasks[0].runs == 50


def test_jobs_are_allocated_lowest_free_nodes(path):
    short_model = make_model(make_idle_task(0.1, iterations=3))
    jobs = [
        Job(short_model, 2),
        Job(make_model(make_idle_task(9)), ["n1"]),
        Job(short_model, 1),
        Job(short_model, 4, submit_time=0.3),
    ]
    assert [job.hosts for job in run_jobs(path, jobs).jobs] == [["n0", "n2"], ["n1"], ["n3"], ["n0", "n2", "n3", "n4"]]
    queued_job = run_jobs(path, [Job(short_model, 2), Job(short_model, 4, submit_time=0.2)]).jobs[1]
    assert (queued_job.submit_s, queued_job.wait_s, queued_job.start_s) == approx((0.2, 0.1, 0.3))


def test_timeline_shows_skipped_iterations(path):
    timeline = run_jobs(
        path, Job(make_model(make_idle_task(1), make_idle_task(2, "root_only"), iterations=20), 4)
    ).timeline
    assert [(interval.start_s, interval.end_s, interval.share) for interval in timeline if interval.task == 1] == [
        (3 * iteration + 1, 3 * iteration + 3, 0.25) for iteration in range(20)
    ]


SIZES, RANK_PATTERNS = (
    st.sampled_from([0.7 * GIGA, 3.1 * GIGA, 11 * GIGA]),
    st.sampled_from(["uniform", "root_only", "odd_ranks"]),
)
REPEAT_OPTIONS = {"iterations": st.sampled_from([1, 1, 2, 5]), "synchronized": st.booleans()}
TASKS = st.recursive(
    st.builds(make_compute_task, SIZES, RANK_PATTERNS, st.sampled_from(["cpu", "gpu"]), **REPEAT_OPTIONS)
    | st.builds(
        make_send_task,
        SIZES,
        st.sampled_from(["all_to_all", "ring"]),
        st.sampled_from(["cpu", "gpu"]),
        **REPEAT_OPTIONS,
    )
    | st.builds(
        make_io_task,
        st.sampled_from(["pfs_write", "bb_read", "bb_write"]),
        SIZES,
        RANK_PATTERNS,
        st.booleans(),
        **REPEAT_OPTIONS,
    ),
    lambda inner_task: st.builds(make_sequence, inner_task, inner_task, **REPEAT_OPTIONS),
    max_leaves=3,
)
MODELS = st.builds(make_model, TASKS, TASKS, iterations=st.sampled_from([1, 4]), barrier=st.booleans())


def unroll_tasks(items):
    expanded_items = [item | {"tasks": unroll_tasks(item["tasks"])} if "tasks" in item else item for item in items]
    return [item | {"iterations": 1} for item in expanded_items for _ in range(item["iterations"])]


@given(MODELS, MODELS, st.sampled_from([0, 20.5]), st.sampled_from(["true", "false"]))
def test_optimizations_preserve_results(tmp_path, first_entry, second_entry, start, wide_striping):
    platform = write_crossbar(tmp_path, 5, "1us", **BUFFER, **GPUS, wide_striping=wide_striping)

    def run_pair(first_model, second_model, *extra_jobs):
        hosts = ["n0", "n1", "n2"], ["n3", "n4"]
        jobs = (
            Job(first_model, hosts[0], gpus_per_node=2),
            Job(second_model, hosts[1], gpus_per_node=2, submit_time=start),
        )
        return run_jobs(platform, [*jobs, *extra_jobs])

    optimized_result = run_pair(first_entry, second_entry)
    # A job that names the same hosts disables the optimizations for exclusive devices.
    reference_result = run_pair(
        *({"phases": unroll_tasks(model["phases"])} for model in (first_entry, second_entry)),
        Job(make_model(), ["n0", "n3"]),
    )
    assert [job.finish_s for job in optimized_result.jobs] == approx(
        [job.finish_s for job in reference_result.jobs[:2]]
    )
    assert {link.link: link.bytes for link in optimized_result.links} == approx(
        {link.link: link.bytes for link in reference_result.links}
    )
    for job in optimized_result.jobs:
        assert sum(task.time_s for task in optimized_result.tasks if task.job == job.job) == approx(job.time_s)
        timeline_total = sum(
            (interval.end_s - interval.start_s) * interval.share
            for interval in optimized_result.timeline
            if interval.job == job.job
        )
        assert timeline_total == approx(job.time_s, rel=1e-5)


def check_all_to_all(platform, hosts):
    optimized_result = AllToAll(platform, hosts).build_load(8.0, 100.0)
    reference_result = platform.parallel_task(None, [(src, dst, 8.0) for src, dst in permutations(hosts, 2)], 100.0)
    assert optimized_result.amounts == reference_result.amounts and optimized_result[1:] == approx(reference_result[1:])


@pytest.mark.parametrize(
    ("topology", "shape", "backbone"),
    [
        ("FLAT", "", {"bb_bw": "5GBps", "bb_sharing_policy": "FATPIPE"}),
        ("FLAT", "", {"bb_bw": "5GBps", "bb_lat": "3ms"}),
        ("TORUS", "4,2,3", {}),
        ("FAT_TREE", "2;6,4;1,3;1,2", {}),
        ("FAT_TREE", "3;2,4,3;1,2,2;1,1,1", {}),
        ("FAT_TREE", "3;4,3,2;2,2,1;2,1,3", {}),
        ("DRAGONFLY", "2,1;2,1;2,1;3", {}),
        ("DRAGONFLY", "3,1;2,1;4,1;1", {}),
    ],
)
@given(st.lists(st.integers(0, 23), min_size=2, unique=True), st.booleans(), st.booleans(), st.booleans())
def test_all_to_all_equals_the_sum_of_its_routes(
    tmp_path, topology, shape, backbone, host_indices, is_complement, has_limiters, is_split_duplex
):
    limiter_attributes = {"limiter_link": "2GBps", "loopback_bw": "1GBps", "loopback_lat": "0"} if has_limiters else {}
    cluster_xml = make_cluster(
        24,
        topology,
        shape,
        sharing_policy="SPLITDUPLEX" if is_split_duplex else "SHARED",
        **backbone,
        **limiter_attributes,
    )
    hosts = [
        f"n{host_index}"
        for host_index in (sorted(set(range(24)) - set(host_indices[2:])) if is_complement else host_indices)
    ]
    check_all_to_all(load_xml(tmp_path, cluster_xml), hosts)


BYPASS = '<bypassZoneRoute src="a" dst="b" gw_src="a1" gw_dst="b2"><link_ctn id="side"/></bypassZoneRoute>'


@pytest.mark.parametrize("bypass", ["", BYPASS])
def test_all_to_all_across_zones(tmp_path, bypass):
    common_attributes = 'suffix="" radical="0-5" speed="1Gf" bw="1GBps" lat="1ms"'
    zone_xml = f"""<zone id="all" routing="Full"><cluster id="a" prefix="a" {common_attributes}/>
        <cluster id="b" prefix="b" {common_attributes} topology="TORUS" topo_parameters="6"/>
        <link id="main" bandwidth="1GBps"/><link id="side" bandwidth="1GBps"/>
        <zoneRoute src="a" dst="b" gw_src="a2" gw_dst="b0"><link_ctn id="main"/></zoneRoute>{bypass}</zone>"""
    platform = load_xml(tmp_path, zone_xml)
    check_all_to_all(platform, platform.hosts)


@pytest.mark.skipif(not DATA.exists(), reason="needs SimGrid's answers")
@pytest.mark.parametrize("name", ["elastisim_crossbar.xml", "elastisim_gpu_bb.xml"])
def test_parallel_tasks_match_simgrid(name):
    for case in json.loads((DATA / "expected.json").read_text())["platforms"][name]["parallel_tasks"]:
        job = Job(make_model(case["task"]), case["nodes"])
        assert run_jobs(DATA / name, job).time_s == approx(case["finish_s"], rel=1e-6)
        assert run_jobs(DATA / name, job, math.inf).time_s == approx(case["finish_no_window_s"], rel=1e-6)


@pytest.mark.parametrize(("gamma", "seconds"), [("1e6", 4.002), ("0", 1.002)])
def test_window_defaults_to_platform_config(tmp_path, gamma, seconds):
    platform = load_xml(
        tmp_path, f'<config><prop id="network/TCP-gamma" value="{gamma}"/></config>{make_cluster(2, lat="1ms")}'
    )
    job = Job(make_model(make_send_task(2 * GIGA, "gather")), 2)
    assert run_jobs(platform, job).time_s == approx(seconds)
    assert run_jobs(platform, job, window=2e6).time_s == approx(2.002)


@pytest.mark.parametrize(
    ("task", "seconds"),
    [  # the job has three nodes, and the total PFS bandwidth is 3 GB/s
        (make_io_task("pfs_write", 30 * GIGA, "all_ranks", bandwidth=1e8), 300),
        (make_io_task("pfs_read", GIGA, "uniform", bandwidth="1e8 * num_nodes"), 10),
        (make_io_task("pfs_write", GIGA, "even_ranks", bandwidth=1e8), 10),
        (make_io_task("pfs_write", [GIGA, GIGA, 0], "vector", bandwidth=[0, 1e8, 0]), 10),
        (make_io_task("pfs_write", GIGA, "root_only", is_async=True, bandwidth=1e8, iterations=4), 40),
        (make_io_task("pfs_write", GIGA, bandwidth=1e12), 1),
        (make_io_task("pfs_write", GIGA, bandwidth=0), 1),
    ],
)
def test_io_bandwidth_limit(path, task, seconds):
    assert get_job_time(path, task, nodes=3) == approx(seconds)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_model(make_io_task("bb_write", GIGA, bandwidth=1e8)), "'bandwidth' limits only PFS tasks"),
        (make_model() | {"on_init": {"tasks": [], "iterations": "2"}}, "'iterations' must be a number"),
    ],
)
def test_key_ignored_by_elastisim_is_rejected(model, message):
    with pytest.raises(ConfigError, match=message):
        Job(model, 1)


@given(MODELS, MODELS, st.sampled_from([0, 0.5]), st.sampled_from(["", 'bb_bw="2GBps"', 'limiter_link="1GBps"']))
def test_jobs_respect_link_and_storage_bandwidth(tmp_path, first_entry, second_entry, start, bottleneck):
    platform = write_crossbar(tmp_path, 5, "1us", extra_attributes=bottleneck, **BUFFER, **GPUS)
    results = run_jobs(
        platform, [Job(first_entry, 3, gpus_per_node=2), Job(second_entry, 2, gpus_per_node=2, submit_time=start)]
    )
    assert all(job.state == "finished" for job in results.jobs)
    assert all(link.utilization <= 1 + 1e-9 for link in results.links)
    written_bytes = sum(task.bytes for task in results.tasks if task.type == "pfs_write")
    assert results.time_s >= written_bytes / (3 * GIGA) * (1 - 1e-9)
    assert sum(link.bytes for link in results.links if link.link.startswith("s_link")) == approx(written_bytes)


def test_sigterm_keeps_partial_results(path, monkeypatch):
    monkeypatch.setattr(Timeline, "repeat_interval", add_sigterm(Timeline.repeat_interval))
    with pytest.raises(Interrupted) as interrupt:
        run_jobs(path, Job(make_model(make_idle_task(1), iterations=9), 1))
    assert [job.state for job in interrupt.value.results.jobs] == ["interrupted"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def add_sigterm(method):
    def call_method(*arguments):
        method(*arguments)
        signal.raise_signal(signal.SIGTERM)  # only the first SIGTERM interrupts

    return call_method


def test_loop_of_empty_asynchronous_io_is_fast_forwarded(path):
    assert get_job_time(path, make_io_task("pfs_write", 0, is_async=True, iterations=10**12)) == 0
