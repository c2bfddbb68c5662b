"""The report options and the notes of commands."""

from collections.abc import Callable, Iterable
from typing import Any

import click


def add_report_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options `report` and `plots`, the arguments of `merlinpy.report.outputs`."""
    command = click.option(
        "--plot",
        "plots",
        multiple=True,
        help="Save the report's main figure, or the one named, such as network, as .svg, .pdf or .png.",
    )(command)
    return click.option("--report", help="Write a report with figures, as one file.")(command)


def add_timeline_options[F: Callable[..., Any]](command: F) -> F:
    """Add the options `timeline` and `timeline_packets`, the arguments of `record_timeline`."""
    command = click.option(
        "--timeline-packets",
        help="The packets that the timeline shows: sample:COUNT or slowest:COUNT. [default: sample:200]",
    )(command)
    return click.option("--timeline", help="Write a trace of the run, for Perfetto.")(command)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"Note: {note}", err=True)
