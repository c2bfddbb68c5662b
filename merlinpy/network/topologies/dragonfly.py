"""Dragonfly routing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.intrinsics import divide, modulo
from merlinpy.engine.request import PORT_BITS, PORT_MASK, Request
from merlinpy.network.topologies.layouts.dragonfly import DRAGONFLY_ALGORITHMS, DragonflyParams
from merlinpy.network.topologies.regular import RegularRouting
from merlinpy.network.topologies.tie_breaker import RandomTieBreaker

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.network.topologies.layouts.dragonfly import DragonflyLayout

# Indices into DRAGONFLY_ALGORITHMS.
_MINIMAL: Final = 0
_VALIANT: Final = 1
_ADAPTIVE_LOCAL: Final = 2
_UGAL: Final = 3
_MIN_A: Final = 4

_UGAL_BIAS: Final = 50  # bias towards the minimal route, in flits
_FAILED: Final = -1


@final
class GlobalLinks:
    """The global links. The parallel links between two groups are called slices."""

    def __init__(self, layout: DragonflyLayout, down_links: frozenset[tuple[int, int]]) -> None:
        self.group_count: Final[i64] = layout.group_count
        self.slice_count: Final[i64] = layout.slice_count
        self._ends: Final = vec[i64]([_FAILED] * (layout.group_count**2 * layout.slice_count))
        self._counts: Final = vec[i64]([0] * layout.group_count**2)
        for group in range(layout.group_count):
            for peer_group in range(layout.group_count):
                for slice_ in range(layout.slice_count if peer_group != group else 0):
                    if not layout.has_failed(group, peer_group, slice_) and not (
                        down_links and layout.get_global_link_routers(group, peer_group, slice_) in down_links
                    ):
                        index_in_group, port = layout.get_global_link_end(group, peer_group, slice_)
                        pair_index = group * self.group_count + peer_group
                        self._ends[pair_index * self.slice_count + slice_] = index_in_group << PORT_BITS | port
                        self._counts[pair_index] += 1

    def get_link_end(self, group: i64, peer_group: i64, slice_: i64) -> i64:
        """Return the link's end in `group` as `index_in_group << PORT_BITS | port`, or `_FAILED`."""
        return self._ends[(group * self.group_count + peer_group) * self.slice_count + slice_]

    def count_links(self, group: i64, peer_group: i64) -> i64:
        """Return the number of working links between `group` and `peer_group`."""
        return self._counts[group * self.group_count + peer_group]

    def find_working_slice(self, group: i64, peer_group: i64, slice_: i64) -> i64:
        """Return the first working slice at or cyclically after `slice_`. At least one slice must work."""
        while self.get_link_end(group, peer_group, slice_) == _FAILED:
            slice_ = (slice_ + 1) % self.slice_count
        return slice_

    def has_nonminimal_route(self, group: i64, peer_group: i64) -> bool:
        for intermediate_group in range(self.group_count):
            if self.count_links(group, intermediate_group) and self.count_links(intermediate_group, peer_group):
                return True
        return False


@mypyc_attr(allow_interpreted_subclasses=True)
class DragonflyRouting(RegularRouting):
    """A packet moves to the next higher VC on each global link.

    `Request.waypoint` is the intermediate group, or the intermediate router's index for an intra-group packet.
    `stage` is the slice and `cursor` is the source address.
    """

    Params: ClassVar[Any] = DragonflyParams

    _links: GlobalLinks

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params, layout = self.params, self._layout
        self._algorithms: Final = self._parse_algorithms("algorithm", self.params.algorithm, DRAGONFLY_ALGORITHMS)
        for vn in range(self.num_vns):
            if self._algorithms[vn] == _VALIANT and layout.group_count <= 2:
                self._algorithms[vn] = _MINIMAL
        self._group_size: Final[i64] = layout.group_size
        self._group: Final[i64] = self.router_id // self._group_size
        self._index_in_group: Final[i64] = self.router_id % self._group_size
        self._parallel_count: Final[i64] = layout.parallel_count
        self._first_global_port: Final[i64] = layout.first_global_port
        # The first global port as SST's adaptive algorithms compute it. It ignores parallel local links.
        self._first_nonlocal_port: Final[i64] = self._hosts_per_router + self._group_size - 1
        self._threshold: Final[float] = params.adaptive_threshold
        self._has_failed_links: bool = params.config_failed_links
        self._tie_breaker: Final = RandomTieBreaker()
        if self.router_id == 0:
            self._get_network_layout()
        if params.failed_links and not params.config_failed_links:
            note = "failed_links has no effect, as in SST, because config_failed_links is not set."
            context.run_context.add_note(note)

    @final
    def _get_network_layout(self) -> Any:
        """Return router 0's layout. In SST, only router 0 receives the link map and the failed links."""
        return self._context.run_context.get_shared((DragonflyRouting, self.params.network_name), lambda: self._layout)

    def _negotiate_links(self) -> None:
        local_layout, layout = self._layout, self._get_network_layout()
        if local_layout.shape != layout.shape:
            raise ConfigError("its shape differs from router 0's. Give each dragonfly a distinct network_name.")
        self._layout = layout
        super()._negotiate_links()
        down_links = frozenset() if self._bypass is None else self._bypass.down_links
        self._has_failed_links = self._has_failed_links or bool(down_links)
        run_context = self._context.run_context
        self._links = run_context.get_shared((GlobalLinks, layout), lambda: GlobalLinks(layout, down_links))

    def _count_algorithm_vcs(self, vn: int) -> int:
        return 3 if _is_nonminimal(self._algorithms[vn]) else 2

    def _reads_port_state(self) -> bool:
        return self._tracks_remote

    def _is_deterministic(self) -> bool:
        return all(self._algorithms[vn] == _MINIMAL for vn in range(self.num_vns))

    def _is_minimal(self, vn: i64) -> bool:
        return False  # a path over two global links can be shorter than a local-global-local path

    def port_group(self, port: int) -> str:
        return "host" if port < self._hosts_per_router else "group" if port < self._first_global_port else "global"

    def control_port(self, address: int) -> int:
        group, local_group = self._get_group(address), self._group
        if group == local_group:
            return self._get_local_port(self.router_of(address) % self._group_size, 0)
        destination_group = group
        while not (
            self._links.count_links(local_group, group)
            and (group == destination_group or self._links.count_links(group, destination_group))
        ):
            group = (group + 1) % self._links.group_count
            if group == destination_group:
                return -1
        return self._get_port_to_group(group, self._links.find_working_slice(local_group, group, 0), 0)

    def check_routes(self, source: int, destinations: Sequence[int]) -> None:
        super().check_routes(source, destinations)
        if self._layout.failed_links and self._forwarder is None:
            is_nonminimal = any(_is_nonminimal(self._algorithms[vn]) for vn in range(self.num_vns))
            unreachable_groups = [
                group for group in range(int(self._links.group_count)) if not self._can_reach(group, is_nonminimal)
            ]
            for address in destinations if unreachable_groups else ():
                if int(self._get_group(address)) in unreachable_groups:
                    raise self._make_unreachable_error(source, address)

    @final
    def _get_group(self, address: i64) -> i64:
        return divide(address, self._hosts_per_router * self._group_size)

    @final
    def _can_reach(self, group: i64, is_nonminimal: bool) -> bool:
        if group == self._group or self._links.count_links(self._group, group):
            return True
        return is_nonminimal and self._links.has_nonminimal_route(self._group, group)

    @final
    def _make_unreachable_error(self, source: i64, address: i64) -> ConfigError:
        group = self._get_group(address)
        suggestion = "Use ugal, valiant or adaptive-local, which go through a third group"
        return ConfigError(
            f"endpoint {source} cannot reach endpoint {address}: all links between groups {self._group} and {group} "
            f"are in failed_links. {suggestion if self._can_reach(group, True) else 'No third group connects them'}."
        )

    def _admit_packet(self, request: Request, source: i64) -> None:
        is_nonminimal = _is_nonminimal(self._algorithms[request.network_vn])
        group = self._get_group(request.address)
        if self._has_failed_links and not self._can_reach(group, is_nonminimal):
            if self._bypass is None:
                raise self._make_unreachable_error(source, request.address)
            self._assign_bypass(request)
            return
        request.cursor = source
        request.stage = modulo(source, self._links.slice_count)
        if not is_nonminimal:
            request.waypoint = group
        elif group == self._group:
            request.waypoint = self._draw_excluding(self._group_size, self._index_in_group)
        else:
            request.waypoint = self._draw_group(group)

    @final
    def _draw_group(self, destination_group: i64) -> i64:
        """Sample an intermediate group, or return `destination_group` if there is none."""
        links = self._links
        local_group = self._group
        if not links.has_nonminimal_route(local_group, destination_group):
            return destination_group
        if not self._has_failed_links:
            group = destination_group
            while group == destination_group:
                group = self._draw_excluding(links.group_count, local_group)
            return group
        while True:  # rejection sampling: a group's weight is the smaller working link count of its two segments
            sample = self._rng.next_below((links.group_count - 2) * links.slice_count)
            group = sample // links.slice_count
            if group >= min(local_group, destination_group):
                group += 1
            if group >= max(local_group, destination_group):
                group += 1
            if sample % links.slice_count < min(
                links.count_links(local_group, group), links.count_links(group, destination_group)
            ):
                return group

    def _select_output(self, request: Request, port: i64) -> i64:
        arrival_vc = request.vc
        is_global = port >= self._first_global_port
        if is_global:
            request.vc += 1
        router = self.router_of(request.address)
        if router == self.router_id:
            return self.exit_port(request.address)
        algorithm = self._algorithms[request.network_vn]
        group = divide(router, self._group_size)
        index_in_group = router - group * self._group_size
        parallel_index = (
            (request.cursor + request.address) % self._parallel_count if self._parallel_count > 1 else i64(0)
        )
        if group == self._group:
            minimal_port = self._get_local_port(index_in_group, parallel_index)
            if port < self._hosts_per_router:
                return (
                    self._route_within_group(request, algorithm, minimal_port, parallel_index)
                    if _is_nonminimal(algorithm)
                    else minimal_port
                )
            if not is_global:  # second hop of an intra-group nonminimal route
                self.nonminimal_count += 1
                request.vc += i64(2) if algorithm == _UGAL else i64(1)
            return minimal_port
        if is_global:
            self.nonminimal_count += 1
            request.waypoint = group if algorithm != _UGAL else self._group
        if algorithm == _UGAL:
            if port < self._hosts_per_router or is_global:
                return self._route_ugal_entry(request, group, not is_global)
            if request.waypoint != self._group:
                return self._route_ugal_exit(request, group, parallel_index)
            return self._get_port_to_group(group, request.stage, parallel_index)
        if algorithm == _MIN_A and port < self._hosts_per_router:
            return self._route_min_adaptive(request, group, index_in_group)
        if algorithm == _ADAPTIVE_LOCAL and not self._hosts_per_router <= port < self._first_nonlocal_port:
            self._select_adaptive_route(request, group, parallel_index, arrival_vc, port < self._hosts_per_router)
        return self._get_port_to_group(
            request.waypoint,
            self._links.find_working_slice(self._group, request.waypoint, request.stage),
            parallel_index,
        )

    @final
    def _get_local_port(self, index_in_group: i64, parallel_index: i64) -> i64:
        return (
            self._hosts_per_router
            + (index_in_group - 1 if index_in_group > self._index_in_group else index_in_group) * self._parallel_count
            + parallel_index
        )

    @final
    def _get_port_to_group(self, group: i64, slice_: i64, parallel_index: i64) -> i64:
        """Return the global link's port, or the local port to the router that owns the link, or `_FAILED`."""
        link_end = self._links.get_link_end(self._group, group, slice_)
        if link_end == _FAILED:
            return _FAILED
        return (
            link_end & PORT_MASK
            if link_end >> PORT_BITS == self._index_in_group
            else self._get_local_port(link_end >> PORT_BITS, parallel_index)
        )

    @final
    def _route_within_group(self, request: Request, algorithm: i64, minimal_port: i64, parallel_index: i64) -> i64:
        nonminimal_port = self._get_local_port(request.waypoint, parallel_index)
        if algorithm == _UGAL:
            return (
                nonminimal_port if self._prefers_nonminimal(nonminimal_port, minimal_port, request.vc) else minimal_port
            )
        if algorithm == _ADAPTIVE_LOCAL:
            return (
                nonminimal_port
                if self._has_more_free_space(nonminimal_port, minimal_port, request.vc)
                else minimal_port
            )
        return nonminimal_port

    @final
    def _has_more_free_space(self, nonminimal_port: i64, minimal_port: i64, vc: i64) -> bool:
        return float(self.free_space(nonminimal_port, vc)) > float(self.free_space(minimal_port, vc)) * self._threshold

    @final
    def _select_adaptive_route(
        self, request: Request, group: i64, parallel_index: i64, vc: i64, allows_nonminimal: bool
    ) -> None:
        """adaptive-local: set the packet's next group and slice by the free space in the output queues."""
        if self._links.count_links(self._group, group) == 0:
            request.stage = self._select_less_loaded_slice(request, request.waypoint, parallel_index, vc)
            return
        slice_ = self._select_less_loaded_slice(request, group, parallel_index, vc)
        if allows_nonminimal:
            request.stage = self._select_less_loaded_slice(request, request.waypoint, parallel_index, vc)
            nonminimal_port = self._get_port_to_group(request.waypoint, request.stage, parallel_index)
            if self._has_more_free_space(nonminimal_port, self._get_port_to_group(group, slice_, parallel_index), vc):
                return
        request.waypoint = group
        request.stage = slice_

    @final
    def _select_less_loaded_slice(self, request: Request, group: i64, parallel_index: i64, vc: i64) -> i64:
        """Return the source's slice if it has more free space than the next working slice, else the next."""
        links = self._links
        source_slice = links.find_working_slice(self._group, group, request.cursor % links.slice_count)
        next_slice = links.find_working_slice(self._group, group, (source_slice + 1) % links.slice_count)
        free_flits = self.free_space(self._get_port_to_group(group, source_slice, parallel_index), vc)
        return (
            source_slice
            if free_flits > self.free_space(self._get_port_to_group(group, next_slice, parallel_index), vc)
            else next_slice
        )

    @final
    def _prefers_nonminimal(self, nonminimal_port: i64, minimal_port: i64, vc: i64) -> bool:
        return self.queue_length(minimal_port, vc) > 2 * self.queue_length(nonminimal_port, vc) + _UGAL_BIAS

    @final
    def _route_ugal_entry(self, request: Request, group: i64, allows_nonminimal: bool) -> i64:
        """Select the output among all slices at the packet's first router in a group."""
        for slice_ in range(self._links.slice_count):
            for parallel_index in range(self._parallel_count):
                port = self._get_port_to_group(group, slice_, parallel_index)
                if port != _FAILED:
                    weight = self.queue_length(port, request.vc)
                    self._add_candidate(
                        port, slice_, weight if allows_nonminimal or port >= self._first_nonlocal_port else 2 * weight
                    )
                port = (
                    self._get_port_to_group(request.waypoint, slice_, parallel_index)
                    if allows_nonminimal
                    else i64(_FAILED)
                )
                if port != _FAILED:
                    self._add_candidate(port, slice_, 2 * self.queue_length(port, request.vc) + _UGAL_BIAS)
        return self._select_candidate(request)

    @final
    def _route_ugal_exit(self, request: Request, group: i64, parallel_index: i64) -> i64:
        """Select the output at the second router, which owns the slice's minimal link, nonminimal link or both."""
        minimal_port = self._get_port_to_group(group, request.stage, parallel_index)
        nonminimal_port = self._get_port_to_group(request.waypoint, request.stage, parallel_index)
        if nonminimal_port < self._first_nonlocal_port:
            return minimal_port
        return (
            nonminimal_port
            if minimal_port < self._first_nonlocal_port
            or self._prefers_nonminimal(nonminimal_port, minimal_port, request.vc)
            else minimal_port
        )

    @final
    def _route_min_adaptive(self, request: Request, group: i64, index_in_group: i64) -> i64:
        """min-a: select the slice with the minimum product of hop count and queue length."""
        links = self._links
        for slice_ in range(links.slice_count):
            link_end = links.get_link_end(self._group, group, slice_)
            if link_end == _FAILED:
                continue
            hop_count = i64(1) if link_end >> PORT_BITS == self._index_in_group else i64(2)
            if links.get_link_end(group, self._group, slice_) >> PORT_BITS != index_in_group:
                hop_count += 1
            for parallel_index in range(self._parallel_count):
                port = self._get_port_to_group(group, slice_, parallel_index)
                self._add_candidate(port, slice_, hop_count * (self.queue_length(port, request.vc) + 1))
        return self._select_candidate(request)

    @final
    def _add_candidate(self, port: i64, slice_: i64, weight: i64) -> None:
        self._tie_breaker.add_candidate(slice_ << PORT_BITS | port, weight)

    @final
    def _select_candidate(self, request: Request) -> i64:
        candidate = self._tie_breaker.select_candidate(self._rng)
        request.stage = candidate >> PORT_BITS
        return candidate & PORT_MASK


def _is_nonminimal(algorithm: i64) -> bool:
    return _VALIANT <= algorithm <= _UGAL
