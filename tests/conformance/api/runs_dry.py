"""Nothing happens, and the clock still runs on to stop-at."""

import sst
from _common import ROUTER, record
from sst.merlin.base import *
from sst.merlin.interface import *
from sst.merlin.topology import *

sst.setProgramOption("stop-at", "1us")
topo = topoSingle()
topo.num_ports = 2
topo.link_latency = "10ns"
topo.router.addParams(ROUTER)
system = System()
system.setTopology(topo)
system.build()
record({"rate": "300ns"})
