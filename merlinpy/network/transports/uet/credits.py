"""Receiver credit congestion control (RCCC): a host paces cumulative grants among the flows that send to it."""

import math
from collections import deque
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue, Event
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.routing.hashing import mix_hash
from merlinpy.network.transports.flow import Flow
from merlinpy.network.transports.uet.header import HEADER_BYTES, PULL

_QUANTUM_BYTES: Final = 256
_PULL_BYTES: Final = 16384
_EMPTY_PULL_BYTES: Final = 1024  # a pull that grants nothing takes the pacer as long as this grant
_PULL_ENTROPY_COUNT: Final = 128
_PACING_FRACTION: Final = 0.99
_TARGET_MARKED_FRACTION: Final = 0.3
_MAX_IDLE_PERIODS: Final = 64  # the rate has recovered after this many periods without packets


@final
class CreditAccount:
    """The sender's credit in bytes. It starts with `limit` on speculation, until the first feedback."""

    def __init__(self, limit: i64) -> None:
        self.limit: Final = limit
        self.balance: i64 = limit
        self.is_speculative = True
        self._granted_bytes: i64 = 0

    def end_speculation(self) -> None:
        if self.is_speculative:
            self.is_speculative = False
            self.balance = min(self.balance, i64(0))

    def add_grant(self, granted_bytes: i64) -> None:
        """Apply the cumulative grant of a pull."""
        if granted_bytes > self._granted_bytes:
            self.balance = min(self.balance + granted_bytes - self._granted_bytes, self.limit)
            self._granted_bytes = granted_bytes

    def compute_target(self, backlog_bytes: i64, minimum_bytes: i64, flow_count: i64) -> i64:
        """Return the cumulative grant to ask for, when `flow_count` flows share the NIC."""
        requested_bytes = min(backlog_bytes, self.limit) - self.balance
        if self.is_speculative and minimum_bytes:
            requested_bytes = max(requested_bytes, minimum_bytes)
        if flow_count > 1:
            requested_bytes //= flow_count
        return (self._granted_bytes + requested_bytes + _QUANTUM_BYTES - 1) & -_QUANTUM_BYTES


@final
class CreditGrant:
    """The receiver's credit state of one flow."""

    def __init__(self, flow: Flow, pacer: CreditPacer, limit: i64) -> None:
        self.flow: Final = flow
        self.pacer: Final = pacer
        self.limit: Final = limit & -_QUANTUM_BYTES  # of the credit that is granted beyond the target
        self.target_bytes: i64 = 0
        self.granted_bytes: i64 = 0
        self.is_active = False
        self.is_idle = False
        self._entropy: i64 = 0

    def update_target(self, target_bytes: i64, needs_pull: bool) -> None:
        if needs_pull or target_bytes > self.target_bytes:
            self.target_bytes = max(self.target_bytes, target_bytes)
            self.pacer.activate_grant(self)

    def send_pull(self, byte_count: i64) -> None:
        self.granted_bytes += byte_count
        self._entropy = (self._entropy + 1) & (_PULL_ENTROPY_COUNT - 1)
        frame = self.flow.feedback(HEADER_BYTES, self.flow.priority)
        frame.is_control = True
        frame.flags = PULL
        frame.byte_count = self.granted_bytes
        frame.entropy = self._entropy
        self.flow.send(frame)


@final
class CreditPacer(Event):
    """Grants one host's link round robin. When no flow asks, it grants credit in advance to the satisfied ones."""

    def __init__(self, events: DelayBucketQueue, byte_time: float, rate_control: CreditRateControl | None) -> None:
        super().__init__()
        self.rate_control: Final = rate_control
        self._events: Final = events
        self._byte_time: Final = byte_time / _PACING_FRACTION
        self._active_grants: Final[deque[CreditGrant]] = deque()
        self._idle_grants: Final[deque[CreditGrant]] = deque()
        self._is_running = False

    def activate_grant(self, grant: CreditGrant) -> None:
        if not grant.is_active:
            if not grant.is_idle:
                grant.flow.adopt_frame()  # the flow does not end while pulls are to come
            grant.is_active = True
            self._active_grants.append(grant)
            if not self._is_running:
                self._is_running = True
                self._events.add_event(self, 0)

    def handle_event(self) -> None:
        byte_count: i64 = _PULL_BYTES
        if self._active_grants:
            grant = self._active_grants.popleft()
            byte_count = max(min(byte_count, grant.target_bytes - grant.granted_bytes), i64(0))
            grant.send_pull(byte_count)
            grant.is_active = grant.target_bytes > grant.granted_bytes
            if grant.is_active:
                self._active_grants.append(grant)
            elif not grant.is_idle:
                grant.is_idle = True
                self._idle_grants.append(grant)
        elif self._idle_grants:
            grant = self._idle_grants.popleft()
            grant.send_pull(byte_count)
            grant.is_idle = 0 <= grant.granted_bytes - grant.target_bytes < grant.limit
            if grant.is_idle:
                self._idle_grants.append(grant)
            elif not grant.is_active:
                grant.flow._retire_frame()
        else:
            self._is_running = False
            return
        delay = float(byte_count if byte_count else i64(_EMPTY_PULL_BYTES)) * self._byte_time
        if self.rate_control is not None:
            delay /= self.rate_control.get_rate(self._events.event_queue.now)
        self._events.add_event(self, self._events.round_delay(i64(math.ceil(delay))))


@final
class CreditRateControl:
    """Slows a host's credits when the core is congested, which credits alone cannot see on an oversubscribed tree.

    It updates the rate about every 1.5 round trips, lazily. The period is random so that hosts do not synchronize.
    """

    def __init__(self, params: Any, network_rtt: i64, seed: i64) -> None:
        self._min_rate: Final[float] = params.min_credit_rate
        self._increase: Final[float] = params.credit_rate_increase
        self._decrease: Final[float] = params.credit_rate_decrease
        self._gain: Final[float] = params.credit_rate_gain
        self._period: Final[i64] = max(3 * network_rtt // 2, i64(4))
        self._seed: Final = seed
        self._rate: float = 1.0
        self._marked_fraction: float = 0.0
        self._increase_count: i64 = 0
        self._packet_count: i64 = 0  # the counts are those of the current period
        self._untrimmed_count: i64 = 0
        self._marked_count: i64 = 0
        self._core_trim_count: i64 = 0
        self._update_time: i64 = 0

    def record_frame(self, frame: Frame, now: i64) -> None:
        self.get_rate(now)
        self._packet_count += 1
        if not frame.is_trimmed:
            self._untrimmed_count += 1
            self._marked_count += i64(frame.marked)
        elif not frame.is_last_hop_trim:
            self._core_trim_count += 1

    def get_rate(self, now: i64) -> float:
        """Return the fraction of the link's bandwidth to grant."""
        self._update_time = max(self._update_time, now - _MAX_IDLE_PERIODS * self._period)
        while self._update_time <= now:
            self._update_rate()
            sample = float(mix_hash(self._seed, self._update_time)) / 4294967296.0
            self._update_time += i64(int(float(self._period) * (0.75 + 0.5 * sample)))
        return self._rate

    def _update_rate(self) -> None:
        marked_fraction = float(self._marked_count) / float(max(self._untrimmed_count, i64(1)))
        self._marked_fraction += self._gain * (marked_fraction - self._marked_fraction)
        excess_fraction = (self._marked_fraction - _TARGET_MARKED_FRACTION) * self._decrease
        rate = self._rate
        if self._core_trim_count or excess_fraction > 0.0:
            rate -= float(self._core_trim_count) / float(max(self._packet_count, i64(1)))
            rate *= 1.0 - max(excess_fraction, 0.0)
            self._increase_count = 0
        else:
            rate += self._increase * (1.0 if self._marked_count else float(i64(1) << self._increase_count))
            self._increase_count = min(self._increase_count + 1, i64(32))
        self._rate = min(max(rate, self._min_rate), 1.0)
        self._packet_count = self._untrimmed_count = self._marked_count = self._core_trim_count = 0
