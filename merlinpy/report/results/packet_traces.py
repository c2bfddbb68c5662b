"""Converts the events of traced packets to delays that sum to their latency."""

from itertools import pairwise

from merlinpy.engine.context import RunContext
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.records import record
from merlinpy.engine.request import Request
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.fabric import PortName
from merlinpy.network.fabrics import get_fabrics

type _Key = tuple[int, int, int, int]  # source component id, source address, packet index, segment index
type _TraceEvent = tuple[str, int, PortName | None]  # event, time in ps, location

# The `spent_on` label of the interval that ends with each event.
_SPENT_ON = {
    "sent": "waits for space in the NIC",
    "transmitted": "output queue",
    "arrived": "link and port latencies",
    "serialized": "serialization",
    "admitted": "input queue",
    "crossed": "input queue and crossbar",
    "received": "waits to be received",
    "reordered": "waits for earlier packets",
}


@record
class Delay:
    at: str
    spent_on: str
    start_ps: int
    delay_ps: int


@record
class PacketTrace:
    """The trace of the packet with zero-based index `number` from the endpoint with address `source`."""

    source: int
    number: int
    outcome: str  # received, dropped (with the reason), in flight or never sent
    latency_ps: int  # the sum of `delays`
    routers: list[str]
    delays: list[Delay]


class TraceSegments:
    """Indexes the trace segments. A traced packet gets a new TraceLog in each process that it enters."""

    def __init__(self, context: RunContext) -> None:
        self.keys: dict[TraceLog, _Key] = {
            trace_log: (component_id, address, packet_index, 0)
            for fabric in (get_fabrics(context) if context.graph.traced_packets else ())
            for (component_id, address), trace_logs in fabric.get_trace_logs().items()
            for packet_index, trace_log in trace_logs.items()
        }

    @staticmethod
    def get_instance(context: RunContext) -> TraceSegments:
        return context.get_shared(TraceSegments, lambda: TraceSegments(context))

    def end_segment(self, request: Request) -> _Key:
        assert request.trace_log is not None
        component_id, source_address, packet_index, segment_index = self.keys[request.trace_log]
        return component_id, source_address, packet_index, segment_index + 1

    def start_segment(self, request: Request, key: _Key) -> None:
        request.is_traced = True
        request.trace_log = TraceLog()
        self.keys[request.trace_log] = key


def validate_traced_packets(context: RunContext) -> None:
    if requested_addresses := set(context.graph.traced_packets):
        local_addresses = [address for fabric in get_fabrics(context) for _, address in fabric.get_trace_logs()]
        addresses = set[int]().union(*context.allgather_values(local_addresses))
        if missing_addresses := requested_addresses - addresses:
            raise ConfigError(
                f"cannot trace a packet of endpoint {min(missing_addresses)}: there are {len(addresses)}, from 0."
            )


def collect_packet_traces(context: RunContext) -> list[PacketTrace]:
    """Return the traces of all processes. This is a collective operation."""
    if not context.graph.traced_packets:
        return []
    port_names = _get_port_names(context)
    segments = [
        (key, (key[1:3], _locate_events(trace_log, port_names)))
        for trace_log, key in TraceSegments.get_instance(context).keys.items()
    ]
    events_by_packet: dict[tuple[int, int], list[_TraceEvent]] = {}
    for packet_key, events in context.allgather_sorted(segments):
        events_by_packet.setdefault(packet_key, []).extend(events)
    return [_build_trace(*packet_key, events) for packet_key, events in events_by_packet.items()]


def build_packet_traces(context: RunContext, packets: list[tuple[int, int, TraceLog]]) -> list[PacketTrace]:
    """Return the traces of `packets`, each a source address, a packet index and the log of a single-process run."""
    port_names = _get_port_names(context)
    return [_build_trace(source, index, _locate_events(trace_log, port_names)) for source, index, trace_log in packets]


def _get_port_names(context: RunContext) -> dict[object, PortName]:
    return {port: name for fabric in get_fabrics(context) for port, name in fabric.get_port_names().items()}


def _locate_events(trace_log: TraceLog, port_names: dict[object, PortName]) -> list[_TraceEvent]:
    # A platform records its links and hosts by name.
    return [
        (event, time, PortName(location) if isinstance(location, str) else port_names.get(location))
        for event, time, location in trace_log.events
    ]


def _build_trace(source_address: int, packet_index: int, events: list[_TraceEvent]) -> PacketTrace:
    delays, router_names, location = [], [], f"endpoint {source_address}"
    for (_, start_time, _), (event, end_time, port_name) in pairwise(events):
        next_location = port_name.label if port_name else location
        event_location = f"{location} to {next_location}" if event == "arrived" else next_location
        location = next_location
        delays.append(Delay(event_location, _SPENT_ON.get(event, event), start_time, end_time - start_time))
        if port_name and event in ("crossed", "admitted"):
            router_names.append(port_name.router_name)
    outcome = events[-1][0] if events else "never sent"
    if outcome in _SPENT_ON:
        outcome = "received" if outcome in ("received", "reordered") else "in flight"
    return PacketTrace(
        source_address, packet_index, outcome, sum(delay.delay_ps for delay in delays), router_names, delays
    )


def format_trace(trace: PacketTrace) -> list[str]:
    lines = [f"Packet {trace.number} of endpoint {trace.source}: {trace.outcome}"]
    if trace.delays:
        label_width = max(len(delay.at) for delay in trace.delays)
        lines[0] += f", {trace.latency_ps / 1000:,.3f} ns from {trace.delays[0].start_ps / 1000:,.3f} ns"
        lines += [
            f"  {delay.delay_ps / 1000:12,.3f} ns  {delay.at:{label_width}}  {delay.spent_on}" for delay in trace.delays
        ]
    return lines
