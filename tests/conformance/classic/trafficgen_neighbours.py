"""trafficgen to nearest neighbours, with drawn sizes."""

import sst
from by_name import NIC, build, single

NIC["output_buf_size"] = "2kB"
jobs = [(12, 'trafficgen', {'PacketDest.pattern': 'NearestNeighbor', 'PacketDest.NearestNeighbor.Size': '3 2 2', 'PacketSize.pattern': 'Uniform', 'PacketSize.RangeMax': 9000, 'packets_to_send': 20}, 0)]
build(single(12), jobs, router={'output_buf_size': '2kB'}, statistics=True)
sst.setProgramOption("stop-at", "2.1us")  # SST would end with packets in flight
