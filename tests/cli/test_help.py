"""The subcommands name their options and values in one way."""

import pkgutil
import re
from collections import defaultdict

import click
import pytest
from click.testing import CliRunner

import merlinpy.cli
from merlinpy.cli._group import cli
from merlinpy.cli._help import OPTION_SECTIONS, get_long_flag

MAX_SECTION_SIZE = 12
VAGUE_NAMES = {"VALUE", "TEXT", "INTEGER", "FLOAT", "INTEGER RANGE", "N"}
# Flags of released subcommands whose values differ from those of the same flag elsewhere.
EXCEPTIONS = {("cost", "--plot"), ("cost", "--fidelity"), ("topo draw", "--layout"), ("topo dragonfly", "--table")}


def iterate_commands(group=cli, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from iterate_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(iterate_commands())


def get_sections(name):
    return COMMANDS[name].group_options(click.Context(COMMANDS[name]))


def list_options(name):
    return [option for options in get_sections(name).values() for option in options]


def test_the_main_help_lists_every_module_by_task():
    modules = [module.name for module in pkgutil.iter_modules(merlinpy.cli.__path__) if module.name[0] != "_"]
    output = CliRunner().invoke(cli, ["--help"]).output
    listed_names = re.findall(r"^  ([a-z]+)  ", output, re.MULTILINE)
    assert sorted(listed_names) == modules and listed_names[0] == "run"


@pytest.mark.parametrize("name", COMMANDS)
def test_options_are_in_short_sections_and_have_value_names(name):
    result = CliRunner().invoke(cli, [*name.split(), "--help"])
    assert result.exit_code == 0 and not re.search("GraphML: |Default: ", result.output)
    for title, options in get_sections(name).items():
        assert f"\n{title}:\n" in result.output and len(options) <= MAX_SECTION_SIZE
        for option in options:
            assert option.help
            assert bool(option.metavar) != option.is_flag, f"add {option.opts} to OPTION_SECTIONS"
            assert option.metavar not in VAGUE_NAMES
            assert option.is_flag or f"{option.opts[-1]} {option.metavar}" in result.output


def test_a_flag_has_the_same_value_name_in_every_subcommand():
    value_names = defaultdict(set)
    for name in COMMANDS:
        for option in list_options(name):
            if (name, get_long_flag(option)) not in EXCEPTIONS and not option.is_flag:
                value_names[get_long_flag(option)].add(option.metavar)
    assert {flag: names for flag, names in value_names.items() if len(names) > 1} == {}


def test_the_table_has_each_flag_once_and_no_unused_flag():
    flags = [flag for value_names in OPTION_SECTIONS.values() for flag in value_names]
    assert len(set(flags)) == len(flags)
    assert set(flags) <= {get_long_flag(option) for name in COMMANDS for option in list_options(name)}


@pytest.mark.parametrize(
    ("name", "arguments", "alias_arguments"),
    [
        ("run", "a.py --processes 2 --packet-size 1kB", "a.py -n 2 --message-size 1kB"),
        ("sweep", "a.py --packet-size 1kB", "a.py --message-size 1kB"),
        ("cost", "allreduce --fidelity flow --parameter-servers 2", "allreduce --flow --servers 2"),
        ("routes", "a.graphml --path-count 3", "a.graphml -k 3"),
        (
            "topo dragonfly",
            "--routers-per-group 2 --global-links 1 --link-latency 1ns --global-link-latency 2ns",
            "--routers-per-group 2 --global-links 1 --latency 1ns --global-latency 2ns",
        ),
    ],
)
def test_aliases_set_the_same_parameters(name, arguments, alias_arguments):
    values, alias_values = (
        COMMANDS[name].make_context(name, text.split()).params for text in (arguments, alias_arguments)
    )
    assert values == alias_values


def test_cost_is_analytic_by_default():
    assert COMMANDS["cost"].make_context("cost", ["allreduce"]).params["fidelity"] is None
