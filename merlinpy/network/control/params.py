"""Parameters of controllers."""

from typing import Any

from merlinpy.engine.params import Params, anything, boolean, declare, integer, number, param, parse_fraction, positive
from merlinpy.engine.units import picoseconds


@declare
class ControlPlaneParams(Params):
    topology: Any = param(anything, "The topology that is controlled.", internal=True)
    components: Any = param(anything, "The graph nodes of the topology's routers and endpoints.", internal=True)
    link_changes: Any = param(anything, "The link changes that the script has scheduled.", internal=True)
    is_implicit: bool = param(boolean, "It exists only for stepping, and takes no samples.", False, internal=True)
    sample_interval: int | None = param(positive(picoseconds), "Time between points of the time series.", None)


@declare
class ControllerParams(Params):
    interval: int = param(positive(picoseconds), "Time between measurements.", "2us")
    telemetry_delay: int = param(picoseconds, "Time for a measurement or a link event to reach the controller.", "0ns")
    install_delay: int = param(picoseconds, "Time for a route update or a link change to take effect.", "0ns")
    local_repair: bool = param(
        boolean,
        "Whether routers reroute the packets whose next link has failed.",
        True,
    )


@declare
class DijkstraParams(ControllerParams):
    step: float = param(
        positive(parse_fraction), "Maximum fraction of a pair's traffic that moves in one interval. 1 is no limit.", 1.0
    )
    max_paths: int = param(integer(1, 128), "Maximum number of paths per router pair.", 32)
    knee: float = param(
        positive(parse_fraction), "The utilization at which a link's weight is twice its idle weight.", 0.75
    )
    steepness: float = param(positive(number), "A link's penalty is exp(steepness * (utilization - knee)).", 24.0)
    tolerance: float = param(positive(number), "Minimum relative penalty gain for which traffic moves.", 0.1)
