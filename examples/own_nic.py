"""A custom NIC that sends every tenth packet on the longer path of a ring, and counts received path lengths."""

from collections import Counter

from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import SourceRoutingNIC

SIZE = 5


class NonminimalNIC(SourceRoutingNIC):
    def prepare(self):
        self.sent_count = 0
        self.path_lengths = Counter()

    def send(self, request, vn):
        if self.sent_count % 10 == 9:
            clockwise_hops = (request.dest - request.src) % SIZE
            direction, hop_count = (-1, SIZE - clockwise_hops) if clockwise_hops <= SIZE // 2 else (1, clockwise_hops)
            request.set_path((request.src + direction * i) % SIZE for i in range(1, hop_count + 1))
        is_accepted = super().send(request, vn)  # a packet without a path gets one from the table
        self.sent_count += is_accepted
        return is_accepted

    def recv(self, vn):
        request = super().recv(vn)
        if request is not None:
            self.path_lengths[len(request.get_path())] += 1
        return request


topo = make_ring(SIZE)
nic = NonminimalNIC(topo, **PORT)
make_system(topo, make_uniform_job(topo, nic)).run()

lengths = sum((instance.path_lengths for instance in nic.instances), Counter())
print(f"{(lengths[3] + lengths[4]) / lengths.total():.0%} of the packets took the longer path")
