"""Two links of a ring fail in sequence. DijkstraController reroutes around the first; the second isolates a router."""

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import DijkstraController, SourceRoutingNIC

topo = make_ring(6)
topo.fail_link(0, 1, at="4us")
topo.fail_link(1, 2, at="8us")
topo.restore_link(1, 2, at="10us")

system = make_system(topo, make_uniform_job(topo, SourceRoutingNIC(topo, use_reorderLinkControl=True, **PORT)))
system.addController(DijkstraController(interval="2us", telemetry_delay="200ns", install_delay="200ns"))
results = system.run()

for sample in results.series:
    print(f"until {sample.end_ps // 10**6:2} us: throughput {sample.throughput:.2f}, dropped {sample.dropped}")
for outage in results.cut_off:
    print(f"endpoints {outage.endpoints} were cut off from {outage.start_ps // 10**6} to {outage.end_ps // 10**6} us")
