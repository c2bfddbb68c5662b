"""Adds the routers and links of a built-in topology to the component graph."""

from functools import partial
from typing import Any

from merlinpy.api.script import core, session
from merlinpy.api.script.routers import Topology
from merlinpy.engine import units
from merlinpy.engine.errors import prefix_errors
from merlinpy.engine.graph import LinkAttachment, Node, get_port_name


class NetworkBuilder:
    """Adds routers and links by router id and port number. Latencies are in picoseconds."""

    def __init__(self, topology: Topology, shared_params: dict[str, Any]) -> None:
        """`shared_params` holds the routing parameters that are not attributes of `topology`."""
        self.routers: dict[int, core.Component] = {}
        self._topology = topology
        self._shared_params = shared_params
        self._router_ids: dict[Node, int] = {}
        self._format_link_name = partial(_format_link_name, session.get_current().add_name_prefix(""), self._router_ids)

    def add_router(self, router_id: int, radix: int) -> core.SubComponent:
        """Add a router with `radix` ports, and return its routing subcomponent."""
        topology = self._topology
        router = self.routers[router_id] = topology._instanceRouter(radix, router_id)
        self._router_ids[router] = router_id
        routing_component = router.setSubComponent(topology.router.getTopologySlotName(), topology)
        routing_component.shared_params += (self._shared_params,)
        return routing_component

    def add_link(self, router_id: int, port: int, peer_id: int, peer_port: int, latency: int) -> None:
        end = LinkAttachment(self._format_link_name, self.routers[router_id], get_port_name(port), latency)
        if router_id == peer_id and port == peer_port:
            end.peer = end
        else:
            LinkAttachment(_get_peer_link_name, self.routers[peer_id], get_port_name(peer_port), latency, end)

    def add_host(
        self, router: int, port: int, host: tuple[Node | None, str], uplink_latency: int, downlink_latency: int
    ) -> None:
        """Connect `host`, the (node, port) that an endpoint's `build` returns, to `port` of `router`."""
        node, node_port = host
        if node is None:
            return
        end = LinkAttachment(self._format_link_name, self.routers[router], get_port_name(port), downlink_latency)
        if isinstance(node_port, core.PortWithLatency):
            with prefix_errors(f"the latency of the link {end.link!r}"):
                uplink_latency, node_port = units.picoseconds(node_port.latency), str(node_port)
        LinkAttachment(_get_peer_link_name, node, node_port, uplink_latency, end)


def _get_peer_link_name(end: LinkAttachment) -> str:
    assert end.peer is not None
    return end.peer.link


def _format_link_name(prefix: str, router_ids: dict[Node, int], end: LinkAttachment) -> str:
    """Return the name of the link at a router's `end`, from the router ids and the port number."""
    router_id, port = router_ids[end.node], end.port.removeprefix("port")
    peer_id = router_ids.get(end.peer.node) if end.peer else None
    return f"{prefix}nic_{router_id}_{port}" if peer_id is None else f"{prefix}link_{router_id}_{peer_id}_{port}"
