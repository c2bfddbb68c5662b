"""The limit on a NIC's DMA bandwidth: one token bucket for reads from the host, and one for writes to it."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.traffic.ember.costs import NS

_BURST_SIZE: Final = 100_000.0  # the capacity of a bucket in bytes, a constant in SST


@final
class _TokenBucket:
    def __init__(self) -> None:
        self.tokens = _BURST_SIZE
        self.refill_time: i64 = 0


@final
class DmaLimiter:
    """A transfer also takes `contention` times its size from the bucket of the opposite direction."""

    def __init__(self, bytes_per_ns: float, contention: float) -> None:
        self._bytes_per_ps: Final = bytes_per_ns / NS
        self._contention: Final = contention
        self._stall_time: Final = i64(_BURST_SIZE / 2 / bytes_per_ns) * NS
        self._reads: Final = _TokenBucket()
        self._writes: Final = _TokenBucket()

    def transfer_bits(self, time: i64, bits: i64, is_read: bool) -> i64:
        """Return when a transfer that starts at `time` ends. Without tokens it waits for half a bucket of them."""
        bucket = self._reads if is_read else self._writes
        opposite_bucket = self._writes if is_read else self._reads
        if time > bucket.refill_time:
            bucket.tokens = min(bucket.tokens + float(time - bucket.refill_time) * self._bytes_per_ps, _BURST_SIZE)
            bucket.refill_time = time
        size = float(bits // 8)
        opposite_bucket.tokens -= size * self._contention
        if bucket.tokens < size:
            return time + self._stall_time
        bucket.tokens -= size
        return time
