"""The `merlinpy info` command, which lists components and their parameters."""

import shutil

import click

from merlinpy.api.class_registry import component_class
from merlinpy.cli._help import SectionedCommand
from merlinpy.engine import registry
from merlinpy.engine.errors import ConfigError
from merlinpy.tools.reference import render
from merlinpy.tools.reference.entries import CATEGORIES, create_entries, list_entries


@click.command(cls=SectionedCommand, epilog=f"Kinds: {', '.join(CATEGORIES)}.")
@click.argument("name", required=False)
@click.option("--brief", is_flag=True, help="List only names and summaries.")
@click.option("--markdown", is_flag=True, help="Write Markdown.")
@click.option("--built-in", is_flag=True, help="Omit the components of other packages.")
def info(name: str | None, brief: bool, markdown: bool, built_in: bool) -> None:
    """List every component with its parameters, statistics and slots.

    NAME is one component, to show in detail, or a kind to list.
    """
    if brief and markdown:
        raise ConfigError("--brief and --markdown are mutually exclusive.")
    terminal_width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    if name is not None and name not in CATEGORIES:
        cls = component_class(name)
        entries = [entry for entry in list_entries() if entry.cls is cls] or list(create_entries(cls, [name]))
        if not entries:
            raise ConfigError(f"{name} goes in no slot. `merlinpy info --brief` lists the components.")
        if not (markdown or brief):
            click.echo(render.format_details(entries[0], terminal_width))
            return
    else:
        for error in [] if built_in else registry.load_all_installed():
            click.echo(f"merlinpy: {error}", err=True)
        entries = [
            entry for entry in list_entries() if name in (None, entry.category) and (entry.is_built_in or not built_in)
        ]
    has_preface = built_in and name is None
    click.echo(
        render.format_markdown(entries, has_preface) if markdown else render.format_text(entries, terminal_width, brief)
    )
