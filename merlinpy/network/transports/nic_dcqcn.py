"""DCQCN as in the HPCC simulator and SimAI: ACKs echo the marks, and three timers change the rate."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.transports.params import NicDcqcnParams
from merlinpy.network.transports.roce import Roce

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class NicDcqcn(Roce):
    """RoCE with a NIC's variant of DCQCN, which has no notification packets and no byte counter."""

    Params: ClassVar[Any] = NicDcqcnParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.target_rate: float = self.current_rate
        self.alpha: float = 1.0
        self._gain: Final[float] = self.params.g
        self._alpha_period: Final[i64] = self.params.alpha_period
        self._decrease_period: Final[i64] = self.params.decrease_period
        self._increase_count: i64 = 0  # since the last cut
        self._is_alpha_rising = False
        # The timers are not events: they are applied when the flow next sends or receives.
        self._first_mark_time: i64 = -1
        self._alpha_time: i64 = NEVER
        self._cut_time: i64 = NEVER
        self._increase_time: i64 = NEVER

    def on_packet(self, frame: Frame) -> None:
        self._apply_timers()

    def on_ack(self, frame: Frame) -> None:
        self._apply_timers()
        if frame.has_ecn_flag:
            now = self._event_queue.now
            if self._first_mark_time < 0:
                self._first_mark_time = now
                self._alpha_time = now + self._alpha_period
            else:
                self._update_alpha(now)
                self._is_alpha_rising = True
            self._cut_time = now + self._decrease_period - (now - self._first_mark_time) % self._decrease_period

    @final
    def _apply_timers(self) -> None:
        now = self._event_queue.now
        while min(self._cut_time, self._increase_time) <= now:
            if self._increase_time <= self._cut_time:
                self._increase_rate()
            else:
                self._cut_rate()
            if self.params.variable_window and self.params.window:
                self.current_window = self.params.window * self.current_rate / self.highest_rate

    @final
    def _update_alpha(self, time: i64) -> None:
        if self._alpha_time <= time:
            later_count = (time - self._alpha_time) // self._alpha_period
            first_alpha = (1.0 - self._gain) * self.alpha + (self._gain if self._is_alpha_rising else 0.0)
            self.alpha = first_alpha * math.pow(1.0 - self._gain, float(later_count))
            self._is_alpha_rising = False
            self._alpha_time += (later_count + 1) * self._alpha_period

    @final
    def _cut_rate(self) -> None:
        self._update_alpha(self._cut_time)
        if self._increase_count or self.params.clamp_target_rate:
            self.target_rate = self.current_rate
        self.current_rate = max(self.current_rate * (1.0 - self.alpha / 2.0), self.lowest_rate)
        self._increase_count = 0
        self._increase_time = self._cut_time + i64(self.params.period)
        self._cut_time = NEVER

    @final
    def _increase_rate(self) -> None:
        params = self.params
        stage: i64 = self._increase_count - i64(params.fast_recovery_stages)
        if stage >= 0:
            increase = float(params.hai_rate if stage else params.ai_rate)
            self.target_rate = min(self.target_rate + increase, self.highest_rate)
        previous_rate = self.current_rate
        self.current_rate = (previous_rate + self.target_rate) / 2.0
        self._increase_count += 1
        is_converged = stage > 0 and self.current_rate == previous_rate
        self._increase_time = i64(NEVER) if is_converged else self._increase_time + i64(params.period)
