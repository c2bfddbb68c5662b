"""The fabric of a distributed Ethernet network. The root process copies the other processes' counters on demand."""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple

from merlinpy.engine.context import RunContext
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.fabric import JobActivity, LinkCounters
from merlinpy.network.fabrics.ethernet import EthernetFabric, LinkBacklog
from merlinpy.network.router.drops import FAILURE_REASONS, DropCounters
from merlinpy.parallel.ethernet.frames import apply_port_state, read_port_state


class _Snapshot(NamedTuple):
    """The state of one process."""

    port_state: bytes
    drop_counts: Counter[str]  # since the previous snapshot
    in_flight_count: int  # frames sent here, less those delivered or dropped here
    next_event_time: int


class DistributedFabric(EthernetFabric):
    def __init__(self, context: RunContext, ranks_by_component: list[int], own_rank: int) -> None:
        super().__init__(context)
        self.is_stale = True
        self._ports_by_rank: dict[int, list[Egress]] = {rank: [] for rank in sorted(set(ranks_by_component) - {-1})}
        for switch in self._switches:
            self._ports_by_rank[ranks_by_component[switch._context.component_id]] += filter(None, switch.egresses)
        for nic in self._nics:
            self._ports_by_rank[ranks_by_component[nic._context.component_id]] += filter(None, [nic.host.uplink])
        self._local_ports = self._ports_by_rank[own_rank]
        self._switches_by_name = {switch.name: switch for switch in self._switches}
        self._drop_counters = context.get_shared(DropCounters, DropCounters)
        self._service_key = context.register_service(self)
        self._snapshots: list[_Snapshot] = []
        self._replies: dict[object, list[Any]] = {}  # of `_query_processes`, since the last refresh
        self._has_link_changes = False

    def refresh_replicas(self) -> None:
        if not self.is_stale:
            return
        self.is_stale = False
        self._replies = {}
        self._snapshots = self._context.call_all_processes(self._service_key, DistributedFabric._take_snapshot)
        for rank, snapshot in enumerate(self._snapshots):
            self._drop_counters.by_reason.update(snapshot.drop_counts)
            if rank:
                apply_port_state(snapshot.port_state, self._ports_by_rank[rank])

    def _take_snapshot(self) -> _Snapshot:
        drop_counts = self._drop_counters.by_reason.copy()
        self._drop_counters.by_reason.clear()  # the root process keeps the total
        counters = self._network.counters
        in_flight_count = counters.sent_count - counters.delivered_count - sum(counters.get_drops_by_reason().values())
        return _Snapshot(
            read_port_state(self._local_ports), drop_counts, in_flight_count, super().get_next_event_time()
        )

    def _query_processes[Reply](self, method: Callable[[DistributedFabric], Reply]) -> list[Reply]:
        self.refresh_replicas()
        if method not in self._replies:
            self._replies[method] = self._context.call_all_processes(self._service_key, method)
        return self._replies[method]

    def prefetch_results(self) -> None:
        """Make the queries that the sampler repeats after the run, when no process answers any more."""
        self.has_throttled_flow()
        self._query_processes(DistributedFabric._list_local_backlogs)

    def _list_open_ports(self) -> list[Egress]:
        """Another process may have opened any port."""
        return self._ports

    def read_counters(self, now: int) -> LinkCounters:
        self.refresh_replicas()
        failure_drop_count = sum(self._drop_counters.by_reason[reason] for reason in FAILURE_REASONS)
        return super().read_counters(now)._replace(failure_drop_count=failure_drop_count)

    def count_in_flight(self) -> int:
        self.refresh_replicas()
        return sum(snapshot.in_flight_count for snapshot in self._snapshots)

    def get_next_event_time(self) -> int:
        self.refresh_replicas()
        return min(snapshot.next_event_time for snapshot in self._snapshots)

    def _list_local_backlogs(self) -> tuple[list[LinkBacklog], list[LinkBacklog]]:
        return super()._list_port_backlogs(lambda link: True), super()._list_nic_backlogs()

    def _list_port_backlogs(self, is_busy: Callable[[int], bool]) -> list[LinkBacklog]:
        replies = self._query_processes(DistributedFabric._list_local_backlogs)
        backlogs = (backlog for port_backlogs, _ in replies for backlog in port_backlogs if is_busy(backlog.link))
        return sorted(backlogs, key=lambda backlog: backlog.link)

    def _list_nic_backlogs(self) -> list[LinkBacklog]:
        replies = self._query_processes(DistributedFabric._list_local_backlogs)
        return sorted(chain.from_iterable(backlogs for _, backlogs in replies), key=lambda backlog: backlog.link)

    def list_delayed_jobs(self) -> set[int]:
        return set[int]().union(*self._query_processes(EthernetFabric.list_delayed_jobs))

    def has_throttled_flow(self) -> bool:
        return any(self._query_processes(DistributedFabric._has_local_throttled_flow))

    def _has_local_throttled_flow(self) -> bool:
        self._share_flow_counters()
        return super().has_throttled_flow()

    def get_job_activity(self) -> dict[object, JobActivity]:
        self._share_flow_counters()
        return super().get_job_activity()

    def _share_flow_counters(self) -> None:
        """Tell each sender about its frames and its delivered bytes in other processes. This is collective."""
        replica_counters = [
            ((flow.id, flow.serial_number), flow.in_flight_count, flow.delivered_bytes)
            for flow in self._iterate_flows()
            if flow.source.is_remote and (flow.in_flight_count or flow.delivered_bytes)
        ]
        frame_counts, byte_counts = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        for key, frame_count, byte_count in chain.from_iterable(self._context.allgather_values(replica_counters)):
            frame_counts[key] += frame_count
            byte_counts[key] += byte_count
        for flow in self._iterate_flows():
            if not flow.source.is_remote:
                flow.remote_frame_count = frame_counts[flow.id, flow.serial_number]
                flow.remote_delivered_bytes = byte_counts[flow.id, flow.serial_number]

    def change_link(self, switch_name: str, port: int, method_name: str, *args: object) -> None:
        self.is_stale = self._has_link_changes = True
        arguments = switch_name, port, method_name, args
        self._context.call_all_processes(self._service_key, DistributedFabric._change_local_link, *arguments)

    def _change_local_link(self, switch_name: str, port: int, method_name: str, args: tuple[object, ...]) -> None:
        link = self._switches_by_name[switch_name].create_local_duplex_link(port)
        getattr(link, method_name)(*args)

    def share_connectivity(self) -> None:
        """After a link change, copy the control plane's `is_disconnected` to the other processes."""
        is_disconnected = self._switches[0].is_disconnected
        if not self._has_link_changes or is_disconnected is None:
            return
        self._has_link_changes = False
        labels: list[int] = []  # the lowest id that each switch is connected to
        roots: list[int] = []
        for switch_id in range(len(self._switches)):
            labels.append(next((root for root in roots if not is_disconnected(root, switch_id)), switch_id))
            roots += [switch_id] * (labels[-1] == switch_id)
        self._context.call_all_processes(self._service_key, DistributedFabric._set_connectivity, labels)

    def _set_connectivity(self, labels: list[int]) -> None:
        for switch in () if self._context.is_root_process else self._switches:
            switch.is_disconnected = lambda first_id, second_id: labels[first_id] != labels[second_id]


class SharedDuplexLink:
    """A `ChangeableLink` in the root process."""

    def __init__(self, get_fabric: Callable[[], DistributedFabric], switch: Switch, port: int) -> None:
        self.port = switch.ports[port]
        self._get_fabric = get_fabric
        self._switch_name = switch.name

    def _change_link(self, method_name: str, *args: object) -> None:
        self._get_fabric().change_link(self._switch_name, self.port.number, method_name, *args)

    def fail(self, now: int) -> None:
        self._change_link("fail", now)

    def restore(self) -> None:
        self._change_link("restore")

    def check_bandwidth(self, bandwidth: Fraction) -> None:
        """Accept any `bandwidth`, as `EthernetDuplexLink` does."""

    def set_bandwidth(self, bandwidth: Fraction) -> None:
        self._change_link("set_bandwidth", bandwidth)
