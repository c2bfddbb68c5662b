"""Links and routers that are down from the start, random failures, local repair and the port state of routings."""

from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, Probe, Scenario, list_arrivals

import merlinpy
from merlinpy import (
    ConfigError,
    Controller,
    DijkstraController,
    LinkControl,
    ShiftTarget,
    SourceRoutingNIC,
    graphs,
    routes,
    topoAny,
)

ROOT = Path(__file__).parents[2]
TORUS = ROOT / "graphs/torus-16.graphml"
SHORT_RUN = {"warmup_time": "300ns", "collect_time": "700ns"}
GRAPH_ROUTINGS = ("source", "valiant", "ugal", "ugal_g", "par", "nonadaptive", "ecmp", "adaptive", "dest_tag_ugal")
DRAGONFLY = {"hosts_per_router": 1, "routers_per_group": 3, "intergroup_links": 1, "num_groups": 5}
REGULAR_CASES = [
    ("topoTorus", {"shape": "4x3", "width": "2x1"}),
    ("topoMesh", {"shape": "4x4"}),
    ("topoPolarStar", {"d": 3, "hosts_per_router": 1, "algorithm": "UGAL"}),
    *(("topoFatTree", {"shape": "2,2:2,2:4", "routing_alg": name}) for name in ("deterministic", "adaptive")),
    *(
        ("topoHyperX", {"shape": "4x3", "algorithm": name})
        for name in ("DOR", "DOR-ND", "MIN-A", "valiant", "DOAL", "VDAL")
    ),
    *(
        ("topoDragonFly", DRAGONFLY | {"algorithm": name})
        for name in ("minimal", "valiant", "adaptive-local", "ugal", "min-a")
    ),
    *(
        ("topoPolarFly", {"q": 3, "hosts_per_router": 1, "algorithm": name})
        for name in ("MINIMAL", "VALIANT", "UGAL", "UGAL_PF")
    ),
]


def list_failed_links(results):
    return {frozenset((event.a, event.b)) for event in results.link_events}


def run_all_pairs(topo, nic):
    """Send one packet between every two endpoints, and return the results and the arrivals."""
    endpoints = range(topo.getNumNodes())
    job = Probe(len(endpoints), [Packet(src, dst) for src in endpoints for dst in endpoints], configure_nic(nic))
    results = make_system(topo, job).run()
    assert (results.packets.delivered, results.packets.dropped) == (len(endpoints) ** 2, 0)
    return results, list_arrivals(job)


@pytest.mark.parametrize("fabric", ["credits", "pfc"])
@pytest.mark.parametrize("routing", GRAPH_ROUTINGS)
def test_graph_routing_drops_nothing(routing, fabric):
    options = {"routing": routing, "fabric": fabric, "fail_links": 0.2, "fail_routers": 0.1, "seed": len(routing)}
    results = merlinpy.run(TORUS, load=0.3, **options, **SHORT_RUN)
    assert results.packets.delivered > 100 and results.packets.dropped == 0
    assert "6 of 32 links are down from the start (fail_links)." in results.notes


@pytest.mark.parametrize(("class_name", "attributes"), REGULAR_CASES)
@pytest.mark.parametrize("failures", [{"fail_links": 0.2}, {"fail_routers": 0.15}])
def test_regular_routing_drops_nothing_and_does_not_deadlock(class_name, attributes, failures):
    router = make_router(input_buf_size="32B", output_buf_size="32B")
    topo = getattr(merlinpy, class_name)(router=router, link_latency="10ns", **attributes, **failures)
    results, _ = run_all_pairs(topo, LinkControl())
    assert results.link_events


@pytest.mark.parametrize(("class_name", "attributes"), REGULAR_CASES[:2] + REGULAR_CASES[3:8])
def test_minimal_regular_routing_takes_shortest_surviving_paths(class_name, attributes):
    topo = getattr(merlinpy, class_name)(router=make_router(), link_latency="10ns", fail_links=0.2, **attributes)
    results, _ = run_all_pairs(topo, LinkControl())
    graph = nx.Graph(nx.relabel_nodes(topo.loaded_graph, topo.getRouterNameForId))
    graph.remove_edges_from(map(tuple, list_failed_links(results)))
    counts = dict(graph.nodes(data="endpoints"))
    distances = nx.all_pairs_shortest_path_length(graph)
    assert results.packets.hops == sum(counts[a] * counts[b] * row[b] for a, row in distances for b in row)


@given(st.integers(0, 2**32), st.sampled_from(["weighted", "UGAL", "UGAL_THRESHOLD", "valiant", "PAR"]))
def test_random_networks_drop_nothing(seed, algorithm):
    scenario = Scenario(seed, ["source"] if seed % 2 else [])
    topo = scenario.system.topology
    graph = nx.Graph((a, b) for a, b in topo.edges if a != b)
    topo.addParams({"source_routing_algo": algorithm, "fail_seed": seed})
    topo.fail_links = (len(graph.edges) - len(graph) + 1) / max(len(graph.edges), 1) if graph else 0  # leaves a tree
    assert scenario.system.run().packets.delivered == len(scenario.plan)


def test_local_global_local_table_keeps_its_surviving_paths():
    graph = graphs.dragonfly(3, 1, endpoints=1)
    table, topo = graphs.local_global_local(graph), make_topo(graph, None, fail_links=0.2)
    results, arrivals = run_all_pairs(topo, SourceRoutingNIC(topo, table))
    graph.remove_edges_from(tuple(map(int, link)) for link in list_failed_links(results))
    for arrival in arrivals:
        source, destination = divmod(arrival.index, len(graph))
        ((_, hops),) = table[source][destination]
        if nx.is_path(graph, [source, *hops]):
            assert arrival.path == hops
        else:
            assert len(arrival.path) == nx.shortest_path_length(graph, source, destination)


@pytest.mark.parametrize("method", ["shortest", "all-shortest"])
def test_forwarding_table_is_adapted(method):
    topo = make_topo(nx.petersen_graph(), dest_tag_routing_algo="ECMP", fail_links=0.3)
    topo.forwarding_table = dict(routes.next_hops(topo, method))
    run_all_pairs(topo, LinkControl())


def test_scripted_failure_at_time_zero_is_avoided_and_a_disconnected_router_drops():
    topo = make_topo(nx.cycle_graph(6))
    topo.fail_link(0, 1)
    topo.fail_link(1, 2)
    job = Probe(6, [Packet(0, 2), Packet(0, 1)], configure_nic(SourceRoutingNIC(topo)))
    results = make_system(topo, job).run()
    assert [arrival.path for arrival in list_arrivals(job)] == [[5, 4, 3, 2]]
    assert results.packets.dropped == 1 and results.cut_off[0].endpoints == [1]


def test_controller_can_restore_and_use_a_link_that_is_down_from_the_start():
    class RestoringController(Controller):
        def on_interval(self, view):
            self.restore_link(0, 1)
            self.install({(0, 1): [(1, [1])]})

    topo = make_topo()
    topo.fail_link(0, 1)
    job = Probe(4, [Packet(0, 1), Packet(0, 1, time=500_000)], configure_nic(SourceRoutingNIC(topo)))
    system = make_system(topo, job)
    system.addController(RestoringController(interval="300ns"))
    system.run()
    assert [arrival.path for arrival in list_arrivals(job)] == [[3, 2, 1], [1]]


def test_failures_are_seeded_nested_and_keep_the_graph_connected():
    def draw_links(fraction, seed):
        return list_failed_links(merlinpy.run(TORUS, fail_links=fraction, seed=seed, stop_at="1ns"))

    assert draw_links(0.25, 1) == draw_links(0.25, 1) != draw_links(0.25, 2)
    assert draw_links(0.25, 1) < draw_links(0.53, 1)
    graph = nx.read_graphml(TORUS)
    graph.remove_edges_from(map(tuple, draw_links(0.53, 1)))
    assert nx.is_tree(graph)


@pytest.mark.parametrize("seed", range(4))
def test_failures_leave_paths_between_hosts_that_do_not_forward(seed):
    graph = nx.cycle_graph(4)
    graph.add_edges_from((host, (host + offset) % 4) for host in range(4, 10) for offset in (0, 1))
    nx.set_node_attributes(graph, {node: {"forwards": node < 4, "endpoints": int(node > 3)} for node in graph})
    topo = make_topo(graph, None, fail_links=0.125, fail_routers=0.2, fail_seed=seed)
    run_all_pairs(topo, SourceRoutingNIC(topo))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_links": 0.6}, "19 of 32 links, which must disconnect the graph. At most 17 can fail"),
        ({"fail_links": 10}, "must lie between 0 and 1"),
        ({"fail_routers": 1}, "leaves no router"),
        ({"fail_at": "1us"}, "neither is set"),
    ],
)
def test_invalid_failure_options_are_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(TORUS, **options)


def test_job_on_a_failed_router_is_rejected():
    system = make_system(make_topo())
    system.topology.fail_router(2)
    with pytest.raises(ConfigError, match=r"node 2, whose router is down.*before allocateNodes"):
        system.run()


def test_short_names_override_an_experiment():
    overrides = {"fail_links": 0.1, "fail_at": "1us", "seed": 3}
    results = merlinpy.run(ROOT / "topologies/dragonfly-adversarial.yaml", overrides=overrides, stop_at="1100ns")
    assert [event.time_ps for event in results.link_events] == [10**6] * 9


@pytest.mark.parametrize("kind", ["weighted", "UGAL_L", "ECMP", "adaptive", "torus"])
@pytest.mark.parametrize("local_repair", [True, False])
def test_routers_repair_packets_until_the_controller_reacts(kind, local_repair):
    if kind == "torus":
        topo = merlinpy.topoTorus(router=make_router(), link_latency="10ns", shape="6")
    else:
        name = "dest_tag_routing_algo" if kind in ("ECMP", "adaptive") else "source_routing_algo"
        topo = make_topo(nx.cycle_graph(6), **{name: kind})
    topo.set_link_bw(0, 1, "2GB/s")  # builds a queue
    topo.fail_link(0, 1, at="300ns")
    system = make_system(topo, make_load(topo, pattern=ShiftTarget(shift=2)))
    system.addController(DijkstraController(interval="1ms", telemetry_delay="200ns", local_repair=local_repair))
    reasons = set(system.run().packets.dropped_by_reason) - {"on a link that failed"}
    assert reasons == (set() if local_repair else {"routed to a failed link", "queued for a link that failed"})


@pytest.mark.parametrize(("send_time", "is_stale"), [(90_000, False), (110_000, True)])
def test_repair_keeps_the_prefix_and_reports_stale_routes(send_time, is_stale):
    topo = make_topo(nx.cycle_graph(5))
    topo.fail_link(1, 2, at="1ns")
    job = Probe(5, [Packet(0, 2, time=send_time)], configure_nic(SourceRoutingNIC(topo)))
    system = make_system(topo, job)
    system.addController(Controller(interval="100ns"))
    results = system.run()
    assert results.packets.dropped == 0
    assert any("kept repairing" in note for note in results.notes) == is_stale
    assert [arrival.path for arrival in list_arrivals(job)] == [[1, 0, 4, 3, 2]]


@pytest.mark.parametrize("fabric", ["credits", "ethernet"])
def test_routing_plugin_sees_port_state(fabric):
    observations = []

    class ObservingTopology(topoAny):
        def route(self, request, port):
            if self.router_id == 0:
                observations.extend(
                    (self.is_port_up(i), self.get_port_bandwidth(i), self.queue_length(i, 1), self.free_space(i, 1) > 0)
                    for i in map(self.port_to, (1, 3))
                )
            return super().route(request, port)

    topo, nic = make_topo(cls=ObservingTopology), configure_nic(LinkControl())
    if fabric == "ethernet":
        topo.router, nic = merlinpy.EthernetSwitch(link_bw="8GB/s"), merlinpy.EthernetNIC(link_bw="8GB/s")
    topo.fail_link(0, 1, at="1ns")
    topo.set_link_bw(0, 3, "1GB/s")
    make_system(topo, Probe(4, [Packet(0, 3)], nic)).run()
    assert observations == [(False, 64e9, 2**30, False), (True, 8e9, 0, True)]


def test_markers_at_zero_are_inside_the_axes():
    from merlinpy.report.sweep import SweepReport

    rows = [
        {"case": name, "fail_links": fraction, "offered": 1, "accepted": accepted - fraction, "accepted_ci": 0.01}
        for name, accepted in (("a", 0.8), ("b", 0.7))
        for fraction in (0, 0.1)
    ]
    (axes,) = SweepReport(rows, ["case", "fail_links"]).figure("accepted").axes
    assert axes.get_xlabel() == "fail_links" and axes.get_xlim()[0] < 0
