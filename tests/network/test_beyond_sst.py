"""Differences from SST that no other file tests. docs/sst.md lists them all."""

import networkx as nx
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, deliver_packets

import merlinpy as m


def test_packet_without_path_uses_default_path():
    topo = make_topo(nx.cycle_graph(6))
    [(_, default_path)] = topo.calculate_routing_table()[1][4]
    assert deliver_packets(topo, [Packet(1, 4)], configure_nic(m.LinkControl()))[0].path == list(default_path)


def test_negative_shift_wraps_around():
    topo = make_topo(nx.cycle_graph(5))
    links = make_system(topo, make_load(topo, pattern=m.ShiftTarget(shift=-1))).run().links
    assert {link.src + link.dst for link in links if link.packets} == {"04", "10", "21", "32", "43"}


def test_hop_counts_exclude_result_collection():
    topo = m.topoPolarFly(2)
    topo.addParams({"router": make_router(), "link_latency": "10ns", "hosts_per_router": 1})
    topo.enableAllStatistics()
    job = make_load(topo, network_interface=configure_nic(m.LinkControl()))
    results = make_system(topo, job).run(stop_at="1ns")  # before any packet has arrived
    hop_counts = [row.samples for row in results.statistics if row.statistic.startswith("hopcount")]
    assert hop_counts and not any(hop_counts)
