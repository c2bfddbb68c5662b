"""Fat-tree routing."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.intrinsics import divide, modulo
from merlinpy.engine.request import Request
from merlinpy.network.topologies.layouts.fat_tree import FAT_TREE_ALGORITHMS, FatTreeParams
from merlinpy.network.topologies.regular import RegularRouting

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_ADAPTIVE: Final = 1  # index into FAT_TREE_ALGORITHMS


@mypyc_attr(allow_interpreted_subclasses=True)
class FatTreeRouting(RegularRouting):
    """The destination address selects the uplink. Adaptive routing replaces a congested one with the least full."""

    Params: ClassVar[Any] = FatTreeParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        layout = self._layout
        level, group, _ = layout.get_location(self.router_id)
        self._algorithms: Final = self._parse_algorithms("routing_alg", self.params.routing_alg, FAT_TREE_ALGORITHMS)
        self._down_port_count: Final[i64] = layout.down_port_counts[level]
        self._up_port_count: Final[i64] = layout.up_port_counts[level]
        self._subtree_size: Final[i64] = math.prod(layout.down_port_counts[:level])  # endpoints below each down port
        self._first_subtree: Final[i64] = group * layout.down_port_counts[level]
        self._threshold: Final[float] = self.params.adaptive_threshold

    def _reads_port_state(self) -> bool:
        return self._tracks_remote

    def _keeps_packet_state(self) -> bool:
        return False

    def _is_deterministic(self) -> bool:
        return self._up_port_count == 0 or "adaptive" not in self.params.routing_alg

    def _select_output(self, request: Request, port: i64) -> i64:
        subtree = divide(request.address, self._subtree_size)
        if 0 <= subtree - self._first_subtree < self._down_port_count:
            return subtree - self._first_subtree
        best_port = self._down_port_count + modulo(subtree, self._up_port_count)
        if self._algorithms[request.network_vn] == _ADAPTIVE:
            max_free_flits = self.free_space(best_port, request.vc)
            if float(max_free_flits + 1) <= float(self._get_capacity(best_port)) * self._threshold:
                for up_port in range(self._down_port_count, self._down_port_count + self._up_port_count):
                    free_flits = self.free_space(up_port, request.vc)
                    if free_flits > max_free_flits:
                        max_free_flits = free_flits
                        best_port = up_port
        return best_port
