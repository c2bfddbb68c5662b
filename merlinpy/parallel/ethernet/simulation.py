"""One process's partition of an Ethernet run."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from itertools import chain
from typing import Any

from merlinpy.api.script.template import InstanceList
from merlinpy.engine import registry
from merlinpy.engine.context import RunContext
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.engine.simulation import Phase, Simulation
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.fabric import Fabric
from merlinpy.network.nics.address_map import JobAddressMap
from merlinpy.network.router.drops import NOTIFICATION_DELAY
from merlinpy.network.transports.flow import Transport
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.parallel.communicator import Communicator
from merlinpy.parallel.ethernet.fabric import DistributedFabric, SharedDuplexLink
from merlinpy.parallel.ethernet.gateway import FrameGateway
from merlinpy.parallel.partition import Partition, PartitionError
from merlinpy.parallel.process_directory import ProcessDirectory
from merlinpy.parallel.simulation import DistributedContext, DistributedSimulation
from merlinpy.parallel.window_synchronizer import WindowSynchronizer
from merlinpy.traffic import placement
from merlinpy.traffic.flows.flow_job import FlowEndpoint

_WIRING_PHASES = (Phase.NEGOTIATE_LINKS, Phase.OPEN_PORTS, Phase.VALIDATE)


class _ReplicatedContext(DistributedContext):
    """`prototypes` has every component. `components` has the local ones, except within `include_remote_components`."""

    def add_component(self, component: Any) -> None:
        self.prototypes.append(component)
        if component._context.component_id not in self.remote_component_ids:
            self.local_components.append(component)

    def separate_components(self, remote_component_ids: set[int]) -> None:
        self.remote_component_ids = remote_component_ids
        self.local_components = self.components
        self.prototypes = []

    @contextmanager
    def include_remote_components(self) -> Iterator[None]:
        previous_components, self.components = self.components, self.prototypes
        try:
            yield
        finally:
            self.components = previous_components


class _EthernetDirectory(ProcessDirectory):
    """Needs no exchange, since every process has every NIC."""

    def __init__(self, context: RunContext, rank: int, nics: list[EthernetNic], ranks_by_component: list[int]) -> None:
        self._rank = rank
        self.routers, self.interfaces = [], []
        self.jobs = {job.key: job for job in context.list_shared(JobAddressMap)}
        self._ranks = {nic.address: ranks_by_component[nic._context.component_id] for nic in nics}
        self._jobs = {nic.address: nic.job().key for nic in nics}


class _FrameSynchronizer(WindowSynchronizer):
    def _exchange_buffers(self, is_past_deadline: bool) -> Any:
        reduction = super()._exchange_buffers(is_past_deadline)
        channel: Any
        for channel in self._boundaries:
            channel.attach_payloads()
        return reduction


class EthernetSimulation(DistributedSimulation):
    """Remote components are built, wired and validated like local ones, and then stay idle."""

    context: _ReplicatedContext

    def __init__(self, graph: ComponentGraph, communicator: Communicator, partition: Partition) -> None:
        self._ranks_by_component = [partition.ranks.get(node, -1) for node in graph.components.values()]
        super().__init__(graph, communicator, partition)

    def _select_local_components(self, components: list[Node]) -> list[Node]:
        return components

    def _create_context(self, graph: ComponentGraph) -> RunContext:
        context = _ReplicatedContext(graph, self.scheduler, self._communicator)
        local_ranks = (-1, self._communicator.rank)
        context.separate_components({i for i, rank in enumerate(self._ranks_by_component) if rank not in local_ranks})
        return context

    def _create_synchronizer(self) -> WindowSynchronizer:
        return _FrameSynchronizer(self.context, self._communicator, self._peer_links, self._directory)

    def _build_components(self) -> None:
        context, global_components = self.context, []
        with self._annotate_errors(self._get_building_name), context.include_remote_components():
            for index, node in enumerate(context.graph.components.values()):
                if node in self._queue_indexes:
                    with redirect_stdout(io.StringIO()) if index in context.remote_component_ids else nullcontext():
                        self._build_component(index, node)
                else:
                    global_components.append((index, node))
            self._switches, self._nics = context.list_components(Switch), context.list_components(EthernetNic)
        self._check_divisible()
        self._create_gateway()
        context.replicas = self._switches, self._nics
        context.get_shared(placement.Connectivity, lambda: self._find_connectivity)
        self._build_global_components(global_components)

    def _create_gateway(self) -> None:
        communicator, switches_by_name = self._communicator, {switch.name: switch for switch in self._switches}
        gateway = self._gateway = self._switches[0].network.gateway = FrameGateway(
            {switch: self._ranks_by_component[switch._context.component_id] for switch in self._switches},
            communicator.rank,
            communicator.size,
            lambda name, port: SharedDuplexLink(lambda: self._fabric, switches_by_name[name], port),
        )
        self._peer_links = list[Any](gateway.peer_links)
        latencies = (link_end.latency for link_end in self._partition.boundary_ends)
        self.scheduler.lookahead = min([NOTIFICATION_DELAY, *latencies])
        for nic in self._nics:
            nic.host.is_remote = nic._context.component_id in self.context.remote_component_ids

    def _find_connectivity(self, context: RunContext, job: object, job_size: int) -> placement.Connectivity:
        with self.context.include_remote_components():
            return placement.find_connectivity(context, job, job_size)

    def _check_divisible(self) -> None:
        """Raise PartitionError if a component requires one process. Every process comes to the same result."""
        context = self.context
        transport_classes = {type(component) for component in context.prototypes if isinstance(component, Transport)}
        transport_classes |= {registry.resolve_class(nic.params.transport) for nic in self._nics}
        for cls in transport_classes:
            if getattr(cls, "receive", Transport.receive) is not Transport.receive:
                context.require_single_process(f"{cls.__name__} overrides receive, so its two ends are one object")
        if context.graph.traced_packets:
            context.require_single_process("it traces Ethernet frames")
        if context.single_process_reason:
            for template_instances in context.list_shared(InstanceList):
                template_instances.clear()
            raise PartitionError(context.single_process_reason)

    def _call_local_components(self, phase: Phase, *args: int) -> None:
        """Call the components, including those that the phase itself creates, but not the global ones."""
        context, global_components = self.context, self._global_components
        for components in (context.prototypes, context.components):
            components[:] = [component for component in components if component not in global_components]
        with context.include_remote_components() if phase in _WIRING_PHASES else nullcontext():
            self._call_components(context.components, phase, *args)
        context.components += global_components
        if phase is Phase.VALIDATE:
            self._check_divisible()
            self._suspend_remote_components()
            self._gateway.register_hosts(self._nics)
            self._directory = _EthernetDirectory(context, self._communicator.rank, self._nics, self._ranks_by_component)
            self._fabric = DistributedFabric(context, self._ranks_by_component, self._communicator.rank)
            context.network_replica = self._fabric
            context.get_shared(Fabric, lambda: [self._fabric])
        elif phase is Phase.SETUP:
            for component in context.prototypes:
                if isinstance(component, FlowEndpoint) and component._context.is_remote():
                    component.start_flows()

    def _suspend_remote_components(self) -> None:
        remote_ids = self.context.remote_component_ids
        for component in self.context.prototypes:
            if component._context.is_remote():
                component._context.unregister_primary()
        for event_queue in self.scheduler.event_queues:
            for timer in set(event_queue.list_timers()):
                if timer.owner_id in remote_ids:
                    timer.cancel()

    def _run_global_components(self, now: int) -> None:
        def run_and_share() -> None:
            Simulation._run_global_components(self, now)
            self._fabric.share_connectivity()

        self._run_on_root(run_and_share)

    def _fetch_results(self) -> None:
        self._fabric.prefetch_results()

    def _flush_output(self, write: Callable[[str], object]) -> None:
        context = self.context
        local_lines = [line for line in context.output if line[1] not in context.remote_component_ids]
        context.output[:] = chain.from_iterable(self._communicator.gather_values(local_lines))
        Simulation._flush_output(self, write)
