"""Router positions for drawings."""

import itertools
import math
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.network.graphs import structure
from merlinpy.network.graphs.graphml import Attributes

LAYOUTS = ("file", "levels", "groups", "grid", "circle", "spring")
_MAX_SPRING_ROUTERS = 2_000
_DEPTH_AXIS = (0.56, 0.38)  # the extent of a grid's third dimension, in cells


class GraphLayout:
    """Computes positions from the nodes' attributes or, where they have none, from the links."""

    def __init__(
        self, nodes: list[Attributes], router_pairs: list[tuple[int, int]], endpoint_counts: list[int]
    ) -> None:
        self._nodes, self._endpoint_counts = nodes, endpoint_counts
        self._graph: Any = nx.empty_graph(len(nodes))
        self._graph.add_edges_from(pair for pair in router_pairs if pair[0] != pair[1])
        coordinates = (
            _get_numeric_attributes(nodes, "x", "y") * (1, -1),  # the y axis of graph editors points down
            _get_numeric_attributes(nodes, "Longitude", "Latitude"),
        )
        self._file_positions = min(coordinates, key=lambda positions: int(np.isnan(positions).sum()))
        self._has_position = ~np.isnan(self._file_positions[:, 0])
        self._has_group_attributes = all("group" in node for node in nodes) and len(_group_routers(nodes)) > 1

    def choose_layout(self, max_spring_routers: int = _MAX_SPRING_ROUTERS) -> str:
        router_count = len(self._nodes)
        if 2 * self._has_position.sum() > router_count:
            return "file"
        if self._levels is not None:
            return "levels"
        if self._has_group_attributes:
            return "groups"
        if self._grid_shape:
            return "grid"
        if len(self.groups) > 1:
            return "groups"
        degrees = {degree for _, degree in self._graph.degree}
        is_dense = 2 * router_count < self._graph.number_of_edges() and len(degrees) <= 2
        return "circle" if is_dense or degrees == {2} or router_count > max_spring_routers else "spring"

    def compute_positions(self, layout: str) -> Any:
        """Return a [router, axis] array."""
        if layout not in LAYOUTS:
            raise ConfigError(f"the layout {layout!r} is unknown. {suggest_name(layout, LAYOUTS)}")
        if layout == "levels":
            return self._arrange_levels()
        if layout == "groups":
            return self._arrange_groups()
        if layout == "grid":
            return self._arrange_grid()
        if layout == "circle":
            return self._arrange_circle()
        if layout == "file":
            if not self._has_position.any():
                raise ConfigError("the layout 'file' needs nodes with x and y, or with Longitude and Latitude.")
            return self._complete_file_positions()
        if len(self._nodes) > _MAX_SPRING_ROUTERS:
            raise ConfigError(f"the layout 'spring' supports up to {_MAX_SPRING_ROUTERS:,} routers. Use 'circle'.")
        positions = nx.spring_layout(self._graph, iterations=200 if len(self._nodes) < 500 else 50, seed=0)
        return np.array([positions[router] for router in self._graph])

    @cached_property
    def groups(self) -> list[list[int]]:
        """The routers of each `group`, or else of each group of a dragonfly. Any other graph is one group."""
        groups = _group_routers(self._nodes)
        if len(groups) > 1 or self._grid_shape:
            return groups
        return structure.find_dragonfly_groups(self._graph) or groups

    @cached_property
    def _grid_shape(self) -> list[int] | None:
        return structure.find_grid_shape(self._graph)

    @cached_property
    def _levels(self) -> Any:
        """The `level` attributes, or else the levels of a tree or a folded Clos; or None."""
        levels = _get_numeric_attributes(self._nodes, "level")[:, 0]
        if not np.isnan(levels).any():
            return levels
        leaves = [router for router, count in enumerate(self._endpoint_counts) if count]
        levels = structure.find_clos_levels(self._graph, leaves)
        return structure.find_levels_by_degree(self._graph) if levels is None and not self._grid_shape else levels

    def _arrange_levels(self) -> Any:
        """Spread the routers of each subtree, such as a pod, evenly above the subtrees that they join."""
        levels = self._levels
        if levels is None:
            raise ConfigError("the layout 'levels' needs a tree, or a numeric 'level' attribute on every node.")
        x_positions, stack = np.zeros(len(levels)), [(_build_subtrees(self._graph, levels), 0)]
        while stack:
            subtree, left_edge = stack.pop()
            # Routers with the same neighbours, such as the cores of one plane, are adjacent.
            routers = sorted(subtree.routers, key=lambda router: min(self._graph[router], default=router))
            x_positions[routers] = left_edge + subtree.width * (np.arange(len(routers)) + 0.5) / max(len(routers), 1)
            for child in subtree.children:
                stack.append((child, left_edge))
                left_edge += child.width
        return np.column_stack((x_positions / (x_positions.max() + x_positions.min()), levels))

    def _arrange_groups(self) -> Any:
        """Put each group on a small circle, and those on a large one."""
        if len(self.groups) < 2:
            raise ConfigError("the layout 'groups' needs a dragonfly, or nodes with different 'group' attributes.")
        positions, radius = np.zeros((len(self._nodes), 2)), 0.55 * math.sin(math.pi / len(self.groups))
        for index, routers in enumerate(self.groups):
            turn = index / len(self.groups)
            offsets = _get_circle_points(turn + (np.arange(len(routers)) + 0.5) / len(routers))
            positions[routers] = _get_circle_points(np.array([turn])) + radius * offsets
        return positions

    def _arrange_grid(self) -> Any:
        """Draw two dimensions as rows and columns, the third in depth, and any others as copies of that block."""
        if not self._grid_shape:
            raise ConfigError("the layout 'grid' needs a mesh, torus or HyperX whose nodes are in coordinate order.")
        positions = np.zeros((1, 2))
        for dimension, size in enumerate(self._grid_shape):
            if dimension == 2:
                step = np.array(_DEPTH_AXIS) / max(size - 1, 2)
            else:
                extents = np.ptp(positions, axis=0)
                step = np.eye(2)[extents.argmin()] * (extents.min() + 1)
            positions = np.concatenate([positions + index * step for index in range(size)])
        return positions * (1, -1)

    def _arrange_circle(self) -> Any:
        router_count, groups = len(self._nodes), self.groups
        if len(groups) == 1 and all(degree == 2 for _, degree in self._graph.degree):
            groups = [list(nx.dfs_preorder_nodes(self._graph))]
        slot_indices = np.zeros(router_count)
        for gap_count, routers in enumerate(groups):
            slot_indices[routers] = gap_count
        slot_indices[[router for routers in groups for router in routers]] += np.arange(router_count)
        return _get_circle_points(slot_indices / (router_count + len(groups) * (len(groups) > 1)))

    def _complete_file_positions(self) -> Any:
        """Position each router without coordinates near the centroid of its neighbours, in breadth-first order."""
        positions = self._file_positions.copy()
        origin, extent = np.nanmin(positions, axis=0), np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0)
        offset_length = 0.04 * (extent.max() or 1.0)
        layers = nx.bfs_layers(self._graph, np.flatnonzero(self._has_position).tolist())
        next(layers)
        for index, router in enumerate(router for layer in layers for router in layer):
            angle = index * math.pi * (3 - math.sqrt(5))  # the golden angle separates the children of one router
            centroid = np.nanmean(positions[list(self._graph[router])], axis=0)
            positions[router] = centroid + offset_length * np.array([math.cos(angle), math.sin(angle)])
        unreached_routers = np.flatnonzero(np.isnan(positions[:, 0]))  # these form a row below the others
        for index, router in enumerate(unreached_routers):
            positions[router] = origin + offset_length * np.array([25 * index / len(unreached_routers), -3])
        return positions


class _Subtree(NamedTuple):
    """A connected component of the routers up to one level. `routers` are those of that level."""

    routers: list[int]
    children: list[_Subtree]
    width: int


def _build_subtrees(graph: Any, levels: Any) -> _Subtree:
    """Return a root without routers, whose children are the connected components of `graph`."""
    components: Any = nx.utils.UnionFind()
    subtrees: dict[int, _Subtree] = {}  # by a router of the component
    for level, level_routers in itertools.groupby(sorted(graph, key=levels.__getitem__), levels.__getitem__):
        routers = list(level_routers)
        links = [(router, peer) for router, peer in graph.edges(routers) if levels[peer] <= level]
        child_keys = dict.fromkeys(components[peer] for _, peer in links if levels[peer] < level)
        for link in links:
            components.union(*link)
        routers_by_key, children_by_key = defaultdict(list), defaultdict(list)
        for router in routers:
            routers_by_key[components[router]].append(router)
        for key in child_keys:
            children_by_key[components[key]].append(subtrees.pop(key))
        subtrees |= {key: _join_subtrees(members, children_by_key[key]) for key, members in routers_by_key.items()}
    return _join_subtrees([], list(subtrees.values()))


def _join_subtrees(routers: list[int], children: list[_Subtree]) -> _Subtree:
    width = sum(child.width for child in children) or len(routers)
    return _Subtree(routers, sorted(children, key=lambda child: child.routers[0]), width)


def _get_circle_points(turns: Any) -> Any:
    """Return the points of the unit circle at `turns`, clockwise from the top."""
    return np.column_stack((np.sin(2 * math.pi * turns), np.cos(2 * math.pi * turns)))


def _get_numeric_attributes(nodes: list[Attributes], *keys: str) -> Any:
    """Return a [node, key] array, whose row is NaN unless the node has a finite number for each of `keys`."""
    rows = np.full((len(nodes), len(keys)), np.nan)
    for index, node in enumerate(nodes):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            rows[index] = [float(node[key]) for key in keys]
    rows[~np.isfinite(rows).all(axis=1)] = np.nan
    return rows


def _group_routers(nodes: list[Attributes]) -> list[list[int]]:
    groups = defaultdict(list)
    for router, node in enumerate(nodes):
        groups[str(node.get("group"))].append(router)
    return list(groups.values())
