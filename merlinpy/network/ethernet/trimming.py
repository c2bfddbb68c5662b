"""Packet trimming: a full port forwards the header of a packet with priority, so that its loss is known at once."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.network.ethernet.drop_policies import DropPolicy
from merlinpy.network.ethernet.params import TrimmingParams
from merlinpy.network.ethernet.path_timing import PathFinder
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.ethernet.trimming_queue import TrimmingQueue
from merlinpy.network.routing.hashing import hash_flow

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

UNTRIMMED_BUFFER_FACTOR: Final = 5  # the default buffer of a port that drops, in bandwidth-delay products
CONTROL_BYTES: Final = 64  # the size of an acknowledgement


@mypyc_attr(allow_interpreted_subclasses=True)
class Trimming(DropPolicy):
    """Ultra Ethernet's port: it trims data that does not fit, sends control packets first, and marks on departure.

    The port drops the packets for which a subclass's `picks` returns True.
    """

    Params: ClassVar[Any] = TrimmingParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._switch: Final[Switch] = context.parent_arguments["owner"]
        self._sizes: Final[dict[float, tuple[int, int, int]]] = {}  # the results of `_compute_sizes`
        params = self._switch.params
        if params.pfc or params.scheduler is not None or params.shared_buffer is not None:
            raise ConfigError("it has its own queues, so the switch must not have pfc, a scheduler or shared_buffer.")
        self._is_passive = not any(is_overridden(self, Trimming, name) for name in ("picks", "marks_departure"))

    def _create_queue(self, port: i64, byte_time: float) -> TrimmingQueue | None:
        params, switch = self.params, self._switch
        if byte_time not in self._sizes:
            self._sizes[byte_time] = self._compute_sizes(byte_time)
        buffer_bytes, kmin, kmax = self._sizes[byte_time]
        if switch.ports[port].is_host and not params.mark_host_ports:
            kmin = kmax = 2 * buffer_bytes
        port_overrides = switch.params.port_overrides
        if port_overrides and port in port_overrides:
            scale: float = port_overrides[port][1]
            buffer_bytes, kmin, kmax = int(buffer_bytes * scale), int(kmin * scale), int(kmax * scale)
        seed = hash_flow(params.seed, switch.routing.router_id, port, params.seed)
        return TrimmingQueue(buffer_bytes, kmin, kmax, params.trim_size if params.trim else 0, seed)

    def _compute_sizes(self, byte_time: float) -> tuple[int, int, int]:
        """Return the buffer size, kmin and kmax in bytes, for a port that takes `byte_time` ps per byte."""
        params = self.params
        buffer_bytes, kmin, kmax, mtu = params.buffer_size, params.kmin, params.kmax, params.mtu
        if buffer_bytes is None or kmin is None or kmax is None:
            finder = PathFinder.get_instance(self._context.run_context)
            rtt = finder.get_network_round_trip(self._switch, mtu, CONTROL_BYTES)
            packet_count = count_bdp_packets(rtt, byte_time, mtu)
            buffer_bytes = buffer_bytes or packet_count * mtu * (1 if params.trim else UNTRIMMED_BUFFER_FACTOR)
            default_kmin, default_kmax = compute_marking_thresholds(min(packet_count, buffer_bytes // mtu), mtu)
            kmax = max(default_kmax, kmin or 0) if kmax is None else kmax
            kmin = min(default_kmin, kmax) if kmin is None else kmin
        if kmin > kmax:
            raise ConfigError(f"kmin ({kmin:,} B) must not be above kmax ({kmax:,} B).")
        return buffer_bytes, kmin, kmax


def count_bdp_packets(rtt: int, byte_time: float, mtu: int) -> int:
    """Return the bandwidth-delay product in packets of `mtu` bytes, rounded up."""
    return max(math.ceil(round(rtt / byte_time / mtu, 9)), 1)


def compute_marking_thresholds(bdp_packet_count: int, mtu: int) -> tuple[int, int]:
    """Return the default kmin and kmax in bytes: 20% and 80% of the bandwidth-delay product, in whole packets."""
    return math.ceil(bdp_packet_count * 0.2) * mtu, math.ceil(bdp_packet_count * 0.8) * mtu
