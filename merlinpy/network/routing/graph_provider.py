"""The interface of topologies that have a router graph."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from merlinpy.network.routing.default_routes import RoutingTables


class RouterGraphProvider:
    """A topology on which source routing, controllers and `optimum` can compute paths."""

    def _get_routing_tables(self) -> RoutingTables:
        raise NotImplementedError
