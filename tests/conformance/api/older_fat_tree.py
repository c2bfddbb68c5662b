"""The older style, on a fat tree that tapers."""

import sst
from _common import ROUTER, record
from sst.merlin import *

sst.merlin._params.update(ROUTER, link_lat="10ns")
sst.merlin._params.update({"fattree.shape": "2,2:2,1:2", "num_messages": 3})
topo, endpoint = topoFatTree(), TestEndPoint()
topo.prepParams()
endpoint.prepParams()
topo.setEndPoint(endpoint)
topo.build()
record()
topo.findRouterByLocation((1, 0, 1)).enableAllStatistics()
