"""Source routing with a custom table: 75% of the packets travel clockwise on a ring."""

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import SourceRoutingNIC

SIZE = 6


def list_hops(source, destination, step):
    """Return the routers after `source` on the path to `destination` in direction `step`."""
    hop_count = (destination - source) * step % SIZE
    return [(source + step * i) % SIZE for i in range(1, hop_count + 1)]


# table[source][destination] is a list of (weight, hops).
table = {
    a: {b: [(0.75, list_hops(a, b, +1)), (0.25, list_hops(a, b, -1))] for b in range(SIZE) if b != a}
    for a in range(SIZE)
}

topo = make_ring(SIZE)
nic = SourceRoutingNIC(topo, table, path_selection_algorithm="weighted_round_robin", **PORT)
results = make_system(topo, make_uniform_job(topo, nic)).run()

clockwise_count = sum(link.packets for link in results.links if int(link.dst) == (int(link.src) + 1) % SIZE)
print(f"{clockwise_count / results.packets.hops:.0%} of all hops went clockwise")
