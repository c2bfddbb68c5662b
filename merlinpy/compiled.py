"""Chooses between the compiled engine and its source, before either is imported."""

import json
import os
import sys
import zlib
from importlib import import_module
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    SourceFileLoader,
)
from types import ModuleType
from typing import Any

_ROOT = os.path.dirname(__file__)
_LIBRARY = "_engine__mypyc"


class _EngineImporter(ExtensionFileLoader):
    """Finds and loads the compiled modules, which are all in one shared library."""

    def __init__(self, source_names: list[str]) -> None:
        super().__init__(_LIBRARY, os.path.join(_ROOT, _LIBRARY + EXTENSION_SUFFIXES[0]))
        self._module_names = {"merlinpy." + name.removesuffix(".py").replace("/", ".") for name in source_names}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name in self._module_names else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        import_module(f"merlinpy.{_LIBRARY}")
        symbol = spec.name.replace(".", "___")
        module = super().create_module(ModuleSpec(symbol, self, origin=self.path))
        del sys.modules[symbol]
        return module


def _read_build_record() -> dict[str, Any]:
    try:
        with open(os.path.join(_ROOT, "_build.json"), "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def _check_build(build_record: dict[str, Any]) -> str:
    if os.environ.get("MERLINPY_UNCOMPILED", "0") not in ("", "0"):
        return "MERLINPY_UNCOMPILED is set"
    if not build_record:
        return "this copy of merlinpy has not been built. Run `pip install -e .` in it"
    if "failure" in build_record:
        return f"{build_record['failure']}. Install a C compiler and the Python headers, then install merlinpy again"
    # A compiled module would silently hide an edit to its source.
    for name, checksum in build_record["checksums"].items():
        if _compute_checksum(name) != checksum:
            return f"merlinpy/{name} has changed since it was compiled. Run `pip install -e .` again"
    if build_record.get("suffix") != EXTENSION_SUFFIXES[0]:
        return "it was built for another version of Python. Install merlinpy again"
    return ""


def _compute_checksum(name: str) -> int | None:
    try:
        with open(f"{_ROOT}/{name}", "rb", buffering=0) as file:
            return zlib.crc32(file.read())
    except FileNotFoundError:
        return None


def _create_source_finder(path: str) -> FileFinder:
    if not (path + os.sep).startswith(_ROOT + os.sep):
        raise ImportError(path)
    return FileFinder(path, (SourceFileLoader, SOURCE_SUFFIXES))


_build_record = _read_build_record()
_reason = _check_build(_build_record)
if _reason:  # also ignore the binaries that other releases have left in a clone
    sys.path_hooks.insert(0, _create_source_finder)
    sys.path_importer_cache.pop(_ROOT, None)
else:
    sys.meta_path.insert(0, _EngineImporter(_build_record["modules"]))


def get_uncompiled_reason() -> str:
    """Return why the engine runs from source, or an empty string if it is compiled."""
    return _reason
