"""The router's script classes, and the base class of topologies."""

from collections.abc import Mapping
from typing import Any, ClassVar

from merlinpy.api.script import core
from merlinpy.api.script.control import DynamicTopology
from merlinpy.api.script.interfaces import LinkControl
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, MissingParameterError, prefix_errors
from merlinpy.network.router import router


class RouterTemplate(TemplateBase):
    """Base class of router templates, for `topo.router`."""

    def instanceRouter(self, name: str, radix: int, rtr_id: int) -> core.Component:
        node = core.Component(name, self)
        node.addParams({"num_ports": radix, "id": rtr_id})
        self._applyStatisticsSettings(node)
        return node

    def getTopologySlotName(self) -> str:
        return "topology"

    def getDefaultNetworkInterface(self) -> LinkControl:
        return LinkControl()


class hr_router(RouterTemplate, router.Router, name="merlin.hr_router"):
    """A router with input and output queues for each virtual channel, a crossbar and credit flow control."""

    _PLATFORM_SET: ClassVar[str] = "router"


class Topology(DynamicTopology):
    """Base class of topologies. A topology creates the routers and links, and builds an endpoint on each node."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ("router", "network_name", "link_latency", "host_link_latency")
    _PLATFORM_SET: ClassVar[str] = "topology"

    _derived_values: Mapping[str, object] = {}  # the values that a script has assigned to each `derived_attribute`

    def __init__(self, **attributes: Any) -> None:
        self.router: RouterTemplate = PlatformDefinition.getPlatformDefinedClassInstance("router") or hr_router()
        self.network_name = ""
        self._declareClassVariables(["built", "endPointLinks"])  # SST declares these attributes for subclasses
        super().__init__(**attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("link_latency", "host_link_latency") and value is not None:
            with prefix_errors(f"{type(self).__name__}.{name}"):
                units.picoseconds(value)
        super().__setattr__(name, value)

    def getName(self) -> str:
        return type(self).__name__

    def getNumNodes(self) -> int:
        """Return the number of endpoints that jobs can use: those of routers that are not down from the start."""
        raise NotImplementedError

    def getRouterNameForId(self, rtr_id: int) -> str:
        return f"rtr{rtr_id}"

    def findRouterById(self, rtr_id: int) -> Any:
        return core.findComponentByName(self.getRouterNameForId(rtr_id))

    def build(self, endpoint: Any) -> None:
        core.pushNamePrefix(self.network_name)
        try:
            self._build_impl(endpoint)
        finally:
            core.popNamePrefix()

    def _build_impl(self, endpoint: Any) -> None:
        raise NotImplementedError

    def _instanceRouter(self, radix: int, rtr_id: int) -> core.Component:
        if not isinstance(self.router, RouterTemplate):
            raise ConfigError(f"{type(self).__name__}.router must be a router, such as hr_router().")
        self._require_system()
        return self.router.instanceRouter(self.getRouterNameForId(rtr_id), radix, rtr_id)

    def _get_latency(self, name: str) -> int:
        if getattr(self, name) is None:
            raise MissingParameterError(f"{type(self).__name__}.{name} must be set, such as to '20ns'.", name)
        return units.picoseconds(getattr(self, name))
