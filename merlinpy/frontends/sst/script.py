"""Runs an SST config script."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

from merlinpy.api.script.execution import execute_graph
from merlinpy.api.script.session import Session
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.sst.sst_modules import install_sst_modules
from merlinpy.report.run_results import Results


def run_script(path: str, args: Sequence[str], session: Session) -> Results:
    """Run the script, and then the network that it has built, unless the script has run or started it."""
    with open(path, "rb") as file:
        source = file.read()
    code = compile(source, os.path.abspath(path), "exec")
    with install_sst_modules(code, session), _enter_main_module(path, args) as module:
        try:
            exec(code, vars(module))
        except ConfigError as error:
            raise ConfigError(f"{_format_location(error, module.__file__, path)}: {error}") from None
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("sst."):
                raise
            location = _format_location(error, module.__file__, path)
            raise ConfigError(f"{location}: merlinpy has no {error.name}.") from None
        except SystemExit as exit_request:
            if exit_request.code or not session.graph.components:
                raise
        if session.finish_stepped_run is not None and session.is_graph_used:
            return session.finish_stepped_run()
        if session.results is not None and session.is_graph_used:
            return session.results
        return execute_graph(session.graph, session, is_script_finished=True)


def _format_location(error: Exception, filename: str | None, display_path: str) -> str:
    import traceback

    frames = traceback.walk_tb(error.__traceback__)
    line_numbers = [line_number for frame, line_number in frames if frame.f_code.co_filename == filename]
    return f"{display_path}, line {line_numbers[-1]}" if line_numbers else display_path


def _get_import_directory(module: object) -> str:
    """Return the directory from which the top-level `module` was imported."""
    spec = getattr(module, "__spec__", None)
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return os.path.dirname(os.path.abspath(location)) if location else ""


def _uses_sst(name: str) -> bool:
    """Return whether the module `name`, such as a shared platform file, has imported this run's `sst`."""
    members = getattr(sys.modules[name], "__dict__", {})
    return name.partition(".")[0] not in ("merlinpy", "sst") and ("sst" in members or "PlatformDefinition" in members)


@contextmanager
def _enter_main_module(path: str, args: Sequence[str]) -> Iterator[ModuleType]:
    """Set up `__main__`, `sys.argv` and `sys.path` as `python script.py` does, and restore them on exit."""
    module = ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    directory = os.path.dirname(module.__file__)
    argv, search_path, modules = sys.argv, sys.path[:], dict(sys.modules)
    sys.argv = [path, *args]
    sys.path[:] = [directory, *search_path, "."]
    sys.modules["__main__"] = module
    try:
        yield module
    finally:
        # The script's modules may build components at import time, so they are unloaded for the next run.
        added_paths = {os.path.abspath(entry) for entry in sys.path if entry not in search_path}
        imported_names = set(sys.modules) - set(modules)
        top_level_names = (name for name in imported_names if "." not in name)
        packages = {name for name in top_level_names if _get_import_directory(sys.modules[name]) in added_paths}
        for name in imported_names:
            if name.partition(".")[0] in packages or _uses_sst(name):
                del sys.modules[name]
        sys.argv, sys.path[:], sys.modules["__main__"] = argv, search_path, modules["__main__"]
