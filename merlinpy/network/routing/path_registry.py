"""The registry of path tables in use on one graph during one run, and their maximum path length."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.rng import XorShift
from merlinpy.network.routing.connected_components import ConnectedComponents
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.initial_failures import adapt_path_table, get_route_graph, list_component_labels
from merlinpy.network.routing.live_paths import LivePaths
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.table import compile_table
from merlinpy.network.routing.unreachable import ReachabilityCache, make_unreachable_error

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext


@final
class PathRegistry:
    def __init__(self, run_context: RunContext, graph: RouterGraph, default_table: Paths) -> None:
        self.graph: Final = graph
        self.route_graph: Final = get_route_graph(run_context, graph)
        self.default_table: Final = LivePaths(adapt_path_table(default_table, self.route_graph))
        self.table_by_address: Final = vec[Paths]([self.default_table] * len(graph.router_by_address))
        self.rngs: Final = vec[XorShift]([XorShift(router + 1) for router in range(graph.size)])
        self.untimed_draws: Final = vec[i64]([0] * graph.size)  # draw count by router, replayed by the owning process
        self.components: Final = ConnectedComponents(list_component_labels(run_context, graph))
        self.uses_rng = False  # whether any router's routing reads its random stream
        self._tables: Final[dict[object, tuple[Any, LivePaths]]] = {}
        self._table_user_count: i64 = 0  # number of endpoints that have registered a table
        self._max_hops: Final[dict[bool, int]] = {}
        self._check_cache: Final = ReachabilityCache()

    @staticmethod
    def get_instance(run_context: RunContext, graph: RouterGraph, default_table: Paths) -> PathRegistry:
        key = (PathRegistry, graph)
        registry: PathRegistry = run_context.get_shared(key, lambda: PathRegistry(run_context, graph, default_table))
        return registry

    def add_table(self, table: Any) -> Paths:
        """Register an endpoint's table. A table that many endpoints use is compiled once."""
        key: object = os.fspath(table) if isinstance(table, (str, os.PathLike)) else id(table)
        if key not in self._tables:
            paths = adapt_path_table(compile_table(table, self.graph), self.route_graph)
            self._tables[key] = (table, LivePaths(paths))
        self._table_user_count += 1
        return self._tables[key][1]

    def get_nic_table(self, address: int) -> Paths | None:
        """Return the table that the endpoint at `address` has registered, or None."""
        table = self.table_by_address[address]
        return None if table is self.default_table else table

    def list_active_tables(self) -> list[LivePaths]:
        """Return the tables that at least one endpoint uses."""
        tables = [paths for _, paths in self._tables.values()]
        return tables if self._table_user_count >= len(self.table_by_address) else [*tables, self.default_table]

    def get_max_hops(self, is_nonminimal: bool) -> int:
        """Return the hop count of the longest path between routers with endpoints."""
        if is_nonminimal not in self._max_hops:
            hop_counts = [compute_max_hops(paths, is_nonminimal) for paths in self.list_active_tables()]
            self._max_hops[is_nonminimal] = max(hop_counts, default=0)
        return self._max_hops[is_nonminimal]

    def check_reachability(self, source: i64, destinations: Sequence[int]) -> None:
        """Raise `UnreachableError` unless the table of endpoint `source` has a path to each of `destinations`."""
        graph = self.graph
        paths = self.table_by_address[source]
        router = graph.router_by_address[source]
        if paths.is_complete and graph.is_connected():
            return
        if not self._check_cache.is_new(
            (paths, graph.get_reachability_key(router) if paths.is_complete else router), destinations
        ):
            return
        for address in destinations:
            destination_router = graph.router_by_address[address]
            if not graph.are_connected(router, destination_router) or not (
                paths.is_complete or destination_router == router or paths.count_paths(router, destination_router)
            ):
                raise self.make_unreachable_error(source, address)

    def make_unreachable_error(self, source: i64, address: i64) -> ConfigError:
        return make_unreachable_error(self.graph, source, address, "routing_table")


@final
class _LongestPaths:
    """The two largest path lengths into (or out of) a router, so that any one peer router can be excluded."""

    def __init__(self) -> None:
        self.largest: i64 = -1
        self.largest_router: i64 = -1
        self.second_largest: i64 = -1

    def add_length(self, hops: i64, router: i64) -> None:
        if hops > self.largest:
            self.second_largest = self.largest
            self.largest = hops
            self.largest_router = router
        else:
            self.second_largest = max(self.second_largest, hops)


def compute_max_hops(table: Paths | NextHopTable, is_nonminimal: bool) -> int:
    """Return the maximum hop count between routers with endpoints, over two segments if `is_nonminimal`."""
    graph = table.graph
    if table.is_minimal and not graph.has_terminals:
        eccentricity = graph.get_distances().get_eccentricity()
        return max(eccentricity.diameter, eccentricity.max_nonminimal_hops if is_nonminimal else i64(0))
    has_endpoints = vec[bool]([bool(addresses) for addresses in graph.endpoints])
    inbound_lengths = vec[_LongestPaths]([_LongestPaths() for _ in range(graph.size)])
    outbound_lengths = vec[_LongestPaths]([_LongestPaths() for _ in range(graph.size)])
    max_hops: i64 = 0
    for source in range(graph.size):
        if not (has_endpoints[source] or is_nonminimal):
            continue
        hop_counts = table.get_hop_counts(source)  # the result is the same for either direction
        for router in range(graph.size):
            hops = i64(hop_counts[router])
            if hops > 0:
                if has_endpoints[source] and has_endpoints[router]:
                    max_hops = max(max_hops, hops)
                if is_nonminimal and has_endpoints[source]:
                    inbound_lengths[router].add_length(hops, source)
                if is_nonminimal and has_endpoints[router]:
                    outbound_lengths[source].add_length(hops, router)
    for intermediate_router in range(graph.size):
        # A nonminimal route never ends at its source router.
        first_segment, second_segment = inbound_lengths[intermediate_router], outbound_lengths[intermediate_router]
        if first_segment.largest > 0 and second_segment.largest > 0:
            if first_segment.largest_router != second_segment.largest_router:
                max_hops = max(max_hops, first_segment.largest + second_segment.largest)
            if first_segment.second_largest > 0:
                max_hops = max(max_hops, first_segment.second_largest + second_segment.largest)
            if second_segment.second_largest > 0:
                max_hops = max(max_hops, first_segment.largest + second_segment.second_largest)
    return max_hops
