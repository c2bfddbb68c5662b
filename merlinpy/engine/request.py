"""The packet, and the queue that holds packets."""

import operator
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64, mypyc_attr

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.trace_log import TraceLog

NEVER: Final = 1 << 61
"""A time later than any run."""

# A path is a sequence of steps terminated by PATH_END. A step is next_router << PORT_BITS | output_port.
PORT_BITS: Final = 16
PORT_MASK: Final = (1 << PORT_BITS) - 1
PATH_END: Final = -1


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class Request:
    """One packet. The same object travels from `send` to `recv`, so it must not be sent again until then.

    `dest` and `src` are endpoint ids within the job. `created` is the packet's creation time (-1 if unset) and
    `injected` is the time at which the packet left the endpoint, both in picoseconds.
    """

    # What routings read comes first, to share cache lines. In the network, the `PacketTable` keeps these up to date.
    time: i64  # arrival time at the link's receiving end
    vc: i64
    port: i64  # input port number
    flits: i64
    address: i64  # network-wide address of the destination
    network_vn: i64
    cursor: i64  # index in `steps` of the next step
    steps: vec[i64]
    waypoint: i64  # `waypoint` and `stage` are routing state, 0 at injection
    stage: i64
    is_traced: bool
    is_in_flight: bool
    has_explicit_path: bool  # set by `set_path`; the steps have no port numbers yet
    is_view: bool  # a view of the `PacketTable`, which stands for one packet after another
    slot: i32  # in the `PacketTable`
    path_start: i64
    injected: i64
    src: i64
    size_in_bits: i64
    created: i64
    sequence: i64
    vn: i64
    next: Request | None
    tail_time: i64  # arrival time of the last flit, which a slower upstream link may delay
    dest: i64
    entropy: i64  # for hashed routing; NIC plug-ins may set it
    output: i32  # output port number
    input_vc: i32  # of the input queue in the router
    pool: i32  # credit pool of the input queue
    payload: Any
    _metadata: dict[str, Any] | None
    trace_log: TraceLog | None  # set if `is_traced`

    def __init__(self, dest: i64 = 0, src: i64 = 0, size_in_bits: i64 = 0, payload: Any = None) -> None:
        self.time = 0
        self.vc = 0
        self.port = 0
        self.flits = 0
        self.address = 0
        self.network_vn = 0
        self.cursor = 0
        self.steps = vec[i64]()
        self.waypoint = 0
        self.stage = 0
        self.is_traced = False
        self.is_in_flight = False
        self.has_explicit_path = False
        self.is_view = False
        self.slot = 0
        self.path_start = 0
        self.injected = 0
        self.src = src
        self.size_in_bits = size_in_bits
        self.created = -1
        self.sequence = -1
        self.vn = 0
        self.next = None
        self.tail_time = 0
        self.dest = dest
        self.entropy = 0
        self.output = 0
        self.input_vc = 0
        self.pool = 0
        self.payload = payload
        self._metadata = None
        self.trace_log = None

    def __repr__(self) -> str:
        return f"Request(dest={self.dest}, src={self.src}, size_in_bits={self.size_in_bits})"

    @property
    def metadata(self) -> dict[str, Any]:
        """A dictionary for plug-ins' headers."""
        if self._metadata is None:
            self._metadata = {}
        return self._metadata

    def record_event(self, event: str, time: i64, port: object) -> None:
        """Append `event` to the trace log, if the packet is traced."""
        if self.is_traced and self.trace_log is not None:
            self.trace_log.record_event(event, time, port)

    def copy_view(self) -> Request:
        """Return a packet of its own for the one that this view shows. Only users' code reads `dest`, so it is 0."""
        request = Request(0, self.src, self.size_in_bits)
        request.time = self.time
        request.vc = self.vc
        request.port = self.port
        request.flits = self.flits
        request.address = self.address
        request.network_vn = self.network_vn
        request.cursor = self.cursor
        request.steps = self.steps
        request.path_start = self.path_start
        request.waypoint = self.waypoint
        request.stage = self.stage
        request.injected = self.injected
        request.created = self.created
        request.sequence = self.sequence
        request.is_in_flight = True
        return request

    def release_packet(self) -> None:
        """Mark the packet as out of the network, so that it can be sent again."""
        self.is_in_flight = False
        self.cursor = -1

    def has_path(self) -> bool:
        return len(self.steps) > 0

    def get_path(self) -> list[int]:
        """Return the routers after the source router, or [] until a NIC or the first router has chosen a path."""
        return list_path_routers(self.steps, self.path_start) if self.has_path() else []

    def set_path(self, hops: Any) -> None:
        """Route the packet through the router ids in `hops`, which excludes the source router. [] clears the path."""
        if isinstance(hops, (str, bytes)) or not hasattr(hops, "__iter__"):
            raise ConfigError(f"set_path takes a list of routers' numbers, or [] to clear the path, not {hops!r}.")
        steps = vec[i64]()
        for hop in hops:
            steps = append(steps, _parse_router_number(hop) << PORT_BITS)
        self.assign_path(append(steps, PATH_END) if len(steps) else steps, 0)
        self.has_explicit_path = self.has_path()

    def assign_path(self, steps: vec[i64], start: i64) -> None:
        """Use the validated path that begins at `steps[start]`. The packet holds a reference to `steps`."""
        self.steps = steps
        self.cursor = start
        self.path_start = start
        self.has_explicit_path = False

    def clear_path(self) -> None:
        self.assign_path(vec[i64](), 0)


PLACEHOLDER: Final = Request()
"""Stands for no packet where mypyc's code for `Request | None` would be too slow."""


def _parse_router_number(hop: Any) -> i64:
    router_number: int = hop if type(hop) is int else operator.index(hop) if hasattr(hop, "__index__") else -1
    if not 0 <= router_number < 1 << 31:
        raise ConfigError(
            f"set_path: {hop!r} is not a router's number. Routers count from 0, in the order of the graph's nodes."
        )
    return i64(router_number)


def list_path_routers(steps: vec[i64], start: i64) -> list[int]:
    routers: list[int] = []
    while steps[start] != PATH_END:
        routers.append(steps[start] >> PORT_BITS)
        start += 1
    return routers


class PacketFifo:
    """A queue of packets, chained through `Request.next`. A packet is in one queue at a time."""

    def __init__(self) -> None:
        self.head: Request | None = None
        self.tail: Request | None = None

    def __del__(self) -> None:
        # Freeing a long chain from its head would recurse once for each packet.
        while self.head is not None:
            self.pop()

    @final
    def push(self, request: Request) -> None:
        tail = self.tail
        if tail is None:
            self.head = request
        else:
            tail.next = request
        self.tail = request

    @final
    def pop(self) -> Request:
        request = self.head
        assert request is not None
        self.head = request.next
        if request.next is None:
            self.tail = None
        else:
            request.next = None
        return request

    @final
    def push_front(self, request: Request) -> None:
        """Undo a `pop`."""
        if self.head is None:
            self.push(request)
        else:
            request.next = self.head
            self.head = request

    @final
    def list_packets(self) -> list[Request]:
        packets = []
        request = self.head
        while request is not None:
            packets.append(request)
            request = request.next
        return packets
