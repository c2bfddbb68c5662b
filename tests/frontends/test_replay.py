"""Replays of Chakra, GOAL and SimAI files. In ASTRA-sim a message takes hops x latency + size / bandwidth."""

import gzip
import json
import sys

import pytest
from click.testing import CliRunner

import merlinpy
from merlinpy import ConfigError, graphs
from merlinpy.cli._group import cli
from merlinpy.traffic.replay.chakra_file import get_message_classes

MIB, GIB = 1 << 20, 1 << 30
METADATA, COMPUTE, SEND, RECEIVE, COLLECTIVE = 1, 4, 5, 6, 7
ALLREDUCE, ALLGATHER, BROADCAST, ALLTOALL = 0, 2, 5, 6
SIMAI_HEADER = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 1 pp: 1 vpp: 1 ga: 1 all_gpus: 4"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_network("Switch", 4)


def write_text(name, text):
    with open(name, "w", encoding="utf-8-sig", newline="\r\n") as file:
        file.write(text)
    return name


def write_network(topology, npus_count, bandwidth=100, latency=500):
    lines = {"topology": topology, "npus_count": npus_count, "bandwidth": bandwidth, "latency": latency}
    write_text("net.yml", "".join(f"{key}: [ {value} ]  # comment\n" for key, value in lines.items()))


def get_step_time(size, hop_count=2, bandwidth=100):
    return hop_count * 500e-9 + size / (bandwidth * GIB)


def create_node(node_id, node_type, after=(), duration_us=0, control=(), inputs=b"", **attributes):
    node = get_message_classes()["Node"](id=node_id, name=f"n{node_id}".encode(), type=node_type)
    node.duration_us, node.inputs.values = duration_us, inputs
    node.data_dependencies.extend(after)
    node.control_dependencies.extend(control)
    for name, value in attributes.items():
        field = {bool: "bool_value", int: "sint64_value", str: "string_value", list: "bool_list"}.get(type(value))
        node.attributes.add(name=name, **{field: {"values": value} if field == "bool_list" else value} if field else {})
    return node


def write_traces(list_nodes, rank_count=4, open_file=open):
    """Write an empty metadata record, and then the nodes, for each rank."""
    for rank in range(rank_count):
        with open_file(f"t.{rank}.et", "wb") as file:
            for record in [b"", *(node.SerializeToString() for node in list_nodes(rank))]:
                file.write(bytes([len(record) & 127 | 128, len(record) >> 7]) + record)


def write_collective(comm_type=ALLREDUCE, size=4 * MIB, rank_count=4, **attributes):
    write_traces(lambda _: [create_node(0, COLLECTIVE, comm_type=comm_type, comm_size=size, **attributes)], rank_count)


def get_finish_times(workload="t", network="net.yml", **options):
    return [rank.finish_s for rank in merlinpy.replay(workload, network, **options).ranks]


def test_ranks_with_equal_traces_are_simulated_once():
    def list_nodes(rank, slow_rank=None):
        collectives = [
            create_node(index, COLLECTIVE, [index - 1], comm_type=ALLREDUCE, comm_size=MIB) for index in range(1, 4)
        ]
        return [create_node(0, COMPUTE, duration_us=9 if rank == slow_rank else 2), *collectives]

    write_traces(list_nodes)
    results = merlinpy.replay("t", "net.yml")
    assert results.run.flow_level_ranks == 1
    assert {timeline.rank for timeline in results.rank_timelines} == {0, 1, 2, 3}
    assert [rank.finish_s for rank in results.ranks] == pytest.approx([2e-6 + 18 * get_step_time(MIB / 4)] * 4, 0.01)
    write_traces(lambda rank: list_nodes(rank, 2))
    assert [rank.compute_s for rank in merlinpy.replay("t", "net.yml").ranks] == pytest.approx([2e-6, 2e-6, 9e-6, 2e-6])


@pytest.mark.parametrize("fidelity", ["flow", "packet"])
@pytest.mark.parametrize(("topology", "hop_count"), [("Switch", 2), ("Ring", 1), ("FullyConnected", 1)])
@pytest.mark.parametrize(
    ("comm_type", "size", "step_count"), [(ALLREDUCE, MIB // 2, 6), (ALLGATHER, MIB // 8, 3), (ALLTOALL, MIB // 2, 6)]
)
def test_collectives_take_astra_sims_time(fidelity, topology, hop_count, comm_type, size, step_count):
    write_network(topology, 4)
    write_collective(comm_type, size)
    expected_time = step_count * (get_step_time(MIB // 8, hop_count) + 10e-9)
    assert get_finish_times(fidelity=fidelity) == pytest.approx([expected_time] * 4, rel=0.01)


@pytest.mark.parametrize(
    ("system", "attributes", "expected_time"),
    [
        ({}, {}, 2 * get_step_time(2 * MIB) + 2 * get_step_time(2 * MIB, 2, 10)),
        ({"collective-optimization": "localBWAware"}, {}, 2 * get_step_time(2 * MIB) + 2 * get_step_time(MIB, 2, 10)),
        ({}, {"involved_dim": [False, True]}, 2 * get_step_time(2 * MIB, 2, 10)),
        ({"local-mem-bw": 30}, {"involved_dim": [True, False]}, 2 * get_step_time(2 * MIB) + 2 * MIB / 10e9),
        ({"preferred-dataset-splits": 4}, {}, 2 * get_step_time(MIB / 2) + 8 * get_step_time(MIB / 2, 2, 10)),
    ],
)
def test_a_system_file_selects_the_phases(system, attributes, expected_time):
    write_network("Switch, Switch", "2, 2", "100, 10", "500, 500")
    write_collective(**attributes)
    write_text("system.json", json.dumps({"all-reduce-implementation": ["ring", "direct"], **system}))
    assert max(get_finish_times(system_file="system.json")) == pytest.approx(expected_time, rel=0.002)


def test_involved_dimensions_need_the_dimensions():
    write_collective(involved_dim=[False, True])
    cluster = {"network": None, "servers": 2, "gpus_per_server": 2}
    with pytest.raises(ConfigError, match="the network has no dimensions"):
        get_finish_times(**cluster)
    dimensions = write_text("dims.json", '{"logical-dims": ["2", "2"]}')
    assert get_finish_times(**cluster, logical_dims=dimensions) == pytest.approx([4 * MIB / 50e9] * 4, rel=0.05)
    with pytest.raises(ConfigError, match=r"dims.json: the dimensions \[8\]"):
        get_finish_times(**cluster, logical_dims=write_text("dims.json", '{"logical-dims": ["8"]}'))


def test_nccl_runs_its_own_algorithms():
    write_collective()
    for algorithm, server_count in (("nvls", 1), ("tree", 2)):
        cluster = {"servers": server_count, "gpus_per_server": 4 // server_count}
        assert merlinpy.replay("t", **cluster, nccl=True, algorithm=algorithm).collectives[0].algorithm == algorithm


@pytest.mark.parametrize("fidelity", ["flow", "packet"])
def test_htsims_topology_is_a_network(fidelity):
    tier = "Downlink_speed_Gbps 100\nDownlink_Latency_ns 1000\nRadix_Down 2\n"
    network = write_text("tree.topo", f"Nodes 4\nTiers 2\nPodsize 4\nTier 0\n{tier}Radix_Up 2\nTier 1\n{tier}")
    goal = write_text("s.goal", "num_ranks 3\nrank 0 {\nsend 1b to 2\n}\nrank 1 {\n}\nrank 2 {\nrecv 1b from 0\n}")
    results = merlinpy.replay(goal, network, fidelity=fidelity, algorithm="ring")
    assert results.ranks[2].finish_s == pytest.approx(4e-6, rel=0.02)
    assert any("the algorithm has no effect" in note for note in results.notes)


def test_groups_come_from_a_file_or_from_the_trace():
    def list_nodes(rank):
        inputs = b"""['[{"pg_name": "row", "ranks": [%d, %d]}]']""" % (rank & 2, rank | 1)
        return [
            create_node(1, METADATA, inputs=inputs),
            create_node(2, COLLECTIVE, comm_size=2 * MIB, pg_name="row"),
            create_node(3, COLLECTIVE, comm_size=2, pg_name=str(1 + rank % 2)),
        ]

    write_traces(list_nodes, open_file=gzip.open)
    groups = write_text("groups.json", '{"1": [2, 0], "2": [1, 3]}')
    row_time, column_time = 2 * get_step_time(MIB), 2 * get_step_time(1)
    assert max(get_finish_times(comm_groups=groups)) == pytest.approx(row_time + column_time, rel=0.01)
    assert max(get_finish_times(comm_groups=groups, overlap_communication=True)) < row_time + column_time / 2
    with pytest.raises(ConfigError, match=r"t.0.et, node 3 \('n3'\): the process group '1' is not defined"):
        get_finish_times()


def test_the_quirks_of_captures_are_read():
    nodes = [
        create_node(5, COMPUTE, control=[0], duration_us=10, is_cpu_op=1, unset=None),
        create_node(3, COMPUTE, after=[99], control=[5], duration_us=20, stream=7),
        create_node(4, COMPUTE, control=[5], duration_us=30, stream=8),
        create_node(6, SEND, after=[3, 4], duration_us=5, comm_size=8),
        create_node(7, COMPUTE, after=[6], num_ops=10**9, tensor_size=1000),
    ]
    write_traces(lambda _: nodes, 1)
    results = merlinpy.replay("t.0.et", "net.yml", peak_flops=1e15)
    assert (results.ranks[0].finish_s, results.ranks[0].compute_s) == pytest.approx((46e-6, 31e-6))
    assert any("name no node" in note for note in results.notes)
    assert any("roofline" in note for note in merlinpy.replay("t", "net.yml").notes)


def test_messages_match_by_tag_and_size_and_a_send_ends_on_arrival():
    def list_nodes(rank):
        if rank == 0:
            return [create_node(index, SEND, comm_dst=1, comm_size=size) for index, size in enumerate((MIB, 8))]
        return [
            create_node(0, RECEIVE, comm_src=0, comm_size=8),
            create_node(1, COMPUTE, [0], 50),
            create_node(2, RECEIVE, comm_size=MIB),
        ]

    write_traces(list_nodes, 2)
    send_time = get_step_time(MIB) + get_step_time(8)
    assert get_finish_times(ranks=2) == pytest.approx([send_time, send_time + 50e-6])


@pytest.mark.parametrize(
    ("list_nodes", "rank_count", "message"),
    [
        (lambda _: [create_node(1, COMPUTE, [2]), create_node(2, COMPUTE, [1])], 4, "t.0.et: dependency cycle: 'n1'"),
        (lambda rank: [create_node(1, COLLECTIVE, comm_size=8 + rank // 3)], 4, "mismatched collectives: rank 0"),
        (lambda _: [create_node(1, RECEIVE, comm_src=0)], 4, "mismatched messages"),
        (lambda _: [create_node(1, SEND, comm_dst=4)], 4, "t.4.et of rank 4 is missing"),
        (lambda _: [create_node(1, COLLECTIVE)], 3, "t.3.et of rank 3 is missing"),
        (lambda _: [create_node(1, COMPUTE)] * 2, 4, "same id"),
        (lambda _: [create_node(1, COLLECTIVE, comm_type=17)], 4, "comm_type"),
        (lambda _: [create_node(1, COLLECTIVE, comm_size=[True], stream=[True])], 4, "comm_size"),
        (lambda _: [create_node(1, COLLECTIVE, involved_dim=False)], 4, "involved_dim must be a list"),
        (lambda _: [], 5, "needs 5 endpoints"),
    ],
)
def test_bad_traces_are_refused(list_nodes, rank_count, message):
    write_traces(list_nodes, rank_count)
    with pytest.raises(ConfigError, match=message):
        get_finish_times()


def test_truncated_and_missing_files_are_refused(tmp_path, monkeypatch):
    write_collective()
    trace_bytes = (tmp_path / "t.2.et").read_bytes()
    for length in (0, 1, 3, len(trace_bytes) - 1):
        (tmp_path / "t.2.et").write_bytes(trace_bytes[:length])
        with pytest.raises(ConfigError, match=r"t.2.et is truncated"):
            get_finish_times()
    (tmp_path / "t.2.et").unlink()
    with pytest.raises(ConfigError, match=r"t.2.et of rank 2 is missing"):
        get_finish_times()
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    with pytest.raises(ConfigError, match=r"merlinpy\[chakra\]"):
        get_message_classes.__wrapped__()


@pytest.mark.parametrize("fidelity", ["flow", "packet"])
def test_goal_has_cpus_wildcards_and_rendezvous(fidelity):
    text = """// a comment
    num_ranks 3
    /* a comment
       over two lines */ rank 1 {
    a: calc 50000\t
    b: calc 30000 cpu 1
    c: recv 100000b from -1 tag -1 cpu 1 nic 0
    c requires a
    }
    rank 0 {
    s: send 100000b to 1 tag 7
    w : calc 1000
    w irequires s
    calc 2000
    }
    rank 2 { }
    """
    path = write_text("s.goal", text)
    assert get_finish_times(path, fidelity=fidelity) == pytest.approx([51e-6, 50e-6, 0], rel=0.01)
    assert get_finish_times(path, fidelity=fidelity, eager_limit="1MB") == pytest.approx([3e-6, 50e-6, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rank 0 {\ncalc 1", "truncated: the block of rank 0"),
        ("rank 0 {\n}", "no block for rank 1"),
        ("rank 0 {\nsend 1b from 1\n}", "line 3: 'send 1b from 1' is not"),
        ("rank 0 {\nsend 1b to 2\n}", "line 3: the peer must be"),
        ("rank 0 {\na: calc 1\na requires b\n}", "line 4: rank 0 has no earlier label 'b'"),
        ("rank 0 {\na: calc 1\nb: calc 1\na requires b\nb requires a\n}", "cycle: a needs b, which needs a"),
        ("rank 2 {\n}", "line 2: expected 'rank R"),
    ],
)
def test_bad_goal_files_are_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        get_finish_times(write_text("s.goal", f"num_ranks 2\n{text}"))


def test_simai_overlaps_the_weight_gradients_collective():
    rows = [
        "first\t-1 1000 NONE 0 100000 NONE 0 0 NONE 0 0",
        f"second -1 2000 ALLGATHER {2 * MIB} 3000 NONE 0 4000 ALLREDUCE {2 * MIB} 1",
    ]
    path = write_text(
        "w.txt", "\n".join([f"{SIMAI_HEADER} checkpoints: 0 checkpoint_initiates: 0 pp_comm 8", "2", *rows])
    )
    results = merlinpy.replay(path, "net.yml")
    assert results.ranks[3].finish_s == pytest.approx(110e-6 + get_step_time(MIB))
    assert [collective.ranks for collective in results.collectives] == [2] * 4
    path = write_text("w.txt", "\n".join([SIMAI_HEADER.partition(" ep:")[0], "3", *rows]))  # as AICB's model files
    assert any("declares 3 rows" in note for note in merlinpy.replay(path, "net.yml").notes)
    path = write_text("w.txt", "\n".join([f"{SIMAI_HEADER} checkpoints: 1 0 checkpoint_initiates: 1 1", "2", *rows]))
    assert get_finish_times(path)[0] == pytest.approx(111e-6 + get_step_time(MIB))
    path = write_text("w.txt", "\n".join(["MICRO", "2", *rows]))
    assert get_finish_times(path) == pytest.approx([6 * get_step_time(MIB / 2)] * 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIMAI_HEADER.replace("ep: 1", "ep: 3") + "\n1\n", "does not divide the 4 GPUs"),
        (SIMAI_HEADER + "\n1\nlayer -1 5 NONE", "line 3: the row is truncated"),
        (SIMAI_HEADER + "\n1\nlayer -1 5 SUM 0 0 NONE 0 0 NONE 0 0", "line 3: 'SUM' is not"),
        (SIMAI_HEADER + "\n2\nlayer -1 5 NONE 0 0 NONE 0 0 NONE 0 0", "truncated: it declares 2 rows, and has 1"),
        (SIMAI_HEADER + " tp: 2", "line 1: tp: SimAI has no such key"),
    ],
)
def test_bad_simai_files_are_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        get_finish_times(write_text("w.txt", text))


def test_every_kind_of_network_and_library_runs():
    write_collective(BROADCAST, MIB)
    graphs.save(graphs.cluster(2, gpus_per_server=2), "cluster.graphml")
    expected_times = get_finish_times(network=None, servers=2, gpus_per_server=2)
    assert get_finish_times(network="cluster.graphml") == pytest.approx(expected_times)
    experiment = "topology: {type: topoCluster, servers: 2, gpus_per_server: 2}\n"
    experiment += "jobs: {type: ReplayJob, workload: t, fidelity: flow}"
    write_text("run.yaml", experiment)
    assert (
        get_finish_times(network="run.yaml")
        == [rank.finish_s for rank in merlinpy.run("run.yaml").ranks]
        == expected_times
    )
    assert max(get_finish_times(network="run.yaml", nccl=True)) > max(expected_times) + 5e-6
    assert merlinpy.replay("t", "run.yaml", algorithm="tree").collectives[0].algorithm == "tree"
    write_text(
        "hpcc.txt",
        "6 2 5\n4 5\n" + "".join(f"{host} {4 + host % 2} 100Gbps 1us 0\n" for host in range(4)) + "4 5 1Gbps 1ms 0",
    )
    goal = write_text("s.goal", "num_ranks 3\nrank 0 {\nsend 1b to 2\n}\nrank 1 {\n}\nrank 2 {\nrecv 1b from 0\n}")
    assert get_finish_times(goal, "hpcc.txt")[2] == pytest.approx(2e-6, rel=0.05)
    cluster_xml = '<cluster id="c" prefix="h" suffix="" radical="0-3" speed="1Gf" bw="1GBps" lat="1us"/>'
    write_text("platform.xml", f'<platform version="4.1"><zone id="z" routing="Full">{cluster_xml}</zone></platform>')
    assert get_finish_times(goal, "platform.xml")[2] == pytest.approx(2e-6, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eager_limit": 5}, "eager_limit has no meaning"),
        ({"algorithm": "rung"}, "no algorithm 'rung'"),
        ({"link_latency": "5us"}, "--link-latency has no meaning for ASTRA-sim's network"),
        ({"workload": "."}, "is a directory"),
        ({"nic_bw": "1Gb/s"}, "follows from the graph"),
    ],
)
def test_options_without_effect_are_refused(options, message):
    write_collective()
    with pytest.raises(ConfigError, match=message):
        get_finish_times(**options)


def test_the_command_writes_ranks(tmp_path):
    write_collective()
    arguments = ["replay", "t", "--network", "net.yml", "--algorithm", "ring", "--fidelity", "flow", "--json"]
    assert CliRunner().invoke(cli, [*arguments, "out.json"]).exit_code == 0
    [first_rank, *_] = json.loads((tmp_path / "out.json").read_text())["ranks"]
    assert first_rank["exposed_communication_s"] == first_rank["finish_s"] > 6 * get_step_time(MIB)
    assert isinstance(CliRunner().invoke(cli, [*arguments, "t.1.et"]).exception, ConfigError)
