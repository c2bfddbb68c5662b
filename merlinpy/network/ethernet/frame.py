"""The Ethernet frame, its FIFO queue, and the interfaces of the objects that handle it."""

from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.delay_queue import Event
from merlinpy.engine.request import Request

PRIORITY_COUNT: Final = 8


class FrameReceiver(Event):
    """An element of a frame's path: an output port, a propagation delay, a switch ingress or a host."""

    def receive_frame(self, frame: Frame) -> None:
        raise NotImplementedError

    def handle_arrival(self, frame: Frame) -> None:
        """Handle `frame` after the delay for which this receiver scheduled it."""
        raise NotImplementedError


NO_RECEIVER: Final = FrameReceiver()


class FrameListener(Event):
    """Receives a callback when a frame is delivered or dropped."""

    def __init__(self) -> None:
        super().__init__()
        self.jitter_fraction: float = 0.0  # maximum delay at a contended full port, in transmission times
        self.jitter_seed: i64 = 0

    def on_departure(self, frame: Frame) -> None:
        """Called when a NIC has transmitted `frame`."""

    def on_delivery(self, frame: Frame) -> None:
        raise NotImplementedError

    def on_drop(self, frame: Frame) -> None:
        raise NotImplementedError


@final
@mypyc_attr(free_list_len=1)
class Frame(Event):
    """One packet of `size` bytes. It follows `route`, or else switches route its `address` or its `header`."""

    def __init__(
        self, listener: FrameListener, flow_id: i64, priority: i64, size: i64, route: vec[FrameReceiver], now: i64
    ) -> None:
        self.tie_rank = -1
        self.bucket = -1
        self.order = 0
        self.due_time = 0
        self.queue_index = -1
        self.next_in_bucket = None
        # The fields that every hop reads come first, to share cache lines.
        self.receiver: FrameReceiver = NO_RECEIVER  # delays the frame, blocks it, or is charged for it
        self.next: Frame | None = None
        self.size = size  # bytes on the wire, including `header_size`
        self.enqueue_time: i64 = -1  # arrival time at the current or last output port
        self.queueing_delay: i64 = 0  # total picoseconds in queues, excluding transmission time
        self.hop_count: i64 = 0
        self.ingress_port: i64 = 0  # valid while `receiver` is a LinkBypass
        self.address: i64 = -1  # the destination, if switches route by it and by `flow_hash`
        self.flow_hash: i64 = 0
        self.is_control = False  # has priority over data at the NIC, and at a port that trims
        self.ecn_capable = False
        self.marked = False  # ECN Congestion Experienced (CE) flag
        self.is_feedback = False  # sent from the receiver to the sender
        self.is_resent = False
        self.has_ecn_flag = False  # TCP's ECE on an acknowledgement, and CWR on data
        self.is_trimmable = False  # a full port that trims may forward the header alone
        self.is_trimmed = False
        self.is_last_hop_trim = False  # trimmed by the port to the destination
        self.header: Request | None = None
        self.route: Final = route  # output port at each switch on the path
        self.priority: Final = priority
        self.flow_id: Final = flow_id
        self.listener: Final = listener
        self.tag: float = 0.0  # `tag` and `arrival_order` are reserved for the scheduler
        self.arrival_order: i64 = 0
        self.created: i64 = now  # time of the first transmission
        self.sequence: i64 = 0  # packet index within the flow; for TCP, the offset of the first byte
        self.transmission_index: i64 = 0  # TCP's transmission counter, echoed by the acknowledgement
        self.header_size: i64 = 0
        self.entropy: i64 = 0  # varies the routing hash among the frames of a flow
        # Header fields, whose meaning the transport defines.
        self.flags: i64 = 0
        self.cumulative_sequence: i64 = 0
        self.sack_base: i64 = 0
        self.sack_bitmap: i64 = 0
        self.byte_count: i64 = 0
        self.payload: Any = None

    def __repr__(self) -> str:
        return f"Frame(flow_id={self.flow_id}, sequence={self.sequence}, size={self.size})"

    def trim_payload(self, size: i64, is_last_hop: bool) -> None:
        """Cut the frame to a header of `size` bytes, which counts as a control frame."""
        self.size = self.header_size = size
        self.is_trimmed = self.is_control = True
        self.is_last_hop_trim = is_last_hop
        if self.header is not None:
            self.header.flits = size
            self.header.size_in_bits = 8 * size

    def prefetch_state(self) -> i64:
        return self.due_time + self.queueing_delay + i64(self.is_last_hop_trim)

    def handle_event(self) -> None:
        self.receiver.handle_arrival(self)


class FrameQueue:
    """An intrusive FIFO queue. A frame can be in only one queue at a time."""

    def __init__(self) -> None:
        self.head: Frame | None = None
        self._tail: Frame | None = None

    @final
    def is_empty(self) -> bool:
        return self.head is None

    @final
    def push(self, frame: Frame) -> None:
        tail = self._tail
        if tail is None:
            self.head = frame
        else:
            tail.next = frame
        self._tail = frame

    @final
    def pop(self) -> Frame:
        frame = self.head
        assert frame is not None
        self.head = frame.next
        if frame.next is None:
            self._tail = None
        else:
            frame.next = None
        return frame

    def list_frames(self) -> list[Frame]:
        frames = []
        frame = self.head
        while frame is not None:
            frames.append(frame)
            frame = frame.next
        return frames


def create_queues(count: i64) -> vec[FrameQueue]:
    return vec[FrameQueue]([FrameQueue() for _ in range(count)])
