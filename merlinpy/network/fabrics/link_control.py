"""The endpoint side of the fabrics whose NICs are LinkControls: routers and platforms."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from merlinpy.engine.context import RunContext
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.fabric import DelayBounds, Fabric, JobActivity, PacketTotals, PortName, QueuedPacket
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.link_control import LinkControl

type PacketQueue = tuple[Hashable, list[Request]]
"""An identifier that is stable during the run, and the queued packets in FIFO order."""


class LinkControlFabric(Fabric):
    def __init__(self, context: RunContext, nics: list[LinkControl]) -> None:
        self._context = context
        self._local_nics = nics

    def count_packets(self) -> PacketTotals:
        sent_count = sum(nic.sent_packets for nic in self._local_nics)
        delivered_count = sum(nic.delivered_packets for nic in self._local_nics)
        return PacketTotals(sent_count, delivered_count, self._get_drops_by_address().total(), 0, 0)

    def get_port_names(self) -> dict[object, PortName]:
        return {nic.port: PortName(f"endpoint {nic.address}") for nic in self._local_nics}

    def get_trace_logs(self) -> dict[tuple[int, int], dict[int, TraceLog]]:
        return {(nic._context.component_id, nic.address): nic.trace_logs for nic in self._local_nics}

    def get_job_activity(self) -> dict[object, JobActivity]:
        drop_counts = sum(self._context.allgather_values(self._get_drops_by_address()), Counter[int]())
        nics_by_job: defaultdict[object, list[LinkControl]] = defaultdict(list)
        for nic in self._local_nics:
            nics_by_job[nic.job().key].append(nic)
        activity_by_job = {}
        for job_key, nics in nics_by_job.items():
            completed_count = sum(nic.delivered_packets + drop_counts.get(nic.address, 0) for nic in nics)
            activity_by_job[job_key] = JobActivity(
                sum(nic.sent_packets for nic in nics) - completed_count, completed_count
            )
        return activity_by_job

    def locate_packets(self, job_keys: Collection[object]) -> tuple[dict[Hashable, int], DelayBounds]:
        jobs = [job for job in self._context.list_shared(JobAddressMap) if job.key in job_keys]
        addresses = {address for job in jobs for address in job.all_addresses}
        positions: dict[Hashable, int] = {}
        packet_bits = 0
        for queue_id, packets in self._iterate_queues():
            packet_bits = max(packet_bits, *[packet.size_in_bits for packet in packets])
            for position, packet in enumerate(packets):
                if packet.address in addresses:
                    positions[queue_id, id(packet), packet.time] = position
                    break
        return positions, self._get_delay_bounds(packet_bits)

    def _get_drops_by_address(self) -> Counter[int]:
        return Counter()

    def _iterate_queues(self) -> Iterator[PacketQueue]:
        """Yield the non-empty queues of this process."""
        raise NotImplementedError

    def _get_delay_bounds(self, packet_bits: int) -> DelayBounds:
        raise NotImplementedError


def describe_packets(packets: Iterable[Request], has_router_paths: bool) -> list[QueuedPacket]:
    return [
        QueuedPacket(
            packet.src,
            packet.dest,
            packet.size_in_bits // 8,
            packet.vc,
            packet.get_path() if has_router_paths else [],
        )
        for packet in packets
    ]


def iterate_output_queues(ports: Iterable[Port]) -> Iterator[PacketQueue]:
    for port in ports:
        if port.queued_flits:
            packets_by_vc: defaultdict[int, list[Request]] = defaultdict(list)
            for packet in port.list_packets():
                packets_by_vc[packet.vc].append(packet)
            yield from (((port, vc), packets) for vc, packets in packets_by_vc.items())


def get_delay_bounds(ports: Iterable[tuple[Port, int]], now: int, packet_bits: int) -> DelayBounds:
    """Return the bounds over `ports`, each paired with its flit size in bits, for packets of up to `packet_bits`."""
    max_latency, max_bit_time = 0, 0.0
    for port, flit_bits in ports:
        if port.peer is not None:
            max_latency = max(max_latency, port.delay + max(port.busy_until - now, 0))
            credit_time = int(port.delay + port.peer.credit_delay) / max(int(port.peer_capacity), 1)
            max_bit_time = max(max_bit_time, max(float(port.flit_time), credit_time) / flit_bits)
            packet_bits = max(packet_bits, flit_bits)
    return DelayBounds(max_latency, max_bit_time, packet_bits)
