"""Protocols that the control plane requires of routers, Ethernet switches, NICs and topologies."""

from collections.abc import Callable
from fractions import Fraction
from typing import Protocol, runtime_checkable

from merlinpy.engine.port import Port
from merlinpy.network.nics.meter import DemandMeter


class ChangeableLink(Protocol):
    """Both directions of one physical link. `port` is its local end."""

    port: Port

    def fail(self, now: int) -> None: ...

    def restore(self) -> None: ...

    def check_bandwidth(self, bandwidth: Fraction) -> None: ...

    def set_bandwidth(self, bandwidth: Fraction) -> None: ...


@runtime_checkable
class SwitchingComponent(Protocol):
    """A router or an Ethernet switch."""

    def get_neighbour(self, port: int) -> object: ...


@runtime_checkable
class FrameSwitch(Protocol):
    """An Ethernet switch, whose ports count bytes. The control plane sets `is_disconnected` for its transports."""

    is_disconnected: Callable[[int, int], bool] | None

    def create_duplex_link(self, port: int) -> ChangeableLink: ...


@runtime_checkable
class MeteredInterface(Protocol):
    """The lowest layer of a NIC, which reports its demand to `meter`."""

    meter: DemandMeter | None
    port: Port
    address: int
