"""The base class for grid routing, and dimension-order routing on the mesh and the torus."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.intrinsics import count_trailing_zeros
from merlinpy.engine.request import Request
from merlinpy.network.topologies.layouts.grid import MeshParams, TorusParams
from merlinpy.network.topologies.regular import RegularRouting

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.network.topologies.layouts.grid import GridLayout


@final
class _Axis:
    """One dimension of a grid."""

    def __init__(self, layout: GridLayout, dimension: int, shift: int) -> None:
        self.dimension: Final[i64] = dimension
        self.size: Final[i64] = layout.sizes[dimension]
        self.width: Final[i64] = layout.widths[dimension]
        self.first_port: Final[i64] = layout.first_ports[dimension]
        self.shift: Final[i64] = shift
        self.mask: Final[i64] = (1 << (layout.sizes[dimension] - 1).bit_length()) - 1


@final
class Grid:
    """A grid's layout as flat tables, which all its routers share.

    A router's coordinates are packed in one word, the lowest dimension in the lowest bits.
    """

    def __init__(self, layout: GridLayout) -> None:
        self.dimension_count: Final[i64] = len(layout.sizes)
        self.router_count: Final[i64] = layout.router_count
        self.widths: Final = vec[i64](layout.widths)
        self.first_ports: Final = vec[i64](layout.first_ports)
        bits = [(axis_size - 1).bit_length() for axis_size in layout.sizes]
        bit_offsets = [sum(bits[:dimension]) for dimension in range(len(bits))]
        axes = [_Axis(layout, dimension, shift) for dimension, shift in enumerate(bit_offsets)]
        self._axes: Final = vec[_Axis](axes)
        self._axis_of_bit: Final = vec[_Axis](
            [axes[dimension] for dimension, bit_count in enumerate(bits) for _ in range(bit_count)]
        )
        locations = [layout.get_location(router) for router in range(layout.router_count)]
        self._coordinates: Final = vec[i64](
            [
                sum([coordinate << bit_offsets[dimension] for dimension, coordinate in enumerate(row)])
                for row in locations
            ]
        )

    def get_coordinate(self, router: i64, dimension: i64) -> i64:
        """Return the coordinate of `router` in `dimension`."""
        axis = self._axes[dimension]
        return self._coordinates[router] >> axis.shift & axis.mask

    def find_first_difference(self, router: i64, peer: i64) -> i64:
        """Return the lowest dimension in which the distinct routers `router` and `peer` differ."""
        bit_index = count_trailing_zeros(self._coordinates[router] ^ self._coordinates[peer])
        return self._axis_of_bit[bit_index].dimension

    def route_dimension_order(
        self, request: Request, router: i64, destination: i64, port: i64, first_vc: i64, has_wraparound: bool
    ) -> i64:
        """Return the output port and update `request.vc`. `port` is the input port, or -1 for a host port."""
        coordinates = self._coordinates[router]
        destination_coordinates = self._coordinates[destination]
        bit_index = count_trailing_zeros(coordinates ^ destination_coordinates)
        axis = self._axis_of_bit[bit_index]
        coordinate = coordinates >> axis.shift & axis.mask
        hop_offset = (destination_coordinates >> axis.shift & axis.mask) - coordinate
        # The branches would be unpredictable, so each condition is a mask: `x >> 63` is -1 if x < 0, else 0.
        same_dimension_mask = (axis.first_port - port - 1) >> 63  # port >= first_port
        dateline_mask = (coordinate - 1) >> 63  # coordinate == 0
        injection_mask = port >> 63  # port < 0
        # The VC bit toggles at the dateline (except on injection), and otherwise resets on a turn.
        request.vc = first_vc + (
            (request.vc - first_vc) & (same_dimension_mask | dateline_mask | injection_mask)
            ^ -(dateline_mask & ~injection_mask)
        )
        if has_wraparound:
            axis_size = axis.size
            # Wrap to (-size / 2, size / 2].
            hop_offset += (axis_size & (2 * hop_offset + axis_size - 1) >> 63) - (
                axis_size & (axis_size - 2 * hop_offset) >> 63
            )
        output_port = axis.first_port + (axis.width & hop_offset >> 63)  # the second bundle if hops < 0
        return output_port + max(hop_offset, -hop_offset) % axis.width if axis.width > 1 else output_port


@mypyc_attr(allow_interpreted_subclasses=True)
class GridRouting(RegularRouting):
    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        layout = self._layout
        self._grid: Final[Grid] = context.run_context.get_shared((Grid, layout), lambda: Grid(layout))


@mypyc_attr(allow_interpreted_subclasses=True)
class DimensionOrderRouting(GridRouting):
    """Takes the shorter direction in each dimension, positive on a tie. The remaining hops select the parallel link.

    A packet changes VC at coordinate 0, the dateline, which prevents deadlock on rings.
    """

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._has_wraparound: Final[bool] = self._layout.HAS_WRAPAROUND

    def _count_algorithm_vcs(self, vn: int) -> int:
        return 2

    def _keeps_packet_state(self) -> bool:
        return False

    def _select_output(self, request: Request, port: i64) -> i64:
        router = self.router_id
        destination = self.router_of(request.address)
        if destination == router:
            return self.exit_port(request.address)
        port |= (self._first_host_port - port - 1) >> 63  # -1 for a host port
        first_vc = self._first_vcs[request.network_vn]
        return self._grid.route_dimension_order(request, router, destination, port, first_vc, self._has_wraparound)


@mypyc_attr(allow_interpreted_subclasses=True)
class TorusRouting(DimensionOrderRouting):
    Params: ClassVar[Any] = TorusParams


@mypyc_attr(allow_interpreted_subclasses=True)
class MeshRouting(DimensionOrderRouting):
    """Only a packet that turns can change VC, so a one-dimensional mesh needs a single VC."""

    Params: ClassVar[Any] = MeshParams

    def _count_algorithm_vcs(self, vn: int) -> int:
        return 2 if self._grid.router_count > max(self._layout.sizes) else 1

    def prepare(self) -> None:
        if self.num_vns < self._count_algorithm_vcs(0):
            self._context.run_context.add_note(
                "On a mesh with one virtual network, SST deadlocks or crashes when a packet turns at coordinate 0. "
                "merlinpy delivers those packets, as SST does with num_vns = 2, so SST's numbers differ."
            )
