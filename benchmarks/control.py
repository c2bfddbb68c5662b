"""Figures of docs/validation.md and docs/performance.md: `python benchmarks/control.py [SECTION ...]`."""

import contextlib
import io
import os
import sys
import tempfile
import time
from collections import Counter
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import networkx as nx

from merlinpy import Controller, DijkstraController, OfferedLoadJob, System, graphs, optimum, topoAny
from merlinpy.api.presets.bare_graph import create_graph_preset
from merlinpy.api.script import session

GRAPHS = Path(__file__).parent.parent / "graphs"
SHIFT = {"traffic": "shift", "shift": 54}
WORST_CASE = {"traffic": "worst_case"}
CASES = [
    ("regular36", SHIFT),
    ("regular36", {"traffic": "permutation"}),
    ("regular36", {"traffic": "uniform"}),
    ("slimfly-50", WORST_CASE),
    ("slimfly-50", {"traffic": "shift", "shift": 100}),
    ("dragonfly-36", {"traffic": "shift", "shift": 8}),
    ("polarfly-31", {"traffic": "shift", "shift": 30}),
    ("jellyfish-24", {"traffic": "permutation"}),
    ("torus-16", {"traffic": "transpose"}),
    ("fattree-20", {"traffic": "permutation"}),
]


def make_system(graph, controller=None, warmup_us=30, collect_us=10, **options):
    """Build the system of `merlinpy run GRAPH`. `warmup_us` and `collect_us` are in microseconds."""
    time_options = {"warmup_time": f"{warmup_us}us", "collect_time": f"{collect_us}us"}
    path = GRAPHS / f"{graph}.graphml" if isinstance(graph, str) else graph
    system = create_graph_preset(str(path), time_options | options).system
    if controller is not None:
        system.addController(controller)
    return system


def run_system(system):
    with session.enter_session(session.Session()), contextlib.redirect_stdout(io.StringIO()):
        return system.run()


def compute_bound(graph, pattern):
    attributes = {name: value for name, value in pattern.items() if name != "traffic"}
    return optimum(make_system(graph, **pattern).topology, pattern["traffic"], **attributes).bound


def format_load(results):
    load = results.loads[0]
    return f"accepted {load.accepted:.3f}, mean {load.latency_ns.mean:9,.0f} ns{', saturated' * load.saturated}"


def measure_bound():
    """regular36 with the shift of 54, from a cold start, in intervals 16 to 20."""
    upper_bound = compute_bound("regular36", SHIFT)
    print(f"bound {upper_bound:.3f}")
    for load in (0.16, 0.18):
        print(f"even split, offered {load}: {format_load(run_system(make_system('regular36', load=load, **SHIFT)))}")
    for load_fraction in (0.85, 0.9, 0.95, 1, 1 / upper_bound):
        results = run_system(make_system("regular36", DijkstraController(), load=load_fraction * upper_bound, **SHIFT))
        bound_fraction = results.loads[0].accepted / upper_bound
        print(f"offered {load_fraction * upper_bound:.3f}: {format_load(results)}: {bound_fraction:.1%} of the bound")


def measure_graphs():
    """Each graph and pattern with its bound offered, in intervals 16 to 20. $GRAPH adds a GraphML file."""
    patterns = [{"traffic": name} for name in ("uniform", "permutation", "worst_case")]
    for graph, pattern in CASES + [(Path(os.environ["GRAPH"]), item) for item in patterns if "GRAPH" in os.environ]:
        upper_bound = compute_bound(graph, pattern)
        baseline_run, controlled_run = (
            run_system(make_system(graph, controller, load=upper_bound, **pattern))
            for controller in (None, DijkstraController())
        )
        bound_fractions = [
            f"{results.loads[0].accepted / upper_bound:.1%}" for results in (baseline_run, controlled_run)
        ]
        print(
            f"{graph} {pattern}: bound {upper_bound:.3f}, "
            f"even and controlled {bound_fractions}, {format_load(controlled_run)}"
        )


def measure_settling():
    """90% of the bound, from a cold start: the traffic that is not yet delivered, in intervals of the offered load."""
    for graph, pattern in (("regular36", SHIFT), ("slimfly-50", WORST_CASE)):
        load = 0.9 * compute_bound(graph, pattern)
        results = run_system(make_system(graph, DijkstraController(), load=load, **pattern))
        backlogs = accumulate(1 - sample.throughput / load for sample in results.series[:20])
        print(f"{graph}, offered {load:.3f}: {format_load(results)}:", *(f"{backlog:.2f}" for backlog in backlogs))


def measure_optimum():
    """`optimum` on a dragonfly of 1,056 endpoints and a fat tree of 1,024."""
    for graph in (graphs.dragonfly(8, 4), graphs.fattree(16)):
        for fraction, pattern, attributes in (
            (0, "uniform", {}),
            (0, "shift", {"shift": 32}),
            (0.1, "uniform", {}),
            (0.1, "permutation", {}),
        ):
            topo = topoAny(fail_links=fraction)
            with contextlib.redirect_stdout(io.StringIO()):
                topo.import_graph(graph)
            start_time = time.process_time()
            solution = optimum(topo, pattern, **attributes)
            print(
                f"{graph.name}, {pattern}, {fraction:.0%} down: bound {solution.bound:.4f}, gap {solution.gap:.2%}, "
                f"{time.process_time() - start_time:.1f} s"
            )


def measure_convergence():
    """The shift at 85% of its bound: the fraction of traffic that changes path per interval, in means of ten."""

    class PathChangeRecorder(Controller):
        def setup(self):
            self.fractions, self.moved_fractions = Counter(), []

        def on_interval(self, view):
            router_pairs = [(router, (router + 18) % 36) for router in range(36)]
            path_fractions = Counter(
                {
                    (source, *hops): weight
                    for source, destination in router_pairs
                    for weight, hops in view.paths(source, destination)
                }
            )
            self.moved_fractions.append((path_fractions - self.fractions).total() / 36)
            self.fractions = path_fractions

    system = make_system("regular36", DijkstraController(), load=0.85 * compute_bound("regular36", SHIFT), **SHIFT)
    recorder = system.addController(PathChangeRecorder)
    run_system(system)
    moved_fractions = recorder.instances[0].moved_fractions[1:]
    print(*(f"{fmean(moved_fractions[i : i + 10]):.2%}" for i in range(0, len(moved_fractions), 10)))


def measure_light_load():
    """Uniform Poisson traffic on regular36."""
    for load in (0.1, 0.3, 0.5, 0.6):
        for controller in (None, DijkstraController()):
            results = run_system(make_system("regular36", controller, 80, load=load, arrivals="poisson"))
            path_change_counts = [record.path_changes for record in results.controllers]
            print(f"offered {load}: {format_load(results)}, path changes {path_change_counts}")


def measure_delays():
    """The shift at 90% of its bound, with non-zero telemetry_delay and install_delay."""
    load = 0.9 * compute_bound("regular36", SHIFT)
    for delay in ("500ns", "2us", "5us"):
        controller = DijkstraController(telemetry_delay=delay, install_delay=delay)
        results = run_system(make_system("regular36", controller, load=load, **SHIFT))
        print(f"both delays {delay}: {format_load(results)}")


def measure_failure():
    """The busiest link fails at 100 us, at an offered load of 0.4. Throughput by interval."""
    links = run_system(make_system("regular36", DijkstraController(), 80, load=0.4, **SHIFT)).links
    busiest_link = max(links, key=lambda link: link.utilization)
    for controller in (None, DijkstraController(), DijkstraController(telemetry_delay="1us", install_delay="1us")):
        system = make_system("regular36", controller, 100, 20, load=0.4 if controller else 0.16, **SHIFT)
        system.sample_interval = "2us"
        system.topology.fail_link(busiest_link.src, busiest_link.dst, at="100us")
        results = run_system(system)
        print(*(f"{sample.throughput:.3f}" for sample in results.series[48:58]), f"dropped {results.packets.dropped}")


def measure_pattern_change():
    """At an offered load of 0.4, the shift changes from 54 to 30 at 100 us. Throughput by 10 us."""

    class PatternChangeJob(OfferedLoadJob):
        def make_request(self, dest, due):
            return super().make_request(dest if due < 100 * 10**6 else (self.endpoint_id + 30) % 108, due)

    baseline_system = make_system("regular36", None, 120, load=0.4, **SHIFT)
    job = PatternChangeJob(
        0,
        108,
        network_interface=baseline_system._jobs[0].network_interface,
        **baseline_system._jobs[0]._get_component_params(),
    )
    system = System(topology=baseline_system.topology)
    system.allocateNodes(job, "linear")
    system.addController(DijkstraController())
    series = run_system(system).series
    print(f"bound after the change {compute_bound('regular36', SHIFT | {'shift': 30}):.3f}")
    print(*(f"{fmean(sample.throughput for sample in series[i : i + 5]):.3f}" for i in range(40, 65, 5)))


def measure_overhead():
    """256 routers of degree 8 with 3 endpoints each, and an update every 10 us. Processor time of the whole run."""

    graph = nx.random_regular_graph(8, 256, seed=1)
    nx.set_node_attributes(graph, 3, "endpoints")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "regular256.graphml")
        graphs.save(graph, path)
        for pattern in (
            {"load": 0.05},
            {"load": 0.8},
            {"load": 0.4, "traffic": "shift", "shift": 384},
            {"load": 0.1, "fail_link": f"0,{next(iter(graph[0]))},25us"},
        ):
            seconds, hop_counts = [], []
            for controller in (None, DijkstraController(interval="10us")):
                system = make_system(path, controller, 40, 20, **pattern)
                start_time = time.process_time()
                hop_counts.append(run_system(system).packets.hops)
                seconds.append(time.process_time() - start_time)
            print(
                f"{pattern}: {seconds[0]:.2f} s without, {seconds[1]:.2f} s with: {seconds[1] / seconds[0]:.2f} times, "
                f"for {hop_counts[1] / hop_counts[0]:.2f} times the hops"
            )


SECTIONS = {
    section.__name__.removeprefix("measure_"): section
    for section in (
        measure_bound,
        measure_graphs,
        measure_settling,
        measure_optimum,
        measure_convergence,
        measure_light_load,
        measure_delays,
        measure_failure,
        measure_pattern_change,
        measure_overhead,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}")
        SECTIONS[name]()
