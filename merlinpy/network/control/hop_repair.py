"""DijkstraController's next-hop updates, which avoid failed links."""

from typing import TYPE_CHECKING, Any

from merlinpy.network.routing.route_dag import build_default_dag

if TYPE_CHECKING:
    from merlinpy.network.control.view import View
    from merlinpy.network.routing.forwarding import NextHopTable
    from merlinpy.network.routing.graph import RouterGraph

type Entries = dict[tuple[int, Any], list[int]]


class HopRepair:
    """Replaces a target's base entries by the surviving default routes while any of them uses a failed link.

    Routers that are disconnected from the target keep their base entries, which end at a failed link and cannot loop.
    """

    def __init__(self, table: NextHopTable) -> None:
        self._base_table = table.copy()
        self._changed_targets: set[int] = set()

    def compute_updates(self, view: View) -> list[Entries]:
        """Return one update for each target whose entries may have to change."""
        graph, base_table, down_links = self._base_table.graph, self._base_table, view._get_down_links()
        surviving_graph = graph.exclude_links(frozenset(down_links))
        affected_targets = {
            target
            for target in base_table.list_targets()
            if any(neighbour in base_table.get_next_hops(router, target) for router, neighbour in down_links)
        }
        self._changed_targets |= affected_targets
        return [
            self._compute_entries(target, surviving_graph if target in affected_targets else None)
            for target in sorted(self._changed_targets)
        ]

    def _compute_entries(self, target: int, surviving_graph: RouterGraph | None) -> Entries:
        base_table, graph = self._base_table, self._base_table.graph
        destination = target if target < graph.size else ("endpoint", target - graph.size)
        entries = {(router, destination): base_table.get_next_hops(router, target) for router in range(graph.size)}
        if surviving_graph is None:
            self._changed_targets.remove(target)
            return entries
        target_router = target if target < graph.size else graph.router_by_address[target - graph.size]
        dag = build_default_dag(surviving_graph, target_router, base_table.granularity)
        for router in range(graph.size):
            if next_hops := dag.list_next_hops(router):
                rotation_offset = (router + target) % len(next_hops)  # spreads the first next hops over the links
                entries[router, destination] = next_hops[rotation_offset:] + next_hops[:rotation_offset]
        return entries
