"""Upper bounds on the delays in an Ethernet network, from which transports derive their default timeouts."""

import math

from merlinpy.network.ethernet.switch import NOMINAL_CAPACITY, NOMINAL_FRAME_BYTES, Switch


def get_delay_bounds(switch: Switch, frame_bytes: int) -> tuple[float, float]:
    """Return the picoseconds to drain the slowest full queue in the network of `switch`, and of the longest round trip.

    The round trip is infinite where a frame can wait without bound: under PFC, with a scheduler, or with no capacity.
    """
    bounds_by_switch = switch.network.delay_bounds
    if switch not in bounds_by_switch:
        depths = _compute_depths(min(_compute_depths(switch), key=lambda member: member.first_rank))
        switches = list(depths)
        # The diameter is at most twice any eccentricity, and a nonminimal path is at most two diameters long.
        hop_count: float = min(len(switches) - 1, 4 * max(depths.values())) + 2
        max_delay, max_byte_time, max_pool_time = 0, 0.0, 0.0
        for current_switch in switches:
            params = current_switch.params
            buffer = current_switch.buffer_pool
            if params.pfc or params.scheduler is not None or params.capacity == 0:
                hop_count = math.inf
            frame_count = 0 if buffer else params.capacity or NOMINAL_CAPACITY
            for port in filter(None, current_switch.egresses):
                max_delay = max(max_delay, port.port_view.delay)
                max_byte_time = max(max_byte_time, (frame_count + 1) * port.byte_time)
                max_pool_time = max(max_pool_time, int(buffer.pool_bytes) * port.byte_time if buffer else 0.0)
        bounds_by_switch.update(dict.fromkeys(switches, (hop_count, max_delay, max_byte_time, max_pool_time)))
    hop_count, max_delay, max_byte_time, max_pool_time = bounds_by_switch[switch]
    drain_time = max_byte_time * max(frame_bytes, NOMINAL_FRAME_BYTES) + max_pool_time
    return drain_time, 2 * hop_count * max(max_delay + drain_time, 1.0)


def _compute_depths(root: Switch) -> dict[Switch, int]:
    """Return the hop count from `root` to each switch that it is connected to."""
    depths = {root: 0}
    switches = [root]
    for switch in switches:
        for _, peer in switch.list_switch_links():
            if peer not in depths:
                depths[peer] = depths[switch] + 1
                switches.append(peer)
    return depths
