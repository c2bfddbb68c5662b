"""The base class for routing on regular topologies."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.intrinsics import divide
from merlinpy.engine.request import Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.nics.source_routing import SourceRouting
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.flow_paths import FlowPathTable
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.routing.params import expand_per_vn
from merlinpy.network.routing.path_registry import PathRegistry
from merlinpy.network.routing.path_repair import PathRepairer
from merlinpy.network.topologies.failure_bypass import FailureBypass
from merlinpy.network.topologies.layouts.single import SingleParams
from merlinpy.network.topologies.source_route_forwarder import SourceRouteForwarder

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext, RunContext

_DEFAULT_PATH_VC_COUNT: Final = 8


@mypyc_attr(allow_interpreted_subclasses=True)
class RegularRouting(Routing):
    """Routes by the topology's algorithm, unless the packet carries a source route.

    Each virtual network has the VCs of its algorithm, followed by one VC per source-route hop. The two kinds of
    packets therefore share no buffers, and neither can form a cyclic buffer dependency. If links are down from the
    start, a packet that the algorithm cannot route around them gets a source route, and never returns to its VCs.
    """

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        layout = self._layout = self.params.get_layout()
        if self.router_id >= layout.router_count:
            max_id = layout.router_count - 1
            raise ConfigError(f"the router's id is {self.router_id}. This shape has ids 0 to {max_id}.")
        radix = layout.get_radix(self.router_id)
        if len(self._ports) < radix:
            raise ConfigError(f"the router's num_ports is {len(self._ports)}, and this shape needs {radix}.")
        self._hosts_per_router: Final[i64] = layout.hosts_per_router
        self._first_host_port: Final[i64] = layout.first_host_port
        self._address_offset: Final[i64] = self.router_id * self._hosts_per_router - self._first_host_port
        self._first_vcs = vec[i64]()  # by virtual network, followed by the total VC count
        self.flow_paths: FlowPathTable | None = None  # set once a controller has installed some
        self._path_vc_count: i64 = 0
        self._rng: Final = XorShift(self.router_id + 1)
        self._path_registry: PathRegistry | None = None
        self._forwarder: SourceRouteForwarder | None = None
        self._bypass: FailureBypass | None = None  # set if links are down from the start
        self._is_order_preserving = False
        self._repairer: PathRepairer | None = None

    # Hooks that each topology implements.

    def _count_algorithm_vcs(self, vn: int) -> int:
        return 1

    def _admit_packet(self, request: Request, source: i64) -> None:
        """Initialize the routing state of a packet without a path, injected by the endpoint at address `source`."""

    def _select_output(self, request: Request, port: i64) -> i64:
        raise NotImplementedError

    def _is_deterministic(self) -> bool:
        """Return whether the algorithm uses neither random draws nor queue lengths."""
        return True

    def _keeps_packet_state(self) -> bool:
        """Return whether the algorithm uses more of a packet than its address, VN and VC."""
        return True

    def _is_minimal(self, vn: i64) -> bool:
        """Return whether the algorithm of `vn` takes only paths with the fewest hops."""
        return True

    # Methods called by the router.

    def _negotiate_links(self) -> None:
        configured_count = self.params.source_route_vcs
        self._bypass = self._create_bypass()
        self._is_order_preserving = self._bypass is not None and self._is_deterministic()
        self._path_registry = self.get_path_registry()
        max_hops = default_count = 0 if self._bypass is None else self._bypass.get_max_hops()
        if self._path_registry is not None:
            max_hops = max(max_hops, self._path_registry.get_max_hops(False))
            default_count = max(_DEFAULT_PATH_VC_COUNT, max_hops)
        self._path_vc_count = configured_count or default_count
        if self._path_vc_count < max_hops:
            raise ConfigError(
                f"source_route_vcs is {configured_count}, but a path can be {max_hops} hops long, and each hop "
                "takes a channel. Raise source_route_vcs, or leave it unset."
            )
        if self._path_vc_count:
            self._forwarder = SourceRouteForwarder(self._layout, self.router_id)
        vc_counts = self.get_vc_counts()
        self._first_vcs = vec[i64]([sum(vc_counts[:vn]) for vn in range(len(vc_counts) + 1)])

    @final
    def _create_bypass(self) -> FailureBypass | None:
        run_context = self._context.run_context
        down_links = run_context.graph.down_links  # tested first, because the layout builds its graph on demand
        has_failures = bool(down_links) and self._layout.graph in down_links
        return FailureBypass(run_context, self._layout, self.router_id) if has_failures else None

    def _validate_configuration(self) -> None:
        if not self._is_deterministic():
            for port, peer, _ in self._layout.iterate_working_links(self.router_id):
                if self._ports[port].peer is None:
                    raise ConfigError(f"port{port} has no link. In this shape it leads to router {peer}.")

    def get_vc_counts(self) -> list[int]:
        return [self._count_algorithm_vcs(vn) + int(self._path_vc_count) for vn in range(int(self.num_vns))]

    def get_endpoint_address(self, port: int) -> int:
        address = port + int(self._address_offset)
        return address if address in self._layout.get_addresses(self.router_id) else -1

    def depends_on_order(self) -> bool:
        return (
            not self._is_deterministic()
            or (self._forwarder is not None and self._forwarder.uses_rng)
            or is_overridden(self, RegularRouting, "route")
            or is_overridden(self, RegularRouting, "inject")
        )

    def _is_stateless(self) -> bool:
        return self._bypass is None and not self._keeps_packet_state()

    def get_router_name(self) -> str:
        return self.name.rpartition(":")[0]

    def _get_position(self) -> Mapping[str, object]:
        position: Mapping[str, object] = self._layout.get_position(self.router_id)
        return position

    def check_routes(self, source: int, destinations: Sequence[int]) -> None:
        if self._path_registry is not None:
            self._path_registry.check_reachability(source, destinations)

    def get_nic_path_table(self, address: int) -> Any:
        return None if self._path_registry is None else self._path_registry.get_nic_table(address)

    def inject(self, request: Request, port: i64) -> None:
        self.routed_count += 1
        if self.flow_paths is not None:
            self.flow_paths.assign_path(request, port + self._address_offset, False)
        if len(request.steps) == 0:
            self._admit_packet(request, port + self._address_offset)

    def route(self, request: Request, port: i64) -> i64:
        if len(request.steps):
            return self._forward_on_path(request)
        return (
            self._select_output(request, port) if self._bypass is None else self._route_around_failures(request, port)
        )

    @final
    def _route_around_failures(self, request: Request, port: i64) -> i64:
        assert self._bypass is not None
        input_vc = request.vc
        output_port = self._select_output(request, port)
        if self._bypass.is_usable(output_port, request.address, self._is_minimal(request.network_vn)):
            return output_port
        request.vc = input_vc
        self._assign_bypass(request)
        return self._forward_on_path(request)

    @final
    def _assign_bypass(self, request: Request) -> None:
        """Give `request` a shortest surviving path: one per flow if the algorithm is deterministic."""
        assert self._bypass is not None
        entropy = request.entropy if self._is_order_preserving else request.injected
        self._bypass.assign_path(request, hash_flow(self.router_id, request.src, request.address, entropy))

    @final
    def _forward_on_path(self, request: Request) -> i64:
        if self._forwarder is None:
            raise self._make_path_length_error(request)
        port = self._forwarder.get_next_port(request)
        if port < 0:
            return self.exit_port(request.address)
        end_vc = self._first_vcs[request.network_vn + 1]
        request.vc = max(request.vc + 1, end_vc - self._path_vc_count)
        if request.vc >= end_vc:
            raise self._make_path_length_error(request)
        if self._repairer is not None and self._ports[port].is_failed:
            return self.repair_path(request, port)
        return port

    def repair_path(self, request: Request, port: i64) -> i64:
        repairer, forwarder = self._repairer, self._forwarder
        if repairer is None or forwarder is None or len(request.steps) == 0:
            return port
        max_hops = self._first_vcs[request.network_vn + 1] - request.vc
        return forwarder.get_next_port(request) if repairer.repair_path(request, self.router_id, max_hops) else port

    @final
    def _make_path_length_error(self, request: Request) -> ConfigError:
        path = request.get_path()
        return ConfigError(
            f"the path {path} takes a channel for each hop, and there are {self._path_vc_count} for paths. "
            f"Set the topology's source_route_vcs to at least {max(len(path), int(self._path_vc_count) + 1)}."
        )

    # Methods called by the control plane.

    @final
    def enable_repair(self, repairer: PathRepairer) -> None:
        self._repairer = repairer

    @final
    def get_path_registry(self) -> PathRegistry | None:
        """Return the registry of the source-routing NICs' tables, or None. All components must already exist."""
        run_context = self._context.run_context
        registry: PathRegistry | None = run_context.get_shared(
            (PathRegistry, self._layout), lambda: _find_path_registry(run_context, self._layout)
        )
        return registry

    @final
    def get_path_vc_count(self) -> int:
        """Return the number of VCs that each virtual network reserves for source routes."""
        return self._path_vc_count

    # Helpers for subclasses.

    @final
    def router_of(self, address: i64) -> i64:
        return divide(address, self._hosts_per_router)

    @final
    def exit_port(self, address: i64) -> i64:
        """Return the port of the endpoint at `address`, which must be attached to this router."""
        return address - self._address_offset

    @final
    def location_of(self, router: int) -> tuple[int, ...]:
        """Return grid coordinates, (group, index) in a dragonfly, or (level, group, index) in a fat tree."""
        return tuple(self._layout.get_location(router))

    @final
    def ports_by_neighbour(self) -> dict[int, list[int]]:
        """Return the ports of the working links to each neighbouring router."""
        return dict(self._layout.group_ports_by_neighbour(self.router_id))

    @final
    def _parse_algorithms(self, name: str, names: tuple[str, ...], choices: tuple[str, ...]) -> vec[i64]:
        """Return each virtual network's algorithm, from the parameter `name`, as an index into `choices`."""
        return vec[i64]([choices.index(algorithm) for algorithm in expand_per_vn(name, names, self.num_vns)])

    @final
    def _draw_excluding(self, value_count: i64, excluded_value: i64) -> i64:
        """Sample an integer in [0, `value_count`) other than `excluded`, unless `value_count` is 1."""
        sample = self._rng.next_below(value_count)
        while sample == excluded_value and value_count > 1:
            sample = self._rng.next_below(value_count)
        return sample


def _find_path_registry(run_context: RunContext, layout: Any) -> PathRegistry | None:
    for component in run_context.prototypes:
        if (
            isinstance(component, SourceRouting)
            and component.params.topology._get_routing_tables().graph is layout.graph
        ):
            return PathRegistry.get_instance(run_context, layout.graph, layout.tables.fallback_paths)
    return None


@mypyc_attr(allow_interpreted_subclasses=True)
class MinimalRouting(RegularRouting):
    """Routing for any layout: the first port on a shortest path, and the next higher VC after each hop."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._graph: Final[RouterGraph] = self._layout.graph
        bundles = self._layout.group_ports_by_neighbour(self.router_id).values()
        self._arc_ports: Final = vec[i64]([ports[0] for ports in bundles])

    def _count_algorithm_vcs(self, vn: int) -> int:
        return max(int(self._graph.get_distances().get_eccentricity().diameter), 1)

    def _select_output(self, request: Request, port: i64) -> i64:
        destination = self.router_of(request.address)
        if destination == self.router_id:
            return self.exit_port(request.address)
        if not 0 <= port - self._first_host_port < len(self._graph.endpoints[self.router_id]):
            request.vc += 1
        distances = self._graph.get_distances()
        distances.find_minimal_arcs(self.router_id, destination, 1)
        return self._arc_ports[distances.arcs[0] - self._graph.first_step[self.router_id]]


@mypyc_attr(allow_interpreted_subclasses=True)
class SingleRouting(MinimalRouting):
    """One router: an endpoint's address is its port."""

    Params: ClassVar[Any] = SingleParams

    def __init__(self, context: ComponentContext) -> None:
        context.params.num_ports = context.params.num_ports or len(context.parent_arguments["ports"])
        super().__init__(context)
