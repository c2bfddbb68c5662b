"""SST's TemplateBase: the methods with which a script's template subclasses declare attributes and use platforms."""

import re
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any, ClassVar, NamedTuple

from merlinpy.api.script import session
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.script.template import Template, get_all_fields, get_built_in_base, is_built_in, is_user_attribute
from merlinpy.engine.errors import ConfigError, UnknownAttributeError

type Callback = Callable[[str, Any], object]

_BUILT_IN_GROUPS = ("main", "params")  # the groups in which SST's own classes declare their attributes
# Names of the script classes outside `merlinpy.api.sst` that also exist in SST.
_SST_CLASS_NAMES = {
    *("System", "Topology", "RouterTemplate", "hr_router", "NetworkInterface", "LinkControl", "ReorderLinkControl"),
    *("EndpointNIC", "NICplugin", "SourceRoutingPlugin", "DemandMatrixPlugin", "Buildable", "Job", "EmptyJob"),
    *("TestJob", "OfferedLoadJob", "IncastJob", "TargetGenerator", "UniformTarget", "ShiftTarget"),
    *("BitComplementTarget", "topoAny", "topoDragonFly", "topoFatTree", "topoHyperX", "topoMesh", "topoTorus"),
    *("topoSingle", "topoPolarFly", "topoPolarStar"),
}


class LockedWriteError(ConfigError):
    """A script set an attribute that its class has locked."""


class _FormattedParam(NamedTuple):
    """A pattern of numbered attributes, such as "motif%d". Each attribute is declared on its first assignment."""

    pattern: str
    group: str
    prefix: str | None
    callback: Callback | None


class AttributeNamespace:
    """The value of `template.nic` when the template declares dotted attributes such as "nic.link_bw"."""

    def __init__(self, template: Any, path: str) -> None:
        vars(self).update(_template=template, _path=path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._template, f"{self._path}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._template, f"{self._path}.{name}", value)


class TemplateBase(Template):
    """A template with SST's declaration methods. Its state is replaced on change, so a shallow copy is independent."""

    _PLATFORM_SET: ClassVar[str] = ""  # name of the platform parameter set that supplies defaults

    _declared_names: frozenset[str] = frozenset()
    _namespaces: frozenset[str] = frozenset()
    _locked_names: frozenset[str] = frozenset()
    _group_keys: tuple[tuple[str, str, str], ...] = ()  # (group, attribute name, parameter name)
    _formatted_params: tuple[_FormattedParam, ...] = ()
    _callbacks: Mapping[str, tuple[Any, bool]] = {}  # (function, whether it is a bound method of this object)
    _last_build_key: object = None

    def __init__(self, **attributes: Any) -> None:
        # SST's abstract classes leave the subscription to their subclasses.
        if self._PLATFORM_SET and (self._COMPONENT_CLASS is not None or is_built_in(type(self))):
            self._subscribeToPlatformParamSet(self._PLATFORM_SET)
        super().__init__(**attributes)

    def _list_attribute_names(self) -> frozenset[str]:
        return super()._list_attribute_names() | self._declared_names | self._namespaces

    def _has_attribute(self, name: str) -> bool:
        is_declared = name in self._declared_names or name in self._namespaces
        return is_declared or super()._has_attribute(name) or self._declare_if_formatted(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._locked_names:
            raise LockedWriteError(f"{type(self).__name__}.{name} has been made read-only, so it cannot be set again.")
        super().__setattr__(name, value)

    def _store_attribute(self, name: str, value: Any) -> None:
        if name in self._declared_names and not is_user_attribute(type(self), name):
            vars(self)[name] = value  # bypasses a compiled attribute of the same name, such as `num_peers`
        else:
            object.__setattr__(self, name, value)
        if name in self._callbacks:
            function, is_bound = self._callbacks[name]
            function(*[self] * is_bound, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in self._namespaces:
            return AttributeNamespace(self, name)
        return vars(self).get(name) if name in self._declared_names else super().__getattr__(name)

    def addParam(self, key: str, value: Any) -> None:
        """Set the attribute `key`. An unknown key is an error, unless SST would run the script and ignore the key."""
        owner, name = self._resolve_key(key)
        base_class = get_built_in_base(type(owner))
        is_sst_class = base_class.__name__ in _SST_CLASS_NAMES or base_class.__module__.startswith("merlinpy.api.sst.")
        if is_sst_class and session.get_current().uses_sst:
            self._set_or_warn(key, value)
        else:
            setattr(owner, name, value)

    def _set_or_warn(self, key: str, value: Any, origin: str = "") -> None:
        owner, name = self._resolve_key(key)
        try:
            owner._find_attribute_owner(name)
        except UnknownAttributeError as error:
            session.get_current().emit_warning(f"{origin}{key!r} is ignored, as in SST: {error}")
        else:
            setattr(owner, name, value)

    def _collect_params(self) -> dict[str, Any]:
        parameter_values = super()._collect_params()
        if self._group_keys:  # a subclass may expose parameters that SST's class does not declare
            fields = get_all_fields(type(self))
            for group in _BUILT_IN_GROUPS:
                parameter_values |= {
                    key: value for key, value in self._get_declared_params(group).items() if key in fields
                }
        return parameter_values

    def _getGroupParams(self, group: str) -> dict[str, Any]:
        """Return the attributes of `group` that are set."""
        is_built_in_group = group in _BUILT_IN_GROUPS or not self._group_keys
        return (self._get_component_params() if is_built_in_group else {}) | self._get_declared_params(group)

    def _subscribeToPlatformParamSet(self, set_name: str) -> None:
        self._subscribeToPlatformParamSetAndPrefix(set_name, "")

    def _subscribeToPlatformParamSetAndPrefix(self, set_name: str, user_prefix: str) -> None:
        platform = PlatformDefinition.getCurrentPlatform()
        if platform is None or set_name not in platform.getParamSetNames():
            return
        message_prefix = f"the platform {platform.name!r}, set {set_name!r}: "
        for name, value in platform.getParamSet(set_name).items():
            try:
                self._set_or_warn(f"{user_prefix}.{name}" if user_prefix else name, value, message_prefix)
            except LockedWriteError as error:
                session.get_current().emit_warning(f"{message_prefix}{error}")
            except ConfigError as error:
                raise ConfigError(f"{message_prefix}{error}") from None

    def _declareClassVariables(self, names: Iterable[str]) -> None:
        self._declared_names |= frozenset(names)

    def _addDirectAttribute(self, name: str, value: Any = None) -> None:
        vars(self)[name] = value

    def _declareParams(self, group: str, names: Iterable[str], prefix: str | None = None) -> None:
        """Declare attributes of `group`. `_getGroupParams` keys each by `prefix` plus the last segment of its name."""
        names = list(names)
        self._declareClassVariables(names)
        self._add_namespaces(names)
        self._group_keys += tuple((group, name, (prefix or "") + name.rpartition(".")[2]) for name in names)

    def _declareParamsWithUserPrefix(
        self, group: str, user_prefix: str, names: Iterable[str], prefix: str | None = None
    ) -> None:
        self._declareParams(group, [f"{user_prefix}.{name}" for name in names], prefix)

    def _declareFormattedParams(
        self, group: str, names: Iterable[str], prefix: str | None = None, callback: Callback | None = None
    ) -> None:
        names = list(names)
        self._add_namespaces(names)
        self._formatted_params += tuple(
            _FormattedParam(name.replace("%d", r"\d+"), group, prefix, callback) for name in names
        )

    def _declareFormattedParamsWithUserPrefix(
        self,
        group: str,
        user_prefix: str,
        names: Iterable[str],
        prefix: str | None = None,
        callback: Callback | None = None,
    ) -> None:
        self._declareFormattedParams(group, [f"{user_prefix}.{name}" for name in names], prefix, callback)

    def _add_namespaces(self, names: Iterable[str]) -> None:
        self._namespaces |= {name[: dot_match.start()] for name in names for dot_match in re.finditer(r"\.", name)}

    def _declare_if_formatted(self, name: str) -> bool:
        """Declare `name` and return True if it matches a formatted parameter pattern."""
        for declaration in self._formatted_params:
            if re.match(declaration.pattern, name):
                self._declareParams(declaration.group, [name], declaration.prefix)
                if declaration.callback is not None:
                    self._setCallbackOnWrite(name, declaration.callback)
                return True
        return False

    def _get_declared_params(self, group: str) -> dict[str, Any]:
        parameter_values = {key: getattr(self, name) for key_group, name, key in self._group_keys if key_group == group}
        return {key: value for key, value in parameter_values.items() if value is not None}

    def combineParams(self, defaultParams: Mapping[str, Any], userParams: Mapping[str, Any]) -> dict[str, Any]:
        return {**defaultParams, **userParams}

    def _setCallbackOnWrite(self, name: str, callback: Callback) -> None:
        """Call `callback(name, value)` after each assignment to the attribute `name`."""
        callback_entry: tuple[Any, bool] = (callback, False)
        if isinstance(callback, MethodType) and callback.__self__ is self:
            callback_entry = (callback.__func__, True)  # stored unbound, so that a clone passes itself as `self`
        self._callbacks = {**self._callbacks, name: callback_entry}

    def _lockVariable(self, name: str) -> None:
        self._locked_names |= {name}

    def _unlockVariable(self, name: str) -> None:
        self._locked_names -= {name}

    def _isVariableLocked(self, name: str) -> bool:
        return name in self._locked_names

    def _areVariablesLocked(self, names: Iterable[str]) -> bool:
        return self._locked_names.issuperset(names)

    def _setPassthroughTarget(self, target: Any) -> None:
        self._passthrough_target = target

    @property
    def _instance_name(self) -> str:
        """A name that is unique among the templates of the session."""
        instance_numbers = session.get_current().instance_numbers
        return f"{type(self).__name__}_{instance_numbers.setdefault(id(self), (len(instance_numbers), self))[0]}"

    def _check_first_build(self) -> bool:
        """Return True on the first call for each component graph."""
        build_key = (session.get_current().graph, id(self))
        is_first_build, self._last_build_key = self._last_build_key != build_key, build_key
        return is_first_build
