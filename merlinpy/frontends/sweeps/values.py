"""Parses sweep parameters and their values from the command line."""

import re
import shlex
from decimal import Decimal
from typing import Any

from merlinpy.api.script.overrides import split_assignment
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.experiment.attributes import parse_assignment
from merlinpy.frontends.experiment.yaml_tree import parse_plain_value
from merlinpy.frontends.sweeps.plan import MAX_POINTS

_NUMBER = r"(-?(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20}))"
_RANGE = re.compile(rf"{_NUMBER}\.\.{_NUMBER}(?::{_NUMBER})?", re.ASCII)


def parse_axis(text: str) -> tuple[str, list[Any]]:
    """Parse KEY=A,B,C. Each value is YAML, or a range such as 0.1..0.9:0.2."""
    key, values_text = split_assignment(text, "--vary")
    return key, parse_value_list(values_text, f"--vary {text}")


def parse_value_list(text: str, location: str) -> list[Any]:
    items = parse_plain_value(f"[{text}]", location)
    if not isinstance(items, list):
        raise ConfigError(f"{location}: write the values with commas between them.")
    if len(items) == 1 and isinstance(items[0], list) and text.strip().startswith("["):
        items = items[0]  # brackets around the whole list
    return [value for item in items for value in _expand_range(item, location)]


def _expand_range(item: Any, location: str) -> list[Any]:
    match = _RANGE.fullmatch(item) if isinstance(item, str) else None
    if not match:
        return [item]
    first_value, last_value, step = map(Decimal, match.groups("1"))
    is_integer = not any("." in number for number in match.groups(""))
    if step <= 0 or last_value < first_value or not (is_integer or match[3]):
        raise ConfigError(f"{location}: write a range as FIRST..LAST:STEP, going up, such as 0.1..0.9:0.2.")
    value_count = int((last_value - first_value) / step) + 1
    if value_count > MAX_POINTS:
        raise ConfigError(f"{location}: the range has {value_count:,} values, and the limit is {MAX_POINTS:,}.")
    return [(int if is_integer else float)(first_value + index * step) for index in range(value_count)]


def parse_case(text: str) -> tuple[str, dict[str, Any]]:
    """Parse 'NAME: KEY=VALUE KEY=VALUE'. Without NAME, the whole text is the case's name."""
    name_match = re.match(r"([^=]*?):(.*)", text, re.DOTALL)
    name, settings_text = name_match.groups() if name_match else (text, text)
    try:
        tokens = shlex.split(settings_text)
    except ValueError as error:
        raise ConfigError(f"--case {text}: {error}.") from None
    return name.strip(), dict(parse_assignment(token.rstrip(","), "--case") for token in tokens)
