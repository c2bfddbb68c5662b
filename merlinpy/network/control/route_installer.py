"""Validates route updates, and installs them atomically in the routing tables."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.graph import ComponentTemplate
from merlinpy.network.control.links import get_endpoint_address, get_router_id
from merlinpy.network.control.port_counters import create_owner_table
from merlinpy.network.router.arbiters import AgeArbiter, InfiniteLruArbiter, LruArbiter, RandomArbiter
from merlinpy.network.router.router import Router
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.any_routing import AnyRouting
from merlinpy.network.routing.flow_paths import FlowPathTable
from merlinpy.network.routing.forwarding import NextHopTable, get_max_hops, parse_target
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.live_paths import LivePaths, PathReplacement
from merlinpy.network.routing.paths import MAX_WEIGHT, PathRow, RowBuilder
from merlinpy.network.topologies.regular import RegularRouting

_MIN_HOP_LIMIT = 15  # lower bound on the default hop limit of installed paths
_MAX_DEFAULT_CHANNELS = 1024  # limit on the default channel count, summed over virtual networks


class UpdateError(ConfigError):
    """An update was rejected, and no part of it was installed."""


class Update:
    """The validated arguments of one `Controller.install` call."""

    def __init__(self, owner: int, due_time: int, component_labels: list[int]) -> None:
        self.owner = owner
        self.due_time = due_time
        self.component_labels = component_labels  # connected component of each router, in the controller's view
        self.paths: dict[tuple[int, int], PathReplacement | None] = {}
        self.serialized_paths: dict[tuple[int, int], Any] = {}  # `paths` as plain lists, for other processes
        self.flow_paths: dict[tuple[int, int], PathRow | None] = {}  # by endpoint pair
        self.serialized_flow_paths: dict[tuple[int, int], Any] = {}
        # Next-hop router ids, indexed by target and then by router.
        self.next_hops: dict[int, dict[int, list[int]]] = {}


def _compute_hop_limit(max_shortest_hops: int, router_count: int) -> int:
    """Return the hop limit for installed paths. In a ring, one failure doubles the longest shortest path.

    A repaired packet can take a loop-free path after most of a shortest one.
    """
    return min(max(_MIN_HOP_LIMIT, 3 * max_shortest_hops), router_count - 2 + max_shortest_hops)


def ignores_unused_channels(routers: list[Any]) -> bool:
    """Return whether `routers` give the same results with more virtual channels. Round robin and plug-ins may not."""
    return all(
        not isinstance(router.routing, ComponentTemplate)
        and (
            not isinstance(router, Router)
            or (
                type(router.arbiter) in (LruArbiter, InfiniteLruArbiter, AgeArbiter, RandomArbiter)
                and router.params.output_arb is None
                and router.params.arb is None
            )
        )
        for router in routers
    )


def reserve_channels(routings: list[Routing], graph: RouterGraph) -> None:
    """Raise unset channel counts to cover a controller's paths. Call this before the routers are wired."""
    first_routing = routings[0]
    max_channel_count = _MAX_DEFAULT_CHANNELS // first_routing.num_vns
    if isinstance(first_routing, AnyRouting):
        channel_counts = []
        for _, segment_count, max_hop_count in first_routing.get_schemes():
            required_count = segment_count * _compute_hop_limit(max_hop_count // segment_count, graph.size)
            channel_counts.append(max(max_hop_count, min(required_count, max_channel_count), 7) + 1)
        for routing in routings:
            routing.params.vcs_per_vn = routing.params.vcs_per_vn or tuple(channel_counts)
    elif isinstance(first_routing, RegularRouting):
        path_registry = first_routing.get_path_registry()
        max_hop_count = (
            path_registry.get_max_hops(False) if path_registry else graph.get_distances().get_eccentricity().diameter
        )
        for routing in routings:
            required_count = max(
                max_hop_count, min(_compute_hop_limit(max_hop_count, graph.size), max_channel_count), 8
            )
            routing.params.source_route_vcs = routing.params.source_route_vcs or required_count


class RouteInstaller:
    """Installs updates in every table that is in use on one network."""

    def __init__(self, routings: list[Routing], graph: RouterGraph) -> None:
        """`routings` are those of this process's routers."""
        routing = routings[0]
        self.graph = graph
        self.tables: list[LivePaths] = []  # empty if no packet is source-routed
        self.has_next_hops = False
        self.is_nonminimal = False  # true if any router can be a packet's intermediate router
        self.owners = create_owner_table(graph.size)  # by router pair: the id of the controller that set it, or 0
        self.path_change_count = 0
        self.on_applied: Callable[..., object] | None = None  # called with the arguments of `replicate_update`
        self._pending_updates: list[Update] = []
        self._routing = routing
        self._routings = routings
        self._flow_paths: FlowPathTable | None = None  # created by the first update that has flow paths
        self.max_flow_hops = 0
        self._max_path_hops = self._max_dest_tag_hops = graph.size * graph.size
        self._channels_name = "vcs_per_vn"
        if isinstance(routing, AnyRouting):
            self.max_flow_hops = min(routing.get_vc_counts()) - 1
            for scheme, channel_count in zip(routing.get_schemes(), routing.get_vc_counts(), strict=True):
                self.is_nonminimal |= scheme.segment_count > 1
                hop_limit = (channel_count - 1) // scheme.segment_count
                if scheme.is_dest_tag:
                    self.has_next_hops, self._max_dest_tag_hops = True, min(self._max_dest_tag_hops, hop_limit)
                else:
                    self.tables, self._max_path_hops = routing.get_path_tables(), min(self._max_path_hops, hop_limit)
        elif isinstance(routing, RegularRouting):
            self.max_flow_hops = routing.get_path_vc_count()
            if (path_registry := routing.get_path_registry()) is not None:
                self.tables, self._max_path_hops = path_registry.list_active_tables(), self.max_flow_hops
            self._channels_name = "source_route_vcs"

    @property
    def max_hops(self) -> int:
        return min(self._max_path_hops, self._max_dest_tag_hops) if self.tables or self.has_next_hops else 0

    def get_path_tables(self) -> list[LivePaths]:
        if not self.tables:
            hint = "Install next hops instead" if self.has_next_hops else "Give the endpoints a SourceRoutingNIC"
            raise ConfigError(f"no packet on this network takes its path from a table. {hint}.")
        return self.tables

    def get_forwarding_table(self) -> NextHopTable:
        if not (self.has_next_hops and isinstance(self._routing, AnyRouting)):
            raise ConfigError('next hops need a topoAny with routing_mode = "dest_tag_routing".')
        return self._routing.get_forwarding_table()

    def get_paths(self, source: int, destination: int) -> list[tuple[float, list[int]]]:
        return next(filter(None, (table.list_paths(source, destination) for table in self.get_path_tables())), [])

    def get_flow_paths(self, source: int, destination: int) -> list[tuple[float, list[int]]]:
        return self._flow_paths.list_paths(source, destination) if self._flow_paths else []

    def format_channel_error(self, subject: str, hops: int, max_hops: int) -> str:
        explanation = ", as nonminimal routes take twice as many" if self.is_nonminimal else ""
        return (
            f"{subject} takes {hops} hops, and there are channels for {max_hops}{explanation}. "
            f"Raise {self._channels_name}."
        )

    def prepare_update(
        self, owner: int, due_time: int, component_labels: list[int], paths: Any, next_hops: Any, flow_paths: Any
    ) -> Update:
        """Validate an update against the tables as they will be at `due_time`, and record it as pending."""
        update = Update(owner, due_time, component_labels)
        try:
            for (source_node, destination_node), values in _get_entries(
                paths, "paths", "(source, destination) to [(weight, hops), ...]"
            ):
                pair = get_router_id(self.graph, source_node), get_router_id(self.graph, destination_node)
                if self.on_applied:
                    values = update.serialized_paths[pair] = _to_plain_lists(values)
                update.paths[pair] = self._create_replacement(*pair, values)
            for (src, dst), values in _get_entries(
                flow_paths, "flow_paths", "(source endpoint, destination endpoint) to [(weight, hops), ...]"
            ):
                pair = get_endpoint_address(self.graph, src), get_endpoint_address(self.graph, dst)
                values = update.serialized_flow_paths[pair] = _to_plain_lists(values)
                with prefix_errors(f"flow_paths[{pair[0]}, {pair[1]}]"):
                    update.flow_paths[pair] = self._create_flow_row(*pair, values)
            next_hop_entries = _get_entries(next_hops, "next_hops", "(router, destination) to [router, ...]")
            for (router, destination), hops in next_hop_entries:
                entries = update.next_hops.setdefault(parse_target(self.graph, destination), {})
                values = [hops] if isinstance(hops, str) or not isinstance(hops, Iterable) else hops
                entries[get_router_id(self.graph, router)] = [get_router_id(self.graph, hop) for hop in values]
            due_updates = [
                pending_update for pending_update in self._pending_updates if pending_update.due_time <= due_time
            ]
            due_updates.sort(key=lambda pending_update: pending_update.due_time)
            for target in update.next_hops:
                merged_entries: dict[int, list[int]] = {}
                for pending_update in (*due_updates, update):
                    merged_entries |= pending_update.next_hops.get(target, {})
                self._build_column(target, merged_entries)
        except ConfigError as error:
            raise _create_update_error(error) from None
        self._pending_updates.append(update)
        return update

    def _create_replacement(self, source: int, destination: int, weighted_paths: Any) -> PathReplacement | None:
        table = self.get_path_tables()[0]
        if weighted_paths is None:
            return None
        replacement = PathReplacement(table, source, destination, weighted_paths)
        hop_count, max_hops = replacement.max_hops, self._max_path_hops
        if hop_count > max_hops or not any(replacement.row.weights):
            pair_label = f"from router {self.graph.format_router(source)} to {self.graph.format_router(destination)}"
            if hop_count > max_hops:
                raise ConfigError(self.format_channel_error(f"a path {pair_label}", hop_count, max_hops))
            raise ConfigError(
                f"no path {pair_label} has a weight above 0. Give one, or None for the table's own paths."
            )
        return replacement

    def _create_flow_row(self, source: int, destination: int, weighted_paths: Any) -> PathRow | None:
        if not isinstance(self._routing, AnyRouting | RegularRouting):
            raise ConfigError("flow paths need a built-in topology, or a subclass of one.")
        if weighted_paths is None:
            return None
        if not isinstance(weighted_paths, list) or not all(
            type(path) is tuple and len(path) == 2 and type(path[0]) is float and 0 <= path[0] < MAX_WEIGHT
            for path in weighted_paths
        ):
            raise ConfigError("give a list of (weight, [router, ...]) with weights of 0 or more, or None.")
        if not any(weight for weight, _ in weighted_paths):
            raise ConfigError("no path has a weight above 0. Give one, or None for the routing's own paths.")
        source_router, destination_router = (self.graph.router_by_address[address] for address in (source, destination))
        if source_router == destination_router:
            if any(hops for _, hops in weighted_paths):
                raise ConfigError(
                    f"both endpoints are on router {self.graph.format_router(source_router)}: use no hops."
                )
            return None
        builder = RowBuilder(self.graph, source_router)
        builder.add_script_paths(destination_router, weighted_paths)
        row = builder.build_row(destination_router, 1)
        if (hop_count := row.get_max_hops(0)) > self.max_flow_hops:
            raise ConfigError(
                f"a path takes {hop_count} hops, and there are channels for {self.max_flow_hops}. "
                f"Raise {self._channels_name}."
            )
        return row

    def _install_flow_paths(self, rows: dict[tuple[int, int], PathRow | None]) -> None:
        if self._flow_paths is None:
            self._flow_paths = FlowPathTable(self.graph)
            for routing in self._routings:
                if isinstance(routing, AnyRouting | RegularRouting):
                    routing.flow_paths = self._flow_paths
        for (source, destination), row in rows.items():
            self._flow_paths.set_paths(source, destination, row)

    def _build_column(self, target: int, entries: dict[int, list[int]]) -> Any:
        table, format_router = self.get_forwarding_table(), self.graph.format_router
        column = table.build_updated_column(target, entries)
        for router in range(self.graph.size):
            hop_count = get_max_hops(column, router)
            if hop_count > self._max_dest_tag_hops:
                subject = f"a path from router {format_router(router)}"
                raise ConfigError(self.format_channel_error(subject, hop_count, self._max_dest_tag_hops))
            if (
                hop_count == 0
                and router in entries
                and self.graph.endpoints[router]
                and table.get_next_hops(router, target)
            ):
                raise ConfigError(f"router {format_router(router)} has endpoints, so its entry cannot be left empty.")
        return column

    def apply_update(self, update: Update) -> int:
        """Install `update` and return its entry count. On a conflict, install nothing and raise UpdateError."""
        self._pending_updates.remove(update)
        try:
            columns = {target: self._build_column(target, entries) for target, entries in update.next_hops.items()}
        except ConfigError as error:
            raise _create_update_error(f"after another controller's update, {error}") from None
        for target, column in columns.items():
            self.get_forwarding_table().install_column(target, column)
        for (source, destination), replacement in update.paths.items():
            self.owners[source * self.graph.size + destination] = 0 if replacement is None else update.owner
            for table in self.tables:
                if replacement is None:
                    table.restore_pair(source, destination)
                else:
                    table.install_replacement(replacement)
        if update.flow_paths:
            self._install_flow_paths(update.flow_paths)
        change_count = len(update.paths) + len(update.flow_paths) + sum(map(len, update.next_hops.values()))
        if self.is_nonminimal and isinstance(self._routing, AnyRouting):
            self._routing.get_components().install_labels(update.component_labels)
        self.path_change_count += change_count
        if self.on_applied:
            self.on_applied(
                update.owner,
                update.component_labels,
                update.serialized_paths,
                update.next_hops,
                update.serialized_flow_paths,
            )
        return change_count

    def replicate_update(
        self,
        owner: int,
        component_labels: list[int],
        values: dict[tuple[int, int], Any],
        next_hops: Any,
        flow_paths: dict[tuple[int, int], Any],
    ) -> None:
        """Apply an update that the root process has validated and applied."""
        update = Update(owner, 0, component_labels)
        update.paths = {pair: self._create_replacement(*pair, paths) for pair, paths in values.items()}
        update.next_hops = next_hops
        update.flow_paths = {pair: self._create_flow_row(*pair, paths) for pair, paths in flow_paths.items()}
        self._pending_updates.append(update)
        self.apply_update(update)


def _to_plain_lists(weighted_paths: Any) -> Any:
    with suppress(TypeError, ValueError, OverflowError):  # None, or a malformed value that `PathReplacement` reports
        return [(float(weight), list(hops)) for weight, hops in weighted_paths]
    return weighted_paths


def _get_entries(mapping: Any, name: str, expected_format: str) -> Iterable[tuple[Any, Any]]:
    if mapping is None:
        return ()
    if not isinstance(mapping, Mapping) or not all(type(key) is tuple and len(key) == 2 for key in mapping):
        raise ConfigError(f"{name} must be a dict from {expected_format}.")
    return mapping.items()


def _create_update_error(reason: object) -> UpdateError:
    return UpdateError(f"the update was refused, and none of it installed: {reason}".replace("routing_table", "paths"))
