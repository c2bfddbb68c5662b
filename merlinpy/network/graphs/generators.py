"""Well-known topologies as networkx graphs. Nodes are 0 to n - 1, and each has an `endpoints` attribute."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import networkx as nx

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import integer
from merlinpy.network.graphs.fat_tree import list_fattree_links
from merlinpy.network.graphs.fields import FiniteField, build_polarity_graph
from merlinpy.network.graphs.graphml import MAX_NODES
from merlinpy.network.graphs.limits import check_size

__all__ = ["dragonfly", "fattree", "hyperx", "jellyfish", "leafspine", "polarfly", "slimfly", "torus"]


def _parse_integer(name: str, value: object, minimum: int, maximum: int = MAX_NODES) -> int:
    with prefix_errors(name):
        return integer(minimum, maximum)(value)


def _parse_endpoint_count(value: int | None, default: int) -> int:
    return _parse_integer("endpoints", default if value is None else value, 0, 65_535)


def _build_graph(
    name: str, endpoint_counts: Sequence[int], edges: Iterable[tuple[int, int]], **columns: Sequence[int]
) -> Any:
    """Build the networkx graph. Edges are sorted so that port numbers survive a GraphML round trip."""
    sorted_edges = sorted((min(edge), max(edge)) for edge in edges)
    graph: Any = nx.Graph(name=name) if len(set(sorted_edges)) == len(sorted_edges) else nx.MultiGraph(name=name)
    for router, endpoint_count in enumerate(endpoint_counts):
        graph.add_node(router, endpoints=endpoint_count, **{key: column[router] for key, column in columns.items()})
    graph.add_edges_from(sorted_edges)
    return graph


def slimfly(q: int, endpoints: int | None = None) -> Any:
    """Slim Fly: 2q² routers, diameter 2. q is a prime power from 3. Endpoints default to half the degree."""
    q = _parse_integer("q", q, 3)
    degree = (3 * q - (0, 1, 0, -1)[q % 4]) // 2
    check_size(2 * q * q, q * q * degree)
    field = FiniteField(q)
    powers = field.list_powers(field.primitive)
    half_order = (q + 1) // 2
    generators = powers[: half_order - 1 : 2] + powers[half_order - 1 :: 2] if q % 4 == 3 else powers[::2]
    edges = []
    for subgraph_index, factor in enumerate((1, field.primitive)):
        for column, y, generator in itertools.product(range(q), range(q), generators):
            first_router, neighbour_y = (subgraph_index * q + column) * q, field.add[y][field.mul[factor][generator]]
            if y < neighbour_y:
                edges.append((first_router + y, first_router + neighbour_y))
    for x, slope, offset in itertools.product(range(q), repeat=3):
        edges.append((x * q + field.add[field.mul[slope][x]][offset], (q + slope) * q + offset))
    return _build_graph(f"Slim Fly, q={q}", [_parse_endpoint_count(endpoints, (degree + 1) // 2)] * (2 * q * q), edges)


def polarfly(q: int, endpoints: int | None = None) -> Any:
    """PolarFly: q² + q + 1 routers, diameter 2. q is a prime power. Endpoints default to half the degree."""
    q = _parse_integer("q", q, 2)
    check_size(q * q + q + 1, q * (q + 1) ** 2 // 2)
    neighbour_lists = build_polarity_graph(q)
    edges = [
        (router, neighbour)
        for router, neighbours in enumerate(neighbour_lists)
        for neighbour in neighbours
        if router < neighbour
    ]
    return _build_graph(
        f"PolarFly, q={q}", [_parse_endpoint_count(endpoints, (q + 1) // 2)] * len(neighbour_lists), edges
    )


def dragonfly(
    routers_per_group: int, global_links: int, groups: int | None = None, endpoints: int | None = None
) -> Any:
    """Dragonfly: fully connected groups, with every pair of groups linked. Endpoints default to `global_links`.

    `global_links` is per router. With fewer `groups` than the maximum, the links are divided evenly among the pairs.
    """
    group_size = _parse_integer("routers_per_group", routers_per_group, 1)
    links_per_router = _parse_integer("global_links", global_links, 1)
    check_size(group_size, group_size * links_per_router)
    max_group_count = group_size * links_per_router + 1
    group_count = max_group_count if groups is None else _parse_integer("groups", groups, 2, max_group_count)
    links_per_pair = group_size * links_per_router // (group_count - 1)
    global_port_count = links_per_pair * (group_count - 1)
    check_size(group_size * group_count, group_count * (group_size * (group_size - 1) + global_port_count) // 2)

    def get_gateway(group: int, peer_group: int, link_index: int) -> int:
        port = link_index * (group_count - 1) + peer_group - (peer_group > group)
        return group * group_size + port * group_size // global_port_count

    routers = range(group_size * group_count)
    edges = [
        pair
        for group in itertools.batched(routers, group_size, strict=True)
        for pair in itertools.combinations(group, 2)
    ]
    for first_group, second_group in itertools.combinations(range(group_count), 2):
        edges += [
            (get_gateway(first_group, second_group, index), get_gateway(second_group, first_group, index))
            for index in range(links_per_pair)
        ]
    endpoint_counts = [_parse_endpoint_count(endpoints, links_per_router)] * len(routers)
    name = f"dragonfly, {group_count} groups of {group_size}"
    return _build_graph(name, endpoint_counts, edges, group=[router // group_size for router in routers])


def jellyfish(routers: int, degree: int, seed: int = 0, endpoints: int | None = None) -> Any:
    """Jellyfish: a connected random regular graph. Endpoints default to half the degree."""
    routers = _parse_integer("routers", routers, 4)
    degree = _parse_integer("degree", degree, 3, routers - 1)
    if routers * degree % 2:
        raise ConfigError(f"{routers} routers of degree {degree} leave one port unconnected. Make either number even.")
    check_size(routers, routers * degree // 2)
    rng = random.Random(seed)
    sampled_degree = min(degree, routers - 1 - degree)  # networkx samples dense graphs slowly, so sample the complement
    while True:
        graph = nx.random_regular_graph(sampled_degree, routers, rng)
        graph = graph if sampled_degree == degree else nx.complement(graph)
        if nx.is_connected(graph):
            name = f"Jellyfish, degree {degree}, seed {seed}"
            return _build_graph(name, [_parse_endpoint_count(endpoints, (degree + 1) // 2)] * routers, graph.edges)


def fattree(radix: int, levels: int = 3, endpoints: int | None = None) -> Any:
    """Fat tree: a folded Clos of switches with `radix` ports. Only leaves have endpoints, by default half the radix."""
    radix, levels = _parse_integer("radix", radix, 2), _parse_integer("levels", levels, 2, 20)
    edges, half_radix = list_fattree_links(radix, levels), radix // 2
    level_size = 2 * half_radix ** (levels - 1)  # switches in each level below the top
    router_count = level_size * (levels - 1) + level_size // 2
    endpoint_counts = [_parse_endpoint_count(endpoints, half_radix)] * level_size + [0] * (router_count - level_size)
    name = f"fat tree, radix {radix}, {levels} levels"
    return _build_graph(name, endpoint_counts, edges, level=[router // level_size for router in range(router_count)])


def leafspine(leaves: int, spines: int, links: int = 1, endpoints: int | None = None) -> Any:
    """Leaf-spine: `links` links from each leaf to each spine. A leaf's endpoints default to its uplink count."""
    leaves, spines = _parse_integer("leaves", leaves, 1), _parse_integer("spines", spines, 1)
    links = _parse_integer("links", links, 1)
    check_size(leaves + spines, leaves * spines * links)
    endpoint_counts = [_parse_endpoint_count(endpoints, spines * links)] * leaves + [0] * spines
    edges = list(nx.complete_bipartite_graph(leaves, spines).edges) * links
    return _build_graph(f"leaf-spine, {leaves} by {spines}", endpoint_counts, edges, level=[0] * leaves + [1] * spines)


def torus(shape: str | Sequence[int], links: int = 1, endpoints: int | None = None) -> Any:
    """Torus: a ring in each dimension of `shape`, such as 4x4x4. Endpoints default to 1."""
    return _build_product_graph(
        "torus", shape, nx.cycle_graph, lambda dimension_size: min(dimension_size - 1, 2), links, endpoints
    )


def hyperx(shape: str | Sequence[int], links: int = 1, endpoints: int | None = None) -> Any:
    """HyperX: fully connected in each dimension of `shape`, such as 4x4. Endpoints default to 1."""
    return _build_product_graph(
        "HyperX", shape, nx.complete_graph, lambda dimension_size: dimension_size - 1, links, endpoints
    )


def _build_product_graph(
    kind: str,
    shape: str | Sequence[int],
    make_factor: Callable[[int], Any],
    get_degree: Callable[[int], int],
    link_count: int,
    endpoint_count: int | None,
) -> Any:
    """Return the Cartesian product of `make_factor(size)` per dimension. Dimension 0 varies fastest, as in SST."""
    dimensions = re.split("[xX×,]", shape) if isinstance(shape, str) else shape
    dimension_sizes = [_parse_integer("shape", dimension_size, 1) for dimension_size in dimensions]
    link_count, router_count = _parse_integer("links", link_count, 1), math.prod(dimension_sizes)
    check_size(router_count, router_count * sum(map(get_degree, dimension_sizes)) * link_count // 2)
    graph: Any = nx.empty_graph(1)
    for dimension_size in dimension_sizes:
        if dimension_size > 1:
            graph = nx.cartesian_product(make_factor(dimension_size), graph)
            graph = nx.convert_node_labels_to_integers(graph, ordering="sorted")
    name = f"{kind}, {'x'.join(map(str, dimension_sizes))}"
    return _build_graph(name, [_parse_endpoint_count(endpoint_count, 1)] * router_count, list(graph.edges) * link_count)
