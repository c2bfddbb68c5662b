"""Parameters of a platform's network at the packet level."""

from typing import Any

from merlinpy.engine.params import Params, anything, declare, integer, param, positive
from merlinpy.engine.units import bits


@declare
class PlatformParams(Params):
    buffer_size: int = param(
        positive(bits),
        "Buffer of each channel of a link, in addition to the bandwidth-delay product. It limits the packet size.",
        "16KiB",
    )
    num_vns: int = param(integer(1, 64), "Virtual networks.", 1)
    loaded: Any = param(anything, "The Platform.", None, internal=True)
    host_names: Any = param(anything, "The host of each endpoint.", (), internal=True)
