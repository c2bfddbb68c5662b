"""Measures the traffic demand between routers, for controllers."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.request import NEVER
from merlinpy.network.nics.flow_sketch import FlowSketch


@final
class DemandMeter:
    """Cumulative counters per router pair, indexed by source * router_count + destination. Bits include flit padding.

    A packet counts as blocked if its NIC's buffer was full at the first attempt to send it.
    """

    def __init__(self, router_count: i64, router_by_address: list[int]) -> None:
        self.bits: Final = vec[i64]([0] * (router_count * router_count))
        self.blocked_bits: Final = vec[i64]([0] * (router_count * router_count))
        self.blocked_time: Final = vec[i64]([0] * (router_count * router_count))
        # Time in ps at which each source address became blocked, or NEVER if the source is not blocked.
        self._blocked_since: Final = vec[i64]([NEVER] * len(router_by_address))
        self.router_count: Final = router_count
        self._router_by_address: Final = vec[i64](router_by_address)
        self.flow_sketches = vec[FlowSketch]()  # one for each controller, since their intervals differ

    def add_flow_sketch(self) -> i64:
        self.flow_sketches = append(self.flow_sketches, FlowSketch(len(self._router_by_address)))
        return len(self.flow_sketches) - 1

    def record_blocking(self, source: i64, now: i64) -> None:
        self._blocked_since[source] = min(self._blocked_since[source], now)

    def record_packet(self, source: i64, destination: i64, bits: i64, now: i64) -> None:
        """Record a packet of `bits` between the network addresses `source` and `destination`."""
        pair_index = self._router_by_address[source] * self.router_count + self._router_by_address[destination]
        self.bits[pair_index] += bits
        for flow_sketch in self.flow_sketches:
            flow_sketch.record_packet(source, destination, bits)
        if self._blocked_since[source] != NEVER:
            self.blocked_bits[pair_index] += bits
            self.blocked_time[pair_index] += now - self._blocked_since[source]
            self._blocked_since[source] = NEVER
