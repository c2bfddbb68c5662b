"""Compare latency and saturation with BookSim 2 under uniform traffic, for docs/validation.md.

    python benchmarks/against_booksim.py PATH/TO/booksim

A BookSim cycle is 1 ns, in which a link carries one flit. Packets have 8 flits, and the crossbar has no speedup.
"""

import argparse
import contextlib
import io
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import merlinpy as m

FLIT_BYTES, PACKET_FLITS = 8, 8
BANDWIDTH = f"{FLIT_BYTES}GB/s"
WARMUP_CYCLES, MEASURED_CYCLES = 2000, 4000
LATENCY_LOADS = (0.05, 0.3)
SUSTAINED_FRACTION = 0.97  # a load is sustained if this fraction of it is accepted
BISECTION_STEPS = 5

BOOKSIM_SETTINGS = {
    "sim_type": "throughput",
    "sample_period": WARMUP_CYCLES,
    "warmup_periods": 1,
    "latency_thres": -1.0,
    "max_samples": 1 + MEASURED_CYCLES // WARMUP_CYCLES,
    "stopping_thres": 0.0,
    "acc_stopping_thres": 0.0,
    "traffic": "uniform",
    "packet_size": PACKET_FLITS,
    "injection_rate_uses_flits": 1,
    "use_noc_latency": 0,
    "routing_delay": 0,
    "vc_alloc_delay": 1,
    "sw_alloc_delay": 1,
    "st_final_delay": 1,
}


class Network(NamedTuple):
    booksim_settings: dict
    topology: type
    attributes: dict
    buffer_flits: int = 32  # of each input virtual channel
    port_groups: dict | None = None


NETWORKS = {
    "One router, 16 ports": Network(
        {"topology": "fly", "k": 16, "n": 1, "routing_function": "dest_tag", "num_vcs": 1},
        m.topoSingle,
        {"num_ports": 16, "link_latency": "1ns"},
    ),
    "8x8 torus": Network(
        {"topology": "torus", "k": 8, "n": 2, "routing_function": "dim_order", "num_vcs": 2},
        m.topoTorus,
        {"shape": "8x8", "width": "1x1", "local_ports": 1, "link_latency": "1ns"},
    ),
    # BookSim's dragonfly has local links of 10 cycles and global links of 100.
    "Dragonfly, 72 endpoints": Network(
        {"topology": "dragonflynew", "k": 2, "n": 1, "routing_function": "min", "num_vcs": 2},
        m.topoDragonFly,
        {"hosts_per_router": 2, "routers_per_group": 4, "num_groups": 9, "intergroup_links": 1, "algorithm": "minimal"}
        | {"link_latency": "10ns", "host_link_latency": "1ns"},
        256,
        {"global": {"input_latency": "91ns"}},
    ),
}


def run_booksim(executable, network, load):
    """Return the accepted load and the mean latency to a packet's last flit, in ns."""
    settings = (
        BOOKSIM_SETTINGS | network.booksim_settings | {"vc_buf_size": network.buffer_flits, "injection_rate": load}
    )
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "config")
        config_path.write_text("".join(f"{key} = {value};\n" for key, value in settings.items()))
        output = subprocess.run([executable, config_path], capture_output=True, text=True).stdout
    if "Overall Traffic Statistics" not in output:
        raise SystemExit(f"BookSim failed:\n{output[-500:]}")
    return [
        float(re.findall(rf"{name} average\s*= (\S+)", output)[-1]) for name in ("Accepted flit rate", "Packet latency")
    ]


def run_merlinpy(network, load):
    """Like `run_booksim`. merlinpy reports the latency to the first flit, so the others' serialization is added."""
    buffer_size, packet_size = f"{network.buffer_flits * FLIT_BYTES}B", f"{PACKET_FLITS * FLIT_BYTES}B"
    router = m.hr_router(link_bw=BANDWIDTH, xbar_bw=BANDWIDTH, flit_size=f"{FLIT_BYTES}B", num_vns=1)
    router.addParams({"input_latency": "1ns", "output_latency": "1ns", "port_groups": network.port_groups})
    router.addParams({"input_buf_size": buffer_size, "output_buf_size": f"{2 * PACKET_FLITS * FLIT_BYTES}B"})
    topology = network.topology(router=router, **network.attributes)
    job = m.OfferedLoadJob(0, topology.getNumNodes(), pattern=m.UniformTarget(), arrivals="poisson", seed=1)
    job.addParams({"offered_load": load, "link_bw": BANDWIDTH, "message_size": packet_size})
    job.addParams({"warmup_time": f"{WARMUP_CYCLES}ns", "collect_time": f"{MEASURED_CYCLES}ns", "drain_time": "1us"})
    job.network_interface = m.LinkControl(link_bw=BANDWIDTH, input_buf_size=buffer_size, output_buf_size=buffer_size)
    system = m.System(topology=topology)
    system.allocateNodes(job, "linear")
    with contextlib.redirect_stdout(io.StringIO()):
        [load_point] = system.run().loads
    return load_point.accepted, load_point.latency_ns.mean + PACKET_FLITS - 1


def find_saturation_load(run_simulator):
    min_load, max_load = LATENCY_LOADS[-1], 0.94
    for _ in range(BISECTION_STEPS):
        load = (min_load + max_load) / 2
        if run_simulator(load)[0] >= SUSTAINED_FRACTION * load:
            min_load = load
        else:
            max_load = load
    return min_load


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("booksim", type=Path, help="the BookSim executable")
    executable = parser.parse_args().booksim.absolute()
    print("| Network | Simulator |", *(f"Latency at {load} |" for load in LATENCY_LOADS), "Saturation |")
    print("|---|---|--:|--:|--:|")
    for title, network in NETWORKS.items():
        simulators = {"BookSim": partial(run_booksim, executable, network), "merlinpy": partial(run_merlinpy, network)}
        for name, run_simulator in simulators.items():
            latencies = (f"{run_simulator(load)[1]:.1f} ns |" for load in LATENCY_LOADS)
            print(f"| {title} | {name} |", *latencies, f"{find_saturation_load(run_simulator):.2f} |", flush=True)


if __name__ == "__main__":
    main()
