"""Compare merlinpy with a real SST on seeded random topoAny scripts.

    python benchmarks/compare_random.py /path/to/sst --seeds 0 200 --keep disagreements/

Standard output and the statistics file must match in every line. The scripts avoid the SST bugs that merlinpy does
not reproduce: endpoint input buffers never fill, UGAL uses the default table, ReorderLinkControl has one path per
pair, and there are enough virtual channels. They also avoid configurations on which SST aborts: a router without
endpoints, and weighted routing for a job that is not on the first nodes in order. Other SST failures are counted
separately.

One difference is known, in about one script of 700: with zero latency from endpoint to router, UGAL processes
simultaneous packets in port order, whereas SST uses the order in which their endpoints set their timers.
"""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import networkx as nx

TIMEOUT = 60  # timeout of one run, in seconds
GIGABITS = (8, 10, 25, 40, 56, 64, 100, 128, 200, 256, 400, 1024)  # 8 B at 1,024 Gb/s takes 62.5 ps
LATENCIES = ("0ns", "1ps", "500ps", "1ns", "3ns", "7.5ns", "10ns", "20ns", "33ns", "100ns")

PREAMBLE = """\
import os

import networkx as nx
import sst
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *


def uneven_paths(graph):
    table = {src: {} for src in graph}
    for src in graph:
        for dst in graph:
            paths = sorted(nx.all_shortest_paths(graph, src, dst))[:4]
            weights = [1 + (src + 3 * dst + 5 * i) % 7 for i in range(len(paths))]
            table[src][dst] = [(weight / sum(weights), path[1:]) for weight, path in zip(weights, paths)]
    return table

"""


def generate_graph(rng: random.Random) -> Any:
    """Return a random connected graph with nodes 0 to n - 1, in random order."""
    router_count, seed = rng.randint(4, 12), rng.randrange(2**32)
    generators = [
        lambda: nx.cycle_graph(min(router_count, 8)),
        lambda: nx.path_graph(rng.randint(2, 5)),
        lambda: nx.star_graph(router_count),
        lambda: nx.complete_graph(min(router_count, 7)),
        lambda: nx.grid_2d_graph(rng.randint(2, 3), rng.randint(2, 4)),
        lambda: nx.hypercube_graph(3),
        lambda: nx.complete_bipartite_graph(rng.randint(2, 3), rng.randint(2, 5)),
        lambda: nx.random_regular_graph(3, router_count // 2 * 2, seed),
        lambda: nx.connected_watts_strogatz_graph(router_count + 1, 4, 0.4, seed=seed),
        lambda: nx.barabasi_albert_graph(router_count, rng.randint(1, 2), seed),
    ]
    base_graph = nx.convert_node_labels_to_integers(rng.choice(generators)())
    if not nx.is_connected(base_graph):
        return generate_graph(rng)
    nodes, edges = list(base_graph), list(base_graph.edges)
    if rng.random() < 0.5:
        rng.shuffle(nodes)
        rng.shuffle(edges)
    if rng.random() < 0.1:
        edges.insert(rng.randrange(len(edges)), (nodes[0], nodes[0]))
    endpoint_counts = rng.choice([[1], [2], [1, 2, 3], [1, 1, 5]])
    has_parallel_links = rng.random() < 0.2
    if has_parallel_links:
        edges += rng.choices([(source, target) for source, target in edges if source != target], k=rng.randint(1, 6))
    graph = nx.MultiGraph() if has_parallel_links else nx.Graph()
    graph.add_nodes_from((node, {"endpoints": rng.choice(endpoint_counts)}) for node in nodes)
    is_weighted = rng.random() < 0.25
    graph.add_edges_from(
        (source, target, {"weight": rng.choice([1, 1, 2, 3])} if is_weighted else {}) for source, target in edges
    )
    return graph


class Case:
    """Writes one random script, and its graph file if any, into `directory`."""

    def __init__(self, seed: int, directory: Path) -> None:
        rng = self.rng = random.Random(seed)
        self.lines = [PREAMBLE]
        self.graph = generate_graph(rng)
        self.flit_bytes = rng.choice([4, 8, 8, 16, 16, 32, 64])
        self.gigabits = rng.choice(GIGABITS)
        self.message_bytes = rng.choice([1, 1, 2, 3, 4, 8]) * self.flit_bytes - rng.choice([0, 0, 0, 1, 3])
        self.algorithm = rng.choice(["weighted", "weighted", "weighted", "UGAL", "UGAL_THRESHOLD"])
        self.table = "uneven_paths" if self.algorithm == "weighted" and rng.random() < 0.5 else ""
        self.vn_count = rng.choice([1, 1, 1, 2, 3])
        self.phase_ns = max(self.message_bytes * 8 * rng.randint(40, 200) // self.gigabits, 400)  # phase length in ns
        self.is_all_to_all = rng.random() < 0.15
        self._write_router()
        self._write_topology(directory)
        self._write_jobs()
        if rng.random() < 0.5:
            self._write_statistics()
        if rng.random() < 0.15:
            self.lines.append(f"sst.setProgramOption('stop-at', '{rng.randint(self.phase_ns, 3 * self.phase_ns)}ns')")
        self.path = directory / "case.py"
        self.path.write_text("\n".join(self.lines) + "\n", encoding="utf-8")

    def _write_attributes(self, target: str, **attributes: Any) -> None:
        self.lines += [f"{target}.{name} = {value!r}" for name, value in attributes.items() if value is not None]

    def _draw_buffer_size(self) -> str:
        """Return a buffer size of at least one packet, often not a multiple of the flit size."""
        flit_count = -(-self.message_bytes // self.flit_bytes) * self.rng.choice([1, 2, 3, 8])
        return self.rng.choice(
            [
                f"{flit_count * self.flit_bytes}B",
                f"{flit_count * self.flit_bytes + self.flit_bytes // 2}B",
                "1kB",
                "3kB",
                "5kB",
            ]
        )

    def _draw_latency(self) -> str:
        return "10us" if self.rng.random() < 0.02 else self.rng.choice(LATENCIES)

    def _write_router(self) -> None:
        rng = self.rng
        self.lines.append("router = hr_router()")
        self._write_attributes(
            "router",
            link_bw=f"{self.gigabits}Gb/s",
            xbar_bw=f"{self.gigabits * rng.choice([1, 1, 1.25, 1.5, 2, 3])}Gb/s",
            flit_size=f"{self.flit_bytes}B",
            input_latency=self._draw_latency(),
            output_latency=self._draw_latency(),
            input_buf_size=self._draw_buffer_size(),
            output_buf_size=self._draw_buffer_size(),
            num_vns=self.vn_count,
            xbar_arb="merlin.xbar_arb_" + rng.choice(["lru", "rr", "age", "rand", "lru_infx"]),
            oql_track_port=rng.choice([None, True, False]),
        )

    def _write_topology(self, directory: Path) -> None:
        rng, graph = self.rng, self.graph
        max_hops = max(len(path) - 1 for _, row in nx.all_pairs_dijkstra_path(graph) for path in row.values())
        required_vcs = 1 + max_hops * (1 if self.algorithm == "weighted" else 2)
        if self.is_all_to_all:
            required_vcs += 2 * len(graph)  # SST's untimed messages also consume virtual channels
        vc_count = None if required_vcs <= 8 and rng.random() < 0.6 else required_vcs + rng.randint(0, 3)
        self.lines += ["topo = topoAny()", "topo.router = router"]
        self._write_attributes(
            "topo", topo_name="graph", link_latency=self._draw_latency(), host_link_latency=self._draw_latency()
        )
        self._write_attributes(
            "topo",
            routing_mode="source_routing",
            source_routing_algo=self.algorithm,
            vcs_per_vn=vc_count,
            vn_ugal_num_valiant=rng.choice([None, 1, 2, 5]),
        )
        if rng.random() < 0.4:
            graph = nx.relabel_nodes(graph, lambda node: f"switch {node}")
        if rng.random() < 0.5:
            nx.write_graphml(graph, directory / "case.graphml")
            self.lines.append("topo.import_graph(os.path.join(os.path.dirname(__file__), 'case.graphml'))")
        else:
            edges = list(graph.edges(data=True))
            rng.shuffle(edges)
            self.lines += ["graph = nx.Graph()", f"graph.add_nodes_from({list(graph.nodes(data=True))})"]
            self.lines += [f"graph.add_edges_from({edges})", "topo.import_graph(graph)"]
        self.lines.append(f"table = topo.calculate_routing_table({self.table})")

    def _write_jobs(self) -> None:
        rng = self.rng
        endpoint_count = sum(router_endpoint_count for _, router_endpoint_count in self.graph.nodes(data="endpoints"))
        job_sizes = [endpoint_count]
        allows_any_placement = self.algorithm != "weighted"
        if endpoint_count >= 4 and rng.random() < 0.3:
            job_sizes = [rng.randint(2, endpoint_count - 2)]
            if allows_any_placement:
                job_sizes.append(rng.randint(2, endpoint_count - job_sizes[0]))
        self.lines += ["system = System()", "system.setTopology(topo)"]
        for job_id, job_size in enumerate(job_sizes):
            bandwidth_gbps = self.gigabits * rng.choice([1, 1, 1, 0.5, 0.7, 2])
            if self.is_all_to_all and rng.random() < 0.8:
                self.lines.append(f"job = TestJob({job_id}, {job_size})")
                self._write_attributes("job", num_messages=rng.randint(1, 6), message_size=f"{self.message_bytes}B")
            else:
                self._write_offered_load(job_id, job_size, bandwidth_gbps)
            self._write_interface(bandwidth_gbps)
            allocation = (
                f"'random', {rng.randrange(100)}" if allows_any_placement and rng.random() < 0.3 else "'linear'"
            )
            self.lines.append(f"system.allocateNodes(job, {allocation})")
        self.lines.append("system.build()")

    def _write_offered_load(self, job_id: int, size: int, gigabits: float) -> None:
        rng = self.rng
        loads = [rng.choice([1.0, 0.5, 0.25, 0.1, 0.8, round(rng.uniform(0.05, 1), 2)]) for _ in range(3)]
        self.lines.append(f"job = OfferedLoadJob({job_id}, {size})")
        self._write_attributes(
            "job",
            offered_load=rng.choice([loads[0], loads[0], loads[:2], loads]),
            link_bw=f"{gigabits:g}Gb/s",
            message_size=f"{self.message_bytes}B",
            warmup_time=f"{rng.choice([0, self.phase_ns // 2, self.phase_ns])}ns",
            collect_time=f"{self.phase_ns}ns",
            drain_time=f"{rng.choice([self.phase_ns // 10, 3 * self.phase_ns])}ns",
        )
        pattern = rng.choice(["Uniform", "Uniform", "Shift", "Uniform" if size % 2 else "BitComplement"])
        self.lines.append(f"job.pattern = {pattern}Target()")
        if pattern == "Shift":
            self._write_attributes("job.pattern", shift=rng.randrange(1, size))

    def _write_interface(self, gigabits: float) -> None:
        rng = self.rng
        has_single_path = self.algorithm == "weighted" and not self.table and not self.graph.is_multigraph()
        uses_reordering = has_single_path and rng.random() < 0.4
        selector = rng.choice(["random_weighted", "weighted_round_robin"])
        self.lines.append(f"nic = EndpointNIC(use_reorderLinkControl={uses_reordering}, topo=topo)")
        self._write_attributes(
            "nic", link_bw=f"{gigabits:g}Gb/s", input_buf_size="4MB", output_buf_size=self._draw_buffer_size()
        )
        self.lines += [
            f"nic.addPlugin('sourceRoutingPlugin', routing_table=table, path_selection_algorithm={selector!r})",
            "job.network_interface = nic",
        ]

    def _write_statistics(self) -> None:
        rng = self.rng
        options: dict[str, Any] = {"type": "sst.AccumulatorStatistic", "rate": "0ns"}
        if rng.random() < 0.5:
            options["rate"] = f"{rng.choice([self.phase_ns // 2, self.phase_ns, 777])}ns"
            options["resetOnOutput"] = rng.random() < 0.5
        if rng.random() < 0.3:
            options["startat"] = f"{rng.choice([self.phase_ns // 2, 123])}ns"
        if rng.random() < 0.3:
            options["stopat"] = f"{rng.choice([self.phase_ns, 389])}ns"
        self.lines.append("sst.setStatisticLoadLevel(5)")
        output_format = rng.choice(["CSV", "CSV", "CSV", "TXT", "Console"])
        self.lines.append(f"sst.setStatisticOutput('sst.statOutput{output_format}')")
        if output_format != "Console":
            self.lines.append("sst.setStatisticOutputOptions({'filepath': 'stats.out'})")
        statistic_names = rng.sample(["send_packet_count", "output_port_stalls", "idle_time", "xbar_stalls"], 2)
        router_calls = [f"sst.enableAllStatisticsForComponentType('merlin.hr_router', {options})"]
        endpoint_calls = [f"sst.enableAllStatisticsForComponentType('merlin.linkcontrol', {options})"]
        named_calls = [f"sst.enableStatisticsForComponentType('merlin.hr_router', {statistic_names}, {options})"]
        global_calls = [f"sst.enableAllStatisticsForAllComponents({options})"]
        self.lines += rng.choice(
            [router_calls, endpoint_calls, router_calls + endpoint_calls, named_calls, global_calls]
        )


def collect_output(command: list[str], case: Path) -> tuple[str, list[str]]:
    """Run `case`, and return an error message (or "") and the sorted lines of its output and statistics."""
    statistics_path = case.with_name("stats.out")
    statistics_path.unlink(missing_ok=True)
    try:
        process = subprocess.run(
            [*command, str(case)], cwd=case.parent, capture_output=True, text=True, timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return f"timeout after {TIMEOUT} s", []
    if process.returncode:
        return f"status {process.returncode}: {' '.join((process.stderr or process.stdout).split())[:200]}", []
    output_text = process.stdout + (statistics_path.read_text(encoding="utf-8") if statistics_path.exists() else "")
    return "", sorted(" ".join(line.split()) for line in output_text.splitlines() if line.strip())


def compare_case(sst: str, case: Path) -> tuple[str, str]:
    """Run `case` in both simulators, and return (verdict, reason)."""
    error_message, sst_lines = collect_output([sst], case)
    if error_message:
        return "SST cannot run", error_message
    error_message, merlinpy_lines = collect_output([sys.executable, "-m", "merlinpy", "run"], case)
    if error_message:
        return "differ", error_message
    extra_lines, missing_lines = (
        Counter(merlinpy_lines) - Counter(sst_lines),
        Counter(sst_lines) - Counter(merlinpy_lines),
    )
    for actual, expected in itertools.zip_longest(extra_lines, missing_lines):
        return (
            "differ",
            f"{missing_lines.total()} of {len(sst_lines)} lines, such as {actual!r} where SST has {expected!r}",
        )
    return "agree", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sst", help="the sst program")
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 100), metavar=("FIRST", "END"))
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="save mismatching cases in this directory")
    args = parser.parse_args()
    sst_path = shutil.which(args.sst) or parser.error(f"{args.sst} is not a program")
    verdict_counts: Counter[str] = Counter()
    for seed in range(*args.seeds):
        with tempfile.TemporaryDirectory() as directory:
            verdict, reason = compare_case(str(Path(sst_path).absolute()), Case(seed, Path(directory)).path)
            verdict_counts[verdict] += 1
            if reason:
                print(f"seed {seed}: {verdict}: {reason}", flush=True)
                if args.keep:
                    shutil.copytree(directory, args.keep / str(seed), dirs_exist_ok=True)
    print(", ".join(f"{verdict}: {case_count}" for verdict, case_count in verdict_counts.most_common()))
    return 1 if verdict_counts["differ"] or not verdict_counts["agree"] else 0


if __name__ == "__main__":
    sys.exit(main())
