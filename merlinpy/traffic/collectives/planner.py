"""Converts a job's collective calls into schedules, which are cached and shared by all of its ranks."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from merlinpy.traffic.collectives.call import CollectiveCall
from merlinpy.traffic.collectives.library import CollectivePlan, needs_cost_model, select_schedule
from merlinpy.traffic.collectives.schedule import Schedule

if TYPE_CHECKING:
    from merlinpy.traffic.collectives.cost.flow_routes import RouteProvider
    from merlinpy.traffic.collectives.cost.selection import CostModelSelector
    from merlinpy.traffic.messages.rank import Rank


class CollectivePlanner:
    def __init__(self, rank: Rank, library: Any) -> None:
        self._rank = rank  # any rank of the job
        self._calls: dict[Hashable, CollectiveCall] = {}
        self._plans: dict[int, CollectivePlan] = {}
        self._schedules: dict[Hashable, Schedule] = {}
        self._library = library

    @classmethod
    def get_instance(cls, rank: Rank, library: Any) -> CollectivePlanner:
        return rank._context.run_context.get_shared((CollectivePlanner, rank.nic.job()), lambda: cls(rank, library))

    def parse_call(
        self, operation: Any, size: Any, algorithm: Any, ranks: Any, options: Mapping[str, Any]
    ) -> CollectiveCall:
        """Validate the arguments of a call. The result is cached, since every rank passes the same arguments."""
        ranks = tuple(ranks) if isinstance(ranks, Iterable) and not isinstance(ranks, str | range) else ranks
        cache_key = (operation, size, algorithm, ranks, *options.items())
        with suppress(KeyError, TypeError):  # not cached yet, or an unhashable argument that `parse` rejects
            return self._calls[cache_key]
        call = self._calls[cache_key] = CollectiveCall.parse(
            self._rank.ranks, operation, size, algorithm, ranks, options
        )
        return call

    def get_plan(self, call: CollectiveCall) -> CollectivePlan:
        if call.context not in self._plans:
            self._plans[call.context] = (
                CollectivePlan(self._get_schedule(call), call.size)
                if self._library is None
                else self._library.plan_collective(call, self.routes)
            )
        return self._plans[call.context]

    def _get_schedule(self, call: CollectiveCall) -> Schedule:
        """Calls that differ only in their size and members share a schedule, unless a cost model selects it."""
        key = call if needs_cost_model(call) else (call.operation, call.algorithm, len(call.members), call.options)
        if key not in self._schedules:
            self._schedules[key] = select_schedule(call, lambda: self.cost_models.create_cost_model(call.members))
        return self._schedules[key]

    @cached_property
    def cost_models(self) -> CostModelSelector:
        from merlinpy.traffic.collectives.cost.selection import CostModelSelector

        return CostModelSelector(self._rank)

    @cached_property
    def routes(self) -> RouteProvider:
        return self.cost_models.create_routes()
