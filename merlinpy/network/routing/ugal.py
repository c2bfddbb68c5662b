"""SST's adaptive source-routing algorithms UGAL and UGAL_THRESHOLD, which run at the source router."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.intrinsics import store_integer
from merlinpy.engine.request import PATH_END, PORT_BITS, PORT_MASK, Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.routing.connected_components import ConnectedComponents
from merlinpy.network.routing.path_policies import PathPolicy
from merlinpy.network.routing.paths import Paths

MAX_MINIMAL_CANDIDATES: Final = 64
"""Maximum number of enumerated shortest paths compared per packet. They are evenly spaced from a random offset."""
_DRAWS_PER_CANDIDATE: Final = 10  # intermediate router draws per nonminimal candidate


@final
class _Candidate:
    """A candidate path. Most are rejected on their first segment, so the second segment is fetched lazily."""

    def __init__(self) -> None:
        self.steps: Final = vec[i64]([PATH_END] * 8)
        self.length: i64 = 0
        self.cost: i64 = 0
        self.pending_index: i64 = -1  # table index of the second segment that is not yet appended, or -1

    def reset_path(self, steps: vec[i64], start: i64) -> None:
        self.length = 0
        self.pending_index = -1
        self._append_steps(steps, start)

    def append_pending_segment(self, table: Paths, destination: i64) -> None:
        if self.pending_index >= 0:
            table.select_path(self.steps[self.length - 1] >> PORT_BITS, destination, self.pending_index)
            self._append_steps(table.selected.steps, table.selected.start)
            self.pending_index = -1

    def _append_steps(self, steps: vec[i64], start: i64) -> None:
        end_index = self.length
        while True:
            if end_index == len(self.steps):
                self.steps = append(self.steps, PATH_END)  # type: ignore[misc]
            step = steps[start]
            store_integer(self.steps, end_index, step)
            if step == PATH_END:
                break
            start += 1
            end_index += 1
        self.length = end_index

    def compare_steps(self, other: _Candidate, table: Paths, destination: i64) -> i64:
        """Compare with `other` lexicographically by router id. Return a negative, zero or positive value."""
        i: i64 = 0
        while True:
            if i == self.length:
                self.append_pending_segment(table, destination)
            if i == other.length:
                other.append_pending_segment(table, destination)
            if self.steps[i] != other.steps[i] or self.steps[i] == PATH_END:
                return self.steps[i] - other.steps[i]
            i += 1

    def truncate_at(self, router: i64) -> vec[i64]:
        """Return a copy of the steps that ends at the first occurrence of `router`."""
        end_index: i64 = 0
        while self.steps[end_index] >> PORT_BITS != router:
            end_index += 1
        steps = self.steps[: end_index + 2]
        steps[end_index + 1] = PATH_END
        return steps


@final
class Ugal(PathPolicy):
    """Compares the table's paths with nonminimal paths through random routers, by local output queue lengths."""

    def __init__(
        self,
        routing: Routing,
        components: ConnectedComponents,
        rng: XorShift,
        nonminimal_count: i64,
        first_vc: i64,
        threshold: float | None,
    ) -> None:
        self.reads_path = False
        self._routing: Final = routing
        self._router: Final = routing.router_id
        self._components: Final = components
        self._rng: Final = rng
        self._nonminimal_count: Final = nonminimal_count
        self._first_vc: Final = first_vc
        self._uses_threshold: Final = threshold is not None
        self._threshold: Final = 0.0 if threshold is None else threshold
        self._candidates: Final = vec[_Candidate]()  # nonminimal ones, then minimal ones, then unused objects
        self._candidate_count: i64 = 0
        self._ties: Final = vec[i64]()

    def choose_path(self, request: Request, table: Paths, destination: i64, has_explicit_path: bool) -> bool:
        """Assign the best candidate. With `has_explicit_path`, that path is the only minimal candidate."""
        self._candidate_count = 0
        self._add_nonminimal_paths(table, destination)
        first_minimal_index = self._candidate_count
        if has_explicit_path:
            self._add_minimal_path(request.steps, request.path_start, table, destination)
        else:
            path_count = table.count_paths(self._router, destination)
            if path_count == 0:
                raise ConfigError(f"routing_table has no path from router {self._router} to router {destination}.")
            stride: i64 = 1
            index: i64 = 0
            if path_count > MAX_MINIMAL_CANDIDATES and table.is_computed(self._router, destination):
                stride = (path_count + MAX_MINIMAL_CANDIDATES - 1) // MAX_MINIMAL_CANDIDATES
                index = self._rng.next_below(stride)
            while index < path_count:
                table.select_path(self._router, destination, index)
                self._add_minimal_path(table.selected.steps, table.selected.start, table, destination)
                index += stride
        best_index = (
            self._select_by_threshold(first_minimal_index)
            if self._uses_threshold
            else self._select_min_cost(table, destination)
        )
        path = self._candidates[best_index]
        path.append_pending_segment(table, destination)
        request.assign_path(path.truncate_at(destination), 0)
        return (
            best_index < first_minimal_index and self._find_duplicate(path, first_minimal_index, table, destination) < 0
        )

    def _start_candidate(self, steps: vec[i64], start: i64) -> _Candidate:
        """Initialize the candidate at index `_candidate_count`. The caller increments the count to keep it."""
        if self._candidate_count == len(self._candidates):
            self._candidates = append(self._candidates, _Candidate())  # type: ignore[misc]
            self._ties = append(self._ties, 0)  # type: ignore[misc]
        path = self._candidates[self._candidate_count]
        path.reset_path(steps, start)
        return path

    def _get_queue_length(self, path: _Candidate) -> i64:
        return self._routing.queue_length(path.steps[0] & PORT_MASK, self._first_vc)

    def _find_duplicate(self, path: _Candidate, start_index: i64, table: Paths, destination: i64) -> i64:
        """Return the index, at least `start_index`, of a candidate equal to `path`, or -1."""
        step = path.steps[0]
        for index in range(start_index, self._candidate_count):
            if (
                self._candidates[index].steps[0] == step
                and path.compare_steps(self._candidates[index], table, destination) == 0
            ):
                return index
        return -1

    def _add_nonminimal_paths(self, table: Paths, destination: i64) -> None:
        for _draw in range(self._nonminimal_count * _DRAWS_PER_CANDIDATE):
            intermediate_router = self._rng.next_below_64(table.graph.size)
            if (
                intermediate_router == self._router
                or intermediate_router == destination
                or table.graph.adjacency.is_terminal(intermediate_router)
                or not table.draw_path(self._router, intermediate_router, self._rng)
            ):
                continue
            second_segment_count = table.count_paths(intermediate_router, destination)
            if second_segment_count == 0 or self._components.is_disconnected(self._router, intermediate_router):
                continue
            path = self._start_candidate(table.selected.steps, table.selected.start)
            path.pending_index = self._rng.next_below(second_segment_count)
            hop_count = path.length
            if self._uses_threshold or self._find_duplicate(path, 0, table, destination) < 0:
                path.cost = (
                    self._get_queue_length(path)
                    if self._uses_threshold
                    else 2 * hop_count * self._get_queue_length(path)
                )
                self._candidate_count += 1
                if self._candidate_count == self._nonminimal_count:
                    return

    def _add_minimal_path(self, steps: vec[i64], start: i64, table: Paths, destination: i64) -> None:
        path = self._start_candidate(steps, start)
        path.cost = self._get_queue_length(path)
        if not self._uses_threshold:
            path.cost *= path.length
            duplicate_index = self._find_duplicate(path, 0, table, destination)
            if duplicate_index >= 0:
                self._candidates[duplicate_index].cost = 1 << 60  # exclude the nonminimal duplicate from selection
        self._candidate_count += 1

    def _find_min_cost_index(self, start_index: i64, end_index: i64) -> i64:
        best_index = start_index
        for index in range(start_index + 1, end_index):
            best_index = index if self._candidates[index].cost < self._candidates[best_index].cost else best_index
        return best_index

    def _select_by_threshold(self, first_minimal_index: i64) -> i64:
        minimal_index = self._find_min_cost_index(first_minimal_index, self._candidate_count)
        nonminimal_index = self._find_min_cost_index(0, first_minimal_index)
        cost_limit = i64(float(self._candidates[nonminimal_index].cost) * self._threshold)
        return (
            nonminimal_index
            if first_minimal_index and self._candidates[minimal_index].cost > cost_limit
            else minimal_index
        )

    def _select_min_cost(self, table: Paths, destination: i64) -> i64:
        """Return a random minimum-cost candidate. Ties are ordered lexicographically by router id, as in SST."""
        candidate_paths = self._candidates
        min_cost = candidate_paths[self._find_min_cost_index(0, self._candidate_count)].cost
        tie_indices = self._ties
        tie_count: i64 = 0
        for index in range(self._candidate_count):
            if candidate_paths[index].cost == min_cost:
                position = tie_count
                while (
                    position > 0
                    and candidate_paths[tie_indices[position - 1]].compare_steps(
                        candidate_paths[index], table, destination
                    )
                    > 0
                ):
                    tie_indices[position] = tie_indices[position - 1]
                    position -= 1
                tie_indices[position] = index
                tie_count += 1
        return tie_indices[self._rng.next_below(tie_count)]
