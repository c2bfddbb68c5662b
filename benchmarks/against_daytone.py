"""Compares merlinpy with daytone 0.3.4, an earlier release of Days: `pip install daytone==0.3.4` in a venv of its own.

python benchmarks/against_daytone.py DAYTONE time CONFIG.toml ...   # CPU time and memory of the whole process
python benchmarks/against_daytone.py DAYTONE match 200              # results of random deterministic configs
"""

import csv
import io
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict, deque
from contextlib import redirect_stdout
from pathlib import Path

import merlinpy

DISCIPLINES = {
    "FIFO": "",
    "SP": "priorities = [1, 3, 2]",
    "DRR": "",
    "VirtualClock": "vticks = [0.00025, 0.0005, 0.000125]",
}
RATE = 8000
MAX_ATTEMPT_COUNT = 20
LOG_LINE = re.compile(r"schedulers\S* \w+ (\d+) (received|will send) packet \d+ \((\d+) bytes.*? at time (\d+\.\d+)")


def measure_process(command, directory):
    """Run `command` in `directory`, and return its CPU seconds and peak megabytes."""
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, wait_status, resource_usage = os.wait4(process.pid, 0)
    process.returncode = wait_status
    return (
        (math.nan, math.nan)
        if wait_status
        else (resource_usage.ru_utime + resource_usage.ru_stime, resource_usage.ru_maxrss / 1024)
    )


def read_sinks(directory):
    """Return the packet count and the mean one-way delay of each flow."""
    packet_counts, total_delays = Counter(), Counter()
    for path in Path(directory).rglob("sinks.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            packet_counts[row["flow_id"]] += int(row["received_packets"])
            total_delays[row["flow_id"]] += int(row["received_packets"]) * float(row["one_way_delay_mean"])
    return {
        flow_id: (packet_count, total_delays[flow_id] / packet_count)
        for flow_id, packet_count in packet_counts.items()
        if packet_count
    }


def convert_for_daytone(text):
    """Adapt a config for daytone, which accepts one spelling of CUBIC and has no default for vticks."""
    if "vticks" not in text:
        text = text.replace('"VirtualClock"', '"VirtualClock"\nvticks = [1.0]')
    return text.replace('"CUBIC"', '"TCPCubic"')


def time_configs(daytone, configs):
    print(f"{'':32}{'daytone':>31}{'merlinpy':>31}{'speed-up':>10}")
    for config_path in map(os.path.abspath, configs):
        cells, cpu_times = [], []
        for command in ([daytone], [sys.executable, "-m", "merlinpy", "run"]):
            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "case.toml").write_text(convert_for_daytone(Path(config_path).read_text()))
                seconds, megabytes = measure_process([*command, "case.toml"], directory)
                packet_count = sum(flow_packet_count for flow_packet_count, _ in read_sinks(directory).values())
            cpu_times.append(seconds)
            cells.append(f"{seconds:7.2f} s{megabytes:5.0f} MB{packet_count:10,} pkt")
        print(f"{Path(config_path).stem:32}{''.join(cells)}{cpu_times[0] / cpu_times[1]:9.1f}x", flush=True)


def make_random_config(rng, discipline, is_round):
    """Return a random config. `is_round` selects round times, which cause ties; otherwise times are odd, in ns."""
    topology_type = rng.choice(["custom", "custom", "FatTree", "Torus"])
    if topology_type == "custom":
        host_count = rng.randint(2, 9)
        node_pairs = {(rng.randrange(node), node) for node in range(1, host_count)}
        node_pairs |= {tuple(sorted(rng.sample(range(host_count), 2))) for _ in range(rng.randrange(host_count))}
        edges = [rng.sample(pair, 2) for pair in rng.sample(sorted(node_pairs), len(node_pairs))]
        network_toml = f"edges = {edges}\nhosts = {list(range(host_count))}"
    elif topology_type == "FatTree":
        k = rng.choice([4, 6, 8])
        host_count, network_toml = k * k // 2, f'[topology]\ncategory = "FatTree"\n[topology.fat_tree]\nk = {k}'
    else:
        dim, n = rng.randint(1, 3), rng.randint(3, 5)
        host_count, network_toml = n**dim, f'[topology]\ncategory = "Torus"\n[topology.torus]\ndim = {dim}\nn = {n}'
    config_text = f"""seed = 1\nduration = 9000.0\nthreading = "single"\nlog_path = "logs"\n{network_toml}
[switch]\nport_rate = {RATE}\ncapacity = {rng.choice([2, 10, 1000])}\ndiscipline = "{discipline}"
drop = "TailDrop"\nweights = [1, 3, 2]\n{DISCIPLINES[discipline]}\n"""
    gap_scale = rng.choice([1, 4, 16])
    for _ in range(rng.randint(1, (1 if is_round else 3) * min(host_count, 12))):
        if is_round:
            packet_size, start_time = rng.choice([500, 1000]), rng.choice([0, 0, 0.5, 1, 2])
            packet_gap = rng.choice([0.1, 0.25, 0.5, 1, 2])
        else:
            packet_size, start_time = rng.randint(100, 1500), rng.randrange(1, 10**10, 2) / 1e9
            packet_gap = (
                rng.randrange(gap_scale * packet_size * 10**6 // 2 + 1, gap_scale * packet_size * 2 * 10**6, 2) / 1e9
            )
        config_text += f"""[[flow]]\nflow_type = "PacketDistribution"\ngraph = [{rng.sample(range(host_count), 2)}]
[flow.traffic]\ninitial_delay = {start_time:.9f}\nsize = {packet_size * rng.randint(1, 20 if is_round else 60)}
arr_dist = {{type = "Uniform", low = {packet_gap:.9f}, high = {packet_gap:.9f}}}
pkt_size_dist = {{type = "DiscreteUniform", low = {packet_size}, high = {packet_size}}}\n"""
    return config_text


def is_log_consistent(log):
    """Return whether daytone's `log` shows every port work-conserving and sending one packet at a time."""
    arrival_times, idle_times = defaultdict(deque), defaultdict(float)
    for port, action, packet_size, event_time in LOG_LINE.findall(log):
        if action == "received":
            arrival_times[port].append(float(event_time))
            continue
        expected_time = max(idle_times[port], arrival_times[port].popleft()) + 8 * int(packet_size) / RATE
        idle_times[port] = float(event_time)
        if abs(expected_time - idle_times[port]) > 0.002:  # the log has three decimals
            return False
    return not any(arrival_times.values())


def are_results_equal(merlinpy_results, daytone_results):
    """Return whether each flow's counts are equal and its mean delays within 20 ns, daytone's rounding error."""
    return all(
        math.dist(merlinpy_results.get(flow, (0, 0)), daytone_results.get(flow, (0, 0))) <= 2e-8
        for flow in merlinpy_results | daytone_results
    )


def compare_config(daytone, text):
    """Compare one config. daytone's tie order varies between runs, so a differing config is retried."""
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "case.toml")
        config_path.write_text(text)
        with redirect_stdout(io.StringIO()):
            merlinpy.run(config_path, overrides={"log_path": os.path.join(directory, "logs")})
        merlinpy_results, daytone_runs = read_sinks(directory), []
        for _ in range(MAX_ATTEMPT_COUNT):
            process = subprocess.run(
                [daytone, config_path],
                cwd=directory,
                env={"RUST_LOG": "debug"},
                capture_output=True,
                text=True,
                check=True,
            )
            if not is_log_consistent(process.stderr):
                return "daytone's ports are faulty"
            daytone_runs.append(read_sinks(directory))
            if are_results_equal(merlinpy_results, daytone_runs[-1]):
                return "equal"
    is_repeatable = all(are_results_equal(daytone_runs[0], daytone_run) for daytone_run in daytone_runs)
    return "DIFFERENT" if is_repeatable else "daytone differs from itself"


def compare_random_configs(daytone, case_count):
    outcomes = {"odd": Counter(), "round": Counter()}
    for seed in range(case_count):
        discipline, number_type = list(DISCIPLINES)[seed // 2 % len(DISCIPLINES)], list(outcomes)[seed % 2]
        outcome = compare_config(daytone, make_random_config(random.Random(seed), discipline, number_type == "round"))
        outcomes[number_type][outcome] += 1
        if outcome == "DIFFERENT":
            print(f"case {seed} differs: {discipline} with {number_type} numbers")
    for number_type, outcome_counts in outcomes.items():
        print(f"With {number_type} numbers: {dict(outcome_counts.most_common())}")
    return not any(outcome_counts["DIFFERENT"] for outcome_counts in outcomes.values())


if __name__ == "__main__":
    match sys.argv[1:]:
        case [peer, "time", *files]:
            time_configs(peer, files)
        case [peer, "match", cases]:
            sys.exit(not compare_random_configs(peer, int(cases)))
        case _:
            sys.exit(__doc__)
