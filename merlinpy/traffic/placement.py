"""The mapping of a job's endpoints to routers, for topology-dependent traffic patterns."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import normalize

from merlinpy.engine.errors import ConfigError
from merlinpy.network.fabric import FabricKind
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.path_registry import PathRegistry
from merlinpy.traffic.endpoint import Endpoint

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.engine.graph import Node
    from merlinpy.network.routing.graph import RouterGraph


class Connectivity(NamedTuple):
    names: list[str]  # router names
    neighbours: list[list[int]]  # for each router, the peer router of each link
    router_by_endpoint: list[int]  # router index of each endpoint
    graph: RouterGraph | None = None  # set only for a topoAny, whose links may differ in bandwidth

    @staticmethod
    def from_hosts(names: list[str]) -> Connectivity:
        """Model each host of a platform as a router without links."""
        return Connectivity(names, [[] for _ in names], list(range(len(names))))

    def compute_capacities(self) -> dict[tuple[int, int], float]:
        """Return the bandwidth from each router to each neighbour, in units of the fastest link."""
        bandwidths = list(self.graph.bandwidths) if self.graph else []
        neighbours = self.graph.neighbours if self.graph else self.neighbours
        max_bandwidth = max(bandwidths, default=1)
        capacities: dict[tuple[int, int], float] = {}
        links = ((router, neighbour) for router, row in enumerate(neighbours) for neighbour in row)
        for link, bandwidth in zip(links, bandwidths or itertools.repeat(1), strict=False):
            if link[0] != link[1]:
                capacities[link] = capacities.get(link, 0) + bandwidth / max_bandwidth
        return capacities


class JobPlacement:
    """Most patterns need only `size`, so `connectivity` is computed lazily."""

    def __init__(self, size: int, load_connectivity: Callable[[], Connectivity]) -> None:
        self.size = size
        self._load_connectivity = load_connectivity

    @classmethod
    def from_graph(cls, graph: RouterGraph) -> JobPlacement:
        """Return the placement of a job that uses every endpoint of `graph`."""
        routers = graph.router_by_address
        return cls(len(routers), lambda: Connectivity(graph.names, graph.neighbours, list(routers), graph))

    @classmethod
    def from_job(cls, run_context: RunContext, job: object, size: int) -> JobPlacement:
        """Return the placement of `job` in a simulation whose components are connected, on any topology."""

        def load_connectivity() -> Connectivity:
            # A distributed run registers a replacement for `find_connectivity`.
            connectivity = run_context.get_shared(Connectivity, lambda: find_connectivity)(run_context, job, size)
            graphs = (registry.graph for registry in run_context.list_shared(PathRegistry))
            return connectivity._replace(
                graph=next((graph for graph in graphs if graph.size == len(connectivity.names)), None)
            )

        return cls(size, load_connectivity)

    @cached_property
    def connectivity(self) -> Connectivity:
        return self._load_connectivity()

    @cached_property
    def endpoints_by_router(self) -> list[list[int]]:
        """The job's endpoint ids on each router."""
        endpoints: list[list[int]] = [[] for _ in self.connectivity.names]
        for endpoint, router in enumerate(self.connectivity.router_by_endpoint):
            endpoints[router].append(endpoint)
        return endpoints

    @cached_property
    def routers_by_name(self) -> dict[str, int]:
        """Router indices by NFC-normalized name."""
        return {normalize("NFC", name): router for router, name in enumerate(self.connectivity.names)}


def find_connectivity(run_context: RunContext, job: object, job_size: int) -> Connectivity:
    if FabricKind.PLATFORM in run_context.list_shared(FabricKind):
        from merlinpy.network.platform.network import PlatformNetwork

        for network in run_context.list_components(PlatformNetwork):
            if hosts := network.get_job_hosts(job):
                return Connectivity.from_hosts(hosts)
    routings = run_context.list_components(Routing)  # one Routing component per router or Ethernet switch
    nodes = list(run_context.graph.components.values())
    router_indices = {nodes[routing._context.component_id]: index for index, routing in enumerate(routings)}
    router_by_endpoint = [-1] * job_size
    for component in run_context.components:
        if (
            isinstance(component, Endpoint)
            and component.nic.job() is job
            and 0 <= component.nic.endpoint_id() < job_size
        ):
            for node in component._context.node.list_subtree():
                for link_end in node.links.values():
                    if link_end.peer is not None and link_end.peer.node in router_indices:
                        router_by_endpoint[component.nic.endpoint_id()] = router_indices[link_end.peer.node]
    if -1 in router_by_endpoint:
        raise ConfigError(
            f"endpoint {router_by_endpoint.index(-1)} of the job's {job_size} is not attached to a router."
        )
    router_names = [routing.get_router_name() for routing in routings]
    return Connectivity(router_names, build_adjacency(list(router_indices)), router_by_endpoint)


def build_adjacency(routers: list[Node]) -> list[list[int]]:
    router_indices = {node: index for index, node in enumerate(routers)}
    peer_lists = ([link_end.peer.node for link_end in node.links.values() if link_end.peer] for node in routers)
    return [[router_indices[node] for node in nodes if node in router_indices] for nodes in peer_lists]
