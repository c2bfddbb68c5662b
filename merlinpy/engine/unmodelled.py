"""Parameters of SST that have no effect here: those that SST ignores too, and those that merlinpy does not model."""

from functools import cache
from typing import TYPE_CHECKING, Any

from merlinpy.engine import registry
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import get_converters, param

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


class _IgnoredValue:
    """The converter of a parameter that has no effect. `hint` names the parameter to use in its place."""

    def __init__(self, hint: str) -> None:
        self.hint = hint

    def __call__(self, value: object) -> str:
        return str(value)


def declare_ignored(hint: str = "", *, internal: bool = False) -> Any:
    """Declare a parameter that SST accepts and never uses. The component must call `note_ignored`."""
    return param(_IgnoredValue(hint), f"Has no effect, as in SST. {hint}".strip(), None, internal=internal)


def declare_unmodelled(feature: str, *disabling_values: str) -> Any:
    """Declare a parameter that is rejected unless its value is among `disabling_values`."""

    def reject_value(value: object) -> None:
        if str(value) not in disabling_values:
            raise ConfigError(f"merlinpy does not model {feature}. Remove the parameter.")

    return param(reject_value, f"Refused: merlinpy does not model {feature}.", None)


def note_ignored(context: ComponentContext) -> None:
    """Add a note to the results for each ignored parameter that is set."""
    for name, hint in _get_ignored_params(context.cls.Params).items():
        if getattr(context.params, name) is not None:
            class_name = registry.get_registered_name(context.cls)
            context.run_context.add_note(f"{name} has no effect on {class_name}, as in SST. {hint}".strip())


@cache
def _get_ignored_params(declaration: type) -> dict[str, str]:
    """Return the hint of each ignored parameter, by name."""
    converters = get_converters(declaration).items()
    return {name: converter.hint for name, converter in converters if isinstance(converter, _IgnoredValue)}
