"""A custom job in which endpoint 0 pings each other endpoint in sequence."""

from common import PORT, make_ring, make_system

from merlinpy import Job, Request, SourceRoutingNIC


class Ping(Job):
    def setup(self):
        self.nic.set_notify_on_receive(self.handle_arrival)
        if self.endpoint_id == 0:
            self.keep_running()
            self.send_ping(1)

    def send_ping(self, peer):
        self.nic.send(Request(peer, self.endpoint_id, size_in_bits=256, payload=self.now), 0)

    def handle_arrival(self, vn):
        request = self.nic.recv(vn)
        if self.endpoint_id != 0:
            self.nic.send(Request(request.src, self.endpoint_id, 256, request.payload), vn)
            return
        self.print(f"endpoint {request.src} answered in {(self.now - request.payload) / 1000:.0f} ns")
        if request.src + 1 < self.num_peers:
            self.after("100ns", self.send_ping, request.src + 1)
        else:
            self.allow_end()


topo = make_ring(4)
make_system(topo, Ping(0, 4, network_interface=SourceRoutingNIC(topo, **PORT))).run()
