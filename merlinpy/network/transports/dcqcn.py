"""DCQCN (Zhu et al., SIGCOMM 2015): the rate control of RoCE NICs."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.transports.flow import Flow, TransportReceiver
from merlinpy.network.transports.params import DcqcnParams
from merlinpy.network.transports.roce import CNP, Roce, RoceReceiver

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_CNP_SIZE: Final = 78
AI_RATE_FRACTION: Final = 0.0015  # of the maximum rate
HAI_RATE_FRACTION: Final = 0.005


@final
class DcqcnReceiver(RoceReceiver):
    """Also answers marked frames with congestion notification packets (CNPs), at most one per `cnp_interval`."""

    def __init__(self, flow: Flow, params: Any) -> None:
        super().__init__(flow, params)
        self.last_cnp_time: i64 = -NEVER
        self._cnp_interval: Final[i64] = params.cnp_interval
        self._cnp_priority: Final[i64] = params.cnp_priority

    def receive(self, frame: Frame) -> None:
        flow = self.flow
        if frame.marked and flow.events.event_queue.now - self.last_cnp_time >= self._cnp_interval:
            self.last_cnp_time = flow.events.event_queue.now
            cnp = flow.feedback(_CNP_SIZE, self._cnp_priority)
            cnp.is_control = True
            cnp.flags = CNP
            flow.send(cnp)
        super().receive(frame)


@mypyc_attr(allow_interpreted_subclasses=True)
class Dcqcn(Roce):
    """RoCE with DCQCN: a notification cuts the rate, and a timer and a byte counter restore it towards a target."""

    Params: ClassVar[Any] = DcqcnParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        self.target_rate: float = self.current_rate
        self.alpha: float = 1.0
        self._gain: Final[float] = params.g
        self._decrease_factor: Final[float] = params.mi_factor
        ai_rate, hai_rate = params.ai_rate, params.hai_rate
        self._additive_increase: Final = AI_RATE_FRACTION * self.highest_rate if ai_rate is None else float(ai_rate)
        self._hyper_increase: Final = HAI_RATE_FRACTION * self.highest_rate if hai_rate is None else float(hai_rate)
        self._period: Final[i64] = params.period
        self._byte_limit: Final[i64] = params.byte_counter
        self._recovery_stage_count: Final[i64] = params.fast_recovery_stages
        self._timer_stage: i64 = 0
        self._byte_stage: i64 = 0
        self._counted_bytes: i64 = 0
        # Timer ticks are not events: they are applied when the rate or alpha is next used.
        self._next_tick_time: i64 = NEVER
        self._last_cnp_time: i64 = -1

    def on_notification(self) -> None:
        """Called for each congestion notification."""
        if self.params.clamp_target_rate or self._timer_stage:
            self.target_rate = self.current_rate
        self.current_rate = max(self.current_rate * (1.0 - self._decrease_factor * self.alpha), self.lowest_rate)
        self.alpha += self._gain * (1.0 - self.alpha)

    def on_quiet_period(self) -> None:
        """Called for each `period` and each `byte_counter` without a notification, until the rate is `max_rate`."""
        recovery_count = self._recovery_stage_count
        if min(self._timer_stage, self._byte_stage) >= recovery_count:
            stage_count = min(self._timer_stage, self._byte_stage) - recovery_count + 1
            self.target_rate += self._hyper_increase * float(stage_count)
        elif max(self._timer_stage, self._byte_stage) >= recovery_count:
            self.target_rate += self._additive_increase
        self.target_rate = min(self.target_rate, self.highest_rate)
        self.current_rate = (self.current_rate + self.target_rate) / 2.0

    def create_receiver(self) -> TransportReceiver:
        return DcqcnReceiver(self.flow, self.params)

    def start(self) -> None:
        if self.current_rate < self.highest_rate:
            self._next_tick_time = self._event_queue.now + self._period

    def on_packet(self, frame: Frame) -> None:
        self._apply_ticks()
        if self._next_tick_time != NEVER:
            self._counted_bytes += frame.size
            if self._counted_bytes >= self._byte_limit:
                self._counted_bytes = 0
                self.on_quiet_period()
                self._byte_stage += 1

    @final
    def _apply_ticks(self) -> None:
        now = self._event_queue.now
        while self._next_tick_time <= now:
            previous_rate = self.current_rate
            self.on_quiet_period()
            self._timer_stage += 1
            self._next_tick_time += self._period
            if self.current_rate >= self.highest_rate:
                self._next_tick_time = NEVER
            elif self.current_rate == previous_rate and self._timer_stage > self._recovery_stage_count:
                self._next_tick_time = max(self._next_tick_time, now + 1)  # later ticks would change nothing either

    def receive_feedback(self, frame: Frame) -> None:
        if frame.flags != CNP:
            super().receive_feedback(frame)
            return
        now = self._event_queue.now
        self._apply_ticks()
        if self._last_cnp_time >= 0:
            alpha_period: i64 = self.params.alpha_period
            self.alpha *= math.pow(1.0 - self._gain, float((now - self._last_cnp_time) // alpha_period))
        self.on_notification()
        self._last_cnp_time = now
        self._next_tick_time = now + self._period
        self._timer_stage = self._byte_stage = self._counted_bytes = 0

    def suspend_sending(self) -> tuple[Any, ...] | None:
        receiver = self.flow.receiver
        if type(self) is not Dcqcn or not self._is_idle() or not isinstance(receiver, DcqcnReceiver):
            return None  # a subclass may have more state
        if (
            receiver.last_cnp_time == -NEVER
            and self._next_tick_time == NEVER
            and self._initial_rate == self.highest_rate
        ):
            return ()
        rates = (self.current_rate, self.target_rate, self.alpha)
        counts = (self._timer_stage, self._byte_stage, self._counted_bytes)
        state = (rates, counts, (self._next_tick_time, self._last_cnp_time, receiver.last_cnp_time))
        self.resume(((self._initial_rate, self._initial_rate, 1.0), (0, 0, 0), (NEVER, -1, -NEVER)))
        return state

    def resume(self, state: tuple[Any, ...]) -> None:
        receiver = self.flow.receiver
        assert isinstance(receiver, DcqcnReceiver)
        self.current_rate, self.target_rate, self.alpha = state[0]
        self._timer_stage, self._byte_stage, self._counted_bytes = state[1]
        self._next_tick_time, self._last_cnp_time, receiver.last_cnp_time = state[2]
