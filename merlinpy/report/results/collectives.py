"""Collects the start and finish times of a run's collectives."""

import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from merlinpy.engine.records import record
from merlinpy.engine.units import format_size, format_time

if TYPE_CHECKING:
    from merlinpy.engine.simulation import Simulation
    from merlinpy.traffic.collectives.endpoint import CollectiveInvocation

_MAX_SUMMARY_LINES = 12


@record
class CollectiveTime:
    """Timing from the first rank's start to the last rank's finish. A time that the run did not reach is None."""

    operation: str
    algorithm: str
    time_s: float | None
    start_s: float | None
    finish_s: float | None
    size_bytes: int
    ranks: int
    job: int
    options: dict[str, Any]


def collect_collective_times(simulation: Simulation) -> list[CollectiveTime]:
    """Return the collectives sorted by job, then by declaration order, then by start time."""
    if "merlinpy.traffic.collectives.endpoint" not in sys.modules:  # no job has collectives; the import is slow
        return []
    from merlinpy.traffic.collectives.endpoint import CollectiveEndpoint

    invocations_by_key: dict[tuple[int, int, int, int], list[CollectiveInvocation]] = defaultdict(list)
    sort_keys: dict[object, tuple[int, int]] = {}
    for component in simulation.components:
        if isinstance(component, CollectiveEndpoint):
            job_id = component.nic.job().job_id
            for index, invocation in enumerate(component.invocations):
                if invocation.step_index >= 0:
                    invocation_key = (
                        job_id,
                        invocation.step_index,
                        invocation.call.context,
                        invocation.sequence_number,
                    )
                    invocations_by_key[invocation_key].append(invocation)
                    sort_keys.setdefault(invocation_key, (component._context.component_id, index))
    timings: dict[tuple[int, int, int, int], list[_PartialTiming]] = defaultdict(list)
    local_timings = [
        (sort_keys[invocation_key], (invocation_key, _get_partial_timing(invocation_key[0], group)))
        for invocation_key, group in invocations_by_key.items()
    ]
    for invocation_key, timing in simulation.context.allgather_sorted(local_timings):
        timings[invocation_key].append(timing)
    times = [(invocation_key[:2], _merge_timings(group)) for invocation_key, group in timings.items()]
    return [time for _, time in sorted(times, key=lambda pair: (pair[0], pair[1].start_s is None, pair[1].start_s))]


class _PartialTiming(NamedTuple):
    """The start and finish times, in ps, that the ranks of one process recorded for a collective."""

    result: CollectiveTime
    rank_count: int
    starts: list[int]
    finishes: list[int]


def _get_partial_timing(job_id: int, invocations: list[CollectiveInvocation]) -> _PartialTiming:
    call, schedule = invocations[0].call, invocations[0].plan.schedule
    options = dict(schedule.options)
    if "root" in options:
        options["root"] = call.members[int(options["root"])]
    return _PartialTiming(
        CollectiveTime(
            call.operation, schedule.algorithm, None, None, None, call.size, schedule.ranks, job_id, options
        ),
        len(call.members),
        [int(invocation.start_time) for invocation in invocations if invocation.start_time >= 0],
        [int(invocation.finish_time) for invocation in invocations if invocation.finish_time >= 0],
    )


def _merge_timings(timings: list[_PartialTiming]) -> CollectiveTime:
    start_time = min((time for timing in timings for time in timing.starts), default=None)
    finish_times = [time for timing in timings for time in timing.finishes]
    finish_time = max(finish_times) if len(finish_times) == timings[0].rank_count else None
    collective_time = timings[0].result
    collective_time.time_s, collective_time.start_s, collective_time.finish_s = convert_to_seconds(
        start_time, finish_time
    )
    return collective_time


def convert_to_seconds(start: int | None, finish: int | None) -> tuple[float | None, float | None, float | None]:
    """Return the duration, `start` and `finish`, converted from picoseconds to seconds."""
    duration_ps = None if start is None or finish is None else finish - start
    time_s, start_s, finish_s = (
        None if time_ps is None else time_ps / 10**12 for time_ps in (duration_ps, start, finish)
    )
    return time_s, start_s, finish_s


def format_algorithm(algorithm: str, options: dict[str, Any]) -> str:
    """Return the algorithm's name with its non-default options, such as "torus (group_size=8)"."""
    labels = [name if value is True else f"{name}={value}" for name, value in options.items() if value]
    return f"{algorithm} ({', '.join(labels)})" if labels else algorithm


def format_collectives(times: list[CollectiveTime]) -> list[str]:
    """Return the summary's lines for `times`."""
    has_multiple_jobs = len({timing.job for timing in times}) > 1
    lines = [
        f"{f'Job {timing.job}: ' if has_multiple_jobs else ''}{timing.operation}"
        f"{f' of {format_size(8 * timing.size_bytes)}' if timing.size_bytes else ''} on {timing.ranks:,} ranks by "
        f"{format_algorithm(timing.algorithm, timing.options)}: "
        f"{'unfinished' if timing.time_s is None else format_time(timing.time_s * 10**12)}"
        for timing in times[:_MAX_SUMMARY_LINES]
    ]
    if len(times) > _MAX_SUMMARY_LINES:
        lines.append(f"... and {len(times) - _MAX_SUMMARY_LINES:,} more collectives")
    return lines
