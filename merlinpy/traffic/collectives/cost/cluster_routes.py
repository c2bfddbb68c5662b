"""The flow-level routes of a cluster or a graph, computed without packet-level components.

The first link of a route identifies the sender's port.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from merlinpy.engine.flow.resource import BufferedLink, Link, QueueLimits, Route
from merlinpy.network.graphs.clusters import ClusterLayout
from merlinpy.network.graphs.network import Network
from merlinpy.network.routing.hashing import hash_flow

type LinkFractions = dict[tuple[int, int], float]
"""The fraction of a pair's traffic from each router to a neighbour."""


class FabricTiming(NamedTuple):
    """The properties of one kind of port that the graph does not give. Times are in ps."""

    router_latency: int
    host_link_latency: int
    stored_bits: int  # the packet size if switches store and forward, else 0
    efficiency: float  # the fraction of a link's bandwidth that carries payload
    is_pinned: bool  # whether all packets of a pair take one path
    get_queue_limits: Callable[[float, int], QueueLimits]  # of a link's bytes per second and its port count

    def create_link(self, name: str, bandwidth: Fraction, latency: float, port_count: int = 1) -> Link:
        """`port_count` ports of switches share `bandwidth`. It is 0 for a sender's port, which has no queue."""
        capacity = float(bandwidth) * self.efficiency / 8
        if port_count == 0:
            return Link(name, capacity, latency / 1e12)
        return BufferedLink(name, capacity, latency / 1e12, self.get_queue_limits(float(bandwidth) / 8, port_count))

    def compute_hop_latency(self, bandwidth: Fraction, latency: int) -> float:
        """Return the time, in ps, from a packet's arrival at a router to its arrival at the other end of a link."""
        return self.router_latency + latency + self.stored_bits * 1e12 / float(bandwidth)


def get_path_quantile(seed: int, source_address: int, destination_address: int) -> float:
    """Return the sample with which a connection of an EthernetNIC selects its path."""
    return int(hash_flow(seed, source_address, destination_address, 0)) / 2**32


class ClusterRoutes:
    """Routes on a generated cluster, in constant time. Sprayed packets load a leaf's uplinks as one link."""

    def __init__(
        self, layout: ClusterLayout, nodes: Sequence[int], scale_out: FabricTiming, scale_up: FabricTiming, seed: int
    ) -> None:
        self._seed = seed
        self.server = layout.server
        self._layout = layout
        self._nodes = nodes
        self._is_pinned = scale_out.is_pinned

        def create_port_links(
            name: str, timing: FabricTiming, bandwidth: Fraction, latency: int
        ) -> list[Callable[[int], Link]]:
            host_latency = timing.host_link_latency
            link_latency = timing.compute_hop_latency(bandwidth, latency)
            receive_latency = link_latency + timing.compute_hop_latency(bandwidth, host_latency)
            return [
                cache(
                    lambda gpu: timing.create_link(f"gpu{gpu} {name} out", bandwidth, host_latency + link_latency, 0)
                ),
                cache(lambda gpu: timing.create_link(f"gpu{gpu} {name} in", bandwidth, receive_latency)),
            ]

        server = layout.server
        self._scale_up_links = create_port_links("scale-up", scale_up, server.scale_up_bw, layout.scale_up_latency)
        self._nic_links = create_port_links("NIC", scale_out, server.nic_bw, layout.link_latency)
        uplink_latency = scale_out.compute_hop_latency(layout.uplink_bw, layout.link_latency)
        uplink_count = 1 if self._is_pinned else layout.spines_per_pod
        uplink_bw = layout.uplink_bw * uplink_count
        self._core_latency = 2 * uplink_latency / 1e12
        self._get_uplink = cache(
            lambda *key: scale_out.create_link(key[0].format(*key[1:]), uplink_bw, uplink_latency, uplink_count)
        )

    def get_route(self, src: int, dst: int) -> Route:
        layout, source_gpu, target_gpu = self._layout, self._nodes[src], self._nodes[dst]
        is_local = source_gpu // layout.server.gpus == target_gpu // layout.server.gpus
        get_send_link, get_receive_link = self._scale_up_links if is_local else self._nic_links
        first_link, last_link = get_send_link(source_gpu), get_receive_link(target_gpu)
        source_leaf, target_leaf = layout.get_leaf(source_gpu), layout.get_leaf(target_gpu)
        if is_local or source_leaf == target_leaf:
            return Route([first_link, last_link])
        get_uplink = self._get_uplink
        source_pod, target_pod = source_leaf // layout.leaves_per_pod, target_leaf // layout.leaves_per_pod
        if not self._is_pinned:  # the cores are not oversubscribed, so they add only latency
            leaf_links = get_uplink("leaf{} up", source_leaf), get_uplink("leaf{} down", target_leaf)
            return Route([first_link, *leaf_links, last_link], self._core_latency * (source_pod != target_pod))
        position = get_path_quantile(self._seed, source_gpu, target_gpu) * layout.spines_per_pod
        plane = int(position)
        links = [first_link, get_uplink("leaf{} up {}", source_leaf, plane)]
        if source_pod != target_pod:
            core = plane * layout.cores_per_plane + int((position - plane) * layout.cores_per_plane)
            links += [get_uplink("pod{} to core{}", source_pod, core), get_uplink("core{} to pod{}", core, target_pod)]
        return Route([*links, get_uplink("leaf{} down {}", target_leaf, plane), last_link])

    def get_locality_key(self, rank: int) -> Hashable:
        return self._nodes[rank] // self._layout.server.gpus

    def get_arbitration_phase(self, src: int, dst: int) -> int:
        """Return the position of `src` among the ports of an oversubscribed leaf that its route leaves, else 0."""
        layout, source_gpu = self._layout, self._nodes[src]
        is_local = self.get_locality_key(src) == self.get_locality_key(dst)
        if is_local or not layout.is_oversubscribed or layout.get_leaf(source_gpu) == layout.get_leaf(self._nodes[dst]):
            return 0
        return layout.get_leaf_port(source_gpu)


class TracedPair(NamedTuple):
    source_address: int
    destination_address: int
    fractions: LinkFractions
    timing: FabricTiming


class GraphRoutes:
    """Routes on any graph. Parallel links are one link. `trace_pair` maps two nodes to their ports and links."""

    def __init__(
        self,
        network: Network,
        nodes: Sequence[int],
        trace_pair: Callable[[int, int], TracedPair],
        locality_keys: Sequence[Hashable],
    ) -> None:
        """Every link of `network`, and the host link of every address, must have a bandwidth and a latency."""
        self._network = network
        self._nodes = nodes
        self._trace_pair = trace_pair
        self._locality_keys = locality_keys
        self._links: dict[Hashable, Link] = {}

    def get_route(self, src: int, dst: int) -> Route:
        source_address, destination_address, fractions, timing = self._trace_pair(self._nodes[src], self._nodes[dst])
        links = [
            self._get_host_link(source_address, "out", timing),
            *(self._get_link(router, neighbour, timing) for router, neighbour in fractions),
            self._get_host_link(destination_address, "in", timing),
        ]
        is_single_path = min(fractions.values(), default=1) == 1
        return Route(links, 0.0, () if is_single_path else [1.0, *fractions.values(), 1.0])

    def _get_host_link(self, address: int, direction: str, timing: FabricTiming) -> Link:
        if (address, direction) not in self._links:
            bandwidth, latency = self._network.host_links[address]
            assert bandwidth is not None and latency is not None
            total_latency = latency if direction == "out" else timing.compute_hop_latency(bandwidth, latency)
            self._links[address, direction] = timing.create_link(
                f"endpoint {address} {direction}", bandwidth, total_latency, int(direction == "in")
            )
        return self._links[address, direction]

    def _get_link(self, router: int, neighbour: int, timing: FabricTiming) -> Link:
        if (router, neighbour) not in self._links:
            graph = self._network.graph
            port_links = zip(graph.neighbours[router], self._network.link_attributes[router], strict=True)
            links = [link for peer, link in port_links if peer == neighbour]
            bandwidths = [link.link_bw or Fraction() for link in links]
            latency = timing.compute_hop_latency(max(bandwidths), max(link.latency or 0 for link in links))
            name = f"{graph.names[router]} to {graph.names[neighbour]}"
            self._links[router, neighbour] = timing.create_link(name, sum(bandwidths, Fraction()), latency, len(links))
        return self._links[router, neighbour]

    def get_locality_key(self, rank: int) -> Hashable:
        return self._locality_keys[self._nodes[rank]]


def sum_path_fractions(source: int, weighted_paths: Sequence[tuple[float, Sequence[int]]]) -> LinkFractions:
    """Return the link fractions of paths from the router `source`, each given by its weight and its hops."""
    fractions: defaultdict[tuple[int, int], float] = defaultdict(float)
    total_weight = sum(weight for weight, _ in weighted_paths)
    for weight, hops in weighted_paths:
        for link in pairwise((source, *hops)) if weight else ():
            fractions[link] += weight / total_weight
    return fractions
