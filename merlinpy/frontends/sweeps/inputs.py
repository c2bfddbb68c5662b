"""The named inputs of a sweep: the files that its parameters, its experiment or its script name literally."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.experiment.yaml_tree import read_yaml
from merlinpy.frontends.sweeps.point import PointJob


class NamedInputs:
    """`paths` and `digests` are keyed by the name with which the sweep refers to each file."""

    def __init__(self, jobs: Iterable[PointJob]) -> None:
        self.paths: dict[str, str] = {}
        references = {
            (name, os.path.dirname(job.file))
            for job in jobs
            for name in _iterate_strings([job.file, job.args, job.options, job.overrides])
        }
        for name, directory in sorted(references):
            self._add_name(name, directory)
        self._versions = {name: _get_version(path) for name, path in self.paths.items()}
        self.digests = {name: _compute_digest(path) for name, path in self.paths.items()}

    def list_changed(self) -> list[str]:
        """Return the paths of the files whose contents have changed since construction."""
        names = (name for name, path in self.paths.items() if _get_version(path) not in (None, self._versions[name]))
        return sorted({self.paths[name] for name in names if _compute_digest(self.paths[name]) != self.digests[name]})

    def _add_name(self, name: str, directory: str) -> None:
        """Add the files that `name` may denote, relative to the working directory or to `directory`."""
        for path in (name, name.rpartition("=")[2], name.partition(":")[0]):  # also --graph=FILE and FILE:Class
            for candidate in (os.path.expanduser(path), os.path.join(directory, path)):
                self._add_file(os.path.normpath(candidate), candidate)

    def _add_file(self, name: str, path: str) -> None:
        if name in self.paths or not os.path.isfile(path):
            return
        self.paths[name] = os.path.abspath(path)
        directory = os.path.dirname(path)
        with suppress(OSError, SyntaxError, ConfigError):  # the points report an invalid file
            if path.lower().endswith(".py"):
                self._scan_script(path, directory)
            elif path.lower().endswith((".yaml", ".yml")):
                for node in read_yaml(path).iterate_subtree():
                    if isinstance(node.value, str):
                        self._add_name(node.value, directory)

    def _scan_script(self, path: str, directory: str) -> None:
        literals = []
        for node in ast.walk(ast.parse(Path(path).read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                literals.append((node.lineno, node.col_offset, node.value))
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, directory)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self._add_module(node.module, directory)
        # A path may be joined from several literals, as in `Path("data") / "graph.graphml"`.
        prefixes = {""}
        for *_, literal in sorted(literals):
            for name in {os.path.join(prefix, literal) for prefix in prefixes}:
                self._add_name(name, directory)
                if literal.strip("./") and (os.path.isdir(name) or os.path.isdir(os.path.join(directory, name))):
                    prefixes.add(name)

    def _add_module(self, module: str, directory: str) -> None:
        """Add the source files of the top-level package of `module`, unless it is an installed library."""
        package = module.partition(".")[0]
        if package in ("merlinpy", "sst", *sys.stdlib_module_names):
            return
        search_path = [entry for entry in sys.path if not entry.endswith(("site-packages", "dist-packages"))]
        spec = PathFinder.find_spec(package, [os.path.abspath(directory), *search_path])
        if spec is None:
            return
        for location in spec.submodule_search_locations or ():
            for source_path in sorted(Path(location).rglob("*.py")):
                self._add_file(f"{package}/{source_path.relative_to(location)}", str(source_path))
        if spec.origin and not spec.submodule_search_locations:
            self._add_file(f"module {package}", spec.origin)


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)


def _get_version(path: str) -> tuple[int, int] | None:
    """Return the size and modification time of `path`, or None if it has been removed."""
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result.st_size, stat_result.st_mtime_ns


def _compute_digest(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"
