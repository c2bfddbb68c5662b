"""DCQCN on fluid queues. Rates are fractions of a connection's peak rate, and times are in picoseconds.

While its path has a queue, a connection samples the data that it sends. When a sample leaves the longest queue, that
queue's length decides whether one of its packets is marked, as in `Ecn`. The sender then follows the rules of `Dcqcn`.
"""

import math
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.delay_queue import Event, LazyTimer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.random_stream import RandomStream
from merlinpy.traffic.flow_level.link_sharing import LinkSharing, SharedLink, Transfer, round_time

_SAMPLES_PER_CNP_INTERVAL: Final = 5.0
_SAMPLE_TIMER: Final = 0
_INCREASE_TIMER: Final = 1
_NOTIFICATION_TIMER: Final = 2


@final
class _Sample(Event):
    """Packets that `link` may mark, one `packet_gap` apart, for `duration` from the time of the event."""

    def __init__(self, control: RateControl, link: SharedLink, duration: float, packet_gap: float) -> None:
        super().__init__()
        self._control: Final = control
        self.link: Final = link
        self.duration: Final = duration
        self.packet_gap: Final = packet_gap

    def handle_event(self) -> None:
        self._control.draw_mark(self)


@final
class RateControl(Handler):
    """The state of one connection, which has one transfer at a time. It has `Dcqcn`'s defaults."""

    def __init__(self, sharing: LinkSharing, latency: i64, random_stream: RandomStream) -> None:
        from merlinpy.network.transports import dcqcn, roce  # only RoCE needs them, and they are slow to import
        from merlinpy.network.transports.params import DcqcnParams

        params: Any = DcqcnParams
        self._min_rate: Final[float] = roce.MIN_RATE_FRACTION
        self._additive_increase: Final[float] = dcqcn.AI_RATE_FRACTION
        self._hyper_increase: Final[float] = dcqcn.HAI_RATE_FRACTION
        self._sharing: Final = sharing
        self._event_queue: Final = sharing.events.event_queue
        self._params: Final = params
        self._latency: Final = latency  # from a mark to its notification
        self._random_stream: Final = random_stream
        self._mtu: Final = float(params.mtu)
        self._period: Final[i64] = params.period
        self._cnp_interval: Final = float(params.cnp_interval)
        self._byte_limit: Final = float(params.byte_counter)
        self._recovery_stage_count: Final[i64] = params.fast_recovery_stages
        self._rate = self._target_rate = self._alpha = 1.0
        self._timer_stage: i64 = 0
        self._byte_stage: i64 = 0
        self._counted_bytes = 0.0
        self._next_tick_time: i64 = NEVER
        self._last_cnp_time: i64 = -1
        self._next_mark_time = 0.0  # the receiver ignores earlier marks
        self._transfer: Transfer | None = None
        self._uncounted_bytes = 0.0  # the part of `_transfer` that was unsent at the last count
        self._sample_timer: Final = LazyTimer(sharing.events, self, _SAMPLE_TIMER)
        self._increase_timer: Final = LazyTimer(sharing.events, self, _INCREASE_TIMER)
        self._notification_timer: Final = LazyTimer(sharing.events, self, _NOTIFICATION_TIMER)

    def add_transfer(self, transfer: Transfer) -> None:
        """Set the rate of `transfer`, which is about to start."""
        self._apply_increases()
        self._transfer = transfer
        self._uncounted_bytes = transfer.size
        transfer.rate_limit = self._rate * transfer.path.peak_rate
        if self._next_tick_time != NEVER:
            self._increase_timer.set_time(self._next_tick_time)
        self._sample_timer.cancel()
        if self._find_longest_queue(transfer) is not None:
            self.start_sampling()

    def start_sampling(self) -> None:
        if self._sample_timer.expiration_time == NEVER:
            self._sample_timer.set_time(self._event_queue.now)

    def invoke_callback(self, value: i64) -> bool:
        if value != _SAMPLE_TIMER:
            self._apply_increases()
        if value == _NOTIFICATION_TIMER:
            self._cut_rate()
        transfer = self._transfer
        if transfer is not None and transfer.is_active:
            if value == _SAMPLE_TIMER:
                self._take_sample(transfer)
            else:
                self._sharing.limit_rate(transfer, self._rate * transfer.path.peak_rate)
                if self._next_tick_time != NEVER:
                    self._increase_timer.set_time(self._next_tick_time)
        return True

    def _find_longest_queue(self, transfer: Transfer) -> SharedLink | None:
        longest_link: SharedLink | None = None
        longest_delay = 0.0
        for link in transfer.path.links:
            link.update_backlog(self._event_queue.now)
            delay = (link.backlog + max(link.load - link.load_limit, 0.0)) / link.capacity  # one picosecond later
            if delay > longest_delay and link.kmin < math.inf:
                longest_link = link
                longest_delay = delay
        return longest_link

    def _take_sample(self, transfer: Transfer) -> None:
        link, now = self._find_longest_queue(transfer), self._event_queue.now
        if link is None or transfer.rate == 0.0:
            return
        stretch = link.load / link.capacity  # the time that data takes to leave the queue, over the time to enter it
        interval = self._cnp_interval / _SAMPLES_PER_CNP_INTERVAL / max(stretch, 1.0)
        duration = min(interval, transfer.get_remaining_bytes(now) / transfer.rate)
        sample = _Sample(self, link, stretch * duration, stretch * self._mtu / transfer.rate)
        self._sharing.events.add_event(sample, round_time(max(link.backlog / link.capacity - link.mark_lead, 0.0)))
        self._sample_timer.set_time(now + round_time(interval) + 1)

    def draw_mark(self, sample: _Sample) -> None:
        """Schedule a notification for the first packet of a sample that is marked, and that the receiver answers."""
        now, link, duration, packet_gap = self._event_queue.now, sample.link, sample.duration, sample.packet_gap
        link.update_backlog(now)
        backlog = min(link.backlog + (link.load - link.capacity) * duration / 2.0, link.buffer_size)
        mark_time, end_time = max(float(now), self._next_mark_time), float(now) + duration
        if backlog <= link.kmin or mark_time >= end_time:
            return
        mark_time += packet_gap * self._random_stream.uniform()
        if backlog <= link.kmax:
            probability = link.pmax * (backlog - link.kmin) / (link.kmax - link.kmin)
            mark_time -= packet_gap * math.log(self._random_stream.uniform()) / probability
        if mark_time < end_time and self._notification_timer.expiration_time == NEVER:
            self._next_mark_time = mark_time + self._cnp_interval
            self._notification_timer.set_time(round_time(mark_time + link.mark_lead) + self._latency)

    def _cut_rate(self) -> None:
        params, now = self._params, self._event_queue.now
        gain: float = params.g
        if self._last_cnp_time >= 0:
            self._alpha *= math.pow(1.0 - gain, float((now - self._last_cnp_time) // i64(params.alpha_period)))
        if params.clamp_target_rate or self._timer_stage:
            self._target_rate = self._rate
        self._rate = max(self._rate * (1.0 - float(params.mi_factor) * self._alpha), self._min_rate)
        self._alpha += gain * (1.0 - self._alpha)
        self._last_cnp_time = now
        self._next_tick_time = now + self._period
        self._timer_stage = self._byte_stage = 0
        self._counted_bytes = 0.0

    def _apply_increases(self) -> None:
        """Apply the byte counter, and the timer's ticks up to now."""
        now, transfer = self._event_queue.now, self._transfer
        if transfer is not None:
            remaining_bytes = transfer.get_remaining_bytes(now)
            self._counted_bytes += self._uncounted_bytes - remaining_bytes
            self._uncounted_bytes = remaining_bytes
        while self._counted_bytes >= self._byte_limit and self._next_tick_time != NEVER:
            self._counted_bytes -= self._byte_limit
            self._increase_rate()
            self._byte_stage += 1
        while self._next_tick_time <= now:
            self._next_tick_time += self._period
            self._increase_rate()
            self._timer_stage += 1

    def _increase_rate(self) -> None:
        hyper_stage = min(self._timer_stage, self._byte_stage) - self._recovery_stage_count + 1
        if hyper_stage > 0:
            self._target_rate += self._hyper_increase * float(hyper_stage)
        elif max(self._timer_stage, self._byte_stage) >= self._recovery_stage_count:
            self._target_rate += self._additive_increase
        self._target_rate = min(self._target_rate, 1.0)
        self._rate = (self._rate + self._target_rate) / 2.0
        if self._rate >= 1.0:
            self._next_tick_time = NEVER
