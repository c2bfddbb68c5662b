"""Slowdown of Poisson flows on a fat tree of 128 hosts at 100 Gb/s, under variants of DCQCN and under Uet."""

import argparse
import io
from contextlib import redirect_stdout
from statistics import quantiles

from merlinpy import Dcqcn, Ecn, EthernetNIC, EthernetSwitch, FlowJob, NicDcqcn, System, Trimming, Uet, topoClos

LOSSLESS = {"pfc": True, "shared_buffer": "auto"}
VARIANTS = {
    "Dcqcn": (Dcqcn, LOSSLESS | {"drop_policy": Ecn}),
    "Dcqcn(clamp_target_rate=False)": (Dcqcn(clamp_target_rate=False), LOSSLESS | {"drop_policy": Ecn}),
    "NicDcqcn with the HPCC simulator's settings": (
        NicDcqcn(ai_rate="20Mb/s", hai_rate="200Mb/s", min_rate="1Gb/s"),
        LOSSLESS | {"drop_policy": Ecn(kmin="400kB", kmax="1600kB", pmax=0.2)},
    ),
    "Uet": (Uet, {"capacity": 0, "drop_policy": Trimming}),
}


def measure_slowdown(transport, switch_params, latency, options):
    """Return the 99th percentile of the flows' slowdowns."""
    switch = EthernetSwitch(link_bw="100Gb/s", **switch_params)
    system = System(topology=topoClos(shape="4,4:4,4:8", link_latency=latency, router=switch))
    workload = {"flow_sizes": options.sizes, "load": options.load, "duration": options.duration}
    nic = EthernetNIC(link_bw="100Gb/s", transport=transport)
    system.allocateNodes(FlowJob(0, 128, network_interface=nic, **workload), "linear")
    with redirect_stdout(io.StringIO()):
        return quantiles((flow.slowdown for flow in system.run().flows), n=100)[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", help="a file with the CDF of flow sizes")
    parser.add_argument("--load", type=float, default=0.3)
    parser.add_argument("--duration", default="5ms")
    parser.add_argument("--latencies", nargs="+", default=["1us", "20ns"])
    options = parser.parse_args()
    print("| Transport", *(f"Links of {latency}" for latency in options.latencies), sep=" | ", end=" |\n")
    print("|---" + "|---:" * len(options.latencies) + "|")
    for name, variant in VARIANTS.items():
        slowdowns = (f"{measure_slowdown(*variant, latency, options):.1f}" for latency in options.latencies)
        print(f"| {name}", *slowdowns, sep=" | ", end=" |\n", flush=True)
