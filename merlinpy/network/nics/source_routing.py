"""The NIC plug-in that assigns a source route to each packet."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import packed_route
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, Request
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.endpoint_nic import NicPlugin
from merlinpy.network.nics.params import SourceRoutingParams
from merlinpy.network.routing.fixed_paths import FixedPaths
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.path_registry import PathRegistry
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.selectors import PathSelector

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class SourceRouting(NicPlugin):
    """Selects a path from the table, unless `set_path` has already assigned one."""

    Params: ClassVar[Any] = SourceRoutingParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        graph, default_paths, default_table = params.topology._get_routing_tables()
        self._routes: Final = PathRegistry.get_instance(context.run_context, graph, default_paths)
        table = default_table if params.routing_table is None else params.routing_table
        self._table: Final[Paths] = self._routes.add_table(table)
        self._graph: Final[RouterGraph] = graph
        self._address_map: Final[JobAddressMap] = self.nic.job()
        self._empty_path: Final = vec[i64]([PATH_END])
        self.router_id: i64 = -1
        self._address: i64 = -1
        self._selector: Final[PathSelector] = context.load_anonymous(
            "selector", PathSelector, params.path_selection_algorithm, {}, table=self._table
        )

    def _validate_configuration(self) -> None:
        self._address = self.nic.address_of(self.nic.endpoint_id())
        if self._address >= len(self._graph.router_by_address):
            raise ConfigError("the NIC's topo is not the topology that the endpoint is on.")
        self.router_id = self._selector.router_id = self._graph.router_by_address[self._address]
        self._routes.table_by_address[self._address] = self._table

    @final
    def get_address_and_table(self) -> tuple[int, Paths]:
        return self._address, self._table

    @final
    def get_fixed_paths(self) -> FixedPaths:
        """Return the single paths from this NIC's router. The table must never change."""
        key = (FixedPaths, self._table, self.router_id)
        fixed_paths: FixedPaths = self._context.run_context.get_shared(
            key, partial(FixedPaths, self._table, self.router_id)
        )
        return fixed_paths

    @final
    def pack_route(self, request: Request) -> i64:
        """Return the packed route for the path that `process_outgoing` has assigned, or NO_PACKED_ROUTE."""
        exit_port = self._graph.port_by_address[self._address_map.get_address(request.dest)]
        return packed_route.add_exit(packed_route.pack_path(request.steps, request.path_start), exit_port)

    def process_outgoing(self, request: Request, vn: i64) -> Request | None:
        if request.has_explicit_path:
            return request
        address = self._address_map.get_address(request.dest)
        destination = self._graph.router_by_address[address]
        if destination == self.router_id:
            request.assign_path(self._empty_path, 0)
            return request
        path_count = self._table.count_paths(self.router_id, destination)
        path_index: i64 = 0
        if path_count != 1:
            if path_count == 0:
                raise self._routes.make_unreachable_error(self._address, address)
            path_index = self._selector.select(destination, path_count)
            if not 0 <= path_index < path_count:
                raise ConfigError(f"the path selector chose path {path_index} of {path_count}, which count from 0.")
        self._table.assign_path(request, self.router_id, destination, path_index)
        return request
