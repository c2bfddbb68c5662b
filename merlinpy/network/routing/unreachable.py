"""Errors and caching for reachability checks."""

from collections.abc import Sequence

from merlinpy.engine.errors import ConfigError
from merlinpy.network.routing.graph import RouterGraph

_CACHE_SIZE = 32  # number of destination lists


class ReachabilityCache:
    """Recently checked destination lists, by identity. The endpoints of a job usually share one list."""

    def __init__(self) -> None:
        self._lists: dict[tuple[object, int], Sequence[int]] = {}

    def is_new(self, origin: object, destinations: Sequence[int]) -> bool:
        """Return whether the list is unchecked for `origin`, a key for all sources with the same reachability."""
        key = (origin, id(destinations))
        if key in self._lists:
            return False
        if len(destinations) > 1:  # message jobs check each single peer only once
            if len(self._lists) == _CACHE_SIZE:
                self._lists.clear()
            self._lists[key] = destinations
        return True


class UnreachableError(ConfigError):
    """A pair of endpoints has no route."""


def make_unreachable_error(graph: RouterGraph, source: int, address: int, attribute_name: str) -> UnreachableError:
    """Return the error for endpoints `source` and `address`. `attribute_name` names the table without a path."""
    source_router, destination_router = graph.router_by_address[source], graph.router_by_address[address]
    pair = f"router {graph.format_router(source_router)} to router {graph.format_router(destination_router)}"
    if graph.are_connected(source_router, destination_router):
        entry = f"{attribute_name}[{source_router}][{destination_router}]"
        reason = f"the {attribute_name.replace('_', ' ')} has no path from {pair}. Add one to {entry}"
    elif graph.get_component(source_router) == graph.get_component(destination_router):
        reason = f"every path from {pair} passes through a node whose 'forwards' is false"
    else:
        reason = f"no links lead from {pair}. Connect the graph, or keep each job within one connected component"
    return UnreachableError(f"endpoint {source} cannot reach endpoint {address}: {reason}.")
