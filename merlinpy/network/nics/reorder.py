"""ReorderLinkControl: packets from each sender are received in the order sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler, wrap_handler
from merlinpy.engine.link_hooks import PacketSink
from merlinpy.engine.request import PacketFifo, Request
from merlinpy.engine.sparse_counter import SparseCounter
from merlinpy.network.nics.interface import Layer, NotifyHandler, overrides_receive_path

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_LOST: Final = Request()  # placeholder for a dropped packet in the reorder buffer


@mypyc_attr(allow_interpreted_subclasses=True)
class ReorderLinkControl(Layer):
    """Assigns sequence numbers per destination and VN. The reorder buffer is unbounded: there is no backpressure."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._send_sequences: Final = SparseCounter()
        self._receive_sequences: Final = SparseCounter()
        self._receive_queues: Final = vec[PacketFifo]([PacketFifo() for _ in range(self.num_vns)])
        self._on_receive: Handler | None = None
        self._out_of_order: Final[dict[int, Request]] = {}  # keyed by stream << 32 | sequence
        self._on_loss: Callable[[Request], object] | None = None
        self._out_of_order_count: i64 = 0
        self._id: i64 = -1
        self.inner.set_notify_on_receive(_ArrivalHandler(self))
        self.inner.set_notify_on_loss(self._handle_loss)

    def _validate_configuration(self) -> None:
        self._id = self.inner.endpoint_id()

    def send(self, request: Request, vn: i64) -> bool:
        if request.src != self._id:
            raise ConfigError(f"{request} must have its sender's id, {self._id}, as src to be put back in order.")
        stream_id = request.dest * self.num_vns + vn
        previous_sequence = request.sequence
        request.sequence = self._send_sequences.get_count(stream_id)
        if not self.inner.send(request, vn):
            request.sequence = previous_sequence
            return False
        self._send_sequences.fetch_and_increment(stream_id)
        return True

    @final
    def allocate_sequence(self, dest: i64, vn: i64) -> i64:
        """Return the sequence number of the next packet to `dest`, for a sender that bypasses `send`."""
        return self._send_sequences.fetch_and_increment(dest * self.num_vns + vn)

    def recv(self, vn: i64) -> Request | None:
        queue = self._receive_queues[vn]
        if queue.head is None:
            return None
        request = queue.pop()
        if request.is_traced:
            request.record_event("reordered", self._event_queue.now, None)
        return request

    def request_to_receive(self, vn: i64) -> bool:
        return self._receive_queues[vn].head is not None

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        self._on_receive = wrap_handler(handler)

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        self._on_loss = handler

    def _register_sink(self, sink: PacketSink) -> None:
        if not overrides_receive_path(self, ReorderLinkControl):
            self.inner._register_sink(_ReorderingSink(self, sink))

    @final
    def _handle_arrival(self, vn: i64) -> None:
        request = self.inner.recv(vn)
        if request is not None:
            self._insert_packet(request, request.src * self.num_vns + vn, request.sequence, vn)

    @final
    def _handle_loss(self, request: Request) -> None:
        """Insert a placeholder for the dropped `request`, so that its successors can be released."""
        if request.sequence >= 0:
            self._insert_packet(_LOST, request.src * self.num_vns + request.vn, request.sequence, request.vn)
        if self._on_loss is not None:
            self._on_loss(request)

    @final
    def _insert_packet(self, request: Request, stream_id: i64, sequence_number: i64, vn: i64) -> None:
        released_count = self._release_packets(request, stream_id, sequence_number, vn)
        for _packet in range(released_count):
            handler = self._on_receive
            if handler is not None and not handler.invoke_callback(vn) and self._on_receive is handler:
                self._on_receive = None

    @final
    def _release_packets(self, request: Request, stream_id: i64, sequence_number: i64, vn: i64) -> i64:
        """If `request` is in order, move it and its successors to the receive queue. Return the packet count."""
        if sequence_number >= 0 and not self._receive_sequences.increment_if_equal(stream_id, sequence_number):
            self._out_of_order[stream_id << 32 | sequence_number] = request
            self._out_of_order_count += 1
            return 0
        released_count: i64 = 0
        while True:
            if request is not _LOST:
                self._receive_queues[vn].push(request)
                released_count += 1
            if (
                sequence_number < 0 or self._out_of_order_count == 0
            ):  # `sequence_number` is negative if the sender assigns none
                return released_count
            next_request = self._out_of_order.pop(stream_id << 32 | self._receive_sequences.get_count(stream_id), None)
            if next_request is None:
                return released_count
            request = next_request
            self._out_of_order_count -= 1
            self._receive_sequences.fetch_and_increment(stream_id)

    def waiting_for(self) -> str:
        for key in self._out_of_order:
            stream_id = i64(key >> 32)
            return (
                f"holds {self._out_of_order_count} packet(s) and waits for number "
                f"{self._receive_sequences.get_count(stream_id)} from endpoint {stream_id // self.num_vns}"
            )
        return ""


@final
class _ArrivalHandler(Handler):
    def __init__(self, owner: ReorderLinkControl) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner._handle_arrival(value)
        return True


@final
class _ReorderingSink(PacketSink):
    """Passes packets to `sink` in sequence order, with `time` set to their release from the reorder buffer."""

    def __init__(self, owner: ReorderLinkControl, sink: PacketSink) -> None:
        self._owner: Final = owner
        self._sink: Final = sink

    def consume_packet(self, request: Request) -> None:
        if request.sequence < 0:  # the packet cannot have been overtaken
            self._sink.consume_packet(request)
            return
        owner, release_time, vn = self._owner, request.time, request.vn
        stream_id = request.src * owner.num_vns + vn
        if owner._out_of_order_count == 0 and owner._receive_sequences.increment_if_equal(stream_id, request.sequence):
            self._sink.consume_packet(request)
            return
        if request.is_view:
            request = request.copy_view()
        for _packet in range(owner._release_packets(request, stream_id, request.sequence, vn)):
            released_request = owner._receive_queues[vn].pop()
            released_request.time = release_time
            self._sink.consume_packet(released_request)
