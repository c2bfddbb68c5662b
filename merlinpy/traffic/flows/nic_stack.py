"""Applies the layers above an EthernetNIC to the flows of a FlowJob."""

from merlinpy.engine.component import is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.network.nics.endpoint_nic import EndpointNic, NicPlugin
from merlinpy.network.nics.interface import Interface, Layer, overrides_receive_path
from merlinpy.network.nics.reorder import ReorderLinkControl
from merlinpy.network.nics.source_routing import SourceRouting
from merlinpy.network.transports.flow import Flow, Transport
from merlinpy.network.transports.frame_plugins import FramePlugins
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.network.transports.uet.plugin import EntropyPlugin


class NicStack:
    """The interface of one endpoint: its EthernetNIC, and the plug-ins of the EndpointNICs above it."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._plugins: list[NicPlugin] = []
        self._chains: dict[tuple[NicPlugin, ...], FramePlugins] = {}
        while isinstance(interface, Layer):
            base = EndpointNic if isinstance(interface, EndpointNic) else ReorderLinkControl
            if (
                not isinstance(interface, base)
                or is_overridden(interface, base, "send")
                or overrides_receive_path(interface, base)
            ):
                raise ConfigError(
                    f"flows do not pass through the send and recv of {type(interface).__name__}. "
                    "Write it as a NICplugin, and add that to an EndpointNIC."
                )
            if isinstance(interface, EndpointNic):
                self._plugins += interface._plugins
            interface = interface.inner
        if not isinstance(interface, EthernetNic):
            raise ConfigError("the lowest layer of a FlowJob's network_interface must be an EthernetNIC.")
        self.nic = interface

    def attach_flow(self, flow: Flow, sink: NicStack, has_path: bool) -> None:
        """Apply the plug-ins of this source and of `sink` to `flow`, whose transport is attached."""
        if not (self._plugins or sink._plugins):
            return
        outgoing_plugins = tuple(
            plugin for plugin in self._plugins if not _is_replaced(plugin, flow.transport, has_path)
        )
        incoming_plugins = tuple(
            plugin for plugin in sink._plugins if is_overridden(plugin, NicPlugin, "process_incoming")
        )
        if has_path and (outgoing_plugins or incoming_plugins):
            raise ConfigError("its path would bypass the NIC's plug-ins. Call request.set_path in a plug-in instead.")
        flow.outgoing_plugins = self._get_chain(outgoing_plugins)
        flow.incoming_plugins = sink._get_chain(incoming_plugins)
        flow.load_path_tables()

    def _get_chain(self, plugins: tuple[NicPlugin, ...]) -> FramePlugins | None:
        if plugins and plugins not in self._chains:
            self.nic._require_link()
            assert self.nic.host.arbiter is not None
            self._chains[plugins] = FramePlugins(list(plugins), self.nic.host.arbiter)
            self._interface.set_notify_on_send(self._resume_flows)
        return self._chains.get(plugins)

    def _resume_flows(self, vn: int) -> None:
        for chain in self._chains.values():
            chain.resume_sources(vn)


def _is_replaced(plugin: NicPlugin, transport: Transport, has_path: bool) -> bool:
    """Return whether the flow does the work of `plugin` itself: it selects its paths or its entropy."""
    if isinstance(plugin, SourceRouting) and not is_overridden(plugin, SourceRouting, "process_outgoing"):
        return has_path or transport.RELIABLE
    return type(plugin) is EntropyPlugin and (has_path or transport.SELECTS_ENTROPY)
