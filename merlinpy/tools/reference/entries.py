"""Extracts each component's reference entry from its declarations."""

import ast
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from merlinpy import api
from merlinpy.api.class_registry import list_script_classes
from merlinpy.api.script.template import Template, get_attribute_names, get_public_fields, get_statistics, is_built_in
from merlinpy.engine import params, units
from merlinpy.engine.signatures import get_signature
from merlinpy.network.ethernet.params import parse_byte_count


class Category(NamedTuple):
    """The components that fit one slot type. A class with one of `attributes` has a slot of this type."""

    title: str
    base: type[Template]
    usage: str
    attributes: tuple[str, ...] = ()


CATEGORIES = {
    "topology": Category("Topologies and routing", api.Topology, "system.setTopology"),
    "router": Category("Routers", api.RouterTemplate, "topo.router", ("router",)),
    "arbiter": Category("Arbiters", api.Arbiter, "router.xbar_arb", ("xbar_arb",)),
    "output": Category("Output arbiters", api.OutputArbiter, "router.output_arb", ("output_arb",)),
    "interface": Category("Interfaces", api.NetworkInterface, "job.network_interface", ("network_interface",)),
    "plugin": Category("NIC plug-ins", api.NICplugin, "nic.addPlugin", ("plugins",)),
    "scheduler": Category("Ethernet schedulers", api.Scheduler, "switch.scheduler", ("scheduler",)),
    "drop": Category("Ethernet drop policies", api.DropPolicy, "switch.drop_policy", ("drop_policy",)),
    "transport": Category("Transports", api.Transport, "nic.transport", ("transport",)),
    "congestion": Category(
        "Congestion controls", api.CongestionControl, "tcp.congestion_control", ("congestion_control",)
    ),
    "source": Category("Sources of flows", api.PacketSource, "job.addFlow"),
    "selector": Category(
        "Path selectors", api.PathSelector, "nic.path_selection_algorithm", ("path_selection_algorithm",)
    ),
    "job": Category("Jobs", api.Job, "system.allocateNodes"),
    "pattern": Category("Patterns", api.TargetGenerator, "job.pattern", ("pattern",)),
    "controller": Category("Controllers", api.Controller, "system.addController"),
    "model": Category("Other components", api.Model, "Component(name, model)"),
}
_BASE_CLASSES = (
    api.NetworkLayer,
    *(category.base for category in CATEGORIES.values() if category.base is not api.PacketSource),
)
_UNITS: dict[object, str] = {
    units.picoseconds: "time",
    units.parse_period: "time or frequency",
    units.bits: "size",
    units.bits_per_second: "bandwidth",
    parse_byte_count: "size",
    params.number: "number",
    params.parse_fraction: "number",
    params.boolean: "true or false",
    os.fspath: "file",
    float: "number",
    int: "integer",
    str: "text",
}


class Parameter(NamedTuple):
    name: str
    unit: str
    default: str
    help: str


@dataclass(frozen=True)
class Entry:
    cls: Any
    category: str
    names: tuple[str, ...]  # the first name is the entry's title

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.cls)

    @property
    def description(self) -> str:
        """The docstring of the template class, or else of its compiled component class."""
        if docstring := vars(self.cls).get("__doc__"):
            return inspect.cleandoc(docstring)
        return get_source_docstring(self.cls._COMPONENT_CLASS) if self.is_built_in else ""

    @property
    def summary(self) -> str:
        return " ".join(self.description.split("\n\n")[0].split())

    @property
    def constructor_signature(self) -> str:
        """The constructor call with its parameters, without annotations."""
        parameters = list(get_signature(self.cls.__init__).parameters.values())[1:]
        parameter_texts = (str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
        return f"{self.cls.__name__}({', '.join(parameter_texts)})"

    @property
    def parameters(self) -> list[Parameter]:
        return list_parameters(self.cls)

    @property
    def statistics(self) -> list[tuple[str, str, str]]:
        """(name, unit, help) of each statistic."""
        return [(name, declaration.unit, declaration.help) for name, declaration in get_statistics(self.cls).items()]

    @property
    def slots(self) -> dict[str, str]:
        """The category key of each slot, by attribute name."""
        attribute_names = get_attribute_names(self.cls)
        slots = (
            (attribute, category_key)
            for category_key, category in CATEGORIES.items()
            for attribute in category.attributes
        )
        return {attribute: category_key for attribute, category_key in slots if attribute in attribute_names}

    @property
    def other_attributes(self) -> list[str]:
        return sorted(
            get_attribute_names(self.cls) - {parameter.name for parameter in self.parameters} - self.slots.keys()
        )


def list_parameters(cls: type) -> list[Parameter]:
    declarations = {name: field.metadata for name, field in get_public_fields(cls).items()}
    return [
        Parameter(name, describe_unit(metadata["convert"]), _format_default(metadata["default"]), metadata["help"])
        for name, metadata in declarations.items()
    ]


def list_entries() -> list[Entry]:
    """Return the entries of all registered components, sorted by category with built-in components first."""
    names_by_class: dict[type, list[str]] = {}
    for name, cls in list_script_classes().items():
        if cls not in _BASE_CLASSES:
            names_by_class.setdefault(cls, []).append(name)
    unsorted_entries = [
        entry for cls, class_names in names_by_class.items() for entry in create_entries(cls, class_names)
    ]
    return sorted(
        unsorted_entries,
        key=lambda entry: (list(CATEGORIES).index(entry.category), not entry.is_built_in, entry.names[0].lower()),
    )


def create_entries(cls: type, names: list[str]) -> Iterator[Entry]:
    """Yield the entry of `cls`, or nothing if it belongs to no category."""
    for category_key, category in CATEGORIES.items():
        if issubclass(cls, category.base):
            yield Entry(cls, category_key, tuple(sorted(names, key=lambda name: (name != cls.__name__, name))))
            return


def describe_unit(convert: Callable[[Any], Any]) -> str:
    """Describe the values that `convert` accepts. A wrapping converter holds the inner one in its closure."""
    if convert in _UNITS:
        return _UNITS[convert]
    closure_variables = inspect.getclosurevars(convert).nonlocals if inspect.isfunction(convert) else {}
    factory_name = getattr(convert, "__qualname__", "").partition(".")[0]
    if factory_name == "integer":
        return "integer"
    if factory_name == "one_of":
        return f"one of {', '.join(closure_variables['choices'])}"
    inner_unit = describe_unit(closure_variables["convert"]) if callable(closure_variables.get("convert")) else ""
    return f"{inner_unit}, or a list" if inner_unit and factory_name == "several" else inner_unit


def _format_default(value: object) -> str:
    if value is params.REQUIRED:
        return "required"
    return "unset" if value is None or (isinstance(value, str | tuple | list) and not value) else str(value)


def get_source_docstring(cls: type | None) -> str:
    """Return the docstring of `cls` from its source file, because mypyc drops class docstrings."""
    if cls is None:
        return ""
    package_directory = os.path.dirname(str(sys.modules["merlinpy"].__file__))
    path = os.path.join(package_directory, *cls.__module__.split(".")[1:]) + ".py"
    return _read_class_docstrings(path).get(cls.__name__, "")


@cache
def _read_class_docstrings(path: str) -> dict[str, str]:
    with open(path, "rb") as file:
        tree = ast.parse(file.read())
    return {node.name: ast.get_docstring(node) or "" for node in tree.body if isinstance(node, ast.ClassDef)}
