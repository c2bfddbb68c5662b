"""A controller that repairs paths when links fail."""

from itertools import pairwise, permutations
from typing import Any

import networkx as nx

from merlinpy import Controller, LinkEvent

Paths = list[tuple[float, list[int]]]


class FastReroute(Controller):
    """Reroutes source-routed traffic around a link on its failure event, and reverts when the link is restored.

    A repaired path keeps its weight and its longest usable prefix. Unaffected paths do not change.
    """

    def prepare(self) -> None:
        self.primary_paths: dict[tuple[int, int], Paths] = {}  # only for pairs that have been rerouted
        self.backup_paths: dict[tuple[int, int], Paths | None] = {}

    def on_link_event(self, event: LinkEvent, view: Any) -> None:
        if event.kind == "bandwidth":
            return
        path_updates = {}
        for source, destination in permutations(view.hosts, 2):
            router_pair = source, destination
            primary_paths = self.primary_paths.get(router_pair) or view.paths(*router_pair)
            repaired_paths = [
                (weight, path) for weight, hops in primary_paths if (path := find_bypass(view, [source, *hops]))
            ]
            # A disconnected pair has no backup path, so it reverts to its table entry.
            backup_paths = (
                None
                if repaired_paths == primary_paths or not any(weight for weight, _ in repaired_paths)
                else repaired_paths
            )
            if backup_paths != self.backup_paths.get(router_pair):
                self.primary_paths[router_pair] = primary_paths
                self.backup_paths[router_pair] = path_updates[router_pair] = backup_paths
        self.install(paths=path_updates)


def find_bypass(view: Any, routers: list[int]) -> list[int]:
    """Return the hops of a path that follows `routers` up to the first failed link, or [] if no path exists."""
    graph = view.graph
    failed_index = next((i for i, link in enumerate(pairwise(routers)) if not graph.has_edge(*link)), None)
    if failed_index is None:
        return routers[1:]
    if not nx.has_path(graph, routers[0], routers[-1]):
        return []
    for start_index in (failed_index, 0):  # reroute from the source if a local repair exceeds max_hops
        path_suffix = nx.shortest_path(graph, routers[start_index], routers[-1])
        # Joining at the first common router avoids a loop.
        join_index = next(i for i, router in enumerate(routers) if router in path_suffix)
        hops: list[int] = (routers[:join_index] + path_suffix[path_suffix.index(routers[join_index]) :])[1:]
        if len(hops) <= view.max_hops:
            return hops
    return []
