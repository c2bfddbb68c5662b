"""Times large jobs from application models: `python benchmarks/applications.py [CASE ...]`."""

import sys
import tempfile
import time
from pathlib import Path

from merlinpy.applications import Job, run_jobs

PLATFORM = """<platform version="4.1"><zone id="site" routing="Full">
<cluster id="c" prefix="n" suffix="" radical="100000-{last}" speed="1Tf" bw="100Gbps" lat="1us" {shape}>
  <prop id="node_local_bb" value="true"/><prop id="wide_striping" value="true"/>
  <prop id="bb_read_bw" value="4GBps"/><prop id="bb_write_bw" value="2GBps"/>
</cluster>
<cluster id="s" prefix="p" suffix="" radical="0-7" speed="0f" bw="200Gbps" lat="1us">
  <prop id="pfs_host" value="true"/>
</cluster>
<link id="trunk" bandwidth="150GBps" latency="5us" sharing_policy="SPLITDUPLEX"/>
<zoneRoute src="c" dst="s" gw_src="{gateway}" gw_dst="ps_router"><link_ctn id="trunk" direction="UP"/></zoneRoute>
</zone></platform>"""
COMPUTE = {"type": "cpu", "flops": "1e14 / num_nodes^0.9", "computation_pattern": "uniform"}
EXCHANGE = {"type": "cpu", "bytes": 1e12, "communication_pattern": "all_to_all"}
CHECKPOINT = {"type": "pfs_write", "bytes": "1e8 * num_nodes", "pattern": "all_ranks"}


def create_job(node_count, iterations, *tasks, **options):
    return Job({"phases": [{"iterations": iterations, "tasks": list(tasks)}]}, node_count, **options)


def create_single_job_case(node_count, topology="", parameters=""):
    shape = f'topology="{topology}" topo_parameters="{parameters}"' if topology else ""
    return node_count, shape, lambda: [create_job(node_count, 10_000, COMPUTE, EXCHANGE, CHECKPOINT)]


def create_uneven_task(node_count):
    return COMPUTE | {
        "flops": [1e11 * (1 + rank / node_count) for rank in range(node_count)],
        "computation_pattern": "vector",
    }


CASES = {
    "crossbar": create_single_job_case(4096),
    "crossbar-65536": create_single_job_case(65_536),
    "fat-tree": create_single_job_case(4096, "FAT_TREE", "3;16,16,16;1,16,16;1,1,1"),
    "torus": create_single_job_case(4096, "TORUS", "16,16,16"),
    "dragonfly": create_single_job_case(4096, "DRAGONFLY", "16,4;4,2;16,1;4"),
    "contending": (4096, "", lambda: [create_job(484 + 8 * n, 100, COMPUTE, EXCHANGE, CHECKPOINT) for n in range(8)]),
    "uneven": (1024, "", lambda: [create_job(1024, 10_000, create_uneven_task(1024), CHECKPOINT)]),
    "wide-striping": (1024, "", lambda: [create_job(1024, 10_000, COMPUTE, CHECKPOINT | {"type": "bb_write"})]),
    "trace": (
        4096,
        "",
        lambda: [create_job(1 + n % 32, 1000, COMPUTE, EXCHANGE, submit_time=400 * n) for n in range(2000)],
    ),
}

if __name__ == "__main__":
    print("| Case | Simulated (s) | CPU (s) |\n|---|---|---|")
    for name in sys.argv[1:] or CASES:
        node_count, shape, jobs = CASES[name]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "platform.xml")
            gateway = "n100000" if shape else "nc_router"
            path.write_text(PLATFORM.format(last=99_999 + node_count, shape=shape, gateway=gateway))
            start = time.process_time()
            results = run_jobs(path, jobs())
        print(f"| {name} | {results.time_s:,.1f} | {time.process_time() - start:.2f} |", flush=True)
