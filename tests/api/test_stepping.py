"""A paused run gives the results of an uninterrupted one, and can be inspected and changed."""

import copy
import pickle
import signal

import networkx as nx
import numpy as np
import pytest
from ethernet_networks import make_flow_job, make_network
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy as m


def make_ring(**attributes):
    topo = make_topo(nx.cycle_graph(5))
    return make_system(topo, make_load(topo, **attributes))


def make_ugal():
    topo = make_topo(nx.petersen_graph(), source_routing_algo="UGAL_L")
    return make_system(topo, make_load(topo, offered_load=[0.2, 0.9], arrivals="poisson", drain_time="200ns"))


def make_round_robin():
    topo = make_topo(nx.cycle_graph(9), router=make_router(xbar_arb="merlin.xbar_arb_rr"))
    return make_system(topo, make_load(topo, offered_load=0.9))


def make_controlled():
    topo = make_topo(nx.cycle_graph(6))
    topo.fail_link(0, 1, at="400ns")
    system = make_system(topo)
    system.addController(m.DijkstraController(interval="200ns", install_delay="50ns"))
    return system


def make_torus():
    topo = m.topoTorus(shape="3x3", width="1x1", local_ports=1, router=make_router(), link_latency="10ns")
    return make_system(topo, make_load(topo, offered_load=0.9, network_interface=configure_nic(m.LinkControl())))


def make_dragonfly():
    topo = m.topoDragonFly(router=make_router(), link_latency="10ns", algorithm="min-a", num_groups=3)
    topo.addParams({"hosts_per_router": 1, "routers_per_group": 2, "intergroup_links": 2})
    topo.addParams({"config_failed_links": True, "failed_links": ["0:1:0"]})
    return make_system(topo, make_load(topo, network_interface=configure_nic(m.LinkControl())))


def make_collective():
    topo = make_topo()
    job = m.CollectiveJob(0, 4, network_interface=configure_nic(m.SourceRoutingNIC(topo)), packet_size="128B")
    job.addCollective("allreduce", size="4kB", algorithm="ring")
    return make_system(topo, job)


def make_tcp():
    topo = make_network(nx.cycle_graph(3), latency="100ns", capacity=4)
    job = make_flow_job(topo, "8Gb/s")
    for src in (0, 1):
        job.addFlow(src, 2, size="20kB", transport=m.Tcp())
    return make_system(topo, job)


def make_with_statistics():
    system = make_ring()
    system.topology.router.enableAllStatistics({"rate": "300ns"})
    m.setStatisticLoadLevel(1)
    return system


def get_comparable(results):
    return results.to_dict() | {"run": None}


INSPECTIONS = ["get_view", "get_ports", "get_flows", "get_packet_counts", "__repr__"]
SYSTEMS = [make_ring, make_ugal, make_round_robin, make_controlled, make_torus, make_collective, make_tcp]


@pytest.mark.parametrize(
    "create_system", [*SYSTEMS, make_dragonfly, make_with_statistics], ids=lambda function: function.__name__
)
def test_any_steps_give_the_results_of_an_uninterrupted_run(create_system, capsys):
    system = create_system()
    capsys.readouterr()
    expected = system.run()
    expected_output = capsys.readouterr().out
    end_time = expected.simulated_time_ps
    round_times = st.integers(0, end_time // 100_000).map(lambda count: count * 100_000)
    times = st.integers(0, end_time + 10) | round_times | st.integers(end_time - 2, end_time + 2)

    @settings(max_examples=8)
    @given(st.lists(st.tuples(times, st.lists(st.sampled_from(INSPECTIONS), max_size=2)), max_size=12))
    def check_steps(steps):
        simulation = system.start()
        for time, method_names in sorted(steps):
            if not simulation.is_finished:
                simulation.run_until(time)
                assert simulation.now == (end_time if simulation.is_finished else time)
            for name in method_names:
                getattr(simulation, name)()
        assert get_comparable(simulation.finish()) == get_comparable(expected)
        assert capsys.readouterr().out == expected_output

    check_steps()


def test_paused_runs_of_one_system_are_independent():
    system = make_ring()
    expected = system.run()
    first, second = system.start(), system.start()
    second.run_until("200ns").fail_link(0, 1)
    for time in ("300ns", "600ns"):
        first.run_until(time)
        assert system.run() == expected
        second.run_until(time)
    assert second.finish().packets.dropped > 0
    assert first.finish() == expected


def test_a_paused_run_opens_connections_with_the_values_of_its_start():
    topo, transport = make_network(nx.path_graph(2), latency="1us"), m.Tcp(congestion_control=m.Reno())
    job = m.CollectiveJob(0, 2, network_interface=m.EthernetNIC(link_bw="8Gb/s", transport=transport))
    job.addCollective("allreduce", size="20kB", algorithm="ring")
    system = make_system(topo, job)
    expected, simulation = system.run(), system.start()
    transport.mss = "500B"
    assert system.run() != expected == simulation.finish()


def test_a_change_while_paused_equals_the_scripted_change():
    scripted_system = make_ring()
    scripted_system.topology.fail_link(0, 1, at="400ns")
    scripted_system.topology.restore_link(0, 1, at="600ns")
    scripted_system.topology.set_link_bw(2, 3, "1GB/s", at="700ns")
    expected = scripted_system.run()
    simulation = make_ring().start().run_until("400ns")
    simulation.fail_link(0, 1)
    simulation.restore_link(0, 1, at="600ns")
    assert not simulation.get_view().graph.has_edge(0, 1)
    simulation.run_until("700ns").set_link_bw(2, 3, "1GB/s")
    results = simulation.finish()
    assert expected.packets.dropped > 0
    for key in ("packets", "loads", "links", "link_events"):
        assert getattr(results, key) == getattr(expected, key)


def test_a_view_covers_the_time_since_the_previous_one():
    simulation = make_ring(pattern=m.ShiftTarget(shift=1), offered_load=0.5).start()
    assert simulation.get_view().get_top_flows(3) == []
    simulation.run_until("200ns").get_view()
    view = simulation.run_for("400ns").run_for(400_000 - 1).get_view()
    assert (view.start, view.time) == (200_000, 999_999) and simulation.get_view().start == view.start
    assert view.utilization[view.link(0, 1)] == pytest.approx(0.5, abs=0.01)
    assert view.throughput == pytest.approx(5 * 0.5 * 64e9, rel=0.01)


def test_a_pickled_view_keeps_its_measurements():
    view = make_ring().start().run_until("500ns").get_view()
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(view))))
    assert np.array_equal(restored.demand, view.demand) and not restored.demand.flags.writeable
    assert restored.get_top_flows(4) == view.get_top_flows(4) and restored.get_router(3) == 3
    assert restored.link("1", 2) == view.link(1, 2) and nx.utils.graphs_equal(restored.graph, view.graph)
    assert (restored.max_hops, restored.has_paths, repr(restored)) == (view.max_hops, True, repr(view))
    with pytest.raises(m.ConfigError, match="pickled view has no routes"):
        restored.paths(0, 1)


@pytest.mark.parametrize("create_system", SYSTEMS, ids=lambda function: function.__name__)
def test_a_copy_of_a_system_gives_the_same_results(create_system):
    system = create_system()
    unused_copy, expected = copy.deepcopy(system), system.run()
    assert unused_copy.run() == expected == system.clone().run()


def test_a_copy_of_a_system_is_independent():
    topo = make_topo()
    table = topo.calculate_routing_table()
    job = make_load(topo, network_interface=configure_nic(m.SourceRoutingNIC(topo, routing_table=table)))
    system = make_system(topo, job)
    expected = system.run()
    system_copy, job_copy, table_copy = copy.deepcopy((system, job, job.network_interface))
    job_copy.offered_load = 0.1
    table_copy.routing_table[0][1] = [(1, [3, 2, 1])]
    system_copy.topology.fail_link(1, 2, at="500ns")
    results = system_copy.run()
    assert results.loads[0].offered == 0.1 and results.packets.dropped > 0
    assert [link.packets for link in results.links if (link.src, link.dst) == ("0", "3")] > [0]
    assert system.run() == expected


@pytest.mark.parametrize("algorithm", [None, "ECMP"])
def test_another_link_bw_in_a_copy_does_not_change_a_paused_run(algorithm):
    def create_system(link_bw):
        graph = nx.cycle_graph(4)
        nx.set_edge_attributes(graph, {(0, 1): "8GB/s", (1, 2): "8GB/s"}, "link_bw")
        topo = make_topo(graph, dest_tag_routing_algo=algorithm)
        topo.router.link_bw = link_bw
        topo.fail_link(0, 1, at="300ns")
        system = make_system(topo, make_load(topo))
        system.addController(m.Controller())
        return system

    system = create_system("8GB/s")
    simulation, system_copy = system.start(), system.clone()
    system_copy.topology.router.link_bw = "1GB/s"
    assert system_copy.run() == create_system("1GB/s").run()
    assert simulation.finish() == create_system("8GB/s").run() == system.run()
    assert system_copy.topology._network.graph is not system.topology._network.graph


def test_a_paused_run_refuses_to_be_copied():
    with pytest.raises(TypeError, match="Copy its system"):
        copy.deepcopy(make_ring().start())


def test_run_until_stops_when_its_condition_holds():
    simulation = make_ring().start()
    simulation.run_until(lambda simulation: simulation.get_packet_counts().delivered >= 100, check_interval="10ns")
    assert 100 <= simulation.get_packet_counts().delivered <= 105 and not simulation.is_finished
    assert simulation.run_until(lambda _: False).status == "finished"


@pytest.mark.parametrize("arrivals", ["fixed", "poisson"])
def test_set_load_changes_the_rate_and_the_reported_load(arrivals):
    topo = make_topo(nx.complete_graph(4))
    job = make_load(topo, offered_load=0.2, warmup_time="1us", collect_time="4us", arrivals=arrivals)
    simulation = make_system(topo, job).start()
    for time, load in (("1us", 0.6), ("2us", 0), ("3us", 0.2), ("4us", 0.8)):
        simulation.run_until(time).set_load(job if load else 0, load)
        sent_count = simulation.get_packet_counts().sent
        new_count = simulation.run_for("999ns").get_packet_counts().sent - sent_count
        assert new_count == pytest.approx(load * 1000, rel=0.01 if arrivals == "fixed" else 0.2)
    assert simulation.finish().loads[0].offered == pytest.approx(0.4)


def test_a_lower_load_keeps_the_backlog():
    topo = make_topo(nx.path_graph(2))
    job = make_load(topo, offered_load=2, collect_time="2us")
    simulation = make_system(topo, job).start().run_until("500ns")
    simulation.set_load(job, 0)
    assert simulation.finish().packets.delivered == pytest.approx(2 * 250, abs=2)


def test_ports_queues_and_flows_show_the_bottleneck():
    simulation = make_tcp().start()
    simulation.run_until(lambda simulation: len(simulation.get_queue(2, "endpoint 2")) >= 2)
    port = max(simulation.get_ports(), key=lambda port: port.queued_bytes)
    packets = simulation.get_queue(port.src, port.dst)
    assert (port.src, port.dst, port.bandwidth) == ("2", "endpoint 2", pytest.approx(8e9))
    assert sum(packet.size_bytes for packet in packets) == port.queued_bytes
    assert {packet.dst for packet in packets} == {2}
    assert [flow.finish_s for flow in simulation.get_flows()] == [None, None]
    assert "endpoint 2" in simulation._repr_html_()


def test_a_router_queue_lists_its_packets_with_their_paths():
    simulation = make_ring(pattern=m.ShiftTarget(shift=2), offered_load=0.9).start()
    simulation.set_link_bw(0, 1, "1GB/s")
    packets = simulation.run_until("900ns").get_queue(0, 1)
    assert {(packet.src, packet.dst, *packet.path) for packet in packets} == {(0, 2, 1, 2), (4, 1, 0, 1)}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda simulation: simulation.run_until("100ns"), "cannot step back to 100 ns: the run is at 500 ns"),
        (lambda simulation: simulation.run_until("soon"), "run_until: .*soon"),
        (lambda simulation: simulation.run_until(float("nan")), "is not a time"),
        (lambda simulation: simulation.run_for(-1), "is not a time"),
        (lambda simulation: simulation.run_until(bool, check_interval=0), "at least 1 ps"),
        (lambda simulation: simulation.install(paths={(0, 2): [(1, [2])]}), "the graph has none"),
        (lambda simulation: simulation.install(flow_paths={(0, 9): None}), "there is no endpoint 9"),
        (lambda simulation: simulation.fail_link(0, 2), "no link joins"),
        (lambda simulation: simulation.fail_link(0, 1, at="1ns"), "too early"),
        (lambda simulation: simulation.fail_link(0, 1, at=float("nan")), "at: nan is not a time"),
        (lambda simulation: simulation.restore_link(0, 1, at=10**400), "is not a time"),
        (lambda simulation: simulation.install(flow_paths={(0, 1): [(10**400, [1])]}), "weights of 0 or more"),
        (lambda simulation: simulation.get_view().find_shortest_paths(0, 2, -1), "count: -1 is out of range"),
        (lambda simulation: simulation.get_queue([0], 1), "there is no node"),
        (lambda simulation: simulation.set_load(7, 0.1), "job 7 is not an OfferedLoadJob"),
        (lambda simulation: simulation.set_load(0, -1), "0 or more"),
        (lambda simulation: simulation.get_queue(0, 2), "no link leads from 0 to 2"),
        (lambda simulation: simulation.get_queue("x", 2), "there is no node 'x'"),
    ],
)
def test_a_refused_call_leaves_the_run_usable(action, message):
    system = make_ring()
    simulation = system.start().run_until("500ns")
    with pytest.raises(m.ConfigError, match=message):
        action(simulation)
    assert simulation.finish() == system.run()


def test_a_finished_run_refuses_steps_and_keeps_its_results():
    simulation = make_ring().start().run_until("1s")
    results = simulation.finish()
    for action in (lambda: simulation.run_until("2s"), lambda: simulation.fail_link(0, 1)):
        with pytest.raises(m.ConfigError, match="the run has ended, at 1 us"):
            action()
    assert simulation.finish() is results and simulation.get_view().time == results.simulated_time_ps


def test_a_stalled_run_raises_and_can_be_inspected():
    simulation = make_collective().start()
    simulation.fail_link(0, 1)
    with pytest.raises(m.StallError):
        simulation.run_until("1ms")
    assert simulation.status == "stalled" and simulation.get_packet_counts().dropped > 0


def test_an_exception_in_a_component_ends_the_run():
    class FaultyController(m.Controller):
        def on_interval(self, view):
            raise ZeroDivisionError

    system = make_ring()
    system.addController(FaultyController(interval="100ns"))
    simulation = system.start()
    with pytest.raises(m.ComponentError):
        simulation.run_until("500ns")
    with pytest.raises(m.ConfigError, match="an exception has ended the run"):
        simulation.finish()


def test_an_interrupt_pauses_the_run():
    class InterruptingController(m.Controller):
        def on_interval(self, view):
            if view.time == 300_000:
                signal.raise_signal(signal.SIGINT)

    system = make_ring()
    expected = system.run()
    system.addController(InterruptingController(interval="100ns"))
    simulation = system.start()
    with pytest.raises(KeyboardInterrupt):
        simulation.finish()
    assert simulation.now == 300_000 and simulation.finish().loads == expected.loads


def test_a_quiet_run_prints_nothing(capsys):
    system = make_with_statistics()
    capsys.readouterr()
    assert system.start(quiet=True).finish() == system.run(quiet=True)
    assert capsys.readouterr() == ("", "")


def test_a_template_change_while_paused_is_reported(capsys):
    topo = make_topo()
    job = make_load(topo)
    simulation = make_system(topo, job).start()
    job.offered_load = 0.1
    assert simulation.finish().loads[0].offered == 0.3
    assert "OfferedLoadJob was changed after system.start()" in capsys.readouterr().err


def test_a_script_that_ends_while_paused_is_finished(write_script):
    path = write_script("simulation = make_system(make_topo()).start().run_until('500ns')\nsimulation.fail_link(0, 1)")
    results = m.run(path)
    assert results.status == "finished" and results.packets.dropped > 0
