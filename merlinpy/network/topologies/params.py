"""The parameters that all regular topologies have, and converters for their shape parameters."""

from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Convert, Params, declare, integer, number, param, several
from merlinpy.network.topologies.layouts.base import Layout

MAX_DIMENSIONS = 64
parse_count = integer(1)


def make_choice_converter(*choices: str) -> Convert[str]:
    def convert_choice(value: object) -> str:
        if value not in choices:
            raise ConfigError(f"{value!r} is unknown. Choose from: {', '.join(choices)}.")
        return str(value)

    return convert_choice


def declare_algorithm(choices: tuple[str, ...]) -> Any:
    description = f"One of {', '.join(choices)}, or a list with one for each VN."
    return param(several(make_choice_converter(*choices)), description, choices[0])


def parse_nonnegative(value: Any) -> float:
    if number(value) < 0:
        raise ConfigError(f"{value!r} must be 0 or more.")
    return number(value)


def split_integers(text: object, separator: str, minimum: int) -> tuple[int, ...]:
    """Split `text` at `separator` into integers of at least `minimum`. Return () if any field is invalid."""
    try:
        return tuple(map(integer(minimum), str(text).split(separator)))
    except ConfigError:
        return ()


@declare
class RegularParams(Params):
    source_route_vcs: int | None = param(
        integer(1, 4096),
        "Extra virtual channels of each VN for packets that carry a path, one for each hop. Unset, there are none "
        "without source routing, and with it 8, or more if the longest path needs them.",
        None,
    )

    def get_layout(self) -> Layout:
        raise NotImplementedError
