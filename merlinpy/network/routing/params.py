"""Parameters of topoAny's routing."""

from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, anything, declare, integer, number, one_of, param, positive, several
from merlinpy.engine.units import picoseconds


def fold_seed(value: Any) -> int:
    """Fold a seed of up to 64 bits into 32 bits."""
    seed = integer(0, 2**64 - 1)(value)
    return (seed ^ seed >> 32) & 0xFFFFFFFF


def expand_per_vn[T](name: str, values: tuple[T, ...], vn_count: int) -> list[T]:
    """Return the value of the parameter `name` for each virtual network. A single value applies to all."""
    if len(values) not in (1, vn_count):
        raise ConfigError(f"{name} has {len(values)} values. Give one, or one for each of {vn_count} VNs.")
    return list(values) * (vn_count // len(values))


@declare
class AnyRoutingParams(Params):
    graph: Any = param(anything, "The routers and their links.", internal=True)
    default_paths: Any = param(anything, "The paths of packets that carry none.", internal=True)
    routing_mode: tuple[str, ...] = param(
        several(one_of("source_routing", "dest_tag_routing")),
        "Whether a packet carries its path, or each router looks up its next hop. One value, or one for each VN.",
        "source_routing",
    )
    source_routing_algo: tuple[str, ...] = param(
        several(one_of("weighted", "UGAL", "UGAL_THRESHOLD", "valiant", "UGAL_L", "UGAL_G", "PAR")),
        "weighted, valiant, UGAL_L, UGAL_G, PAR, or SST's UGAL or UGAL_THRESHOLD. One value, or one for each VN.",
        "weighted",
    )
    dest_tag_routing_algo: tuple[str, ...] = param(
        several(one_of("nonadaptive", "ECMP", "adaptive", "UGAL", "none")),
        "nonadaptive, ECMP, adaptive or UGAL. One value, or one for each VN, with none for a source-routed one.",
        "nonadaptive",
    )
    forwarding_table: Any = param(
        anything, "Next hops for dest_tag_routing: a table or a file. Unset, those of the default routes.", None
    )
    routing_seed: int = param(fold_seed, "Seeds ECMP's hash and the draws of the algorithms that SST lacks.", 0)
    ugal_bias: int = param(
        integer(0, 1 << 20), "Bias towards the minimal route, in packets, of the UGALs that SST lacks, and PAR.", 2
    )
    ugal_g_interval: int = param(positive(picoseconds), "Time between UGAL_G's snapshots of all backlogs.", "50ns")
    vcs_per_vn: tuple[int, ...] | None = param(
        several(integer(1, 4096)),
        "Virtual channels: one value, or one for each VN. Unset, it is 8, or more if the longest path needs them.",
        None,
    )
    vn_ugal_num_valiant: tuple[int, ...] = param(
        several(integer(0, 1024)), "Nonminimal paths that UGAL compares: one value, or one for each VN.", 3
    )
    adaptive_threshold: float = param(
        number, "UGAL_THRESHOLD routes nonminimally if the minimal queue exceeds this multiple of the other.", 2.0
    )
    verbose_level: int = param(integer(0), "Accepted for SST's scripts. merlinpy prints no routing log.", 0)


class RoutingScheme(NamedTuple):
    """The table and VC requirements of one virtual network's routing algorithm."""

    is_dest_tag: bool  # uses the forwarding table instead of a path table
    segment_count: int  # maximum number of table routes concatenated per packet
    max_hops: int  # over all segments
