"""Time every interface on a small and a large input, and print one Markdown table (about three minutes).

    python benchmarks/interfaces.py [NAME ...]      only the rows whose name contains a NAME

Times are the CPU seconds of whole processes. "Statistics" writes all statistics to a CSV file. "Plug-in" replaces a
part with a plain Python subclass: the routing, or else the part that the row names.
"""

import os
import random
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]

STATISTICS_SCRIPT = """
import runpy, sys, sst
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
sst.setStatisticLoadLevel(1)
sst.setStatisticOutput("sst.statOutputCSV")
sst.enableAllStatisticsForAllComponents()
"""
STATISTICS_SECTION = """
statistics:
  setStatisticLoadLevel: 1
  setStatisticOutput: [sst.statOutputCSV, {filepath: statistics.csv}]
  enableAllStatisticsForComponentType: [[merlin.hr_router], [merlin.linkcontrol]]
"""
EXPERIMENT = """
define: {port: &port {link_bw: 100Gb/s, input_buf_size: 16KiB, output_buf_size: 16KiB}}
topology:
  import_graph: GRAPH
  source_routing_algo: UGAL_L
  link_latency: 25ns
  host_link_latency: 15ns
  router: {<<: *port, xbar_bw: 200Gb/s, flit_size: 32B, input_latency: 20ns, output_latency: 20ns}
jobs:
  pattern: UniformTarget
  arrivals: poisson
  offered_load: 0.3
  link_bw: 100Gb/s
  message_size: 256B
  warmup_time: 4us
  collect_time: 4us
  network_interface: {type: SourceRoutingNIC, <<: *port}
"""
EXPERIMENT_WITH_PLUGIN = """
import sys, merlinpy
class PythonRouting(merlinpy.topoAny):
    def route(self, request, port):
        return super().route(request, port)
merlinpy.run(sys.argv[1], overrides={"topology.type": "PythonRouting"})
"""
DRAGONFLY_SCRIPT = """
from sst.merlin.base import *
from sst.merlin.endpoint import *
from sst.merlin.interface import *
from sst.merlin.targetgen import *
from sst.merlin.topology import *
from sst.ember import *

PlatformDefinition.setCurrentPlatform("firefly-defaults")
port = {"link_bw": "100Gb/s", "input_buf_size": "16kB", "output_buf_size": "16kB"}
topo = topoDragonFly(SHAPE, intergroup_links=1, algorithm="ugal", link_latency="30ns")
topo.router = hr_router(**port, xbar_bw="150Gb/s", flit_size="32B", input_latency="20ns", output_latency="20ns")
job = JOB
system = System(topology=topo)
system.allocateNodes(job, "linear")
system.build()
"""
OFFERED_LOAD_JOB = """OfferedLoadJob(0, topo.getNumNodes(), pattern=UniformTarget(), offered_load=0.3)
job.addParams({"link_bw": "100Gb/s", "message_size": "256B", "warmup_time": "4us", "collect_time": "4us"})
job.network_interface = LinkControl(**port)"""
HALO_JOB = """EmberMPIJob(0, topo.getNumNodes())
job.network_interface = ReorderLinkControl(**port)
for motif in ("Init", "Halo3D26 iterations=2", "Fini"):
    job.addMotif(motif)"""
STEPPING_SCRIPT = """
import sys
from merlinpy.api.presets.bare_graph import create_graph_preset
simulation = create_graph_preset(sys.argv[1], {"load": 0.2}).system.start(quiet=True)
for _ in range(100):
    simulation.run_for("50ns").get_view()
"""
PLUGINS = """
from merlinpy import Controller
from merlinpy.applications import Scheduler

class FlowMover(Controller):
    def on_interval(self, view):
        for flow in view.get_top_flows(16):
            paths = view.find_shortest_paths(view.get_router(flow.src), view.get_router(flow.dst), 2)
            self.install(flow_paths={(flow.src, flow.dst): [(1, path) for path in paths]})

class FirstFit(Scheduler):
    def schedule(self, batch):
        for entry in list(batch.queue):
            if allocation := batch.find_allocation(entry.job):
                batch.start_job(entry, *allocation)
"""
PLATFORM = """<platform version="4.1"><cluster id="tree" prefix="n" radical="0-{last_host}" suffix="" speed="1Tf"
bw="100Gbps" lat="100ns" topology="FAT_TREE" topo_parameters="3;{k},{k},{k};1,{k},{k};1,1,1"/></platform>"""
APPLICATION = """{"phases": [{"iterations": 20, "tasks": [
{"type": "cpu", "flops": 1e12, "computation_pattern": "uniform"},
{"type": "cpu", "bytes": 1e10, "communication_pattern": "all_to_all"}]}]}"""
WINDOW = "--warmup-time 4us --collect-time 4us"


class Row(NamedTuple):
    """Each command is the arguments of `merlinpy`, or starts with `python`. Empty means that there is none."""

    name: str
    size: str
    command: str
    with_statistics: str = ""
    with_plugin: str = ""


def create_script_row(name, size, script_name, text):
    Path(script_name).write_text(text)
    commands = (f"run {wrapper} -- {script_name}" for wrapper in ("all_statistics.py", "python_routing.py"))
    return Row(name, size, f"run {script_name}", *commands)


def generate_script_rows(is_large):
    for name, job, group_count in (("Script", OFFERED_LOAD_JOB, 64), ("Ember halo", HALO_JOB, 16)):
        hosts, routers, groups = (4, 8, group_count) if is_large else (2, 4, 4)
        shape = f"hosts_per_router={hosts}, routers_per_group={routers}, num_groups={groups}"
        text = DRAGONFLY_SCRIPT.replace("SHAPE", shape).replace("JOB", job)
        yield create_script_row(name, f"{hosts * routers * groups:,} endpoints", "case.py", text)


def generate_graph_rows(is_large):
    router_count, degree = (400, 10) if is_large else (20, 4)
    measure_command(f"topo jellyfish --routers {router_count} --degree {degree} -o g.graphml")
    size, experiment = f"{router_count * degree // 2:,} endpoints", EXPERIMENT.replace("GRAPH", "g.graphml")
    Path("case.yaml").write_text(experiment)
    Path("statistics.yaml").write_text(experiment + STATISTICS_SECTION)
    yield Row("YAML", size, "run case.yaml", "run statistics.yaml", "python experiment.py case.yaml")
    run = f"run g.graphml --load 0.3 {WINDOW}"
    yield Row("Graph, controller", size, run, with_plugin=f"{run} --controller plugins.py:FlowMover")
    yield Row("Graph with ECMP", size, f"{run} --routing ecmp")
    yield Row("Graph with DijkstraController", size, f"{run} --traffic permutation --controller dijkstra")
    yield Row("Graph with a report", size, f"{run} --report report.html --json results.json")
    yield Row("Stepping, 100 views", size, "python stepping.py g.graphml")
    yield Row("Sweep of 4 points", size, f"sweep g.graphml --load 0.05..0.2:0.05 {WINDOW} -j 1")
    yield Row("`routes`", size, "routes g.graphml")
    rank_count = 128 if is_large else 8
    yield Row("`cost allreduce`", f"{rank_count} ranks", f"cost allreduce g.graphml --size 1MB --ranks {rank_count}")


def generate_ethernet_rows(is_large):
    host_count, k = (1024, 16) if is_large else (16, 4)
    hosts = random.Random(1).sample(range(host_count), host_count)
    lines = [f"{src}->{hosts[i - 1]} id {i + 1} start 0 size 500000" for i, src in enumerate(hosts)]
    Path("case.cm").write_text("\n".join([f"Nodes {host_count}", f"Connections {host_count}", *lines]))
    yield Row("htsim permutation", f"{host_count:,} hosts", "htsim -tm case.cm")
    text = (ROOT / "topologies/fattree-days.toml").read_text().partition("[[collective]]")[0]
    text = text.replace("k = 4", f"k = {k}").replace("flow_count = 16", f"flow_count = {2 * host_count}")
    Path("case.toml").write_text(text)
    yield Row("Days", f"{2 * host_count:,} TCP flows", "run case.toml")


def generate_training_rows(is_large):
    rank_count, step_count = (256, 40) if is_large else (16, 10)
    lines = [f"num_ranks {rank_count}"]
    for rank in range(rank_count):
        lines.append(f"rank {rank} {{")
        for step in range(step_count):
            distance = 1 + step % (rank_count - 1)
            lines.append(f"s{step}: send 65536b to {(rank + distance) % rank_count}")
            lines.append(f"r{step}: recv 65536b from {(rank - distance) % rank_count}")
            lines += [f"s{step} requires r{step - 1}"] * (step > 0)
        lines.append("}")
    Path("case.goal").write_text("\n".join(lines))
    replay, size = f"replay case.goal --servers {rank_count // 8}", f"{rank_count * step_count:,} messages"
    yield Row("Replay, flow level", size, replay)
    yield Row("Replay, packets", size, f"{replay} --fidelity packet")
    name, size = ("llm-70b-256", "256 GPUs, flows") if is_large else ("llm-small-32", "32 GPUs, packets")
    yield Row("Training", size, f"run {shlex.quote(f'{ROOT}/topologies/{name}.yaml')}")


def generate_platform_rows(is_large):
    k = 16 if is_large else 3
    size = f"{k**3:,} hosts"
    Path("platform.xml").write_text(PLATFORM.format(k=k, last_host=k**3 - 1))
    yield Row("Platform, packets", size, "run platform.xml --load 0.2 --warmup-time 2us --collect-time 2us")
    jobs = f"platform platform.xml model.json model.json --nodes {k**3 // 2} --nodes {k**3 // 3}"
    yield Row("Platform jobs, scheduler", size, jobs, with_plugin=f"{jobs} --scheduler plugins.py:FirstFit")
    yield Row("`flows`", size, "flows platform.xml --traffic permutation --size 1GB")


def measure_command(command):
    """Return the CPU seconds and the peak memory in MB of `command`."""
    words = shlex.split(command)
    arguments = words[1:] if words[0] == "python" else ["-m", "merlinpy", *words]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def measure_row(row):
    seconds, megabytes = measure_command(row.command)
    variants = [f"{measure_command(command)[0]:.2f}" if command else "" for command in row[3:]]
    return [row.size, f"{seconds:.2f}", *variants, f"{megabytes:.0f}"]


def main():
    names = [name.lower() for name in sys.argv[1:]] or [""]
    for file_name, text in {
        "all_statistics.py": STATISTICS_SCRIPT,
        "experiment.py": EXPERIMENT_WITH_PLUGIN,
        "model.json": APPLICATION,
        "plugins.py": PLUGINS,
        "python_routing.py": (ROOT / "benchmarks/python_routing.py").read_text(),
        "stepping.py": STEPPING_SCRIPT,
    }.items():
        Path(file_name).write_text(text)
    columns = " | s | Statistics | Plug-in | MB"
    print(f"| Interface | Small input{columns} | Large input{columns} |\n|---{('|---' + '|--:' * 4) * 2}|")
    for generate_rows in (
        generate_script_rows,
        generate_graph_rows,
        generate_ethernet_rows,
        generate_training_rows,
        generate_platform_rows,
    ):
        cells_by_name = {}
        for is_large in (False, True):
            for row in generate_rows(is_large):  # which writes the row's files
                if any(name in row.name.lower() for name in names):
                    cells_by_name.setdefault(row.name, []).extend(measure_row(row))
        for name, cells in cells_by_name.items():
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
