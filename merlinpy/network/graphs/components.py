"""Connected components of a graph, and their formatting in messages."""

from collections.abc import Iterable, Sequence

from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.network.graphs.graphml import Attributes

_MAX_LISTED = 20  # maximum number of components, or of routers per component, in a message


def find_components(adjacency: Sequence[Iterable[int]]) -> list[list[int]]:
    """Return the connected components as sorted router ids, by decreasing size and then by lowest id."""
    components = DisjointSets(len(adjacency))
    for router, neighbours in enumerate(adjacency):
        for neighbour in neighbours:
            components.merge_sets(neighbour, router)
    return sorted(components.list_sets(), key=len, reverse=True)


def _join_truncated(texts: list[str], max_count: int, separator: str) -> str:
    return separator.join(
        texts[:max_count] + ([f"and {len(texts) - max_count:,} more"] if len(texts) > max_count else [])
    )


def format_components(components: list[list[int]], names: list[str], nodes: list[Attributes]) -> str:
    def format_routers(routers: list[int], limit: int) -> str:
        labels = [str(nodes[router].get("label", names[router])) for router in routers]
        name_label_pairs = zip((names[router] for router in routers), labels, strict=True)
        texts = [repr(name) + ("" if label == name else f" ({label!r})") for name, label in name_label_pairs]
        return _join_truncated(texts, limit, ", ")

    texts = [
        f"{len(component):,} routers: {format_routers(component, 5 if len(component) > _MAX_LISTED else _MAX_LISTED)}"
        for component in components
        if len(component) > 1
    ]
    texts = [_join_truncated(texts, _MAX_LISTED, "; ")] if texts else []
    if isolated_routers := [component[0] for component in components if len(component) == 1]:
        texts.append(f"{len(isolated_routers):,} isolated: {format_routers(isolated_routers, _MAX_LISTED)}")
    return "; ".join(texts)


def describe_disconnection(components: list[list[int]], names: list[str], nodes: list[Attributes]) -> str:
    """Describe a disconnected graph. The text completes a sentence that starts with "the graph is"."""
    return f"disconnected, with {len(components):,} components. {format_components(components, names, nodes)}."
