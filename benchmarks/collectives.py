"""Compares the cost model with simulation and prints the tables of docs/validation.md.

python benchmarks/collectives.py [--operations allreduce gather] [--sizes 1kB 1MB] [--networks ring torus] [--brief]
python benchmarks/collectives.py --ring | --speed
"""

import argparse
import io
import time
from contextlib import redirect_stdout

import networkx as nx

from merlinpy import (
    CollectiveJob,
    EthernetNIC,
    EthernetSwitch,
    MessageJob,
    SourceRoutingNIC,
    System,
    graphs,
    hr_router,
    topoAny,
)
from merlinpy.cost import CostModel

SIZES = ["1kB", "10kB", "100kB", "1MB", "10MB", "100MB"]
PACKET_SIZES = {"10MB": "4KiB", "100MB": "8KiB"}  # larger than the default packet size, to reduce the run time


def make_cluster(machine_count=4, ranks_per_machine=4):
    """Return a star graph in which each machine's ranks share one 100 Gb/s uplink to the switch."""
    graph = nx.star_graph(machine_count)
    nx.set_node_attributes(graph, {node: ranks_per_machine if node else 0 for node in graph}, "endpoints")
    return graph


def make_grid(rows, columns, periodic=False):
    return nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, columns, periodic))


def make_ethernet(transport, **switch_attributes):
    """Return an ECMP topology with 3 leaves of 4 endpoints and 2 spines, and its CostModel options."""
    switch = EthernetSwitch(link_bw="100Gb/s", **switch_attributes)
    topo = topoAny(router=switch, link_latency="500ns", host_link_latency="500ns")
    topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"})
    with redirect_stdout(io.StringIO()):
        topo.import_graph(graphs.leafspine(leaves=3, spines=2, endpoints=4))
    return topo, {"network_interface": EthernetNIC(link_bw="100Gb/s", transport=transport)}


NETWORKS = {
    "ring": lambda: (nx.cycle_graph(12), {}),
    "torus": lambda: (make_grid(4, 4, periodic=True), {}),
    "fat tree": lambda: (graphs.fattree(4), {}),
    "cluster": lambda: (make_cluster(), {"host_link_bw": "400Gb/s", "link_latency": "500ns"}),
    "random": lambda: (nx.random_regular_graph(4, 14, seed=3), {"endpoints": 2, "link_latency": "100ns"}),
    "dragonfly": lambda: (graphs.dragonfly(3, 1), {"endpoints": 3, "routing": "ecmp", "sigma": "200ns"}),
    "grid": lambda: (make_grid(4, 5), {"routing": "nonadaptive", "overlap": 0.5}),
    "valiant": lambda: (nx.petersen_graph(), {"endpoints": 2, "routing": "valiant"}),
    "adaptive": lambda: (graphs.fattree(4), {"routing": "adaptive"}),
    "pfc": lambda: make_ethernet("Datagrams", pfc=True),
    "dcqcn": lambda: make_ethernet("Dcqcn", pfc=True, shared_buffer="auto", drop_policy="Ecn"),
    "uet": lambda: make_ethernet("Uet", capacity=0, drop_policy="Trimming"),
    "tcp": lambda: make_ethernet("Tcp"),
    "ugal": lambda: (graphs.dragonfly(3, 1), {"endpoints": 2, "routing": "ugal"}),
}


def run_job(job, graph, endpoints, flit_size, buffer_size):
    buffer_parameters = {"input_buf_size": buffer_size, "output_buf_size": buffer_size}
    router = hr_router(link_bw="100Gb/s", xbar_bw="100Gb/s", flit_size=flit_size, num_vns=1, **buffer_parameters)
    router.addParams({"input_latency": "20ns", "output_latency": "20ns"})
    topo = topoAny(router=router, link_latency="20ns", host_link_latency="10ns")
    job.network_interface = SourceRoutingNIC(topo, link_bw="100Gb/s")
    with redirect_stdout(io.StringIO()):
        topo.import_graph(graph, endpoints)
        system = System(topology=topo)
        system.allocateNodes(job, "linear")
        return system.run()


def time_ring_allreduce():
    """Compare the time of a 12 MB all-reduce on a ring of 12 routers with the bound 2(p-1)/p x size / bandwidth."""
    job = CollectiveJob(0, 12)
    job.addCollective("allreduce", size="12MB", algorithm="ring")
    elapsed_seconds = run_job(job, nx.cycle_graph(12), 1, "8B", "4kB").collectives[0].time_s
    lower_bound = 2 * 11 / 12 * 12e6 / 12.5e9
    print(
        f"Ring all-reduce: {elapsed_seconds * 1e3:.4f} ms, "
        f"{elapsed_seconds / lower_bound - 1:.2%} above {lower_bound * 1e3:.2f} ms\n"
    )


def run_halo(rank):
    for step in range(100):
        peers = [(rank.rank + offset) % rank.ranks for offset in (-1, 1)]
        receive_operations = [rank.recv(peer, tag=step) for peer in peers]
        for peer in peers:
            rank.send(peer, "100B", tag=step)
        yield rank.compute("500ns", after=receive_operations)


def measure_speed():
    """Print the CPU time of complete runs on a dragonfly of 1,056 ranks."""

    def time_job(label, job):
        start_time = time.process_time()
        results = run_job(job, graphs.dragonfly(8, 4), 4, "32B", "16KiB")
        print(f"{label}: {time.process_time() - start_time:.2f} s for {results.packets.sent:,} packets")
        return results

    def time_allreduce(size, algorithm, **options):
        job = CollectiveJob(0, 1056)
        job.addCollective("allreduce", size, algorithm, **options)
        return time_job(f"{size} by {algorithm}", job).collectives[0]

    for size in ("1kB", "100kB"):
        selected_collective = time_allreduce(size, "auto")
        time_allreduce(size, selected_collective.algorithm, **selected_collective.options)
    time_allreduce("100kB", "ring")
    time_job("Python ranks", MessageJob(0, 1056, program=run_halo))


def compare_with_simulation(name, operation, sizes, gamma, is_brief):
    """Print one network's table. Return the model's relative errors and the regret of its selections."""
    graph, options = NETWORKS[name]()
    models = [CostModel(graph, gamma=gamma, packet_size=PACKET_SIZES.get(size), **options) for size in sizes]
    rankings = [model.rank(operation, size, simulate=100) for model, size in zip(models, sizes, strict=True)]
    relative_errors = {
        algorithm: [ranking[algorithm].time_s / ranking[algorithm].simulated_s - 1 for ranking in rankings]
        for algorithm in sorted(cost.algorithm for cost in rankings[0])
    }
    regrets = [ranking.best.simulated_s / min(cost.simulated_s for cost in ranking) - 1 for ranking in rankings]
    rows = [[name.capitalize(), *sizes], ["---"] + ["--:"] * len(sizes)]
    rows += [[f"`{algorithm}`", *(f"{error:+.1%}" for error in row)] for algorithm, row in relative_errors.items()]
    rows.append(["**Selection**", *(f"`{ranking.best.algorithm}`" for ranking in rankings)])
    rows.append(["Its simulated time, us", *(f"{ranking.best.simulated_s * 1e6:,.2f}" for ranking in rankings)])
    rows.append(["Above the best simulated", *(f"{regret:.1%}" for regret in regrets)])
    if not is_brief:
        print("".join(f"| {' | '.join(row)} |\n" for row in rows), flush=True)
    return [error for row in relative_errors.values() for error in row], regrets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", default=["allreduce"])
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--networks", nargs="+", default=list(NETWORKS)[:4], choices=NETWORKS)
    parser.add_argument("--gamma", default="100GB/s")
    parser.add_argument("--ring", action="store_true", help="only time the 12 MB ring all-reduce")
    parser.add_argument("--speed", action="store_true", help="only time jobs of 1,056 ranks")
    parser.add_argument("--brief", action="store_true", help="print no tables")
    args = parser.parse_args()
    if args.ring:
        return time_ring_allreduce()
    if args.speed:
        return measure_speed()
    comparisons = [
        compare_with_simulation(name, operation, args.sizes, args.gamma, args.brief)
        for name in args.networks
        for operation in args.operations
    ]
    errors = [abs(error) for row, _ in comparisons for error in row]
    accurate_count = sum(error <= 0.1 for error in errors)
    regrets = [regret for _, row in comparisons for regret in row]
    near_optimal_count = sum(regret <= 0.05 for regret in regrets)
    print(f"{accurate_count} of {len(errors)} estimates are within 10%, and the worst is {max(errors):.1%} off")
    print(f"{near_optimal_count} of {len(regrets)} selections are within 5% of the best; worst {max(regrets):.1%}")


if __name__ == "__main__":
    main()
