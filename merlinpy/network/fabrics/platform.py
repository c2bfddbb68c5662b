"""The fabric of SimGrid platforms."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from merlinpy.engine.context import RunContext
from merlinpy.engine.flow.resource import Link
from merlinpy.engine.request import Request
from merlinpy.network.fabric import (
    BACKLOG_PACKETS,
    HALF_FULL,
    Backlogs,
    Cause,
    DelayBounds,
    EndpointLinks,
    Limit,
    LinkCounters,
    LinkInfo,
    LinkRole,
    QueuedPacket,
)
from merlinpy.network.fabrics.link_control import (
    LinkControlFabric,
    PacketQueue,
    describe_packets,
    get_delay_bounds,
    iterate_output_queues,
)
from merlinpy.network.nics.link_control import LinkControl
from merlinpy.network.platform.network import FLIT_BITS, PlatformNetwork
from merlinpy.network.platform.queues import LinkQueue


class PlatformFabric(LinkControlFabric):
    """The links are the NICs' uplinks, their downlinks, and then the platform's links in order of first use."""

    def __init__(self, context: RunContext) -> None:
        super().__init__(context, [nic for nic in context.list_components(LinkControl) if not nic.port.is_endpoint])
        self._networks = context.list_components(PlatformNetwork)
        uplinks = [nic.port for nic in self._local_nics]
        self._ports = uplinks + [port.peer for port in uplinks if port.peer is not None]
        self._roles = [LinkRole.UPLINK] * len(uplinks) + [LinkRole.DOWNLINK] * len(uplinks)
        self._links: list[tuple[Link, list[LinkQueue]]] = []  # a FATPIPE has one queue per endpoint pair
        self._indexed_counts = [0] * len(self._networks)

    @property
    def roles(self) -> Sequence[LinkRole]:
        return self._roles

    def _index_new_links(self) -> None:
        for network_index, network in enumerate(self._networks):
            self._links += list(network.queues.items())[self._indexed_counts[network_index] :]
            self._indexed_counts[network_index] = len(network.queues)
        self._roles += [LinkRole.INTERNAL] * (len(self._ports) + len(self._links) - len(self._roles))

    def iterate_links(self) -> list[tuple[int, str, str, int]]:
        rows = [
            (link_index, link.name, "", sum(queue.sent_packet_count for queue in queues))
            for link_index, (link, queues) in enumerate(self._links, len(self._ports))
        ]
        return sorted(rows, key=lambda row: row[1])

    def count_links(self) -> int:
        return len(self._links)

    def list_endpoints(self) -> list[EndpointLinks]:
        nics = self._local_nics
        return [EndpointLinks(nic.job().job_id, index, len(nics) + index) for index, nic in enumerate(nics)]

    def describe_link(self, link: int) -> LinkInfo:
        if link >= len(self._ports):
            platform_link, _ = self._links[link - len(self._ports)]
            return LinkInfo(platform_link.name, "", repr(platform_link.name))
        nic = self._local_nics[link % len(self._local_nics)]
        source_name, destination_name = f"endpoint {nic.address}", "the platform"
        if self._roles[link] is LinkRole.DOWNLINK:
            source_name, destination_name = destination_name, source_name
        return LinkInfo(source_name, destination_name, f"from {source_name} to {destination_name}")

    def get_bandwidth(self, link: int) -> float:
        if link >= len(self._ports):
            return 8 * self._links[link - len(self._ports)][0].capacity
        return self._local_nics[link % len(self._local_nics)].bandwidth()

    def read_counters(self, now: int) -> LinkCounters:
        self._index_new_links()
        busy_times = [port.get_busy_time(now) for port in self._ports]
        busy_times += [max([queue.get_busy_time(now) for queue in queues]) for _, queues in self._links]
        return LinkCounters(busy_times)

    def get_next_event_time(self) -> int:
        return self._context.scheduler.next_events.get_earliest_time()

    def find_backlogs(self, now: int, get_utilization: Callable[[int], float]) -> Backlogs:
        """Attribute queued packets to causes. Queues on links with a utilization below HALF_FULL are excluded."""
        packet_counts: Counter[Cause] = Counter()
        for link_index, (_, queues) in enumerate(self._links, len(self._ports)):
            packet_count = sum([queue.queued_count for queue in queues if queue.free_time >= now])
            if packet_count >= BACKLOG_PACKETS and get_utilization(link_index) >= HALF_FULL:
                packet_counts[Cause(Limit.LINK, link_index)] = packet_count
        for link_index, nic in enumerate(self._local_nics, len(self._local_nics)):
            downlink = self._ports[link_index]
            if downlink.queued_flits and (packet_count := len(downlink.list_packets())) >= BACKLOG_PACKETS:
                is_unread = any(nic.request_to_receive(vn) for vn in range(nic.num_vns))
                packet_counts[Cause(Limit.RECEIVER if is_unread else Limit.LINK, link_index)] = packet_count
        return {None: packet_counts}

    def _list_packets_by_link(self) -> list[list[Request]]:
        self._index_new_links()
        packets_by_link = [port.list_packets() for port in self._ports] + [[] for _ in self._links]
        links = {queue: link for link, (_, queues) in enumerate(self._links, len(self._ports)) for queue in queues}
        for network in self._networks:
            for channel in network.link_events.channels:
                if channel.packets.head is not None:
                    packets_by_link[links[channel.queue]] += channel.packets.list_packets()
        return packets_by_link

    def list_queued_bits(self) -> list[int]:
        return [sum(packet.size_in_bits for packet in packets) for packets in self._list_packets_by_link()]

    def list_queued_packets(self, link: int) -> list[QueuedPacket]:
        return describe_packets(self._list_packets_by_link()[link], False)

    def count_transmissions(self) -> int:
        return sum(port.sent_packets for port in self._ports)

    def _iterate_queues(self) -> Iterator[PacketQueue]:
        yield from iterate_output_queues(self._ports)
        for network in self._networks:
            for channel in network.link_events.channels:
                if channel.packets.head is not None:
                    yield channel, channel.packets.list_packets()

    def _get_delay_bounds(self, packet_bits: int) -> DelayBounds:
        now = self._context.scheduler.committed_time
        latency, bit_time, packet_bits = get_delay_bounds([(port, FLIT_BITS) for port in self._ports], now, packet_bits)
        for network in self._networks:
            for channel in network.link_events.channels:
                queue = channel.queue
                latency = max(latency, queue.latency + max(queue.free_time - now, 0))
                bit_time = max(bit_time, queue.bit_time)
        return DelayBounds(latency, bit_time, packet_bits)
