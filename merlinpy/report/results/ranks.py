"""Collects the time of each rank of the jobs that run programs, and the iterations of training jobs."""

import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from merlinpy.engine.records import field, record
from merlinpy.engine.units import format_time

if TYPE_CHECKING:
    from merlinpy.engine.simulation import Simulation
    from merlinpy.engine.timeline import Timeline
    from merlinpy.traffic.programs.endpoint import TimedProgramRank

_NON_COMMUNICATION_CATEGORIES = ("compute", "host", "bubble")
ITERATION_PARTS = {"compute_s": "compute", "bubble_s": "pipeline bubble"} | {
    f"exposed_{kind}_s": f"exposed {kind} communication" for kind in ("tensor", "expert", "pipeline", "data")
}
"""The display name of each field of an Iteration that is a part of its time."""


@record
class RankTime:
    """Communication is exposed while the rank computes nothing. `finish_s` is None if the rank has not finished."""

    rank: int
    finish_s: float | None
    compute_s: float
    exposed_communication_s: float
    bubble_s: float = 0.0  # waiting for another pipeline stage, in a training job
    job: int = 0


@record
class Iteration:
    """The parts are means over the ranks of a training job, and add up to `time_s`, which is None if unfinished."""

    job: int
    time_s: float | None
    compute_s: float
    bubble_s: float
    exposed_tensor_s: float
    exposed_expert_s: float
    exposed_pipeline_s: float
    exposed_data_s: float
    tokens_per_s: float | None


@record
class RankTimeline:
    """The operations of one stream of one rank, as parallel lists. Stream -1 has those without a stream."""

    job: int
    rank: int
    stream: int
    names: list[str] = field(repr=False)
    categories: list[str] = field(repr=False)
    start_ps: list[int] = field(repr=False)
    end_ps: list[int] = field(repr=False)


def collect_rank_results(simulation: Simulation) -> dict[str, Any]:
    """Return the results `ranks`, `iterations` and `rank_timelines`. This is a collective operation."""
    if "merlinpy.traffic.programs.endpoint" not in sys.modules:  # no job has programs; the import is slow
        return {}
    from merlinpy.traffic.programs.endpoint import TimedProgramRank

    context = simulation.context
    local_rows = []
    for rank in context.list_components(TimedProgramRank):
        job_id, executor = rank.nic.job().job_id, (rank.representative or rank).get_executor()
        times = executor.breakdown.get_times(simulation.time)
        exposed_time = sum(time for name, time in times.items() if name not in _NON_COMMUNICATION_CATEGORIES)
        finish_s = int(executor.finished) / 1e12 if executor.done else None
        compute_s, bubble_s = (times.get(name, 0) / 1e12 for name in ("compute", "bubble"))
        row = RankTime(rank.rank, finish_s, compute_s, exposed_time / 1e12, bubble_s, job_id)
        token_count = rank.count_tokens() if rank.rank == 0 else 0
        local_rows.append(((job_id, rank.rank), (row, times, token_count, _create_timelines(rank))))
    rows = context.allgather_sorted(local_rows)
    iterations = [
        _create_iteration([(row, times) for row, times, _, _ in rows if row.job == first_row.job], token_count)
        for first_row, _, token_count, _ in rows
        if token_count
    ]
    timelines = [timeline for *_, rank_timelines in rows for timeline in rank_timelines]
    if context.graph.timeline is not None:
        _add_spans(context.graph.timeline, timelines)
    return {"ranks": [row for row, *_ in rows], "iterations": iterations, "rank_timelines": timelines}


def _create_timelines(rank: TimedProgramRank) -> list[RankTimeline]:
    if not rank.has_timeline:
        return []
    stream_numbers = [*rank.get_programs().programs[rank.rank].table.stream_indexes, -1]
    spans_by_stream = defaultdict(list)
    for stream_index, *span in (rank.representative or rank).get_executor().breakdown.spans or ():
        spans_by_stream[stream_numbers[stream_index]].append(span)
    return [
        RankTimeline(rank.nic.job().job_id, rank.rank, stream, *map(list, zip(*spans, strict=True)))
        for stream, spans in sorted(spans_by_stream.items(), key=lambda item: (item[0] < 0, item[0]))
    ]


def _add_spans(timeline: Timeline, streams: list[RankTimeline]) -> None:
    for stream in streams:
        track = f"rank {stream.rank}, {f'stream {stream.stream}' if stream.stream >= 0 else 'no stream'}"
        spans = zip(stream.names, stream.categories, stream.start_ps, stream.end_ps, strict=True)
        for name, category, start_ps, end_ps in spans:
            label = name if category in ("compute", "communication") else f"{category}: {name}"
            timeline.add_span(f"Ranks of job {stream.job}", track, label, start_ps, end_ps, category=category)


def _create_iteration(rows: list[tuple[RankTime, dict[str, int]]], token_count: int) -> Iteration:
    def compute_mean(category: str) -> float:
        return sum(times.get(category, 0) for _, times in rows) / len(rows) / 1e12

    time_s = find_last_finish([row for row, _ in rows])
    compute_s, bubble_s = compute_mean("compute"), compute_mean("bubble")
    if time_s is not None:  # a rank that finishes early is idle until the iteration ends
        bubble_s += sum(time_s - (row.finish_s or 0) for row, _ in rows) / len(rows)
    tensor_s, expert_s, data_s = map(compute_mean, ("tensor", "expert", "data"))
    pipeline_s = compute_mean("pipeline") + compute_mean("pipeline send")
    token_rate = token_count / time_s if time_s else None
    return Iteration(rows[0][0].job, time_s, compute_s, bubble_s, tensor_s, expert_s, pipeline_s, data_s, token_rate)


def find_last_finish(ranks: list[RankTime]) -> float | None:
    """Return the latest finish time of `ranks` in seconds, or None if one has not finished."""
    finish_times = [rank.finish_s for rank in ranks if rank.finish_s is not None]
    return max(finish_times) if len(finish_times) == len(ranks) else None


def list_iteration_parts(iteration: Iteration) -> dict[str, float]:
    """Return the seconds of each part of `iteration` that takes any time, by display name."""
    return {name: seconds for key, name in ITERATION_PARTS.items() if (seconds := getattr(iteration, key))}


def format_rank_times(ranks: list[RankTime], iterations: list[Iteration]) -> list[str]:
    """Return the summary's lines."""
    ranks_by_job = defaultdict(list)
    for rank in ranks:
        ranks_by_job[rank.job].append(rank)
    iterations_by_job = {iteration.job: iteration for iteration in iterations}
    lines = []
    for job_id, job_ranks in ranks_by_job.items():
        finish_s, iteration = find_last_finish(job_ranks), iterations_by_job.get(job_id)
        time_text = "unfinished" if finish_s is None else format_time(finish_s * 1e12)
        if iteration is None:
            headline = f"{len(job_ranks):,} ranks: {time_text}"
            parts = {
                "compute": sum(rank.compute_s for rank in job_ranks) / len(job_ranks),
                "exposed communication": sum(rank.exposed_communication_s for rank in job_ranks) / len(job_ranks),
            }
        else:
            rate_text = f", {iteration.tokens_per_s:,.0f} tokens/s" if iteration.tokens_per_s else ""
            headline = f"Iteration on {len(job_ranks):,} GPUs: {time_text}{rate_text}"
            parts = list_iteration_parts(iteration)
        lines.append(f"{f'Job {job_id}: ' * (len(ranks_by_job) > 1)}{headline}. Mean per rank:")
        for name, seconds in parts.items():
            fraction_text = f" {seconds / finish_s:6.1%}" if finish_s else ""
            lines.append(f"  {name:<31}{format_time(seconds * 1e12):>11}{fraction_text}")
    return lines
