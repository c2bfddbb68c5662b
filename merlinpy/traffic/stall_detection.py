"""Detects stalled and starved jobs while other traffic or clocks keep the event queues non-empty.

A job can progress only through a pending timer or an outstanding packet. A job with neither is stalled. A job whose
outstanding packets are never served is starved, which only a timeout can detect. The timeout scales with the
network's slowest link and longest latency, and restarts whenever a packet of the job is delivered or advances in
its queue.
"""

from collections import Counter
from collections.abc import Hashable
from enum import Enum, auto

from merlinpy.engine.component import BaseComponent, GlobalComponent
from merlinpy.engine.context import RunContext
from merlinpy.engine.event_queue import NO_OWNER, EventQueue
from merlinpy.engine.link import LinkEnd
from merlinpy.engine.stall import Stall, StallKind
from merlinpy.engine.units import format_time
from merlinpy.network.fabric import DelayBounds, JobActivity
from merlinpy.network.fabrics import get_fabrics
from merlinpy.traffic.endpoint import DrainingEndpoints, Endpoint

_FIRST_CHECK_TIME = 10**6  # ps; the time doubles from one check to the next, unless starvation is suspected
_DRAIN_CHECKS_PER_DOUBLING = 16  # additional checks while there are DrainingEndpoints
_STARVATION_CHECK_COUNT = 64  # consecutive checks without progress; paths up to this hop count cause no false positive
_PACKETS_PER_CHECK = 256  # interval between starvation checks, in packet times on the slowest link


class _Group(Enum):
    """The groups of components, besides jobs, whose activity is evaluated together."""

    LINKED = auto()  # users' components, and the jobs that have links to them


class JobStallDetector:
    """Implements `StallDetector`. Reports a stall only when every primary component is blocked."""

    def __init__(self, context: RunContext) -> None:
        self.next_check_time = _FIRST_CHECK_TIME
        self._context = context
        self._fabrics = get_fabrics(context)
        self._is_sending = context.get_shared(DrainingEndpoints, DrainingEndpoints).is_sending
        self._groups: dict[int, object] = {}  # by component id: a job's key, or _Group.LINKED
        self._queues_by_group: dict[object, set[EventQueue]] = {}
        self._primary_components: list[BaseComponent] | None = None
        self._linked_jobs: set[object] = set()
        self._previous_activity: dict[object, JobActivity] = {}
        self._positions: dict[Hashable, int] = {}
        self._transmission_count = 0
        self._idle_check_count = 0
        self._progress_time = 0

    def find_deadlock(self) -> Stall | None:
        cycle_lines = [line for fabric in self._fabrics for line in fabric.find_deadlock()]
        return (
            Stall(StallKind.DEADLOCK, "cyclic buffer dependency between these queues", cycle_lines)
            if cycle_lines
            else None
        )

    def is_drained(self) -> bool:
        if not any(self._context.allgather_values(bool(self._is_sending))):
            return False
        primary_count = sum(component._context.is_primary() for component in self._context.components)
        return all(self._context.allgather_values(len(self._list_drained_endpoints()) == primary_count))

    def _list_drained_endpoints(self) -> list[Endpoint]:
        """Return the local DrainingEndpoints whose jobs have no senders and no outstanding packets in any process."""
        allgather_values = self._context.allgather_values
        sending_jobs = {endpoint.nic.job().key for endpoint, is_sending in self._is_sending.items() if is_sending}
        outstanding_counts: Counter[object] = Counter()
        for fabric in self._fabrics:
            for process_activity in allgather_values(fabric.get_job_activity()):
                outstanding_counts.update({key: job.outstanding_count for key, job in process_activity.items()})
        active_jobs = set(+outstanding_counts).union(*allgather_values(sending_jobs))
        return [endpoint for endpoint in self._is_sending if endpoint.nic.job().key not in active_jobs]

    def find_stall(self, now: int) -> Stall | None:
        self.next_check_time = 2 * max(now, self.next_check_time)
        if any(self._context.allgather_values(bool(self._is_sending))):
            self.next_check_time = now + now // _DRAIN_CHECKS_PER_DOUBLING + 1
            for endpoint in self._list_drained_endpoints():
                del self._is_sending[endpoint]
                endpoint.after(max(now - endpoint.now, 0), endpoint.allow_end)
                self._context.scheduler.next_events.schedule_wakeup(endpoint._event_queue.queue_index, now)
        if deadlock := self.find_deadlock():
            return deadlock
        # At the flow level there is no other traffic, so a stall empties the event queue.
        if now < self._context.expected_end or self._context.graph.is_flow_level:
            return None
        previous_activity, self._previous_activity = self._previous_activity, {}
        # Components can register as primary only before the run.
        candidates = self._context.components if self._primary_components is None else self._primary_components
        primary_components = [component for component in candidates if component._context.is_primary()]
        self._primary_components = primary_components
        activity = self._get_blocked_groups(primary_components)
        if not activity:
            return None
        if not any(group.outstanding_count for group in activity.values()):
            return Stall(
                StallKind.STALL, "only other traffic or clocks are left, and", self._describe_waits(primary_components)
            )
        self._previous_activity = activity
        if activity != previous_activity:
            self._idle_check_count = 0
            self._positions = {}
            self._progress_time = now
        elif not self._context.graph.stop_at and self._is_starved(now, activity):
            outstanding_count = sum(group.outstanding_count for group in activity.values())
            reason = (
                f"since {format_time(self._progress_time)}, none of {outstanding_count:,} outstanding packet(s) has "
                "been delivered or has advanced in a queue, while the network has forwarded packets, and"
            )
            return Stall(StallKind.STARVATION, reason, self._describe_waits(primary_components))
        return None

    def _get_blocked_groups(self, primary_components: list[BaseComponent]) -> dict[object, JobActivity]:
        """Return the activity by group of all processes' `primary_components`, or {} if a group has a timer."""
        context = self._context
        if not self._groups:
            self._assign_groups()
        local_groups = {self._groups[component._context.component_id] for component in primary_components}
        groups = set[object]().union(*context.allgather_values(local_groups))
        # A primary component with an empty `waiting_for()` may be waiting for the stop time or, unless it is an
        # Endpoint, for another component to call its allow_end().
        is_undecidable = any(
            (context.graph.stop_at or not isinstance(component, Endpoint)) and not component.waiting_for()
            for component in primary_components
        )
        if any(context.allgather_values(is_undecidable or self._has_timer(groups))):
            return {}
        activities: dict[object, list[JobActivity]] = {group: [JobActivity(0, 0)] for group in groups}
        for fabric in self._fabrics:
            for process_activity in context.allgather_values(fabric.get_job_activity()):
                for job_key, job_activity in process_activity.items():
                    activities.get(self._get_job_group(job_key), []).append(job_activity)
        total_activities = {
            group: JobActivity(*map(sum, zip(*group_values, strict=True))) for group, group_values in activities.items()
        }
        return (
            {} if any(total_activity.timer_count for total_activity in total_activities.values()) else total_activities
        )

    def _assign_groups(self) -> None:
        context = self._context
        endpoints = context.list_components(Endpoint)
        job_keys = {endpoint._context.component_id: endpoint.nic.job().key for endpoint in endpoints}
        linked_nodes = {
            link_end.node for link_end, binding in context.port_bindings.items() if isinstance(binding, LinkEnd)
        }
        local_jobs = {
            job_keys.get(component._context.component_id)
            for component in context.components
            if component._context.node in linked_nodes
        }
        self._linked_jobs = set[object]().union(*context.allgather_values(local_jobs))
        for component in context.components:
            component_id = component._context.component_id
            is_endpoint = component_id in job_keys
            self._groups[component_id] = self._get_job_group(job_keys[component_id]) if is_endpoint else _Group.LINKED
            if not isinstance(component, GlobalComponent):
                self._queues_by_group.setdefault(self._groups[component_id], set()).add(component._event_queue)

    def _get_job_group(self, job_key: object) -> object:
        return _Group.LINKED if job_key in self._linked_jobs else job_key

    def _has_timer(self, groups: set[object]) -> bool:
        """Return whether a member of `groups` has a pending timer, or shares a queue with an unowned timer."""
        queues = {queue for group in groups for queue in self._queues_by_group.get(group, ())}
        return any(
            timer.owner_id == NO_OWNER or self._groups[timer.owner_id] in groups
            for event_queue in queues
            for timer in event_queue.list_timers()
        )

    def _is_starved(self, now: int, activity: dict[object, JobActivity]) -> bool:
        """Sample the queue positions, set `next_check_time`, and return whether the starvation timeout has expired."""
        job_keys = {*activity, *(self._linked_jobs if _Group.LINKED in activity else ())}
        previous_positions, self._positions = self._positions, {}
        local_bounds = []
        for fabric in self._fabrics:
            positions, bounds = fabric.locate_packets(job_keys)
            self._positions |= positions
            local_bounds.append(bounds)
        has_advanced = any(position < previous_positions.get(key, 0) for key, position in self._positions.items())
        transmission_count = sum(fabric.count_transmissions() for fabric in self._fabrics)
        samples = self._context.allgather_values((has_advanced, transmission_count, local_bounds))
        previous_count, self._transmission_count = (
            self._transmission_count,
            sum(local_count for _, local_count, _ in samples),
        )
        if any(has_advanced for has_advanced, _, _ in samples) or self._transmission_count == previous_count:
            # The packets wait in a queue that drains, or the whole network waits for a timer.
            self._idle_check_count = 0
            self._progress_time = now
            return False
        bounds = DelayBounds(
            *map(max, zip(*(bounds for *_, group_values in samples for bounds in group_values), strict=True))
        )
        packet_time = round(bounds.packet_bits * bounds.bit_time) + 1
        self.next_check_time = now + max(2 * (bounds.latency + packet_time), _PACKETS_PER_CHECK * packet_time)
        self._idle_check_count += 1
        return self._idle_check_count > _STARVATION_CHECK_COUNT

    def _describe_waits(self, primary_components: list[BaseComponent]) -> list[str]:
        wait_texts = [
            (component, component.waiting_for() or "has not called allow_end()") for component in primary_components
        ]
        return self._context.allgather_sorted(
            [(component._context.component_id, f"{component.name} {wait_text}") for component, wait_text in wait_texts]
        )
