"""The state that all Ethernet components of one process share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from merlinpy.engine.delay_queue import Event
from merlinpy.engine.event_queue import ClockedProcess, EventQueue
from merlinpy.engine.request import NEVER
from merlinpy.network.ethernet.counters import FrameCounters
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.frame import FrameListener, FrameReceiver
from merlinpy.network.ethernet.gateway import ProcessGateway
from merlinpy.network.ethernet.ingress import Ingress
from merlinpy.network.ethernet.pause import PausingIngress
from merlinpy.network.ethernet.propagation import PropagationDelay
from merlinpy.network.ethernet.switch_events import NetworkEvents
from merlinpy.network.fabric import FabricKind, declare_fabric
from merlinpy.network.router.drops import DropCounters

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@final
class EthernetNetwork(ClockedProcess):
    def __init__(self, event_queue: EventQueue, drop_counters: DropCounters) -> None:
        self.events: Final = NetworkEvents(event_queue)
        self.counters: Final = FrameCounters()
        self.ports: Final[list[Egress]] = []  # the open ports
        self.pfc_ingresses: Final[dict[Egress, PausingIngress]] = {}  # the ingress that can pause each port
        self.port_names: Final[dict[Egress, str]] = {}  # the names of the ports that PFC can pause
        self.delay_bounds: Final[dict[object, tuple[float, int, float, float]]] = {}  # the cache of `get_delay_bounds`
        self.flows: Final[list[FrameListener]] = []
        self.is_routed = False  # true if switches route any frames by header
        self.routes_by_hash = False  # true if every switch's routing does
        self.switch_count: i64 = 0
        self.rank_count: i64 = 0  # two ranks for each switch port: for its data, and for its pause frames
        self.gateway: ProcessGateway | None = None  # set in a distributed run
        self.endpoint_links: Final[list[PropagationDelay]] = []  # the links that lead to endpoints
        self.min_switch_delay: i64 = NEVER  # of data and pause frames between switches, in ps
        self.min_endpoint_delay: i64 = NEVER  # the same between a switch and an endpoint
        self.has_assigned_queues = False
        self.has_endpoints_in_switch_queues = False
        self.assign_queues: Callable[[], None] | None = None  # called before the first event, unless that is true
        self._drop_counters: Final = drop_counters
        self._flush_time: i64 = 0  # when the port views were last updated
        self._reported_drops: dict[str, int] = {}
        event_queue.add_process(self)

    @staticmethod
    def get_instance(context: ComponentContext) -> EthernetNetwork:
        run_context = context.run_context

        def create_network() -> EthernetNetwork:
            network = EthernetNetwork(context.event_queue, run_context.get_shared(DropCounters, DropCounters))
            run_context.orders_output_by_component = True
            declare_fabric(run_context, FabricKind.ETHERNET)
            return network

        shared_network: EthernetNetwork = run_context.get_shared(EthernetNetwork, create_network)
        return shared_network

    def run(self, until: i64) -> i64:
        if not self.has_assigned_queues and self.assign_queues is not None:
            self.assign_queues()
        return self.events.run(until)

    def flush_deferred_state(self, until: i64) -> None:
        for port in self.ports:
            if port.has_changed_since(self._flush_time):
                port.update_port_view()
        self._flush_time = min(self.events.shared.event_queue.now, until)
        drop_counts = self.counters.get_drops_by_reason()
        for reason, drop_count in drop_counts.items():
            self._drop_counters.by_reason[reason] += drop_count - self._reported_drops.get(reason, 0)
        self._reported_drops = drop_counts

    def create_switch_link(self, delay: i64, receiver: FrameReceiver, queue_index: i64, rank: i64) -> FrameReceiver:
        """Create a link to `receiver` in switch `queue_index`, unless `delay` is 0. `rank` is from `first_rank`."""
        self.min_switch_delay = min(self.min_switch_delay, delay)
        if delay == 0:
            return receiver
        link = PropagationDelay(self.events, self.counters, delay, receiver, queue_index, rank)
        return link if self.gateway is None else self.gateway.wrap_link(link)

    def create_endpoint_link(
        self, delay: i64, receiver: FrameReceiver, queue_index: i64, rank: i64, is_downlink: bool
    ) -> FrameReceiver:
        """Do the same for a link between an endpoint and the switch of `queue_index`."""
        self.min_endpoint_delay = min(self.min_endpoint_delay, delay)
        if delay == 0:
            return receiver
        link = PropagationDelay(self.events, self.counters, delay, receiver, queue_index, rank)
        if is_downlink:
            link.bypass = receiver  # such a link never fails
            self.endpoint_links.append(link)
        return link

    def open_port(self, port: Egress, receiver: FrameReceiver) -> None:
        port.next_receiver = receiver
        if isinstance(receiver, PropagationDelay) and isinstance(ingress := receiver.next_receiver, Ingress):
            ingress.forwarder.add_link(receiver, ingress.port)
        port.is_open = True
        port.update_link()
        port.update_fast_path()
        self.ports.append(port)

    def use_shared_queue(self) -> None:
        """Keep all events in one queue, because a component depends on their order across switches."""
        self.has_assigned_queues = True

    def set_tie_order(self, events: list[Event]) -> None:
        """Handle simultaneous `events` in list order, and arrivals in that of their departures, in one process."""
        self.use_shared_queue()
        self.events.orders_by_rank = False
        self.events.shared.set_tie_order(events)
