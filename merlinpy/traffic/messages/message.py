"""A message between two ranks."""

from typing import Any, Final, final

from mypy_extensions import i64

type HostTimes = tuple[i64, i64, i64]
"""Picoseconds of computation, reduction and message overhead on a critical path."""


@final
class Message:
    """A message of `bits` transmitted bits. `data` is an arbitrary payload that does not count towards `bits`.

    `src` and `dest` are the ranks used for matching. They need not be endpoint ids: an endpoint can host several.
    """

    def __init__(self, src: i64, dest: i64, bits: i64, tag: i64 = 0, data: Any = None, context: i64 = 0) -> None:
        self.src = src
        self.dest: Final = dest
        self.bits: Final = bits
        self.tag: Final = tag
        self.data: Final = data
        self.context = context  # a receive matches only the same context, like an MPI communicator
        self.sent_at: i64 = 0
        self.priority: i64 = 0  # the flow level sends a port's simultaneous messages in ascending order of this
        self.is_inner_round = False  # of a collective: neither the sender's first round nor its last
        self.host_times: HostTimes = (0, 0, 0)  # host times on the sender's critical path up to `sent_at`
        self.endpoint: i64 = -1  # destination endpoint id
        self.sequence: i64 = 0  # sequence number within the pair of endpoints
        self.arrived_bits: i64 = 0
        self.tail_time: i64 = 0  # latest arrival time of the last bit of any received packet
        self.next: Message | None = None  # successor in the source endpoint's send queue
        self.operation: Any = None  # the send operation to complete when the last packet is queued

    @property
    def size(self) -> int:
        """The size in bytes, rounded up."""
        return (self.bits + 7) // 8

    def __repr__(self) -> str:
        return f"Message(src={self.src}, dest={self.dest}, size={self.size}, tag={self.tag})"
