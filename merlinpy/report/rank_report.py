"""The section of a run's report about the ranks of training jobs and other programs."""

from collections import defaultdict
from typing import TYPE_CHECKING

from merlinpy.engine.units import format_time
from merlinpy.report.page import Page
from merlinpy.report.results.model import RunData
from merlinpy.report.results.ranks import RankTimeline, list_iteration_parts

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot

_LAST_RANK_COUNT = 10
_WAIT_CATEGORIES = ("bubble", "receive")


def plot_rank_timelines(timelines: list[RankTimeline]) -> Plot:
    """Plot a band for each rank, with a row for each of its streams."""
    from merlinpy.report import charts

    timelines_by_rank: defaultdict[tuple[int, int], list[RankTimeline]] = defaultdict(list)
    for timeline in timelines:
        timelines_by_rank[timeline.job, timeline.rank].append(timeline)
    boxes: defaultdict[str, list[charts.Box]] = defaultdict(list)
    for band, streams in enumerate(timelines_by_rank.values()):
        for row, stream in enumerate(streams):
            for category, start_ps, end_ps in zip(stream.categories, stream.start_ps, stream.end_ps, strict=True):
                box = charts.Box(band, start_ps / 1e12, end_ps / 1e12, row / len(streams), 1 / len(streams))
                boxes[category].append(box)
    has_multiple_jobs = len({job for job, _ in timelines_by_rank}) > 1
    names = [f"{f'job {job}, ' * has_multiple_jobs}rank {rank}" for job, rank in timelines_by_rank]
    sorted_boxes = dict(sorted(boxes.items(), key=lambda item: (item[0] != "compute", item[0])))
    return charts.plot_bands(names, sorted_boxes, _WAIT_CATEGORIES)


def add_rank_tables(page: Page, results: RunData) -> None:
    for iteration in results.iterations:
        page.add_heading(f"The iteration of job {iteration.job}: mean per rank")
        page.add_table(
            [
                {"part": name, "time": format_time(seconds * 1e12)}
                | ({"fraction": f"{seconds / iteration.time_s:.1%}"} if iteration.time_s else {})
                for name, seconds in list_iteration_parts(iteration).items()
            ]
        )
    page.add_heading("The last to finish")
    last_ranks = sorted(results.ranks, key=lambda rank: (rank.finish_s is not None, -(rank.finish_s or 0)))
    page.add_table(last_ranks, _LAST_RANK_COUNT)
