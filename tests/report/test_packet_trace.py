import json
from itertools import pairwise

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo

from merlinpy import ConfigError, EthernetNIC, EthernetSwitch, FlowJob, OfferedLoadJob, ShiftTarget, SourceRoutingNIC


def test_single_packet_delays_match_the_timing_rules():
    topo = make_topo(nx.path_graph(2))
    job = make_load(topo, pattern=ShiftTarget(shift=1), offered_load=0.01)
    (trace,) = make_system(topo, job).run(trace_packets=[(0, 0)]).packet_traces
    assert (trace.outcome, trace.routers, trace.latency_ps) == ("received", ["0", "1"], 55_000)
    assert [(delay.at, delay.delay_ps) for delay in trace.delays] == [
        ("endpoint 0", 0),
        ("endpoint 0", 1000),  # an idle port starts transmitting after one flit time
        ("endpoint 0 to router 0", 15_000),
        ("router 0", 1000),  # wait for the next crossbar cycle
        ("router 0", 1000),
        ("router 0 to router 1", 20_000),
        ("router 1", 1000),
        ("router 1", 1000),
        ("router 1 to endpoint 1", 15_000),
        ("endpoint 1", 0),
    ]


@given(st.integers(0, 11), st.integers(0, 30), st.sampled_from([0.2, 0.6, 1.0]), st.booleans())
def test_delays_sum_to_the_measured_latency(endpoint, number, load, reorder):
    received_packets = {}

    class RecordingJob(OfferedLoadJob):
        def make_request(self, dest, due):
            request = super().make_request(dest, due)
            request.payload = round(due * load / 4000)  # a packet takes 4 ns
            return request

        def received(self, request):
            received_packets[request.src, request.payload] = (self.now - request.created, request.get_path())
            super().received(request)

    topo = make_topo(nx.cycle_graph(6), endpoints=2)
    nic = configure_nic(SourceRoutingNIC(topo, use_reorderLinkControl=reorder))
    system = make_system(topo, make_load(topo, RecordingJob, offered_load=load, network_interface=nic))
    traced_results = system.run(trace_packets=[(endpoint, number)])
    (trace,) = traced_results.packet_traces
    latency, path = received_packets[endpoint, number]
    assert trace.latency_ps == sum(delay.delay_ps for delay in trace.delays) == latency
    assert trace.routers == [str(router) for router in (endpoint // 2, *path)]
    assert all(
        delay_entry.start_ps + delay_entry.delay_ps == next_entry.start_ps and delay_entry.delay_ps >= 0
        for delay_entry, next_entry in pairwise(trace.delays)
    )
    assert traced_results.loads == system.run().loads


def test_undelivered_packets_report_their_outcome():
    traces = make_system(make_topo()).run(stop_at="20ns", trace_packets=["1:0", "1:999"]).packet_traces
    assert [trace.outcome for trace in traces] == ["in flight", "never sent"]


@pytest.mark.parametrize(("packet", "message"), [("3", "such as 3:100"), ("a:1", "'a:1'"), ("4:0", "there are 4")])
def test_invalid_trace_packet_is_rejected(packet, message):
    with pytest.raises(ConfigError, match=message):
        make_system(make_topo()).run(trace_packets=[packet])


def test_command_shows_a_trace(run_command, write_script, tmp_path):
    script_path = write_script("make_system(make_topo()).build()")
    process = run_command("run", script_path, "--trace-packet", "2:5", "--json", "out.json")
    assert "Packet 5 of endpoint 2: received" in process.stderr and "input queue and crossbar" in process.stderr
    (trace,) = json.loads((tmp_path / "out.json").read_text())["packet_traces"]
    assert trace["latency_ps"] == sum(delay["delay_ps"] for delay in trace["delays"]) > 0


def make_ethernet_topo(**switch_options):
    return make_topo(nx.path_graph(2), 2, router=EthernetSwitch(link_bw="8GB/s", **switch_options))


def test_ethernet_delays_are_those_of_store_and_forward():
    job = FlowJob(0, 4, network_interface=EthernetNIC(link_bw="8GB/s"))
    job.addFlow(0, 2, size="1000B")
    results = make_system(make_ethernet_topo(), job).run(trace_packets=["0:0", "0:1"])
    trace, unsent_trace = results.packet_traces
    assert (trace.outcome, trace.routers, unsent_trace.outcome) == ("received", ["0", "1"], "never sent")
    assert [(delay.at, delay.delay_ps) for delay in trace.delays if delay.delay_ps] == [
        ("endpoint 0", 125_000),
        ("endpoint 0 to switch 0", 10_000),
        ("switch 0", 125_000),
        ("switch 0 to switch 1", 10_000),
        ("switch 1", 125_000),
        ("switch 1 to endpoint 2", 10_000),
    ]
    assert trace.latency_ps == round(results.flows[0].finish_s * 1e12)


@pytest.mark.parametrize("switch_options", [{"capacity": 2}, {"capacity": 2, "pfc": True}], ids=["lossy", "pfc"])
def test_ethernet_traces_match_the_receiver_and_change_no_result(switch_options):
    latencies = set()

    class RecordingJob(OfferedLoadJob):
        def received(self, request):
            latencies.add((request.src, self.now - request.created))
            super().received(request)

    topo = make_ethernet_topo(**switch_options)
    nic = EthernetNIC(link_bw="8GB/s")
    system = make_system(topo, make_load(topo, RecordingJob, offered_load=0.9, network_interface=nic))
    results = system.run(trace_packets=[(1, packet_index) for packet_index in range(60)])
    received_traces = [trace for trace in results.packet_traces if trace.outcome == "received"]
    assert received_traces and all((1, trace.latency_ps) in latencies for trace in received_traces)
    other_outcomes = {trace.outcome for trace in results.packet_traces} - {"received"}
    assert other_outcomes == (set() if "pfc" in switch_options else {"dropped: the port was full"})
    assert results.loads == system.run().loads
