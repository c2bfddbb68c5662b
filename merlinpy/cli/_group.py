"""Subcommand dispatch. Each public module in this package defines the command of its name, imported lazily."""

import importlib
import sys

import click

from merlinpy.compiled import get_uncompiled_reason
from merlinpy.version import __version__

# The summary of each subcommand, by task. Listing them imports none.
COMMAND_SECTIONS = {
    "Simulate": {
        "run": "Run an SST script, an experiment, a Days config, a graph or a platform.",
        "sweep": "Run a file with many values of its parameters.",
        "htsim": "Run a connection matrix over Ultra Ethernet, in place of htsim_uec.",
        "replay": "Replay a Chakra, GOAL or SimAI workload.",
        "platform": "Run jobs on a SimGrid platform, or describe it.",
    },
    "Estimate without packets": {
        "cost": "Rank the algorithms of a collective by their cost.",
        "flows": "Estimate the finish times of transfers.",
    },
    "Prepare a network": {
        "topo": "Generate, describe or draw a topology.",
        "routes": "Compute or check a routing table.",
    },
    "Look up": {
        "examples": "Copy the example scripts, graphs and experiments.",
        "info": "List the components and their parameters.",
    },
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for summaries in COMMAND_SECTIONS.values() for name in summaries]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.list_commands(ctx)))
        for title, summaries in COMMAND_SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(name_width), summary) for name, summary in summaries.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{cmd_name}"), cmd_name)
        return command


def _format_version() -> str:
    reason = get_uncompiled_reason()
    return f"merlinpy {__version__} ({f'uncompiled, so runs will be slow: {reason}' if reason else 'compiled'})"


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, message=_format_version().replace("%", "%%"))
def cli() -> None:
    """A packet-level simulator of HPC and AI interconnects.

    Values have units: a TIME is like 50us, a SIZE like 4KiB and a RATE like 400Gb/s. OUT is a file to write.
    """


def dispatch_command() -> None:
    try:
        cli.main(prog_name="merlinpy", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        raise KeyboardInterrupt from None
