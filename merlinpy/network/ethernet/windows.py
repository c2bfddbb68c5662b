"""Decides whether the switches of a run have event queues of their own, and whether the endpoints share them."""

from enum import Enum, auto

from merlinpy.engine.component import GlobalComponent, is_builtin
from merlinpy.engine.context import RunContext
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.switch import Switch
from merlinpy.network.ethernet.switch_events import SHARED_QUEUE
from merlinpy.network.router.drops import NOTIFICATION_DELAY

MIN_WINDOW_BYTES = 1000
"""Windows shorter than the transmission of this size on the fastest link hold too few events to gain anything."""


class EndpointCoupling(Enum):
    NONE = auto()  # endpoints interact only through frames, and set no timers, so each runs with its switch
    MUTUAL = auto()  # endpoints may affect each other at once, so they share one event queue


def assign_event_queues(network: EthernetNetwork, context: RunContext, coupling: EndpointCoupling) -> None:
    """Give each switch its own event queue if that cannot change the results. Call it before the first event."""
    if network.has_assigned_queues:
        return
    network.has_assigned_queues = True
    switches = [component for component in context.prototypes if isinstance(component, Switch)]
    if coupling is EndpointCoupling.MUTUAL:
        for switch in switches:
            switch.open_ports()
    if network.counters.monitor is not None or not _has_only_builtin_components(context):
        return
    window = _find_window(network, coupling)
    if window < max(MIN_WINDOW_BYTES * min((port.byte_time for port in network.ports), default=0), 1):
        return
    network.events.start_windows(window, len(switches))
    network.has_endpoints_in_switch_queues = coupling is EndpointCoupling.NONE
    if coupling is EndpointCoupling.MUTUAL:
        for link in network.endpoint_links:
            link.receiver_queue_index = SHARED_QUEUE
        for port in network.ports:
            port.update_link()
    for switch in switches:
        # Without a delay, an arrival might precede a simultaneous departure.
        if all(host.uplink is not None and host.port_view.delay for host in switch.list_hosts()):
            for port in filter(None, switch.egresses):
                port.make_lazy()


def _has_only_builtin_components(context: RunContext) -> bool:
    """A user's component may set timers in a switch, or read the state of other switches."""
    examples = {type(component): component for component in context.prototypes}.values()
    return all(isinstance(component, GlobalComponent) or is_builtin(component) for component in examples)


def _find_window(network: EthernetNetwork, coupling: EndpointCoupling) -> int:
    """Return the minimum time in ps that an effect takes from one event queue to another."""
    if coupling is EndpointCoupling.NONE:
        return min(network.min_switch_delay, NOTIFICATION_DELAY)
    return min(network.min_switch_delay, network.min_endpoint_delay, NOTIFICATION_DELAY)
