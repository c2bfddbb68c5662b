"""Size limits for graphs."""

from merlinpy.engine.errors import ConfigError
from merlinpy.network.graphs.graphml import MAX_EDGES, MAX_NODES

MAX_TEXT_BYTES = 128 << 20


def check_size(router_count: int, link_count: int) -> None:
    for element_count, max_count, quantity_name in (
        (router_count, MAX_NODES, "routers"),
        (link_count, MAX_EDGES, "links"),
    ):
        if element_count > max_count:
            raise ConfigError(f"the graph would have more {quantity_name} than the limit of {max_count:,}.")
