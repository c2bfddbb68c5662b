"""Command-line options from a parameter declaration."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import click

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import boolean, get_fields

_PREFERRED_FLAGS = {"message_size": ["--packet-size"]}  # the spelling of the same parameter in other subcommands

# Options that several subcommands have.
add_json_option = click.option("--json", "json_path", help="Write the results to this file.")
add_stop_option = click.option("--stop-at", help="End a run at this simulated time, such as 50us.")
add_model_options = click.option("--model-options", default="", help="Arguments for a script, as one string.")
add_trace_option = click.option(
    "--trace-packet", "trace_packets", multiple=True, help="Show the delays of this packet of an endpoint. Repeatable."
)
add_calibration_option = click.option(
    "--calibration", multiple=True, help="Output of nccl-tests. Implies --nccl. Repeatable."
)


def parse_script_arguments(model_options: str, args: Sequence[str]) -> list[str]:
    try:
        return [*shlex.split(model_options), *args]
    except ValueError as error:
        raise ConfigError(f"--model-options: {error}.") from None


def format_help(description: str) -> str:
    """Rewrite a final "Default: X." of `description` as click shows defaults."""
    return re.sub(r"Default: (.*)\.$", r"[default: \1]", description)


def add_parameter_options[F: Callable[..., Any]](declaration: type, excluded: Sequence[str] = ()) -> Callable[[F], F]:
    """Return a decorator that adds one option per declared parameter. An omitted option is passed as None."""

    def decorate_command(command: F) -> F:
        for name, field in reversed(get_fields(declaration).items()):
            if name in excluded:
                continue
            flags, default = [*_PREFERRED_FLAGS.get(name, ()), f"--{name.replace('_', '-')}"], field.metadata["default"]
            help_text = format_help(field.metadata["help"])
            if field.metadata["convert"] is boolean:
                command = click.option(*flags, name, help=help_text, is_flag=True, default=None)(command)
            else:
                default_text = "" if default is None else f" [default: {default}]"
                command = click.option(*flags, name, help=help_text + default_text)(command)
        return command

    return decorate_command


def drop_unset(values: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `values` that are not None: the options set on the command line."""
    return {name: value for name, value in values.items() if value is not None}
