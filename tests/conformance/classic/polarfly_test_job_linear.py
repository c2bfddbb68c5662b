"""TestJob's untimed messages use up the routers' draws, so their order shows in the run. Allocation: linear."""

from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.topology import *

topo = topoPolarFly(3)
topo.addParams({"algorithm": "UGAL_PF", "hosts_per_router": 4, "link_latency": "20ns"})
topo.router = hr_router()
topo.router.addParams({"link_bw": "4GB/s", "xbar_bw": "6GB/s", "flit_size": "8B", "num_vns": 1})
topo.router.addParams({"input_buf_size": "4kB", "output_buf_size": "4kB"})
topo.router.addParams({"input_latency": "20ns", "output_latency": "20ns"})

job = TestJob(0, topo.getNumNodes())
job.addParams({"num_messages": 2, "message_size": "64B"})
job.network_interface = LinkControl()
job.network_interface.addParams({"link_bw": "4GB/s", "input_buf_size": "64kB", "output_buf_size": "1kB"})

system = System()
system.setTopology(topo)
system.allocateNodes(job, "linear")
system.build()
