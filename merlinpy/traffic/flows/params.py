"""Parameters of packet sources and of the job of flows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Convert, Params, anything, declare, number, param, positive
from merlinpy.engine.units import picoseconds
from merlinpy.network.routing.params import fold_seed
from merlinpy.network.transports.params import parse_packet_size
from merlinpy.traffic.params import EndpointParams


class DistributionSpec(NamedTuple):
    """Exponential if `mean` is set. Otherwise uniform from `low` to `high`, and discrete if `step` is set."""

    low: float
    high: float
    step: float = 0
    mean: float = 0


def _make_distribution_converter(parse_quantity: Convert[int], example: str) -> Convert[DistributionSpec]:
    def convert_distribution(value: Any) -> DistributionSpec:
        if isinstance(value, DistributionSpec):
            return value
        match value if isinstance(value, list | tuple) else ("uniform", value, value):
            case ("uniform", low, high) if 0 <= parse_quantity(low) <= parse_quantity(high) > 0:
                return DistributionSpec(parse_quantity(low), parse_quantity(high))
            case ("exponential", mean) if parse_quantity(mean):
                return DistributionSpec(0, 0, mean=parse_quantity(mean))
        raise ConfigError(
            f"{value!r} is no distribution of positive values. Write {example!r}, ('uniform', low, high) or "
            "('exponential', mean)."
        )

    return convert_distribution


@declare
class SourceParams(Params):
    packet_size: DistributionSpec = param(
        _make_distribution_converter(parse_packet_size, "1kB"),
        "A size, ('uniform', low, high) or ('exponential', mean).",
        "1kB",
    )
    gap: DistributionSpec | None = param(
        _make_distribution_converter(picoseconds, "1us"),
        "The time between packets, in the same forms. Default: as fast as the transport sends.",
        None,
    )


class FlowSpec(NamedTuple):
    """One flow of a FlowJob. `src` and `dst` are endpoint ids; times are picoseconds and sizes bytes."""

    id: int
    src: int
    dst: int
    size: int | None
    duration: int | None
    start: int = 0
    after: tuple[int, ...] = ()
    path: tuple[int, ...] | None = None
    priority: int = 0
    source: Any = None
    transport: Any = None
    stream: int = 0  # flows with the same random stream draw the same gaps and sizes
    is_size_exact: bool = True  # the last packet is shortened to fit `size`
    polling: tuple[int, int] | None = None  # (first tick, period): the first write waits for the next tick
    host_ids: tuple[int, int] | None = None  # `src` and `dst` as the input file numbers them, for the results


@declare
class FlowJobParams(EndpointParams):
    flows: Iterable[FlowSpec] = param(anything, "The flows that addFlow has added.", (), internal=True)
    observer: Any = param(anything, "A FlowObserver.", None, internal=True)
    run_for: int | None = param(picoseconds, "The duration of the job. Default: until all its flows have ended.", None)
    seed: int = param(fold_seed, "The random seed of the packet sources and of the Poisson flows.", 0)
    flow_file: Any = param(anything, "A file of flows in HPCC's format.", None)
    flow_sizes: Any = param(
        anything, "Adds Poisson flows with this size CDF: a file, or a list of (bytes, percentage).", None
    )
    load: float | None = param(
        positive(number), "The Poisson flows' load, as a fraction of each endpoint's link. Default: 0.3.", None
    )
    duration: int | None = param(
        positive(picoseconds), "The time during which Poisson flows start. Default: that of 5,000 flows.", None
    )
