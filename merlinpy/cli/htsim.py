"""The `merlinpy htsim` command, which replaces htsim_uec."""

from typing import Any

import click

from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_json_option, add_trace_option, format_help
from merlinpy.cli._reports import add_report_options, add_timeline_options
from merlinpy.cli._running import run_matrix
from merlinpy.frontends.htsim.flags import FLAGS


class _HtsimCommand(SectionedCommand):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Flags of htsim_uec"):
            formatter.write_dl(
                [(f"-{name} {flag.metavar}", format_help(flag.help)) for name, flag in FLAGS.items() if flag.help]
            )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let -h and -help ask for help. As options they would match the start of flags such as -hop_latency."""
        return super().parse_args(ctx, ["--help" if token in ("-h", "-help") else token for token in args])


@click.command(cls=_HtsimCommand, context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@add_json_option
@add_report_options
@add_timeline_options
@click.option("--set", "overrides", multiple=True, help="Override a value, as in Uet.rto=200us.")
@add_trace_option
def htsim(flags: tuple[str, ...], **options: Any) -> None:
    """Run a connection matrix over Ultra Ethernet, with the flags, files and flow lines of htsim_uec."""
    run_matrix(list(flags), options)
