"""BBR: a congestion control that paces at the measured bottleneck bandwidth."""

import math
from typing import TYPE_CHECKING, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER
from merlinpy.network.transports.congestion import Ack, CongestionControl

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

# The pacing gain and the window gain of each phase.
_GAINS: Final = {
    "startup": (2.77, 2.0),
    "drain": (0.35, 2.0),
    "down": (0.9, 2.0),
    "cruise": (1.0, 2.0),
    "refill": (1.0, 2.0),
    "up": (1.25, 2.25),
    "probe_rtt": (1.0, 0.5),
}
_NEXT_PROBE_PHASE: Final = {"down": "cruise", "cruise": "refill", "refill": "up", "up": "down"}
_MIN_WINDOW_SEGMENTS: Final = 4.0
_FULL_BANDWIDTH_GROWTH: Final = 1.25  # startup ends when bandwidth grows by less than this factor per round
_FULL_BANDWIDTH_ROUNDS: Final = 3
_LOSS_THRESHOLD: Final = 0.02
_BETA: Final = 0.7
_MIN_RTT_FILTER_LENGTH: Final = 10 * 10**12
_PROBE_RTT_INTERVAL: Final = 5 * 10**12
_PROBE_RTT_DURATION: Final = 200 * 10**9


@mypyc_attr(allow_interpreted_subclasses=True)
class Bbr(CongestionControl):
    """A simplified BBRv3, in which each bandwidth probing phase lasts one round trip. It ignores ECN."""

    INFLATES_WINDOW: ClassVar[bool] = False

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.phase = "startup"
        self.min_rtt: i64 = NEVER
        self.is_pipe_full = False
        self._pacing_gain: float = _GAINS["startup"][0]
        self._window_gain: float = _GAINS["startup"][1]
        self._max_rate: float = 0.0  # maximum delivery rate in the current probing cycle, in b/s
        self._previous_max_rate: float = 0.0  # maximum delivery rate in the previous probing cycle, in b/s
        self._full_bandwidth: float = 0.0  # the bandwidth estimate at its last significant growth
        self._full_bandwidth_count: i64 = 0
        self._min_rtt_timestamp: i64 = 0
        self._probe_rtt_start: i64 = NEVER
        self._probe_rtt_end: i64 = NEVER
        self._inflight_limit: float = math.inf  # upper bound on the window after loss, in bytes
        self._round_delivered_bytes: i64 = 0  # the flow's byte counts at the start of the round
        self._round_lost_bytes: i64 = 0
        self._round_flight_bytes: i64 = 0
        self._aggregation_start: i64 = 0  # start of the period in which ACKs have exceeded the bandwidth estimate
        self._aggregation_bytes: float = 0.0
        self._extra_acked: float = 0.0  # maximum bytes acknowledged beyond the estimate in the current cycle
        self._previous_extra_acked: float = 0.0

    @final
    def get_bandwidth(self) -> float:
        """Return the bottleneck bandwidth estimate in bits per second."""
        return max(self._max_rate, self._previous_max_rate)

    def on_ack(self, ack: Ack) -> None:
        now = self._event_queue.now
        if ack.rate > self._max_rate and (not ack.is_app_limited or ack.rate > self._previous_max_rate):
            self._max_rate = ack.rate
        if ack.rtt >= 0 and (ack.rtt < self.min_rtt or now - self._min_rtt_timestamp > _MIN_RTT_FILTER_LENGTH):
            if ack.rtt < self.min_rtt:
                self._probe_rtt_start = now + _PROBE_RTT_INTERVAL
            self.min_rtt = ack.rtt
            self._min_rtt_timestamp = now
        bandwidth = self.get_bandwidth()
        if self.min_rtt == NEVER or bandwidth == 0.0:
            self.window = min(self.window + float(ack.size), self.max_window)
            return
        bdp = bandwidth / 8e12 * float(self.min_rtt)
        self._update_ack_aggregation(ack, bandwidth / 8e12)
        if ack.new_round:
            self._end_round(ack, bdp)
        self._change_phase(ack, bdp)
        rate = self._pacing_gain * bandwidth
        if self.is_pipe_full or rate > self.pacing_rate:
            self.pacing_rate = rate
        target_window = self._window_gain * bdp
        if self._probe_rtt_end == NEVER:
            target_window += max(self._extra_acked, self._previous_extra_acked)
        if not self.is_pipe_full and self._probe_rtt_end == NEVER:
            target_window = max(target_window, self.window)
        window_limit = min(self.window + float(ack.size), min(self._inflight_limit, self.max_window))
        self.window = max(min(target_window, window_limit), _MIN_WINDOW_SEGMENTS * self.mss)

    @final
    def _update_ack_aggregation(self, ack: Ack, bytes_per_ps: float) -> None:
        expected_bytes = bytes_per_ps * float(self._event_queue.now - self._aggregation_start)
        if self._aggregation_bytes <= expected_bytes:
            self._aggregation_start = self._event_queue.now
            self._aggregation_bytes = expected_bytes = 0.0
        # An ACK of more than one MSS ends a loss recovery, and is not aggregation.
        self._aggregation_bytes += min(float(ack.size), self.mss)
        self._extra_acked = max(self._extra_acked, min(self._aggregation_bytes - expected_bytes, self.window))

    @final
    def _end_round(self, ack: Ack, bdp: float) -> None:
        lost_bytes = float(ack.lost_bytes - self._round_lost_bytes)
        is_lossy = lost_bytes > _LOSS_THRESHOLD * (
            lost_bytes + float(ack.delivered_bytes - self._round_delivered_bytes)
        )
        if is_lossy:
            self._inflight_limit = max(_BETA * self._window_gain * bdp, min(float(self._round_flight_bytes), bdp))
        elif self.phase == "up":
            self._inflight_limit *= _FULL_BANDWIDTH_GROWTH
        self._round_lost_bytes = ack.lost_bytes
        self._round_delivered_bytes = ack.delivered_bytes
        self._round_flight_bytes = ack.flight
        if self.phase == "startup":
            if self.get_bandwidth() >= _FULL_BANDWIDTH_GROWTH * self._full_bandwidth:
                self._full_bandwidth = self.get_bandwidth()
                self._full_bandwidth_count = 0
            elif not ack.is_app_limited:
                self._full_bandwidth_count += 1
            if is_lossy or self._full_bandwidth_count >= _FULL_BANDWIDTH_ROUNDS:
                self.is_pipe_full = True
                self._enter_phase("drain")
        elif self.phase in _NEXT_PROBE_PHASE:
            if self.phase == "down" and self._max_rate > 0.0:  # all ACKs of the probe have arrived
                self._previous_max_rate = self._max_rate
                self._previous_extra_acked = self._extra_acked
                self._max_rate = self._extra_acked = 0.0
            self._enter_phase(_NEXT_PROBE_PHASE[self.phase])

    @final
    def _change_phase(self, ack: Ack, bdp: float) -> None:
        now = self._event_queue.now
        if self._probe_rtt_end != NEVER:
            if now >= self._probe_rtt_end and ack.new_round:
                self._probe_rtt_end = NEVER
                self._probe_rtt_start = now + _PROBE_RTT_INTERVAL
                self._enter_phase("cruise" if self.is_pipe_full else "startup")
        elif now >= self._probe_rtt_start:
            self._probe_rtt_end = now + _PROBE_RTT_DURATION
            self._enter_phase("probe_rtt")
        # Only the drain phase has a gain below 0.5.
        elif self._pacing_gain < 0.5 and float(ack.flight) <= max(bdp, self.mss):
            self._enter_phase("down")

    @final
    def _enter_phase(self, phase: str) -> None:
        self.phase = phase
        self._pacing_gain, self._window_gain = _GAINS[phase]

    def on_timeout(self, flight: i64) -> None:
        self._enter_phase("startup")
        self.is_pipe_full = False
        self.window = _MIN_WINDOW_SEGMENTS * self.mss
        self._full_bandwidth = 0.0
        self._full_bandwidth_count = 0
        self._probe_rtt_end = NEVER
