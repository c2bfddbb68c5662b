"""The network of a topoCluster: its graph, the ports of its hosts, and its routes at both levels of fidelity."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from merlinpy.api.presets.graph_fabric import FabricOptions, compute_ethernet_limits, get_framing
from merlinpy.api.presets.graph_hardware import HardwareFactory, HardwareOptions
from merlinpy.api.presets.graph_routing import SOURCE_ROUTING_ALGORITHMS, RoutingOptions, select_routing
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import QueueLimits
from merlinpy.engine.params import anything, copy_param, declare, param, positive
from merlinpy.engine.request import list_path_routers
from merlinpy.network.graphs import network as networks
from merlinpy.network.graphs.clusters import ClusterLayout, ClusterShape
from merlinpy.network.graphs.graphml import GraphFile
from merlinpy.network.graphs.host_ports import HostPorts
from merlinpy.network.graphs.link_attributes import ROUTER_LATENCY, LinkAttributes
from merlinpy.network.routing.default_routes import RoutingTables, make_routing_tables
from merlinpy.network.routing.dest_tag import select_flow_port
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.routing.paths import Paths
from merlinpy.network.routing.route_dag import PER_FLOW
from merlinpy.network.routing.shortest import make_single_path_table
from merlinpy.network.routing.table import compile_forwarding, compile_table
from merlinpy.network.routing.unreachable import make_unreachable_error
from merlinpy.traffic.collectives.cost import cluster_routes
from merlinpy.traffic.collectives.cost.cluster_routes import FabricTiming, TracedPair

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider

_PORT_BUFFER_PACKETS = 256  # approximates a port's share of a shared-memory switch
_NSCC_TARGET_DELAY, _UET_MARKING_DELAY = 0.75, 0.2  # queueing delays, in round trips
_PINNED_FABRICS = ("dcqcn", "tcp")  # fabrics whose connections stay on one path
_MAX_LISTED_PATHS = 256  # a pair with more paths is sampled at this many quantiles
_GRAPH_ATTRIBUTES = ("link_bw", "host_link_bw", *params.get_fields(networks.ImportOptions))


@declare
class ClusterParams(networks.ImportOptions, FabricOptions, ClusterShape):
    graph: Any = param(anything, "A network file or a networkx graph, in place of servers.", None)
    packet_size: int = param(positive(units.bits), "Payload per packet, unless a job sets its own.", "4KiB")
    link_bw: str = copy_param(HardwareOptions, "link_bw")
    host_link_bw: str | None = copy_param(HardwareOptions, "host_link_bw")
    host_link_latency: str = copy_param(HardwareOptions, "host_link_latency")
    buffer_size: int | None = param(
        positive(units.bits), "A port's buffer. Default: 256 packets with credits or uet, else EthernetSwitch's.", None
    )
    routing: str | None = copy_param(RoutingOptions, "routing")
    table: Any = copy_param(RoutingOptions, "table")
    seed: int = copy_param(RoutingOptions, "seed")


class ClusterNetwork:
    """Builds each part on first use, so that the flow level of a generated cluster needs no graph."""

    def __init__(self, values: dict[str, Any]) -> None:
        """`values` are the unconverted attributes that are set."""
        options: Any = params.parse_params(ClusterParams, {"keep_largest": False} | values)
        self.options = options
        is_generated = options.graph is None
        for name in _GRAPH_ATTRIBUTES if is_generated else params.get_fields(ClusterShape).keys() - {"link_latency"}:
            if name in values:
                raise ConfigError(
                    f"{name} {'needs a graph' if is_generated else 'follows from the graph'}. Leave it out."
                )
        self.layout = ClusterLayout(options) if is_generated else None
        options.link_latency = options.link_latency or HardwareOptions.link_latency
        self.port_buffer_bits: int = options.buffer_size or _PORT_BUFFER_PACKETS * options.packet_size  # credits, uet
        self.routing = select_routing(options.routing, options.table)
        self._sprays_by_entropy = self.routing == "ecmp" and options.fabric == "uet"  # each packet has its own hash

    @cached_property
    def _graph_parts(self) -> tuple[networks.Network, HostPorts]:
        options = self.options
        graph = options.graph if self.layout is None else self.layout.create_graph()
        network = (networks.build_network if isinstance(graph, GraphFile) else networks.load_network)(graph, options)
        link_bw, link_latency = units.bits_per_second(options.link_bw), units.picoseconds(options.link_latency)
        ports = HostPorts(network, link_bw)
        if options.table is None and self.routing == "source":
            options.table = network.grid_paths
        if self.layout is None:
            network.notes += HardwareFactory(network, options).list_assumptions()
        network.link_attributes = [
            [link.fill_defaults(link_bw, link_latency) for link in row] for row in network.link_attributes
        ]
        host_link = (
            units.bits_per_second(options.host_link_bw or options.link_bw),
            units.picoseconds(options.host_link_latency),
        )
        for address in range(len(network.graph.router_by_address)):
            network.host_links[address] = network.host_links.get(address, LinkAttributes()).fill_defaults(*host_link)
        network.has_uniform_links = False
        return network, ports

    @property
    def network(self) -> networks.Network:
        return self._graph_parts[0]

    @property
    def ports(self) -> HostPorts:
        return self._graph_parts[1]

    @property
    def node_count(self) -> int:
        return self.ports.node_count if self.layout is None else self.layout.gpu_count

    @cached_property
    def routing_tables(self) -> RoutingTables:
        graph = self.network.graph
        graph.set_bandwidths(self.network.list_bandwidths(None))
        return make_routing_tables(graph, make_single_path_table(graph))

    @cached_property
    def _paths(self) -> Paths:
        table = self.options.table if self.routing in SOURCE_ROUTING_ALGORITHMS else None
        graph, _, default_table = self.routing_tables
        return compile_table(default_table if table is None else table, graph)

    @cached_property
    def _next_hops(self) -> NextHopTable:
        return compile_forwarding(self.options.table, self.routing_tables.graph, PER_FLOW)

    @cached_property
    def _has_grid_paths(self) -> bool:
        return self.network.grid_paths is not None and self.options.table is self.network.grid_paths

    def _choose_path(self, source_node: int, target_node: int, quantile: float) -> list[int]:
        """Return the routers, after the first, of the path at `quantile` of the pair's weights."""
        graph = self.network.graph
        if self._has_grid_paths:  # this avoids a table whose size is quadratic in the number of nodes
            hops: list[int] = self.options.table.find_hops(source_node, target_node)
            return hops
        paths = self._paths
        source, target = graph.router_by_address[source_node], graph.router_by_address[target_node]
        if source == target:
            return []
        if paths.count_paths(source, target) == 0:
            raise make_unreachable_error(graph, source_node, target_node, "routing_table")
        paths.select_path(source, target, paths.choose_path(source, target, quantile))
        return list_path_routers(paths.selected.steps, paths.selected.start)

    def select_ports(self, source_node: int, target_node: int) -> tuple[int, int]:
        """Return the indices of the ports of two nodes that the traffic between them uses."""
        ports = self.ports
        if source_node not in ports.ports_by_node and target_node not in ports.ports_by_node:
            return 0, 0
        routers = [self.network.graph.router_by_address[source_node], *self._choose_path(source_node, target_node, 0.0)]
        if len(routers) == 1:
            return 0, 0
        return ports.find_port(source_node, routers[1]), ports.find_port(target_node, routers[-2])

    def _get_timing(self, is_scale_up: bool) -> FabricTiming:
        options = self.options
        frame_bits, efficiency = get_framing("ethernet" if is_scale_up else options.fabric, options.packet_size)
        stored_bits = 0 if options.fabric == "credits" else frame_bits
        is_pinned = options.fabric in _PINNED_FABRICS and not is_scale_up and self.routing == "source"
        host_link_latency = units.picoseconds(options.host_link_latency)
        get_limits = partial(self._compute_queue_limits, is_scale_up, frame_bits)
        return FabricTiming(ROUTER_LATENCY, host_link_latency, stored_bits, efficiency, is_pinned, get_limits)

    def _compute_queue_limits(
        self, is_scale_up: bool, frame_bits: int, byte_rate: float, port_count: int
    ) -> QueueLimits:
        """Return the limits of the queue that `port_count` ports, with `byte_rate` in all, have at the packet level."""
        fabric, buffer_bytes = self.options.fabric, port_count * self.port_buffer_bits / 8
        if fabric == "credits":
            return QueueLimits(buffer_bytes)
        if is_scale_up:
            return QueueLimits(math.inf)
        if fabric == "uet":
            from statistics import NormalDist

            round_trip_bytes = byte_rate * 2 * self._path_latency / 1e12
            expected_maximum = NormalDist().inv_cdf((port_count - 0.375) / (port_count + 0.25))  # Blom's formula
            return QueueLimits(
                min(_NSCC_TARGET_DELAY * round_trip_bytes, buffer_bytes),
                spray_factor=expected_maximum * math.sqrt((port_count - 1) * frame_bits / 8),
                max_imbalance=_UET_MARKING_DELAY * round_trip_bytes,
            )
        limits = compute_ethernet_limits(fabric, frame_bits, self.options.buffer_size, byte_rate / port_count)
        return limits._replace(
            buffer_size=port_count * limits.buffer_size, kmin=port_count * limits.kmin, kmax=port_count * limits.kmax
        )

    @cached_property
    def _path_latency(self) -> float:
        """The picoseconds that a packet takes between the most distant nodes."""
        layout, packet_bits = self.layout, self.options.packet_size
        if layout is None:
            return HardwareFactory(self.network, self.options).estimate_path_latency(packet_bits, 0)
        hop_count = 2 + 2 * (layout.leaf_count > 1) + 2 * (layout.pod_count > 1)
        return hop_count * (layout.link_latency + ROUTER_LATENCY + 1e12 * float(packet_bits / layout.server.nic_bw))

    def create_routes(self, nodes: Sequence[int]) -> RouteProvider:
        """Return the flow-level routes of a job whose rank r is on `nodes[r]`."""
        if self.routing not in ("source", "ecmp", "nonadaptive", "adaptive"):
            raise ConfigError(f"the flow level has only minimal routes, so it cannot represent {self.routing} routing.")
        is_balanced = self.routing in ("source", "adaptive") or self._sprays_by_entropy
        if self.layout is not None and is_balanced and self.options.table is None:
            return cluster_routes.ClusterRoutes(
                self.layout, nodes, self._get_timing(False), self._get_timing(True), self.options.seed
            )
        locality_keys = list(map(self._get_locality_key, range(self.node_count)))
        return cluster_routes.GraphRoutes(self.network, nodes, self._trace_pair, locality_keys)

    def _get_locality_key(self, node: int) -> Hashable:
        """Return the node's router, or the switches of its fastest port if it is a host."""
        if node not in self.ports.ports_by_node:
            return self.network.graph.router_by_address[node]
        ports, host_links = self.ports.ports_by_node[node], self.network.host_links
        return max(ports, key=lambda port: (port.is_scale_up, host_links[port.address].link_bw)).neighbours

    def _trace_pair(self, source_node: int, target_node: int) -> TracedPair:
        graph, ports = self.network.graph, self.ports
        source_port, target_port = self.select_ports(source_node, target_node)
        addresses = ports.get_address(source_node, source_port), ports.get_address(target_node, target_port)
        timing = self._get_timing(source_port > 0 and ports.ports_by_node[source_node][source_port].is_scale_up)
        source, target = graph.router_by_address[source_node], graph.router_by_address[target_node]
        weighted_paths: Sequence[tuple[float, Sequence[int]]]
        if self.routing in ("ecmp", "nonadaptive") or (self.routing == "adaptive" and self.options.table is not None):
            entropies = range(_MAX_LISTED_PATHS if self._sprays_by_entropy else 1)
            weighted_paths = [(1.0, self._follow_next_hops(*addresses, entropy)) for entropy in entropies]
        elif source == target or timing.is_pinned or self._has_grid_paths:
            quantile = cluster_routes.get_path_quantile(self.options.seed, *addresses)
            weighted_paths = [(1.0, self._choose_path(source_node, target_node, quantile))]
        elif 0 < self._paths.count_paths(source, target) <= _MAX_LISTED_PATHS:
            weighted_paths = self._paths.list_paths(source, target)
        else:
            quantiles = ((index + 0.5) / _MAX_LISTED_PATHS for index in range(_MAX_LISTED_PATHS))
            weighted_paths = [(1.0, self._choose_path(source_node, target_node, quantile)) for quantile in quantiles]
        return TracedPair(*addresses, cluster_routes.sum_path_fractions(source, weighted_paths), timing)

    def _follow_next_hops(self, source_address: int, destination_address: int, entropy: int) -> list[int]:
        graph, table = self.network.graph, self._next_hops
        table.check_reachability(source_address, [destination_address])
        column = table.get_endpoint_column(destination_address)
        is_hashed = self.routing != "nonadaptive"
        flow_hash = hash_flow(self.options.seed, source_address, destination_address, entropy) if is_hashed else -1
        routers = [graph.router_by_address[source_address]]
        while routers[-1] != graph.router_by_address[destination_address]:
            port = select_flow_port(table, column, routers[-1], destination_address, flow_hash)
            routers.append(graph.get_neighbour(routers[-1], port))
        return routers[1:]
