"""HyperX routing."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER, Request
from merlinpy.network.topologies.grid import GridRouting
from merlinpy.network.topologies.layouts.grid import HYPERX_ALGORITHMS, HyperXParams
from merlinpy.network.topologies.tie_breaker import RandomTieBreaker

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

# Indices into HYPERX_ALGORITHMS.
_DOR: Final = 0
_DOR_ND: Final = 1
_MIN_A: Final = 2
_VALIANT: Final = 3
_DOAL: Final = 4
_VDAL: Final = 5


@mypyc_attr(allow_interpreted_subclasses=True)
class HyperXRouting(GridRouting):
    """`Request.waypoint` is Valiant's intermediate router. `stage` is 1 after that router or a nonminimal hop."""

    Params: ClassVar[Any] = HyperXParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._algorithms: Final = self._parse_algorithms("algorithm", self.params.algorithm, HYPERX_ALGORITHMS)
        self._tie_breaker: Final = RandomTieBreaker()

    def _count_algorithm_vcs(self, vn: int) -> int:
        dimension_count = int(self._grid.dimension_count)
        return (1, 1, dimension_count, 2, 2, 2 * dimension_count)[int(self._algorithms[vn])]

    def _reads_port_state(self) -> bool:
        return self._tracks_remote

    def _is_deterministic(self) -> bool:
        return set(self.params.algorithm) == {"DOR"}

    def _is_minimal(self, vn: i64) -> bool:
        return self._algorithms[vn] <= _MIN_A

    def _admit_packet(self, request: Request, source: i64) -> None:
        if self._algorithms[request.network_vn] == _VALIANT:
            request.waypoint = self._draw_excluding(self._grid.router_count, self.router_id)
            if request.waypoint != self.router_of(request.address):
                self.nonminimal_count += 1

    def _select_output(self, request: Request, port: i64) -> i64:
        algorithm = self._algorithms[request.network_vn]
        destination = self.router_of(request.address)
        if algorithm == _VALIANT and request.stage == 0:
            if request.waypoint != self.router_id:
                destination = request.waypoint
            elif destination != self.router_id:
                request.stage = 1
                request.vc += 1
        if destination == self.router_id:
            return self.exit_port(request.address)
        if algorithm == _MIN_A or algorithm == _VDAL:  # noqa: SIM109
            if port < self._first_host_port:
                request.vc += 1
            if algorithm == _VDAL and self._has_spare_channel(request, destination):
                return self._route_vdal(request, port, destination)
            return self._route_min_adaptive(request.vc, destination)
        dimension = self._grid.find_first_difference(self.router_id, destination)
        minimal_port = self._get_bundle_port(dimension, destination)
        if algorithm == _DOR_ND:
            return self._select_least_loaded_link(minimal_port, dimension, request.vc)
        return self._route_doal(request, dimension, minimal_port) if algorithm == _DOAL else minimal_port

    @final
    def _get_bundle_port(self, dimension: i64, destination: i64) -> i64:
        """Return the first port to the router that has the coordinate of `destination` in `dimension`."""
        grid = self._grid
        coordinate = grid.get_coordinate(destination, dimension)
        if coordinate > grid.get_coordinate(self.router_id, dimension):
            coordinate -= 1
        return grid.first_ports[dimension] + coordinate * grid.widths[dimension]

    @final
    def _select_least_loaded_link(self, bundle_port: i64, dimension: i64, vc: i64) -> i64:
        best_port = bundle_port
        for port in range(bundle_port + 1, bundle_port + self._grid.widths[dimension]):
            if self.queue_length(port, vc) < self.queue_length(best_port, vc):
                best_port = port
        return best_port

    @final
    def _route_min_adaptive(self, vc: i64, destination: i64) -> i64:
        grid = self._grid
        best_port: i64 = -1
        min_weight: i64 = NEVER
        for dimension in range(grid.dimension_count):
            if grid.get_coordinate(destination, dimension) != grid.get_coordinate(self.router_id, dimension):
                port = self._select_least_loaded_link(self._get_bundle_port(dimension, destination), dimension, vc)
                weight = self.queue_length(port, vc)
                if weight < min_weight:
                    min_weight = weight
                    best_port = port
        return best_port

    @final
    def _route_doal(self, request: Request, dimension: i64, minimal_port: i64) -> i64:
        """DOAL: take the minimal hop, or a nonminimal hop on the upper VC and then the minimal hop on the lower."""
        lower_vc = self._first_vcs[request.network_vn]
        if request.vc != lower_vc:
            request.vc = lower_vc
            return self._select_least_loaded_link(minimal_port, dimension, lower_vc + 1)
        grid = self._grid
        minimal_end_port = minimal_port + grid.widths[dimension]
        best_port = minimal_port
        min_weight: i64 = NEVER
        for port in range(grid.first_ports[dimension], grid.first_ports[dimension + 1]):
            is_minimal = minimal_port <= port < minimal_end_port
            weight = (
                self.queue_length(port, lower_vc) if is_minimal else self._get_nonminimal_weight(port, lower_vc + 1)
            )
            if weight < min_weight:
                min_weight = weight
                best_port = port
        if not minimal_port <= best_port < minimal_end_port:
            request.vc = lower_vc + 1
            self._record_nonminimal_hop(request)
        return best_port

    @final
    def _has_spare_channel(self, request: Request, destination: i64) -> bool:
        grid = self._grid
        spare_vc_count = self._first_vcs[request.network_vn] + 2 * grid.dimension_count - request.vc
        for dimension in range(grid.dimension_count):
            if grid.get_coordinate(destination, dimension) != grid.get_coordinate(self.router_id, dimension):
                spare_vc_count -= 1
        return spare_vc_count > 0

    @final
    def _route_vdal(self, request: Request, input_port: i64, destination: i64) -> i64:
        """VDAL: take any hop in an unaligned dimension, but no two consecutive nonminimal hops in one dimension."""
        grid = self._grid
        for dimension in range(grid.dimension_count):
            if grid.get_coordinate(destination, dimension) == grid.get_coordinate(self.router_id, dimension):
                continue
            first_port = grid.first_ports[dimension]
            end_port = grid.first_ports[dimension + 1]
            minimal_port = self._get_bundle_port(dimension, destination)
            minimal_end_port = minimal_port + grid.widths[dimension]
            for port in range(first_port, end_port):
                if minimal_port <= port < minimal_end_port:  # bit 0 of a candidate flags a nonminimal hop
                    self._tie_breaker.add_candidate(port << 1, self.queue_length(port, request.vc))
                elif not first_port <= input_port < end_port:
                    self._tie_breaker.add_candidate(port << 1 | 1, self._get_nonminimal_weight(port, request.vc))
        candidate = self._tie_breaker.select_candidate(self._rng)
        if candidate & 1:
            self._record_nonminimal_hop(request)
        return candidate >> 1

    @final
    def _get_nonminimal_weight(self, port: i64, vc: i64) -> i64:
        return 2 * self.queue_length(port, vc) + 1

    @final
    def _record_nonminimal_hop(self, request: Request) -> None:
        self.nonminimal_count += 1 - request.stage
        request.stage = 1
