"""Estimates the cost of every algorithm of a collective, each with its optimal options."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.traffic.collectives import algorithm_registry
from merlinpy.traffic.collectives.algorithms import ALGORITHMS, LEADER_ALGORITHMS
from merlinpy.traffic.collectives.cost.model import CostEstimator
from merlinpy.traffic.collectives.schedule import Schedule

_TIE_TOLERANCE = 1e-8
_SINGLE_ROUND_ALL_PAIRS = {("allgather", "star"), ("reduce_scatter", "star")}


class CostEstimate(NamedTuple):
    time: float
    schedule: Schedule

    def get_sort_key(self) -> tuple[float, int]:
        """Sort by time, rounded to 9 significant digits, and then by round count."""
        return float(f"{self.time:.9g}"), self.schedule.rounds


def list_feasible_algorithms(
    model: CostEstimator, operation: str, rank_count: int, explicit_options: Mapping[str, Any]
) -> list[str]:
    """Return the algorithms that apply to these options and that `model` can estimate at this rank count."""

    def is_feasible(algorithm: str) -> bool:
        if algorithm == "parameter_server":
            return "servers" in explicit_options
        if (operation, algorithm) in _SINGLE_ROUND_ALL_PAIRS and rank_count > model.max_all_pairs_ranks:
            return False
        if algorithm.startswith("bidirectional") and not model.has_multiple_ports:
            return False
        return next(_iterate_shapes(model, operation, algorithm, rank_count, explicit_options), None) is not None

    return list(filter(is_feasible, ALGORITHMS[operation]))


def _iterate_shapes(
    model: CostEstimator, operation: str, algorithm: str, rank_count: int, options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield the candidate `group_size` and `columns` options, omitting degenerate shapes."""
    option_names = algorithm_registry.get_option_names(operation, algorithm)
    needs_equal_groups = algorithm in algorithm_registry.EQUAL_GROUP_ALGORITHMS
    group_sizes = [options["group_size"]] if "group_size" in options else model.list_group_sizes(rank_count)
    for group_size in group_sizes if "group_size" in option_names else [1]:
        if needs_equal_groups and rank_count % group_size:
            continue
        shape = {"group_size": group_size} if "group_size" in option_names else {}
        if "columns" not in option_names:
            yield shape
            continue
        cell_count = rank_count // group_size
        grid_widths = [options["columns"]] if "columns" in options else model.list_grid_widths(cell_count)
        yield from (shape | {"columns": width} for width in grid_widths if cell_count % width == 0)


def optimize_options(
    model: CostEstimator,
    operation: str,
    algorithm: str,
    rank_count: int,
    size: int,
    explicit_options: Mapping[str, Any],
    limit: float = math.inf,
) -> CostEstimate:
    """Return `algorithm` with optimal values for its unspecified options. A time above `limit` may be infinite."""
    option_names = algorithm_registry.get_option_names(operation, algorithm)
    fixed_options = {name: value for name, value in explicit_options.items() if name in option_names}

    def create_schedule(options: Mapping[str, Any]) -> Schedule:
        return algorithm_registry.make_schedule(operation, algorithm, rank_count, **{**options, **fixed_options})

    def estimate_cost(options: Mapping[str, Any], limit: float = math.inf) -> CostEstimate:
        schedule = create_schedule(options)
        return CostEstimate(model.estimate_time(schedule, size, limit), schedule)

    def estimate_best_pipeline(options: Mapping[str, Any], limit: float) -> CostEstimate:
        if "segments" not in option_names or "segments" in fixed_options:
            return estimate_cost(options, limit)
        if limit < math.inf:
            unsegmented_schedule = create_schedule({**options, "segments": 1})
            if model.compute_lower_bound(unsegmented_schedule, size) > limit:
                return CostEstimate(math.inf, unsegmented_schedule)
        estimate_segmented = cache(lambda segment_count: estimate_cost({**options, "segments": segment_count}))
        best_count = model.find_segment_count(lambda segment_count: estimate_segmented(segment_count).time, size)
        return estimate_segmented(best_count)

    option_variants: list[dict[str, Any]] = [{}]
    if "leaders" in option_names and "leaders" not in fixed_options:
        option_variants = [{"leaders": name} for name in LEADER_ALGORITHMS]
    elif "interleave" in option_names and "interleave" not in fixed_options and model.is_order_sensitive:
        option_variants = [{"interleave": False}, {"interleave": True}]
    shapes = list(_iterate_shapes(model, operation, algorithm, rank_count, fixed_options)) or [{}]
    return _find_minimum(
        estimate_best_pipeline, [shape | variant for shape in shapes for variant in option_variants], limit
    )


def _find_minimum[T](
    estimate_cost: Callable[[T, float], CostEstimate], candidates: Sequence[T], time_limit: float
) -> CostEstimate:
    """Return the cheapest candidate. The best time so far is the limit for each later estimate."""
    best_estimate = estimate_cost(candidates[0], time_limit)
    for candidate in candidates[1:]:
        estimate = estimate_cost(candidate, min(time_limit, best_estimate.time * (1 + _TIE_TOLERANCE)))
        best_estimate = min(best_estimate, estimate, key=CostEstimate.get_sort_key)
    return best_estimate


@pause_collection()
def rank_algorithms(
    model: CostEstimator,
    operation: str,
    rank_count: int,
    size: int,
    explicit_options: Mapping[str, Any],
    algorithms: Sequence[str] = (),
) -> list[CostEstimate]:
    """Return an estimate per algorithm, in order of increasing time."""
    algorithm_names = algorithms or list_feasible_algorithms(model, operation, rank_count, explicit_options)
    estimates = (
        optimize_options(model, operation, name, rank_count, size, explicit_options) for name in algorithm_names
    )
    return sorted(estimates, key=CostEstimate.get_sort_key)


@pause_collection()
def find_fastest(
    model: CostEstimator,
    operation: str,
    rank_count: int,
    size: int,
    explicit_options: Mapping[str, Any],
    algorithms: Sequence[str] = (),
) -> CostEstimate:
    """Return the first result of `rank_algorithms`, pruning the estimates that exceed the best time so far."""
    algorithm_names = algorithms or list_feasible_algorithms(model, operation, rank_count, explicit_options)
    # Pipelined algorithms go last, since a limit prunes their search for a segment count.
    algorithm_names = sorted(
        algorithm_names, key=lambda name: "segments" in algorithm_registry.get_option_names(operation, name)
    )

    def estimate_cost(name: str, limit: float) -> CostEstimate:
        return optimize_options(model, operation, name, rank_count, size, explicit_options, limit)

    return _find_minimum(estimate_cost, algorithm_names, math.inf)
