"""A custom traffic pattern with a parameter: each endpoint sends to endpoints within distance `reach`."""

import random

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import Params, SourceRoutingNIC, TargetGenerator, declare, param


class Nearby(TargetGenerator):
    @declare
    class Params(Params):
        reach: int = param(int, "Maximum distance to the destination, in endpoint ids.", 1)

    def start(self):
        self.random = random.Random(f"{self.seed} {self.endpoint_id}")

    def next_target(self):
        offset = self.random.randint(-self.params.reach, self.params.reach)
        return (self.endpoint_id + offset) % self.num_peers  # the job redraws a target equal to the sender


topo = make_ring(16)
job = make_uniform_job(topo, SourceRoutingNIC(topo, **PORT))
job.pattern = Nearby(reach=2)
results = make_system(topo, job).run()
print(f"{results.packets.hops / results.packets.delivered:.1f} hops for each packet")
