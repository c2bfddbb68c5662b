"""Overrides the attributes of templates, selected by class or by role."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from merlinpy.api.presets.graph_routing import DEST_TAG_ALGORITHMS, SOURCE_ROUTING_ALGORITHMS
from merlinpy.api.script.overrides import Overrides, active_overrides, split_assignment
from merlinpy.api.script.template import Template, get_attribute_names
from merlinpy.engine import params, registry
from merlinpy.engine.errors import ConfigError, UnknownAttributeError, suggest_name
from merlinpy.engine.graph import ComponentGraph, Node

# The base classes of each role: the template class, and the component class for manually wired nodes.
ROLES = {
    "topology": {"Topology", "Routing"},
    "router": {"RouterTemplate", "Router"},
    "nic": {"NetworkInterface", "Interface"},
    "job": {"Job", "Endpoint"},
    "pattern": {"TargetGenerator", "Pattern"},
    "controller": {"Controller"},
    "system": {"System"},
}
_FAILURE_NAMES = ("fail_links", "fail_routers", "fail_at")
SHORT_NAMES = ("load", "seed", "routing", "graph", *_FAILURE_NAMES)
_SYNONYMS = {"topo": "topology", "jobs": "job", "network_interface": "nic"}
# In an experiment, a key that starts with any other name is a dotted key of the file.
_ATTRIBUTE_PREFIXES = {*SHORT_NAMES, *ROLES, *_SYNONYMS} - {"topology", "jobs", "system"}


class _Override(NamedTuple):
    key: str  # the key as the user wrote it
    selector: str
    job_id: int | None
    name: str
    value: Any


@contextmanager
def apply_overrides(overrides: Mapping[str, Any] | Iterable[str], is_experiment: bool) -> Iterator[Any]:
    """Activate `overrides`, a mapping or "key=value" strings. Yield the entries that address experiment keys."""

    def is_attribute_key(key: str) -> bool:
        return not is_experiment or key.partition("=")[0].partition(".")[0].strip() in _ATTRIBUTE_PREFIXES

    experiment_overrides: Any
    if isinstance(overrides, Mapping):
        values = {key: value for key, value in overrides.items() if is_attribute_key(key)}
        experiment_overrides = {key: value for key, value in overrides.items() if not is_attribute_key(key)}
    else:
        texts = [overrides] if isinstance(overrides, str) else list(overrides)
        values = dict(parse_assignment(text) for text in texts if is_attribute_key(text))
        experiment_overrides = [text for text in texts if not is_attribute_key(text)]
    token = active_overrides.set(AttributeOverrides(values) if values else active_overrides.get())
    try:
        yield experiment_overrides
    finally:
        active_overrides.reset(token)


def parse_assignment(text: str, option: str = "--set") -> tuple[str, Any]:
    from merlinpy.frontends.experiment.yaml_tree import parse_plain_value

    key, value = split_assignment(text, option)
    return key, parse_plain_value(value, f"{option} {text}")


def _expand_short_name(key: str, value: Any) -> dict[str, Any]:
    """Return the attributes that `key` expands to. The run must use at least one of them."""
    if key == "load":
        return {"job.offered_load": value}
    if key == "seed":
        seed_names = (
            "Template.seed",
            "Template.routing_seed",
            "job.seed",
            "topoAny.routing_seed",
            "topology.fail_seed",
        )
        return dict.fromkeys(seed_names, value)
    if key in _FAILURE_NAMES:
        return {f"topology.{key}": value}
    if key == "graph":
        return {"topoAny.import_graph": value}
    if key != "routing":
        if "." not in key:
            raise ConfigError(
                f"{key} is neither an attribute after its role or class, as in router.link_bw, nor a short name. "
                f"{suggest_name(key, SHORT_NAMES)}"
            )
        return {key: value}
    routing_name = str(value).lower().replace("-", "_")
    mode, algorithm = "source", SOURCE_ROUTING_ALGORITHMS.get(routing_name)
    if routing_name in DEST_TAG_ALGORITHMS:
        mode, algorithm = "dest_tag", DEST_TAG_ALGORITHMS[routing_name]
    any_attributes = {"topoAny.routing_mode": f"{mode}_routing", f"topoAny.{mode}_routing_algo": algorithm or value}
    return any_attributes | {"topology.algorithm": value, "topology.routing_alg": value}


def _parse_override(key: str, attribute: str, value: Any) -> _Override:
    selector, _, name = attribute.removeprefix("merlin.").rpartition(".")
    owner, _, job_index = selector.partition(".")
    if _SYNONYMS.get(owner, owner) == "job" and job_index.isdecimal():
        return _Override(key, "job", int(job_index), name, value)
    selector = selector.removeprefix("topology.").removeprefix("job.").removeprefix("jobs.")  # topology.router.link_bw
    return _Override(key, _SYNONYMS.get(selector, selector), None, name, value)


@cache
def _get_selectors(cls: type) -> frozenset[str]:
    """Return the roles, class names and registered names that select instances of `cls`."""
    names = {base.__name__ for base in cls.__mro__}
    registered_classes = registry.get_registered_classes()
    names |= {name.removeprefix("merlin.") for name, base in registered_classes.items() if issubclass(cls, base)}
    return frozenset(names | {role for role, bases in ROLES.items() if bases & names})


class AttributeOverrides(Overrides):
    """Sets each selected attribute at construction, so that values that the script derives from it are consistent."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._overrides = [
            _parse_override(key, attribute, item)
            for key, value in values.items()
            for attribute, item in _expand_short_name(key, value).items()
        ]
        self._outer_overrides = active_overrides.get()
        # `seed` may stay unused, because a run may use no randomness.
        self._unused_keys = dict.fromkeys(key for key in values if key != "seed")
        self._classes: set[type] = set()

    def _select_overrides(self, cls: type, job_id: Any) -> Iterable[_Override]:
        self._classes.add(cls)
        selectors = _get_selectors(cls)
        return (item for item in self._overrides if item.selector in selectors and item.job_id in (None, job_id))

    def on_template_created(self, template: Any) -> None:
        for override in self._select_overrides(type(template), vars(template).get("job_id")):
            if override.name == "import_graph":
                continue
            try:
                template._find_attribute_owner(override.name)
            except UnknownAttributeError:
                continue
            if callable(getattr(type(template), override.name, None)):
                raise ConfigError(f"{override.key} is a method, and only attributes can be overridden.")
            setattr(template, override.name, override.value)

    def resolve_value(self, template: Any, name: str, value: Any) -> Any:
        for override in self._select_overrides(type(template), vars(template).get("job_id")):
            if override.name == name:
                self._unused_keys.pop(override.key, None)
                value = _create_value(override)
        return value

    def on_graph_ready(self, graph: ComponentGraph) -> None:
        for component in graph.components.values():
            for node in component.list_subtree():
                if not isinstance(node.kind, Template):
                    self._override_node_params(node)
        for key in self._unused_keys:
            raise ConfigError(f"{key} changes nothing: {self._explain_unused_key(key)}")
        self._outer_overrides.on_graph_ready(graph)

    def _override_node_params(self, node: Node) -> None:
        cls = registry.resolve_class(node.kind)
        for override in self._select_overrides(cls, None):
            if override.name in params.get_fields(cls.Params):
                self._unused_keys.pop(override.key, None)
                node.params[override.name] = override.value

    def _explain_unused_key(self, key: str) -> str:
        override = next(override for override in self._overrides if override.key == key)
        selected_classes = [cls for cls in self._classes if override.selector in _get_selectors(cls)]
        if not selected_classes:
            known_selectors = {*ROLES, *(cls.__name__ for cls in self._classes)} - {override.selector}
            return f"the run has no {override.selector}. {suggest_name(override.selector, known_selectors)}"
        names = {name for cls in selected_classes for name in get_attribute_names(cls)}
        if override.name == "import_graph":
            return "the run imports no graph."
        if override.name in names:
            return f"no job with the id {override.job_id} has it."
        suggestion = suggest_name(override.name, names)
        return f"no {override.selector} of the run has the attribute {override.name!r}. {suggestion}"


def _create_value(override: _Override) -> Any:
    """Return the override's value. A mapping with a `type`, or a pattern's class name, becomes a template."""
    value = override.value
    if not ((isinstance(value, dict) and "type" in value) or (isinstance(value, str) and override.name == "pattern")):
        return value
    from merlinpy.frontends.experiment.yaml_objects import ObjectFactory
    from merlinpy.frontends.experiment.yaml_tree import build_tree

    return ObjectFactory().create_object(build_tree(value, override.key))
