"""Estimates the time of schedules with the flow model, on any fabric."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import repeat
from operator import sub

from merlinpy.engine.flow.resource import Link, Route
from merlinpy.traffic.collectives.cost.flow_backend import simulate_flows
from merlinpy.traffic.collectives.cost.flow_routes import PlatformRoutes, RouteProvider
from merlinpy.traffic.collectives.cost.network_model import NetworkCostModel, RankCosts, create_executors
from merlinpy.traffic.collectives.rank_cursor import StageIndex
from merlinpy.traffic.collectives.schedule import Schedule

# Message limit per schedule; larger schedules are extrapolated if they reach a steady state.
MAX_SIMULATED_MESSAGES = 250_000
_EXTRAPOLATION_TOLERANCE = 0.01  # relative difference allowed between the slowest and the fastest rank's extrapolation
_SAMPLE_ROUND_COUNT = 12
ROUTE_CACHE_SIZE = 1 << 18
_MAX_LATENCY_TABLE_RANKS = 4096


class FlowCostModel(NetworkCostModel):
    def __init__(self, routes: RouteProvider, costs: RankCosts, members: Sequence[int], packet_bits: int) -> None:
        """`members[i]` is the job rank of schedule rank i."""
        super().__init__(costs, list(map(routes.get_locality_key, members)), packet_bits)
        self._has_ports = not isinstance(routes, PlatformRoutes)
        self._routes, self._members = routes, members
        self._get_route = lru_cache(ROUTE_CACHE_SIZE)(self._find_route)
        self._create_empty_route = cache(lambda latency: Route((), latency))
        self._empty_routes: list[dict[int, Route]] = [{} for _ in members]  # by source, then by destination

    def _find_route(self, src: int, dst: int) -> Route:
        route = self._routes.get_route(self._members[src], self._members[dst])
        if len(self._members) <= _MAX_LATENCY_TABLE_RANKS:
            self._empty_routes[src][dst] = self._create_empty_route(route.latency)
        return route

    def _get_empty_route(self, src: int, dst: int) -> Route:
        """Return a route without links, for empty messages. All pairs fit this cache, unlike that of whole routes."""
        return self._empty_routes[src].get(dst) or self._create_empty_route(self._get_route(src, dst).latency)

    def compute_lower_bound(self, schedule: Schedule, size: int) -> float:
        """Return the busy time of the most loaded link, in seconds."""
        busy_times: defaultdict[Link, float] = defaultdict(float)
        for load in schedule.list_loads(size):
            route = self._get_route(load.src, load.dst)
            for link, fraction in zip(route.hops, route.fractions or repeat(1.0), strict=False):
                busy_times[link] += link.shared * fraction * int(load.size) * load.message_count / link.capacity
        return max(busy_times.values(), default=0.0)

    def _estimate_with_costs(
        self, schedule: Schedule, size_bytes: int, costs: RankCosts, limit: float = math.inf
    ) -> float:
        """Simulate every message, or extrapolate a long schedule from two samples of its rounds.

        The long-run time per round lies between the lowest and the highest increase of a rank's finish time from one
        sample to the next. If those differ, a delay is still propagating, and the samples are not representative.
        """

        def simulate_stages(stages: list[StageIndex]) -> list[float]:
            executors = create_executors(schedule, stages, size_bytes, 8 / costs.reduce_bandwidth, costs.overlap)
            get_route, has_ports = (self._get_route, self._has_ports) if size_bytes else (self._get_empty_route, False)
            return simulate_flows(executors, get_route, costs.message_overhead / 1e12, limit, has_ports)

        def sample_stages(multiplier: int) -> list[StageIndex]:
            return [
                stage.sample_streams(multiplier * (_SAMPLE_ROUND_COUNT * stream_length // minimum_length))
                if stream_length >= minimum_length
                else stage.index
                for stage, stream_length in zip(schedule.stages, stream_lengths, strict=True)
            ]

        complete_stages = [stage.index for stage in schedule.stages]
        total_count = _count_messages(complete_stages)
        streams_by_stage = [stage.streams for stage in schedule.stages]
        stream_lengths = [
            max((stream.message_count for stream in stage_streams if stream.period), default=0)
            for stage_streams in streams_by_stage
        ]
        minimum_length = min(
            (stream_length for stream_length in stream_lengths if stream_length > 4 * _SAMPLE_ROUND_COUNT), default=0
        )
        has_shift = size_bytes > 0 and any(
            stream.shift for stage_streams in streams_by_stage for stream in stage_streams
        )
        # Sampling is invalid with a shift, because every round then uses different routes.
        if minimum_length and not has_shift and total_count > MAX_SIMULATED_MESSAGES:
            small_sample, large_sample = sample_stages(1), sample_stages(2)
            large_count, large_times = _count_messages(large_sample), simulate_stages(large_sample)
            sample_time = max(large_times)
            if sample_time == math.inf:
                return sample_time
            time_increases = list(map(sub, large_times, simulate_stages(small_sample), strict=True))
            repeat_count = (total_count - large_count) / (large_count - _count_messages(small_sample))
            min_time, max_time = (
                sample_time + repeat_count * time_increase
                for time_increase in (min(time_increases), max(time_increases))
            )
            if max_time - min_time <= _EXTRAPOLATION_TOLERANCE * max_time:
                return max(max_time, self.compute_lower_bound(schedule, size_bytes))
            if min_time > limit:
                return math.inf
        return max(simulate_stages(complete_stages))


def _count_messages(stages: list[StageIndex]) -> int:
    return sum(stage.message_count for stage in stages)
