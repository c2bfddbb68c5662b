"""The routes between a job's ranks, as resources of the flow model."""

from collections.abc import Hashable
from functools import cache
from typing import TYPE_CHECKING, Protocol

from merlinpy.engine.flow.resource import Link, Route

if TYPE_CHECKING:
    from merlinpy.network.platform.network import PlatformNetwork
    from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer, TracedLink, WeightedHop

_INNER_ROUTE_CACHE_SIZE = 1 << 17


class RouteProvider(Protocol):
    def get_route(self, src: int, dst: int) -> Route: ...

    def get_locality_key(self, rank: int) -> Hashable:
        """Return a key that is equal for ranks on the same router or in the same zone."""


class PlatformRoutes:
    """A platform's routes, with NIC links added where a NIC's bandwidth is below the route's."""

    def __init__(self, network: PlatformNetwork, addresses: list[int]) -> None:
        self._network = network
        self._addresses = addresses  # endpoint address by rank
        self._get_nic_link = cache(lambda address, role: Link(f"{role} NIC {address}", network.nic_rates[address]))

    def get_route(self, src: int, dst: int) -> Route:
        src_address, dst_address = self._addresses[src], self._addresses[dst]
        route, nic_rates = self._network.get_route(src_address, dst_address), self._network.nic_rates
        if min(nic_rates[src_address], nic_rates[dst_address]) >= min(
            (link.capacity for link in route.hops), default=0.0
        ):
            return route
        hops = [self._get_nic_link(src_address, "sending"), *route.hops, self._get_nic_link(dst_address, "receiving")]
        return Route(hops, route.latency - sum(link.latency for link in route.hops))

    def get_locality_key(self, rank: int) -> Hashable:
        zone: Hashable = self._network.params.loaded.host(self._network.host_names[self._addresses[rank]]).zone
        return zone


class TracedRoutes:
    """Routes through routers or switches. Each link is weighted by the fraction of a pair's packets that it carries."""

    def __init__(self, tracer: RouteTracer, links: dict[Hashable, Link]) -> None:
        """`links` is shared by the jobs of a network, so that they contend."""
        self._tracer = tracer
        self._links = links
        self._get_link = cache(self._create_link)
        # The links between routers, by first hop. All source-routed pairs on the same two routers share them.
        self._inner_routes: dict[WeightedHop | None, Route] = {}

    def get_route(self, src: int, dst: int) -> Route:
        source, target = self._tracer.hosts[src], self._tracer.hosts[dst]
        uplink, downlink = self._get_link(source.uplink.link), self._get_link(target.downlink.link)
        first_hop = self._tracer.get_route(source, target)
        inner_route = self._inner_routes.get(first_hop)
        if inner_route is None:
            if len(self._inner_routes) == _INNER_ROUTE_CACHE_SIZE:
                self._inner_routes.clear()
            hops = self._tracer.list_route_hops(source, target)[1:-1]
            inner_route = Route([self._get_link(hop.link) for hop in hops], 0.0, [hop.fraction for hop in hops])
            self._inner_routes[first_hop] = inner_route
        route = Route((), uplink.latency + inner_route.latency + downlink.latency)
        route.hops, route.fractions = [uplink, *inner_route.hops, downlink], [1.0, *inner_route.fractions, 1.0]
        return route

    def _create_link(self, link: TracedLink) -> Link:
        tracer, unit_seconds = self._tracer, self._tracer.get_unit_seconds()
        packet_seconds = int(tracer.packet_flits) * link.flit_time * unit_seconds
        new_link = Link(tracer.describe_link(link), tracer.packet_bits / 8 / packet_seconds, link.delay * unit_seconds)
        return self._links.setdefault(tracer.get_link_key(link), new_link)

    def get_locality_key(self, rank: int) -> Hashable:
        return self._tracer.hosts[rank].routing
