"""Compares merlinpy with htsim_uec, from github.com/ultraethernet/uet-htsim, in completion times, CPU time and memory.

python benchmarks/against_htsim.py HTSIM_UEC cases DIRECTORY [NAME ...]  # the cases of DIRECTORY/expected.json
python benchmarks/against_htsim.py HTSIM_UEC random COUNT [FIRST_SEED]   # random trees, matrices and flags
python benchmarks/against_htsim.py HTSIM_UEC permutation HOSTS           # 2 MB from each host of a default tree

HTSIM_UEC may be "-", to run merlinpy only. `cases` then compares with the stored times, over their seeds.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

FLOW_LINE = re.compile(r"flowId (\d+) uecSrc \d+ (starting|finished) at (\S+)")
MERLINPY = [sys.executable, "-m", "merlinpy", "htsim"]
RANDOM_SEED_COUNT = 3
FLAG_CHOICES = [
    ["", "", "-receiver_cc_only", "-receiver_cc", "-sender_cc_algo dctcp"],
    ["", "", *(f"-load_balancing_algo {name}" for name in ("oblivious", "bitmap", "reps", "reps_legacy"))],
    ["", "", "", "-paths 8", "-paths 256", "-strat ecmp_rr", "-strat ecmp_ar", "-failed 2"],
    ["", "", "", "-mtu 2112", "-mtu 9000", "-q 100 -ecn 10 60", "-queue_size_bdp_factor 2", "-cwnd 20"],
    ["", "", "", "-sack_threshold 0", "-target_q_delay 6", "-qa_gate 2", "-enable_accurate_base_rtt"],
    ["", "", "", "", "-disable_trim", "-disable_trim -sleek"],
]


class Measurement(NamedTuple):
    mean: float  # of the completion times, in microseconds
    maximum: float
    finished_count: float
    seconds: float
    megabytes: float
    totals: str = ""


def run_once(command, directory):
    """Return the Measurement of one process, or None if it fails."""
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output = process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    start_times, times = {}, []
    for flow_id, event, time in FLOW_LINE.findall(output):
        if event == "starting":
            start_times[flow_id] = float(time)
        else:
            times.append(float(time) - start_times[flow_id])
    if process.returncode or not times:
        return None
    totals = re.search("New: .*", output)[0]
    seconds = usage.ru_utime + usage.ru_stime
    return Measurement(statistics.mean(times), max(times), len(times), seconds, usage.ru_maxrss / 1024, totals)


def run_seeds(command, seeds, directory):
    runs = [run_once([*command, "-seed", str(seed)], directory) for seed in seeds]
    return (
        None if None in runs else Measurement(*map(statistics.mean, list(zip(*runs, strict=True))[:5]), runs[0].totals)
    )


def format_cost(measurement):
    return f"{measurement.seconds:5.2f} s {measurement.megabytes:4.0f} MB"


def compare(name, htsim, arguments, seeds, directory, expected=None):
    """Print one row, and return the speed-up if htsim takes over 2 s."""
    if htsim != "-":
        expected = run_seeds([htsim, *arguments], seeds, directory)
        if expected is None:
            print(f"{name}: htsim_uec fails")
            return None
    actual = run_seeds([*MERLINPY, *arguments], seeds, directory)
    if actual is None:
        print(f"{name}: MERLINPY FAILS")
        return None
    row = f"{name:20} mean {actual.mean:8.1f} max {actual.maximum:8.1f} us, {format_cost(actual)}"
    if expected:
        mean_error, max_error = actual.mean / expected.mean - 1, actual.maximum / expected.maximum - 1
        is_close = abs(mean_error) <= 0.1 and abs(max_error) <= 0.2 and actual.finished_count == expected.finished_count
        row += f"; mean {mean_error:+6.1%} max {max_error:+6.1%}"
        if expected.seconds:
            row += f"; htsim {format_cost(expected)}, {expected.seconds / actual.seconds:4.1f}x"
        if not is_close:
            row += f" DIFFERS\n  finished {actual.finished_count:g} and {expected.finished_count:g}"
            row += f"\n  {actual.totals}\n  {expected.totals}"
    print(row, flush=True)
    return expected.seconds / actual.seconds if expected and expected.seconds > 2 else None


def compare_cases(htsim, directory, source, *names):
    source = Path(source).resolve()
    speedups = []
    for name, case in json.loads((source / "expected.json").read_text())["cases"].items():
        if not names or name in names:
            arguments = ["-tm", str(source / case["cm"]), "-topo", str(source / case["topo"]), *case["flags"].split()]
            expected = Measurement(case["fct_us"]["mean"], case["fct_us"]["max"], case["flows"], 0, 0)
            seeds = [run["seed"] for run in case["runs"]] if htsim == "-" else [1]
            speedups.append(compare(name, htsim, arguments, seeds, directory, expected))
    if speedups := list(filter(None, speedups)):
        print(f"Where htsim takes over 2 s: {statistics.geometric_mean(speedups):.1f}x, at least {min(speedups):.1f}x")


def create_random_tree(rng):
    """Return the text of a .topo file, its number of hosts and their speed in Gb/s."""
    speed, tier_count, bundle = rng.choice([100, 100, 200, 400]), rng.choice([2, 3]), rng.choice([1, 1, 2])
    hosts, racks, pods = rng.choice([4, 8]), rng.choice([2, 4]), 1 if tier_count == 2 else rng.choice([2, 3])
    racks *= 2 if tier_count == 2 else 1
    ratio = rng.choice([1, 1, 2])
    tiers = [
        {"Radix_Down": hosts, "Radix_Up": hosts // ratio, "Oversubscribed": ratio},
        {"Radix_Down": racks * bundle, "Bundle": bundle} | ({"Radix_Up": racks * bundle} if tier_count == 3 else {}),
        {"Radix_Down": pods},
    ]
    lines = [f"Nodes {hosts * racks * pods}", f"Tiers {tier_count}", f"Podsize {hosts * racks}"]
    for level, tier in enumerate(tiers[:tier_count]):
        tier |= {"Downlink_Latency_ns": rng.choice([300, 500, 1000]), "Switch_Latency_ns": rng.choice([0, 0, 200])}
        lines += [f"Tier {level}", f"Downlink_speed_Gbps {speed}", *(f"{key} {value}" for key, value in tier.items())]
    return "\n".join(lines) + "\n", hosts * racks * pods, speed


def create_random_flows(rng, pattern, host_count):
    """Return the flows of a matrix, each as (source, destination, size, start or trigger), and its trigger lines."""
    hosts = rng.sample(range(host_count), host_count)
    size = rng.choice([100_000, 300_000, 1_000_000])
    if pattern == "permutation":
        return [(host, hosts[index - 1], size, "start 0") for index, host in enumerate(hosts)], []
    if pattern == "incast":
        return [(host, hosts[0], size, "start 0") for host in hosts[1 : rng.randint(4, host_count)]], []
    if pattern == "alltoall":
        return [(a, b, size // 5, "start 0") for a in hosts[:12] for b in hosts[:12] if a != b], []
    if pattern == "poisson":
        sizes = [int(10 ** rng.uniform(3, 6.3)) for _ in range(3 * host_count)]
        return [(*rng.sample(hosts, 2), size, f"start {rng.randrange(150)}") for size in sizes], []
    flows, step_count = [], 4  # a ring of steps, each of which waits for the host's previous one
    for index, host in enumerate(hosts):
        for step in range(step_count):
            trigger = index * step_count + step
            start = f"trigger {trigger}" if step else "start 0"
            flows.append((host, hosts[index - 1 - step], size // 3, f"{start} send_done_trigger {trigger + 1}"))
        flows[-1] = (*flows[-1][:3], f"trigger {trigger}")
    return flows, [f"trigger id {trigger} oneshot" for trigger in range(len(flows)) if trigger % step_count]


def write_matrix(path, host_count, flows, triggers=()):
    lines = [f"{a}->{b} id {index} {start} size {size}" for index, (a, b, size, start) in enumerate(flows, 1)]
    header = [f"Nodes {host_count}", f"Connections {len(flows)}", f"Triggers {len(triggers)}"]
    Path(path).write_text("\n".join([*header, *lines, *triggers]) + "\n")


def compare_random(htsim, directory, count, first_seed=0):
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        rng = random.Random(seed)
        topology, host_count, speed = create_random_tree(rng)
        pattern = rng.choice(["permutation", "incast", "alltoall", "poisson", "triggers"])
        Path(directory, "case.topo").write_text(topology)
        write_matrix(Path(directory, "case.cm"), host_count, *create_random_flows(rng, pattern, host_count))
        flags = f"-linkspeed {speed}000 -end 50000 {' '.join(map(rng.choice, FLAG_CHOICES))}".split()
        print(f"# {host_count} hosts:", *flags)
        arguments = ["-tm", "case.cm", "-topo", "case.topo", *flags]
        compare(f"{seed} {pattern}", htsim, arguments, range(1, RANDOM_SEED_COUNT + 1), directory)


def compare_permutation(htsim, directory, host_count):
    hosts = random.Random(0).sample(range(int(host_count)), int(host_count))
    flows = [(host, hosts[index - 1], 2_000_000, "start 0") for index, host in enumerate(hosts)]
    write_matrix(Path(directory, "case.cm"), host_count, flows)
    compare(f"permutation {host_count}", htsim, ["-tm", "case.cm"], [1], directory)


if __name__ == "__main__":
    modes = {"cases": compare_cases, "random": compare_random, "permutation": compare_permutation}
    if len(sys.argv) < 4 or sys.argv[2] not in modes:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as output_directory:  # htsim writes its logs to the working directory
        modes[sys.argv[2]](
            sys.argv[1] if sys.argv[1] == "-" else os.path.abspath(sys.argv[1]), output_directory, *sys.argv[3:]
        )
