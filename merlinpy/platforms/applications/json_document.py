"""JSON objects that record their source location for error messages."""

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import number, one_of

MAX_AMOUNT = 1e40


class JsonObject:
    """A JSON object with its location. A key whose value is null is treated as absent."""

    def __init__(self, values: object, source: str, path: str = "") -> None:
        self._source, self._path = source, path
        self.location = f"{source}: {path}" if path else source
        if not isinstance(values, Mapping):
            raise self.make_error(f"this should be an object in braces, and is {_abbreviate_value(values)}.")
        self.values = {key: value for key, value in values.items() if value is not None}

    def make_error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.location}: {message}")

    def get_optional[D, T](self, key: str, convert: Callable[[Any], T], default: D) -> T | D:
        return self.get_required(key, convert) if key in self.values else default

    def get_required[T](self, key: str, convert: Callable[[Any], T]) -> T:
        if key not in self.values:
            raise self.make_error(f"{key!r} is missing.")
        with prefix_errors(f"{self.location}: {key}"):
            return convert(self.values[key])

    def get_child(self, key: str) -> JsonObject:
        return JsonObject(self.values[key], self._source, self._get_child_path(key))

    def get_children(self, key: str) -> list[JsonObject]:
        path, items = self._get_child_path(key), self.get_required(key, parse_list)
        return [JsonObject(item, self._source, f"{path}[{index}]") for index, item in enumerate(items)]

    def check_keys(self, allowed_keys: Collection[str]) -> list[str]:
        """Return a note for each key outside `allowed_keys`. A probable misspelling of an absent key is an error."""
        unknown_keys = [key for key in self.values if key not in allowed_keys]
        for key in unknown_keys:
            absent_keys = set(allowed_keys) - set(self.values)
            if close_matches := difflib.get_close_matches(str(key).lower(), absent_keys, 1, 0.8):
                raise self.make_error(f"there is no key {key!r}. Did you mean {close_matches[0]!r}?")
        return [f"{self.location}: {key!r} has no meaning here, and is ignored." for key in unknown_keys]

    def _get_child_path(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key


def _abbreviate_value(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _make_type_checker[T](expected_type: type[T], type_description: str) -> Callable[[Any], T]:
    def check_type(value: Any) -> T:
        if not isinstance(value, expected_type):
            raise ConfigError(f"this should be {type_description}, and is {_abbreviate_value(value)}.")
        return value

    return check_type


parse_boolean = _make_type_checker(bool, "true or false")
parse_string = _make_type_checker(str, "text in quotes")
parse_list = _make_type_checker(list, "a list in square brackets")
parse_object = _make_type_checker(dict, "an object in braces")


def make_choice_parser(*choices: str) -> Callable[[Any], str]:
    """Return a parser of a string that is one of `choices`, ignoring case and surrounding whitespace."""
    return lambda value: one_of(*choices)(parse_string(value).strip().lower())


def parse_quantity(value: Any) -> float:
    """Parse a non-negative number of at most MAX_AMOUNT."""
    if isinstance(value, bool | list | dict) or (quantity := number(value)) < 0:
        raise ConfigError(f"this should be a number of zero or more, and is {_abbreviate_value(value)}.")
    if quantity > MAX_AMOUNT:
        raise ConfigError(f"{quantity:g} is past the limit of {MAX_AMOUNT:g}.")
    return quantity
