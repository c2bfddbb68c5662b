"""Congestion management: connects an IncastModel for each host port to rate limiters in the sending endpoints.

Notifications use no bandwidth and never queue, so they need no events. Each is stored in its endpoint's rate limiter
with its arrival time, and applied when that endpoint next selects a packet.
"""

import heapq
from typing import Any, Final, final

from mypy_extensions import i64

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.router.incast import UNTHROTTLED, IncastModel, Notification, SourceState
from merlinpy.network.router.output_arbiters import OutputArbiter, RankedPolicy
from merlinpy.network.router.routing_base import Routing

_EXTRA_PACKET_TIMES: Final = 2  # a throttled source sends one packet in divisor + 2 packet times, as in SST


@final
class CongestionRegistry:
    """The congestion-management state that the routers of a simulation share."""

    def __init__(self) -> None:
        self.is_enabled = False
        self.source_ports: Final[dict[Request, Port]] = {}  # the host port of each packet, until its last router
        self.monitors: Final[dict[Port, RouterCongestionMonitor]] = {}  # congestion monitor of each port's router


@final
class RouterCongestionMonitor:
    """Records the source of each packet that enters the network here, and reports arrivals to the local detectors."""

    def __init__(self, registry: CongestionRegistry, routing: Routing, ports: list[Port], period: i64) -> None:
        self._registry: Final = registry
        self._routing: Final = routing
        self._ports: Final = ports
        self._period: Final = period
        self._detectors: Final[dict[int, IncastDetector | None]] = {}  # by endpoint address
        for port in ports:
            registry.monitors[port] = self
            if port.is_host:
                self._detectors[self.get_address(port)] = None

    def get_address(self, host_port: Port) -> int:
        return self._registry.monitors[host_port]._routing.get_endpoint_address(host_port.number)

    def add_detector(self, host_port: Port, arbiter: OutputArbiter | None, settings: Any, flit_bits: int) -> None:
        detector = IncastDetector(arbiter, self, host_port, settings, flit_bits)
        self._detectors[self.get_address(host_port)] = detector
        host_port.set_policy(detector)

    def get_lookahead(self) -> i64:
        """Return the maximum window in ps that keeps notifications on time if arrivals are seen one tick late."""
        lookahead: i64 = NEVER
        for port in self._ports:
            if port.peer is not None:
                lookahead = min(lookahead, port.delay - self._period)
        return lookahead

    def record_arrival(self, request: Request, port: int) -> None:
        source_ports = self._registry.source_ports
        if self._ports[port].is_host:
            source_ports[request] = self._ports[port]
        if request.address in self._detectors and request in source_ports:
            source_port, detector = source_ports.pop(request), self._detectors[request.address]
            if detector is not None:
                detector.record_arrival(request, source_port)

    def compute_notification_delay(self, host_port: Port) -> i64:
        """Return the delay in ps from this router to the endpoint on `host_port`, along `control_port`."""
        monitors, address = self._registry.monitors, self.get_address(host_port)
        monitor = self
        delay_ps: i64 = 0
        for _hop in range(len(monitors)):
            if monitor is monitors[host_port]:
                return max(delay_ps + host_port.delay, self._period + 1)
            port_index = monitor._routing.control_port(address)
            peer = monitor._ports[port_index].peer if 0 <= port_index < len(monitor._ports) else None
            if peer is None or peer not in monitors:
                break
            delay_ps += monitor._ports[port_index].delay
            monitor = monitors[peer]
        raise ConfigError(f"the routing's control_port does not lead to endpoint {address}.")


@final
class IncastDetector(RankedPolicy):
    """The output policy of a host port. It feeds arrivals and departures to the model, and sends its notifications."""

    def __init__(
        self, arbiter: OutputArbiter | None, monitor: RouterCongestionMonitor, port: Port, settings: Any, flit_bits: int
    ) -> None:
        super().__init__(arbiter)
        self._monitor: Final = monitor
        self._port: Final = port
        self._address: Final = monitor.get_address(port)
        self._minimum_bits: Final[i64] = settings.cm_pktsize_threshold
        threshold_bits = settings.cm_outstanding_threshold
        self._model: Final = IncastModel(
            settings.cm_incast_threshold,
            units.count_buffer_flits(
                2 * settings.output_buf_size if threshold_bits is None else threshold_bits, flit_bits
            ),
            units.compute_packet_gap(flit_bits, settings.link_bw, 1.0),
            units.compute_packet_gap(settings.mtu, settings.link_bw, 1.0),
        )
        self._sources: Final[dict[Port, SourceState]] = {}  # by the source's host port
        self._return_paths: Final[dict[int, tuple[Port, int]]] = {}  # host port and delay, by the source's address
        self._packet_sources: Final[dict[Request, SourceState]] = {}  # source of each large packet queued in the router

    def record_arrival(self, request: Request, source_port: Port) -> None:
        """Account for `request`, which has entered the router for this port."""
        self._port.run(request.time)
        self._model.backlog_flits += request.flits
        if request.size_in_bits >= self._minimum_bits:
            source = self._packet_sources[request] = self._get_source(source_port)
            source.backlog_flits += request.flits
            self._send_notifications(self._model.renew_lease(source, request.time), request.time)

    def dequeue_packet(self, port: Port, now: i64) -> Request | None:
        request = super().dequeue_packet(port, now)
        if request is not None:
            self._model.backlog_flits -= request.flits
            if request in self._packet_sources:
                self._packet_sources.pop(request).backlog_flits -= request.flits
            self._send_notifications(self._model.expire_leases(now), now)
        return request

    def _get_source(self, source_port: Port) -> SourceState:
        if source_port not in self._sources:
            address = self._monitor.get_address(source_port)
            self._sources[source_port] = SourceState(address)
            self._return_paths[address] = (source_port, self._monitor.compute_notification_delay(source_port))
        return self._sources[source_port]

    def _send_notifications(self, notifications: list[Notification], now: int) -> None:
        for address, divisor, pause in notifications:
            source_port, delay_ps = self._return_paths[address]
            _get_rate_limiter(source_port).add_notification(now + delay_ps, self._address, divisor, pause)


def _get_rate_limiter(host_port: Port) -> RateLimiter:
    """Return the policy of the endpoint on `host_port`, installing it on first use."""
    endpoint_port = host_port.peer
    assert endpoint_port is not None
    policy = endpoint_port.policy
    if not isinstance(policy, RateLimiter):
        policy = RateLimiter()
        endpoint_port.set_policy(policy)
    return policy


@final
class RateLimiter(RankedPolicy):
    """The output policy of an endpoint's port. A throttled packet also blocks those behind it in its channel."""

    def __init__(self) -> None:
        super().__init__(None)
        # A heap of arrival time, destination address, sequence number, divisor and pause.
        self._notifications: Final[list[tuple[int, int, int, int, int]]] = []
        self._notification_count = 0
        self._divisors: Final[dict[int, int]] = {}  # rate divisor, by throttled destination address
        self._next_send_times: Final[dict[int, int]] = {}  # earliest send time in ps, by throttled destination address
        self._retry_times: Final[list[int]] = []  # min-heap of retry times in ps
        self._blocked_until: i64 = 0  # the latest next send time among the packets that this selection rejected

    def add_notification(self, time: int, destination: int, divisor: int, pause: int) -> None:
        self._notification_count += 1
        heapq.heappush(self._notifications, (time, destination, self._notification_count, divisor, pause))

    def _apply_notifications(self, now: i64) -> None:
        while self._notifications and self._notifications[0][0] <= now:
            time, destination, _, divisor, pause = heapq.heappop(self._notifications)
            if divisor == UNTHROTTLED:
                self._divisors.pop(destination, None)
                self._next_send_times.pop(destination, None)
            else:
                self._divisors[destination] = divisor
                self._next_send_times[destination] = max(self._next_send_times.get(destination, 0), time + pause)

    def is_eligible(self, request: Request, now: i64) -> bool:
        next_send_time: i64 = self._next_send_times.get(request.address, 0)
        if next_send_time > now:
            self._blocked_until = max(self._blocked_until, next_send_time)
        return next_send_time <= now

    def dequeue_packet(self, port: Port, now: i64) -> Request | None:
        self._apply_notifications(now)
        self._blocked_until = 0
        while self._retry_times and self._retry_times[0] <= now:
            heapq.heappop(self._retry_times)
        request = super().dequeue_packet(port, now)
        if request is None:
            if self._blocked_until:
                heapq.heappush(self._retry_times, int(self._blocked_until))
        elif request.address in self._divisors:
            packet_times = self._divisors[request.address] + _EXTRA_PACKET_TIMES
            self._next_send_times[request.address] = now + packet_times * request.flits * port.flit_time
        return request

    def get_retry_time(self) -> i64:
        return i64(self._retry_times[0]) if self._retry_times else i64(NEVER)
