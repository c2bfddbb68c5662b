"""Script classes of the network interfaces and NIC plug-ins."""

from typing import Any, ClassVar

from merlinpy.api.class_registry import create_template
from merlinpy.api.script import session
from merlinpy.api.script.control import DynamicTopology
from merlinpy.api.script.core import Link, has_link_parameter
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.script.template import Template
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine.errors import ConfigError
from merlinpy.network.nics import endpoint_nic, interface, link_control, reorder, source_routing
from merlinpy.network.routing.graph_provider import RouterGraphProvider


class NetworkInterface(TemplateBase):
    """Base class of network interfaces, for `job.network_interface`."""

    def build(
        self,
        comp: Any,
        slot: str,
        slot_num: int,
        job_id: int,
        job_size: int,
        logical_nid: int,
        use_nid_remap: bool = False,
        link: Link | None = None,
    ) -> Any:
        """Add this interface to `slot` of `comp`. Return its (node, port), or attach `link` and return True."""
        node = comp.setSubComponent(slot, self, slot_num)
        port_node, port = self._build_stack(node, job_id, job_size, logical_nid, use_nid_remap)
        if link is None:
            return port_node, port
        port_node.addLink(link, port)
        return True

    def _build_stack(self, node: Any, job_id: int, job_size: int, nid: int, use_nid_remap: bool) -> tuple[Any, str]:
        raise NotImplementedError

    @staticmethod
    def _instanceNetworkInterfaceBackCompat(netif: Any, *args: Any) -> Any:
        """Call `netif.build(*args)`. If it has no link parameter, attach the last argument to the returned port."""
        *build_arguments, link = args
        if link is not None and has_link_parameter(netif.build, len(build_arguments)):
            return netif.build(*args)
        node, port = netif.build(*build_arguments)
        if link is not None and node:
            node.addLink(link, port)
        return (node, port) if link is None else bool(node)


class LinkControl(NetworkInterface, link_control.LinkControl, name="merlin.linkcontrol"):
    """An endpoint's buffers and its link to the router. It is the lowest interface layer."""

    _PLATFORM_SET: ClassVar[str] = "network_interface"

    def _build_stack(self, node: Any, job_id: int, job_size: int, nid: int, use_nid_remap: bool) -> tuple[Any, str]:
        self._applyStatisticsSettings(node)
        node.params = {"job_id": job_id, "job_size": job_size, "logical_nid": nid, "use_nid_remap": use_nid_remap}
        return node, "rtr_port"


class NetworkLayer(NetworkInterface, interface.Layer):
    """Base class of interfaces that wrap another. Undeclared attributes are forwarded to the inner interface."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ("network_interface",)
    _PLATFORM_CLASS: ClassVar[str] = ""  # the platform's class-type key for the inner interface

    def __init__(self, network_interface: NetworkInterface | None = None, **attributes: Any) -> None:
        self.network_interface = network_interface or self._create_platform_interface() or LinkControl()
        super().__init__(**attributes)

    def _create_platform_interface(self) -> Any:
        return PlatformDefinition.getPlatformDefinedClassInstance(self._PLATFORM_CLASS)

    @property
    def _passthrough_target(self) -> TemplateBase | None:
        inner_interface = vars(self).get("network_interface")
        return inner_interface if isinstance(inner_interface, TemplateBase) else None

    def setNetworkInterface(self, network_interface: NetworkInterface) -> None:
        self.network_interface = network_interface

    def _build_stack(self, node: Any, job_id: int, job_size: int, nid: int, use_nid_remap: bool) -> tuple[Any, str]:
        if not isinstance(self.network_interface, NetworkInterface):
            raise ConfigError(f"{type(self).__name__}.network_interface must be an interface such as LinkControl().")
        self._applyStatisticsSettings(node)
        node_and_port: tuple[Any, str] = self.network_interface.build(
            node, "networkIF", 0, job_id, job_size, nid, use_nid_remap
        )
        return node_and_port


class ReorderLinkControl(NetworkLayer, reorder.ReorderLinkControl, name="merlin.reorderlinkcontrol"):
    _PLATFORM_CLASS: ClassVar[str] = "reorderlinkcontrol_network_interface"


class NICplugin(TemplateBase, endpoint_nic.NicPlugin):
    """Base class of NIC plug-ins, for `EndpointNIC.addPlugin`."""


class SourceRoutingPlugin(NICplugin, source_routing.SourceRouting, name="merlin.sourceRoutingPlugin"):
    """Selects a path from the routing table for each packet, unless `set_path` has already set one."""


class EndpointNIC(NetworkLayer, endpoint_nic.EndpointNic, name="merlin.endpointNIC"):
    _VARIABLES: ClassVar[tuple[str, ...]] = ("topology", "plugins")
    _PLATFORM_CLASS: ClassVar[str] = "endpointNIC_network_interface"
    _needs_reordering = False

    def __init__(self, use_reorderLinkControl: bool = False, topo: Any = None, **attributes: Any) -> None:
        self.topology = topo
        self.plugins: list[NICplugin] = []
        default_interface = self._create_platform_interface()
        if default_interface is None and use_reorderLinkControl:
            default_interface = ReorderLinkControl()
        super().__init__(default_interface)
        self._needs_reordering = use_reorderLinkControl
        Template.__init__(self, **attributes)

    def _store_attribute(self, name: str, value: Any) -> None:
        """Keep the requested reordering layer above a new `network_interface`. An SST script replaces it, as in SST."""
        if name == "network_interface" and self._needs_reordering and not isinstance(value, ReorderLinkControl):
            is_replaced = self._is_sealed and session.get_current().uses_sst
            value = value if is_replaced else ReorderLinkControl(value)
        super()._store_attribute(name, value)

    def addPlugin(self, plugin: str | type[NICplugin] | NICplugin, **attributes: Any) -> NICplugin:
        """Add a plug-in, given by name, class or object, to the end of the chain, and return it."""
        self._mark_modified("plugins")
        plugin_instance: NICplugin = create_template(plugin, NICplugin, attributes, "addPlugin")
        self.plugins.append(plugin_instance)
        return plugin_instance

    def _build_stack(self, node: Any, job_id: int, job_size: int, nid: int, use_nid_remap: bool) -> tuple[Any, str]:
        topology = self.topology
        for index, plugin in enumerate(self.plugins):
            is_source_routing = isinstance(plugin, SourceRoutingPlugin)
            if is_source_routing and not isinstance(topology, RouterGraphProvider):
                if not (isinstance(topology, DynamicTopology) and topology._HAS_OWN_ROUTES):
                    raise ConfigError(f"source routing needs the topoAny: write {type(self).__name__}(topo=topo).")
                if plugin.routing_table is not None:
                    raise ConfigError("a platform's packets take the platform's routes. Leave out routing_table.")
                continue
            plugin_node = node.setSubComponent("plugins", plugin, index)
            plugin._applyStatisticsSettings(plugin_node)
            if is_source_routing:
                plugin_node.params["topology"] = topology
        return super()._build_stack(node, job_id, job_size, nid, use_nid_remap)


def require_same_topology(interface: Any, topology: Any) -> None:
    """Raise ConfigError if `interface` takes its source routes from a topology other than `topology`."""
    while isinstance(interface, NetworkLayer):
        if (
            isinstance(interface, EndpointNIC)
            and interface.topology is not topology
            and any(isinstance(plugin, SourceRoutingPlugin) for plugin in interface.plugins)
            and all(isinstance(topo, RouterGraphProvider) for topo in (interface.topology, topology))
            # Clones share the graph.
            and interface.topology._get_routing_tables()[0] is not topology._get_routing_tables()[0]
        ):
            raise ConfigError(
                f"the {type(interface).__name__}'s topo is not the topology of the System. "
                "Create a NIC for this topology, or set nic.topology."
            )
        interface = interface.network_interface


class SourceRoutingNIC(EndpointNIC):
    """An EndpointNIC that source-routes. Its plug-in's attributes, such as `routing_table`, can be set on it."""

    _VARIABLES: ClassVar[tuple[str, ...]] = ("routing_table", "path_selection_algorithm")

    def __init__(
        self, topo: Any = None, routing_table: Any = None, use_reorderLinkControl: bool = False, **attributes: Any
    ) -> None:
        super().__init__(use_reorderLinkControl, topo)
        self.addPlugin(SourceRoutingPlugin)
        Template.__init__(self, routing_table=routing_table, **attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SourceRoutingNIC._VARIABLES:
            plugin_index = next(i for i, plugin in enumerate(self.plugins) if isinstance(plugin, SourceRoutingPlugin))
            self.plugins[plugin_index] = self.plugins[
                plugin_index
            ].clone()  # clones of this NIC share the plug-in object
            setattr(self.plugins[plugin_index], name, value)
        super().__setattr__(name, value)


def serialize_routing_entry(row: Any, source: int) -> str:
    """Format a path-table row for manual wiring, as "destination:weight,hop,hop;weight,hop|destination:..."."""
    entries = [
        f"{destination}:" + ";".join(",".join([f"{weight:.5f}", *map(str, hops)]) for weight, hops in paths)
        for destination, paths in row.items()
        if paths and destination != source
    ]
    return "|".join(entries)
