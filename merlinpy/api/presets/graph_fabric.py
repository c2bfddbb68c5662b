"""The fabric of a bare GraphML run: routers with credits, or Ethernet."""

from merlinpy import api
from merlinpy.api.presets.graph_hardware import HardwareFactory
from merlinpy.api.script.interfaces import NetworkInterface
from merlinpy.api.script.routers import RouterTemplate
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.flow.resource import QueueLimits
from merlinpy.engine.params import Params, declare, one_of, param
from merlinpy.network.graphs.link_attributes import ROUTER_LATENCY

_TRANSPORTS = {"ethernet": "Datagrams", "pfc": "Datagrams", "dcqcn": "Dcqcn", "tcp": "Tcp", "uet": "Uet"}


@declare
class FabricOptions(Params):
    fabric: str = param(
        one_of("credits", *_TRANSPORTS),
        "credits; or Ethernet as ethernet (it drops), pfc, dcqcn (with PFC and ECN), tcp or uet (Ultra Ethernet).",
        "credits",
    )


def create_fabric_components(
    fabric: str, hardware: HardwareFactory, packet_bits: int, buffer_size: int | None, seed: int
) -> tuple[RouterTemplate, NetworkInterface]:
    """Return the router template and the endpoints' interface template. Sizes are in bits."""
    if fabric == "credits":
        return hardware.create_router(packet_bits), hardware.create_link_control(packet_bits)
    link_bw = hardware.host_link_bw
    switch = api.EthernetSwitch(link_bw=link_bw, latency=f"{ROUTER_LATENCY}ps", pfc=fabric in ("pfc", "dcqcn"))
    if fabric == "dcqcn":
        switch.shared_buffer = "auto" if buffer_size is None else None
        switch.drop_policy = api.Ecn(seed=seed) if buffer_size is None else api.EcnThreshold()
    if buffer_size is not None:
        if buffer_size < packet_bits:
            raise ConfigError(f"--buffer-size must hold a packet, which has {packet_bits // 8:,} B.")
        switch.capacity = buffer_size // min(packet_bits, get_segment_bits(fabric) or packet_bits)
    if fabric == "uet":
        switch.capacity = 0
        switch.drop_policy = api.Trimming(buffer_size=buffer_size and f"{buffer_size}b", seed=seed)
    transport = getattr(api, _TRANSPORTS[fabric])(seed=seed)
    return switch, api.EthernetNIC(link_bw=link_bw, transport=transport)


def compute_ethernet_limits(fabric: str, frame_bits: int, buffer_size: int | None, byte_rate: float) -> QueueLimits:
    """Return the queue limits of a port of the switch from `create_fabric_components`, except with uet."""
    from merlinpy.network.ethernet.buffers import compute_pool_bytes
    from merlinpy.network.ethernet.drop_policies import complete_ecn_thresholds
    from merlinpy.network.ethernet.params import EcnParams, EcnThresholdParams, SwitchParams

    buffer_bytes = (buffer_size or SwitchParams.capacity * frame_bits) / 8
    if fabric != "dcqcn":
        return QueueLimits(buffer_bytes)
    # An overload takes two ingresses. Their pauses fill two upstream ports, which mark too.
    if buffer_size is not None:
        threshold_bytes = EcnThresholdParams.threshold * buffer_bytes
        return QueueLimits(3 * buffer_bytes, threshold_bytes, threshold_bytes, marks_arrivals=True)
    # In a shared buffer, each of them pauses its sender at buffer_alpha times the free bytes.
    pool_fraction = 2 * SwitchParams.buffer_alpha / (1 + 2 * SwitchParams.buffer_alpha)
    kmin, kmax = complete_ecn_thresholds(None, None, 1e12 / byte_rate)
    return QueueLimits(pool_fraction * compute_pool_bytes(1e12 / byte_rate), kmin, kmax, EcnParams.pmax)


def get_segment_bits(fabric: str) -> int | None:
    """Return the size in bits into which the fabric's transport divides long messages, or None if it does not."""
    from merlinpy.network.transports.params import RoceParams, TcpParams
    from merlinpy.network.transports.uet.params import UetParams

    segment_bytes = {"tcp": TcpParams.mss, "dcqcn": RoceParams.mtu, "uet": UetParams.mtu}.get(fabric)
    return segment_bytes and 8 * segment_bytes


def get_framing(fabric: str, packet_bits: int) -> tuple[int, float]:
    """Return the size in bits of the fabric's frames, and the fraction of payload on a link that also carries ACKs."""
    if fabric == "uet":
        from merlinpy.network.transports.uet.header import HEADER_BYTES
        from merlinpy.network.transports.uet.params import UetParams

        ack_bytes = HEADER_BYTES * UetParams.mtu / UetParams.sack_threshold  # per frame
        return 8 * UetParams.mtu, (UetParams.mtu - HEADER_BYTES) / (UetParams.mtu + ack_bytes)
    if fabric == "dcqcn":
        from merlinpy.network.transports.params import RoceParams

        frame_size = RoceParams.mtu + RoceParams.header_size
        return 8 * frame_size, RoceParams.mtu / (frame_size + RoceParams.ack_size)
    return packet_bits, 1.0
