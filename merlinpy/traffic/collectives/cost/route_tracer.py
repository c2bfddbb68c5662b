"""Traces the links between two ranks by querying the routing functions of a built network.

Times are in units of one flit time on the rank's own link, and derive from nominal bandwidths. Scaling all times and
rates of a network together therefore leaves them, and every choice that is based on them, exactly unchanged.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.component import BaseComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.nics.interface import Interface
from merlinpy.network.nics.source_routing import SourceRouting
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.paths import Paths
from merlinpy.traffic.messages.endpoint import MessageEndpoint

_PROBE_COUNT: Final = 64  # probe packets per pair with randomized routing or with more paths than this
_GOLDEN_RATIO_FRACTION: Final = 0.6180339887498949  # step of the low-discrepancy sequence that samples paths


@final
class TracedLink:
    """One direction of a link.

    `flit_time` is the time per flit under sustained load, which includes credit stalls, and `serialization_time` that
    of a flit within one packet. `delay` runs from a packet's arrival at the idle port to its arrival at the next port.
    """

    def __init__(self, flit_time: float, serialization_time: float, delay: float, is_cut_through: bool) -> None:
        self.index: i64 = -1
        self.port: Port | None = None  # the transmitting port
        self.flit_time: Final = flit_time
        self.delay: Final = delay
        self.cut_through_flit_time: Final = serialization_time if is_cut_through else 0.0
        self._stored_flit_time: Final = 0.0 if is_cut_through else serialization_time

    def get_delay(self, packet_flits: float) -> float:
        """Return `delay`, plus the packet's serialization time if the next hop stores it before forwarding."""
        return self.delay + packet_flits * self._stored_flit_time


@final
class WeightedHop:
    """A link that carries `fraction` of a pair's packets. `next_alternative` chains the other links of the hop."""

    def __init__(self, link: TracedLink, fraction: float) -> None:
        self.link: Final = link
        self.fraction = fraction
        self.next_alternative: WeightedHop | None = None
        self.next_hop: WeightedHop | None = None


@final
class TracedHost:
    """A rank's interface, its host links, and the routing of its first router or switch."""

    def __init__(
        self, nic: Interface, port: Port, vn: i64, routing: Routing, uplink: TracedLink, downlink: TracedLink
    ) -> None:
        self.nic: Final = nic
        self.port: Final = port
        self.endpoint_id: Final = nic.endpoint_id()
        self.address: Final = nic.address_of(self.endpoint_id)
        self.network_vn: Final = vn
        self.initial_vc: Final[i64] = sum(routing.get_vc_counts()[:vn])
        self.routing: Final = routing
        self.uplink: Final = WeightedHop(uplink, 1.0)
        self.downlink: Final = WeightedHop(downlink, 1.0)
        self.table: Paths | None = None  # path table of a source-routing NIC; otherwise None
        self.routes: Final[dict[int, WeightedHop | None]] = {}  # first hop by destination address


class RouteTracer:
    """Traces routes for the job of `rank`. A subclass supplies the hosts and link timing of one kind of fabric."""

    def __init__(
        self, components: list[BaseComponent], rank: MessageEndpoint, flit_bits: i64, bandwidths: dict[Port, float]
    ) -> None:
        self.bandwidths: Final = bandwidths  # b/s by transmitting port; overrides the port's declared bandwidth
        self.flit_bits: Final = flit_bits
        self.bandwidth: Final = rank.nic.bandwidth()  # NIC bandwidth in b/s, which defines the time unit
        self.packet_bits: Final[i64] = rank.packetizer.packet_bits
        self._header_bits: Final[i64] = rank.packetizer.header_bits
        self.packet_flits: Final[i64] = self.count_tail_flits(self.packet_bits)
        self.min_segment_bits: i64 = 0
        self.varies_entropy = False  # the transport sprays a pair's packets by giving each its own entropy
        self.nic_buffer_flits: i64 = 0
        self.router_buffer_flits: i64 = 0  # flits buffered per hop before backpressure reaches the sender
        self.hosts: Final[dict[int, TracedHost]] = {}  # by rank
        self._links: Final[dict[Port, TracedLink]] = {}
        self._routings: Final[dict[Port, Routing]] = {}
        self._tables: Final[dict[int, Paths]] = {}  # source-routing table by endpoint address
        self._shared_routes: Final[dict[tuple[Paths, int, int], WeightedHop | None]] = {}
        self._hops = vec[WeightedHop]()
        for component in components:
            if isinstance(component, Routing):
                for port in component._ports:
                    self._routings[port] = component
            elif isinstance(component, SourceRouting):
                address, table = component.get_address_and_table()
                self._tables[address] = table

    def measure_link(self, port: Port) -> TracedLink:
        """Return the timing of the link on which `port` transmits."""
        raise NotImplementedError

    def create_pinned_header(self, source: TracedHost, target: TracedHost, entropy: i64) -> Request | None:
        """Return the header of a connection's packets with `entropy`, or None if each packet gets its own path."""
        return None

    @final
    def add_host(self, nic: Interface, port: Port, vn: i64) -> None:
        peer_port = get_peer_port(port)
        host = TracedHost(nic, port, vn, self._routings[peer_port], self._get_link(port), self._get_link(peer_port))
        host.table = self._tables.get(host.address)
        self.hosts[host.endpoint_id] = host

    @final
    def get_link_key(self, link: TracedLink) -> tuple[str, int, bool]:
        """Return a key of `link` that is equal in all replicas of the network."""
        assert link.port is not None
        is_uplink = link.port not in self._routings
        router_port = get_peer_port(link.port) if is_uplink else link.port
        return self._routings[router_port].name, router_port.number, is_uplink

    @final
    def describe_link(self, link: TracedLink) -> str:
        assert link.port is not None
        ends = [self._routings.get(port) for port in (link.port, get_peer_port(link.port))]
        return " to ".join(["an endpoint" if routing is None else routing.get_router_name() for routing in ends])

    @final
    def convert_time(self, picoseconds: float) -> float:
        return picoseconds * self.bandwidth / (float(self.flit_bits) * 1e12)

    @final
    def get_unit_seconds(self) -> float:
        return float(self.flit_bits) / self.bandwidth

    @final
    def count_packets(self, bits: i64) -> i64:
        return max(bits - 1, i64(0)) // self.packet_bits + 1

    @final
    def count_tail_flits(self, bits: i64) -> i64:
        """Return the flit count of the last packet of a message of `bits`."""
        tail_bits = bits - (self.count_packets(bits) - 1) * self.packet_bits + self._header_bits
        return max((tail_bits + self.flit_bits - 1) // self.flit_bits, i64(1))

    @final
    def count_flits(self, bits: i64) -> i64:
        return (self.count_packets(bits) - 1) * self.packet_flits + self.count_tail_flits(bits)

    @final
    def get_route(self, source: TracedHost, target: TracedHost) -> WeightedHop | None:
        """Return the first router-to-router hop from `source` to `target`, or None if they share a router."""
        address = int(target.address)
        if address not in source.routes:
            source.nic.check_traffic(0, [target.endpoint_id])
            table, header = source.table, self.create_pinned_header(source, target, 0)
            if table is None or header is not None:
                source.routes[address] = self._trace_route(source, target, header)
            else:  # source routes depend only on the pair of routers
                route_key = (table, int(source.routing.router_id), int(target.routing.router_id))
                if route_key not in self._shared_routes:
                    self._shared_routes[route_key] = self._trace_route(source, target, None)
                source.routes[address] = self._shared_routes[route_key]
        return source.routes[address]

    @final
    def list_route_hops(self, source: TracedHost, target: TracedHost) -> list[WeightedHop]:
        """Return every link from `source` to `target`, including the host links."""
        hops = [source.uplink]
        hop = self.get_route(source, target)
        while hop is not None:
            alternative_hop: WeightedHop | None = hop
            while alternative_hop is not None:
                hops.append(alternative_hop)
                alternative_hop = alternative_hop.next_alternative
            hop = hop.next_hop
        hops.append(target.downlink)
        return hops

    @final
    def _trace_route(self, source: TracedHost, target: TracedHost, header: Request | None) -> WeightedHop | None:
        self._hops = vec[WeightedHop]()
        source_id, target_id = source.routing.router_id, target.routing.router_id
        table = source.table if source_id != target_id and header is None else None
        path_count = i64(1) if table is None else table.count_paths(source_id, target_id)
        if table is not None and path_count > _PROBE_COUNT:
            quantile_offset = float(source.address * len(self.hosts) + target.address) * _GOLDEN_RATIO_FRACTION % 1.0
            for probe_index in range(i64(_PROBE_COUNT)):
                quantile = (quantile_offset + float(probe_index) * _GOLDEN_RATIO_FRACTION) % 1.0
                probe = _create_probe(source, target, table, table.choose_path(source_id, target_id, quantile))
                self._trace_packet(probe, source, target, 1.0 / _PROBE_COUNT)
        else:
            path_fractions = vec[float]([1.0]) if table is None else table.get_fractions(source_id, target_id)
            is_randomized = source_id != target_id and (self.varies_entropy or source.routing.depends_on_order())
            repeat_count = _PROBE_COUNT // path_count if is_randomized else i64(1)
            for probe_index in range(path_count * repeat_count):
                path_index = probe_index // repeat_count
                if path_fractions[path_index] > 0:
                    entropy = probe_index if self.varies_entropy else i64(0)
                    pinned_header = self.create_pinned_header(source, target, entropy) if probe_index else header
                    probe = pinned_header or _create_probe(source, target, table, path_index)
                    self._trace_packet(probe, source, target, path_fractions[path_index] / float(repeat_count))
        return self._hops[0] if len(self._hops) else None

    @final
    def _trace_packet(self, probe: Request, source: TracedHost, target: TracedHost, fraction: float) -> None:
        """Add `fraction` to each router-to-router link that `probe` crosses."""
        port = source.port
        for hop_index in range(i64(2 * len(self._routings))):
            input_port = get_peer_port(port)
            routing = self._routings[input_port]
            routed_count, nonminimal_count = routing.routed_count, routing.nonminimal_count
            if hop_index == 0:
                routing.inject(probe, input_port.number)
            port = routing._ports[routing.route(probe, input_port.number)]
            routing.routed_count = routed_count
            routing.nonminimal_count = nonminimal_count
            if port.is_host or port.peer is None:
                break
            self._get_weighted_hop(hop_index, self._get_link(port)).fraction += fraction
        if port.peer is not target.port:
            raise ConfigError(f"the routing does not lead from rank {source.endpoint_id} to rank {target.endpoint_id}.")

    @final
    def _get_weighted_hop(self, hop_index: i64, link: TracedLink) -> WeightedHop:
        if hop_index == len(self._hops):
            self._hops = append(self._hops, WeightedHop(link, 0.0))
            if hop_index:
                self._hops[hop_index - 1].next_hop = self._hops[hop_index]
        alternative_hop = self._hops[hop_index]
        while alternative_hop.link is not link:
            next_alternative = alternative_hop.next_alternative
            if next_alternative is None:
                next_alternative = alternative_hop.next_alternative = WeightedHop(link, 0.0)
            alternative_hop = next_alternative
        return alternative_hop

    @final
    def _get_link(self, port: Port) -> TracedLink:
        link = self._links.get(port)
        if link is None:
            link = self.measure_link(port)
            link.index = len(self._links)
            link.port = port
            self._links[port] = link
        return link


def _create_probe(source: TracedHost, target: TracedHost, table: Paths | None, path_index: i64) -> Request:
    probe = Request(target.endpoint_id, source.endpoint_id)
    if table is not None:
        table.assign_path(probe, source.routing.router_id, target.routing.router_id, path_index)
    probe.address = target.address
    probe.network_vn = source.network_vn
    probe.vc = source.initial_vc
    return probe


def get_peer_port(port: Port) -> Port:
    assert port.peer is not None
    return port.peer
