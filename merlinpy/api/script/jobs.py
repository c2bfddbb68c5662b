"""Script classes of jobs. A job places one endpoint type on a subset of the network's nodes."""

from collections.abc import Mapping
from typing import Any, ClassVar

from merlinpy.api.script.core import Component, Link, PortWithLatency, has_link_parameter
from merlinpy.api.script.interfaces import NetworkInterface
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.script.template import get_public_fields, is_user_attribute
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine.errors import MissingParameterError, prefix_errors
from merlinpy.engine.params import integer
from merlinpy.traffic import endpoint


class Buildable(TemplateBase):
    """An endpoint factory, which a topology calls once for each node."""

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: Link | None = None) -> Any:
        """Create the endpoint on node `nID`. Return its (node, port), or attach `link` to that port."""
        raise NotImplementedError

    @staticmethod
    def _instanceBuildableBackCompat(
        endpoint: Any, comp: Any, comp_port: str, nID: int, extraKeys: Mapping[str, Any], link: Link
    ) -> None:
        """Create the endpoint on node `nID`, and connect it to `comp_port` of `comp` with `link`."""
        node, port = build_endpoint(endpoint, nID, extraKeys)
        if node:
            link.connect((node, port), (comp, comp_port))


class _LinkPlaceholder(Link):
    """A link substitute that records the (node, port) that an endpoint attaches to it."""

    __slots__ = ("attached_end",)

    def __init__(self) -> None:
        super().__init__("")
        self.attached_end: tuple[Any, Any] = (None, None)

    def _attach_end(self, node: Any, port: str, latency: Any = None) -> None:
        self.attached_end = node, PortWithLatency.create(port, latency)


_needs_link: dict[type, bool] = {}  # maps a class to whether its `build` is a user's method with a link parameter


def build_endpoint(endpoint: Any, nID: int, extraKeys: Mapping[str, Any]) -> Any:
    """Call `endpoint.build` with either of SST's signatures, and return (node, port) or (None, None)."""
    endpoint_class = type(endpoint)
    if endpoint_class not in _needs_link:
        _needs_link[endpoint_class] = is_user_attribute(endpoint_class, "build") and has_link_parameter(
            endpoint.build, 2
        )
    if not _needs_link[endpoint_class]:
        return endpoint.build(nID, extraKeys) or (None, None)
    placeholder = _LinkPlaceholder()
    build_result = endpoint.build(nID, extraKeys, placeholder)
    return build_result if isinstance(build_result, tuple) else placeholder.attached_end


class Job(Buildable, endpoint.Endpoint):
    """Base class of traffic sources. Each endpoint accesses the network through `self.nic`."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ("network_interface", "job_id", "size", "statInterval")
    _NAME_PREFIX: ClassVar[str] = "endpoint"  # a component's name is this prefix plus its node id

    def __init__(self, job_id: int, size: int, **attributes: Any) -> None:
        with prefix_errors(f"{type(self).__name__}(job_id, size)"):
            self.job_id = integer()(job_id)
            self.size = integer(1)(size)
        self._nid_map: Any = None  # maps node id to job-relative id
        self.network_interface = PlatformDefinition.getPlatformDefinedClassInstance("network_interface")
        super().__init__(**attributes)

    def __getattr__(self, name: str) -> Any:
        return vars(self).get(name, self.size) if name == "num_peers" else super().__getattr__(name)

    def getName(self) -> str:
        return type(self).__name__

    def getSize(self) -> int:
        return self.size

    def createLinearNidMap(self) -> None:
        self._nid_map = range(self.size)

    def setEndpointNIC(self, nic: NetworkInterface) -> None:
        self.network_interface = nic

    def _get_fidelity(self) -> str:
        field = get_public_fields(type(self)).get("fidelity")
        return "packet" if field is None else str(self.fidelity or field.default)

    def _get_component_name(self, nID: int) -> str:
        return f"{self._NAME_PREFIX}_{nID}"

    def _create_node(self, nID: int, extraKeys: Mapping[str, Any]) -> Component:
        """Create the endpoint on node `nID`, without its interface."""
        if self._nid_map is None:
            self.createLinearNidMap()
        node = Component(self._get_component_name(nID), self)
        node.params = {"num_peers": self.size, "id": self._nid_map[nID], **extraKeys}
        self._applyStatisticsSettings(node)
        return node

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: Link | None = None) -> Any:
        interface = self.network_interface
        if not isinstance(interface, NetworkInterface):
            advice = "such as LinkControl() or SourceRoutingNIC(topo=topo)"
            message = f"{type(self).__name__}.network_interface must be set to an interface, {advice}."
            raise MissingParameterError(message, "network_interface")
        node = self._create_node(nID, extraKeys)
        build_arguments = (node, self._INTERFACE_SLOT, 0, self.job_id, self.size, self._nid_map[nID], True)
        if link is None:
            return interface.build(*build_arguments)
        return NetworkInterface._instanceNetworkInterfaceBackCompat(interface, *build_arguments, link)


class EmptyJob(Job, name="merlin.simple_patterns.empty"):
    """Occupies the nodes that are not allocated to any job."""

    _NAME_PREFIX: ClassVar[str] = "empty_node"
