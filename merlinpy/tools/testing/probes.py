"""The components with which the checks send and record packets."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from merlinpy.api.script.interfaces import NICplugin
from merlinpy.api.script.jobs import Job
from merlinpy.engine.component import GlobalComponent
from merlinpy.engine.params import Params, anything, declare, param
from merlinpy.engine.request import Request
from merlinpy.network.fabrics import get_fabrics
from merlinpy.network.nics.endpoint_nic import NicPlugin
from merlinpy.traffic.endpoint import Endpoint
from merlinpy.traffic.params import EndpointParams

_DUPLICATE_TIMEOUT = "2us"  # an endpoint that has received all its packets waits this long for duplicates


class Packet(NamedTuple):
    src: int
    dest: int
    bits: int
    vn: int
    time: int = 0

    def __str__(self) -> str:
        return f"from endpoint {self.src} to {self.dest} ({self.bits} bits, VN {self.vn})"


class Arrival(NamedTuple):
    index: Any  # the payload: the packet's index in DeliveryLog.packets
    packet: Packet  # the fields and the time at reception
    path: tuple[int, ...]


@dataclass
class DeliveryLog:
    """The packets to send in one run, and the outcome of each."""

    packets: list[Packet] = field(default_factory=list)
    receive_delay: int = 0  # ps from a packet's arrival to the recv() call
    sent: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)  # indices of the packets that the loss callback reported
    arrivals: list[Arrival] = field(default_factory=list)


@declare
class _ProbeParams(EndpointParams):
    delivery_log: DeliveryLog = param(anything, "The packets to send, and the log of the run.")


class _Probe(Endpoint):
    """Sends this endpoint's packets, in order on each virtual network, and logs the packets that it receives."""

    Params: ClassVar[Any] = _ProbeParams
    VIRTUAL_NETWORKS: ClassVar[int] = 2

    def setup(self) -> None:
        self.delivery_log: DeliveryLog = self.params.delivery_log
        self.backlogs: list[deque[int]] = [deque() for _ in range(self.VIRTUAL_NETWORKS)]
        packets = self.delivery_log.packets
        self.pending = {packet_index for packet_index, packet in enumerate(packets) if packet.dest == self.endpoint_id}
        self.nic.set_notify_on_receive(self.handle_arrival)
        self.nic.set_notify_on_loss(self.handle_loss)
        for packet_index, packet in enumerate(packets):
            if packet.src == self.endpoint_id:
                self.after(packet.time, self.enqueue_packet, packet_index, packet.vn)
        if self.pending:
            self.keep_running()

    def enqueue_packet(self, index: int, vn: int) -> None:
        self.backlogs[vn].append(index)
        if len(self.backlogs[vn]) == 1 and self.send_backlog(vn):
            self.nic.set_notify_on_send(self.send_backlog)

    def send_backlog(self, vn: int) -> bool:
        """Send without calling `space_to_send`, to exercise refusals. Return whether a packet is still queued."""
        backlog = self.backlogs[vn]
        while backlog:
            packet = self.delivery_log.packets[backlog[0]]
            request = Request(packet.dest, packet.src, packet.bits, backlog[0])
            request.created = packet.time
            if not self.nic.send(request, vn):
                break
            self.delivery_log.sent.add(backlog.popleft())
        return any(self.backlogs)

    def handle_arrival(self, vn: int) -> None:
        self.after(self.delivery_log.receive_delay, self.receive_packet, vn)

    def receive_packet(self, vn: int) -> None:
        if (request := self.nic.recv(vn)) is not None:
            packet = Packet(request.src, self.endpoint_id, request.size_in_bits, vn, self.now)
            self.delivery_log.arrivals.append(Arrival(request.payload, packet, tuple(request.get_path())))
            self.complete_packet(request.payload)

    def handle_loss(self, request: Request) -> None:
        if isinstance(request.payload, int):
            self.delivery_log.lost.add(request.payload)
            self.complete_packet(request.payload)

    def complete_packet(self, index: object) -> None:
        if isinstance(index, int) and index in self.pending:
            self.pending.remove(index)
            if not self.pending:
                self.after(_DUPLICATE_TIMEOUT, self.allow_end)


class _ProbeJob(Job, _Probe):
    pass


@dataclass
class NicLog:
    """The packets of a job, as recorded by its NICs."""

    is_refusing: bool = False  # refuse every third send attempt, to emulate backpressure
    sent: list[Packet] = field(default_factory=list)
    received: Counter[int] = field(default_factory=Counter)  # received packet count by endpoint id
    source_mismatches: list[tuple[int, int]] = field(default_factory=list)  # (sending endpoint, the packet's `src`)


@declare
class _TapParams(Params):
    log: NicLog = param(anything, "The log that records the packets.")


class _Tap(NicPlugin):
    Params: ClassVar[Any] = _TapParams
    attempt_count = 0

    def process_outgoing(self, request: Request, vn: int) -> Request | None:
        self.attempt_count += 1
        if self.params.log.is_refusing and self.attempt_count % 3 == 1:
            self.resume(vn, "10ns")
            return None
        return request

    def packet_sent(self, request: Request, vn: int) -> None:
        endpoint_id = self.nic.endpoint_id()
        self.params.log.sent.append(Packet(endpoint_id, request.dest, request.size_in_bits, vn, self.now))
        if request.src != endpoint_id:
            self.params.log.source_mismatches.append((endpoint_id, request.src))

    def process_incoming(self, request: Request, vn: int) -> Request | None:
        self.params.log.received[self.nic.endpoint_id()] += 1
        return request


class _TapPlugin(NICplugin, _Tap):
    pass


class TimeLimitError(Exception):
    """The run had not ended at its time limit. The argument is the number of packets in the network."""


@declare
class _DeadlineParams(Params):
    limit: int = param(int, "The time limit in picoseconds.")


class Deadline(GlobalComponent):
    """Raises TimeLimitError at `limit`. Unlike stop-at, it does not extend a run that has no events."""

    Params: ClassVar[Any] = _DeadlineParams

    def setup(self) -> None:
        self.after(self.params.limit, self.handle_timeout)

    def handle_timeout(self) -> None:
        raise TimeLimitError(sum(fabric.count_in_flight() for fabric in get_fabrics(self._context.run_context)))


def make_probe_job(size: int, delivery_log: DeliveryLog, nic: Any) -> Job:
    return _ProbeJob(0, size, delivery_log=delivery_log, network_interface=nic)


def make_tap(log: NicLog) -> NICplugin:
    return _TapPlugin(log=log)
