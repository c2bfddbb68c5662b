"""GPU clusters at the packet level and at the flow level."""

import itertools
from collections import Counter

import pytest

import merlinpy
from merlinpy import ConfigError, MessageJob, OfferedLoadJob, System, UniformTarget, graphs, topoCluster

FABRICS = ["credits", "pfc", "dcqcn", "uet"]
THREE_TIERS = {"servers": 6, "gpus_per_server": 2, "switch_radix": 4}


def run_transfers(topology, transfers):
    """Start each (src, dst, bytes) at once, in order. Return the arrival times in seconds, and the results."""
    arrival_times = {}

    def program(rank):
        for index, (src, dst, size) in enumerate(transfers):
            if src == rank.rank:
                rank.send(dst, size, data=index)
        for _ in range(sum(dst == rank.rank for _, dst, _ in transfers)):
            message = yield rank.recv()
            arrival_times[message.data] = rank.now / 1e12

    system = System(topology=topology)
    system.allocateNodes(MessageJob(0, topology.getNumNodes(), program=program), "linear")
    results = system.run()
    return [arrival_times[index] for index in range(len(transfers))], results


@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.parametrize("layout", ["rail", "tor"])
def test_ports_send_independently_and_match_the_flow_level(fabric, layout):
    topology = topoCluster(servers=2, gpus_per_server=2, fabric=fabric, layout=layout)
    transfers = [(0, 2, 500_000), (0, 1, 500_000)]
    times, results = run_transfers(topology, transfers)
    assert times[0] > 500_000 / 50e9 > 4 * times[1] > 4 * 500_000 / 450e9
    routes = topology.create_routes(range(4))
    for (src, dst, size), time in zip(transfers, times, strict=True):
        route = routes.get_route(src, dst)
        assert time == pytest.approx(route.latency + size / route.bandwidth, rel=0.02)
    assert results.network.endpoints == 4
    used_links = {(link.src, link.dst) for link in results.links if link.utilization > 0.05}
    assert used_links == {("gpu0", "scaleup0"), ("scaleup0", "gpu1"), ("gpu0", "leaf0"), ("leaf0", "gpu2")}


def test_a_blocked_nic_does_not_block_the_scale_up_port():
    topology = topoCluster(
        servers=3, gpus_per_server=2, buffer_size="16KiB", scale_up_latency="1ns", link_latency="1ns"
    )
    times, _ = run_transfers(topology, [(0, 2, 200_000), (4, 2, 200_000), (0, 1, 900_000)])
    assert times[2] == run_transfers(topology, [(0, 1, 900_000)])[0][0] < 5e-6 and min(times[:2]) > 7e-6


@pytest.mark.parametrize("oversubscription", [1, "2:1", 3])
def test_oversubscription_limits_a_leaf(oversubscription):
    topology = topoCluster(
        servers=2, gpus_per_server=4, layout="tor", gpus_per_leaf=4, oversubscription=oversubscription
    )
    expected_time = 200_000 / 50e9 * int(str(oversubscription)[0])
    route = topology.create_routes(range(8)).get_route(0, 4)
    assert 4 * 200_000 / route.hops[1].capacity == pytest.approx(expected_time)
    times, _ = run_transfers(topology, [(gpu, gpu + 4, 200_000) for gpu in range(4)])
    assert 1 <= max(times) / (expected_time + route.latency) < 1.12


@pytest.mark.parametrize("fabric", ["credits", "tcp"])
def test_closed_form_routes_equal_those_of_the_graph(fabric):
    nodes = range(12)
    closed_form = topoCluster(**THREE_TIERS, fabric=fabric).create_routes(nodes)
    from_graph = topoCluster(graph=graphs.cluster(**THREE_TIERS), fabric=fabric).create_routes(nodes)
    link_loads = Counter(), Counter()
    for src, dst in itertools.permutations(nodes, 2):
        first_route, second_route = closed_form.get_route(src, dst), from_graph.get_route(src, dst)
        assert first_route.latency == pytest.approx(second_route.latency)
        assert first_route.bandwidth == pytest.approx(second_route.bandwidth)
        assert (from_graph.get_locality_key(src) == from_graph.get_locality_key(dst)) == (src // 2 == dst // 2)
        link_loads[0].update(first_route.links[1:-1])
        link_loads[1].update(name for name in second_route.links if "spine" in name)
    assert fabric == "credits" or sorted(link_loads[0].values()) == sorted(link_loads[1].values())


@pytest.mark.parametrize(("fabric", "routing"), [("tcp", "source"), ("credits", "ecmp"), ("credits", "nonadaptive")])
def test_a_pinned_flow_takes_the_path_of_its_packets(fabric, routing):
    topology = topoCluster(graph=graphs.cluster(**THREE_TIERS), fabric=fabric, routing=routing)
    pairs = [(0, 11), (3, 8)]
    _, results = run_transfers(topology, [(*pair, 10_000) for pair in pairs])
    busiest_utilization = max(link.utilization for link in results.links)
    used_links = {f"{link.src} to {link.dst}" for link in results.links if link.utilization > busiest_utilization / 3}
    routes = topology.create_routes(range(12))
    assert used_links == {name for pair in pairs for name in routes.get_route(*pair).links[1:-1]}


def test_a_large_cluster_needs_no_graph():
    topology = topoCluster(servers=2048)
    routes = topology.create_routes(range(topology.getNumNodes()))
    assert [len(routes.get_route(0, dst).hops) for dst in (7, 8, 9, 16_383)] == [2, 2, 4, 4]
    assert "_graph_parts" not in vars(topology._get_cluster())


def test_other_jobs_use_the_nic_and_idle_gpus_are_allowed():
    job = OfferedLoadJob(0, 3, link_bw="400Gb/s", offered_load=0.2, message_size="4KiB", pattern=UniformTarget())
    system = System(topology=topoCluster(servers=2, gpus_per_server=2))
    system.allocateNodes(job, "linear")
    results = system.run()
    assert results.loads[0].accepted == pytest.approx(0.2, rel=0.1) and "one interface" in results.notes[0]


def test_a_cluster_runs_from_yaml(tmp_path):
    (tmp_path / "run.yaml").write_text(
        "topology: {type: topoCluster, servers: 2, gpus_per_server: 2}\n"
        "jobs: [{type: CollectiveJob, addCollective: [{operation: allreduce, size: 64kB}]}]\n"
    )
    default_time, slow_time = (
        merlinpy.run(tmp_path / "run.yaml", overrides={"topology.nic_bw": rate}).collectives[0].time_s
        for rate in ("400Gb/s", "10Gb/s")
    )
    assert slow_time > 32_000 * 8 / 10e9 > default_time


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "servers must be set"),
        ({"servers": 2, "oversubscription": 0.5}, "between 1 and"),
        ({"servers": 2, "link_bw": "1Gb/s"}, "link_bw needs a graph"),
        ({"graph": "any.graphml", "nic_bw": "1Gb/s"}, "nic_bw follows from the graph"),
        ({"servers": 2, "scale_up_bw": "1Gb/s"}, "must be higher than nic_bw"),
        ({"servers": 10**6}, "limit"),
        ({"servers": 2, "routing": "valiant"}, "only minimal routes"),
    ],
)
def test_bad_attributes_are_refused(attributes, message):
    with pytest.raises(ConfigError, match=message):
        topoCluster(**attributes).create_routes([0, 1])


def test_the_cost_model_sprays_ultra_ethernet():
    switch = merlinpy.EthernetSwitch(link_bw="100Gb/s", capacity=0, drop_policy="Trimming")
    topology = merlinpy.topoAny(router=switch, link_latency="100ns", host_link_latency="100ns")
    topology.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"})
    topology.import_graph(graphs.leafspine(leaves=2, spines=2))
    route = merlinpy.FlowModel(topology, merlinpy.EthernetNIC(link_bw="100Gb/s", transport="Uet")).route(0, 2)
    assert route.fractions == pytest.approx([1, 0.5, 0.5, 0.5, 0.5, 1], abs=0.15)
