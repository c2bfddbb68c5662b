"""Deserializes the results that `--json` writes."""

from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from merlinpy.engine.errors import ConfigError
from merlinpy.report.results.model import FORMAT, RunData

_get_type_hints = cache(get_type_hints)


def deserialize_results[Data: RunData](expected_type: type[Data], data: Any) -> Data:
    """Convert `data` to `expected_type`. Unknown keys are ignored, since later versions may add keys."""
    if not isinstance(data, dict) or "format" not in data or "packets" not in data:
        raise ConfigError("these are not the results of a run. Give what `merlinpy run --json` wrote.")
    if data["format"] != FORMAT:
        raise ConfigError(f"these results have format {data['format']!r}, and this merlinpy reads format {FORMAT}.")
    results: Data = _deserialize_value(expected_type, data, "results")
    return results


def _deserialize_value(expected_type: Any, value: Any, key_path: str) -> Any:
    if expected_type is Any:
        return value
    if isinstance(expected_type, UnionType):
        if value is None and NoneType in get_args(expected_type):
            return None
        expected_type = type(value) if type(value) in get_args(expected_type) else get_args(expected_type)[0]
    is_record = is_dataclass(expected_type) or hasattr(expected_type, "_fields")
    runtime_type = dict if is_record else get_origin(expected_type) or expected_type
    is_valid = isinstance(value, (int, float) if runtime_type is float else runtime_type)
    if not is_valid:
        raise ConfigError(f"{key_path} should be of type {runtime_type.__name__}, and is {str(value)[:40]!r}.")
    if runtime_type is list:
        return [_deserialize_value(get_args(expected_type)[0], item, key_path) for item in value]
    if not is_record:
        return value
    type_hints = _get_type_hints(expected_type)
    field_values = {
        name: _deserialize_value(type_hints[name], item, f"{key_path}.{name}")
        for name, item in value.items()
        if name in type_hints
    }
    try:
        return expected_type(**field_values)
    except TypeError:
        raise ConfigError(f"{key_path} lacks {', '.join(name for name in type_hints if name not in value)}.") from None
