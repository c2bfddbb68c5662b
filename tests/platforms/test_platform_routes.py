"""Routes in every kind of zone and cluster. The literal link lists are those that SimGrid 3.32 gives."""

import itertools
import math

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from platforms import MACHINE, load_xml, make_cluster, make_hosts, make_link, make_route, make_zone

from merlinpy import ConfigError, load_platform
from merlinpy.platforms.graph import platform_graph
from merlinpy.platforms.netpoints import NoRouteError


def get_link_names(platform, src, dst):
    return " ".join(platform.route(src, dst).links)


def test_full_zone_has_only_declared_routes(tmp_path):
    link_elements = make_link("s", "2GBps", "3ms", "SPLITDUPLEX"), make_link("x"), make_link("y")
    routes = make_route("a", "b", "s:UP x"), make_route("b", "c", "y", symmetrical="no"), make_route("c", "c", "x")
    platform = load_xml(tmp_path, make_zone("full", make_hosts("abc"), *link_elements, *routes))
    forward_route = platform.route("a", "b")
    assert (forward_route.links, forward_route.latency, forward_route.bandwidth) == (["s_UP", "x"], 0.004, 1e9)
    assert [get_link_names(platform, *pair) for pair in ("ba", "bc", "cc", "aa")] == [
        "x s_DOWN",
        "y",
        "x",
        "__loopback__",
    ]
    for pair in ("cb", "ac"):
        with pytest.raises(NoRouteError, match=f"no route from '{pair[0]}' to '{pair[1]}'.*'z'"):
            platform.route(*pair)
    with pytest.raises(ConfigError, match="no host 'z'"):
        platform.route("a", "z")


@st.composite
def draw_directed_graph(draw):
    node_count = draw(st.integers(2, 8))
    pair_strategy = st.sampled_from(list(itertools.permutations(range(node_count), 2)))
    return node_count, draw(
        st.dictionaries(pair_strategy, st.sampled_from([1, 1, 1, 2]), min_size=node_count, max_size=3 * node_count)
    )


def load_shortest_path_zone(directory, routing, size, costs):
    link_elements = [make_link(f"{src}-{dst}") for src, dst in costs]
    routes = [make_route(src, dst, f"{src}-{dst} " * cost, symmetrical="NO") for (src, dst), cost in costs.items()]
    return load_xml(directory, make_zone(routing, make_hosts(range(size)), *link_elements, *routes))


@given(graph=draw_directed_graph().filter(lambda graph: graph[0] > 2))
def test_floyd_breaks_ties_as_floyd_warshall_does(tmp_path, graph):
    node_count, costs = graph
    expected_paths = {pair: [f"{pair[0]}-{pair[1]}"] * cost for pair, cost in costs.items()}
    for intermediate_node, src, dst in itertools.product(range(node_count), repeat=3):
        if (src, intermediate_node) in expected_paths and (intermediate_node, dst) in expected_paths:
            indirect_path = expected_paths[src, intermediate_node] + expected_paths[intermediate_node, dst]
            expected_paths[src, dst] = min(expected_paths.get((src, dst), indirect_path), indirect_path, key=len)
    floyd_platform, dijkstra_platform = (
        load_shortest_path_zone(tmp_path, routing, node_count, costs) for routing in ("Floyd", "DijkstraCache")
    )
    for src, dst in itertools.permutations(range(node_count), 2):
        if (src, dst) in expected_paths:
            assert floyd_platform.route(str(src), str(dst)).links == expected_paths[src, dst]
            assert len(dijkstra_platform.route(str(src), str(dst)).links) == len(expected_paths[src, dst])
        else:
            for platform in (floyd_platform, dijkstra_platform):
                with pytest.raises(NoRouteError):
                    platform.route(str(src), str(dst))


def test_dijkstra_breaks_ties_by_the_order_of_routes_and_floyd_by_that_of_hosts(tmp_path):
    zone_elements = make_hosts("abcd"), *map(make_link, "1234"), *map(make_route, "acab", "cdbd", "1234", strict=True)
    assert get_link_names(load_xml(tmp_path, make_zone("Dijkstra", *zone_elements)), "a", "d") == "1 2"
    assert get_link_names(load_xml(tmp_path, make_zone("Floyd", *zone_elements)), "a", "d") == "3 4"


def test_routes_across_zones_pass_gateways_and_bypasses(tmp_path):
    def make_pair_zone(name):
        return make_zone(
            "Full",
            make_hosts([f"{name}0", f"{name}1"]),
            make_link(f"in{name}"),
            make_route(f"{name}0", f"{name}1", f"in{name}"),
            name=name,
        )

    def make_zone_route(a, b, link_elements, tag="zoneRoute"):
        return make_route(a[0], b[0], link_elements, tag, gw_src=a, gw_dst=b)

    routes = (
        make_zone_route("A1", "B0", "ab"),
        make_zone_route("B1", "C0", "bc"),
        make_zone_route("C0", "A1", "short", "bypassZoneRoute"),
    )
    platform = load_xml(
        tmp_path, make_zone("Floyd", *map(make_pair_zone, "ABC"), *map(make_link, ("ab", "bc", "short")), *routes)
    )
    assert get_link_names(platform, "A0", "C1") == "inA ab inB bc inC"
    assert get_link_names(platform, "B1", "A1") == "inB ab"
    assert get_link_names(platform, "C1", "A0") == "inC short inA"
    assert get_link_names(platform, "C0", "A0") == "__loopback__ short inA"


def test_host_bypass_is_unidirectional(tmp_path):
    zone_elements = (
        make_hosts("ab"),
        make_link("x"),
        make_link("y"),
        make_route("a", "b", "x"),
        make_route("a", "b", "y y", "bypassRoute"),
    )
    platform = load_xml(tmp_path, make_zone("Floyd", *zone_elements))
    assert (get_link_names(platform, "a", "b"), get_link_names(platform, "b", "a")) == ("y y", "x")


def test_cluster_zone_routes_have_no_duplicate_links(tmp_path):
    zone_elements = (
        make_hosts("ab") + '<router id="r"/>' + make_link("la") + make_link("lb", policy="SPLITDUPLEX"),
        '<host_link id="a" up="la" down="la"/><host_link id="b" up="lb_UP" down="lb_DOWN"/>',
        '<cabinet id="k" prefix="k" suffix="" radical="7" speed="1f" bw="1Bps" lat="0"/>',
        '<backbone id="bb" bandwidth="1GBps" latency="0"/>',
    )
    platform = load_xml(tmp_path, make_zone("Cluster", *zone_elements))
    actual_routes = [get_link_names(platform, *pair) for pair in ("ab", "aa", "rb", ("k7", "a"))]
    assert actual_routes == ["la bb lb_DOWN", "la bb", "bb lb_DOWN", "link_k7_UP bb la"]


def test_vivaldi_latency_is_distance_and_heights(tmp_path):
    peer_template = '<peer id="{}" speed="1f" bw_in="2MBps" bw_out="3MBps" coordinates="{}"/>'
    route = load_xml(
        tmp_path, make_zone("Vivaldi", peer_template.format("a", "0 0 1"), peer_template.format("b", "3 -4 -2"))
    ).route("a", "b")
    assert (route.links, route.latency, route.bandwidth) == (["link_a_UP", "link_b_DOWN"], 0.008, 2e6)


def test_zone_without_routing_uses_its_host_as_gateway():
    platform = load_platform(MACHINE)
    assert get_link_names(platform, "spare0", "files") == "rack_link_0_UP rack_backbone disks"
    assert platform.host("files").properties == {"pfs_host": "true"}
    assert (platform.host("node10").speed, platform.host("node10").cores, platform.host("node10").line) == (2e12, 32, 6)


def test_flat_cluster(tmp_path):
    cluster_attributes = {"radical": "010,7-8,5-3", "limiter_link": "2GBps", "bb_bw": "3GBps", "loopback_bw": "9GBps"}
    platform = load_xml(tmp_path, make_cluster(0, **cluster_attributes))
    assert platform.hosts == ["n10", "n7", "n8"]
    assert (
        get_link_names(platform, "n10", "n7")
        == "c_link_10_limiter c_link_10_UP c_backbone c_link_7_DOWN c_link_7_limiter"
    )
    assert get_link_names(platform, "nc_router", "n8") == "c_backbone c_link_8_DOWN c_link_8_limiter"
    assert get_link_names(platform, "n7", "n7") == "c_link_7_loopback"
    assert len(platform.links) == 13
    assert get_link_names(load_xml(tmp_path, make_cluster(2, sharing_policy="SHARED")), "n1", "n1") == "c_link_1"


@pytest.mark.parametrize(
    ("kind", "shape", "src", "dst", "expected"),
    [
        ("TORUS", "4,2", "n0", "n6", "c_link_from_0_to_1_UP c_link_from_1_to_2_UP c_link_from_2_to_6_UP"),
        ("TORUS", "4,2", "n6", "n0", "c_link_from_5_to_6_DOWN c_link_from_4_to_5_DOWN c_link_from_0_to_4_DOWN"),
        ("TORUS", "5", "n1", "n1", ""),
        (
            "FAT_TREE",
            "2;4,4;1,2;1,2",
            "n1",
            "n14",
            "link_from_1_31_1_UP link_from_31_27_17_UP link_from_28_27_29_DOWN link_from_14_28_14_DOWN",
        ),
        (
            "FAT_TREE",
            "3;2,2,2;1,2,2;2,3,2",
            "n6",
            "n1",
            "link_from_6_12_13_UP link_from_12_8_37_UP link_from_8_6_52_UP link_from_10_6_44_DOWN "
            "link_from_15_10_20_DOWN link_from_1_15_3_DOWN",
        ),
        (
            "DRAGONFLY",
            "3,4;2,3;3,1;2",
            "n11",
            "n32",
            "local_link_from_router_5_to_node_1_11_UP "
            "black_link_in_group_0_between_chassis_0_and_1_blade_2_56_DOWN "
            "blue_link_between_group_0_and_2_routers_2_and_12_64_UP "
            "green_link_in_chassis_0_between_routers_0_and_1_48_UP "
            "black_link_in_group_2_between_chassis_0_and_1_blade_1_61_UP "
            "local_link_from_router_16_to_node_0_32_DOWN",
        ),
    ],
)
def test_generated_routes(tmp_path, kind, shape, src, dst, expected):
    assert get_link_names(load_xml(tmp_path, make_cluster(99, kind, shape)), src, dst) == expected


SHAPES = st.one_of(
    st.lists(st.integers(2, 4), min_size=1, max_size=2).map(lambda lengths: ("TORUS", ",".join(map(str, lengths)))),
    st.lists(st.integers(1, 2), min_size=7, max_size=7).map(
        lambda n: ("FAT_TREE", "3;2,{},2;{},{},{};{},{},{}".format(*n))
    ),
    st.lists(st.integers(1, 3), min_size=3, max_size=3).map(lambda n: ("DRAGONFLY", "{},2;{},{};3,1;1".format(*n))),
)


@given(shape=SHAPES)
def test_every_generated_route_is_a_connected_path(tmp_path, shape):
    """The host pairs include the dragonfly pairs for which SimGrid returns a disconnected path."""
    platform = load_xml(tmp_path, make_cluster(99, *shape))
    nodes_by_link = {}
    for lower_node, upper_node, up_link, down_link in platform.root.iterate_duplex_links():
        nodes_by_link |= {up_link: (lower_node, upper_node), down_link: (upper_node, lower_node)}
    for src, dst in itertools.product(platform.hosts, repeat=2):
        node = platform.host(src)
        for hop in platform.route(src, dst).hops:
            assert nodes_by_link[hop][0] == node
            node = nodes_by_link[hop][1]
        assert node is platform.host(dst)


def test_cluster_links_are_created_lazily(tmp_path):
    platform = load_xml(tmp_path, make_cluster(65536, "TORUS", "64,32,32"))
    assert len(platform.hosts) == 65536
    assert math.isclose(platform.route("n0", "n65535").latency, 3e-6)
    assert len(platform.root._duplex_links) == 3


def test_route_can_reference_a_cluster_link(tmp_path):
    zone_route = make_route("c", "y", "c_link_1:UP", "zoneRoute", gw_src="nc_router", gw_dst="a")
    platform = load_xml(
        tmp_path, make_zone("Full", make_cluster(2), make_zone("None", make_hosts("a"), name="y"), zone_route)
    )
    assert platform.route("n0", "a").hops[1] is platform.route("n1", "n0").hops[0]


def test_graphs_of_clusters(tmp_path):
    torus_graph = platform_graph(load_xml(tmp_path, make_cluster(12, "TORUS", "3,4")))
    assert nx.is_isomorphic(torus_graph, nx.grid_2d_graph(3, 4, periodic=True))
    assert torus_graph.edges["n0", "n1"] == {"link_bw": "1000000000B/s", "latency": "1e-06s"}
    fat_tree_graph = platform_graph(load_xml(tmp_path, make_cluster(4, "FAT_TREE", "2;2,2;1,1;1,3")))
    assert (
        len(fat_tree_graph),
        fat_tree_graph.number_of_edges(),
        sum(endpoint_count for _, endpoint_count in fat_tree_graph.nodes(data="endpoints")),
    ) == (7, 10, 4)


def test_graph_conversion_infers_switches_from_routes(tmp_path):
    link_elements = [make_link(f"l{name}", policy="SPLITDUPLEX") for name in "abc"]
    routes = [make_route(src, dst, f"l{src}:UP l{dst}:DOWN") for src, dst in itertools.combinations("abc", 2)]
    graph = platform_graph(load_xml(tmp_path, make_zone("Full", make_hosts("abcd"), *link_elements, *routes)))
    assert nx.is_isomorphic(graph, nx.star_graph(3))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (make_cluster(2, bb_bw="1GBps"), "backbone"),
        (make_cluster(2, limiter_link="1GBps"), "limiters"),
        (make_cluster(2, sharing_policy="SHARED"), "share one capacity"),
        (
            make_zone("Full", make_hosts("ab"), make_link("x"), make_route("a", "b", "x")),
            "'x' both ways .* SPLITDUPLEX",
        ),
        (
            make_zone("Full", make_hosts("ab"), make_link("x"), make_route("a", "b", "x", symmetrical="NO")),
            "no reverse link",
        ),
        (make_zone("Full", make_hosts("ab"), make_link("x", policy="FATPIPE"), make_route("a", "b", "x")), "FATPIPE"),
    ],
)
def test_graph_conversion_error_names_the_cause(tmp_path, body, reason):
    with pytest.raises(ConfigError, match=f"not a true graph: .*{reason}"):
        platform_graph(load_xml(tmp_path, body))
