"""HPCC holds its target utilisation with a nearly empty queue."""

import networkx as nx
import pytest
from merlinpy_components.hpcc import Hpcc, TelemetrySwitch

import merlinpy as m


def run_incast(switch_class, transport, sender_count=4, run_for="2ms"):
    switch = switch_class(link_bw="10Gb/s", pfc=True, shared_buffer="auto", drop_policy=m.Ecn)
    topo = m.topoAny(router=switch, link_latency="5us", host_link_latency="5us")
    topo.import_graph(nx.path_graph(2), endpoints=sender_count)
    job = m.FlowJob(0, 2 * sender_count, network_interface=m.EthernetNIC(link_bw="10Gb/s", transport=transport))
    job.run_for = run_for
    for sender in range(sender_count):
        job.addFlow(sender, sender_count + sender, size="1GB")
    system = m.System(topology=topo)
    system.allocateNodes(job, "linear")
    return system.run().flows


@pytest.mark.parametrize("target", [0.95, 0.6])
def test_bottleneck_has_the_target_utilization_and_a_short_queue(target):
    flows = run_incast(TelemetrySwitch, Hpcc(mtu="1kB", target_utilization=target))
    assert sum(flow.delivered_packets for flow in flows) * 1104 * 8 / (10e9 * 2e-3) == pytest.approx(target, abs=0.04)
    assert max(flow.mean_delay_s for flow in flows) < 30e-6  # 17.6 us in an empty network


def test_switches_without_telemetry_are_refused():
    with pytest.raises(m.ConfigError, match="TelemetrySwitch"):
        run_incast(m.EthernetSwitch, Hpcc)
