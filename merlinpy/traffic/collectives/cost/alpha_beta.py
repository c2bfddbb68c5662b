"""The analytical alpha-beta-gamma model: rounds are sequential, and a round's cost is that of its slowest rank."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from merlinpy.traffic.collectives.algorithm_registry import MAX_SEGMENTS
from merlinpy.traffic.collectives.cost.model import CostEstimator, CostTerms
from merlinpy.traffic.collectives.cost.params import MachineParams
from merlinpy.traffic.collectives.cost.rounds import Round, iterate_round_cycles
from merlinpy.traffic.collectives.patterns import list_divisors
from merlinpy.traffic.collectives.schedule import Schedule, Stage


class AlphaBetaModel(CostEstimator):
    """Intra-group alpha and beta apply only to the intra-group stages of algorithms with a `group_size` option."""

    max_all_pairs_ranks = 2048

    def __init__(self, params: MachineParams) -> None:
        self._params = params
        self.has_multiple_ports = params.ports > 1

    def list_group_sizes(self, rank_count: int) -> list[int]:
        group_size = self._params.group_size
        return [group_size] if group_size and 1 < group_size < rank_count else []

    def list_grid_widths(self, cell_count: int) -> list[int]:
        """Return the candidate column counts, omitting transposed grids because their cost is equal."""
        return [width for width in list_divisors(cell_count)[:-1] if width * width >= cell_count]

    def estimate_terms(self, schedule: Schedule, size: int) -> CostTerms:
        stage_terms = [self._estimate_stage(schedule, terms, size) for terms in schedule.stages]
        return CostTerms(*(math.fsum(terms[index] for terms in stage_terms) for index in range(len(CostTerms._fields))))

    def _estimate_stage(self, schedule: Schedule, stage: Stage, size_bytes: int) -> CostTerms:
        params = self._params
        group_size = params.group_size or 1
        is_intra_group = group_size >= schedule.ranks + schedule.servers or (
            "group_size" in schedule.options
            and all(stream.src // group_size == stream.dst // group_size for stream in stage.streams)
        )
        alpha = params.alpha if is_intra_group or params.inter_alpha is None else params.inter_alpha
        beta = params.beta if is_intra_group or params.inter_beta is None else params.inter_beta
        if not is_intra_group and any(
            stream.shift or stream.src // group_size == stream.dst // group_size for stream in stage.streams
        ):
            # The slower of the intra-group and inter-group links determines the time.
            alpha, beta = max(alpha, params.alpha), max(beta, params.beta)
        round_count = extra_message_count = 0
        sent_block_count = reduced_block_count = 0.0
        uplink_contention = 1.0
        for (src, dst, width), repeat_count in _iterate_distinct_rounds(stage, schedule.ranks):
            round_count += repeat_count
            extra_message_count += repeat_count * int(_compute_maximum_port_load(src, dst, None, False) - 1)
            port_load = max(_compute_maximum_port_load(src, dst, width, params.half_duplex) / params.ports, width.max())
            sent_block_count += repeat_count * float(port_load)
            reduced_block_count += repeat_count * float(np.bincount(dst, width).max()) * stage.is_reduction
            if params.uplinks and (is_inter_group := src // group_size != dst // group_size).any():
                src_groups, dst_groups = src[is_inter_group] // group_size, dst[is_inter_group] // group_size
                uplink_load = _compute_maximum_port_load(src_groups, dst_groups, width[is_inter_group], False)
                uplink_contention = max(uplink_contention, float(uplink_load / params.uplinks / port_load))
        round_factor, block_size = max(stage.round_bound / round_count, 1), size_bytes / stage.block_count
        latency = round_factor * (round_count * alpha + extra_message_count * params.sigma)
        transfer_time = round_factor * sent_block_count * block_size * beta * uplink_contention
        reduction_time = round_factor * reduced_block_count * block_size * params.gamma
        overlap_time = params.overlap * min(latency + transfer_time, reduction_time)
        return CostTerms(latency, transfer_time, reduction_time, overlap_time)

    def find_segment_count(self, estimate_time: Callable[[int], float], size: int) -> int:
        """Fit time(s) = a + b s + c / s to three segment counts s. With overlap, refine by local search."""
        maximum_count = min(max(size, 1), MAX_SEGMENTS)
        time_1, time_2, time_4 = map(estimate_time, (1, 2, 4))
        linear_coefficient = (2 * (time_4 - time_2) + (time_1 - time_2)) / 3
        inverse_coefficient = 2 * (time_1 - time_2 + linear_coefficient)
        estimated_count = (
            1.0
            if inverse_coefficient <= 1e-12 * time_1
            else min(math.sqrt(inverse_coefficient / linear_coefficient), maximum_count)
            if linear_coefficient > 0
            else maximum_count
        )
        best_count = min(max(math.floor(estimated_count), 1), math.ceil(estimated_count), key=estimate_time)
        step_size = best_count // 2 if self._params.overlap else 0
        while step_size:
            candidate_count = min(
                best_count,
                max(best_count - step_size, 1),
                min(best_count + step_size, maximum_count),
                key=estimate_time,
            )
            best_count, step_size = candidate_count, step_size if candidate_count != best_count else step_size // 2
        return best_count


def _compute_maximum_port_load(src: Any, dst: Any, weights: Any, is_half_duplex: bool) -> float:
    if is_half_duplex:
        return float(np.bincount(np.concatenate([src, dst]), np.tile(weights, 2)).max())
    return float(max(np.bincount(src, weights).max(), np.bincount(dst, weights).max()))


def _iterate_distinct_rounds(stage: Stage, rank_count: int) -> Iterator[tuple[Round, int]]:
    """Yield each distinct non-empty round with its number of occurrences."""
    streams = stage.streams
    stream_shapes = {(stream.width, stream.period, stream.shift, stream.growth) for stream in streams}
    is_one_to_one = len({stream.src for stream in streams}) == len({stream.dst for stream in streams}) == len(streams)
    if is_one_to_one and stream_shapes == {(streams[0].width, 1, 0, 0)}:
        # In a chain pipeline the maximum port load is the same in every round, including fill and drain.
        yield Round(*np.array([stream[:3] for stream in streams]).T), stage.round_count
        return
    for cycle, round_count in iterate_round_cycles(stage, rank_count):
        for cycle_index, round_messages in enumerate(cycle):
            if len(round_messages.src):
                yield round_messages, len(range(cycle_index, round_count, len(cycle)))
