"""A histogram on the console, and a group with an output of its own."""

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
sst.setStatisticLoadLevel(1)
bins = {"type": "sst.HistogramStatistic", "binwidth": 30, "numbins": 3, "includeoutofbounds": False}
sst.enableStatisticForComponentType("merlin.linkcontrol", "packet_latency", bins)
group = sst.StatisticGroup("routers")
group.addStatistic("send_packet_count", {"resetOnOutput": True})
group.addComponent(topo.findRouterById(1))
group.setFrequency("50ns")
group.setOutput(sst.StatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv"}))
