"""The endpoints of a job that consists of flows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.routes import enable_routing
from merlinpy.network.ethernet.switch_events import SHARED_QUEUE
from merlinpy.network.ethernet.windows import EndpointCoupling, assign_event_queues
from merlinpy.network.transports.flow import Transport
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.traffic.endpoint import Endpoint
from merlinpy.traffic.flows.flow_totals import FlowTotals
from merlinpy.traffic.flows.nic_stack import NicStack
from merlinpy.traffic.flows.params import FlowJobParams, FlowSpec
from merlinpy.traffic.flows.source_flow import SourceFlow
from merlinpy.traffic.flows.sources import PacketSource

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_LISTED_FLOWS = 10  # maximum number of flow ids in one diagnostic message


class FlowObserver:
    """Receives callbacks before and after the flows of a job run."""

    couples_endpoints = True  # an event at one endpoint may start flows at another

    def on_flows_created(self, endpoint: FlowEndpoint) -> None:
        """Called with the `endpoint` that owns the flows, before any flow starts."""

    def on_run_end(self) -> None:
        """Called when the run has ended."""


class FlowEndpoint(Endpoint):
    """Endpoint 0 owns all flows of the job, because dependencies between flows span endpoints.

    In a distributed run every process has endpoint 0, and starts the flows of its own hosts.
    """

    Params: ClassVar[Any] = FlowJobParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.flows: list[SourceFlow] = []  # sorted by id
        self._open_flows: set[SourceFlow] = set()
        self._default_source: PacketSource | None = None  # it has no state, so this endpoint's flows share it
        self._end_time = 0  # of the flows that have ended
        self._stack = NicStack(self.nic)
        self._stacks: dict[EthernetNic, NicStack] = context.run_context.get_shared(NicStack, dict)
        self._stacks[self._stack.nic] = self._stack

    def _get_job_endpoints(self) -> dict[int, FlowEndpoint]:
        return self._context.run_context.get_shared((FlowEndpoint, self.nic.job().key), dict)

    def _open_ports(self) -> None:
        self._get_job_endpoints()[self.nic.endpoint_id()] = self

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        if self.endpoint_id != 0:
            return
        specs = sorted(self.params.flows, key=lambda spec: spec.id)
        specs += self._list_workload_flows(self._stack.nic, specs[-1].id + 1 if specs else 0)
        check_dependencies(specs)
        if self.params.observer or any(spec.after for spec in specs):
            self.needs_one_process("its flows start each other at once, or report to one observer")
        if any(spec.path is None for spec in specs):
            enable_routing(self._context)
        on_end = self._on_flow_end
        self.flows = [self._create_flow(spec, self._stack.nic, on_end) for spec in specs]
        run_context = self._context.run_context
        active_time = min(_compute_host_link_time(self.flows), self.params.run_for or NEVER)
        run_context.expected_active_time = max(run_context.expected_active_time, active_time)
        flow_by_id = {flow.id: flow for flow in self.flows}
        for flow in self.flows:
            for dependency_id in flow.spec.after:
                flow_by_id[dependency_id].dependents.append(flow)

    def _list_workload_flows(self, nic: EthernetNic, first_id: int) -> list[FlowSpec]:
        params = self.params
        if params.flow_sizes is None and (params.load or params.duration):
            raise ConfigError("load and duration are those of Poisson flows, so flow_sizes must be set.")
        if params.flow_file is None and params.flow_sizes is None:
            return []
        from merlinpy.traffic.flows.workloads import list_workload_flows

        notes: list[str] = []
        hosts = [nic.get_peer(endpoint).host for endpoint in range(self.num_peers)]
        specs = list_workload_flows(params, hosts, first_id, notes)
        for note in notes:
            self._context.run_context.add_note(note)
        return specs

    def _create_flow(self, spec: FlowSpec, nic: EthernetNic, on_end: Callable[[SourceFlow], None]) -> SourceFlow:
        sender_nic = nic.get_peer(spec.src)
        sender = self._get_job_endpoints()[spec.src]
        flow = SourceFlow(spec, sender_nic.host, nic.get_peer(spec.dst).host, sender._load_source(spec), on_end)
        transport_kind = spec.transport or sender_nic.params.transport
        transport = sender._context.load_anonymous(f"transport[{spec.id}]", Transport, transport_kind, {}, flow=flow)
        try:
            if spec.path is None:
                sender_nic.check_routes([spec.dst])
            flow.attach_transport(transport, None if spec.path is None else list(spec.path))
            flow.check_rate_limit()
        except ConfigError as error:
            raise ConfigError(f"flow {spec.id}: {error}") from None
        return flow

    def _load_source(self, spec: FlowSpec) -> PacketSource:
        if spec.source is None and self._default_source is not None:
            return self._default_source
        arguments = {"flow_id": spec.id, "seed": self.params.seed, "stream": spec.stream}
        kind = spec.source or PacketSource
        source = self._context.load_anonymous(f"source[{spec.id}]", PacketSource, kind, {}, **arguments)
        if spec.source is None:
            self._default_source = source
        return source

    def setup(self) -> None:
        self.start_flows()

    def start_flows(self) -> None:
        if self.endpoint_id != 0:
            return
        for flow in self.flows:  # every NIC has registered its path table by now
            source, sink = (self._stacks[self._stack.nic.get_peer(index)] for index in (flow.spec.src, flow.spec.dst))
            with prefix_errors(f"flow {flow.id}"):
                source.attach_flow(flow, sink, flow.spec.path is not None)
        if self.params.observer:
            self.params.observer.on_flows_created(self)
        self._assign_event_queues()
        network = self._stack.nic.host.network
        for flow in self.flows:
            if flow.source.is_remote:
                flow.closed = flow.has_ended = True  # until one of its frames enters this process
            elif not flow.dependency_count:
                if network.has_endpoints_in_switch_queues:
                    network.events.select_queue(flow.source.get_switch().switch_index)
                flow.schedule_start()
        network.events.select_queue(SHARED_QUEUE)
        run_context = self._context.run_context
        if run_context.is_distributed:
            run_context.get_shared((FlowTotals, self), lambda: FlowTotals(self.nic.job().key, self.flows))
            for flow in self.flows:
                flow.on_resume = self._on_flow_resume
        if self.params.run_for is not None:
            run_context.expected_end = max(run_context.expected_end, self.params.run_for)
            if not self._context.is_remote():
                self.keep_running()
                self.after(self.params.run_for, self.allow_end)
        elif self.flows:
            self._open_flows = {flow for flow in self.flows if not flow.source.is_remote}
            last_start_time = max(flow.spec.start for flow in self.flows if not flow.spec.after)
            run_context.expected_end = max(run_context.expected_end, last_start_time - 1)
            if self._open_flows:
                self.keep_running()

    def _assign_event_queues(self) -> None:
        run_context, network, observer = self._context.run_context, self._stack.nic.host.network, self.params.observer
        endpoints = [component for component in run_context.prototypes if isinstance(component, Endpoint)]
        if sum(type(endpoint) is not Endpoint for endpoint in endpoints) > self.num_peers:
            # A drop in a switch may end this job, and with it the run, when the other jobs have run beyond that time.
            network.use_shared_queue()
        is_coupled = (observer and observer.couples_endpoints) or any(
            flow.dependents or flow.outgoing_plugins or flow.incoming_plugins for flow in self.flows
        )
        assign_event_queues(network, run_context, EndpointCoupling.MUTUAL if is_coupled else EndpointCoupling.NONE)

    def _on_flow_resume(self, flow: SourceFlow) -> None:
        if self.params.run_for is None:
            self._open_flows.add(flow)
            self._context.restore_primary()

    def _on_flow_end(self, flow: SourceFlow) -> None:
        if not self._open_flows:
            return
        self._end_time = max(self._end_time, flow.last_retire_time)
        ended_flows = [flow]
        for ended_flow in ended_flows:
            if ended_flow in self._open_flows:
                self._open_flows.remove(ended_flow)
                # An unfinished flow's dependents never start.
                ended_flows += ended_flow.dependents if ended_flow.finish_time < 0 else ()
        if self._open_flows:
            return
        if self._end_time > self._event_queue.now:
            self.after(self._end_time - self._event_queue.now, self.allow_end)
        else:
            self.allow_end()

    def waiting_for(self) -> str:
        return f"waits for flow(s) {_format_flow_ids(self._open_flows)}" if self._open_flows else ""

    def finish(self) -> None:
        if self.params.observer and self.endpoint_id == 0:
            self.params.observer.on_run_end()
        flows_by_reason: defaultdict[str, list[SourceFlow]] = defaultdict(list)
        for flow in self.flows:
            if flow.finish_time < 0:
                flows_by_reason[_explain_unfinished(flow)].append(flow)
        for reason, flows in flows_by_reason.items():
            self._context.run_context.add_note(f"{len(flows):,} flow(s) {reason}: {_format_flow_ids(flows)}.")


def _compute_host_link_time(flows: list[SourceFlow]) -> int:
    """Return the picoseconds that the busiest host link needs for the payload of the reliable flows."""
    byte_counts: Counter[Egress | None] = Counter()
    for flow in flows:
        if flow.is_reliable and flow.spec.size:
            byte_counts[flow.source.uplink] += flow.spec.size
            byte_counts[flow.sink.get_switch().egresses[flow.sink.switch_port]] += flow.spec.size
    return round(max((port.byte_time * byte_count for port, byte_count in byte_counts.items() if port), default=0))


def _explain_unfinished(flow: SourceFlow) -> str:
    if flow.is_aborted:
        return "never finished, because their transport aborted"
    if flow.has_ended:
        return "never finished, because they lost data that their transport does not retransmit"
    if flow.start_time >= 0:
        return "had not finished at the end"
    if flow.dependency_count:
        return "never started, because they wait for unfinished ones"
    return "never started, because the run ended first"


def _format_flow_ids(flows: Iterable[SourceFlow]) -> str:
    flow_ids = sorted(flow.id for flow in flows)
    return ", ".join(map(str, flow_ids[:_MAX_LISTED_FLOWS])) + (
        " and more" if len(flow_ids) > _MAX_LISTED_FLOWS else ""
    )


def check_dependencies(specs: list[FlowSpec], key: str = "after") -> None:
    """Raise ConfigError for an unknown dependency or a cycle in `specs`. `key` names the setting in the error."""
    flow_ids = {spec.id for spec in specs}
    dependencies = {spec.id: spec.after for spec in specs if spec.after}
    for flow_id, dependency_ids in dependencies.items():
        if unknown_ids := set(dependency_ids) - flow_ids:
            raise ConfigError(f"{key}: flow {flow_id} waits for flow {min(unknown_ids)}, which does not exist.")
    try:
        TopologicalSorter(dependencies).prepare()
    except CycleError as error:
        cycle_text = " before ".join(map(str, error.args[1][: 2 * _MAX_LISTED_FLOWS]))
        message = f"{key}: the flows' dependencies form a cycle, so none of these can start: {cycle_text}."
        raise ConfigError(message) from None
