"""The networks and workloads of the checks. Buffers are small, to expose flow-control errors."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import networkx as nx

from merlinpy import api
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.tools.testing.probes import DeliveryLog, Packet, make_probe_job

BANDWIDTH = "8GB/s"  # at this bandwidth, one flit is serialized in 1 ns
FLIT_BITS = 64
_FABRICS = ("credits", "ethernet", "platform")
_CLUSTER = """<platform version="4.1">
<cluster id="cluster" prefix="host" suffix="" radical="0-{last_index}" speed="1Gf" bw="8GBps" lat="5ns"/>
</platform>"""


def make_mesh() -> Any:
    """Return a 2x3 mesh, which has equal-cost paths and stays connected after any single link failure."""
    return nx.convert_node_labels_to_integers(nx.grid_2d_graph(2, 3))


def make_graphs() -> dict[str, Any]:
    irregular_graph: Any = nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 3), (3, 1), (3, 4)])
    nx.set_node_attributes(irregular_graph, {0: 2, 1: 0, 2: 1, 3: 1, 4: 3}, "endpoints")
    return {
        "a ring of 6 routers": nx.cycle_graph(6),
        "a 2x3 mesh": make_mesh(),
        "a graph with parallel links and a router without endpoints": irregular_graph,
    }


@dataclass(frozen=True)
class Testbed:
    """Creates the networks and NICs of the checks on one fabric, with the same bandwidth on each."""

    fabric: str = "credits"
    buffer_size: str = "64B"
    router_options: Mapping[str, Any] = field(default_factory=dict)
    topology_options: Mapping[str, Any] | None = None
    vn_count: int = 2

    def __post_init__(self) -> None:
        if self.fabric not in _FABRICS:
            raise ConfigError(f"there is no fabric {self.fabric!r}. {suggest_name(self.fabric, _FABRICS)}")

    def require_routes(self, subject: str) -> None:
        if self.fabric == "platform":
            raise ConfigError(f"a platform has fixed routes, so fabric='platform' cannot check {subject}.")

    def configure_topology(self, topo: Any) -> Any:
        """Set the router and the link latencies of `topo`, and return it."""
        if self.fabric == "ethernet":
            topo.router = api.EthernetSwitch(**{"link_bw": BANDWIDTH, "capacity": 0, **self.router_options})
        else:
            bandwidth_params = {"link_bw": BANDWIDTH, "xbar_bw": BANDWIDTH, "flit_size": f"{FLIT_BITS}b"}
            buffer_params = {"input_buf_size": self.buffer_size, "output_buf_size": self.buffer_size}
            topo.router = api.hr_router(
                **{**bandwidth_params, **buffer_params, "num_vns": self.vn_count, **self.router_options}
            )
        topo.link_latency, topo.host_link_latency = "5ns", "2ns"
        return topo

    def make_topology(self, graph: Any, endpoint_count: int = 1) -> Any:
        """Return a network of `graph`, or on a platform a cluster with as many endpoints."""
        if self.fabric == "platform":
            default_params = {"buffer_size": self.buffer_size, "num_vns": self.vn_count}
            with TemporaryDirectory() as directory:
                path = Path(directory, "cluster.xml")
                path.write_text(_CLUSTER.format(last_index=len(graph) * endpoint_count - 1), encoding="utf-8")
                return api.topoPlatform(path, **default_params | dict(self.topology_options or {}))
        topo = api.topoAny(**self.topology_options or {})
        topo.import_graph(graph, endpoint_count)
        return self.configure_topology(topo)

    def make_link_nic(self) -> Any:
        return api.EthernetNIC() if self.fabric == "ethernet" else api.LinkControl()

    def configure_nic(self, nic: Any) -> Any:
        """Put this fabric's NIC at the bottom of the stack `nic`, and set the bandwidth and buffers if unset."""
        layer = nic
        while isinstance(layer, api.NetworkLayer):
            if self.fabric == "ethernet" and type(layer.network_interface) is api.LinkControl:
                layer.network_interface = self.make_link_nic()
            layer = layer.network_interface
        default_params = {"link_bw": BANDWIDTH, "input_buf_size": self.buffer_size, "output_buf_size": self.buffer_size}
        for name, value in default_params.items():
            if getattr(nic, name, value) is None:
                setattr(nic, name, value)
        return nic

    def make_probe_system(self, topo: Any, nic: Any, delivery_log: DeliveryLog) -> api.System:
        return make_system(topo, make_probe_job(topo.getNumNodes(), delivery_log, self.configure_nic(nic)))


def make_system(topo: Any, job: Any) -> api.System:
    system = api.System(topology=topo)
    system.allocateNodes(job, "linear")
    return system


def make_random_packets(endpoint_count: int, packet_count: int, duration: int, seed: int) -> list[Packet]:
    """Return packets of mixed sizes between random endpoints, loopback included, over `duration` picoseconds."""
    rng = random.Random(seed)
    send_times = sorted(rng.randrange(duration) for _ in range(packet_count))
    draw_endpoint = partial(rng.randrange, endpoint_count)
    return [
        Packet(draw_endpoint(), draw_endpoint(), 8 * rng.randint(1, 32), rng.randrange(2), send_time)
        for send_time in send_times
    ]


def make_workloads(endpoint_count: int, seed: int) -> Iterator[tuple[str, list[Packet], int]]:
    """Yield the name, the packets and the receive delay in ps of each workload."""
    yield "scattered traffic", make_random_packets(endpoint_count, 15 * endpoint_count, 500_000, seed), 0
    shift = max(endpoint_count // 3, 1)
    flood_packets = [
        Packet(src, (src + shift) % endpoint_count, 4 * FLIT_BITS, 0) for src in range(endpoint_count)
    ] * 24
    yield f"every endpoint flooding the one {shift} further on", flood_packets, 0
    incast_packets = [
        packet._replace(dest=endpoint_count - 1) for packet in make_random_packets(endpoint_count, 100, 1, seed)
    ]
    yield "all endpoints sending to one slow reader", incast_packets, 20_000
