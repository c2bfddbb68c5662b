"""Physical lower bounds on time, on random combinations of topology, fabric, transport, job and failures.

Set MERLINPY_BOUND_SEEDS to a range such as 0:5000 for a longer search.
"""

import itertools
import os
import random
from typing import NamedTuple

import networkx as nx
import pytest
from platforms import write_platform

import merlinpy as m
from merlinpy.compiled import get_uncompiled_reason

SEEDS = range(
    *map(int, os.environ.get("MERLINPY_BOUND_SEEDS", "0:2" if get_uncompiled_reason() else "0:12").split(":"))
)
RATES_GBPS = (1, 10, 25, 100, 400)  # at each rate, a 32 B flit takes a whole number of picoseconds
TOLERANCE = 1e-4  # relative; Ethernet and platforms round each packet's time to a picosecond
ETHERNET_TRANSPORTS = {
    "datagrams": lambda rng: m.Datagrams(),
    "dcqcn": lambda rng: m.Dcqcn(),
    "tcp": lambda rng: m.Tcp(congestion_control=rng.choice([m.Reno, m.Cubic, m.Bbr])()),
}
FABRICS = ("routers", "platform", *ETHERNET_TRANSPORTS)


class Transfer(NamedTuple):
    src: int
    dst: int
    size: int  # message size, in bytes
    start: float  # send time, in seconds
    finish: float | None = None


class RandomNetwork:
    """A random graph as a simulated fabric, and as a flow network with the same capacities (B/s) and delays (s)."""

    def __init__(self, fabric, seed, directory):
        rng = self.rng = random.Random(f"{fabric} {seed}")
        self.fabric = fabric
        self.graph = nx.random_labeled_tree(rng.randint(1, 5), seed=rng.getrandbits(32))
        self.graph.add_edges_from(edge for edge in list(nx.non_edges(self.graph)) if rng.random() < 0.3)
        self.endpoints_per_node = 2 if len(self.graph) < 3 else rng.randint(1, 2)
        self.size = len(self.graph) * self.endpoints_per_node
        self.host_gbps, self.host_ns = rng.choice(RATES_GBPS[1:]), rng.choice([1, 10, 500])
        self.packet_bytes = rng.choice([64, 1000, 4096, 65536])
        self.links = [(src, dst, rng.choice(RATES_GBPS), rng.choice([1, 20, 3000])) for src, dst in self.graph.edges]
        self.host_links = [
            (f"host{endpoint}", endpoint // self.endpoints_per_node, self.host_gbps, self.host_ns)
            for endpoint in range(self.size)
        ]
        self.flow_network = nx.DiGraph()
        for src, dst, gbps, delay_ns in self.links + self.host_links:
            self.flow_network.add_edges_from([(src, dst), (dst, src)], capacity=gbps * 1e9 / 8, delay=delay_ns * 1e-9)
        self.is_lossless = True
        self.may_deadlock = False
        buffer_size = f"{max(self.packet_bytes + 24, 1024) * rng.choice([1, 2, 16])}B"
        self.port = {"link_bw": f"{self.host_gbps}Gb/s", "input_buf_size": buffer_size, "output_buf_size": buffer_size}
        if fabric == "platform":
            self.create_platform(directory)
        else:
            self.create_graph_fabric()
            self.add_failures()

    def create_platform(self, directory):
        elements = [f'<host id="host{endpoint}" speed="1f"/>' for endpoint in range(self.size)]
        elements += [f'<router id="{node}"/>' for node in self.graph]
        links = self.links + self.host_links
        elements += [
            f'<link id="{src}-{dst}" bandwidth="{gbps}Gbps" latency="{delay_ns}ns" sharing_policy="SPLITDUPLEX"/>'
            for src, dst, gbps, delay_ns in links
        ]
        elements += [
            f'<route src="{src}" dst="{dst}"><link_ctn id="{src}-{dst}" direction="UP"/></route>'
            for src, dst, *_ in links
        ]
        path = write_platform(directory, f'<zone id="world" routing="Floyd">{"".join(elements)}</zone>')
        hosts = [f"host{endpoint}" for endpoint in range(self.size)]
        self.topo = m.topoPlatform(m.load_platform(path), hosts, buffer_size=self.port["input_buf_size"])
        self.nic = m.LinkControl(**self.port | {"link_bw": self.rng.choice([self.topo.nic_bw, self.port["link_bw"]])})

    def create_graph_fabric(self):
        rng = self.rng
        for src, dst, gbps, delay_ns in self.links:
            self.graph.edges[src, dst].update(link_bw=f"{gbps}Gb/s", latency=f"{delay_ns}ns")
        if self.fabric == "routers":
            router = m.hr_router(**self.port, xbar_bw="800Gb/s", flit_size="32B")
            self.nic = m.LinkControl(**self.port)
        else:
            has_pfc = self.may_deadlock = rng.random() < 0.5
            self.is_lossless = has_pfc
            router = m.EthernetSwitch(link_bw=self.port["link_bw"], capacity=rng.choice([4, 30, 500]), pfc=has_pfc)
            if self.fabric == "dcqcn":
                router.drop_policy = m.EcnThreshold()
            self.nic = m.EthernetNIC(link_bw=self.port["link_bw"], transport=ETHERNET_TRANSPORTS[self.fabric](rng))
        self.topo = m.topoAny(router=router, link_latency="20ns", host_link_latency=f"{self.host_ns}ns")
        self.topo.import_graph(self.graph, self.endpoints_per_node)
        algorithm = rng.choice(["weighted", "valiant", "UGAL_L", "ECMP", "adaptive"])
        if algorithm in ("ECMP", "adaptive"):
            self.topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": algorithm})
        else:
            self.topo.source_routing_algo = algorithm
            if self.fabric == "routers" and rng.random() < 0.5:
                self.nic = m.ReorderLinkControl(**self.port)

    def add_failures(self):
        rng = self.rng
        for src, dst, *_ in rng.sample(self.links, min(len(self.links), rng.choice([0, 0, 1, 2]))):
            start_ns = rng.randint(1, 20_000)
            event = rng.choice(["failure", "outage", "slowdown"])
            if event == "slowdown":
                self.topo.set_link_bw(src, dst, "1Gb/s", at=f"{start_ns}ns")
                continue
            self.is_lossless = False
            self.topo.fail_link(src, dst, at=f"{start_ns}ns")
            if event == "outage":
                self.topo.restore_link(src, dst, at=f"{start_ns + rng.randint(1, 20_000)}ns")

    def draw_transfers(self, min_size=0):
        rng, sink = self.rng, self.rng.randrange(self.size)
        transfers = []
        for _ in range(rng.randint(1, 10)):
            src, dst = rng.sample(range(self.size), 2)
            dst = sink if src != sink and rng.random() < 0.5 else dst
            size_bytes = rng.choice([min_size, 1, self.packet_bytes, rng.randint(1, 100_000)])
            transfers.append(Transfer(src, dst, size_bytes, rng.choice([0, rng.randint(0, 10_000)]) * 1e-9))
        return transfers

    def run_job(self, cls, prepare_job=lambda job: None, **attributes):
        """Run a job to its end, check the bounds that hold for every job, and return the results."""
        job = cls(0, self.size, network_interface=self.nic, **attributes)
        prepare_job(job)
        system = m.System(topology=self.topo)
        system.allocateNodes(job, "linear")
        try:
            results = system.run()
        except m.StallError as error:
            results = error.results
        packets = results.packets
        assert results.status == "finished" or (results.status == "stalled" and (packets.dropped or self.may_deadlock))
        assert not (self.is_lossless and packets.dropped)
        assert packets.in_flight >= 0
        assert all(0 <= link.utilization <= 1 + TOLERANCE for link in results.links)
        return results

    def compute_min_time(self, src, dst, size):
        path_arguments = (self.flow_network, f"host{src}", f"host{dst}")
        return size / nx.maximum_flow_value(*path_arguments) + nx.shortest_path_length(*path_arguments, weight="delay")

    def list_cuts(self):
        """Yield the endpoints on the sending side of each cut, and the capacity of the links that leave them."""
        endpoints = set(range(self.size))
        for endpoint in endpoints:
            yield {endpoint}, self.host_gbps * 1e9 / 8
            yield endpoints - {endpoint}, self.host_gbps * 1e9 / 8
        for node_count in range(1, len(self.graph)):
            for nodes in itertools.combinations(self.graph, node_count):
                gbps = sum(gbps for src, dst, gbps, _ in self.links if (src in nodes) != (dst in nodes))
                yield (
                    {endpoint for endpoint in endpoints if endpoint // self.endpoints_per_node in nodes},
                    gbps * 1e9 / 8,
                )

    def check_transfers(self, transfers, results):
        finished_transfers = [transfer for transfer in transfers if transfer.finish is not None]
        assert len(finished_transfers) == len(transfers) or results.packets.dropped or results.status == "stalled"
        for src, dst, size_bytes, start_time, finish_time in finished_transfers:
            assert finish_time - start_time >= self.compute_min_time(src, dst, size_bytes) * (1 - TOLERANCE)
            assert finish_time * 1e12 <= results.simulated_time_ps + 1
        for senders, capacity in self.list_cuts():
            if cut_transfers := [
                transfer for transfer in finished_transfers if transfer.src in senders and transfer.dst not in senders
            ]:
                duration = max(transfer.finish for transfer in cut_transfers) - min(
                    transfer.start for transfer in cut_transfers
                )
                assert sum(transfer.size for transfer in cut_transfers) <= capacity * duration * (1 + TOLERANCE)

    def check_flows(self, transfers, flows, results):
        for transfer, flow in zip(transfers, flows, strict=True):
            assert flow.finish_s is None or flow.delivered_bytes >= transfer.size
        pairs = zip(transfers, flows, strict=True)
        self.check_transfers([transfer._replace(finish=flow.finish_s) for transfer, flow in pairs], results)


@pytest.fixture
def network(fabric, seed, tmp_path, request):
    return RandomNetwork(fabric, f"{request.function.__name__} {seed}", tmp_path)


pytestmark = pytest.mark.parametrize("seed", SEEDS)


@pytest.mark.parametrize("fabric", FABRICS)
def test_trace(network, tmp_path):
    transfers = network.draw_transfers()
    rows = [
        f"{start_time * 1e9:.0f},{src},{dst},{size_bytes},{index}"
        for index, (src, dst, size_bytes, start_time, _) in enumerate(transfers)
    ]
    (path := tmp_path / "trace.csv").write_text("\n".join(["time_ns,src_endpoint,dst_endpoint,bytes,flow", *rows]))
    results = network.run_job(m.TraceJob, file=path, packet_size=f"{network.packet_bytes}B")
    network.check_flows(transfers, results.flows, results)


@pytest.mark.parametrize("fabric", FABRICS)
def test_messages(network):
    transfers = sorted(network.draw_transfers(), key=lambda transfer: transfer.start)
    arrival_order = []

    def run_rank(rank):
        for index, (src, dst, size_bytes, start_time, _) in enumerate(transfers):
            if src == rank.rank:
                rank.send(dst, size_bytes, data=index, after=rank.sleep(round(start_time * 1e12)))
        for _ in [transfer for transfer in transfers if transfer.dst == rank.rank]:
            index = (yield rank.recv()).data
            arrival_order.append(index)
            transfers[index] = transfers[index]._replace(finish=rank.now / 1e12)

    results = network.run_job(m.MessageJob, program=run_rank, packet_size=f"{network.packet_bytes}B")
    network.check_transfers(transfers, results)
    assert results.status == "stalled" or len(arrival_order) == len(transfers)
    for pair in {transfer[:2] for transfer in transfers}:
        received_indices = [index for index in arrival_order if transfers[index][:2] == pair]
        assert (
            received_indices
            == [index for index, transfer in enumerate(transfers) if transfer[:2] == pair][: len(received_indices)]
        )


@pytest.mark.parametrize("fabric", FABRICS)
def test_collective(network):
    """Every rank's result depends on all bytes of rank 0's vector, which gives a lower bound on the time."""
    operation, algorithm = network.rng.choice(
        [("allreduce", "ring"), ("allreduce", "tree"), ("allreduce", "recursive_doubling"), ("broadcast", "auto")]
    )
    size_bytes = network.rng.randint(1, 40_000)
    results = network.run_job(
        m.CollectiveJob,
        lambda job: job.addCollective(operation, size_bytes, algorithm),
        packet_size=f"{network.packet_bytes}B",
    )
    durations = [collective.time_s for collective in results.collectives if collective.time_s is not None]
    assert len(durations) == (results.status == "finished")
    min_time = max(network.compute_min_time(0, rank, size_bytes) for rank in range(1, network.size))
    assert all(duration >= min_time * (1 - TOLERANCE) for duration in durations)


@pytest.mark.parametrize("fabric", ETHERNET_TRANSPORTS)
def test_flows(network):
    transfers = network.draw_transfers(min_size=1)

    def add_flows(job):
        for src, dst, size_bytes, start_time, _ in transfers:
            job.addFlow(src, dst, size=f"{size_bytes}B", start=f"{start_time * 1e9:.0f}ns")

    results = network.run_job(m.FlowJob, add_flows)
    network.check_flows(transfers, results.flows, results)


@pytest.mark.parametrize("fabric", FABRICS)
def test_offered_load(network):
    rng, packet_bytes = network.rng, min(network.packet_bytes, 1000)
    shift, window_ns = rng.randrange(1, network.size), 100 * packet_bytes * 8 / network.host_gbps
    results = network.run_job(
        m.OfferedLoadJob,
        pattern=m.ShiftTarget(shift=shift),
        offered_load=rng.choice([0.1, 0.6, 1]),
        link_bw=network.port["link_bw"],
        message_size=f"{packet_bytes}B",
        warmup_time="0ns",
        collect_time=f"{window_ns + 10_000}ns",
    )
    for load in results.loads:
        for source in [source for source in load.slowest_sources if source.packets]:
            path_arguments = (source.endpoint, (source.endpoint + shift) % network.size)
            assert source.mean_latency_ns * 1e-9 >= network.compute_min_time(*path_arguments, 0) * (1 - TOLERANCE)
            # As in SST, a packet counts when its head arrives, so one per link may be incomplete.
            complete_bytes = max(source.packets - len(network.links) - 1, 0) * packet_bytes
            assert network.compute_min_time(*path_arguments, complete_bytes) <= load.end_ps / 1e12 * (1 + TOLERANCE)
