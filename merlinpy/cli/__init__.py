"""The `merlinpy` command."""

import gc
import sys

from merlinpy.cli._errors import report_errors
from merlinpy.engine.garbage_collection import YOUNG_GENERATION_THRESHOLD
from merlinpy.engine.signals import install_sigterm_handler
from merlinpy.parallel import launch

_FAST_PATH_OPTIONS = {"--json": "json_path", "--stop-at": "stop_at", "-n": "processes"}


def _parse_simple_run(tokens: list[str]) -> dict[str, str] | None:
    """Parse `run FILE` with only the most common options. Importing click would cost 2% of a short run."""
    if len(tokens) % 2 or tokens[:1] != ["run"]:
        return None
    if tokens[1] == "-n":  # run -n 2 FILE
        tokens = ["run", *tokens[3:4], *tokens[1:3], *tokens[4:]]
    option_names, option_values = ["file", *(_FAST_PATH_OPTIONS.get(flag, "") for flag in tokens[2::2])], tokens[1::2]
    if "" in option_names or any(value.startswith("-") for value in option_values):
        return None
    return dict(zip(option_names, option_values, strict=True))


def _parse_simple_htsim(tokens: list[str]) -> tuple[list[str], dict[str, str]] | None:
    """Split `htsim FLAGS` into the flags and the options, if the only option is --json, and at most once."""
    if tokens[:1] != ["htsim"]:
        return None
    flags, options = tokens[1:], {}
    if "--json" in flags[:-1]:
        index = flags.index("--json")
        options["json_path"] = flags[index + 1]
        del flags[index : index + 2]
    return None if any(flag.startswith("--") or flag in ("-h", "-help") for flag in flags) else (flags, options)


def _dispatch_command() -> None:
    if arguments := _parse_simple_run(sys.argv[1:]):
        # Launch the MPI ranks before importing the simulator, because each rank imports the simulator separately.
        launch.launch_if_requested(arguments.get("processes"))
        from merlinpy.cli._running import run_file

        run_file(arguments.pop("file"), [], arguments)
    elif flags_and_options := _parse_simple_htsim(sys.argv[1:]):
        from merlinpy.cli._running import run_matrix

        run_matrix(*flags_and_options)
    else:
        from merlinpy.cli._group import dispatch_command

        dispatch_command()


def main() -> None:
    gc.set_threshold(YOUNG_GENERATION_THRESHOLD)
    install_sigterm_handler()
    try:
        with report_errors():
            _dispatch_command()
    finally:
        gc.freeze()  # skip garbage collection of the network at process exit
