"""Function signatures, for calls that a file, a command or a script describes."""

from annotationlib import Format
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inspect import Signature


def get_signature(function: Callable[..., object]) -> Signature:
    """Return the signature with annotations as strings, since they may name imports for type checkers only."""
    import inspect  # slow to import, and most runs need no signature

    return inspect.signature(function, annotation_format=Format.STRING)
