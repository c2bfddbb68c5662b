"""A data-parallel training step, with each layer's all-reduce after the backward pass or during it."""

from common import PORT, make_ring, make_system

from merlinpy import MessageJob, SourceRoutingNIC

LAYERS = 4


def reduce_after_compute(rank):
    yield [rank.compute("10us") for _ in range(LAYERS)]
    yield rank.collective("allreduce", size=LAYERS * 50_000)


def reduce_during_compute(rank):
    layers = [rank.compute("10us") for _ in range(LAYERS)]
    yield [rank.collective("allreduce", size=50_000, after=layer) for layer in layers]


topo = make_ring(8)
for program in (reduce_after_compute, reduce_during_compute):
    job = MessageJob(0, 8, program=program, reduce_bw="100GB/s", network_interface=SourceRoutingNIC(topo, **PORT))
    results = make_system(topo, job).run()
    algorithm = results.collectives[0].algorithm
    print(f"{program.__name__}: {results.simulated_time_ps / 1e6:.0f} us, with the {algorithm} all-reduce")
