"""The two queues of a port that trims packets."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.network.ethernet.frame import Frame, FrameQueue
from merlinpy.network.routing.hashing import mix_hash, scale_hash


@final
class TrimmingQueue(FrameQueue):
    """The data queue of one port, and its control queue, which has strict priority and twice the size in bytes."""

    def __init__(self, buffer_bytes: i64, kmin: i64, kmax: i64, trim_size: i64, seed: i64) -> None:
        super().__init__()
        self.data_bytes: i64 = 0  # the counters exclude the frame in transmission
        self.data_count: i64 = 0
        self._control_bytes: i64 = 0
        self.buffer_bytes: Final = buffer_bytes
        self._kmin: Final = kmin
        self._kmax: Final = kmax
        self._before_tail: Frame | None = None  # recorded only while the data queue is over half full
        self._seed: Final = seed
        self._draw_count: i64 = 0
        self.trim_size: Final = trim_size  # 0 if the port drops instead
        self.control_queue: Final = FrameQueue()

    def push_frame(self, frame: Frame) -> None:
        if frame.is_control:
            self._control_bytes += frame.size
            self.control_queue.push(frame)
        else:
            self.data_bytes += frame.size
            self.data_count += 1
            self._before_tail = self._tail if 2 * self.data_bytes > self.buffer_bytes else None
            self.push(frame)

    def pop_frame(self) -> Frame:
        if self._control_bytes:
            frame = self.control_queue.pop()
            self._control_bytes -= frame.size
            return frame
        frame = self.pop()
        self.data_bytes -= frame.size
        self.data_count -= 1
        if self.data_count == 1:
            self._before_tail = None
        return frame

    def has_ample_space(self, frame: Frame, sending_bytes: i64, capacity: i64) -> bool:
        """A quick test that `frame` fits, even if the `sending_bytes` in transmission are data."""
        if frame.is_control:
            return self.has_control_space(frame.size)
        return self.data_bytes + sending_bytes + frame.size <= self.buffer_bytes and self.data_count < capacity

    def lacks_data_space(self, frame: Frame, current_frame: Frame | None, capacity: i64) -> bool:
        """Return whether the data queue cannot take `frame`. Without other data it takes any size."""
        data_bytes = self.data_bytes
        if current_frame is not None and not current_frame.is_control:
            data_bytes += current_frame.size
        return (data_bytes > 0 and data_bytes + frame.size > self.buffer_bytes) or self.data_count >= capacity

    def has_control_space(self, size: i64) -> bool:
        return self._control_bytes + size <= 2 * self.buffer_bytes

    def select_tail(self, frame: Frame) -> bool:
        """Toss a fair coin for whether the last queued frame yields to `frame`, which prevents phase effects."""
        tail = self._tail
        return tail is not None and self.data_bytes + frame.size - tail.size <= self.buffer_bytes and self._draw(2) == 0

    def replace_tail(self, frame: Frame) -> Frame:
        """Put `frame` in the place of the last data frame, and return that one."""
        tail, before_tail = self._tail, self._before_tail
        assert tail is not None
        if before_tail is None and self.head is not tail:
            before_tail = self.list_frames()[-2]
        if before_tail is None:
            self.head = frame
        else:
            before_tail.next = frame
        self._tail = frame
        self.data_bytes += frame.size - tail.size
        return tail

    def should_mark(self) -> bool:
        """Return whether to mark a departing frame, by the data bytes that remain behind it."""
        if self.data_bytes <= self._kmin:
            return False
        return self.data_bytes > self._kmax or self._draw(self._kmax - self._kmin) < self.data_bytes - self._kmin

    def _draw(self, bound: i64) -> i64:
        self._draw_count += 1
        return scale_hash(mix_hash(self._seed, self._draw_count), bound)
