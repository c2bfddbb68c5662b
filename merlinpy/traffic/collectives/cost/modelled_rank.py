"""The part of a back end that the flow and packet-train models share: message overhead and matching."""

from typing import Final

from mypy_extensions import i64

from merlinpy.traffic.collectives.executor import Backend, ScheduleExecutor
from merlinpy.traffic.collectives.rank_cursor import ScheduledMessage


class ModelledRank(Backend):
    """Matches messages by round, and charges `overhead` per message, serially, at each end."""

    def __init__(self, executor: ScheduleExecutor, overhead: float) -> None:
        self.executor: Final = executor
        self.overhead: Final = overhead
        self.round_key: i64 = -1
        self.finish_time = -1.0  # negative until the last round is complete
        self._send_ready_time = 0.0
        self._receive_free_time = 0.0
        self._early_arrivals: Final[dict[int, list[tuple[float, float]]]] = {}  # by round: send and arrival times

    def queue_message(self, message: ScheduledMessage, ready_time: float) -> None:
        """Append `message` to the send queue. `ready_time` is its earliest departure time."""
        raise NotImplementedError

    def flush_messages(self, now: float) -> None:
        """Start to transmit the messages that the round has queued."""
        raise NotImplementedError

    def start_round(self, now: float) -> None:
        executor = self.executor
        self._send_ready_time = now
        if not executor.start_round(self, now):
            self.finish_time = now
            return
        self.round_key = executor.cursor.get_round_key()
        if self._early_arrivals:
            arrivals = self._early_arrivals.pop(self.round_key, None)
            if arrivals is not None:
                for send_time, arrival_time in arrivals:
                    executor.complete_receive(send_time, arrival_time)
        if executor.cursor.sends.count:
            self.flush_messages(now)

    def post_receive(self, message: ScheduledMessage) -> None:
        """Do nothing, because messages are matched by round key instead of by posted receives."""

    def start_send(self, message: ScheduledMessage) -> None:
        self._send_ready_time += self.overhead
        self.queue_message(message, self._send_ready_time)

    def receive_message(self, round_key: i64, send_time: float, arrival_time: float) -> None:
        if self.overhead:
            arrival_time = self._receive_free_time = max(arrival_time, self._receive_free_time) + self.overhead
        if round_key == self.round_key:
            self.executor.complete_receive(send_time, arrival_time)
        else:
            self._early_arrivals.setdefault(round_key, []).append((send_time, arrival_time))
