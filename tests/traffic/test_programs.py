"""Static programs, on packets and on flows."""

import json

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

from merlinpy import (
    CollectiveJob,
    ConfigError,
    MessageJob,
    Program,
    ProgramJob,
    Results,
    SourceRoutingNIC,
    StallError,
    System,
    topoCluster,
)
from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.traffic.programs.program import ANY, ARRIVED, NO_STREAM, RECEIVED, TRANSMITTED

both_fidelities = pytest.mark.parametrize("fidelity", ["packet", "flow"])
NIC_RATE = 50e9  # bytes per second


def make_cluster(servers=2, **attributes):
    return topoCluster(servers=servers, **{"gpus_per_server": 1} | attributes)


def run_programs(programs, fidelity="flow", topology=None, **attributes):
    job = ProgramJob(0, len(programs), programs=programs, fidelity=fidelity, **attributes)
    return make_system(topology or make_cluster(max(len(programs), 2)), job).run()


def make_call(size, operation="allreduce", rank_count=2, ranks=None):
    return Program.parse_call(rank_count, operation, size, "ring", ranks)


def make_collective_program(*calls, stream=0):
    program = Program()
    for call in calls:
        program.add_collective(call, stream)
    return program


@both_fidelities
def test_streams_and_dependencies(fidelity):
    program = Program()
    first = program.add_compute("3us", name="first")
    program.add_compute("2us", name="same stream")
    program.add_dependency(program.add_compute("1us", 1, "after start"), first + 1, on_start=True)
    program.add_dependency(program.add_compute("4us", NO_STREAM, "host", category="host"), first)
    results = run_programs([program], fidelity)
    starts = {
        name: start
        for stream in results.rank_timelines
        for name, start in zip(stream.names, stream.start_ps, strict=True)
    }
    assert starts == {"first": 0, "same stream": 3e6, "after start": 3e6, "host": 3e6}
    (rank,) = results.ranks
    assert (rank.finish_s, rank.compute_s, rank.exposed_communication_s) == (7e-6, 5e-6, 0)


@given(st.lists(st.tuples(st.integers(0, 50), st.sets(st.integers(0, 30), max_size=3)), min_size=1, max_size=30))
def test_a_program_without_streams_takes_its_longest_path(operations):
    program, finish_times = Program(), []
    for index, (duration, candidates) in enumerate(operations):
        prerequisites = [candidate for candidate in candidates if candidate < index]
        program.add_compute(duration, NO_STREAM)
        for prerequisite in prerequisites:
            program.add_dependency(index, prerequisite)
        finish_times.append(duration + max([finish_times[prerequisite] for prerequisite in prerequisites], default=0))
    assert run_programs([program]).simulated_time_ps == max(finish_times)


@both_fidelities
def test_the_completion_of_a_send(fidelity):
    finish_times = {}
    for completion in (TRANSMITTED, ARRIVED, RECEIVED):
        sender, receiver = Program(), Program()
        sender.add_send(1, 200_000, 7, completion=completion)
        receiver.add_dependency(receiver.add_receive(ANY, ANY), receiver.add_compute("20us"))
        finish_times[completion] = run_programs([sender, receiver], fidelity).ranks[0].finish_s
    latency = make_cluster().create_routes(range(2)).get_route(0, 1).latency
    assert finish_times[TRANSMITTED] <= 200_000 / NIC_RATE
    assert finish_times[ARRIVED] == pytest.approx(200_000 / NIC_RATE + latency, rel=0.01)
    assert finish_times[RECEIVED] == pytest.approx(20e-6 + latency, rel=0.01)


@both_fidelities
def test_only_communication_without_compute_is_exposed(fidelity):
    program = make_collective_program(make_call(400_000), stream=1)
    program.add_compute("3us")
    results = run_programs([program, program], fidelity)
    assert results.collectives[0].time_s > 400_000 / NIC_RATE
    for rank in results.ranks:
        assert rank.compute_s == 3e-6
        assert rank.exposed_communication_s == pytest.approx(rank.finish_s - 3e-6)
    assert Results.from_dict(json.loads(results.to_json())) == results


def test_a_dependency_cycle_is_refused():
    program = Program()
    indexes = [program.add_compute(1, name=name) for name in ("outside", "load", "store")]
    program.add_dependency(indexes[0], indexes[1])
    program.add_dependency(indexes[1], indexes[2])
    program.add_dependency(indexes[2], indexes[1], on_start=True)
    expected = r"rank 1: dependency cycle: 'load' \(operation 1\) needs 'store' \(operation 2\), which needs 'load'"
    with pytest.raises(ConfigError, match=expected):
        run_programs([Program(), program])


def test_mismatched_collectives_are_refused():
    first, second = make_collective_program(make_call(1000)), make_collective_program(make_call(2000))
    with pytest.raises(ConfigError, match=r"rank 0 calls allreduce of 1 kB .* Rank 1 calls allreduce of 2 kB"):
        run_programs([first, second])
    with pytest.raises(ConfigError, match=r"mismatched collectives: rank 1 calls .* 2 time.*rank 0 calls it 1 time"):
        run_programs([first, make_collective_program(make_call(1000), make_call(1000))])
    with pytest.raises(ConfigError, match="rank 2: the rank is not a member"):
        run_programs([make_collective_program(make_call(8, rank_count=3, ranks=[0, 1]))] * 3)


def test_invalid_programs_are_refused():
    dangling, stray = Program(), Program()
    dangling.add_dependency(dangling.add_compute(1), 5)
    stray.add_send(9, 1)
    for program, message in ((dangling, "names operation 5"), (stray, "there is no rank 9")):
        with pytest.raises(ConfigError, match=message):
            run_programs([program])
    stray.rebind({9: 0})
    with pytest.raises(ConfigError, match="cannot change after rebind"):
        stray.add_compute(1)


@both_fidelities
def test_collectives_in_opposite_orders_are_refused_by_name(fidelity):
    calls = [make_call(1000), make_call(1000, "allgather")]
    with pytest.raises(
        ConfigError, match=r"cycle: rank 0's 'allreduce' \(operation 0\) needs rank 1's 'allreduce' \(op"
    ):
        run_programs([make_collective_program(*calls), make_collective_program(*calls[::-1])], fidelity)


@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 10**6), st.integers(0, 20)), min_size=8, max_size=8))
def test_without_buffers_flows_share_links_as_the_flow_engine_does(transfers):
    topology = make_cluster(8, gpus_per_leaf=4, oversubscription=2, buffer_size="1b")
    routes, engine = topology.create_routes(range(8)), FlowEngine()
    programs, flows = [Program() for _ in transfers], []
    for src, (distance, size, start_us) in enumerate(transfers):
        dst = (src + distance) % 8
        programs[src].add_dependency(programs[src].add_send(dst, size, name="send"), 1)
        programs[src].add_compute(f"{start_us}us")
        flows.append(engine.start_flow(size, routes.get_route(src, dst).hops, None, start_us * 1e-6))
    engine.run()
    finish_times = [rank.finish_s for rank in run_programs(programs, "flow", topology).ranks]
    assert finish_times == pytest.approx([flow.end for flow in flows], abs=1e-10)


def make_relay_program(source, target, tag=0):
    program = Program()
    receive = program.add_receive(source, name="get")
    program.add_dependency(program.add_send(target, 100, tag, name="put"), receive)
    return program


@both_fidelities
def test_a_dependency_cycle_across_ranks_is_refused_by_name(fidelity):
    expected = (
        r"dependency cycle: rank 0's 'get' \(operation 0\) needs rank 2's 'put' \(operation 1\), which needs rank 2's "
        r"'get' .* which needs rank 0's 'put' \(operation 1\), which needs rank 0's 'get' \(operation 0\)\.$"
    )
    with pytest.raises(ConfigError, match=expected):
        run_programs([make_relay_program((rank - 1) % 3, (rank + 1) % 3) for rank in range(3)], fidelity)
    with pytest.raises(StallError, match="it runs 'get'"):  # no send has the tag, so there is no cycle
        run_programs([make_relay_program(1, 1), make_relay_program(0, 0, tag=5)], fidelity)


def exchange_halos(rank):
    rank.send((rank.rank + 1) % rank.ranks, "20kB", data=rank.rank)
    message = yield rank.recv()
    assert message.data == (rank.rank - 1) % rank.ranks
    yield rank.compute("1us")
    yield rank.collective("allreduce", "40kB")


def test_message_jobs_and_collective_jobs_agree_across_fidelities_on_routers():
    results = {}
    for fidelity in ("packet", "flow"):
        topology = make_topo(nx.cycle_graph(4), 2)
        nic = configure_nic(SourceRoutingNIC(topology))
        attributes = {
            "network_interface": nic,
            "fidelity": fidelity,
            "message_overhead": "100ns",
            "reduce_bw": "50GB/s",
        }
        collective_job = CollectiveJob(1, 4, **attributes)
        collective_job.addCollective("allgather", "80kB", "ring")
        system = make_system(topology, MessageJob(0, 4, program=exchange_halos, **attributes), collective_job)
        results[fidelity] = system.run()
    for packet_time, flow_time in zip(results["packet"].collectives, results["flow"].collectives, strict=True):
        assert flow_time.algorithm == packet_time.algorithm
        assert flow_time.finish_s == pytest.approx(packet_time.finish_s, rel=0.05)
    assert results["flow"].packets.sent == 0


def test_jobs_contend_at_the_flow_level():
    def send_across(rank):
        yield rank.recv() if rank.rank else rank.send(1, "800kB")

    finish_times = []
    for job_count in (1, 2):
        topology = make_topo(nx.path_graph(2), 2)
        system = System(topology=topology)
        for job_id in range(job_count):
            nic = configure_nic(SourceRoutingNIC(topology))
            job = MessageJob(job_id, 2, program=send_across, network_interface=nic, fidelity="flow")
            system.allocateNodes(job, "indexed", [0, 2 - job_id])
        finish_times.append(system.run().simulated_time_ps)
    assert finish_times == pytest.approx([100e6, 200e6], rel=0.01)


def test_what_the_flow_level_cannot_represent_is_refused():
    topology = make_topo()
    job = MessageJob(0, 2, program=exchange_halos, network_interface=SourceRoutingNIC(topology), fidelity="flow")
    with pytest.raises(ConfigError, match="one fidelity"):
        make_system(topology, job, make_load(topology, job_id=1, size=2)).run()
    system = make_system(topology, job)
    system.addController("DijkstraController")
    with pytest.raises(ConfigError, match="no controllers"):
        system.run()
    topology = make_topo()
    topology.fail_link(0, 1, at="1us")
    job.network_interface = SourceRoutingNIC(topology)
    with pytest.raises(ConfigError, match="a link that fails"):
        make_system(topology, job).run()
