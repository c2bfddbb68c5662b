"""Infers the levels, groups or dimensions of a router graph from its links. Nodes are 0 to n - 1."""

import itertools
from typing import Any

import networkx as nx
import numpy as np

_MIN_GROUP_SIZE = 3


def find_clos_levels(graph: Any, leaves: list[int]) -> Any:
    """Return each router's hop count to one of `leaves` if every link joins two levels, and otherwise None."""
    levels = _count_hops(graph, leaves)
    if np.isnan(levels).any() or not levels.any() or any(levels[a] == levels[b] for a, b in graph.edges):
        return None
    return levels


def find_levels_by_degree(graph: Any) -> Any:
    """Return the levels of a tree or a folded Clos whose leaves are not marked by endpoints, or None."""
    degrees = np.array([degree for _, degree in graph.degree])
    if degrees.max() <= 2:
        return None
    if nx.is_tree(graph):
        depths = _count_hops(graph, nx.tree.center(graph)[:1])
        return depths.max() - depths
    levels = find_clos_levels(graph, np.flatnonzero(degrees == degrees.min()).tolist())
    if levels is None or len(set(zip(levels, degrees, strict=True))) > levels.max() + 1:  # a level has two degrees
        return None
    return levels


def _count_hops(graph: Any, sources: list[int]) -> Any:
    hop_counts = np.full(len(graph), np.nan)
    for hop_count, routers in enumerate(nx.bfs_layers(graph, sources)):
        hop_counts[routers] = hop_count
    return hop_counts


def find_dragonfly_groups(graph: Any) -> list[list[int]] | None:
    """Return a partition into cliques of one size, of which every two are linked, or None if none is found."""
    groups: list[list[int]] = []
    group_by_router: dict[int, int] = {}
    for router in graph:
        if router in group_by_router:
            continue
        candidates = {peer for peer in graph[router] if peer not in group_by_router}
        group = [router]
        for peer in sorted(candidates, key=lambda peer: (-len(candidates.intersection(graph[peer])), peer)):
            if all(member in graph[peer] for member in group):
                group.append(peer)
        if len(group) < _MIN_GROUP_SIZE or (groups and len(group) != len(groups[0])):
            return None
        group_by_router |= dict.fromkeys(group, len(groups))
        groups.append(sorted(group))
    linked_pairs = {frozenset((group_by_router[a], group_by_router[b])) for a, b in graph.edges}
    pair_count = len(groups) * (len(groups) + 1) // 2  # includes each group with itself
    return groups if len(groups) > 1 and len(linked_pairs) == pair_count else None


def find_grid_shape(graph: Any) -> list[int] | None:
    """Return the dimensions, fastest first, of a mesh, torus or HyperX that is numbered by coordinates, or None."""
    router_count, links = len(graph), np.sort(np.array(graph.edges, int).reshape(-1, 2))
    strides = [1]
    for stride in range(2, router_count // 2 + 1):
        if router_count % stride == 0 == stride % strides[-1] and _is_product(links, stride, router_count // stride):
            strides.append(stride)
    return [b // a for a, b in itertools.pairwise([*strides, router_count])] if len(strides) > 1 else None


def _is_product(links: Any, column_count: int, row_count: int) -> bool:
    """Whether each of `links` is within a row or a column, and all rows and all columns have the same links."""
    rows, columns = np.divmod(links, column_count)
    is_in_row, is_in_column = rows[:, 0] == rows[:, 1], columns[:, 0] == columns[:, 1]
    if not ((is_in_row | is_in_column).all() and is_in_row.any() and is_in_column.any()):
        return False
    row_links, column_links = np.unique(columns[is_in_row], axis=0), np.unique(rows[is_in_column], axis=0)
    return len(row_links) * row_count + len(column_links) * column_count == len(links)
