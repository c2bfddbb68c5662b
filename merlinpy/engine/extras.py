"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from merlinpy.engine.errors import ConfigError


class MissingExtraError(ConfigError, ImportError):
    """A feature needs a package from one of merlinpy's extras."""


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of `feature`, so that a missing package gives the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"Install it: pip install 'merlinpy[{extra}]'"
        raise MissingExtraError(f"{feature} needs the extra {extra} ({error}). {advice}") from None
