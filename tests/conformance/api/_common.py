"""Hardware and statistics settings that the cases of this folder share."""

import sst

ROUTER = {
    "link_bw": "4GB/s",
    "xbar_bw": "6GB/s",
    "flit_size": "8B",
    "input_latency": "10ns",
    "output_latency": "5ns",
    "input_buf_size": "256B",
    "output_buf_size": "256B",
}


def record(options=None):
    sst.setStatisticLoadLevel(1)
    sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv", "separator": ","})
    sst.enableStatisticForComponentType("merlin.linkcontrol", "packet_latency", options or {})
