"""The objects that the two ends of a link exchange during wiring, and the network-wide buffer limit."""

from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.router.sources import SourceGroup


@final
class BufferLimit:
    """Tracks the smallest buffer, which bounds the packet size."""

    def __init__(self) -> None:
        self.flits: i64 = 1 << 60
        self.bits: i64 = 0
        self.description = ""

    def include_buffer(self, flits: i64, size_bits: i64, description: str) -> None:
        if flits < self.flits:
            self.flits = flits
            self.bits = size_bits
            self.description = description


class RouterLinkEnd:
    """A router's end of a link."""

    def __init__(self, port: Port) -> None:
        self.port: Final = port

    def get_settings(self) -> Any:
        """Return the router's parameters with this port's overrides applied."""
        raise NotImplementedError


@final
class RemotePortProxy(RouterLinkEnd):
    """A port of a router in another process. `port` is a proxy that buffers the packets sent to it."""

    def __init__(self, port: Port, settings: Any) -> None:
        super().__init__(port)
        self._settings: Final = settings

    def get_settings(self) -> Any:
        return self._settings


@final
class HostLinkEnd:
    """An endpoint's end of a host link. The router sets `routing` and the attributes after it during wiring."""

    def __init__(self, event_queue: EventQueue, port: Port, bandwidth: Any, input_bits: i64) -> None:
        self.event_queue: Final = event_queue
        self.port: Final = port
        self.on_loss: Callable[[Request], object] | None = None
        self.bandwidth = bandwidth
        self.input_bits: Final = input_bits

        self.routing: Routing | None = None
        self.router_sources: SourceGroup | None = None  # None if the router cannot advance a `PacketSource`
        self.address: i64 = -1
        self.flit_bits: i64 = 0
        self.router_credits: i64 = 0
        self.endpoint_vns: list[int] = []  # endpoint VN, indexed by network VN
