"""The hardware and traffic that the examples share."""

import networkx as nx

from merlinpy import OfferedLoadJob, System, UniformTarget, hr_router, topoAny

PORT = {"link_bw": "100Gb/s", "input_buf_size": "4kB", "output_buf_size": "4kB"}


def make_ring(size, cls=topoAny):
    """Return a ring of `size` routers with one endpoint per router. Endpoint i is on router i."""
    router = hr_router(**PORT, xbar_bw="100Gb/s", flit_size="32B", input_latency="10ns", output_latency="10ns")
    topo = cls(router=router, link_latency="20ns", host_link_latency="10ns")
    topo.import_graph(nx.cycle_graph(size))
    return topo


def make_uniform_job(topo, nic, load=0.2):
    return OfferedLoadJob(
        0,
        topo.getNumNodes(),
        network_interface=nic,
        pattern=UniformTarget(),
        offered_load=load,
        link_bw="100Gb/s",
        message_size="256B",
        warmup_time="2us",
        collect_time="10us",
    )


def make_system(topo, job):
    system = System(topology=topo)
    system.allocateNodes(job, "linear")
    return system
