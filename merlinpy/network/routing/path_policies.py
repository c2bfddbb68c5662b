"""Source routing through a random intermediate router: always (Valiant), or under congestion (UGAL, PAR)."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.request import PORT_MASK, Request
from merlinpy.network.routing.global_backlogs import GlobalBacklogs
from merlinpy.network.routing.local_view import MAX_INTERMEDIATE_DRAWS, LocalView
from merlinpy.network.routing.path_repair import reset_remaining_path
from merlinpy.network.routing.paths import Paths, count_hops


class PathPolicy:
    """Selects the path of a packet at its source router, when the destination is a different router."""

    reads_path: bool = True  # `choose_path` needs the packet to have a path already

    def choose_path(self, request: Request, table: Paths, destination: i64, has_explicit_path: bool) -> bool:
        """Assign the path and return whether it is nonminimal. `has_explicit_path` means `set_path` was called."""
        raise NotImplementedError


@final
class _NonminimalPath:
    """Two table paths, each sampled by weight, concatenated at a random intermediate router."""

    def __init__(self, view: LocalView) -> None:
        self._view: Final = view
        self._intermediate: i64 = 0
        self._first_index: i64 = 0
        self._second_index: i64 = 0
        self.hop_count: i64 = 0

    def draw_path(self, table: Paths, destination: i64) -> bool:
        view = self._view
        for _ in range(MAX_INTERMEDIATE_DRAWS):
            intermediate_router = view.draw_intermediate(destination)
            if (
                intermediate_router >= 0
                and table.count_paths(view.router, intermediate_router)
                and table.count_paths(intermediate_router, destination)
            ):
                self._intermediate = intermediate_router
                self._first_index = table.choose_path(view.router, intermediate_router, view.draw_uniform())
                self._second_index = table.choose_path(intermediate_router, destination, view.draw_uniform())
                self.hop_count = table.get_length(view.router, intermediate_router, self._first_index)
                self.hop_count += table.get_length(intermediate_router, destination, self._second_index)
                return True
        return False

    def get_first_port(self, table: Paths) -> i64:
        table.select_path(self._view.router, self._intermediate, self._first_index)
        return table.selected.steps[table.selected.start] & PORT_MASK

    def sum_delays(self, backlogs: GlobalBacklogs, table: Paths, destination: i64, flits: i64) -> i64:
        view, selected = self._view, table.selected
        table.select_path(view.router, self._intermediate, self._first_index)
        first_delay = backlogs.sum_delays(view, view.router, selected.steps, selected.start, flits)
        table.select_path(self._intermediate, destination, self._second_index)
        return first_delay + backlogs.sum_delays(view, self._intermediate, selected.steps, selected.start, flits)

    def assign_path(self, request: Request, table: Paths, destination: i64) -> None:
        """Replace the steps that `request` has not taken yet."""
        steps = reset_remaining_path(request, request.cursor - request.path_start, self.hop_count)
        table.select_path(self._view.router, self._intermediate, self._first_index)
        offset = table.selected.copy_steps(steps, request.cursor)
        table.select_path(self._intermediate, destination, self._second_index)
        table.selected.copy_steps(steps, offset)


@final
class Valiant(PathPolicy):
    def __init__(self, view: LocalView) -> None:
        self._path: Final = _NonminimalPath(view)

    def choose_path(self, request: Request, table: Paths, destination: i64, has_explicit_path: bool) -> bool:
        if has_explicit_path or not self._path.draw_path(table, destination):
            return False
        self._path.assign_path(request, table, destination)
        return True


@final
class LoadAdaptivePolicy(PathPolicy):
    """UGAL-L: the cost of a path is the backlog of its first link times its hop count.

    With `backlogs`, UGAL-G: the cost is the sum of the backlogs and transmission times of all its links.
    """

    def __init__(self, view: LocalView, candidate_count: i64, max_hops: i64, backlogs: GlobalBacklogs | None) -> None:
        self._max_hops: Final = max_hops
        self._backlogs: Final = backlogs
        self._view: Final = view
        self._candidate_count: Final = candidate_count
        self._best_path = _NonminimalPath(view)
        self._candidate_path = _NonminimalPath(view)

    def choose_path(self, request: Request, table: Paths, destination: i64, has_explicit_path: bool) -> bool:
        view = self._view
        backlogs = self._backlogs
        port = request.steps[request.cursor] & PORT_MASK
        if backlogs is None:
            min_cost = view.get_mean_backlog(port) - view.get_bias_time(port, request)
            if min_cost <= 0:
                return False
            min_cost *= count_hops(request.steps, request.cursor)
        else:
            min_cost = backlogs.sum_delays(view, view.router, request.steps, request.cursor, 0)
            if min_cost <= view.get_bias_time(port, request):
                return False
            min_cost = backlogs.sum_delays(view, view.router, request.steps, request.cursor, request.flits)
            min_cost -= view.get_bias_time(port, request)
        has_better_path = False
        for _ in range(self._candidate_count):
            candidate = self._candidate_path
            if not candidate.draw_path(table, destination):
                break
            if request.cursor - request.path_start + candidate.hop_count > self._max_hops:
                continue
            if backlogs is None:
                cost = view.get_mean_backlog(candidate.get_first_port(table)) * candidate.hop_count
            else:
                cost = candidate.sum_delays(backlogs, table, destination, request.flits)
            if cost < min_cost or (
                has_better_path and cost == min_cost and candidate.hop_count < self._best_path.hop_count
            ):
                min_cost = cost
                has_better_path = True
                self._candidate_path = self._best_path
                self._best_path = candidate
        if has_better_path:
            self._best_path.assign_path(request, table, destination)
        return has_better_path
