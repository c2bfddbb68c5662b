"""One ring all-reduce on one graph and routing: over credits, over DCQCN with PFC, and over TCP."""

from common import make_system

from merlinpy import (
    CollectiveJob,
    Dcqcn,
    Ecn,
    EthernetNIC,
    EthernetSwitch,
    LinkControl,
    Tcp,
    graphs,
    hr_router,
    topoAny,
)

BW = "100Gb/s"
BUFFERS = {"link_bw": BW, "input_buf_size": "32kB", "output_buf_size": "32kB"}
FABRICS = {
    "credits": (hr_router(**BUFFERS, xbar_bw="200Gb/s", flit_size="32B"), LinkControl(**BUFFERS)),
    "DCQCN with PFC": (
        EthernetSwitch(link_bw=BW, shared_buffer="auto", pfc=True, drop_policy=Ecn),
        EthernetNIC(link_bw=BW, transport=Dcqcn),
    ),
    "TCP": (EthernetSwitch(link_bw=BW, capacity=64), EthernetNIC(link_bw=BW, transport=Tcp(min_rto="100us"))),
}

for name, (router, nic) in FABRICS.items():
    topo = topoAny(router=router, link_latency="200ns", host_link_latency="100ns")
    topo.import_graph(graphs.leafspine(leaves=4, spines=2))
    topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", "ECMP"
    job = CollectiveJob(0, 8, network_interface=nic, packet_size="1kB")
    # Every step of this ring crosses the spine, so flows with equal ECMP hashes share an uplink.
    job.addCollective("allreduce", size="1MB", algorithm="ring", ranks=[0, 2, 4, 6, 1, 3, 5, 7])
    results = make_system(topo, job).run()
    packets, time = results.packets, results.collectives[0].time_s * 1e6
    print(f"{name + ':':16}{time:7.1f} us, {packets.dropped} dropped, {packets.marked} marked")
