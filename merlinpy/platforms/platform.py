"""A loaded platform: hosts, routes, and flow-level times of transfers and parallel tasks."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.engine.flow.resource import Link, Load, Resource, Route
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.platforms.clusters import Cluster, LazyDict
from merlinpy.platforms.config import PlatformConfig
from merlinpy.platforms.netpoints import Host, NetPoint, NoRouteError, RouteSegment, Zone
from merlinpy.platforms.profiles import PlatformProfiles, Subject
from merlinpy.platforms.wifi import WifiLink, list_air_time_factors
from merlinpy.platforms.zones import FullZone

TCP_WINDOW = 4_194_304.0
"""SimGrid's default TCP window in bytes, which ElastiSim also uses."""

MAX_ROUTE_LINKS = 1_000_000


class Platform:
    """`hosts` lists the host names in SimGrid's lexicographic order, so n10 precedes n7."""

    def __init__(
        self,
        path: str,
        root: Zone,
        netpoints: dict[str, NetPoint],
        declared_links: dict[str, Link],
        config: PlatformConfig,
        profiles: PlatformProfiles,
    ) -> None:
        self.path = path
        self.root = root
        self.netpoints = netpoints  # hosts, routers and zones, by name
        self.config = config.properties
        self.window = config.window or TCP_WINDOW  # TCP window of parallel tasks, in bytes
        self._config = config
        self.zones = list(_iterate_zones(root))
        self.hosts = sorted(name for name, netpoint in netpoints.items() if isinstance(netpoint, Host))
        self._declared_links = declared_links
        self._processors: LazyDict[Host, Resource] = LazyDict(self._create_processor)
        self.profiles = profiles
        self.has_wifi = any(isinstance(link, WifiLink) for link in declared_links.values())

    def _create_processor(self, host: Host) -> Resource:
        processor = Resource(host.name, host.speed * host.cores)
        if host in self.profiles.speed:
            self.profiles.speed[processor] = self.profiles.speed[host]
        return processor

    def __repr__(self) -> str:
        return f"<Platform {self.path}: {len(self.hosts):,} hosts>"

    @cached_property
    def links(self) -> dict[str, Link]:
        """All links by name. Each direction of a split-duplex link is a separate entry."""
        with pause_collection():
            generated_links = {link.name: link for zone in self.zones for link in zone.iterate_generated_links()}
            return self._declared_links | generated_links

    @cached_property
    def max_bandwidth(self) -> float:
        """An upper bound on the bandwidth of any route, in bytes per second."""
        link_specs = [zone.link_spec for zone in self.zones if isinstance(zone, Cluster)]
        links = [*self._declared_links.values(), *(zone.loopback for zone in self.zones if isinstance(zone, FullZone))]
        bandwidths = [max(link_spec.bandwidth, link_spec.loopback_bandwidth) for link_spec in link_specs]
        return max(bandwidths + [link.capacity for link in links], default=math.inf)

    def host(self, name: str) -> Host:
        host = self.netpoints.get(name)
        if not isinstance(host, Host):
            raise ConfigError(f"{self.path} has no host {name!r}. {suggest_name(name, self.hosts[:5000])}")
        return host

    def route(self, src: str, dst: str) -> Route:
        """Return the route between two hosts or routers. Raises `NoRouteError` if there is none."""
        start_netpoint, end_netpoint = self.netpoints.get(src), self.netpoints.get(dst)
        if start_netpoint is None or isinstance(start_netpoint, Zone):
            start_netpoint = self.host(src)
        if end_netpoint is None or isinstance(end_netpoint, Zone):
            end_netpoint = self.host(dst)
        links: list[Link] = []
        try:
            latency = _append_route(start_netpoint, end_netpoint, links)
            if (
                not (links or latency)
                and start_netpoint is not end_netpoint
                and isinstance(start_netpoint, Host)
                and isinstance(end_netpoint, Host)
            ):
                raise NoRouteError("no link joins them.")
        except NoRouteError as error:
            raise NoRouteError(f"{self.path} has no route from {src!r} to {dst!r}: {error}") from None
        route = Route(
            links, latency, list_air_time_factors(start_netpoint, end_netpoint, links) if self.has_wifi else ()
        )
        if self.profiles:
            subjects: list[Subject] = [start_netpoint, *links, end_netpoint]
            route.variation = self.profiles.create_variation(
                subjects, lambda time: (self.profiles.get_route_latency(route, time), 0.0)
            )
        return route

    def find_plain_cluster(self, host_name: str) -> Cluster | None:
        """Return the host's cluster, if its `router` alone determines the routes between its other hosts and this."""
        zone = self.host(host_name).zone
        return zone if isinstance(zone, Cluster) and not (zone.bypasses or self.profiles) else None

    def get_transfer_window(self) -> float:
        """Return the default window of transfers in bytes. Raises ConfigError if <config> selects another model."""
        self._config.check_transfer_model()
        return self._config.window or math.inf

    def transfer_times(self, transfers: Iterable[tuple[str, str, float]], window: float | None = None) -> list[float]:
        """Return the finish time in seconds of each (source, destination, bytes), all started at 0 (SimGrid's CM02).

        A transfer fails if one of its hosts or links is down before it ends, and its time is then infinite.
        """
        default_window = self.get_transfer_window()
        window = default_window if window is None else window
        _check_window(window)
        engine = FlowEngine()
        with pause_collection():
            flows = [engine.start_transfer(*self._resolve_transfer(transfer), None, window) for transfer in transfers]
            engine.run()
        return [flow.end for flow in flows]

    def parallel_task(
        self,
        flops: Mapping[str, float] | None = None,
        transfers: Iterable[tuple[str, str, float]] = (),
        window: float | None = None,
    ) -> Load:
        """Return the load of `flops` on one core of each host plus `transfers`, for `FlowEngine.start_task`."""
        self._config.check_task_model()
        window = self.window if window is None else window
        _check_window(window)
        amounts: dict[Resource, float] = {}
        core_seconds: dict[Host, float] = {}
        for name, amount in (flops or {}).items():
            host = self.host(name)
            amounts[self._processors[host]] = amount = _check_amount(amount, f"the flops of {name!r}")
            if amount:
                if not host.speed:
                    raise ConfigError(f"{self.path}, line {host.line}: {name!r} cannot compute, since its speed is 0.")
                core_seconds[host] = amount / host.speed
        transfers = [transfer for transfer in transfers if transfer[-1] != 0]
        routed_transfers = list(map(self._resolve_transfer, transfers))
        for route, byte_count in routed_transfers:
            for index, link in enumerate(route.hops):
                previous_amount = amounts.get(link, 0.0)
                amount = byte_count * route.fractions[index] if route.fractions else byte_count
                amounts[link] = previous_amount + amount if link.shared else max(previous_amount, amount)
        load = Load(amounts, *self._get_task_timing(core_seconds, routed_transfers, window, None))
        if not self.profiles:
            return load
        host_names = {*(flops or ()), *(name for transfer in transfers for name in transfer[:2])}
        subjects: list[Subject] = [*amounts, *(self.netpoints[name] for name in sorted(host_names))]
        get_timing = partial(self._get_task_timing, core_seconds, routed_transfers, window)
        return load._replace(variation=self.profiles.create_variation(subjects, get_timing))

    def _get_task_timing(
        self, core_seconds: dict[Host, float], transfers: list[tuple[Route, float]], window: float, time: float | None
    ) -> tuple[float, float]:
        """Return a task's latency and minimum duration under the profiles at `time`, or without them for None."""
        latency = min_duration = 0.0
        for host, seconds in core_seconds.items():
            profile = self.profiles.speed.get(host)
            speed_factor = profile.get_value(time, 1.0) if profile and time is not None else 1.0
            min_duration = max(min_duration, seconds / speed_factor if speed_factor else math.inf)
        for route, byte_count in transfers:
            route_latency = route.latency if time is None else self.profiles.get_route_latency(route, time)
            latency = max(latency, route_latency)
            min_duration = max(min_duration, 2 * route_latency * byte_count / window)
        return latency, min_duration

    def _resolve_transfer(self, transfer: tuple[str, str, float]) -> tuple[Route, float]:
        try:
            src, dst, byte_count = transfer
        except TypeError, ValueError:
            raise ConfigError(f"a transfer is (source, destination, bytes), not {transfer!r}.") from None
        if type(byte_count) not in (int, float) or not 0 <= byte_count < 1e100:
            byte_count = _check_amount(byte_count, f"the bytes from {src!r} to {dst!r}")
        return self.route(src, dst), float(byte_count)


def _check_amount(value: object, subject: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1e100:
        raise ConfigError(f"{subject} must be a number from 0 to 1e100, not {value!r}.")
    return float(value)


def _check_window(window: float) -> None:
    if not isinstance(window, numbers.Real) or not window > 0:
        raise ConfigError(f"the window must be a number of bytes above 0, or math.inf for none, not {window!r}.")


def _iterate_zones(zone: Zone) -> Iterator[Zone]:
    yield zone
    for member in zone.members:
        if isinstance(member, Zone):
            yield from _iterate_zones(member)


def _append_route(src: NetPoint, dst: NetPoint, links: list[Link]) -> float:
    """Append the route from `src` to `dst` to `links`. Return its additional latency (Vivaldi) in seconds."""
    src_ancestors, dst_ancestors = [src], [dst]
    if src.zone is not dst.zone:
        src_ancestors, dst_ancestors = src.list_ancestors(), dst.list_ancestors()
        while src_ancestors[-1] is dst_ancestors[-1]:
            del src_ancestors[-1], dst_ancestors[-1]
    zone = src_ancestors[-1].zone  # the lowest common ancestor
    assert zone is not None
    bypass = _find_bypass(zone, src_ancestors, dst_ancestors) if zone.bypasses else None
    if bypass and src.zone is not dst.zone:
        latency = _append_gateway_route(src, bypass.start, links)
        links += bypass.links
        return latency + _append_gateway_route(bypass.end, dst, links)
    segments = (bypass,) if bypass else zone.find_segments(src_ancestors[-1], dst_ancestors[-1])
    if not segments:
        raise NoRouteError(
            f"the zone {zone.name!r} (line {zone.line}, routing {zone.kind}) has none from "
            f"{src_ancestors[-1].name!r} to {dst_ancestors[-1].name!r}."
        )
    latency = 0.0
    for start_netpoint, segment_links, end_netpoint, extra_latency in segments:
        if src is not start_netpoint:
            latency += _append_route(src, start_netpoint, links)
        links += segment_links
        latency += extra_latency
        src = end_netpoint
    if len(links) > MAX_ROUTE_LINKS:
        raise NoRouteError(f"it would be longer than the limit of {MAX_ROUTE_LINKS:,} links.")
    return latency if src is dst else latency + _append_route(src, dst, links)


def _append_gateway_route(src: NetPoint, dst: NetPoint, links: list[Link]) -> float:
    """For a bypass between zones, SimGrid also appends a gateway's loopback route if it has one."""
    try:
        return _append_route(src, dst, links)
    except NoRouteError:
        if src is dst:
            return 0.0
        raise


def _find_bypass(zone: Zone, src_ancestors: list[NetPoint], dst_ancestors: list[NetPoint]) -> RouteSegment | None:
    """Return the bypass of the innermost pair of ancestors that has one."""
    candidates = [
        ((max(i, j), min(i, j), i), zone.bypasses[src, dst])
        for i, src in enumerate(src_ancestors)
        for j, dst in enumerate(dst_ancestors)
        if (src, dst) in zone.bypasses
    ]
    return min(candidates)[1] if candidates else None
