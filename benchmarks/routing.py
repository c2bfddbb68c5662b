"""The measurements in docs/validation.md and docs/performance.md.

python benchmarks/routing.py [saturation] [ugal] [speed] [tables]
"""

import contextlib
import io
import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import merlinpy
from merlinpy import graphs, routes
from merlinpy.network.routing.path_table import write_path_table

REGULAR_GRAPH_PATH = Path(__file__).parents[1] / "graphs" / "regular36.graphml"
ROUTINGS = ["source", "nonadaptive", "ecmp", "adaptive", "valiant", "ugal", "dest_tag_ugal"]


def run_graph(graph, **options):
    with contextlib.redirect_stdout(io.StringIO()):
        return merlinpy.run(graph, **options)


def predict_saturation(graph, table=None, **options):
    topo = merlinpy.topoAny()
    with contextlib.redirect_stdout(io.StringIO()):
        topo.import_graph(graph)
    return routes.report(topo, table, **options).prediction.saturation


def find_saturation_load(graph, min_load, max_load, **options):
    """Return the highest unsaturated offered load in [`min_load`, `max_load`], by bisection to 2%."""
    while max_load > 1.02 * min_load:
        midpoint_load = math.sqrt(min_load * max_load)
        if run_graph(graph, load=midpoint_load, **options).loads[0].saturated:
            max_load = midpoint_load
        else:
            min_load = midpoint_load
    return min_load


def create_cases(directory):
    """Return (graph path, run options) by title. Each dragonfly group's 32 endpoints send to the next group."""
    dragonfly = graphs.dragonfly(8, 4)
    graph_path, table_path = directory / "dragonfly.graphml", directory / "dragonfly.csv"
    graphs.save(dragonfly, graph_path)
    write_path_table(table_path, graphs.local_global_local(dragonfly), list(map(str, dragonfly)))
    return {
        "regular36, shift 54": (REGULAR_GRAPH_PATH, {"shift": 54}),
        "regular36, uniform": (REGULAR_GRAPH_PATH, {}),
        "dragonfly, next group": (graph_path, {"shift": 32, "table": table_path}),
    }


def print_saturation(directory):
    print("| Network, traffic | Routing | Predicted | Simulated | Difference |\n|---|---|---|---|---|")
    for title, (graph, options) in create_cases(directory).items():
        for routing in ["source", "valiant"] + ([] if "table" in options else ["nonadaptive", "ecmp"]):
            predicted_load = predict_saturation(graph, routing=routing, **options)
            measured_load = find_saturation_load(
                graph, predicted_load / 2, min(1.5 * predicted_load, 1), routing=routing, **options
            )
            cells = f"{predicted_load:.3f} | {measured_load:.3f} | {measured_load / predicted_load - 1:+.0%}"
            print(f"| {title} | {routing} | {cells} |", flush=True)


def print_ugal(directory):
    print(
        "| Network, traffic | Routing | Highest load | Mean latency at 0.1 | Detoured at 0.1 |\n|---|---|---|---|---|"
    )
    for title, (graph, options) in create_cases(directory).items():
        for routing in ["source", "ugal"] + ([] if "table" in options else ["adaptive", "dest_tag_ugal"]):
            measured_load = find_saturation_load(graph, 0.02, 1, routing=routing, **options)
            low_load_results = run_graph(graph, load=0.1, routing=routing, **options)
            load_point = low_load_results.loads[0]
            latency_text = "saturated" if load_point.saturated else f"{load_point.latency_ns.mean:.1f} ns"
            cells = f"{measured_load:.3f} | {latency_text} | {low_load_results.packets.detoured_share:.1%}"
            print(f"| {title} | {routing} | {cells} |", flush=True)


def print_speed(directory):
    """Print hops per CPU second relative to source routing, as the maximum of two complete runs."""
    graph_path = directory / "jellyfish.graphml"
    graphs.save(graphs.jellyfish(128, 8, endpoints=2), graph_path)
    print("| Routing | Uniform, 0.3 | Shift 128, 0.6 |\n|---|---|---|")
    rates_by_routing = {routing: [0.0, 0.0] for routing in ROUTINGS}
    for _ in range(2):
        for routing, best_rates in rates_by_routing.items():
            for index, options in enumerate([{"load": 0.3}, {"load": 0.6, "shift": 128}]):
                start_time = time.process_time()
                hop_count = run_graph(
                    graph_path, routing=routing, warmup_time="10us", collect_time="10us", **options
                ).packets.hops
                best_rates[index] = max(best_rates[index], hop_count / (time.process_time() - start_time))
    for routing, best_rates in rates_by_routing.items():
        cells = [
            f"{hop_rate / source_rate:.2f}"
            for hop_rate, source_rate in zip(best_rates, rates_by_routing["source"], strict=True)
        ]
        print(f"| {routing} | {' | '.join(cells)} |")


def print_tables(directory):
    """Print the CPU time of complete `merlinpy` commands, in seconds."""
    graphs.save(graphs.jellyfish(2000, 16, endpoints=1), directory / "g.graphml")
    short_run_options = "--warmup-time 1us --collect-time 1us"
    print("| Command | Seconds |\n|---|---|")
    for line in [
        f"run g.graphml {short_run_options}",
        f"run g.graphml --routing ecmp {short_run_options}",
        "routes g.graphml --paths shortest -o paths.csv",
        "routes g.graphml --next-hops -o hops.csv",
        "routes g.graphml",
        "routes g.graphml --table paths.csv",
    ]:
        start_time = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [sys.executable, "-m", "merlinpy", *line.split()], cwd=directory, check=True, capture_output=True
        )
        print(f"| `{line}` | {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_time:.1f} |", flush=True)


if __name__ == "__main__":
    benchmarks = {
        benchmark.__name__.removeprefix("print_"): benchmark
        for benchmark in (print_saturation, print_ugal, print_speed, print_tables)
    }
    with tempfile.TemporaryDirectory() as directory_name:
        for benchmark_name in sys.argv[1:] or benchmarks:
            benchmarks[benchmark_name](Path(directory_name))
            print()
