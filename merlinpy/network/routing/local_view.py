"""The local state available to adaptive routing: a router's output backlogs and its random stream."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.event_queue import EventQueue
from merlinpy.engine.port import Port
from merlinpy.engine.request import Request
from merlinpy.engine.rng import XorShift
from merlinpy.network.routing.connected_components import ConnectedComponents
from merlinpy.network.routing.graph import RouterGraph
from merlinpy.network.routing.hashing import mix_hash, scale_hash

MAX_INTERMEDIATE_DRAWS: Final = 64
"""Maximum number of intermediate routers sampled per packet before it falls back to the minimal route."""
_FAILED_BACKLOG: Final = 1 << 46  # ps; exceeds any real backlog, and does not overflow when multiplied by a hop count


@final
class LocalView:
    def __init__(
        self,
        event_queue: EventQueue,
        ports: vec[Port],
        graph: RouterGraph,
        components: ConnectedComponents,
        router: i64,
        seed: i64,
        bias: i64,
    ) -> None:
        self.graph: Final = graph
        self.router: Final = router
        self.seed: Final = seed
        self.packets: Final = event_queue.links.packets
        self._event_queue: Final = event_queue
        self._ports: Final = ports
        self._components: Final = components
        self._bias: Final = bias
        self._routed_flits: Final = vec[i64]([0] * len(ports))  # cumulative flit count by output port
        self._rng: Final = XorShift(max(mix_hash(mix_hash(1, seed), router), i64(1)))
        for _ in range(32):  # discard the first outputs: the seed initializes only a quarter of the generator state
            self._rng.next_word()

    def draw_below(self, bound: i64) -> i64:
        return scale_hash(self._rng.next_word(), bound)

    def draw_uniform(self) -> float:
        return float(self._rng.next_word()) / 4294967296.0

    def draw_intermediate(self, destination: i64) -> i64:
        """Sample a router other than this one and `destination`. Return -1 if it cannot be an intermediate router."""
        if self.graph.size < 3:
            return -1
        router = self.draw_below(self.graph.size - 2)
        if router >= min(self.router, destination):
            router += 1
        if router >= max(self.router, destination):
            router += 1
        is_usable = not (
            self.graph.adjacency.is_terminal(router) or self._components.is_disconnected(self.router, router)
        )
        return router if is_usable else i64(-1)

    def count_routed(self, port_index: i64, flits: i64) -> None:
        """Add `flits` to the total routed to a port. `flits` is negative for packets dropped before transmission."""
        self._routed_flits[port_index] += flits

    def get_backlog(self, port_index: i64) -> i64:
        """Return the picoseconds that a port needs to transmit all flits routed to it, over all VCs.

        This includes packets waiting for the crossbar, since output queues stay empty without crossbar speedup.
        """
        port = self._ports[port_index]
        if port.is_failed:
            return _FAILED_BACKLOG
        port.run(self._event_queue.now)
        return max(self._routed_flits[port_index] - port.sent_flits, port.queued_flits) * port.flit_time

    def get_transmission_time(self, port_index: i64, flits: i64) -> i64:
        return flits * self._ports[port_index].flit_time

    def get_mean_backlog(self, first_port: i64) -> i64:
        """Return the mean backlog, in picoseconds, of the parallel links that start at `first_port`."""
        link_count = self.graph.parallel_counts[self.graph.first_link[self.router] + first_port]
        total_backlog = self.get_backlog(first_port)
        for port_index in range(first_port + 1, first_port + link_count):
            total_backlog += self.get_backlog(port_index)
        return total_backlog // link_count if link_count > 1 else total_backlog

    def get_bias_time(self, port_index: i64, request: Request) -> i64:
        """Return UGAL's bias in picoseconds: `ugal_bias` packet times minus the time that `request` has waited."""
        port = self._ports[port_index]
        bias_time = min(self._bias * request.flits, port.capacity >> 1) * port.flit_time
        return max(bias_time - (self._event_queue.now - request.time), i64(0))
