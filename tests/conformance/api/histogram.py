"""Histograms beside accumulators in one CSV file."""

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
record({"type": "sst.HistogramStatistic", "minvalue": 40, "binwidth": 10, "numbins": 4, "rate": "60ns", "resetOnOutput": 1})
topo.findRouterById(0).enableStatistics(["send_bit_count"], {})
