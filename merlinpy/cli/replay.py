"""The `merlinpy replay` command, which runs a recorded workload."""

import sys
from functools import partial
from typing import Any

import click

from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_calibration_option, add_json_option, add_parameter_options, add_stop_option
from merlinpy.cli._reports import add_report_options, add_timeline_options
from merlinpy.cli._running import run_and_write
from merlinpy.frontends import replay as frontend
from merlinpy.traffic.replay.formats import open_workload


@click.command(cls=SectionedCommand)
@click.argument("workload")
@click.option("--network", metavar="FILE", help="A graph, a platform, an experiment, or ASTRA-sim's or htsim's file.")
@click.option("--comm-groups", help="Chakra: ASTRA-sim's file of process groups.")
@click.option("--system", "system_file", help="Chakra: ASTRA-sim's system file.")
@click.option("--algorithm", help="The algorithm of the collectives, or auto. [default: rings]")
@click.option("--fidelity", help="Simulate packets or flows. [default: flow, unless the transport needs packets]")
@add_calibration_option
@add_json_option
@add_report_options
@add_timeline_options
@add_stop_option
@add_parameter_options(
    frontend.ReplayOptions, excluded=("graph", "comm_groups", "system_file", "algorithm", "fidelity")
)
def replay(workload: str, **options: Any) -> None:
    """Replay WORKLOAD: the prefix of Chakra traces, a GOAL file or a SimAI file.

    In place of --network, the options under GPU cluster can describe the network.
    """
    input_paths = [*open_workload(workload).list_files(), *options["calibration"]]
    sys.exit(run_and_write(partial(frontend.replay, workload), input_paths, options, True))
