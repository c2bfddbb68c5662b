"""The script API for controllers, link failures and bandwidth changes. The control plane is imported on demand."""

import copy
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.api.class_registry import create_template
from merlinpy.api.exports import load_export
from merlinpy.api.script import core, session
from merlinpy.api.script.failures import FailureParams, FailurePlan, plan_failures
from merlinpy.api.script.template import Template
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.graph import ComponentGraph, Node
from merlinpy.network.routing.graph_provider import RouterGraphProvider

if TYPE_CHECKING:
    from merlinpy.network.control.links import LinkChange, LinkChangeKind


def create_controller(specification: Any, attributes: dict[str, Any]) -> Any:
    """Return the controller template for `specification` (an instance, class or name), with `attributes` set."""
    if specification in ("dijkstra", "merlin.dijkstra"):
        specification = "DijkstraController"
    return create_template(specification, load_export("Controller"), attributes, "addController")


class DynamicTopology(TemplateBase):
    """A topology whose links can change during the run. `a` and `b` are router ids or router names.

    A change applies to both directions of every parallel link between the two routers.
    """

    _VARIABLES: ClassVar[tuple[str, ...]] = tuple(params.get_fields(FailureParams))
    _HAS_OWN_ROUTES: ClassVar[bool] = False  # if True, a NIC's source-routing plug-in is omitted

    _link_changes: tuple[LinkChange, ...] = ()
    _built_graph: object = None  # the component graph of the most recent System build
    _router_failures: tuple[tuple[int | str, int], ...] = ()  # each router with its failure time in ps
    _cached_plan: tuple[object, FailurePlan] | None = None  # (its inputs, the plan)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in DynamicTopology._VARIABLES and value is not None:
            with prefix_errors(type(self).__name__):
                params.convert_value(FailureParams, name, value)
        super().__setattr__(name, value)

    def fail_link(self, a: int | str, b: int | str, at: str = "0ns") -> None:
        self._schedule_link_change("failed", a, b, at)

    def fail_router(self, router: int | str, at: str = "0ns") -> None:
        """Fail all links of `router`. If it is down from the start, jobs are not placed on its endpoints."""
        self._mark_modified()
        self._require_unbuilt("the failure of a router")
        self._router_failures += ((router, units.picoseconds(at)),)

    def restore_link(self, a: int | str, b: int | str, at: str = "0ns") -> None:
        self._schedule_link_change("restored", a, b, at)

    def set_link_bw(self, a: int | str, b: int | str, bw: str, at: str = "0ns") -> None:
        self._schedule_link_change("bandwidth", a, b, at, units.bits_per_second(bw))

    def _schedule_link_change(self, kind: LinkChangeKind, a: Any, b: Any, at: Any, bandwidth: Any = None) -> None:
        from merlinpy.network.control.links import LinkChange, get_link_ends

        self._mark_modified()
        self._require_unbuilt("a change of a link")
        if (graph := self._find_router_graph()) is not None:
            get_link_ends(graph, a, b)
        self._link_changes += (LinkChange(kind, a, b, units.picoseconds(at), bandwidth),)

    def _has_planned_failures(self) -> bool:
        return bool(self._router_failures or self.fail_links or self.fail_routers or self.fail_at)

    def _get_failure_plan(self) -> FailurePlan:
        if not self._has_planned_failures() and (not self._link_changes or self._find_router_graph() is None):
            return FailurePlan(self._link_changes)
        if not isinstance(self, RouterGraphProvider):
            raise ConfigError(f"fail_links and failed routers need a built-in topology, not a {type(self).__name__}.")
        graph = self._get_routing_tables().graph
        values = {name: getattr(self, name) for name in DynamicTopology._VARIABLES}
        inputs = (graph, values, self._link_changes, self._router_failures)
        if self._cached_plan is None or self._cached_plan[0] != inputs:
            failure_params = params.parse_params(FailureParams, values)
            self._cached_plan = inputs, plan_failures(graph, failure_params, self._link_changes, self._router_failures)
        return self._cached_plan[1]

    def _get_failed_addresses(self) -> frozenset[int]:
        """Return the endpoints of the routers that are down from the start."""
        return self._get_failure_plan().failed_addresses if self._router_failures or self.fail_routers else frozenset()

    def _require_unbuilt(self, operation: str) -> None:
        current_session = session.get_current()
        if self._built_graph is current_session.graph and not current_session.is_graph_used:
            raise ConfigError(f"{operation} must come before system.build().")

    def _require_system(self) -> None:
        if self._built_graph is not session.get_current().graph and (
            self._link_changes or self._has_planned_failures()
        ):
            raise ConfigError("links can change only in a topology that a System builds. Use system.build().")

    def _find_router_graph(self) -> Any:
        """Return the router graph, or None if there is none yet. Link changes are then validated at run time."""
        try:
            return self._get_routing_tables()[0] if isinstance(self, RouterGraphProvider) else None
        except ConfigError:
            return None


def add_control_plane(topology: Any, components: list[Node], controllers: list[Template], interval: Any) -> None:
    """Add a ControlPlane for `components` if there are link changes, controllers or a sample interval."""
    link_changes, down_links, _, notes = topology._get_failure_plan()
    session.get_current().graph.notes += notes
    if down_links:
        session.get_current().graph.down_links[topology._get_routing_tables().graph] = down_links
    if not (link_changes or controllers or interval is not None):
        return
    from merlinpy.network.control.plane import ControlPlane

    if any(change.kind == "bandwidth" for change in link_changes):
        session.get_current().graph.has_link_bandwidths = True
    name_prefix = topology.network_name or ""
    node = core.Component(f"{name_prefix}.control_plane".lstrip("."), ControlPlane)
    node.addParams({"topology": topology, "components": components, "link_changes": link_changes})
    node.addParam("sample_interval", interval)
    for index, template in enumerate(controllers):
        template._applyStatisticsSettings(node.setSubComponent("controllers", template, index))


def make_stepped_graph(graph: ComponentGraph, topology: Any, components: list[Node]) -> ComponentGraph:
    """Return a copy of `graph` in which a control plane serves the script, if `topology` supports one."""
    from merlinpy.network.control.plane import MAX_CONTROLLED_ROUTERS, ControlPlane

    graph = copy.copy(graph)
    graph.stepped_topology = topology
    nodes = graph.components.values()
    if (
        not any(node.kind is ControlPlane and node.params["topology"] is topology for node in nodes)
        and isinstance(topology, RouterGraphProvider)
        and topology._get_routing_tables().graph.size <= MAX_CONTROLLED_ROUTERS
    ):
        node = Node("script's control plane", ControlPlane)
        node.params = {"topology": topology, "components": components, "link_changes": (), "is_implicit": True}
        graph.components = {**graph.components, node.name: node}
    return graph
