"""Parameters of the traffic sources."""

import os
from fractions import Fraction
from typing import Any, NamedTuple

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
    positive,
    several,
)
from merlinpy.engine.units import bits, bits_per_second, picoseconds
from merlinpy.engine.unmodelled import declare_ignored

parse_seed = integer(0, 2**64 - 1)
DEFAULT_LINK_HELP = "Bandwidth of the default LinkControl, created when the networkIF slot is empty."
DEFAULT_BUFFERS_HELP = "Size of both buffers of the default LinkControl, created when the networkIF slot is empty."


class LoadTimes(NamedTuple):
    """The durations of one offered load, in ps."""

    warmup_time: int
    collect_time: int
    drain_time: int


def _allow_list(convert: Convert[int]) -> Convert[int | tuple[int, ...]]:
    """Return a converter that accepts one time for all loads, or a list with one time for each load."""

    def convert_times(value: Any) -> int | tuple[int, ...]:
        times = several(convert)(value)
        return times[0] if len(times) == 1 else times

    return convert_times


@declare
class EndpointParams(Params):
    num_peers: int = param(integer(1), "Endpoints in the job.", internal=True)
    id: int = param(integer(0), "The endpoint's id within the job.", 0, internal=True)
    checkerboard: str | None = declare_ignored(internal=True)
    linkcontrol: str | None = declare_ignored("Fill the slot networkIF instead.", internal=True)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        """Return the bandwidth and buffer bits of the LinkControl to create if the slot networkIF is empty."""
        return None

    def get_vn_count(self, default: int) -> int:
        """Return the number of virtual networks. `default` is the endpoint class's VIRTUAL_NETWORKS."""
        return default


@declare
class PatternedParams(EndpointParams):
    pattern: Any = param(anything, "The traffic pattern, such as UniformTarget().")
    seed: int = param(parse_seed, "Seed of all random traffic. 0 reproduces SST's random sequence.", 0)

    @classmethod
    def get_scoped_converter(cls, name: str) -> Convert[Any] | None:
        return anything if name.startswith("pattern.") else None

    def get_pattern_params(self) -> dict[str, Any]:
        """Return the parameters with the prefix "pattern.", such as "pattern.shift". The pattern validates them."""
        return {name.removeprefix("pattern."): value for name, value in self.scoped.items()}


@declare
class OfferedLoadParams(PatternedParams):
    offered_load: tuple[float, ...] = param(
        several(positive(number)), "The fraction of link_bw that each endpoint offers. A list runs sequentially."
    )
    link_bw: Fraction = param(bits_per_second, "The bandwidth that corresponds to a load of 1.")
    message_size: int = param(positive(bits), "Size of each packet.", "64b")
    buffer_size: int = param(positive(bits), DEFAULT_BUFFERS_HELP, "1kB", internal=True)
    warmup_time: int | tuple[int, ...] = param(
        _allow_list(picoseconds), "Time at each load before measuring. A list has one time per load.", "5us"
    )
    collect_time: int | tuple[int, ...] = param(
        _allow_list(positive(picoseconds)), "Measurement time at each load. A list has one time per load.", "20us"
    )
    drain_time: int | tuple[int, ...] = param(
        _allow_list(picoseconds), "Idle time after each load. A list has one time per load.", "50us"
    )
    arrivals: str = param(one_of("fixed", "poisson"), "The arrival process: fixed intervals, or poisson.", "fixed")
    scale_to_link: bool = param(boolean, "Loads are fractions of each endpoint's own link, not of link_bw.", False)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        return self.link_bw, self.buffer_size

    def list_load_times(self) -> list[LoadTimes]:
        load_count = len(self.offered_load)
        columns = []
        all_times = (self.warmup_time, self.collect_time, self.drain_time)
        for name, times in zip(LoadTimes._fields, all_times, strict=True):
            if isinstance(times, tuple) and len(times) != load_count:
                raise ConfigError(f"{name} has {len(times)} entries, and offered_load has {load_count}.")
            columns.append(times if isinstance(times, tuple) else (times,) * load_count)
        return list(map(LoadTimes, *columns, strict=True))


@declare
class TraceParams(EndpointParams):
    file: str = param(os.fspath, "The trace: a table with the columns time, src, dst, size and optionally flow.")
    packet_size: int = param(positive(bits), "Messages are split into packets of at most this size.", "256B")
    time_unit: str | None = param(
        one_of("ps", "ns", "us", "ms", "s"), "The unit of times that have no unit in the file.", None
    )
    speedup: float = param(positive(number), "Times are divided by this, so 2 doubles the load.", 1)


@declare
class TestNicParams(EndpointParams):
    num_messages: int = param(integer(0), "Packets from each endpoint to each endpoint, including itself.", 10)
    message_size: int = param(positive(bits), "Size of each packet.", "64b")
    send_untimed_bcast: bool = param(boolean, "Also test the untimed broadcast.", False)
