"""PolarFly and PolarStar routing."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64, mypyc_attr

from merlinpy.engine.request import NEVER, PORT_MASK, Request
from merlinpy.engine.statistics import Accumulator, Statistic
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.topologies.layouts.polar import POLAR_ALGORITHMS, PolarFlyParams, PolarStarParams
from merlinpy.network.topologies.regular import RegularRouting

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

# Indices into POLAR_ALGORITHMS.
_MINIMAL: Final = 0
_VALIANT: Final = 1
_UGAL: Final = 2
_UGAL_PF: Final = 3

_CANDIDATE_COUNT: Final = 4  # nonminimal routes that UGAL compares


def _declare_hop_statistics(max_hops: int) -> dict[str, Statistic]:
    text = "Packets that the topology's own routing brought to this router in {} hop(s)."
    return {f"hopcount{hops}": Statistic("packets", text.format(hops), 0) for hops in range(1, max_hops + 1)}


@final
class RemoteHops:
    """The (destination router, hop count) of each untimed message whose destination is in another process."""

    def __init__(self) -> None:
        self.messages: Final[list[tuple[int, int]]] = []


@final
class FirstHopTable:
    """The first link of a shortest path for each router pair. Rows are built lazily."""

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._rows: Final = vec[vec[i32]]([vec[i32]() for _ in range(graph.size)])

    def get_link(self, source: i64, destination: i64) -> i64:
        if len(self._rows[source]) == 0:
            self._add_row(source)
        return i64(self._rows[source][destination])

    def get_next_router(self, source: i64, destination: i64) -> i64:
        return self._graph.link_targets[self._graph.first_link[source] + self.get_link(source, destination)]

    def _add_row(self, source: i64) -> None:
        tree = self._graph.build_tree(source)
        row = vec[i32]([0] * self._graph.size)
        for index in range(1, tree.size):
            router = i64(tree.order[index])
            parent = i64(tree.parent[router])
            row[router] = i32(self._graph.steps[i64(tree.arc[router])] & PORT_MASK) if parent == source else row[parent]
        self._rows[source] = row


@mypyc_attr(allow_interpreted_subclasses=True)
class PolarRouting(RegularRouting):
    """Shortest-path routing, towards `Request.waypoint` while `stage` is 1. Each later hop increments the VC."""

    def __init__(self, context: ComponentContext, diameter: i64, bias: i64) -> None:
        super().__init__(context)
        self._algorithms: Final = self._parse_algorithms("algorithm", self.params.algorithm, POLAR_ALGORITHMS)
        graph = self._layout.graph
        self._router_count: Final[i64] = graph.size
        run_context = context.run_context
        self._first_hops: Final[FirstHopTable] = run_context.get_shared(
            (FirstHopTable, graph), lambda: FirstHopTable(graph)
        )
        self._neighbours: Final = vec[i64](self._layout.neighbours[self.router_id])
        self._diameter: Final = diameter
        self._bias: Final = bias  # bias towards the minimal route, in flits
        statistic_names = _declare_hop_statistics(2 * diameter)
        self._hop_counts: Final = vec[Accumulator]([self.statistic(name) for name in statistic_names])
        self._peers: Final[dict[int, PolarRouting]] = run_context.get_shared((PolarRouting, graph), dict)

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self._peers[self.router_id] = self

    def _count_algorithm_vcs(self, vn: int) -> int:
        return self._diameter if self._algorithms[vn] == _MINIMAL else 2 * self._diameter

    def _is_deterministic(self) -> bool:
        return set(self.params.algorithm) == {"MINIMAL"}

    def _is_minimal(self, vn: i64) -> bool:
        return self._algorithms[vn] == _MINIMAL

    def _select_output(self, request: Request, port: i64) -> i64:
        destination_router = self.router_of(request.address)
        if destination_router == self.router_id:
            first_vc = self._first_vcs[request.network_vn]
            if port >= self._hosts_per_router:
                self._hop_counts[request.vc - first_vc].add(1)
            request.vc = first_vc
            return self.exit_port(request.address)
        if port >= self._hosts_per_router:
            request.vc += 1
        elif self._algorithms[request.network_vn] != _MINIMAL:
            request.waypoint = self._choose_waypoint(
                self._algorithms[request.network_vn], destination_router, request.vc
            )
            if request.waypoint != destination_router:
                request.stage = 1
                self.nonminimal_count += 1
        if request.waypoint == self.router_id:
            request.stage = 0
        return self._get_port_to(request.waypoint if request.stage else destination_router)

    def route_untimed(self, destination: int) -> None:
        """Consume the random draws of a packet and update the hop statistics, as SST does for untimed messages."""
        destination_router = self.router_of(destination)
        if destination_router == self.router_id:
            return
        waypoint = destination_router
        if self._algorithms[0] != _MINIMAL:
            waypoint = self._choose_waypoint(self._algorithms[0], destination_router, 0)
        router = self.router_id
        hops: i64 = 0
        while router != destination_router:
            waypoint = destination_router if waypoint == router else waypoint
            router = self._first_hops.get_next_router(router, waypoint)
            hops += 1
        peer = self._peers.get(destination_router)
        if peer is None:  # the destination router is in another process
            self._context.run_context.get_shared(RemoteHops, RemoteHops).messages.append((destination_router, hops))
        else:
            peer.record_hops(hops)

    @final
    def record_hops(self, hops: i64) -> None:
        """Count an untimed message that reached this router in `hops` hops."""
        self._hop_counts[hops - 1].add(1)

    @final
    def _get_port_to(self, router: i64) -> i64:
        return self._hosts_per_router + self._first_hops.get_link(self.router_id, router)

    @final
    def _choose_waypoint(self, algorithm: i64, destination_router: i64, vc: i64) -> i64:
        """Return the intermediate router, or `destination_router` for the minimal route."""
        if algorithm == _VALIANT:
            return self._draw_excluding(self._router_count, self.router_id)
        minimal_port = self._get_port_to(destination_router)
        best_waypoint = destination_router
        min_queue_length: i64 = NEVER
        for _ in range(i64(_CANDIDATE_COUNT)):
            candidate = self._draw_candidate(algorithm, destination_router, minimal_port)
            queue_length = self.queue_length(self._get_port_to(candidate), vc)
            if queue_length < min_queue_length:
                min_queue_length = queue_length
                best_waypoint = candidate
        weight = 3 * min_queue_length // 2 if algorithm == _UGAL_PF else 2 * min_queue_length
        return destination_router if self.queue_length(minimal_port, vc) < weight + self._bias else best_waypoint

    def _draw_candidate(self, algorithm: i64, destination_router: i64, minimal_port: i64) -> i64:
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class PolarFlyRouting(PolarRouting):
    Params: ClassVar[Any] = PolarFlyParams
    STATISTICS: ClassVar[dict[str, Statistic]] = _declare_hop_statistics(4)

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context, 2, 50)

    def _draw_candidate(self, algorithm: i64, destination_router: i64, minimal_port: i64) -> i64:
        """UGAL_PF samples a neighbour, unless the destination is a neighbour."""
        if algorithm == _UGAL_PF and self._neighbours[minimal_port - self._hosts_per_router] != destination_router:
            return self._neighbours[self._rng.next_below(len(self._neighbours))]
        return self._draw_excluding(self._router_count, self.router_id)


@mypyc_attr(allow_interpreted_subclasses=True)
class PolarStarRouting(PolarRouting):
    Params: ClassVar[Any] = PolarStarParams
    STATISTICS: ClassVar[dict[str, Statistic]] = _declare_hop_statistics(6)

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context, 3, 33)

    def _draw_candidate(self, algorithm: i64, destination_router: i64, minimal_port: i64) -> i64:
        """Sample an intermediate router whose first port differs from `minimal_port`."""
        while True:
            candidate = self._draw_excluding(self._router_count, self.router_id)
            if self._get_port_to(candidate) != minimal_port:
                return candidate
