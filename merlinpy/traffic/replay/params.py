"""Parameters of a replay."""

import os
from fractions import Fraction
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.params import Params, anything, boolean, declare, integer, number, param, positive, several
from merlinpy.traffic.messages.params import parse_byte_count
from merlinpy.traffic.programs.params import TimelineParams


@declare
class WorkloadOptions(Params):
    algorithm: str | None = param(
        str, "The algorithm of each collective that has one of this name, or auto. Default: rings.", None
    )
    comm_groups: str | None = param(os.fspath, "Chakra: ASTRA-sim's JSON file of process groups.", None)
    system_file: str | None = param(os.fspath, "Chakra: ASTRA-sim's JSON system file.", None)
    logical_dims: str | None = param(os.fspath, "Chakra: the JSON file of dimensions of ASTRA-sim's ns-3 runs.", None)
    overlap_communication: bool = param(
        boolean, "Chakra: sends, and the collectives of different groups, run concurrently.", False
    )
    peak_flops: float | None = param(positive(number), "Chakra: time compute nodes by a roofline of this flop/s.", None)
    memory_bw: Fraction | None = param(units.bits_per_second, "Chakra: the memory bandwidth of the roofline.", None)
    eager_limit: int | None = param(
        parse_byte_count, "GOAL: a larger send ends only when its receive does. Default: 65535B.", None
    )


@declare
class ReplayParams(WorkloadOptions, TimelineParams):
    workload: str = param(os.fspath, "The prefix of Chakra files, a GOAL file or a SimAI file.")
    dimensions: tuple[int, ...] = param(
        several(integer(1)), "Chakra: ranks in each of ASTRA-sim's dimensions. The first varies fastest.", ()
    )
    programs: Any = param(anything, "A Program for each rank.", (), internal=True)
