"""EndpointNIC: a chain of plug-ins that process every outgoing and incoming packet."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent, is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler, wrap_handler
from merlinpy.engine.link_hooks import PacketSink
from merlinpy.engine.request import PacketFifo, Request
from merlinpy.network.nics.interface import Interface, Layer, NotifyHandler, overrides_receive_path

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class NicPlugin(SubComponent):
    """One stage of an EndpointNIC. `nic` is the interface below the chain."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.nic: Final[Interface] = context.parent_arguments["nic"]
        self._chain: Final[EndpointNic] = context.parent_arguments["chain"]

    def process_outgoing(self, request: Request, vn: i64) -> Request | None:
        """Return the packet to send, or None to reject it until `resume`. The job retries a rejected packet."""
        return request

    def packet_sent(self, request: Request, vn: i64) -> None:
        """Called when every plug-in and the underlying interface have accepted `request`."""

    def process_incoming(self, request: Request, vn: i64) -> Request | None:
        """Return the packet to pass to the next layer, or None to consume it."""
        return request

    def control_received(self, request: Request, vn: i64) -> None:
        """Called with a `request` that this plug-in sent from another endpoint with `send_control`."""

    @final
    def send_control(self, request: Request, vn: i64) -> None:
        """Queue a control packet with priority over the job's packets. It bypasses the other plug-ins."""
        self._chain._send_control(self, request, vn)

    @final
    def resume(self, vn: i64, delay: Any = 0) -> None:
        """Notify the job after `delay` that it can retry a packet rejected on `vn`."""
        self.after(delay, self._chain._notify_send_space, vn)


@mypyc_attr(allow_interpreted_subclasses=True)
class EndpointNic(Layer):
    """Runs its plug-ins in order on sending, and in reverse on receipt."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._on_send: Handler | None = None
        self._on_receive: Handler | None = None
        self._on_loss: Callable[[Request], object] | None = None
        self._departure_handler: Final[Handler] = _DepartureHandler(self)
        self._control_count: i64 = 0  # control packets waiting for buffer space
        self._depth: Final[int] = _count_layers(self.inner)  # identifies this chain among those in the same stack
        self._plugins: Final = vec[NicPlugin](
            context.load_subcomponents("plugins", NicPlugin, nic=self.inner, chain=self)
        )
        # Control packets must not queue behind packets that the job has not read, so arrivals are read immediately.
        self._has_control: Final[bool] = any(
            is_overridden(plugin, NicPlugin, "control_received") for plugin in self._plugins
        )
        queue_count = int(self.num_vns) if self._has_control else 0
        self._control_queues: Final = vec[PacketFifo]([PacketFifo() for _ in range(queue_count)])
        self._receive_queues: Final = vec[PacketFifo]([PacketFifo() for _ in range(queue_count)])
        if self._has_control:
            self.inner.set_notify_on_receive(self._handle_arrival)
            self.inner.set_notify_on_loss(self._handle_loss)

    def send(self, request: Request, vn: i64) -> bool:
        if self._control_count and not self._flush_control(vn):
            return False
        for plugin in self._plugins:
            processed_request = plugin.process_outgoing(request, vn)
            if processed_request is None:
                return False
            request = processed_request
        if not self.inner.send(request, vn):
            return False
        for plugin in self._plugins:
            plugin.packet_sent(request, vn)
        return True

    def space_to_send(self, vn: i64, bits: i64) -> bool:
        if self._control_count and not self._flush_control(vn):
            return False
        return self.inner.space_to_send(vn, bits)

    def recv(self, vn: i64) -> Request | None:
        if not self._has_control:
            return self._apply_incoming_plugins(self.inner.recv(vn), vn)
        queue = self._get_queue(self._receive_queues, vn)
        return None if queue.head is None else queue.pop()

    def request_to_receive(self, vn: i64) -> bool:
        if not self._has_control:
            return self.inner.request_to_receive(vn)
        return self._get_queue(self._receive_queues, vn).head is not None

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        if self._has_control:
            self._on_receive = wrap_handler(handler)
        else:
            self.inner.set_notify_on_receive(handler)

    def _register_sink(self, sink: PacketSink) -> None:
        is_observed = any(is_overridden(plugin, NicPlugin, "process_incoming") for plugin in self._plugins)
        if not (is_observed or self._has_control or overrides_receive_path(self, EndpointNic)):
            self.inner._register_sink(sink)

    def set_notify_on_send(self, handler: NotifyHandler) -> None:
        self._on_send = wrap_handler(handler)
        self.inner.set_notify_on_send(self._departure_handler if self._needs_space() else None)

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        if self._has_control:
            self._on_loss = handler
        else:
            self.inner.set_notify_on_loss(handler)

    @final
    def _apply_incoming_plugins(self, request: Request | None, vn: i64) -> Request | None:
        plugin_index = len(self._plugins)
        while request is not None and plugin_index > 0:
            plugin_index -= 1
            request = self._plugins[plugin_index].process_incoming(request, vn)
        return request

    @final
    def _get_queue(self, queues: vec[PacketFifo], vn: i64) -> PacketFifo:
        if vn < 0 or vn >= len(queues):
            self.inner.request_to_receive(vn)  # raises the invalid-VN error
        return queues[vn]

    @final
    def _needs_space(self) -> bool:
        return self._on_send is not None or self._control_count > 0

    @final
    def _notify_send_space(self, vn: i64) -> None:
        handler = self._on_send
        if handler is not None and not handler.invoke_callback(vn) and self._on_send is handler:
            self._on_send = None

    @final
    def _send_control(self, plugin: NicPlugin, request: Request, vn: i64) -> None:
        if not is_overridden(plugin, NicPlugin, "control_received"):
            raise ConfigError("a plug-in that calls send_control must override control_received to receive the packet.")
        if request.is_in_flight or isinstance(request.payload, _ControlPayload):
            raise ConfigError(f"{request} has already been sent. Make a new Request for each packet.")
        request.payload = _ControlPayload(self._depth, list(self._plugins).index(plugin), request.payload)
        self._get_queue(self._control_queues, vn).push(request)
        self._control_count += 1
        if not self._flush_control(vn):
            self.inner.set_notify_on_send(self._departure_handler)

    @final
    def _flush_control(self, vn: i64) -> bool:
        """Send queued control packets while there is buffer space. Return whether the queue is now empty."""
        queue = self._get_queue(self._control_queues, vn)
        while queue.head is not None:
            if not self.inner.space_to_send(vn, queue.head.size_in_bits):
                return False
            packet = queue.pop()
            if not self.inner.send(packet, vn):
                queue.push_front(packet)
                return False
            self._control_count -= 1
        return True

    @final
    def _get_control_payload(self, request: Request) -> _ControlPayload | None:
        payload = request.payload
        return payload if isinstance(payload, _ControlPayload) and payload.depth == self._depth else None

    @final
    def _handle_arrival(self, vn: int) -> None:
        request = self.inner.recv(vn)
        control_payload = None if request is None else self._get_control_payload(request)
        if request is not None and control_payload is not None:
            request.payload = control_payload.payload
            self._plugins[control_payload.plugin_index].control_received(request, vn)
            return
        request = self._apply_incoming_plugins(request, vn)
        if request is not None:
            self._receive_queues[vn].push(request)
            handler = self._on_receive
            if handler is not None and not handler.invoke_callback(vn) and self._on_receive is handler:
                self._on_receive = None

    @final
    def _handle_loss(self, request: Request) -> None:
        if self._on_loss is not None and self._get_control_payload(request) is None:
            self._on_loss(request)


def _count_layers(interface: Interface) -> int:
    return 1 + _count_layers(interface.inner) if isinstance(interface, Layer) else 0


@final
class _ControlPayload:
    """Wraps the payload of a control packet in flight."""

    def __init__(self, depth: int, plugin_index: int, payload: object) -> None:
        self.depth: Final = depth
        self.plugin_index: Final = plugin_index
        self.payload: Final = payload


@final
class _DepartureHandler(Handler):
    def __init__(self, owner: EndpointNic) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        owner = self._owner
        if owner._control_count == 0 or owner._flush_control(value):
            owner._notify_send_space(value)
        return owner._needs_space()
