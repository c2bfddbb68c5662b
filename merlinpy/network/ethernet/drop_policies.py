"""Drop policies: active queue management for the frames that arrive at a port."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.ethernet.params import EcnParams, EcnThresholdParams, RedParams
from merlinpy.network.ethernet.random_stream import RandomStream
from merlinpy.network.ethernet.trimming_queue import TrimmingQueue

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_KMIN_TIME: Final = 1e6  # the default thresholds of `Ecn`, in picoseconds at the port's bandwidth
_KMAX_TIME: Final = 40e6
# Lower bounds of those defaults, in bytes. With a smaller kmax, tens of flows on a slow port oscillate in phase.
_MIN_KMIN: Final = 5000
_MIN_KMAX: Final = 500_000


@mypyc_attr(allow_interpreted_subclasses=True)
class DropPolicy(SubComponent):
    """The policy of one port. A full port always drops, and the policy never drops a lossless PFC priority."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.port: Final[i64] = context.parent_arguments["port"]
        self.capacity: Final[i64] = context.parent_arguments["capacity"]
        self.marks = False  # if true, a selected frame is marked if it is ECN-capable and dropped otherwise
        self._reads_queued_bytes = False  # if true, the port sets `_queued_bytes` before it calls `picks`
        self._queued_bytes: i64 = 0  # without the arriving frame and the one in transmission
        self._is_passive = False  # if true, ports never call the policy, and those of one switch share it

    def _create_queue(self, port: i64, byte_time: float) -> TrimmingQueue | None:
        """Return the queue that replaces the FIFO of `port`, which takes `byte_time` ps per byte, or None."""
        return None

    def picks(self, frame: Frame, waiting: i64) -> bool:
        """Return whether to drop or mark `frame` at a queue length of `waiting`. Also called when the port is full."""
        return False

    def marks_departure(self, frame: Frame, queued_bytes: i64) -> bool:
        """Return whether to mark an ECN-capable `frame` that leaves the queue with `queued_bytes` behind it."""
        return False


def complete_ecn_thresholds(kmin: int | None, kmax: int | None, byte_time: float) -> tuple[int, int]:
    """Return `kmin` and `kmax`, with the defaults of a port that takes `byte_time` ps per byte in place of None."""
    if kmax is None:
        kmax = max(round(_KMAX_TIME / byte_time), _MIN_KMAX, kmin or 0)
    return min(max(round(_KMIN_TIME / byte_time), _MIN_KMIN), kmax) if kmin is None else kmin, kmax


def _select_thresholds(thresholds_by_bandwidth: dict[Any, Any], byte_time: float) -> Any:
    for bandwidth, thresholds in thresholds_by_bandwidth.items():
        if math.isclose(float(bandwidth), 8e12 / byte_time):
            return thresholds
    raise ConfigError(f"the ECN thresholds by bandwidth have no entry for a port of {8e12 / byte_time:g} b/s.")


def _require_capacity(policy: DropPolicy) -> None:
    if policy.capacity == 0:
        raise ConfigError("its thresholds are fractions of the switch's capacity, so capacity must not be 0.")


@mypyc_attr(allow_interpreted_subclasses=True)
class TailDrop(DropPolicy):
    """Drops only when the port is full."""


@mypyc_attr(allow_interpreted_subclasses=True)
class EcnThreshold(DropPolicy):
    """Marks each packet that arrives when the queue length is at least `threshold` times the capacity."""

    Params: ClassVar[Any] = EcnThresholdParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        _require_capacity(self)
        self.marks = True
        self._threshold_packets: Final[i64] = math.floor(round(self.params.threshold * self.capacity, 6))

    def picks(self, frame: Frame, waiting: i64) -> bool:
        return waiting >= self._threshold_packets


@mypyc_attr(allow_interpreted_subclasses=True)
class Ecn(DropPolicy):
    """Marks packets: never up to `kmin` queued bytes, with up to `pmax` until `kmax`, and always above."""

    Params: ClassVar[Any] = EcnParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params, byte_time = self.params, context.parent_arguments["byte_time"]
        thresholds = params if params.by_bandwidth is None else _select_thresholds(params.by_bandwidth, byte_time)
        self._marks_arrivals: Final[bool] = params.mark_on == "arrival"
        self._max_queue_bytes: Final[i64] = params.max_queue or NEVER
        self._reads_queued_bytes = self._marks_arrivals or params.max_queue is not None
        kmin, kmax = complete_ecn_thresholds(thresholds.kmin, thresholds.kmax, byte_time)
        if kmin > kmax:
            raise ConfigError(f"kmin ({kmin:,} B) must not be above kmax ({kmax:,} B).")
        self._kmin: Final[i64] = kmin
        self._kmax: Final[i64] = kmax
        self._max_probability: Final[float] = thresholds.pmax
        self._random_stream: Final = RandomStream(params.seed, context.parent_arguments["switch"] << 16 | self.port)

    def picks(self, frame: Frame, waiting: i64) -> bool:
        queued_bytes = self._queued_bytes + frame.size
        self.marks = queued_bytes <= self._max_queue_bytes
        return not self.marks or (self._marks_arrivals and frame.ecn_capable and self._draw_mark(queued_bytes))

    def marks_departure(self, frame: Frame, queued_bytes: i64) -> bool:
        return not self._marks_arrivals and self._draw_mark(queued_bytes)

    @final
    def _draw_mark(self, queued_bytes: i64) -> bool:
        if queued_bytes <= self._kmin or queued_bytes > self._kmax:
            return queued_bytes > self._kmax
        probability = self._max_probability * float(queued_bytes - self._kmin) / float(self._kmax - self._kmin)
        return self._random_stream.uniform() < probability


@mypyc_attr(allow_interpreted_subclasses=True)
class Red(DropPolicy):
    """Random early detection (Floyd and Jacobson, 1993). The average samples the queue length at each arrival."""

    Params: ClassVar[Any] = RedParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        if params.min_threshold > params.max_threshold:
            raise ConfigError("min_threshold must not be above max_threshold.")
        _require_capacity(self)
        self.marks = params.ecn
        self.average_queue_length: float = 0.0
        self.last_sample: float = -1.0  # the random sample for the last arrival, or -1 if none was drawn
        self._min_threshold: Final[float] = params.min_threshold * self.capacity
        self._max_threshold: Final[float] = params.max_threshold * self.capacity
        self._max_probability: Final[float] = params.max_probability
        self._weight: Final[float] = params.weight
        self._has_idle_decay: Final[bool] = params.idle_decay
        self._byte_time: Final[float] = context.parent_arguments["byte_time"]
        self._idle_start_time: float = 0.0  # estimate of when the queue of the last arrival has drained
        self._arrival_count: i64 = -1  # arrivals between the thresholds since the last drop or mark
        self._random_stream: Final = RandomStream(params.seed, context.parent_arguments["switch"] << 16 | self.port)

    def picks(self, frame: Frame, waiting: i64) -> bool:
        if self._has_idle_decay:
            now, transmission_time = float(self._event_queue.now), float(frame.size) * self._byte_time
            if waiting == 0 and now > self._idle_start_time:  # one zero sample per idle transmission time
                sample_count = (now - self._idle_start_time) / transmission_time
                self.average_queue_length *= math.pow(1.0 - self._weight, sample_count)
            self._idle_start_time = now + float(waiting + 1) * transmission_time
        self.average_queue_length += self._weight * (float(waiting) - self.average_queue_length)
        self.last_sample = -1.0
        if self.average_queue_length < self._min_threshold:
            self._arrival_count = -1
            return False
        if self.average_queue_length < self._max_threshold:
            self._arrival_count += 1
            excess_length = self.average_queue_length - self._min_threshold
            probability = self._max_probability * excess_length / (self._max_threshold - self._min_threshold)
            self.last_sample = self._random_stream.uniform()
            if self.last_sample * (1.0 - float(self._arrival_count) * probability) >= probability:
                return False
        self._arrival_count = 0
        return True
