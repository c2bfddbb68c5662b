"""The incast detector's model: which sources may send to one endpoint, and at what fraction of its link.

A source of large packets holds a lease, which its packets renew. Each change of the lease set yields the notifications
that bring every source's advertised divisor up to date. The model has no ports and no packets.
"""

import heapq
from typing import Final, final

from mypy_extensions import i64

# A lease lasts this many half MTU times, multiplied by one more than the number of leases. The values are SST's.
_IDLE_LEASE_FACTOR: Final = 3
_CONGESTED_LEASE_FACTOR: Final = 10
_PAUSE_FACTOR: Final = 4  # the pause after an increase, as a multiple of the backlog's transmission time
_NOT_ADVERTISED: Final = 0
UNTHROTTLED: Final = 1


@final
class SourceState:
    def __init__(self, address: i64) -> None:
        self.address: Final = address
        self.backlog_flits: i64 = 0  # flits of this source's large packets queued in the router
        self.last_arrival_time: i64 = 0
        self.has_lease = False
        self.expiration_time: i64 = 0
        self.divisor: i64 = _NOT_ADVERTISED  # rate divisor last advertised to this source

    def __lt__(self, other: SourceState) -> bool:
        return self.expiration_time < other.expiration_time


type Notification = tuple[int, int, int]
"""The source's address, its new rate divisor, and its initial pause duration in ps."""


@final
class IncastModel:
    """Congestion begins when `minimum_sources` leases have `minimum_flits` queued, and ends with fewer leases."""

    def __init__(self, minimum_sources: i64, minimum_flits: i64, flit_time: i64, mtu_time: i64) -> None:
        self._minimum_sources: Final = minimum_sources
        self._minimum_flits: Final = minimum_flits
        self._flit_time: Final = flit_time
        self._mtu_time: Final = mtu_time
        self._leases: Final[list[SourceState]] = []  # a heap by expiration time
        self.is_congested = False
        self.backlog_flits: i64 = 0  # flits of all queued packets, including small packets

    def renew_lease(self, source: SourceState, now: i64) -> list[Notification]:
        """Account for a large packet of `source`, whose flits are already in both backlogs."""
        leases = self._leases
        source.last_arrival_time = now
        if not source.has_lease:
            source.has_lease = True
            source.expiration_time = now + self._get_lease_time(len(leases) + 1)
            heapq.heappush(leases, source)
        if not self.is_congested and len(leases) >= self._minimum_sources:
            self.is_congested = sum([lease.backlog_flits for lease in leases]) >= self._minimum_flits
        if not self.is_congested:
            return []
        return self._advertise_divisor(leases, len(leases), _PAUSE_FACTOR * self.backlog_flits * self._flit_time)

    def expire_leases(self, now: i64) -> list[Notification]:
        """End the leases that are due at `now` and were not renewed."""
        leases = self._leases
        expired_sources = self._pop_expired_leases(now, self._get_lease_time(len(leases)))
        notifications: list[Notification] = []
        if expired_sources and self.is_congested:
            self.is_congested = len(leases) >= self._minimum_sources
            divisor = i64(len(leases)) if self.is_congested else i64(UNTHROTTLED)
            notifications = self._advertise_divisor(expired_sources, UNTHROTTLED, 0) + self._advertise_divisor(
                leases, divisor, 0
            )
        for source in expired_sources:
            source.has_lease = False
            source.divisor = _NOT_ADVERTISED
        return notifications

    def _get_lease_time(self, lease_count: i64) -> i64:
        lease_factor = i64(_CONGESTED_LEASE_FACTOR) if self.is_congested else i64(_IDLE_LEASE_FACTOR)
        return lease_factor * (lease_count + 1) * self._mtu_time // 2

    def _pop_expired_leases(self, now: i64, lease_time: i64) -> list[SourceState]:
        """Remove and return the sources whose leases expire by `now`. Without congestion, renewal needs a backlog."""
        leases = self._leases
        expired_sources = []
        while leases and leases[0].expiration_time <= now:
            source = heapq.heappop(leases)
            source.expiration_time = source.last_arrival_time + lease_time
            if source.expiration_time <= now or not (self.is_congested or source.backlog_flits):
                expired_sources.append(source)
            else:
                heapq.heappush(leases, source)
        return expired_sources

    def _advertise_divisor(self, sources: list[SourceState], divisor: i64, pause: i64) -> list[Notification]:
        """Return a notification for each of `sources` that does not have `divisor` yet."""
        outdated_sources = [source for source in sources if source.divisor != divisor]
        for source in outdated_sources:
            if source.divisor == _NOT_ADVERTISED:
                # The first pause extends the lease. To match SST's results, the heap is not reordered.
                source.expiration_time += pause
            source.divisor = divisor
        return [(source.address, divisor, pause) for source in outdated_sources]
