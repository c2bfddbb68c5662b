"""Annotations in user code may refer to names that are imported only for type checking."""

from networks import make_load, make_topo

from merlinpy import System
from merlinpy.engine.signatures import get_signature


def allocate_last(free_nodes: Unimported, count: int) -> Unimported:  # noqa: F821
    return sorted(free_nodes)[-count:], sorted(free_nodes)[:-count]


def test_annotations_are_not_evaluated():
    parameters = get_signature(allocate_last).parameters.values()
    assert [parameter.annotation for parameter in parameters] == ["Unimported", "int"]


def test_annotated_allocation_function_is_accepted():
    System.addAllocationFunction("annotated", allocate_last)
    topo = make_topo()
    system = System(topology=topo)
    system.allocateNodes(make_load(topo, size=4), "annotated")
    assert system.run().packets.delivered > 0
