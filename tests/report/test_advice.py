"""On seeded random runs, applying the advice of the diagnosis makes the run faster."""

import os
import random
import statistics

import networkx as nx
from platforms import make_cluster, write_platform

import merlinpy as m

MIN_GAIN = 1.05
RUN_COUNT = int(os.environ.get("ADVICE_RUN_COUNT", "40"))
FABRICS = ["credits", "credits", "pfc", "tcp", "platform"]


class Scenario:
    """A random network and job. `values` holds the parameters that advice can name, in Gb/s, bytes and ns."""

    def __init__(self, seed, directory):
        rng = random.Random(seed)
        self.directory = directory
        self.fabric = FABRICS[seed % len(FABRICS)]
        self.job_kind = rng.choice(["load", "collective", "exchange", "trace"])
        self.seed = seed
        router_count = rng.randint(2, 5)
        self.graph = nx.Graph((node, rng.randrange(node)) for node in range(1, router_count))
        if self.fabric != "pfc":  # PFC can deadlock on a cycle
            self.graph.add_edges_from(rng.sample(range(router_count), 2) for _ in range(rng.randint(0, 3)))
        self.endpoints_per_router = rng.randint(1, 2)
        self.endpoint_count = router_count * self.endpoints_per_router
        bandwidths = rng.choice([[16], [64], [8, 32, 64]])
        self.link_bandwidths = {frozenset(map(str, edge)): rng.choice(bandwidths) for edge in self.graph.edges}
        self.backbone_bandwidth = rng.choice([32, 1024])
        self.values = {
            "host_link_bw": rng.choice([16, 64]),
            "xbar_bw": rng.choice([64, 256]),
            "input_buf_size": rng.choice([512, 8192]),
            "output_buf_size": 1024,
            "nic_input_buf_size": rng.choice([256, 8192, 8192]),
            "link_latency": rng.choice([10, 10, 100, 500]),
            "host_link_latency": 10,
            "capacity": rng.choice([8, 200]),
            "compute": rng.choice([0, 0, 200, 20_000]),
            "message_overhead": rng.choice([0, 0, 0, 5000]),
            "reduction": rng.choice([0, 0, 0, 4]),  # reduction time, in ns per byte
        }
        self.message_bytes = rng.choice([64, 8192, 32768])
        self.pairs = [rng.sample(range(self.endpoint_count), 2) for _ in range(rng.randint(1, 6))]
        self.start_ns = rng.choice([0, 10**9])

    def apply_advice(self, advice):
        if advice.parameter != "link_bw":
            self.values[advice.parameter] *= advice.factor
        elif self.fabric == "platform":
            backbone_flags = [name == "c_backbone" for name, _ in advice.links] or [True, False]
            self.backbone_bandwidth *= advice.factor if any(backbone_flags) else 1
            factor = 1 if all(backbone_flags) else advice.factor
            self.link_bandwidths = {
                link_ends: bandwidth * factor for link_ends, bandwidth in self.link_bandwidths.items()
            }
        else:
            for link_ends in map(frozenset, advice.links) if advice.links else self.link_bandwidths:
                self.link_bandwidths[link_ends] *= advice.factor

    def make_topology(self):
        parameter_values = self.values
        latency, host_bandwidth = f"{parameter_values['link_latency']}ns", f"{parameter_values['host_link_bw']}Gb/s"
        if self.fabric == "platform":
            bandwidths = {"bw": f"{min(self.link_bandwidths.values())}Gbps", "bb_bw": f"{self.backbone_bandwidth}Gbps"}
            cluster = make_cluster(self.endpoint_count, lat=latency, **bandwidths)
            return m.topoPlatform(write_platform(self.directory, cluster))
        graph = self.graph.copy()
        for edge in graph.edges:
            graph.edges[edge]["link_bw"] = f"{self.link_bandwidths[frozenset(map(str, edge))]}Gb/s"
        topo = m.topoAny(link_latency=latency, host_link_latency=f"{parameter_values['host_link_latency']}ns")
        if self.fabric == "credits":
            xbar_bw = max(parameter_values["xbar_bw"], parameter_values["host_link_bw"], *self.link_bandwidths.values())
            buffer_sizes = {name: f"{round(parameter_values[name])}B" for name in ("input_buf_size", "output_buf_size")}
            topo.router = m.hr_router(link_bw=host_bandwidth, xbar_bw=f"{xbar_bw}Gb/s", flit_size="32B", **buffer_sizes)
        else:
            capacity = round(parameter_values["capacity"])
            topo.router = m.EthernetSwitch(link_bw=host_bandwidth, capacity=capacity, pfc=self.fabric == "pfc")
        topo.import_graph(graph, self.endpoints_per_router)
        return topo

    def make_nic(self):
        bandwidth = f"{self.values['host_link_bw']}Gb/s"
        if self.fabric in ("pfc", "tcp"):
            return m.EthernetNIC(link_bw=bandwidth, transport=m.Tcp if self.fabric == "tcp" else m.Datagrams)
        input_bytes = 8192 if self.fabric == "platform" else round(self.values["nic_input_buf_size"])
        return m.LinkControl(link_bw=bandwidth, input_buf_size=f"{input_bytes}B", output_buf_size="2KiB")

    def run_rank(self, rank):
        for step in range(1, 3):
            yield rank.compute(f"{self.values['compute']}ns")
            shift = step % (rank.ranks - 1) + 1
            yield [rank.send((rank.rank + shift) % rank.ranks, self.message_bytes), rank.recv()]

    def make_job(self):
        parameter_values, endpoint_count = self.values, self.endpoint_count
        options = {"network_interface": self.make_nic()}
        if self.job_kind == "load":
            timing_options = {"warmup_time": "15us", "collect_time": "15us", "seed": self.seed, "arrivals": "poisson"}
            load_options = {
                "offered_load": 0.9,
                "link_bw": "64Gb/s",
                "message_size": "256B",
                "pattern": m.UniformTarget(),
            }
            return m.OfferedLoadJob(0, endpoint_count, **options | timing_options | load_options)
        options["packet_size"] = "256B"
        if self.job_kind == "trace":
            path = self.directory / "trace.csv"
            rows = [f"{self.start_ns},{src},{dst},{self.message_bytes}\n" for src, dst in self.pairs]
            path.write_text("time_ns,src,dst,bytes\n" + "".join(rows))
            return m.TraceJob(0, endpoint_count, file=path, **options)
        options["message_overhead"] = f"{parameter_values['message_overhead']}ns"
        if self.job_kind == "exchange":
            return m.MessageJob(0, endpoint_count, program=self.run_rank, **options)
        job = m.CollectiveJob(0, endpoint_count, **options)
        if parameter_values["reduction"]:
            job.reduce_bw = f"{1 / parameter_values['reduction']}GB/s"
        job.addCompute(f"{parameter_values['compute']}ns")
        job.addCollective("allreduce", self.message_bytes, "ring")
        return job

    def measure_speed(self):
        """Return the accepted load or the inverse of the job's duration, and the diagnosis."""
        system = m.System(topology=self.make_topology())
        system.allocateNodes(self.make_job(), "linear")
        results = system.run()
        if results.loads:
            return results.loads[0].accepted, results.diagnosis[0]
        start_time = 1000 * self.start_ns if self.job_kind == "trace" else 0
        return 1 / (results.simulated_time_ps - start_time), results.diagnosis[0]


def measure_gain(seed, directory):
    """Return the diagnosis of a random run, and the speedup from applying the advice (None without advice)."""
    scenario = Scenario(seed, directory)
    speed, diagnosis = scenario.measure_speed()
    for advice in diagnosis.advice:
        scenario.apply_advice(advice)
    return diagnosis, scenario.measure_speed()[0] / speed if diagnosis.advice else None


def test_advice_improves_random_runs(tmp_path):
    """A faster network occasionally makes TCP lose more packets, so one run in 40 may be below `MIN_GAIN`."""
    outcomes = [measure_gain(seed, tmp_path) for seed in range(RUN_COUNT)]
    assert all(diagnosis.limit == "none" for diagnosis, gain in outcomes if gain is None)
    gains = [gain for _, gain in outcomes if gain is not None]
    failures = [diagnosis.text for diagnosis, gain in outcomes if gain is not None and gain < MIN_GAIN]
    print(f"{len(gains) - len(failures)} of {len(gains)} runs gained; median speedup {statistics.median(gains):.2f}")
    assert len(gains) > RUN_COUNT / 2 and len(failures) <= RUN_COUNT / 40, failures
