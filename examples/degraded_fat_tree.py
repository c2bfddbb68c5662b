"""A permutation on a fat tree with two links at a quarter of their speed, under three ways to balance the load."""

from statistics import mean

from common import make_system

from merlinpy import (
    Dcqcn,
    DijkstraController,
    Ecn,
    EthernetNIC,
    EthernetSwitch,
    FlowJob,
    SourceRoutingNIC,
    Trimming,
    Uet,
    graphs,
    topoAny,
)

BW = "100Gb/s"
CASES = {
    "ECMP with DCQCN": ({"pfc": True, "shared_buffer": "auto", "drop_policy": Ecn}, Dcqcn, False),
    "Spraying with NSCC": ({"drop_policy": Trimming}, Uet, False),
    "Source routing with the controller": ({"drop_policy": Trimming}, Uet, True),
}

graph = graphs.fattree(radix=4)
for link in [(0, 8), (10, 16)]:  # from a leaf to its pod, and from a pod to the core
    graph.edges[link]["link_bw"] = "25Gb/s"

for name, (switch, transport, is_controlled) in CASES.items():
    topo = topoAny(router=EthernetSwitch(link_bw=BW, **switch), link_latency="500ns", host_link_latency="500ns")
    topo.import_graph(graph)
    nic = EthernetNIC(link_bw=BW, transport=transport)
    if is_controlled:  # the NIC sprays over the paths of its table, which the controller weights
        nic = SourceRoutingNIC(topo, network_interface=nic)
    else:
        topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", "ECMP"
    job = FlowJob(0, 16, network_interface=nic)
    for host in range(16):
        job.addFlow(host, (host + 6) % 16, size="2MB")
    system = make_system(topo, job)
    if is_controlled:
        system.addController(DijkstraController(interval="20us"))
    times = [flow.finish_s * 1e6 for flow in system.run(quiet=True).flows]
    print(f"{name + ':':36}mean {mean(times):4.0f} us, last {max(times):4.0f} us")
