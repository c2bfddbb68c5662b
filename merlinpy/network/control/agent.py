"""The control plane's agent in each process of a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from merlinpy.network.control.protocols import MeteredInterface, SwitchingComponent
from merlinpy.network.control.route_installer import RouteInstaller, ignores_unused_channels, reserve_channels
from merlinpy.network.nics.interface import Interface
from merlinpy.network.nics.meter import DemandMeter
from merlinpy.network.routing.any_routing import AnyRouting
from merlinpy.network.routing.graph_provider import RouterGraphProvider
from merlinpy.network.routing.path_repair import PathRepairer
from merlinpy.network.topologies.regular import RegularRouting

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.engine.graph import Node


def _select_instances(components: list[Any], protocol: type) -> list[Any]:
    """Return the `components` that implement `protocol`. That test is slow, so it is made once for each class."""
    samples = {type(component): component for component in components}
    classes = {cls for cls, sample in samples.items() if isinstance(sample, protocol)}
    return [component for component in components if type(component) in classes]


class ControlAgent:
    """Holds this process's routers and interfaces of one network. Create it before they are wired."""

    def __init__(self, run_context: RunContext, plane: Node) -> None:
        nodes = {node for component in plane.params["components"] for node in component.list_subtree()}
        # An interface that is loaded from a parameter has no graph node, and uses its owner's node.
        components = [instance for instance in run_context.components if instance._context._owner.node in nodes]
        self.routers: list[Any] = _select_instances(components, SwitchingComponent)
        self.routers.sort(key=lambda router: router.routing.router_id)
        layers: list[object] = [instance for instance in components if isinstance(instance, Interface)]
        self.interfaces: list[MeteredInterface] = _select_instances(layers, MeteredInterface)
        topology = plane.params["topology"]
        self.graph: Any = topology._get_routing_tables().graph if isinstance(topology, RouterGraphProvider) else None
        is_stepped = run_context.graph.stepped_topology is topology
        if self.routers and self.graph and (plane.slots or (is_stepped and ignores_unused_channels(self.routers))):
            reserve_channels([router.routing for router in self.routers], self.graph)
        run_context.scheduler.links.packets.needs_requests = True
        self._run_context = run_context
        self._installer: RouteInstaller | None = None
        self._repairer: PathRepairer | None = None
        self._service_key = run_context.register_service(self, plane.name)

    def call_all_agents[*Args, R](self, method: Callable[[ControlAgent, *Args], R], *args: *Args) -> list[R]:
        """Call `method` with `args` on the agent of every process, and return the results."""
        return self._run_context.call_all_processes(self._service_key, method, *args)

    def attach_meter(self, router_count: int, router_by_endpoint: list[int]) -> None:
        self._meter = DemandMeter(router_count, router_by_endpoint)
        for interface in self.interfaces:
            interface.meter = self._meter

    def add_flow_sketch(self) -> int:
        """Start counting the traffic of endpoint pairs for one more controller, and return the sketch's index."""
        return int(self._meter.add_flow_sketch())

    def pop_flow_counts(self, sketch_index: int) -> Any:
        """Return a (source, destination, bits) row for each pair in the sketch, and clear it."""
        import numpy as np

        return np.array(memoryview(self._meter.flow_sketches[sketch_index].pop_counts()), np.int64).reshape(-1, 3)

    def get_demand(self) -> tuple[list[int], Any]:
        """Return the ids of this process's routers, and their rows of the demand meter's three tables."""
        import numpy as np

        meter, router_ids = self._meter, [int(router.routing.router_id) for router in self.routers]
        tables = [np.asarray(memoryview(table)) for table in (meter.bits, meter.blocked_bits, meter.blocked_time)]
        if len(router_ids) < meter.router_count:
            tables = [table.reshape(meter.router_count, -1)[router_ids] for table in tables]
        return router_ids, np.array(tables).reshape(len(tables), len(router_ids), meter.router_count)

    def record_link_state(self, first_id: int, second_id: int, is_up: bool, deadline: int) -> None:
        """Tell this process's routers of a link event, to which the controllers can react by `deadline`."""
        if self._repairer is None:
            self._repairer = PathRepairer(self.graph, self._run_context.add_note)
            for router in self.routers:
                if isinstance(router.routing, AnyRouting | RegularRouting):
                    router.routing.enable_repair(self._repairer)
        self._repairer.record_link_state(first_id, second_id, is_up, deadline)

    def install_update(self, *update: Any) -> None:
        """Apply to this process's tables an update that the root process has installed."""
        if not self._run_context.is_root_process:
            self._installer = self._installer or RouteInstaller([router.routing for router in self.routers], self.graph)
            self._installer.replicate_update(*update)
