"""The `merlinpy platform` command, which describes a SimGrid platform or runs jobs on the platform."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import click

from merlinpy.cli._errors import INTERRUPTED
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._reports import add_report_options, print_notes
from merlinpy.engine import params, units
from merlinpy.engine.class_file import resolve_class
from merlinpy.engine.errors import ConfigError, Interrupted, prefix_errors
from merlinpy.engine.io.input import read_json
from merlinpy.engine.io.output import check_output_paths, write_if_requested
from merlinpy.engine.signals import ignore_sigterm
from merlinpy.platforms.applications import descriptions
from merlinpy.platforms.applications.jobs import Job, is_workload_log, load_jobs
from merlinpy.platforms.applications.model import Application
from merlinpy.platforms.applications.nodes import Machine
from merlinpy.platforms.applications.run import run_jobs
from merlinpy.platforms.loader import load_platform
from merlinpy.platforms.platform import Platform
from merlinpy.report.base import prepare_outputs
from merlinpy.report.jobs import JobsReport

FORMAT = 1
_MODEL_OPTIONS = ("nodes", "gpus_per_node", "arg")


@click.command(cls=SectionedCommand)
@click.argument("file", metavar="PLATFORM")
@click.argument("workloads", nargs=-1, metavar="[APPLICATION]...")
@click.option("--route", nargs=2, metavar="SRC DST", help="Show the links from one host or router to another.")
@click.option("--graphml", metavar="OUT.graphml", help="Write the platform as a graph, if it is one.")
@click.option(
    "--nodes",
    type=click.IntRange(1),
    multiple=True,
    metavar="COUNT",
    help="Node count: once for all models, or once each.",
)
@click.option(
    "--gpus-per-node",
    type=click.IntRange(0),
    multiple=True,
    metavar="COUNT",
    help="Repeatable like --nodes. [default: 0]",
)
@click.option("--arg", multiple=True, metavar="NAME=VALUE", help="A variable of the models' formulas. Repeatable.")
@click.option(
    "--cores-per-node", type=click.IntRange(1), metavar="COUNT", help="Processors of a .swf log per node. [default: 1]"
)
@click.option(
    "--scheduler", metavar="NAME", help="fcfs, easy, or FILE.py:CLASS for a Scheduler subclass. [default: fcfs]"
)
@click.option("--window", metavar="SIZE", help="The TCP window, or 'none'. [default: the platform's, or 4MiB]")
@click.option("--json", "json_path", help="Write the description, route or results to this file.")
@add_report_options
def platform(
    file: str,
    workloads: tuple[str, ...],
    route: tuple[str, str] | None,
    graphml: str | None,
    json_path: str | None,
    **options: Any,
) -> None:
    """Describe PLATFORM, a SimGrid XML file, or run jobs on it.

    Each APPLICATION is a JSON file of ElastiSim's: an application model, which runs on --nodes nodes, or a list of
    jobs. It may also be a job log (.swf). Jobs queue for nodes, and contend for the network and the storage.
    """
    if route and workloads:
        raise ConfigError("--route and APPLICATION are mutually exclusive.")
    if not workloads and (job_options := [name for name, value in options.items() if value]):
        option = job_options[0].replace("_", "-").replace("plots", "plot")
        raise ConfigError(f"--{option} is for running jobs. Name an application model after the platform.")
    jobs = _create_jobs(workloads, options)
    with prefix_errors("--scheduler"):
        scheduler = resolve_class(options["scheduler"] or "fcfs")
    input_paths = [file, *workloads, *(job.application.path for job in jobs)]
    check_output_paths([json_path, graphml], input_paths)
    with prepare_outputs(options["report"], options["plots"], [*input_paths, json_path, graphml]) as write_report:
        with write_if_requested(json_path) as json_file:
            loaded_platform = load_platform(file)
            if graphml:
                _export_graphml(loaded_platform, graphml)
            if workloads:
                try:
                    results = run_jobs(loaded_platform, jobs, _parse_window(options["window"]), scheduler)
                except Interrupted as interrupt:
                    results = interrupt.results
                ignore_sigterm()  # the run is over, and its results must not be lost
                record, text, notes = results.to_dict(), descriptions.format_results(results), results.notes
            elif route:
                record, notes = descriptions.build_route_record(*route, loaded_platform.route(*route)), []
                text = descriptions.format_route(record)
            else:
                record, notes = descriptions.build_platform_record(Machine(loaded_platform)), []
                text = descriptions.format_platform(record)
            if json_file:
                json_file.write(json.dumps({"format": FORMAT} | record) + "\n")
        click.echo(text)
        print_notes(notes)
        if options["report"] or options["plots"]:
            write_report(JobsReport(results))
    if workloads and results.status == "interrupted":
        sys.exit(INTERRUPTED)


def _export_graphml(loaded_platform: Platform, path: str) -> None:
    from merlinpy.network.graphs.files import save
    from merlinpy.platforms.graph import platform_graph

    save(platform_graph(loaded_platform), path)
    click.echo(f"Wrote {path}", err=True)


def _create_jobs(paths: Sequence[str], options: dict[str, Any]) -> list[Job]:
    documents = [(path, {"jobs": None} if is_workload_log(path) else read_json(path)) for path in paths]
    if options["cores_per_node"] and not any(map(is_workload_log, paths)):
        raise ConfigError("--cores-per-node is for a job log (.swf).")
    job_list_flags = [isinstance(contents, dict) and "jobs" in contents for _, contents in documents]
    models = [
        Application(*document) for document, is_list in zip(documents, job_list_flags, strict=True) if not is_list
    ]
    if not models and any(options[name] for name in _MODEL_OPTIONS):
        raise ConfigError("--nodes, --gpus-per-node and --arg are for application models. A list of jobs has its own.")
    if models and not options["nodes"]:
        raise ConfigError(f"--nodes is required to run the application model {models[0].path}.")
    node_counts = _broadcast_option(options["nodes"] or [1], len(models), "--nodes")
    gpu_counts = _broadcast_option(options["gpus_per_node"] or [0], len(models), "--gpus-per-node")
    arguments = dict(map(_parse_argument, options["arg"]))
    model_jobs = (
        Job(model, node_count, gpus_per_node=gpu_count, arguments=arguments)
        for model, node_count, gpu_count in zip(models, node_counts, gpu_counts, strict=True)
    )
    jobs: list[Job] = []
    for document, is_job_list in zip(documents, job_list_flags, strict=True):
        jobs += load_jobs(*document, options["cores_per_node"] or 1) if is_job_list else [next(model_jobs)]
    return jobs


def _broadcast_option[T](values: Sequence[T], model_count: int, option: str) -> Sequence[T]:
    if len(values) not in (1, model_count):
        raise ConfigError(f"{option} is given {len(values)} times. Give it once, or once for each application model.")
    return list(values) * model_count if len(values) == 1 else values


def _parse_argument(text: str) -> tuple[str, float | str]:
    name, separator, value = (field.strip() for field in text.partition("="))
    if not (name and separator and value):
        raise ConfigError(f"--arg takes NAME=VALUE, as in steps=100, and not {text!r}.")
    try:
        return name, params.number(value)
    except ConfigError:
        return name, value  # a non-numeric value is a formula


def _parse_window(text: str | None) -> float | None:
    if text is None:
        return None
    with prefix_errors("--window"):
        return math.inf if text.lower() == "none" else params.positive(units.bits)(text) / 8
