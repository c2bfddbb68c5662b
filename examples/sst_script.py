"""An SST-Merlin script that uses only SST's API: `sst` and `merlinpy run` print the same output."""

from pathlib import Path

from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

router = hr_router()
router.link_bw = "100Gb/s"
router.xbar_bw = "200Gb/s"
router.flit_size = "32B"
router.input_latency = "20ns"
router.output_latency = "20ns"
router.input_buf_size = "8kB"
router.output_buf_size = "8kB"
router.num_vns = 1
router.xbar_arb = "merlin.xbar_arb_lru"

topo = topoAny()
topo.topo_name = "slimfly"
topo.routing_mode = "source_routing"
topo.link_latency = "20ns"
topo.host_link_latency = "10ns"
topo.router = router
topo.import_graph(str(Path(__file__).resolve().parent.parent / "graphs/slimfly-50.graphml"))

nic = EndpointNIC(use_reorderLinkControl=False, topo=topo)
nic.link_bw = "100Gb/s"
nic.input_buf_size = "8kB"
nic.output_buf_size = "8kB"
nic.addPlugin("sourceRoutingPlugin", routing_table=topo.calculate_routing_table())

job = OfferedLoadJob(0, topo.getNumNodes())
job.offered_load = [0.1, 0.4]
job.link_bw = "100Gb/s"
job.message_size = "256B"
job.warmup_time = "1us"
job.collect_time = "2us"
job.drain_time = "2us"
job.pattern = UniformTarget()
job.network_interface = nic

system = System()
system.setTopology(topo)
system.allocateNodes(job, "linear")
system.build()
