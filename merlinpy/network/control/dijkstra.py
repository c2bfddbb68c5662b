"""DijkstraController: spreads traffic over the shortest paths under weights derived from link utilization."""

from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.network.control.controller import Controller
from merlinpy.network.control.params import DijkstraParams
from merlinpy.network.control.route_installer import UpdateError

if TYPE_CHECKING:
    from merlinpy.network.control.links import LinkEvent
    from merlinpy.network.control.telemetry import Telemetry
    from merlinpy.network.control.view import View

_FIRST_MEASUREMENT_DIVISOR = 4  # an additional first measurement comes after 1/4 of an interval


class DijkstraController(Controller):
    """Balances load over weighted shortest paths and avoids failed links. Under dest_tag_routing, only the latter."""

    Params: ClassVar[Any] = DijkstraParams

    def _attach_view(self, controller_id: int, view: View, telemetry: Telemetry) -> None:
        from merlinpy.network.control.hop_repair import HopRepair
        from merlinpy.network.control.path_planner import PathPlanner

        super()._attach_view(controller_id, view, telemetry)
        installer, add_note = view._installer, self._context.run_context.add_note
        self._hop_repair = HopRepair(installer.get_forwarding_table()) if installer.has_next_hops else None
        self._planner = None
        if installer.tables or not installer.has_next_hops:
            self._planner = PathPlanner(view, controller_id, self.params, add_note)
        else:
            add_note("Next hops have no weights, so DijkstraController only reroutes around failed links.")
        self._is_repair_scheduled = False

    def _start_measuring(self) -> None:
        super()._start_measuring()
        # The base paths can be overloaded severalfold, and the backlog of one interval would take many to drain.
        if first_time := self.params.interval // _FIRST_MEASUREMENT_DIVISOR:
            self.after(first_time, self._take_measurement, 0)

    def on_interval(self, view: View) -> None:
        if self._planner is not None:
            self.install(self._planner.balance_paths(view, self.now))

    def on_link_event(self, event: LinkEvent, view: View) -> None:
        if event.kind != "bandwidth" and not self._is_repair_scheduled:
            self._is_repair_scheduled = True
            self.after(0, self._repair_routes)  # one repair for all simultaneous events

    def _repair_routes(self) -> None:
        self._is_repair_scheduled = False
        for entries in self._hop_repair.compute_updates(self.view) if self._hop_repair else ():
            try:
                self.install(next_hops=entries)
            except UpdateError as error:
                self.on_refused(error)
        self._repair_paths()
        if self.params.install_delay:
            # Updates that were still pending may have installed paths over a failed link.
            self.after(self.params.install_delay, self._repair_paths)

    def _repair_paths(self) -> None:
        if self._planner is not None:
            self.install(self._planner.repair_paths(self.view, self.now))

    def on_refused(self, error: UpdateError) -> None:
        if self._refused_count == 1:
            note = f"DijkstraController could not avoid every failed link. First error: {error}"
            self._context.run_context.add_note(note)
