"""The report of jobs on a platform."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

from merlinpy.platforms.applications.descriptions import (
    build_job_rows,
    build_link_rows,
    build_task_rows,
    format_quantity,
)
from merlinpy.platforms.applications.results import JobResults
from merlinpy.report.base import Report
from merlinpy.report.page import Page

if TYPE_CHECKING:
    from merlinpy.engine.io.plots import Plot

_MAX_TASK_COLOURS = 10  # with more task names, colours denote task types
_MAX_CARDS = 24
_MAX_ALERTS = 6
_CAPTION = (
    "Each band is a job, and its height is divided among the tasks that its ranks execute. "
    "Iterations too short to draw are shown as their average."
)


class JobsReport(Report):
    def __init__(self, results: JobResults, title: str = "") -> None:
        self.results = results
        subject = results.jobs[0].name if len(results.jobs) == 1 else f"{len(results.jobs):,} jobs"
        self.title = title or f"{subject} on {os.path.basename(results.platform)}"

    def get_figure_factories(self) -> dict[str, Callable[[], Plot]]:
        return {"timeline": self._plot_timeline} if self.results.timeline else {}

    def _plot_timeline(self) -> Plot:
        from merlinpy.report import charts

        results, jobs = self.results, self.results.jobs_by_id
        row_by_job = {job: row_index for row_index, job in enumerate(jobs)}
        tasks = [task for task in results.tasks if task.time_s > 1e-9 * jobs[task.job].time_s]
        wait_names = list(dict.fromkeys(task.name for task in results.tasks if task.type == "wait"))
        is_labelled_by_name = len({task.name for task in tasks} - set(wait_names)) <= _MAX_TASK_COLOURS
        labels = {
            (task.job, task.task): task.name if is_labelled_by_name or task.type == "wait" else task.type
            for task in tasks
        }
        boxes: dict[str, list[charts.Box]] = {label: [] for label in labels.values()}
        offsets: defaultdict[tuple[int, float], float] = defaultdict(float)
        for job, task, start_time, end_time, rank_fraction in results.timeline:
            if (job, task) in labels:
                boxes[labels[job, task]].append(
                    charts.Box(row_by_job[job], start_time, end_time, offsets[job, start_time], rank_fraction)
                )
                offsets[job, start_time] += rank_fraction
        return charts.plot_bands([f"{job.job}: {job.name}" for job in results.jobs], boxes, wait_names)

    def _fill_page(self, page: Page) -> None:
        results = self.results
        page.add_metrics(
            {
                "Jobs": len(results.jobs),
                "Nodes used": len({host for job in results.jobs for host in job.hosts}),
                "Last finish": format_quantity(results.time_s, "s"),
                "Longest wait": format_quantity(max((job.wait_s for job in results.jobs), default=0.0), "s"),
                "Computed": format_quantity(sum(task.flops for task in results.tasks), "flop"),
                "Moved": format_quantity(sum(task.bytes for task in results.tasks), "B"),
                "TCP window": "none" if results.window is None else f"{results.window:,.0f} B",
            }
        )
        if results.status == "interrupted":
            page.add_alert("Interrupted", "these are the results so far.", False)
        for job in [job for job in results.jobs if job.state == "killed"][:_MAX_ALERTS]:
            page.add_alert(f"Job {job.job}", f"killed at its walltime of {format_quantity(job.time_s, 's')}.", False)
        for job in [job for job in results.jobs if job.state == "failed"][:_MAX_ALERTS]:
            page.add_alert(f"Job {job.job}", f"lost a host or link at {format_quantity(job.finish_s, 's')}.", False)
        for note in results.notes:
            page.add_paragraph(note, "note")
        if self.get_figure_factories():
            page.add_section("Timeline")
            page.add_figure("timeline", self.figure(), _CAPTION)
        page.add_section("Jobs")
        page.add_table(build_job_rows(results), 200)
        page.add_section("Tasks")
        page.add_paragraph("Times are means over a job's ranks, and add up to its time. Amounts are totals.", "note")
        page.add_table(build_task_rows(results), 500)
        if results.links:
            page.add_section("Busiest links")
            page.add_table(build_link_rows(results, 10))
        if parameterized_jobs := [job for job in results.jobs if job.arguments][:_MAX_CARDS]:
            page.add_section("Arguments")
            with page.open_group("cards"):
                for job in parameterized_jobs:
                    values = {
                        name: value if isinstance(value, str) else f"{value:.15g}"
                        for name, value in job.arguments.items()
                    }
                    page.add_settings(f"{job.job}: {job.name}", values)
