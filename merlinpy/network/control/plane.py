"""The component that changes a network's links, serves its controllers and records its time series."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.engine.component import BaseComponent, GlobalComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.port import Port
from merlinpy.engine.units import format_time
from merlinpy.network.control.agent import ControlAgent
from merlinpy.network.control.controller import Controller
from merlinpy.network.control.links import LinkChange, LinkTable, build_router_graph
from merlinpy.network.control.manual import ManualController
from merlinpy.network.control.params import ControlPlaneParams
from merlinpy.network.control.protocols import FrameSwitch
from merlinpy.network.control.records import ControllerWork, CutOff, LinkRecord
from merlinpy.network.control.route_installer import RouteInstaller
from merlinpy.network.control.series import TimeSeries
from merlinpy.network.router.drops import DropCounters

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.network.control.telemetry import Telemetry

MAX_CONTROLLED_ROUTERS = 4096
"""The limit on routers, because a controller's demand matrix has an entry for each pair."""
_SAMPLE_INTERVAL = 10**6  # default sampling interval, in ps
_ROUTER_ID_ERROR = "links and paths can change only among routers or switches whose ids count from 0."


class ControlPlane(GlobalComponent):
    """Created only for a network with controllers, link changes or sampling, after all its other components."""

    Params: ClassVar[Any] = ControlPlaneParams
    create_agent = ControlAgent  # the class that non-root processes instantiate instead
    telemetry: Telemetry  # set only if there are controllers, or the run is stepped

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._agent = ControlAgent(context.run_context, context.node)
        if not self._agent.routers:
            raise ConfigError(_ROUTER_ID_ERROR)
        self._drop_counters = context.run_context.get_shared(DropCounters, DropCounters)
        self._installer: RouteInstaller | None = None
        self._pending_times: Counter[int] = Counter()  # times of the scheduled link changes
        self._pending_restore_count = 0
        self.link_events: list[LinkRecord] = []
        self.cut_off: list[CutOff] = []
        self.controllers = context.load_subcomponents("controllers", Controller, schedule_change=self.schedule_change)
        router_count = self._agent.graph.size if self._agent.graph else len(self._agent.routers)
        if self.controllers and router_count > MAX_CONTROLLED_ROUTERS:
            raise ConfigError(f"{router_count:,} routers exceed a controller's limit of {MAX_CONTROLLED_ROUTERS:,}.")
        self.manual_controller: ManualController | None = None
        run_context = context.run_context
        if run_context.graph.stepped_topology is self.params.topology and router_count <= MAX_CONTROLLED_ROUTERS:
            self.manual_controller = context.load_anonymous(
                "script", ManualController, ManualController, {}, schedule_change=self.schedule_change
            )
            run_context.components.remove(self.manual_controller)  # it must not affect stall detection or results
        if self.params.is_implicit:
            run_context.implicit_components.add(self)
        self._all_controllers: list[Controller] = [*self.controllers, *filter(None, [self.manual_controller])]

    def _validate_configuration(self) -> None:
        agent = self._agent
        routers, interfaces = self._context.run_context.replicas or (agent.routers, agent.interfaces)
        routers = sorted(routers, key=lambda router: router.routing.router_id)
        if any(router.routing.router_id != index for index, router in enumerate(routers)):
            raise ConfigError(_ROUTER_ID_ERROR)
        graph = agent.graph or build_router_graph(routers)
        self._links = LinkTable(graph, routers)
        for router in routers:
            if isinstance(router, FrameSwitch):
                router.is_disconnected = self._is_disconnected
        intervals = [controller.params.interval for controller in self.controllers]
        sample_period = self.params.sample_interval or min(intervals, default=_SAMPLE_INTERVAL)
        self.series = TimeSeries(self._links, routers, sample_period)
        if not self.params.is_implicit:
            self.clock(sample_period, self._take_sample)
        for change in self.params.link_changes:
            self.schedule_change(self._links.validate_change(change))
        if self._all_controllers:
            from merlinpy.network.control.telemetry import Telemetry

            self._installer = RouteInstaller([router.routing for router in agent.routers], graph)
            if self._context.run_context.is_distributed:
                self._installer.on_applied = partial(agent.call_all_agents, ControlAgent.install_update)
            flit_bits = 8 if isinstance(routers[0], FrameSwitch) else routers[0].params.flit_size
            self.telemetry = Telemetry(self._links, routers, interfaces, flit_bits, agent)
            for index, controller in enumerate(self._all_controllers, 1):
                controller._attach_view(index, self.telemetry.create_initial_view(self._installer), self.telemetry)

    def _take_sample(self, cycle: int = 0) -> bool:
        self._context.run_context.refresh_replicas()
        sample_period = self.series.period
        change_count = self._installer.path_change_count if self._installer else 0
        self.series.take_sample(self.now, change_count, self._drop_counters.by_reason.total())
        if self.series.period != sample_period:
            self.clock(self.series.period, self._take_sample)
        return self.series.period != sample_period

    def get_initial_bandwidths(self) -> dict[Port, float]:
        """Return the bandwidth in b/s of each port whose link the script changes at time 0."""
        link_table = self._links
        return {
            port: float(change.bandwidth)
            for change in map(link_table.validate_change, self.params.link_changes)
            if change.time == 0 and change.bandwidth is not None
            for router_pair in ((change.a, change.b), (change.b, change.a))
            for port in (link.port for link in link_table.parallel_links[link_table.link_indices[router_pair]])
        }

    def schedule_change(self, change: LinkChange) -> None:
        """Schedule a validated `change` for `change.time`."""
        self._pending_times[change.time] += 1
        self._pending_restore_count += change.kind == "restored"
        self.after(change.time - self.now, self._apply_change, change)

    def _apply_change(self, change: LinkChange) -> None:
        self._pending_times[change.time] -= 1
        self._pending_restore_count -= change.kind == "restored"
        if change.kind != "bandwidth":
            self._announce_to_routers(change)
        event = self._links.apply_change(change)
        if not self._pending_times[change.time] and (self._links.down_links or self.cut_off):
            self._record_disconnection(self._links.find_disconnected_endpoints())  # once for simultaneous changes
        if event is None:
            return
        router_names = self._links.graph.names
        self.link_events.append(
            LinkRecord(event.time, event.kind, router_names[event.a], router_names[event.b], event.bandwidth)
        )
        for controller in self._all_controllers:
            controller._report_link_event(event)

    def _announce_to_routers(self, change: LinkChange) -> None:
        """Enable local repair, and give it the time by which the slowest controller can have reacted."""
        reaction_times = [
            params.interval + params.telemetry_delay + params.install_delay
            for params in (controller.params for controller in self.controllers)
            if params.local_repair
        ]
        if reaction_times and self._agent.graph:
            link_state = change.a, change.b, change.kind == "restored", self.now + max(reaction_times)
            self._agent.call_all_agents(ControlAgent.record_link_state, *link_state)

    def can_repair_routes(self) -> bool:
        """Return whether a controller or a scheduled restoration can still make a failed route work."""
        return bool(self.controllers or self._pending_restore_count)

    def _is_disconnected(self, first_id: int, second_id: int) -> bool:
        surviving_graph = self._links.surviving_graph
        return not self._pending_restore_count and surviving_graph.get_component(
            first_id
        ) != surviving_graph.get_component(second_id)

    def _record_disconnection(self, endpoints: list[int]) -> None:
        open_interval = self.cut_off[-1] if self.cut_off and self.cut_off[-1].end_ps is None else None
        if endpoints == (open_interval.endpoints if open_interval else []):
            return
        if open_interval:
            open_interval.end_ps = self.now
            if open_interval.start_ps == self.now:  # several links changed at once
                self.cut_off.pop()
        if endpoints:
            self.cut_off.append(CutOff(self.now, None, endpoints))

    def _close_statistics(self) -> None:
        if not self.params.is_implicit:
            self._take_sample()
        if missed_times := list(self._pending_times.elements()):
            self._context.run_context.add_note(
                f"{len(missed_times)} change(s) of links, from {format_time(min(missed_times))} on, "
                "were due after the run's end."
            )


def collect_control_results(components: list[BaseComponent]) -> dict[str, Any]:
    """Return the fields of `Results` that come from the control planes among `components`."""
    planes = [component for component in components if isinstance(component, ControlPlane)]
    controllers = [controller for plane in planes for controller in plane.controllers]
    return {
        "series": [sample for plane in planes for sample in plane.series.samples],
        "link_events": [event for plane in planes for event in plane.link_events],
        "cut_off": [interval for plane in planes for interval in plane.cut_off],
        "controllers": [
            ControllerWork(
                type(controller).__name__,
                controller._update_count,
                controller._refused_count,
                controller._path_change_count,
            )
            for controller in controllers
        ],
    }
