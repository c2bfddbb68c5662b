"""The base class of controllers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, final

from merlinpy.engine import units
from merlinpy.engine.component import SubComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.timeline import CONTROL_GROUP
from merlinpy.network.control.links import LinkChange, LinkChangeKind, LinkEvent, parse_time
from merlinpy.network.control.params import ControllerParams
from merlinpy.network.control.route_installer import Update, UpdateError

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.network.control.telemetry import Telemetry
    from merlinpy.network.control.view import View


class Controller(SubComponent):
    """Override `on_interval` and `on_link_event`, read the view, and call `install`.

    Simulated time does not advance while a controller runs. From `setup` on, `self.view` is the latest view.
    """

    Params: ClassVar[Any] = ControllerParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        if not isinstance(self.params, ControllerParams):
            raise ConfigError("its Params must be a subclass of Controller.Params.")
        self._schedule_change: Callable[[LinkChange], None] = context.parent_arguments["schedule_change"]
        self._controller_id = 0  # unique within the network, starting at 1
        self._view: View | None = None
        self._update_count = self._refused_count = self._path_change_count = 0

    def on_interval(self, view: View) -> None:
        """Called with the measurements, `telemetry_delay` after the end of each `interval`."""

    def on_link_event(self, event: LinkEvent, view: View) -> None:
        """Called `telemetry_delay` after a link fails, is restored or changes bandwidth."""

    def on_refused(self, error: UpdateError) -> None:
        """Called when delayed next hops conflict with another controller's. By default raises `error`."""
        raise error

    @property
    def view(self) -> View:
        if self._view is None:
            raise ConfigError("a controller's view is not available before setup().")
        return self._view

    @final
    def install(
        self,
        paths: Mapping[tuple[Any, Any], Any] | None = None,
        next_hops: Mapping[tuple[Any, Any], Any] | None = None,
        flow_paths: Mapping[tuple[int, int], Any] | None = None,
    ) -> None:
        """Apply one atomic update after `install_delay`, or raise UpdateError and change nothing.

        `paths` maps (source, destination) to `[(weight, hops), ...]`, or to None to restore the base paths.
        `next_hops` maps (router, destination) to a list of neighbours.
        `flow_paths` is like `paths` for pairs of endpoints, and overrides the routing of their packets.
        """
        delay, installer = self.params.install_delay, self.view._installer
        component_labels = self.view._get_component_labels()
        try:
            update = installer.prepare_update(
                self._controller_id, self.now + delay, component_labels, paths, next_hops, flow_paths
            )
        except UpdateError:
            self._refused_count += 1
            raise
        if delay:
            self.after(delay, self._apply_update, update)
        else:
            self._apply_update(update)

    def _apply_update(self, update: Update) -> None:
        try:
            change_count = self.view._installer.apply_update(update)
        except UpdateError as error:
            self._refused_count += 1
            self.on_refused(error)
        else:
            self._update_count += change_count > 0
            self._path_change_count += change_count
            if change_count and (timeline := self._context.run_context.graph.timeline):
                timeline.add_instant(CONTROL_GROUP, self._get_display_name(), "install", self.now, entries=change_count)

    def _get_display_name(self) -> str:
        return type(self).__name__

    @final
    def fail_link(self, a: int | str, b: int | str, at: Any = None) -> None:
        """Fail the link between routers `a` and `b` after `install_delay`, or at the time `at`."""
        self._change_link("failed", a, b, at)

    @final
    def restore_link(self, a: int | str, b: int | str, at: Any = None) -> None:
        self._change_link("restored", a, b, at)

    @final
    def set_link_bw(self, a: int | str, b: int | str, bw: str, at: Any = None) -> None:
        self._change_link("bandwidth", a, b, at, units.bits_per_second(bw))

    def _change_link(
        self, kind: LinkChangeKind, first_router: Any, second_router: Any, at: Any, bandwidth: Any = None
    ) -> None:
        earliest_time = self.now + self.params.install_delay
        change_time = earliest_time if at is None else parse_time("at", at)
        if change_time < earliest_time:
            raise ConfigError(f"at={at!r} is too early: a link can change from {units.format_time(earliest_time)} on.")
        self._schedule_change(
            self.view._links.validate_change(LinkChange(kind, first_router, second_router, change_time, bandwidth))
        )

    # Methods that the control plane calls.

    def _attach_view(self, controller_id: int, view: View, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self._controller_id, self._view = controller_id, view
        self._totals = self._telemetry.read_totals(0)
        self._sketch_index = telemetry.add_flow_sketch()
        self._start_measuring()

    def _start_measuring(self) -> None:
        self.clock(self.params.interval, self._take_measurement)

    def _take_measurement(self, cycle: int) -> None:
        self.after(self.params.telemetry_delay, self._receive_telemetry, self._measure_until(self.now), None)

    def _measure_until(self, now: int) -> dict[str, Any]:
        """End the current interval at `now`, and return its fields of `View`."""
        self._context.run_context.refresh_replicas()
        previous_totals, self._totals = self._totals, self._telemetry.read_totals(now)
        measurements = self._telemetry.compute_measurements(previous_totals, self._totals)
        return measurements | {"_flow_counts": self._telemetry.pop_flow_counts(self._sketch_index)}

    def _report_link_event(self, event: LinkEvent) -> None:
        self.after(self.params.telemetry_delay, self._receive_telemetry, self._telemetry.get_link_state(), event)

    def _receive_telemetry(self, view_fields: dict[str, Any], event: LinkEvent | None) -> None:
        view = self._view = replace(self.view, **view_fields)
        if event is None:
            self.on_interval(view)
        else:
            self.on_link_event(event, view)
