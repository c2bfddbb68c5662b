"""A custom crossbar arbiter that grants the packet with the earliest creation time."""

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import Arbiter, LruArbiter, SourceRoutingNIC


class OldestFirst(Arbiter):
    def rank(self, request):
        return request.created  # the lowest rank is granted first


for arbiter in (LruArbiter, OldestFirst):
    topo = make_ring(8)
    topo.router.xbar_arb = arbiter
    [load] = make_system(topo, make_uniform_job(topo, SourceRoutingNIC(topo, **PORT), load=0.5)).run().loads
    print(f"{arbiter.__name__}: the slowest packet took {load.latency_ns.max:.0f} ns")
