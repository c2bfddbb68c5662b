"""Runs a Days config: a topoAny of Ethernet switches, with one job of flows."""

import os
from contextlib import ExitStack

from merlinpy import api
from merlinpy.api.script import overrides, session
from merlinpy.api.script.ethernet import EthernetNIC, FlowJob
from merlinpy.api.script.system import System
from merlinpy.api.script.topo_any import topoAny
from merlinpy.engine.errors import ConfigError, Interrupted, StallError, prefix_errors
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.frontends.days import keys, switches
from merlinpy.frontends.days.config_file import Overrides, read_config
from merlinpy.frontends.days.ids import assign_port_ids, assign_source_ids
from merlinpy.frontends.days.logs import LogDirectory
from merlinpy.frontends.days.paths import assign_paths
from merlinpy.frontends.days.reports import Reports
from merlinpy.frontends.days.staged_workload import StagedCollective, StagedWorkload
from merlinpy.frontends.days.stages import Stage, StageRunner
from merlinpy.frontends.days.templates import CollectiveOperation, Operation, list_operations
from merlinpy.frontends.days.topology import DaysTopology, create_topology, get_rail_fabric
from merlinpy.frontends.days.traces import Traces
from merlinpy.frontends.days.version2_keys import SpectrumX
from merlinpy.frontends.days.workload import CollectiveFlows, Workload
from merlinpy.network.ethernet.ingress import PfcIngress
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.report.results.collectives import CollectiveTime, convert_to_seconds
from merlinpy.report.run_results import Results
from merlinpy.traffic.flows.flow_job import FlowEndpoint, FlowObserver, check_dependencies
from merlinpy.traffic.flows.params import FlowSpec
from merlinpy.traffic.flows.source_flow import SourceFlow

MAX_ROWS = 10**9
"""The limit on the total rows of the periodic reports."""
_MAX_TEMPLATE_MESSAGES, _MAX_TEMPLATE_BYTES = 500_000, 10**11  # about a minute at the packet level
_OPERATIONS = {"Broadcast": "broadcast", "Gather": "gather", "AllReduce": "allreduce", "RingAllReduce": "allreduce"}


def run_days(path: str, config_overrides: Overrides = (), version: int | None = None) -> Results:
    """Run the Days config at `path`. `config_overrides` maps dotted keys to values, or lists "key=value"."""
    with pause_collection():
        config = read_config(path, config_overrides, version)
    with prefix_errors(path):
        with pause_collection():
            run = _create_run(config, os.path.dirname(path))
        return run.run()


def _create_run(config: keys.Config, config_directory: str) -> _DaysRun | System:
    """A generated workload runs at the flow level if it has too many packets or flows, or if its `fidelity` says so."""
    workload, fabric = config.workload, get_rail_fabric(config)
    if workload is None:
        return _DaysRun(config, [])
    if fabric is None:
        raise ConfigError("workload: it needs a SpectrumX topology.")
    if workload.aicb and not workload.template and workload.fidelity != "packet":
        trace_path = os.path.join(config_directory, workload.aicb.trace)
        job = api.ReplayJob(0, fabric.gpus, workload=trace_path, fidelity="flow", library=api.Nccl(overheads=False))
        note = "The trace runs at the flow level: [workload.aicb.simai] has no effect."
        return _create_flow_level_run(config, fabric, job, note)
    if workload.aicb or not workload.template:
        raise ConfigError("workload: it needs either a template, or aicb at the flow level.")
    with prefix_errors("workload: template"):
        operations = list_operations(workload.template, fabric.gpus)
    collectives = [operation for operation in operations if isinstance(operation, CollectiveOperation)]
    message_count = fabric.gpus * sum(operation.shape.size - 1 for operation in collectives)
    network_bytes = fabric.gpus * sum(
        op.size for op in collectives if op.shape.size * op.shape.stride > fabric.gpus_per_server
    )
    is_large = message_count > _MAX_TEMPLATE_MESSAGES or network_bytes > _MAX_TEMPLATE_BYTES
    if (workload.fidelity or ("flow" if is_large else "packet")) == "packet":
        return _DaysRun(config, operations)
    from merlinpy.frontends.days.flow_level import create_template_job

    note = (
        f"The workload has {message_count:,} messages, and runs at the flow level: [switch], [link], [routing] and "
        "the transport have no effect. --set workload.fidelity=packet runs it as packets."
    )
    return _create_flow_level_run(config, fabric, create_template_job(fabric, operations), note)


def _create_flow_level_run(config: keys.Config, fabric: SpectrumX, job: api.ProgramJob, note: str) -> System:
    from merlinpy.frontends.days.flow_level import create_cluster_system

    if config.flow or config.flow_set or config.collective or config.collective_set or config.compute:
        raise ConfigError("workload: at the flow level it must be the only traffic. Set workload.fidelity to packet.")
    current_session = session.get_current()
    current_session.stop_at = min(config.duration, current_session.stop_at or config.duration)
    current_session.graph.notes.append(note)
    return create_cluster_system(fabric, job)


class _DaysRun(FlowObserver):
    def __init__(self, config: keys.Config, operations: list[Operation]) -> None:
        notes = session.get_current().graph.notes
        self._config = config
        self._topology = days_topology = create_topology(config, notes)
        self._workload = (
            StagedWorkload(config, days_topology, notes, operations)
            if config.days_version == 2
            else Workload(config, days_topology, notes)
        )
        self._writers: list[Reports | Traces] = []
        self._flows: dict[int, SourceFlow] = {}
        row_count = 2 * (len(self._workload.flows) + len(days_topology.edges))
        report_count = config.duration // config.report_interval if config.report_interval else 0
        if config.csv_logging and report_count * row_count > MAX_ROWS:
            raise ConfigError(f"report_interval: the reports would have more rows than the limit of {MAX_ROWS:,}.")
        has_links, host_link_delay, link_delay = switches.get_link_settings(config)
        switch = switches.create_switch(config, notes)
        topology = topoAny(router=switch, link_latency=f"{link_delay}ps", host_link_latency=f"{host_link_delay}ps")
        topology._set_network(days_topology.create_network())
        if get_rail_fabric(config):
            spines = range(days_topology.leaf_count, len(days_topology.nodes))
            topology._templates_by_router = dict.fromkeys(spines, switches.create_switch(config, notes, "psw"))
        if config.routing and config.routing.policy == "Adaptive":
            topology.routing_mode, topology.dest_tag_routing_algo = "dest_tag_routing", "adaptive"
        assign_paths(self._workload.flows, days_topology, topology._network.graph, config.seed)
        flow_specs = _create_flow_specs(self._workload, days_topology)
        check_dependencies(flow_specs, "starts_after or starts_before")
        nic = EthernetNIC(link_bw=switch.link_bw if has_links else None)
        host_count = len(days_topology.hosts)
        job = FlowJob(0, host_count, network_interface=nic, run_for=f"{config.duration}ps", seed=config.seed)
        job._flow_specs = {spec.id: spec for spec in flow_specs}
        job._flow_observer = self
        self._system = System(topology=topology)
        self._system.allocateNodes(job, "linear")

    def run(self) -> Results:
        """Run the simulation. A stalled or interrupted run still writes its reports up to that time."""
        run_error: StallError | Interrupted | None = None
        with ExitStack() as stack:
            if self._config.csv_logging:
                logs = LogDirectory(overrides.active_overrides.get().resolve_directory(self._config.log_path), stack)
                self._writers = [Reports(self._config, logs), Traces(self._config, logs)]
            try:
                results = self._system.run()
            except (StallError, Interrupted) as error:
                run_error, results = error, error.results
        results.collectives += map(self._get_collective_time, self._workload.collectives)
        if isinstance(self._workload, StagedWorkload):
            results.collectives += map(_get_staged_collective_time, self._workload.staged_collectives)
            results.notes += _describe_computations(self._workload.compute_stages)
        if run_error:
            raise run_error
        return results

    def on_flows_created(self, endpoint: FlowEndpoint) -> None:
        """Attach the report writers to the flows of `endpoint`, before any flow starts."""
        self._flows = {int(flow.id): flow for flow in endpoint.flows}
        nic = endpoint.nic
        assert isinstance(nic, EthernetNic)
        all_switches = [switch for switch in endpoint._context.run_context.components if isinstance(switch, Switch)]
        hosts = [nic.get_peer(index).host for index in range(endpoint.num_peers)]
        port_ids = assign_port_ids(self._topology, all_switches, hosts)
        source_ids = assign_source_ids(self._topology, endpoint.flows)
        nic.host.network.set_tie_order([*port_ids, *source_ids])  # the order of simultaneous events in daytone
        pausing_ingresses = nic.host.network.pfc_ingresses.items()
        ingresses = {port: ingress for port, ingress in pausing_ingresses if isinstance(ingress, PfcIngress)}
        for writer in self._writers:
            writer.attach_to_network(endpoint, source_ids, port_ids, ingresses)
        if isinstance(self._workload, StagedWorkload):
            StageRunner(self._workload.root, self._workload.flow_stages, self._flows, endpoint)
            link = self._config.link
            for host in hosts if link and link.pfc and not link.pfc.host_links else ():
                if host.uplink in nic.host.network.pfc_ingresses:
                    nic.host.network.pfc_ingresses[host.uplink].sender = None

    def on_run_end(self) -> None:
        for writer in self._writers:
            writer.close()

    def _get_collective_time(self, collective: CollectiveFlows) -> CollectiveTime:
        flows = [self._flows[index] for index in collective.ids]
        start_time = min((int(flow.start_time) for flow in flows if flow.start_time >= 0), default=None)
        finish_times = [int(flow.finish_time) for flow in flows]
        finish_time = max(finish_times) if min(finish_times) >= 0 else None
        algorithm = "ring" if collective.kind == "RingAllReduce" else "unicast"
        operation, times = _OPERATIONS[collective.kind], convert_to_seconds(start_time, finish_time)
        return CollectiveTime(operation, algorithm, *times, collective.size or 0, collective.rank_count, 0, {})


def _get_staged_collective_time(collective: StagedCollective) -> CollectiveTime:
    start_times, finish_times = (
        [stage.finish_time for stage in stages if stage.finish_time is not None]
        for stages in (collective.entries, collective.exits)
    )
    finish_time = max(finish_times) if len(finish_times) == len(collective.exits) else None
    entry, times = collective.entry, convert_to_seconds(min(start_times, default=None), finish_time)
    operation, algorithm = keys.COLLECTIVE_TYPES[entry.collective_type]
    options = {"name": entry.name} if entry.name else {}
    return CollectiveTime(operation, algorithm, *times, entry.traffic.size or 0, len(collective.exits), 0, options)


def _describe_computations(stages: list[Stage]) -> list[str]:
    finish_times = [stage.finish_time for stage in stages if stage.finish_time is not None]
    if len(finish_times) < len(stages):
        return [f"{len(stages) - len(finish_times):,} of {len(stages):,} computations had not ended at the end."]
    return [f"The last computation ended at {max(finish_times) // 1000:,} ns."] if stages else []


def _create_flow_specs(workload: Workload, days_topology: DaysTopology) -> list[FlowSpec]:
    return [
        FlowSpec(
            id=flow.id,
            src=days_topology.endpoint_by_host[flow.source],
            dst=days_topology.endpoint_by_host[flow.sink],
            size=flow.size,
            duration=flow.traffic.duration,
            start=0 if flow.after else flow.traffic.start,  # Days ignores the initial_delay of a dependent flow
            after=tuple(dict.fromkeys(flow.after)),
            path=None if flow.path is None else tuple(flow.path),
            priority=flow.priority,
            source=flow.traffic.source,
            transport=flow.traffic.transport,
            stream=flow.stream,
            is_size_exact=False,
            polling=flow.traffic.polling,
            host_ids=(flow.source, flow.sink),
        )
        for flow in workload.flows
    ]
