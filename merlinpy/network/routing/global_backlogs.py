"""The network-wide state that UGAL-G reads."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue, Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.local_view import LocalView


@final
class GlobalBacklogs(Handler):
    """A snapshot of every link's backlog, taken every `interval` picoseconds.

    Routers advance independently within a window, so their queues are consistent only at the barrier between windows.
    """

    def __init__(self, graph: RouterGraph, global_queue: EventQueue, interval: i64) -> None:
        self._graph: Final = graph
        self._global_queue: Final = global_queue
        self._interval: Final = interval
        self._views = vec[LocalView]()
        self._backlogs: Final = vec[i64]([0] * len(graph.link_targets))  # in ps; set for the first of parallel links
        self._flit_times: Final = vec[i64]([0] * len(graph.link_targets))  # ps per flit

    def add_view(self, view: LocalView) -> None:
        if len(self._views) == 0:
            Timer(self._global_queue, self).set(self._interval)
        self._views = append(self._views, view)

    def invoke_callback(self, value: i64) -> bool:
        graph = self._graph
        for view in self._views:
            for arc in range(graph.first_step[view.router], graph.first_step[view.router + 1]):
                port = graph.steps[arc] & PORT_MASK
                link = graph.first_link[view.router] + port
                self._backlogs[link] = view.get_mean_backlog(port)
                self._flit_times[link] = view.get_transmission_time(port, 1)
        Timer(self._global_queue, self).set(self._global_queue.now + self._interval)
        return True

    def sum_delays(self, view: LocalView, router: i64, steps: vec[i64], start: i64, flits: i64) -> i64:
        """Return the backlogs and transmission times, in ps, of the path at `steps[start]`, which starts at `router`.

        The links of the router of `view` are read directly.
        """
        total_delay: i64 = 0
        while steps[start] != PATH_END:
            port = steps[start] & PORT_MASK
            link = self._graph.first_link[router] + port
            total_delay += view.get_mean_backlog(port) if router == view.router else self._backlogs[link]
            total_delay += flits * self._flit_times[link]
            router = steps[start] >> PORT_BITS
            start += 1
        return total_delay
