"""Prepares the switches for explicit paths, and for frames that they route themselves."""

from librt.vecs import append, vec

from merlinpy.engine.context import ComponentContext
from merlinpy.engine.errors import ConfigError
from merlinpy.network.ethernet.frame import FrameReceiver
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.switch import Host, Switch


def build_route(path: list[int], source: Host, sink: Host, parallel_link_index: int) -> vec[FrameReceiver]:
    """Return the outputs along `path`, the switch ids from the switch of `source` to the switch of `sink`."""
    switch = source.get_switch()
    end_ids = (switch.routing.router_id, sink.get_switch().routing.router_id)
    if not path or (path[0], path[-1]) != end_ids:
        raise ConfigError(f"the path {path} must lead from switch {end_ids[0]} to switch {end_ids[1]}, both included.")
    route = vec[FrameReceiver]()
    for switch_id in path[1:]:
        port_index = switch.find_port(switch_id, parallel_link_index)
        next_switch = switch.get_neighbour(port_index) if port_index >= 0 else None
        if next_switch is None:
            previous_id = switch.routing.router_id
            raise ConfigError(f"the path {path} goes from {previous_id} to {switch_id}, and no link joins them.")
        route = append(route, switch.get_output(port_index))
        switch = next_switch
    return append(route, switch.get_output(sink.switch_port))


def enable_routing(context: ComponentContext) -> None:
    """Prepare every switch for frames without an explicit route."""
    network = EthernetNetwork.get_instance(context)
    if not network.is_routed:
        network.is_routed = True
        switches = [component for component in context.run_context.prototypes if isinstance(component, Switch)]
        for switch in switches:
            switch.enable_routing()
        network.routes_by_hash = all(switch.routing.routes_by_hash() for switch in switches)
