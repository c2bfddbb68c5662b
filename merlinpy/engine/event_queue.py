"""The event queue of one component, or of several joined by zero-delay links."""

import heapq
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.handler import Handler
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.port import Port
from merlinpy.engine.port_table import ASLEEP
from merlinpy.engine.request import NEVER, Request

# Events of one picosecond run by ascending order value: clocks, arrivals by port, then timers in the order set.
CLOCK: Final = 0
ARRIVAL: Final = 1 << 32
TIMER: Final = 1 << 33
_WOKEN_BY_CREDIT: Final = (
    TIMER  # order of a port whose wake-up by a credit was replayed later, and so got no order value
)
NO_OWNER: Final = -1


class ClockedProcess:
    """A model that advances on its own clock between the events of its queue, such as a router's crossbar."""

    def run(self, until: i64) -> i64:
        """Process every tick before `until`, and return the time of the next tick with work."""
        raise NotImplementedError

    def flush_deferred_state(self, until: i64) -> None:
        """Apply the state updates before `until` that `run` has deferred."""


@final
class Timer:
    """Calls `handler` once for each call of `set`."""

    def __init__(self, event_queue: EventQueue, handler: Handler, owner_id: i64 = NO_OWNER) -> None:
        self.owner_id: Final = owner_id  # component id; stall detection uses it to distinguish jobs
        self.time: i64 = NEVER
        self.order: i64 = 0
        self.set_time: i64 = 0
        self.handler: Final = handler
        self._event_queue: Final = event_queue

    def set(self, time: i64) -> None:
        """Schedule the timer for `time` (ps), replacing any earlier schedule."""
        self.set_in_order(time, self._event_queue.allocate_order())

    def set_in_order(self, time: i64, order: i64) -> None:
        if self.time != NEVER:
            self.cancel()
        self.time = time
        self.order = order
        self.set_time = self._event_queue.now
        self._event_queue.insert_timer(self)

    def cancel(self) -> None:
        self.time = NEVER
        self._event_queue.remove_timer(self)


@final
class EventQueue:
    def __init__(self, links: LinkLayer, queue_index: i64) -> None:
        self.now: i64 = 0
        self.next_time: i64 = NEVER  # expiration time of the earliest timer, in ps
        self._window_end: i64 = 0
        self.primary_count: i64 = 0  # primary components, which keep the run from ending
        self._only_process: ClockedProcess | None = None  # fast path for a queue with one process
        self._ports = vec[Port]()
        self._current_order: i64 = CLOCK  # order value of the running event
        self._current_set_time: i64 = 0
        self._last_order: i64 = TIMER
        self._processes = vec[ClockedProcess]()
        self._next_order: i64 = 0
        # Most components re-arm a single timer, so the earliest timer is kept outside the heap.
        self._earliest_timer: Timer | None = None
        self._heap_time: i64 = NEVER
        self._heap_order: i64 = 0
        self._heap: Final[list[tuple[int, int, int, Timer]]] = []
        self._push_count = 0
        self.last_release_time: i64 = 0
        self.links: Final = links
        self.next_events: Final = links.next_events
        self.queue_index: Final = queue_index

    def add_port(self) -> Port:
        """Create a port whose arrivals and departures are events of this queue."""
        port = Port(self.links, self.queue_index, len(self._ports))
        self._ports = append(self._ports, port)
        return port

    def add_process(self, process: ClockedProcess) -> None:
        self._only_process = None if len(self._processes) else process
        self._processes = append(self._processes, process)

    def allocate_order(self) -> i64:
        self._last_order += 1
        return self._last_order

    def unregister_primary(self) -> None:
        """Unregister a primary component. If `primary_count` reaches 0, end the window, as the run may be over."""
        self.primary_count -= 1
        self.last_release_time = self.now
        if self.primary_count == 0:
            self._window_end = min(self._window_end, self.now + 1)

    def insert_timer(self, timer: Timer) -> None:
        if _is_before(timer.time, timer.order, self.next_time, self._next_order):
            previous_earliest = self._earliest_timer
            self._earliest_timer = timer
            self.next_time = timer.time
            self._next_order = timer.order
            if previous_earliest is not None:
                self._push_timer(previous_earliest)
        else:
            self._push_timer(timer)

    def remove_timer(self, timer: Timer) -> None:
        if self._earliest_timer is timer:
            self._earliest_timer = None
        self._peek_heap()
        if self._earliest_timer is None:
            self.next_time = self._heap_time
            self._next_order = self._heap_order

    def list_timers(self) -> list[Timer]:
        """Return the pending timers, in no particular order and possibly with repetitions."""
        timers = [timer for _, _, _, timer in self._heap if timer.time != NEVER]
        return timers if self._earliest_timer is None else [self._earliest_timer, *timers]

    def cancel_timers(self) -> None:
        """Cancel every timer."""
        while self.next_time != NEVER:
            (self._heap[0][3] if self._earliest_timer is None else self._earliest_timer).cancel()

    def _push_timer(self, timer: Timer) -> None:
        self._push_count += 1
        heapq.heappush(self._heap, (timer.time, timer.order, self._push_count, timer))
        self._peek_heap()

    def _peek_heap(self) -> None:
        """Cache the time and order of the heap's earliest timer, discarding stale entries."""
        while self._heap:
            time, order, _, timer = self._heap[0]
            if timer.time == time and timer.order == order and timer is not self._earliest_timer:
                self._heap_time = time
                self._heap_order = order
                return
            heapq.heappop(self._heap)
        self._heap_time = NEVER

    def _fire_timer(self) -> None:
        timer = self._earliest_timer
        if timer is None:
            timer = self._heap[0][3]
            timer.cancel()
        else:
            self._earliest_timer = None
            self.next_time = self._heap_time
            self._next_order = self._heap_order
            timer.time = NEVER
        self._current_set_time = timer.set_time
        timer.handler.invoke_callback(0)

    def run(self, until: i64) -> i64:
        """Run every event before `until`, and return the time of the queue's next event."""
        self._window_end = until
        process = self._only_process
        if process is not None and self.next_time >= until and len(self._ports) == 0:
            next_time = process.run(until)
            if self.next_time >= until:
                return min(next_time, self.next_time)
        return self._run_events()

    def load_state(self) -> i64:
        """Load what `run` reads first into the CPU cache. Return a checksum, so that the loads stay."""
        return (self._ports[0].next_arrival + self._heap_time if len(self._ports) else self.now) & 1

    def _run_events(self) -> i64:
        while True:
            event_time = self.next_time
            event_order = self._next_order
            port_index: i64 = -1  # index of the port whose event is next, if any
            is_departure = False
            next_port_time: i64 = NEVER
            for i in range(len(self._ports)):
                port = self._ports[i]
                due_time = i64(NEVER) if port.has_source else port.due_time
                next_port_time = min(next_port_time, due_time)
                if _is_before(port.next_arrival, ARRIVAL + i, event_time, event_order):
                    event_time, event_order, port_index, is_departure = port.next_arrival, ARRIVAL + i, i, False
                if port.on_departure is not None and due_time <= event_time:
                    port_order = self._get_port_order(port)
                    if _is_before(due_time, port_order, event_time, event_order):
                        event_time, event_order, port_index, is_departure = due_time, port_order, i, True
            next_process_time: i64 = NEVER
            if len(self._processes):
                timer_time = self.next_time
                next_process_time = self._run_processes(min(event_time, self._window_end))
                if self.next_time != timer_time:
                    continue
            if event_time >= self._window_end:
                if next_port_time < self._window_end:
                    next_port_time = self._advance_ports(self._window_end, CLOCK)
                return min(min(event_time, next_port_time), next_process_time)
            if next_port_time <= event_time:
                self._advance_ports(event_time, event_order)
            self.now = self._current_set_time = event_time
            self._current_order = event_order
            if port_index < 0:
                self._fire_timer()
            elif is_departure:
                self._run_departure(self._ports[port_index])
            else:
                handler = self._ports[port_index].on_arrival
                assert handler is not None
                handler.invoke_callback(0)

    def _run_processes(self, time: i64) -> i64:
        next_time: i64 = NEVER
        for process in self._processes:
            next_time = min(next_time, process.run(time))
        return next_time

    def _run_departure(self, port: Port) -> None:
        has_sent = self.links.step_port(port.row)
        port.order = self.allocate_order()
        handler = port.on_departure
        if has_sent and handler is not None:
            handler.invoke_callback(port.last_vc)

    def _advance_ports(self, time: i64, order: i64) -> i64:
        """Step the non-empty ports up to the event at (`time`, `order`), and return their next due time."""
        next_time: i64 = NEVER
        for port in self._ports:
            if port.has_source:
                continue
            while port.due_time < time or (port.due_time == time and self._get_port_order(port) < order):
                self.links.step_port(port.row)
                port.order = self.allocate_order()
            next_time = min(next_time, port.due_time)
        return next_time

    def send_packet(self, port: Port, request: Request) -> None:
        """Enqueue `request` on `port`, a port of this queue. Call it from an event handler."""
        now, row = self.now, port.row
        slot = self.links.packets.add_request(request)
        if port.queued_flits == 0:
            timer = self.links.replay_credits(row, now + 1 if self._current_order >= ARRIVAL else now)
            has_expired_now = timer == now and self._is_port_timer_earlier(port, timer)
            self.links.store_timer(row, timer, now + i64(has_expired_now))
        self.links.queues.add_packet(row, slot)
        # A port that is blocked on credits stays asleep, unless `request` is the head of its virtual channel.
        if not port.is_blocked or self.links.queues.get_flits(row, request.vc) == request.flits:
            timer = self.links.ports.get_timer(row)
            if timer == ASLEEP:
                port.order = self.allocate_order()
            elif timer != port.busy_until and port.due_time == NEVER:
                port.order = _WOKEN_BY_CREDIT
            self.links.wake_port(row, now)

    def _is_port_timer_earlier(self, port: Port, timer: i64) -> bool:
        """Whether the `timer` of the empty `port`, which expires now, was set before that of the running event."""
        if timer == port.busy_until:
            return port.order < self._current_order
        return self._current_order >= TIMER and timer - port.flit_time <= self._current_set_time

    def _get_port_order(self, port: Port) -> i64:
        """Return the order value of the next step of `port` among the events of its picosecond."""
        if port.is_blocked:
            return ARRIVAL + port.number
        if port.order == _WOKEN_BY_CREDIT and port.due_time == self.next_time:
            timer = self._heap[0][3] if self._earliest_timer is None else self._earliest_timer
            if timer.set_time < port.due_time - port.flit_time:
                return max(timer.order + 1, i64(_WOKEN_BY_CREDIT))
        return port.order

    def flush_deferred_state(self, until: i64) -> None:
        """Apply the deferred state of all processes and ports. Every event before `until` (ps) must have run."""
        self._run_processes(until)
        for process in self._processes:
            process.flush_deferred_state(until)
        for port in self._ports:
            port.flush_deferred_state(until)


def _is_before(time: i64, order: i64, other_time: i64, other_order: i64) -> bool:
    return time < other_time or (time == other_time and order < other_order)
