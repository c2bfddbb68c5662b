"""The model of NCCL: its schedules, its overheads and their calibration."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest
from test_schedules import check_contributions

from merlinpy import ConfigError, Nccl, graphs, topoCluster
from merlinpy.cost import CostModel
from merlinpy.traffic.collectives.nccl.calibration import read_nccl_tests
from merlinpy.traffic.collectives.nccl.schedules import build_schedule, list_algorithms, list_rings

GIB = 1 << 30
HEADER = "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong"


def estimate_time(operation, size, ranks=None, servers=1, library=None, **attributes):
    model = CostModel(topoCluster(servers=servers, **attributes))
    return model.rank(operation, size, ranks, library=library or Nccl()).best


def write_table(path, name, get_time_us, sizes, hosts="a" * 8, newline="\n"):
    lines = [f"# Collective test starting: {name}_perf", "# nThread 1 nGpus 1", "NCCL version 2.27.3"]
    lines += [f"#  Rank {rank} Group 0 Pid 7 on {host} device 0" for rank, host in enumerate(hosts)]
    lines += [HEADER, *(f"{size} {size // 4} float sum -1 {get_time_us(size):.2f} 1 1 0 9 1 1 0" for size in sizes)]
    path.write_text(newline.join(lines), encoding="utf-8-sig", newline="")
    return path


@pytest.mark.parametrize("server_sizes", [(1,), (5,), (1, 1, 1), (2, 2, 2), (4, 4), (3, 3, 3), (4, 2, 3), (1, 3)])
def test_schedules_deliver_every_contribution(server_sizes):
    ranks = list(range(sum(server_sizes)))
    random.Random(len(ranks)).shuffle(ranks)
    servers = tuple(tuple(ranks.pop() for _ in range(rank_count)) for rank_count in server_sizes)
    for operation in (
        "allreduce",
        "allgather",
        "reduce_scatter",
        "broadcast",
        "reduce",
        "alltoall",
        "gather",
        "scatter",
    ):
        for algorithm in list_algorithms(operation, servers, False):
            check_contributions(build_schedule(operation, algorithm, servers, servers[-1][0], 2))


@pytest.mark.parametrize("server_count", [2, 3, 4, 5])
def test_rings_use_each_nic_once_and_stay_on_a_rail(server_count):
    rings = list_rings(tuple(tuple(range(8 * server, 8 * server + 8)) for server in range(server_count)))
    crossings = [(ring[i - 1], ring[i]) for ring in rings for i in range(len(ring)) if ring[i - 1] // 8 != ring[i] // 8]
    assert all(src % 8 == dst % 8 for src, dst in crossings)
    assert (
        Counter(src for src, _ in crossings) == Counter(dst for _, dst in crossings) == Counter(range(8 * server_count))
    )


def test_rings_on_rails_reach_the_bandwidth_of_all_nics():
    cost = estimate_time("allreduce", 64 * GIB, servers=4, library=Nccl(overheads=False))
    assert (cost.algorithm, cost.options) == ("ring", {"channels": 8})
    assert cost.time_s == pytest.approx(2 * 31 / 32 * 64 * GIB / (8 * 50e9), rel=0.01)


def test_the_algorithm_follows_the_size_and_the_server():
    assert estimate_time("allreduce", 1024, range(0, 512, 8), servers=64).algorithm == "tree"
    assert estimate_time("allreduce", GIB, server="dgx-a100").algorithm == "ring"
    cost = estimate_time("allreduce", 4 * GIB)
    assert cost.algorithm == "nvls" and 2 * 7 / 8 * 4 * GIB / cost.time_s > 450e9  # no ring reaches this bus bandwidth


def test_overheads_add_to_the_messages():
    library = Nccl(protocol="LL", launch_overhead="100us", scale_up_efficiency=1)
    expected_time = 100e-6 + 7 * 0.64e-6 + 2 * 7 / 8 * 1e6 / 450e9
    assert estimate_time("allgather", "1MB", library=library).time_s == pytest.approx(expected_time, rel=1e-3)


@pytest.mark.parametrize(("name", "hosts"), [("all_reduce", "a" * 8), ("reduce_scatter", "aabb"), ("alltoall", "aabb")])
def test_calibration_predicts_the_sizes_between_its_rows(tmp_path, name, hosts):
    def get_time_us(size):
        return max(40, 20 + size / 30e3)

    path = write_table(tmp_path / "log.txt", name, get_time_us, [4**power for power in range(3, 16)], hosts, "\r\n")
    shape = {"servers": len(set(hosts)), "gpus_per_server": hosts.count("a")}
    library = Nccl(calibration=path)
    for size in (100, *(2**power for power in range(19, 33))):
        cost = estimate_time(name, size, library=library, **shape)
        assert cost.time_s * 1e6 == pytest.approx(get_time_us(size), rel=0.07)


def test_calibration_carries_over_to_other_groups_and_keeps_contention(tmp_path):
    sizes = [2**power for power in range(10, 32)]
    path = write_table(tmp_path / "log.txt", "all_gather", lambda size: 30 + size / 10e3, sizes, "abcd")
    shape = {"servers": 8, "gpus_per_server": 1, "gpus_per_leaf": 2, "library": Nccl(calibration=path)}
    measured_time = GIB / 10e9
    assert estimate_time("reduce_scatter", GIB, 4, **shape).time_s == pytest.approx(measured_time, rel=0.01)
    assert estimate_time("allgather", GIB, 2, **shape).time_s == pytest.approx(measured_time * 2 / 3, rel=0.02)
    assert estimate_time("allgather", GIB, 4, oversubscription=4, **shape).time_s > 1.9 * measured_time


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-20], "line 14: the row is truncated"),
        (lambda text: text.replace("Rank", "Device"), "at least two ranks"),
        (lambda text: text.replace("all_reduce", "test"), "does not name its operation"),
        (lambda text: re.sub(r"(?m)^ *16 ", "9" * 5000 + " ", text), "line 14: size"),
        (lambda text: "", "has no table"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, edit, message):
    path = write_table(tmp_path / "log.txt", "all_reduce", lambda size: size, [8, 16])
    path.write_text(edit(path.read_text()))
    with pytest.raises(ConfigError, match=message):
        read_nccl_tests(path)


def test_any_list_of_ranks_is_priced(tmp_path):
    graphs.save(graphs.cluster(2, gpus_per_server=2), path := Path(tmp_path, "cluster.graphml"))
    parameter_model = CostModel(group_size=2, alpha=0, beta="450GB/s", inter_beta="50GB/s")
    for model in (CostModel(path), CostModel(topoCluster(servers=2, gpus_per_server=2)), parameter_model):
        for ranks, bandwidth in (([2, 3], 450e9), ([3, 1], 50e9)):
            assert model.price("allreduce", "ring", GIB, ranks).time_s == pytest.approx(GIB / bandwidth, rel=0.01)
    cost = CostModel(graphs.torus("4")).rank("broadcast", "8kB", [3, 1, 0], "tree", simulate=1, root=1).best
    assert cost.time_s == pytest.approx(cost.simulated_s, rel=0.1)
    with pytest.raises(ConfigError, match="machines one by one"):
        parameter_model.price("allreduce", "ring", GIB, [0, 2, 1, 3])
