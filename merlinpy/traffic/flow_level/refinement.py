"""Colour refinement: the coarsest partition in which the vertices of a class have equally coloured neighbours."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain


def refine_colours(
    labels: Sequence[Hashable],
    neighbours: Sequence[Sequence[int]],
    get_signature: Callable[[int, list[int]], Hashable],
    is_too_fine: Callable[[list[int]], bool],
) -> list[int] | None:
    """Return a colour for each vertex, such that vertices of one colour have equal `labels` and equal signatures.

    `get_signature(vertex, colours)` describes the colours of all `neighbours[vertex]`, which must be a symmetric
    relation. Return None as soon as `is_too_fine(colours)`, which is called whenever the colour count has doubled.
    """
    colours_by_label: dict[Hashable, int] = {}
    colours = [colours_by_label.setdefault(label, len(colours_by_label)) for label in labels]
    class_sizes = Counter(colours)
    checked_count = 0
    outdated_vertices = set(range(len(labels)))
    while outdated_vertices:
        if len(class_sizes) >= 2 * checked_count:
            checked_count = len(class_sizes)
            if is_too_fine(colours):
                return None
        subclasses: defaultdict[int, defaultdict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
        for vertex in outdated_vertices:
            if class_sizes[colours[vertex]] > 1:
                subclasses[colours[vertex]][get_signature(vertex, colours)].append(vertex)
        recoloured_vertices: list[int] = []
        for colour, vertices_by_signature in subclasses.items():
            parts = sorted(vertices_by_signature.values(), key=len)
            # An outdated vertex has a neighbour with a new colour, so it differs from those that are not outdated.
            if sum(map(len, parts)) == class_sizes[colour]:
                parts.pop()
            for part in parts:
                new_colour = len(class_sizes)
                class_sizes[colour] -= len(part)
                class_sizes[new_colour] = len(part)
                for vertex in part:
                    colours[vertex] = new_colour
                recoloured_vertices += part
        outdated_vertices = set(chain.from_iterable(map(neighbours.__getitem__, recoloured_vertices)))
    return colours
