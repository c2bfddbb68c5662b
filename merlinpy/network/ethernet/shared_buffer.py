"""A packet buffer that all ports of a switch share, with dynamic thresholds (Choudhury and Hahne, 1998).

Frames wait at their output ports. A frame of a lossless priority is charged to its ingress until it has left.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue
from merlinpy.network.ethernet.counters import HEADROOM_FULL, PORT_FULL
from merlinpy.network.ethernet.egress import Egress, PortObserver
from merlinpy.network.ethernet.frame import NO_RECEIVER, PRIORITY_COUNT, Frame
from merlinpy.network.ethernet.ingress import Forwarder, PfcThresholds
from merlinpy.network.ethernet.pause import PausingIngress

RESERVED_BYTES: Final = 4096  # of each ingress and priority, outside the pool
_RESUME_OFFSET_BYTES: Final = 3072  # an ingress resumes this far below its threshold


@final
class SharedBuffer(PortObserver):
    """Observes each output port of its switch, to release the frames that leave."""

    def __init__(self, pool_bytes: i64, lossless_mask: i64) -> None:
        self.pool_bytes: Final = pool_bytes
        self.free_bytes: i64 = pool_bytes
        self.lossless_mask: Final = lossless_mask
        self.ports: Final[list[Egress]] = []
        self.static_thresholds: PfcThresholds | None = None  # replace the pool, which is then unlimited

    def add_port(self, port: Egress) -> None:
        self.ports.append(port)
        port.add_observer(self)

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        self.on_discard(port, frame)

    def on_discard(self, port: Egress, frame: Frame) -> None:
        ingress = frame.receiver
        if isinstance(ingress, SharedBufferIngress):
            frame.receiver = NO_RECEIVER
            ingress.release_frame(frame)


@final
class SharedBufferIngress(PausingIngress):
    """Charges a frame to its reserve, then to the pool up to `alpha` times the free bytes, then to its headroom.

    A lossy frame is dropped if its output queue has reached that threshold. Control frames are not charged.
    """

    def __init__(
        self,
        events: DelayBucketQueue,
        forwarder: Forwarder,
        port: i64,
        buffer: SharedBuffer,
        alpha: float,
        headroom_bytes: i64,
    ) -> None:
        super().__init__(events)
        self._forwarder: Final = forwarder
        self._port: Final = port
        self._buffer: Final = buffer
        self._alpha: Final = alpha
        self._headroom_limit: Final = headroom_bytes
        self._charged_bytes: Final = vec[i64]([0] * PRIORITY_COUNT)  # in the reserve and the pool, by priority
        self._headroom_bytes: Final = vec[i64]([0] * PRIORITY_COUNT)

    def receive_frame(self, frame: Frame) -> None:
        output = self._forwarder.select_output(frame, self._port)
        frame.receiver = NO_RECEIVER
        thresholds = self._buffer.static_thresholds
        if (frame.is_control and thresholds is None) or not isinstance(output, Egress) or output.is_failed:
            output.receive_frame(frame)
        elif thresholds is not None:
            self._charge_static(frame.priority, frame.size, thresholds)
            self._forward_frame(frame, output)
        elif self._buffer.lossless_mask >> frame.priority & 1:
            self._admit_lossless_frame(frame, output)
        elif output.is_busy and output.get_queued_bytes() + frame.size > self._get_threshold():
            output.drop_arrival(frame, PORT_FULL)
        else:
            self._buffer.free_bytes -= frame.size
            self._forward_frame(frame, output)

    def _charge_static(self, priority: i64, size_change: i64, thresholds: PfcThresholds) -> None:
        charged_bytes = self._charged_bytes[priority] + size_change
        self._charged_bytes[priority] = charged_bytes
        sender, is_paused = self.sender, bool(self.asserted_mask >> priority & 1)
        is_toggled = (
            charged_bytes <= thresholds.xon[priority] if is_paused else charged_bytes >= thresholds.xoff[priority]
        )
        if is_toggled and sender is not None and thresholds.quanta[priority]:
            self._signal_sender(sender, priority, not is_paused)

    def _get_threshold(self) -> i64:
        free_bytes = self._buffer.free_bytes
        return min(i64(int(self._alpha * float(free_bytes))), free_bytes)

    def _admit_lossless_frame(self, frame: Frame, output: Egress) -> None:
        priority, sender = frame.priority, self.sender
        charged_bytes = self._charged_bytes[priority] + frame.size
        if sender is None or charged_bytes - RESERVED_BYTES <= max(self._get_threshold(), i64(0)):
            self._set_charged_bytes(priority, charged_bytes)
        elif self._headroom_bytes[priority] + frame.size <= self._headroom_limit or self._is_empty(priority):
            self._headroom_bytes[priority] += frame.size
            if not self.asserted_mask >> priority & 1:
                self._signal_sender(sender, priority, True)
        else:
            self.dropped_count += 1
            output.drop_arrival(frame, HEADROOM_FULL)
            return
        self._forward_frame(frame, output)

    def _is_empty(self, priority: i64) -> bool:
        return self._charged_bytes[priority] == 0 and self._headroom_bytes[priority] == 0

    def _forward_frame(self, frame: Frame, output: Egress) -> None:
        dropped_count = output.dropped_count
        frame.receiver = self
        output.receive_frame(frame)
        if output.dropped_count != dropped_count:  # by the port's drop policy
            self.release_frame(frame)

    def _set_charged_bytes(self, priority: i64, charged_bytes: i64) -> None:
        previous_bytes = max(self._charged_bytes[priority], i64(RESERVED_BYTES))
        self._buffer.free_bytes -= max(charged_bytes, i64(RESERVED_BYTES)) - previous_bytes
        self._charged_bytes[priority] = charged_bytes

    def release_frame(self, frame: Frame) -> None:
        """Free the bytes of `frame`, from the headroom first, and resume the sender if the ingress has drained."""
        priority, sender = frame.priority, self.sender
        if self._buffer.static_thresholds is not None:
            self._charge_static(priority, -frame.size, self._buffer.static_thresholds)
            return
        if not self._buffer.lossless_mask >> priority & 1:
            self._buffer.free_bytes += frame.size
            return
        headroom_bytes = min(self._headroom_bytes[priority], frame.size)
        self._headroom_bytes[priority] -= headroom_bytes
        self._set_charged_bytes(priority, self._charged_bytes[priority] - frame.size + headroom_bytes)
        if sender is not None and self.asserted_mask >> priority & 1 and self._headroom_bytes[priority] == 0:
            pool_bytes = self._charged_bytes[priority] - RESERVED_BYTES
            if pool_bytes <= 0 or pool_bytes + _RESUME_OFFSET_BYTES <= self._get_threshold():
                self._signal_sender(sender, priority, False)

    def list_blocking_ports(self, priority: i64) -> list[Egress]:
        ports = []
        for port in self._buffer.ports:
            pfc_state = port.pfc_state
            if pfc_state is None or not (port.is_busy or port.queue_length):
                continue
            if any(self._has_charged(frame, priority) for frame in port.list_frames()):
                ports.append(port)
        return ports

    def _has_charged(self, frame: Frame, priority: i64) -> bool:
        return frame.receiver is self and frame.priority == priority
