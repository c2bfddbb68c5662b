"""Traffic patterns, which select the destination of each packet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.rng import WORD_MASK, Mersenne
from merlinpy.network.routing.demand import EMPTY_ROW, Demand, DemandRow
from merlinpy.traffic import pattern_specs
from merlinpy.traffic.placement import JobPlacement
from merlinpy.traffic.seeds import derive_seed

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Pattern(SubComponent):
    """One instance per endpoint. `endpoint_id` is valid from `start` on. `seed` is the job's seed."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.num_peers: Final[i64] = context.parent_arguments["num_peers"]
        self.seed: Final[int] = context.parent_arguments["seed"]
        self.endpoint_id: i64 = -1

    def start(self) -> None:
        """Called before the run, after `endpoint_id` is set."""

    def rate(self) -> float:
        """Return the fraction of the offered load that this endpoint sends. 0 disables sending."""
        return 1.0

    def next_target(self) -> i64:
        """Return the destination of the next packet. Called again if the result is the sender's own id."""
        raise NotImplementedError

    def targets(self) -> Sequence[int] | None:
        """Return all destinations, for validation before the run. None is the whole job; empty skips validation."""
        return ()

    @final
    def _create_rng(self) -> Mersenne:
        """Create this endpoint's generator. Seed 0 reproduces SST's sequence."""
        return Mersenne(derive_seed(self.seed, "targets", self.endpoint_id) if self.seed else self.endpoint_id)


@mypyc_attr(allow_interpreted_subclasses=True)
class Uniform(Pattern):
    """Selects any other endpoint with equal probability."""

    Params: ClassVar[Any] = pattern_specs.UniformSpec

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        destinations = self.params.get_destinations(self.num_peers)
        self._first_target: Final[i64] = destinations[0]
        self._target_count: Final[i64] = len(destinations)
        self._rng = Mersenne(0)

    def start(self) -> None:
        self._rng = self._create_rng()

    def next_target(self) -> i64:
        numerator = self._rng.next_numerator()
        scaled_numerator = numerator * self._target_count
        target_index = (scaled_numerator & 0x7FFFFFFFFFFFFFFF) // WORD_MASK  # the mask removes sign handling
        # For a value exactly on a bin boundary, reproduce SST's floating-point comparison.
        if (
            scaled_numerator == target_index * WORD_MASK
            and target_index
            and float(numerator) / 4294967295.0 <= float(target_index) * (1 / float(self._target_count))
        ):
            target_index -= 1
        return self._first_target + target_index

    def targets(self) -> Sequence[int] | None:
        if self._target_count == self.num_peers and self._target_count > 1:
            return None
        return range(int(self._first_target), int(self._first_target + self._target_count))


@final
class _GroupSampler:
    """Samples a destination group from one row of a demand matrix."""

    def __init__(self, row: DemandRow) -> None:
        self.groups = vec[i64]()
        self._cumulative_weights = vec[float]()  # prefix sums of the weights
        total_weight = 0.0
        for group, weight in zip(row.groups, row.fractions, strict=True):
            if weight > 0:
                total_weight += weight
                self.groups = append(self.groups, group)
                self._cumulative_weights = append(self._cumulative_weights, total_weight)

    def draw_group(self, rng: Mersenne) -> i64:
        low_index: i64 = 0
        high_index = len(self._cumulative_weights) - 1
        if high_index > 0:
            sample = rng.next_uniform() * self._cumulative_weights[high_index]
            while low_index < high_index:
                middle_index = (low_index + high_index) >> 1
                if sample < self._cumulative_weights[middle_index]:
                    high_index = middle_index
                else:
                    low_index = middle_index + 1
        return self.groups[low_index]


@final
class _DemandTable:
    """A demand matrix with its samplers, shared by all endpoints of a job."""

    def __init__(self, demand: Demand) -> None:
        self.demand: Final = demand
        self.members: Final = vec[vec[i64]]([vec[i64](group) for group in demand.groups])
        self.samplers: Final = {row: _GroupSampler(row) for row in set(demand.rows)}
        self._cached_sampler: _GroupSampler | None = None  # endpoints of one router often have the same sampler
        self._cached_targets: tuple[int, ...] | None = None

    def get_targets(self, sampler: _GroupSampler) -> tuple[int, ...] | None:
        if sampler is not self._cached_sampler:
            groups = [self.demand.groups[group] for group in sampler.groups]
            covers_job = any(len(group) == len(self.demand.rows) for group in groups)
            self._cached_targets = (
                None if covers_job else tuple(sorted({int(member) for group in groups for member in group}))
            )
            self._cached_sampler = sampler
        return self._cached_targets


@mypyc_attr(allow_interpreted_subclasses=True)
class DemandPattern(Pattern):
    """Samples the demand matrix that its `Params`, a `PatternSpec`, computes once per job."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._fixed_target: i64 = -1  # the destination if there is exactly one, else -1
        self._rate = 1.0
        self._table: _DemandTable | None = None
        self._members = vec[vec[i64]]()
        self._sampler = _GroupSampler(EMPTY_ROW)
        self._rng = Mersenne(0)

    def start(self) -> None:
        cache_key = (_DemandTable, self._context.parent_arguments["job"], self._context.node.kind)
        table: _DemandTable = self._context.run_context.get_shared(cache_key, self._make_table)
        row = table.demand.rows[self.endpoint_id]
        self._table = table
        self._members = table.members
        self._sampler = table.samplers[row]
        self._rng = self._create_rng()
        groups = self._sampler.groups
        if len(groups) == 0:
            self._fixed_target = self.endpoint_id
        elif len(groups) == 1 and len(self._members[groups[0]]) == 1:
            self._fixed_target = self._members[groups[0]][0]
        if row.total or self.params.allows_idle_endpoints():
            self._rate = row.total

    @final
    def _make_table(self) -> _DemandTable:
        run_context = self._context.run_context
        placement = JobPlacement.from_job(run_context, self._context.parent_arguments["job"], self.num_peers)
        demand = pattern_specs.build_demand(self.params, placement, self.seed)
        for note in demand.notes:
            run_context.add_note(note)
        return _DemandTable(demand)

    def rate(self) -> float:
        return self._rate

    def next_target(self) -> i64:
        if self._fixed_target >= 0:
            return self._fixed_target
        members = self._members[self._sampler.draw_group(self._rng)]
        if len(members) == 1:
            return members[0]
        while True:
            target = members[self._rng.next_numerator() * len(members) // WORD_MASK]
            if target != self.endpoint_id:
                return target

    def targets(self) -> Sequence[int] | None:
        if self._fixed_target >= 0:
            return [int(self._fixed_target)]
        assert self._table is not None
        return self._table.get_targets(self._sampler)


@mypyc_attr(allow_interpreted_subclasses=True)
class Shift(DemandPattern):
    """Endpoint i sends to i + shift, modulo the job's size."""

    Params: ClassVar[Any] = pattern_specs.ShiftSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class BitComplement(DemandPattern):
    """Endpoint i sends to N - 1 - i, where N is the job's size."""

    Params: ClassVar[Any] = pattern_specs.BitComplementSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class Permutation(DemandPattern):
    """Each endpoint sends to exactly one other endpoint and receives from exactly one."""

    Params: ClassVar[Any] = pattern_specs.PermutationSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class Transpose(DemandPattern):
    """Endpoints form a matrix, and endpoint (row, column) sends to (column, row)."""

    Params: ClassVar[Any] = pattern_specs.TransposeSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class Tornado(DemandPattern):
    """Each endpoint sends ceil(k/2) - 1 routers ahead in every ring of k routers."""

    Params: ClassVar[Any] = pattern_specs.TornadoSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class HotSpot(DemandPattern):
    """Uniform traffic, with a fraction of the packets directed at a few endpoints."""

    Params: ClassVar[Any] = pattern_specs.HotSpotSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class WorstCase(DemandPattern):
    """The permutation that maximizes link load on the network's graph."""

    Params: ClassVar[Any] = pattern_specs.WorstCaseSpec


@mypyc_attr(allow_interpreted_subclasses=True)
class Matrix(DemandPattern):
    """Destinations and rates from a demand matrix in a file."""

    Params: ClassVar[Any] = pattern_specs.MatrixSpec
