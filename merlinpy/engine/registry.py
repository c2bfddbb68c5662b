"""The registry of component classes by name."""

from collections.abc import Callable
from typing import Any

from merlinpy.engine.errors import ConfigError, suggest_name

_classes: dict[str, type] = {}
built_in_loaders: list[Callable[[str], None]] = []
"""Callbacks that register the built-in class of a name, or all their classes if the name is unknown."""


def register_class(name: str, cls: type) -> None:
    """Register `cls` as `name`, replacing any earlier class, as when a notebook cell runs again."""
    _classes[name] = cls


def is_registered(name: str) -> bool:
    return name in _classes


def _load_built_in(name: str) -> None:
    for loader in built_in_loaders:
        loader(name)


def get_registered_classes() -> dict[str, type]:
    return dict(_classes)


def load_all_installed() -> list[str]:
    """Register the classes of all entry points, and return an error message for each that fails to load."""
    from merlinpy.engine import installed

    _load_built_in("")  # an entry point cannot replace a built-in class
    errors = []
    for name, entry_points in installed.list_entry_points().items():
        try:
            _classes.setdefault(name, installed.load_class(entry_points))
        except installed.PluginError as error:
            errors.append(str(error))
    return errors


def _load_installed(name: str) -> None:
    from merlinpy.engine import installed

    if entry_points := installed.list_entry_points().get(name):
        register_class(name, installed.load_class(entry_points))
    else:
        load_all_installed()  # a module may register names without entry points, and suggestions need all names


def find_class(name: str, base: type) -> type:
    """Return the subclass of `base` that is registered, or provided by an entry point, as `name`."""
    if name not in _classes:
        _load_built_in(name)
    if name not in _classes:
        _load_installed(name)
    cls = _classes.get(name)
    if cls is None or not issubclass(cls, base):
        choices = [registered_name for registered_name, candidate in _classes.items() if issubclass(candidate, base)]
        kind_name = "component" if base is object else base.__name__
        library, separator, _ = name.partition(".")
        if separator and not any(registered_name.startswith(f"{library}.") for registered_name in _classes):
            raise ConfigError(
                f"merlinpy has no {kind_name} named {name!r}: it does not model SST's library {library!r}. "
                "Use one of Merlin's, or write the component as a Python class."
            )
        raise ConfigError(f"merlinpy has no {kind_name} named {name!r}. {suggest_name(name, choices)}")
    return cls


def resolve_class(kind: object) -> Any:
    """Return the class of `kind`, which is a registered name, a class or a script object."""
    return find_class(kind, object) if isinstance(kind, str) else kind if isinstance(kind, type) else type(kind)


def get_registered_name(kind: object) -> str:
    """Return the registered name of a class or object, or of its nearest registered base class."""
    names = {cls: name for name, cls in _classes.items()}
    bases = (kind if isinstance(kind, type) else type(kind)).__mro__
    return next((names[base] for base in bases if base in names), bases[0].__name__)
