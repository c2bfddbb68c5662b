"""The host-side time on a job's critical path.

Every message carries the totals of its sender, and a rank that resumes on a message inherits them. A rank's totals
therefore describe the chain of dependencies that determined its finish time, across all ranks.
"""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class HostCost(Enum):
    """A category of time outside the network. The value is its name in prose."""

    COMPUTE = "computation"
    REDUCTION = "reduction"
    MESSAGE_OVERHEAD = "per-message overhead"
    PAGE_PINNING = "page pinning"
    MPI_LIBRARY = "the MPI library"
    NIC_LATENCY = "NIC latency"

    @property
    def advice(self) -> str:
        """A sentence that names the parameters which reduce this cost."""
        return _ADVICE[self]


_ADVICE = {
    HostCost.COMPUTE: "Shorten the compute steps, or overlap them with communication.",
    HostCost.REDUCTION: "Raise reduce_bw or overlap.",
    HostCost.MESSAGE_OVERHEAD: "Lower message_overhead or Nccl's launch_overhead, or send fewer, larger messages.",
    HostCost.PAGE_PINNING: "Lower os.ctrl.regRegionBaseDelay_ns and regRegionPerPageDelay_ns, or raise shortMsgLength.",
    HostCost.MPI_LIBRARY: "Lower os.ctrl.matchDelay_ns, the setup and copy times, and the latencies in os.functionsm.",
    HostCost.NIC_LATENCY: "Lower nic.nic2host_lat, txDelay_ns, rxMatchDelay_ns and hostReadDelay_ns.",
}


class CriticalPath(NamedTuple):
    """The time in each host cost, in picoseconds, on the dependency chain that ends at `end_time`."""

    end_time: int
    host_times: dict[HostCost, int]

    @classmethod
    def create(cls, end_time: int, costs: Iterable[HostCost], times: Iterable[int]) -> CriticalPath:
        """Pair `costs` with `times`, omitting zero times."""
        return cls(end_time, {cost: time for cost, time in zip(costs, times, strict=True) if time})

    @property
    def network_time(self) -> int:
        """The time in serialization, link latency and queueing: an upper bound on what a faster network can save."""
        return self.end_time - sum(self.host_times.values())
