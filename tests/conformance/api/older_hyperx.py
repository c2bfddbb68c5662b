"""The older style, with a routing algorithm."""

import sst
from _common import ROUTER, record
from sst.merlin import *

sst.merlin._params.update(ROUTER, link_lat="10ns")
sst.merlin._params.update({"hyperx.shape": "3x2", "hyperx.width": "1x2", "hyperx.local_ports": 1, "hyperx.algorithm": "DOAL"})
topo, endpoint = topoHyperX(), TestEndPoint()
topo.prepParams()
endpoint.prepParams()
topo.setEndPoint(endpoint)
topo.build()
record()
