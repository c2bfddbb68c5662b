"""Run Ember jobs of random sizes, speeds and costs in both merlinpy and SST, and compare the times that they print.

    python benchmarks/random_ember.py --cases 100 [--seed 0] [--only Halo3D26] [--keep DIRECTORY]

An `sst` that has Ember must be on the PATH. If a case differs by more than 3%, SST runs it again with link latencies
that differ by a few nanoseconds, and the largest change of its own times is reported as its sensitivity.
"""

import argparse
import contextlib
import io
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import ember_inputs
from random_topologies import format_assignments

import merlinpy
from merlinpy import units

TOLERANCE = 0.03
NUMBER = r"\d+\.\d+(e-\d+)?|(?<=Time:)\d+|(?<=with )\d+"
# FFT3D's times, in seconds, and Unstructured's, in whole microseconds, have too few digits to compare.
PRECISE_NUMBER = r"(?<![:\d])\d+\.\d+(?= us| GB/s)"
# TrafficGen and the CMT motifs of SST read uninitialized counters, so glibc must fill its allocations with zeros.
SST_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=255"}
SST_TIMEOUT = 15  # s; with several virtual networks, some of SST's runs do not terminate
LATENCY_OFFSETS = (-4, -3, -2, -1, 1, 2, 3, 4)  # ns
RANK_COUNTS = {
    "MsgRate": [2],
    "Sendrecv": [2],
    "BFS": [4, 4, 9],
    "CMTCR": [2, 4, 8, 16],
    "Comm": [8, 12, 16],
    "CommDouble": [10, 20, 30, 100],
}
IGNORED_LINES = "EmberEngine|^generate|^Simulation|verification failed"  # "verification failed" is an SST Scatter bug

SCRIPT = """\
import sst
from sst.merlin.base import *
from sst.merlin.interface import *
from sst.merlin.topology import *
from sst.ember import *

PlatformDefinition.setCurrentPlatform("firefly-defaults")
{settings}
topo.router = router
job.network_interface = nic
for motif in ("Init", "{motif}", "Fini"):
    job.addMotif(motif)
system = System()
system.setTopology(topo)
system.allocateNodes(job, "linear")
system.build()
"""

COSTS = {
    "nic.nic2host_lat": ["10ns", "75ns", "400ns"],
    "nic.packetSize": ["512B", "1024B", "4096B"],
    "nic.packetOverhead": [8, 40],
    "nic.txDelay_ns": [0, 200],
    "nic.rxMatchDelay_ns": [10, 300],
    "nic.hostReadDelay_ns": [20, 500],
    "nic.maxSendMachineQsize": [4, 20],
    "os.functionsm.defaultEnterLatency": [1000, 100_000],
    "os.functionsm.defaultReturnLatency": [1000, 100_000],
    "os.ctrl.shortMsgLength": [1000, 4096, 64_000],
    "os.ctrl.matchDelay_ns": [10, 400],
    "os.ctrl.regRegionBaseDelay_ns": [0, 500],
    "os.ctrl.regRegionPerPageDelay_ns": [0, 30],
    "os.ctrl.sendAckDelay_ns": [100],
    "os.ctrl.sendStateDelay_ps": [40],
    "os.ctrl.waitallStateDelay_ps": [70],
    "os.ctrl.txSetupModParams.base": ["20ns", "500ns"],
    "os.ctrl.rxSetupModParams.base": ["20ns", "500ns"],
    "os.ctrl.rxFiniModParams.base": ["60ns"],
    "os.ctrl.txFiniModParams.base": ["45ns"],
    "os.ctrl.txMemcpyModParams.range.0": ["0-:344ps"],
}

VIRTUAL_NETWORK_KEYS = [
    *("nic.getHdrVN", "nic.getRespSmallVN", "nic.getRespLargeVN"),
    *("os.ctrl.rendezvousVN", "os.ctrl.ackVN", "os.functionsm.smallCollectiveVN"),
]


def generate_motif_arguments(rng, rank_count):
    """Return random arguments for each motif, by motif name."""
    size = rng.choice([8, 200, 3000, 11_000, 20_000, 70_000])
    root, compute_time = rng.randrange(rank_count), rng.choice([0, 700])
    rows = rng.choice([rows for rows in range(1, rank_count + 1) if rank_count % rows == 0])
    grid_arguments = f"nx={rng.randint(8, 60)} ny={rng.randint(8, 60)}"
    dimension, kba = rng.randint(16, 64), rng.choice([5, 20])
    columns, element_arguments = rank_count // rows, f"elementsize={rng.randint(2, 9)} variables={rng.randint(1, 2)}"
    cmt_arguments = f"{element_arguments} px={rows} py=1 pz={columns} mx=3 my={kba} mz={root + 1} processorflops=900"
    traffic_arguments = (
        f"maxMessageSize=1400 messageSizeMean={size // 100 + 50} messageSizeStdDev=200 hotSpots={root % 2} "
        f"hotSpotsRatio={kba} {rng.choice(['stopIterations=150', 'stopTimeUs=600'])}"
    )
    return {
        "PingPong": f"messageSize={size} rank2={root or 1} blockingSend={rng.randrange(2)} blockingRecv={root % 2}",
        "Ring": f"messagesize={size}",
        "Barrier": f"compute={compute_time}",
        "Allreduce": f"count={size // 8} compute={compute_time}",
        "Reduce": f"count={size // 8} root={root}",
        "Bcast": f"count={size // 8} root={root} compute={compute_time}",
        "Scatter": f"count={size // 8} root={root}",
        "Allgather": f"count={size // 8}",
        "Alltoall": f"bytes={size // 2}",
        "Allgatherv": f"count={size // 8}",
        "Alltoallv": f"count={size // 16}",
        "AllPingPong": f"messageSize={size} computetime={compute_time}",
        "BiPingPong": f"messageSize={size}",
        "Incast": f"messageSize={size} incasttarget={root}",
        "MsgRate": f"msgSize={size} numMsgs={dimension}",
        "Random": f"messagesize={size // 8}",
        "Halo2D": f"messagesizex={size} messagesizey={dimension} computenano={compute_time}",
        "Halo2DNBR": f"messagesizex={dimension} messagesizey={size} sizex={rows} sizey={rank_count // rows}",
        "Halo3D": f"{grid_arguments} nz={dimension} fields_per_cell={root % 3 + 1} flopspercell=1 "
        f"doreduce={root % 2} copytime=40",
        "Sweep2D": f"nx={size // 4} ny=20 y_block={kba} computetime={compute_time}",
        "NASLU": f"{grid_arguments} nz=20 pex={rows} pey={rank_count // rows} nzblock={kba} computetime={compute_time}",
        "Halo3D26": f"{grid_arguments} nz={dimension} fields_per_cell={rng.randint(1, 3)} peflops=1e12",
        "Sweep3D": (
            f"{grid_arguments} nz=20 pex={rows} pey={rank_count // rows} kba={kba} computetime={compute_time // 70 + 1}"
        ),
        "FFT3D": f"nx={dimension} ny={dimension} nz={dimension} npRow={rows} nsPerElement={rng.choice([0.25, 1])}",
        "Scatterv": f"count={size // 16} compute={compute_time}",
        "Sendrecv": "",
        "Comm": f"messagesize={size}",
        "NtoM": f"messageSize={size} numRecvBufs={kba // 4} targetRankList=0{f'-{root // 2}' * (root > 1)}",
        "DetailedRing": f"messagesize={size} computeTime={compute_time * 9} computeWindow={dimension * 20} "
        f"printRank={root}",
        "Halo3DSV": f"{grid_arguments} nz={dimension} fields_per_cell=4 field_chunk={rng.choice([1, 2, 4])} "
        f"flopspercell=1 doreduce={root % 3} copytime=40",
        "CommDouble": f"pex={rows} pey={columns} pez=1 items_per_node={size // 9} basephase={root % 2}",
        "LQCD": f"nx={4 * rows} ny=6 nz={2 * columns} nt={kba // 2 * 2} peflops={rng.choice([2, 50]) * 10**10}",
        "CMT1D": f"{element_arguments} nelt={dimension} nsComputeMean={compute_time + 100}",
        "CMT3D": cmt_arguments,
        "CMTCR": cmt_arguments,
        "TrafficGen": f"pattern=random {traffic_arguments} computeDelay={rng.choice([0, 2])}",
        "HotSpots": f"{traffic_arguments} delayNano={compute_time}",
        "Unstructured": f"graphfile=INPUT p_size={size // 8} computetime={compute_time}",
        "3DAMR": f"blockfile=INPUT filetype=binary {grid_arguments} nz={kba} fieldspercell={root % 2 + 1}",
        "BFS": f"msg_model=INPUT.msg exec_model=INPUT.exec sz={kba} nodes={root + 1} seed={dimension}",
        "TriCount": rng.choice(
            ["vertices_filename=INPUT", f"use_constant_degree=1 scale=9 constant_degree={dimension}"]
        ),
        "SIRIUSTrace": "traceprefix=INPUT",
    }


def make_script(name, rng, input_path):
    """Return a script for the motif `name`, and write the files that it reads, if any, at `input_path`."""
    x_size, y_size, nic_count = rng.randint(2, 4), rng.randint(1, 3), rng.choice([1, 1, 2])
    core_count = nic_count * rng.choice([1, 1, 2, 3])
    if name in RANK_COUNTS:
        rank_count, nic_count = rng.choice(RANK_COUNTS[name]), 1
        core_count = rng.choice([1, 2]) if rank_count % 4 == 0 else 1
        y_size = 10 if rank_count > 50 else 1
        x_size = rank_count // core_count // y_size
    elif name in ("AllPingPong", "BiPingPong"):  # SST does not terminate with an odd rank count
        x_size += x_size % 2
    vn_count = rng.choice([1, 1, 3])
    link_bandwidth = f"{rng.choice([10, 40, 100, 400])}Gb/s"
    lines = [f"topo = {rng.choice(['topoTorus', 'topoHyperX'])}()"]
    lines += format_assignments(
        "topo", shape=f"{x_size}x{y_size}", width="1x1", local_ports=nic_count, link_latency=f"{rng.randint(5, 90)}ns"
    )
    lines += format_assignments("topo", algorithm="DOR") if "HyperX" in lines[0] else []
    lines += ["router = hr_router()", f"nic = {rng.choice(['LinkControl', 'ReorderLinkControl'])}()"]
    lines += format_assignments(
        "router", xbar_bw=link_bandwidth, flit_size="32B", num_vns=vn_count, input_latency="20ns", output_latency="20ns"
    )
    for template in ("router", "nic"):
        lines += format_assignments(template, link_bw=link_bandwidth, input_buf_size="16kB", output_buf_size="16kB")
    lines += [f"job = EmberMPIJob(0, {x_size * y_size}, {core_count}, {nic_count})"]
    settings = {key: rng.choice(COSTS[key]) for key in rng.sample(list(COSTS), rng.choice([0, 2, 8]))}
    settings |= {"nic.numVNs": vn_count} | {key: rng.randrange(vn_count) for key in VIRTUAL_NETWORK_KEYS}
    for key, value in settings.items():
        template_name, _, parameter_name = key.partition(".")
        lines += [f"job.{template_name}.addParam({parameter_name!r}, {value!r})"]
    rank_count = x_size * y_size * core_count
    if name in ember_inputs.WRITERS:
        input_path = ember_inputs.WRITERS[name](rng, rank_count, input_path) or input_path
    motif = f"{name} {generate_motif_arguments(rng, rank_count)[name]}".replace("INPUT", str(input_path))
    if name not in ("Sendrecv", "CommDouble", "TrafficGen", "HotSpots", "BFS", "TriCount", "SIRIUSTrace"):
        motif += f" iterations={rng.choice([1, 2, 5])}"
    return SCRIPT.format(settings="\n".join(lines), motif=motif)


def run_merlinpy(script_path):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(merlinpy.StallError):
        merlinpy.run(script_path)
    return parse_output(output.getvalue())


def run_sst(script_path):
    with contextlib.suppress(subprocess.TimeoutExpired):
        process = subprocess.run(
            ["sst", script_path], capture_output=True, text=True, env=os.environ | SST_ENVIRONMENT, timeout=SST_TIMEOUT
        )
        return None if process.returncode else parse_output(process.stdout + process.stderr)


def parse_output(text):
    """Return the output with numbers masked, and those numbers followed by the end time. None if the run fails."""
    end_match = re.search(r"simulated time: (.+)", text)
    if not end_match or "Event queue empty" in text:
        return None
    lines = [line.strip() for line in text.splitlines() if line.strip() and not re.search(IGNORED_LINES, line)]
    output_text = "\n".join(sorted(lines))
    values = [*map(float, re.findall(PRECISE_NUMBER, output_text)), units.picoseconds(end_match[1])]
    return re.sub(NUMBER, "#", output_text), values


def compute_difference(first_result, second_result):
    """Return the largest relative difference between the values of two results, or 1 if their text differs."""
    if not first_result or first_result[0] != second_result[0]:
        return 1
    return max(abs(a - b) / (max(a, b) or 1) for a, b in zip(first_result[1], second_result[1], strict=True))


def measure_sensitivity(script_path, expected_result):
    differences, variant_path = [0], script_path.with_suffix(".variant.py")
    prefix, latency, suffix = re.split(r"(?<=link_latency = .)(\d+)", script_path.read_text())
    for offset in LATENCY_OFFSETS:
        variant_path.write_text(f"{prefix}{int(latency) + offset}{suffix}")
        if variant_result := run_sst(variant_path):
            differences.append(compute_difference(variant_result, expected_result))
    return max(differences)


def main():
    motif_names = list(generate_motif_arguments(random.Random(0), 2))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first case's seed")
    parser.add_argument("--only", nargs="+", choices=motif_names, default=motif_names)
    parser.add_argument("--keep", type=Path, help="a directory for the generated scripts")
    args = parser.parse_args()
    if not shutil.which("sst"):
        parser.error("sst is not on the PATH")
    errors, failure_count = [], 0
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(args.seed, args.seed + args.cases):
            motif_name = args.only[seed % len(args.only)]
            script_path = Path(args.keep or directory, f"{motif_name}_{seed}.py")
            script_path.parent.mkdir(parents=True, exist_ok=True)
            script_path.write_text(
                make_script(motif_name, random.Random(seed), script_path.with_suffix(".in").absolute())
            )
            actual_result, expected_result = run_merlinpy(script_path), run_sst(script_path)
            if not expected_result:
                print(f"{script_path.stem}: {'only merlinpy' if actual_result else 'neither'} can run it", flush=True)
                continue
            errors.append(compute_difference(actual_result, expected_result))
            if errors[-1] > TOLERANCE:
                sensitivity = measure_sensitivity(script_path, expected_result)
                failure_count += errors[-1] > sensitivity
                print(
                    f"{script_path.stem}: off by {errors[-1]:.2%}; SST's sensitivity is {sensitivity:.2%}", flush=True
                )
            elif errors[-1] > TOLERANCE / 10:
                print(f"{script_path.stem}: off by {errors[-1]:.2%}", flush=True)
    print(f"{len(errors)} cases: median error {statistics.median(errors):.3%}, largest {max(errors):.3%}")
    print(f"{failure_count} differ by more than both {TOLERANCE:.0%} and SST's sensitivity")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
