"""Source routing on a regular topology."""

from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, PORT_MASK, Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import append_checked_path

if TYPE_CHECKING:
    from merlinpy.network.topologies.layouts.base import Layout


@final
class SourceRouteForwarder:
    """Maps the steps of a packet's path to one router's ports, selecting among parallel links at random.

    A negative `Request.stage` is a flow hash, which selects the parallel link instead.
    """

    def __init__(self, layout: Layout, router: i64) -> None:
        bundles = list(layout.group_ports_by_neighbour(router).values())
        self._graph: Final[RouterGraph] = layout.graph
        self._router: Final = router
        self._ports: Final = vec[i64]([port for ports in bundles for port in ports])
        self._first_link: Final[i64] = self._graph.first_link[router]
        self._rng: Final = XorShift(router + 1)
        self.uses_rng: Final[bool] = len(self._ports) > len(bundles)

    def get_next_port(self, request: Request) -> i64:
        """Return the port of the packet's next step, or -1 at the end of its path."""
        if request.has_explicit_path:
            destination = self._graph.router_by_address[request.address]
            if destination == self._router:
                return -1
            request.assign_path(
                append_checked_path(vec[i64](), self._graph, self._router, destination, request.get_path()), 0
            )
        step = request.steps[request.cursor]
        if step == PATH_END:
            return -1
        request.cursor += 1
        link = step & PORT_MASK
        if self.uses_rng:
            link_count = self._graph.parallel_counts[self._first_link + link]
            link += -request.stage % link_count if request.stage < 0 else self._rng.next_below(link_count)
        return self._ports[link]
