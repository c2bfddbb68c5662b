"""A job that sends a list of packets and records the arrivals, and random networks to run it on."""

import random
from collections import deque
from typing import NamedTuple

import networkx as nx
from networks import configure_nic, make_router, make_system, make_topo

from merlinpy import (
    EndpointNIC,
    Job,
    LinkControl,
    NetworkLayer,
    NICplugin,
    ReorderLinkControl,
    Request,
    SourceRoutingNIC,
    hr_router,
)

ARBITERS = [f"merlin.xbar_arb_{name}" for name in ("lru", "rr", "age", "rand", "lru_infx")]


class Packet(NamedTuple):
    src: int
    dest: int
    bytes: int = 8
    vn: int = 0
    time: int = 0  # send time, in ps
    path: tuple = ()


class Arrival(NamedTuple):
    index: int  # the packet's index in `plan`
    time: int
    vn: int
    path: list


class Probe(Job):
    """Sends the packets of `plan` in order. Calls `recv` `receive_delay` ps after each arrival, or never if None."""

    def __init__(self, size, plan, nic, job_id=0, receive_delay=0):
        super().__init__(job_id, size, network_interface=nic)
        self.plan, self.receive_delay = plan, receive_delay
        self.backlog, self.sent, self.arrivals = deque(), [], []

    def setup(self):
        self.nic.set_notify_on_receive(self.handle_arrival)
        self.nic.set_notify_on_send(self.send_backlog)
        for index, packet in enumerate(self.plan):
            if packet.src == self.endpoint_id:
                self.after(packet.time, self.enqueue_packet, index)

    def enqueue_packet(self, index):
        self.backlog.append(index)
        self.send_backlog()

    def send_backlog(self, vn=0):
        while self.backlog:
            packet = self.plan[self.backlog[0]]
            request = Request(packet.dest, packet.src, 8 * packet.bytes, self.backlog[0])
            request.set_path(packet.path)
            if not (self.nic.space_to_send(packet.vn, request.size_in_bits) and self.nic.send(request, packet.vn)):
                return
            self.sent.append(self.backlog.popleft())

    def handle_arrival(self, vn):
        if self.receive_delay is not None:
            self.after(self.receive_delay, self.receive_packet, vn)

    def receive_packet(self, vn):
        request = self.nic.recv(vn)
        self.arrivals.append(Arrival(request.payload, self.now, vn, request.get_path()))


class TwoVnProbe(Probe):
    VIRTUAL_NETWORKS = 2


def list_arrivals(job):
    """Return the arrivals at all endpoints of `job`, sorted by packet index."""
    return sorted(arrival for endpoint in job.instances for arrival in endpoint.arrivals)


def deliver_packets(topo, plan, nic=None, cls=Probe):
    """Run `plan` on every endpoint of `topo`, and return the arrivals."""
    job = cls(topo.getNumNodes(), plan, nic or configure_nic(SourceRoutingNIC(topo)))
    make_system(topo, job).run()
    return list_arrivals(job)


class MetadataPlugin(NICplugin):
    def process_outgoing(self, request, vn):
        request.metadata["seen"] = True
        return request


class PassThroughLayer(NetworkLayer):
    def send(self, request, vn):
        return super().send(request, vn)


def _make_plugin_nic(topo):
    nic = EndpointNIC(topo=topo)
    nic.addPlugin(MetadataPlugin)
    return nic


LAYERS = {
    "reorder": lambda topo: ReorderLinkControl(),
    "source": SourceRoutingNIC,
    "plugin": _make_plugin_nic,
    "relay": lambda topo: PassThroughLayer(),
}


class Scenario:
    """A congested network of random shape and sizes, with `layers` of interfaces from the top down."""

    def __init__(self, seed, layers, router=hr_router):
        rng = random.Random(seed)
        router_count = rng.randint(2, 7)
        graph = nx.MultiGraph((node, rng.randrange(node)) for node in range(1, router_count))
        graph.add_edges_from(rng.sample(range(router_count), 2) for _ in range(rng.randint(0, router_count)))
        nx.set_node_attributes(graph, {node: rng.randint(node < 2, 3) for node in graph}, "endpoints")
        self.router_flits, self.nic_flits = rng.choice([4, 5, 16]), rng.choice([4, 9, 64])
        self.router = make_router(
            router,
            xbar_bw=rng.choice(["8GB/s", "11GB/s", "24GB/s"]),
            input_latency=rng.choice(["0ns", "3ns"]),
            output_latency=rng.choice(["0ns", "700ps"]),
            input_buf_size=f"{8 * self.router_flits}B",
            output_buf_size=rng.choice(["32B", "200B"]),
            xbar_arb=rng.choice(ARBITERS),
            num_vns=2,
            oql_track_port=rng.random() < 0.5,
        )
        topo = make_topo(
            graph,
            router=self.router,
            link_latency=rng.choice(["0ns", "1ns", "20ns", "3us"]),
            host_link_latency=rng.choice(["0ns", "2ns", "15ns"]),
            source_routing_algo=rng.choice(["weighted", "weighted", "UGAL", "UGAL_THRESHOLD"]),
        )
        nic = self.link_control = LinkControl()
        for layer_name in reversed(layers):
            lower_layer, nic = nic, LAYERS[layer_name](topo)
            nic.network_interface = lower_layer
        bandwidth = rng.choice(["8GB/s", "3GB/s"])
        configure_nic(nic, link_bw=bandwidth, input_buf_size=f"{8 * self.nic_flits}B", output_buf_size="64B")
        endpoint_count = topo.getNumNodes()
        hotspot_endpoint = rng.randrange(endpoint_count)
        self.plan = [
            Packet(
                rng.randrange(endpoint_count),
                rng.choice([hotspot_endpoint, rng.randrange(endpoint_count)]),
                rng.randint(1, 32),
                rng.randrange(2),
                send_time,
            )
            for send_time in sorted(rng.randrange(60_000) for _ in range(150))
        ]
        self.job = TwoVnProbe(endpoint_count, self.plan, nic, receive_delay=rng.choice([0, 0, 30_000]))
        self.system = make_system(topo, self.job)
