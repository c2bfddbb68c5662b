"""Measure time and memory against network size, and memory against simulated time.

    python benchmarks/scale.py                    the table of sizes (about five minutes, 5 GB)
    python benchmarks/scale.py dragonfly:1 graph:10 2048
    python benchmarks/scale.py dragonfly:1000     a million endpoints
    python benchmarks/scale.py --long             peak memory for increasing simulated times
    python benchmarks/scale.py --start            start-up time of each case in benchmarks/cases

Each row is measured in a separate process. Times are CPU seconds.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import merlinpy as m

# Hosts per router, routers per group and groups, by scale factor: thousands of endpoints, or 0 for about 256.
DRAGONFLIES = {0: (3, 6, 14), 1: (4, 8, 33), 10: (7, 14, 99), 100: (13, 26, 313), 1000: (22, 45, 1011)}
WINDOWS_NS = {0: 60_000, 1: 15_000, 10: 2_000, 100: 500, 1000: 150}  # warm-up and collection time, by scale factor
KINDS = ("dragonfly", "statistics", "graph", "spread", "ecmp")
CASES = [*(f"{kind}:{scale_factor}" for kind in KINDS for scale_factor in (0, 10, 100)), "2048"]
COLUMNS = ("Endpoints", "Graph", "Script", "Build", "Run", "Results", "JSON", "Report", "M hops/s", "MB", "kB each")
NIC_PARAMS = {"link_bw": "100Gb/s", "input_buf_size": "4kB", "output_buf_size": "4kB"}


def make_router():
    buffer_parameters = {"input_buf_size": "16kB", "output_buf_size": "16kB"}
    timing_parameters = {"link_bw": "100Gb/s", "xbar_bw": "100Gb/s", "input_latency": "11ns", "output_latency": "6ns"}
    return m.hr_router(flit_size="16B", num_vns=1, **buffer_parameters, **timing_parameters)


def make_dragonfly(scale_factor):
    """Return the topology and the NIC. Scale factor 1 is the network of cases/dragonfly_ugal.py."""
    shape = dict(zip(("hosts_per_router", "routers_per_group", "num_groups"), DRAGONFLIES[scale_factor], strict=True))
    link_parameters = {"intergroup_links": 1, "link_latency": "33ns", "host_link_latency": "32ns"}
    return m.topoDragonFly(router=make_router(), algorithm="ugal", **shape, **link_parameters), m.LinkControl(
        **NIC_PARAMS
    )


def make_graph_topology(kind, path, endpoints):
    topo = m.topoAny(router=make_router(), link_latency="33ns", host_link_latency="32ns")
    topo.import_graph(path, endpoints=endpoints)
    if kind == "ecmp":
        topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"})
        return topo, m.LinkControl(**NIC_PARAMS)
    return topo, m.SourceRoutingNIC(topo, None if kind == "spread" else topo.calculate_routing_table(), **NIC_PARAMS)


def make_system(topo, nic, load, window_ns):
    job = m.OfferedLoadJob(0, topo.getNumNodes(), pattern=m.UniformTarget(), offered_load=load, link_bw="100Gb/s")
    job.addParams({"message_size": "128B", "warmup_time": f"{window_ns}ns", "collect_time": f"{window_ns}ns"})
    job.network_interface = nic
    system = m.System(topology=topo)
    system.allocateNodes(job, "linear")
    return system


def get_peak_megabytes():
    """Return the peak resident set size in MB. `ru_maxrss` would include the parent process's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def time_call(function, *args):
    start_time = time.process_time()
    return function(*args), time.process_time() - start_time


def measure_case(kind, scale_factor, path, endpoints):
    time.perf_counter = time.process_time  # `results.run` then reports CPU time
    m.System()  # import the simulator before the timed section
    if kind in ("dragonfly", "statistics"):
        (topo, nic), load_seconds = time_call(make_dragonfly, scale_factor)
    else:
        (topo, nic), load_seconds = time_call(make_graph_topology, kind, path, endpoints)
    # Below a million endpoints, a dragonfly runs long enough for a steady-state hop rate.
    load, min_window_ns = (0.4, 1_500) if kind == "dragonfly" and scale_factor < 1000 else (0.2, 0)
    system = make_system(topo, nic, load, max(WINDOWS_NS[scale_factor], min_window_ns))
    if kind == "statistics":
        m.setStatisticLoadLevel(1)
        m.setStatisticOutput("sst.statOutputCSV", {"filepath": "statistics.csv"})
        topo.router.enableAllStatistics()
        nic.enableAllStatistics()
    _, script_seconds = time_call(system.build)
    results, total_seconds = time_call(system.run)
    peak_megabytes, run_info, endpoint_count = get_peak_megabytes(), results.run, results.network.endpoints
    _, save_seconds = time_call(results.save, "results.json")
    _, report_seconds = time_call(results.save, "report.html")
    collect_seconds = total_seconds - run_info.build_seconds - run_info.run_seconds
    phase_seconds = [load_seconds, script_seconds, run_info.build_seconds, run_info.run_seconds]
    phase_seconds += [collect_seconds, save_seconds, report_seconds]
    hop_rate = results.packets.hops / run_info.run_seconds / 1e6
    return [
        f"{endpoint_count:,}",
        *(f"{value:.2f}" for value in (*phase_seconds, hop_rate)),
        f"{peak_megabytes:,.0f}",
        f"{peak_megabytes * 1000 / endpoint_count:.0f}",
    ]


def measure_long_run(load, microseconds):
    results = make_system(*make_dragonfly(1), load, microseconds * 500).run()
    return f"{get_peak_megabytes():.0f} MB, {results.packets.delivered / 1e6:.1f} M packets"


def call_in_subprocess(directory, *call):
    command = [sys.executable, os.path.abspath(__file__), "--child", json.dumps(call)]
    return json.loads(subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE).stdout)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def print_size_table(cases, directory):
    import networkx as nx

    print_heading("Case", *COLUMNS)
    for case in cases:
        kind, scale_factor = ("graph", "10") if case == "2048" else case.split(":")
        degree, router_count, endpoints_per_router = (
            (32, 2048, 16) if case == "2048" else (16, 128 * int(scale_factor) or 32, 8)
        )
        path = Path(directory, f"{router_count}.graphml")
        if kind not in ("dragonfly", "statistics") and not path.exists():
            nx.write_graphml(nx.random_regular_graph(degree, router_count, seed=1), path)
        print_row(
            case, *call_in_subprocess(directory, "measure", kind, int(scale_factor), path.name, endpoints_per_router)
        )


def print_duration_table(directory):
    print_heading("Load", "20 µs", "200 µs")
    for load in (0.4, 1.0):
        print_row(
            str(load), *(call_in_subprocess(directory, "long_run", load, microseconds) for microseconds in (20, 200))
        )


def print_startup_table(directory):
    def measure_milliseconds(*command):
        initial_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *command], cwd=directory, check=True, capture_output=True)
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(initial_usage[:2])) * 1000

    commands = {"Python alone": ["-c", "pass"], "Importing merlinpy": ["-c", "from merlinpy import *"]}
    for case in sorted(Path(__file__).resolve().with_name("cases").glob("*.py")):
        commands[case.stem] = ["-m", "merlinpy", "run", case, "--stop-at", "1ps"]
    print_heading("Command", "ms")
    for name, command in commands.items():
        print_row(name, f"{min(measure_milliseconds(*command) for _ in range(7)):.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--start", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        function_name, *arguments = json.loads(options.child)
        with contextlib.redirect_stdout(io.StringIO()):
            result = {"measure": measure_case, "long_run": measure_long_run}[function_name](*arguments)
        print(json.dumps(result))
        return
    with tempfile.TemporaryDirectory() as directory:
        if options.long:
            print_duration_table(directory)
        elif options.start:
            print_startup_table(directory)
        else:
            print_size_table(options.cases, directory)


if __name__ == "__main__":
    main()
