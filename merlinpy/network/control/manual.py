"""The controller through which a script reads and changes a paused run."""

from dataclasses import replace
from typing import TYPE_CHECKING

from merlinpy.network.control.controller import Controller
from merlinpy.network.control.links import LinkEvent

if TYPE_CHECKING:
    from merlinpy.network.control.view import View


class ManualController(Controller):
    """Has no clock: an interval ends when the script asks for a view."""

    _is_link_state_stale = False

    def _start_measuring(self) -> None:
        pass

    def _report_link_event(self, event: LinkEvent) -> None:
        self._is_link_state_stale = True

    def _get_display_name(self) -> str:
        return "script"

    @property
    def view(self) -> View:
        """The latest measurements, with the current link state."""
        view = super().view
        if self._is_link_state_stale:
            view = self._view = replace(view, **self._telemetry.get_link_state())
            self._is_link_state_stale = False
        return view

    def measure_interval(self, now: int) -> View:
        """Return the view of the interval from the previous call at an earlier time to `now`."""
        if now > self.view.time:
            self._view = replace(self.view, **self._measure_until(now))
        return self.view
