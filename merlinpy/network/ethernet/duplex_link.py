"""A duplex link between two switches that can fail, be restored and change bandwidth."""

from fractions import Fraction

from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.network import EthernetNetwork
from merlinpy.network.ethernet.switch_events import SHARED_QUEUE
from merlinpy.network.ethernet.transmitter import compute_byte_time
from merlinpy.network.router.routing_base import Routing


class EthernetDuplexLink:
    """A `ChangeableLink`. `ends` has the routing and the output port of each switch, starting with the local one."""

    def __init__(self, network: EthernetNetwork, ends: list[tuple[Routing, Egress]]) -> None:
        self.port = ends[0][1].port_view
        self._network = network
        self._ends = ends

    def fail(self, now: int) -> None:
        events = self._network.events
        for _, egress in self._ends:
            events.select_queue(egress.queue_index)
            egress.set_failed(True)
        events.select_queue(SHARED_QUEUE)
        events.shared.wake_event_queue()

    def restore(self) -> None:
        for routing, egress in self._ends:
            egress.set_failed(False)
            routing.discount_dropped_flits(egress.port_view.number, egress.unsent_bytes)
            egress.unsent_bytes = 0

    def check_bandwidth(self, bandwidth: Fraction) -> None:
        """Accept any `bandwidth`: a switch has no crossbar that limits it."""

    def set_bandwidth(self, bandwidth: Fraction) -> None:
        self._network.delay_bounds.clear()
        for _, egress in self._ends:
            egress.set_bandwidth(bandwidth, compute_byte_time(bandwidth))
            egress.update_port_view()
