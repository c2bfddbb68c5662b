"""The router graph as flat arrays: routers, directed links and endpoints."""

from collections.abc import Sequence
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK
from merlinpy.engine.shortest_paths import Digraph, ShortestPathTree
from merlinpy.network.routing.distances import DistanceTable
from merlinpy.network.routing.load_splitting import prune_for_flows, prune_for_packets

MAX_EXPLICIT_ROUTERS: Final = 400
"""Up to this router count, tables with an explicit entry per pair fit in the CPU cache and are the fastest."""


@final
class RouterGraph:
    """`neighbours[r]` has the neighbour on each router-to-router port of r. Parallel links have adjacent ports.

    The following ports connect r's endpoints, whose addresses are `endpoints[r]`. The routers `terminals` do not
    forward: a path may only start or end at them. The router pairs in `down_links` keep their ports and have no
    arc, so no computed route uses them.
    """

    def __init__(
        self,
        names: list[str],
        neighbours: list[list[int]],
        endpoints: list[list[int]],
        terminals: Sequence[int] = (),
        down_links: frozenset[tuple[int, int]] = frozenset(),
    ) -> None:
        self.down_links: Final = down_links
        self._physical_graph: RouterGraph | None = None
        self.size: Final[i64] = len(names)
        self.names: Final = names
        self.neighbours: Final = neighbours
        self.endpoints: Final = endpoints
        self.terminals: Final = terminals
        # With terminals, reachability is not transitive, and `get_distances` does not apply.
        self.has_terminals: Final[bool] = len(terminals) > 0
        self.is_large: Final[bool] = len(names) > MAX_EXPLICIT_ROUTERS and not terminals  # routes are implicit
        self._depths_by_root: Final[dict[int, vec[i32]]] = {}  # filled only if `has_terminals`
        self.node_attributes: list[dict[str, Any]] = []  # attributes of each router; empty unless imported
        endpoint_count = sum(map(len, endpoints))
        self.router_by_address: Final = vec[i64]([0] * endpoint_count)  # indexed by endpoint address
        self.port_by_address: Final = vec[i64]([0] * endpoint_count)
        # One step, `neighbour << PORT_BITS | port`, per distinct neighbour, using the lowest port to that neighbour.
        steps = vec[i64]()
        successors: list[list[int]] = [[] for _ in neighbours]
        self._components: Final = DisjointSets(len(names))
        for router, row in enumerate(neighbours):
            if len(row) + len(endpoints[router]) > PORT_MASK:
                raise ConfigError(f"router {names[router]} has more ports than the limit of {PORT_MASK:,}.")
            for port, neighbour in enumerate(row):
                if down_links and (router, neighbour) in down_links:
                    continue
                if neighbour != router and (port == 0 or row[port - 1] != neighbour):
                    steps = append(steps, neighbour << PORT_BITS | port)
                    successors[router].append(neighbour)
                    self._components.merge_sets(neighbour, router)
            for index, address in enumerate(endpoints[router]):
                self.router_by_address[address] = router
                self.port_by_address[address] = len(row) + index
        self.steps: Final = steps
        self.adjacency: Final = Digraph(successors, terminals)  # its arcs are indexed like `steps`
        self.first_step: Final = self.adjacency.first_arc
        # Directed links are numbered by router and then by port.
        first_link = vec[i64]([0])
        for row in neighbours:
            first_link = append(first_link, first_link[-1] + len(row))
        self.first_link: Final = first_link
        self.link_targets: Final = vec[i64]([neighbour for row in neighbours for neighbour in row])  # indexed by link
        self.is_simple: Final[bool] = len(steps) == len(self.link_targets)  # every link is an arc
        # Indexed by link: the number of parallel links in its bundle, starting at that link.
        self.parallel_counts: Final = vec[i64]([1] * len(self.link_targets))
        for router_id in range(self.size):
            for link in range(first_link[router_id + 1] - 2, first_link[router_id] - 1, -1):
                if self.link_targets[link] == self.link_targets[link + 1]:
                    self.parallel_counts[link] = self.parallel_counts[link + 1] + 1
        # Indexed by link; `bandwidths` is empty if all capacities are equal. Weights are relative within a bundle.
        self.bandwidths = vec[float]()
        self.packet_weights = vec[float]()
        self.flow_weights = vec[float]()
        self.has_unequal_bundles = False  # whether any parallel links differ in bandwidth
        self._distances: DistanceTable | None = None
        self._router_ids: Final[dict[Any, int]] = {}

    def exclude_links(self, down_links: frozenset[tuple[int, int]]) -> RouterGraph:
        """Return the physical graph without the arcs of `down_links`, which has both directions of each link."""
        graph = RouterGraph(self.names, self.neighbours, self.endpoints, self.terminals, down_links)
        graph._physical_graph = self.get_physical_graph()
        graph.node_attributes = self.node_attributes
        graph.bandwidths = self.bandwidths
        graph.packet_weights = self.packet_weights
        graph.flow_weights = self.flow_weights
        graph.has_unequal_bundles = self.has_unequal_bundles
        return graph

    def get_physical_graph(self) -> RouterGraph:
        """Return the graph with all links, including those that are down."""
        return self._physical_graph or self

    def find_router(self, node: Any) -> i64:
        """Return the router id for `node`, which is a router id or a node name, or -1 if it is unknown."""
        if not self._router_ids:
            for router, name in enumerate(self.names):
                self._router_ids[router] = self._router_ids[name] = router
        try:
            return self._router_ids.get(node, -1)
        except TypeError:
            return -1

    def get_step(self, router: i64, neighbour: i64) -> i64:
        """Return the step from `router` to `neighbour`, or PATH_END if they are not adjacent."""
        arc = self.adjacency.find_arc(router, neighbour)
        return self.get_arc_step(router, arc) if arc >= 0 else i64(PATH_END)

    def get_arc_step(self, router: i64, arc: i64) -> i64:
        if self.is_simple:  # this avoids a cache miss in `steps`
            return i64(self.adjacency.heads[arc]) << PORT_BITS | arc - self.first_step[router]
        return self.steps[arc]

    def get_neighbour(self, router: i64, port: i64) -> i64:
        if self.is_simple:  # a route lookup has just read these smaller arrays
            return i64(self.adjacency.heads[self.first_step[router] + port])
        return self.link_targets[self.first_link[router] + port]

    def format_router(self, router: int) -> str:
        """Format a router for messages: its id, followed by its node name if that differs."""
        has_name = 0 <= router < len(self.names) and self.names[router] != str(router)
        return f"{router} ({self.names[router]!r})" if has_name else str(router)

    def build_tree(self, root: i64) -> ShortestPathTree:
        """Breadth-first search from `root`. Visiting neighbours in port order breaks ties as networkx does."""
        return self.adjacency.search_breadth_first(root)

    def get_distances(self) -> DistanceTable:
        distances = self._distances
        return distances if distances is not None else self._create_distances()

    def _create_distances(self) -> DistanceTable:
        distances = self._distances = DistanceTable(self.adjacency, [bool(addresses) for addresses in self.endpoints])
        return distances

    def get_component(self, router: i64) -> i64:
        """Return the router that represents the connected component of `router`."""
        return self._components.find_root(router)

    def list_component_labels(self) -> list[int]:
        return [self.get_component(router) for router in range(self.size)]

    def is_connected(self) -> bool:
        """Return whether every pair of routers is known to have a path."""
        return self._components.set_count == 1 and not self.has_terminals

    def get_reachability_key(self, router: i64) -> i64:
        """Return a key that is equal only for routers that can reach the same routers."""
        return router if self.has_terminals else self.get_component(router)

    def check_forwarding(self, router: i64) -> None:
        """Raise ConfigError if a path may not pass through `router`."""
        if self.adjacency.is_terminal(router):
            raise ConfigError(f"a path passes through router {self.format_router(router)}, whose 'forwards' is false.")

    def are_connected(self, router: i64, other_router: i64) -> bool:
        if self.has_terminals:
            if other_router not in self._depths_by_root:
                self._depths_by_root[other_router] = self.build_tree(other_router).depth
            return self._depths_by_root[other_router][router] >= 0
        return self.is_connected() or self.get_component(router) == self.get_component(other_router)

    def set_bandwidths(self, bandwidths: list[float]) -> None:
        """Make the default routes that are computed from now on depend on these bandwidths, one per link."""
        self.bandwidths = vec[float](bandwidths)
        self.packet_weights = vec[float](bandwidths)
        self.flow_weights = vec[float](bandwidths)
        self.has_unequal_bundles = False
        bundle_types: set[tuple[int, float]] = set()
        for router in range(self.size):
            for arc in range(self.first_step[router], self.first_step[router + 1]):
                link = self.first_link[router] + (self.steps[arc] & PORT_MASK)
                link_count = self.parallel_counts[link]
                bundle_types.add((link_count, self.bandwidths[link]))
                if link_count > 1 and len(set(bandwidths[link : link + link_count])) > 1:
                    self._compute_bundle_weights(link, link_count)
        if len(bundle_types) < 2 and not self.has_unequal_bundles:
            self.bandwidths = vec[float]()

    def _compute_bundle_weights(self, link: i64, link_count: i64) -> None:
        self.has_unequal_bundles = True
        packet_weights, flow_weights = (
            self.bandwidths[link : link + link_count],
            self.bandwidths[link : link + link_count],
        )
        prune_for_packets(packet_weights, link_count)
        throughput = prune_for_flows(flow_weights, vec[float]([1.0] * link_count), link_count)
        flow_weight = throughput / len([weight for weight in flow_weights if weight > 0])
        for i in range(link_count):
            self.packet_weights[link + i] = packet_weights[i]
            self.flow_weights[link + i] = flow_weight if flow_weights[i] > 0 else 0.0

    def select_parallel_port(self, router: i64, port: i64, weights: vec[float], random_word: i64) -> i64:
        """Return `port` or a parallel one, sampled by the 32-bit `word` in proportion to the links' `weights`."""
        first_link = self.first_link[router]
        link = first_link + port
        while link > first_link and self.link_targets[link - 1] == self.link_targets[link]:
            link -= 1
        threshold = 0.0
        for i in range(link, link + self.parallel_counts[link]):
            threshold += weights[i]
        threshold *= float(random_word) / 4294967296.0
        while threshold >= weights[link]:
            threshold -= weights[link]
            link += 1
        return link - first_link
