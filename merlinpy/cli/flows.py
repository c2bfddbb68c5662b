"""The `merlinpy flows` command, which estimates transfer finish times with the flow model."""

import heapq
import json
import math
from statistics import fmean
from typing import Any

import click

from merlinpy.api.presets.graph_traffic import PatternOptions
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_parameter_options, drop_unset
from merlinpy.cli._reports import print_notes
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import check_output_paths, write_if_requested
from merlinpy.engine.io.text_table import format_text_table
from merlinpy.engine.units import format_size, format_time
from merlinpy.tools.cost.cost_model import GraphOptions
from merlinpy.tools.cost.flow_model import FlowModel, Transfer

FORMAT = 1
_MAX_ROWS = 10
_PATTERN_OPTIONS = [name for name in params.get_fields(PatternOptions) if name != "seed"]


@params.declare
class _Options(GraphOptions, PatternOptions):
    pass


@click.command(cls=SectionedCommand)
@click.argument("network")
@click.option(
    "--transfer", "explicit_transfers", nargs=3, multiple=True, metavar="SRC DST SIZE", help="One transfer. Repeatable."
)
@click.option("--messages", help="A trace of timed messages.")
@click.option("--time-unit", help="The unit of a trace's times, if the file gives none.")
@click.option("--size", help="Bytes that each endpoint sends under --traffic, such as 1GB.")
@click.option("--simulate", is_flag=True, help="Also run the transfers as packets.")
@click.option("--json", "json_path", help="Write every transfer and its finish time to this file.")
@add_parameter_options(_Options, excluded=("gamma", "sigma", "overlap"))
def flows(
    network: str,
    explicit_transfers: tuple[tuple[str, str, str], ...],
    messages: str | None,
    time_unit: str | None,
    size: str | None,
    simulate: bool,
    json_path: str | None,
    **values: Any,
) -> None:
    """Estimate the finish times of transfers at the flow level. NETWORK is a graph or a SimGrid platform.

    For collectives, use `merlinpy cost --flow`.
    """
    values = drop_unset(values)
    pattern_options = {name: values.pop(name) for name in _PATTERN_OPTIONS if name in values}
    input_count = sum(map(bool, (explicit_transfers, messages, size)))
    if input_count != 1 or (pattern_options and not size) or (time_unit and not messages):
        raise ConfigError("give one of --transfer SRC DST SIZE, --messages FILE, and --size SIZE with any --traffic.")
    check_output_paths([json_path], [network, messages, values.get("table"), pattern_options.get("matrix")])
    with write_if_requested(json_path) as json_file:
        model = FlowModel(network, **values)
        if size:
            transfers = model.pattern(
                pattern_options.pop("traffic", None), size, seed=values.get("seed"), **pattern_options
            )
        else:
            transfers = model.trace(messages, time_unit) if messages else model.parse_transfers(explicit_transfers)
        finish_times = {"flow_s": model.transfer_times(transfers)}
        if simulate:
            finish_times["packet_s"] = model.packet_times(transfers)
        click.echo(_format_table(model, transfers, list(finish_times.values())))
        if json_file:
            get_name = model.get_endpoint_name
            rows = [
                {"src": get_name(src), "dst": get_name(dst), "bytes": byte_count, "start_s": start_time}
                | {key: times[index] if times[index] < math.inf else None for key, times in finish_times.items()}
                for index, (src, dst, byte_count, start_time) in enumerate(transfers)
            ]
            json_file.write(json.dumps({"format": FORMAT, "transfers": rows}))
    print_notes(model.notes)


def _format_table(model: FlowModel, transfers: list[Transfer], finish_times: list[list[float]]) -> str:
    """Format the transfers that finish last, followed by the mean and maximum finish time."""

    def format_cells(times: list[float]) -> list[str]:
        error_cells = [f"{times[0] / times[1] - 1:+.1%}" if times[1] else ""] if len(times) > 1 else []
        return [format_time(time * 10**12) if time < math.inf else "failed" for time in times] + error_cells

    rows = [["Transfer", "Size", "Flow level", "Packet level", "Model error"][: 1 + 2 * len(finish_times)]]
    for index in sorted(heapq.nlargest(_MAX_ROWS, range(len(transfers)), finish_times[0].__getitem__)):
        src, dst, byte_count, _ = transfers[index]
        name = f"{model.get_endpoint_name(src)} to {model.get_endpoint_name(dst)}"
        rows.append([name, format_size(8 * byte_count), *format_cells([times[index] for times in finish_times])])
    if len(transfers) > 1:
        rows.append([f"Mean of {len(transfers):,}", "", *format_cells(list(map(fmean, finish_times)))])
        rows.append(["Last", "", *format_cells(list(map(max, finish_times)))])
    return format_text_table(rows, is_numeric=True)
