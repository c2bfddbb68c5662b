"""Traffic sources that their router advances, so that sending a packet takes no event."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.event_queue import ClockedProcess
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.port import Port
from merlinpy.engine.port_table import HAS_SOURCE, IS_BLOCKED
from merlinpy.engine.request import NEVER


class PacketSource(ClockedProcess):
    """The sending side of an endpoint that depends only on the time and on credits. It alone steps its port.

    It is also a process of the endpoint's event queue, so it is up to date at each of that queue's events.
    """

    def __init__(self, port: Port) -> None:
        self.send_time: i64 = NEVER  # time at which the next packet is sent, unless the source waits for buffer space
        self.row: Final = port.row
        self.links: Final = port.links
        port.links.ports.set_flag(port.row, HAS_SOURCE, True)

    def send_packets(self, until: i64) -> None:
        """Perform every send and every step of the port before `until`."""
        raise NotImplementedError

    @final
    def get_next_arrival_time(self) -> i64:
        """Return a lower bound on the time at which the router receives a packet that is not yet transmitted."""
        return min(self.send_time, self.links.ports.get_due_time(self.row)) + self.links.ports.get_delay(self.row)

    def run(self, until: i64) -> i64:
        self.send_packets(until)
        return NEVER  # the router schedules the source

    def load_state(self) -> i64:
        """Load what `send_packets` reads into the CPU cache. Return a checksum, so that the loads stay."""
        return 0


class SourceScheduler:
    def schedule_sources(self, index: i64, time: i64) -> None:
        """Make the router with this `index` run its sources by `time`."""
        raise NotImplementedError


@final
class SourceGroup:
    """The sources of one router. Each lags behind the router by the delay of its link."""

    def __init__(self, links: LinkLayer, scheduler: SourceScheduler, router_index: i64) -> None:
        self._sources: Final = vec[PacketSource]()
        self._links: Final = links
        self.is_credit_starved = False  # a source waits for a credit that the router may have yet to return
        self._scheduler: Final = scheduler
        self._router_index: Final = router_index

    def add_source(self, source: PacketSource) -> None:
        self._sources = append(self._sources, source)  # type: ignore[misc]

    def schedule_source(self, source: PacketSource) -> None:
        """Wake the router for `source`, whose `send_time` an event of the endpoint has set."""
        self._scheduler.schedule_sources(self._router_index, source.get_next_arrival_time())

    def run_sources(self, until: i64) -> i64:
        """Transmit the packets that reach the router before `until`, and return a lower bound on the next arrival."""
        next_arrival_time: i64 = NEVER
        is_credit_starved = False
        for source in self._sources:
            arrival_time = source.get_next_arrival_time()
            if arrival_time < until:
                source.send_packets(until - self._links.ports.get_delay(source.row))
                arrival_time = source.get_next_arrival_time()
            next_arrival_time = min(next_arrival_time, arrival_time)
            is_credit_starved |= self._links.ports.has_flag(source.row, IS_BLOCKED)
        self.is_credit_starved = is_credit_starved
        return next_arrival_time

    def prefetch_ports(self) -> None:
        for index in range(len(self._sources)):
            self._links.ports.prefetch_row(self._sources[index].row)

    def load_sources(self) -> i64:
        """See `PacketSource.load_state`."""
        checksum: i64 = 0
        for source in self._sources:
            checksum += source.load_state()
            self._links.credits.prefetch_rings(source.row)
        return checksum & 1
