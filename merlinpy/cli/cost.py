"""The `merlinpy cost` command, which ranks collective algorithms by estimated cost."""

import json
import re
from importlib import import_module
from typing import Any

import click

from merlinpy.api.script.libraries import Nccl
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_calibration_option, add_parameter_options, drop_unset
from merlinpy.cli._reports import print_notes
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.output import check_output_paths, get_image_format, write_if_requested
from merlinpy.engine.params import declare, integer
from merlinpy.tools.cost.cost_model import CostModel, GraphOptions
from merlinpy.traffic.collectives.algorithm_registry import MAX_RANKS
from merlinpy.traffic.collectives.cost.params import MachineParams

FORMAT = 1


@declare
class _Options(GraphOptions, MachineParams):
    pass


def _split_commas(values: tuple[str, ...]) -> list[str]:
    """Split each value at commas, except after a digit, as in 1,500kB."""
    return [item.strip() for value in values for item in re.split(r"(?<!\d),", value)]


def _parse_rank_list(text: str) -> list[int]:
    parse_rank = integer(0, MAX_RANKS - 1)
    with prefix_errors("--rank-list"):
        bounds = [[parse_rank(bound) for bound in item.split("-", 1)] for item in text.split(",")]
    return [rank for item in bounds for rank in range(item[0], item[-1] + 1)]


@click.command(cls=SectionedCommand)
@click.argument("operation")
@click.argument("graph", required=False, metavar="[NETWORK]")
@click.option("--size", "sizes", multiple=True, help="Total vector size, such as 4MB or 1kB,1MB.")
@click.option("--ranks", type=int, multiple=True, help="Rank count. Repeatable. [default: the network's endpoints]")
@click.option("--rank-list", help="The endpoints that take part, in order, such as 0,8,16-23.")
@click.option("--nccl", is_flag=True, help="Estimate only what NCCL would do on NETWORK, with its overheads.")
@add_calibration_option
@click.option("--algorithm", "algorithms", multiple=True, help="An algorithm to rank. Repeatable.")
@click.option(
    "--parameter-servers",
    "--servers",
    "servers",
    type=int,
    help="Include the parameter-server algorithm, with this many extra servers.",
)
@click.option("--segments", type=int, help="Segment count of pipelined algorithms. [default: optimal]")
@click.option("--columns", type=int, help="Column count of mesh algorithms. [default: optimal]")
@click.option("--root", type=int, help="Root rank of a broadcast, reduce, scatter or gather. [default: 0]")
@click.option(
    "--simulate",
    type=click.IntRange(0),
    default=0,
    metavar="COUNT",
    help="Also simulate this many of the best, as packets.",
)
@click.option(
    "--fidelity",
    type=click.Choice(["analytic", "flow"]),
    metavar="analytic|flow",
    help="Time the schedules by formula, or on NETWORK at the flow level. [default: analytic]",
)
@click.option("--flow", "fidelity", flag_value="flow", help="Short for --fidelity flow.")
@click.option("--plot", metavar="OUT", help="Draw cost against size and ranks in this .svg, .png or .pdf file.")
@click.option("--json", "json_path", help="Write the rankings to this file.")
@add_parameter_options(_Options)
def cost(
    operation: str,
    graph: str | None,
    sizes: tuple[str, ...],
    ranks: tuple[int, ...],
    rank_list: str | None,
    nccl: bool,
    calibration: tuple[str, ...],
    algorithms: tuple[str, ...],
    simulate: int,
    fidelity: str | None,
    plot: str | None,
    json_path: str | None,
    **values: Any,
) -> None:
    """Rank the algorithms of a collective OPERATION, such as allreduce, by their cost.

    The costs come from the alpha-beta model, or from the links and routes of NETWORK, a graph or a SimGrid platform.
    """
    if plot:
        get_image_format(plot)
        import_module("merlinpy.tools.cost.plot")  # reports a missing extra before the estimates
    check_output_paths([plot, json_path], [graph, values["table"], *calibration])
    if rank_list is not None and ranks:
        raise ConfigError("give either --ranks or --rank-list.")
    if plot and (nccl or calibration):
        raise ConfigError("--plot draws the algorithms without a library. Leave out --nccl and --calibration.")
    library = Nccl(calibration=calibration) if nccl or calibration else None
    groups = [_parse_rank_list(rank_list)] if rank_list is not None else list[Any](ranks or [None])
    algorithm_option_names = ["servers", "segments", "columns", "root", *(["group_size"] if graph else [])]
    options = {name: values.pop(name) for name in algorithm_option_names}
    algorithm_names = _split_commas(algorithms)
    model = CostModel(graph, flow=fidelity == "flow", **drop_unset(values))
    with write_if_requested(json_path) as json_file:
        rankings = []
        for group in groups:
            for size in tuple(_split_commas(sizes)) or [None]:
                rankings.append(model.rank(operation, size, group, algorithm_names, simulate, library, **options))
                click.echo("\n" * (len(rankings) > 1) + str(rankings[-1]))
        if json_file:
            json.dump({"format": FORMAT, "rankings": [ranking.to_dict() for ranking in rankings]}, json_file, indent=1)
    if plot:
        model.plot(operation, rankings[-1].size_bytes, groups[-1], algorithm_names, plot, **options)
    print_notes(model.notes)
