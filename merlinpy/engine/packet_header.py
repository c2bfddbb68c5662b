"""The word of a packet that says where it is in a router: its flags, its VCs and its ports."""

from typing import Final

from mypy_extensions import i64

MAX_CHANNELS: Final = 4096

# Flags that last for the packet's life.
HAS_REQUEST: Final = 1  # a `Request` holds all but the header, the time and the size in flits
HAS_PACKED_ROUTE: Final = 2  # the route word lists the remaining output ports, so routers do not call their routing
IS_TRACED: Final = 4
# Flags that last until it leaves the router.
IS_HEAD: Final = 8  # it is routed, and first in its input queue
IS_INJECTED: Final = 16  # it came from an endpoint
IS_CANDIDATE: Final = 32  # it competes in the open tick

_VC_SHIFT: Final = 7
_INPUT_VC_SHIFT: Final = 19
_INPUT_SHIFT: Final = 31
_OUTPUT_SHIFT: Final = 47
_VC_MASK: Final = MAX_CHANNELS - 1
_PORT_MASK: Final = 0xFFFF
_VC_FIELD: Final = _VC_MASK << _VC_SHIFT
_LASTING_FIELDS: Final = _VC_FIELD | HAS_REQUEST | HAS_PACKED_ROUTE | IS_TRACED


def get_vc(header: i64) -> i64:
    """Return the VC on which the packet leaves, or until it is routed, that on which it came."""
    return header >> _VC_SHIFT & _VC_MASK


def get_input_vc(header: i64) -> i64:
    return header >> _INPUT_VC_SHIFT & _VC_MASK


def get_input(header: i64) -> i64:
    return header >> _INPUT_SHIFT & _PORT_MASK


def get_output(header: i64) -> i64:
    return header >> _OUTPUT_SHIFT & _PORT_MASK


def get_input_key(header: i64) -> i64:
    """Return a key that sorts packets by input port, and then by input VC."""
    return (header & (1 << _OUTPUT_SHIFT) - 1) >> _INPUT_VC_SHIFT


def replace_vc(header: i64, vc: i64) -> i64:
    return header & ~_VC_FIELD | vc << _VC_SHIFT


def increase_vc(header: i64, increment: i64) -> i64:
    return header + (increment << _VC_SHIFT)


def replace_output(header: i64, port: i64) -> i64:
    return header & (1 << _OUTPUT_SHIFT) - 1 | port << _OUTPUT_SHIFT


def add_output(header: i64, port: i64) -> i64:
    """Return the header of a packet that has become the head of its input queue, and is routed to `port`."""
    return header | port << _OUTPUT_SHIFT | IS_HEAD


def add_input_vc(header: i64) -> i64:
    """Return the header of a packet that enters the input queue of its VC."""
    return header | (header & _VC_FIELD) << (_INPUT_VC_SHIFT - _VC_SHIFT)


def make_arrival_header(header: i64, port: i64) -> i64:
    """Return the header with which a transmitted packet arrives on `port` of the next router."""
    return header & _LASTING_FIELDS | port << _INPUT_SHIFT
