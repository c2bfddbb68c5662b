"""Destination-tag routing: each router selects one of the forwarding table's next hops."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER, PATH_END, PORT_BITS, PORT_MASK, Request
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.hashing import hash_flow, mix_hash, scale_hash
from merlinpy.network.routing.local_view import MAX_INTERMEDIATE_DRAWS, LocalView
from merlinpy.network.routing.unreachable import make_unreachable_error

NONADAPTIVE: Final = 0
ECMP: Final = 1
ADAPTIVE: Final = 2
UGAL: Final = 3


def select_flow_port(table: NextHopTable, column: vec[i64], router: i64, address: i64, flow_hash: i64) -> i64:
    """Return the port of a flow to `address` under ECMP, or under nonadaptive routing if `flow_hash` is negative.

    Return -1 if the entry is empty. Hashing the router id too avoids polarization between successive hops.
    """
    graph = table.graph
    port_count = table.load_entry(column, router, graph.router_by_address[address])
    if port_count == 0:
        return -1
    hash_value = mix_hash(flow_hash if flow_hash >= 0 else mix_hash(0, address), router)
    port = table.get_loaded_port(column, router, scale_hash(hash_value, port_count) if flow_hash >= 0 else i64(0))
    if graph.has_unequal_bundles:
        return graph.select_parallel_port(router, port, graph.flow_weights, mix_hash(hash_value, port))
    return (
        port
        if flow_hash >= 0
        else port + scale_hash(hash_value, graph.parallel_counts[graph.first_link[router] + port])
    )


def has_resolved_route(request: Request) -> bool:
    return 0 < request.path_start == len(request.steps) - 1


@final
class DestTagRouter:
    """Routes one VN at one router.

    `Request.steps` is a column of the table, or the whole route if a router has resolved or repaired it. `stage` is the
    flow hash under ECMP. `waypoint` is 1 plus the intermediate router until the packet reaches it, and otherwise 0.
    """

    def __init__(
        self, view: LocalView, table: NextHopTable, algorithm: i64, candidate_count: i64, is_overridden: bool
    ) -> None:
        self._view: Final = view
        self._graph: Final = table.graph
        self._router: Final = view.router
        self._table: Final = table
        self._algorithm: Final = algorithm
        self._candidate_count: Final = candidate_count
        self._resolves_routes: Final = algorithm <= ECMP and not is_overridden

    def admit_packet(self, request: Request, source: i64) -> bool:
        """Initialize a packet from the endpoint at `source`. Return whether its route is nonminimal."""
        column = self._table.get_endpoint_column(request.address)
        request.assign_path(column, 0)
        destination = self._graph.router_by_address[request.address]
        if destination == self._router:
            return False
        if not self._table.has_route(column, self._router, destination):
            raise make_unreachable_error(self._graph, source, request.address, "forwarding_table")
        if self._algorithm == ECMP:
            request.stage = hash_flow(self._view.seed, source, request.address, request.entropy)
        # A stored column does not change, so resolving it now gives the same route, and one that can be a packed route.
        if self._resolves_routes and (len(column) == 1 or not self._view.packets.needs_requests):
            self._resolve_route(request, column, destination)
        return self._algorithm == UGAL and self._choose_nonminimal_route(request, destination)

    def _resolve_route(self, request: Request, column: vec[i64], destination: i64) -> None:
        """Select every hop now, so that the destination's row of the distance table is fetched from memory once."""
        graph, steps = self._graph, self._table.route_buffer
        flow_hash = request.stage if self._algorithm == ECMP else i64(-1)
        if len(column) == 1:
            graph.get_distances().prefetch_row(destination)
        router = self._router
        hop_count: i64 = 0
        while router != destination:
            port = select_flow_port(self._table, column, router, request.address, flow_hash)
            router = graph.get_neighbour(router, port)
            steps[hop_count] = router << PORT_BITS | port
            hop_count += 1
        steps[hop_count] = PATH_END
        request.assign_path(steps[: hop_count + 1], 0)
        request.path_start = hop_count  # `get_path` is empty under destination-tag routing

    def select_output(self, request: Request) -> i64:
        if has_resolved_route(request):
            step = request.steps[request.cursor]
            if step == PATH_END:
                return self._graph.port_by_address[request.address]
            request.cursor += 1
            request.vc += 1
            return step & PORT_MASK
        # The packet has no column if an overridden `route` handled the previous hops.
        if len(request.steps) == 0 or request.steps[0] != PATH_END or self._has_reached_waypoint(request):
            request.waypoint = 0
            request.assign_path(self._table.get_endpoint_column(request.address), 0)
        if self._algorithm <= ECMP:
            flow_hash = request.stage if self._algorithm == ECMP else i64(-1)
            port = select_flow_port(self._table, request.steps, self._router, request.address, flow_hash)
        else:
            target_router = request.waypoint - 1 if request.waypoint else self._graph.router_by_address[request.address]
            port = self._select_least_loaded_port(request.steps, target_router, request.flits)
        if port >= 0:
            request.vc += 1
            return port
        if self._graph.router_by_address[request.address] != self._router:
            raise _make_missing_entry_error(request.address)
        return self._graph.port_by_address[request.address]

    def _has_reached_waypoint(self, request: Request) -> bool:
        return request.waypoint != 0 and not self._table.has_route(request.steps, self._router, request.waypoint - 1)

    def _select_least_loaded_port(self, column: vec[i64], destination: i64, flits: i64) -> i64:
        """Return the next hop that would finish sending `flits` first, or -1. Ties are broken uniformly at random."""
        view, table = self._view, self._table
        port_count = table.load_entry(column, self._router, destination)
        if port_count <= 1:
            return table.get_loaded_port(column, self._router, 0) if port_count else i64(-1)
        best_port: i64 = -1
        min_time: i64 = NEVER
        tie_count: i64 = 0
        for index in range(port_count):
            port = table.get_loaded_port(column, self._router, index)
            finish_time = view.get_backlog(port) + view.get_transmission_time(port, flits)
            if finish_time <= min_time:
                tie_count = tie_count + 1 if finish_time == min_time else i64(1)
                if tie_count == 1 or view.draw_below(tie_count) == 0:
                    best_port = port
                    min_time = finish_time
        return best_port

    def _choose_nonminimal_route(self, request: Request, destination: i64) -> bool:
        """Apply UGAL. The cost of a route is the minimum backlog of its first hops times its hop count."""
        view, table = self._view, self._table
        minimal_column = request.steps
        port = self._select_least_loaded_port(minimal_column, destination, request.flits)
        excess_backlog = view.get_backlog(port) - view.get_bias_time(port, request)
        if excess_backlog <= 0:
            return False
        min_cost = excess_backlog * table.count_hops(minimal_column, self._router, destination)
        min_hop_count: i64 = 0
        for _ in range(self._candidate_count):
            intermediate_router = self._draw_intermediate(minimal_column, destination)
            if intermediate_router < 0:
                break
            column = table.get_router_column(intermediate_router)
            hop_count = table.count_hops(column, self._router, intermediate_router)
            hop_count += table.count_hops(minimal_column, intermediate_router, destination)
            route_cost = (
                view.get_backlog(self._select_least_loaded_port(column, intermediate_router, request.flits)) * hop_count
            )
            if route_cost < min_cost or (route_cost == min_cost and hop_count < min_hop_count):
                min_cost = route_cost
                min_hop_count = hop_count
                request.assign_path(column, 0)
                request.waypoint = intermediate_router + 1
        return min_hop_count > 0

    def _draw_intermediate(self, minimal_column: vec[i64], destination: i64) -> i64:
        table = self._table
        for _ in range(MAX_INTERMEDIATE_DRAWS):
            intermediate_router = self._view.draw_intermediate(destination)
            if (
                intermediate_router >= 0
                and table.has_route(minimal_column, intermediate_router, destination)
                and table.has_route(table.get_router_column(intermediate_router), self._router, intermediate_router)
            ):
                return intermediate_router
        return -1


def _make_missing_entry_error(address: int) -> ConfigError:
    return ConfigError(f"the forwarding table has no local entry for endpoint {address}.")
