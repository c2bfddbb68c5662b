"""A <cluster> with topology="DRAGONFLY"."""

import bisect
import math
from functools import cached_property

from merlinpy.engine.errors import ConfigError
from merlinpy.platforms.cluster_routes import DragonflyRouter, get_pair_index
from merlinpy.platforms.clusters import Cluster, ClusterLinkSpec, parse_shape

_PARAMETER_FORMAT = "groups, chassis and routers, each with the width of their links, then hosts, as in '3,4;4,3;5,1;2'"


class DragonflyCluster(Cluster):
    """Green links join the blades of a chassis, black links the chassis of a group, and blue links the groups."""

    def __init__(
        self, name: str, line: int, link_spec: ClusterLinkSpec, parameters: str, previous_clusters: list[Cluster]
    ) -> None:
        super().__init__(name, line, "DRAGONFLY", link_spec)
        shape = parse_shape(parameters, _PARAMETER_FORMAT, lambda _: [2, 2, 2, 1])
        self.group_count, self._blue_width = shape[0]
        self._chassis_count, self._black_width = shape[1]
        self._blade_count, self._green_width = shape[2]
        self.hosts_per_router = shape[3][0]
        if self.group_count > self._blade_count:
            raise ConfigError(f"{self.group_count} groups need as many routers in a chassis, not {self._blade_count}.")
        self.switch_count = self.group_count * self._chassis_count * self._blade_count
        self.size = self.switch_count * self.hosts_per_router
        self._first_black_index = self.size + self.group_count * self._chassis_count * math.comb(self._blade_count, 2)
        black_link_count = self.group_count * math.comb(self._chassis_count, 2) * self._blade_count
        self._first_blue_index = self._first_black_index + black_link_count
        self.duplex_link_count = self._first_blue_index + math.comb(self.group_count, 2)
        # SimGrid's link ids continue across clusters.
        self._link_id_offset = sum(cluster.duplex_link_count for cluster in previous_clusters)

    @cached_property
    def router(self) -> DragonflyRouter:
        shape = [self.group_count, self._chassis_count, self._blade_count]
        return DragonflyRouter(self.size, self._has_limiters, shape, self._first_black_index, self._first_blue_index)

    def _get_router_index(self, group_index: int, chassis: int, blade: int) -> int:
        return (group_index * self._chassis_count + chassis) * self._blade_count + blade

    def _describe_link(self, link_index: int) -> tuple[str, int, int, int]:
        link_id = self._link_id_offset + link_index
        if link_index < self.size:
            router_index, host_index = divmod(link_index, self.hosts_per_router)
            return (
                f"local_link_from_router_{router_index}_to_node_{host_index}_{link_id}",
                link_index,
                self.size + router_index,
                1,
            )
        if link_index < self._first_black_index:
            chassis, pair_index = divmod(link_index - self.size, math.comb(self._blade_count, 2))
            i, j = _get_pair(pair_index, self._blade_count)
            name = f"green_link_in_chassis_{chassis % self._chassis_count}_between_routers_{i}_and_{j}"
            lower_router, upper_router = self._get_router_index(0, chassis, i), self._get_router_index(0, chassis, j)
            link_width = self._green_width
        elif link_index < self._first_blue_index:
            quotient, blade = divmod(link_index - self._first_black_index, self._blade_count)
            group_index, pair_index = divmod(quotient, math.comb(self._chassis_count, 2))
            i, j = _get_pair(pair_index, self._chassis_count)
            name = f"black_link_in_group_{group_index}_between_chassis_{i}_and_{j}_blade_{blade}"
            lower_router, upper_router = (self._get_router_index(group_index, chassis, blade) for chassis in (i, j))
            link_width = self._black_width
        else:
            i, j = _get_pair(link_index - self._first_blue_index, self.group_count)
            lower_router, upper_router = self._get_router_index(i, 0, j), self._get_router_index(j, 0, i)
            link_width = self._blue_width
            name = f"blue_link_between_group_{i}_and_{j}_routers_{lower_router}_and_{upper_router}"
        return f"{name}_{link_id}", self.size + lower_router, self.size + upper_router, link_width


def _get_pair(pair_index: int, item_count: int) -> tuple[int, int]:
    i = bisect.bisect(range(item_count - 1), pair_index, key=lambda i: get_pair_index(i, i + 1, item_count)) - 1
    return i, pair_index - get_pair_index(i, i + 1, item_count) + i + 1
