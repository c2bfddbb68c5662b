"""The PolarFly and PolarStar layouts. PolarStar replaces each PolarFly vertex by a small graph, the supernode."""

import bisect
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, integer, param
from merlinpy.network.graphs.fields import FiniteField, build_polarity_graph, factor_prime_power
from merlinpy.network.topologies.layouts.base import Layout, PortLink
from merlinpy.network.topologies.params import (
    RegularParams,
    declare_algorithm,
    make_choice_converter,
    parse_count,
)

POLAR_ALGORITHMS = ("MINIMAL", "VALIANT", "UGAL", "UGAL_PF")

ORDERS = tuple(q for q in range(256) if factor_prime_power(q))
SUPERNODES = ("iq", "paley")

type Edges = list[tuple[int, int]]

# Edges of the eight-vertex block that extends an inductive quad. Vertex v is paired with v + 4.
_QUAD = [
    edge
    for quad_vertex in (1, 2, 3)
    for edge in (
        (0, quad_vertex),
        (4, quad_vertex),
        (quad_vertex, quad_vertex % 3 + 5),
        (quad_vertex + 4, quad_vertex % 3 + 5),
    )
]


class PolarLayout(Layout):
    """A router's ports are ordered: host ports, then neighbours by increasing id."""

    def _build_adjacency(self) -> list[list[int]]:
        raise NotImplementedError

    @cached_property
    def neighbours(self) -> list[list[int]]:
        return self._build_adjacency()

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        row = self.neighbours[router]
        for link, peer in enumerate(row):
            parallel_index = link - bisect.bisect_left(row, peer)  # 0 unless links are parallel
            peer_link = bisect.bisect_left(self.neighbours[peer], router) + parallel_index
            yield self.hosts_per_router + link, peer, self.hosts_per_router + peer_link


class PolarFlyLayout(PolarLayout):
    def __init__(self, q: int, hosts_per_router: int) -> None:
        super().__init__(count_polarfly_routers(q), hosts_per_router + q + 1, hosts_per_router)
        self._q = q

    def _build_adjacency(self) -> list[list[int]]:
        return build_polarity_graph(self._q)


def count_polarfly_routers(q: int) -> int:
    """Return the number of routers in a PolarFly of order `q`."""
    return q * q + q + 1


class StarShape(NamedTuple):
    """`q` is the PolarFly order. `order` is an iq supernode's degree or a paley supernode's vertex count."""

    q: int
    supernode: str
    order: int

    def get_supernode_size(self) -> int:
        return self.order if self.supernode == "paley" else 2 * self.order + 2

    def count_routers(self) -> int:
        return count_polarfly_routers(self.q) * self.get_supernode_size()

    def get_degree(self) -> int:
        return self.q + 1 + (self.order // 2 if self.supernode == "paley" else self.order)

    def is_valid(self) -> bool:
        if self.supernode == "paley":
            return self.order % 4 == 1 and factor_prime_power(self.order) is not None
        return self.order % 4 in (0, 3)


def find_largest_polarstar(degree: int, supernodes: tuple[str, ...] = SUPERNODES) -> StarShape | None:
    """Return the PolarStar of `degree` with the most routers. Ties go to the lower q, then to paley."""
    shapes = [
        shape
        for q in ORDERS
        if q < degree
        for shape in (StarShape(q, "paley", 2 * (degree - q) - 1), StarShape(q, "iq", degree - q - 1))
        if shape.supernode in supernodes and shape.is_valid()
    ]
    return max(shapes, key=StarShape.count_routers, default=None)


class PolarStarLayout(PolarLayout):
    """Routers are numbered supernode by supernode."""

    def __init__(self, degree: int, q: int, supernode: str, order: int, hosts_per_router: int) -> None:
        shape = self._shape = StarShape(q, supernode, order)
        if not shape.is_valid():
            raise ConfigError(
                f"there is no {supernode} supernode with snq = {order}. For iq it is 0, 3, 4, 7, 8, ... (0 or 3 modulo "
                "4), and for paley 5, 9, 13, 17, 25, ... (a prime power that is 1 modulo 4)."
            )
        if degree != shape.get_degree():
            raise ConfigError(f"d is {degree}, and with this pfq and snq it must be {shape.get_degree()}.")
        super().__init__(shape.count_routers(), hosts_per_router + degree, hosts_per_router)

    def _build_adjacency(self) -> list[list[int]]:
        q, supernode, order = self._shape
        supernode_edges, partners = _build_paley_graph(order) if supernode == "paley" else _build_inductive_quad(order)
        supernode_size = len(partners)
        rows: list[list[int]] = [[] for _ in range(self.router_count)]

        def connect_supernodes(vertex: int, peer: int, edges: Edges) -> None:
            for tail_vertex, head_vertex in edges:
                rows[vertex * supernode_size + tail_vertex].append(peer * supernode_size + head_vertex)
                rows[peer * supernode_size + head_vertex].append(vertex * supernode_size + tail_vertex)

        cross_edges, loop_edges = list(enumerate(partners)), _match_partners(partners)
        for vertex, row in enumerate(build_polarity_graph(q)):
            connect_supernodes(
                vertex, vertex, supernode_edges + loop_edges if len(row) == q else supernode_edges
            )  # degree q: self-orthogonal vertex
            for peer in row:
                if peer > vertex:
                    connect_supernodes(vertex, peer, cross_edges)
        return [sorted(row) for row in rows]


def _match_partners(partners: list[int]) -> Edges:
    """Return a greedy matching of the vertices with their partners, in index order."""
    matched_vertices: set[int] = set()
    pairs = []
    for vertex, peer_vertex in enumerate(partners):
        if vertex != peer_vertex and matched_vertices.isdisjoint((vertex, peer_vertex)):
            matched_vertices.update((vertex, peer_vertex))
            pairs.append((vertex, peer_vertex))
    return pairs


def _build_paley_graph(order: int) -> tuple[Edges, list[int]]:
    """Return the edges (elements that differ by a square) and the partners (products with a primitive element)."""
    field = FiniteField(order)
    squares = {field.mul[a][a] for a in range(1, order)}
    edges = [(a, b) for b in range(order) for a in range(b) if field.subtract_elements(b, a) in squares]
    return edges, field.mul[field.primitive]


def _build_inductive_quad(degree: int) -> tuple[Edges, list[int]]:
    """Return the edges and partners. Half of a new block connects to each existing pair's lower vertex."""
    edges: Edges = []
    partners = [1, 0] if degree % 4 == 0 else []
    while len(partners) < 2 * degree + 2:
        first_vertex = len(partners)
        edges += [(first_vertex + a, first_vertex + b) for a, b in _QUAD]
        edges += [
            (first_vertex + quad_vertex, existing_vertex)
            for quad_vertex in range(8)
            for existing_vertex in range(first_vertex)
            if (existing_vertex < partners[existing_vertex]) == (quad_vertex % 4 < 2)
        ]
        partners += [first_vertex + (quad_vertex + 4) % 8 for quad_vertex in range(8)]
    return edges, partners


def _parse_field_order(value: object) -> int:
    order = integer()(value)
    if order not in ORDERS:
        raise ConfigError(f"{value!r} is not a prime power below 256. Choose from: {', '.join(map(str, ORDERS))}.")
    return order


@declare
class PolarParams(RegularParams):
    network_radix: int | None = param(parse_count, "Ports to routers. It follows from the shape.", None, internal=True)
    total_radix: int | None = param(parse_count, "All ports. It follows from the shape.", None, internal=True)
    total_routers: int | None = param(parse_count, "Number of routers. It follows from the shape.", None, internal=True)
    total_endnodes: int | None = param(
        parse_count, "Number of endpoints. It follows from the shape.", None, internal=True
    )
    data_path: str | None = param(str, "Output directory for the adjacency list. Routers never read it.", None)

    def _validate_layout(self, layout: Layout) -> Layout:
        for name, value in (
            ("network_radix", layout.get_radix(0) - layout.hosts_per_router),
            ("total_radix", layout.get_radix(0)),
            ("total_routers", layout.router_count),
            ("total_endnodes", layout.router_count * layout.hosts_per_router),
        ):
            if getattr(self, name) not in (None, value):
                raise ConfigError(f"{name} is {getattr(self, name)}, and for this shape it must be {value}.")
        return layout


@declare
class PolarFlyParams(PolarParams):
    q: int = param(_parse_field_order, "A prime power. There are q * q + q + 1 routers, with q + 1 links each.")
    hosts_per_router: int | None = param(parse_count, "Endpoints on each router. Unset, half its links.", None)
    algorithm: tuple[str, ...] = declare_algorithm(POLAR_ALGORITHMS)

    def get_layout(self) -> Layout:
        return self._validate_layout(PolarFlyLayout.get_instance(self.q, self.hosts_per_router or (self.q + 1) // 2))


@declare
class PolarStarParams(PolarParams):
    d: int = param(integer(3), "Links of each router.")
    pfq: int = param(_parse_field_order, "Order q of the PolarFly that connects the supernodes.")
    sn_type: str = param(make_choice_converter(*SUPERNODES), "The supernode's graph: iq (inductive quad) or paley.")
    snq: int = param(integer(0), "An iq supernode's degree, or a paley supernode's size.")
    hosts_per_router: int | None = param(parse_count, "Endpoints on each router. Unset, a third of its links.", None)
    algorithm: tuple[str, ...] = declare_algorithm(POLAR_ALGORITHMS[:3])

    def get_layout(self) -> Layout:
        hosts_per_router = self.hosts_per_router or self.d // 3
        return self._validate_layout(
            PolarStarLayout.get_instance(self.d, self.pfq, self.sn_type, self.snq, hosts_per_router)
        )
