"""Eight flows into one host of an Ethernet switch, with and without PFC."""

import networkx as nx
from common import make_system

from merlinpy import Dcqcn, EcnThreshold, EthernetNIC, EthernetSwitch, FlowJob, Tcp, topoAny

for name, transport, pfc in (("TCP", Tcp, False), ("DCQCN", Dcqcn, False), ("DCQCN with PFC", Dcqcn, True)):
    switch = EthernetSwitch(link_bw="100Gb/s", capacity=50, drop_policy=EcnThreshold(threshold=0.5), pfc=pfc)
    topo = topoAny(router=switch, link_latency="1us", host_link_latency="1us")
    topo.import_graph(nx.empty_graph(1), endpoints=9)
    job = FlowJob(0, 9, network_interface=EthernetNIC(link_bw="100Gb/s", transport=transport))
    for sender in range(1, 9):
        job.addFlow(sender, 0, size="200kB")
    results = make_system(topo, job).run()
    delivered_bytes = sum(flow.delivered_bytes for flow in results.flows)
    print(
        f"{name}: {delivered_bytes:,} B in {results.simulated_time_ps / 1e6:,.0f} us, "
        f"{results.packets.dropped:,} dropped"
    )
