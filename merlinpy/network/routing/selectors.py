"""Path selectors: the policies by which an endpoint selects one of a table's paths to a router."""

from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.rng import Mersenne
from merlinpy.engine.sparse_counter import SparseCounter
from merlinpy.network.routing.paths import MAX_PATH_COUNT, Paths, round_to_float32

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

GOLDEN_RATIO: Final = 0.6180339887498949  # its multiples modulo 1 are a low-discrepancy sequence


@mypyc_attr(allow_interpreted_subclasses=True)
class PathSelector(SubComponent):
    """Selects a path for each packet of one endpoint. It is called only for pairs with several paths."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._table: Final[Paths] = context.parent_arguments["table"]
        self.router_id: i64 = -1

    def select(self, destination: i64, count: i64) -> i64:
        """Return the index, below `count`, of the next packet's path to the router `destination`."""
        raise NotImplementedError

    @final
    def paths(self, destination: int) -> list[tuple[float, list[int]]]:
        """Return the `(weight, hops)` of each path to the router `destination`."""
        return self._table.list_paths(self.router_id, destination)


@mypyc_attr(allow_interpreted_subclasses=True)
class RandomWeighted(PathSelector):
    """Selects each path with a probability proportional to its weight."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._rng: Final = Mersenne(context.component_id)

    def select(self, destination: i64, count: i64) -> i64:
        return self._table.choose_path(self.router_id, destination, self._rng.next_uniform())


@mypyc_attr(allow_interpreted_subclasses=True)
class WeightedRoundRobin(PathSelector):
    """Selects the path with the lowest ratio of packets to quota. A quota is 100 times the weight, rounded down."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._packet_counts: Final = SparseCounter()
        self._quotas: Final[dict[int, _PathQuotas]] = {}

    def select(self, destination: i64, count: i64) -> i64:
        if self._table.is_unweighted(self.router_id, destination):
            # A prime stride above `count` visits each path once per cycle and separates consecutive indices.
            return self._packet_counts.fetch_and_increment(destination) % count * (MAX_PATH_COUNT + 1) % count
        if self._table.is_computed(self.router_id, destination):
            sample = float(self._packet_counts.fetch_and_increment(destination)) * GOLDEN_RATIO % 1.0
            return self._table.choose_path(self.router_id, destination, sample)
        quotas = self._quotas.get(destination)
        version = self._table.get_version(self.router_id, destination)
        if quotas is None or quotas.version != version:
            weights = self._table.get_weights(self.router_id, destination)
            quotas = self._quotas[destination] = _PathQuotas(weights, version)
        return quotas.select_path()


@final
class _PathQuotas:
    def __init__(self, weights: vec[float], version: i64) -> None:
        quotas = [float(int(round_to_float32(weight * 100.0))) for weight in weights]
        self.version: Final = version
        self._quotas: Final = vec[float](quotas) if any(quotas) else weights
        self._packet_counts: Final = vec[float]([0.0] * len(weights))

    def select_path(self) -> i64:
        best_index: i64 = 0
        min_ratio = 1e300
        for index in range(len(self._quotas)):
            if self._quotas[index] > 0:
                ratio = round_to_float32(self._packet_counts[index] / self._quotas[index])
                if ratio < min_ratio:
                    min_ratio = ratio
                    best_index = index
        self._packet_counts[best_index] += 1.0
        return best_index
