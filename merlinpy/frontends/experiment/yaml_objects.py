"""Creates templates from YAML nodes by introspection, so that it supports every script class."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from merlinpy.api.class_registry import component_class, is_script_class_name
from merlinpy.api.script.template import Template, get_all_fields
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.signatures import get_signature
from merlinpy.frontends.experiment.yaml_tree import Node

# Methods that YAML cannot call: they build, run, query, write files or bypass attribute name validation.
_FORBIDDEN_METHODS = re.compile(
    r"(_|build|run|clone|get|find|calculate|instance|write|save|export).*"
    r"|allocateNodes|addParams?|addAllocationFunction|addAsAnonymous|setTopology"
)
_FIRST_KEY = "import_graph"  # other keys may depend on the graph
_FILE_KEY = re.compile(r"graph|flow_sizes|workload|calibration|filename|filepath|(.*_)?(file|path|table)")
_FILE_NAME = re.compile(r".+\.(graphml|gml|edgelist|conf|xml|csv|tsv|json|txt|gz)", re.IGNORECASE)
_OBJECT_KEYS = {"network_interface": "LinkControl", "pattern": None}  # always objects, and their default types
_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off")
# The exceptions that a YAML value of the wrong type can cause in a script class.
INVALID_VALUE_ERRORS = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, OSError)


def format_invalid_value(error: Exception) -> str:
    return f"invalid value ({type(error).__name__}: {error})."


@contextmanager
def locate_errors(node: Node) -> Iterator[None]:
    """Report errors at the source location of `node`, including those that a value of the wrong type causes."""
    try:
        yield
    except ConfigError as error:
        raise node.make_error(error) from None
    except INVALID_VALUE_ERRORS as error:
        raise node.make_error(format_invalid_value(error)) from None


def get_entries(node: Node) -> dict[str, Node]:
    if type(node.value) is not dict:
        raise node.make_error("this must be a mapping of keys to values.")
    for name, child in node.value.items():
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise child.make_error("a key here must be an attribute's name. Nest the keys of an inner object below it.")
    return dict(node.value)


class ObjectFactory:
    def __init__(self) -> None:
        self.topology: Any = None  # for constructors that take `topo`
        self.template_nodes: list[tuple[Any, Node]] = []

    def create_object(self, node: Node, default_type: str | None = None, base: type = Template, **defaults: Any) -> Any:
        """Create a template from a class name, or from a mapping of `type`, arguments, attributes and calls."""
        if isinstance(node.value, base):
            return node.value
        entries = {"type": node} if isinstance(node.value, str) else get_entries(node)
        cls = self._resolve_class(entries.pop("type", node.copy_with_value(default_type)), base)
        defaults |= {"topo": self.topology}
        arguments = {}
        for name, parameter in _get_parameters(cls.__init__, 1).items():
            if name in entries:
                arguments[name] = self._convert_argument(entries.pop(name), parameter, True)
            elif name in defaults:
                arguments[name] = defaults[name]
            elif parameter.default is parameter.empty:
                raise node.make_error(f"{cls.__name__} needs the key {name!r}.")
        with locate_errors(node):
            template = cls(**arguments)
        self.configure_object(template, node, entries)
        return template

    def _resolve_class(self, node: Node, base: type) -> Any:
        name = node.value
        if not isinstance(name, str):
            raise node.make_error("this needs a key 'type' with the name of a class.")
        with locate_errors(node):
            cls = component_class(name, base)
        if not issubclass(cls, base):
            raise node.make_error(f"{name} cannot go here: it is not a {base.__name__}.")
        return cls

    def configure_object(self, target: Template, node: Node, entries: dict[str, Node]) -> None:
        """Apply `entries` in this order: the graph import, child templates, other attributes, method calls."""
        self.template_nodes.append((target, node))
        method_names = {name for name in entries if _is_method(type(target), name)}
        for name in sorted(
            entries, key=lambda name: (name != _FIRST_KEY, name in method_names, name not in _OBJECT_KEYS)
        ):
            if name in method_names:
                if _FORBIDDEN_METHODS.fullmatch(name):
                    raise entries[name].make_error(f"an experiment cannot call {name}.")
                self.call_method(getattr(target, name), entries[name])
            else:
                self._assign_attribute(target, name, entries[name])

    def _assign_attribute(self, target: Template, name: str, node: Node) -> None:
        try:
            owner = target._find_attribute_owner(name)
        except ConfigError:
            cls = type(target)
            methods = [member for member in dir(cls) if _is_method(cls, member)]
            keys = [*target._list_settable_names(), *_get_parameters(cls.__init__, 1), *methods]
            suggestion = suggest_name(name, {key for key in keys if not _FORBIDDEN_METHODS.fullmatch(key)})
            raise node.make_error(f"{cls.__name__} has no attribute {name!r}. {suggestion}") from None
        child_template = vars(owner).get(name)
        field = get_all_fields(type(owner)).get(name)
        if isinstance(child_template, Template) and type(node.value) is dict and "type" not in node.value:
            self.configure_object(child_template, node, get_entries(node))
            return
        if name in _OBJECT_KEYS and isinstance(node.value, str | dict):
            value = self.create_object(node, _OBJECT_KEYS[name])
        else:
            is_text = name.endswith("name") or (field is not None and field.metadata["convert"] is not params.anything)
            value = self.convert_value(node, name, not is_text)
            if not is_text and isinstance(value, str) and value.lower() in _BOOLEAN_WORDS:
                value = params.boolean(value)
        with locate_errors(node):
            setattr(target, name, value)

    def convert_value(self, node: Node, name: object, allow_class_name: bool = False) -> Any:
        """Return the Python value of `node` for the attribute or parameter `name`."""
        value = node.value
        if self._is_object(node) or (allow_class_name and isinstance(value, str) and is_script_class_name(value)):
            return self.create_object(node)
        if type(value) is dict:
            return {key: self.convert_value(child, key) for key, child in value.items()}
        if type(value) is list:
            return [self.convert_value(item, name, allow_class_name) for item in value]
        if isinstance(value, str) and (_FILE_KEY.fullmatch(str(name)) or _FILE_NAME.fullmatch(value)):
            return self._resolve_path(node, name)
        return value

    @staticmethod
    def _is_object(node: Node) -> bool:
        """Return whether `node` describes a template. A `type` that starts with "sst." is a statistic option."""
        type_node = node.value.get("type") if type(node.value) is dict else None
        return type_node is not None and not str(type_node.value).startswith("sst.")

    @staticmethod
    def _resolve_path(node: Node, name: object) -> str:
        if name == "filepath" and not node.value.lower().endswith((".csv", ".tsv", ".txt")):
            raise node.make_error("an experiment writes statistics only to a file that ends in .csv, .tsv or .txt.")
        return os.path.join(node.directory, os.path.expanduser(node.value.replace("\\", "/")))

    def _convert_argument(self, node: Node, parameter: inspect.Parameter, allow_class_name: bool) -> Any:
        if isinstance(parameter.default, bool):
            with locate_errors(node):
                return params.boolean(node.value)
        return self.convert_value(node, parameter.name, allow_class_name and "name" not in parameter.name)

    def call_method(self, function: Callable[..., object], node: Node) -> None:
        """Call `function` with the arguments in `node`. A list of mappings or lists makes one call per item."""
        is_call_list = type(node.value) is list and all(type(item.value) in (dict, list) for item in node.value)
        for call_node in node.value if is_call_list else [node]:
            self._call_once(function, call_node)

    def _call_once(self, function: Callable[..., object], node: Node) -> None:
        parameters = _get_parameters(function, 0)
        first_annotation = str(next(iter(parameters.values())).annotation) if parameters else ""
        value = node.value
        if value is False:
            return
        positional_nodes: list[Node] = []
        keyword_nodes: dict[str, Node] = {}
        if type(value) is dict and not self._is_object(node):
            if re.match("Mapping|dict|Options", first_annotation) and not parameters.keys() & value.keys():
                positional_nodes = [node]
            else:
                keyword_nodes = get_entries(node)
        elif type(value) is list:
            has_list_parameter = re.match("Iterable|Sequence|list", first_annotation)
            positional_nodes = [node] if has_list_parameter and value and type(value[0].value) is not list else value
        elif value is not None and value is not True:
            positional_nodes = [node]
        signature = get_signature(function)
        try:
            signature.bind_partial(*positional_nodes, **keyword_nodes)
            signature.bind(*positional_nodes, **keyword_nodes)
        except TypeError as error:
            raise node.make_error(f"{error}. {function.__name__} takes {', '.join(parameters) or 'nothing'}.") from None

        def convert_argument(name: str, child: Node) -> Any:
            if name not in parameters:
                return self.convert_value(child, name, True)
            return self._convert_argument(child, parameters[name], child is node)

        names = [*parameters, *[""] * len(positional_nodes)]
        args = [convert_argument(name, child) for name, child in zip(names, positional_nodes, strict=False)]
        kwargs = {name: convert_argument(name, child) for name, child in keyword_nodes.items()}
        with locate_errors(node):
            function(*args, **kwargs)


def _get_parameters(function: Callable[..., object], skip_count: int) -> dict[str, inspect.Parameter]:
    parameters = list(get_signature(function).parameters.items())[skip_count:]
    return {name: item for name, item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)}


def _is_method(cls: type[Template], name: str) -> bool:
    """Return whether `name` is a template method. Methods of the component class are excluded."""
    return inspect.isroutine(getattr(cls, name, None)) and name not in dir(cls._COMPONENT_CLASS)
