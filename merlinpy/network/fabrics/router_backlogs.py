"""Attributes the queued packets of a router network to their causes.

Backpressure fills the queues upstream of a bottleneck, so each queue is followed downstream, through the credits and
the output that it waits for, to the resource that waits for nothing else.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i32, i64

from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.network.fabric import BACKLOG_PACKETS, FULL, NEARLY_FULL, Backlogs, Cause, Limit


@final
class LinkTable:
    """The connected ports of all processes. `routers` and `nics` are replicas if the run is distributed."""

    def __init__(self, routers: list[Any], nics: list[Any]) -> None:
        self.routers: Final = routers
        self.nics: Final = nics
        self.job_by_address: Final[dict[int, int]] = {nic.address: nic.job().job_id for nic in nics}
        self.ports: Final[list[Port]] = []  # by link index: those of the routers, and then those of `nics`
        self.port_routers: Final[list[Any]] = []  # the router of each of the former
        for router in routers:
            for router_port in router.ports:
                port: Port = router_port
                if port.peer is not None:
                    self.ports.append(port)
                    self.port_routers.append(router)
        self.ports.extend([nic.port for nic in nics])
        for link_index, port in enumerate(self.ports):
            port.link_index = i32(link_index)

    def get_link(self, port: Port | None) -> int:
        """Return the index of the link on which the connected `port` sends."""
        assert port is not None and port.link_index >= 0
        return int(port.link_index)

    def get_router(self, port: Port | None) -> Any:
        """Return the router of `port`, or None if it is a NIC's."""
        link_index = self.get_link(port)
        return self.port_routers[link_index] if link_index < len(self.port_routers) else None

    def get_nic(self, port: Port | None) -> Any:
        """Return the NIC of `port`, or None if it is a router's."""
        nic_index = self.get_link(port) - len(self.port_routers)
        return self.nics[nic_index] if nic_index >= 0 else None

    def count_links_between_routers(self) -> int:
        """Return the number of directed links that join two different routers."""
        link_count = 0
        for link_index in range(len(self.port_routers)):
            link_count += self.is_between_routers(link_index)
        return link_count

    def is_between_routers(self, link_index: int) -> bool:
        port = self.ports[link_index]
        return not port.is_host and self.get_router(port.peer) is not self.port_routers[link_index]

    def read_busy_times(self, now: i64) -> list[int]:
        return [port.get_busy_time(now) for port in self.ports]

    def get_credit_window(self, port: Port, packet_flits: i64) -> i64:
        """Return the time, in ps, for which one VC of `port` can send packets of `packet_flits` on its credits."""
        return port.peer_capacity // packet_flits * packet_flits * port.flit_time

    def get_round_trip(self, port: Port) -> i64:
        """Return the time, in ps, from spending a credit to spending it again if the peer forwards immediately."""
        assert port.peer is not None
        router = self.get_router(port.peer)
        crossbar_period: i64 = 0 if router is None else router._period
        return port.delay + crossbar_period + port.peer.credit_delay + port.flit_time


@final
class BacklogSnapshot:
    """The queues at time `now`. `get_utilization(link)` is a link's recent utilization."""

    def __init__(self, table: LinkTable, now: i64, get_utilization: Callable[[int], float]) -> None:
        self._table: Final = table
        self._now: Final = now
        self._get_link_utilization: Final = get_utilization
        self._backlogs: Final[Backlogs] = defaultdict(Counter)
        self._causes: Final[dict[tuple[Port, int], Cause | None]] = {}  # by output port and VC
        self._input_heads: Final[dict[tuple[Port, int], Request]] = {}  # by upstream port and credit pool
        for router in table.routers:
            head_packets: list[Request] = router._process.list_heads()
            ports: list[Port] = list(router.ports) if head_packets else []
            for head_packet in head_packets:
                upstream_port = ports[head_packet.port].peer
                assert upstream_port is not None
                self._input_heads[upstream_port, int(head_packet.pool)] = head_packet

    def find_backlogs(self) -> Backlogs:
        for port in self._table.ports:
            if port.queued_flits == 0:
                continue
            for vc, flit_count, head_packet in port.list_queues():
                if _is_backlog(flit_count, head_packet, port.capacity):
                    self._add_backlog(head_packet, self._find_cause(port, head_packet, vc), flit_count)
        for (upstream_port, _), head_packet in self._input_heads.items():
            # An upper bound on the queue's length: the flits that the link can have delivered since the head.
            flit_count = min((self._now - head_packet.time) // upstream_port.flit_time, upstream_port.peer_capacity)
            if _is_backlog(flit_count, head_packet, upstream_port.peer_capacity) and flit_count >= head_packet.flits:
                blocker = self._find_input_blocker(upstream_port, head_packet)
                cause = (
                    blocker if isinstance(blocker, Cause) else self._find_cause(blocker, head_packet, head_packet.vc)
                )
                self._add_backlog(head_packet, cause, flit_count)
        return self._backlogs

    def _add_backlog(self, head_packet: Request, cause: Cause | None, flit_count: i64) -> None:
        if cause is not None:
            self._backlogs[self._table.job_by_address.get(head_packet.address)][cause] += (
                flit_count // head_packet.flits
            )

    def _get_utilization(self, port: Port) -> float:
        return self._get_link_utilization(self._table.get_link(port))

    def _find_cause(self, port: Port, packet: Request, vc: int) -> Cause | None:
        """Return the cause that delays `packet` in the queue `vc` of `port`, or None for a cyclic dependency."""
        queue_chain = []
        cause = None
        while (port, vc) not in self._causes:
            self._causes[port, vc] = None
            queue_chain.append((port, vc))
            blocker = self._find_output_blocker(port, packet, vc)
            if isinstance(blocker, Cause):
                cause = blocker
                break
            output_port = self._find_input_blocker(port, blocker)
            if isinstance(output_port, Cause):
                cause = output_port
                break
            port, packet, vc = output_port, blocker, blocker.vc
        else:
            cause = self._causes[port, vc]
        self._causes.update(dict.fromkeys(queue_chain, cause))
        return cause

    def _find_output_blocker(self, port: Port, packet: Request, vc: int) -> Cause | Request:
        """Return the cause at `port`, or the downstream head packet that withholds its credits."""
        table, pool_index = self._table, packet.network_vn if port.is_host else vc
        if self._get_utilization(port) >= FULL:
            return self._make_bandwidth_cause(port)
        credit_window, round_trip_time = table.get_credit_window(port, packet.flits), table.get_round_trip(port)
        head_packet = self._input_heads.get((port, pool_index))
        head_delay = i64(0) if head_packet is None else self._now - head_packet.time
        receiver = table.get_nic(port.peer)
        if receiver and not port.has_credits(packet) and receiver.request_to_receive(packet.vn):
            return Cause(Limit.RECEIVER, table.get_link(port), 0)
        if credit_window < round_trip_time and head_delay < round_trip_time:
            return Cause(Limit.CREDITS, table.get_link(port), packet.flits)
        if head_packet is not None and round_trip_time + head_delay > credit_window:
            return head_packet
        return self._make_bandwidth_cause(port)

    def _find_input_blocker(self, upstream_port: Port, head_packet: Request) -> Cause | Port:
        """Return the cause that delays `head_packet` in its input queue, or the full output port that it waits for."""
        router = self._table.get_router(upstream_port.peer)
        output_port: Port = router.ports[int(head_packet.output)]
        if self._get_utilization(output_port) >= NEARLY_FULL:
            return self._make_bandwidth_cause(output_port)
        # An output buffer of one or two packets is often full even if nothing downstream blocks it.
        if not output_port.has_space(head_packet.vc, 2 * head_packet.flits) and (
            output_port.is_blocked
            or output_port.capacity >= BACKLOG_PACKETS * head_packet.flits
            or not output_port.has_credits(head_packet)
        ):
            return output_port
        first_output = next(port for port in router.ports if port.peer)
        return Cause(Limit.CROSSBAR, self._table.get_link(first_output), 0)

    def _make_bandwidth_cause(self, port: Port) -> Cause:
        limit = Limit.INJECTION if self._table.get_router(port) is None else Limit.LINK
        return Cause(limit, self._table.get_link(port), 0)


def _is_backlog(flit_count: i64, head_packet: Request, capacity: i64) -> bool:
    """Return whether a queue of `flit_count` is long, or too full for another packet like `head_packet`."""
    return flit_count >= BACKLOG_PACKETS * head_packet.flits or flit_count + head_packet.flits > capacity
