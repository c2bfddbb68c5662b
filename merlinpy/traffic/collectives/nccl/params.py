"""Parameters of the model of NCCL."""

import os

from merlinpy.engine import units
from merlinpy.engine.params import Params, boolean, declare, one_of, param, parse_fraction, positive, several


@declare
class NcclParams(Params):
    calibration: tuple[str, ...] = param(several(os.fspath), "Files with the output of nccl-tests.", ())
    algorithm: str = param(
        one_of("auto", "ring", "tree", "nvls"),
        "The all-reduce algorithm. Groups that cannot use it use a ring.",
        "auto",
    )
    protocol: str = param(one_of("auto", "LL", "LL128", "Simple"), "The protocol.", "auto")
    launch_overhead: int | None = param(
        units.picoseconds, "Time to launch a collective. Default: the protocol's.", None
    )
    scale_up_efficiency: float = param(
        positive(parse_fraction),
        "Fraction of the scale-up bandwidth that carries data. NCCL assumes 20 of 25 GB/s.",
        0.8,
    )
    in_switch_reduction: bool | None = param(boolean, "The scale-up switch can reduce. Default: the server's.", None)
    overheads: bool = param(boolean, "If false, a collective takes only the time of its messages.", True)
