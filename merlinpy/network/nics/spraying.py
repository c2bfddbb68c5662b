"""Packet spraying that is as even as a switch's adaptive routing."""

from typing import TYPE_CHECKING, final

from mypy_extensions import i64

from merlinpy.network.routing.paths import MAX_PATH_COUNT
from merlinpy.network.routing.selectors import GOLDEN_RATIO, PathSelector

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@final
class StaggeredRoundRobin(PathSelector):
    """The hosts of a switch begin at different paths, so that their simultaneous packets take different uplinks."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._position: i64 = -1

    def select(self, destination: i64, count: i64) -> i64:
        """Sample each of `count` equal strata of the weights once per cycle, which visits equal paths in turn."""
        if self._position < 0:
            self._init_position(destination)
        self._position += 1
        stratum = self._position % count * (MAX_PATH_COUNT + 1) % count  # the prime stride separates adjacent paths
        offset = (0.5 + float(self._position // count) * GOLDEN_RATIO) % 1.0
        return self._table.choose_path(self.router_id, destination, (float(stratum) + offset) / float(count))

    def _init_position(self, destination: int) -> None:
        first_switch = self.paths(destination)[0][1][0]
        self._position = self._table.graph.neighbours[first_switch].index(self.router_id)
