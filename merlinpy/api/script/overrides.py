"""Hooks with which a caller overrides the values that a script sets, without editing the script."""

from contextvars import ContextVar
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import ComponentGraph


class Overrides:
    """The default hooks, which override nothing."""

    def on_template_created(self, template: Any) -> None:
        """Called after the script has constructed `template`."""

    def resolve_value(self, template: Any, name: str, value: Any) -> Any:
        """Return the value to store when the script assigns `value` to the attribute `name` of `template`."""
        return value

    def on_graph_ready(self, graph: ComponentGraph) -> None:
        """Called when `graph` is complete, before its components are constructed."""

    def resolve_directory(self, directory: str) -> str:
        """Return the actual output directory for files that the input directs to `directory`."""
        return directory


active_overrides = ContextVar("overrides", default=Overrides())  # noqa: B039


def split_assignment(text: str, option: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not (key.strip() and separator and value.strip()):
        raise ConfigError(f"{option} {text}: write KEY=VALUE, such as routing=ugal.")
    return key.strip(), value
