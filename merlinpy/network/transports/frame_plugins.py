"""Runs a NIC's plug-ins on the frames of flows, which do not pass through the NIC's `send` and `recv`."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.network.ethernet.arbiter import FrameSource, NicArbiter
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.nics.endpoint_nic import NicPlugin


@final
class FramePlugins:
    """A chain of plug-ins, outermost first. They see the header of each data frame, as a request on VN 0."""

    def __init__(self, plugins: list[NicPlugin], arbiter: NicArbiter) -> None:
        self._plugins: Final = vec[NicPlugin](plugins)
        self._arbiter: Final = arbiter
        self._blocked_sources: dict[FrameSource, None] = {}

    def process_outgoing(self, source: FrameSource, frame: Frame) -> bool:
        """Return whether the plug-ins accept `frame`. If not, `source` waits for `resume_sources`."""
        header = frame.header
        assert header is not None
        address, destination = header.address, header.dest
        for plugin in self._plugins:
            header = plugin.process_outgoing(header, 0)
            if header is None:
                self._blocked_sources[source] = None
                return False
        added_bytes: i64 = ((header.size_in_bits + 7) >> 3) - frame.size
        if header.dest != destination or frame.size + added_bytes < 1:
            raise ConfigError("a plug-in must not change the destination of a flow's packet, or make it empty.")
        frame.size += added_bytes
        frame.header_size += added_bytes
        header.address = address
        header.flits = frame.size
        frame.header = header
        for plugin in self._plugins:
            plugin.packet_sent(header, 0)
        return True

    def resume_sources(self, vn: int) -> None:
        sources, self._blocked_sources = self._blocked_sources, {}
        for source in sources:
            self._arbiter.add_source(source)

    def process_incoming(self, frame: Frame) -> bool:
        """Return whether the plug-ins pass `frame` on to the transport."""
        header = frame.header
        plugin_index = len(self._plugins)
        while header is not None and plugin_index > 0:
            plugin_index -= 1
            header = self._plugins[plugin_index].process_incoming(header, 0)
        return header is not None
