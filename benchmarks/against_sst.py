"""Time the same scripts in SST and in merlinpy, and measure merlinpy's memory on a large network.

    python benchmarks/against_sst.py PATH/TO/sst [CASE.py ...]

Each figure is the wall time of a whole process, and all run one after another on the same core. A case counts only if
merlinpy prints what SST prints. It needs Linux.
"""

import argparse
import os
import platform
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
MERLINPY = [sys.executable, "-m", "merlinpy"]


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    lines: list[str]


def measure_command(command):
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as error_file:
        start_time = time.perf_counter()
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=error_file, text=True) as process:
            output = process.stdout.read()
            _, wait_status, resource_usage = os.wait4(process.pid, 0)
        elapsed_seconds = time.perf_counter() - start_time
        if wait_status:
            error_file.seek(0)
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{error_file.read()}")
    lines = sorted(line.split() for line in output.splitlines() if line.strip() and not line.startswith("Loaded "))
    return Measurement(elapsed_seconds, resource_usage.ru_maxrss * 1024 / 1e6, lines)


def compare_runs(sst, case, repeat_count):
    """Return the fastest runs of SST, of merlinpy, and of merlinpy with routing in a Python subclass."""
    commands = [
        [*sst, case],
        [*MERLINPY, "run", case],
        [*MERLINPY, "run", BENCHMARK_DIRECTORY / "python_routing.py", "--", case],
    ]
    measurement_rounds = [[measure_command(command) for command in commands] for _ in range(repeat_count)]
    fastest_runs = [min(column) for column in zip(*measurement_rounds, strict=True)]
    for command, run in zip(commands, fastest_runs, strict=True):
        if run.lines != fastest_runs[0].lines:
            sys.exit(f"{shlex.join(map(str, command))} does not print what SST prints.")
    return fastest_runs


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sst", help="the sst program")
    parser.add_argument("cases", nargs="*", type=Path, help="scripts to time (default: all in benchmarks/cases)")
    parser.add_argument("--repeat", type=int, default=1, help="report the fastest of this many runs")
    parser.add_argument("--no-large", action="store_true", help="skip the large network")
    args = parser.parse_intermixed_args()
    if not (sst_path := shutil.which(args.sst)):
        parser.error(f"there is no program {args.sst}")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    version = " ".join(measure_command([*MERLINPY, "--version"]).lines[0])
    print(f"{version} on Python {platform.python_version()}\n")

    print_row("Case", "SST s", "merlinpy s", "Speed-up", "Python routing s", "Speed-up", "SST MB", "merlinpy MB")
    print_row("---", *["---:"] * 7)
    speedup_ratios = []
    for case in args.cases or sorted(BENCHMARK_DIRECTORY.glob("cases/*.py")):
        sst_run, merlinpy_run, python_routing = compare_runs([os.path.abspath(sst_path)], case.resolve(), args.repeat)
        speedup_ratios.append((sst_run.seconds / merlinpy_run.seconds, sst_run.seconds / python_routing.seconds))
        time_cells = [f"{run.seconds:.2f}" for run in (sst_run, merlinpy_run, python_routing)]
        speedups = [f"{ratio:.1f}x" for ratio in speedup_ratios[-1]]
        memory_cells = [f"{run.megabytes:.0f}" for run in (sst_run, merlinpy_run)]
        print_row(case.stem, *time_cells[:2], speedups[0], time_cells[2], speedups[1], *memory_cells)
    for name, aggregate_ratios in (("Geometric mean", statistics.geometric_mean), ("Minimum", min)):
        compiled_speedup, python_routing = (
            f"{aggregate_ratios(column):.1f}x" for column in zip(*speedup_ratios, strict=True)
        )
        print_row(name, "", "", compiled_speedup, "", python_routing, "", "")

    if not args.no_large:
        large_run = measure_command([*MERLINPY, "run", BENCHMARK_DIRECTORY / "large_network.py"])
        print(
            f"\n2,048 endpoints on 512 routers of degree 16: {large_run.megabytes:.0f} MB at most, "
            f"{large_run.seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
