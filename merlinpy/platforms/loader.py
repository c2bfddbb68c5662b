"""Builds a `Platform` from the elements of a file."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.flow.resource import Link
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.platforms import units
from merlinpy.platforms.clusters import Cluster, ClusterLinkSpec, FlatCluster, TorusCluster
from merlinpy.platforms.config import PlatformConfig
from merlinpy.platforms.dragonfly import DragonflyCluster
from merlinpy.platforms.elements import Element, read_elements
from merlinpy.platforms.fat_tree import FatTreeCluster
from merlinpy.platforms.netpoints import Coordinates, Disk, Host, NetPoint, RouteSegment, Zone
from merlinpy.platforms.platform import Platform
from merlinpy.platforms.profiles import HOST_KINDS, LINK_KINDS, ProfileLoader
from merlinpy.platforms.wifi import WifiLink, WifiZone
from merlinpy.platforms.zones import FullZone, ShortestPathZone, StarZone, VivaldiZone

MAX_HOSTS = 2_000_000
MAX_LINKS = 20_000_000
MAX_NAME_LENGTH = 256  # characters in a cluster's id, prefix or suffix, which every host and link name repeats


_ROUTINGS = ("Full", "Floyd", "Dijkstra", "DijkstraCache", "Cluster", "Vivaldi", "Wifi", "None")
_SHARING_POLICIES = ("SHARED", "SPLITDUPLEX", "FULLDUPLEX", "FATPIPE")
_GENERATED_LINK_NAME = re.compile(r"_link_|^link_from_|_backbone$")  # matches every link that a cluster generates
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")


def load_platform(path: str | os.PathLike[str]) -> Platform:
    """Read a SimGrid platform file. Its DOCTYPE is never fetched, and routes are computed on demand."""
    with pause_collection():
        return _PlatformLoader(read_elements(os.fspath(path))).platform


class _PlatformLoader:
    def __init__(self, root_element: Element) -> None:
        self._netpoints: dict[str, NetPoint] = {}
        self._links: dict[str, Link] = {}
        self._link_elements: dict[str, Element] = {}
        self._clusters: dict[str, list[Cluster]] = {}
        self._duplex_link_count = 0
        self._references: list[tuple[Element, Zone]] = []  # resolved last, because they may contain forward references
        config = PlatformConfig(root_element)
        self._loopback = config.loopback
        self._profile_loader = ProfileLoader(root_element.path, config.properties.get("path", ""))
        top_elements = [element for element in root_element.children if element.tag in ("zone", "cluster")]
        if not top_elements:
            root_element.raise_error("it needs a <zone> or a <cluster>.")
        if len(top_elements) > 1:
            top_elements[1].raise_error("a platform has one outermost zone or cluster. Put a <zone> around them.")
        root_zone = (
            self._load_zone(top_elements[0], None)
            if top_elements[0].tag == "zone"
            else self._load_cluster(top_elements[0], None)
        )
        profiles = self._profile_loader.profiles
        self.platform = Platform(root_element.path, root_zone, self._netpoints, self._links, config, profiles)
        self._check_link_names()
        self._references += [(child, root_zone) for child in root_element.children if child.tag.startswith("trace")]
        loaders: dict[str, Callable[[Element, Zone], None]] = {
            "trace": lambda element, _: self._profile_loader.load_trace(element),
            "trace_connect": self._connect_trace,
            "host_link": self._load_host_link,
            "zone": self._load_access_point,
        }
        for element, zone in sorted(self._references, key=lambda reference: reference[0].tag != "trace"):
            loaders.get(element.tag, self._load_route)(element, zone)

    def _register_netpoint[P: NetPoint](self, element: Element, zone: Zone | None, netpoint: P) -> P:
        existing_netpoint = self._netpoints.setdefault(netpoint.name, netpoint)
        if existing_netpoint is not netpoint:
            element.raise_error(f"the name {netpoint.name!r} is already used on line {existing_netpoint.line}.")
        if zone:
            zone.add_member(netpoint)
        return netpoint

    def _load_zone(self, element: Element, parent: Zone | None) -> Zone:
        routing = element.parse_choice("routing", _ROUTINGS)
        arguments = element.attributes["id"], element.line, routing
        zone: Zone
        if routing == "None":
            zone = Zone(*arguments)
        elif routing == "Cluster":
            zone = StarZone(*arguments)
        elif routing == "Wifi":
            zone = WifiZone(*arguments)
            self._references.append((element, zone))
        elif routing == "Vivaldi":
            zone = VivaldiZone(*arguments, self._netpoints)
        else:
            zone = (FullZone if routing == "Full" else ShortestPathZone)(*arguments, self._loopback)
        zone.properties = element.get_properties()
        self._register_netpoint(element, parent, zone)
        builders: dict[str, Callable[[Element, Zone], object]] = {
            "zone": self._load_zone,
            "cluster": self._load_cluster,
            "host": self._load_host,
            "router": self._load_router,
            "link": self._load_link,
            "backbone": self._load_backbone,
            "cabinet": self._load_cabinet,
            "peer": self._load_peer,
        }
        for child in element.children:
            if child.tag in builders:
                builders[child.tag](child, zone)
            elif child.tag != "prop":
                self._references.append((child, zone))
        return zone

    def _load_host(self, element: Element, zone: Zone) -> Host:
        speed, core_count = _parse_host_speed(element), _parse_core_count(element)
        host = Host(element.attributes["id"], element.line, speed, core_count, element.get_properties())
        host.coordinates = element.parse_attribute("coordinates", _parse_coordinates)
        host.disks = tuple(
            Disk(
                disk.attributes.get("id", "/"),
                disk.parse_attribute("read_bw", units.parse_capacity),
                disk.parse_attribute("write_bw", units.parse_capacity),
            )
            for disk in element.children
            if disk.tag == "disk"
        )
        self._profile_loader.load_attributes(element, [host])
        return self._register_netpoint(element, zone, host)

    def _load_router(self, element: Element, zone: Zone) -> None:
        router = self._register_netpoint(element, zone, NetPoint(element.attributes["id"], element.line))
        router.coordinates = element.parse_attribute("coordinates", _parse_coordinates)

    def _load_link(self, element: Element, zone: Zone) -> Link:
        name = element.attributes["id"]
        sharing_policy = element.parse_choice("sharing_policy", (*_SHARING_POLICIES, "WIFI"), "SHARED")
        latency = element.parse_attribute("latency", units.parse_time, "0")
        links: tuple[Link, ...]
        if sharing_policy == "WIFI" or isinstance(zone, WifiZone):
            links = (self._load_wifi_link(element, zone, latency),)
        elif sharing_policy.endswith("DUPLEX"):
            bandwidth = element.parse_attribute("bandwidth", units.parse_capacity)
            self._reserve_link_name(element, name)
            links = self._add_link_pair(element, name, bandwidth, bandwidth, latency)
        else:
            bandwidth = element.parse_attribute("bandwidth", units.parse_capacity)
            links = (self._add_link(element, Link(name, bandwidth, latency, sharing_policy == "SHARED")),)
        self._profile_loader.load_attributes(element, links)
        return links[0]

    def _load_wifi_link(self, element: Element, zone: Zone, latency: float) -> Link:
        if latency or element.attributes.get("latency_file"):
            element.raise_error("a Wi-Fi link has no latency. Set it to 0.")
        rates = element.parse_attribute(
            "bandwidth", lambda text: list(map(units.parse_capacity, re.split("[,;]", text)))
        )
        link = WifiLink(element.attributes["id"], rates)
        if isinstance(zone, WifiZone):
            if zone.link:
                element.raise_error(f"the Wi-Fi zone {zone.name!r} already has the link {zone.link.name!r}.")
            zone.link = link
        return self._add_link(element, link)

    def _load_access_point(self, element: Element, zone: Zone) -> None:
        if name := zone.properties.get("access_point"):
            access_point = self._netpoints.get(name)
            if access_point is None or isinstance(access_point, Zone):
                element.raise_error(f"its access_point {name!r} is not a host or router.")
            if isinstance(zone, WifiZone) and zone.link:
                zone.link.access_point = access_point

    def _connect_trace(self, element: Element, _: Zone) -> None:
        name, kind = element.attributes["element"], element.parse_choice("kind", HOST_KINDS + LINK_KINDS, "HOST_AVAIL")
        subjects: list[NetPoint | Link]
        if kind in HOST_KINDS:
            if not isinstance(self._netpoints.get(name), Host):
                element.raise_error(f"there is no host {name!r}. {suggest_name(name, self.platform.hosts[:5000])}")
            subjects = [self._netpoints[name]]
        else:
            names = [f"{name}_UP", f"{name}_DOWN"] if self._find_link(f"{name}_UP") else [name]
            subjects = [self._resolve_link(element, link_name) for link_name in names]
        self._profile_loader.connect_trace(element, kind, subjects)

    def _reserve_link_name(self, element: Element, name: str) -> None:
        if name in self._link_elements:
            element.raise_error(f"the link {name!r} is already declared on line {self._link_elements[name].line}.")
        self._link_elements[name] = element

    def _add_link(self, element: Element, link: Link) -> Link:
        self._reserve_link_name(element, link.name)
        self._links[link.name] = link
        return link

    def _add_link_pair(
        self, element: Element, name: str, up_bandwidth: float, down_bandwidth: float, latency: float
    ) -> tuple[Link, Link]:
        uplink, downlink = Link(f"{name}_UP", up_bandwidth, latency), Link(f"{name}_DOWN", down_bandwidth, latency)
        return self._add_link(element, uplink), self._add_link(element, downlink)

    def _load_backbone(self, element: Element, zone: Zone) -> None:
        star_zone = _require_star_zone(element, zone, "Cluster")
        if star_zone.backbone:
            element.raise_error(f"the zone already has the backbone {star_zone.backbone.name!r}.")
        star_zone.backbone = self._load_link(element, zone)

    def _load_peer(self, element: Element, zone: Zone) -> None:
        star_zone, host = _require_star_zone(element, zone, "Vivaldi"), self._load_host(element, zone)
        up_bandwidth, down_bandwidth = (
            element.parse_attribute(name, units.parse_capacity) for name in ("bw_out", "bw_in")
        )
        star_zone.host_links[host] = self._add_link_pair(
            element, f"link_{host.name}", up_bandwidth, down_bandwidth, 0.0
        )

    def _load_cabinet(self, element: Element, zone: Zone) -> None:
        star_zone = _require_star_zone(element, zone, "Cluster")
        bandwidth = element.parse_attribute("bw", units.parse_capacity)
        latency = element.parse_attribute("lat", units.parse_time)
        for host in self._create_hosts(element, zone, self._parse_radicals(element)):
            name = f"link_{host.name}"
            star_zone.host_links[host] = self._add_link_pair(element, name, bandwidth, bandwidth, latency)

    def _parse_radicals(self, element: Element) -> list[int]:
        if max(len(element.attributes[name]) for name in ("id", "prefix", "suffix")) > MAX_NAME_LENGTH:
            element.raise_error(f"its id, prefix or suffix is longer than the limit of {MAX_NAME_LENGTH} characters.")
        radicals: list[int] = []
        for range_text in element.attributes["radical"].split(","):
            match = _RANGE.fullmatch(range_text)
            if not match:
                element.raise_error(
                    f"radical: {range_text!r} is not a number or a range. Write a list such as '0,2-4,6'."
                )
            radical_range = range(int(match[1]), int(match[2] or match[1]) + 1)
            if len(self._netpoints) + len(radicals) + len(radical_range) > MAX_HOSTS:
                element.raise_error(f"the platform has more hosts than the limit of {MAX_HOSTS:,}.")
            radicals += radical_range
        return radicals

    def _create_hosts(self, element: Element, zone: Zone, radicals: list[int]) -> list[Host]:
        prefix, suffix = element.attributes["prefix"], element.attributes["suffix"]
        properties: Mapping[str, str] = MappingProxyType(element.get_properties())
        common_arguments = element.line, _parse_host_speed(element), _parse_core_count(element), properties
        return [
            self._register_netpoint(element, zone, Host(f"{prefix}{radical}{suffix}", *common_arguments))
            for radical in radicals
        ]

    def _load_cluster(self, element: Element, parent: Zone | None) -> Zone:
        radicals = self._parse_radicals(element)
        topology = element.parse_choice("topology", ("FLAT", "TORUS", "FAT_TREE", "DRAGONFLY"), "FLAT")
        previous_clusters = self._clusters.setdefault(topology, [])
        cluster = _make_cluster(element, topology, _parse_link_spec(element, radicals), previous_clusters)
        if cluster.size > len(radicals):
            element.raise_error(f"its topology has {cluster.size:,} hosts, but radical names only {len(radicals):,}.")
        self._duplex_link_count += cluster.duplex_link_count
        if self._duplex_link_count > MAX_LINKS:
            element.raise_error(f"the platform has more links than the limit of {MAX_LINKS:,}.")
        previous_clusters.append(cluster)
        cluster.properties = element.get_properties()
        self._create_hosts(element, self._register_netpoint(element, parent, cluster), radicals[: cluster.size])
        if topology == "FLAT":
            name = element.attributes.get("router_id") or "{prefix}{id}_router{suffix}".format_map(element.attributes)
            self._register_netpoint(element, cluster, NetPoint(name, element.line))
        return cluster

    def _check_link_names(self) -> None:
        if any(map(_GENERATED_LINK_NAME.search, self._links)):
            for zone in self.platform.zones:
                for link in zone.iterate_generated_links():
                    if link.name in self._links:
                        element = self._link_elements[link.name]
                        element.raise_error(f"the cluster {zone.name!r} also has a link {link.name!r}.")

    def _find_link(self, name: str) -> Link | None:
        return self._links.get(name) or (self.platform.links.get(name) if _GENERATED_LINK_NAME.search(name) else None)

    def _resolve_link(self, element: Element, name: str) -> Link:
        link = self._find_link(name)
        if link is None:
            if self._find_link(f"{name}_UP"):
                element.raise_error(f"the link {name!r} is split-duplex. Set direction to UP or DOWN.")
            element.raise_error(f"there is no link {name!r}. {suggest_name(name, list(self._link_elements)[:5000])}")
        return link

    def _resolve_netpoint(
        self, element: Element, attribute: str, zone: Zone, is_zone: bool, is_direct_member: bool
    ) -> NetPoint:
        name, type_name = element.attributes[attribute], "zone" if is_zone else "host or router"
        netpoint = self._netpoints.get(name)
        if netpoint is None or isinstance(netpoint, Zone) != is_zone:
            member_names = [member.name for member in zone.members[:5000] if isinstance(member, Zone) == is_zone]
            element.raise_error(f"{attribute}: there is no {type_name} {name!r}. {suggest_name(name, member_names)}")
        if netpoint.zone is not zone and (is_direct_member or zone not in netpoint.list_ancestors()[1:]):
            relation = "directly in" if is_direct_member else "in"
            element.raise_error(f"{attribute}: {name!r} is not {relation} the zone {zone.name!r}.")
        return netpoint

    def _load_host_link(self, element: Element, zone: Zone) -> None:
        star_zone = _require_star_zone(element, zone, "Cluster")
        host = self._resolve_netpoint(element, "id", zone, is_zone=False, is_direct_member=True)
        if host in star_zone.host_links:
            element.raise_error("this host already has its links.")
        uplink, downlink = (self._resolve_link(element, element.attributes[direction]) for direction in ("up", "down"))
        star_zone.host_links[host] = uplink, downlink

    def _load_route(self, element: Element, zone: Zone) -> None:
        is_zone_route, is_bypass = "gw_src" in element.attributes, element.tag.startswith("bypass")
        start_netpoint = src = self._resolve_netpoint(
            element, "src", zone, is_zone_route, not (is_bypass and is_zone_route)
        )
        end_netpoint = dst = self._resolve_netpoint(
            element, "dst", zone, is_zone_route, not (is_bypass and is_zone_route)
        )
        if isinstance(src, Zone) and isinstance(dst, Zone):
            if src is dst:
                element.raise_error("a zone needs no route to itself.")
            start_netpoint = self._resolve_netpoint(element, "gw_src", src, False, False)
            end_netpoint = self._resolve_netpoint(element, "gw_dst", dst, False, False)
        if not element.children:
            element.raise_error("it needs at least one <link_ctn>.")
        forward_links, reverse_links = zip(*map(self._resolve_link_pair, element.children), strict=True)
        if is_bypass:
            if (src, dst) in zone.bypasses:
                element.raise_error("this bypass is declared twice.")
            zone.bypasses[src, dst] = RouteSegment(start_netpoint, forward_links, end_netpoint)
            return
        is_symmetrical = element.parse_choice("symmetrical", ("YES", "NO"), "YES") == "YES"
        try:
            zone.declare_route(src, dst, RouteSegment(start_netpoint, forward_links, end_netpoint))
            if is_symmetrical and src is not dst:
                zone.declare_route(dst, src, RouteSegment(end_netpoint, reverse_links[::-1], start_netpoint))
        except ConfigError as error:
            element.raise_error(str(error))

    def _resolve_link_pair(self, element: Element) -> tuple[Link, Link]:
        """Return the link that a <link_ctn> names and the link used in the reverse direction."""
        name, direction = element.attributes["id"], element.parse_choice("direction", ("UP", "DOWN", "NONE"), "NONE")
        if direction != "NONE" and name not in self._links:
            uplink, downlink = self._find_link(f"{name}_UP"), self._find_link(f"{name}_DOWN")
            if uplink and downlink:
                return (uplink, downlink) if direction == "UP" else (downlink, uplink)
        link = self._resolve_link(element, name)
        return link, link


def _require_star_zone(element: Element, zone: Zone, routing: str) -> StarZone:
    if not isinstance(zone, StarZone) or (routing == "Vivaldi" and zone.kind != routing):
        element.raise_error(f'it belongs in a zone with routing="{routing}", but {zone.name!r} has {zone.kind!r}.')
    return zone


def _parse_link_spec(element: Element, radicals: list[int]) -> ClusterLinkSpec:
    return ClusterLinkSpec(
        radicals,
        element.parse_attribute("bw", units.parse_capacity),
        element.parse_attribute("lat", units.parse_time),
        element.parse_choice("sharing_policy", _SHARING_POLICIES, "SPLITDUPLEX").endswith("DUPLEX"),
        element.parse_attribute("limiter_link", units.parse_bandwidth, "0"),
        *_parse_optional_link(element, "loopback"),
    )


def _parse_optional_link(element: Element, name: str) -> tuple[float, float]:
    bandwidth = element.parse_attribute(f"{name}_bw", units.parse_bandwidth, "0")
    latency = element.parse_attribute(f"{name}_lat", units.parse_time, "0")
    if latency and not bandwidth:
        element.raise_error(f"{name}_lat defines a link of zero bandwidth. Give {name}_bw too.")
    return bandwidth, latency


def _make_cluster(
    element: Element, topology: str, link_spec: ClusterLinkSpec, previous_clusters: list[Cluster]
) -> Cluster:
    name, line_number = element.attributes["id"], element.line
    if topology == "FLAT":
        bandwidth, latency = _parse_optional_link(element, "bb")
        is_shared = element.parse_choice("bb_sharing_policy", ("SHARED", "FATPIPE"), "SHARED") == "SHARED"
        backbone = Link(f"{name}_backbone", bandwidth, latency, is_shared) if bandwidth else None
        return FlatCluster(name, line_number, link_spec, backbone)
    if topology == "TORUS":
        return element.parse_attribute("topo_parameters", lambda text: TorusCluster(name, line_number, link_spec, text))
    cluster_class = FatTreeCluster if topology == "FAT_TREE" else DragonflyCluster
    return element.parse_attribute(
        "topo_parameters", lambda text: cluster_class(name, line_number, link_spec, text, previous_clusters)
    )


def _parse_integer(text: str, minimum: int) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}(\.0*)?\s*", text) or float(text) < minimum:
        raise ConfigError(f"{text!r} is not an integer of at least {minimum}.")
    return int(float(text))


def _parse_core_count(element: Element) -> int:
    return element.parse_attribute("core", lambda text: _parse_integer(text, 1), "1")


def _parse_host_speed(element: Element) -> float:
    speeds = element.parse_attribute("speed", lambda text: [units.parse_speed(item) for item in text.split(",")])
    pstate = element.parse_attribute("pstate", lambda text: _parse_integer(text, 0), "0")
    if pstate >= len(speeds):
        element.raise_error(f"pstate is {pstate}, but speed lists only {len(speeds)}, numbered from 0.")
    return speeds[pstate]


def _parse_coordinates(text: str) -> Coordinates | None:
    if not text:
        return None
    with contextlib.suppress(ValueError):
        x, y, height = map(float, text.split())
        if math.isfinite(x + y + height):
            return x, y, height
    raise ConfigError(f"{text!r} is not three numbers: x, y and a height, in milliseconds.")
