"""The dragonfly layout and its parameters."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import boolean, declare, integer, param, several
from merlinpy.network.topologies.layouts.base import Layout, PortLink, get_index_excluding
from merlinpy.network.topologies.params import (
    RegularParams,
    declare_algorithm,
    make_choice_converter,
    parse_count,
    parse_nonnegative,
    split_integers,
)

DRAGONFLY_ALGORITHMS = ("minimal", "valiant", "adaptive-local", "ugal", "min-a")

type FailedLink = tuple[int, int, int]
"""A failed global link, as (lower group index, higher group index, slice index)."""


class DragonflyLayout(Layout):
    """A router's ports are ordered: host ports, local ports, global ports.

    Each pair of groups has `slice_count` links, and each pair of routers in a group has `parallel_count` links.
    """

    def __init__(
        self,
        hosts_per_router: int,
        group_size: int,
        group_count: int,
        slice_count: int,
        parallel_count: int,
        global_port_count: int | None,
        is_relative: bool,
        link_map: tuple[int, ...] | None,
        failed_links: frozenset[FailedLink],
    ) -> None:
        self.group_size, self.group_count = group_size, group_count
        self.slice_count, self.parallel_count = slice_count, parallel_count
        self.shape = (hosts_per_router, group_size, group_count, parallel_count)
        self.failed_links = failed_links
        self._is_relative = is_relative
        self._global_link_count = (group_count - 1) * slice_count  # number of global links per group
        min_port_count = -(-self._global_link_count // group_size)
        self.global_port_count = min_port_count if global_port_count is None else global_port_count
        if self.global_port_count < min_port_count:
            raise ConfigError(
                f"intergroup_per_router is {global_port_count}, and this shape needs at least {min_port_count}."
            )
        self.first_global_port = hosts_per_router + (group_size - 1) * parallel_count
        super().__init__(group_count * group_size, self.first_global_port + self.global_port_count, hosts_per_router)
        self.link_map = self._build_default_map() if link_map is None else self._validate_map(link_map)
        for low_group, high_group, slice_ in failed_links:
            if high_group >= group_count or slice_ >= slice_count:
                raise ConfigError(
                    f"failed_links has '{low_group}:{high_group}:{slice_}', which does not exist. Groups "
                    "range from 0 to "
                    f"{group_count - 1} and the links between two groups from 0 to {slice_count - 1}."
                )

    def _build_default_map(self) -> tuple[int, ...]:
        """Assign global links to routers in order. The first routers each take one link of the remainder."""
        links_per_router, remainder = divmod(self._global_link_count, self.group_size)
        links = iter(range(self._global_link_count))
        return tuple(
            next(links) if port < links_per_router + (index_in_group < remainder) else -1
            for index_in_group in range(self.group_size)
            for port in range(self.global_port_count)
        )

    def _validate_map(self, link_map: tuple[int, ...]) -> tuple[int, ...]:
        port_count = self.group_size * self.global_port_count
        links = sorted(link for link in link_map if link >= 0)
        if len(link_map) > port_count or links != list(range(self._global_link_count)):
            raise ConfigError(
                f"global_link_map needs an entry for each of a group's {port_count} global ports: each number from "
                f"0 to {self._global_link_count - 1} once, and -1 for an unused port."
            )
        return link_map + (-1,) * (port_count - len(link_map))

    @cached_property
    def _ends(self) -> dict[int, tuple[int, int]]:
        """The (router index in the group, port) of each link number in `link_map`."""
        ends = ((link, divmod(index, self.global_port_count)) for index, link in enumerate(self.link_map))
        return {link: (index_in_group, self.first_global_port + port) for link, (index_in_group, port) in ends}

    def get_global_link_end(self, group: int, peer_group: int, slice_: int) -> tuple[int, int]:
        """Return the (router index in the group, port) of a global link's end in `group`."""
        peer_offset = (
            (peer_group - group - 1) % self.group_count if self._is_relative else get_index_excluding(peer_group, group)
        )
        return self._ends[slice_ * (self.group_count - 1) + peer_offset]

    def get_global_link_routers(self, group: int, peer_group: int, slice_: int) -> tuple[int, int]:
        """Return the ids of a global link's routers in `group` and in `peer_group`."""
        return (
            group * self.group_size + self.get_global_link_end(group, peer_group, slice_)[0],
            peer_group * self.group_size + self.get_global_link_end(peer_group, group, slice_)[0],
        )

    def has_failed(self, group: int, peer_group: int, slice_: int) -> bool:
        return (min(group, peer_group), max(group, peer_group), slice_) in self.failed_links

    def iterate_links(self, router: int, working_only: bool = False) -> Iterator[PortLink]:
        group, index_in_group = self.get_location(router)
        port, first_router, offsets = self.hosts_per_router, router - index_in_group, range(self.parallel_count)
        for peer_index in range(self.group_size):
            if peer_index != index_in_group:
                peer_port = self.hosts_per_router + get_index_excluding(index_in_group, peer_index) * len(offsets)
                for offset in offsets:
                    yield port, first_router + peer_index, peer_port + offset
                    port += 1
        links = self.link_map[index_in_group * self.global_port_count : (index_in_group + 1) * self.global_port_count]
        for port, link in enumerate(links, self.first_global_port):
            if link >= 0:
                slice_, peer_offset = divmod(link, self.group_count - 1)
                peer_group = (
                    (group + 1 + peer_offset) % self.group_count
                    if self._is_relative
                    else peer_offset + (peer_offset >= group)
                )
                if not (working_only and self.has_failed(group, peer_group, slice_)):
                    peer_index, peer_port = self.get_global_link_end(peer_group, group, slice_)
                    yield port, peer_group * self.group_size + peer_index, peer_port

    def iterate_working_links(self, router: int) -> Iterator[PortLink]:
        return self.iterate_links(router, working_only=True)

    def get_location(self, router: int) -> tuple[int, ...]:
        """Return (group, index in the group)."""
        return divmod(router, self.group_size)

    def get_position(self, router: int) -> dict[str, int]:
        return {"group": self.get_location(router)[0]}

    def format_name(self, location: Iterable[int]) -> str:
        return "rtr_G{}R{}".format(*location)


def _parse_failed_link(value: object) -> FailedLink:
    fields = split_integers(value, ":", 0)
    if len(fields) != 3 or fields[0] == fields[1]:
        raise ConfigError(f"{value!r} is malformed. Write two different groups and a link index, such as '2:3:0'.")
    return min(fields[:2]), max(fields[:2]), fields[2]


@declare
class DragonflyParams(RegularParams):
    hosts_per_router: int = param(parse_count, "Endpoints on each router.")
    routers_per_group: int = param(parse_count, "Routers in each group.")
    num_groups: int = param(parse_count, "Number of groups.")
    intergroup_links: int = param(integer(0), "Links between each pair of groups.")
    intragroup_links: int = param(parse_count, "Links between each pair of routers in a group.", 1)
    intergroup_per_router: int | None = param(
        integer(0), "Global ports on each router. Unset, the minimum for the shape.", None, internal=True
    )
    algorithm: tuple[str, ...] = declare_algorithm(DRAGONFLY_ALGORITHMS)
    adaptive_threshold: float = param(
        parse_nonnegative, "adaptive-local takes a nonminimal port with more than this multiple of the free space.", 2.0
    )
    global_route_mode: str = param(
        make_choice_converter("absolute", "relative"),
        "Whether global_link_map counts groups from 0 or from the next.",
        "absolute",
    )
    global_link_map: tuple[int, ...] | None = param(
        several(integer(-1)), "For each global port of a group: link * (num_groups - 1) + other group, or -1.", None
    )
    config_failed_links: bool = param(boolean, "Whether failed_links applies.", False)
    failed_links: tuple[FailedLink, ...] = param(
        several(_parse_failed_link), "Failed global links, each as 'group:group:link'.", ()
    )
    network_name: str = param(str, "Routers with the same name share router 0's link map.", "network", internal=True)

    def get_layout(self) -> Layout:
        if self.intergroup_links == 0 and self.num_groups > 1:
            raise ConfigError("intergroup_links must be 1 or more, since there are several groups.")
        return DragonflyLayout.get_instance(
            self.hosts_per_router,
            self.routers_per_group,
            self.num_groups,
            self.intergroup_links if self.num_groups > 1 else 1,
            self.intragroup_links,
            self.intergroup_per_router,
            self.global_route_mode == "relative",
            self.global_link_map,
            frozenset(self.failed_links if self.config_failed_links else ()),
        )
