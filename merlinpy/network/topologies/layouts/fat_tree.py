"""The fat-tree layout and its parameters."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import ClassVar

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, param
from merlinpy.network.topologies.layouts.base import Layout, PortLink
from merlinpy.network.topologies.params import (
    MAX_DIMENSIONS,
    RegularParams,
    declare_algorithm,
    parse_nonnegative,
    split_integers,
)

FAT_TREE_ALGORITHMS = ("deterministic", "adaptive")


class FatTreeLayout(Layout):
    """Routers are numbered level by level from the leaves. Each has its down ports first.

    A group is the set of routers in one level that are ancestors of the same endpoints.
    """

    ENDPOINTS_FIRST: ClassVar[bool] = True

    def __init__(self, levels: tuple[tuple[int, int], ...]) -> None:
        self.down_port_counts = [down_port_count for down_port_count, _ in levels]
        self.up_port_counts = [up_port_count for _, up_port_count in levels]
        self._group_sizes = [math.prod(self.up_port_counts[:level]) for level in range(len(levels))]
        router_counts = [
            group_size * math.prod(self.down_port_counts[level + 1 :])
            for level, group_size in enumerate(self._group_sizes)
        ]
        self._first_routers = [0, *itertools.accumulate(router_counts)]
        super().__init__(sum(router_counts), max(map(sum, levels)), self.down_port_counts[0])
        self.edge_router_count = router_counts[0]

    def _get_router(self, level: int, group: int, index_in_group: int) -> int:
        return self._first_routers[level] + group * self._group_sizes[level] + index_in_group

    def get_location(self, router: int) -> tuple[int, ...]:
        """Return (level, group, index in the group)."""
        level = bisect.bisect_right(self._first_routers, router) - 1
        return level, *divmod(router - self._first_routers[level], self._group_sizes[level])

    def get_position(self, router: int) -> dict[str, int]:
        return {"level": self.get_location(router)[0]}

    def format_name(self, location: Iterable[int]) -> str:
        return "rtr_l{}_g{}_r{}".format(*location)

    def get_radix(self, router: int) -> int:
        level = self.get_location(router)[0]
        return self.down_port_counts[level] + self.up_port_counts[level]

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        level, group, index_in_group = self.get_location(router)
        down_port_count = self.down_port_counts[level]
        if level > 0:
            peer_up_index, peer_index = divmod(index_in_group, self._group_sizes[level - 1])
            for port in range(down_port_count):
                peer = self._get_router(level - 1, group * down_port_count + port, peer_index)
                yield port, peer, self.down_port_counts[level - 1] + peer_up_index
        for up_index in range(self.up_port_counts[level]):
            peer_group, peer_port = divmod(group, self.down_port_counts[level + 1])
            peer = self._get_router(level + 1, peer_group, up_index * self._group_sizes[level] + index_in_group)
            yield down_port_count + up_index, peer, peer_port

    def get_creation_order(self) -> Iterable[int]:
        return self._iterate_subtree(len(self.down_port_counts) - 1, 0)

    def _iterate_subtree(self, level: int, group: int) -> Iterator[int]:
        for child_index in range(self.down_port_counts[level] if level > 0 else 0):
            yield from self._iterate_subtree(level - 1, group * self.down_port_counts[level] + child_index)
        yield from range(self._get_router(level, group, 0), self._get_router(level, group + 1, 0))


def parse_levels(value: object) -> tuple[tuple[int, int], ...]:
    *lower_levels, top_level = levels = [split_integers(level, ",", 1) for level in str(value).split(":")]
    if len(top_level) != 1 or any(len(level) != 2 for level in lower_levels) or len(levels) > MAX_DIMENSIONS:
        raise ConfigError(
            f"{value!r} is malformed. Write 'down,up' ports for each level from the leaves and just 'down' for the "
            f"top, joined by ':', such as '4,4:4,4:8'. Each number is 1 or more, in at most {MAX_DIMENSIONS} levels."
        )
    return (*((down_count, up_count) for down_count, up_count in lower_levels), (top_level[0], 0))


@declare
class FatTreeParams(RegularParams):
    shape: tuple[tuple[int, int], ...] = param(parse_levels, "Down and up ports of each level, such as '4,4:4,4:8'.")
    routing_alg: tuple[str, ...] = declare_algorithm(FAT_TREE_ALGORITHMS)
    adaptive_threshold: float = param(
        parse_nonnegative,
        "Adaptive routing avoids the default up port when its queue's free fraction is below this.",
        0.5,
    )

    def get_layout(self) -> Layout:
        return FatTreeLayout.get_instance(self.shape)
