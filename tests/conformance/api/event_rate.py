"""Reports after numbers of samples."""

import sst
from _common import ROUTER, record
from sst.merlin import *

sst.merlin._params.update(ROUTER, link_lat="10ns")
sst.merlin._params.update({"torus.shape": "3", "torus.width": "1", "torus.local_ports": 1, "num_messages": 6})
topo, endpoint = topoTorus(), TestEndPoint()
topo.prepParams()
endpoint.prepParams()
topo.setEndPoint(endpoint)
topo.build()
record({"rate": "5 events"})
topo.findRouterById(0).enableStatistics(["send_bit_count"], {"rate": "4event", "resetOnOutput": True})
topo.findRouterById(1).enableStatistics(["idle_time", "xbar_stalls"], {"rate": "2event"})
