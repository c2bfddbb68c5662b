"""Two networks in one run, whose endpoints the script adds afterwards."""

import sst
from _common import ROUTER, record
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

for extra, name in enumerate(["east", "west"]):
    topo = topoDragonFly()
    topo.addParams({"hosts_per_router": 1, "routers_per_group": 2, "intergroup_links": 1, "num_groups": 3})
    topo.network_name = name
    topo.link_latency = f"{10 + extra}ns"
    topo.router.addParams(ROUTER)
    system = System()
    system.setTopology(topo)
    system.deferred_build()
    job = TestJob(0, 6)
    job.network_interface = LinkControl()
    job.network_interface.link_bw = "4GB/s"
    job.createLinearNidMap()
    sst.pushNamePrefix(name)
    for node in range(6):
        job.build(node, {}, system.getLinkForEndpoint(node))
    sst.popNamePrefix()
record()
