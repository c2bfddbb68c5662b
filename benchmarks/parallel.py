"""Time a run on one process and on two, measure what the exchange costs, and predict larger runs from that.

    python benchmarks/parallel.py [--sst PATH/TO/sst] [--repeat N] [CASE.py ...]

It needs two idle cores. Each figure is the minimum of several runs.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

from against_sst import BENCHMARK_DIRECTORY, MERLINPY, measure_command, print_row

# Script with two routers whose endpoints send only to the other router. Arguments: endpoint count, duration in us.
CROSSING = """
import sys
import networkx
from merlinpy import *

endpoints, microseconds = map(int, sys.argv[1:])
port = {"link_bw": "100Gb/s", "input_buf_size": "16kB", "output_buf_size": "16kB"}
topo = topoAny(router=hr_router(**port, xbar_bw="100Gb/s", flit_size="16B"), link_latency="50ns")
topo.host_link_latency = "50ns"
topo.import_graph(networkx.MultiGraph([(0, 1)] * endpoints), endpoints)
job = OfferedLoadJob(0, 2 * endpoints, network_interface=SourceRoutingNIC(topo, **port), link_bw="100Gb/s")
job.addParams({"pattern": ShiftTarget(shift=endpoints), "offered_load": 0.4, "message_size": "128B"})
job.addParams({"warmup_time": "0s", "collect_time": f"{microseconds}us"})
system = System(topology=topo)
system.allocateNodes(job, "linear")
system.build()
"""
ENDPOINTS = 100_000  # size of the network whose speed-up is predicted
MESSAGE_LATENCY = 2e-6  # assumed latency between machines, in seconds


def run_fastest(repeat_count, arguments):
    """Return the results of the run with the shortest simulation phase."""
    with tempfile.TemporaryDirectory() as directory:
        path, runs = Path(directory, "results.json"), []
        for _ in range(repeat_count):
            measure_command([*MERLINPY, "run", "--json", path, *arguments])
            runs.append(json.loads(path.read_text()))
    return min(runs, key=lambda results: results["run"]["run_seconds"])


def report_speed(cases, sst, repeat_count):
    print_row("Case", "1 process s", "2 processes s", "Speed-up", *(["sst -n 2 s", "Speed-up"] if sst else []))
    print_row("---", *["---:"] * (5 if sst else 3))
    for case in cases:
        measurement_rounds = [
            [measure_command([*MERLINPY, "run", case, "-n", process_count]) for process_count in "12"]
            for _ in range(repeat_count)
        ]
        serial_run, parallel_run = map(min, zip(*measurement_rounds, strict=True))
        if serial_run.lines != parallel_run.lines:
            sys.exit(f"the output of {case} differs on two processes.")
        speedup = serial_run.seconds / parallel_run.seconds
        cells = [case.stem, f"{serial_run.seconds:.2f}", f"{parallel_run.seconds:.2f}", f"{speedup:.2f}x"]
        if sst:
            sst_seconds = measure_command([sst, "-n", "2", case]).seconds
            cells += [f"{sst_seconds:.2f}", f"{sst_seconds / parallel_run.seconds:.1f}x"]
        print_row(*cells)


def measure_overhead(repeat_count, script, *args):
    """Return the two-process time minus half the serial time, the window count, and the packets sent per process."""
    serial_run, parallel_run = (
        run_fastest(repeat_count, ["-n", process_count, script, "--", *map(str, args)])["run"] for process_count in "12"
    )
    overhead_seconds = parallel_run["run_seconds"] - serial_run["run_seconds"] / 2
    return overhead_seconds, parallel_run["windows"], parallel_run["exchanged_packets"] / 2


def fit_exchange_costs(repeat_count):
    """Return the seconds per window and per packet, from runs with two packets and with hundreds per window."""
    with tempfile.TemporaryDirectory() as directory:
        script_path = Path(directory, "crossing.py")
        script_path.write_text(CROSSING)
        sparse_seconds, sparse_windows, sparse_packets = measure_overhead(repeat_count, script_path, 1, 400)
        dense_seconds, dense_windows, dense_packets = measure_overhead(repeat_count, script_path, 128, 100)
    determinant = sparse_windows * dense_packets - dense_windows * sparse_packets
    return (sparse_seconds * dense_packets - dense_seconds * sparse_packets) / determinant, (
        sparse_windows * dense_seconds - dense_windows * sparse_seconds
    ) / determinant


def report_prediction(case, window_cost, packet_cost, repeat_count):
    """Print the speed-up for the per-endpoint load of `case`, if every router-to-router hop crosses processes."""
    serial_run, parallel_run = (run_fastest(repeat_count, ["-n", process_argument, case]) for process_argument in "12")
    speedup = serial_run["run"]["run_seconds"] / parallel_run["run"]["run_seconds"]
    print(f"The simulation alone is {speedup:.2f}x as fast on two.\n")
    scale_factor = ENDPOINTS / serial_run["network"]["endpoints"] / parallel_run["run"]["windows"]
    work_seconds, hop_count = (
        serial_run["run"]["run_seconds"] * scale_factor,
        serial_run["packets"]["hops"] * scale_factor,
    )
    print(
        f"Prediction for {ENDPOINTS:,} endpoints: "
        f"a window has {work_seconds * 1e3:.0f} ms of work and {hop_count:,.0f} hops.\n"
    )
    print_row("Processes", "Neighbours", "Work us", "Packets us", "Messages us", "Speed-up")
    print_row(*["---:"] * 6)
    for process_count in (64, 1024):
        for neighbour_count in (6, process_count - 1):
            message_seconds = neighbour_count * window_cost + math.log2(process_count) * MESSAGE_LATENCY
            phase_times = (work_seconds / process_count, hop_count * packet_cost / process_count, message_seconds)
            print_row(
                f"{process_count:,}",
                f"{neighbour_count:,}",
                *[f"{phase_time * 1e6:,.0f}" for phase_time in phase_times],
                f"{work_seconds / sum(phase_times):.0f}x",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", type=Path, default=[BENCHMARK_DIRECTORY / "cases/dragonfly_ugal.py"])
    parser.add_argument("--sst")
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    cases = [case.resolve() for case in options.cases]
    report_speed(cases, options.sst, options.repeat)
    window_cost, packet_cost = fit_exchange_costs(options.repeat)
    print(f"\nA window costs {window_cost * 1e6:.1f} us, and an exchanged packet {packet_cost * 1e9:.0f} ns.\n")
    report_prediction(cases[0], window_cost, packet_cost, options.repeat)


if __name__ == "__main__":
    main()
