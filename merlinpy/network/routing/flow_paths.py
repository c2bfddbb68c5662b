"""Paths for single pairs of endpoints, which the first router assigns to their packets."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK, Request, list_path_routers
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow, mix_hash, scale_hash
from merlinpy.network.routing.paths import PathRow


@final
class FlowPathTable:
    """Maps a pair of endpoint addresses to a `PathRow` with one destination."""

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._rows: Final[list[dict[int, PathRow] | None]] = [None] * len(graph.router_by_address)  # by source

    def set_paths(self, source: i64, destination: i64, row: PathRow | None) -> None:
        """Set the pair's paths, or remove them if `row` is None."""
        rows = self._rows[source] or {}
        if row is None:
            rows.pop(destination, None)
        else:
            rows[destination] = row
        self._rows[source] = rows or None

    def _get_row(self, source: i64, destination: i64) -> PathRow | None:
        rows = self._rows[source]
        return None if rows is None else rows.get(destination)

    def list_paths(self, source: i64, destination: i64) -> list[tuple[float, list[int]]]:
        row = self._get_row(source, destination)
        if row is None:
            return []
        return [
            (row.weights[index], list_path_routers(row.steps, row.get_start(0, index)))
            for index in range(row.count_paths(0))
        ]

    def assign_path(self, request: Request, source: i64, is_dest_tag: bool) -> bool:
        """Assign one of the pair's paths by weight, unless it has none or `set_path` gave one. Return whether it did.

        `request.injected` identifies a packet, or on Ethernet a connection, whose frames thus stay in order.
        """
        row = self._get_row(source, request.address)
        if row is None or request.has_explicit_path:
            return False
        hash_value = hash_flow(0, source, request.address, request.injected)
        # A sample above 0 cannot select a path of weight 0.
        request.assign_path(row.steps, row.get_start(0, row.choose_path(0, (float(hash_value) + 0.5) / 4294967296.0)))
        if is_dest_tag:
            self._resolve_route(request, self._graph.router_by_address[source], hash_value)
        return True

    def _resolve_route(self, request: Request, router: i64, hash_value: i64) -> None:
        """Convert the packet's path to the form of a route that a `DestTagRouter` has resolved."""
        graph, steps, index = self._graph, vec[i64](), request.cursor
        while request.steps[index] != PATH_END:
            step = request.steps[index]
            parallel_count = graph.parallel_counts[graph.first_link[router] + (step & PORT_MASK)]
            steps = append(steps, step + scale_hash(mix_hash(hash_value, router), parallel_count))
            router = step >> PORT_BITS
            index += 1
        request.assign_path(append(steps, PATH_END), 0)
        request.path_start = len(request.steps) - 1
