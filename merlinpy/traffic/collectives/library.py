"""The interface of a collective library, which decides how each call is carried out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from merlinpy.traffic.collectives.algorithm_registry import get_option_names, make_schedule
from merlinpy.traffic.collectives.call import AUTO, CollectiveCall

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
    from merlinpy.traffic.collectives.cost.model import CostEstimator
    from merlinpy.traffic.collectives.schedule import Schedule

_TUNABLE_OPTIONS = frozenset({"segments", "group_size", "columns"})


class CollectivePlan(NamedTuple):
    """Each rank waits for `delay` ps, and then runs `schedule` on a vector of `size` bytes."""

    schedule: Schedule
    size: int  # includes the overhead of the protocol
    delay: int = 0


class CollectiveLibrary:
    """Base class of collective libraries, for a job's `library`."""

    def plan_collective(self, call: CollectiveCall, routes: RouteProvider) -> CollectivePlan:
        """Return the plan of `call`. Rank i of its schedule is `call.members[i]`, and `routes` connects job ranks."""
        raise NotImplementedError


def needs_cost_model(call: CollectiveCall) -> bool:
    """Return whether `call` leaves its algorithm, segment count or shape unspecified."""
    if call.algorithm == AUTO:
        return True
    return not _TUNABLE_OPTIONS.isdisjoint(get_option_names(call.operation, call.algorithm) - dict(call.options).keys())


def select_schedule(call: CollectiveCall, create_cost_model: Callable[[], CostEstimator]) -> Schedule:
    """Use a cost model to select the algorithm, segment count and shape where `call` leaves them unspecified."""
    options = dict(call.options)
    rank_count = len(call.members) - options.get("servers", 0)
    algorithms = [] if call.algorithm == AUTO else [call.algorithm]
    if not needs_cost_model(call):
        return make_schedule(call.operation, call.algorithm, rank_count, **options)
    from merlinpy.traffic.collectives.cost.ranking import find_fastest

    return find_fastest(create_cost_model(), call.operation, rank_count, call.size, options, algorithms).schedule
