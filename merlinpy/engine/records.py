"""Dataclasses with a low definition cost. Every run imports a few dozen, and uses few of them.

Importing `dataclasses` and applying its decorator to these classes would take a tenth of the start-up time.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, dataclass_transform

_NO_DEFAULT: Any = object()


class _FieldOptions(dict[str, Any]):
    """The keyword arguments of `dataclasses.field`."""


def field(*, default_factory: Callable[[], Any] | None = None, repr: bool = True, compare: bool = True) -> Any:
    """As `dataclasses.field`, for a `record`."""
    options = _FieldOptions(repr=repr, compare=compare)
    if default_factory is not None:
        options["default_factory"] = default_factory
    return options


class _LazyClassAttribute:
    """Replaces itself with `create(cls)` on first access."""

    def __init__(self, create: Callable[[Any], Any]) -> None:
        self._create = create

    def __set_name__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        value = self._create(self._cls)
        setattr(self._cls, self._name, value)
        return value.__get__(instance, owner) if callable(value) else value


@dataclass_transform(field_specifiers=(field,))
def record[T](cls: type[T]) -> type[T]:
    """As `dataclass(slots=True)` for a class without bases. The functions of `dataclasses` accept the result."""
    namespace = {name: value for name, value in vars(cls).items() if name not in ("__dict__", "__weakref__")}
    field_options = {}
    for name in cls.__annotations__:
        value = namespace.pop(name) if name in namespace else _FieldOptions()
        field_options[name] = value if isinstance(value, _FieldOptions) else {"default": value}
    namespace |= {
        "__qualname__": cls.__qualname__,
        "__slots__": tuple(field_options),
        "__match_args__": tuple(field_options),
        "_field_options": field_options,
        "__init__": _LazyClassAttribute(_compile_init),
        "__eq__": _are_records_equal,
        "__repr__": _format_record,
        "__replace__": _replace_fields,
        "__dataclass_fields__": _LazyClassAttribute(lambda cls: _create_dataclass(cls).__dataclass_fields__),
        "__dataclass_params__": _LazyClassAttribute(lambda cls: _create_dataclass(cls).__dataclass_params__),
    }
    return type(cls.__name__, cls.__bases__, namespace)


def get_field_names(cls: Any) -> tuple[str, ...] | None:
    """Return the field names of a record or a dataclass, or None for another class."""
    defining_class = next((base for base in cls.__mro__ if "__dataclass_fields__" in vars(base)), None)
    if defining_class is None:
        return None
    if "_field_options" in vars(defining_class):
        return tuple(cls._field_options)
    import dataclasses

    return tuple(column.name for column in dataclasses.fields(cls))


def _compile_init(cls: Any) -> Any:
    parameters, statements = ["self"], []
    scope: dict[str, Any] = {"__name__": cls.__module__, "_NO_DEFAULT": _NO_DEFAULT}
    for name, options in cls._field_options.items():
        expression = name
        if "default_factory" in options:
            scope[f"_create_{name}"] = options["default_factory"]
            parameters.append(f"{name}=_NO_DEFAULT")
            expression = f"_create_{name}() if {name} is _NO_DEFAULT else {name}"
        elif "default" in options:
            scope[f"_default_{name}"] = options["default"]
            parameters.append(f"{name}=_default_{name}")
        else:
            parameters.append(name)
        statements.append(f"self.{name} = {expression}")
    if hasattr(cls, "__post_init__"):
        statements.append("self.__post_init__()")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(statements)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


@cache
def _create_dataclass(cls: Any) -> Any:
    """Return a dataclass with the fields of the record `cls`."""
    import dataclasses

    columns = [
        (name, cls.__annotations__[name], dataclasses.field(**options)) for name, options in cls._field_options.items()
    ]
    return dataclasses.make_dataclass(cls.__name__, columns, init=False, repr=False, eq=False)


def _replace_fields(self: Any, /, **changes: Any) -> Any:
    import dataclasses

    return dataclasses.replace(self, **changes)


def _are_records_equal(self: Any, other: Any) -> Any:
    if other.__class__ is not self.__class__:
        return NotImplemented
    names = [name for name, options in self._field_options.items() if options.get("compare", True)]
    return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]


def _format_record(self: Any) -> str:
    names = [name for name, options in self._field_options.items() if options.get("repr", True)]
    return f"{type(self).__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
