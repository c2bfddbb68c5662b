"""Invariants that hold on any network with any interface stack."""

import os
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import LAYERS, Scenario, list_arrivals

from merlinpy import hr_router
from merlinpy.compiled import get_uncompiled_reason

seeds = st.integers(0, 2**32)
stacks = st.lists(st.sampled_from(sorted(LAYERS)), max_size=4, unique=True)
stop_times = st.integers(1, 150).map("{}ns".format)


@given(seeds, stacks)
def test_each_packet_arrives_once_at_its_destination(seed, layers):
    scenario = Scenario(seed, layers)
    results = scenario.system.run()
    assert [arrival.index for arrival in list_arrivals(scenario.job)] == list(range(len(scenario.plan)))
    for endpoint in scenario.job.instances:
        for arrival in endpoint.arrivals:
            packet = scenario.plan[arrival.index]
            assert (packet.dest, packet.vn) == (endpoint.endpoint_id, arrival.vn)
            assert arrival.time >= packet.time
    assert (results.packets.sent, results.packets.in_flight) == (len(scenario.plan), 0)
    assert results.packets.hops == sum(len(arrival.path) for arrival in list_arrivals(scenario.job))


@given(seeds, stacks, stop_times)
def test_each_packet_in_flight_is_in_exactly_one_buffer(seed, layers, stop):
    scenario = Scenario(seed, layers)
    results = scenario.system.run(stop)
    components = scenario.router.instances + scenario.link_control.instances
    buffered_indices = [request.payload for component in components for request in component.list_buffered_packets()]
    sent_indices = {index for endpoint in scenario.job.instances for index in endpoint.sent}
    assert len(buffered_indices) == len(set(buffered_indices)) == results.packets.in_flight
    assert set(buffered_indices) <= sent_indices - {arrival.index for arrival in list_arrivals(scenario.job)}
    assert results.packets.sent == len(sent_indices) == results.packets.delivered + len(buffered_indices)


@given(seeds, stacks)
def test_all_credits_are_returned(seed, layers):
    scenario = Scenario(seed, layers)
    scenario.system.run()
    for router in scenario.router.instances:
        for port in router.ports:
            credit_expectations = [(port, scenario.router_flits)]
            if router.get_neighbour(port.number) is None:
                credit_expectations = [(port, scenario.nic_flits), (port.peer, scenario.router_flits)]
            for link_end, flit_count in credit_expectations:
                assert {link_end.count_eventual_credits(pool_index) for pool_index in range(link_end.vc_count)} == {
                    flit_count
                }


class FlitCountingRouter(hr_router):
    def prepare(self):
        self.forwarded = Counter()  # forwarded flit count by input port
        self.buffered = Counter()  # buffered flit count by (input port, virtual network)
        self.max_host_occupancy = 0

    def packet_arrived(self, request, port):
        self.buffered[port, request.vn] += request.flits
        if self.get_neighbour(port) is None:
            self.max_host_occupancy = max(self.max_host_occupancy, self.buffered[port, request.vn])

    def packet_forwarded(self, request, in_port, out_port):
        self.forwarded[in_port] += request.flits
        self.buffered[in_port, request.vn] -= request.flits


@given(seeds, stacks, stop_times)
def test_credits_plus_outstanding_flits_equal_the_buffer_size(seed, layers, stop):
    scenario = Scenario(seed, layers, FlitCountingRouter)
    scenario.system.run(stop)
    for router in scenario.router.instances:
        assert router.max_host_occupancy <= scenario.router_flits
        for port in router.ports:
            sender = port.peer
            pool_count = sender.vc_count
            credit_counts = [sender.count_eventual_credits(pool_index) for pool_index in range(pool_count)]
            assert min(credit_counts) >= 0
            outstanding_flit_count = sender.sent_flits - router.forwarded[port.number]
            assert sum(credit_counts) + outstanding_flit_count == scenario.router_flits * len(credit_counts)


@given(seeds, stacks)
def test_observing_router_does_not_change_results(seed, layers):
    baseline_scenario, observed_scenario = Scenario(seed, layers), Scenario(seed, layers, FlitCountingRouter)
    assert baseline_scenario.system.run() == observed_scenario.system.run()
    assert list_arrivals(baseline_scenario.job) == list_arrivals(observed_scenario.job)


@given(seeds, stacks)
def test_statistics_do_not_change_arrivals(seed, layers):
    baseline_scenario, measured_scenario = Scenario(seed, layers), Scenario(seed, layers)
    measured_scenario.router.setStatisticLoadLevel(5)
    measured_scenario.router.enableAllStatistics()
    baseline_scenario.system.run()
    statistic_rows = measured_scenario.system.run().statistics
    assert list_arrivals(baseline_scenario.job) == list_arrivals(measured_scenario.job)
    forwarded_count = sum(row.sum for row in statistic_rows if row.statistic == "send_packet_count")
    assert forwarded_count == sum(len(arrival.path) + 1 for arrival in list_arrivals(baseline_scenario.job))


def is_in_order(scenario):
    indices_by_flow = defaultdict(list)
    for endpoint in scenario.job.instances:
        for arrival in endpoint.arrivals:
            packet = scenario.plan[arrival.index]
            indices_by_flow[packet.src, packet.dest, packet.vn].append(arrival.index)
    return all(indices == sorted(indices) for indices in indices_by_flow.values())


@given(seeds, stacks.map(lambda layers: layers if "reorder" in layers else [*layers, "reorder"]))
def test_reorder_link_control_delivers_in_order(seed, layers):
    scenario = Scenario(seed, layers)
    scenario.system.run()
    assert len(list_arrivals(scenario.job)) == len(scenario.plan)
    assert is_in_order(scenario)


def test_scenarios_include_reordering():
    def has_reordering(seed):
        scenario = Scenario(seed, ["source"])
        scenario.system.run()
        return not is_in_order(scenario)

    assert sum(map(has_reordering, range(10))) >= 2


TRACE = """
import random
from networks import *
from probes import *

for seed in range(12):
    scenario = Scenario(seed, random.Random(seed).sample(sorted(LAYERS), seed % 4))
    scenario.router.setStatisticLoadLevel(seed % 2)
    scenario.router.enableAllStatistics()
    print(scenario.system.run().to_dict() | {"run": None}, list_arrivals(scenario.job))
for arbiter in ARBITERS:
    topo = make_topo(nx.petersen_graph(), router=make_router(xbar_arb=arbiter), source_routing_algo="UGAL")
    print(make_system(topo, make_load(topo, offered_load=[0.2, 0.9])).run().to_dict() | {"run": None})
"""


@pytest.mark.skipif(bool(get_uncompiled_reason()), reason="there is no compiled engine to compare with")
def test_compiled_and_uncompiled_runs_are_identical():
    def run_trace(uncompiled_flag):
        environment = os.environ | {"MERLINPY_UNCOMPILED": uncompiled_flag}
        program = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{TRACE}"
        return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)

    compiled_run, uncompiled_run = run_trace("0"), run_trace("1")
    assert b"not compiled" in uncompiled_run.stderr and b"not compiled" not in compiled_run.stderr
    assert compiled_run.stdout.splitlines() == uncompiled_run.stdout.splitlines()
