"""2,048 endpoints on 512 routers of degree 16, source-routed by SST's default table."""

import networkx as nx

from merlinpy import OfferedLoadJob, SourceRoutingNIC, System, UniformTarget, hr_router, topoAny

router = hr_router(link_bw="100Gb/s", xbar_bw="150Gb/s", flit_size="32B", num_vns=1)
router.addParams(
    {"input_latency": "24ns", "output_latency": "28ns", "input_buf_size": "32kB", "output_buf_size": "32kB"}
)
topo = topoAny(router=router, link_latency="18ns", host_link_latency="40ns")
topo.import_graph(nx.random_regular_graph(16, 512, seed=1), endpoints=4)

job = OfferedLoadJob(0, topo.getNumNodes(), pattern=UniformTarget(), offered_load=0.3, link_bw="100Gb/s")
job.addParams({"message_size": "32B", "warmup_time": "5us", "collect_time": "5us"})
job.network_interface = SourceRoutingNIC(
    topo, topo.calculate_routing_table(), link_bw="100Gb/s", input_buf_size="4kB", output_buf_size="4kB"
)

system = System(topology=topo)
system.allocateNodes(job, "linear")
system.build()
