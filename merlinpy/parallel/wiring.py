"""Exchanges port settings, route usage and buffer limits between processes during construction."""

import pickle
from typing import TYPE_CHECKING, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import LinkAttachment
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.source_routing import SourceRouting
from merlinpy.network.router import port_settings
from merlinpy.network.router.drops import NOTIFICATION_DELAY
from merlinpy.network.router.link_ends import BufferLimit, RemotePortProxy, RouterLinkEnd
from merlinpy.network.router.router import Router
from merlinpy.network.router.tick_calendar import get_maximum_window
from merlinpy.network.routing.path_registry import PathRegistry
from merlinpy.parallel.boundary_links import BoundaryLinks

if TYPE_CHECKING:
    from fractions import Fraction

    from merlinpy.engine.context import RunContext
    from merlinpy.parallel.communicator import Communicator
    from merlinpy.parallel.partition import Partition


class _PortSettings(NamedTuple):
    """The settings of a remote port that link negotiation reads."""

    flit_size: int
    num_vns: int
    link_bw: Fraction
    input_latency: int
    output_latency: int
    input_buf_size: int


class PartitionBoundary:
    """The links that leave this process. Construction binds a port proxy to the remote end of each."""

    def __init__(self, context: RunContext, communicator: Communicator, partition: Partition) -> None:
        self._context = context
        self.proxies: list[tuple[LinkAttachment, RemotePortProxy]] = []  # local link end and remote port proxy
        ends_by_rank: dict[int, list[tuple[LinkAttachment, LinkAttachment]]] = {}  # local and remote end, by peer rank
        for link_end in partition.boundary_ends:
            assert link_end.peer is not None
            rank, peer_rank = partition.ranks[link_end.node], partition.ranks[link_end.peer.node]
            if rank < peer_rank and communicator.rank in (rank, peer_rank):
                local_end, remote_end = (
                    (link_end, link_end.peer) if rank == communicator.rank else (link_end.peer, link_end)
                )
                ends_by_rank.setdefault(partition.ranks[remote_end.node], []).append((local_end, remote_end))
        settings_cache: dict[int, _PortSettings] = {}
        outgoing_ports = [
            [self._describe_port(local_end, settings_cache) for local_end, _ in ends_by_rank.get(rank, ())]
            for rank in range(communicator.size)
        ]
        incoming_buffers = communicator.exchange_buffers(list(map(pickle.dumps, outgoing_ports)))
        self.peer_links = [BoundaryLinks(rank, context.scheduler.links) for rank in sorted(ends_by_rank)]
        for links in self.peer_links:
            peer_ports = pickle.loads(incoming_buffers[links.rank])
            for (local_end, remote_end), (port_number, peer_settings) in zip(
                ends_by_rank[links.rank], peer_ports, strict=True
            ):
                proxy = context.port_bindings[remote_end] = RemotePortProxy(links.add_proxy(port_number), peer_settings)
                self.proxies.append((local_end, proxy))

    def _describe_port(
        self, link_end: LinkAttachment, settings_cache: dict[int, _PortSettings]
    ) -> tuple[int, _PortSettings]:
        binding = self._context.port_bindings.get(link_end)
        if not isinstance(binding, RouterLinkEnd):
            raise ConfigError(
                f"{link_end.node.name} does not use the port {link_end.port!r}, which {link_end.link!r} joins."
            )
        settings = binding.get_settings()
        if id(settings) not in settings_cache:
            settings_cache[id(settings)] = _PortSettings(*[getattr(settings, name) for name in _PortSettings._fields])
        return binding.port.number, settings_cache[id(settings)]

    def connect_proxies(self) -> None:
        """Connect the proxies to the wired routers, and reduce the window and lookahead across processes."""
        context, scheduler = self._context, self._context.scheduler
        horizons = [get_maximum_window(router._period) for router in context.list_components(Router)]
        lookahead = min([NOTIFICATION_DELAY // 2, *horizons])
        for link_end, proxy in self.proxies:
            assert link_end.peer is not None
            local_end = context.port_bindings[link_end]
            delay = proxy.get_settings().output_latency + link_end.peer.latency + local_end.get_settings().input_latency
            proxy.port.connect(local_end.port, local_end.port.flit_time, delay, delay)
            lookahead = min(lookahead, delay)
        for links in self.peer_links:
            links.connect_senders()
        peer_values = context.allgather_values((scheduler.window, lookahead))
        scheduler.window, scheduler.lookahead = map(min, zip(*peer_values, strict=True))


def share_routes(context: RunContext) -> None:
    """Sum the user counts of the route tables, which every process has built from its prototypes."""
    all_routes = context.list_shared(PathRegistry)
    user_registries = [component._routes for component in context.list_components(SourceRouting)]
    port_groups = port_settings._get_port_groups(context.components[0]._context)
    peer_values = context.allgather_values(
        ([(user_registries.count(path_registry), path_registry.uses_rng) for path_registry in all_routes], port_groups)
    )
    for path_registry, usage in zip(all_routes, zip(*[usage for usage, _ in peer_values], strict=True), strict=True):
        path_registry._table_user_count = sum(user_count for user_count, _ in usage)
        path_registry.uses_rng = any(uses_rng for _, uses_rng in usage)
    port_groups.update(*[peer_groups for _, peer_groups in peer_values])


def share_limits(context: RunContext) -> None:
    """Reduce the limits that any router sets: on packed routes, and by its buffers on the packet size."""
    packets = context.scheduler.links.packets
    packets.allows_packed_routes = all(context.allgather_values(packets.allows_packed_routes))
    packets.is_path_order_kept = all(context.allgather_values(packets.is_path_order_kept))
    limits = {job.key: job.input_limit for job in context.list_shared(JobAddressMap)}
    limits[None] = context.get_shared(BufferLimit, BufferLimit)
    local_limits = {
        job_key: (buffer_limit.flits, buffer_limit.bits, buffer_limit.description)
        for job_key, buffer_limit in limits.items()
    }
    for peer_limits in context.allgather_values(local_limits):
        for job_key, values in peer_limits.items():
            limits[job_key].include_buffer(*values)
