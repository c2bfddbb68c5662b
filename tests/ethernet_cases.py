"""Small random Ethernet runs for several processes: `ethernet_cases.py NAME SEED`."""

import random
import sys
from pathlib import Path

import networkx as nx
import sst
from networks import make_system

import merlinpy as m

name, seed = sys.argv[1], int(sys.argv[2])
rng = random.Random(f"{name} {seed}")
BANDWIDTH = "8Gb/s"
FABRICS = [
    ({"capacity": 6}, m.Datagrams),
    ({"capacity": 6, "drop_policy": m.Red(ecn=True, weight=0.3)}, m.Tcp(ecn=True, min_rto="40us", max_timeouts=4)),
    ({"pfc": True, "shared_buffer": "300kB", "drop_policy": m.Ecn}, m.Dcqcn(mtu="1kB", timeout="100us")),
    ({"pfc": True, "capacity": 3, "xoff": "2kB", "xon": "1kB"}, m.DaysDcqcn),
    ({"shared_buffer": "20kB"}, m.Roce(mtu="1kB", recovery="selective", timeout="40us")),
    ({"drop_policy": m.Trimming}, m.Uet),
    ({"drop_policy": m.Trimming}, m.Uet(mode="receiver")),
]
switch_params, transport = FABRICS[seed % len(FABRICS)]


def make_network(routing=None, has_failures=False):
    graph = nx.connected_watts_strogatz_graph(rng.randint(5, 7), 4, 0.4, seed=seed)
    latencies = {"link_latency": rng.choice(["500ns", "2us"]), "host_link_latency": rng.choice(["0ns", "1us"])}
    topo = m.topoAny(router=m.EthernetSwitch(link_bw=BANDWIDTH, **switch_params), **latencies)
    topo.import_graph(graph, endpoints=3)
    nic = m.EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    routing = routing or rng.choice(["ECMP", "adaptive", "weighted", "UGAL_L"])
    if routing in ("ECMP", "adaptive"):
        topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", routing
    else:
        topo.source_routing_algo, nic = routing, m.SourceRoutingNIC(topo, network_interface=nic)
    if has_failures:
        restored_link, failed_link, slowed_link = rng.sample(sorted(graph.edges), 3)
        topo.fail_link(*restored_link, at="7us")
        topo.restore_link(*restored_link, at="21us")
        topo.fail_link(*failed_link, at="12us")
        topo.set_link_bw(*slowed_link, "2Gb/s", at="9us")
    return topo, nic


def run_flows(has_failures=False):
    topo, nic = make_network(rng.choice(["ECMP", "adaptive"]), has_failures)
    job = m.FlowJob(0, topo.getNumNodes(), network_interface=nic, flow_sizes=[(0, 0), (9000, 100)], duration="15us")
    for src in rng.sample(range(1, job.size), 6):  # an incast, whose packets arrive simultaneously
        job.addFlow(src, 0, size="20kB")
    job.run_for = "150us" if has_failures else None
    make_system(topo, job).build()
    sst.setStatisticLoadLevel(5)
    sst.enableAllStatisticsForAllComponents()


def run_flow_failures():
    run_flows(True)


def run_dependent_flows():
    """Run on unobserved ports, which end their transmissions without events."""
    switch = m.EthernetSwitch(link_bw=BANDWIDTH, **switch_params)
    latencies = {"link_latency": rng.choice(["400ns", "1us"]), "level_latency": [rng.choice(["1us", "7us"])]}
    topo = m.topoClos(shape="8,2:3", router=switch, **latencies)
    job = m.FlowJob(0, 22, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    for flow_id in range(40):
        after = rng.sample(range(flow_id), flow_id // 30 * (seed % 2))
        job.addFlow(rng.randrange(3, 22), rng.randrange(3), size=rng.choice(["100B", "4kB", "20kB"]), after=after)
    make_system(topo, job).build()


def run_controlled_flows():
    topo, nic = make_network("weighted", True)
    job = m.FlowJob(0, topo.getNumNodes(), network_interface=nic, flow_sizes=[(0, 0), (9000, 100)], duration="40us")
    job.run_for = "60us"
    system = make_system(topo, job)
    system.addController(m.DijkstraController(interval="10us"))
    system.build()


def run_load(has_controller=False):
    topo, nic = make_network("weighted" if has_controller else None, has_controller)
    job = m.OfferedLoadJob(0, topo.getNumNodes(), network_interface=nic, pattern=m.UniformTarget(), link_bw=BANDWIDTH)
    job.addParams({"offered_load": 0.7, "message_size": "500B", "warmup_time": "10us", "collect_time": "20us"})
    job.drain_time = "20us"
    system = make_system(topo, job)
    if has_controller:
        system.addController(m.DijkstraController(interval="10us"))
    system.build()


def run_controller():
    run_load(True)


def run_collectives():
    topo, nic = make_network()
    job = m.CollectiveJob(0, topo.getNumNodes(), network_interface=nic)
    job.addCollective("alltoall", "20kB")
    job.addCollective("allreduce", "4kB", "recursive_doubling")
    make_system(topo, job).build()


def make_simple_network(graph):
    switch = m.EthernetSwitch(link_bw=BANDWIDTH, **switch_params)
    topo = m.topoAny(router=switch, link_latency="300ns", host_link_latency="100ns")
    topo.import_graph(graph)
    return topo


def run_disconnection():
    """Run a trace whose connections abort, or whose datagrams are lost, when a failure divides the network."""
    topo = make_simple_network(nx.path_graph(4))
    topo.fail_link(1, 2, at="8us")
    Path("trace.csv").write_text("time,src,dst,size\n0us,0,3,20kB\n0us,2,1,20kB\n1us,3,0,2kB\n9us,3,2,5kB\n")
    nic = m.EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    make_system(topo, m.TraceJob(0, 4, network_interface=nic, file="trace.csv")).build()


def run_clos():
    switch = m.EthernetSwitch(link_bw=BANDWIDTH, **switch_params)
    topo = m.topoClos(shape="2,2:2,2:2", link_latency="1us", router=switch)
    job = m.FlowJob(0, 8, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    for src in range(1, 8):
        job.addFlow(src, 0, size="60kB")
    make_system(topo, job).build()


def run_deadlock():
    topo = make_simple_network(nx.cycle_graph(5))
    job = m.FlowJob(0, 5, network_interface=m.EthernetNIC(link_bw=BANDWIDTH))
    for src in range(5):
        job.addFlow(src, (src + 3) % 5, size="1MB", path=[(src + hop) % 5 for hop in range(4)])
    make_system(topo, job).build()


globals()[f"run_{name}"]()
