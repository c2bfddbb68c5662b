"""PlatformDefinition: named sets of attributes and classes, which script objects take as their defaults."""

import copy
import importlib
import sys
from collections.abc import Iterable, KeysView, Mapping
from types import ModuleType
from typing import Any, ClassVar

from merlinpy.api import exports
from merlinpy.api.script import session
from merlinpy.engine.errors import ConfigError, suggest_name

_previously_loaded_modules: set[str] = set()  # names of platform modules that a later session must reload


class PlatformState:
    """The platforms of one session."""

    def __init__(self) -> None:
        self.definitions: dict[str, PlatformDefinition] = {}
        self.current: PlatformDefinition | None = None
        self.loaded_modules: dict[str, ModuleType] = {}


def get_platform_state() -> PlatformState:
    return session.get_current().get_service(PlatformState)


class PlatformDefinition:
    """Named parameter sets and class types. Registration and the current platform are per session."""

    BUILT_IN: ClassVar[dict[str, PlatformDefinition]] = {}  # each session deep-copies the entries that it uses

    def __init__(self, platform_name: str) -> None:
        self.name = platform_name
        self._param_sets: dict[str, dict[str, Any]] = {}
        self._instance_types: dict[str, Any] = {}

    def addParamSet(self, set_name: str, params: Mapping[str, Any]) -> None:
        """Merge `params` into the set `set_name`, creating the set if necessary."""
        self._param_sets.setdefault(set_name, {}).update(params)

    def getParamSetNames(self) -> KeysView[str]:
        return self._param_sets.keys()

    def getParamSet(self, name: str) -> dict[str, Any]:
        if name not in self._param_sets:
            raise _UnknownParamSetError(
                f"the platform {self.name!r} has no set {name!r}. {suggest_name(name, self._param_sets)}"
            )
        return self._param_sets[name]

    def addClassType(self, key: str, value: str | type) -> None:
        """Register `value`, a class or a qualified name such as "sst.merlin.topology.topoDragonFly", under `key`."""
        self._instance_types[key] = value

    def getClassType(self, key: str) -> Any:
        return self._instance_types.get(key)

    @classmethod
    def registerPlatformDefinition(cls, definition: PlatformDefinition) -> None:
        get_platform_state().definitions[definition.name] = definition

    @classmethod
    def setCurrentPlatform(cls, platform_name: str) -> None:
        """Select the platform that supplies defaults to templates constructed after this call."""
        get_platform_state().current = cls._get_platform(platform_name)

    @classmethod
    def getCurrentPlatform(cls) -> PlatformDefinition | None:
        return get_platform_state().current

    @classmethod
    def loadPlatformFile(cls, name: str) -> ModuleType:
        """Import the module `name`, which registers platforms."""
        loaded_modules = get_platform_state().loaded_modules
        if name not in loaded_modules:
            is_stale = name in sys.modules and name in _previously_loaded_modules
            try:
                module = importlib.reload(sys.modules[name]) if is_stale else importlib.import_module(name)
            except ModuleNotFoundError as error:
                if not f"{name}.".startswith(f"{error.name}."):
                    raise
                raise ConfigError(
                    f"there is no platform file {name!r}. Give the name of a module, without '.py', that is beside "
                    "the script, in the working directory or on PYTHONPATH."
                ) from None
            loaded_modules[name] = module
            _previously_loaded_modules.add(name)
        return loaded_modules[name]

    @classmethod
    def compose(cls, platform_name: str, parts: Iterable[tuple[str, str]]) -> PlatformDefinition:
        """Register a platform that merges `parts`, each (platform, set name or "ALL"). Class types are not copied."""
        composed_platform = cls(platform_name)
        for source_name, set_name in parts:
            source_platform = cls._get_platform(source_name)
            for name in source_platform.getParamSetNames() if set_name == "ALL" else [set_name]:
                composed_platform.addParamSet(name, source_platform.getParamSet(name))
        cls.registerPlatformDefinition(composed_platform)
        return composed_platform

    @classmethod
    def getPlatformDefinedClassInstance(cls, key: str) -> Any:
        """Return a new instance of the current platform's class type for `key`, or None."""
        platform = cls.getCurrentPlatform()
        class_type = platform and platform.getClassType(key)
        if not class_type:
            return None
        return (_import_class(class_type) if isinstance(class_type, str) else class_type)()

    @classmethod
    def _get_platform(cls, name: str) -> PlatformDefinition:
        platforms = get_platform_state().definitions
        if name not in platforms:
            if name not in cls.BUILT_IN:
                exports.load_export("EmberMPIJob")  # importing EmberMPIJob defines the built-in platforms
            if name not in cls.BUILT_IN:
                raise ConfigError(f"no platform {name!r} is registered. {suggest_name(name, platforms | cls.BUILT_IN)}")
            platforms[name] = copy.deepcopy(cls.BUILT_IN[name])
        return platforms[name]


class _UnknownParamSetError(ConfigError, KeyError):
    """An unknown parameter set. It derives from KeyError, which SST scripts catch."""

    __str__ = ConfigError.__str__


def _import_class(path: str) -> Any:
    module_name, _, class_name = path.rpartition(".")
    if module_name.startswith("sst.") and "sst" not in sys.modules:
        module_name = "merlinpy"
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise ConfigError(f"the platform names the class {path!r}, which cannot be found: {error}") from None
