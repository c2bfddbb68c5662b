"""Executes one rank's rounds of a schedule on a back end: the packet network, flows, or packet trains.

The executor defines what a round waits for and how its reduction overlaps with communication. A back end only times
messages. All times are in the back end's own unit.
"""

import math
from typing import Final, final

from mypy_extensions import i64

from merlinpy.traffic.collectives.rank_cursor import RankCursor, ScheduledMessage


class Backend:
    """One rank's access to a network model. It reports each message's completion to the rank's executor."""

    def post_receive(self, message: ScheduledMessage) -> None:
        raise NotImplementedError

    def start_send(self, message: ScheduledMessage) -> None:
        raise NotImplementedError

    def start_reduction(self, start_time: float, duration: float) -> None:
        """End the round with a reduction of `duration`, which may be 0, and then call `start_round` again."""
        raise NotImplementedError


@final
class ScheduleExecutor:
    """Executes one rank's rounds. Completions carry a timestamp, so a back end may report them early or late."""

    def __init__(self, cursor: RankCursor, reduce_time_per_byte: float, overlap: float) -> None:
        self.cursor: Final = cursor
        self._reduce_time_per_byte: Final = reduce_time_per_byte
        self._overlap: Final = overlap
        self._backend = _NO_BACKEND
        self._pending_count: i64 = 0
        self._start_time = 0.0
        self._end_time = 0.0  # time of the latest completion in this round
        self._earliest_send_time = 0.0  # earliest send time of the messages received in this round
        self._reduction_time = 0.0

    def start_round(self, backend: Backend, now: float) -> bool:
        """Start the messages of the next round on `backend`. Return False at the end of the schedule."""
        cursor = self.cursor
        if not cursor.advance_round():
            return False
        self._backend = backend
        self._pending_count = cursor.receives.count + cursor.sends.count
        self._start_time = self._end_time = now
        self._earliest_send_time = math.inf
        self._reduction_time = 0.0
        for index in range(cursor.receives.count):
            message = cursor.receives.get_message(index)
            if cursor.is_reduction:
                self._reduction_time += float(message.size) * self._reduce_time_per_byte
            backend.post_receive(message)
        for index in range(cursor.sends.count):
            backend.start_send(cursor.sends.get_message(index))
        return True

    def complete_sends(self, count: i64, time: float) -> None:
        """Report that `count` sends of the round are complete at `time`."""
        self._complete_messages(count, time)

    def complete_receive(self, send_time: float, time: float) -> None:
        """Report that a message of the round, which its sender issued at `send_time`, is received at `time`."""
        self._earliest_send_time = min(self._earliest_send_time, send_time)
        self._complete_messages(1, time)

    def _complete_messages(self, message_count: i64, completion_time: float) -> None:
        self._end_time = max(self._end_time, completion_time)
        self._pending_count -= message_count
        if self._pending_count == 0:
            duration = self._reduction_time
            if duration > 0.0:
                transit_time = self._end_time - max(self._start_time, self._earliest_send_time)
                duration -= self._overlap * min(transit_time, duration)
            backend = self._backend
            self._backend = _NO_BACKEND  # avoids a reference cycle after the last round
            backend.start_reduction(self._end_time, duration)


_NO_BACKEND: Final = Backend()
