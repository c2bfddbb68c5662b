"""Merlin's regular topologies: their shapes, their routing, and source routing on them."""

import itertools
from collections import defaultdict

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy
from merlinpy import (
    Component,
    ConfigError,
    EndpointNIC,
    Link,
    LinkControl,
    NICplugin,
    SourceRoutingNIC,
    TestJob,
    findComponentByName,
    hr_router,
    topoAny,
    topoDragonFly,
    topoFatTree,
    topoHyperX,
    topoMesh,
    topoPolarFly,
    topoPolarStar,
    topoSingle,
    topoTorus,
)
from merlinpy.api.script import session
from merlinpy.api.script.topo_regular import RegularTopology
from merlinpy.engine.params import declare, integer, param
from merlinpy.network.topologies.layouts.base import Layout
from merlinpy.network.topologies.layouts.dragonfly import DRAGONFLY_ALGORITHMS
from merlinpy.network.topologies.layouts.grid import HYPERX_ALGORITHMS
from merlinpy.network.topologies.layouts.polar import POLAR_ALGORITHMS
from merlinpy.network.topologies.params import RegularParams
from merlinpy.network.topologies.regular import MinimalRouting

DRAGONFLY = {"hosts_per_router": 1, "routers_per_group": 2, "num_groups": 4, "intergroup_links": 2}


def configure_topology(topo, **router):
    topo.addParams({"link_latency": "10ns", "router": make_router(**router)})
    return topo


def make_dragonfly(**attributes):
    return configure_topology(topoDragonFly(**DRAGONFLY | attributes))


def run_all_to_all(topo, nic=None, **attributes):
    nic = configure_nic(nic or LinkControl(), input_buf_size="64kB")
    job = TestJob(0, topo.getNumNodes(), network_interface=nic, **{"num_messages": 1} | attributes)
    return make_system(topo, job).run()


def trace_packets(topo, nic=None, **router):
    """Run an all-to-all, and return the routers, VCs and source routes of each packet by (source, destination)."""
    visits_by_flow = defaultdict(list)

    class TracingRouter(hr_router):
        def packet_forwarded(self, request, in_port, out_port):
            visits_by_flow[request.src, request.dest].append((self.now, self.params.id, request.vc, request.get_path()))

    run_all_to_all(configure_topology(topo, cls=TracingRouter, **router), nic)
    assert len(visits_by_flow) == topo.getNumNodes() ** 2
    return {pair: list(zip(*sorted(visits), strict=True))[1:] for pair, visits in visits_by_flow.items()}


def generate_small_integer(minimum=1, maximum=3):
    return st.integers(minimum, maximum)


@st.composite
def generate_grid(draw, cls, **attributes):
    dimension_sizes = draw(
        st.lists(generate_small_integer(1, 4), min_size=1, max_size=2)
        | st.lists(generate_small_integer(1, 2), min_size=3, max_size=3)
    )
    shape, width = (
        "x".join(map(str, dimension_sizes)),
        "x".join(str(draw(generate_small_integer(1, 2))) for _ in dimension_sizes),
    )
    return cls(
        shape=shape,
        width=width,
        local_ports=draw(generate_small_integer(1, 2)),
        **{name: draw(strategy) for name, strategy in attributes.items()},
    )


def generate_dragonfly(algorithms=DRAGONFLY_ALGORITHMS, max_parallel_count=2):
    return st.builds(
        topoDragonFly,
        hosts_per_router=generate_small_integer(1, 2),
        routers_per_group=generate_small_integer(),
        num_groups=generate_small_integer(1, 4),
        intergroup_links=generate_small_integer(),
        intragroup_links=generate_small_integer(1, max_parallel_count),
        global_routes=st.sampled_from(["absolute", "relative"]),
        algorithm=st.sampled_from(algorithms),
    )


levels = st.lists(st.builds("{},{}:".format, generate_small_integer(), generate_small_integer(1, 2)), max_size=2)
fat_trees = st.builds(
    topoFatTree,
    shape=st.builds(
        lambda lower_levels, top_level: "".join(lower_levels) + str(top_level), levels, generate_small_integer()
    ),
    routing_alg=st.sampled_from(["deterministic", "adaptive"]),
)
shortest_path_topologies = st.one_of(
    generate_grid(topoTorus),
    generate_grid(topoMesh),
    generate_grid(topoHyperX, algorithm=st.sampled_from(["DOR", "DOR-ND", "MIN-A"])),
    fat_trees,
    st.builds(topoSingle, num_ports=generate_small_integer(1, 5)),
    st.builds(topoPolarFly, generate_small_integer(2, 3), hosts_per_router=st.just(1)),
    st.builds(topoPolarStar, st.just(3)),
)
topologies = st.one_of(
    shortest_path_topologies,
    generate_dragonfly(max_parallel_count=1),
    generate_dragonfly(["minimal", "valiant", "min-a"]),
    generate_grid(topoHyperX, algorithm=st.sampled_from(HYPERX_ALGORITHMS)),
    st.builds(topoPolarFly, generate_small_integer(2, 3), algorithm=st.sampled_from(POLAR_ALGORITHMS)),
    st.builds(topoPolarStar, st.just(3), algorithm=st.sampled_from(POLAR_ALGORITHMS[:3])),
)


def get_edge_router(topo, address):
    return address // topo.loaded_graph.nodes[0]["endpoints"]


@given(topologies | generate_dragonfly())
def test_each_link_is_symmetric(topo):
    layout = topo._get_layout()
    peer_ends = {
        (router_id, port): (peer, peer_port)
        for router_id in range(layout.router_count)
        for port, peer, peer_port in layout.iterate_links(router_id)
    }
    assert all(
        peer_ends[peer] == local_end and local_end[1] < layout.get_radix(local_end[0])
        for local_end, peer in peer_ends.items()
    )
    assert sorted(layout.get_creation_order()) == list(range(layout.router_count))
    assert nx.is_connected(topo.loaded_graph)


@given(topologies, generate_small_integer(1, 2), st.booleans())
def test_all_packets_are_delivered_with_one_packet_buffers(topo, vns, is_source_routed):
    configure_topology(topo, num_vns=vns, input_buf_size="16B", output_buf_size="16B")
    nic = SourceRoutingNIC(topo) if is_source_routed else LinkControl()
    nic.vn_remap = [vns - 1]
    results = run_all_to_all(topo, nic, num_messages=2, message_size="16B")
    assert results.packets.delivered == results.packets.sent == 2 * topo.getNumNodes() ** 2


@given(shortest_path_topologies)
def test_minimal_routing_takes_shortest_paths(topo):
    distances = dict(nx.all_pairs_shortest_path_length(topo.loaded_graph))
    hosts_per_router = topo.loaded_graph.nodes[0]["endpoints"]
    for (source, destination), (routers, _, _) in trace_packets(topo).items():
        assert (routers[0], routers[-1]) == (source // hosts_per_router, destination // hosts_per_router)
        assert len(routers) - 1 == distances[routers[0]][routers[-1]]


@given(topologies)
def test_virtual_networks_use_disjoint_vcs(topo):
    traces = [trace_packets(topo, LinkControl(vn_remap=[vn]), num_vns=2) for vn in (0, 1)]
    used_vcs = [{vc for _, vcs, _ in trace.values() for vc in vcs} for trace in traces]
    assert max(used_vcs[0]) < min(used_vcs[1])


@given(topologies)
def test_source_routed_packets_follow_their_paths(topo):
    for routers, _, paths in trace_packets(topo, SourceRoutingNIC(topo)).values():
        assert list(routers[1:]) == paths[0]


@given(topologies)
def test_graph_export_round_trip_preserves_ids(tmp_path, topo):
    topo.export_graph(tmp_path / "net.graphml")
    imported_topo = topoAny()
    imported_topo.import_graph(tmp_path / "net.graphml")
    assert sorted(map(sorted, imported_topo.edges)) == sorted(map(sorted, topo.loaded_graph.edges()))
    assert imported_topo.EP_to_rtr == {address: get_edge_router(topo, address) for address in range(topo.getNumNodes())}
    assert list(nx.read_graphml(tmp_path / "net.graphml")) == list(
        map(topo.getRouterNameForId, range(topo.num_routers))
    )


@given(
    st.sampled_from(DRAGONFLY_ALGORITHMS),
    st.sets(st.sampled_from([(*pair, link) for pair in itertools.combinations(range(4), 2) for link in (0, 1)])),
)
def test_failed_links_are_unused_or_the_run_is_rejected(algorithm, failed):
    topo = make_dragonfly(
        algorithm=algorithm,
        config_failed_links=True,
        failed_links=[f"{high_group}:{low_group}:{link_index}" for low_group, high_group, link_index in failed],
    )
    group_graph = nx.complete_graph(4)
    group_graph.remove_edges_from(
        (low_group, high_group)
        for low_group, high_group, link_index in failed
        if (low_group, high_group, 1 - link_index) in failed
    )
    if not nx.is_connected(group_graph) or nx.diameter(group_graph) > (1 if algorithm in ("minimal", "min-a") else 2):
        with pytest.raises(ConfigError, match=r"cannot reach endpoint .* failed_links"):
            run_all_to_all(topo)
        return
    graph = topo.loaded_graph
    assert graph.number_of_edges() == 4 + 12 - len(failed)
    for routers, _, _ in trace_packets(topo).values():
        assert nx.is_path(graph, routers)


def test_failed_links_require_config_failed_links():
    assert any("config_failed_links" in note for note in run_all_to_all(make_dragonfly(failed_links=["0:1:0"])).notes)


def test_valiant_counts_nonminimal_packets():
    assert run_all_to_all(make_dragonfly(algorithm="minimal")).packets.detoured == 0
    assert run_all_to_all(make_dragonfly(algorithm="valiant")).packets.detoured == 8 * 6  # all inter-group packets


def test_mesh_results_are_equal_with_one_or_two_virtual_networks():
    def run_mesh(vn_count):
        topo = configure_topology(topoMesh(shape="4x3"), num_vns=vn_count)
        return make_system(topo, make_load(topo, network_interface=configure_nic(LinkControl()))).run()

    single_vn_results, dual_vn_results = run_mesh(1), run_mesh(2)
    assert single_vn_results.loads == dual_vn_results.loads
    assert not single_vn_results.loads[0].saturated
    assert "SST deadlocks" in " ".join(single_vn_results.notes)
    assert "SST deadlocks" not in " ".join(dual_vn_results.notes)


def test_a_table_can_specify_nonminimal_paths():
    topo = topoTorus(shape="12")
    clockwise_table = {
        source: {
            destination % 12: [(1, [router_id % 12 for router_id in range(source + 1, destination + 1)])]
            for destination in range(source + 1, source + 12)
        }
        for source in range(12)
    }
    assert trace_packets(topo, SourceRoutingNIC(topo, clockwise_table))[1, 0][0] == (*range(1, 12), 0)
    topo.source_route_vcs = 10
    with pytest.raises(ConfigError, match="source_route_vcs is 10, but a path can be 11 hops"):
        run_all_to_all(topo, SourceRoutingNIC(topo, clockwise_table))


def test_plugin_can_set_path_per_packet():
    class NonminimalPath(NICplugin):
        def process_outgoing(self, request, vn):
            if (request.src, request.dest) == (0, 1):
                request.set_path([3, 2, 1])
            return request

    nic = EndpointNIC()
    nic.addPlugin(NonminimalPath)
    with pytest.raises(ConfigError, match="source_route_vcs to at least 3"):
        run_all_to_all(configure_topology(topoTorus(shape="4")), nic)
    traces = trace_packets(topoTorus(shape="4", source_route_vcs=3), nic)
    assert (traces[0, 1][0], traces[1, 2][0]) == ((0, 3, 2, 1), (1, 2))


def test_a_delegating_subclass_does_not_change_results():
    class CountingDragonfly(topoDragonFly):
        def __init__(self, **attributes):
            super().__init__(**attributes)
            self.call_count = 0

        def route(self, request, port):
            self.call_count += 1
            return super().route(request, port)

    topo = configure_topology(CountingDragonfly(**DRAGONFLY, algorithm="ugal"))
    results, expected_results = run_all_to_all(topo), run_all_to_all(make_dragonfly(algorithm="ugal"))
    assert (results.links, results.simulated_time_ps) == (expected_results.links, expected_results.simulated_time_ps)
    assert sum(instance.call_count for instance in topo.instances) == results.packets.hops + results.packets.sent


def test_a_subclass_can_implement_route():
    class HighDimensionFirst(topoHyperX):
        def route(self, request, port):
            destination = self.router_of(request.address)
            if destination == self.router_id:
                return self.exit_port(request.address)
            (x, y), (_, destination_y) = self.location_of(self.router_id), self.location_of(destination)
            return self.ports_by_neighbour()[destination if y == destination_y else x + 3 * destination_y][0]

    assert trace_packets(HighDimensionFirst(shape="3x3"))[0, 8][0] == (0, 6, 8)
    assert trace_packets(topoHyperX(shape="3x3"))[0, 8][0] == (0, 2, 8)


def test_a_polar_subclass_prints_its_banner_once(capsys):
    class CustomPolarStar(topoPolarStar):
        def __init__(self):
            super().__init__(3)

        def inject(self, request, port):
            super().inject(request, port)

    assert run_all_to_all(configure_topology(CustomPolarStar())).packets.delivered == 14**2
    assert capsys.readouterr().out.count("Constructor") == 1


def run_manually_wired(kind, port_count, settings, links, host_port):
    """Run a network with one router per entry of `settings`, each with one endpoint, and return the results."""
    routers = []
    job = TestJob(0, len(settings), network_interface=configure_nic(LinkControl()), num_messages=1)
    for router_id, topology_params in enumerate(settings):
        routers.append(Component(f"r{router_id}", "merlin.hr_router"))
        routers[-1].addParams(make_router()._get_component_params() | {"id": router_id, "num_ports": port_count})
        routers[-1].setSubComponent("topology", kind).addParams(topology_params)
        Link(f"host{router_id}", "10ns").connect(job.build(router_id, {}), (routers[-1], f"port{host_port}"))
    for source, source_port, target, target_port in links:
        Link(f"{source}_{target}", "10ns").connect(
            (routers[source], f"port{source_port}"), (routers[target], f"port{target_port}")
        )
    return merlinpy.api.script.execution.execute_graph(session.get_current().graph, session.get_current(), None)


RING = [(0, 0, 1, 1), (1, 0, 2, 1), (2, 0, 0, 1)]


def test_manually_wired_torus_matches_generated_torus():
    results = run_manually_wired("merlin.torus", 3, [{"shape": "3", "width": "", "local_ports": "1"}] * 3, RING, 2)
    with session.enter_session(session.Session()):
        expected_results = run_all_to_all(configure_topology(topoTorus(shape="3")))
    assert (results.packets, results.simulated_time_ps) == (
        expected_results.packets,
        expected_results.simulated_time_ps,
    )


def test_a_manually_wired_dragonfly_uses_the_link_map_of_router_0():
    shape_params = {"hosts_per_router": 1, "routers_per_group": 1, "num_groups": 3, "intergroup_links": 1}
    shape_params |= {"intergroup_per_router": 2}
    links = [(0, 2, 1, 2), (0, 1, 2, 2), (1, 1, 2, 1)]
    results = run_manually_wired(
        "merlin.dragonfly", 3, [shape_params | {"global_link_map": "[1, 0]"}, shape_params, shape_params], links, 0
    )
    assert (results.packets.delivered, results.packets.hops) == (9, 6)


@pytest.mark.parametrize(
    ("kind", "settings", "links", "message"),
    [
        ("merlin.torus", {"shape": "2"}, RING, "id is 2. This shape has ids 0 to 1"),
        ("merlin.torus", {"shape": "3", "width": "2"}, RING, "num_ports is 3, and this shape needs 5"),
        ("merlin.hyperx", {"shape": "3", "algorithm": "DOAL"}, [(0, 0, 1, 0)], "port1 has no link.*router 2"),
        ("merlin.polarfly", {"q": 2, "total_routers": 3}, [], "total_routers is 3, and for this shape it must be 7"),
    ],
)
def test_wiring_inconsistent_with_shape_is_rejected(kind, settings, links, message):
    with pytest.raises(ConfigError, match=message):
        run_manually_wired(kind, 3, [settings] * 3, links, 2)


def test_component_names_and_creation_order():
    topo = configure_topology(topoFatTree(shape="1,2:2", network_name="net"))
    make_system(topo, TestJob(0, 2, network_interface=configure_nic(LinkControl()))).build()
    expected_names = ["testNic_0", "rtr_l0_g0_r0", "testNic_1", "rtr_l0_g1_r0", "rtr_l1_g0_r0", "rtr_l1_g0_r1"]
    assert list(session.get_current().graph.components) == [f"net.{name}" for name in expected_names]
    assert topoTorus(shape="3x2").getRouterNameForId(5) == "rtr_2x1"
    assert topoPolarFly(2).getRouterNameForId(5) == "rtr5"


def test_helper_methods_of_the_dragonfly():
    topo = configure_topology(topoDragonFly())
    topo.setShape(2, 3, 1, 4)
    topo.setRoutingModeRelative()
    assert (topo.getName(), topo.getNumNodes(), topo.global_route_mode) == ("Dragonfly", 24, "relative")
    make_system(topo, TestJob(0, 2, network_interface=configure_nic(LinkControl()))).build()
    assert topo.findRouterByLocation(1, 2) is topo.findRouterById(5) is findComponentByName("rtr_G1R2") is not None


@pytest.mark.parametrize(
    ("arguments", "routers", "degree"),
    [((8,), 168, 8), ((7, "paley"), 105, 7), ((-1, "iq", 2, 7), 112, 10), ((-1, "paley", 2, 9), 63, 7)],
)
def test_polarstar_has_diameter_3(arguments, routers, degree):
    topo = topoPolarStar(*arguments)
    assert (topo.total_routers, topo.network_radix, topo.validate()) == (routers, degree, 1)
    assert nx.diameter(topo.loaded_graph) == 3


def test_polar_sizes_and_saved_adjacency(tmp_path):
    assert (topoPolarFly(N=50).q, topoPolarStar(N=200).d) == (7, 8)
    topo = configure_topology(topoPolarFly(2, data_path=tmp_path / "new", adaptive_threshold=3))
    assert "adaptive_threshold has no effect on PolarFly, as in SST." in run_all_to_all(topo).notes
    adjacency_lines = (tmp_path / "new" / "PolarFly.q_2.txt").read_text().splitlines()
    assert adjacency_lines[0] == "7 9"
    assert [[int(token) for token in line.split()] for line in adjacency_lines[1:]] == topo.make()


@pytest.mark.parametrize(
    ("make_topology", "message"),
    [
        (lambda: topoTorus(shape="4x"), "such as '4x4x2'"),
        (lambda: topoMesh(shape="4x0"), "positive integer"),
        (lambda: topoMesh(shape="4x4", width="1"), "such as '1x1'"),
        (lambda: topoTorus(shape="1000x1000x1000"), "more routers than the limit"),
        (lambda: topoHyperX(shape="60000"), "more ports in total than the limit"),
        (lambda: topoTorus(), "shape must be set"),
        (lambda: topoSingle(), "num_ports must be set"),
        (lambda: topoFatTree(shape="4,4:4,4"), "just 'down' for the top"),
        (lambda: topoFatTree(shape="4:4"), "such as '4,4:4,4:8'"),
        (lambda: topoFatTree(routing_alg="random"), "Choose from: deterministic, adaptive"),
        (lambda: topoHyperX(algorithm=["DOR", "dor"]), "Choose from: DOR, DOR-ND, MIN-A, valiant, DOAL, VDAL"),
        (lambda: make_dragonfly(algorithm="UGAL"), "Choose from: minimal, valiant, adaptive-local, ugal, min-a"),
        (lambda: make_dragonfly(algorithm=["ugal", "ugal"]), "one for each of 1 VNs"),
        (lambda: make_dragonfly(global_routes="both"), "Choose from: absolute, relative"),
        (lambda: make_dragonfly(intergroup_links=0), "1 or more"),
        (lambda: make_dragonfly(global_link_map=[0, 1, 2, 3, 4, 4]), "each number from 0 to 5 once"),
        (lambda: make_dragonfly(failed_links=["1:1:0"]), "such as '2:3:0'"),
        (lambda: make_dragonfly(failed_links=["1:4:0"], config_failed_links=True), "Groups range from 0 to 3"),
        (lambda: topoPolarFly(6), "Choose from: 2, 3, 4, 5, 7"),
        (lambda: topoPolarFly(), "either q"),
        (lambda: topoPolarStar(2), "between 3 and"),
        (lambda: topoPolarStar(3, "paley"), "no PolarStar of degree 3"),
        (lambda: topoPolarStar(8, algorithm="UGAL_PF"), r"Choose from: MINIMAL, VALIANT, UGAL\."),
        (lambda: topoPolarStar(8, pfq=4), "all of sn"),
        (lambda: topoPolarStar(sn="iq", pfq=4, snq=2), "no iq supernode"),
        (lambda: topoPolarStar(9, "iq", 4, 3), "it must be 8"),
    ],
)
def test_invalid_parameter_error_lists_valid_values(make_topology, message):
    with pytest.raises(ConfigError, match=message):
        run_all_to_all(configure_topology(make_topology()))


@pytest.mark.parametrize(
    "make_topology",
    [
        lambda: topoFatTree(shape="4"),
        lambda: topoHyperX(shape="1", algorithm="valiant", local_ports=2),
        lambda: make_dragonfly(num_groups=2, algorithm="ugal"),
        lambda: make_dragonfly(routers_per_group=1, algorithm="valiant"),
        lambda: make_dragonfly(global_routes="relative"),
        lambda: topoPolarFly(2),
        lambda: topoPolarStar(5, "paley", algorithm="UGAL"),
    ],
)
def test_shapes_unsupported_by_sst_deliver_all_packets(make_topology):
    topo = configure_topology(make_topology(), num_vns=2)
    assert run_all_to_all(topo).packets.delivered == topo.getNumNodes() ** 2


POLAR_NAMES = """global_link_map bundleEndpoints data_path topo hosts_per_router network_radix total_radix total_routers
total_endnodes edge name algorithm adaptive_threshold global_routes config_failed_links failed_links"""
GRID_NAMES = "bundleEndpoints shape width local_ports"


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: topoPolarFly(2), f"{POLAR_NAMES} q GF vec_len"),
        (lambda: topoPolarStar(3), f"{POLAR_NAMES} phi d sn_type pfq snq pfV snV"),
        (lambda: topoMesh(shape="2"), GRID_NAMES),
        (lambda: topoTorus(shape="3"), GRID_NAMES),
        (lambda: topoHyperX(shape="2"), f"{GRID_NAMES} algorithm"),
        (lambda: topoFatTree(shape="2"), "bundleEndpoints shape routing_alg adaptive_threshold"),
        (lambda: topoSingle(num_ports=2), "bundleEndpoints num_ports"),
        (
            make_dragonfly,
            """global_link_map hosts_per_router routers_per_group intergroup_links intragroup_links num_groups algorithm
            adaptive_threshold global_routes config_failed_links failed_links""",
        ),
        (
            make_topo,
            """topo_name simple_routing_entry_string loaded_graph edges connectivity_map num_R2R_ports_map
            tot_num_endpoints rtr_to_EPs EP_to_rtr simple_routing_table num_routers routing_mode verbose_level
            source_routing_algo vn_ugal_num_valiant vcs_per_vn""",
        ),
    ],
)
def test_every_attribute_that_sst_declares_can_be_read_and_assigned(make, names):
    topo = configure_topology(make())
    for name in [*names.split(), "network_name", "endPointLinks", "built", "link_latency", "host_link_latency"]:
        setattr(topo, name, getattr(topo, name))
    assert run_all_to_all(topo).packets.delivered == topo.getNumNodes() ** 2


def test_derived_attributes_must_match_the_shape():
    topo = configure_topology(topoPolarFly(q=3))
    topo.total_radix, topo.total_routers, topo.total_endnodes, topo.name = 5, 13, 13, "mine"
    topo.hosts_per_router = 1
    assert (run_all_to_all(topo).network.routers, topo.getName()) == (13, "mine")
    topo.total_routers = 14
    with pytest.raises(ConfigError, match=r"total_routers .* must be 13"):
        run_all_to_all(topo)


def test_a_modified_simple_routing_table_routes_packets_without_a_path():
    topo = make_topo(nx.cycle_graph(4))
    topo.simple_routing_table[0][1] = [(1.0, [3, 2, 1])]
    assert trace_packets(topo)[0, 1][0] == (0, 3, 2, 1)


def test_a_dest_tag_algorithm_selects_its_routing_mode():
    topo = make_topo(nx.cycle_graph(4), dest_tag_routing_algo="ECMP")
    assert all(paths[0] == [] for _, _, paths in trace_packets(topo).values())


def test_a_new_topology_needs_only_a_layout_and_its_parameters():
    class RingLayout(Layout):
        def __init__(self, size):
            super().__init__(size, 3, 1)

        def iterate_links(self, router):
            return iter([(1, (router + 1) % self.router_count, 2), (2, (router - 1) % self.router_count, 1)])

    class RingRouting(MinimalRouting):
        @declare
        class Params(RegularParams):
            size: int = param(integer(3), "Number of routers.")

            def get_layout(self):
                return RingLayout.get_instance(self.size)

    class topoRing(RegularTopology, RingRouting):
        pass

    traces = trace_packets(topoRing(size=7), input_buf_size="16B", output_buf_size="16B")
    assert (traces[0, 3][0], traces[0, 4][0]) == ((0, 1, 2, 3), (0, 6, 5, 4))
