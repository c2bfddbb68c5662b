"""Each of ElastiSim's host properties, checked against an analytically derived time."""

import pytest
from application_fixtures import (
    BUFFER,
    GIGA,
    GPUS,
    get_job_time,
    list_finish_times,
    make_compute_task,
    make_io_task,
    make_model,
    make_send_task,
    write_crossbar,
    write_star,
)
from pytest import approx

from merlinpy import ConfigError, load_platform
from merlinpy.applications import Job, Machine, run_jobs

WIDE_STRIPED = BUFFER | {"wide_striping": "true"}
PFS = {"pfs_host": "true"}


def test_batch_system(tmp_path):
    # Host a is only the batch system, so hosts b and c each compute 3 Gflop, then write 1 GB over host d's link.
    path = write_star(tmp_path, a={"batch_system": "true"} | PFS, b={}, c={}, d=PFS)
    results = run_jobs(
        path, Job(make_model(make_compute_task(6 * GIGA, "all_ranks"), make_io_task("pfs_write", GIGA)), 2)
    )
    assert (results.jobs[0].hosts, results.time_s) == (["b", "c"], approx(3 + 2))
    assert Machine(load_platform(path)).batch_system == "a"


def test_first_host_is_the_default_batch_host_and_also_computes(tmp_path):
    path = write_star(tmp_path, b={}, a={})
    assert Machine(load_platform(path)).batch_system == "a"
    assert get_job_time(path, make_compute_task(6 * GIGA, "all_ranks"), nodes=2) == approx(3)


def test_pfs_host(tmp_path):
    path = write_crossbar(tmp_path)
    # The root rank reads 2 GB from each of the three PFS hosts.
    assert get_job_time(path, make_io_task("pfs_read", 6 * GIGA, "root_only")) == approx(2)
    assert get_job_time(path, make_io_task("pfs_write", 6 * GIGA)) == approx(8)  # each PFS host receives 4 x 2 GB
    duplex_tasks = make_io_task("pfs_write", 6 * GIGA, is_async=True), make_io_task("pfs_read", 6 * GIGA)
    assert get_job_time(path, *duplex_tasks) == approx(8)


@pytest.mark.parametrize(("targets", "seconds"), [("p1", 6), ("p0;p2", 3), (" p0 , p2 ", 3), ("p0;p1,p2;", 2)])
def test_pfs_targets(tmp_path, targets, seconds):
    path = write_crossbar(tmp_path, pfs_targets=targets)
    assert get_job_time(path, make_io_task("pfs_write", 6 * GIGA), nodes=1) == approx(seconds)


def test_nodes_with_different_targets_do_not_contend(tmp_path):
    for second_target, expected_seconds in (("y", 2), ("x", 4)):
        path = write_star(tmp_path, a={"pfs_targets": "x"}, b={"pfs_targets": second_target}, x=PFS, y=PFS)
        assert get_job_time(path, make_io_task("pfs_write", 2 * GIGA), nodes=2) == approx(expected_seconds)


def test_io_without_a_pfs_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match="has no PFS"):
        run_jobs(write_star(tmp_path, a={}), Job(make_model(make_io_task("pfs_read", GIGA)), 1))


def test_node_local_bb_with_bb_read_bw_and_bb_write_bw(tmp_path):
    path = write_crossbar(tmp_path, bw="1Bps", **BUFFER)  # burst-buffer I/O does not use the network
    assert get_job_time(path, make_io_task("bb_read", 8 * GIGA)) == approx(2)
    assert get_job_time(path, make_io_task("bb_write", 8 * GIGA)) == approx(4)
    # The read and the write each get 2 GB/s until the write ends at 2 s. The read's last 4 GB then take 1 s.
    async_write = make_io_task("bb_write", 4 * GIGA, is_async=True)
    assert get_job_time(path, async_write, make_io_task("bb_read", 8 * GIGA)) == approx(3)
    assert get_job_time(path, async_write, make_io_task("bb_write", 4 * GIGA)) == approx(4)


def test_wide_striping(tmp_path):
    path = write_crossbar(tmp_path, **WIDE_STRIPED)
    root_write = make_io_task("bb_write", 8 * GIGA, "root_only")
    assert get_job_time(path, root_write) == approx(1)  # each disk stores 2 GB; sending 6 GB takes 0.6 s
    assert get_job_time(path, root_write, nodes=2) == approx(2)  # data is striped over the job's two disks only
    assert get_job_time(path, make_io_task("bb_write", 8 * GIGA)) == approx(4)  # each disk stores 4 x 2 GB
    assert get_job_time(path, make_io_task("bb_write", [8 * GIGA, 0, 4 * GIGA, 4 * GIGA], "vector")) == approx(2)
    path = write_crossbar(tmp_path, bw="1GBps", lat="10us", **WIDE_STRIPED)
    root_read = make_io_task("bb_read", 8 * GIGA, "root_only")
    assert get_job_time(path, root_read) == approx(6 + 20e-6)  # the network is the bottleneck


def test_wide_and_local_nodes_in_one_job(tmp_path):
    # Host a stripes 0.5 GB to each disk, and host b writes 1 GB locally, so b's disk stores 1.5 GB at 2 GB/s.
    assert get_job_time(
        write_star(tmp_path, a=WIDE_STRIPED, b=BUFFER), make_io_task("bb_write", GIGA), nodes=2
    ) == approx(0.75)


def test_flops_per_byte(tmp_path):
    path = write_crossbar(tmp_path, flops_per_byte="3", **WIDE_STRIPED)
    # Each node computes 3 flop/B x 2 GB at 1 Gflop/s.
    assert get_job_time(path, make_io_task("bb_write", 8 * GIGA, "root_only")) == approx(6)
    assert get_job_time(path, make_io_task("bb_write", 8 * GIGA)) == approx(24)  # 6 s for each of four ranks
    # A compute task of 2 Gflop shares the processors with the striping: 8 Gflop in total.
    async_write = make_io_task("bb_write", 8 * GIGA, "root_only", True)
    assert get_job_time(path, async_write, make_compute_task(2 * GIGA)) == approx(8)
    unstriped_path = write_crossbar(tmp_path, flops_per_byte="3", **BUFFER)
    assert get_job_time(unstriped_path, make_io_task("bb_write", 8 * GIGA)) == approx(4)


def test_num_gpus_and_flops_per_gpu(tmp_path):
    path = write_crossbar(tmp_path, **GPUS)
    assert get_job_time(path, make_compute_task(80 * GIGA, type="gpu"), gpus=4) == approx(2)
    assert get_job_time(path, make_compute_task(80 * GIGA, type="gpu"), gpus=1) == approx(8)
    with pytest.raises(ConfigError, match=r"4 nodes with 5 GPUs each, and .* has only 0"):
        get_job_time(path, make_compute_task(GIGA, type="gpu"), gpus=5)


def test_gpu_job_is_placed_on_gpu_nodes(tmp_path):
    path = write_star(tmp_path, a={"num_gpus": "0"}, b={"num_gpus": "1", "flops_per_gpu": "4Gf"})
    assert get_job_time(
        path, make_compute_task(8 * GIGA, type="gpu"), make_send_task(GIGA, "gather", "gpu"), nodes=1, gpus=1
    ) == approx(2)


@pytest.mark.parametrize("name", ["gpu_to_gpu_bw", "gpu_to_gpu_bandwidth"])
@pytest.mark.parametrize(
    ("pattern", "nodes", "size", "seconds"),
    [
        ("all_to_all", 1, 60, 2),  # 5 GB each way in each of 6 pairs, at 5 GB/s
        ("ring", 1, 40, 2),  # 5 GB each way between neighbouring GPUs, at 5 GB/s
        ("ring_clockwise", 1, 40, 2),  # 10 GB in one direction between neighbouring GPUs
        ("ring_counter_clockwise", 2, 80, 1.5),  # x = 10 GB: intra-node 3x/4 takes 1.5 s, inter-node x takes 1 s
        ("ring", 2, 80, 1.5),  # x = 5 GB: intra-node 2 * 3x/4 takes 1.5 s, inter-node 2x takes 1 s
        ("all_to_all", 2, 56, 1.6),  # x = 1 GB: intra-node 2x takes 0.4 s, inter-node 16x takes 1.6 s
    ],
)
def test_gpu_to_gpu_bw(tmp_path, name, pattern, nodes, size, seconds):
    path = write_crossbar(tmp_path, num_gpus="4", flops_per_gpu="10Gf", **{name: "5GBps"})
    assert get_job_time(path, make_send_task(size * GIGA, pattern, "gpu"), nodes=nodes, gpus=4) == approx(seconds)


def test_gpus_and_gpu_links_are_allocated_exclusively(tmp_path):
    path = write_crossbar(tmp_path, **GPUS)
    two_gpu_job = Job(make_model(make_compute_task(20 * GIGA, type="gpu")), ["n0"], gpus_per_node=2)
    assert list_finish_times(path, two_gpu_job, two_gpu_job, two_gpu_job) == approx([1, 1, 2])
    exchange_job = Job(make_model(make_send_task(10 * GIGA, "all_to_all", "gpu")), ["n0"], gpus_per_node=2)
    assert list_finish_times(path, exchange_job, exchange_job) == approx([2, 4])


def test_flag_that_elastisim_would_misread_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match="pfs_host is 'True', which ElastiSim reads as false"):
        Machine(load_platform(write_star(tmp_path, a={"pfs_host": "True"})))


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"node_local_bb": "true", "bb_read_bw": "1GBps"}, "bb_write_bw is missing"),
        ({"node_local_bb": "true", "bb_write_bw": "1GBps"}, "bb_read_bw is missing"),
        (BUFFER | {"bb_read_bw": "0GBps"}, "bb_read_bw cannot be zero"),
        (BUFFER | {"bb_read_bw": "4GB/s"}, "bb_read_bw: '4GB/s' is not a bandwidth"),
        (WIDE_STRIPED | {"flops_per_byte": "many"}, "flops_per_byte: 'many'"),
        ({"num_gpus": "1"}, "flops_per_gpu is missing"),
        ({"num_gpus": "2", "flops_per_gpu": "1Gf"}, "gpu_to_gpu_bw is missing"),
        ({"num_gpus": "-1"}, "num_gpus: '-1' is out of range"),
        ({"pfs_targets": "a;nowhere"}, "pfs_targets: there is no host 'nowhere'"),
        ({"batch_system": "true"}, "batch_system is true, as it is for 'a'"),
    ],
)
def test_invalid_property_error_names_its_host(tmp_path, properties, message):
    with pytest.raises(ConfigError, match=f"line 5: host 'b': .*{message}"):
        Machine(load_platform(write_star(tmp_path, a={"batch_system": "true"}, b=properties)))
