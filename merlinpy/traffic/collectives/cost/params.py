"""Parameters of the cost models."""

import copy
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, boolean, declare, integer, number, param, parse_fraction


def _parse_unitless(value: Any, maximum: int, implied_unit: str) -> float | None:
    """Return `value` as a float if it is a number without a unit, else None."""
    try:
        parsed_value = number(value)
    except ConfigError:
        return None
    if not 0 <= parsed_value <= maximum:
        raise ConfigError(f"{value!r} has no unit, so it is {implied_unit}, which must lie between 0 and {maximum:,}.")
    return parsed_value


def parse_seconds(value: Any) -> float:
    unitless_value = _parse_unitless(value, 10**6, "seconds")
    return units.picoseconds(value) / 10**12 if unitless_value is None else unitless_value


def parse_seconds_per_byte(value: Any) -> float:
    unitless_value = _parse_unitless(value, 1, "seconds per byte")
    return float(8 / units.bits_per_second(value)) if unitless_value is None else unitless_value


@declare
class HostParams(Params):
    """Host-side costs of a rank, independent of the network."""

    gamma: float = param(parse_seconds_per_byte, "Seconds per byte reduced, or a rate such as 100GB/s.", 0)
    sigma: float = param(parse_seconds, "Cost of each additional message that a rank sends or receives in a round.", 0)
    overlap: float = param(
        parse_fraction, "Fraction of the shorter of communication and reduction that is overlapped.", 0
    )


@declare
class MachineParams(HostParams):
    alpha: float = param(parse_seconds, "Seconds per message, or a time such as 2us.", "1us")
    beta: float = param(parse_seconds_per_byte, "Seconds per byte sent, or a bandwidth.", "100Gb/s")
    group_size: int | None = param(integer(1), "Ranks per machine. alpha and beta then apply within a machine.", None)
    inter_alpha: float | None = param(parse_seconds, "alpha between machines. [default: alpha]", None)
    inter_beta: float | None = param(parse_seconds_per_byte, "beta between machines. [default: beta]", None)
    uplinks: int | None = param(integer(1), "Uplinks per machine. [default: one per rank]", None)
    ports: int = param(integer(1), "Messages that a rank can send concurrently at full bandwidth.", 1)
    half_duplex: bool = param(boolean, "A rank's sends and receives share the bandwidth of its link.", False)

    def restrict_to_ranks(self, members: Sequence[int]) -> MachineParams:
        """Return the parameters of a machine that consists of the ranks `members`, renumbered from 0."""
        group_size = self.group_size
        if group_size is None or members == range(len(members)):
            return self
        runs = [(machine, len(list(ranks))) for machine, ranks in groupby(members, lambda rank: rank // group_size)]
        if len(dict(runs)) < len(runs) or len({rank_count for _, rank_count in runs}) > 1:
            raise ConfigError("without a network, ranks must list the machines one by one, with equally many of each.")
        restricted_params = copy.copy(self)
        restricted_params.group_size = runs[0][1]
        return restricted_params
