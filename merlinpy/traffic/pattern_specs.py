"""Each pattern's parameters and the demand matrix they define, used by both simulation and load prediction."""

import math
import os
import re
from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, boolean, declare, integer, one_of, param, parse_fraction, several
from merlinpy.engine.rng import Mersenne
from merlinpy.network.routing.demand import EMPTY_ROW, Demand, DemandRow
from merlinpy.traffic.seeds import derive_seed

if TYPE_CHECKING:
    from merlinpy.traffic.placement import JobPlacement


class PatternSpec(Params):
    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        raise NotImplementedError

    def allows_idle_endpoints(self) -> bool:
        """Return True if an endpoint whose only target is itself sends nothing, False if that is an error."""
        return True


def _parse_shape(value: Any) -> tuple[int, ...]:
    return several(integer(1))(re.split("[x,]", value.strip("[]")) if isinstance(value, str) else value)


def check_endpoints(name: str, endpoints: tuple[int, ...], size: int) -> None:
    if endpoints and max(endpoints) >= size:
        raise ConfigError(f"{name} names endpoint {max(endpoints)}, and the job's endpoints are 0 to {size - 1}.")
    if len(set(endpoints)) < len(endpoints):
        raise ConfigError(f"{name} names an endpoint twice.")


@declare
class UniformSpec(PatternSpec):
    min: int = param(integer(0), "The lowest destination.", 0)
    max: int | None = param(integer(0), "The highest destination. Unset, it is the job's last endpoint.", None)

    def get_destinations(self, size: int) -> range:
        last_target = size - 1 if self.max is None else self.max
        if not self.min <= last_target < size:
            raise ConfigError(f"min and max must be in order, and below the job's size of {size}.")
        return range(self.min, last_target + 1)

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        destinations = self.get_destinations(placement.size)
        rows = [DemandRow((0,), (1.0,))] * placement.size
        if len(destinations) == 1:
            rows[destinations[0]] = EMPTY_ROW
        return Demand([destinations], rows)


@declare
class ShiftSpec(PatternSpec):
    shift: int = param(integer(), "Endpoint i sends to i + shift, modulo the job's size.")

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        return Demand.from_targets((i + self.shift) % placement.size for i in range(placement.size))

    def allows_idle_endpoints(self) -> bool:
        return False


@declare
class BitComplementSpec(PatternSpec):
    silent_middle: bool = param(boolean, "In a job of odd size, let the middle endpoint send nothing.", False)

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        return Demand.from_targets(reversed(range(placement.size)))

    def allows_idle_endpoints(self) -> bool:
        return self.silent_middle


@declare
class PermutationSpec(PatternSpec):
    order: tuple[int, ...] | None = param(
        several(integer(0)), "Endpoint i sends to order[i]. Unset, it is drawn from the job's seed.", None
    )

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        endpoint_count = placement.size
        if self.order is not None:
            check_endpoints("order", self.order, endpoint_count)
            if len(self.order) != endpoint_count:
                raise ConfigError(f"order has {len(self.order)} entries, and the job has {endpoint_count} endpoints.")
            return Demand.from_targets(self.order)
        rng = Mersenne(derive_seed(seed, "permutation"))
        targets = list(range(endpoint_count))
        while endpoint_count > 1 and any(target == sender for sender, target in enumerate(targets)):
            for index in range(endpoint_count - 1, 0, -1):
                swap_index = int(rng.next_uniform() * (index + 1))
                targets[index], targets[swap_index] = targets[swap_index], targets[index]
        return Demand.from_targets(targets)


@declare
class TransposeSpec(PatternSpec):
    rows: int | None = param(integer(2), "Rows of the matrix of endpoints. Default: the most nearly square.", None)

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        job_size = placement.size
        side_length = math.isqrt(job_size)
        row_count = self.rows or next(
            (divisor for divisor in range(side_length, 1, -1) if job_size % divisor == 0), side_length
        )
        column_count = job_size // row_count
        if min(row_count, column_count) < 2:
            raise ConfigError(
                f"a transpose needs 2 rows and 2 columns, and {job_size} endpoints give {row_count} x {column_count}."
            )
        targets = [i % column_count * row_count + i // column_count for i in range(row_count * column_count)]
        demand = Demand.from_targets([*targets, *range(len(targets), job_size)])
        if row_count != column_count or row_count * column_count != job_size:
            demand.notes.append(
                f"The {job_size} endpoints are transposed as a grid of {row_count} rows and {column_count} columns."
            )
        return demand


@declare
class TornadoSpec(PatternSpec):
    shape: tuple[int, ...] | None = param(
        _parse_shape, "The torus's routers, such as '8x8', fastest dimension first. Unset: one ring of endpoints.", None
    )

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        shape = self.shape or (placement.size,)
        endpoints_per_router, remainder = divmod(placement.size, math.prod(shape))
        if remainder:
            raise ConfigError(
                f"{placement.size} endpoints do not divide evenly among shape's {math.prod(shape)} routers."
            )

        def get_target(endpoint: int) -> int:
            stride = endpoints_per_router
            for ring_size in shape:
                coordinate = endpoint // stride % ring_size
                endpoint += ((coordinate + (ring_size - 1) // 2) % ring_size - coordinate) * stride
                stride *= ring_size
            return endpoint

        return Demand.from_targets(map(get_target, range(placement.size)))


@declare
class HotSpotSpec(PatternSpec):
    hot_spots: tuple[int, ...] = param(several(integer(0)), "The endpoints that receive extra traffic.", 0)
    hot_share: float = param(parse_fraction, "Fraction of packets sent to the hot spots. The others are uniform.", 0.1)

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        if not self.hot_spots:
            raise ConfigError("hot_spots is empty. Name at least one endpoint.")
        check_endpoints("hot_spots", self.hot_spots, placement.size)
        rows = [DemandRow((0, 1), (self.hot_share, 1 - self.hot_share))] * placement.size
        if len(self.hot_spots) == 1:
            rows[self.hot_spots[0]] = DemandRow((1,), (1 - self.hot_share,)) if placement.size > 1 else EMPTY_ROW
        return Demand([self.hot_spots, range(placement.size)], rows)


@declare
class WorstCaseSpec(PatternSpec):
    method: str = param(
        one_of("bottleneck", "longest"),
        "bottleneck overloads single links under minimal routing; longest maximizes the total hop count.",
        "bottleneck",
    )

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        from merlinpy.traffic.worst_case import find_worst_permutation

        return Demand.from_targets(find_worst_permutation(placement, self.method == "bottleneck"))


@declare
class MatrixSpec(PatternSpec):
    file: str = param(os.fspath, "A square grid of demands, or a list with the columns src, dst and demand.")
    between: str | None = param(
        one_of("endpoints", "routers"), "What the labels denote: endpoints or routers. Default: inferred.", None
    )
    scale: str = param(
        one_of("busiest", "rows", "none"),
        "Which senders offer the full load: the busiest, or all rows. With none, entries are fractions of the load.",
        "busiest",
    )

    def compute_demand(self, placement: JobPlacement, seed: int) -> Demand:
        from merlinpy.traffic.matrix import read_matrix_demand

        return read_matrix_demand(self.file, placement, self.between, self.scale)


def build_demand(spec: PatternSpec, placement: JobPlacement, seed: int) -> Demand:
    """Return the demand of `spec`. Raise ConfigError if no endpoint sends."""
    demand = spec.compute_demand(placement, seed)
    idle_count = demand.get_send_rates().count(0)
    if idle_count == placement.size:
        raise ConfigError(
            f"the pattern gives each of {placement.size} endpoint(s) no target but itself. Change it or the job's size."
        )
    if idle_count:
        demand.notes.append(f"{idle_count} of {placement.size} endpoints send nothing, and do not count in 'accepted'.")
    return demand
