"""PolarStar, UGAL."""
import sst
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

router = hr_router()
router.link_bw = "200Gb/s"
router.xbar_bw = "200Gb/s"
router.flit_size = "16B"
router.input_latency = "30ns"
router.output_latency = "34ns"
router.input_buf_size = "8kB"
router.output_buf_size = "8kB"
router.num_vns = 1
router.xbar_arb = "merlin.xbar_arb_lru"

topo = topoPolarStar(6, "iq")
topo.algorithm = "UGAL"
topo.link_latency = "5ns"
topo.host_link_latency = "35ns"
topo.router = router

nic = LinkControl()
nic.link_bw = "200Gb/s"
nic.input_buf_size = "64kB"
nic.output_buf_size = "4kB"

pattern = UniformTarget()

job = OfferedLoadJob(0, topo.getNumNodes())
job.offered_load = 0.8
job.link_bw = "200Gb/s"
job.message_size = "64B"
job.warmup_time = "500ns"
job.collect_time = "500ns"
job.drain_time = "2us"
job.pattern = pattern
job.network_interface = nic

system = System()
system.setTopology(topo)
system.allocateNodes(job, "linear")
system.build()
