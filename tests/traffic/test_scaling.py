"""Multiplying all times and dividing all rates by one factor multiplies the result by that factor.

Three constants of SST do not scale: flit times are rounded to picoseconds, an endpoint takes 1 ns to return a credit,
and Ember's host times are whole nanoseconds. The cases use rates with exact flit times, and ample NIC input buffers.
"""

import random

import networkx as nx
import pytest
from networks import make_system
from platforms import load_xml, make_cluster

from merlinpy import (
    CollectiveJob,
    EthernetNIC,
    EthernetSwitch,
    LinkControl,
    MessageJob,
    SourceRoutingNIC,
    hr_router,
    topoAny,
    topoPlatform,
    topoTorus,
)
from merlinpy.cost import CostModel
from merlinpy.ember import EmberMPIJob
from merlinpy.traffic.collectives.algorithms import ALGORITHMS

ROUTINGS = [
    {},
    {"source_routing_algo": "valiant"},
    {"source_routing_algo": "UGAL_L"},
    {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"},
    {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "adaptive"},
]


class ScaledCase:
    """Random parameters from `seed`, with times multiplied and rates divided by `factor`."""

    def __init__(self, seed, factor):
        self.rng = random.Random(seed)
        self.factor = factor

    def format_time(self, nanoseconds):
        return f"{nanoseconds * self.factor}ns"

    def format_rate(self, gigabits):
        return f"{gigabits * 10**9 // self.factor}b/s"

    def make_network(self, fabric, gigabits, directory=None):
        """Return a topology and the interface of its endpoints."""
        rng, rate = self.rng, self.format_rate(gigabits)
        port_parameters = {"link_bw": rate, "input_buf_size": "8KiB", "output_buf_size": rng.choice(["2KiB", "8KiB"])}
        latencies = {"link_latency": self.format_time(rng.choice([10, 300])), "host_link_latency": self.format_time(10)}
        if fabric == "platform":
            cluster = make_cluster(rng.randint(3, 6), bw=rate.replace("b/s", "bps"), lat=self.format_time(2000))
            return topoPlatform(load_xml(directory, cluster)), LinkControl(**port_parameters)
        if fabric in ("ethernet", "pfc"):
            router = EthernetSwitch(link_bw=rate, pfc=fabric == "pfc", capacity=20 if fabric == "pfc" else 0)
        else:
            router = hr_router(
                **port_parameters, xbar_bw=self.format_rate(gigabits * rng.choice([1, 2])), flit_size="32B"
            )
            router.addParams({"input_latency": self.format_time(5), "output_latency": self.format_time(20)})
        if fabric == "torus":
            return topoTorus(shape="3x2", width="1x1", local_ports=1, router=router, **latencies), LinkControl(
                **port_parameters
            )
        graph = rng.choice([nx.cycle_graph(6), nx.star_graph(4), nx.random_regular_graph(3, 6, seed=1)])
        for edge in graph.edges:
            graph.edges[edge]["link_bw"] = self.format_rate(gigabits // rng.choice([1, 1, 2]))
        topo = topoAny(router=router, **latencies, **rng.choice(ROUTINGS))
        topo.import_graph(graph, 1)
        return topo, SourceRoutingNIC(topo, **port_parameters) if fabric == "routers" else EthernetNIC(link_bw=rate)

    def make_job(self, kind, rank_count):
        rng, size_bytes = self.rng, self.rng.choice([64, 3000, 14_000])
        if kind == "ember":
            job = EmberMPIJob(0, rank_count)
            job.nic.addParams({"packetSize": "1KiB", "nic2host_lat": self.format_time(150)})
            job.nic.addParams(dict.fromkeys(("txDelay_ns", "rxMatchDelay_ns", "hostReadDelay_ns"), 90 * self.factor))
            job.os.ctrl.addParams({"matchDelay_ns": 70 * self.factor, "regRegionBaseDelay_ns": 900 * self.factor})
            for motif in (
                "Init",
                f"{rng.choice(['Allreduce', 'Bcast'])} count={size_bytes // 16} compute={self.factor}",
            ):
                job.addMotif(motif)
            return job
        cost_options = {"message_overhead": self.format_time(rng.choice([0, 80])), "reduce_bw": self.format_rate(400)}
        if kind == "messages":
            compute_time = self.format_time(200)

            def run_rank(rank):
                for distance in (1, 2):
                    rank.send((rank.rank + distance) % rank.ranks, size_bytes)
                    yield rank.compute(compute_time, after=rank.recv())

            return MessageJob(0, rank_count, program=run_rank, **cost_options)
        job = CollectiveJob(0, rank_count, overlap=rng.choice([0, 0.5]), **cost_options)
        operation = rng.choice([name for name in ALGORITHMS if name != "barrier"])
        job.addCollective(operation, size_bytes, "auto" if kind == "auto" else rng.choice(list(ALGORITHMS[operation])))
        return job


@pytest.mark.parametrize("fabric", ["routers", "torus", "ethernet", "pfc", "platform"])
@pytest.mark.parametrize("kind", ["auto", "collective", "messages", "ember"])
@pytest.mark.parametrize("repetition", range(3))
def test_run_time_scales_with_times_and_rates(tmp_path, fabric, kind, repetition):
    def run_case(factor):
        scaled_case = ScaledCase(f"{fabric} {kind} {repetition}", factor)
        topo, nic = scaled_case.make_network(fabric, scaled_case.rng.choice([8, 40, 200]), tmp_path)
        job = scaled_case.make_job(kind, topo.getNumNodes())
        job.network_interface = nic
        return make_system(topo, job).run().simulated_time_ps / factor

    assert run_case(10) == pytest.approx(run_case(1), rel=0.005)


@pytest.mark.parametrize("fabric", ["routers", "ethernet"])
@pytest.mark.parametrize("seed", range(3))
def test_ranking_scales_exactly_when_flit_times_are_rounded(fabric, seed):
    """Rounding flit times to picoseconds must not reorder the model's events, which would change the ranking."""

    def rank_algorithms(factor):
        scaled_case = ScaledCase(seed, factor)
        model = CostModel(
            *scaled_case.make_network(fabric, 120),
            gamma=scaled_case.format_rate(300),
            sigma=scaled_case.format_time(40),
        )
        return model.rank(scaled_case.rng.choice(["allreduce", "broadcast"]), scaled_case.rng.randint(500, 20_000))

    original_ranking, scaled_ranking = rank_algorithms(1), rank_algorithms(3)
    assert [(cost.algorithm, cost.options) for cost in scaled_ranking] == [
        (cost.algorithm, cost.options) for cost in original_ranking
    ]
    assert [cost.time_s / 3 for cost in scaled_ranking] == pytest.approx(
        [cost.time_s for cost in original_ranking], rel=1e-9, abs=0
    )
