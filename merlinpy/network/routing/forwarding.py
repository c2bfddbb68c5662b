"""Compiled forwarding tables.

A column is an immutable array of every router's next hops to one target, a router or a single endpoint. A packet
references its column in `steps`, so a table update cannot put a packet in flight into a loop.

Column layout: PATH_END (so that it reads as an empty path), one entry per router, then port lists (three per cell).
Entry layout: bits 48-62 maximum remaining hops; 32-47 port count; 0-31 the port, or the offset of the port list.

A column that consists only of PATH_END is implicit: its entries are derived from the distance table when needed.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK
from merlinpy.network.routing.distances import ALL_ARCS
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import mix_hash, scale_hash
from merlinpy.network.routing.paths import NO_ROUTER
from merlinpy.network.routing.route_dag import BY_HOP_COUNT, RouteDag, build_minimal_dag, make_capacity_router
from merlinpy.network.routing.unreachable import ReachabilityCache, make_unreachable_error

_OFFSET_MASK: Final = (1 << 32) - 1
_PORTS_PER_CELL: Final = 3  # ports in each 64-bit cell of a port list
_MAX_HOPS: Final = (1 << 15) - 1  # exceeds the maximum VC count


def count_ports(column: vec[i64], router: i64) -> i64:
    """Return the entry's port count: 0 at the target's router and where the table has no entry."""
    return column[router + 1] >> 32 & PORT_MASK


def get_port(column: vec[i64], router: i64, index: i64) -> i64:
    entry = column[router + 1]
    if entry >> 32 & PORT_MASK == 1:
        return entry & _OFFSET_MASK
    offset = (entry & _OFFSET_MASK) + index
    return column[offset // _PORTS_PER_CELL] >> offset % _PORTS_PER_CELL * PORT_BITS & PORT_MASK


def get_max_hops(column: vec[i64], router: i64) -> i64:
    return column[router + 1] >> 48


def _append_checksum(cells: vec[i64]) -> vec[i64]:
    """Append a checksum, which identifies the column across processes."""
    view: Any = memoryview(cells)
    return append(cells, zlib.crc32(view) << 31 ^ zlib.adler32(view))


@final
class ColumnBuilder:
    """Builds one column of a forwarding table."""

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph.get_physical_graph()
        self.cells = vec[i64]([0] * (graph.size + 1))
        self.cells[0] = PATH_END
        self._next_offset: i64 = (graph.size + 1) * _PORTS_PER_CELL  # next unused offset in the port lists

    def _append_port(self, port: i64) -> None:
        bit_offset = self._next_offset % _PORTS_PER_CELL * PORT_BITS
        if bit_offset:
            self.cells[len(self.cells) - 1] |= port << bit_offset
        else:
            self.cells = append(self.cells, port)
        self._next_offset += 1

    def add_port(self, router: i64, port: i64) -> None:
        """Append `port` to the entry of `router`. Calls for one router must be consecutive."""
        port_count = count_ports(self.cells, router)
        offset = port if port_count == 0 else self.cells[router + 1] & _OFFSET_MASK
        if port_count == 1:
            self._append_port(offset)
            offset = self._next_offset - 1
        if port_count == PORT_MASK:
            raise ConfigError(f"an entry has more next hops than the limit of {PORT_MASK:,}.")
        if port_count:
            self._append_port(port)
        self.cells[router + 1] = (port_count + 1) << 32 | offset

    def add_step(self, router: i64, step: i64) -> None:
        """Add the port of `step` and the ports of all its parallel links."""
        first_port = step & PORT_MASK
        link_count = self._graph.parallel_counts[self._graph.first_link[router] + first_port]
        for port in range(first_port, first_port + link_count):
            self.add_port(router, port)

    def add_neighbour(self, router: i64, neighbour: i64) -> None:
        step = self._graph.get_step(router, neighbour)
        if step == PATH_END:
            link_name = f"from router {self._graph.format_router(router)} to {self._graph.format_router(neighbour)}"
            raise ConfigError(f"the graph has no link {link_name}.")
        self.add_step(router, step)

    def copy_entry(self, column: vec[i64], router: i64) -> None:
        for index in range(count_ports(column, router)):
            self.add_port(router, get_port(column, router, index))

    def set_hops(self, router: i64, hops: i64) -> None:
        self.cells[router + 1] |= min(hops, i64(_MAX_HOPS)) << 48

    def finish_column(self, target_id: i64) -> vec[i64]:
        """Compute hop counts by depth-first search and return the column. Every route must end at the target."""
        graph, cells = self._graph, self.cells
        target_router, target = _get_target_router(graph, target_id), _format_target(graph, target_id)
        port_cursors = vec[i64]([-1] * graph.size)  # per router: the next port index to visit, or -1 if unvisited
        hops = vec[i64]([0] * graph.size)
        is_finished = vec[bool]([False] * graph.size)
        is_finished[target_router] = True
        stack = vec[i64]([0] * graph.size)
        for root in range(graph.size):
            stack_depth = i64(1) if count_ports(cells, root) and not is_finished[root] else i64(0)
            stack[0] = root
            while stack_depth:
                router = stack[stack_depth - 1]
                port_cursors[router] = max(port_cursors[router], i64(0))
                if port_cursors[router] == count_ports(cells, router):
                    is_finished[router] = True
                    self.set_hops(router, hops[router])
                    stack_depth -= 1
                    continue
                port = get_port(cells, router, port_cursors[router])
                next_router = graph.link_targets[graph.first_link[router] + port]
                if next_router != target_router:
                    graph.check_forwarding(next_router)
                if is_finished[next_router]:
                    hops[router] = max(hops[router], hops[next_router] + 1)
                    port_cursors[router] += 1
                elif port_cursors[next_router] >= 0:
                    path = [int(router_id) for router_id in stack[:stack_depth]]
                    cycle = " -> ".join(
                        graph.format_router(router_id) for router_id in [*path[path.index(next_router) :], next_router]
                    )
                    raise ConfigError(f"packets for {target} can enter the loop {cycle}. Remove one of those hops.")
                elif count_ports(cells, next_router) == 0:
                    raise ConfigError(
                        f"router {graph.format_router(router)} sends packets for {target} to "
                        f"{graph.format_router(next_router)}, which has no next hop for them. Add one."
                    )
                else:
                    stack[stack_depth] = next_router
                    stack_depth += 1
        return _append_checksum(cells)


@final
class NextHopTable:
    """Target ids are the router ids followed by the endpoints. An endpoint without a column uses its router's.

    If `is_computed`, the table has the default routes for `granularity`, and builds each column lazily.
    """

    def __init__(self, graph: RouterGraph, is_computed: bool, granularity: i64 = BY_HOP_COUNT) -> None:
        self.graph: Final = graph
        self.granularity: Final = granularity
        self._is_computed: Final = is_computed
        self._capacity_router: Final = make_capacity_router(graph, granularity)
        self._columns: Final = vec[vec[i64]]([vec[i64]() for _ in range(graph.size + len(graph.router_by_address))])
        self._empty_column: Final = ColumnBuilder(graph).cells
        self._implicit_column: Final = vec[i64]([PATH_END])
        self._ports: Final = vec[i64]([0] * max([len(row) for row in graph.neighbours]))  # filled by `load_entry`
        self.route_buffer: Final = vec[i64]([0] * graph.size)  # shared by the routers that resolve whole routes
        self._is_modified = False
        self._check_cache: Final = ReachabilityCache()

    @property
    def is_complete(self) -> bool:
        return self._is_computed and not self._is_modified

    @property
    def is_minimal(self) -> bool:
        return self.is_complete and self._capacity_router is None

    # Per-packet lookup methods, which accept implicit columns.

    def get_router_column(self, router: i64) -> vec[i64]:
        if len(self._columns[router]) == 0:
            self._columns[router] = self._compute_column(router) if self._is_computed else self._empty_column
        return self._columns[router]

    def get_endpoint_column(self, address: i64) -> vec[i64]:
        if self._is_modified and len(self._columns[self.graph.size + address]):
            return self._columns[self.graph.size + address]
        return self.get_router_column(self.graph.router_by_address[address])

    def _compute_column(self, destination: i64) -> vec[i64]:
        is_large = self.graph.is_large
        if self._capacity_router is None:
            return self._implicit_column if is_large else self.get_column(destination)
        dag = self._capacity_router.build_dag(destination)
        return self._implicit_column if is_large and dag.equals_hop_count_routes else _build_column(self.graph, dag)

    def has_route(self, column: vec[i64], router: i64, destination: i64) -> bool:
        """Return whether `router` has a next hop in `column`, which leads to the router `destination`."""
        if len(column) > 1:
            return count_ports(column, router) != 0
        return router != destination and self.graph.are_connected(router, destination)

    def count_hops(self, column: vec[i64], router: i64, destination: i64) -> i64:
        """Return the length of the longest route from `router`, which must have one."""
        if len(column) > 1:
            return get_max_hops(column, router)
        return self.graph.get_distances().get_distance(router, destination)

    def load_entry(self, column: vec[i64], router: i64, destination: i64) -> i64:
        """Return the port count of the entry of `router`, and prepare `get_loaded_port`."""
        if len(column) > 1:
            return count_ports(column, router)
        return self._load_implicit_entry(router, destination) if self.has_route(column, router, destination) else i64(0)

    def get_loaded_port(self, column: vec[i64], router: i64, index: i64) -> i64:
        return get_port(column, router, index) if len(column) > 1 else self._ports[index]

    def _load_implicit_entry(self, router: i64, destination: i64) -> i64:
        graph = self.graph
        distances = graph.get_distances()
        arc_count = distances.find_minimal_arcs(router, destination, ALL_ARCS)
        rotation = _get_rotation(router, destination, arc_count)
        port_count: i64 = 0
        for i in range(rotation, rotation + arc_count):
            arc = distances.arcs[i if i < arc_count else i - arc_count]
            if not graph.is_simple:
                first_port = graph.steps[arc] & PORT_MASK
                link_count = graph.parallel_counts[graph.first_link[router] + first_port]
                for port in range(first_port, first_port + link_count):
                    self._ports[port_count] = port
                    port_count += 1
            else:  # arcs and links have the same indices, which saves two cache misses
                self._ports[port_count] = arc - graph.first_step[router]
                port_count += 1
        return port_count

    # Analysis and update methods, which use explicit columns.

    def get_column(self, target: i64) -> vec[i64]:
        """Return the explicit column of `target`."""
        if len(self._columns[target]) > 1:
            return self._columns[target]
        if target >= self.graph.size:
            return self.get_column(_get_target_router(self.graph, target))
        if not self._is_computed:
            return self._empty_column
        router = self._capacity_router
        dag = build_minimal_dag(self.graph, target) if router is None else router.build_dag(target)
        self._columns[target] = _build_column(self.graph, dag)
        return self._columns[target]

    def list_targets(self) -> list[int]:
        """Return the target ids of every router and of each endpoint that has its own column."""
        return [
            target for target in range(len(self._columns)) if target < self.graph.size or len(self._columns[target])
        ]

    def get_next_hops(self, router: i64, target: i64) -> list[int]:
        """Return the entry of `router` for `target` as neighbour ids."""
        graph, column = self.graph, self.get_column(target)
        hops: list[int] = []
        index: i64 = 0
        while index < count_ports(column, router):
            link = graph.first_link[router] + get_port(column, router, index)
            hops.append(graph.link_targets[link])
            index += graph.parallel_counts[link]
        return hops

    def copy(self) -> NextHopTable:
        """Return a copy that can be modified independently."""
        table_copy = NextHopTable(self.graph, self._is_computed, self.granularity)
        table_copy._is_modified = self._is_modified
        for target in range(len(self._columns)):
            table_copy._columns[target] = self._columns[target]
        return table_copy

    def keep_first_hops(self) -> NextHopTable:
        """Return a table with only the first next hop of each entry."""
        graph = self.graph
        table = NextHopTable(graph, False)
        for target in self.list_targets():
            builder, column = ColumnBuilder(graph), self.get_column(target)
            for router in range(graph.size):
                if count_ports(column, router):
                    builder.add_step(router, get_port(column, router, 0))
            table.install_column(target, builder.finish_column(target))
        return table

    def build_updated_column(self, target: i64, entries: dict[int, list[int]]) -> vec[i64]:
        """Return the validated column of `target` with `entries` (router -> next hops) applied. Do not install it."""
        builder, old_column = ColumnBuilder(self.graph), self.get_column(target)
        target_router = _get_target_router(self.graph, target)
        for router in range(self.graph.size):
            if router not in entries:
                builder.copy_entry(old_column, router)
            elif router != target_router:
                for neighbour in entries[router]:
                    builder.add_neighbour(router, neighbour)
        return builder.finish_column(target)

    def install_column(self, target: i64, column: vec[i64]) -> None:
        """Use `column` for packets injected from now on. The caller must ensure that there are enough VCs."""
        self._columns[target] = column
        self._is_modified = True

    def get_hop_counts(self, destination: i64) -> vec[i32]:
        """Return each router's maximum hop count to `destination` or its endpoints, or -1 if it has no route."""
        if self.is_minimal or (self.is_complete and len(self.get_router_column(destination)) == 1):
            return self.graph.build_tree(destination).depth
        hops = vec[i32]([-1] * self.graph.size)
        for target in [
            int(destination),
            *[int(self.graph.size) + address for address in self.graph.endpoints[destination]],
        ]:
            if target == destination or len(self._columns[target]):
                column = self.get_column(target)
                for router in range(self.graph.size):
                    if count_ports(column, router):
                        hops[router] = max(hops[router], i32(get_max_hops(column, router)))
        return hops

    def check_reachability(self, source: i64, destinations: Sequence[int]) -> None:
        """Raise `UnreachableError` unless the endpoint at `source` has a route to each of `destinations`."""
        graph = self.graph
        router = graph.router_by_address[source]
        is_complete = self.is_complete
        if is_complete and graph.is_connected():
            return
        if not self._check_cache.is_new(graph.get_reachability_key(router) if is_complete else router, destinations):
            return
        for address in destinations:
            destination_router = graph.router_by_address[address]
            if destination_router != router and not (
                graph.are_connected(router, destination_router)
                and (is_complete or self.has_route(self.get_endpoint_column(address), router, destination_router))
            ):
                raise make_unreachable_error(graph, source, address, "forwarding_table")


def _get_rotation(router: i64, destination: i64, next_hop_count: i64) -> i64:
    """Return the hashed start index among a computed entry's `next_hop_count` next hops, which balances them."""
    return scale_hash(mix_hash(mix_hash(0, destination), router), next_hop_count) if next_hop_count > 1 else i64(0)


def _build_column(graph: RouterGraph, dag: RouteDag) -> vec[i64]:
    builder = ColumnBuilder(graph)
    steps = vec[i64]([0] * graph.size)
    for router in range(graph.size):
        step_count: i64 = 0
        for arc in range(graph.first_step[router], graph.first_step[router + 1]):
            if dag.has_arc(router, arc):
                steps[step_count] = graph.steps[arc]
                step_count += 1
        if step_count:
            rotation = _get_rotation(router, i64(dag.order[0]), step_count)
            for i in range(rotation, rotation + step_count):
                builder.add_step(router, steps[i if i < step_count else i - step_count])
            builder.set_hops(router, i64(dag.hop_counts[router]))
    return _append_checksum(builder.cells)[:]  # the copy has no spare capacity


def _get_target_router(graph: RouterGraph, target: i64) -> i64:
    return target if target < graph.size else graph.router_by_address[target - graph.size]


def _format_target(graph: RouterGraph, target: i64) -> str:
    return f"router {graph.format_router(target)}" if target < graph.size else f"endpoint {target - graph.size}"


def parse_target(graph: RouterGraph, destination: Any) -> i64:
    """Return the target id of `destination`: a router id, a node name or `("endpoint", address)`."""
    if isinstance(destination, tuple) and len(destination) == 2 and destination[0] == "endpoint":
        endpoint_count = len(graph.router_by_address)
        if destination[1] not in range(endpoint_count):
            raise ConfigError(f"there is no endpoint {destination[1]!r}: addresses are below {endpoint_count:,}.")
        return graph.size + int(destination[1])
    return _parse_router(graph, destination)


def _parse_router(graph: RouterGraph, node: Any) -> i64:
    router = graph.find_router(node)
    if router < 0:
        raise ConfigError(f"it has {node!r}, {NO_ROUTER}.")
    return router


@final
class NextHopTableBuilder:
    """Builds a forwarding table from entries in any order."""

    def __init__(self, graph: RouterGraph) -> None:
        self._graph: Final = graph
        self._column_builders: Final = vec[ColumnBuilder | None]([None] * (graph.size + len(graph.router_by_address)))

    def add_entry(self, router: i64, target: i64, neighbours: vec[i64]) -> None:
        graph = self._graph
        if router == _get_target_router(graph, target):
            if any(neighbour != router for neighbour in neighbours):
                raise ConfigError(f"{_format_target(graph, target)} is local to that router and needs no next hop.")
            return
        builder = self._column_builders[target]
        if builder is None:
            builder = self._column_builders[target] = ColumnBuilder(graph)
        if count_ports(builder.cells, router):
            raise ConfigError(
                f"router {graph.format_router(router)} already has an entry for {_format_target(graph, target)}. "
                "List all its next hops in one entry."
            )
        for neighbour in neighbours:
            builder.add_neighbour(router, neighbour)

    def add_script_entry(self, router: Any, destination: Any, hops: Any) -> None:
        """Add an entry from a script. `hops` is one next hop or a list of next hops."""
        graph = self._graph
        next_hops = [hops] if isinstance(hops, str) or not isinstance(hops, Iterable) else hops
        if any(isinstance(hop, (tuple, list)) for hop in next_hops):
            raise ConfigError("it contains paths, not next hops. A path table goes in the NIC's routing_table.")
        router_id, target = _parse_router(graph, router), parse_target(graph, destination)
        self.add_entry(router_id, target, vec[i64]([_parse_router(graph, hop) for hop in next_hops]))

    def build_table(self) -> NextHopTable:
        graph = self._graph
        table = NextHopTable(graph, False)
        for target in range(len(self._column_builders)):
            builder = self._column_builders[target]
            if builder is not None:
                target_router = _get_target_router(graph, target)
                if target != target_router:
                    for router in range(graph.size):
                        if count_ports(builder.cells, router) == 0:
                            builder.copy_entry(table.get_column(target_router), router)
                table.install_column(target, builder.finish_column(target))
        return table
