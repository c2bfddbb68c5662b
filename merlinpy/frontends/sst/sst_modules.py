"""Provides the `sst` and `sst.merlin.*` modules for the duration of a script's run."""

import collections
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import CodeType, ModuleType
from typing import Any

from merlinpy.api import exports
from merlinpy.api.script.session import Session
from merlinpy.engine.errors import UnknownAttributeError, suggest_name

type _Loaders = dict[str, Callable[[], Any]]

# A script that uses one of these names can read a global variable that its code does not name.
_REFLECTIVE_NAMES = {
    *("globals", "locals", "vars", "dir", "eval", "exec", "modules", "__main__", "__import__", "__all__"),
    *("import_module", "loadPlatformFile", "breakpoint", "pdb", "code", "inspect", "f_globals", "__globals__"),
}


class _LazyModule:
    """A module that is imported at first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def _list_code_names(code: CodeType) -> set[str]:
    """Return the global, attribute and module names that `code` and its nested functions and classes use."""
    nested_names = (_list_code_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested_names)


def _find_used_names(script: CodeType) -> set[str] | None:
    """Return the names that `script` can read from its globals, or None if they cannot be determined."""
    names = _list_code_names(script)
    directory = os.path.dirname(script.co_filename)
    # A sibling module may import the script's globals.
    has_sibling_import = any(os.path.exists(os.path.join(directory, f"{name}.py")) for name in names)
    return None if has_sibling_import or names & _REFLECTIVE_NAMES else names


class _ModuleFactory:
    """Creates modules whose members are imported on first use."""

    def __init__(self, script: CodeType, session: Session) -> None:
        self._script = script
        self._session = session
        self._used_names = _find_used_names(script)

    def create_module(self, name: str, list_loaders: Callable[[], _Loaders]) -> ModuleType:
        list_loaders = cache(list_loaders)

        def load_attribute(attribute: str) -> Any:
            if attribute.startswith("__") and attribute != "__all__":
                raise AttributeError(attribute)
            self._session.uses_sst = True
            loaders = list_loaders()
            if attribute == "__all__":
                return self._select_star_names(list(loaders), sys._getframe(1).f_code)
            if attribute not in loaders:
                suggestion = suggest_name(attribute, loaders)
                raise UnknownAttributeError(f"merlinpy's {name} has no {attribute!r}. {suggestion}")
            return vars(module).setdefault(attribute, loaders[attribute]())

        module = ModuleType(name)
        vars(module).update(__getattr__=load_attribute, __dir__=lambda: list(list_loaders()))
        return module

    def _select_star_names(self, names: list[str], importer: CodeType) -> list[str]:
        """Limit the script's `import *` to the names that it uses. Importing all would double the start-up time."""
        used_names = self._used_names if importer is self._script else None
        return [name for name in names if name[0] != "_" and (used_names is None or name in used_names)]


def _create_loaders(rows: exports.Rows) -> _Loaders:
    return {name: partial(exports.load_export, name) for name in rows}


def _list_pymerlin_loaders() -> _Loaders:
    from merlinpy.api.sst import pymerlin_api

    loaders: _Loaders = {name: partial(getattr, pymerlin_api, name) for name in pymerlin_api.__all__}
    return loaders | _create_import_loaders("sst", "sys") | {"debug": int, "_params": pymerlin_api.Params}


def _create_import_loaders(*module_names: str) -> _Loaders:
    return {name: partial(importlib.import_module, name) for name in module_names}


def _create_modules(factory: _ModuleFactory) -> dict[str, ModuleType]:
    loaders = {name: _create_loaders(rows) for name, rows in exports.SST_MODULES.items()}
    loaders |= {"sst.merlin.router": {}, "sst.ember": _create_loaders(exports.EMBER)}
    loaders["sst.firefly"] = loaders["sst.ember"]
    # SST's modules re-export their imports, and scripts depend on those names.
    base_loaders = loaders["sst.merlin.base"] | _create_import_loaders("sst", "copy", "random", "re")
    base_loaders |= {"deque": lambda: collections.deque, "import_module": lambda: importlib.import_module}
    loaders["sst.merlin.topology"] |= {"nx": lambda: _LazyModule("networkx"), "os": lambda: os}
    loaders["sst.merlin.topology"]["defaultdict"] = lambda: collections.defaultdict
    modules = {"sst.merlin": factory.create_module("sst.merlin", _list_pymerlin_loaders)}
    for name, members in loaders.items():
        modules[name] = factory.create_module(name, (members if name == "sst" else base_loaders | members).copy)
    for name, module in modules.items():
        parent, _, attribute = name.rpartition(".")
        if parent:
            vars(modules[parent]).update({attribute: module, "__path__": []})
    return modules


@contextmanager
def install_sst_modules(script: CodeType, session: Session) -> Iterator[None]:
    modules = _create_modules(_ModuleFactory(script, session))
    previous_modules = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(previous_modules)
