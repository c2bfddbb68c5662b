"""Parameters, declared once. Validation, script attributes, static types and reference docs follow from that."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from merlinpy.engine.errors import ConfigError, MissingParameterError, suggest_name

type Convert[T] = Callable[[Any], T]

REQUIRED = object()
"""The default of a parameter that must be set."""


class Field:
    """A parameter's declaration. `default` is converted, and `metadata` holds the arguments of `param`."""

    def __init__(self, default: object, metadata: dict[str, Any]) -> None:
        self.default = default
        self.metadata = metadata

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    @property
    def annotation(self) -> object:
        """The declared type of the converted value, or None."""
        import annotationlib

        return annotationlib.get_annotations(self._owner, format=annotationlib.Format.FORWARDREF).get(self._name)


def param(convert: Convert[Any], help: str, default: object = REQUIRED, *, internal: bool = False) -> Any:
    """Declare a parameter of a `Params` class.

    `convert` maps the script's value to the component's value, and raises ValueError if it is invalid. `default` uses
    the script's notation; without one the parameter is required. An `internal` parameter is set by a builder and is
    not an attribute of the script object.
    """
    metadata = {"convert": convert, "help": help, "default": default, "internal": internal}
    return Field(default if default is None or default is REQUIRED else convert(default), metadata)


def copy_param(cls: type, name: str) -> Any:
    """Declare a parameter like the parameter `name` of `cls`."""
    metadata = get_fields(cls)[name].metadata
    return param(metadata["convert"], metadata["help"], metadata["default"])


def _as_class_attribute(value: Any) -> Any:
    """Wrap a function or other descriptor so that reading it from an instance does not bind it."""
    return staticmethod(value) if hasattr(type(value), "__get__") else value


def declare[T](cls: type[T]) -> type[T]:
    """Class decorator for a `Params` class. It generates no code, because every run defines dozens of these classes."""
    fields = {name: value for name, value in vars(cls).items() if type(value) is Field}
    for name, field in fields.items():
        setattr(cls, name, _as_class_attribute(field.default))
    setattr(cls, "_own_fields", fields)  # noqa: B010
    return cls


class Params:
    """Base class of parameter declarations. Unknown names are rejected."""

    scoped: Mapping[str, Any] = {}  # values whose names are not identifiers, such as "pattern.shift"

    def __init__(self, **values: Any) -> None:
        """`values` are already converted."""
        declaration: type = type(self)
        fields = get_fields(declaration)
        for name, field in fields.items():
            if field.default is REQUIRED and name not in values:
                raise MissingParameterError(f"{name} must be set. It is: {field.metadata['help']}", name)
        if unknown_names := values.keys() - fields.keys():
            raise TypeError(f"{type(self).__name__} has no parameter {min(unknown_names)!r}")
        vars(self).update(values)

    @classmethod
    def get_scoped_converter(cls, name: str) -> Convert[Any] | None:
        """Return the converter of the scoped parameter `name`, or None if there is no such parameter."""
        return None


@cache
def get_fields(cls: type) -> dict[str, Field]:
    """Return the fields of `cls` by name, those of its bases first."""
    fields: dict[str, Field] = {}
    for base in reversed(cls.__mro__):
        if name := next((name for name, value in vars(base).items() if type(value) is Field), None):
            raise ConfigError(f"the class {base.__qualname__} needs @declare above it, for its parameter {name!r}.")
        own_fields = vars(base).get("_own_fields", {})
        fields = {name: field for name, field in fields.items() if name not in own_fields} | own_fields
    return fields


def convert_value(cls: Any, name: str, value: object) -> object:
    """Validate `value` against the declaration of `name` in `cls`, and return it converted."""
    fields = get_fields(cls)
    convert = fields[name].metadata["convert"] if name in fields else cls.get_scoped_converter(name)
    if convert is None:
        raise ConfigError(f"there is no parameter {name!r}. {suggest_name(name, fields)}")
    try:
        return convert(value)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{name}: {error}") from None


def convert_values(cls: type, values: Mapping[str, object]) -> dict[str, object]:
    converters = get_converters(cls)
    try:
        return {name: converters[name](value) for name, value in values.items() if value is not None}
    except KeyError, ValueError, TypeError:  # a scoped name or an invalid value; the slow path reports it
        pass
    return {name: convert_value(cls, name, value) for name, value in values.items() if value is not None}


@cache
def get_converters(cls: type) -> dict[str, Convert[Any]]:
    return {name: field.metadata["convert"] for name, field in get_fields(cls).items()}


def create_params(cls: Any, converted_values: Mapping[str, object]) -> Any:
    """Create an instance of `cls` from `converted` values."""
    fields = get_fields(cls)
    instance = cls(**{name: value for name, value in converted_values.items() if name in fields})
    if scoped_values := {name: value for name, value in converted_values.items() if name not in fields}:
        instance.scoped = scoped_values
    return instance


def parse_params(cls: Any, values: Mapping[str, object]) -> Any:
    """Create an instance of `cls` from unconverted `values`."""
    return create_params(cls, convert_values(cls, values))


class ParamsFactory:
    """Creates instances that read the converted `shared_values` from their class and store only their overrides."""

    def __init__(self, cls: type, shared_values: Mapping[str, object]) -> None:
        self._cls = cls
        self._shared_values = shared_values
        self._converters = get_converters(cls)
        self._subclass: Any = None
        self._valid_names: set[tuple[str, ...]] = set()  # the overridden names that make a complete instance

    def create_instance(self, overrides: Mapping[str, object]) -> Any:
        """Create an instance with the unconverted `overrides` applied."""
        if self._subclass is not None and tuple(overrides) in self._valid_names:  # the fast path of a large network
            instance, converters = object.__new__(self._subclass), self._converters
            try:
                for name, value in overrides.items():
                    if value is None:
                        break
                    setattr(instance, name, converters[name](value))
                else:
                    return instance
            except ValueError, TypeError:  # an invalid value, which `convert_values` reports
                pass
        converted_values = convert_values(self._cls, overrides) if overrides else {}
        names = tuple(converted_values)
        if names not in self._valid_names:
            instance = create_params(self._cls, {**self._shared_values, **converted_values})
            if not instance.scoped:
                self._valid_names.add(names)
            return instance
        if self._subclass is None:
            namespace = {name: _as_class_attribute(value) for name, value in self._shared_values.items()}
            self._subclass = type(self._cls.__name__, (self._cls,), namespace | {"__reduce__": self._create_reducer()})
        instance = object.__new__(self._subclass)
        for name, value in converted_values.items():
            setattr(instance, name, value)
        return instance

    def _create_reducer(self) -> Callable[[Any], object]:
        """Return a `__reduce__` that copies or pickles an instance as one of the declared class."""
        return lambda instance: (create_params, (self._cls, {**self._shared_values, **vars(instance)}))


def anything[T](value: T) -> T:
    return value


def integer(least: int | None = None, most: int = 2**31 - 1) -> Convert[int]:
    minimum = -most if least is None else least

    def convert_integer(value: Any) -> int:
        if type(value) is int and minimum <= value <= most:
            return value
        try:
            parsed_value = int(value) if isinstance(value, str) or float(value).is_integer() else operator.index(value)
        except ValueError, TypeError, OverflowError:
            raise ConfigError(f"{value!r} is not a whole number.") from None
        if not minimum <= parsed_value <= most:
            raise ConfigError(f"{value!r} is out of range. It must lie between {minimum:,} and {most:,}.")
        return parsed_value

    return convert_integer


def number(value: Any) -> float:
    try:
        parsed_value = float(value)
    except ValueError, TypeError, OverflowError:
        parsed_value = math.nan
    if not math.isfinite(parsed_value):
        raise ConfigError(f"{value!r} is not a number.")
    return parsed_value


def parse_fraction(value: Any) -> float:
    parsed_value = number(value)
    if not 0 <= parsed_value <= 1:
        raise ConfigError(f"{value!r} must lie between 0 and 1.")
    return parsed_value


def positive(convert: Convert[Any]) -> Convert[Any]:
    def convert_positive(value: object) -> Any:
        parsed_value = convert(value)
        if parsed_value <= 0:
            raise ConfigError(f"{value!r} must be more than zero.")
        return parsed_value

    return convert_positive


def boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    text = str(value).strip().lower()
    if text in ("true", "t", "yes", "y", "on", "1"):
        return True
    if text in ("false", "f", "no", "n", "off", "0"):
        return False
    raise ConfigError(f"{value!r} is neither true nor false.")


def one_of(*choices: str) -> Convert[str]:
    def convert_choice(value: object) -> str:
        if value not in choices:
            raise ConfigError(f"{value!r} is unknown. {suggest_name(value, choices)}")
        return str(value)

    return convert_choice


def several[T](convert: Convert[T]) -> Convert[tuple[T, ...]]:
    """Return a converter from one value, a sequence, or SST's text form "[a, b]" to a tuple."""

    def convert_each(value: Any) -> tuple[T, ...]:
        if isinstance(value, str):
            text = value.strip()
            items = text[1:-1].split(",") if text.startswith("[") and text.endswith("]") else [text]
            value = [item.strip(" '\"") for item in items if item.strip()]
        elif not isinstance(value, Iterable):
            value = [value]
        return tuple(map(convert, value))

    return convert_each
