"""Controller views, update validation, and the quality of DijkstraController and the optimum."""

import random
import tracemalloc
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_system, make_topo
from probes import Packet, Probe, list_arrivals

import merlinpy
from merlinpy import (
    ComponentError,
    ConfigError,
    Controller,
    DijkstraController,
    LinkControl,
    ShiftTarget,
    SourceRoutingNIC,
    UpdateError,
    declare,
    optimum,
    param,
)
from merlinpy.compiled import get_uncompiled_reason
from merlinpy.network.control.balancer import copy_to_vec
from merlinpy.network.control.shortest_path_trees import INFINITE_WEIGHT, IncrementalShortestPathTrees

REGULAR36 = Path(__file__).parents[2] / "graphs/regular36.graphml"
DEST_TAG = {"routing_mode": "dest_tag_routing"}
requires_compiled = pytest.mark.skipif(bool(get_uncompiled_reason()), reason="too slow uncompiled")


class ScriptedController(Controller):
    """Calls `action(self, view)` at the first interval, and records all views and link events."""

    def __init__(self, action=None, **attributes):
        super().__init__(**{"interval": "100ns"} | attributes)
        self.action, self.views, self.events = action, [], []

    def on_interval(self, view):
        self.views.append((self.now, view))
        if self.action and len(self.views) == 1:
            self.action(self, view)

    def on_link_event(self, event, view):
        self.events.append((self.now, event, view))


def make_install_action(**update):
    return lambda controller, view: controller.install(**update)


def run_probe(topo, packets, *controllers, nic=None):
    nic = nic or (LinkControl() if topo.routing_mode else SourceRoutingNIC(topo))
    job = Probe(topo.getNumNodes(), packets, configure_nic(nic))
    system = make_system(topo, job)
    for controller in controllers:
        system.addController(controller)
    return system.run(), list_arrivals(job)


def make_shift_system(topo, shift, load, warmup_time, controller, **attributes):
    job = make_load(topo, pattern=ShiftTarget(shift=shift), offered_load=load, warmup_time=warmup_time, **attributes)
    system = make_system(topo, job)
    system.addController(controller)
    return system


def test_view_contains_the_measurements():
    topo = make_topo(nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 3), (3, 0)]))
    controller = ScriptedController(interval="400ns", telemetry_delay="50ns")
    make_shift_system(topo, 1, 0.5, "300ns", controller).run()
    now, view = controller.instances[0].views[1]
    assert (now, view.start, view.time, view.packets) == (850_000, 400_000, 800_000, 4 * 50)
    assert view.demand == pytest.approx(np.roll(np.eye(4), 1, axis=1) * 32e9)
    utilizations = [view.utilization[view.link(*router_pair)] for router_pair in ((0, 1), (1, 2), (2, 1))]
    assert utilizations == pytest.approx([0.25, 0.5, 0], abs=0.01)
    assert view.bandwidth[view.link("0", "1")] == view.graph.edges[0, 1]["bandwidth"] == 128e9
    assert not view.held.any() and view.latency[0] == 20_000
    with pytest.raises(ValueError, match="read-only"):
        view.demand[0, 1] = 0
    with pytest.raises(nx.NetworkXError, match="Frozen"):
        view.graph.remove_edge(0, 1)


def test_view_shows_blocked_endpoints():
    topo = make_topo(nx.path_graph(2))
    topo.set_link_bw(0, 1, "1GB/s")
    controller = ScriptedController(interval="1us")
    make_shift_system(topo, 1, 1, "2us", controller).run()
    view = controller.instances[0].views[1][1]
    assert view.held[0, 1] == pytest.approx(1, abs=0.05) and view.held_demand[0, 1] == view.demand[0, 1]
    assert view.queued[0] > 0.9 * 512 * 8


def test_link_events_arrive_in_order_after_telemetry_delay():
    topo = make_topo()
    topo.fail_link(0, 1, at="210ns")
    topo.fail_link(1, 0, at="220ns")  # the link is already down
    restoring_controller = ScriptedController(
        lambda instance, view: instance.restore_link(0, 1, at="500ns"), telemetry_delay="130ns"
    )
    bandwidth_controller = ScriptedController(
        lambda instance, view: instance.set_link_bw(2, 3, "1GB/s"), install_delay="30ns"
    )
    run_probe(topo, [Packet(2, 3, time=900_000)], restoring_controller, bandwidth_controller)
    events = [
        (now, event.kind, event.time, view.graph.has_edge(0, 1))
        for now, event, view in restoring_controller.instances[0].events
    ]
    assert events == [
        (260_000, "bandwidth", 130_000, True),
        (340_000, "failed", 210_000, False),
        (630_000, "restored", 500_000, True),
    ]
    assert restoring_controller.instances[0].views[1][1].up.all()  # the second view is delivered at 330 ns
    assert [now for now, *_ in bandwidth_controller.instances[0].events] == [130_000, 210_000, 500_000]


@pytest.mark.parametrize("nic", [None, LinkControl])
def test_path_update_applies_after_install_delay_to_new_packets_only(nic):
    topo = make_topo(nx.cycle_graph(5), link_latency="200ns")
    packets = [Packet(0, 2, time=time_ns * 1000) for time_ns in (0, 120, 160, 900)]
    installing_controller = ScriptedController(
        make_install_action(paths={(0, "2"): [(1, [4, 3, 2])]}), install_delay="50ns"
    )
    restoring_controller = ScriptedController(make_install_action(paths={(0, 2): None}), interval="300ns")
    results, arrivals = run_probe(topo, packets, installing_controller, restoring_controller, nic=nic and nic())
    assert [arrival.path for arrival in arrivals] == [[1, 2], [1, 2], [4, 3, 2], [1, 2]]
    assert [(record.updates, record.path_changes) for record in results.controllers] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("nic", [None, LinkControl])
def test_path_weights_are_honored(nic):
    packets = [Packet(0, 1, time=200_000 + 1000 * time_ns) for time_ns in range(400)]
    controller = ScriptedController(make_install_action(paths={(0, 1): [(3, [1]), (1, [3, 2, 1])]}))
    _, arrivals = run_probe(make_topo(), packets, controller, nic=nic and nic())
    assert 75 < sum(len(arrival.path) == 3 for arrival in arrivals) < 125


def test_in_flight_packet_ignores_new_next_hops():
    topo = make_topo(nx.cycle_graph(5), link_latency="200ns", **DEST_TAG)
    controller = ScriptedController(make_install_action(next_hops={(1, 2): [0], (0, 2): 4, (4, 2): [3]}))
    results, _ = run_probe(topo, [Packet(0, 2), Packet(0, 2, time=200_000)], controller)
    assert (results.packets.delivered, results.packets.hops) == (2, 2 + 3)


VALID_PATHS = {(1, 0): [(1, [2, 3, 0])]}


@pytest.mark.parametrize(
    ("attributes", "update", "message"),
    [
        ({}, {"paths": VALID_PATHS | {(0, 2): [(1, [2])]}}, "link from 0 to 2, and the graph has none"),
        ({}, {"paths": VALID_PATHS | {(0, 2): [(1, [1])]}}, "must end at that router"),
        ({}, {"paths": VALID_PATHS | {(0, 2): [(1, [0, 1, 2])]}}, "must leave out its source"),
        ({}, {"paths": VALID_PATHS | {(0, 7): [(1, [1])]}}, "there is no router 7"),
        ({}, {"paths": VALID_PATHS | {(0, 0): [(1, [])]}}, "no path to itself"),
        ({}, {"paths": VALID_PATHS | {(0, 1): []}}, "has a weight above 0"),
        ({}, {"paths": VALID_PATHS | {(0, 1): [(0, [1])]}}, "has a weight above 0"),
        ({}, {"paths": VALID_PATHS | {(0, 1): [(float("nan"), [1])]}}, "has the weight nan"),
        ({}, {"paths": VALID_PATHS | {(0, 1): [1]}}, r"paths\[0\]\[1\] must be a list of"),
        ({}, {"paths": {0: {1: [(1, [1])]}}}, "must be a dict from"),
        ({}, {"paths": VALID_PATHS, "next_hops": {(0, 1): [1]}}, "dest_tag_routing"),
        ({"vcs_per_vn": 3}, {"paths": VALID_PATHS}, "takes 3 hops, and there are channels for 2. Raise vcs_per_vn"),
        ({"vcs_per_vn": 5, "source_routing_algo": "valiant"}, {"paths": VALID_PATHS}, "nonminimal routes take twice"),
        (DEST_TAG, {"paths": VALID_PATHS}, "Install next hops instead"),
        (DEST_TAG, {"next_hops": {(1, 0): [2], (2, 0): [3], (0, 2): [1], (1, 2): [0]}}, "loop 0 -> 1 -> 0"),
        (DEST_TAG, {"next_hops": {(1, 0): [3]}}, "no link from router 1 to 3"),
        (DEST_TAG, {"next_hops": {(2, 0): []}}, "cannot be left empty"),
        (DEST_TAG | {"vcs_per_vn": 3}, {"next_hops": {(1, 0): [2], (2, 0): [3]}}, "takes 3 hops"),
    ],
)
def test_invalid_update_leaves_the_tables_unchanged(attributes, update, message):
    def try_install(controller, view):
        with pytest.raises(UpdateError, match=message):
            controller.install(**update)
        installed_hops = view.next_hops(1, 0) if "routing_mode" in attributes else view.paths(1, 0)[0][1]
        assert installed_hops == [0]

    results, _ = run_probe(make_topo(**attributes), [Packet(1, 0, time=200_000)], ScriptedController(try_install))
    assert (results.controllers[0].refused, results.controllers[0].updates) == (1, 0)


def test_updates_of_two_controllers_cannot_form_a_loop():
    slow_controller = ScriptedController(make_install_action(next_hops={(2, 0): [1]}), install_delay="100ns")
    fast_controller = ScriptedController(make_install_action(next_hops={(1, 0): [2], (2, 0): [3]}), interval="150ns")
    with pytest.raises(ConfigError, match=r"at 200 ns.*after another controller's update.*loop"):
        run_probe(make_topo(**DEST_TAG), [Packet(1, 0, time=900_000)], slow_controller, fast_controller)


def test_update_is_validated_against_pending_updates():
    def install_twice(controller, view):
        controller.install(next_hops={(2, 0): [3]})
        controller.install(next_hops={(1, 0): [2]})

    results, _ = run_probe(
        make_topo(**DEST_TAG), [Packet(1, 0, time=900_000)], ScriptedController(install_twice, install_delay="1ns")
    )
    assert results.packets.hops == 3


def test_subclass_declares_parameters_and_its_errors_name_the_component():
    class AssertingController(Controller):
        @declare
        class Params(Controller.Params):
            limit: float = param(float, "The utilization at which the assertion fails.", 0.9)

        def on_interval(self, view):
            assert view.utilization.max() < self.params.limit

    system = make_system(make_topo())
    system.addController("AssertingController", interval="500ns", limit=0.01)
    with pytest.raises(ComponentError, match=r"control_plane:controllers at 500 ns: AssertionError"):
        system.run()
    with pytest.raises(ConfigError, match="takes a Controller"):
        system.addController(LinkControl())
    with pytest.raises(ConfigError, match="more than zero"):
        DijkstraController(interval="0us")


def test_replaced_paths_are_freed():
    class ReinstallingController(Controller):
        def setup(self):
            self.sizes = []

        def on_interval(self, view):
            self.install({(router, (router + 1) % 4): [(1, [(router + 1) % 4])] * 20 for router in range(4)})
            if view.time in (200_000, 1_000_000):
                self.sizes.append(tracemalloc.get_traced_memory()[0])

    controller = ReinstallingController(interval="5ns")
    system = make_shift_system(make_topo(), 1, 0.3, "400ns", controller)
    system.sample_interval = "1us"
    tracemalloc.start()
    try:
        system.run()
    finally:
        tracemalloc.stop()
    initial_bytes, final_bytes = controller.instances[0].sizes
    assert final_bytes - initial_bytes < 100_000  # without freeing, the 640 replacements would take over 600 kB


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 4]))
def test_incremental_trees_match_dijkstra(seed, density):
    rng = random.Random(seed)
    router_count = rng.randint(3, 60)
    graph = nx.cycle_graph(router_count)
    graph.add_edges_from(rng.sample(range(router_count), 2) for _ in range(density * router_count))
    router_graph = make_topo(graph)._get_routing_tables()[0]
    links = [(router, neighbour) for router, row in enumerate(router_graph.neighbours) for neighbour in row]
    trees, weights = IncrementalShortestPathTrees(router_graph), [1.0] * len(links)
    for _ in range(6):
        for link_index in rng.sample(range(len(links)), rng.choice([1, len(links)])):
            weights[link_index] = INFINITE_WEIGHT if rng.random() < 0.05 else 1 + rng.expovariate(1) ** 4
        source = rng.randrange(2)
        trees.update_tree(source, copy_to_vec(weights))
        weighted_graph = nx.empty_graph(router_count, nx.DiGraph)
        weighted_graph.add_weighted_edges_from(
            (*router_pair, weight)
            for router_pair, weight in zip(links, weights, strict=True)
            if weight < INFINITE_WEIGHT
        )
        expected_distances = nx.single_source_dijkstra_path_length(weighted_graph, source)
        for router in range(router_count):
            assert sum(weights[link_index] for link_index in trees.get_path_links(router)) == pytest.approx(
                expected_distances.get(router, 0)
            )


@pytest.mark.parametrize("attributes", [{}, {"source_routing_algo": "UGAL_L"}, DEST_TAG])
def test_dijkstra_reroutes_around_a_failure_and_reverts(attributes):
    topo = make_topo(nx.cycle_graph(24), **attributes)
    topo.fail_link(0, 1, at="100ns")
    topo.restore_link(0, 1, at="2us")
    packets = [Packet(0, 1, time=500_000), Packet(0, 1, time=3_000_000)]
    results, _ = run_probe(topo, packets, DijkstraController(interval="500ns", install_delay="100ns"))
    assert (results.packets.delivered, results.packets.hops) == (2, 23 + 1)


@pytest.mark.parametrize("attributes", [{}, DEST_TAG])
def test_dijkstra_reports_insufficient_channels(attributes):
    topo = make_topo(nx.cycle_graph(6), vcs_per_vn=4, **attributes)
    topo.fail_link(0, 1, at="1ns")
    results, _ = run_probe(topo, [Packet(0, 1, time=100_000)], DijkstraController())
    assert results.packets.dropped == 1 and "Raise vcs_per_vn" in " ".join(results.notes)


def test_dijkstra_skips_pairs_owned_by_other_controllers():
    static_controller = ScriptedController(make_install_action(paths={(0, 3): [(1, [1, 2, 3])]}))
    system = make_shift_system(make_topo(nx.cycle_graph(8)), 3, 0.4, "2us", DijkstraController(interval="300ns"))
    system.addController(static_controller)
    system.run()
    view = static_controller.instances[0].view
    assert view.paths(0, 3) == [(1, [1, 2, 3])] and any(
        len(view.paths(router, (router + 3) % 8)) == 2 for router in range(8)
    )


@requires_compiled
@pytest.mark.parametrize(("load", "minimum", "max_latency"), [(0.433, 0.43, 500), (1, 0.457, float("inf"))])
def test_dijkstra_approaches_the_bound_within_15_intervals(load, minimum, max_latency):
    time_options = {"warmup_time": "30us", "collect_time": "10us"}
    results = merlinpy.run(REGULAR36, controller="dijkstra", traffic="shift", shift=54, load=load, **time_options)
    assert results.loads[0].accepted > minimum and results.loads[0].latency_ns.mean < max_latency


@requires_compiled
def test_dijkstra_changes_no_paths_under_light_load():
    options = {"load": 0.3, "arrivals": "poisson", "warmup_time": "20us", "collect_time": "10us"}
    controlled_results = merlinpy.run(REGULAR36, controller="dijkstra", **options)
    assert controlled_results.loads == merlinpy.run(REGULAR36, **options).loads
    assert controlled_results.controllers[0].path_changes == 0


@requires_compiled
def test_dijkstra_adapts_to_traffic_pattern_change():
    class PatternChangeJob(merlinpy.OfferedLoadJob):
        def make_request(self, dest, due):
            return super().make_request(dest if due < 15 * 10**6 else (self.endpoint_id + 5) % 8, due)

    controller = DijkstraController(interval="1us")
    system = make_shift_system(
        make_topo(nx.cycle_graph(8)), 3, 0.44, "28us", controller, cls=PatternChangeJob, collect_time="2us"
    )
    series = system.run().series
    assert series[14].throughput > 0.42 and series[-1].throughput > 0.42  # shortest paths alone carry a load of 1/3
    assert controller.instances[0].view.paths(0, 3) == [(1, [1, 2, 3])]


def test_optimum_matches_known_bounds():
    assert optimum(make_topo(REGULAR36, None), "shift", shift=54).bound == pytest.approx(0.481, abs=0.0005)
    ring_solution = optimum(make_topo(nx.cycle_graph(8)), "shift", shift=3)
    assert ring_solution.bound == pytest.approx(8 / 15)  # 5/8 of the traffic takes 3 hops, and 3/8 takes 5 hops
    assert sorted(ring_solution.table[0][3]) == [
        (pytest.approx(3 / 8), [7, 6, 5, 4, 3]),
        (pytest.approx(5 / 8), [1, 2, 3]),
    ]
    assert optimum(make_topo(), "shift", shift=1).bound == 1  # limited by the endpoint links
    parallel_graph = nx.MultiGraph([(0, 1, {"link_bw": "2GB/s"}), (0, 1, {"link_bw": "2GB/s"})])
    assert optimum(make_topo(parallel_graph), [[0, 1], [0, 0]]).bound == pytest.approx(0.5)
    with pytest.raises(ConfigError, match="4 by 4"):
        optimum(make_topo(), [[1]])


@given(st.integers(0, 2**32))
@example(5189)  # the solver's presolve reports this hop minimization as infeasible
def test_optimum_paths_attain_throughput_bound(seed):
    rng = np.random.default_rng(seed)
    router_count = int(rng.integers(4, 10))
    graph = nx.connected_watts_strogatz_graph(router_count, 4, 0.5, seed=seed)
    demand = (
        rng.random((router_count, router_count))
        * (rng.random((router_count, router_count)) < 0.3)
        * (1 - np.eye(router_count))
    )
    demand[0, 1] = 1
    solution = optimum(make_topo(graph), demand)
    link_loads = np.zeros((router_count, router_count))
    for source, destination in np.argwhere(demand).tolist():
        assert sum(fraction for fraction, _ in solution.paths[source, destination]) == pytest.approx(1, abs=1e-4)
        for fraction, hops in solution.paths[source, destination]:
            assert hops[-1] == destination and nx.is_simple_path(graph, [source, *hops])
            for link in pairwise([source, *hops]):
                link_loads[link] += fraction * demand[source, destination]
    assert link_loads.max() * solution.bound == pytest.approx(1, abs=1e-4)
    assert solution.bound <= nx.edge_connectivity(graph, 0, 1) + 1e-6


@given(st.integers(0, 2**32))
def test_approximate_optimum_brackets_the_linear_program(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    graph = nx.connected_watts_strogatz_graph(10, 4, 0.5, seed=seed)
    nx.set_edge_attributes(graph, {edge: rng.choice(["1GB/s", "8GB/s"]) for edge in graph.edges}, "link_bw")
    demand = rng.random((10, 10)) * (rng.random((10, 10)) < 0.3)
    demand[0, 1] = 1
    topo = make_topo(graph, fail_links=0.1)
    monkeypatch.setattr("merlinpy.network.control.optimum._MAX_QUICK_VARIABLES", 0)
    solution, exact_bound = optimum(topo, demand), optimum(topo, demand, gap=0).bound
    assert solution.attained - 1e-6 <= exact_bound <= solution.bound + 1e-6 and solution.gap <= 0.01
    link_loads = np.zeros((10, 10))
    for (source, destination), paths in solution.paths.items():
        assert sum(fraction for fraction, _ in paths) == pytest.approx(1)
        for fraction, hops in paths:
            for link in pairwise([source, *hops]):
                slowdown = 8 if graph.edges[link]["link_bw"] == "1GB/s" else 1
                link_loads[link] += fraction * demand[source, destination] * slowdown
    assert link_loads.max() * solution.attained == pytest.approx(1)


def test_optimum_excludes_a_failed_router():
    topo = make_topo(nx.cycle_graph(5))
    topo.fail_router(4)
    assert optimum(topo, "shift", shift=2).bound == pytest.approx(0.5)  # two flows cross the middle of a line of four


def test_controller_installs_optimum_paths():
    controller = ScriptedController(lambda instance, view: instance.install(view.optimum().paths), interval="200ns")
    results = make_shift_system(make_topo(nx.cycle_graph(8)), 3, 0.45, "1us", controller).run()
    assert results.loads[0].accepted > 0.43
