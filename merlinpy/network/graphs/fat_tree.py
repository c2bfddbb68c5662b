"""The links of a k-ary fat tree. This module avoids networkx, which is slow to import."""

import itertools

from merlinpy.engine.errors import ConfigError
from merlinpy.network.graphs.limits import check_size


def list_fattree_links(radix: int, level_count: int) -> list[tuple[int, int]]:
    """Return (child, parent) pairs. Switch ids increase by level from the leaves; the top level is half-sized."""
    if radix % 2:
        raise ConfigError(f"radix: {radix} is odd, but half of a switch's ports are uplinks. Use an even number.")
    half_radix = radix // 2
    top_level_size = half_radix ** (level_count - 1)
    level_size = 2 * top_level_size  # switches in each level below the top
    check_size(level_size * (level_count - 1) + top_level_size, level_size * (level_count - 1) * half_radix)
    links = []
    for level, switch_index, port_index in itertools.product(
        range(level_count - 1), range(level_size), range(half_radix)
    ):
        # An uplink replaces digit `level` (base radix / 2) of the switch index. Both halves share the top level.
        digit_weight = half_radix**level
        parent_index = switch_index + (port_index - switch_index // digit_weight % half_radix) * digit_weight
        if level == level_count - 2:
            parent_index %= top_level_size
        links.append((level * level_size + switch_index, (level + 1) * level_size + parent_index))
    return links
