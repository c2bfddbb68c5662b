"""Compares merlinpy's platforms and flow model with SimGrid: `agree` on random platforms, `profiles` on random
profiles and Wi-Fi cells, `speed` on large ones.

It needs Debian's python3-simgrid, in the Python that --python names. Times are CPU seconds.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from random_platforms import PlatformGenerator, format_platform

from merlinpy import FlowEngine, load_platform

TOLERANCE = 1e-6
CLUSTERS = {
    "crossbar": (65536, ""),
    "backbone": (65536, 'bb_bw="10Tbps" bb_lat="1us"'),
    "small-crossbar": (256, ""),
    "small-backbone": (256, 'bb_bw="1Tbps" bb_lat="1us"'),
    "fat-tree": (4096, 'topology="FAT_TREE" topo_parameters="3;16,16,16;1,8,8;1,1,1"'),
    "torus": (4096, 'topology="TORUS" topo_parameters="16,16,16"'),
    "large-torus": (65536, 'topology="TORUS" topo_parameters="64,32,32"'),
    "dragonfly": (2048, 'topology="DRAGONFLY" topo_parameters="16,4;1,1;16,2;8"'),
}


def query_simgrid(python, **query):
    script_path = Path(__file__).with_name("simgrid_oracle.py")
    process = subprocess.run(
        [python, script_path], input=json.dumps(query), capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise RuntimeError(f"SimGrid failed: {process.stderr[:800]}")
    return json.loads(process.stdout)


def list_differences(label, actual, reference):
    pairs = enumerate(zip(actual, reference, strict=True))
    return [f"{label} {i}: {a}, not {b}" for i, (a, b) in pairs if not math.isclose(a, b, rel_tol=TOLERANCE)]


def drop_fat_pipe_conflicts(platform, transfers):
    """Drop transfers that saturate a FATPIPE shared with a route of another latency, which SimGrid may throttle."""
    routes = [platform.route(src, dst) for src, dst, _ in transfers]

    def has_conflict(route):
        saturated_links = [link for link in route.hops if not link.shared and link.bandwidth == route.bandwidth]
        return any(
            link in other_route.hops and other_route.latency != route.latency
            for link in saturated_links
            for other_route in routes
        )

    return [transfer for transfer, route in zip(transfers, routes, strict=True) if not has_conflict(route)]


def compute_task_times(platform, tasks, window):
    engine, activities = FlowEngine(), {}
    for index, (start_time, hosts, flops, byte_matrix) in enumerate(tasks):
        host_pairs = [(src, dst) for src in hosts for dst in hosts]
        transfers = [(*pair, byte_count) for pair, byte_count in zip(host_pairs, byte_matrix, strict=True)]
        load = platform.parallel_task(dict(zip(hosts, flops, strict=True)), transfers, window)
        engine.after(start_time, lambda index=index, load=load: activities.update({index: engine.start_task(load)}))
    engine.run()
    return [activities[index].end for index in range(len(tasks))]


def compare_platform(seed, path, python, counts):
    generator = PlatformGenerator(seed)
    root_zone, rng = generator.generate_zone(2), generator.rng
    path.write_text(format_platform(root_zone.xml))
    platform = load_platform(path)
    zones_by_host, invalid_pairs = (
        {host: platform.host(host).zone for host in root_zone.hosts},
        set(generator.invalid_pairs),
    )

    def is_valid_pair(src, dst):
        return (src, dst) not in invalid_pairs and (
            zones_by_host[src] is zones_by_host[dst] or (src, None) not in invalid_pairs
        )

    host_pairs = [(src, dst) for src in root_zone.hosts for dst in root_zone.hosts if is_valid_pair(src, dst)]
    host_pairs = rng.sample(host_pairs, min(len(host_pairs), 600))
    linked_pairs = [pair for pair in host_pairs if platform.route(*pair).hops]
    transfers = [(*rng.choice(linked_pairs), int(10 ** rng.uniform(5, 9))) for _ in range(rng.randint(1, 40))]
    transfers = drop_fat_pipe_conflicts(platform, transfers)
    tcp_window = rng.choice([1e30, 4194304])
    response = query_simgrid(
        python, platform=str(path), routes=host_pairs, transfers=transfers, window=tcp_window, exact=True
    )
    mismatches = list_differences("transfer", platform.transfer_times(transfers, tcp_window), response["finish"])
    if platform.hosts != response["hosts"]:
        mismatches.append("the hosts differ")
    response["links"].pop("__loopback__")
    if platform.links.keys() != response["links"].keys():
        return [*mismatches, f"the links differ: {sorted(platform.links.keys() ^ response['links'].keys())[:6]}"]
    for name, link in platform.links.items():
        mismatches += list_differences(f"link {name}", [link.bandwidth, link.latency], response["links"][name])
    normalize_links = sorted if generator.has_dijkstra else list
    for pair, (links, latency) in zip(host_pairs, response["routes"], strict=True):
        route = platform.route(*pair)
        if normalize_links(route.links) != normalize_links(links) or list_differences("", [route.latency], [latency]):
            mismatches.append(f"route {pair}: {route}, not {links} with {latency}")
    tasks = []
    # SimGrid lets concurrent tasks exceed a FATPIPE's bandwidth.
    for _ in range(1 if generator.has_fat_pipes else rng.randint(1, 6)):
        hosts = rng.sample(root_zone.hosts, min(len(root_zone.hosts), rng.randint(2, 4)))
        transfer_sizes = [
            rng.choice([0, 10 ** rng.uniform(6, 9)]) * (src != dst and is_valid_pair(src, dst))
            for src in hosts
            for dst in hosts
        ]
        tasks.append([rng.choice([0, rng.random()]), hosts, [10 ** rng.uniform(7, 10) for _ in hosts], transfer_sizes])
    response = query_simgrid(python, platform=str(path), tasks=tasks, window=tcp_window)
    counts.update(routes=len(host_pairs), transfers=len(transfers), tasks=len(tasks))
    return mismatches + list_differences("task", compute_task_times(platform, tasks, tcp_window), response["finish"])


def compare_profiles(seed, path, python, counts):
    """Compare a star whose links and hosts have random profiles, joined to a Wi-Fi cell with random rate levels."""
    rng = random.Random(seed)

    def write_profile(name, draw_value, first_time):
        times = sorted(rng.uniform(first_time, 3) for _ in range(rng.randint(1, 4)))
        lines = [f"{time} {draw_value()}" for time in times] + rng.choice(
            [[], [], ["LOOPAFTER 1.5"], ["PERIODICITY 4"]]
        )
        path.with_name(f"{seed}-{name}.txt").write_text("\n".join(lines) + "\n")
        return f"{seed}-{name}.txt"

    hosts, levels = [f"h{i}" for i in range(5)], {f"s{i}": rng.randrange(3) for i in range(4)}
    host_xml = link_xml = route_xml = ""
    for host in hosts:
        speed_file = write_profile(f"{host}-speed", lambda: rng.uniform(0.1, 1), 0)
        host_xml += f'<host id="{host}" speed="1Gf" speed_file="{speed_file}"/>'
        files = {"bandwidth_file": write_profile(f"{host}-bandwidth", lambda: rng.uniform(2e6, 2e7), 0)}
        if seed % 2:  # SimGrid ends a transfer's latency phase at a latency event, so none is that early
            files["latency_file"] = write_profile(f"{host}-latency", lambda: rng.uniform(1e-3, 2e-2), 0.1)
        elif rng.random() < 0.2:
            files["state_file"] = write_profile(f"{host}-state", lambda: rng.randrange(2), 1)
        attributes = " ".join(f'{name}="{file_name}"' for name, file_name in files.items())
        link_xml += f'<link id="to-{host}" bandwidth="10MBps" latency="{rng.uniform(1, 9)}ms" {attributes}/>'
        route_xml += f'<route src="{host}" dst="centre"><link_ctn id="to-{host}"/></route>'
    station_xml = "".join(
        f'<host id="{name}" speed="1Gf"><prop id="wifi_level" value="{level}"/></host>'
        for name, level in levels.items()
    )
    wifi_zone = f"""<zone id="cell" routing="Wifi"><prop id="access_point" value="ap"/>{station_xml}<router id="ap"/>
        <link id="air" sharing_policy="WIFI" bandwidth="54Mbps,36Mbps,24Mbps" latency="0"/></zone>"""
    wired_zone = f'<zone id="star" routing="Floyd">{host_xml}<router id="centre"/>{link_xml}{route_xml}</zone>'
    zone_route = """<link id="uplink" bandwidth="8MBps" latency="1ms"/>
        <zoneRoute src="cell" dst="star" gw_src="ap" gw_dst="centre"><link_ctn id="uplink"/></zoneRoute>"""
    path.write_text(format_platform(f'<zone id="z" routing="Full">{wifi_zone}{wired_zone}{zone_route}</zone>'))
    platform, window = load_platform(path), rng.choice([1e30, 1e5])
    transfers = [(*rng.sample([*hosts, *levels], 2), int(10 ** rng.uniform(5, 7.3))) for _ in range(rng.randint(1, 12))]
    # SimGrid 3.32 can crash on concurrent transfers between two stations of a cell.
    transfers = [transfer for transfer in transfers if not {*transfer[:2]} <= levels.keys()] or transfers[:1]
    wifi_levels = [("air", *item) for item in levels.items()]
    response = query_simgrid(
        python, platform=str(path), transfers=transfers, window=window, exact=True, wifi_levels=wifi_levels
    )
    mismatches = list_differences("transfer", platform.transfer_times(transfers, window), response["finish"])
    counts.update(transfers=len(transfers))
    if platform.profiles.state:
        return mismatches
    star_path = path.with_suffix(".star.xml")  # SimGrid's task model has no Wi-Fi
    star_path.write_text(format_platform(wired_zone))
    tasks = [
        [0, rng.sample(hosts, 2), [10 ** rng.uniform(8, 10), 0], [0, 10 ** rng.uniform(5, 7.3), 0, 0]] for _ in range(4)
    ]
    response = query_simgrid(python, platform=str(star_path), tasks=tasks, window=1e30)
    counts.update(tasks=len(tasks))
    return mismatches + list_differences("task", compute_task_times(platform, tasks, 1e30), response["finish"])


def check_agreement(options, directory):
    check_counts, failure_count = Counter(), 0
    for seed in range(options.first, options.first + options.count):
        try:
            mismatches = options.compare(seed, directory / f"{seed}.xml", options.python, check_counts)
        except RuntimeError as error:
            mismatches = [str(error)]
        if mismatches:
            failure_count += 1
            print(f"seed {seed}: {len(mismatches)} difference(s)", *mismatches[:3], sep="\n  ", flush=True)
    count_summary = ", ".join(f"{check_count:,} {label}" for label, check_count in check_counts.items())
    print(f"{options.count - failure_count} of {options.count} platforms agree to {TOLERANCE}: {count_summary}")
    return failure_count


def measure_speed(options, directory):
    print(f"{'':15}{'Hosts':>7}{'Load':>8}{'SimGrid':>9}{'Transfers':>11}{'SimGrid':>9}{'Ratio':>7}{'Ends differ':>13}")
    for case_name in options.cases or CLUSTERS:
        host_count, extra_attributes = CLUSTERS[case_name]
        path = directory / f"{case_name}.xml"
        link_attributes = f'speed="1Gf" bw="100Gbps" lat="1us" {extra_attributes}'
        path.write_text(
            format_platform(f'<cluster id="c" prefix="n" suffix="" radical="0-{host_count - 1}" {link_attributes}/>')
        )
        rng = random.Random(1)
        transfer_sizes = [int(10 ** rng.uniform(4, 9)) for _ in range(options.sizes or options.transfers)]
        transfers = [
            (*(f"n{host}" for host in rng.sample(range(host_count), 2)), transfer_sizes[index % len(transfer_sizes)])
            for index in range(options.transfers)
        ]
        start_time = time.process_time()
        platform = load_platform(path)
        load_end_time = time.process_time()
        last_finish_time = max(platform.transfer_times(transfers))
        run_seconds = time.process_time() - load_end_time
        print(f"{case_name:15}{host_count:7}{load_end_time - start_time:8.2f}", end="", flush=True)
        if options.alone:
            print(f"{run_seconds:20.2f}")
            continue
        reference = query_simgrid(options.python, platform=str(path), transfers=transfers, last_only=True)
        speedup, error = reference["run_s"] / run_seconds, abs(last_finish_time / reference["finish"][0] - 1)
        print(f"{reference['load_s']:9.2f}{run_seconds:11.2f}{reference['run_s']:9.2f}{speedup:7.1f}{error:13.0e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="/usr/bin/python3")
    parser.add_argument("--keep", type=Path, help="a directory for the platform files")
    commands = parser.add_subparsers(required=True)
    for name, compare in (("agree", compare_platform), ("profiles", compare_profiles)):
        agree_parser = commands.add_parser(name)
        agree_parser.set_defaults(command=check_agreement, compare=compare)
        agree_parser.add_argument("--first", type=int, default=0, help="seed")
        agree_parser.add_argument("--count", type=int, default=200)
    speed_parser = commands.add_parser("speed")
    speed_parser.set_defaults(command=measure_speed)
    speed_parser.add_argument("cases", nargs="*", help=", ".join(CLUSTERS))
    speed_parser.add_argument("--transfers", type=int, default=10_000)
    speed_parser.add_argument("--sizes", type=int, help="number of distinct sizes; by default all differ")
    speed_parser.add_argument("--alone", action="store_true", help="without SimGrid")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(bool(options.command(options, options.keep or Path(directory))))


if __name__ == "__main__":
    main()
