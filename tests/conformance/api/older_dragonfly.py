"""The older style, with global links that do not divide evenly."""

import sst
from _common import ROUTER, record
from sst.merlin import *

sst.merlin._params.update(ROUTER, link_lat="10ns")
sst.merlin._params.update({"dragonfly.hosts_per_router": "1", "dragonfly.routers_per_group": "2", "dragonfly.intergroup_links": "1", "dragonfly.num_groups": "4", "dragonfly.algorithm": "valiant", "num_messages": 3})
topo, endpoint = topoDragonFly(), TestEndPoint()
topo.prepParams()
endpoint.prepParams()
topo.setEndPoint(endpoint)
topo.build()
record()
