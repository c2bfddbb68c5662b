"""Factories for small test networks. Keyword arguments override the default attributes."""

import networkx as nx

from merlinpy import OfferedLoadJob, SourceRoutingNIC, System, UniformTarget, hr_router, topoAny

BANDWIDTH = "8GB/s"  # with 8 B flits, a flit takes 1 ns


def make_router(cls=hr_router, **attributes):
    timing_params = {"link_bw": BANDWIDTH, "xbar_bw": BANDWIDTH, "input_latency": "5ns", "output_latency": "5ns"}
    size_params = {"flit_size": "8B", "input_buf_size": "512B", "output_buf_size": "512B", "num_vns": 1}
    return cls(**timing_params | size_params | attributes)


def make_topo(graph=None, endpoints=1, cls=topoAny, **attributes):
    """Return an instance of `cls` on `graph`. `graph` defaults to a ring of four routers."""
    topo = cls(**{"router": make_router(), "link_latency": "10ns", "host_link_latency": "10ns"} | attributes)
    topo.import_graph(nx.cycle_graph(4) if graph is None else graph, endpoints)
    return topo


def configure_nic(nic, **attributes):
    """Set the bandwidth and buffer sizes of the interface stack `nic`, and return it."""
    nic.addParams({"link_bw": BANDWIDTH, "input_buf_size": "4kB", "output_buf_size": "512B"} | attributes)
    return nic


def make_load(topo, cls=OfferedLoadJob, job_id=0, size=None, **attributes):
    """Return a job that sends uniform source-routed traffic for 1 us. `size` defaults to the endpoint count."""
    load_params = {"offered_load": 0.3, "link_bw": BANDWIDTH, "message_size": "32B", "pattern": UniformTarget()}
    timing_params = {"warmup_time": "300ns", "collect_time": "700ns", "drain_time": "1us"}
    if "network_interface" not in attributes:
        attributes["network_interface"] = configure_nic(SourceRoutingNIC(topo))
    return cls(job_id, size or topo.getNumNodes(), **load_params | timing_params | attributes)


def make_system(topo, *jobs):
    """Return a System with `jobs` allocated linearly on `topo`. The default job is `make_load(topo)`."""
    system = System(topology=topo)
    for job in jobs or [make_load(topo)]:
        system.allocateNodes(job, "linear")
    return system
