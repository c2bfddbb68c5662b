"""Small runs that exercise the state shared between processes: `parallel_cases.py NAME SEED`."""

import random
import sys
from collections import Counter
from pathlib import Path
from typing import ClassVar

import networkx as nx
import sst
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy as m
from merlinpy.ember import EmberMPIJob

name, seed = sys.argv[1], int(sys.argv[2])
rng = random.Random(seed)


def make_network(endpoints=2, router=None, **attributes):
    graph = nx.connected_watts_strogatz_graph(rng.randint(6, 9), 4, 0.4, seed=seed)
    buffer_size = rng.choice(["128B", "512B"])
    latencies = {"link_latency": rng.choice(["30ns", "90ns"]), "host_link_latency": rng.choice(["1ns", "20ns"])}
    router = router or make_router(input_buf_size=buffer_size, output_buf_size=buffer_size)
    return make_topo(graph, endpoints, router=router, **latencies | attributes), graph


def make_nic(topo, **attributes):
    return configure_nic(m.SourceRoutingNIC(topo, **attributes))


def schedule_link_failures(topo, graph):
    restored_link, failed_link, slowed_link = rng.sample(sorted(graph.edges), 3)
    topo.fail_link(*restored_link, at="300ns")
    topo.fail_link(*failed_link, at="300ns")
    topo.restore_link(*restored_link, at="650ns")
    topo.set_link_bw(*slowed_link, "2GB/s", at="500ns")


def run_saturated():
    topo, _ = make_network(3, source_routing_algo=rng.choice(["UGAL", "UGAL_L", "valiant"]))
    topo.router.enableAllStatistics({"rate": "400ns"})
    sst.setStatisticLoadLevel(1)
    sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv"})
    make_system(topo, make_load(topo, offered_load=[0.2, 1.0], drain_time="200ns", arrivals="poisson")).build()


def run_jobs():
    """Build three jobs that end at different times. Each has tables and endpoints that some process lacks."""
    topo, graph = make_network()
    routing_table = {
        source: {target: [(1, nx.shortest_path(graph, source, target)[1:])] for target in graph if target != source}
        for source in graph
    }
    table_job = make_load(
        topo, size=3, network_interface=make_nic(topo, routing_table=routing_table), collect_time="200ns"
    )
    worst_case_job = make_load(topo, job_id=1, size=4, pattern=m.WorstCaseTarget(), warmup_time="450ns")
    test_job = m.TestJob(2, 3, num_messages=4, message_size="32B", network_interface=make_nic(topo))
    make_system(topo, table_job, worst_case_job, test_job).build()


def run_failures():
    topo, graph = make_network()
    schedule_link_failures(topo, graph)
    interface = make_nic(topo, use_reorderLinkControl=True)
    make_system(topo, make_load(topo, offered_load=0.6, network_interface=interface, collect_time="1.7us")).build()


class FlowController(m.Controller):
    """Spreads the heaviest flows over three paths each."""

    def on_interval(self, view):
        for src, dst, rate in view.get_top_flows(3):
            print(src, dst, rate)
            paths = view.find_shortest_paths(view.get_router(src), view.get_router(dst), 3)
            self.install(flow_paths={(src, dst): [(1, hops) for hops in paths] or None})


def run_controller():
    uses_destination_tags = seed % 2 == 1
    topo, graph = make_network(
        **{"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "adaptive"} if uses_destination_tags else {}
    )
    schedule_link_failures(topo, graph)
    interface = configure_nic(m.LinkControl()) if uses_destination_tags else make_nic(topo)
    job = make_load(topo, offered_load=0.7, pattern=m.ShiftTarget(shift=5), network_interface=interface)
    system = make_system(topo, job)
    system.addController(m.DijkstraController(interval="150ns", telemetry_delay="40ns", install_delay="30ns"))
    system.addController(FlowController(interval="200ns"))
    system.build()


class RandomController(m.Controller):
    """Fails links and installs paths at random. The controller runs only in the root process."""

    def setup(self):
        self.rng, self.samples = random.Random(seed), []

    def on_interval(self, view):
        self.samples.append((view.packets, float(view.queued.sum()), float(view.held.sum())))
        print(self.samples[-1])
        source, target = self.rng.choice(view.links.tolist())
        self.rng.choice([self.fail_link, self.restore_link])(source, target)
        source, target = self.rng.sample(view.hosts, 2)
        paths = [hops[1:] for hops in nx.all_simple_paths(view.graph, source, target, 3)]
        if paths:
            self.install(paths={(source, target): ((1, hops) for hops in paths)})


def run_user_controller():
    topo, _ = make_network()
    system, controller = make_system(topo, make_load(topo, offered_load=0.9)), RandomController(interval="100ns")
    system.addController(controller)
    results = system.run(trace_packets=[(endpoint, 20) for endpoint in range(12)])
    assert len(controller.instances[0].samples) >= 9 and results.packets.dropped


def run_collectives():
    topo, _ = make_network()
    job = m.CollectiveJob(
        0, topo.getNumNodes() - rng.choice([0, 7]), network_interface=make_nic(topo), reduce_bw="20GB/s"
    )
    job.addCollective("allreduce", "3kB", "ring")
    job.addCollective("alltoall", "1kB")
    job.addCollective("broadcast", "2kB", root=2)
    make_system(topo, job).build()


def run_messages():
    def run_rank(rank):
        rank.send((rank.rank + 5) % rank.ranks, 300, data={"from": rank.rank})
        rank.send((rank.rank + 1) % rank.ranks, 10, tag=9)  # no rank receives this message
        message = yield rank.recv(tag=0)
        rank.print(f"{rank.rank} has {message.data} at {rank.now}")
        yield rank.collective("allgather", 600)

    topo, _ = make_network(source_routing_algo="valiant")
    make_system(topo, m.MessageJob(0, topo.getNumNodes(), program=run_rank, network_interface=make_nic(topo))).build()


def run_ember():
    router = make_router(flit_size="64B", input_buf_size="4kB", output_buf_size="4kB")
    topo, _ = make_network(router=router, source_routing_algo="valiant", link_latency="300ns")
    m.PlatformDefinition.setCurrentPlatform("firefly-defaults")
    job = EmberMPIJob(0, topo.getNumNodes() // 2, 2, 2)
    job.network_interface = configure_nic(m.SourceRoutingNIC(topo), output_buf_size="4kB")
    job.enableMotifLog("motifs")
    for motif in (
        "Init",
        "Allreduce count=700",
        "Alltoall bytes=14000",
        "HotSpots stopIterations=2 maxMessageSize=900",
        "Fini",
    ):
        job.addMotif(motif)
    make_system(topo, job).build()


def run_trace():
    topo, graph = make_network()
    schedule_link_failures(topo, graph)
    trace_rows = [
        (rng.randrange(900), *rng.sample(range(12), 2), rng.randrange(400), rng.choice("abc")) for _ in range(60)
    ]
    Path("trace.csv").write_text(
        "time_ns,src,dst,size,flow\n" + "".join(f"{','.join(map(str, row))}\n" for row in trace_rows)
    )
    make_system(topo, m.TraceJob(0, 12, file="trace.csv", packet_size="64B", network_interface=make_nic(topo))).build()


class MarkingRouter(m.hr_router):
    STATISTICS: ClassVar = {**m.hr_router.STATISTICS, "marked": m.Statistic("packets", "Packets seen.")}

    def prepare(self):
        self.samples, self.marked = Counter(), self.statistic("marked")

    def packet_arrived(self, request, port):
        request.metadata.setdefault("via", []).append(self.name)
        self.samples[len(request.metadata["via"])] += 1
        self.marked.add(1)


def run_plugins():
    sys.path.append(str(Path(__file__).parent.parent / "components"))
    from merlinpy_components.demand_recorder import DemandRecorder
    from merlinpy_components.window import EndToEndWindow

    topo, _ = make_network(router=make_router(MarkingRouter))
    topo.router.enableStatistics(["marked"])
    interface, recorder = make_nic(topo), DemandRecorder(file="demand.csv")
    interface.addPlugin(EndToEndWindow())
    interface.addPlugin(recorder)
    results = make_system(topo, make_load(topo, network_interface=interface)).run()
    assert len(topo.router.instances) == results.network.routers
    print([sorted(router.samples.items()) for router in topo.router.instances], recorder.matrix().tolist())


class SingleVcRouting(m.topoAny):
    def route(self, request, port):
        if self.router_of(request.address) == self.router_id:
            return self.exit_port(request.address)
        return self.port_to((self.router_id + 1) % 6)


def run_deadlock():
    topo = make_topo(
        nx.cycle_graph(6), cls=SingleVcRouting, router=make_router(input_buf_size="32B", output_buf_size="32B")
    )
    duration = ["800ns", "1s"][seed % 2]
    job = make_load(topo, offered_load=1, pattern=m.ShiftTarget(shift=4), warmup_time="0s", collect_time=duration)
    make_system(topo, job).build()


def run_stall():
    def run_rank(rank):
        rank.send((rank.rank + 3) % rank.ranks, 100)
        yield [rank.recv(), rank.recv()] if rank.rank % 4 == 1 else rank.recv()

    topo, _ = make_network()
    make_system(topo, m.MessageJob(0, topo.getNumNodes(), program=run_rank, network_interface=make_nic(topo))).build()


def run_background():
    """Build unbounded background traffic and a collective that finishes (even `seed`) or stalls (odd `seed`)."""
    topo = make_topo(nx.cycle_graph(6))
    job = m.CollectiveJob(0, 4, network_interface=make_nic(topo))
    job.addCollective("allgather", "8kB", "ring")
    if seed % 2:
        topo.fail_link(0, 1, at="300ns")
    load_params = {"offered_load": 0.1, "message_size": "64B", "pattern": m.UniformTarget()}
    make_system(topo, job, m.BackgroundTrafficJob(1, 2, network_interface=make_nic(topo), **load_params)).build()


def run_no_delay():
    """Build two rings of zero-latency links, connected by two links with a latency of 200 ns."""
    graph = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    nx.set_edge_attributes(graph, "0ns", "latency")
    graph.add_edges_from([(0, 3), (1, 4)], latency="200ns")
    topo = make_topo(graph, host_link_latency="0ns", router=make_router(input_latency="0ns", output_latency="0ns"))
    make_system(topo, make_load(topo, offered_load=0.5)).build()


def run_zero_delay_hosts():
    """Build a network with zero-latency host links, and a job that ends early and unregisters as primary."""
    router = make_router(input_latency="0ns", output_latency="0ns", input_buf_size="32B", output_buf_size="32B")
    topo, _ = make_network(router=router, host_link_latency="0ns", link_latency="30ns")
    load_params = {"warmup_time": "0ns", "drain_time": "1ns", "offered_load": 1, "message_size": "8B"}
    short_job = make_load(topo, size=8, collect_time="20ns", **load_params)
    make_system(topo, short_job, make_load(topo, job_id=1, size=3, collect_time="400ns", **load_params)).build()
    sst.setStatisticLoadLevel(5)
    sst.enableAllStatisticsForAllComponents()


globals()[f"run_{name}"]()
