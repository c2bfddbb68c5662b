"""The base class of TCP's congestion controls, and the loss-based ones: Reno and CUBIC."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.network.transports.params import CubicParams, DctcpParams, RenoParams, WindowParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_WINDOW_SEGMENTS: Final = 2_000_000


@final
class Ack:
    """The measurements from an acknowledgement of new data. Sizes are bytes and times are picoseconds."""

    def __init__(self) -> None:
        self.size: i64 = 0  # newly acknowledged bytes
        self.flight: i64 = 0  # bytes that remain unacknowledged
        self.rtt: i64 = -1  # round-trip time in ps, or -1 if a retransmission makes the sample ambiguous
        self.smoothed_rtt: float = 0.0
        self.rate: float = 0.0  # delivery rate in bits per second; 0 if unknown
        self.is_app_limited = False  # the application, not the path, limited `rate`
        self.is_window_limited = False  # the window blocked the sender while the acknowledged data was in flight
        self.new_round = False  # true for the first acknowledgement of each round trip
        self.is_marked = False  # the segment that caused this acknowledgement had an ECN mark
        self.recovering = False  # true during fast recovery
        self.delivered_bytes: i64 = 0  # `delivered_bytes` and `lost_bytes` are cumulative for the flow
        self.lost_bytes: i64 = 0


@mypyc_attr(allow_interpreted_subclasses=True)
class CongestionControl(SubComponent):
    """One flow's congestion control. A subclass sets `window` in bytes, and optionally `pacing_rate` in b/s."""

    Params: ClassVar[Any] = WindowParams
    INFLATES_WINDOW: ClassVar[bool] = True  # in fast recovery, each duplicate ACK releases one more segment

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.mss: Final[float] = float(context.parent_arguments["mss"])
        self.max_window: Final[float] = float(self.params.max_window or _MAX_WINDOW_SEGMENTS * self.mss)
        self._initial_window: Final[float] = min(self.params.initial_window * self.mss, self.max_window)
        self.window: float = self._initial_window
        self.pacing_rate: float = 0.0

    def on_ack(self, ack: Ack) -> None:
        """Called for each acknowledgement of new data."""

    def on_loss(self, flight: i64) -> None:
        """Called on the third duplicate ACK with `flight` bytes unacknowledged, at most once per window of data."""

    def on_ecn(self, flight: i64) -> None:
        """Called on an ECN echo with `flight` bytes unacknowledged, at most once per window of data."""

    def on_timeout(self, flight: i64) -> None:
        """Called when the retransmission timer expires with `flight` bytes unacknowledged."""

    def on_idle(self, idle_time: i64, rto: i64) -> None:
        """Called when new data is written with none in flight, `idle_time` picoseconds after the last transmission."""

    def is_initial(self) -> bool:
        """Return whether the state equals that of a new connection."""
        return False


@mypyc_attr(allow_interpreted_subclasses=True)
class Reno(CongestionControl):
    """Adds one segment to the window per round trip, and halves it on congestion (RFC 5681)."""

    Params: ClassVar[Any] = RenoParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._initial_ssthresh: Final[float] = float(self.params.initial_ssthresh or self.max_window)
        self.ssthresh: float = self._initial_ssthresh

    def on_ack(self, ack: Ack) -> None:
        if ack.is_window_limited and not ack.recovering:
            acked_bytes = float(ack.size)
            window_increment = acked_bytes if self.window < self.ssthresh else self.mss * acked_bytes / self.window
            self.window = min(self.window + min(window_increment, self.mss), self.max_window)

    def on_loss(self, flight: i64) -> None:
        self.window = self.ssthresh = max(float(flight) / 2.0, 2.0 * self.mss)

    def on_ecn(self, flight: i64) -> None:
        self.window = self.ssthresh = max(self.window / 2.0, 2.0 * self.mss)

    def on_timeout(self, flight: i64) -> None:
        self.ssthresh = max(float(flight) / 2.0, 2.0 * self.mss)
        self.window = self.mss

    def on_idle(self, idle_time: i64, rto: i64) -> None:
        if idle_time > rto:  # the restart window of RFC 5681, section 4.1
            self.window = min(self.window, self._initial_window)

    def is_initial(self) -> bool:
        is_built_in = type(self) is Reno or type(self) is Cubic  # a user's subclass may have more state
        return is_built_in and self.window == self._initial_window < self.ssthresh == self._initial_ssthresh


@mypyc_attr(allow_interpreted_subclasses=True)
class Dctcp(Reno):
    """Reduces the window in proportion to the marked fraction of the data (RFC 8257). It needs `Tcp(ecn=True)`."""

    Params: ClassVar[Any] = DctcpParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.alpha: float = 1.0
        self._acked_bytes: i64 = 0  # in the current round trip
        self._marked_bytes: i64 = 0

    def on_ack(self, ack: Ack) -> None:
        if ack.new_round and self._acked_bytes:
            self.alpha += float(self.params.g) * (float(self._marked_bytes) / float(self._acked_bytes) - self.alpha)
            self._acked_bytes = self._marked_bytes = 0
        self._acked_bytes += ack.size
        self._marked_bytes += ack.size * i64(ack.is_marked)
        super().on_ack(ack)

    def on_ecn(self, flight: i64) -> None:
        self.window = self.ssthresh = max(self.window * (1.0 - self.alpha / 2.0), 2.0 * self.mss)


@mypyc_attr(allow_interpreted_subclasses=True)
class Cubic(Reno):
    """Grows the window along a cubic function whose plateau is the window at the last congestion (RFC 9438)."""

    Params: ClassVar[Any] = CubicParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.w_max: float = 0.0  # window at the last congestion event, in bytes; 0 initially and after a timeout
        self.prior_window: float = 0.0  # the window before the last reduction
        self.epoch_start: i64 = -1  # start of the current congestion avoidance stage, or -1
        self._k: float = 0.0  # seconds from `epoch_start` to the plateau
        self._reno_window: float = 0.0  # W_est, in bytes
        self._last_ack_time: i64 = 0
        self._beta: Final[float] = self.params.beta
        self._scale: Final[float] = self.params.c * self.mss
        self._reno_alpha: Final[float] = 3.0 * (1.0 - self._beta) / (1.0 + self._beta)

    def on_ack(self, ack: Ack) -> None:
        if ack.recovering or self.window < self.ssthresh:
            super().on_ack(ack)
        elif ack.is_window_limited:
            self._avoid_congestion(float(ack.size), ack.smoothed_rtt / 1e12)
        else:
            self._skip_elapsed_time()
        self._last_ack_time = self._event_queue.now

    @final
    def _avoid_congestion(self, acked_bytes: float, rtt: float) -> None:
        """Grow the window as in sections 4.2 to 4.5. `rtt` is in seconds."""
        if self.epoch_start < 0:
            self.epoch_start = self._event_queue.now
            self._reno_window = self.window
            if self.w_max == 0.0:
                self.w_max = self.window
            self._k = math.cbrt((self.w_max - self.window) / self._scale)
        epoch_age = float(self._event_queue.now - self.epoch_start) / 1e12
        window_fraction = min(acked_bytes / self.window, 1.0)
        alpha = self._reno_alpha if self._reno_window < self.prior_window else 1.0
        self._reno_window += alpha * self.mss * window_fraction
        if self._compute_cubic_window(epoch_age) < self._reno_window:
            window = max(self._reno_window, self.window)
        else:
            target_window = min(max(self._compute_cubic_window(epoch_age + rtt), self.window), 1.5 * self.window)
            window = self.window + (target_window - self.window) * window_fraction
        self.window = min(window, self.max_window)

    @final
    def _compute_cubic_window(self, epoch_age: float) -> float:
        time_offset = epoch_age - self._k
        return self._scale * time_offset * time_offset * time_offset + self.w_max

    @final
    def _skip_elapsed_time(self) -> None:
        """Exclude the time since the last ACK from the epoch, since the window was not in use (section 5.8)."""
        now = self._event_queue.now
        if self.epoch_start >= 0:
            self.epoch_start += now - self._last_ack_time
        self._last_ack_time = now

    def on_idle(self, idle_time: i64, rto: i64) -> None:
        previous_window = self.window
        super().on_idle(idle_time, rto)
        if self.window < previous_window:
            self.epoch_start = -1
        self._skip_elapsed_time()

    @final
    def _reduce_threshold(self, flight: i64) -> None:
        self.prior_window = self.window
        self.ssthresh = max(self._beta * float(flight), 2.0 * self.mss)
        self.epoch_start = -1

    def on_loss(self, flight: i64) -> None:
        is_converging = self.params.fast_convergence and self.window < self.w_max
        self.w_max = self.window * (1.0 + self._beta) / 2.0 if is_converging else self.window
        self._reduce_threshold(flight)
        self.window = self.ssthresh

    def on_ecn(self, flight: i64) -> None:
        self.on_loss(flight)
        self.window = min(self.window, max(self._beta * float(flight), self.mss))  # the floor is 1 segment, not 2

    def on_timeout(self, flight: i64) -> None:
        self._reduce_threshold(flight)
        self.w_max = 0.0
        self.window = self.mss
