"""Route endpoints, which SimGrid calls netpoints: hosts, routers and zones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import Link

type Coordinates = tuple[float, float, float]


class NoRouteError(ConfigError):
    """The platform has no route between two netpoints."""


class NetPoint:
    """A router, and the base class of hosts and zones. `position` is the declaration index within its zone."""

    __slots__ = ("coordinates", "line", "name", "position", "zone")

    def __init__(self, name: str, line: int) -> None:
        self.name = name
        self.line = line
        self.zone: Zone | None = None
        self.position = 0
        self.coordinates: Coordinates | None = None

    def list_ancestors(self) -> list[NetPoint]:
        """Return this netpoint and its enclosing zones, innermost first."""
        ancestors = [self]
        while (zone := ancestors[-1].zone) is not None:
            ancestors.append(zone)
        return ancestors

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Disk(NamedTuple):
    name: str
    read_bandwidth: float
    write_bandwidth: float


class Host(NetPoint):
    """`speed` is in flop/s per core. The hosts of a cluster share one `properties` mapping."""

    __slots__ = ("cores", "disks", "properties", "speed")

    def __init__(self, name: str, line: int, speed: float, cores: int, properties: Mapping[str, str]) -> None:
        super().__init__(name, line)
        self.speed = speed
        self.cores = cores
        self.properties = properties
        self.disks: tuple[Disk, ...] = ()


class RouteSegment(NamedTuple):
    """A segment of a route. Between zones, `start` and `end` are the gateways."""

    start: NetPoint
    links: Sequence[Link]
    end: NetPoint
    latency: float = 0.0  # seconds, in addition to the latencies of `links`


class Zone(NetPoint):
    """Contains netpoints and routes between them. This base class has no routes, as with routing="None"."""

    def __init__(self, name: str, line: int, kind: str) -> None:
        super().__init__(name, line)
        self.kind = kind  # the routing attribute, or a cluster's topology
        self.properties: Mapping[str, str] = {}
        self.members: list[NetPoint] = []
        self.bypasses: dict[tuple[NetPoint, NetPoint], RouteSegment] = {}

    def add_member(self, netpoint: NetPoint) -> None:
        netpoint.zone = self
        netpoint.position = len(self.members)
        self.members.append(netpoint)

    def declare_route(self, src: NetPoint, dst: NetPoint, segment: RouteSegment) -> None:
        raise ConfigError(f"the zone {self.name!r} has routing={self.kind!r}, which takes no routes.")

    def list_declared_segments(self) -> list[RouteSegment]:
        """Return the bypasses and the declared routes that can carry traffic between members."""
        return list(self.bypasses.values())

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        """Return the route segments between two members, or an empty sequence if there is no route."""
        return ()

    def iterate_generated_links(self) -> Iterator[Link]:
        """Yield the links that the zone generates lazily."""
        return iter(())
