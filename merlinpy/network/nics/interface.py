"""The interface between a traffic source and the network, implemented by every layer of the NIC stack."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent, is_overridden
from merlinpy.engine.handler import Handler
from merlinpy.engine.link_hooks import PacketSink
from merlinpy.engine.request import Request
from merlinpy.network.nics.address_map import JobAddressMap

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

type NotifyHandler = Handler | Callable[[int], object] | None


@mypyc_attr(allow_interpreted_subclasses=True)
class Interface(SubComponent):
    """Endpoints are addressed by their ids within the job. Network properties are valid from `init` on."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.num_vns: Final[i64] = context.parent_arguments["vns"]

    def send(self, request: Request, vn: i64) -> bool:
        """Queue `request` and take ownership of it. If the buffer is full, return False with no side effect."""
        raise NotImplementedError

    def space_to_send(self, vn: i64, bits: i64) -> bool:
        raise NotImplementedError

    def recv(self, vn: i64) -> Request | None:
        """Pop the next received packet on `vn`, if any, and free its buffer space."""
        raise NotImplementedError

    def request_to_receive(self, vn: i64) -> bool:
        """Return whether a received packet is queued on `vn`."""
        raise NotImplementedError

    def get_tail_time(self, request: Request) -> i64:
        """Return the time, now or later, at which the last bit of the received `request` arrives."""
        return self._event_queue.now

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        """Call `handler(vn)` once for each packet that becomes available, until it returns False."""
        raise NotImplementedError

    def _register_sink(self, sink: PacketSink) -> None:
        """Called in `setup`. Deliver packets directly to `sink`, unless a layer needs to process them."""

    def set_notify_on_send(self, handler: NotifyHandler) -> None:
        """Call `handler(vn)` whenever a departure frees buffer space, until it returns False."""
        raise NotImplementedError

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        """Call `handler(request)` for each packet to this endpoint that the network has lost, 1 us after the loss."""
        raise NotImplementedError

    def send_untimed(self, request: Request) -> None:
        """Send a message during `init` or `complete`. It is delivered in the next phase."""
        raise NotImplementedError

    def recv_untimed(self) -> Request | None:
        raise NotImplementedError

    def endpoint_id(self) -> i64:
        raise NotImplementedError

    def address_of(self, endpoint: i64) -> i64:
        """Return the network-wide address of the job's endpoint `endpoint`."""
        raise NotImplementedError

    def job(self) -> JobAddressMap:
        """Return the job's address map, which also serves as the job's identity."""
        raise NotImplementedError

    def bandwidth(self) -> float:
        """Return the bandwidth of the link to the router, in b/s."""
        raise NotImplementedError

    def check_traffic(self, bits: int, destinations: Sequence[int] | None) -> None:
        """Raise ConfigError unless packets of `bits` can reach `destinations`. None means the whole job."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Layer(Interface):
    """Wraps the interface in its slot `networkIF`, and delegates every method that a subclass does not override."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.inner: Final[Interface] = context.load_subcomponent("networkIF", Interface, vns=self.num_vns)

    def send(self, request: Request, vn: i64) -> bool:
        return self.inner.send(request, vn)

    def space_to_send(self, vn: i64, bits: i64) -> bool:
        return self.inner.space_to_send(vn, bits)

    def recv(self, vn: i64) -> Request | None:
        return self.inner.recv(vn)

    def request_to_receive(self, vn: i64) -> bool:
        return self.inner.request_to_receive(vn)

    def get_tail_time(self, request: Request) -> i64:
        return self.inner.get_tail_time(request)

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        self.inner.set_notify_on_receive(handler)

    def set_notify_on_send(self, handler: NotifyHandler) -> None:
        self.inner.set_notify_on_send(handler)

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        self.inner.set_notify_on_loss(handler)

    def send_untimed(self, request: Request) -> None:
        self.inner.send_untimed(request)

    def recv_untimed(self) -> Request | None:
        return self.inner.recv_untimed()

    def endpoint_id(self) -> i64:
        return self.inner.endpoint_id()

    def address_of(self, endpoint: i64) -> i64:
        return self.inner.address_of(endpoint)

    def job(self) -> JobAddressMap:
        return self.inner.job()

    def bandwidth(self) -> float:
        return self.inner.bandwidth()

    def check_traffic(self, bits: int, destinations: Sequence[int] | None) -> None:
        self.inner.check_traffic(bits, destinations)


def get_lowest_layer(interface: Interface) -> Interface:
    return get_lowest_layer(interface.inner) if isinstance(interface, Layer) else interface


def overrides_receive_path(interface: Interface, base: type) -> bool:
    """Return whether the class of `interface` overrides a receive method of `base`."""
    return any(is_overridden(interface, base, name) for name in ("recv", "request_to_receive", "set_notify_on_receive"))
