"""System: a topology with jobs placed on its nodes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from merlinpy.api.script import session
from merlinpy.api.script.control import add_control_plane, create_controller, make_stepped_graph
from merlinpy.api.script.core import Link
from merlinpy.api.script.execution import discard_output, execute_graph
from merlinpy.api.script.interfaces import require_same_topology
from merlinpy.api.script.jobs import Buildable, EmptyJob, Job, build_endpoint
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.script.processes import ProcessGroup
from merlinpy.api.script.template import Template, allocate_revision
from merlinpy.api.script.timeline_output import record_timeline
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.garbage_collection import pause_collection
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.engine.io.output import FilePath
from merlinpy.engine.params import integer
from merlinpy.engine.signatures import get_signature
from merlinpy.report.run_results import Results

if TYPE_CHECKING:
    from merlinpy.api.script.stepping import SteppedSimulation

type Allocator = Callable[..., tuple[list[int], list[int]]]


def _allocate_linear(free_blocks: list[int], block_count: int) -> tuple[list[int], list[int]]:
    free_blocks.sort()
    allocated_blocks = free_blocks[:block_count]
    del free_blocks[:block_count]
    return allocated_blocks, free_blocks


def _allocate_random(free_blocks: list[int], block_count: int, seed: Any = None) -> tuple[list[int], list[int]]:
    import random

    if seed is not None:
        random.seed(seed)  # SST scripts share the global generator, so later draws depend on this seed
    random.shuffle(free_blocks)
    return free_blocks[:block_count], free_blocks[block_count:]


def _allocate_random_linear(free_blocks: list[int], block_count: int, seed: Any = None) -> tuple[list[int], list[int]]:
    allocated_blocks, free_blocks = _allocate_random(free_blocks, block_count, seed)
    return sorted(allocated_blocks), free_blocks


def _allocate_indexed(free_blocks: list[int], block_count: int, indices: list[int]) -> tuple[list[int], list[int]]:
    free_blocks = sorted(free_blocks)
    if not all(-len(free_blocks) <= index < len(free_blocks) for index in indices):
        raise ConfigError(f"the allocation reaches past the {len(free_blocks)} nodes that are free.")
    allocated_blocks = [free_blocks[index] for index in indices]
    if (unique_count := len(set(allocated_blocks))) != block_count or len(allocated_blocks) != block_count:
        raise ConfigError(f"the allocation must name {block_count} different nodes, and names {unique_count}.")
    return allocated_blocks, sorted(set(free_blocks) - set(allocated_blocks))


def _allocate_interval(
    free_blocks: list[int], block_count: int, start: int, interval: int, run_length: int = 1
) -> tuple[list[int], list[int]]:
    """Allocate `run_length` blocks every `interval`. As in SST, the unused end of the last run is reserved too."""
    if run_length < 1:
        raise ConfigError(f"the allocation takes {run_length} nodes at each interval. It must take 1 or more.")
    reserved_count = -(-block_count // run_length) * run_length
    indices = [start + i // run_length * interval + i % run_length for i in range(reserved_count)]
    indices = indices[:block_count] + [index for index in indices[block_count:] if index < len(free_blocks)]
    return _allocate_indexed(free_blocks, len(indices), indices)


class System(TemplateBase):
    _VARIABLES: ClassVar[tuple[str, ...]] = ("topology", "allocation_block_size", "sample_interval")
    _PLATFORM_SET: ClassVar[str] = "system"
    _allocators: ClassVar[dict[str, Allocator]] = {
        "linear": _allocate_linear,
        "random": _allocate_random,
        "random-linear": _allocate_random_linear,
        "interval": _allocate_interval,
        "indexed": _allocate_indexed,
    }

    def __init__(self, **attributes: Any) -> None:
        self._jobs: list[Job] = []
        self._job_ids: list[int] = []
        self._controllers: list[Template] = []
        self._allocated_jobs: dict[int, Job] = {}
        self._free_blocks: list[int] | None = None  # indices of unallocated node blocks
        self._graph: ComponentGraph | None = None  # set by an explicit `build` call
        self._built_network: list[Node] | None = None  # the nodes of the latest build, if at the packet level
        self._build_revision = 0
        self._copied_templates: tuple[Template, ...] = ()  # the templates whose attributes `build` has copied
        self._deferred_endpoint: DeferredEndpoint | None = None
        self.topology: Any = PlatformDefinition.getPlatformDefinedClassInstance("topology")
        super().__init__(**attributes)

    @classmethod
    def addAllocationFunction(cls, name: str, function: Allocator) -> None:
        """Register `function(free, count, *args)`, which returns (allocated nodes, remaining free nodes)."""
        session.get_current().allocators[name] = function

    def setTopology(self, topo: Any, allocation_block_size: int = 1) -> None:
        self.topology = topo
        self.allocation_block_size = allocation_block_size

    def _get_node_count(self) -> int:
        if self.topology is None:
            raise ConfigError("the System has no topology yet. Call system.setTopology(topo) first.")
        return int(self.topology.getNumNodes()) + len(self.topology._get_failed_addresses())

    def _get_block_size(self) -> int:
        with prefix_errors("System.allocation_block_size"):
            return 1 if self.allocation_block_size is None else integer(1)(self.allocation_block_size)

    @property
    def _available_nodes(self) -> list[int]:
        if self._free_blocks is None:
            block_size, node_count = self._get_block_size(), self._get_node_count()
            failed_blocks = {address // block_size for address in self.topology._get_failed_addresses()}
            return [block for block in range(node_count // block_size) if block not in failed_blocks]
        return self._free_blocks

    def allocateNodes(self, job: Job, method: str, *args: Any) -> None:
        """Allocate free nodes to `job` with the allocation function `method`."""
        allocators = self._allocators | session.get_current().allocators
        if method not in allocators:
            raise ConfigError(f"there is no allocation method {method!r}. {suggest_name(method, allocators)}")
        if job.job_id in self._job_ids:
            raise ConfigError(f"two jobs have the job_id {job.job_id}. Each needs its own.")
        block_size, free_blocks = self._get_block_size(), self._available_nodes
        block_count = -(-job.getSize() // block_size)
        if block_count > len(free_blocks):
            free_count = len(free_blocks) * block_size
            raise ConfigError(f"{job.getName()} needs {job.getSize()} nodes, and {free_count} are free.")
        try:
            if args or allocators[method] is not _allocate_linear:  # computing a signature takes milliseconds
                get_signature(allocators[method]).bind(free_blocks, block_count, *args)
        except TypeError as error:
            raise ConfigError(f"the allocation method {method!r}: {error}.") from None
        is_built_in = allocators[method] is self._allocators.get(method)
        allocated_blocks, remaining_blocks = allocators[method](list(free_blocks), block_count, *args)
        if not is_built_in and len(set(allocated_blocks[:block_count]).intersection(free_blocks)) != block_count:
            raise ConfigError(
                f"the allocation method {method!r} must give {block_count} different nodes that are free."
            )
        self._free_blocks = remaining_blocks if is_built_in else list(remaining_blocks)
        node_ids = [
            block_index * block_size + offset for block_index in allocated_blocks for offset in range(block_size)
        ]
        del node_ids[job.getSize() :]
        job._nid_map = {node: logical_id for logical_id, node in enumerate(node_ids)}
        self._allocated_jobs.update(dict.fromkeys(node_ids, job))
        self._jobs.append(job)
        self._job_ids.append(job.job_id)
        self._mark_modified()

    def addController(self, controller: Any, **attributes: Any) -> Any:
        """Add a controller, given by object, class or name, and return it. Controllers run in the order added."""
        if self.topology is not None:
            self.topology._require_unbuilt("addController")
        self._controllers.append(create_controller(controller, attributes))
        self._mark_modified()
        return self._controllers[-1]

    def build(self) -> None:
        """Add the network to the component graph. A script run by `merlinpy run` must call this, or `run`."""
        self._build_network(SystemEndpoint(self))

    def deferred_build(self) -> None:
        """Build only the routers. The script then builds each endpoint on the link from `getLinkForEndpoint`."""
        self._get_node_count()
        if self._jobs:
            session.get_current().report_ignored_input(
                "allocateNodes() was called before deferred_build()", "Build each endpoint on getLinkForEndpoint()."
            )
        self._deferred_endpoint = DeferredEndpoint()
        self._build_network(self._deferred_endpoint)

    def getLinkForEndpoint(self, nID: int) -> Link:
        if self._deferred_endpoint is None:
            raise ConfigError("getLinkForEndpoint() needs system.deferred_build() first.")
        return self._deferred_endpoint.getLink(nID)

    def _build_network(self, endpoints: Buildable) -> None:
        current_session = session.get_current()
        self._add_to_graph(endpoints)
        # A script may build several networks into one simulation.
        current_session.is_graph_used = not current_session.in_script
        self._graph, self._build_revision = current_session.graph, allocate_revision()
        self._copied_templates = tuple(child for child in self._list_descendants() if child._cached_params is not None)
        current_session.graph.before_run[self] = self._warn_if_modified

    def _map_nodes_to_jobs(self) -> dict[int, Job]:
        jobs_by_node = dict(self._allocated_jobs)
        node_count = self._get_node_count()
        if jobs_by_node and max(jobs_by_node) >= node_count:
            raise ConfigError(
                f"jobs were placed on nodes up to {max(jobs_by_node)}, and the topology now has {node_count}."
            )
        if failed_nodes := self.topology._get_failed_addresses() & jobs_by_node.keys():
            raise ConfigError(
                f"a job was placed on node {min(failed_nodes)}, whose router is down from the start. "
                "Set the failures before allocateNodes()."
            )
        if idle_nodes := [node for node in range(node_count) if node not in jobs_by_node]:
            empty_job = EmptyJob(min([0, *(job.job_id for job in self._jobs)]) - 1, len(idle_nodes))
            if self.topology.router is not None:  # otherwise the topology supplies the interfaces
                empty_job.network_interface = self.topology.router.getDefaultNetworkInterface()
                empty_job.network_interface.link_bw = "1GB/s"
            empty_job._nid_map = {node: logical_id for logical_id, node in enumerate(idle_nodes)}
            jobs_by_node.update(dict.fromkeys(idle_nodes, empty_job))
        return jobs_by_node

    def _is_flow_level(self) -> bool:
        flow_jobs = [job for job in self._jobs if job._get_fidelity() != "packet"]
        if flow_jobs:
            from merlinpy.api.script.flow_level import select_flow_jobs

            flow_jobs = select_flow_jobs(self.topology, flow_jobs)
        if flow_jobs and (packet_job := next((job for job in self._jobs if job not in flow_jobs), None)):
            raise ConfigError(
                f"the jobs of a system have one fidelity, but job {flow_jobs[0].job_id} runs at the flow level and "
                f'job {packet_job.job_id} at the packet level. Set fidelity="packet".'
            )
        if flow_jobs and (self._controllers or self.sample_interval is not None):
            raise ConfigError('the flow level has no controllers and no sample_interval. Set fidelity="packet".')
        return bool(flow_jobs)

    def _build_packet_level(self, endpoints: Buildable) -> None:
        components = session.get_current().graph.components
        previous_count = len(components)
        self.topology.build(endpoints)
        added_components = list(components.values())[previous_count:]
        self._built_network = added_components
        add_control_plane(self.topology, added_components, self._controllers, self.sample_interval)

    def _add_to_graph(self, endpoints: Buildable) -> None:
        for job in self._jobs:
            require_same_topology(job.network_interface, self.topology)
            if len(job._nid_map) != job.getSize():
                raise ConfigError(
                    f"{job.getName()} was allocated {len(job._nid_map)} nodes, and its size is now {job.getSize()}."
                )
        current_session = session.get_current()
        if current_session.is_graph_used:
            current_session.start_graph()
        previous_components = dict(current_session.graph.components)
        try:
            self.topology._built_graph = current_session.graph
            with pause_collection():
                if self._is_flow_level():
                    from merlinpy.api.script.flow_level import build_flow_level

                    build_flow_level(self.topology, self._allocated_jobs, lambda: self._build_packet_level(endpoints))
                    self._built_network = None
                else:
                    self._build_packet_level(endpoints)
        except BaseException:
            self.topology._built_graph = None
            current_session.graph.components = previous_components  # roll back, so that the build can be retried
            raise

    def run(
        self,
        stop_at: str | None = None,
        trace_packets: Sequence[Any] = (),
        *,
        quiet: bool = False,
        timeline: FilePath | None = None,
        timeline_packets: str | None = None,
    ) -> Results:
        """Simulate and return the results. Without a prior `build`, each run uses the current attribute values.

        `quiet` discards the simulation's standard output. `timeline` is a file for a Perfetto trace, whose packets
        `timeline_packets` selects, as "slowest:20".
        """
        stop_time = None if stop_at is None else units.picoseconds(stop_at)
        with record_timeline(timeline, timeline_packets) as timeline_events:
            graph, current_session = self._get_run_graph(quiet), session.get_current()
            return execute_graph(graph, current_session, stop_time, trace_packets, False, quiet, timeline_events)

    def start(
        self,
        stop_at: str | None = None,
        trace_packets: Sequence[Any] = (),
        *,
        quiet: bool = False,
        timeline: FilePath | None = None,
        timeline_packets: str | None = None,
    ) -> SteppedSimulation:
        """Return a run that is paused at time 0. The arguments are those of `run`."""
        from merlinpy.api.script.stepping import SteppedSimulation

        current_session = session.get_current()
        if type(current_session.processes) is not ProcessGroup:
            raise ConfigError("a run from system.start() uses one process. Remove -n, or call system.run().")
        stop_time = None if stop_at is None else units.picoseconds(stop_at)
        graph = self._get_run_graph(quiet)
        if self._built_network is not None:
            graph = make_stepped_graph(graph, self.topology, self._built_network)
        templates = self._list_descendants()
        return SteppedSimulation(
            graph, current_session, templates, stop_time, trace_packets, quiet, timeline, timeline_packets
        )

    def clone(self) -> Self:
        """Return an independent copy of the system, with its topology, jobs and controllers."""
        return copy.deepcopy(self)

    def _get_run_graph(self, quiet: bool) -> ComponentGraph:
        """Return the graph of an explicit `build`, or else a new one."""
        current_session = session.get_current()
        if self._graph is None:
            with discard_output(quiet):
                self._add_to_graph(SystemEndpoint(self))
        elif modified_name := self._find_modified_template():
            raise ConfigError(
                f"{modified_name} was changed after system.build(). Build again, or just call system.run()."
            )
        current_session.is_graph_used = True
        return self._graph or current_session.graph

    def _find_modified_template(self) -> str:
        """Return the class name of a template that changed after `build`, or an empty string."""
        templates = self._list_descendants()
        return next(
            (type(template).__name__ for template in templates if template._revision > self._build_revision), ""
        )

    def _warn_if_modified(self) -> None:
        """Report changes after `build` that no later component has used. SST ignores them silently."""
        for template in (self, *self._copied_templates):
            if template._revision > self._build_revision and template._cached_params is None:
                session.get_current().report_ignored_input(
                    f"{type(template).__name__} was changed after system.build()", "Move the change before that call."
                )


class SystemEndpoint(Buildable):
    """Builds on each node the endpoint of the job that is allocated to that node."""

    def __init__(self, system: System) -> None:
        self.jobs_by_node = system._map_nodes_to_jobs()

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: Link | None = None) -> Any:
        node, port = build_endpoint(self.jobs_by_node[nID], nID, extraKeys)
        if link is not None and node:
            node.addLink(link, port)
        return (node, port) if link is None else bool(node)


class DeferredEndpoint(Buildable):
    """Builds no endpoint, and stores each node's link for the script to connect later."""

    def __init__(self) -> None:
        self._links: dict[int, Link] = {}
        self._placeholders: dict[int, Node] = {}

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: Link | None = None) -> Any:
        if link is not None:
            self._links[nID] = link
            return True
        placeholder = self._placeholders[nID] = Node(f"node {nID}", None)
        return placeholder, "port"

    def getLink(self, nID: int) -> Link:
        if nID in self._placeholders:
            self._links[nID] = Link.detach_end(self._placeholders.pop(nID).links["port"])
        if nID not in self._links:
            node_count = len(self._links) + len(self._placeholders)
            raise ConfigError(f"there is no node {nID!r}. The network has {node_count}.")
        return self._links[nID]
