"""The MPI requests that cores and NICs exchange, and their queues."""

from typing import Any, Final, final

from mypy_extensions import i64, mypyc_attr

type HostTimes = tuple[i64, i64, i64, i64]  # ps of computation, page pinning, NIC latency and the MPI library

# Protocol phases. An eager message crosses the network once, and a rendezvous four times, in the order below.
EAGER: Final = 0
READY_TO_SEND: Final = 1
RDMA_GET: Final = 2
DATA: Final = 3
ACK: Final = 4
LOCAL: Final = 5  # loopback message between the cores of one node

ANY: Final = -1  # as the source or tag of a receive, matches every source or every non-negative tag

# Transmitted sizes of the protocol's headers and acknowledgement, in bytes.
NIC_HEADER_SIZE: Final = 13
ENVELOPE_SIZE: Final = 32
ACK_BODY_SIZE: Final = 2


@final
@mypyc_attr(acyclic=True, free_list_len=1)
class MpiRequest:
    """A send or receive request. A send request also represents the message in each protocol phase.

    A receive takes the `src`, `tag` and `payload` of the message that it matches, and its size as `received_size`.
    """

    def __init__(self, src: i64, dest: i64, size: i64, tag: i64, context: i64) -> None:
        self.src = src
        self.dest: Final = dest
        self.size: Final = size
        self.tag = tag
        self.context: Final = context
        self.payload: Any = None
        self.received_size: i64 = 0
        self.sequence_number: i64 = 0  # index among the network messages from `src` to `dest`
        self.next: MpiRequest | None = None
        self.is_receive = False
        self.is_complete = False
        self.completion_cost: i64 = 0  # picoseconds, charged by the wait that retires the request
        self.matched_receive: MpiRequest | None = None  # the receive that a rendezvous message has matched

        self.protocol_phase: i64 = EAGER
        self.vn: i64 = 0  # virtual network of the current protocol phase
        self.target_rank: i64 = 0  # destination of the current protocol phase
        self.bits: i64 = 0
        self.creation_time: i64 = 0
        self.unsent_bits: i64 = 0
        self.arrived_bits: i64 = 0
        self.arrival_time: i64 = 0  # latest arrival time of the packets received so far, in ps
        self.send_position: i64 = 0  # an RDMA get is sent after its NIC has sent this many other packets
        self.buffer_ready_time: i64 = -1  # time at which the receiving NIC has a buffer, in ps; -1 until known
        self.has_waited_for_buffer = False
        self.host_times: HostTimes = (i64(0), i64(0), i64(0), i64(0))  # host times on the critical path of this phase

    def begin_phase(self, phase: i64, target_rank: i64, body_size: i64) -> None:
        self.protocol_phase = phase
        self.target_rank = target_rank
        self.bits = self.unsent_bits = 8 * (NIC_HEADER_SIZE + body_size)
        self.arrived_bits = 0
        self.buffer_ready_time = -1
        self.has_waited_for_buffer = False


NULL_REQUEST: Final = MpiRequest(0, 0, 0, 0, 0)


def _is_match(first: MpiRequest, second: MpiRequest) -> bool:
    """Return whether a message and a receive, in either order, agree in source, tag and context."""
    if first.context != second.context or (first.src != second.src and min(first.src, second.src) != ANY):
        return False
    return first.tag == second.tag or min(first.tag, second.tag) == ANY


@final
class RequestQueue:
    """A FIFO queue that is chained through `MpiRequest.next`. A request is in at most one queue at a time."""

    def __init__(self) -> None:
        self.head: MpiRequest | None = None
        self._tail: MpiRequest | None = None
        self.count: i64 = 0
        self.comparison_count: i64 = 0  # number of comparisons in the last `pop_match` call

    def __del__(self) -> None:
        # Freeing a long chain from its head would recurse once per request.
        while self.head is not None:
            self.pop()

    def push(self, request: MpiRequest) -> None:
        tail = self._tail
        if tail is None:
            self.head = request
        else:
            tail.next = request
        self._tail = request
        self.count += 1

    def pop(self) -> MpiRequest:
        request = self.head
        assert request is not None
        self._unlink_request(request, None)
        return request

    def pop_match(self, other: MpiRequest) -> MpiRequest | None:
        """Pop the oldest request that matches `other`, and set `comparison_count`."""
        self.comparison_count = 0
        previous_request: MpiRequest | None = None
        request = self.head
        while request is not None:
            self.comparison_count += 1
            if _is_match(request, other):
                self._unlink_request(request, previous_request)
                break
            previous_request = request
            request = request.next
        return request

    def discard_request(self, target: MpiRequest) -> None:
        previous_request: MpiRequest | None = None
        request = self.head
        while request is not None and request is not target:
            previous_request = request
            request = request.next
        if request is not None:
            self._unlink_request(request, previous_request)

    def _unlink_request(self, request: MpiRequest, previous_request: MpiRequest | None) -> None:
        if previous_request is None:
            self.head = request.next
        else:
            previous_request.next = request.next
        if request.next is None:
            self._tail = previous_request
        request.next = None
        self.count -= 1
