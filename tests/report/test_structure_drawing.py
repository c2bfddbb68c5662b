"""Drawings follow a network's structure, and reports omit figures of one value."""

import itertools
import math
import random
import re

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import make_load, make_system, make_topo

import merlinpy as m
from merlinpy import graphs
from merlinpy.network.graphs.layout import LAYOUTS, GraphLayout
from merlinpy.network.graphs.structure import find_grid_shape
from merlinpy.report import RunReport
from merlinpy.report.sweep import SweepReport


def create_layout(graph, is_shuffled=True):
    """Return the layout of `graph` without its attributes, and the node of each router index."""
    nodes = random.Random(1).sample(list(graph), len(graph)) if is_shuffled else list(graph)
    pairs = [(nodes.index(a), nodes.index(b)) for a, b in graph.edges()]
    return GraphLayout([{}] * len(nodes), pairs, [1] * len(nodes)), nodes


def get_positions(graph, expected_layout, is_shuffled=True):
    layout, nodes = create_layout(graph, is_shuffled)
    assert layout.choose_layout() == expected_layout
    positions = dict(zip(nodes, map(tuple, layout.compute_positions(expected_layout)), strict=True))
    assert len(set(positions.values())) == len(graph)
    return positions


@pytest.mark.parametrize("shape", [(3, 1), (4, 2), (8, 2, 9), (6, 2, 3)])
def test_dragonfly_without_attributes_is_drawn_by_group(shape):
    graph = graphs.dragonfly(*shape)
    positions, groups = get_positions(graph, "groups"), dict(graph.nodes(data="group"))
    for router in graph:
        nearest = min(graph.nodes - {router}, key=lambda peer: math.dist(positions[router], positions[peer]))
        assert groups[nearest] == groups[router]


@pytest.mark.parametrize("radix", [4, 6])
def test_fat_tree_without_attributes_is_drawn_by_level_and_pod(radix):
    graph = graphs.fattree(radix)
    positions = get_positions(graph, "levels")
    assert {router: y for router, (_, y) in positions.items()} == dict(graph.nodes(data="level"))
    pods = nx.connected_components(graph.subgraph(router for router in graph if positions[router][1] < 2))
    x_positions = sorted(sorted(positions[router][0] for router in pod) for pod in pods)
    assert all(left[-1] < right[0] for left, right in itertools.pairwise(x_positions))


@pytest.mark.parametrize("seed", range(5))
def test_tree_has_no_crossing_links(seed):
    graph = nx.random_labeled_tree(25, seed=seed)
    positions = get_positions(graph, "levels")
    links = sorted(sorted(positions[router][::-1] for router in link) for link in graph.edges)
    for (child, parent), (next_child, next_parent) in itertools.pairwise(links):
        assert child[0] != next_child[0] or parent[1] <= next_parent[1]


@pytest.mark.parametrize("generate", [graphs.torus, graphs.hyperx])
@pytest.mark.parametrize("shape", [[5, 3], [4, 4], [3, 4, 5], [3, 3, 2, 3]])
def test_torus_and_hyperx_are_drawn_as_grids(generate, shape):
    assert find_grid_shape(generate(shape)) == shape
    assert get_positions(generate(shape), "grid", is_shuffled=False)[shape[0] + 2] == (2, -1)


@pytest.mark.parametrize("graph", [graphs.slimfly(5), graphs.polarfly(5), graphs.jellyfish(24, 5), nx.cycle_graph(6)])
def test_other_networks_get_no_structure(graph):
    assert create_layout(graph, is_shuffled=False)[0].choose_layout() == "circle"


@settings(max_examples=40)
@given(st.integers(1, 9), st.floats(0, 1), st.integers(0, 99), st.booleans())
def test_any_graph_has_distinct_finite_positions(router_count, density, seed, has_levels):
    rng, graph = random.Random(seed), nx.gnp_random_graph(router_count, density, seed)
    nodes = [{"level": rng.randrange(3)} if has_levels else {} for _ in graph]
    layout = GraphLayout(nodes, list(graph.edges), [rng.randrange(2) for _ in graph])
    for name in set(LAYOUTS) - {"spring"}:
        try:
            positions = layout.compute_positions(name)
        except m.ConfigError:
            assert name != layout.choose_layout()
        else:
            assert np.isfinite(positions).all() and len(np.unique(positions, axis=0)) == router_count


def list_page_figures(report):
    return re.findall('data-figure="([a-z]+)"', report.render_html())


def test_report_of_one_load_omits_its_curves():
    topo = make_topo(nx.cycle_graph(4))
    results = make_system(topo, make_load(topo)).run()
    assert list_page_figures(RunReport(results)) == ["distribution", "tail", "network", "balance"]
    assert results.figure().axes[0].get_ylabel() == "CDF"
    assert results.figure("latency").axes[0].get_ylabel().startswith("Latency")


@pytest.mark.parametrize(("routings", "expected"), [(["ugal"], []), (["ugal", "ecmp"], ["accepted"])])
def test_sweep_of_one_point_has_no_comparison(routings, expected):
    rows = [{"routing": name, "offered": 0.5, "accepted": 0.1 * index} for index, name in enumerate(routings)]
    assert list_page_figures(SweepReport(rows, ["routing"])) == expected
