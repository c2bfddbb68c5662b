"""The script view of tables: `table[source][destination]` is `[(weight, hops), ...]` or a list of next hops."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.network.routing.forwarding import NextHopTable, NextHopTableBuilder
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.paths import NO_ROUTER, Paths, StoredPaths
from merlinpy.network.routing.route_dag import PER_FLOW
from merlinpy.network.routing.shortest import AllShortestPaths

type PathsByDestination = dict[int, list[tuple[float, list[int]]]]


class RoutingTable(MutableMapping[int, PathsByDestination]):
    """A computed path table. Each row is materialized as a mutable dict on first access."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._rows: dict[int, PathsByDestination] = {}

    def _compute_row(self, source: int) -> PathsByDestination:
        entries = ((router, self._paths.list_paths(source, router)) for router in self)
        return defaultdict(list, {router: paths for router, paths in entries if paths})

    def __getitem__(self, source: int) -> PathsByDestination:
        router = self._paths.graph.find_router(source)
        if router < 0:
            raise KeyError(source)
        if router not in self._rows:
            self._rows[router] = self._compute_row(router)
        return self._rows[router]

    def __setitem__(self, source: int, row: PathsByDestination) -> None:
        self._rows[_parse_source(source, self._paths.graph)] = row

    def __delitem__(self, source: int) -> None:
        self[source] = defaultdict(list)

    def __contains__(self, source: object) -> bool:
        return self._paths.graph.find_router(source) >= 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._paths.graph.names)

    def __repr__(self) -> str:
        return f"<RoutingTable of {len(self)} routers>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are plain dicts."""
        return dict, ({source: self._rows.get(source) or self._compute_row(source) for source in self},)

    def copy(self) -> dict[int, PathsByDestination]:
        return dict(self)

    def create_unmodified(self) -> RoutingTable:
        """Return an independent table with the computed paths."""
        return RoutingTable(self._paths)

    def _compile_paths(self, graph: RouterGraph) -> Paths:
        if graph is self._paths.graph:
            modified_rows = {source: row for source, row in self._rows.items() if row != self._compute_row(source)}
            if not modified_rows:
                return self._paths
            if self._paths.is_minimal and not isinstance(self._paths, AllShortestPaths):
                return _compile_rows(graph, modified_rows.get, modified_rows)
        return _compile_mapping(self, graph)


def compile_table(table: Any, graph: RouterGraph) -> Paths:
    """Compile a script's path table or a file path, validating it against `graph`."""
    if isinstance(table, str | os.PathLike):
        from merlinpy.network.routing.table_files import read_paths

        return read_paths(table, graph)
    if isinstance(table, ForwardingTable):
        raise ConfigError("routing_table needs paths. Next hops go in topo.forwarding_table, with dest_tag_routing.")
    if isinstance(table, RoutingTable):
        return table._compile_paths(graph)
    if isinstance(table, list | tuple):
        table = dict(enumerate(table))
    if not isinstance(table, Mapping):
        raise ConfigError(
            "routing_table must be a file, or map source router to destination router to a list of (weight, hops), "
            f"as topo.calculate_routing_table() does. It is a {type(table).__name__}."
        )
    return _compile_mapping(table, graph)


def _compile_mapping(table: Mapping[int, Any], graph: RouterGraph) -> Paths:
    keys = {_parse_source(key, graph): key for key in table}
    if len(keys) < len(table):
        raise ConfigError("routing_table has a source twice, by its id and by its name.")
    return _compile_rows(graph, lambda source: table[keys[source]] if source in keys else {})


def _compile_rows(graph: RouterGraph, rows: Any, sources: Iterable[int] | None = None) -> Paths:
    paths = StoredPaths(graph, rows)
    for source in range(len(graph.names)) if sources is None else sources:
        paths.get_row(source)
    return paths


def _parse_source(key: object, graph: RouterGraph) -> int:
    if (source := graph.find_router(key)) < 0:
        raise ConfigError(f"routing_table has the source {key!r}, {NO_ROUTER}.")
    return source


class ForwardingTable(Mapping[int, dict[Any, list[int]]]):
    """A computed or loaded forwarding table. Each row is materialized as a mutable dict on first access."""

    def __init__(self, table: NextHopTable) -> None:
        self._table = table
        self._rows: dict[int, dict[Any, list[int]]] = {}

    def __getitem__(self, node: int) -> dict[Any, list[int]]:
        table, router_count = self._table, len(self)
        if (router := table.graph.find_router(node)) < 0:
            raise KeyError(node)
        if router not in self._rows:
            entries = {target: table.get_next_hops(router, target) for target in table.list_targets()}
            self._rows[router] = {
                target if target < router_count else ("endpoint", target - router_count): hops
                for target, hops in entries.items()
                if hops
            }
        return self._rows[router]

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._table.graph.names)

    def __repr__(self) -> str:
        return f"<ForwardingTable of {len(self)} routers>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are plain dicts."""
        return dict, (dict(self),)


def compile_forwarding(table: Any, graph: RouterGraph, granularity: int = PER_FLOW) -> NextHopTable:
    """Compile a script's `table[router][destination] -> [next hop, ...]`, a file, or None for the default routes."""
    if table is None:
        return NextHopTable(graph, True, granularity)
    if isinstance(table, ForwardingTable) and table._table.graph is graph and not table._rows:
        return table._table.copy()
    if isinstance(table, str | os.PathLike):
        from merlinpy.network.routing.table_files import read_forwarding

        return read_forwarding(table, graph)
    if isinstance(table, list | tuple):
        table = dict(enumerate(table))
    if not isinstance(table, Mapping) or not all(isinstance(row, Mapping) for row in table.values()):
        raise ConfigError("forwarding_table must be a file, or map router to destination to a list of next hops.")
    builder = NextHopTableBuilder(graph)
    for router, row in table.items():
        for destination, hops in row.items():
            try:
                builder.add_script_entry(router, destination, hops)
            except ConfigError as error:
                raise ConfigError(f"forwarding_table[{router!r}][{destination!r}]: {error}") from None
    try:
        return builder.build_table()
    except ConfigError as error:
        raise ConfigError(f"forwarding_table: {error}") from None


def is_forwarding_table(table: Any) -> bool:
    """Return whether `table`, a table or a file path, is a forwarding table rather than a path table."""
    if isinstance(table, str | os.PathLike):
        from merlinpy.network.routing.table_file import FORWARDING
        from merlinpy.network.routing.table_files import detect_table_kind

        return detect_table_kind(table) == FORWARDING
    if isinstance(table, RoutingTable | ForwardingTable) or not isinstance(table, Mapping | list | tuple):
        return isinstance(table, ForwardingTable)
    rows = table.values() if isinstance(table, Mapping) else table
    for entry in (entry for row in rows if isinstance(row, Mapping) for entry in row.values()):
        if not isinstance(entry, list | tuple) or entry:
            return not (isinstance(entry, list | tuple) and isinstance(entry[0], list | tuple))
    return False
