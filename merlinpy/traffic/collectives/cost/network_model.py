"""The base of the cost models that execute a schedule on a network's topology."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.traffic.collectives.cost.model import CostEstimator, CostTerms
from merlinpy.traffic.collectives.executor import ScheduleExecutor
from merlinpy.traffic.collectives.patterns import list_divisors
from merlinpy.traffic.collectives.rank_cursor import RankCursor, StageIndex
from merlinpy.traffic.collectives.schedule import Schedule

_MAX_SEGMENT_COUNT = 1024
_SHAPE_WORK_LIMIT = 1024  # limit on the number of candidate shapes times the rank count
_MIN_IMPROVEMENT_RATIO = 0.995  # doubling the segment count must reduce the time below this fraction


class RankCosts(NamedTuple):
    """Host-side costs of a rank, as in a job's parameters."""

    message_overhead: int  # host time per message, in ps
    reduce_bandwidth: float  # reduction rate in b/s; may be infinite
    overlap: float


class NetworkCostModel(CostEstimator):
    """Selects candidate shapes and splits a time into its terms. A subclass supplies the back end."""

    max_all_pairs_ranks = 256
    has_multiple_ports = True
    is_order_sensitive = True

    def __init__(self, costs: RankCosts, locality_keys: Sequence[Hashable], min_segment_bits: int) -> None:
        """`locality_keys` has each rank's router or zone. `min_segment_bits` is the minimum segment size."""
        self._costs = costs
        self._locality_keys = locality_keys
        self._min_segment_bits = min_segment_bits
        self._times: dict[tuple[int, int], float] = {}  # by id of the schedule, and size

    def list_group_sizes(self, rank_count: int) -> list[int]:
        [(ranks_per_router, _)] = Counter(Counter(self._locality_keys[:rank_count]).values()).most_common(1)
        group_sizes = sorted(
            list_divisors(rank_count), key=lambda group_size: abs(group_size * group_size - rank_count)
        )
        group_sizes.sort(key=lambda group_size: group_size % ranks_per_router > 0)
        candidate_sizes = [
            group_size for group_size in dict.fromkeys([ranks_per_router, *group_sizes]) if 1 < group_size < rank_count
        ]
        return candidate_sizes[: _get_shape_count(rank_count)]

    def list_grid_widths(self, cell_count: int) -> list[int]:
        widths = sorted(list_divisors(cell_count)[1:-1], key=lambda width: width + cell_count // width)
        return sorted(widths[: _get_shape_count(cell_count) - 1])

    def find_segment_count(self, estimate_time: Callable[[int], float], size: int) -> int:
        """Double the segment count until two doublings in a row give no significant improvement."""
        best_count = segment_count = 1
        while segment_count < 4 * best_count and 2 * segment_count <= min(
            _MAX_SEGMENT_COUNT, 8 * size // self._min_segment_bits
        ):
            segment_count *= 2
            if estimate_time(segment_count) < _MIN_IMPROVEMENT_RATIO * estimate_time(best_count):
                best_count = segment_count
        return best_count

    def estimate_time(self, schedule: Schedule, size: int, limit: float = math.inf) -> float:
        """A time is cached while its schedule exists, because `estimate_terms` asks again for those of a ranking."""
        key = (id(schedule), size)
        if key not in self._times:
            time = self._estimate_with_costs(schedule, size, self._costs, limit)
            if limit < math.inf and time > limit:
                return time
            self._times[key] = time
            weakref.finalize(schedule, self._times.pop, key)
        return self._times[key]

    @pause_collection()
    def estimate_terms(self, schedule: Schedule, size: int) -> CostTerms:
        """Attribute to each term the time that it adds to the preceding terms."""
        costs = self._costs
        total_time = serial_time = communication_time = self.estimate_time(schedule, size)
        if costs.reduce_bandwidth < math.inf and any(stage.is_reduction for stage in schedule.stages):
            costs_without_reduction = costs._replace(reduce_bandwidth=math.inf)
            communication_time = min(self._estimate_with_costs(schedule, size, costs_without_reduction), total_time)
            if costs.overlap:
                serial_time = max(self._estimate_with_costs(schedule, size, costs._replace(overlap=0.0)), total_time)
        alpha = min(self._estimate_with_costs(schedule, 0, costs), communication_time) if size else communication_time
        return CostTerms(alpha, communication_time - alpha, serial_time - communication_time, serial_time - total_time)

    def _estimate_with_costs(
        self, schedule: Schedule, size_bytes: int, costs: RankCosts, limit: float = math.inf
    ) -> float:
        raise NotImplementedError


def create_executors(
    schedule: Schedule, stages: list[StageIndex], size: int, reduce_time_per_byte: float, overlap: float
) -> list[ScheduleExecutor]:
    """Return an executor for each rank and server of `schedule`. `stages` holds its full or sampled stage indexes."""
    return [
        ScheduleExecutor(RankCursor(stages, schedule.ranks, rank, size), reduce_time_per_byte, overlap)
        for rank in range(schedule.ranks + schedule.servers)
    ]


def _get_shape_count(rank_count: int) -> int:
    """Return the number of candidate shapes, which is inversely proportional to `rank_count`."""
    return max(_SHAPE_WORK_LIMIT // rank_count, 3)
