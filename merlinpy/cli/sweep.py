"""The `merlinpy sweep` command, which runs one input file over a range of parameter values."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import click

from merlinpy.api.presets.bare_graph import GraphOptions
from merlinpy.cli._errors import INTERRUPTED, STALLED, USER_ERROR
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_model_options, add_parameter_options, add_stop_option, parse_script_arguments
from merlinpy.cli._reports import add_report_options
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import check_output_paths, write_if_requested
from merlinpy.engine.signals import ignore_sigterm
from merlinpy.frontends import sweeps
from merlinpy.frontends.experiment.attributes import parse_assignment
from merlinpy.frontends.sweeps import store, summary, values
from merlinpy.frontends.sweeps.driver import DEFAULT_PRECISION
from merlinpy.parallel.installation import get_launched_size
from merlinpy.report.base import prepare_outputs

# Options for which a comma-separated list implies --vary.
_MULTI_VALUE_OPTIONS = ("load", "routing", "traffic", "controller", "seed", "fail_links", "fail_routers", "fail_at")


@click.command(cls=SectionedCommand)
@click.argument("file")
@click.argument("args", nargs=-1)
@click.option("--vary", multiple=True, metavar="KEY=A,B", help="Values to take, or a range such as 0.1..0.9:0.2.")
@click.option("--case", "cases", multiple=True, metavar="'NAME: KEY=VALUE ...'", help="One of the setups to compare.")
@click.option("--set", "overrides", multiple=True, help="A value for every point.")
@click.option(
    "--seeds", type=int, metavar="COUNT", help="Run each point with this many seeds, for confidence intervals."
)
@click.option("--saturation", is_flag=True, help="Find each curve's saturation load by bisection.")
@click.option(
    "--precision",
    default=DEFAULT_PRECISION,
    show_default=True,
    metavar="FRACTION",
    help="Relative precision of the saturation load.",
)
@click.option("--csv", "csv_path", help="Write the table to this file.")
@click.option("--json", "json_path", help="Write the table, the settings and every point to this file.")
@add_report_options
@click.option(
    "-j",
    "--workers",
    type=int,
    metavar="COUNT",
    help="Points to run at once. [default: one for each core, or MPI process]",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="Kill a point that runs longer.")
@click.option(
    "--store", default=store.DEFAULT_STORE, show_default=True, metavar="DIRECTORY", help="Holds the points' files."
)
@click.option("--resume/--fresh", help="Reuse the completed points of this same sweep, or not. [default: fresh]")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@add_stop_option
@add_model_options
@add_parameter_options(GraphOptions)
def sweep(
    file: str,
    args: tuple[str, ...],
    vary: tuple[str, ...],
    cases: tuple[str, ...],
    overrides: tuple[str, ...],
    csv_path: str | None,
    json_path: str | None,
    report: str | None,
    plots: tuple[str, ...],
    quiet: bool,
    model_options: str,
    **options: Any,
) -> None:
    """Run FILE, a script, an experiment or a graph, with many values of its parameters.

    A KEY is load, routing, graph or seed; an attribute after its role or class, such as router.link_bw; a dotted key
    of an experiment; an option of a graph; a flag of htsim_uec, for a connection matrix; or a name that stands as
    {KEY} in the script's ARGS, after --.
    --load, --routing, --seed, --fail-links, --fail-routers and --fail-at suit every kind of file, and take several
    values as --vary does.
    """
    arguments = parse_script_arguments(model_options, args)
    axes = [values.parse_axis(text) for text in vary]
    for name in _MULTI_VALUE_OPTIONS:
        if (text := options.pop(name)) is not None:
            value_list = values.parse_value_list(text, f"--{name.replace('_', '-')} {text}")
            if name == "load" or len(value_list) != 1:
                axes.append((name, value_list))
            else:
                options[name] = value_list[0]
    fixed_values = dict(map(parse_assignment, overrides))
    values_by_key = _build_unique_dict(axes, "varied")
    named_cases = _build_unique_dict(map(values.parse_case, cases), "the name of a case")
    output_paths = [
        path for path in (csv_path, json_path, report, *(plot.rpartition("=")[2] for plot in plots)) if path
    ]
    check_output_paths(output_paths)
    if options["workers"] is None and get_launched_size() > 1:
        from merlinpy.cli._cluster import open_cluster_executor

        options["executor"] = click.get_current_context().with_resource(open_cluster_executor())
    with ExitStack() as stack:
        table_files = [stack.enter_context(write_if_requested(path)) for path in (csv_path, json_path)]
        with prepare_outputs(report, plots) as write_report:
            try:
                results = sweeps.sweep(
                    file,
                    values_by_key,
                    cases=named_cases,
                    overrides=fixed_values,
                    args=arguments,
                    progress=not quiet,
                    outputs=output_paths,
                    **options,
                )
            except sweeps.SweepInterrupted as interrupt:
                results = interrupt.results
                if not results.points:
                    raise
            ignore_sigterm()  # the sweep is over, and its results must not be lost
            for table_file, text in zip(table_files, (results.to_csv, results.to_json), strict=True):
                if table_file:
                    table_file.write(text())
            stack.close()  # commit the tables even if printing or drawing fails
            click.echo(summary.format_tables(results))
            click.echo(summary.format_remarks(results), err=True)
            if results.complete and (report or plots):
                write_report(results.report())
    sys.exit(_get_exit_status(results))


def _build_unique_dict(pairs: Iterable[tuple[str, Any]], role: str) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ConfigError(f"{key} is {role} twice.")
        mapping[key] = value
    return mapping


def _get_exit_status(results: sweeps.SweepResults) -> int:
    if not results.complete:
        return INTERRUPTED
    if results.failed:
        return STALLED if all(point.outcome.status == "stalled" for point in results.failed) else USER_ERROR
    return USER_ERROR if any(row["error"] for row in results.saturation) else 0
