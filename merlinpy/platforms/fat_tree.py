"""A <cluster> with topology="FAT_TREE"."""

import bisect
import math
from functools import cached_property

from merlinpy.platforms.cluster_routes import FatTreeRouter
from merlinpy.platforms.clusters import Cluster, ClusterLinkSpec, parse_shape

_PARAMETER_FORMAT = "the levels, then each level's children, parents and parallel links, as in '2;4,4;1,2;1,2'"


class FatTreeCluster(Cluster):
    """The per-level lists are indexed by the lower level of a link. Hosts are level 0.

    A node's index within its level is a mixed-radix number with one digit per level, least significant first. Digits
    below the node's level select the parent at each upward hop, and the other digits select the subtree.
    """

    def __init__(
        self, name: str, line: int, link_spec: ClusterLinkSpec, parameters: str, previous_clusters: list[Cluster]
    ) -> None:
        super().__init__(name, line, "FAT_TREE", link_spec)
        _, self.child_counts, self.parent_counts, self.parallel_counts = parse_shape(
            parameters, _PARAMETER_FORMAT, lambda level_count: [1, level_count, level_count, level_count]
        )
        levels = range(len(self.child_counts) + 1)
        # By level: the number of ancestors of one host, and the number of hosts below one node.
        self._ancestor_counts = [math.prod(self.parent_counts[:level]) for level in levels]
        self._subtree_sizes = [math.prod(self.child_counts[:level]) for level in levels]
        self.size = self._subtree_sizes[-1]
        self._node_offsets, self._link_offsets = [0], [0]
        for level in levels:
            node_count = self._ancestor_counts[level] * self.size // self._subtree_sizes[level]
            self._node_offsets.append(self._node_offsets[-1] + node_count)
            if level < len(self.parent_counts):
                link_count = node_count * self.parent_counts[level] * self.parallel_counts[level]
                self._link_offsets.append(self._link_offsets[-1] + link_count)
        self.switch_count = self._node_offsets[-1] - self.size
        self.duplex_link_count = self._link_offsets[-1]
        # SimGrid's link and host ids continue across fat trees, and its routes depend on them.
        self._link_id_offset = sum(cluster.duplex_link_count for cluster in previous_clusters)
        self._host_id_offset = sum(cluster.size for cluster in previous_clusters)

    @cached_property
    def router(self) -> FatTreeRouter:
        levels = [self.child_counts, self.parent_counts, self.parallel_counts, self._ancestor_counts]
        levels += [self._subtree_sizes, self._node_offsets, self._link_offsets]
        return FatTreeRouter(self.size, self._has_limiters, self._host_id_offset, levels)

    def _describe_link(self, link_index: int) -> tuple[str, int, int, int]:
        level = bisect.bisect(self._link_offsets, link_index) - 1
        pair_index = (link_index - self._link_offsets[level]) // self.parallel_counts[level]
        child_index, parent_index = divmod(pair_index, self.parent_counts[level])
        lower_node = self._node_offsets[level] + child_index
        upper_node = self._node_offsets[level + 1] + self.router.get_parent_index(level, child_index, parent_index)
        lower_label, upper_label = self._get_node_label(lower_node), self._get_node_label(upper_node)
        return f"link_from_{lower_label}_{upper_label}_{self._link_id_offset + link_index}", lower_node, upper_node, 1
