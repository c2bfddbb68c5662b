"""The `merlinpy examples` command, which copies the example files to a new directory."""

import os
import shlex
import shutil
from importlib import metadata
from pathlib import Path

import click

from merlinpy.cli._help import SectionedCommand
from merlinpy.engine.errors import ConfigError, OutputError

_DIRECTORIES = ("examples", "graphs", "topologies")
_SAMPLE_FILE = "graphs/slimfly-50.graphml"


def _find_data_directory() -> Path:
    """Return the repository root if merlinpy runs from a clone, otherwise the installed data directory."""
    repository = Path(__file__).parents[2]
    if (repository / _SAMPLE_FILE).exists():
        return repository
    for file in metadata.files("merlinpy") or ():
        if file.match(_SAMPLE_FILE) and (path := Path(str(file.locate()))).exists():
            return path.parents[1]
    raise ConfigError("this copy of merlinpy was installed without its examples. They are in its source archive.")


@click.command(cls=SectionedCommand)
@click.argument("directory", default="merlinpy-examples")
def examples(directory: str) -> None:
    """Copy the example scripts, graphs and experiments into the new DIRECTORY. [default: merlinpy-examples]"""
    data_directory = _find_data_directory()
    if any(Path(directory).resolve().is_relative_to((data_directory / name).resolve()) for name in _DIRECTORIES):
        raise ConfigError(f"{directory} is inside the examples. Name another directory.")
    try:
        os.makedirs(directory)
    except OSError as error:
        raise ConfigError(f"cannot create {directory}: {error.strerror}. Name a new directory.") from None
    try:
        for name in _DIRECTORIES:
            shutil.copytree(data_directory / name, Path(directory, name), ignore=shutil.ignore_patterns("__pycache__"))
    except BaseException as error:
        shutil.rmtree(directory)
        if isinstance(error, shutil.Error):  # error.args[0] lists (source, destination, reason) per failed file
            raise OutputError(f"cannot write {directory}: {error.args[0][0][2]}.") from None
        raise
    click.echo(f"Copied {', '.join(_DIRECTORIES)}. Try: cd {shlex.quote(directory)} && merlinpy run {_SAMPLE_FILE}")
