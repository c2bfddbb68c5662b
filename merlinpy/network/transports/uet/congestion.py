"""The sender's congestion controls of Ultra Ethernet: a constant window, a DCTCP-like one, and NSCC."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.network.transports.uet.header import HEADER_BYTES
from merlinpy.network.transports.uet.params import NsccParams, UetWindowParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

MAX_WINDOW_FACTOR: Final = 1.5  # in bandwidth-delay products
_DELAY_GAIN: Final = 0.0125
# NSCC's constants are defined for a reference network of 100 Gb/s and 12 us.
_REFERENCE_BDP: Final = 150_000.0
_REFERENCE_RTT: Final = 12e6
_FAST_INCREASE_DELAY: Final = 1_000_000
_DECREASE_GAIN: Final = 0.8
_ADJUSTMENT_PACKETS: Final = 8.0
_QUICK_ADAPT_DELAY_FACTOR: Final = 4


@mypyc_attr(allow_interpreted_subclasses=True)
class UetCongestionControl(SubComponent):
    """One flow's `window`, in bytes with headers. Only a timeout changes it in this base class. Times are in ps."""

    Params: ClassVar[Any] = UetWindowParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        arguments = context.parent_arguments
        self.window: float = 0.0
        self.max_window: float = 0.0
        self.base_rtt: i64 = 0  # the minimum round trip so far
        self.average_delay: float = 0.0  # the moving average of the queueing delay
        self.mtu: Final[float] = float(arguments["mtu"])
        self.network_rtt: Final[i64] = arguments["network_rtt"]
        self.target_delay: i64 = 3 * self.network_rtt // 4 if arguments["has_trimming"] else self.network_rtt
        self.samples_nacks: Final[bool] = self.params.sample_nacks
        self.byte_time: Final[float] = arguments["byte_time"]  # of the host's link
        self._initial_rtt: Final[i64] = arguments["base_rtt"]
        self._initial_window: Final[float] = float(self.params.initial_window or 0) * self.mtu

    def start(self) -> None:
        """Called before the first packet."""
        self._set_base_rtt(self._initial_rtt)
        self.window = self._initial_window or self.max_window
        self.average_delay = 0.0

    def on_ack(self, byte_count: i64, delay: i64, is_marked: bool, flight_bytes: i64) -> None:
        """Called for each ACK, which newly covers `byte_count` bytes and measured a queueing `delay`."""

    def on_nack(self, byte_count: i64, is_credited: bool, flight_bytes: i64) -> None:
        """Called when a packet was trimmed. `is_credited` if receiver credits resolve it: it was the last hop."""

    def on_timeout(self, byte_count: i64) -> None:
        """Called for each packet that times out."""
        self.window = max(self.window - float(byte_count), self.mtu)

    @final
    def _set_base_rtt(self, rtt: i64) -> None:
        self.base_rtt = rtt
        self.max_window = max(MAX_WINDOW_FACTOR * float(rtt) / self.byte_time, self.mtu)

    @final
    def update_base_rtt(self, rtt: i64) -> None:
        if rtt < self.base_rtt:
            self._set_base_rtt(rtt)

    @final
    def add_delay_sample(self, delay: i64, is_marked: bool) -> None:
        """Update `average_delay`. A long delay without a mark is one path's, so it counts as a quarter base RTT."""
        sample = float(delay) if is_marked or delay <= self.target_delay else 0.25 * float(self.base_rtt)
        self.average_delay += _DELAY_GAIN * (sample - self.average_delay)


@mypyc_attr(allow_interpreted_subclasses=True)
class UetDctcp(UetCongestionControl):
    """Adds one packet per round trip, and subtracts a third of each marked ACK's bytes and every trimmed packet."""

    def on_ack(self, byte_count: i64, delay: i64, is_marked: bool, flight_bytes: i64) -> None:
        if is_marked:
            self.window = max(self.window - float(byte_count) / 3.0, self.mtu)
        else:
            self.window += float(byte_count) * self.mtu / self.window

    def on_nack(self, byte_count: i64, is_credited: bool, flight_bytes: i64) -> None:
        self.window = max(self.window - float(byte_count), self.mtu)


@mypyc_attr(allow_interpreted_subclasses=True)
class Nscc(UetCongestionControl):
    """Network signal congestion control: ECN marks and queueing delay together select the window's change."""

    Params: ClassVar[Any] = NsccParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.target_delay = self.params.target_queueing_delay or self.target_delay
        self._bdp_scale: Final[float] = float(self.network_rtt) / self.byte_time / _REFERENCE_BDP
        self._scaled_mss: Final[float] = (self.mtu - float(HEADER_BYTES)) * self._bdp_scale
        self._pending_increase: float = 0.0  # in bytes squared; an adjustment divides it by the window
        self._unadjusted_bytes: i64 = 0
        self._bonus_time: i64 = 0
        self._decrease_time: i64 = 0
        self._undelayed_bytes: i64 = 0
        self._is_increasing_fast = False
        self._has_nack = False  # since the last quick adapt
        self._period_end: i64 = -1
        self._period_bytes: i64 = 0
        self._bytes_to_ignore: i64 = 0
        self._gate_factor: Final[float] = 0.5**self.params.quick_adapt_gate

    def start(self) -> None:
        super().start()
        self._pending_increase = 0.0
        self._unadjusted_bytes = self._undelayed_bytes = self._period_bytes = self._bytes_to_ignore = 0
        self._bonus_time = self._decrease_time = 0
        self._is_increasing_fast = self._has_nack = False
        self._period_end = -1

    def on_ack(self, byte_count: i64, delay: i64, is_marked: bool, flight_bytes: i64) -> None:
        self._period_bytes += byte_count
        self._unadjusted_bytes += byte_count
        self._bytes_to_ignore -= byte_count
        if self._adapt_quickly(is_marked, delay, flight_bytes):
            return
        if delay >= self.target_delay:
            if is_marked:
                self._decrease_window()
            else:
                self._pending_increase += 5.0 * self._scaled_mss * float(byte_count)
        elif not is_marked:
            self._increase_window(byte_count, delay)
        self._set_window(self.window)
        now = self._event_queue.now
        is_bonus_due = now - self._bonus_time > self.network_rtt
        if is_bonus_due or float(self._unadjusted_bytes) > _ADJUSTMENT_PACKETS * self.mtu:
            increase = self._pending_increase / self.window
            if is_bonus_due:
                increase += 0.15 * self._scaled_mss
                self._bonus_time = now
            self._set_window(self.window + increase)
            self._pending_increase = 0.0
            self._unadjusted_bytes = 0

    def on_nack(self, byte_count: i64, is_credited: bool, flight_bytes: i64) -> None:
        self._bytes_to_ignore -= byte_count
        self.add_delay_sample(self.network_rtt, True)  # the delay of a full queue
        self._has_nack = True
        if not (self._adapt_quickly(True, 0, flight_bytes) or is_credited):
            self._set_window(self.window - float(byte_count))

    @final
    def _set_window(self, window: float) -> None:
        self.window = min(max(window, self.mtu), self.max_window)

    @final
    def _increase_window(self, byte_count: i64, delay: i64) -> None:
        """Increase fast after a whole window without delay, and otherwise in proportion to the delay's margin."""
        if delay < _FAST_INCREASE_DELAY:
            self._undelayed_bytes += byte_count
            self._is_increasing_fast = self._is_increasing_fast or float(self._undelayed_bytes) > self.window
        else:
            self._undelayed_bytes = 0
            self._is_increasing_fast = False
        if self._is_increasing_fast:
            self.window += 0.25 * self._bdp_scale * float(byte_count)
        else:
            margin = float(self.target_delay - delay) / _REFERENCE_RTT
            self._pending_increase += 4.0 * self._scaled_mss * float(byte_count) * margin

    @final
    def _decrease_window(self) -> None:
        self._is_increasing_fast = False
        self._undelayed_bytes = 0
        now, excess_delay = self._event_queue.now, self.average_delay - float(self.target_delay)
        if excess_delay > 0.0 and now - self._decrease_time > self.base_rtt:
            self.window *= max(1.0 - _DECREASE_GAIN * excess_delay / self.average_delay, 0.5)
            self._decrease_time = now

    @final
    def _adapt_quickly(self, is_congested: bool, delay: i64, flight_bytes: i64) -> bool:
        """Under heavy congestion, set the window to one period's delivered bytes. Return whether to skip the ACK."""
        is_consumed = is_congested and self._bytes_to_ignore > 0
        now = self._event_queue.now
        if not is_consumed and now > self._period_end:
            is_consumed = (
                self._period_end >= 0
                and (self._has_nack or delay > _QUICK_ADAPT_DELAY_FACTOR * self.target_delay)
                and float(self._period_bytes) < self.max_window * self._gate_factor
            )
            if is_consumed:
                self.window = max(float(self._period_bytes), self.mtu)
                self._bytes_to_ignore = flight_bytes  # their feedback describes the old window
                self._has_nack = False
            self._period_bytes = 0
            self._period_end = now + self.base_rtt + self.target_delay
        if is_consumed:
            self._pending_increase = 0.0
            self._unadjusted_bytes = 0
        return is_consumed
