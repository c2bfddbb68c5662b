"""Days' simplified DCQCN: a paced sender whose rate falls on congestion notifications and rises on a timer."""

from collections import deque
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.transports.flow import Flow, Transport, TransportReceiver
from merlinpy.network.transports.params import DaysDcqcnParams
from merlinpy.network.transports.roce import check_rates, get_max_rate

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

CNP_SIZE: Final = 64
_HYPER_INCREASE_ALPHA: Final = 0.1  # below this alpha the rate rises by hai_rate
_NEGLIGIBLE_ALPHA: Final = 1e-12
_PACING_TIMER: Final = 0
_RATE_TIMER: Final = 1


@final
class DaysDcqcnReceiver(TransportReceiver):
    """Answers marked frames with congestion notification packets (CNPs), at most one per `cnp_interval`."""

    def __init__(self, flow: Flow, cnp_interval: i64, cnp_priority: i64) -> None:
        super().__init__(flow)
        self._last_cnp_time: i64 = -NEVER
        self._cnp_interval: Final = cnp_interval
        self._cnp_priority: Final = cnp_priority

    def receive(self, frame: Frame) -> None:
        flow = self.flow
        now = flow.events.event_queue.now
        if frame.marked and now - self._last_cnp_time >= self._cnp_interval:
            self._last_cnp_time = now
            cnp = flow.feedback(CNP_SIZE, self._cnp_priority)
            cnp.sequence = frame.sequence
            flow.record_event("cnp_sent", cnp)
            flow.send(cnp)
        flow.deliver(frame)


@mypyc_attr(allow_interpreted_subclasses=True)
class DaysDcqcn(Transport):
    """Days' DCQCN, without target rate or byte counter. It retransmits nothing, so it needs PFC."""

    Params: ClassVar[Any] = DaysDcqcnParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        max_rate = get_max_rate(params, self.flow)
        self._max_rate: Final[float] = float(max_rate)
        self._initial_rate: Final[float] = float(params.rate or max_rate)
        self._min_rate: Final[float] = float(params.min_rate or min(1e8, self._initial_rate / 10.0))
        check_rates(self._initial_rate, self._min_rate, self._max_rate)
        self.current_rate: float = self._initial_rate  # bits per second
        self.alpha: float = 0.0
        self.has_recent_cnp = False  # true if a CNP was accepted since the last tick of the rate timer
        self.last_cnp_time: i64 = -NEVER
        self._gain: Final[float] = params.g
        self._decrease_factor: Final[float] = params.mi_factor
        self._additive_increase: Final[float] = float(params.ai_rate)
        self._hyper_increase: Final[float] = float(params.hai_rate)
        self._period: Final[i64] = self.flow.events.round_delay(params.period)
        self._cnp_interval: Final[i64] = params.cnp_interval
        self._min_gap: Final[i64] = max(params.pacing_interval, 1)
        self._unsent_sizes: Final[deque[int]] = deque()
        self._next_send_time: i64 = 0
        self._next_tick_time: i64 = NEVER
        self._is_active = False  # the rate timer runs only while there is data to send
        self._pacing_timer: Final = self.create_timer(_PACING_TIMER)
        self._rate_timer: Final = self.create_timer(_RATE_TIMER)

    def on_notification(self) -> None:
        """Called when the sender accepts a congestion notification."""
        self.alpha += self._gain * (1.0 - self.alpha)
        self.current_rate = max(self.current_rate * (1.0 - self._decrease_factor * self.alpha), self._min_rate)

    def on_quiet_period(self) -> None:
        """Called after each `period` without a congestion notification."""
        self.alpha *= 1.0 - self._gain
        rate_increase = self._hyper_increase if self.alpha < _HYPER_INCREASE_ALPHA else self._additive_increase
        self.current_rate = min(self.current_rate + rate_increase, self._max_rate)

    def create_receiver(self) -> TransportReceiver:
        return DaysDcqcnReceiver(self.flow, self._cnp_interval, self.params.cnp_priority)

    def start(self) -> None:
        self._next_tick_time = self._event_queue.now + self._period

    def write(self, size: i64) -> None:
        self._unsent_sizes.append(size)
        if not self._is_active:
            self._is_active = True
            self._apply_missed_ticks()
            self._rate_timer.set_time(self._next_tick_time)
        self.flow.request_send()

    def send_next(self) -> None:
        flow, now = self.flow, self._event_queue.now
        if not self._is_active:
            return
        if now < self._next_send_time:
            self._pacing_timer.set_time(self._next_send_time)
            return
        if not self._unsent_sizes:
            flow.refill()
        if self._unsent_sizes:
            frame = flow.packet(self._unsent_sizes.popleft())
            frame.sequence = flow.sent_packets
            frame.ecn_capable = True
            packet_gap = i64(int(min(8e12 * float(frame.size) / self.current_rate + 0.5, 1e18)))
            self._next_send_time = now + flow.events.round_delay(max(packet_gap, self._min_gap))
            flow.send(frame)
        else:
            self._is_active = False
        if not self._unsent_sizes and flow.is_closed_by(max(self._next_send_time, now)):
            self._is_active = False
            flow.finish()

    def on_timer(self, tag: i64) -> None:
        if tag == _PACING_TIMER:
            self.flow.request_send()
        elif self._is_active:
            self._apply_tick()
            self.flow.record_event("timer_tick", None)
            self._rate_timer.set_time(self._next_tick_time)

    @final
    def _apply_tick(self) -> None:
        self._next_tick_time += self._period
        if self.has_recent_cnp:
            self.has_recent_cnp = False
        else:
            self.on_quiet_period()

    @final
    def _apply_missed_ticks(self) -> None:
        """Apply the ticks of the rate timer that fell due while the sender was idle."""
        now = self._event_queue.now
        while self._next_tick_time < now:
            if self.alpha < _NEGLIGIBLE_ALPHA and self.current_rate >= self._max_rate and not self.has_recent_cnp:
                self._next_tick_time += (now - self._next_tick_time) // self._period * self._period
            self._apply_tick()

    def receive_feedback(self, frame: Frame) -> None:
        now = self._event_queue.now
        self._apply_missed_ticks()
        if now - self.last_cnp_time >= self._cnp_interval:
            self.last_cnp_time = now
            self.has_recent_cnp = True
            self.on_notification()
        self.flow.record_event("cnp_recv", frame)

    def suspend_sending(self) -> tuple[Any, ...] | None:
        if type(self) is not DaysDcqcn or self._is_active:  # a subclass may have more state
            return None
        self._apply_missed_ticks()
        if self.alpha < _NEGLIGIBLE_ALPHA and self.current_rate == self._initial_rate:
            return ()
        state = (self.current_rate, self.alpha, self.has_recent_cnp, self.last_cnp_time, self._next_tick_time)
        self.resume((self._initial_rate, 0.0, False, -NEVER, NEVER))
        self.flow.receiver = self.create_receiver()  # the sender also enforces `cnp_interval`
        return state

    def resume(self, state: tuple[Any, ...]) -> None:
        self.current_rate, self.alpha, self.has_recent_cnp, self.last_cnp_time, self._next_tick_time = state
