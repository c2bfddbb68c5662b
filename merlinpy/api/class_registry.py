"""Script classes by name: built-in ones, subclasses that have been defined, and those of installed packages."""

from typing import Any

from merlinpy.api import exports
from merlinpy.api.script.template import Template
from merlinpy.engine import registry
from merlinpy.engine.errors import ConfigError, suggest_name


def list_script_classes() -> dict[str, type[Template]]:
    """Return the built-in script classes by class name and type name, and users' classes by registered name."""
    exports_by_name = {name: exports.load_export(name) for name in exports.list_script_class_names()}
    built_in_classes = {
        name: value
        for name, value in exports_by_name.items()
        if isinstance(value, type) and issubclass(value, Template)
    }
    classes = {cls._TYPE_NAME: cls for cls in built_in_classes.values() if cls._TYPE_NAME}
    classes |= {name: cls for name, cls in registry.get_registered_classes().items() if issubclass(cls, Template)}
    return classes | built_in_classes


def is_script_class_name(name: str) -> bool:
    """Return whether `name` is the class name of one of `list_script_classes`, without importing the others."""
    is_built_in = name in exports.list_script_class_names()
    cls = exports.load_export(name) if is_built_in else registry.get_registered_classes().get(name)
    return isinstance(cls, type) and issubclass(cls, Template) and cls.__name__ == name


def component_class(name: str, base: type = Template) -> Any:
    """Return the script class that `merlinpy info` lists as `name`. `base` limits the suggestions in errors."""
    if name in exports.PUBLIC or name in exports.EMBER:
        cls = exports.load_export(name)
        if isinstance(cls, type) and issubclass(cls, Template):
            return cls
    classes = list_script_classes()
    if cls := classes.get(name) or classes.get(f"merlin.{name}"):
        return cls
    from merlinpy.engine.installed import PluginError

    try:
        return registry.find_class(name, Template)
    except PluginError:
        raise
    except ConfigError:
        candidate_names = [class_name for class_name, cls in list_script_classes().items() if issubclass(cls, base)]
        raise ConfigError(f"merlinpy has no class named {name!r}. {suggest_name(name, candidate_names)}") from None


def create_template(specification: Any, base: type[Template], attributes: dict[str, Any], caller: str) -> Any:
    """Return the `base` template for `specification` (an instance, a class or a name), with `attributes` set."""
    template = specification
    if isinstance(specification, str):
        loaded_classes = (cls for cls in base.__subclasses__() if f"merlin.{specification}" == cls._TYPE_NAME)
        template = next(loaded_classes, None) or component_class(specification, base)
    if isinstance(template, type) and issubclass(template, base):
        template = template()
    if not isinstance(template, base):
        raise ConfigError(f"{caller} takes a {base.__name__}, its class or its name, not {specification!r}.")
    template.addParams(attributes)
    return template
