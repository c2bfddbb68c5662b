"""The fabric of Ethernet switches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from merlinpy.engine.context import RunContext
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.ethernet.deadlock import find_wait_cycle
from merlinpy.network.ethernet.drop_policies import Ecn
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import PRIORITY_COUNT, Frame, FrameQueue
from merlinpy.network.ethernet.ingress import PfcIngress
from merlinpy.network.ethernet.port_scans import list_backlogged_ports, read_port_counters
from merlinpy.network.ethernet.switch import Host, Switch
from merlinpy.network.ethernet.tracer import FrameTracer
from merlinpy.network.fabric import (
    BACKLOG_PACKETS,
    HALF_FULL,
    NO_LINK,
    Backlogs,
    Cause,
    DelayBounds,
    EndpointLinks,
    Fabric,
    JobActivity,
    Limit,
    LinkCounters,
    LinkInfo,
    LinkRole,
    PacketTotals,
    PortName,
    QueuedPacket,
    SwitchInfo,
)
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.nics.packet_selector import get_packet_selector
from merlinpy.network.router.drops import FAILURE_REASONS
from merlinpy.network.transports.flow import Flow
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.network.transports.tcp import Tcp

_SAMPLED_FRAMES = 32  # frames sampled per queue to divide its backlog among the jobs
_STARVED_RTO_DOUBLINGS = 4  # TCP timeouts without an RTT sample, from which the flow may be starved
_MAX_SCHEDULED_FRAMES = 4096  # keeps the starvation timeout finite if a queue of unlimited capacity grows


class LinkBacklog(NamedTuple):
    link: int
    job_id: int | None
    frame_count: int


class EthernetFabric(Fabric):
    """A link is the index of its Egress: first the switches' ports, then the NICs' uplinks."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._switches = [component for component in context.prototypes if isinstance(component, Switch)]
        self._nics = [component for component in context.prototypes if isinstance(component, EthernetNic)]
        self._network = self._switches[0].network
        self._jobs: dict[Host, JobAddressMap] = {nic.host: nic.job() for nic in self._nics}
        self._ports = [port for switch in self._switches for port in switch.egresses if port is not None]
        self._job_keys = {job.key for job in self._jobs.values()}
        self._switch_port_count = len(self._ports)
        self._ports += [nic.host.uplink for nic in self._nics if nic.host.uplink is not None]
        self._local_ports = self._ports  # those that this process simulates
        for link, port in enumerate(self._ports):
            port.link_index = link
        self._open_ports: list[Egress] = []
        self._received_counts: dict[object, int] = {}  # by job, at the last call of `get_job_activity`
        self._congestion_drop_count = 0  # total congestion drops at the last call of `get_job_activity`
        self._trace_logs = {
            address: {index: TraceLog() for index in packet_indices}
            for address, packet_indices in context.graph.traced_packets.items()
        }
        packet_selector = get_packet_selector(context)
        if self._trace_logs or packet_selector:
            tracer = FrameTracer(
                self._network.events.shared.event_queue, self._trace_logs, packet_selector, _get_source
            )
            self._network.counters.monitor = tracer.monitor
            for port in self._ports:
                port.add_observer(tracer)

    @cached_property
    def roles(self) -> Sequence[LinkRole]:
        switch_ports = self._ports[: self._switch_port_count]
        roles = [LinkRole.DOWNLINK if port.port_view.is_host else LinkRole.INTERNAL for port in switch_ports]
        return roles + [LinkRole.UPLINK] * (len(self._ports) - len(switch_ports))

    def iterate_links(self) -> list[tuple[int, str, str, int]]:
        switch_names = {switch: switch.routing.get_router_name() for switch in self._switches}
        return [
            (port.link_index, switch_names[switch], switch_names[peer], port.forwarded_count)
            for switch in self._switches
            for port, peer in switch.list_switch_links()
            if peer is not switch
        ]

    def count_link_types(self) -> Counter[tuple[bool, float, int]]:
        return Counter(
            (port.port_view.is_host, 8e12 / port.byte_time, port.port_view.delay - switch.params.latency)
            for switch in self._switches
            for port in switch.egresses
            if port is not None
        )

    def list_endpoints(self) -> list[EndpointLinks]:
        return [
            EndpointLinks(
                job.job_id,
                _get_link(host.uplink),
                _get_link(host.get_switch().egresses[host.switch_port]),
            )
            for host, job in self._jobs.items()
        ]

    @cached_property
    def _owner_names(self) -> dict[object, tuple[str, str]]:
        """Map each port view to the name of its switch or endpoint in results, and its name in a sentence."""
        owner_names: dict[object, tuple[str, str]] = {nic.port: (f"endpoint {nic.address}",) * 2 for nic in self._nics}
        for switch in self._switches:
            name = switch.routing.get_router_name()
            owner_names |= dict.fromkeys(switch.ports, (name, f"switch {name!r}"))
        return owner_names

    def describe_link(self, link: int) -> LinkInfo:
        port = self._ports[link]
        (source_name, source_label), (destination_name, destination_label) = (
            self._owner_names[port.port_view],
            self._owner_names[port.port_view.peer],
        )
        return LinkInfo(source_name, destination_name, f"from {source_label} to {destination_label}")

    def get_bandwidth(self, link: int) -> float:
        return 8e12 / self._ports[link].byte_time

    def _list_open_ports(self) -> list[Egress]:
        """Return the ports that traffic can reach, in link order. With explicit paths, most ports are not open."""
        if len(self._open_ports) != len(self._network.ports):
            self._open_ports = [port for port in self._ports if port.is_open]
        return self._open_ports

    def read_counters(self, now: int) -> LinkCounters:
        network = self._network
        drops_by_reason = network.counters.get_drops_by_reason()
        failure_drop_count = sum(drops_by_reason.get(reason, 0) for reason in FAILURE_REASONS)
        busy_times, drop_counts, mark_counts = read_port_counters(self._list_open_ports(), len(self._ports), now)
        return LinkCounters(busy_times, failure_drop_count, drop_counts, mark_counts)

    def get_measured_time(self, now: int) -> int:
        """Exclude the idle time after the last transmission, which a FlowJob's `run_for` can make long."""
        return min(now, max((port.port_view.busy_until for port in self._ports), default=now))

    def get_next_event_time(self) -> int:
        return self._context.scheduler.next_events.get_earliest_time()

    def find_backlogs(self, now: int, get_utilization: Callable[[int], float]) -> Backlogs:
        """Attribute queued frames to causes. Ports paused by PFC are excluded: their congestion is downstream."""
        backlogs: Backlogs = defaultdict(Counter)
        link_backlogs = self._list_port_backlogs(lambda link: get_utilization(link) >= HALF_FULL)
        for link, job_id, frame_count in link_backlogs or self._list_nic_backlogs():
            backlogs[job_id][Cause(Limit.LINK if link < self._switch_port_count else Limit.INJECTION, link)] = (
                frame_count
            )
        return backlogs

    def _list_port_backlogs(self, is_busy: Callable[[int], bool]) -> list[LinkBacklog]:
        backlogs = []
        for link in filter(is_busy, list_backlogged_ports(self._list_open_ports(), BACKLOG_PACKETS)):
            port = self._ports[link]
            if port.pfc_state is None or not port.pfc_state.paused_mask:
                frames = islice(_iterate_frames(port._queue), _SAMPLED_FRAMES if len(self._job_keys) > 1 else 1)
                job_ids: list[int | None] = [self._get_job(frame).job_id for frame in frames] or [None]
                for job_id, frame_count in Counter(job_ids).items():
                    backlogs.append(LinkBacklog(link, job_id, port.queue_length * frame_count // len(job_ids)))
        return backlogs

    def _list_nic_backlogs(self) -> list[LinkBacklog]:
        """Return the frames that wait for a busy uplink, counting only the flow that is transmitting."""
        backlogs = []
        for link in range(self._switch_port_count, len(self._ports)):
            frame = self._ports[link]._current_frame
            if frame is not None and isinstance(flow := frame.listener, Flow) and not frame.is_feedback:
                frame_count = sum(1 for _ in islice(_iterate_frames(flow._backlog), _SAMPLED_FRAMES))
                if frame_count >= BACKLOG_PACKETS:
                    backlogs.append(LinkBacklog(link, self._get_job(frame).job_id, frame_count))
        return backlogs

    def _get_job(self, frame: Frame) -> JobAddressMap:
        return self._jobs[_get_source(frame)]

    def _iterate_flows(self) -> Iterator[Flow]:
        return (flow for flow in self._network.flows if isinstance(flow, Flow))

    def has_throttled_flow(self) -> bool:
        return any(map(_is_throttled, self._iterate_flows()))

    def get_queue_parameter(self, link: int, is_marking: bool) -> str:
        port = self._ports[link]
        if is_marking and (isinstance(port.policy, Ecn) or port.trimming_queue is not None):
            return "kmax"
        if port.trimming_queue is not None:
            return "buffer_size"
        return "shared_buffer" if port.pfc_state is not None and port.pfc_state.has_control_queue else "capacity"

    def list_notes(self) -> list[str]:
        if aborted_count := sum(self._context.allgather_values(self._network.counters.aborted_connection_count)):
            return [f"{aborted_count:,} connection(s) were aborted after consecutive timeouts, and lost their data."]
        return []

    def count_packets(self) -> PacketTotals:
        network = self._network
        return PacketTotals(
            network.counters.sent_count,
            network.counters.delivered_count,
            sum(network.counters.get_drops_by_reason().values()),
            network.counters.sent_count,
            sum(switch.routing.nonminimal_count for switch in self._switches),
            sum(port.marked_count for port in self._local_ports),
            sum(ingress.pause_count for ingress in network.pfc_ingresses.values()),
            sum(port.trimmed_count for port in self._local_ports),
        )

    def count_in_flight(self) -> int:
        counters = self._network.counters
        return counters.sent_count - counters.delivered_count - sum(counters.get_drops_by_reason().values())

    def list_queued_bits(self) -> list[int]:
        return [8 * port.get_queued_bytes() for port in self._ports]

    def list_queued_packets(self, link: int) -> list[QueuedPacket]:
        """A port with a scheduler lists nothing, because the scheduler owns its queues."""
        packets = []
        for frame in _iterate_frames(self._ports[link]._queue):
            flow = frame.listener
            assert isinstance(flow, Flow)
            ends = (flow.sink, flow.source) if frame.is_feedback else (flow.source, flow.sink)
            path = frame.header.get_path() if frame.header else []
            packets.append(QueuedPacket(ends[0].endpoint_id, ends[1].endpoint_id, frame.size, frame.priority, path))
        return packets

    def list_switches(self) -> list[SwitchInfo]:
        return [
            SwitchInfo(switch._context.component_id, switch.routing, sum(port.is_host for port in switch.ports))
            for switch in self._switches
            if not switch._context.is_remote()
        ]

    def get_port_names(self) -> dict[object, PortName]:
        port_names: dict[object, PortName] = {nic.port: PortName(f"endpoint {nic.address}") for nic in self._nics}
        for switch in self._switches:
            name = switch.routing.get_router_name()
            port_names |= dict.fromkeys(switch.ports, PortName(f"switch {name}", name))
        return port_names

    def get_trace_logs(self) -> dict[tuple[int, int], dict[int, TraceLog]]:
        return {(nic._context.component_id, nic.address): self._trace_logs.get(nic.address, {}) for nic in self._nics}

    def find_deadlock(self) -> list[str]:
        network = self._network
        local_waits = [
            ((port.link_index, priority), ((port.link_index, priority), network.port_names[port], blocking_links))
            for port, ingress in network.pfc_ingresses.items()
            for priority in range(PRIORITY_COUNT if ingress.asserted_mask else 0)
            if ingress.asserted_mask >> priority & 1
            and (blocking_links := [output.link_index for output in ingress.list_blocking_ports(priority)])
        ]
        all_waits = self._context.allgather_sorted(local_waits)
        if not all_waits:
            return []
        local_masks = {port.link_index: port.pfc_state.paused_mask for port in self._local_ports if port.pfc_state}
        paused_masks = {
            link: mask for masks in self._context.allgather_values(local_masks) for link, mask in masks.items()
        }
        names = {link: name for (link, _), name, _ in all_waits}
        waits = {
            (link, priority): [(blocking_link, priority) for blocking_link in blocking_links]
            for (link, priority), _, blocking_links in all_waits
            if paused_masks.get(link, 0) >> priority & 1
        }
        cycle = find_wait_cycle(waits)
        return [f"{names[link]} is full, and PFC has paused its priority {priority}" for link, priority in cycle]

    def get_job_activity(self) -> dict[object, JobActivity]:
        outstanding_counts, received_counts, timer_counts = Counter[object](), Counter[object](), Counter[object]()
        for flow in self._iterate_flows():
            received_counts[self._jobs[flow.source].key] += flow.received_packets
        # Without this check, simulating retransmissions alongside other jobs until TCP aborts would take hours.
        active_jobs = {
            job_key
            for job_key, packet_count in received_counts.items()
            if packet_count != self._received_counts.get(job_key, 0)
        }
        self._received_counts = received_counts
        blackholed_flows = self._find_blackholed_flows()
        previous_drop_count = self._congestion_drop_count
        self._congestion_drop_count = self._network.counters.count_congestion_drops()
        is_overloaded = self._congestion_drop_count > previous_drop_count
        completed_counts = received_counts.copy()
        for flow in self._iterate_flows():
            job_key = self._jobs[flow.source].key
            has_concurrent_traffic = len(active_jobs) > (job_key in active_jobs)
            if flow in blackholed_flows and flow.is_reliable and has_concurrent_traffic:
                continue
            if is_overloaded and has_concurrent_traffic and self._is_backed_off(flow):
                # Retransmissions do not count as progress: the RTO grows exponentially while the overload lasts.
                outstanding_counts[job_key] += 1
                completed_counts[job_key] -= flow.received_packets
            else:
                outstanding_counts[job_key] += flow.in_flight_count + flow.has_unsent_data()
                # Transport timers count as progress only while the flow has no frames in flight.
                timer_counts[job_key] += (
                    not (flow.in_flight_count or flow.remote_frame_count) and flow.has_pending_timer()
                )
        return {
            job_key: JobActivity(outstanding_counts[job_key], completed_counts[job_key], timer_counts[job_key])
            for job_key in self._job_keys
        }

    def _is_backed_off(self, flow: Flow) -> bool:
        """Return whether `flow` is a TCP connection whose timeout keeps doubling, and not due to a failed link."""
        return (
            isinstance(flow.transport, Tcp)
            and flow.transport.rto_doubling_count >= _STARVED_RTO_DOUBLINGS
            and flow.has_unsent_data()
            and flow not in self._network.counters.failure_victims
        )

    def _find_blackholed_flows(self) -> Collection[object]:
        """Return the flows whose fixed route crosses a failed link that nothing will restore or avoid."""
        affected_flows = self._network.counters.failure_victims
        if not affected_flows or any(switch.routing.depends_on_order() for switch in self._switches):
            return ()
        from merlinpy.network.control.plane import ControlPlane

        return (
            ()
            if any(plane.can_repair_routes() for plane in self._context.list_components(ControlPlane))
            else affected_flows
        )

    def list_delayed_jobs(self) -> set[int]:
        frames = (islice(_iterate_frames(port._queue), BACKLOG_PACKETS, None) for port in self._network.ports)
        return {self._get_job(frame).job_id for frame in chain.from_iterable(frames)}

    def count_transmissions(self) -> int:
        return sum(port.forwarded_count for port in self._local_ports)

    def locate_packets(self, job_keys: Collection[object]) -> tuple[dict[Hashable, int], DelayBounds]:
        network, now = self._network, self._context.scheduler.committed_time
        queues = [port._queue for port in network.ports]
        ingresses = [ingress for ingress in network.pfc_ingresses.values() if isinstance(ingress, PfcIngress)]
        queues += [queue for ingress in ingresses for queue in ingress._queues]
        queues += [queue for port in network.ports if port.pfc_state for queue in port.pfc_state.paused_queues]
        positions: dict[Hashable, int] = {}
        for queue in queues:
            for position, frame in enumerate(_iterate_frames(queue)):
                if self._get_job(frame).key in job_keys:
                    positions[queue, id(frame), frame.enqueue_time] = position
                    break
        max_latency = max((port.port_view.delay + _get_hidden_delay(port, now) for port in network.ports), default=0)
        max_byte_time = max((port.byte_time for port in network.ports), default=0)
        max_frame_bytes = max((port._last_size for port in network.ports), default=0)
        return positions, DelayBounds(max_latency, max_byte_time / 8, 8 * max_frame_bytes)


def _get_link(port: Egress | None) -> int:
    return NO_LINK if port is None else port.link_index


def _get_source(frame: Frame) -> Host:
    assert isinstance(frame.listener, Flow)
    return frame.listener.source


def _is_throttled(flow: Flow) -> bool:
    """Return whether the transport of `flow` withholds data, and not its NIC or its source."""
    if flow.is_scheduled or flow.is_aborted or flow.source.is_remote:
        return False
    if flow.written_bytes > flow.sent_bytes:
        return True
    if flow.is_reliable:
        # The flow waits for a retransmission timeout.
        return not (flow.in_flight_count or flow.remote_frame_count) and flow.has_unsent_data()
    return not flow.closed and flow.bucket < 0 and flow.has_pending_timer()  # the flow is limited by its pacing rate


def _get_hidden_delay(port: Egress, now: int) -> int:
    """Return the time, in ps, for the current transmission and for a scheduler's queues, which are not listed."""
    scheduled_count = min(port.queue_length, _MAX_SCHEDULED_FRAMES) if port.scheduler is not None else 0
    return max(port.due_time - now, 0) + scheduled_count * port._last_transmission_time


def _iterate_frames(queue: FrameQueue) -> Iterator[Frame]:
    frame = queue.head
    while frame is not None:
        yield frame
        frame = frame.next
