"""Attributes that SST's topology classes declare as writable, and that follow from other attributes."""

from typing import Any

from merlinpy.engine.errors import ConfigError


class derived_attribute(property):
    """A computed attribute that accepts assignments. `check_derived_attributes` compares them with its value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, template: Any, value: object) -> None:
        template._derived_values = {**template._derived_values, self._name: value}


def check_derived_attributes(template: Any) -> None:
    """Raise ConfigError if a value other than None was assigned that differs from the computed one."""
    for name, value in template._derived_values.items():
        if value is not None and value != (expected_value := getattr(template, name)):
            requirement = f"be {expected_value}" if isinstance(expected_value, int) else "match it"
            raise ConfigError(
                f"{type(template).__name__}.{name} follows from the network's shape and must {requirement}. "
                "Remove the assignment."
            )
