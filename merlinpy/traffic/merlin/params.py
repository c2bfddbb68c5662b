"""Parameters of Merlin's built-in endpoints."""

import math
import re
from fractions import Fraction
from typing import Any

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.params import (
    Convert,
    Params,
    convert_value,
    declare,
    get_fields,
    integer,
    number,
    one_of,
    param,
    parse_fraction,
    positive,
    several,
)
from merlinpy.engine.units import bits, bits_per_second, parse_period, picoseconds
from merlinpy.engine.unmodelled import declare_ignored
from merlinpy.traffic.params import DEFAULT_BUFFERS_HELP, DEFAULT_LINK_HELP, EndpointParams, PatternedParams, parse_seed

_SIZE_HELP = "Size of each packet."
_MAX_PACKET_COUNT = 2**62


@declare
class IncastParams(EndpointParams):
    target_nids: tuple[int, ...] = param(several(integer(0)), "The endpoints that all others send to, round robin.")
    packets_to_send: int = param(
        integer(-1), "Packets from each sender to each target. -1 sends until another job or a stop time ends it.", 10
    )
    packet_size: int = param(positive(bits), _SIZE_HELP, "64B")
    delay_start: int = param(picoseconds, "Start time of the senders.", "0ns")


@declare
class BisectionParams(EndpointParams):
    packets_to_send: int = param(integer(1, _MAX_PACKET_COUNT), "Packets that each endpoint sends.", 32)
    packet_size: int = param(positive(bits), _SIZE_HELP, "64B")
    link_bw: Fraction = param(bits_per_second, DEFAULT_LINK_HELP, "2GB/s", internal=True)
    buffer_size: int = param(positive(bits), DEFAULT_BUFFERS_HELP, "128B", internal=True)
    networkIF: str | None = declare_ignored("Fill the slot networkIF instead.", internal=True)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        return self.link_bw, self.buffer_size


@declare
class PointToPointParams(EndpointParams):
    num_peers: int = param(integer(1), "Endpoints in the job.", 1, internal=True)
    src: tuple[int, ...] = param(several(integer(0)), "The sender of each stream.")
    dest: tuple[int, ...] = param(several(integer(0)), "The receiver of each stream.")
    stream_delays: tuple[int, ...] = param(several(picoseconds), "Start time of each stream, rounded to 1 ns.", ())
    packets_to_send: int = param(integer(1, _MAX_PACKET_COUNT), "Packets in each stream.", 100)
    packet_size: int = param(positive(bits), _SIZE_HELP, "64B")
    report_interval: int = param(picoseconds, "Period of the receivers' bandwidth reports. 0 disables them.", "0ns")
    link_bw: Fraction = param(bits_per_second, DEFAULT_LINK_HELP, "2GB/s", internal=True)
    buffer_size: int = param(positive(bits), DEFAULT_BUFFERS_HELP, "128B", internal=True)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        return self.link_bw, self.buffer_size


@declare
class ShiftParams(EndpointParams):
    shift: int = param(integer(), "Endpoint i sends to i + shift, modulo the job's size.")
    packets_to_send: int = param(integer(1, _MAX_PACKET_COUNT), "Packets that each endpoint sends.", 10)
    packet_size: int = param(positive(bits), _SIZE_HELP, "64B")
    link_bw: Fraction = param(bits_per_second, DEFAULT_LINK_HELP, "2GB/s", internal=True)
    remap: str | None = declare_ignored(internal=True)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        return self.link_bw, bits("1kB")


@declare
class BackgroundParams(PatternedParams):
    offered_load: float = param(positive(number), "The fraction of its link bandwidth that each endpoint offers.")
    message_size: int = param(positive(bits), _SIZE_HELP, "64b")
    packet_size: str | None = declare_ignored("Set message_size.", internal=True)


def _parse_bound(value: Any) -> int | str:
    """Parse a range bound, rounding down as SST does. One with a unit stays text, which the endpoint converts."""
    if re.fullmatch(r"\s*\+?[\d.]+\s*[a-zA-Z]+\s*", str(value)):
        return str(value)
    return integer(0)(math.floor(number(value)))


def _parse_torus_shape(value: Any) -> tuple[int, ...]:
    dimension_sizes = several(integer(1))(re.split(r"[\sx,]+", value.strip()) if isinstance(value, str) else value)
    if len(dimension_sizes) != 3:
        raise ConfigError(f"{value!r} must be three sizes, such as '4 4 2'.")
    return dimension_sizes


def _parse_distribution(value: Any) -> Any:
    parse_name = one_of("Uniform", "NearestNeighbor", "HotSpot", "Normal", "Exponential", "Binomial", "")
    return parse_name(value) if isinstance(value, str) else value


@declare
class DistributionParams(Params):
    """The settings with the prefix `PacketDest.`, `PacketSize.` or `PacketDelay.`, with dots replaced by `_`."""

    pattern: Any = param(_parse_distribution, "The distribution's name, or a TargetGenerator.", "")
    RangeMin: int | str = param(_parse_bound, "The inclusive lower bound.", 0)
    RangeMax: int | str | None = param(_parse_bound, "The exclusive upper bound.", None)
    Seed: int | None = param(parse_seed, "Has no effect, as in SST.", None)
    NearestNeighbor_Size: tuple[int, ...] | None = param(_parse_torus_shape, "The grid's three sizes.", None)
    HotSpot_target: int | None = param(integer(0), "The hot-spot value.", None)
    HotSpot_targetProbability: float | None = param(parse_fraction, "The probability of HotSpot.target.", None)
    Normal_Mean: float | None = param(number, "The mean. Unset, it is half of RangeMax.", None)
    Normal_Sigma: float = param(positive(number), "The standard deviation.", 1)
    Exponential_Lambda: float | None = param(positive(number), "The rate parameter, 1 / mean.", None)
    Binomial_Mean: int | None = param(integer(0, 10_000), "The number of trials. Unset, it fills the range.", None)
    Binomial_Sigma: float = param(parse_fraction, "The probability of each trial.", 0.5)


DISTRIBUTION_PARAMS = ("PacketDest", "PacketSize", "PacketDelay")
_DISTRIBUTION_KEYS = {name.replace("_", "."): name for name in get_fields(DistributionParams)}


def _parse_distribution_settings(values: Any) -> dict[str, Any]:
    settings = {}
    for key, value in dict(values).items():
        if key not in _DISTRIBUTION_KEYS:
            raise ConfigError(f"there is no setting {key!r}. {suggest_name(key, _DISTRIBUTION_KEYS)}")
        convert_value(DistributionParams, _DISTRIBUTION_KEYS[key], value)
        settings[_DISTRIBUTION_KEYS[key]] = value
    return settings


@declare
class TrafficGenParams(EndpointParams):
    packets_to_send: int = param(integer(0, _MAX_PACKET_COUNT), "Packets that each endpoint sends.", 1000)
    packet_size: int = param(bits, "Size of each packet, unless PacketSize has a pattern.", "8B")
    message_rate: int = param(positive(parse_period), "The clock. At most one packet is sent in a cycle.", "1GHz")
    delay_between_packets: int = param(picoseconds, "Delay after each packet, unless PacketDelay has a pattern.", "0s")
    PacketDest: dict[str, Any] = param(
        _parse_distribution_settings, "Destination distribution, e.g. {'pattern': 'Uniform'}.", ()
    )
    PacketSize: dict[str, Any] = param(_parse_distribution_settings, "Packet size distribution, in bits.", ())
    PacketDelay: dict[str, Any] = param(_parse_distribution_settings, "Inter-packet delay distribution, in cycles.", ())
    seed: int = param(parse_seed, "Seed of all distributions. 0 reproduces SST's random sequence.", 0)
    link_bw: Fraction | None = param(bits_per_second, DEFAULT_LINK_HELP, None, internal=True)
    buffer_length: int = param(positive(bits), DEFAULT_BUFFERS_HELP, "1kB", internal=True)
    topology: str | None = declare_ignored(internal=True)
    num_vns: str | None = declare_ignored(internal=True)

    def get_default_link(self) -> tuple[Fraction, int] | None:
        return None if self.link_bw is None else (self.link_bw, self.buffer_length)

    @classmethod
    def get_scoped_converter(cls, name: str) -> Convert[Any] | None:
        param_name, _, key = name.partition(".")
        return (lambda value: _parse_distribution_settings({key: value})) if param_name in DISTRIBUTION_PARAMS else None

    def get_settings(self, param_name: str) -> dict[str, Any]:
        """Return the `DistributionParams` values of `param_name`, merging its dictionary and its dotted keys."""
        settings = dict(getattr(self, param_name))
        for name, setting in self.scoped.items():
            if name.startswith(f"{param_name}."):
                settings.update(setting)
        return settings
