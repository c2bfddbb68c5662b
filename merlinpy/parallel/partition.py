"""Partitions a component graph among processes. Only router-to-router links with a delay are cut."""

import zlib
from array import array
from collections import Counter
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import kahip

from merlinpy.engine.component import GlobalComponent
from merlinpy.engine.disjoint_sets import DisjointSets
from merlinpy.engine.graph import ComponentGraph, LinkAttachment, Node
from merlinpy.engine.queue_assignment import iterate_links, list_classes
from merlinpy.network.router.router import Router

_IMBALANCE = 0.01
_KAHIP_FAST_MODE = 0
_MAX_CUT_WEIGHT = 16  # low-latency links get higher weights, since cutting one shortens every window
_DISTINGUISHING_PARAMS = ("job_id", "network_name", "routing_table")  # each distinct value needs its own prototype


class PartitionError(Exception):
    """The graph cannot be partitioned, so the run must use one process. The message gives the reason."""


class Partition(NamedTuple):
    process_count: int  # number of processes that have components
    ranks: dict[Node, int]  # process rank of each non-global component
    boundary_ends: list[LinkAttachment]  # both ends of each link between processes
    prototypes: set[Node]  # the first component of each kind
    is_ethernet: bool
    checksum: int  # CRC-32 of the graph and partition, compared across processes


def partition_graph(graph: ComponentGraph, process_count: int) -> Partition:
    """Partition `graph`. Rank 0 gets the first component, and those that are not connected to a router."""
    all_nodes = list(graph.components.values())
    nodes: list[Node] = []
    router_indexes: dict[Node, int] = {}  # routers or Ethernet switches
    is_ethernet = False
    for node, cls in zip(all_nodes, list_classes(all_nodes), strict=True):
        if issubclass(cls, GlobalComponent):
            if cls.create_agent is None:
                raise PartitionError(f"{node.name} reads the state of all other components")
            continue
        if issubclass(cls, Router) or cls._SHARES_EVENT_QUEUE:
            is_ethernet = cls._SHARES_EVENT_QUEUE
            router_indexes[node] = len(nodes)
        nodes.append(node)
    if len(router_indexes) < 2:
        raise PartitionError("only links between hr_routers or Ethernet switches can be cut, and it has none")
    if graph.assign_network_ids():
        raise PartitionError("it has several separate networks")
    subtrees = [node.list_subtree() for node in nodes]
    group_ids, links = _group_components(nodes, router_indexes)
    block_count = min(process_count, max(group_ids) + 1)
    if block_count == 1:
        raise PartitionError("its routers are joined by links with no delay, or through other components")
    group_weights = [0] * (max(group_ids) + 1)
    for group_id, subtree in zip(group_ids, subtrees, strict=True):
        for node in subtree:
            group_weights[group_id] += len(node.links)
    block_ids = _assign_blocks(
        group_weights,
        [
            (group_ids[tail_index], group_ids[head_index], link_end.latency)
            for tail_index, head_index, link_end in links
        ],
        block_count,
    )
    ranks = [block_ids[group_id] for group_id in group_ids]
    boundary_ends = [link_end for tail_index, head_index, link_end in links if ranks[tail_index] != ranks[head_index]]
    checksum_words = array(
        "q", [*ranks, *[head_index for _, head_index, _ in links], *[link_end.latency for _, _, link_end in links]]
    )
    checksum = zlib.crc32(checksum_words, zlib.crc32(" ".join(graph.components).encode(errors="replace")))
    rank_by_node = dict(zip(nodes, ranks, strict=True))
    return Partition(block_count, rank_by_node, boundary_ends, _select_prototypes(subtrees), is_ethernet, checksum)


def _group_components(
    nodes: list[Node], router_indexes: dict[Node, int]
) -> tuple[list[int], list[tuple[int, int, LinkAttachment]]]:
    """Return a group id for each component, equal for inseparable ones, and the link ends that may be cut."""
    disjoint_sets = DisjointSets(len(nodes))
    links = []
    for index, peer_index, link_end in iterate_links(nodes):
        peer_end = link_end.peer
        assert peer_end is not None
        joins_routers = (
            link_end.node in router_indexes
            and peer_end.node in router_indexes
            and _is_router_link(link_end.port, peer_end.port)
        )
        if joins_routers and link_end.latency and peer_end.latency:
            links.append((index, peer_index, link_end))
        elif index > peer_index:
            disjoint_sets.merge_sets(index, peer_index)
    group_ids: dict[int, int] = {}
    for index in router_indexes.values():
        group_ids.setdefault(disjoint_sets.find_root(index), len(group_ids))
    first_group = group_ids.get(disjoint_sets.find_root(0), 0)
    permutation = {first_group: 0, 0: first_group}
    group_ids = {root: permutation.get(group_id, group_id) for root, group_id in group_ids.items()}
    return [group_ids.get(disjoint_sets.find_root(index), 0) for index in range(len(nodes))], links


@cache
def _is_router_link(local_port: str, peer_port: str) -> bool:
    """Return whether both port names have the form `portN`. Router subclasses may define other ports."""
    return local_port.removeprefix("port").isdigit() and peer_port.removeprefix("port").isdigit()


def _assign_blocks(group_weights: list[int], links: list[tuple[int, int, int]], block_count: int) -> list[int]:
    """Assign a rank to each group. No rank is empty, and group 0 gets rank 0."""
    maximum_latency = max((latency for _, _, latency in links), default=1)
    cut_costs: list[dict[int, int]] = [{} for _ in group_weights]
    for tail_index, head_index, latency in links:
        if tail_index != head_index:
            cut_costs[tail_index][head_index] = cut_costs[head_index][tail_index] = cut_costs[tail_index].get(
                head_index, 0
            ) + min(maximum_latency // latency, _MAX_CUT_WEIGHT)
    row_offsets, neighbours, edge_weights = [0], list[int](), list[int]()
    for cost_row in cut_costs:
        neighbours += cost_row
        edge_weights += cost_row.values()
        row_offsets.append(len(neighbours))
    block_ids: list[int] = kahip.kaffpa(
        group_weights, row_offsets, edge_weights, neighbours, block_count, _IMBALANCE, True, 0, _KAHIP_FAST_MODE
    )[1]
    for empty_block in sorted(set(range(block_count)) - set(block_ids)):
        block_ids[block_ids.index(Counter(block_ids).most_common(1)[0][0])] = empty_block
    permutation = {block_ids[0]: 0, 0: block_ids[0]}
    return [permutation.get(block_id, block_id) for block_id in block_ids]


def _select_prototypes(subtrees: list[list[Node]]) -> set[Node]:
    prototypes: dict[Hashable, Node] = {}
    for subtree in subtrees:
        prototype_key: list[Hashable] = []
        for node in subtree:
            prototype_key.append(node.kind if type(node.kind) is str else id(node.kind))
            prototype_key += map(id, node.shared_params)
            for name in _DISTINGUISHING_PARAMS if node.params else ():
                if (value := node.params.get(name)) is not None:
                    prototype_key.append(value if type(value) in (str, int) else id(value))
        # A dragonfly's router 0 builds the shared tables, so it is a kind of its own.
        prototypes.setdefault((*prototype_key, subtree[0].params.get("id") in (0, "0")), subtree[0])
    return set(prototypes.values())
