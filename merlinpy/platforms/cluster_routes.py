"""SimGrid's routes within a <cluster>, as link ids. A packet run needs one for each pair of hosts.

Node indices cover the hosts in order, then the switches. A link id is `LINK_KINDS * index + kind`, where `index` is
that of a duplex link for UP and DOWN, and that of a node for LIMITER.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

UP: Final = 0
DOWN: Final = 1
LIMITER: Final = 2
BACKBONE: Final = 3
LINK_KINDS: Final = 4


class ClusterRouter:
    def __init__(self, host_count: i64, has_limiters: bool) -> None:
        self.host_count: Final = host_count
        self._has_limiters: Final = has_limiters
        self._link_ids = vec[i64]()

    @final
    def find_link_ids(self, src: i64, dst: i64) -> vec[i64]:
        self._link_ids = vec[i64]()
        self._add_route(src, dst)
        return self._link_ids

    def _add_route(self, src: i64, dst: i64) -> None:
        raise NotImplementedError

    @final
    def _add_link(self, index: i64, kind: i64) -> None:
        if kind != LIMITER or self._has_limiters:
            self._link_ids = append(self._link_ids, LINK_KINDS * index + kind)


@final
class FlatRouter(ClusterRouter):
    """The cluster's router has the node index `host_count`, and attaches to the centre of the star."""

    def __init__(self, host_count: i64, has_limiters: bool, has_backbone: bool) -> None:
        super().__init__(host_count, has_limiters)
        self._has_backbone: Final = has_backbone

    def _add_route(self, src: i64, dst: i64) -> None:
        if src < self.host_count:
            self._add_link(src, LIMITER)
            self._add_link(src, UP)
        if self._has_backbone and (src != dst or src < self.host_count):
            self._add_link(0, BACKBONE)
        if dst < self.host_count:
            self._add_link(dst, DOWN)
            self._add_link(dst, LIMITER)


@final
class TorusRouter(ClusterRouter):
    def __init__(self, host_count: i64, has_limiters: bool, lengths: list[int]) -> None:
        super().__init__(host_count, has_limiters)
        self._lengths: Final = vec[i64](lengths)

    def _add_route(self, src: i64, dst: i64) -> None:
        node_index, stride, axis_count = src, i64(1), len(self._lengths)
        for axis in range(axis_count):
            axis_length = self._lengths[axis]
            coordinate = node_index // stride % axis_length
            offset = (dst // stride - coordinate) % axis_length
            is_forward = 2 * offset < axis_length or (2 * offset == axis_length and 2 * coordinate != axis_length)
            for _hop in range(offset if is_forward else axis_length - offset):
                self._add_link(node_index, LIMITER)
                next_node = get_torus_neighbour(node_index, stride, axis_length, 1 if is_forward else -1)
                if is_forward:
                    self._add_link(node_index * axis_count + axis, UP)
                else:
                    self._add_link(next_node * axis_count + axis, DOWN)
                node_index = next_node
            stride *= axis_length
        self._add_link(dst, LIMITER)


def get_torus_neighbour(node_index: i64, stride: i64, axis_length: i64, step: i64) -> i64:
    coordinate = node_index // stride % axis_length
    return node_index + ((coordinate + step) % axis_length - coordinate) * stride


@final
class FatTreeRouter(ClusterRouter):
    """`levels` has the per-level lists of `FatTreeCluster`. SimGrid's routes depend on `first_host_id`."""

    def __init__(self, host_count: i64, has_limiters: bool, first_host_id: i64, levels: list[list[int]]) -> None:
        super().__init__(host_count, has_limiters)
        self._first_host_id: Final = first_host_id
        self._child_counts: Final = vec[i64](levels[0])
        self._parent_counts: Final = vec[i64](levels[1])
        self._parallel_counts: Final = vec[i64](levels[2])
        self._ancestor_counts: Final = vec[i64](levels[3])
        self._subtree_sizes: Final = vec[i64](levels[4])
        self._node_offsets: Final = vec[i64](levels[5])
        self._link_offsets: Final = vec[i64](levels[6])

    def get_parent_index(self, level: i64, child_index: i64, parent_index: i64) -> i64:
        ancestor_count = self._ancestor_counts[level]
        subtree_index = child_index // ancestor_count // self._child_counts[level]
        high_digits = parent_index + self._parent_counts[level] * subtree_index
        return child_index % ancestor_count + ancestor_count * high_digits

    def _get_link_index(self, level: i64, child_index: i64, parent_index: i64, parallel_index: i64) -> i64:
        pair_index = child_index * self._parent_counts[level] + parent_index
        return self._link_offsets[level] + pair_index * self._parallel_counts[level] + parallel_index

    def _add_route(self, src: i64, dst: i64) -> None:
        level, node_index = i64(0), src
        while level == 0 or src // self._subtree_sizes[level] != dst // self._subtree_sizes[level]:
            path_selector = (self._first_host_id + dst) // self._ancestor_counts[level]
            parent_index = path_selector % self._parent_counts[level]
            parallel_index = path_selector // self._parent_counts[level] % self._parallel_counts[level]
            self._add_link(self._node_offsets[level] + node_index, LIMITER)
            self._add_link(self._get_link_index(level, node_index, parent_index, parallel_index), UP)
            node_index = self.get_parent_index(level, node_index, parent_index)
            level += 1
        port_index: i64 = -1
        while level:
            upper_node = self._node_offsets[level] + node_index
            level -= 1
            child_count, ancestor_count = self._child_counts[level], self._ancestor_counts[level]
            digit = dst // self._subtree_sizes[level] % child_count
            # After the first downward hop, SimGrid's port search resumes from the previous port index.
            parallel_index = (port_index - digit) // child_count + 1
            if port_index < 0 or parallel_index >= self._parallel_counts[level]:
                parallel_index = (self._first_host_id + src) % self._parallel_counts[level]
            port_index = digit + parallel_index * child_count
            parent_index = node_index // ancestor_count % self._parent_counts[level]
            node_index = node_index % ancestor_count + ancestor_count * (dst // self._subtree_sizes[level])
            self._add_link(self._get_link_index(level, node_index, parent_index, parallel_index), DOWN)
            self._add_link(upper_node, LIMITER)
        self._add_link(dst, LIMITER)


@final
class DragonflyRouter(ClusterRouter):
    """The duplex links are those of the hosts, then the green, the black and the blue ones."""

    def __init__(
        self, host_count: i64, has_limiters: bool, shape: list[int], first_black_index: i64, first_blue_index: i64
    ) -> None:
        super().__init__(host_count, has_limiters)
        self._group_count: Final[i64] = shape[0]
        self._chassis_count: Final[i64] = shape[1]
        self._blade_count: Final[i64] = shape[2]
        self._hosts_per_router: Final = host_count // (self._group_count * self._chassis_count * self._blade_count)
        self._first_black_index: Final = first_black_index
        self._first_blue_index: Final = first_blue_index

    def _get_node_index(self, group: i64, chassis: i64, blade: i64) -> i64:
        return self.host_count + (group * self._chassis_count + chassis) * self._blade_count + blade

    def _add_route(self, src: i64, dst: i64) -> None:
        group_size = self._chassis_count * self._blade_count
        src_router, dst_router = src // self._hosts_per_router, dst // self._hosts_per_router
        group, dst_group, entry_router = src_router // group_size, dst_router // group_size, src_router % group_size
        self._add_link(src, LIMITER)
        self._add_link(src, UP)
        if group != dst_group:
            self._add_group_links(group, entry_router, dst_group)
            link_index = self._first_blue_index + get_pair_index(group, dst_group, self._group_count)
            self._add_link(link_index, i64(group > dst_group))
            self._add_link(self._get_node_index(group, 0, dst_group), LIMITER)
            entry_router = group
        self._add_group_links(dst_group, entry_router, dst_router % group_size)
        self._add_link(self.host_count + dst_router, LIMITER)
        self._add_link(dst, DOWN)
        self._add_link(dst, LIMITER)

    def _add_group_links(self, group: i64, src_router: i64, dst_router: i64) -> None:
        """Add the links between two routers of `group`: green, then black."""
        chassis_count, blade_count = self._chassis_count, self._blade_count
        chassis, blade = src_router // blade_count, src_router % blade_count
        dst_chassis, dst_blade = dst_router // blade_count, dst_router % blade_count
        if blade != dst_blade:
            first_index = self.host_count + (group * chassis_count + chassis) * _count_pairs(blade_count)
            self._add_link(self._get_node_index(group, chassis, blade), LIMITER)
            self._add_link(first_index + get_pair_index(blade, dst_blade, blade_count), i64(blade > dst_blade))
        if chassis != dst_chassis:
            pair_index = group * _count_pairs(chassis_count) + get_pair_index(chassis, dst_chassis, chassis_count)
            self._add_link(self._get_node_index(group, chassis, dst_blade), LIMITER)
            self._add_link(self._first_black_index + pair_index * blade_count + dst_blade, i64(chassis > dst_chassis))


def _count_pairs(item_count: i64) -> i64:
    return item_count * (item_count - 1) // 2


def get_pair_index(first_index: i64, second_index: i64, item_count: i64) -> i64:
    """Return the lexicographic index of an unordered pair of indices among all pairs i < j < `item_count`."""
    i, j = min(first_index, second_index), max(first_index, second_index)
    return i * (2 * item_count - i - 1) // 2 + j - i - 1
