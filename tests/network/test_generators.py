"""Generated topologies have the properties that define them."""

import itertools

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from merlinpy import ConfigError, graphs
from merlinpy.network.graphs.fields import FiniteField, build_polarity_graph, factor_prime_power

quick_settings = settings(derandomize=True, deadline=None, max_examples=25)
ORDERS = [q for q in range(2, 130) if factor_prime_power(q)]


def get_degrees(graph):
    return {degree for _, degree in graph.degree}


def get_endpoint_counts(graph):
    return [endpoint_count for _, endpoint_count in graph.nodes(data="endpoints")]


def test_factor_prime_power_identifies_prime_powers():
    assert ORDERS[:18] == [2, 3, 4, 5, 7, 8, 9, 11, 13, 16, 17, 19, 23, 25, 27, 29, 31, 32]
    assert factor_prime_power(243) == (3, 5)


@settings(quick_settings, max_examples=60)
@given(st.sampled_from(ORDERS), st.data())
def test_field_axioms(q, data):
    field = FiniteField(q)
    add_table, mul_table = field.add, field.mul
    a, b, c = (data.draw(st.integers(1, q - 1)) for _ in range(3))
    assert mul_table[a][add_table[b][c]] == add_table[mul_table[a][b]][mul_table[a][c]]
    assert mul_table[a][mul_table[b][c]] == mul_table[mul_table[b][a]][c]
    assert (mul_table[a][field.inv[a]], field.subtract_elements(add_table[a][b], b)) == (1, a)
    assert sorted(field.list_powers(field.primitive)) == list(range(1, q))


def test_fields_use_the_smallest_modulus():
    assert FiniteField(8).mul[2][4] == 0b011  # x^3 = x + 1
    assert FiniteField(9).mul[3][3] == 2  # x^2 = -1


@pytest.mark.parametrize("q", [3, 4, 5, 7, 8, 9, 11, 16, 27])
def test_slimfly_is_regular_with_diameter_two(q):
    graph = graphs.slimfly(q)
    assert (len(graph), get_degrees(graph)) == (2 * q * q, {(3 * q - {0: 0, 1: 1, 3: -1}[q % 4]) // 2})
    assert set(nx.eccentricity(graph, [0, 1, q * q - 1, q * q, len(graph) - 1]).values()) == {2}


def test_slimfly_5_is_hoffman_singleton():
    graph = graphs.slimfly(5)
    assert (nx.girth(graph), nx.diameter(graph), sum(get_endpoint_counts(graph))) == (5, 2, 200)


@pytest.mark.parametrize("q", [2, 3, 4, 5, 8, 9])
def test_polarfly_has_at_most_one_two_hop_path_per_pair(q):
    graph, adjacency = graphs.polarfly(q), build_polarity_graph(q)
    assert [list(graph[router]) for router in graph] == adjacency
    assert sorted(map(len, adjacency)) == [q] * (q + 1) + [q + 1] * q * q
    assert nx.diameter(graph) == 2
    assert all(
        len(set(first_neighbours) & set(second_neighbours)) <= 1
        for first_neighbours, second_neighbours in itertools.combinations(adjacency, 2)
    )


@quick_settings
@given(st.integers(1, 4), st.integers(1, 3), st.data())
def test_dragonfly_structure_and_minimal_paths(size, links, data):
    group_count = data.draw(st.integers(2, size * links + 1))
    graph = graphs.dragonfly(size, links, group_count)
    group_by_router = dict(graph.nodes(data="group"))
    assert list(group_by_router.values()) == [router // size for router in range(size * group_count)]
    assert max(get_degrees(graph)) <= size - 1 + links
    group_graph = nx.MultiGraph(
        (group_by_router[from_router], group_by_router[to_router])
        for from_router, to_router in graph.edges()
        if group_by_router[from_router] != group_by_router[to_router]
    )
    link_counts = {
        group_graph.number_of_edges(from_router, to_router)
        for from_router, to_router in itertools.combinations(range(group_count), 2)
    }
    assert link_counts == {size * links // (group_count - 1)}
    table = graphs.local_global_local(graph)
    for source, target in itertools.permutations(graph, 2):
        assert sum(weight for weight, _ in table[source][target]) == pytest.approx(1)
        for _, hops in table[source][target]:
            assert hops[-1] == target and len(hops) <= 3 and nx.is_path(graph, [source, *hops])
            global_hop_count = sum(
                group_by_router[from_router] != group_by_router[to_router]
                for from_router, to_router in itertools.pairwise([source, *hops])
            )
            assert global_hop_count == (group_by_router[source] != group_by_router[target])


@quick_settings
@given(st.integers(2, 15), st.integers(0, 99), st.data())
def test_jellyfish_is_connected_regular_and_repeatable(half_size, seed, data):
    degree = data.draw(st.integers(3, 2 * half_size - 1))
    graph = graphs.jellyfish(2 * half_size, degree, seed)
    assert nx.is_connected(graph) and get_degrees(graph) == {degree} and list(graph) == list(range(2 * half_size))
    assert list(graph.edges) == list(graphs.jellyfish(2 * half_size, degree, seed).edges)


@pytest.mark.parametrize(("radix", "levels"), [(2, 2), (4, 2), (4, 3), (6, 3), (4, 4)])
def test_fat_tree_uses_every_port_and_has_full_path_diversity(radix, levels):
    graph, half_size = graphs.fattree(radix, levels), radix // 2
    assert {
        graph.degree[router] + endpoint_count for router, endpoint_count in enumerate(get_endpoint_counts(graph))
    } == {radix}
    assert sum(get_endpoint_counts(graph)) == 2 * half_size**levels
    paths = list(nx.all_shortest_paths(graph, 0, 2 * half_size ** (levels - 1) - 1))
    assert (len(paths), len(paths[0])) == (half_size ** (levels - 1), 2 * levels - 1)


@quick_settings
@given(st.lists(st.integers(1, 5), min_size=1, max_size=3), st.integers(1, 2))
def test_torus_and_hyperx_diameter_and_degree(shape, links):
    torus, hyperx = graphs.torus(shape, links), graphs.hyperx("x".join(map(str, shape)), links)
    assert nx.diameter(torus) == sum(dimension_size // 2 for dimension_size in shape)
    assert nx.diameter(hyperx) == sum(dimension_size > 1 for dimension_size in shape)
    assert get_degrees(hyperx) == {links * sum(dimension_size - 1 for dimension_size in shape)}
    assert all(hyperx.has_edge(0, router) for router in range(1, shape[0]))  # the first dimension varies fastest


def test_leaf_spine_endpoint_and_link_counts():
    graph = graphs.leafspine(4, 2, links=3)
    assert get_endpoint_counts(graph) == [6] * 4 + [0] * 2
    assert (graph.number_of_edges(0, 4), graph.number_of_edges()) == (3, 24)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("slimfly", [6], "nearest are 5 and 7"),
        ("slimfly", [1009], "limit"),
        ("polarfly", [1], "q: 1 is out of range"),
        ("dragonfly", [4, 2, 10], "between 2 and 9"),
        ("jellyfish", [7, 3], "even"),
        ("fattree", [5], "odd"),
        ("fattree", [64, 20], "limit"),
        ("torus", ["4xx4"], "shape"),
        ("hyperx", ["9000"], "limit"),
        ("leafspine", [2, 2, 1, -1], "endpoints"),
    ],
)
def test_invalid_arguments_raise_config_error(kind, arguments, message):
    with pytest.raises(ConfigError, match=message):
        getattr(graphs, kind)(*arguments)
