"""Wi-Fi cells. The stations of a cell share its air time, and each sends and receives at its own rate."""

from collections.abc import Sequence

from merlinpy.engine.errors import prefix_errors
from merlinpy.engine.flow.resource import Link
from merlinpy.engine.params import integer
from merlinpy.platforms.netpoints import Host, NetPoint, NoRouteError, RouteSegment, Zone


class WifiLink(Link):
    """`rates` are in bytes per second, by rate level. The capacity is that of level 0, and there is no latency."""

    __slots__ = ("access_point", "rates")

    def __init__(self, name: str, rates: list[float]) -> None:
        super().__init__(name, rates[0])
        self.rates = rates
        self.access_point: NetPoint | None = None

    def get_air_time_factor(self, station: NetPoint) -> float:
        """Return the air time of a byte of `station`, relative to that at level 0."""
        if not isinstance(station, Host):
            return 1.0
        with prefix_errors(f"the wifi_level of the host {station.name!r} (line {station.line}) on {self.name!r}"):
            return self.capacity / self.rates[integer(0, len(self.rates) - 1)(station.properties.get("wifi_level", 0))]


class WifiZone(Zone):
    """routing="Wifi": a route crosses the zone's link once for each end that is not the access point."""

    link: WifiLink | None = None

    def find_segments(self, src: NetPoint, dst: NetPoint) -> Sequence[RouteSegment]:
        if self.link is None:
            raise NoRouteError(f"the Wi-Fi zone {self.name!r} has no <link>, as only ns-3's model allows.")
        return (RouteSegment(src, [self.link for end in (src, dst) if end is not self.link.access_point], dst),)


def list_air_time_factors(src: NetPoint, dst: NetPoint, links: Sequence[Link]) -> list[float]:
    """Return each link's usage per byte of a transfer. A Wi-Fi link serves the station at its end of the route."""
    factors = [1.0] * len(links)
    for index, link in enumerate(links):
        if isinstance(link, WifiLink):
            is_uplink = index == 0 and src is not link.access_point
            factors[index] = (
                link.get_air_time_factor(src if is_uplink else dst) if index in (0, len(links) - 1) else 1.0
            )
    return factors
