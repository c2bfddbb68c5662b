"""The routing of a bare GraphML run."""

from typing import Any

from merlinpy.api.presets.graph_traffic import PatternOptions
from merlinpy.api.script.interfaces import NetworkInterface, SourceRoutingNIC
from merlinpy.api.script.topo_any import topoAny
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import anything, declare, one_of, param
from merlinpy.network.routing.table import is_forwarding_table

SOURCE_ROUTING_ALGORITHMS = {
    "source": "weighted",
    "valiant": "valiant",
    "ugal": "UGAL_L",
    "ugal_g": "UGAL_G",
    "par": "PAR",
}
DEST_TAG_ALGORITHMS = {"nonadaptive": "nonadaptive", "ecmp": "ECMP", "adaptive": "adaptive", "dest_tag_ugal": "UGAL"}


def _parse_routing(value: Any) -> str:
    return one_of(*SOURCE_ROUTING_ALGORITHMS, *DEST_TAG_ALGORITHMS)(str(value).lower().replace("-", "_"))


@declare
class RoutingOptions(PatternOptions):
    routing: str | None = param(
        _parse_routing,
        "By paths: source, valiant, ugal, ugal_g or par. By next hops: nonadaptive, ecmp, adaptive or dest_tag_ugal. "
        "[default: source, or ecmp with a forwarding table]",
        None,
    )
    table: Any = param(
        anything, "A file of paths or of next hops. [default: shortest paths, weighted by bandwidth]", None
    )


def select_routing(routing: str | None, table: Any) -> str:
    """Return `routing`, or the default for `table`. Raise ConfigError if it cannot use that type of table."""
    if table is None:
        return routing or "source"
    has_next_hops = is_forwarding_table(table)
    algorithms = DEST_TAG_ALGORITHMS if has_next_hops else SOURCE_ROUTING_ALGORITHMS
    if routing == "ugal" and has_next_hops:
        return "dest_tag_ugal"
    if routing is not None and routing not in algorithms:
        raise ConfigError(
            f"the table holds {'next hops' if has_next_hops else 'paths'}, which {routing} routing cannot use. "
            f"Choose from: {', '.join(algorithms)}."
        )
    return routing or ("ecmp" if has_next_hops else "source")


def configure_routing(topo: topoAny, options: RoutingOptions, interface: NetworkInterface) -> NetworkInterface:
    """Configure the routing of `topo`, and return the endpoints' interface stack on top of `interface`."""
    routing = select_routing(options.routing, options.table)
    topo.routing_seed = options.seed
    if routing in SOURCE_ROUTING_ALGORITHMS:
        topo.source_routing_algo = SOURCE_ROUTING_ALGORITHMS[routing]
        return SourceRoutingNIC(topo, options.table, network_interface=interface)
    topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": DEST_TAG_ALGORITHMS[routing]})
    topo.forwarding_table = options.table
    return interface
