"""GPU clusters: servers with a scale-up switch, whose NICs connect to a folded Clos network."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, declare, integer, number, one_of, param, parse_params
from merlinpy.network.graphs.graphml import MAX_NODES, Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import check_size

_GIGABYTE, _GIGABIT = Fraction(8 * 10**9), Fraction(10**9)
_DEFAULT_LINK_LATENCY = "500ns"


class Server(NamedTuple):
    """Bandwidths are in b/s, for one GPU in one direction. `peak_flops` is one GPU's dense BF16 rate."""

    gpus: int
    rails: int
    scale_up_bw: Fraction
    nic_bw: Fraction
    peak_flops: float
    reduces_in_switch: bool


# NVIDIA's data sheets give the sum of both directions of NVLink, and flop rates with sparsity. Both are halved here.
SERVERS = {
    "dgx-a100": Server(8, 8, 300 * _GIGABYTE, 200 * _GIGABIT, 312e12, False),
    "dgx-h100": Server(8, 8, 450 * _GIGABYTE, 400 * _GIGABIT, 989e12, True),
    "dgx-h200": Server(8, 8, 450 * _GIGABYTE, 400 * _GIGABIT, 989e12, True),
    "dgx-b200": Server(8, 8, 900 * _GIGABYTE, 400 * _GIGABIT, 2250e12, True),
    "gb200-nvl72": Server(72, 4, 900 * _GIGABYTE, 400 * _GIGABIT, 2500e12, True),
}


def _parse_oversubscription(value: Any) -> Fraction:
    """Convert a number, or a ratio such as "3:1"."""
    numerator, _, denominator = str(value).partition(":")
    if not 0 < number(denominator or 1) <= number(numerator) <= 1024 * number(denominator or 1):
        raise ConfigError(f"{value!r} must lie between 1 and 1,024.")
    return Fraction(numerator) / Fraction(denominator or 1)


@declare
class ClusterShape(Params):
    servers: int | None = param(integer(1, MAX_NODES), "Number of servers.", None)
    server: str = param(one_of(*SERVERS), f"The type of server: {', '.join(SERVERS)}.", "dgx-h100")
    layout: str = param(
        one_of("rail", "tor"), "rail: a leaf has the GPUs of one index. tor: a leaf has consecutive GPUs.", "rail"
    )
    oversubscription: Fraction = param(_parse_oversubscription, "A leaf's bandwidth to GPUs over that to spines.", 1)
    gpus_per_server: int | None = param(integer(1, 4096), "GPUs in a server. Default: the server's.", None)
    scale_up_bw: Fraction | None = param(
        units.bits_per_second, "A GPU's bandwidth to its scale-up switch. Default: the server's.", None
    )
    nic_bw: Fraction | None = param(units.bits_per_second, "Bandwidth of a GPU's NIC. Default: the server's.", None)
    scale_up_latency: int = param(units.picoseconds, "Latency from a GPU to its scale-up switch.", "250ns")
    link_latency: Any = param(
        lambda value: units.format_time(units.picoseconds(value)),
        f"Latency of each scale-out link. Default: {_DEFAULT_LINK_LATENCY}.",
        None,
    )
    switch_radix: int = param(integer(2, 4096), "Ports of a switch. More leaves than this need a third tier.", 64)
    gpus_per_leaf: int | None = param(integer(1, 4096), "NICs on a full leaf. Default: half of switch_radix.", None)


class ClusterLayout:
    """The arithmetic of a cluster. Bandwidths are in b/s and latencies in ps.

    Each leaf has one link to each spine of its pod. With several pods, spine s of every pod has one link to each core
    of plane s. Only the leaves are oversubscribed.
    """

    def __init__(self, shape: ClusterShape) -> None:
        if shape.servers is None:
            raise ConfigError("servers must be set, such as to 32.")
        preset = SERVERS[shape.server]
        gpus_per_server = shape.gpus_per_server or preset.gpus
        server = self.server = preset._replace(
            gpus=gpus_per_server,
            rails=gpus_per_server if preset.rails == preset.gpus else math.gcd(preset.rails, gpus_per_server),
            scale_up_bw=shape.scale_up_bw or preset.scale_up_bw,
            nic_bw=shape.nic_bw or preset.nic_bw,
        )
        if gpus_per_server > 1 and server.scale_up_bw < server.nic_bw * Fraction(101, 100):
            scale_up_text, nic_text = (units.format_si(rate, "b/s") for rate in (server.scale_up_bw, server.nic_bw))
            raise ConfigError(f"scale_up_bw ({scale_up_text}) must be higher than nic_bw ({nic_text}).")
        self.name = f"{shape.servers} x {shape.server}, {shape.layout}"
        self.server_count = shape.servers
        self.gpu_count = shape.servers * gpus_per_server
        self.scale_up_latency = shape.scale_up_latency
        self.link_latency = units.picoseconds(shape.link_latency or _DEFAULT_LINK_LATENCY)
        self._rail_count = server.rails if shape.layout == "rail" else 1
        gpus_per_rail = self.gpu_count // self._rail_count
        gpus_per_leaf = min(shape.gpus_per_leaf or shape.switch_radix // 2, gpus_per_rail)
        self._block_size = gpus_per_leaf * self._rail_count  # consecutive GPUs that share a leaf on each rail
        self.leaf_count = -(-gpus_per_rail // gpus_per_leaf) * self._rail_count
        self.is_oversubscribed = shape.oversubscription > 1
        uplink_count = math.ceil(gpus_per_leaf / shape.oversubscription)
        self.uplink_bw = server.nic_bw * gpus_per_leaf / shape.oversubscription / uplink_count
        self.spines_per_pod = uplink_count if self.leaf_count > 1 else 0
        self.leaves_per_pod = self.leaf_count if self.leaf_count <= shape.switch_radix else shape.switch_radix // 2
        self.pod_count = -(-self.leaf_count // self.leaves_per_pod)
        self.cores_per_plane = self.leaves_per_pod if self.pod_count > 1 else 0
        check_size(2 * self.gpu_count, 2 * self.gpu_count)

    def get_leaf(self, gpu: int) -> int:
        return gpu // self._block_size * self._rail_count + gpu % self._rail_count

    def get_leaf_port(self, gpu: int) -> int:
        return gpu % self._block_size // self._rail_count

    def create_graph(self) -> GraphFile:
        """Return the graph. Node n is GPU n, and the switches follow."""
        ids: list[str] = []
        nodes: list[Attributes] = []
        edges: list[Edge] = []

        def add_nodes(prefix: str, node_count: int, **attributes: Any) -> int:
            ids.extend(f"{prefix}{index}" for index in range(node_count))
            nodes.extend(dict(attributes) for _ in range(node_count))
            return len(ids) - node_count

        def format_link(bandwidth: Fraction, latency: int) -> Attributes:
            return {"link_bw": units.format_exact_rate(bandwidth), "latency": f"{latency / 1000:.15g}ns"}

        server, spine_count = self.server, self.spines_per_pod * self.pod_count
        add_nodes("gpu", self.gpu_count, endpoints=1, forwards=False, level=1)
        scale_up_count = self.server_count if server.gpus > 1 else 0
        first_scale_up = add_nodes("scaleup", scale_up_count, endpoints=0, scale_up=True, level=0)
        first_leaf = add_nodes("leaf", self.leaf_count, endpoints=0, level=2)
        first_spine = add_nodes("spine", spine_count, endpoints=0, level=3)
        first_core = add_nodes("core", self.spines_per_pod * self.cores_per_plane, endpoints=0, level=4)
        scale_up_link = format_link(server.scale_up_bw, self.scale_up_latency)
        nic_link, uplink = (format_link(rate, self.link_latency) for rate in (server.nic_bw, self.uplink_bw))
        check_size(
            len(ids), 2 * self.gpu_count + self.leaf_count * self.spines_per_pod + spine_count * self.cores_per_plane
        )
        for gpu in range(self.gpu_count):
            if scale_up_count:
                edges.append(Edge(gpu, first_scale_up + gpu // server.gpus, False, scale_up_link))
            edges.append(Edge(gpu, first_leaf + self.get_leaf(gpu), False, nic_link))
        for leaf in range(self.leaf_count):
            pod_start = first_spine + leaf // self.leaves_per_pod * self.spines_per_pod
            edges += [Edge(first_leaf + leaf, pod_start + plane, False, uplink) for plane in range(self.spines_per_pod)]
        for spine in range(spine_count):
            plane_start = first_core + spine % self.spines_per_pod * self.cores_per_plane
            edges += [
                Edge(first_spine + spine, plane_start + core, False, uplink) for core in range(self.cores_per_plane)
            ]
        return GraphFile(ids, nodes, edges)


def cluster(servers: int, **shape: Any) -> Any:
    """GPU cluster: servers with a scale-up switch, on rails or under top-of-rack switches.

    The keywords are the attributes of `topoCluster` that describe the shape.
    """
    import networkx as nx

    layout = ClusterLayout(parse_params(ClusterShape, {"servers": servers, **shape}))
    ids, nodes, edges, *_ = layout.create_graph()
    graph: Any = nx.Graph(name=layout.name)
    graph.add_nodes_from(zip(ids, nodes, strict=True))
    graph.add_edges_from((ids[edge.source], ids[edge.target], edge.attributes) for edge in edges)
    return graph
