"""The directory that maps every router and endpoint to its process."""

from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.router.router import Router
from merlinpy.traffic.placement import Connectivity, build_adjacency

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext


class ProcessDirectory:
    """Built once all ports are open. It adds the remote endpoints to each job's address map."""

    def __init__(self, context: RunContext, rank: int) -> None:
        self._context = context
        self._rank = rank
        self.routers = context.list_components(Router)
        self.interfaces = context.list_components(LinkControl)
        self.jobs: dict[Any, JobAddressMap] = {job.key: job for job in context.list_shared(JobAddressMap)}
        self._ranks: dict[int, int] = {}  # rank by endpoint address
        self._jobs: dict[int, object] = {}
        self._routers: list[tuple[int, str, str, list[int]]] = []  # id, component name, router name, addresses
        addresses_by_job: dict[object, dict[int, int]] = {job_key: {} for job_key in self.jobs}
        for nic in self.interfaces:
            addresses_by_job[nic._address_map.key][nic._id] = nic.address
        router_records = [
            (router._context.component_id, router.name, router.routing.get_router_name(), _list_host_addresses(router))
            for router in self.routers
        ]
        for peer_rank, (peer_endpoints, peer_routers) in enumerate(
            context.allgather_values((addresses_by_job, router_records))
        ):
            self._routers += peer_routers
            for job_key, addresses in peer_endpoints.items():
                self._ranks |= dict.fromkeys(addresses.values(), peer_rank)
                self._jobs |= dict.fromkeys(addresses.values(), job_key)
                if peer_rank != rank:
                    for endpoint_id, address in addresses.items():
                        self.jobs[job_key].add_endpoint(endpoint_id, address)
        context.get_shared(Connectivity, lambda: self._create_connectivity)

    def get_rank(self, address: int) -> int:
        return self._ranks[address]

    def is_local(self, address: int) -> bool:
        return self._ranks[address] == self._rank

    def get_job_key(self, address: int) -> object:
        return self._jobs[address]

    def _create_connectivity(self, context: RunContext, job: JobAddressMap, job_size: int) -> Connectivity:
        router_records = sorted(self._routers)
        router_by_address = {
            address: router_index for router_index, router in enumerate(router_records) for address in router[3]
        }
        if missing_ids := set(range(job_size)) - set(job.endpoints):
            raise ConfigError(f"endpoint {min(missing_ids)} of the job's {job_size} is on no router.")
        nodes = [context.graph.components[name] for _, name, _, _ in router_records]
        router_by_endpoint = [router_by_address[job.get_address(endpoint_id)] for endpoint_id in range(job_size)]
        return Connectivity([name for _, _, name, _ in router_records], build_adjacency(nodes), router_by_endpoint)


def _list_host_addresses(router: Router) -> list[int]:
    return [router.routing.get_endpoint_address(port.number) for port in router.ports if port.is_host]
