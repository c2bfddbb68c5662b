"""Local repair: a router replaces the rest of a packet's path, whose next link is down."""

from collections.abc import Callable
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, Request
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.routing.paths import Paths, count_hops
from merlinpy.network.routing.shortest import make_default_path_table


@final
class PathRepairer:
    """Holds the links of one network that are down, while a controller runs. Its routers share it."""

    def __init__(self, graph: RouterGraph, add_note: Callable[[str], None]) -> None:
        self._graph: Final = graph
        self._add_note: Final = add_note
        self._has_stale_routes = False  # whether a packet that was created after `_deadline` has been repaired
        self._down_links: Final[set[tuple[int, int]]] = set()
        self._table: Paths | None = None  # the default routes without `_down_links`, computed on first use
        self._deadline: i64 = 0

    def record_link_state(self, first_id: int, second_id: int, is_up: bool, deadline: i64) -> None:
        """Record a link event. By `deadline` (ps), the controllers can have reacted to a failure."""
        directions = {(first_id, second_id), (second_id, first_id)}
        if is_up:
            self._down_links.difference_update(directions)
        else:
            self._down_links.update(directions)
            self._deadline = deadline
        self._table = None

    def repair_path(self, request: Request, router: i64, max_hops: i64) -> bool:
        """Replace the path of `request` from the step that `router` has just taken, and set `cursor` to the new step.

        Return False, and change nothing, if no path of at most `max_hops` is left.
        """
        table = self._table
        if table is None:
            table = self._table = make_default_path_table(self._graph.exclude_links(frozenset(self._down_links)))
        destination = self._graph.router_by_address[request.address]
        if table.count_paths(router, destination) == 0:
            return False
        # A stale route may last for the rest of the run, so each flow gets one path, which keeps its order.
        is_stale = (request.created if request.created >= 0 else request.injected) > self._deadline
        hash_value = hash_flow(router, request.src, request.address, request.entropy if is_stale else request.injected)
        table.select_path(router, destination, table.choose_path(router, destination, float(hash_value) / 4294967296.0))
        hop_count = count_hops(table.selected.steps, table.selected.start)
        if hop_count > max_hops:
            return False
        if is_stale and not self._has_stale_routes:
            self._has_stale_routes = True
            self._add_note(
                "A controller left routes over a failed link, so routers kept repairing their packets. "
                "Install other routes in on_link_event."
            )
        prefix_length = max(request.cursor - 1 - request.path_start, i64(0))
        table.selected.copy_steps(reset_remaining_path(request, prefix_length, hop_count), prefix_length)
        return True


def reset_remaining_path(request: Request, prefix_length: i64, hop_count: i64) -> vec[i64]:
    """Give `request` a path of its first `prefix_length` steps and `hop_count` unset ones, and return the steps."""
    steps = vec[i64]([PATH_END] * (prefix_length + hop_count + 1))
    for hop_index in range(prefix_length):
        steps[hop_index] = request.steps[request.path_start + hop_index]
    request.assign_path(steps, 0)
    request.cursor = prefix_length
    return steps
