"""The next event time of each event queue."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import count_trailing_zeros, store_unchecked
from merlinpy.engine.request import NEVER

_GROUP_BITS: Final = 4
_GROUP_SIZE: Final = 1 << _GROUP_BITS
_GROUP_MASK: Final = (1 << _GROUP_SIZE) - 1


@final
class NextEventTable:
    """A time for each event queue and a minimum for each group of 16, so that an idle group costs one comparison."""

    def __init__(self, queue_count: i64) -> None:
        group_count = (queue_count >> _GROUP_BITS) + 1
        self._times: Final = vec[i64]([NEVER] * (group_count << _GROUP_BITS))
        self._group_times: Final = vec[i64]([NEVER] * group_count)
        self.due_indexes: Final = vec[i64]([0] * queue_count)
        self.next_observation_time: i64 = 0  # earliest time at which state is read or the run ends, in ps
        self._router_masks: Final = vec[i64]([0] * group_count)  # one bit for each queue

    def mark_router(self, queue_index: i64) -> None:
        self._router_masks[queue_index >> _GROUP_BITS] |= 1 << (queue_index & (_GROUP_SIZE - 1))

    def is_router(self, queue_index: i64) -> bool:
        return self._router_masks[queue_index >> _GROUP_BITS] >> (queue_index & (_GROUP_SIZE - 1)) & 1 != 0

    def schedule_wakeup(self, queue_index: i64, time: i64) -> None:
        """Lower the next event time of queue `queue_index` to `time`."""
        store_unchecked(self._times, queue_index, min(self._times[queue_index], time))
        group_index = queue_index >> _GROUP_BITS
        store_unchecked(self._group_times, group_index, min(self._group_times[group_index], time))

    def get_earliest_time(self) -> i64:
        minimum_time: i64 = NEVER
        for time in self._group_times:
            minimum_time = min(minimum_time, time)
        return minimum_time

    def collect_due_queues(self, until: i64, includes_routers: bool, includes_endpoints: bool) -> i64:
        """Fill `due_indexes` with the included queues due before `until`, reset their times, and return the count."""
        times = self._times
        due_indexes = self.due_indexes
        due_count: i64 = 0
        # Flag - 1 is all ones if the flag is False.
        excluded_routers, excluded_endpoints = i64(includes_routers) - 1, i64(includes_endpoints) - 1
        for group_index in range(len(self._group_times)):
            if self._group_times[group_index] < until:
                router_mask = self._router_masks[group_index]
                excluded_mask = (router_mask & excluded_routers | ~router_mask & excluded_endpoints) & _GROUP_MASK
                if excluded_mask == _GROUP_MASK:
                    continue
                base_index = group_index << _GROUP_BITS
                minimum_time: i64 = NEVER
                due_mask: i64 = 0
                for offset in range(i64(_GROUP_SIZE)):
                    # Branchless to avoid mispredictions: `is_due` is all ones if time < until, else 0.
                    time = times[base_index + offset]
                    is_due = (time - until) >> 63
                    due_mask |= is_due & (1 << offset)
                    minimum_time = min(minimum_time, time | (is_due & NEVER))
                excluded_mask &= due_mask
                if excluded_mask == 0:  # otherwise the old minimum is still a lower bound
                    self._group_times[group_index] = minimum_time
                due_mask ^= excluded_mask
                while due_mask:
                    queue_index = base_index + count_trailing_zeros(due_mask)
                    due_mask &= due_mask - 1
                    times[queue_index] = NEVER
                    due_indexes[due_count] = queue_index
                    due_count += 1
        return due_count
