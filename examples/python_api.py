"""merlinpy as a library, run with `python`: raise the load on a ring until it saturates."""

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import SourceRoutingNIC

topo = make_ring(12)
job = make_uniform_job(topo, SourceRoutingNIC(topo, **PORT))
system = make_system(topo, job)

for offered in (0.2, 0.4, 0.6, 0.8):
    job.offered_load = offered
    results = system.run()  # each run uses the current attribute values
    [load] = results.loads
    max_utilization = max(link.utilization for link in results.links)
    print(f"accepted {load.accepted:.2f}, p99 {load.latency_ns.p99:.0f} ns, busiest link {max_utilization:.0%}")
    if load.saturated:
        print(f"saturated at {offered}")
        break
