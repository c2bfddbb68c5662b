"""A packed route is a short route in one word: an output port in each byte, from the lowest, and then a 1.

The last port leads to the endpoint. A packet moves up one VC on each of the others.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, PORT_MASK

NO_PACKED_ROUTE: Final = 0
MAX_HOPS: Final = 6
_PORT_BITS: Final = 8
_MAX_PORT: Final = (1 << _PORT_BITS) - 1
_END: Final = 1
_LENGTH_BITS: Final = 6  # of a packed path, whose length in bits is below its ports
_LENGTH_MASK: Final = (1 << _LENGTH_BITS) - 1
EMPTY_PATH: Final = 1 << 60  # a marker that keeps every packed path apart from NO_PACKED_ROUTE


def pack_path(steps: vec[i64], start: i64) -> i64:
    """Return the ports of the path at `steps[start]` for `add_exit`, or NO_PACKED_ROUTE if they do not fit."""
    ports: i64 = 0
    for hop_count in range(i64(MAX_HOPS + 1)):
        step = steps[start + hop_count]
        if step == PATH_END:
            return EMPTY_PATH | ports << _LENGTH_BITS | hop_count * _PORT_BITS
        if step & PORT_MASK > _MAX_PORT:
            break
        ports |= (step & _MAX_PORT) << hop_count * _PORT_BITS
    return NO_PACKED_ROUTE


def count_path_hops(packed_path: i64) -> i64:
    return (packed_path & _LENGTH_MASK) // _PORT_BITS


def add_exit(packed_path: i64, port: i64) -> i64:
    """Return the packed route that leaves the last router of `packed_path` on `port`, or NO_PACKED_ROUTE."""
    if packed_path == NO_PACKED_ROUTE or port > _MAX_PORT:
        return NO_PACKED_ROUTE
    return (packed_path - EMPTY_PATH) >> _LENGTH_BITS | (_END << _PORT_BITS | port) << (packed_path & _LENGTH_MASK)


def get_next_port(packed_route: i64) -> i64:
    return packed_route & _MAX_PORT


def remove_next_port(packed_route: i64) -> i64:
    return packed_route >> _PORT_BITS


def has_ports(packed_route: i64) -> bool:
    return packed_route > _END


def count_hops(packed_route: i64) -> i64:
    """Return the number of remaining router-to-router hops."""
    hop_count: i64 = 0
    while has_ports(remove_next_port(packed_route)):
        packed_route = remove_next_port(packed_route)
        hop_count += 1
    return hop_count
