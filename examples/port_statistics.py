"""SST's statistics: the packets that each router port sends, every 4 us, in stats.csv."""

from common import PORT, make_ring, make_system, make_uniform_job

import merlinpy
from merlinpy import SourceRoutingNIC

topo = make_ring(4)
topo.router.enableStatistics(["send_packet_count"], {"rate": "4us", "resetOnOutput": True})
nic = SourceRoutingNIC(topo, **PORT)
nic.enableStatistics(["packet_latency"])
merlinpy.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv", "separator": ","})

results = make_system(topo, make_uniform_job(topo, nic)).run()

# The last report of each statistic is also in the results.
for row in results.statistics:
    if row.statistic == "packet_latency":
        print(f"{row.component} received {row.samples} packets after {row.sum / row.samples:.0f} ns on average")
