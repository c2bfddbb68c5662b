"""Timed events between the cores and the NIC of an Ember endpoint."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue, Timer
from merlinpy.engine.handler import Handler
from merlinpy.traffic.ember.mpi_request import NULL_REQUEST, MpiRequest


class EventHandler:
    def handle_event(self, event: i64, request: MpiRequest) -> None:
        raise NotImplementedError


@final
class TimerPool:
    """Schedules events for EventHandlers on timers from a free list."""

    def __init__(self, event_queue: EventQueue, component_id: i64) -> None:
        self.component_id: Final = component_id
        self.event_queue: Final = event_queue
        self.free_list: _PooledTimer | None = None

    def schedule_event(self, time: i64, handler: EventHandler, event: i64, request: MpiRequest) -> None:
        pooled_timer = self.free_list
        if pooled_timer is None:
            pooled_timer = _PooledTimer(self, handler)
        self.free_list = pooled_timer.next
        pooled_timer.handler = handler
        pooled_timer.event = event
        pooled_timer.request = request
        pooled_timer.timer.set(time)


@final
class _PooledTimer(Handler):
    def __init__(self, pool: TimerPool, handler: EventHandler) -> None:
        self.handler = handler
        self.event: i64 = 0
        self.request = NULL_REQUEST
        self.next: _PooledTimer | None = None
        self._pool: Final = pool
        self.timer: Final = Timer(pool.event_queue, self, pool.component_id)

    def invoke_callback(self, value: i64) -> bool:
        handler, request = self.handler, self.request
        self.next = self._pool.free_list
        self._pool.free_list = self
        handler.handle_event(self.event, request)
        return True
