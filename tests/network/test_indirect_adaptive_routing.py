"""UGAL-G and PAR, which react to a congested global link that UGAL-L's first router cannot see."""

import networkx as nx
import pytest
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, Probe, list_arrivals

from merlinpy import ShiftTarget, SourceRoutingNIC, graphs


def run_adversarial_traffic(algorithm, load):
    graph = graphs.dragonfly(4, 1, endpoints=1)
    topo = make_topo(graph, None, router=make_router(xbar_bw="16GB/s"), source_routing_algo=algorithm)
    nic = configure_nic(SourceRoutingNIC(topo, graphs.local_global_local(graph)))
    attributes = {"pattern": ShiftTarget(shift=4), "offered_load": load, "warmup_time": "1us", "collect_time": "500ns"}
    return make_system(topo, make_load(topo, network_interface=nic, **attributes)).run()


def test_latency_is_below_ugal_l_under_adversarial_traffic():
    loads = {name: run_adversarial_traffic(name, 0.4).loads[0] for name in ("UGAL_L", "UGAL_G", "PAR")}
    for name in ("UGAL_G", "PAR"):
        assert loads[name].accepted > 0.38  # minimal routing carries 0.25
        assert loads[name].latency_ns.p99 < 0.7 * loads["UGAL_L"].latency_ns.p99


@pytest.mark.parametrize("algorithm", ["UGAL_G", "PAR"])
def test_light_traffic_is_routed_minimally(algorithm):
    assert run_adversarial_traffic(algorithm, 0.05).packets.detoured == 0


@pytest.mark.parametrize("algorithm", ["UGAL_G", "PAR"])
def test_failed_second_link_is_avoided(algorithm):
    topo = make_topo(nx.Graph([(0, 1), (1, 2), (1, 3), (3, 2)]), source_routing_algo=algorithm, vn_ugal_num_valiant=20)
    topo.fail_link(1, 2, at="1ns")
    job = Probe(4, [Packet(0, 2, time=200_000)], configure_nic(SourceRoutingNIC(topo)))
    make_system(topo, job).run()
    assert [arrival.path for arrival in list_arrivals(job)] == [[1, 3, 2]]
