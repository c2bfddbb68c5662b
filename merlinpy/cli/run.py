"""The `merlinpy run` command, which simulates one input file."""

import re
from itertools import islice
from typing import Any

import click

from merlinpy.api.presets.bare_graph import GraphOptions
from merlinpy.api.sst.program_options import OPTION_NAMES, VALUELESS_OPTIONS, normalize_option_name
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import (
    add_json_option,
    add_model_options,
    add_parameter_options,
    add_stop_option,
    add_trace_option,
    parse_script_arguments,
)
from merlinpy.cli._reports import add_report_options, add_timeline_options
from merlinpy.cli._running import run_file
from merlinpy.version import __version__


class _RunCommand(SectionedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Append "=" to each SST option that takes no value, so that click does not consume the file name."""
        options = [option for option in self.params if isinstance(option, click.Option) and not option.is_flag]
        value_flags = {flag for option in options for flag in option.opts}
        arg_iterator, tokens = iter(args), []
        for token in arg_iterator:
            flag = "--verbose" if re.fullmatch("-v+", token) else token
            if flag.startswith("--"):
                flag = f"--{normalize_option_name(flag[2:])}"
            if token == "--":
                tokens += [token, *arg_iterator]
            elif flag.startswith("--") and flag[2:] in VALUELESS_OPTIONS:
                tokens.append(f"{flag}=")
            else:
                tokens += [token, *islice(arg_iterator, int(flag in value_flags))]
        return super().parse_args(ctx, tokens)


def _store_program_option(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        ctx.params.setdefault("program_options", {})[option.opts[0][2:]] = value


_SST_OPTIONS: list[click.Parameter] = [
    click.Option([f"--{name}"], hidden=True, expose_value=False, callback=_store_program_option)
    for name in sorted(OPTION_NAMES - {"stop-at"})
]


@click.command(
    cls=_RunCommand,
    params=_SST_OPTIONS,
    context_settings={"token_normalize_func": normalize_option_name, "help_option_names": ["-h", "--help", "--usage"]},
    epilog="A script also takes the options of the sst command, such as --output-directory and --exit-after.",
)
@click.version_option(__version__, "-V", "--version", prog_name="merlinpy", hidden=True)
@click.option("--sdl-file", hidden=True)
@click.argument("file", required=False, metavar="FILE")
@click.argument("args", nargs=-1)
@add_json_option
@add_report_options
@add_timeline_options
@click.option("-n", "--processes", help="Share the run among this many processes. Needs the extra mpi.")
@add_stop_option
@add_model_options
@click.option("--set", "overrides", multiple=True, help="Override a value, as in topology.link_latency=30ns.")
@add_trace_option
@click.option("--days-version", type=click.Choice([1, 2]), help="How to read a Days config that suits both versions.")
@add_parameter_options(GraphOptions)
def run(file: str | None, args: tuple[str, ...], sdl_file: str | None, model_options: str, **options: Any) -> None:
    """Run FILE: an SST script (.py), experiment (.yaml), Days config (.toml), graph (.graphml) or platform (.xml).

    ARGS, after --, go to a script. The sections from Routing on are for a graph or a platform: in other files, use
    --set.
    """
    if sdl_file is not None:  # SST's alternative to FILE; every positional argument then belongs to the script
        file, args = sdl_file, args if file is None else (file, *args)
    if file is None:
        raise click.UsageError("Missing argument 'FILE'.")
    run_file(file, parse_script_arguments(model_options, args), options)
