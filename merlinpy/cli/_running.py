"""The implementation of `merlinpy run` after argument parsing."""

import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NoReturn

from merlinpy import frontends
from merlinpy.cli._errors import INTERRUPTED, STALLED
from merlinpy.engine.errors import Interrupted, StallError
from merlinpy.engine.io.output import check_output_paths, write_if_requested
from merlinpy.engine.signals import ignore_sigterm
from merlinpy.parallel.launch import launch_if_requested
from merlinpy.report.results.summary import format_summary
from merlinpy.report.run_results import Results


def run_file(file: str, arguments: list[str], options: dict[str, Any]) -> NoReturn:
    """Run `file` and exit. `options` holds any subset of the command's options, keyed by Python name."""
    input_paths = [file, *(_list_matrix_files(arguments) if file.lower().endswith(".cm") else ())]
    run_job = partial(run_and_write, partial(frontends.run, file, arguments), input_paths, options)
    if launch_if_requested(options.pop("processes", None)) > 1:
        from merlinpy.cli._parallel import run_as_mpi_rank

        run_as_mpi_rank(file, run_job)
    sys.exit(run_job(True))


def run_matrix(flags: list[str], options: dict[str, Any]) -> NoReturn:
    """Run the connection matrix that htsim_uec's `flags` name, and exit."""
    from merlinpy.frontends.htsim.flags import parse_flags

    matrix_path = parse_flags(flags)["tm"] or "/dev/stdin"
    run = partial(frontends.run, matrix_path, flags, is_matrix=True)
    sys.exit(run_and_write(run, _list_matrix_files(flags), options, True))


def _list_matrix_files(flags: list[str]) -> list[str]:
    """Return the input files that htsim_uec's `flags` name."""
    return [path for flag, path in pairwise(flags) if flag in ("-tm", "-topo")]


def run_and_write(run: Callable[..., Results], files: list[str], options: dict[str, Any], is_writer: bool) -> int:
    """Call `run`, which reads `files`, with the `options` that are not outputs, and return the exit status.

    In a parallel run, `is_writer` is true for one process only.
    """
    json_path = options.pop("json_path", None)
    timeline_path = options.pop("timeline", None)
    report, plots = options.pop("report", None), options.pop("plots", ())
    input_paths = [*files, *_list_option_files(options)]
    check_output_paths([json_path, timeline_path], input_paths)
    if timeline_path is not None:
        options["timeline"] = timeline_path if is_writer else os.devnull
    if not (is_writer and (report or plots)):
        return _run_and_summarize(run, json_path if is_writer else None, options)[0]
    from merlinpy.report.base import prepare_outputs
    from merlinpy.report.run import RunReport

    with prepare_outputs(report, plots, [json_path, timeline_path, *input_paths]) as write_report:
        exit_status, results = _run_and_summarize(run, json_path, options)
        write_report(RunReport(results))
    return exit_status


def _list_option_files(options: dict[str, Any]) -> list[str]:
    """Return the option values that name existing files, such as a path table."""
    return [value for value in options.values() if isinstance(value, str) and os.path.isfile(value)]


def _run_and_summarize(
    run: Callable[..., Results], json_path: str | None, options: dict[str, Any]
) -> tuple[int, Results]:
    """Run, write the JSON file and print the summary. Return the exit status and the results."""
    exit_status, error_text = 0, ""
    with write_if_requested(json_path) as json_file:
        try:
            results = run(progress=sys.stderr.isatty(), **options)
        except StallError as stall:
            results, exit_status, error_text = stall.results, STALLED, f"\nmerlinpy: {stall}"
        except Interrupted as interrupt:
            results, exit_status = interrupt.results, INTERRUPTED
        ignore_sigterm()  # the run is over, and its results must not be lost
        if json_file:
            json_file.writelines(results.iterate_json())
    sys.stdout.flush()
    print(format_summary(results) + error_text, file=sys.stderr)
    return exit_status, results
