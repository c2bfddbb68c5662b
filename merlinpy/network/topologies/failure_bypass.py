"""Routes a regular topology's packets around the links that are down from the start."""

from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import Request
from merlinpy.network.routing.distances import get_residue
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import scale_hash
from merlinpy.network.routing.initial_failures import get_route_graph
from merlinpy.network.routing.shortest import AllShortestPaths

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.network.topologies.layouts.base import Layout

_NO_ROUTER: Final = -1  # the port leads to an endpoint
_DOWN: Final = -2


@final
class FailureBypass:
    """One router's view of the surviving graph."""

    def __init__(self, run_context: RunContext, layout: Layout, router: i64) -> None:
        graph = get_route_graph(run_context, layout.graph)
        self.down_links: Final[frozenset[tuple[int, int]]] = run_context.graph.down_links[layout.graph]
        self._graph: Final[RouterGraph] = graph
        self._router: Final = router
        self._paths: Final[AllShortestPaths] = run_context.get_shared(
            (FailureBypass, graph), lambda: AllShortestPaths(graph)
        )
        self._neighbours: Final = vec[i64]([_NO_ROUTER] * layout.get_radix(router))  # by port
        for port, peer, _ in layout.iterate_working_links(router):
            self._neighbours[port] = _DOWN if (router, peer) in self.down_links else peer

    def get_max_hops(self) -> int:
        """Return the length of the longest shortest path from any router to an endpoint."""
        eccentricity = self._graph.get_distances().get_eccentricity()
        return max(list(eccentricity.largest))

    def is_usable(self, port: i64, address: i64, is_minimal: bool) -> bool:
        """Return whether `port` is up and, if `is_minimal`, is on a shortest surviving path to `address`."""
        neighbour = self._neighbours[port]
        if neighbour < 0 or not is_minimal:
            return neighbour != _DOWN
        distances = self._graph.get_distances().get_row(self._graph.router_by_address[address])
        return get_residue(distances, neighbour) == get_residue(distances, self._router) - 1 & 3

    def assign_path(self, request: Request, hash_value: i64) -> None:
        """Assign the shortest surviving path that the 32-bit `hash_value` selects."""
        destination = self._graph.router_by_address[request.address]
        path_index = scale_hash(hash_value, self._paths.count_paths(self._router, destination))
        self._paths.assign_path(request, self._router, destination, path_index)
        request.stage = -1 - (hash_value & 0xFFFF)
