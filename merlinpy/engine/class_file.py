"""Loads a user's class that an option names as FILE.py:CLASS."""

import os
from typing import Any

from merlinpy.engine.errors import ConfigError


def resolve_class(value: Any) -> Any:
    """Return the class that the text FILE.py:CLASS names, or any other `value` unchanged."""
    if not isinstance(value, str) or not (":" in value or value.endswith(".py")):
        return value
    path, separator, class_name = value.rpartition(":")
    if not separator:
        raise ConfigError(f"name a class of the file, as in {value}:CLASS.")
    if not os.path.isfile(path):
        raise ConfigError(f"there is no file {path}.")
    import runpy

    namespace = runpy.run_path(path)
    if class_name not in namespace:
        raise ConfigError(f"{path} defines no class {class_name!r}.")
    return namespace[class_name]
