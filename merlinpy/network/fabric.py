"""The interface through which results, diagnosis and stall detection read routers, Ethernet and platforms."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from merlinpy.engine.context import RunContext
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.router.routing_base import Routing

FULL = 0.97  # utilization at which a link has no spare capacity
NEARLY_FULL = 0.9  # utilization above which only more bandwidth raises a link's throughput noticeably
HALF_FULL = 0.5  # below this utilization, a queue at a link is transient
BACKLOG_PACKETS = 4  # minimum length of a queue that counts as a backlog
NO_LINK = -1

type Backlogs = dict[int | None, Counter[Cause]]
"""Blocked packets by job id and cause. The job is None if it is unknown."""


class FabricKind(Enum):
    ETHERNET = auto()
    PLATFORM = auto()


def declare_fabric(context: RunContext, kind: FabricKind) -> None:
    """Record that the run has a fabric of `kind`, so that its adapter is imported. Routers need no declaration."""
    context.get_shared(kind, lambda: kind)


class Limit(StrEnum):
    """The values of `Diagnosis.limit`."""

    NONE = auto()
    INJECTION = auto()
    LINK = auto()
    CREDITS = auto()
    CROSSBAR = auto()
    RECEIVER = auto()
    BUFFER = auto()
    TRANSPORT = auto()
    COMPUTE = auto()
    HOST = auto()
    FAILURE = auto()
    STALL = auto()


class LinkRole(Enum):
    INTERNAL = auto()  # link between routers or switches, or any link of a platform
    UPLINK = auto()  # link from an endpoint to the network
    DOWNLINK = auto()  # link from the network to an endpoint


class Cause(NamedTuple):
    """The resource at the downstream end of a chain of blocked queues."""

    limit: Limit
    link: int  # for a crossbar, the first output of its router
    packet_flits: int = 0  # packet size in flits; set only if `limit` is CREDITS


class LinkInfo(NamedTuple):
    src: str
    dst: str  # empty for a platform's link, whose name is `src`
    label: str  # such as "from router '1' to endpoint 3"


class PortName(NamedTuple):
    label: str  # such as "router 3" or "endpoint 5"
    router_name: str = ""


class EndpointLinks(NamedTuple):
    job_id: int
    uplink: int  # NO_LINK if the endpoint is attached without a link
    downlink: int


class SwitchInfo(NamedTuple):
    """A router or an Ethernet switch."""

    component_id: int
    routing: Routing
    endpoint_count: int


class PacketTotals(NamedTuple):
    sent: int
    delivered: int
    dropped: int
    routed: int  # the denominator of the fraction of nonminimal packets
    nonminimal: int
    marked: int = 0
    pause_frames: int = 0
    trimmed: int = 0

    @property
    def in_flight(self) -> int:
        return self.sent - self.delivered - self.dropped


class QueuedPacket(NamedTuple):
    """A packet in an output queue. `src` and `dst` are endpoint ids within its job."""

    src: int
    dst: int
    size_bytes: int
    channel: int  # the virtual channel, or on Ethernet the priority
    path: list[int]  # the routers after the first one, if the packet has a source route


class LinkCounters(NamedTuple):
    """Totals since the start of the run."""

    busy_times: Sequence[int]  # busy time in ps, indexed by link
    failure_drop_count: int = 0
    drop_counts: Mapping[int, int] = {}  # packets dropped for congestion, by link
    mark_counts: Mapping[int, int] = {}


class CreditLoop(NamedTuple):
    round_trip: int  # ps from spending a credit to spending it again, without queueing
    buffer_bits: int
    required_bits: int  # the smallest buffer that sustains the link's bandwidth
    max_utilization: float


class CrossbarInfo(NamedTuple):
    router_name: str
    bandwidth: float  # crossbar bandwidth in b/s
    outputs: list[int]


class JobActivity(NamedTuple):
    """The contribution of one process to the state of a job's traffic. Each field is summed over the processes."""

    outstanding_count: int  # packets in flight, and connections with unsent data
    completed_count: int  # packets delivered or dropped
    timer_count: int = 0  # pending timers of the fabric that will make the job send


class DelayBounds(NamedTuple):
    """Maxima over the links and packets of one process."""

    latency: int  # link latency in ps, including the remainder of a transmission in progress
    bit_time: float  # ps per bit at the rate that flow control permits
    packet_bits: int


class Fabric:
    """A network of one kind. Call its methods between synchronization windows.

    A link is one direction, identified by its index in `roles`. Indices are stable, and a platform appends links as
    routes first use them. The methods that take or return links cover all processes and run in the root process only.
    """

    @property
    def roles(self) -> Sequence[LinkRole]:
        raise NotImplementedError

    def iterate_links(self) -> Iterable[tuple[int, str, str, int]]:
        """Return the index, source, destination and packet count of each link that the results list."""
        raise NotImplementedError

    def count_links(self) -> int:
        """Return `network.links` of the results, in which both directions of a link count once."""
        return sum(1 for _ in self.iterate_links()) // 2

    def count_link_types(self) -> Counter[tuple[bool, float, int]]:
        """Count the output ports of routers or switches by (is a downlink, bandwidth in b/s, latency in ps)."""
        return Counter()

    def list_endpoints(self) -> list[EndpointLinks]:
        raise NotImplementedError

    def describe_link(self, link: int) -> LinkInfo:
        raise NotImplementedError

    def get_bandwidth(self, link: int) -> float:
        """Return the current bandwidth of `link` in b/s."""
        raise NotImplementedError

    def read_counters(self, now: int) -> LinkCounters:
        raise NotImplementedError

    def get_measured_time(self, now: int) -> int:
        """Return the duration, in ps, to which the results' `links` relate the busy times of a run ending at `now`."""
        return now

    def count_in_flight(self) -> int:
        """Count the packets in the NICs' output buffers and in the network, over all processes."""
        return self.count_packets().in_flight

    def get_next_event_time(self) -> int:
        """Return the earliest time at which an empty network can receive a packet."""
        raise NotImplementedError

    def find_backlogs(self, now: int, get_utilization: Callable[[int], float]) -> Backlogs:
        """Attribute the queued packets to their causes. `get_utilization` gives a link's recent utilization."""
        raise NotImplementedError

    def list_delayed_jobs(self) -> set[int]:
        """Return the ids of the jobs that have a packet behind a backlog, which `find_backlogs` may not attribute."""
        return set()

    def has_throttled_flow(self) -> bool:
        """Return whether a transport has data that it does not send, because of a window, a rate or a timeout."""
        return False

    def get_credit_loop(self, link: int, packet_flits: int) -> CreditLoop | None:
        """Describe the flow control of `link` for packets of `packet_flits`, or return None if it never throttles."""
        return None

    def get_crossbar(self, link: int) -> CrossbarInfo:
        """Describe the crossbar of a cause that `find_backlogs` returned."""
        raise NotImplementedError

    def get_queue_parameter(self, link: int, is_marking: bool) -> str:
        """Return the parameter that sets the queue size at which `link` marks packets, or else drops them."""
        return "capacity"

    def list_notes(self) -> list[str]:
        return []

    # The remaining methods cover the components of the calling process.

    def count_packets(self) -> PacketTotals:
        raise NotImplementedError

    def list_queued_bits(self) -> list[int]:
        """Return the bits in the output queues of each link. The run must have one process."""
        raise NotImplementedError

    def list_queued_packets(self, link: int) -> list[QueuedPacket]:
        """Return the packets in the output queues of `link`. The run must have one process."""
        raise NotImplementedError

    def list_switches(self) -> list[SwitchInfo]:
        return []

    def get_port_names(self) -> dict[object, PortName]:
        """Return the name of each port that a trace event can refer to."""
        raise NotImplementedError

    def get_trace_logs(self) -> dict[tuple[int, int], dict[int, TraceLog]]:
        """Map each NIC's component id and address to the logs of its traced packets, by packet index."""
        raise NotImplementedError

    def find_deadlock(self) -> list[str]:
        """Describe the queues of a cyclic buffer dependency. This is a collective operation."""
        return []

    def get_job_activity(self) -> dict[object, JobActivity]:
        """Return the activity of each job, by `JobAddressMap.key`. This is a collective operation."""
        raise NotImplementedError

    def count_transmissions(self) -> int:
        raise NotImplementedError

    def locate_packets(self, job_keys: Collection[object]) -> tuple[dict[Hashable, int], DelayBounds]:
        """Return the position of these jobs' first packet in each FIFO queue, and the delay bounds.

        A key is equal in two calls only if the same packet has stayed in the same queue.
        """
        raise NotImplementedError
