"""A path table whose entries can be replaced per router pair during a run."""

from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i32, i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.routing.paths import PathRow, Paths, RowBuilder


@final
class PathReplacement:
    """New paths for one router pair, validated against the graph. An empty list makes the pair unreachable."""

    def __init__(self, table: Paths, source: i64, destination: i64, paths: Any) -> None:
        if source == destination:
            raise ConfigError(f"router {table.graph.format_router(source)} needs no path to itself.")
        builder = RowBuilder(table.graph.get_physical_graph(), source)
        builder.add_script_paths(destination, paths)
        self.source: Final = source
        self.destination: Final = destination
        self.row: Final[PathRow] = builder.build_row(destination, 1)
        self.max_hops: Final[i64] = self.row.get_max_hops(0)
        self.version: i64 = 0


@final
class LivePaths(Paths):
    """An overlay of installed replacements on the immutable table `base`.

    A packet references the steps assigned to it, so a replacement does not affect packets in flight.
    """

    def __init__(self, base: Paths) -> None:
        super().__init__(base.graph, base.selected)
        self.base: Final = base
        self.is_complete = base.is_complete
        self.is_minimal = base.is_minimal
        self._replacements: Final = vec[vec[PathReplacement | None]](
            [vec[PathReplacement | None]() for _ in base.graph.names]
        )
        self._version: i64 = 0

    def install_replacement(self, replacement: PathReplacement) -> None:
        """Use `replacement` for packets sent from now on. The caller must ensure that there are enough VCs."""
        source = replacement.source
        if len(self._replacements[source]) == 0:
            self._replacements[source] = vec[PathReplacement | None]([None] * self.graph.size)
        self._version += 1
        replacement.version = self._version
        self._replacements[source][replacement.destination] = replacement
        self.is_complete = self.is_minimal = False

    def restore_pair(self, source: i64, destination: i64) -> None:
        """Revert the pair to the paths of `base`."""
        if len(self._replacements[source]):
            self._replacements[source][destination] = None

    def get_effective_table(self) -> Paths:
        return self if self._version else self.base

    def _get_replacement(self, source: i64, destination: i64) -> PathReplacement | None:
        if self._version == 0 or len(self._replacements[source]) == 0:
            return None
        return self._replacements[source][destination]

    def count_paths(self, source: i64, destination: i64) -> i64:
        replacement = self._get_replacement(source, destination)
        return self.base.count_paths(source, destination) if replacement is None else replacement.row.count_paths(0)

    def select_path(self, source: i64, destination: i64, index: i64) -> None:
        replacement = self._get_replacement(source, destination)
        if replacement is None:
            self.base.select_path(source, destination, index)
        else:
            self.selected.steps = replacement.row.steps
            self.selected.start = replacement.row.get_start(0, index)

    def draw_path(self, source: i64, destination: i64, rng: XorShift) -> bool:
        if self._version:
            return super().draw_path(source, destination, rng)
        return self.base.draw_path(source, destination, rng)

    def get_length(self, source: i64, destination: i64, index: i64) -> i64:
        replacement = self._get_replacement(source, destination)
        if replacement is None:
            return self.base.get_length(source, destination, index)
        return replacement.row.get_length(0, index)

    def assign_path(self, request: Request, source: i64, destination: i64, index: i64) -> None:
        replacement = self._get_replacement(source, destination)
        if replacement is None:
            self.base.assign_path(request, source, destination, index)
        else:
            request.assign_path(replacement.row.steps, replacement.row.get_start(0, index))

    def choose_path(self, source: i64, destination: i64, sample: float) -> i64:
        replacement = self._get_replacement(source, destination)
        if replacement is None:
            return self.base.choose_path(source, destination, sample)
        return replacement.row.choose_path(0, sample)

    def get_weights(self, source: i64, destination: i64) -> vec[float]:
        replacement = self._get_replacement(source, destination)
        return self.base.get_weights(source, destination) if replacement is None else replacement.row.get_weights(0)

    def is_unweighted(self, source: i64, destination: i64) -> bool:
        return self._get_replacement(source, destination) is None and self.base.is_unweighted(source, destination)

    def is_computed(self, source: i64, destination: i64) -> bool:
        return self._get_replacement(source, destination) is None and self.base.is_complete

    def get_hop_counts(self, source: i64) -> vec[i32]:
        return super().get_hop_counts(source) if self._version else self.base.get_hop_counts(source)

    def get_version(self, source: i64, destination: i64) -> i64:
        replacement = self._get_replacement(source, destination)
        return i64(0) if replacement is None else replacement.version
