"""The flow back end: one flow of weight 1 per message. Times are in seconds.

As at the packet level, a port sends its messages serially and does not wait for their arrival. The route's latency
therefore follows the flow.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.flow.engine import FlowEngine
from merlinpy.engine.flow.resource import Route
from merlinpy.traffic.collectives.cost.modelled_rank import ModelledRank
from merlinpy.traffic.collectives.executor import ScheduleExecutor
from merlinpy.traffic.collectives.rank_cursor import ScheduledMessage


def simulate_flows(
    executors: list[ScheduleExecutor],
    get_route: Callable[[int, int], Route],
    overhead: float,
    limit: float,
    has_ports: bool,
) -> list[float]:
    """Return each rank's finish time, or infinity if that is after `limit`.

    With `has_ports`, a route's first link is the sender's port. Otherwise a rank has one port.
    """
    engine = FlowEngine()
    ranks: list[_FlowRank] = []
    for rank_index, executor in enumerate(executors):
        ranks.append(_FlowRank(executor, overhead, rank_index, ranks, engine, get_route, has_ports))
    for rank in ranks:
        rank.start_round(0.0)
    while engine.step(limit):
        pass
    return [math.inf if rank.finish_time < 0.0 else rank.finish_time for rank in ranks]


@final
class _FlowMessage:
    def __init__(self, target: _FlowRank, size: float, round_key: i64, ready_time: float, route: Route) -> None:
        self.target: Final = target
        self.size: Final = size
        self.round_key: Final = round_key
        self.ready_time: Final = ready_time
        self.route: Final = route

    def deliver_now(self) -> None:
        self.target.receive_message(self.round_key, self.ready_time, self.target.engine.now)


@final
class _FlowPort:
    """Sends its messages serially."""

    def __init__(self, rank: _FlowRank) -> None:
        self._rank: Final = rank
        self._messages: Final[deque[_FlowMessage]] = deque()

    def add_message(self, message: _FlowMessage) -> None:
        self._messages.append(message)
        if len(self._messages) == 1:
            self._start_flow(message)

    def _start_flow(self, message: _FlowMessage) -> None:
        engine, route = self._rank.engine, message.route
        delay = max(message.ready_time - engine.now, 0.0)
        engine.start_flow(message.size, route.hops, self._finish_flow, delay, 1.0, math.inf, route.fractions)

    def _finish_flow(self) -> None:
        rank, message = self._rank, self._messages.popleft()
        now, latency = rank.engine.now, message.route.latency
        if rank.overhead:  # the receiver charges overheads in order of arrival
            rank.engine.after(latency, message.deliver_now)
        else:
            message.target.receive_message(message.round_key, message.ready_time, now + latency)
        if self._messages:
            self._start_flow(self._messages[0])
        rank.executor.complete_sends(1, now)


@final
class _FlowRank(ModelledRank):
    def __init__(
        self,
        executor: ScheduleExecutor,
        overhead: float,
        index: int,
        ranks: list[_FlowRank],
        engine: FlowEngine,
        get_route: Callable[[int, int], Route],
        has_ports: bool,
    ) -> None:
        super().__init__(executor, overhead)
        self.engine: Final = engine
        self._index: Final = index
        self._ranks: Final = ranks
        self._get_route: Final = get_route
        self._has_ports: Final = has_ports
        self._ports: Final[dict[object, _FlowPort]] = {}

    def queue_message(self, message: ScheduledMessage, ready_time: float) -> None:
        route, round_key = self._get_route(self._index, message.peer), self.executor.cursor.get_round_key()
        port_key = route.hops[0] if self._has_ports else None
        port = self._ports.get(port_key)
        if port is None:
            port = self._ports[port_key] = _FlowPort(self)
        port.add_message(_FlowMessage(self._ranks[message.peer], float(message.size), round_key, ready_time, route))

    def flush_messages(self, now: float) -> None:
        """Do nothing, because an idle port starts a message when it is queued."""

    def start_reduction(self, start_time: float, duration: float) -> None:
        self.engine.after(max(start_time - self.engine.now, 0.0) + duration, self._resume_rounds)

    def _resume_rounds(self) -> None:
        self.start_round(self.engine.now)
