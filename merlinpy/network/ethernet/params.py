"""Parameters of the switch, its schedulers and its drop policies."""

from fractions import Fraction
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import (
    Convert,
    Params,
    anything,
    boolean,
    declare,
    integer,
    number,
    one_of,
    param,
    parse_fraction,
    parse_params,
    positive,
    several,
)
from merlinpy.engine.units import bits, bits_per_second, picoseconds
from merlinpy.network.router.params import PortParams
from merlinpy.network.routing.params import fold_seed

AUTOMATIC_SIZE = "auto"
_PORT_BUFFER_PARAMETERS = (
    "capacity",
    "xoff",
    "xon",
    "pfc_buffer",
    "pfc_drain_interval",
    "pause_refresh",
    "pfc_until_departure",
)


def parse_byte_count(value: Any) -> int:
    """Convert a size such as "4kB" to bytes, rounding up."""
    return -(-bits(value) // 8)


def parse_mtu(value: Any) -> int:
    return integer(65, 10**9)(parse_byte_count(value))


def make_nonempty_list_converter(convert: Convert[Any]) -> Convert[tuple[Any, ...]]:
    def convert_list(value: Any) -> tuple[Any, ...]:
        values = several(convert)(value)
        if not values:
            raise ConfigError("the list is empty. Give one value for each class.")
        return values

    return convert_list


def _make_priority_converter(convert: Convert[int]) -> Convert[tuple[int, ...]]:
    def convert_list(value: Any) -> tuple[int, ...]:
        values = several(convert)(value)
        if len(values) not in (1, 8):
            raise ConfigError(f"there are {len(values)} values. Give one, or one for each of the 8 priorities.")
        return values * 8 if len(values) == 1 else values

    return convert_list


def _parse_buffer_size(value: Any) -> int | str:
    return AUTOMATIC_SIZE if value == AUTOMATIC_SIZE else int(positive(parse_byte_count)(value))


_parse_sizes = _make_priority_converter(parse_byte_count)


@declare
class SwitchParams(PortParams):
    port_overrides: dict[int, tuple[Fraction, float]] | None = param(
        anything,
        "By port: its sending bandwidth, whatever the peer's, and a factor on its buffer.",
        None,
        internal=True,
    )
    latency: int = param(picoseconds, "Switching latency, added to the delay of each outgoing link.", "0ns")
    capacity: int = param(integer(0), "Queue capacity of each port in packets. 0 is unlimited, with no drops.", 1000)
    scheduler: Any = param(anything, "Each port's scheduler: a name, class or object. Default: FIFO.", None)
    drop_policy: Any = param(anything, "Each port's drop policy: a name, class or object. Default: tail drop.", None)
    plain_host_ports: bool = param(
        boolean, "Ports to endpoints use FIFO and tail drop, regardless of scheduler and drop_policy.", False
    )
    pfc: bool = param(boolean, "Priority flow control: pause the sender instead of dropping.", False)
    xoff: tuple[int, ...] = param(
        _parse_sizes, "Ingress occupancy at which PFC pauses. One value, or one per priority.", "64KiB"
    )
    xon: tuple[int, ...] = param(_parse_sizes, "Ingress occupancy at which PFC resumes.", "48KiB")
    pause_quanta: tuple[int, ...] = param(
        _make_priority_converter(integer(0, 65_535)),
        "Pause duration in units of 512 bit times. 0 makes a priority lossy.",
        65_535,
    )
    pfc_buffer: tuple[int, ...] = param(_parse_sizes, "Ingress buffer size. 0B is unlimited.", "0B")
    pfc_drain_interval: int = param(picoseconds, "A blocked ingress retries at multiples of this. 0 is at once.", "0ns")
    pause_refresh: int | None = param(
        positive(picoseconds), "Time between pause frames. By default a pause is refreshed when it expires.", None
    )
    pfc_until_departure: bool = param(
        boolean,
        "Packets count towards xoff until they leave the switch, and not only while their output is full.",
        False,
    )
    shared_buffer: int | str | None = param(
        _parse_buffer_size,
        "One buffer for all ports, in place of capacity and xoff: a size, or auto for 32MiB per 100Gb/s of link_bw.",
        None,
    )
    buffer_alpha: float = param(
        positive(number), "The dynamic threshold of a shared buffer, as a multiple of its free bytes.", 0.125
    )
    headroom: int | None = param(
        parse_byte_count,
        "Shared buffer: bytes of each ingress beyond its threshold. Default: 3 link delays and 2 jumbo frames.",
        None,
    )
    time_grain: int = param(positive(picoseconds), "Time resolution: all delays round up to a multiple of it.", "1ps")


def check_buffer_parameters(params: Any) -> None:
    """Raise ConfigError for a parameter that has no effect on the switch's kind of buffer."""
    is_shared = params.shared_buffer is not None
    for name in _PORT_BUFFER_PARAMETERS if is_shared else ("buffer_alpha", "headroom"):
        if getattr(params, name) != getattr(SwitchParams, name):
            raise ConfigError(f"{name} has no effect {'with' if is_shared else 'without'} a shared_buffer.")


@declare
class SchedulerParams(Params):
    classes_by: str = param(
        one_of("priority", "flow"),
        "A packet's class is its priority or its flow id, modulo the number of classes.",
        "priority",
    )


@declare
class StrictPriorityParams(SchedulerParams):
    priorities: tuple[int, ...] = param(
        make_nonempty_list_converter(integer()),
        "The priority of each class. The highest is served first.",
        (0, 1, 2, 3, 4, 5, 6, 7),
    )


@declare
class WeightedParams(SchedulerParams):
    weights: tuple[int, ...] = param(make_nonempty_list_converter(integer(1)), "The weight of each class.")


@declare
class DrrParams(WeightedParams):
    quantum: int = param(positive(parse_byte_count), "Bytes per round for the class with the minimum weight.", "1500B")


@declare
class VirtualClockParams(SchedulerParams):
    vticks: tuple[float, ...] = param(
        make_nonempty_list_converter(positive(number)),
        "Seconds per bit of each class: the inverse of its reserved rate.",
        1.0,
    )
    equal_tags: str = param(
        one_of("arrival", "heap"), "Order of packets with equal tags: by arrival, or Days' heap order.", "arrival"
    )


@declare
class EcnThresholdParams(Params):
    threshold: float = param(
        positive(parse_fraction), "Queue length at which marking starts, as a fraction of capacity.", 0.8
    )


def _parse_thresholds_by_bandwidth(value: Any) -> dict[Fraction, Any]:
    return {bits_per_second(bandwidth): parse_params(EcnParams, row) for bandwidth, row in dict(value).items()}


@declare
class EcnParams(Params):
    kmin: int | None = param(
        parse_byte_count, "Queue size up to which nothing is marked. Default: 1us of the port, at least 5kB.", None
    )
    kmax: int | None = param(
        parse_byte_count, "Queue size above which all is marked. Default: 40us of the port, at least 500kB.", None
    )
    pmax: float = param(parse_fraction, "The marking probability at kmax.", 0.01)
    by_bandwidth: dict[Fraction, Any] | None = param(
        _parse_thresholds_by_bandwidth, "In place of those three: {bandwidth: {'kmin': ..., ...}} for every port.", None
    )
    mark_on: str = param(
        one_of("departure", "arrival"),
        "departure: by the bytes behind a packet. arrival: by the queue with it.",
        "departure",
    )
    max_queue: int | None = param(positive(parse_byte_count), "Drop a packet that would make the queue larger.", None)
    seed: int = param(fold_seed, "The random seed. Each port has an independent stream.", 0)


@declare
class TrimmingParams(Params):
    buffer_size: int | None = param(
        positive(parse_byte_count),
        "The data queue, with the packet being sent. Default: 1 bandwidth-delay product (BDP), or 5 without trim.",
        None,
    )
    kmin: int | None = param(parse_byte_count, "No marks up to this many queued bytes. Default: 0.2 BDP.", None)
    kmax: int | None = param(parse_byte_count, "Above this, every packet is marked. Default: 0.8 BDP.", None)
    mtu: int = param(parse_mtu, "The packet size with which those defaults are computed.", "4150B")
    trim: bool = param(boolean, "Trim packets that do not fit. If false, they are dropped.", True)
    trim_size: int = param(positive(parse_byte_count), "The size of a trimmed packet.", "64B")
    mark_host_ports: bool = param(boolean, "Ports to endpoints mark too. Receiver credits make that needless.", True)
    seed: int = param(fold_seed, "The random seed. Each port has an independent stream.", 0)


@declare
class RedParams(Params):
    min_threshold: float = param(
        parse_fraction, "Average queue length at which drops start, as a fraction of capacity.", 0.7
    )
    max_threshold: float = param(
        parse_fraction, "Average queue length at which every packet is dropped, likewise.", 0.9
    )
    max_probability: float = param(parse_fraction, "The drop probability just below max_threshold.", 0.8)
    weight: float = param(
        positive(parse_fraction), "The weight of each queue length sample in the moving average.", 1 / 512
    )
    idle_decay: bool = param(boolean, "Decay the average while the port is idle, as Floyd and Jacobson do.", True)
    ecn: bool = param(boolean, "Mark ECN-capable packets instead of dropping them early.", False)
    seed: int = param(fold_seed, "The random seed. Each port has an independent stream.", 0)
