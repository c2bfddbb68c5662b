"""Reads the ports and queues of a paused run."""

from collections.abc import Hashable

from merlinpy.engine.context import RunContext
from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.table import Table
from merlinpy.engine.records import record
from merlinpy.network.fabric import QueuedPacket
from merlinpy.network.fabrics import get_fabrics


@record
class PortState:
    """The sending end of the link from `src` to `dst`. A platform's link has its name in `src`, and no `dst`."""

    src: str
    dst: str
    bandwidth: float  # b/s
    utilization: float  # since the start of the run
    queued_bytes: int
    dropped_packets: int  # for congestion, since the start of the run
    marked_packets: int


def list_ports(context: RunContext, now: int) -> Table[PortState]:
    ports = Table[PortState]()
    for fabric in get_fabrics(context):
        counters = fabric.read_counters(now)
        for link, queued_bits in enumerate(fabric.list_queued_bits()):
            src, dst, _ = fabric.describe_link(link)
            packet_counts = counters.drop_counts.get(link, 0), counters.mark_counts.get(link, 0)
            utilization = counters.busy_times[link] / max(now, 1)
            ports.append(PortState(src, dst, fabric.get_bandwidth(link), utilization, queued_bits // 8, *packet_counts))
    return ports


def list_queued_packets(context: RunContext, src: int | str, dst: int | str) -> Table[QueuedPacket]:
    """Return the packets in the output queues of all parallel links from `src` to `dst`."""
    fabrics = get_fabrics(context)
    routings = [switch.routing for fabric in fabrics for switch in fabric.list_switches()]
    router_names: dict[object, str] = {routing.router_id: routing.get_router_name() for routing in routings}
    source_name, destination_name = (
        router_names.get(node, node) if isinstance(node, Hashable) else repr(node) for node in (src, dst)
    )
    links = [
        (fabric, link, fabric.describe_link(link))
        for fabric in fabrics
        for link in range(len(fabric.list_queued_bits()))
    ]
    outputs = [(fabric, link, info.dst) for fabric, link, info in links if info.src == source_name]
    if not outputs:
        raise ConfigError(f"get_queue: there is no node {src!r}. {suggest_name(src, {info.src for *_, info in links})}")
    queues = [fabric.list_queued_packets(link) for fabric, link, name in outputs if name == destination_name]
    if not queues:
        peer_names = ", ".join(list(dict.fromkeys(repr(name) for *_, name in outputs))[:20])
        raise ConfigError(f"get_queue: no link leads from {src!r} to {dst!r}. The first has links to {peer_names}.")
    return Table(packet for packets in queues for packet in packets)
