"""Runs the switches one after the other, each through a window as long as the shortest link delay.

No frame reaches another switch within a window, so the order of the switches does not matter, and the ports and frames
of each stay in the CPU cache while it runs. Until `start_windows`, all events are in one shared queue.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.calendar_queue import CalendarQueue, Event, Mailbox, OrderedEventHeap
from merlinpy.engine.delay_queue import DelayBucketQueue
from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.frame import Frame, FrameReceiver

SHARED_QUEUE: Final = -1  # the `queue_index` of the endpoints that do not run with their switch
# The `order` of an arrival is _ARRIVAL_ORDER | link rank << _COUNT_BITS | the low bits of the insertion count.
_ARRIVAL_ORDER: Final = 1 << 62
_LOCAL_FRAME_ORDER: Final = 1 << 61
_COUNT_BITS: Final = 36
_COUNT_MASK: Final = (1 << _COUNT_BITS) - 1
_LAZY_BUCKET: Final = 1 << 16  # the `bucket` of a lazy port that is transmitting
_GROUP_EVENT_COUNT: Final = 128  # consecutive switches run together up to about this many events in a window
_CACHED_EVENT_COUNT: Final = 2048  # the state of a window with more events is seldom in the CPU cache
_MAILBOX_WINDOW_COUNT: Final = 4  # an event that is more windows ahead waits in a heap


class LazyPort(FrameReceiver):
    """An output port that may end its transmissions without events: at its next arrival, or with the window."""

    def send_until(self, time: i64) -> i64:
        """End the transmissions that are due up to `time`, and return the end time of the next, or NEVER."""
        raise NotImplementedError


@final
class NetworkEvents:
    """All events of one process's Ethernet network. An event's `queue_index` is the index of its switch.

    In each window the `shared` queue runs first, interleaved with the components' timers, so the end of the run is
    known before the switches run.
    """

    def __init__(self, event_queue: EventQueue) -> None:
        self.shared: Final = DelayBucketQueue(event_queue, is_process=False)
        self.window: i64 = 0  # the length in ps, or 0 if all events are in `shared`
        self.orders_by_rank = True  # if false, simultaneous arrivals are handled in the order of their departures
        self._calendar: Final[CalendarQueue] = self.shared.calendar
        self._event_queue: Final = event_queue
        self._busy_ports = vec[LazyPort]()  # of the running switches
        self._busy_port_count: i64 = 0
        self._due_events: Final = Mailbox()  # those of the open window
        self._distant_events: Final = OrderedEventHeap()
        self._first_indexes = vec[i64]()  # in `_due_events`, by group of switches; group 0 is SHARED_QUEUE
        self._group_count: i64 = 0
        self._start_time: i64 = -1  # of the open window, or -1
        self._prefetch_checksum: i64 = 0

    def start_windows(self, window: i64, switch_count: i64) -> None:
        self.window = window
        self._calendar.set_max_window(window)
        self._first_indexes = vec[i64]([-1] * (switch_count + 1))

    def post_frame(self, frame: Frame, time: i64, delay: i64, queue_index: i64, rank: i64) -> None:
        """Schedule the arrival of `frame`, `delay` ps after `time`.

        Arrivals follow all other events of their picosecond, by the `rank` of their link. The order of a switch's
        events then depends neither on the windows nor on the partition into processes.
        """
        insertion_count = self.shared.insertion_count + 1
        self.shared.insertion_count = frame.order = insertion_count
        if self.orders_by_rank:
            frame.order = _ARRIVAL_ORDER | rank << _COUNT_BITS | insertion_count & _COUNT_MASK
        frame.due_time = time + delay
        frame.queue_index = queue_index
        if self.window:
            self._calendar.add_event(frame)
        else:
            self.shared.insert_event(frame, delay)

    def post_local_frame(self, frame: Frame, delay: i64) -> None:
        """Schedule `frame` in the running switch. It follows any simultaneous departure, lazy or not."""
        self.shared.add_ordered_event(frame, delay, i64(_LOCAL_FRAME_ORDER) if self.orders_by_rank else i64(0))

    def is_in_window(self, time: i64) -> bool:
        return time < self._calendar.end_time

    def get_mailbox_size(self) -> i64:
        """Return the index that `get_posted_frame` takes for the next frame that is posted beyond the window."""
        return self._calendar.later_events.size

    def get_posted_frame(self, index: i64) -> Frame:
        frame = self._calendar.later_events.events[index]
        assert isinstance(frame, Frame)
        return frame

    def defer_departure(self, port: LazyPort) -> None:
        """Have `port.send_until` called at the end of each window in which the port's `due_time` lies."""
        if port.bucket != _LAZY_BUCKET:
            port.bucket = _LAZY_BUCKET
            self._add_busy_port(port)

    def _add_busy_port(self, port: LazyPort) -> None:
        index = self._busy_port_count
        self._busy_port_count = index + 1
        if index < len(self._busy_ports):
            self._busy_ports[index] = port
        else:
            self._busy_ports = append(self._busy_ports, port)

    def select_queue(self, queue_index: i64) -> None:
        """Between windows, give the events of `shared.add_event` to this switch, until SHARED_QUEUE is selected."""
        if self.window:
            self._calendar.queue_index = queue_index

    def run(self, until: i64) -> i64:
        """As `ClockedProcess.run`. If `until` is a timer's, the switches may lag until the next call."""
        if self.window == 0:
            return self.shared.run(until)
        event_queue = self._event_queue
        while True:
            if self._start_time < 0:
                start_time = min(self._calendar.later_events.first_time, self._distant_events.get_next_time())
                start_time = min(start_time, self.shared.get_next_time())
                if start_time >= min(until, min(event_queue.next_time, event_queue._window_end)):
                    return start_time
                self._start_window(start_time)
            end_time = self._start_time + self.window
            self.shared.run(min(until, end_time))
            end_time = min(end_time, event_queue._window_end)
            if min(until, event_queue.next_time) < end_time:
                return self._start_time
            self._run_switches(end_time)
            self._start_time = -1

    def _start_window(self, start_time: i64) -> None:
        """Group the window's events by switch, and sort those of SHARED_QUEUE into `shared`."""
        calendar, due_events, end_time = self._calendar, self._due_events, start_time + self.window
        self._start_time = start_time
        while self._distant_events.get_next_time() < end_time:
            calendar.later_events.add_event(self._distant_events.pop_event())
        due_events.take_events(calendar.later_events)
        last_index = len(self._first_indexes) - 2
        group_shift: i64 = 0
        while last_index >> group_shift and due_events.size << group_shift + 1 < _GROUP_EVENT_COUNT * last_index:
            group_shift += 1
        self._group_count = (last_index >> group_shift) + 2
        due_events.chain_events(self._first_indexes, group_shift)
        self._sort_group(0, end_time)
        while calendar.has_events():
            self.shared.insert_event(calendar.pop_event(), -1)
        calendar.end_time = 0

    def _sort_group(self, group_index: i64, end_time: i64) -> None:
        """Move the events of a group of switches to the calendar, or to a later window from `end_time` on."""
        calendar, due_events = self._calendar, self._due_events
        index = self._first_indexes[group_index]
        self._first_indexes[group_index] = -1
        calendar.open_window(self._start_time, end_time)
        if due_events.size > _CACHED_EVENT_COUNT:
            self._prefetch_checksum = due_events.prefetch_chain(index)
        events, links = due_events.events, due_events.links
        while index >= 0:
            event = events[index]
            events[index] = due_events.placeholder
            index = links[index]
            if event.due_time >= end_time:
                self._postpone_event(event)
            elif event.bucket == _LAZY_BUCKET and isinstance(event, LazyPort):
                self._add_busy_port(event)
            else:
                calendar.insert_event(event)

    def _postpone_event(self, event: Event) -> None:
        if event.due_time < self._start_time + _MAILBOX_WINDOW_COUNT * self.window:
            self._calendar.later_events.add_event(event)
        else:
            self._distant_events.push_event(event)

    def _run_switches(self, end_time: i64) -> None:
        calendar, event_queue = self._calendar, self._event_queue
        latest_time = event_queue.now
        for group_index in range(i64(1), self._group_count):
            if self._first_indexes[group_index] < 0:
                continue
            self._sort_group(group_index, end_time)
            while calendar.has_events():
                event = calendar.pop_event()
                calendar.queue_index = event.queue_index
                event_queue.now = event.due_time
                if isinstance(event, Frame):  # saves an indirect call
                    event.handle_event()
                else:
                    event.bucket = -1
                    event.handle_event()
            latest_time = max(latest_time, event_queue.now)
            for index in range(self._busy_port_count):
                port = self._busy_ports[index]
                if port.send_until(end_time - 1) == NEVER:
                    port.bucket = -1
                else:
                    calendar.later_events.add_event(port)
            self._busy_port_count = 0
        calendar.end_time = 0
        calendar.queue_index = SHARED_QUEUE
        event_queue.now = latest_time
