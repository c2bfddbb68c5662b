"""The base class of script objects.

A script object such as `LinkControl()` is a template: the simulator creates one component from it for each slot that
it fills. Its class also inherits the component's behaviour, so that a user's subclass can override plain methods.
"""

import copy
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from merlinpy.api.script import overrides
from merlinpy.api.script.core import Component
from merlinpy.engine import params, registry
from merlinpy.engine.component import BaseComponent
from merlinpy.engine.errors import ConfigError, UnknownAttributeError, suggest_name
from merlinpy.engine.graph import ComponentTemplate

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext, RunContext
    from merlinpy.engine.statistics import Statistic

_revision_counter = itertools.count(1)
_frozen_revision = ContextVar("frozen_revision", default=0)  # templates created before this revision are read-only
_RUN_TIME_ADVICE = "Set it before the run. A controller's install() changes routes during a run."


def allocate_revision() -> int:
    """Return a revision number greater than that of every earlier template modification."""
    return next(_revision_counter)


@contextmanager
def freeze_templates(is_frozen: bool = True) -> Iterator[None]:
    """Reject (or allow) changes to the existing templates. A run has already copied their values."""
    token = _frozen_revision.set(allocate_revision() if is_frozen else 0)
    try:
        yield
    finally:
        _frozen_revision.reset(token)


class InstanceList(list[Any]):
    """The components created from one template. After a distributed run, `gather_instances` adds remote ones."""

    run_context: RunContext | None = None
    gather_instances: Callable[[], list[Any]] | None = None
    get_remote_instances: ClassVar[Callable[[int], list[Any]] | None] = None  # keyed by template id

    def get_all(self, template: object) -> list[Any]:
        if gather_instances := self.gather_instances:
            self.gather_instances = None
            self[:] = gather_instances()
        if self or InstanceList.get_remote_instances is None:
            return self
        return InstanceList.get_remote_instances(id(template))


class _TemplateType(type):
    _COMPONENT_CLASS: Any

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **kwargs: Any) -> Any:
        """Make a compiled base supply the allocator, and with it the method table, of the new class.

        CPython takes the allocator from the first base that has the largest instance layout. If a compiled class adds
        no attribute to its parent, that would be the script class of the parent, so an adapter is put before it.
        """
        instance_sizes = {
            base._COMPONENT_CLASS.__basicsize__ for base in bases if isinstance(base, mcs) and base._COMPONENT_CLASS
        }
        for base in bases:
            if issubclass(base, BaseComponent) and not isinstance(base, mcs) and base.__basicsize__ in instance_sizes:
                adapter = mcs(f"_{name}Adapter", (Template, base), {"__module__": __name__})
                bases = (adapter, *(other_base for other_base in bases if other_base is not base))
                break
        # Without this, a class from a call of `type()` would belong to this module, and so count as built in.
        namespace = {"__module__": sys._getframemodulename(1), **namespace}
        return super().__new__(mcs, name, bases, namespace, **kwargs)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """Construct the template, record the arguments, and reject new attributes after `__init__`."""
        template = super().__call__(*args, **kwargs)
        vars(template).update(_arguments=(args, kwargs), _instances=InstanceList())
        vars(template).update(_is_sealed=True, _creation_revision=allocate_revision())
        overrides.active_overrides.get().on_template_created(template)
        return template


class Template(ComponentTemplate, metaclass=_TemplateType):
    """Its attributes are the public fields of `Params`, and `_VARIABLES`. Setting any other is an error."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ()
    _SHARED_BY_CLONES: ClassVar[tuple[str, ...]] = ("topology",)
    _COMPONENT_CLASS: ClassVar[Any] = None  # the compiled class that implements the component
    _TYPE_NAME: ClassVar[str] = ""  # the `name` keyword of the class statement, which is not inherited

    _is_sealed = False
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _instances: InstanceList
    _statistics_calls: tuple[Callable[[Any], None], ...] = ()
    _assigned_names: frozenset[str] = frozenset()  # attributes assigned after `__init__`
    _creation_revision = 0
    _revision = 0
    _cached_params: dict[str, Any] | None = None
    _cached_param_sets: tuple[dict[str, Any]] | None = None
    _passthrough_target: Any = None  # the template that receives attributes that this template does not declare

    def __init_subclass__(cls, *, name: str = "", **kwargs: Any) -> None:
        """Register a user's class under `name` or its class name, and a built-in class under `name` if given."""
        super().__init_subclass__(**kwargs)
        component_classes = (base for base in cls.__mro__ if issubclass(base, BaseComponent))
        cls._COMPONENT_CLASS = next((base for base in component_classes if not issubclass(base, Template)), None)
        cls._TYPE_NAME = name
        if cls._COMPONENT_CLASS is not None and not is_built_in(cls):
            registry.register_class(name or cls.__name__, cls)
        elif name and not registry.is_registered(name):  # a lazily loaded built-in must not replace a user's class
            registry.register_class(name, cls._COMPONENT_CLASS)

    def __init__(self, **attributes: Any) -> None:
        # Child templates come first, because other attributes may be forwarded to them.
        for name in sorted(attributes, key=lambda name: not isinstance(attributes[name], Template)):
            self._find_attribute_owner(name)
            setattr(self, name, attributes[name])

    def _list_attribute_names(self) -> frozenset[str]:
        return get_attribute_names(type(self))

    def _has_attribute(self, name: str) -> bool:
        return name in get_attribute_names(type(self)) or name in vars(self) or is_user_attribute(type(self), name)

    def _list_settable_names(self) -> frozenset[str]:
        """Return the attribute names of this template and of its passthrough targets."""
        target_template: Template | None = self._passthrough_target
        return self._list_attribute_names() | (
            target_template._list_settable_names() if target_template is not None else frozenset()
        )

    def _find_attribute_owner(self, name: str) -> Template:
        """Return the template that declares `name`: this one or a passthrough target."""
        owner = self
        while not owner._has_attribute(name):
            if owner._passthrough_target is None:
                suggestion = suggest_name(name, self._list_settable_names())
                raise UnknownAttributeError(f"{type(self).__name__} has no attribute {name!r}. {suggestion}")
            owner = owner._passthrough_target
        return owner

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            self._store_attribute(name, value)
            return
        owner = self
        if self._is_sealed or self._is_forwarded(name):
            owner = self._find_attribute_owner(name)
        value = overrides.active_overrides.get().resolve_value(self, name, value)
        if owner is not self:
            setattr(owner, name, value)
            return
        if value is not None and name in get_public_fields(type(self)):
            try:
                params.convert_value(self.Params, name, value)
            except ConfigError as error:
                raise ConfigError(f"{type(self).__name__}.{error}") from None
        self._mark_modified(name)
        if self._is_sealed:
            self._assigned_names |= {name}
        self._store_attribute(name, value)

    def _is_forwarded(self, name: str) -> bool:
        """Return whether `name` belongs to a passthrough target."""
        target_template = None if self._has_attribute(name) else self._passthrough_target
        return target_template is not None and (
            target_template._has_attribute(name) or target_template._is_forwarded(name)
        )

    def _store_attribute(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _mark_modified(self, attribute: str = "") -> None:
        if self._is_sealed and self._creation_revision < _frozen_revision.get():
            target_name = f"{type(self).__name__}.{attribute}".rstrip(".")
            raise ConfigError(f"{target_name} cannot change during a run. {_RUN_TIME_ADVICE}")
        vars(self).update(_cached_params=None, _revision=allocate_revision())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        owner = self._find_attribute_owner(name)
        return vars(self).get(name) if owner is self else getattr(owner, name)

    @property
    def instances(self) -> list[Any]:
        """The components that the last run created from this template. During the build, those created so far."""
        return self._instances.get_all(self)

    def addParam(self, key: str, value: Any) -> None:
        """Set the attribute `key`. A dotted key such as "router.link_bw" addresses a child template."""
        setattr(*self._resolve_key(key), value)

    def addParams(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.addParam(key, value)

    def getParam(self, key: str) -> Any:
        return getattr(*self._resolve_key(key))

    def _resolve_key(self, key: str) -> tuple[Template, str]:
        child_name, _, child_key = key.partition(".")
        child = vars(self).get(child_name)
        return child._resolve_key(child_key) if child_key and isinstance(child, Template) else (self, key)

    def clone(self) -> Self:
        """Return an independent copy of this template and its child templates."""
        cloned_template = type(self).__new__(type(self))
        copies_by_id: dict[int, Any] = {}
        for name, value in vars(self).items():
            if name in self._SHARED_BY_CLONES or not isinstance(value, Template | list | dict):
                vars(cloned_template)[name] = value
            else:
                value_copy = value.clone() if isinstance(value, Template) else copy.copy(value)
                vars(cloned_template)[name] = copies_by_id.setdefault(id(value), value_copy)
        vars(cloned_template).update(_creation_revision=allocate_revision(), _instances=InstanceList())
        return cloned_template

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        from merlinpy.api.script import copying

        template_copy = copying.copy_template(
            self, memo, lambda cls: is_built_in(cls) and not issubclass(cls, Template)
        )
        vars(template_copy).update(_creation_revision=allocate_revision(), _instances=InstanceList())
        return template_copy

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes for `pickle` and `copy.copy`. A compiled base's own method would omit them all."""
        from merlinpy.api.script import copying

        return copying.get_script_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _revision=0, _creation_revision=allocate_revision(), _instances=InstanceList())

    def enableAllStatistics(self, options: Mapping[str, Any] | None = None, apply_to_children: bool = False) -> None:
        self._record_call(partial(Component.enableAllStatistics, options=options, apply_to_children=apply_to_children))

    def enableStatistics(
        self, names: Iterable[str], options: Mapping[str, Any] | None = None, apply_to_children: bool = False
    ) -> None:
        # The call is replayed for each component, so `names` must not be a one-shot iterator.
        name_list = [names] if isinstance(names, str) else list(names)
        statistics_call = partial(Component.enableStatistics, options=options, apply_to_children=apply_to_children)
        is_layer = self._passthrough_target is not None and self._COMPONENT_CLASS is not None
        if is_layer:  # each statistic goes to the layer that declares it
            declared_names = get_statistics(type(self))
            inner_names = [name for name in name_list if name not in declared_names]
            self._passthrough_target.enableStatistics(inner_names, options, apply_to_children)
            name_list = [name for name in name_list if name in declared_names]
        self._record_call(partial(statistics_call, names=name_list), is_forwarded=not is_layer)

    def setStatisticLoadLevel(self, level: int, apply_to_children: bool = False) -> None:
        self._record_call(partial(Component.setStatisticLoadLevel, level=level, apply_to_children=apply_to_children))

    def _record_call(self, call: Callable[[Any], None], is_forwarded: bool = True) -> None:
        """Record a statistics `call`, which `_applyStatisticsSettings` makes on each node of this template."""
        self._mark_modified()
        if is_forwarded and self._passthrough_target is not None:
            self._passthrough_target._record_call(call)
        self._statistics_calls += (call,)

    def _applyStatisticsSettings(self, node: Any) -> None:
        for call in self._statistics_calls:
            call(node)

    def _collect_params(self) -> dict[str, Any]:
        """Return the value of each component parameter, with None for those that are unset."""
        return {name: getattr(self, name) for name in get_public_fields(type(self))}

    def _list_descendants(self) -> list[Template]:
        """Return this template and all templates that its attributes reference, directly or indirectly."""
        templates: list[Template] = [self]
        visited_ids = {id(self)}
        for template in templates:
            for name, value in vars(template).items():
                for item in value if isinstance(value, list) and name != "_instances" else [value]:
                    if isinstance(item, Template) and id(item) not in visited_ids:
                        visited_ids.add(id(item))
                        templates.append(item)
        return templates

    # Methods that the engine calls.

    def _get_component_params(self) -> dict[str, Any]:
        if self._cached_params is None:
            self._cached_params = {name: value for name, value in self._collect_params().items() if value is not None}
        return self._cached_params

    def _get_param_sets(self) -> tuple[dict[str, Any]]:
        values = self._get_component_params()
        # All nodes share one tuple, which saves memory.
        if self._cached_param_sets is None or self._cached_param_sets[0] is not values:
            self._cached_param_sets = (values,)
        return self._cached_param_sets

    def _create_component(self, context: ComponentContext) -> Any:
        cls = type(self)
        instances, run_context = self._instances, context.run_context
        if instances.run_context is not run_context:
            instances = run_context.get_shared((InstanceList, id(self)), InstanceList)
            instances.run_context = run_context
            if not run_context.is_replica:
                vars(self)["_instances"] = instances
        if _has_overrides(cls):
            component = cls.__new__(_create_runtime_class(cls))
            instance_attributes = vars(component)
            instance_attributes.update(vars(self), _is_sealed=False)
            if is_user_attribute(cls, "__init__"):
                # `__init__` runs again: objects that it creates are per component, and its arguments are shared.
                args, kwargs = self._arguments
                with freeze_templates(False):
                    cls.__init__(component, *args, **kwargs)
                instance_attributes.update({name: vars(self)[name] for name in self._assigned_names})
            instance_attributes.update(_instances=instances, _assigned_names=frozenset())
            cls._COMPONENT_CLASS.__init__(component, context)
            instance_attributes["_creation_revision"] = _GUARDED
        else:
            component = cls._COMPONENT_CLASS(context)
        instances.append(component)
        return component


_GUARDED = -1  # the `_creation_revision` of a fully constructed component


class _ParameterGuard:
    """Rejects a component's assignment to a built-in parameter during the run, which nothing would read.

    A component that assigns the name before the run starts uses it for its own state, and may assign it again.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, component: Any, owner: type | None = None) -> Any:
        return None if component is None else vars(component).get(self._name)

    def __set__(self, component: Any, value: Any) -> None:
        name = self._name
        if name not in component._assigned_names:
            if component._creation_revision == _GUARDED and component._context.run_context.has_started:
                raise ConfigError(f"{type(component).__name__}.{name} cannot change during a run. {_RUN_TIME_ADVICE}")
            component._assigned_names |= {name}
        vars(component)[name] = value


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("merlinpy", "builtins")


def get_built_in_base(cls: type) -> type:
    """Return the nearest built-in template class among `cls` and its bases."""
    return next(base for base in cls.__mro__ if is_built_in(base) and issubclass(base, Template))


def is_user_attribute(cls: type, name: str) -> bool:
    """Return whether the definition of `name` that `cls` uses is in a user's class."""
    return not is_built_in(next((base for base in cls.__mro__ if name in vars(base)), object))


@cache
def _has_overrides(cls: Any) -> bool:
    """Return whether a user's subclass overrides a component method. If not, the compiled class is instantiated."""
    attribute_names = () if is_built_in(cls) else dir(cls._COMPONENT_CLASS)
    return any(not name.startswith("__") and is_user_attribute(cls, name) for name in attribute_names)


@cache
def _create_runtime_class(cls: Any) -> Any:
    """Return a subclass of `cls` with plain attribute assignment, for the components of a run."""
    parameter_names = get_attribute_names(get_built_in_base(cls)).difference(dir(cls))
    namespace: dict[str, Any] = {name: _ParameterGuard(name) for name in parameter_names}
    namespace |= {"__setattr__": object.__setattr__, "__module__": __name__, "__qualname__": cls.__qualname__}
    return type(cls)(cls.__name__, (cls,), namespace)


def get_statistics(cls: type) -> dict[str, Statistic]:
    """Return the statistics that `cls` declares. A template class without a component class has none."""
    return cls.STATISTICS if issubclass(cls, BaseComponent) else {}


def get_all_fields(cls: type) -> dict[str, params.Field]:
    """Return the fields of `cls.Params`. Abstract template classes, such as Topology, have no `Params`."""
    return params.get_fields(getattr(cls, "Params", params.Params))


@cache
def get_public_fields(cls: Any) -> dict[str, params.Field]:
    """Return the fields that scripts can set."""
    return {name: field for name, field in get_all_fields(cls).items() if not field.metadata["internal"]}


@cache
def get_attribute_names(cls: Any) -> frozenset[str]:
    return frozenset(get_public_fields(cls)).union(*(vars(base).get("_VARIABLES", ()) for base in cls.__mro__))
