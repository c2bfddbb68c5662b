"""The `merlinpy topo` commands, which generate, describe and draw topology graphs."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import click

from merlinpy.cli._help import SectionedCommand
from merlinpy.cli._options import add_parameter_options
from merlinpy.engine import units
from merlinpy.engine.errors import prefix_errors
from merlinpy.engine.io.output import check_output_paths, write_atomically, write_if_requested
from merlinpy.engine.signatures import get_signature
from merlinpy.network.graphs import clusters, generators
from merlinpy.network.graphs.description import describe as describe_graph
from merlinpy.network.graphs.dragonfly_paths import local_global_local
from merlinpy.network.graphs.files import write_graphml
from merlinpy.network.graphs.network import ImportOptions
from merlinpy.network.routing.path_table import write_path_table

_HELP = {
    "q": "A prime power.",
    "endpoints": "Endpoints on each router, or on each leaf.",
    "routers_per_group": "Routers in each group.",
    "global_links": "Links from each router to other groups.",
    "groups": "Number of groups. [default: the maximum that can be connected]",
    "routers": "Number of routers.",
    "degree": "Links from each router to other routers.",
    "seed": "The same seed gives the same graph.",
    "radix": "Ports on each switch.",
    "levels": "Levels of switches.",
    "leaves": "Number of leaf switches.",
    "spines": "Number of spine switches.",
    "links": "Parallel links between neighbours.",
    "shape": "Routers in each dimension, such as 4x4x2.",
}


class _TopologyGroup(click.Group):
    command_class = SectionedCommand


@click.group(cls=_TopologyGroup)
def topo() -> None:
    """Generate a topology as GraphML, or describe or draw a graph."""


@topo.command()
@click.argument("file", metavar="GRAPH")
@click.option("--json", "json_path", help="Also write the description to this file.")
@add_parameter_options(ImportOptions)
def describe(file: str, json_path: str | None, **options: Any) -> None:
    """Print a graph's size, degrees, distances and bisection, and what is assumed in reading it."""
    check_output_paths([json_path], [file])
    with write_if_requested(json_path) as json_file:
        description = describe_graph(file, **options)
        if json_file:
            json_file.write(description.to_json())
    click.echo(description)


@topo.command()
@click.argument("file", metavar="GRAPH")
@click.option("-o", "--output", required=True, help="The image file: .svg, .png or .pdf.")
@click.option("--layout", metavar="NAME", help="file, levels, groups, grid, circle or spring. [default: by structure]")
@add_parameter_options(ImportOptions)
def draw(file: str, output: str, layout: str | None, **options: Any) -> None:
    """Draw a graph by its structure."""
    check_output_paths([output], [file])
    from merlinpy.network.graphs.drawing import draw as draw_graph  # matplotlib is slow to import

    draw_graph(file, output, layout, **options)


@topo.command("cluster")
@add_parameter_options(clusters.ClusterShape)
@click.option("-o", "--output", help="The GraphML file. [default: standard output]")
def generate_cluster(output: str | None, **shape: Any) -> None:
    """Generate a cluster of GPU servers."""
    check_output_paths([output])
    with write_atomically(output) if output else nullcontext(sys.stdout) as file:
        graph = clusters.cluster(**shape)
        write_graphml(graph, file)
    _print_counts(graph)


def _print_counts(graph: Any) -> None:
    endpoint_count = sum(router_endpoint_count for _, router_endpoint_count in graph.nodes(data="endpoints"))
    count_summary = f"{len(graph):,} routers, {graph.number_of_edges():,} links, {endpoint_count:,} endpoints"
    click.echo(f"{graph.name}: {count_summary}", err=True)


def _make_validator(validate_value: Callable[[Any], object]) -> Callable[..., Any]:
    def validate_option(_: click.Context, option: click.Parameter, value: str | None) -> str | None:
        with prefix_errors(option.opts[0]):
            if value is not None:
                validate_value(value)
        return value

    return validate_option


_validate_rate, _validate_time = _make_validator(units.bits_per_second), _make_validator(units.picoseconds)


def _create_generator_command(generator: Callable[..., Any]) -> click.Command:
    """Create a subcommand with one option per parameter of `generator`."""
    arguments = get_signature(generator).parameters

    @topo.command(
        generator.__name__, help=inspect.getdoc(generator), short_help=f"Generate a {_TITLES[generator.__name__]}."
    )
    @click.option("--link-bw", callback=_validate_rate, help="Each link's bandwidth, such as 200Gb/s.")
    @click.option(
        "--link-latency", "--latency", "latency", callback=_validate_time, help="Each link's latency, such as 50ns."
    )
    @click.option("-o", "--output", help="The GraphML file. [default: standard output]")
    def generate_graph(output: str | None, table: str | None = None, **values: Any) -> None:
        check_output_paths([output, table])
        with write_atomically(output) if output else nullcontext(sys.stdout) as file:
            graph = generator(**{name: values[name] for name in arguments})
            for source, target, edge_attributes in graph.edges(data=True):
                is_global = graph.nodes[source].get("group") != graph.nodes[target].get("group")
                for name in ("link_bw", "latency"):
                    if value := (is_global and values[f"global_{name}"]) or values[name]:
                        edge_attributes[name] = value
            if table:
                write_path_table(table, local_global_local(graph), list(map(str, graph)))
            write_graphml(graph, file)
        _print_counts(graph)

    for index, (name, argument) in enumerate(arguments.items()):
        settings: Any = {"required": True} if argument.default is argument.empty else {"default": argument.default}
        flags, value_type = [f"--{name.replace('_', '-')}"], str if name == "shape" else int
        value_name = name.upper() if name in ("q", "seed", "shape") else "COUNT"
        option = click.Option(
            flags, type=value_type, metavar=value_name, help=_HELP[name], show_default=True, **settings
        )
        generate_graph.params.insert(index, option)
    return generate_graph


_TITLES = {
    "dragonfly": "dragonfly, and its table of minimal paths",
    "fattree": "fat tree",
    "hyperx": "HyperX",
    "jellyfish": "Jellyfish",
    "leafspine": "leaf-spine",
    "polarfly": "PolarFly",
    "slimfly": "Slim Fly",
    "torus": "torus",
}
_COMMANDS = {name: _create_generator_command(getattr(generators, name)) for name in _TITLES}
_COMMANDS["dragonfly"].params += [
    click.Option(["--global-link-bw"], callback=_validate_rate, help="Bandwidth between groups."),
    click.Option(
        ["--global-link-latency", "--global-latency", "global_latency"],
        callback=_validate_time,
        help="Latency between groups.",
    ),
    click.Option(["--table"], metavar="OUT.csv", help="Also write the local-global-local paths, as a path table."),
]
