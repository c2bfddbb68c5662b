"""Long DCQCN flows into one port: throughput, fairness and drops in the steady state, by link speed and flow count."""

import argparse
import io
from contextlib import redirect_stdout

import networkx as nx

from merlinpy import Dcqcn, Ecn, EthernetNIC, EthernetSwitch, FlowJob, System, topoAny


def run_incast(gigabits, flow_count, duration_us, latency, transport, policy):
    switch = EthernetSwitch(link_bw=f"{gigabits}Gb/s", pfc=True, shared_buffer="auto", drop_policy=policy)
    topo = topoAny(router=switch, link_latency=latency, host_link_latency=latency)
    with redirect_stdout(io.StringIO()):
        topo.import_graph(nx.empty_graph(1), endpoints=flow_count + 1)
    nic = EthernetNIC(link_bw=f"{gigabits}Gb/s", transport=transport)
    job = FlowJob(0, flow_count + 1, network_interface=nic, run_for=f"{duration_us}us")
    for sender in range(flow_count):
        job.addFlow(sender, flow_count, size="100GB")
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    with redirect_stdout(io.StringIO()):
        return system.run()


def measure_incast(gigabits, flow_count, duration_us, latency="1us", transport=Dcqcn, policy=Ecn):
    """Return the goodput as a fraction of the link and Jain's index over the second half, and the drop count."""
    early, late = (
        run_incast(gigabits, flow_count, time, latency, transport, policy) for time in (duration_us // 2, duration_us)
    )
    sizes = [last.delivered_bytes - first.delivered_bytes for first, last in zip(early.flows, late.flows, strict=True)]
    fairness = sum(sizes) ** 2 / (flow_count * sum(size**2 for size in sizes))
    return 16 * sum(sizes) / (gigabits * 1000 * duration_us), fairness, late.packets.dropped


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabits", type=int, nargs="+", default=[10, 25, 40, 100, 200, 400, 800])
    parser.add_argument("--flows", type=int, nargs="+", default=[2, 3, 4, 8, 16, 32])
    parser.add_argument("--milliseconds", type=int, default=40)
    parser.add_argument("--latency", default="1us")
    options = parser.parse_args()
    print("| Gb/s | Flows | Goodput | Jain's index | Drops |\n|---:|---:|---:|---:|---:|")
    for gigabits in options.gigabits:
        for flow_count in options.flows:
            goodput, fairness, drops = measure_incast(
                gigabits, flow_count, 1000 * options.milliseconds, options.latency
            )
            print(f"| {gigabits} | {flow_count} | {goodput:.1%} | {fairness:.3f} | {drops} |")
