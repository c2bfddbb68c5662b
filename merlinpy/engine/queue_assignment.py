"""Assigns the components of a graph to event queues."""

from collections.abc import Iterator

from merlinpy.engine import registry
from merlinpy.engine.component import BaseComponent
from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.engine.graph import LinkAttachment, Node


def iterate_links(components: list[Node]) -> Iterator[tuple[int, int, LinkAttachment]]:
    """Yield each link end between two of `components`, after the indexes of its own component and of its peer's."""
    indexes = {
        node: index for index, component in enumerate(components) for node in component.list_subtree() if node.links
    }
    for node, index in indexes.items():
        for attachment in node.links.values():
            if attachment.peer is not None and (peer_index := indexes.get(attachment.peer.node)) is not None:
                yield index, peer_index, attachment


def list_classes(components: list[Node]) -> list[type[BaseComponent]]:
    """Return the class of each component. A node of any other kind counts as a BaseComponent until it is built."""
    kinds = {id(node.kind): node.kind for node in components}
    classes = {key: registry.resolve_class(kind) for key, kind in kinds.items()}
    classes = {key: cls if issubclass(cls, BaseComponent) else BaseComponent for key, cls in classes.items()}
    return [classes[id(node.kind)] for node in components]


def assign_event_queues(components: list[Node]) -> dict[Node, int]:
    """Assign an event queue index to each component. Those joined by zero-delay links share a queue."""
    classes = list_classes(components)
    groups = DisjointSets(len(components))
    sharing_indexes = [index for index, cls in enumerate(classes) if cls._SHARES_EVENT_QUEUE]
    for index in sharing_indexes:
        groups.merge_sets(index, sharing_indexes[0])
    link_counts = [0] * len(components)
    neighbours = list(range(len(components)))
    for index, peer_index, attachment in iterate_links(components):
        link_counts[index] += 1
        neighbours[index] = peer_index
        cls = classes[index]
        if cls._SHARES_EVENT_QUEUE or not (
            attachment.latency or cls._HAS_OWN_EVENT_QUEUE or classes[peer_index]._HAS_OWN_EVENT_QUEUE
        ):
            groups.merge_sets(index, peer_index)
    # Components with one link come last, by neighbour. Routers then fill their own groups of the `NextEventTable`.
    sorted_indexes = sorted(
        range(len(components)),
        key=lambda index: len(components) + neighbours[index] if link_counts[index] == 1 else index,
    )
    queue_indexes: dict[int, int] = {}
    return {
        components[index]: queue_indexes.setdefault(groups.find_root(index), len(queue_indexes))
        for index in sorted_indexes
    }
