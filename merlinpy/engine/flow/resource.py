"""Resources of the flow model, and routes between hosts."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import mul
from typing import NamedTuple

from merlinpy.engine.flow.profile import Profile


class Resource:
    """A capacity in work units per second. If not `shared`, it limits each activity separately (SimGrid's FATPIPE)."""

    __slots__ = ("capacity", "name", "shared")

    def __init__(self, name: str, capacity: float, shared: bool = True) -> None:
        self.name = name
        self.capacity = capacity
        self.shared = shared

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class QueueLimits(NamedTuple):
    """The bytes that a queue holds, and the thresholds and probability of its ECN marks."""

    buffer_size: float = 0.0
    kmin: float = math.inf
    kmax: float = math.inf
    pmax: float = 0.0
    marks_arrivals: bool = False  # else a packet is marked as it leaves
    # If n bytes are sprayed at random over a link's ports, the busiest has its share of n + `spray_factor` * sqrt(n).
    spray_factor: float = 0.0
    max_imbalance: float = 0.0  # the limit on that excess, beyond which senders avoid the port


class Link(Resource):
    """A capacity in bytes per second with a latency in seconds. Its endpoints are defined only by routes."""

    __slots__ = ("latency",)
    queue_limits = QueueLimits()

    def __init__(self, name: str, bandwidth: float, latency: float = 0.0, shared: bool = True) -> None:
        self.name = name
        self.capacity = bandwidth
        self.shared = shared
        self.latency = latency

    @property
    def bandwidth(self) -> float:
        return self.capacity


class BufferedLink(Link):
    """A link with a queue, which only the flow level of jobs models."""

    __slots__ = ("queue_limits",)

    def __init__(self, name: str, bandwidth: float, latency: float, queue_limits: QueueLimits) -> None:
        super().__init__(name, bandwidth, latency)
        self.queue_limits = queue_limits


class Variation(NamedTuple):
    """How a route or a load changes with time. It fails when one of `state_profiles` is 0."""

    profiles: Sequence[Profile]  # all that affect it, including `state_profiles`
    state_profiles: Sequence[Profile]
    get_resource: Callable[[Resource, float], Resource]  # a resource's constant replacement at a time
    get_timing: Callable[[float], tuple[float, float]]  # the latency, and a load's minimum time, at a time


class Route:
    """The links from a source to a destination, in order, and the total latency in seconds.

    For a multipath route, `fractions` holds the fraction of the traffic that each link carries.
    """

    __slots__ = ("fractions", "hops", "latency", "variation")

    def __init__(self, hops: Sequence[Link], extra_latency: float = 0.0, fractions: Sequence[float] = ()) -> None:
        self.hops = hops
        self.fractions = fractions
        self.variation: Variation | None = None
        latencies = [link.latency for link in hops]
        self.latency: float = sum(
            map(mul, latencies, fractions, strict=True) if fractions else latencies, extra_latency
        )

    @property
    def links(self) -> list[str]:
        return [link.name for link in self.hops]

    @property
    def bandwidth(self) -> float:
        """The bottleneck bandwidth in bytes per second."""
        fractions = self.fractions or [1.0] * len(self.hops)
        return min(
            (link.capacity / fraction for link, fraction in zip(self.hops, fractions, strict=True)), default=math.inf
        )

    def __repr__(self) -> str:
        return f"Route(links={self.links}, latency={self.latency:g}, bandwidth={self.bandwidth:g})"


class Load(NamedTuple):
    """A parallel task: `amounts` of work per resource, which start after `latency` and take at least `minimum_time`."""

    amounts: Mapping[Resource, float]
    latency: float = 0.0
    minimum_time: float = 0.0
    variation: Variation | None = None
