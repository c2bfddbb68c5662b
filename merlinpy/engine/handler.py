"""Callbacks that compiled code can call without going through the interpreter."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64


class Handler:
    def invoke_callback(self, value: i64) -> bool:
        """Handle an event. A notify handler stays registered for as long as it returns True."""
        raise NotImplementedError


@final
class _FunctionHandler(Handler):
    def __init__(self, function: Callable[[int], object]) -> None:
        self._function = function

    def invoke_callback(self, value: i64) -> bool:
        stays_registered = self._function(value)
        return stays_registered is None or bool(stays_registered)


def wrap_handler(handler: Handler | Callable[[int], object] | None) -> Handler | None:
    """Wrap a Python function. It stays registered unless it returns False."""
    return handler if handler is None or isinstance(handler, Handler) else _FunctionHandler(handler)
