"""Parameters of the jobs that run collectives."""

from fractions import Fraction
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, one_of, param, parse_fraction
from merlinpy.engine.units import bits_per_second
from merlinpy.traffic.messages.params import RankParams


def _require_callable(value: Any) -> Any:
    if not callable(value):
        raise ConfigError(f"{value!r} is not a function. Give one that takes the rank and yields its operations.")
    return value


def require_library(value: Any) -> Any:
    if not hasattr(value, "plan_collective") or isinstance(value, type):
        raise ConfigError(f"{value!r} is not an instance of a CollectiveLibrary.")
    return value


def declare_fidelity(default: str) -> Any:
    description = "packet, flow (each message is a flow), or auto: flow unless the transport needs packets."
    return param(one_of("packet", "flow", "auto"), description, default)


@declare
class CollectiveEndpointParams(RankParams):
    fidelity: str = declare_fidelity("packet")
    library: Any = param(require_library, "A CollectiveLibrary that plans the collectives.", None)
    reduce_bw: Fraction | None = param(bits_per_second, "Reduction bandwidth of a rank. Unlimited if unset.", None)
    overlap: float = param(
        parse_fraction, "Fraction of the shorter of communication and reduction that is overlapped.", 0
    )


@declare
class MessageJobParams(CollectiveEndpointParams):
    program: Any = param(
        _require_callable, "A generator function that takes the rank, unless `run` is overridden.", None
    )
