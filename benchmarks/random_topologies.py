"""Run Merlin's own topologies at random sizes in both merlinpy and SST, and compare output and each port's packets.

    python benchmarks/random_topologies.py --cases 200 [--seed 0] [--only dragonfly] [--keep DIRECTORY]

`sst` must be on the PATH. The cases avoid the SST bugs that docs/sst.md lists.
"""

import argparse
import csv
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = ("ComponentName", "StatisticName", "StatisticSubId", "Count.u64")

SCRIPT = """\
import sst
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *

{settings}
topo.router = router
job.network_interface = nic
system = System()
system.setTopology(topo)
system.allocateNodes(job, {allocation})
system.build()

sst.setStatisticLoadLevel(9)
sst.setStatisticOutput("sst.statOutputCSV", {{"filepath": "stats.csv", "separator": ","}})
sst.enableStatisticsForComponentType("merlin.hr_router", ["send_packet_count"])
"""


def format_assignments(name, **attributes):
    return [f"{name}.{key} = {value!r}" for key, value in attributes.items()]


def choose_algorithms(rng, vn_count, *choices):
    return rng.choice([rng.choice(choices), [rng.choice(choices) for _ in range(vn_count)]])


def generate_dragonfly(rng, vn_count):
    group_size, slice_count, group_count = rng.randint(2, 5), rng.randint(1, 4), rng.randint(3, 7)
    lines = ["topo = topoDragonFly()"]
    lines += format_assignments(
        "topo", hosts_per_router=rng.randint(1, 3), routers_per_group=group_size, num_groups=group_count
    )
    lines += format_assignments("topo", intergroup_links=slice_count, adaptive_threshold=rng.choice([0.9, 1.1, 2.0]))
    algorithm_choices = ["minimal", "valiant", "adaptive-local", "ugal", "min-a"]
    if slice_count > 1 and rng.random() < 0.3:
        failed_links = {
            (*sorted(rng.sample(range(group_count), 2)), rng.randrange(1, slice_count)) for _ in range(group_count)
        }
        lines += format_assignments(
            "topo", config_failed_links=True, failed_links=["{}:{}:{}".format(*link) for link in sorted(failed_links)]
        )
        algorithm_choices = ["ugal", "min-a"]
    else:
        lines += format_assignments("topo", intragroup_links=rng.choice([1, 1, 2, 3]))
    if rng.random() < 0.3:  # SST's script class does not forward global_route_mode to the component
        lines += ['topo._declareParams("main", ["global_route_mode"])']
        lines += format_assignments("topo", global_routes="relative", global_route_mode="relative")
    if rng.random() < 0.3:
        link_count = (group_count - 1) * slice_count
        link_map = [*range(link_count), *[-1] * (-link_count % group_size)]
        lines += format_assignments("topo", global_link_map=rng.sample(link_map, len(link_map)))
    return lines + format_assignments("topo", algorithm=choose_algorithms(rng, vn_count, *algorithm_choices))


def generate_fattree(rng, vn_count):
    levels = [f"{rng.randint(1, 4)},{rng.randint(1, 4)}" for _ in range(rng.randint(1, 2))]
    shape = ":".join([*levels, str(rng.randint(2, 5))])
    routing_algorithm = choose_algorithms(rng, vn_count, "deterministic", "adaptive")
    adaptive_threshold = rng.choice([0.3, 0.5, 0.9, 1.0])
    return [
        "topo = topoFatTree()",
        *format_assignments("topo", shape=shape, routing_alg=routing_algorithm, adaptive_threshold=adaptive_threshold),
    ]


def generate_grid(rng, cls, max_dimensions=3):
    dimension_sizes = [rng.randint(2, 6), *(rng.randint(1, 4) for _ in range(rng.randrange(max_dimensions)))]
    shape, link_widths = "x".join(map(str, dimension_sizes)), "x".join(str(rng.randint(1, 3)) for _ in dimension_sizes)
    return [
        f"topo = {cls}()",
        *format_assignments("topo", shape=shape, width=link_widths, local_ports=rng.randint(1, 3)),
    ]


def generate_hyperx(rng, vn_count):
    algorithm = choose_algorithms(rng, vn_count, "DOR", "DOR-ND", "MIN-A", "valiant", "DOAL", "VDAL")
    return generate_grid(rng, "topoHyperX") + format_assignments("topo", algorithm=algorithm)


def generate_torus(rng, vn_count):
    return generate_grid(rng, "topoTorus")


def generate_mesh(rng, vn_count):
    return generate_grid(rng, "topoMesh", 3 if vn_count > 1 else 1)


def generate_single(rng, vn_count):
    return ["topo = topoSingle()", *format_assignments("topo", num_ports=rng.randint(2, 40))]


def generate_polar(rng, constructor, *choices):
    lines = [f"topo = {constructor}"]
    return lines + format_assignments("topo", hosts_per_router=rng.randint(1, 2), algorithm=rng.choice(choices))


def generate_polarfly(rng, vn_count):
    return generate_polar(
        rng, f"topoPolarFly({rng.choice([2, 3, 4, 5, 7, 8])})", "MINIMAL", "VALIANT", "UGAL", "UGAL_PF"
    )


def generate_polarstar(rng, vn_count):
    return generate_polar(rng, f"topoPolarStar({rng.randint(3, 8)}, 'iq')", "MINIMAL", "VALIANT", "UGAL")


TOPOLOGIES = {
    generator.__name__.removeprefix("generate_"): generator
    for generator in (
        generate_dragonfly,
        generate_fattree,
        generate_hyperx,
        generate_torus,
        generate_mesh,
        generate_single,
        generate_polarfly,
        generate_polarstar,
    )
}


def make_script(name, rng):
    vn_count = 1 if name.startswith("polar") else rng.randint(1, 2)
    lines = TOPOLOGIES[name](rng, vn_count)
    lines += format_assignments("topo", link_latency=f"{rng.randint(1, 40)}ns")
    if name != "single":
        lines += format_assignments("topo", host_link_latency=f"{rng.randint(1, 40)}ns")
    bandwidth_gbps = rng.choice([40, 100, 200])
    arbiters = ["lru", "lru", "age"] + ([] if name == "mesh" and vn_count > 1 else ["rr"])
    lines += ["router = hr_router()"]
    lines += format_assignments(
        "router",
        link_bw=f"{bandwidth_gbps}Gb/s",
        xbar_bw=f"{bandwidth_gbps * rng.choice([1, 1.5, 2])}Gb/s",
        num_vns=vn_count,
    )
    lines += format_assignments(
        "router", flit_size=rng.choice(["8B", "16B"]), xbar_arb=f"merlin.xbar_arb_{rng.choice(arbiters)}"
    )
    lines += format_assignments(
        "router", input_latency=f"{rng.randint(0, 30)}ns", output_latency=f"{rng.randint(0, 30)}ns"
    )
    lines += format_assignments(
        "router", input_buf_size=rng.choice(["512B", "4kB"]), output_buf_size=rng.choice(["512B", "4kB"])
    )
    lines += format_assignments("router", oql_track_port=rng.random() < 0.3)
    lines += ["nic = LinkControl()"]
    lines += format_assignments("nic", link_bw=f"{bandwidth_gbps}Gb/s", input_buf_size="64kB", output_buf_size="1kB")
    lines += format_assignments("nic", vn_remap=[0 if name == "mesh" else rng.randrange(vn_count)])
    message_size = rng.choice(["8B", "64B", "100B"])
    if rng.random() < 0.25:
        lines += ["job = TestJob(0, topo.getNumNodes())", "topo.enableAllStatistics({})"]
        lines += format_assignments("job", num_messages=2, message_size=message_size, send_untimed_bcast=False)
    else:
        lines += ["job = OfferedLoadJob(0, topo.getNumNodes())", "job.pattern = UniformTarget()"]
        lines += format_assignments(
            "job", offered_load=rng.choice([0.1, 0.4, 0.9]), link_bw=f"{bandwidth_gbps}Gb/s", message_size=message_size
        )
        lines += format_assignments("job", warmup_time="500ns", collect_time="1us", drain_time="2us")
    return SCRIPT.format(settings="\n".join(lines), allocation=rng.choice(['"linear"', '"random", 7']))


def run_simulator(command, script):
    """Return a simulator's standard output and packet counts as sorted lines, or an error description."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            process = subprocess.run([*command, script], cwd=directory, capture_output=True, text=True, timeout=60)
        except subprocess.TimeoutExpired:
            return "timed out after 60 s"
        if process.returncode:
            return f"status {process.returncode}: {process.stderr.strip()[:150]}"
        with Path(directory, "stats.csv").open() as statistics_file:
            packet_count_lines = [
                " ".join(row[column] for column in COLUMNS) for row in csv.DictReader(statistics_file)
            ]
    return sorted(" ".join(line.split()) for line in process.stdout.splitlines() + packet_count_lines if line.strip())


def describe_difference(merlinpy_output, sst_output):
    if isinstance(merlinpy_output, str) or isinstance(sst_output, str):
        return "; ".join(
            f"{simulator}: {output}"
            for simulator, output in (("merlinpy", merlinpy_output), ("SST", sst_output))
            if isinstance(output, str)
        )
    if merlinpy_output == sst_output:
        return ""
    merlinpy_lines, sst_lines = set(merlinpy_output), set(sst_output)
    extra_lines, missing_lines = sorted(merlinpy_lines - sst_lines), sorted(sst_lines - merlinpy_lines)
    return f"only merlinpy has {extra_lines[:1]}, only SST has {missing_lines[:1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=80)
    parser.add_argument("--seed", type=int, default=0, help="seed of the first case")
    parser.add_argument("--only", nargs="+", choices=TOPOLOGIES, default=list(TOPOLOGIES))
    parser.add_argument("--keep", type=Path, help="directory that receives the scripts whose results differ")
    args = parser.parse_args()
    if not shutil.which("sst"):
        parser.error("sst is not on the PATH")
    match_count = 0
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(args.seed, args.seed + args.cases):
            topology_name = args.only[seed % len(args.only)]
            script_path = Path(directory, f"{topology_name}_{seed}.py")
            script_path.write_text(make_script(topology_name, random.Random(seed)))
            difference = describe_difference(
                run_simulator([sys.executable, "-m", "merlinpy", "run"], script_path),
                run_simulator(["sst"], script_path),
            )
            match_count += not difference
            if difference:
                print(f"{script_path.stem}: {difference}", flush=True)
                if args.keep:
                    args.keep.mkdir(parents=True, exist_ok=True)
                    shutil.copy(script_path, args.keep)
    print(f"{match_count} of {args.cases} agree with SST")
    return 0 if match_count == args.cases else 1


if __name__ == "__main__":
    sys.exit(main())
