"""The `merlinpy routes` command, which computes or validates a routing table."""

from typing import Any

import click

from merlinpy.api.presets.graph_hardware import HardwareFactory, HardwareOptions
from merlinpy.api.presets.graph_routing import DEST_TAG_ALGORITHMS, RoutingOptions
from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_parameter_options, drop_unset
from merlinpy.cli._reports import print_notes
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import check_output_paths, write_if_requested
from merlinpy.engine.params import declare
from merlinpy.network.graphs import network
from merlinpy.tools import routes as tables


@declare
class _Options(HardwareOptions, RoutingOptions, network.ImportOptions):
    pass


_METHOD_HELP = f"Compute a table: {', '.join(tables.METHODS)}. [default: the routes that a run uses]"


@click.command(cls=SectionedCommand)
@click.argument("graph")
@click.option("--paths", "method", metavar="METHOD", help=_METHOD_HELP)
@click.option(
    "-k",
    "--path-count",
    "k",
    type=int,
    metavar="COUNT",
    help=f"Maximum paths per pair, for the last two methods. [default: {tables.DEFAULT_K}]",
)
@click.option("--next-hops", is_flag=True, help="Compute a forwarding table instead of a path table.")
@click.option("-o", "--output", help="Write the table to this CSV file.")
@click.option("--json", "json_path", help="Write the report, with every link's load, to this file.")
@add_parameter_options(_Options)
def routes(
    graph: str,
    method: str | None,
    k: int | None,
    next_hops: bool,
    output: str | None,
    json_path: str | None,
    **values: Any,
) -> None:
    """Compute a table for GRAPH, or check the one in --table, and report on it.

    The report has path lengths, the virtual channel count, any cyclic channel dependency, and the link loads and
    saturation load of a traffic pattern. -o omits the report, unless --routing, traffic or --json is given.
    """
    options = params.parse_params(_Options, {"keep_largest": False} | drop_unset(values))
    if options.table and (method or next_hops or k is not None):
        raise ConfigError("--table reads a table, and --paths, -k and --next-hops compute one. Choose one way.")
    method = tables.parse_method(method or ("default" if k is None else "k-shortest"))
    if k is not None and method in tables.NEXT_HOP_METHODS:
        raise ConfigError(f"-k has no meaning for {method} paths. Use --paths k-shortest or edge-disjoint.")
    check_output_paths([output, json_path], [graph, options.table, options.matrix])
    imported_network = network.load_graphml(graph, options)
    hardware = HardwareFactory(imported_network, options)
    topo = hardware.create_topology(hardware.create_router(packet_bits=1))
    routing_options = drop_unset({name: values[name] for name in params.get_fields(RoutingOptions) if name != "table"})
    is_run_default = method == "default" and not options.table and options.routing is not None
    with write_if_requested(json_path) as json_file:
        if options.table:
            table = tables.load(topo, options.table)
        elif next_hops or options.routing in DEST_TAG_ALGORITHMS:
            table = tables.next_hops(topo, method)
        else:
            table = tables.paths(topo, method, tables.DEFAULT_K if k is None else k)
        if output:
            tables.save(topo, table, output)
        if routing_options or json_path or not output:
            report = tables.report(topo, None if is_run_default else table, **routing_options)
            click.echo(report)
            if json_file:
                json_file.write(report.to_json())
    print_notes(imported_network.notes + hardware.list_assumptions())
    if output:
        click.echo(f"Wrote {output}", err=True)
