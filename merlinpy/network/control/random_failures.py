"""Draws the links and routers that fail in a failure study. The rest of the network stays connected.

With one seed, a larger fraction fails the same elements and more, so that the points of a curve are comparable.
"""

import heapq
import math
import random
from collections.abc import Collection

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.engine.errors import ConfigError
from merlinpy.network.routing.graph import RouterGraph

type RouterPair = tuple[int, int]


def list_links(graph: RouterGraph) -> list[RouterPair]:
    """Return each pair of adjacent routers once, the lower id first."""
    return [(router, peer) for router, row in enumerate(graph.neighbours) for peer in sorted(set(row)) if router < peer]


def _count_failures(fraction: float, element_count: int) -> int:
    return math.floor(fraction * element_count + 0.5)


def _label_forwarding_components(graph: RouterGraph, down_links: Collection[RouterPair]) -> list[int]:
    """Return the component of each router in the subgraph of forwarding routers. Any other router has its own."""
    components = DisjointSets(graph.size)
    for link in list_links(graph):
        if link not in down_links and not any(map(graph.adjacency.is_terminal, link)):
            components.merge_sets(*link)
    return [components.find_root(router) for router in range(graph.size)]


def draw_links(graph: RouterGraph, fraction: float, seed: int, down_links: Collection[RouterPair]) -> list[RouterPair]:
    """Return `fraction` of the graph's links, none of which is among `down_links`, which fail anyway.

    This equals failing the links in random order and skipping each that has become a bridge: Kruskal's algorithm on
    the reverse order finds exactly the skipped links.
    """
    links = list_links(graph)
    random.Random(f"links {seed}").shuffle(links)
    labels = _label_forwarding_components(graph, down_links)
    node_ids: dict[object, int] = {}
    components, redundant_links = DisjointSets(2 * len(links)), set()

    def get_node(router: int, peer: int) -> int:
        """A router that does not forward is a separate leaf of each component that it is attached to."""
        return node_ids.setdefault(
            (router, labels[peer]) if graph.adjacency.is_terminal(router) else router, len(node_ids)
        )

    for link in sorted(links, key=lambda link: any(map(graph.adjacency.is_terminal, link))):
        if link not in down_links:
            first_node, second_node = get_node(*link), get_node(*reversed(link))
            if components.find_root(first_node) == components.find_root(second_node):
                redundant_links.add(link)
            components.merge_sets(first_node, second_node)
    failure_count = _count_failures(fraction, len(links))
    if failure_count > len(redundant_links):
        raise ConfigError(
            f"fail_links is {fraction:g}, or {failure_count:,} of {len(links):,} links, which must disconnect the "
            f"graph. At most {len(redundant_links):,} can fail, a fraction of "
            f"{math.floor(1000 * len(redundant_links) / len(links)) / 1000:g}."
        )
    return sorted([link for link in reversed(links) if link in redundant_links][:failure_count])


def draw_routers(graph: RouterGraph, fraction: float, seed: int, down_links: Collection[RouterPair]) -> list[int]:
    """Return `fraction` of the routers. The others stay connected without `down_links`, which has both directions.

    The survivors grow from one router per component, always by the adjacent router with the lowest random rank.
    """
    router_by_rank = random.Random(f"routers {seed}").sample(range(graph.size), graph.size)
    rank_by_router = {router: rank for rank, router in enumerate(router_by_rank)}
    labels, is_terminal = _label_forwarding_components(graph, down_links), graph.adjacency.is_terminal
    peers = [[peer for peer in row if (router, peer) not in down_links] for router, row in enumerate(graph.neighbours)]
    # By router: the components that must reach it first. One that does not forward may be attached to several.
    pending_labels = [{labels[peer] for peer in row if not is_terminal(peer)} for row in peers]
    roots = {labels[router]: router for router in reversed(router_by_rank)}.values()
    frontier = sorted(rank_by_router[root] for root in roots if not (is_terminal(root) and pending_labels[root]))
    for rank in frontier:
        pending_labels[router_by_rank[rank]].clear()
    growth_order = []
    while frontier:
        router = router_by_rank[heapq.heappop(frontier)]
        growth_order.append(router)
        for peer in peers[router]:
            if labels[router] in pending_labels[peer]:
                pending_labels[peer].remove(labels[router])
                if not pending_labels[peer]:
                    heapq.heappush(frontier, rank_by_router[peer])
    survivor_count = graph.size - _count_failures(fraction, graph.size)
    if not any(graph.endpoints[router] for router in growth_order[:survivor_count]):
        raise ConfigError(f"fail_routers is {fraction:g}, which leaves no router with endpoints. Lower it.")
    return sorted(growth_order[survivor_count:])
