"""The routing of topoAny: source routing or destination-tag routing on an arbitrary graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import packed_route
from merlinpy.engine.component import is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK, Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.connected_components import ConnectedComponents
from merlinpy.network.routing.dest_tag import ADAPTIVE, ECMP, NONADAPTIVE, UGAL, DestTagRouter, has_resolved_route
from merlinpy.network.routing.flow_paths import FlowPathTable
from merlinpy.network.routing.forwarding import NextHopTable
from merlinpy.network.routing.global_backlogs import GlobalBacklogs
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow, mix_hash, scale_hash
from merlinpy.network.routing.initial_failures import adapt_forwarding_table
from merlinpy.network.routing.live_paths import LivePaths
from merlinpy.network.routing.local_view import LocalView
from merlinpy.network.routing.params import AnyRoutingParams, RoutingScheme, expand_per_vn
from merlinpy.network.routing.path_policies import LoadAdaptivePolicy, PathPolicy, Valiant
from merlinpy.network.routing.path_registry import PathRegistry, compute_max_hops
from merlinpy.network.routing.path_repair import PathRepairer
from merlinpy.network.routing.paths import Paths, append_checked_path, count_hops
from merlinpy.network.routing.route_dag import PER_FLOW, PER_PACKET
from merlinpy.network.routing.table import compile_forwarding
from merlinpy.network.routing.ugal import Ugal

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_DEFAULT_VC_COUNT: Final = 8
_DEST_TAG_ALGORITHMS: Final[dict[str, int]] = {
    "dest_tag nonadaptive": NONADAPTIVE,
    "dest_tag ECMP": ECMP,
    "dest_tag adaptive": ADAPTIVE,
    "dest_tag UGAL": UGAL,
}
_SST_UGAL_ALGORITHMS: Final = ("UGAL", "UGAL_THRESHOLD")
_NONMINIMAL_ALGORITHMS: Final = (*_SST_UGAL_ALGORITHMS, "valiant", "UGAL_L", "UGAL_G", "PAR", "dest_tag UGAL")
_BACKLOG_ALGORITHMS: Final = ("UGAL_L", "UGAL_G", "PAR", "dest_tag adaptive", "dest_tag UGAL")
# Algorithms for which the output port depends only on the packet.
_DETERMINISTIC_ALGORITHMS: Final = {"weighted", "dest_tag nonadaptive", "dest_tag ECMP"}


@mypyc_attr(allow_interpreted_subclasses=True)
class AnyRouting(Routing):
    """A packet moves to the next higher VC at each router-to-router hop, so no cyclic buffer dependency can form."""

    Params: ClassVar[Any] = AnyRoutingParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        graph: RouterGraph = self.params.graph
        neighbour_ids = graph.neighbours[self.router_id]
        self._graph: Final = graph
        self._link_port_count: Final[i64] = len(neighbour_ids)
        self._addresses: Final = vec[i64](graph.endpoints[self.router_id])
        self._path_registry: Final = PathRegistry.get_instance(context.run_context, graph, self.params.default_paths)
        self._rng: Final[XorShift] = self._path_registry.rngs[self.router_id]
        self._algorithms: Final[list[str]] = self._select_algorithms()
        self._has_dest_tag: Final[bool] = any(algorithm in _DEST_TAG_ALGORITHMS for algorithm in self._algorithms)
        first_link = graph.first_link[self.router_id]
        self._parallel_counts: Final = graph.parallel_counts[first_link : first_link + self._link_port_count]
        draws_parallel_ports = len(set(neighbour_ids)) < len(neighbour_ids) and not set(self._algorithms) <= set(
            _DEST_TAG_ALGORITHMS
        )
        self._draws_parallel_ports: Final[bool] = draws_parallel_ports
        self._uses_rng: Final[bool] = draws_parallel_ports or not set(self._algorithms).isdisjoint(_SST_UGAL_ALGORITHMS)
        self._path_registry.uses_rng |= self._uses_rng
        self._path_policies = vec[PathPolicy | None]()  # indexed by virtual network
        self._dest_tag_routers = vec[DestTagRouter | None]()
        self.flow_paths: FlowPathTable | None = None  # set once a controller has installed some
        self._channel_counts = vec[i64]()
        self._vc_count: i64 = 0
        self._backlog_view: LocalView | None = None
        self._repairer: PathRepairer | None = None
        self._has_par: Final[bool] = "PAR" in self._algorithms
        self._par_table: Paths | None = None  # the table of a packet's second decision
        if "UGAL_G" in self._algorithms:
            context.run_context.require_single_process("UGAL_G reads the queues of all routers")

    @final
    def _select_algorithms(self) -> list[str]:
        """Return each virtual network's source-routing algorithm name, or its key in `_DEST_TAG_ALGORITHMS`."""
        params, run_context = self.params, self._context.run_context
        algorithms: list[str] = expand_per_vn("source_routing_algo", params.source_routing_algo, self.num_vns)
        dest_tag_algorithms = expand_per_vn("dest_tag_routing_algo", params.dest_tag_routing_algo, self.num_vns)
        for vn, mode in enumerate(expand_per_vn("routing_mode", params.routing_mode, self.num_vns)):
            if mode == "dest_tag_routing":
                if dest_tag_algorithms[vn] == "none":
                    raise ConfigError(f"VN {vn} has dest_tag_routing, so its dest_tag_routing_algo cannot be none.")
                algorithms[vn] = f"dest_tag {dest_tag_algorithms[vn]}"
        if "dest_tag_routing" not in params.routing_mode:
            if params.forwarding_table is not None:
                raise ConfigError('forwarding_table needs routing_mode = "dest_tag_routing".')
            if not set(dest_tag_algorithms) <= {"nonadaptive", "none"}:
                run_context.add_note("dest_tag_routing_algo has no effect: routing_mode is source_routing.")
        elif "source_routing" not in params.routing_mode and set(params.source_routing_algo) != {"weighted"}:
            run_context.add_note("source_routing_algo has no effect: routing_mode is dest_tag_routing.")
        return algorithms

    @final
    def get_schemes(self) -> list[RoutingScheme]:
        """Return the routing scheme of each virtual network."""
        return [
            RoutingScheme(
                name in _DEST_TAG_ALGORITHMS, 2 if name in _NONMINIMAL_ALGORITHMS else 1, self._get_max_hops(name)
            )
            for name in self._algorithms
        ]

    @final
    def get_path_tables(self) -> list[LivePaths]:
        """Return the path tables that source-routed packets use in this run."""
        return self._path_registry.list_active_tables()

    @final
    def get_components(self) -> ConnectedComponents:
        """Return the connected components that the control plane has reported to the routers."""
        return self._path_registry.components

    @final
    def get_forwarding_table(self) -> NextHopTable:
        """Return the forwarding table that all routers share in this run."""
        is_hashed = any(_DEST_TAG_ALGORITHMS.get(algorithm, UGAL) <= ECMP for algorithm in self._algorithms)
        granularity = PER_FLOW if is_hashed else PER_PACKET
        factory = partial(self._build_forwarding_table, granularity)
        table: NextHopTable = self._context.run_context.get_shared((NextHopTable, self._graph), factory)
        return table

    @final
    def _build_forwarding_table(self, granularity: int) -> NextHopTable:
        table = compile_forwarding(self.params.forwarding_table, self._graph, granularity)
        return adapt_forwarding_table(table, self._path_registry.route_graph)

    def get_vc_counts(self) -> list[int]:
        if len(self._channel_counts):
            return [int(vc_count) for vc_count in self._channel_counts]
        required_counts = [scheme.max_hops + 1 for scheme in self.get_schemes()]
        if self.params.vcs_per_vn is None:
            channel_counts = [max(_DEFAULT_VC_COUNT, vc_count) for vc_count in required_counts]
        else:
            channel_counts = expand_per_vn("vcs_per_vn", self.params.vcs_per_vn, self.num_vns)
            for vc_count, required_count in zip(channel_counts, required_counts, strict=True):
                # A subclass that overrides `route` may use its own VC assignment.
                if vc_count < required_count and not is_overridden(self, AnyRouting, "route"):
                    raise ConfigError(
                        f"vcs_per_vn is {vc_count}, but a path can be {required_count - 1} hops long, which takes "
                        f"{required_count} channels. Raise vcs_per_vn, or leave it unset."
                    )
        self._channel_counts = vec[i64](channel_counts)
        self._vc_count = sum(channel_counts)
        self._make_algorithms(channel_counts)
        return channel_counts

    @final
    def _get_max_hops(self, algorithm: str) -> int:
        is_nonminimal = algorithm in _NONMINIMAL_ALGORITHMS
        if algorithm not in _DEST_TAG_ALGORITHMS:
            return self._path_registry.get_max_hops(is_nonminimal) + int(algorithm == "PAR")
        factory = partial(compute_max_hops, self.get_forwarding_table(), is_nonminimal)
        hop_count: int = self._context.run_context.get_shared((compute_max_hops, self._graph, is_nonminimal), factory)
        return hop_count

    @final
    def _make_algorithms(self, channel_counts: list[int]) -> None:
        params, components = self.params, self.get_components()
        routing_seed, ugal_bias = params.routing_seed, params.ugal_bias
        local_view = LocalView(
            self._event_queue, self._ports, self._graph, components, self.router_id, routing_seed, ugal_bias
        )
        # An overridden `route` may change the output port, so its backlogs include only the output queues.
        overrides_route = is_overridden(self, AnyRouting, "route")
        if any(algorithm in _BACKLOG_ALGORITHMS for algorithm in self._algorithms) and not overrides_route:
            self._backlog_view = local_view
        candidate_counts = expand_per_vn("vn_ugal_num_valiant", self.params.vn_ugal_num_valiant, self.num_vns)
        for vn, algorithm in enumerate(self._algorithms):
            policy: PathPolicy | None = None
            dest_tag_router: DestTagRouter | None = None
            if algorithm in _DEST_TAG_ALGORITHMS:
                table, algorithm_id = self.get_forwarding_table(), _DEST_TAG_ALGORITHMS[algorithm]
                dest_tag_router = DestTagRouter(local_view, table, algorithm_id, candidate_counts[vn], overrides_route)
            elif algorithm in _SST_UGAL_ALGORITHMS:
                threshold = params.adaptive_threshold if algorithm == "UGAL_THRESHOLD" else None
                policy = Ugal(self, components, self._rng, candidate_counts[vn], sum(channel_counts[:vn]), threshold)
            elif algorithm == "valiant":
                policy = Valiant(local_view)
            elif algorithm != "weighted":
                backlogs = self._register_global_view(local_view) if algorithm == "UGAL_G" else None
                policy = LoadAdaptivePolicy(local_view, candidate_counts[vn], channel_counts[vn] - 1, backlogs)
            self._path_policies = append(self._path_policies, policy)
            self._dest_tag_routers = append(self._dest_tag_routers, dest_tag_router)

    @final
    def _register_global_view(self, view: LocalView) -> GlobalBacklogs:
        run_context = self._context.run_context
        factory = partial(GlobalBacklogs, self._graph, run_context.scheduler.global_queue, self.params.ugal_g_interval)
        backlogs: GlobalBacklogs = run_context.get_shared((GlobalBacklogs, self._graph), factory)
        backlogs.add_view(view)
        return backlogs

    def get_endpoint_address(self, port: int) -> int:
        entry_index = port - int(self._link_port_count)
        return self._graph.endpoints[self.router_id][entry_index] if entry_index >= 0 else -1

    def depends_on_order(self) -> bool:
        is_deterministic = set(self._algorithms) <= _DETERMINISTIC_ALGORITHMS
        is_customized = is_overridden(self, AnyRouting, "route") or is_overridden(self, AnyRouting, "inject")
        return self._uses_rng or not is_deterministic or is_customized

    def _reads_port_state(self) -> bool:
        """SST's UGAL reads only `queue_length`."""
        has_local_view = not set(self._algorithms).isdisjoint(_BACKLOG_ALGORITHMS)
        return has_local_view or self._tracks_remote

    def _allows_packed_routes(self) -> bool:
        return not (self._has_par or (self._has_dest_tag and self._uses_rng))

    def _observes_packed_routes(self) -> bool:
        return self._uses_rng or self._backlog_view is not None

    def _follow_packed_route(self, port: i64, flits: i64) -> i64:
        if self._uses_rng and port < self._link_port_count:
            port = self._draw_parallel_port(port)
        self._count_backlog(port, flits)
        return port

    def _may_reorder_path(self) -> bool:
        return self._draws_parallel_ports

    def _get_packed_route(self, request: Request, output: i64) -> i64:
        has_complete_path = not self._has_dest_tag or self._dest_tag_routers[request.network_vn] is None
        if output >= self._link_port_count or not (has_complete_path or has_resolved_route(request)):
            return packed_route.NO_PACKED_ROUTE
        packed_path = packed_route.pack_path(request.steps, request.cursor)
        if request.vc + packed_route.count_path_hops(packed_path) >= self._vc_count:  # a later router reports that
            return packed_route.NO_PACKED_ROUTE
        return packed_route.add_exit(packed_path, self._graph.port_by_address[request.address])

    def _follows_nic_paths(self, vn: i64) -> bool:
        return self._algorithms[vn] == "weighted"

    def _ignores_nic_paths(self, vn: i64) -> bool:
        return self._algorithms[vn] in _SST_UGAL_ALGORITHMS or self._algorithms[vn] in _DEST_TAG_ALGORITHMS

    def get_router_name(self) -> str:
        return self._graph.names[self.router_id]

    def _get_position(self) -> Mapping[str, object]:
        node_attributes = self._graph.node_attributes
        return node_attributes[self.router_id] if node_attributes else {}

    def check_routes(self, source: int, destinations: Sequence[int]) -> None:
        if self._has_dest_tag:
            self.get_forwarding_table().check_reachability(source, destinations)
        if "source_routing" in self.params.routing_mode:
            self._path_registry.check_reachability(source, destinations)

    def route(self, request: Request, port: i64) -> i64:
        output_port = self._select_output(request, port)
        if self._repairer is not None and self._ports[output_port].is_failed:
            output_port = self._select_repair_port(request, output_port)
        self._count_backlog(output_port, request.flits)
        return output_port

    @final
    def _count_backlog(self, port: i64, flits: i64) -> None:
        if self._backlog_view is not None:
            self._backlog_view.count_routed(port, flits)

    @final
    def enable_repair(self, repairer: PathRepairer) -> None:
        self._repairer = repairer
        self._link_layer.packets.disable_packed_routes()

    def repair_path(self, request: Request, port: i64) -> i64:
        if is_overridden(self, AnyRouting, "route"):  # the packet may not be following its steps
            return port
        output_port = self._select_repair_port(request, port)
        self._count_backlog(port, -request.flits)
        self._count_backlog(output_port, request.flits)
        return output_port

    @final
    def _select_repair_port(self, request: Request, failed_port: i64) -> i64:
        """Return the first port of a new path for a packet that was routed to `failed_port`, or that port."""
        end_vc: i64 = 0
        for vn in range(request.network_vn + 1):
            end_vc += self._channel_counts[vn]
        if self._repairer is None or not self._repairer.repair_path(request, self.router_id, end_vc - request.vc):
            return failed_port
        port = request.steps[request.cursor] & PORT_MASK
        request.cursor += 1
        request.waypoint = 0
        if self._dest_tag_routers[request.network_vn] is not None:
            request.path_start = len(request.steps) - 1  # marks a resolved route
        return port + scale_hash(
            hash_flow(0, request.src, request.address, request.injected), self._parallel_counts[port]
        )

    @final
    def _select_output(self, request: Request, port: i64) -> i64:
        if self._has_dest_tag:
            dest_tag_router = self._dest_tag_routers[request.network_vn]
            if dest_tag_router is not None:
                if port >= self._link_port_count:
                    self.routed_count += 1
                    if not self._assign_flow_path(request, port, True) and dest_tag_router.admit_packet(
                        request, self._get_source_address(port)
                    ):
                        self.nonminimal_count += 1
                return dest_tag_router.select_output(request)
        if port >= self._link_port_count:
            self._admit_packet(request, port)
        elif request.has_explicit_path or len(request.steps) == 0:
            self._resolve_path(request, -1)
        elif self._has_par and request.waypoint:
            self._reconsider_path(request)
        step = request.steps[request.cursor]
        if step == PATH_END:
            return self._graph.port_by_address[request.address]
        request.cursor += 1
        request.vc += 1
        output_port = step & PORT_MASK
        return self._draw_parallel_port(output_port) if self._uses_rng else output_port

    @final
    def _assign_flow_path(self, request: Request, port: i64, is_dest_tag: bool) -> bool:
        flow_paths = self.flow_paths
        return flow_paths is not None and flow_paths.assign_path(request, self._get_source_address(port), is_dest_tag)

    @final
    def _draw_parallel_port(self, port: i64) -> i64:
        if not self._draws_parallel_ports:  # as in SST, each hop advances the stream that UGAL reads
            self._rng.next_word()
            return port
        graph = self._graph
        if graph.has_unequal_bundles:
            random_word = mix_hash(0, self._rng.next_word())  # the first words of a stream with a small seed are small
            return graph.select_parallel_port(self.router_id, port, graph.packet_weights, random_word)
        return port + self._rng.next_below_signed(self._parallel_counts[port])

    @final
    def _admit_packet(self, request: Request, port: i64) -> None:
        """Resolve the path of a packet that arrives from the endpoint on `port`."""
        self.routed_count += 1
        if self._assign_flow_path(request, port, False):
            return
        policy = self._path_policies[request.network_vn]
        has_explicit_path = request.has_explicit_path
        destination = self._graph.router_by_address[request.address]
        needs_path = policy is None or policy.reads_path or destination == self.router_id
        if has_explicit_path or (needs_path and len(request.steps) == 0):
            self._resolve_path(request, self._get_source_address(port))
        elif policy is None:
            return
        if (
            policy is not None
            and destination != self.router_id
            and policy.choose_path(
                request,
                self._path_registry.table_by_address[self._get_source_address(port)].get_effective_table(),
                destination,
                has_explicit_path,
            )
        ):
            self.nonminimal_count += 1
        elif self._has_par and self._algorithms[request.network_vn] == "PAR":
            request.waypoint = self.router_id + 1
        if has_explicit_path:
            self._check_length(request)

    @final
    def _reconsider_path(self, request: Request) -> None:
        """PAR: decide again at the second router of a minimal path. `request.waypoint` is 1 plus the first router."""
        policy, source = self._path_policies[request.network_vn], request.waypoint - 1
        if policy is None or self._algorithms[request.network_vn] != "PAR":
            return
        request.waypoint = 0
        destination, nodes = self._graph.router_by_address[request.address], self._graph.node_attributes
        if destination == self.router_id or (
            nodes and nodes[source].get("group") != nodes[self.router_id].get("group")
        ):
            return
        table = self._par_table
        if table is None:
            table = self._par_table = self.get_path_tables()[0]
        if policy.choose_path(request, table, destination, False):
            self.nonminimal_count += 1

    @final
    def _get_source_address(self, port: i64) -> i64:
        return self._addresses[port - self._link_port_count]

    @final
    def _resolve_path(self, request: Request, source: i64) -> None:
        """Validate a path from `set_path`, or assign the default path from this router if the packet has none."""
        graph, table = self._graph, self._path_registry.default_table
        destination = graph.router_by_address[request.address]
        if destination == self.router_id:
            request.assign_path(vec[i64]([PATH_END]), 0)
        elif request.has_explicit_path:
            request.assign_path(
                append_checked_path(vec[i64](), graph, self.router_id, destination, request.get_path()), 0
            )
        elif path_count := table.count_paths(self.router_id, destination):
            # The default table has several paths for a pair only if a controller has installed them.
            hash_value = hash_flow(0, source, request.address, request.injected) if path_count > 1 else i64(0)
            entry_index = table.choose_path(self.router_id, destination, float(hash_value) / 4294967296.0)
            table.assign_path(request, self.router_id, destination, entry_index)
        else:
            raise self._path_registry.make_unreachable_error(source, request.address)

    @final
    def _check_length(self, request: Request) -> None:
        hop_count = count_hops(request.steps, request.path_start)
        channel_count = self._channel_counts[request.network_vn]
        if hop_count >= channel_count:
            raise ConfigError(
                f"the path {request.get_path()} takes {hop_count + 1} channels, and there are {channel_count}. "
                "Raise vcs_per_vn."
            )

    def get_nic_path_table(self, address: int) -> Any:
        return self._path_registry.get_nic_table(address)

    def discount_dropped_flits(self, port: int, flits: int) -> None:
        # The dropped flits counted as backlog, which kept adaptive routing off the failed link.
        self._count_backlog(port, -flits)

    def route_untimed(self, destination: int) -> None:
        """Advance each on-path router's random stream by one draw, as SST does for an untimed message."""
        registry, table = self._path_registry, self._path_registry.default_table
        router, destination_router = self.router_id, self._graph.router_by_address[destination]
        while registry.uses_rng and router != destination_router and table.count_paths(router, destination_router):
            registry.rngs[router].next_word()
            registry.untimed_draws[router] += 1
            table.select_path(router, destination_router, 0)
            router = table.selected.steps[table.selected.start] >> PORT_BITS

    @final
    def neighbours(self) -> list[int]:
        """Return the neighbouring router id of each router-to-router port."""
        return list(self._graph.neighbours[self.router_id])

    @final
    def port_to(self, router: int) -> int:
        """Return the lowest port that is connected to the neighbour `router`."""
        step = self._graph.get_step(self.router_id, router)
        if step == PATH_END:
            raise ConfigError(f"router {self.router_id} has no link to router {router}.")
        return step & PORT_MASK

    @final
    def router_of(self, address: int) -> int:
        return self._graph.router_by_address[address]

    @final
    def exit_port(self, address: int) -> int:
        """Return the port of the endpoint at `address` on the router that it is attached to."""
        return self._graph.port_by_address[address]
