"""The random delay that prevents the phase effect of drop-tail queues."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.delay_queue import DelayBucketQueue
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.routing.hashing import hash_flow


@final
class ArrivalJitter:
    """Delays the frames that compete for the last queue slot of one port.

    Otherwise a flow whose frames arrive just after each departure takes every free slot and starves the others. A delay
    at the sender would not help, as the next queue removes it.
    """

    def __init__(self, events: DelayBucketQueue) -> None:
        self._events: Final = events
        self._end_times: Final[dict[int, int]] = {}  # by flow and direction: no frame may overtake a delayed one

    def draw_delay(self, frame: Frame, transmission_time: i64, accepted_count: i64, dropped_count: i64) -> i64:
        """Return the delay of `frame` in ps, or -1 for none. `transmission_time` is 0 if the port has free slots."""
        listener, now = frame.listener, self._events.event_queue.now
        if listener.jitter_fraction == 0.0:
            return -1
        flow_key = frame.flow_id << 1 | i64(frame.is_feedback)
        end_time: i64 = self._end_times.pop(flow_key, -1)
        if transmission_time:
            hash_value = hash_flow(listener.jitter_seed, accepted_count, dropped_count, frame.flow_id)
            jitter_time = float(hash_value) / 4294967296.0 * listener.jitter_fraction * float(transmission_time)
            end_time = max(end_time, now + self._events.round_delay(i64(int(jitter_time))))
        if end_time < now:
            return -1
        self._end_times[flow_key] = end_time
        return end_time - now
