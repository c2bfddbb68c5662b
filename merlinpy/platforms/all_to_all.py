"""Counts the all-to-all routes over each link, using symmetry to avoid enumerating all host pairs."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from merlinpy.engine.flow.resource import Link, Load, Resource
from merlinpy.platforms.clusters import FlatCluster, TorusCluster
from merlinpy.platforms.dragonfly import DragonflyCluster
from merlinpy.platforms.fat_tree import FatTreeCluster
from merlinpy.platforms.netpoints import Host, NetPoint, Zone
from merlinpy.platforms.platform import Platform

type HostKey = Callable[[Host], Hashable]
type HostClass = list[Host]


class _RouteSymmetry(NamedTuple):
    """Key functions that describe the symmetry of a cluster's routes.

    Routes of hosts in one class differ only in the host links. All routes from the sources of one pod and plane to
    the targets of one gateway in other pods pass through a common node.
    """

    source_class: HostKey
    target_class: HostKey
    pod: HostKey
    plane: HostKey
    gateway: HostKey


class AllToAll:
    """`route_counts` is the number of routes over each link, and `latency` the maximum route latency in seconds."""

    def __init__(self, platform: Platform, names: Sequence[str]) -> None:
        self._platform = platform
        self.route_counts: defaultdict[Link, int] = defaultdict(int)
        self.latency = 0.0
        hosts = [platform.host(name) for name in names]
        if any(zone.bypasses for zone in platform.zones):
            self._add_all_pairs(hosts, hosts)
            return
        hosts_by_zone = _group_by(hosts, lambda host: host.zone)
        for members in hosts_by_zone:
            self._add_zone_routes(members[0].zone, members)
        for sources, targets in permutations(hosts_by_zone, 2):
            _add_gateway_routes([[host] for host in sources], [[host] for host in targets], self._add_route)

    def build_load(self, size: float, window: float) -> Load:
        """Return the load of `size` bytes from each host to every other, as `Platform.parallel_task` computes it."""
        amounts: dict[Resource, float] = {
            link: size * route_count if link.shared else size
            for link, route_count in self.route_counts.items()
            if route_count
        }
        return Load(amounts, self.latency, 2 * self.latency * size / window)

    def _add_route(self, src: NetPoint, dst: NetPoint, weight: int) -> float:
        """Add `weight`, which may be negative, to the count of each link of the route. Return the route's latency."""
        route, route_counts = self._platform.route(src.name, dst.name), self.route_counts
        for link in route.hops:
            route_counts[link] += weight
        if route.latency > self.latency:
            self.latency = route.latency
        return route.latency

    def _add_all_pairs(self, sources: Sequence[Host], targets: Sequence[Host]) -> None:
        for src in sources:
            for dst in targets:
                if src is not dst:
                    self._add_route(src, dst, 1)

    def _add_zone_routes(self, zone: Zone | None, hosts: Sequence[Host]) -> None:
        if isinstance(zone, FlatCluster):
            self._add_class_routes(hosts, hosts, _RouteSymmetry(*[_get_constant_key] * len(_RouteSymmetry._fields)))
        elif isinstance(zone, DragonflyCluster):
            router_key, group_key = (
                _make_block_key(zone.hosts_per_router),
                _make_block_key(zone.size // zone.group_count),
            )
            self._add_class_routes(
                hosts, hosts, _RouteSymmetry(router_key, router_key, group_key, _get_constant_key, group_key)
            )
        elif isinstance(zone, FatTreeCluster):
            # The target selects every upward link. The source selects only among parallel downward links.
            parallel_period, leaf_key = math.lcm(*zone.parallel_counts), _make_block_key(zone.child_counts[0])
            pod_key, plane_key = _make_block_key(zone.size // zone.child_counts[-1]), _make_modulo_key(parallel_period)
            up_path_key = _make_modulo_key(math.prod(zone.parent_counts) * parallel_period)
            pod_key = pod_key if len(zone.child_counts) > 1 else _get_constant_key
            symmetry = _RouteSymmetry(
                lambda host: (leaf_key(host), plane_key(host)), id, pod_key, plane_key, up_path_key
            )
            for targets in _group_by(hosts, _make_modulo_key(zone.parent_counts[0] * zone.parallel_counts[0])):
                self._add_class_routes(hosts, targets, symmetry)
        elif isinstance(zone, TorusCluster) and len(hosts) > 1:
            self._add_torus_routes(zone, hosts)
        else:
            self._add_all_pairs(hosts, hosts)

    def _add_class_routes(self, sources: Sequence[Host], targets: Sequence[Host], symmetry: _RouteSymmetry) -> None:
        """Count one representative route per pair of host classes, then correct the counts of the host links.

        `targets` must be a subset of `sources`.
        """
        if len(targets) < 3:
            self._add_all_pairs(sources, targets)
            return
        senders, receivers = _group_by(sources, symmetry.source_class), _group_by(targets, symmetry.target_class)
        # Number of routes from and to each host that are not yet counted.
        uncounted_from, uncounted_to = dict.fromkeys(sources, len(targets)), dict.fromkeys(targets, len(sources) - 1)
        for host in targets:
            uncounted_from[host] -= 1

        def add_route(src: Host, dst: Host, weight: int) -> float:
            uncounted_from[src] -= weight
            uncounted_to[dst] -= weight
            return self._add_route(src, dst, weight)

        for source_classes in _group_by(senders, lambda hosts: (symmetry.pod(hosts[0]), symmetry.plane(hosts[0]))):
            pod = symmetry.pod(source_classes[0][0])
            remote_classes = (hosts for hosts in receivers if symmetry.pod(hosts[0]) != pod)
            for gateway_classes in _group_by(remote_classes, lambda hosts: symmetry.gateway(hosts[0])):
                _add_gateway_routes(source_classes, gateway_classes, add_route)
            for target_class in (hosts for hosts in receivers if symmetry.pod(hosts[0]) == pod):
                overlap_counts = Counter(map(symmetry.source_class, target_class))
                for source_class in source_classes:
                    overlap_count = overlap_counts.get(symmetry.source_class(source_class[0]), 0)
                    if pair_count := len(source_class) * len(target_class) - overlap_count:
                        src, dst = source_class[0], target_class[0]
                        if src is dst:
                            src, dst = (source_class[1], dst) if len(source_class) > 1 else (src, target_class[1])
                        add_route(src, dst, pair_count)
        for groups, uncounted_routes, direction in ((senders, uncounted_from, 1), (receivers, uncounted_to, -1)):
            for representative_host, *other_hosts in groups:
                for host in other_hosts:
                    third_host = next(target for target in targets if target not in (representative_host, host))
                    for end_host, weight in (
                        (host, uncounted_routes[host]),
                        (representative_host, -uncounted_routes[host]),
                    ):
                        src, dst = (end_host, third_host)[::direction]
                        self._add_route(src, dst, weight)

    def _add_torus_routes(self, torus: TorusCluster, hosts: Sequence[Host]) -> None:
        """Dimension-order routing: the segment along each axis starts at the target's coordinates in lower axes."""
        positions, stride = [host.position for host in hosts], 1
        has_limiters = bool(torus.link_spec.limiter_bandwidth)
        is_occupied = np.isin(np.arange(torus.size), positions).reshape(torus.lengths[::-1]).T
        hop_counts = np.where(is_occupied, 0, -np.inf)  # hop count to each node from the farthest host
        for axis, axis_length in enumerate(torus.lengths):
            span = stride * axis_length
            lower_counts = Counter(position % span for position in positions)
            for upper_position, sender_count in Counter(position // stride for position in positions).items():
                for lower_position, receiver_count in lower_counts.items():
                    start_position, end_position = (
                        upper_position * stride + lower_position % stride,
                        upper_position // axis_length * span + lower_position,
                    )
                    if start_position != end_position:
                        links = torus.find_segments(torus.members[start_position], torus.members[end_position])[0].links
                        for link in links[: -1 if has_limiters else None]:  # the next segment counts the final limiter
                            self.route_counts[link] += sender_count * receiver_count
            previous_hop_counts = hop_counts
            for step in range(1, axis_length):
                hop_counts = np.maximum(
                    hop_counts, np.roll(previous_hop_counts, step, axis) + min(step, axis_length - step)
                )
            stride = span
        for i, host in enumerate(hosts if has_limiters else ()):
            self.route_counts[torus.find_segments(hosts[i - 1], host)[0].links[-1]] += len(hosts) - 1
        self.latency = max(self.latency, float(hop_counts[is_occupied].max()) * torus.link_spec.latency)


def _add_gateway_routes(
    senders: Sequence[HostClass], receivers: Sequence[HostClass], add_route: Callable[[Host, Host, int], float]
) -> None:
    """Count routes through a common node, each of which is a source segment plus a target segment."""
    source_count, target_count, first_target = sum(map(len, senders)), sum(map(len, receivers)), receivers[0][0]
    farthest_source = max(
        senders, key=lambda source_class: add_route(source_class[0], first_target, len(source_class) * target_count)
    )[0]
    for target_class in receivers[1:]:
        add_route(farthest_source, target_class[0], source_count * len(target_class))
    if len(receivers) > 1:
        add_route(farthest_source, first_target, source_count * (len(receivers[0]) - target_count))


def _get_constant_key(_: Host) -> int:
    return 0


def _make_block_key(block_size: int) -> HostKey:
    return lambda host: host.position // block_size


def _make_modulo_key(divisor: int) -> HostKey:
    return lambda host: host.position % divisor


def _group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
