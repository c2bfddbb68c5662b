"""Parameters of the endpoints that exchange messages."""

import numbers
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.params import anything, declare, integer, param, positive
from merlinpy.traffic.params import EndpointParams


def parse_byte_count(value: Any) -> int:
    """Convert a size such as "4MB", or a number of bytes, to bytes, rounded up."""
    if isinstance(value, numbers.Real) or str(value).strip().isdecimal():
        return integer(0, units.MAX_TIME // 8)(value)
    return -(-units.bits(value) // 8)


@declare
class MessageEndpointParams(EndpointParams):
    packet_size: int | None = param(
        positive(units.bits),
        "Payload per packet. Default: 1/8 of the smallest buffer in whole flits, up to 1KiB.",
        None,
    )
    header_size: int = param(units.bits, "Header size added to each packet.", "0B")
    cluster: Any = param(anything, "The ClusterNetwork that selects a message's ports, if any.", None, internal=True)


@declare
class RankParams(MessageEndpointParams):
    message_overhead: int = param(units.picoseconds, "Serial processing time per message, at each end.", "0ns")
