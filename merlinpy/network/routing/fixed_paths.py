"""The packed routes from one router to the endpoints that its path table gives it exactly one path to."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import store_integer
from merlinpy.engine.packed_route import EMPTY_PATH, NO_PACKED_ROUTE, add_exit, pack_path
from merlinpy.network.routing.paths import Paths

_MAX_CACHED_ROUTERS: Final = 2048  # at which all routers' caches take 34 MB
_UNKNOWN: Final = -1


@final
class FixedPaths:
    def __init__(self, table: Paths, router: i64) -> None:
        size = table.graph.size
        self._packed_paths: Final = vec[i64]([_UNKNOWN] * (size if size <= _MAX_CACHED_ROUTERS else i64(0)))
        self._graph: Final = table.graph
        self._table: Final = table
        self._router: Final = router

    def get_packed_route(self, address: i64) -> i64:
        """Return NO_PACKED_ROUTE if there is no path to `address` or more than one, or if it is too long."""
        destination = self._graph.router_by_address[address]
        is_cached = destination < len(self._packed_paths)
        packed_path = self._packed_paths[destination] if is_cached else i64(_UNKNOWN)
        if packed_path == _UNKNOWN:
            packed_path = self._pack_only_path(destination)
            if is_cached:
                store_integer(self._packed_paths, destination, packed_path)
        return add_exit(packed_path, self._graph.port_by_address[address])

    def _pack_only_path(self, destination: i64) -> i64:
        if destination == self._router:
            return EMPTY_PATH
        if self._table.count_paths(self._router, destination) != 1:
            return NO_PACKED_ROUTE
        self._table.select_path(self._router, destination, 0)
        return pack_path(self._table.selected.steps, self._table.selected.start)
