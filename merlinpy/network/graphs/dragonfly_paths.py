"""Minimal (local-global-local) dragonfly paths. Unlike shortest paths, they never cross two global links."""

from collections import Counter, defaultdict
from typing import Any

from merlinpy.engine.errors import ConfigError

MAX_PATHS = 20_000_000


def local_global_local(graph: Any) -> dict[int, dict[int, list[tuple[float, list[int]]]]]:
    """Return `table[source][destination] -> [(weight, hops), ...]`, split evenly over the groups' global links.

    `graph` is a networkx graph whose nodes are router ids with a `group` attribute, as `dragonfly` generates it.
    """
    group_by_router = dict(graph.nodes(data="group"))
    if None in group_by_router.values():
        raise ConfigError("local-global-local paths need a 'group' attribute on every node.")
    global_links: defaultdict[tuple[Any, Any], Counter[tuple[int, int]]] = defaultdict(Counter)
    for first_end, second_end in graph.edges():
        if group_by_router[first_end] != group_by_router[second_end]:
            global_links[group_by_router[first_end], group_by_router[second_end]][first_end, second_end] += 1
            global_links[group_by_router[second_end], group_by_router[first_end]][second_end, first_end] += 1
    group_sizes = Counter(group_by_router.values())
    if (
        sum(
            group_sizes[first_end] * group_sizes[second_end] * len(links)
            for (first_end, second_end), links in global_links.items()
        )
        > MAX_PATHS
    ):
        raise ConfigError(f"the table would have more paths than the limit of {MAX_PATHS:,}.")

    def list_paths(source: int, target: int) -> list[tuple[float, list[int]]]:
        if group_by_router[source] == group_by_router[target]:
            return [(1.0, [] if source == target else [target])]
        source_group, target_group = group_by_router[source], group_by_router[target]
        links = global_links[source_group, target_group]
        if not links:
            raise ConfigError(f"not a dragonfly: no link connects the groups {source_group} and {target_group}.")
        link_count = links.total()
        return [
            (multiplicity / link_count, list(dict.fromkeys((source, *link, target)))[1:])
            for link, multiplicity in links.items()
        ]

    return {source: {target: list_paths(source, target) for target in graph} for source in graph}
