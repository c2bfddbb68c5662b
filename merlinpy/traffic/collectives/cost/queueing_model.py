"""The alpha-beta-gamma model on routers or Ethernet, evaluated with packet trains.

A message's alpha is the latency of its route. Its beta term is the time that its links need to serve it and all
concurrent messages, which may belong to other rounds because ranks do not synchronize between rounds.
"""

import math
from collections.abc import Sequence

from merlinpy.traffic.collectives.cost.network_model import NetworkCostModel, RankCosts, create_executors
from merlinpy.traffic.collectives.cost.route_tracer import RouteTracer
from merlinpy.traffic.collectives.cost.sampling import compute_bottleneck_time, estimate_omitted_time
from merlinpy.traffic.collectives.cost.train_backend import TrainSimulation
from merlinpy.traffic.collectives.rank_cursor import StageIndex
from merlinpy.traffic.collectives.schedule import Schedule, Stage

# An estimate simulates about this many packet trains. Larger jobs get coarser settings within the ranges below.
_TARGET_TRAIN_COUNT = 2**14
_ROUND_COUNT_RANGE = (16, 256)
_TRAIN_COUNT_RANGE = (4, 16)
_TRIAL_COUNT_RANGE = (1, 16)
_MAX_UNEVEN_ROUNDS = 512  # round count up to which a scatter or gather chain, which has no steady state, is not sampled


class QueueingCostModel(NetworkCostModel):
    def __init__(self, tracer: RouteTracer, costs: RankCosts, members: Sequence[int]) -> None:
        """`members[i]` is the job rank of schedule rank i."""
        self._tracer = tracer
        self._hosts = [tracer.hosts[member] for member in members]
        super().__init__(costs, [host.routing for host in self._hosts], tracer.min_segment_bits)

    def compute_lower_bound(self, schedule: Schedule, size: int) -> float:
        busy_time = compute_bottleneck_time(self._tracer, self._hosts, schedule.list_loads(size))
        return busy_time * self._tracer.get_unit_seconds()

    def _estimate_with_costs(
        self, schedule: Schedule, size_bytes: int, costs: RankCosts, limit: float = math.inf
    ) -> float:
        """With randomized path selection, return the mean of several trials."""
        lower_bound = self.compute_lower_bound(schedule, size_bytes)
        if lower_bound > limit:
            return math.inf
        tracer, hosts, unit_seconds = self._tracer, self._hosts, self._tracer.get_unit_seconds()
        stages = list(map(_sample_stage, schedule.stages))
        train_count = _compute_repeat_count(sum(stage.message_count for stage in stages), _TRAIN_COUNT_RANGE)
        message_overhead = tracer.convert_time(costs.message_overhead)
        reduce_time_per_byte = tracer.bandwidth / costs.reduce_bandwidth * 8 / int(tracer.flit_bits)
        trial_times: list[float] = []
        trial_count = 1
        while len(trial_times) < trial_count:
            simulation = TrainSimulation(tracer, hosts, train_count, len(trial_times) + 1)
            executors = create_executors(schedule, stages, size_bytes, reduce_time_per_byte, costs.overlap)
            remaining_limit = limit / unit_seconds * trial_count - sum(trial_times)  # keeps the mean within `limit`
            trial_time = simulation.run_schedule(stages, executors, message_overhead, remaining_limit)
            if trial_time == math.inf:
                return trial_time
            for stage, timings in zip(stages, simulation.timings, strict=True):
                trial_time += estimate_omitted_time(tracer, hosts, stage, timings, size_bytes) if timings else 0.0
            if not trial_times and simulation.queues.has_used_rng:
                trial_count = _compute_repeat_count(simulation.train_count, _TRIAL_COUNT_RANGE)
            trial_times.append(trial_time)
        return max(sum(trial_times) / len(trial_times) * unit_seconds, lower_bound)


def _compute_repeat_count(cost: int, count_range: tuple[int, int]) -> int:
    """Return `_TARGET_TRAIN_COUNT` divided by `cost`, clamped to `count_range`."""
    return min(max(_TARGET_TRAIN_COUNT // max(cost, 1), count_range[0]), count_range[1])


def _sample_stage(stage: Stage) -> StageIndex:
    streams = stage.streams
    if streams[0].message_count != streams[-1].message_count and stage.round_count <= _MAX_UNEVEN_ROUNDS:
        return stage.index
    return stage.sample_streams(_compute_repeat_count(len(streams), _ROUND_COUNT_RANGE))
