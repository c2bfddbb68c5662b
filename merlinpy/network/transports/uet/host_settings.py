"""The settings that the Ultra Ethernet transport derives from a host and its network."""

from typing import Any, NamedTuple

from merlinpy.engine.context import ComponentContext, RunContext
from merlinpy.engine.errors import ConfigError, MissingParameterError
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.path_timing import PathFinder
from merlinpy.network.ethernet.switch import NOMINAL_CAPACITY, Host, Switch
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.transports.uet.credits import CreditPacer, CreditRateControl
from merlinpy.network.transports.uet.header import HEADER_BYTES

_RTO_MARGIN = 15_000_000  # picoseconds
_RTO_QUEUE_COUNT = 6


class HostSettings(NamedTuple):
    rto: int
    bdp: float  # bytes
    entropy_selector: Any
    window_arguments: dict[str, Any]  # the parent arguments of the congestion control


def get_host_settings(context: ComponentContext, host: Host) -> HostSettings:
    """Return the settings of the transport of `context`, which those of one kind on `host` share."""
    key = (HostSettings, host, context.node.kind)
    return context.run_context.get_shared(key, lambda: _resolve_settings(context.params, host))


def _resolve_settings(params: Any, host: Host) -> HostSettings:
    """Fill in the defaults of `params`, a UetParams, for a flow from `host`."""
    if host.uplink is None:
        raise MissingParameterError("Uet needs the EthernetNIC's link_bw, such as '100Gb/s'.", "link_bw")
    if params.entropy is not None and host.entropy_selector is not None:
        raise ConfigError("both Uet.entropy and the NIC's EntropyPlugin select the entropy. Remove one of them.")
    switch, byte_time = host.get_switch(), host.uplink.initial_byte_time
    switch.get_output(host.switch_port)
    downlink = switch.egresses[host.switch_port]
    assert downlink is not None
    queue = downlink.trimming_queue
    if switch.params.drop_policy is None:  # a GPU's own switch is lossless, and the fabric begins at the next
        ports = [port for _, peer in switch.list_switch_links() for port in _open_ports_to(peer, switch)]
        queue = next((port.trimming_queue for port in ports if port.trimming_queue is not None), None)
    network_rtt = params.network_rtt
    if network_rtt is None:
        finder = PathFinder.get_instance(switch._context.run_context)
        network_rtt = finder.get_network_round_trip(switch, params.mtu, HEADER_BYTES)
    base_rtt = params.base_rtt or network_rtt
    buffer_bytes = (switch.params.capacity or NOMINAL_CAPACITY) * params.mtu if queue is None else queue.buffer_bytes
    rto = params.rto or max(compute_rto(buffer_bytes, byte_time), 2 * network_rtt)
    window_arguments = {
        "mtu": params.mtu,
        "network_rtt": network_rtt,
        "base_rtt": base_rtt,
        "byte_time": byte_time,
        "has_trimming": queue is not None and queue.trim_size > 0,
    }
    selector = params.entropy or host.entropy_selector or "MixedEntropy"
    return HostSettings(rto, max(base_rtt / byte_time, params.mtu), selector, window_arguments)


def _open_ports_to(switch: Switch, target: Switch) -> list[Egress]:
    ports = [port for port, peer in switch.list_switch_links() if peer is target]
    for port in ports:
        switch.get_output(port.port_view.number)
    return ports


def compute_rto(buffer_bytes: int, byte_time: float) -> int:
    return _RTO_MARGIN + round(_RTO_QUEUE_COUNT * buffer_bytes * byte_time)


def get_credit_pacer(run_context: RunContext, params: Any, host: Host, network_rtt: int) -> CreditPacer:
    """Return the pacer that all flows to `host` share."""

    def create_pacer() -> CreditPacer:
        assert host.uplink is not None
        seed = hash_flow(params.seed, host.address, 0, 0)
        rate_control = CreditRateControl(params, network_rtt, seed) if params.min_credit_rate < 1 else None
        return CreditPacer(host.network.events.shared, host.uplink.initial_byte_time, rate_control)

    return run_context.get_shared((CreditPacer, host), create_pacer)
