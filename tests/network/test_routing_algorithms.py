"""Destination-tag routing, valiant and UGAL_L, verified against the routers that packets traverse."""

from collections import Counter, defaultdict
from functools import partial
from itertools import pairwise

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

from merlinpy import (
    ConfigError,
    Controller,
    EndpointNIC,
    LinkControl,
    NICplugin,
    ShiftTarget,
    SourceRoutingNIC,
    hr_router,
)
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow, mix_hash, scale_hash
from merlinpy.network.routing.live_paths import LivePaths, PathReplacement
from merlinpy.network.routing.shortest import AllShortestPaths

DEST_TAG_ALGORITHMS = ["nonadaptive", "ECMP", "adaptive", "UGAL"]
ALGORITHMS = [*DEST_TAG_ALGORITHMS, "valiant", "UGAL_L"]


class PathRecordingRouter(hr_router):
    def __init__(self, deliveries, **attributes):
        super().__init__(**attributes)
        self.deliveries = deliveries

    def packet_forwarded(self, request, in_port, out_port):
        path = request.metadata.setdefault("routers", [])
        path.append(self.routing.router_id)
        if self.routing.get_endpoint_address(out_port) >= 0:
            self.deliveries.append((request.src, request.dest, tuple(path), self.now))


class EntropyPlugin(NICplugin):
    packet_count = 0

    def process_outgoing(self, request, vn):
        self.packet_count += 1
        request.entropy = self.packet_count
        return request


def run_algorithm(
    graph, algorithm, *, endpoints=1, nic=None, load=None, records_paths=True, xbar_bw="16GB/s", **attributes
):
    """Return the results, and (source, destination, routers, time) for each delivered packet."""
    deliveries = []
    router = make_router(partial(PathRecordingRouter, deliveries) if records_paths else hr_router, xbar_bw=xbar_bw)
    if algorithm in DEST_TAG_ALGORITHMS:
        attributes |= {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": algorithm}
    else:
        attributes |= {"source_routing_algo": algorithm}
    topo = make_topo(graph, endpoints, router=router, **attributes)
    nic = nic or (LinkControl() if algorithm in DEST_TAG_ALGORITHMS else SourceRoutingNIC(topo))
    results = make_system(topo, make_load(topo, network_interface=configure_nic(nic), **load or {})).run()
    return results, deliveries


def group_paths_by_flow(deliveries):
    paths_by_flow = defaultdict(set)
    for source, destination, routers, _ in deliveries:
        paths_by_flow[source, destination].add(routers)
    return paths_by_flow


def make_shift_params(distance, load):
    return {"pattern": ShiftTarget(shift=distance), "offered_load": load}


@given(st.integers(3, 9), st.integers(0, 999), st.sampled_from(ALGORITHMS))
def test_paths_use_existing_links_and_are_minimal_unless_counted_as_nonminimal(size, seed, algorithm):
    graph = nx.MultiGraph(nx.random_labeled_tree(size, seed=seed))
    graph.add_edges_from(nx.gnm_random_graph(size, size, seed=seed).edges)
    results, deliveries = run_algorithm(
        graph, algorithm, load={"offered_load": 0.5, "collect_time": "200ns"}, routing_seed=seed
    )
    distances = dict(nx.all_pairs_shortest_path_length(graph))
    assert deliveries
    for source, destination, routers, _ in deliveries:
        assert (routers[0], routers[-1]) == (source, destination)
        assert all(graph.has_edge(*link) for link in pairwise(routers))
    assert (
        sum(len(routers) - 1 > distances[src][dst] for src, dst, routers, _ in deliveries) <= results.packets.detoured
    )
    if algorithm in DEST_TAG_ALGORITHMS[:3]:
        assert results.packets.detoured == 0


@pytest.mark.parametrize("algorithm", ["nonadaptive", "ECMP"])
def test_a_flow_uses_a_single_path(algorithm):
    _, deliveries = run_algorithm(nx.hypercube_graph(3), algorithm)
    assert {len(paths) for paths in group_paths_by_flow(deliveries).values()} == {1}


def test_entropy_covers_all_shortest_paths_and_the_seed_changes_the_hash():
    hypercube_graph = nx.convert_node_labels_to_integers(nx.hypercube_graph(3))
    nic = EndpointNIC()
    nic.addPlugin(EntropyPlugin)
    _, deliveries = run_algorithm(hypercube_graph, "ECMP", nic=nic, load=make_shift_params(3, 0.3))
    for (source, destination), paths in group_paths_by_flow(deliveries).items():
        assert paths == set(map(tuple, nx.all_shortest_paths(hypercube_graph, source, destination)))
    first_run, repeated_run, reseeded_run = (
        group_paths_by_flow(run_algorithm(hypercube_graph, "ECMP", routing_seed=seed)[1]) for seed in (1, 1, 2)
    )
    assert first_run == repeated_run != reseeded_run


@pytest.mark.parametrize("routers", [(0, 1, 2), (4, 12, 20), (7, 1031, 65543)])
def test_the_hash_does_not_polarise(routers):
    flow_hashes = [hash_flow(0, source, source + 64, entropy) for source in range(64) for entropy in range(64)]
    bucket_counts = Counter(
        tuple(scale_hash(mix_hash(flow_hash, router), 2) for router in routers) for flow_hash in flow_hashes
    )
    assert len(bucket_counts) == 8
    assert all(abs(flow_count - 512) < 4 * 512**0.5 for flow_count in bucket_counts.values())


def test_adaptive_uses_both_ring_directions_where_one_path_saturates():
    ring_graph = nx.cycle_graph(4)
    nx.set_node_attributes(ring_graph, {0: 2, 1: 0, 2: 2, 3: 0}, "endpoints")
    accepted_loads = {
        algorithm: run_algorithm(ring_graph, algorithm, load=make_shift_params(2, 0.8), records_paths=False)[0]
        .loads[0]
        .accepted
        for algorithm in DEST_TAG_ALGORITHMS
    }
    assert accepted_loads["nonadaptive"] < 0.55
    assert accepted_loads["adaptive"] > 0.72


@pytest.mark.parametrize("algorithm", ["UGAL", "UGAL_L"])
@pytest.mark.parametrize("xbar_bw", ["8GB/s", "16GB/s"])  # the slower crossbar keeps the output queues empty
@pytest.mark.parametrize(("endpoints", "load"), [(2, 0.6), (4, 0.36)])
def test_ugal_routes_nonminimally_only_under_load(algorithm, xbar_bw, endpoints, load):
    graph = nx.complete_graph(6)
    options = {"records_paths": False, "xbar_bw": xbar_bw}
    high_load = make_shift_params(endpoints, load)
    high_load_results, _ = run_algorithm(graph, algorithm, endpoints=endpoints, load=high_load, **options)
    assert high_load_results.loads[0].accepted > 0.95 * load  # the minimal link's capacity is a load of 1 / endpoints
    assert 0.1 < high_load_results.packets.detoured_share < 0.8
    low_load_results, _ = run_algorithm(graph, algorithm, endpoints=2, load={"offered_load": 0.1}, **options)
    assert low_load_results.packets.detoured == 0


def test_valiant_samples_intermediate_routers_uniformly():
    results, deliveries = run_algorithm(
        nx.complete_graph(5), "valiant", load=make_shift_params(1, 0.4) | {"collect_time": "2us"}
    )
    intermediate_counts = Counter((routers[1] - routers[0]) % 5 for _, _, routers, _ in deliveries)
    assert {len(routers) for _, _, routers, _ in deliveries} == {3}
    assert intermediate_counts.keys() == {2, 3, 4}
    assert max(intermediate_counts.values()) < 1.2 * min(intermediate_counts.values())
    assert results.packets.detoured_share == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_default_vc_count_is_deadlock_free_at_diameter_17(algorithm):
    router = make_router(input_buf_size="32B", output_buf_size="32B")
    routing_params = {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": algorithm}
    topo = make_topo(nx.cycle_graph(34), router=router, **routing_params if algorithm in DEST_TAG_ALGORITHMS else {})
    topo.source_routing_algo = None if algorithm in DEST_TAG_ALGORITHMS else algorithm
    job = make_load(
        topo, network_interface=configure_nic(LinkControl()), **make_shift_params(17, 1.0), drain_time="100ns"
    )
    assert make_system(topo, job).run().packets.delivered > 34
    assert topo.instances[0].get_vc_counts() == [18 if algorithm in DEST_TAG_ALGORITHMS[:3] else 34]


def test_insufficient_vc_count_is_rejected():
    with pytest.raises(ConfigError, match="takes 4 channels"):
        run_algorithm(nx.cycle_graph(6), "ECMP", vcs_per_vn=3)


@pytest.mark.parametrize("vn", [0, 1])
def test_each_virtual_network_has_its_own_mode(vn):
    clockwise_table = {
        router_id: {destination: [(router_id + 1) % 5] for destination in range(5) if destination != router_id}
        for router_id in range(5)
    }
    deliveries = []
    router = make_router(partial(PathRecordingRouter, deliveries), num_vns=2)
    routing_params = {"routing_mode": ["source_routing", "dest_tag_routing"], "dest_tag_routing_algo": ["none", "ECMP"]}
    topo = make_topo(nx.cycle_graph(5), router=router, forwarding_table=clockwise_table, **routing_params)
    nic = configure_nic(SourceRoutingNIC(topo), vn_remap=[vn])
    make_system(topo, make_load(topo, network_interface=nic, **make_shift_params(4, 0.1))).run()
    assert {len(routers) - 1 for _, _, routers, _ in deliveries} == {4 if vn else 1}


def test_endpoint_entry_overrides_router_entry():
    ring_graph = nx.relabel_nodes(nx.cycle_graph(4), dict(enumerate("abcd")))
    nx.set_node_attributes(ring_graph, {"a": 2, "b": 0, "c": 2, "d": 0}, "endpoints")
    forwarding_table = {"a": {"c": ["b", "d"], ("endpoint", 3): "d"}, "c": {"a": ["d"]}}
    forwarding_table |= {"b": {"c": ["c"]}, "d": {"a": [0], "c": [2]}}
    _, deliveries = run_algorithm(
        ring_graph, "nonadaptive", forwarding_table=forwarding_table, load=make_shift_params(2, 0.1)
    )
    assert group_paths_by_flow(deliveries) == {
        (0, 2): {(0, 1, 2)},
        (1, 3): {(0, 3, 2)},
        (2, 0): {(2, 3, 0)},
        (3, 1): {(2, 3, 0)},
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({0: {2: [1]}, 1: {2: [0, 2]}}, "loop 0 -> 1 -> 0"),
        ({0: {2: [1]}}, "to 1, which has no next hop"),
        ({0: {2: [2]}}, r"forwarding_table\[0\]\[2\]: the graph has no link from router 0 to 2"),
        ({0: {"x": [1]}}, "'x', which is not a router id"),
        ({0: {("endpoint", 4): [1]}}, "no endpoint 4"),
        ({0: {1: [(1.0, [1])]}}, "contains paths"),
        ({0: {1: [1]}}, "the forwarding table has no path from"),
        (7, "must be a file"),
    ],
)
def test_invalid_forwarding_table_is_rejected(table, message):
    with pytest.raises(ConfigError, match=message):
        run_algorithm(nx.cycle_graph(4), "ECMP", forwarding_table=table)


def test_a_forwarding_table_requires_dest_tag_routing():
    with pytest.raises(ConfigError, match="needs routing_mode"):
        run_algorithm(nx.cycle_graph(4), "weighted", forwarding_table={})


class ReroutingController(Controller):
    """At 500 ns, reroutes traffic from router 0 to router 2 of a five-router ring onto the three-hop path."""

    def __init__(self, mode):
        super().__init__(interval="500ns")
        self.mode = mode

    def on_interval(self, view):
        if self.mode == "source_routing":
            self.install(paths={(0, 2): [(1, [4, 3, 2])]})
        else:
            self.install(next_hops={(0, 2): [4], (1, 2): [0], (4, 2): [3]})


@pytest.mark.parametrize("mode", ["source_routing", "dest_tag_routing"])
def test_in_flight_packets_keep_their_original_table(mode):
    deliveries = []
    router = make_router(partial(PathRecordingRouter, deliveries))
    topo = make_topo(nx.cycle_graph(5), router=router, routing_mode=mode)
    nic = configure_nic(SourceRoutingNIC(topo))
    for _ in range(2):  # the second run starts from the original table
        deliveries.clear()
        system = make_system(topo, make_load(topo, network_interface=nic, **make_shift_params(2, 0.2)))
        system.addController(ReroutingController(mode))
        system.run()
        assert group_paths_by_flow(deliveries)[0, 2] == {(0, 1, 2), (0, 4, 3, 2)}
        assert (
            500_000 < max(delivery_time for *_, routers, delivery_time in deliveries if routers == (0, 1, 2)) < 650_000
        )


def test_reading_one_pair_does_not_modify_the_replacement_of_another():
    ring_graph = RouterGraph(list("01234"), [[(r - 1) % 5, (r + 1) % 5] for r in range(5)], [[r] for r in range(5)])
    path_table = LivePaths(AllShortestPaths(ring_graph))
    replacement_paths = [(0.5, [1, 2]), (0.5, [4, 3, 2])]
    path_table.install_replacement(PathReplacement(path_table, 0, 2, replacement_paths))
    assert [path_table.list_paths(0, 2), path_table.list_paths(1, 4), path_table.list_paths(0, 2)] == [
        replacement_paths,
        [(1.0, [0, 4])],
        replacement_paths,
    ]
    path_table.restore_pair(0, 2)
    assert path_table.list_paths(0, 2) == [(1.0, [1, 2])]
