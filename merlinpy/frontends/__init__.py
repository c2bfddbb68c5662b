"""Front ends for the input file types. Each builds the same component graph."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from merlinpy.api.script import session
from merlinpy.api.script.timeline_output import record_timeline
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.frontends.sst.script import run_script
from merlinpy.report.results.configuration import describe_value
from merlinpy.report.run_results import Results

_YAML_SUFFIXES = (".yaml", ".yml")


def _apply_overrides(overrides: Any, is_experiment: bool) -> AbstractContextManager[Any]:
    if not overrides:
        return nullcontext([])
    from merlinpy.frontends.experiment.attributes import apply_overrides

    return apply_overrides(overrides, is_experiment)


def run(
    path: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    stop_at: str | None = None,
    progress: bool = False,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    trace_packets: Sequence[Any] = (),
    timeline: str | os.PathLike[str] | None = None,
    timeline_packets: str | None = None,
    program_options: Mapping[str, Any] | None = None,
    is_matrix: bool = False,
    **options: Any,
) -> Results:
    """Run an SST script, which gets `args`; a YAML experiment; a Days config; or a graph or platform, with `options`.

    An htsim connection matrix (.cm, or any file with `is_matrix`) takes htsim_uec's flags as `args`.
    `overrides` changes an experiment's values by dotted key, as {"jobs.0.seed": 2} or ["jobs.0.seed=2"], and in any
    kind of file an attribute by its role, as {"router.link_bw": "400Gb/s"}.
    `trace_packets` selects packets to trace hop by hop, each as (endpoint, index) or "endpoint:index".
    `timeline` is a file for a Perfetto trace, whose packets `timeline_packets` selects, as "slowest:20".
    `program_options` are SST's, such as {"output-directory": "out"}. A script cannot change them.
    Raises ConfigError for invalid input, and StallError or Interrupted with the partial results.
    """
    path = os.fspath(path)
    if not (is_matrix or os.path.isfile(path)):
        raise ConfigError(f"there is no file {path}.")
    with prefix_errors("--stop-at"):
        stop_time = None if stop_at is None else units.picoseconds(stop_at)
    options = {name: value for name, value in options.items() if value is not None}
    suffix = ".cm" if is_matrix else os.path.splitext(path)[1].lower()
    flag = f"--{next(iter(options), '').replace('_', '-')}"
    if "days_version" in options and suffix != ".toml":
        raise ConfigError(f"--days-version is for Days configs, and {path} is not one.")
    if args and suffix not in (".py", ".cm"):
        raise ConfigError(f"only a script takes arguments, and {path} was given {' '.join(args)!r}.")
    if program_options and suffix != ".py":
        raise ConfigError(f"--{next(iter(program_options))} is an option of SST, for scripts, and {path} is not one.")
    processes = session.get_current().processes if session.is_outermost() else None
    with (
        session.enter_session(session.Session(suffix == ".py", stop_time, progress)) as current_session,
        _apply_overrides(None if suffix == ".toml" else overrides, suffix in _YAML_SUFFIXES) as experiment_overrides,
        record_timeline(timeline, timeline_packets) as current_session.timeline,
    ):
        current_session.trace_packets = trace_packets
        current_session.processes = processes or current_session.processes
        arguments = {"file": path, "args": args, "set": overrides, "stop_at": stop_at, "options": options}
        current_session.input = {name: describe_value(value) for name, value in arguments.items() if value}
        if suffix == ".py":
            if options:
                raise ConfigError(f"{flag} is for graph files. A script's own options go after --.")
            if program_options:
                from merlinpy.api.sst.program_options import set_command_line_options

                set_command_line_options(program_options)
            return run_script(path, args, current_session)
        if suffix in _YAML_SUFFIXES:
            from merlinpy.frontends.experiment.experiment import run_experiment

            if options:
                raise ConfigError(f"{flag} is for graph files. Use --set, as in --set jobs.offered_load=0.5.")
            return run_experiment(path, experiment_overrides)
        if suffix == ".toml":
            from merlinpy.frontends.days.driver import run_days

            if options.keys() - {"days_version"}:
                raise ConfigError(f"{flag} is for graph files. Use --set, as in --set switch.capacity=50.")
            return run_days(path, overrides or (), options.get("days_version"))
        if suffix == ".cm":
            from merlinpy.frontends.htsim.driver import run_htsim

            if options:
                raise ConfigError(f"{flag} is for graph files. The flags of htsim_uec go after --.")
            return run_htsim(path, args)
        if suffix == ".xml":
            from merlinpy.engine.io.xml_file import read_root_tag

            if read_root_tag(path) == "platform":
                from merlinpy.api.presets.bare_platform import create_platform_preset

                return create_platform_preset(path, options).run()
        from merlinpy.api.presets.bare_graph import create_graph_preset

        check_graph_format(path, options)
        return create_graph_preset(path, options).run()


def check_graph_format(path: str, options: Mapping[str, Any]) -> None:
    """Raise ConfigError, listing the file types, unless `path` is a graph."""
    from merlinpy.network.graphs.formats import detect_format, list_formats

    if not (options.get("graph_format") or detect_format(path)):
        raise ConfigError(
            f"cannot tell what {path} is. merlinpy runs scripts (.py), experiments (.yaml), Days configs (.toml), "
            f"SimGrid platforms (.xml) and graphs: {list_formats()}. --graph-format selects one of these by name."
        )
