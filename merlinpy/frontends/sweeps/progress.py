"""Progress of a sweep, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from merlinpy.frontends.sweeps.point import Point, format_parameters

type ProgressCallback = Callable[[Point, int, int], None]  # (completed point, completed count, submitted count)


@contextmanager
def open_progress(total_count: int, is_enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise prints one line per point."""
    if not is_enabled:
        yield lambda point, completed_count, submitted_count: None
    elif not sys.stderr.isatty():
        yield _print_progress_line
    else:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = ("Sweeping", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
            task_id = progress_bar.add_task("", total=total_count)

            def update_bar(point: Point, completed_count: int, submitted_count: int) -> None:
                if point.failed:
                    _print_progress_line(point, completed_count, submitted_count)
                progress_bar.update(task_id, completed=completed_count, total=submitted_count)

            yield update_bar


def _print_progress_line(point: Point, completed_count: int, submitted_count: int) -> None:
    if not point.reused:
        error_suffix = f": {point.outcome.error}" if point.failed else ""
        point_label, status = format_parameters(point.parameters), point.outcome.status
        print(f"[{completed_count}/{submitted_count}] {point_label} {status}{error_suffix}", file=sys.stderr)
