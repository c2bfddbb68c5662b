"""Links that carry any Python object between users' components."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import ARRIVAL, EventQueue, Timer
from merlinpy.engine.handler import Handler


@final
class LinkEnd(Handler):
    """A component's end of a link. Messages arrive in the order sent, after the link's latency."""

    def __init__(self, event_queue: EventQueue, latency: i64, receive: Callable[[Any], object]) -> None:
        self.latency: Final = latency
        self.peer: LinkEnd | None = None
        self._event_queue: Final = event_queue
        self._receive: Final = receive
        self._order: Final = ARRIVAL + (event_queue.allocate_order() & (ARRIVAL - 1))
        self._pending: Final[deque[tuple[int, Any]]] = deque()
        self._timer: Final = Timer(event_queue, self)

    def send(self, message: Any) -> None:
        if self.peer is None:
            raise RuntimeError("a link can be used from setup() on, not while components are being built")
        self.peer._schedule_arrival(self._event_queue.now + self.latency, message)

    def _schedule_arrival(self, time: i64, message: Any) -> None:
        if not self._pending:
            self._timer.set_in_order(time, self._order)
            self._event_queue.next_events.schedule_wakeup(self._event_queue.queue_index, time)
        self._pending.append((time, message))

    def invoke_callback(self, value: i64) -> bool:
        _, message = self._pending.popleft()
        if self._pending:
            self._timer.set_in_order(self._pending[0][0], self._order)
        self._receive(message)
        return True
