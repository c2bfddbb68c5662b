"""Parameters of the jobs whose ranks run static programs."""

from typing import TYPE_CHECKING, Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import anything, boolean, declare, integer, param, several
from merlinpy.traffic.collectives.params import CollectiveEndpointParams

if TYPE_CHECKING:
    from merlinpy.traffic.programs.program import Program


def parse_programs(value: Any) -> tuple[Program, ...]:
    from merlinpy.traffic.programs.program import Program

    if not isinstance(value, list | tuple) or not all(isinstance(program, Program) for program in value):
        raise ConfigError("give a list with a Program for each rank.")
    return tuple(value)


@declare
class ProgramEndpointParams(CollectiveEndpointParams):
    symmetry: bool = param(boolean, "At the flow level, simulate one rank of each set of equivalent ranks.", True)


@declare
class CollectiveJobParams(ProgramEndpointParams):
    synchronize: bool = param(boolean, "An untimed barrier separates collectives, so that each is timed alone.", True)
    steps: Any = param(anything, "The steps from addCollective, addCompute and addWait.", (), internal=True)


@declare
class TimelineParams(ProgramEndpointParams):
    timeline_ranks: tuple[int, ...] | None = param(
        several(integer(0)), "The ranks whose operations are recorded. Default: up to 16 with different programs.", None
    )


@declare
class ProgramJobParams(TimelineParams):
    programs: Any = param(parse_programs, "A Program for each rank, unless `create_programs` is overridden.", None)
