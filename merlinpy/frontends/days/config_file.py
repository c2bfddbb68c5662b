"""Reads the TOML of a Days config, and applies the `--set` overrides."""

import io
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from merlinpy.api.script.overrides import split_assignment
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_text
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.converters import make_table_converter
from merlinpy.frontends.days.version import detect_version

MAX_BYTES = 100 * 2**20

type Overrides = Mapping[str, Any] | Iterable[str]


def read_config(path: str, overrides: Overrides = (), version: int | None = None) -> keys.Config:
    text = read_text(path, MAX_BYTES)
    with prefix_errors(path):
        return _parse_config(text, overrides, version)


def _parse_config(text: str, overrides: Overrides, version: int | None) -> keys.Config:
    try:
        values = tomllib.loads(io.StringIO(text, newline=None).getvalue())  # with universal newlines
    # `tomllib` also raises ValueError for an integer with thousands of digits.
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"this is not TOML: {error}.") from None
    for key, value in _parse_overrides(overrides):
        _set_value(values, key.split("."), value, key)
    values |= {"days_version": version} if version else {}
    if isinstance(workload := values.get("workload"), dict) and "aicb" in workload:  # SimAI.conf describes the switch
        values.setdefault("switch", {"capacity": 0, "discipline": "FIFO", "drop": "TailDrop"})
    config: keys.Config = make_table_converter(keys.Config)(values)
    config.report_interval = config.report_interval or config.log_interval
    config.days_version = detect_version(config, values)
    return config


def _parse_overrides(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    assignments = [overrides] if isinstance(overrides, str) else list(overrides)
    return [(key, _parse_value(text)) for key, text in (split_assignment(text, "--set") for text in assignments)]


def _parse_value(text: str) -> Any:
    """Parse `text` as a TOML value, or else as an unquoted string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text.strip()


def _set_value(container: Any, names: list[str], value: Any, key: str) -> None:
    """Set `value` at the key path `names`. In a list, a decimal name is an index; any other applies to all items."""
    name, *remaining_names = names
    if isinstance(container, list) and not name.isdecimal():
        for item in container:
            _set_value(item, names, value, key)
        return
    is_valid_index = isinstance(container, list) and len(name) <= 18 and int(name) < len(container)
    if not (is_valid_index or isinstance(container, dict)):
        raise ConfigError(f"{key}: {name!r} is not a table key or list index in the config.")
    index: Any = int(name) if isinstance(container, list) else name
    if remaining_names:
        child = container.setdefault(name, {}) if isinstance(container, dict) else container[index]
        _set_value(child, remaining_names, value, key)
    else:
        container[index] = value
