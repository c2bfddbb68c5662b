"""Creates a switch's shared buffer, and the ingresses that can pause their senders."""

from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.ingress import Forwarder, PfcIngress, PfcThresholds
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.params import AUTOMATIC_SIZE
from merlinpy.network.ethernet.pause import PausingIngress
from merlinpy.network.ethernet.pfc_state import PfcEgressState
from merlinpy.network.ethernet.shared_buffer import RESERVED_BYTES, SharedBuffer, SharedBufferIngress
from merlinpy.network.ethernet.transmitter import compute_byte_time

_POOL_TIME = 2.0**25 * 80  # an automatic shared buffer holds this many ps of link_bw: 32 MiB at 100 Gb/s
_MIN_POOL_BYTES = 2**20
_JUMBO_FRAME_BYTES = 9216


class SwitchBuffers:
    """The buffers of a switch that has PFC, a shared buffer or both. `params` is its SwitchParams."""

    def __init__(self, params: Any, ports: list[Egress]) -> None:
        self._params = params
        self._byte_time = compute_byte_time(params.link_bw)
        self._thresholds = PfcThresholds(params) if params.pfc else None
        self._lossless_mask = 0 if self._thresholds is None else self._thresholds.lossless_mask
        self.pool: SharedBuffer | None = None
        if params.shared_buffer is not None:
            self.pool = SharedBuffer(self._compute_pool_size(ports), self._lossless_mask)
        elif params.pfc_until_departure:
            self.pool = SharedBuffer(NEVER, self._lossless_mask)
            self.pool.static_thresholds = self._thresholds

    def _compute_pool_size(self, ports: list[Egress]) -> int:
        private_bytes = sum(self._get_headroom(port) + RESERVED_BYTES for port in ports) if self._params.pfc else 0
        size: int = self._params.shared_buffer
        if self._params.shared_buffer == AUTOMATIC_SIZE:
            return compute_pool_bytes(self._byte_time)
        if size <= private_bytes:
            raise ConfigError(
                f"shared_buffer ({size:,} B) must exceed the headroom and reserve of the ports, {private_bytes:,} B."
            )
        return size - private_bytes

    def _get_headroom(self, port: Egress) -> int:
        """Return the bytes that the link of `port` may deliver after its ingress has sent a pause frame."""
        if self._params.headroom is not None:
            return int(self._params.headroom)
        return int(3.0 * float(port.port_view.delay) / port.initial_byte_time) + 2 * _JUMBO_FRAME_BYTES

    def add_port(self, port: Egress) -> None:
        has_control_queue = self.pool is not None and not self._params.pfc_until_departure
        port.pfc_state = PfcEgressState(self._lossless_mask, has_control_queue)
        if self.pool is not None:
            self.pool.add_port(port)

    def create_ingress(
        self, network: EthernetNetwork, forwarder: Forwarder, port_index: int, port: Egress | None
    ) -> PausingIngress:
        """Create the ingress on `port_index`. `port` is the output of the same link, if it has a bandwidth."""
        if self.pool is None:
            assert self._thresholds is not None
            return PfcIngress(network.events.shared, network.counters, forwarder, port_index, self._thresholds)
        speedup = 1.0 if port is None else max(self._byte_time / port.initial_byte_time, 1.0)
        alpha = min(self._params.buffer_alpha * speedup, max(self._params.buffer_alpha, 1.0))
        headroom = 0 if port is None else self._get_headroom(port)
        return SharedBufferIngress(network.events.shared, forwarder, port_index, self.pool, alpha, headroom)


def compute_pool_bytes(byte_time: float) -> int:
    """Return the pool size of an automatic shared buffer, for ports that take `byte_time` ps per byte."""
    return max(round(_POOL_TIME / byte_time), _MIN_POOL_BYTES)
