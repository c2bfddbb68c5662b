"""Uniform traffic on one of four networks of about 1,000 endpoints, for the sweep in docs/control.md."""

import sys

from common import PORT, make_system, make_uniform_job

from merlinpy import LinkControl, graphs, hr_router, topoAny

GENERATORS = {
    "slimfly": lambda: graphs.slimfly(9, endpoints=6),
    "dragonfly": lambda: graphs.dragonfly(8, 4),
    "fattree": lambda: graphs.fattree(16),
    "jellyfish": lambda: graphs.jellyfish(162, 13, endpoints=6),
}

router = hr_router(**PORT, xbar_bw="200Gb/s", flit_size="32B", input_latency="10ns", output_latency="10ns")
topo = topoAny(router=router, link_latency="20ns", host_link_latency="10ns", dest_tag_routing_algo="adaptive")
topo.import_graph(GENERATORS[sys.argv[1] if sys.argv[1:] else "slimfly"]())
topo.fail_links = 0.1

job = make_uniform_job(topo, LinkControl(**PORT), load=0.02)
job.addParams({"arrivals": "poisson", "warmup_time": "3us", "collect_time": "2us", "drain_time": "1us"})
results = make_system(topo, job).run()
down_count, link_count = len(results.link_events), results.network.links
print(f"{down_count} of {link_count} links are down, and {results.packets.dropped} packets dropped")
