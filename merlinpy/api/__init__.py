"""The script API. Its public names are those of `merlinpy`, imported on first use."""

from typing import Any

from merlinpy.api import exports

__all__ = exports.STAR_NAMES


def __getattr__(name: str) -> Any:
    if name not in exports.PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return exports.load_export(name)
