"""topoCluster: GPU servers on a scale-out fabric, with the routers and interfaces derived from a few attributes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy import api
from merlinpy.api.presets.cluster_network import ClusterNetwork, ClusterParams
from merlinpy.api.presets.graph_fabric import create_fabric_components
from merlinpy.api.presets.graph_hardware import HardwareFactory
from merlinpy.api.presets.graph_routing import configure_routing
from merlinpy.api.script import core, session
from merlinpy.api.script.interfaces import EndpointNIC, NetworkInterface, SourceRoutingNIC
from merlinpy.api.script.jobs import Buildable, EmptyJob
from merlinpy.api.script.routers import RouterTemplate, Topology, hr_router
from merlinpy.api.script.system import SystemEndpoint
from merlinpy.api.script.template import Template
from merlinpy.api.script.topo_any import topoAny
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.network.graphs.columns import read_host_ids
from merlinpy.network.graphs.link_attributes import ROUTER_LATENCY
from merlinpy.network.nics.spraying import StaggeredRoundRobin
from merlinpy.network.routing.default_routes import RoutingTables
from merlinpy.network.routing.graph_provider import RouterGraphProvider
from merlinpy.traffic.messages.endpoint import PORT_SLOT, MessageEndpoint

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider

_UET_SEND_BUFFER = "1MiB"


class topoCluster(Topology, RouterGraphProvider):
    """GPU servers on a rail-optimised or top-of-rack fabric, or any `graph` whose hosts have several ports.

    Node n is GPU n. `router` and a job's `network_interface` are optional, and replace those of the scale-out fabric.
    """

    Params: ClassVar[Any] = ClusterParams
    _PLATFORM_SET: ClassVar[str] = ""

    _cluster: ClusterNetwork | None = None

    def __init__(self, **attributes: Any) -> None:
        super().__init__()
        vars(self)["router"] = None
        Template.__init__(self, **attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self._cluster = None

    def _get_cluster(self) -> ClusterNetwork:
        if self._cluster is None:
            with prefix_errors(type(self).__name__):
                self._cluster = ClusterNetwork(self._get_component_params())
        return self._cluster

    def _get_routing_tables(self) -> RoutingTables:
        return self._get_cluster().routing_tables

    def getNumNodes(self) -> int:
        return self._get_cluster().node_count

    def getRouterNameForId(self, rtr_id: int) -> str:
        return f"router{rtr_id}"

    def get_dimensions(self) -> tuple[int, ...]:
        """Return the NPU count of each dimension if `graph` is a network file of ASTRA-sim, else an empty tuple."""
        cluster = self._get_cluster()
        return () if cluster.layout or cluster.network.grid_paths is None else tuple(cluster.network.grid_paths.shape)

    def list_nodes_by_host_id(self) -> list[int]:
        """Return the nodes in the order of their ids in an HPCC topology, which differs if hosts share switches."""
        cluster = self._get_cluster()
        host_ids = {} if cluster.layout else read_host_ids(cluster.network.nodes, cluster.network.graph.endpoints)
        return sorted(range(cluster.node_count), key=lambda node: host_ids.get(node, node))

    def create_routes(self, nodes: Sequence[int]) -> RouteProvider:
        """Return the flow-level routes of a job whose rank r is on `nodes[r]`, without building any component."""
        if self._link_changes or self.router is not None:
            cause = "a change of a link" if self._link_changes else "the cluster's router"
            raise ConfigError(f"the flow level cannot represent {cause}. Run the job at the packet level.")
        return self._get_cluster().create_routes(nodes)

    def _get_endpoint_params(self, job: Any) -> dict[str, Any]:
        return _get_endpoint_params(self._get_cluster(), job)

    def build(self, endpoint: Any) -> None:
        if not isinstance(endpoint, SystemEndpoint):
            raise ConfigError("only a System can build a topoCluster. Use system.build() or system.run().")
        builder = _ClusterBuilder(self._get_cluster(), self.router, endpoint)
        builder.topology.build(builder)


def _get_endpoint_params(cluster: ClusterNetwork, job: Any) -> dict[str, Any]:
    """Return the parameters that `cluster` gives to the endpoints of `job`, which exchanges messages."""
    return {"cluster": cluster, "packet_size": job.packet_size or f"{cluster.options.packet_size}b"}


class _ClusterBuilder(Buildable):
    """Builds each node's endpoint with an interface on each of its ports, and returns these by address."""

    def __init__(self, cluster: ClusterNetwork, router: RouterTemplate | None, endpoints: SystemEndpoint) -> None:
        options, ports = cluster.options, cluster.ports
        self._cluster = cluster
        self._jobs_by_node = endpoints.jobs_by_node
        hardware = HardwareFactory(cluster.network, options)
        buffer_size = cluster.port_buffer_bits if options.fabric == "uet" else options.buffer_size
        default_router, self._default_interface = create_fabric_components(
            options.fabric, hardware, options.packet_size, buffer_size, options.seed
        )
        if isinstance(default_router, hr_router):
            default_router.output_buf_size = f"{cluster.port_buffer_bits}b"
        if options.fabric == "uet":  # a connection with a small window must not leave the NIC idle
            self._default_interface.output_buf_size = _UET_SEND_BUFFER
        router = router or default_router
        self.topology = topoAny(router=router)
        self.topology._set_network(cluster.network)
        self.topology._tables_by_bandwidth[router.link_bw] = cluster.routing_tables
        self._scale_up_interface: NetworkInterface | None = None  # None if it is the same as the scale-out interface
        if not isinstance(router, hr_router):
            # A scale-up network is lossless and has no congestion control.
            lossless_switch = api.EthernetSwitch(
                link_bw=hardware.host_link_bw, latency=f"{ROUTER_LATENCY}ps", capacity=0
            )
            lossless_routers = ports.scale_up_switches | (
                set() if router.pfc else ports.hosts & set(cluster.network.graph.terminals)
            )
            self.topology._templates_by_router = dict.fromkeys(lossless_routers, lossless_switch)
            self._scale_up_interface = api.EthernetNIC(link_bw=hardware.host_link_bw, transport=api.Datagrams())
        self._stacks: dict[int, NetworkInterface] = {}  # by id of the inner interface
        self._add_routing(self._default_interface)
        self._port_ends: dict[int, Any] = {}

    def _add_routing(self, interface: NetworkInterface) -> NetworkInterface:
        if id(interface) not in self._stacks:
            is_complete = isinstance(interface, EndpointNIC)
            stack = interface if is_complete else configure_routing(self.topology, self._cluster.options, interface)
            if isinstance(stack, SourceRoutingNIC) and not is_complete:
                stack.path_selection_algorithm = StaggeredRoundRobin
            self._stacks[id(interface)] = stack
        return self._stacks[id(interface)]

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: core.Link | None = None) -> Any:
        cluster, graph = self._cluster, session.get_current().graph
        if nID >= cluster.node_count:
            return self._port_ends.pop(nID, (None, None))
        job = self._jobs_by_node[nID]
        ports = cluster.ports.ports_by_node.get(nID, [])
        node = job._create_node(nID, extraKeys)
        if isinstance(job, MessageEndpoint):
            node.addParams(_get_endpoint_params(cluster, job))
        elif len(ports) > 1:
            ports = ports[:1]
            note = f"{job.getName()} has one interface, so all of its traffic is limited to the bandwidth of the NIC."
            if note not in graph.notes and not isinstance(job, EmptyJob):
                graph.notes.append(note)
        for index in range(max(len(ports), 1)):
            interface = job.network_interface or self._default_interface
            if ports and ports[index].is_scale_up:
                interface = self._scale_up_interface or interface
            slot = (PORT_SLOT, index - 1) if index else (job._INTERFACE_SLOT, 0)
            port_id = job._nid_map[nID] + index * job.size
            port_end = self._add_routing(interface).build(node, *slot, job.job_id, job.size, port_id, True)
            self._port_ends[cluster.ports.get_address(nID, index)] = port_end
            graph.extra_port_count += index > 0
        return self._port_ends.pop(nID)
