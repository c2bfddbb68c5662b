"""Small Ethernet networks and jobs for tests."""

import networkx as nx
import pytest

from merlinpy import DropPolicy, EthernetNIC, EthernetSwitch, FlowJob, System, topoAny
from merlinpy.compiled import get_uncompiled_reason

requires_compiled = pytest.mark.skipif(bool(get_uncompiled_reason()), reason="too slow for the uncompiled engine")
BANDWIDTH = "8Gb/s"  # the serialization time is 1 ns per byte


def make_network(graph=None, endpoints=1, latency="0ns", switch_class=EthernetSwitch, **switch):
    topo = topoAny(router=switch_class(link_bw=BANDWIDTH, **switch), link_latency=latency, host_link_latency="0ns")
    topo.import_graph(nx.path_graph(2) if graph is None else graph, endpoints=endpoints)
    return topo


def make_flow_job(topo, link_bw=None, **attributes):
    return FlowJob(0, topo.getNumNodes(), network_interface=EthernetNIC(link_bw=link_bw), **attributes)


def run_job(topo, job, controller=None):
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    if controller:
        system.addController(controller)
    results = system.run()
    packet_counts = results.packets
    assert (
        packet_counts.sent == packet_counts.delivered + packet_counts.dropped + packet_counts.in_flight
        and packet_counts.in_flight >= 0
    )
    return results


class SequenceDropPolicy(DropPolicy):
    """Drops the first transmission of the data frames whose sequence is in `starts`."""

    starts = ()

    def picks(self, frame, waiting):
        return frame.sequence in self.starts and not (frame.is_resent or frame.is_feedback)
