"""Path length distribution and channel dependencies of a table, over the routers that have endpoints."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK
from merlinpy.network.routing.forwarding import NextHopTable, count_ports, get_max_hops, get_port
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.route_dag import BY_HOP_COUNT, PER_PACKET
from merlinpy.network.routing.shortest import AllShortestPaths, CapacityPaths, get_multipath_dag


@final
class PathStatistics:
    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._edge_routers: Final = vec[i64]([router for router, addresses in enumerate(graph.endpoints) if addresses])
        self.lengths = vec[float]()  # pair count by hop count; each path contributes its fraction of the pair
        self.choice_count = 0.0  # total number of paths, or of first hops, over all pairs
        self.missing_count: i64 = 0  # number of pairs without a route
        # Whether a route uses the turn, indexed by [link][output port at the link's target].
        self._turns: Final = vec[vec[bool]]([vec[bool]() for _ in graph.link_targets])

    def _record_length(self, hop_count: i64, fraction: float) -> None:
        while len(self.lengths) <= hop_count:
            self.lengths = append(self.lengths, 0.0)
        self.lengths[hop_count] += fraction

    def _record_turn(self, link: i64, port: i64) -> None:
        if len(self._turns[link]) == 0:
            self._turns[link] = vec[bool]([False] * len(self._graph.neighbours[self._graph.link_targets[link]]))
        self._turns[link][port] = True

    def list_dependencies(self) -> tuple[list[int], list[int]]:
        """Return the channel dependencies as parallel lists of upstream links and downstream links."""
        upstream_links: list[int] = []
        downstream_links: list[int] = []
        for link in range(len(self._turns)):
            is_port_used = self._turns[link]
            for port in range(len(is_port_used)):
                if is_port_used[port]:
                    upstream_links.append(link)
                    downstream_links.append(self._graph.first_link[self._graph.link_targets[link]] + port)
        return upstream_links, downstream_links

    def add_paths(self, paths: Paths) -> None:
        if isinstance(paths, (AllShortestPaths, CapacityPaths)):
            self.add_next_hops(NextHopTable(self._graph, True, i64(BY_HOP_COUNT if paths.is_minimal else PER_PACKET)))
            self.choice_count = 0.0
            for destination in self._edge_routers:
                path_counts = get_multipath_dag(paths, destination).get_path_counts()
                for source in self._edge_routers:
                    self.choice_count += path_counts[source] if source != destination else 0.0
            return
        for source in self._edge_routers:
            for destination in self._edge_routers:
                if source != destination:
                    self._add_pair(paths, source, destination)

    def _add_pair(self, paths: Paths, source: i64, destination: i64) -> None:
        fractions = paths.get_fractions(source, destination)
        if len(fractions) == 0:
            self.missing_count += 1
        self.choice_count += float(len(fractions))
        for index in range(len(fractions)):
            paths.select_path(source, destination, index)
            steps, i = paths.selected.steps, paths.selected.start
            router = source
            while steps[i + 1] != PATH_END:
                self._record_turn(self._graph.first_link[router] + (steps[i] & PORT_MASK), steps[i + 1] & PORT_MASK)
                router = steps[i] >> PORT_BITS
                i += 1
            self._record_length(i + 1 - paths.selected.start, fractions[index])

    def add_next_hops(self, table: NextHopTable) -> None:
        """Add a forwarding table. A pair counts its longest route, averaged over the destination's endpoints."""
        graph = self._graph
        targets = set(table.list_targets())
        for destination in self._edge_routers:
            addresses = graph.endpoints[destination]
            overridden_addresses = [address for address in addresses if graph.size + address in targets]
            for address in overridden_addresses:
                self._add_column(table.get_column(graph.size + address), 1 / len(addresses))
            if len(overridden_addresses) < len(addresses):
                self._add_column(table.get_column(destination), 1 - len(overridden_addresses) / len(addresses))
            columns = [table.get_column(graph.size + address) for address in overridden_addresses]
            if len(overridden_addresses) < len(addresses):
                columns.append(table.get_column(destination))
            for source in self._edge_routers:
                is_missing = any(count_ports(column, source) == 0 for column in columns)
                if is_missing and source != destination:
                    self.missing_count += 1

    def _add_column(self, column: vec[i64], fraction: float) -> None:
        graph = self._graph
        is_visited = vec[bool]([False] * graph.size)
        visit_order = self._edge_routers[:]
        for source in self._edge_routers:
            is_visited[source] = True
            if count_ports(column, source):
                self._record_length(get_max_hops(column, source), fraction)
                self.choice_count += fraction * float(count_ports(column, source))
        expanded_count: i64 = 0
        while expanded_count < len(visit_order):
            router = visit_order[expanded_count]
            expanded_count += 1
            for index in range(count_ports(column, router)):
                link = graph.first_link[router] + get_port(column, router, index)
                peer = graph.link_targets[link]
                for next_index in range(count_ports(column, peer)):
                    self._record_turn(link, get_port(column, peer, next_index))
                if not is_visited[peer]:
                    is_visited[peer] = True
                    visit_order = append(visit_order, peer)
