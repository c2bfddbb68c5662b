"""hr_router: an input- and output-buffered router with virtual channels and credit flow control."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.component import Component, is_builtin, is_overridden
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.graph import get_port_name
from merlinpy.engine.link_layer import ENDPOINT_CREDIT_DELAY
from merlinpy.engine.packet_header import MAX_CHANNELS
from merlinpy.engine.port import Port
from merlinpy.engine.port_table import HAS_LACKED_SHARED_CREDITS
from merlinpy.engine.request import Request
from merlinpy.engine.statistics import PortStatistics, Statistic
from merlinpy.engine.unmodelled import note_ignored
from merlinpy.network.router import port_settings, router_table
from merlinpy.network.router.arbiters import Arbiter
from merlinpy.network.router.congestion import CongestionRegistry, RouterCongestionMonitor
from merlinpy.network.router.deadlock import DeadlockDetector
from merlinpy.network.router.drops import NOTIFICATION_DELAY, DropCounters
from merlinpy.network.router.link_ends import BufferLimit, HostLinkEnd, RouterLinkEnd
from merlinpy.network.router.long_links import LONG_LINK_WINDOWS, LongLink
from merlinpy.network.router.output_arbiters import OutputArbiter, RankedPolicy
from merlinpy.network.router.params import RouterParams
from merlinpy.network.router.pipeline import Pipeline
from merlinpy.network.router.router_process import RouterProcess
from merlinpy.network.router.router_table import RouterParts
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.router.sources import SourceGroup
from merlinpy.network.router.stall_counter import StallCounter
from merlinpy.network.router.tick_calendar import get_maximum_window

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.engine.graph import LinkAttachment


@mypyc_attr(allow_interpreted_subclasses=True)
class Router(Component):
    """Routes with its `topology` slot and arbitrates with `xbar_arb`. Subclasses can observe or mark packets."""

    Params: ClassVar[Any] = RouterParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "send_bit_count": Statistic("bits", "Size of each packet sent, by port."),
        "send_packet_count": Statistic("packets", "Packets sent, by port."),
        "output_port_stalls": Statistic("ps", "Waits of an output for credits."),
        "idle_time": Statistic("ps", "Spells in which an output had nothing to send."),
        "width_adj_count": Statistic("changes", "Changes of link width. Always empty: widths are fixed."),
        "xbar_stalls": Statistic("ticks", "Ticks in which a free input held a packet and got no grant."),
    }
    _HAS_OWN_EVENT_QUEUE: ClassVar[bool] = True

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        port_settings.resolve_aliases(context)
        note_ignored(context)
        maximum_bandwidth = max(params.link_bw, *params.port_bw.values()) if params.port_bw else params.link_bw
        if params.xbar_bw < maximum_bandwidth:
            raise ConfigError(
                f"xbar_bw ({units.format_si(params.xbar_bw, 'b/s')}) must be at least "
                f"the link_bw of each port ({units.format_si(maximum_bandwidth, 'b/s')})."
            )
        if params.vn_remap and not params.vn_remap_shm:
            context.run_context.add_note(
                "The routers' vn_remap has no effect, as in SST, because vn_remap_shm is not set."
            )
        event_queue = self._event_queue
        self.ports: Final = vec[Port](
            [Port(event_queue.links, event_queue.queue_index, port_index) for port_index in range(params.num_ports)]
        )
        self._ends: Final[list[LinkAttachment | None]] = [
            context.bind_port(get_port_name(port.number), _RouterEnd(self, port)) for port in self.ports
        ]
        self.routing: Final[Routing] = context.load_subcomponent(
            "topology",
            Routing,
            ports=self.ports,
            router_id=params.id,
            num_vns=params.num_vns,
            flit_bits=params.flit_size,
            oql_track_port=params.oql_track_port,
            oql_track_remote=params.oql_track_remote,
        )
        self._settings: Final[list[Any]] = port_settings.get_port_settings(context, self.routing)
        self.arbiter: Final[Arbiter] = context.load_anonymous("XbarArb", Arbiter, params.xbar_arb, {})
        self._period: Final[i64] = units.compute_flit_time(params.flit_size, params.xbar_bw)
        self._drop_counters: Final[DropCounters] = context.run_context.get_shared(DropCounters, DropCounters)
        self._channels: list[int] = []
        self._endpoint_vns: Final = list(range(params.num_vns))  # shared by the hosts, unless `vn_remap` applies
        self._neighbours: list[Router | None] = []  # by port; replaces the port bindings once the ports are open
        self._cached_bandwidth: Any = None
        self._cached_flit_time: i64 = 0
        pipeline_factory = partial(Pipeline, context.run_context.scheduler, self._drop_counters)
        self._pipeline: Final[Pipeline] = context.run_context.get_shared(Pipeline, pipeline_factory)
        sources = SourceGroup(event_queue.links, self._pipeline.source_scheduler, event_queue.queue_index)
        self._process: Final = RouterProcess(
            self._pipeline, RouterParts(event_queue, self.routing, self.ports, sources)
        )
        self._congestion_registry: Final[CongestionRegistry] = context.run_context.get_shared(
            CongestionRegistry, CongestionRegistry
        )
        self._congestion_monitor: RouterCongestionMonitor | None = None
        self._manages_congestion: Final[bool] = params.enable_congestion_management and is_overridden(
            self.routing, Routing, "control_port"
        )
        if self._manages_congestion:
            self._congestion_registry.is_enabled = True
            context.run_context.require_single_process("congestion management signals to endpoints past the links")
        if params.enable_congestion_management and not self._manages_congestion:
            context.run_context.add_note(
                "enable_congestion_management has no effect, as in SST: the topology is no dragonfly."
            )
        if params.oql_track_remote:
            context.run_context.add_note(
                "With oql_track_remote, SST's queue lengths only ever grow, so its numbers differ."
            )

    def packet_arrived(self, request: Request, port: int) -> None:
        """Called when `request` has arrived on `port`, before it enters its input queue."""

    def packet_forwarded(self, request: Request, in_port: int, out_port: int) -> None:
        """Called when `request` has crossed the crossbar and entered its output queue."""

    @final
    def get_queued_flits(self, port: int) -> int:
        """Return the number of flits in the output queues of `port`."""
        self.ports[port].run(self._event_queue.now)
        return self.ports[port].queued_flits

    @final
    def get_neighbour(self, port: int) -> Router | None:
        """Return the router connected to `port`, or None."""
        if self._neighbours:
            return self._neighbours[port]
        link_end = self._ends[port]
        peer = None if link_end is None else self._context.get_peer_binding(link_end)
        return peer.router if isinstance(peer, _RouterEnd) else None

    @final
    def list_buffered_packets(self) -> list[Request]:
        """Return the packets in this router's buffers and on its incoming links."""
        if self._pipeline.is_running():
            raise ConfigError("list_buffered_packets cannot be called while a router runs. Call it from a timer.")
        output_packets = [request for port in self.ports for request in port.list_packets()]
        return self._process.list_arriving_packets() + self._process.list_queued_packets() + output_packets

    @final
    def fail_port(self, port: Port, now: i64) -> None:
        """Fail this router's end of a link. All components must be synchronized at time `now`."""
        if self._drop_counters.has_duplicate_addresses:
            raise ConfigError("links can fail only in a simulation of one network.")
        self._process.fail_port(port, now, self._drop_counters)

    @final
    def restore_port(self, port: Port) -> None:
        port.is_failed = False
        self.routing.discount_dropped_flits(port.number, self._drop_counters.unsent_flits.pop(port, 0))

    @final
    def set_port_speed(self, port: Port, flit_time: i64) -> None:
        port.flush_deferred_state(self._event_queue.now)
        port.change_flit_time(flit_time)

    def _negotiate_links(self) -> None:
        params, run_context = self.params, self._context.run_context
        vc_counts = self._channels = self.routing.get_vc_counts()
        if sum(vc_counts) > MAX_CHANNELS:
            raise ConfigError(f"{sum(vc_counts):,} virtual channels are past the limit of {MAX_CHANNELS:,}.")
        if sum(vc_counts) < params.num_vns:
            raise ConfigError(f"the routing has {sum(vc_counts)} channel(s) for {params.num_vns} virtual networks.")
        buffer_limit = run_context.get_shared(BufferLimit, BufferLimit)
        run_context.scheduler.next_events.mark_router(self._event_queue.queue_index)
        # A drop notification must not be in the past of an endpoint that runs ahead of its router.
        run_context.scheduler.limit_window(min(get_maximum_window(self._period), i64(NOTIFICATION_DELAY // 2)))
        for port in self.ports:
            port.allocate_row(sum(vc_counts))
        for port in self.ports:
            link_end = self._ends[port.number]
            if link_end is None:
                continue
            peer = self._context.get_peer_binding(link_end)
            address = self.routing.get_endpoint_address(port.number)
            settings = self._settings[port.number]
            output_flits = units.count_buffer_flits(settings.output_buf_size, params.flit_size)
            buffer_limit.include_buffer(
                self._get_buffer_flits(port), settings.input_buf_size, "a router's input_buf_size"
            )
            buffer_limit.include_buffer(output_flits, settings.output_buf_size, "a router's output_buf_size")
            port.capacity = output_flits
            if isinstance(peer, HostLinkEnd) and address >= 0:
                port.peer_capacity = units.count_buffer_flits(peer.input_bits, params.flit_size)
                self._wire_host(port, link_end, peer, address)
            elif isinstance(peer, RouterLinkEnd) and address < 0:
                port.peer_capacity = units.count_buffer_flits(peer.get_settings().input_buf_size, params.flit_size)
                self._wire_router(port, link_end, peer)
                run_context.scheduler.limit_window(port.delay)
            else:
                raise self._make_wiring_error(port, link_end, address)
        self._set_output_policies()

    def _set_output_policies(self) -> None:
        """Set an output policy on each port that needs more than the built-in round robin."""
        context = self._context
        arbiter_spec = port_settings.select_output_arbiter(context)
        if self._congestion_registry.is_enabled:
            self._congestion_monitor = RouterCongestionMonitor(
                self._congestion_registry, self.routing, list(self.ports), self._period
            )
            context.run_context.scheduler.limit_window(self._congestion_monitor.get_lookahead())
        monitor = self._congestion_monitor
        for port in self.ports:
            arbiter = None
            if arbiter_spec is not None and port.peer is not None:
                arguments = {"port": port, "channels": self._channels}
                arbiter = context.load_anonymous(
                    f"arbitration[{port.number}]", OutputArbiter, arbiter_spec[0], arbiter_spec[1], **arguments
                )
                port.set_policy(RankedPolicy(arbiter))
            if monitor is not None and port.is_host and self._manages_congestion:
                monitor.add_detector(port, arbiter, self._settings[port.number], self.params.flit_size)

    def _observe_arrival(self, request: Request, port: int) -> None:
        assert self._congestion_monitor is not None
        self._congestion_monitor.record_arrival(request, port)
        self.packet_arrived(request, port)

    def _make_wiring_error(self, port: Port, link_end: LinkAttachment, address: int) -> ConfigError:
        expected_peer = "a router" if address < 0 else "an endpoint's LinkControl"
        valid_ports = [
            f"port{port_index}"
            for port_index in range(len(self.ports))
            if (self.routing.get_endpoint_address(port_index) < 0) != (address < 0)
        ]
        return ConfigError(
            f"port{port.number} must lead to {expected_peer}, and {link_end.link!r} does not. "
            f"This router's ports for {'endpoints' if address < 0 else 'routers'}: {', '.join(valid_ports) or 'none'}."
        )

    def _get_buffer_flits(self, port: Port) -> int:
        return units.count_buffer_flits(self._settings[port.number].input_buf_size, self.params.flit_size)

    def _wire_router(self, port: Port, link_end: LinkAttachment, peer: RouterLinkEnd) -> None:
        assert link_end.peer is not None
        local_settings, peer_settings = self._settings[port.number], peer.get_settings()
        if local_settings.flit_size != peer_settings.flit_size or local_settings.num_vns != peer_settings.num_vns:
            raise ConfigError(
                f"flit_size and num_vns must be the same as those of its neighbour {link_end.peer.node.name}."
            )
        local_bandwidth, peer_bandwidth = local_settings.link_bw, peer_settings.link_bw
        bandwidth = local_bandwidth if local_bandwidth is peer_bandwidth else min(local_bandwidth, peer_bandwidth)
        delay = local_settings.output_latency + link_end.latency + peer_settings.input_latency
        port.connect(peer.port, self._get_flit_time(bandwidth), delay, delay)

    def _get_flit_time(self, bandwidth: object) -> i64:
        """Return the flit time at `bandwidth`, in ps. Consecutive ports mostly have the same one."""
        if bandwidth is not self._cached_bandwidth:
            self._cached_bandwidth = bandwidth
            self._cached_flit_time = units.compute_flit_time(self.params.flit_size, self._cached_bandwidth)
        return self._cached_flit_time

    def _wire_host(self, port: Port, link_end: LinkAttachment, peer: HostLinkEnd, address: int) -> None:
        params = self._settings[port.number]
        assert link_end.peer is not None
        if peer.bandwidth is not params.link_bw:  # fractions are slow to compare
            peer.bandwidth = min(params.link_bw, peer.bandwidth)
        flit_time = self._get_flit_time(peer.bandwidth)
        downlink_delay = params.output_latency + link_end.latency
        uplink_delay = link_end.peer.latency + params.input_latency
        port.is_host = peer.port.is_endpoint = True
        peer.port.allocate_row(params.num_vns)
        port.connect(peer.port, flit_time, downlink_delay, downlink_delay)
        peer.port.connect(port, flit_time, uplink_delay, uplink_delay + ENDPOINT_CREDIT_DELAY)
        self._context.run_context.scheduler.limit_by_host_link(uplink_delay, downlink_delay)
        peer.routing = self.routing
        peer.router_sources = None if self._congestion_registry.is_enabled else self._process.parts.sources
        peer.address = address
        self._drop_counters.register_host(peer)
        peer.flit_bits = params.flit_size
        peer.router_credits = self._get_buffer_flits(port)
        peer.endpoint_vns = self._endpoint_vns
        if params.vn_remap_shm:
            peer.endpoint_vns = list(params.vn_remap[address * params.num_vns : (address + 1) * params.num_vns])
            if len(peer.endpoint_vns) < params.num_vns:
                raise ConfigError(f"vn_remap needs num_vns entries for each endpoint, and ends before {address}.")

    def _open_ports(self) -> None:
        run_context = self._context.run_context
        self._neighbours = [self.get_neighbour(port.number) for port in self.ports]
        port_settings.note_unused_groups(self._context)
        self._open_links()
        self._join_pipeline()
        DeadlockDetector.get_instance(run_context).add_router(self.name, self._process, self._ends)

    def _open_links(self) -> None:
        """Open the ports, and tell their peers where to send."""
        links, index, parts = self._event_queue.links, self._event_queue.queue_index, self._process.parts
        links.mailboxes.create_mailbox(index)
        long_delay = LONG_LINK_WINDOWS * self._context.run_context.scheduler.get_maximum_skew()
        for port in self.ports:
            peer = port.peer
            if peer is None:
                continue
            port.open_channels()
            if port.is_host:
                port.send_to_endpoint()
            if peer.delay > long_delay:
                parts.long_links = append(parts.long_links, LongLink(links, index, port.number))
                peer.send_to_receiver(parts.long_links[-1])
            else:
                peer.send_to_mailbox()

    def _join_pipeline(self) -> None:
        pipeline, parts, routing = self._pipeline, self._process.parts, self.routing
        index, vc_count = self._event_queue.queue_index, sum(self._channels)
        parts.first_vcs = vec[i64]([sum(self._channels[:vn]) for vn in range(len(self._channels))])
        if is_overridden(self, Router, "packet_arrived") or self._congestion_monitor is not None:
            parts.on_arrival = self.packet_arrived if self._congestion_monitor is None else self._observe_arrival
        if is_overridden(self, Router, "packet_forwarded"):
            parts.on_move = self.packet_forwarded
        if self._context.has_enabled_statistics():
            self._register_statistics()
        flags = self._get_flags()
        pipeline.router.add_router(parts, vc_count, self._period, flags)
        pipeline.routings.add_routing(index, routing)
        pipeline.arbiters[index] = self.arbiter
        pipeline.crossbar.reserve_candidates(len(self.ports) * vc_count)
        self.arbiter.attach_crossbar(pipeline.crossbar)
        pipeline.router.save_router()
        routing._first_port_row = pipeline.router.first_port_row
        routing._port_vc_count = vc_count
        packets = pipeline.links.packets
        packets.allows_packed_routes &= routing._allows_packed_routes() and not flags & router_table.IS_CUSTOMIZED
        packets.is_path_order_kept &= not routing._may_reorder_path()
        self._event_queue.add_process(self._process)
        if not flags & router_table.IS_CUSTOMIZED:
            self._context.run_context.scheduler.set_runner(index, pipeline)

    def _get_flags(self) -> i64:
        parts, routing, arbiter_class = self._process.parts, self.routing, type(self.arbiter)
        has_observer = parts.on_arrival is not None or parts.on_move is not None
        has_custom_parts = arbiter_class is Arbiter or not (is_builtin(self.arbiter) and is_builtin(routing))
        is_customized = has_custom_parts or not is_builtin(self) or self.params.output_arb is not None
        conditions = {
            router_table.IS_ORDERED: has_observer or routing.depends_on_order(),
            router_table.IS_OBSERVED: has_observer or has_custom_parts or routing._reads_port_state(),
            router_table.IS_CUSTOMIZED: is_customized,
            router_table.OFFERS_BLOCKED: arbiter_class.RANKS_BLOCKED_PACKETS,
            router_table.IS_UNLIMITED: arbiter_class.UNLIMITED,
            router_table.OBSERVES_INJECTIONS: is_overridden(routing, Routing, "inject"),
            router_table.OBSERVES_ARRIVALS: parts.on_arrival is not None,
            router_table.OBSERVES_PACKED_ROUTES: routing._observes_packed_routes(),
            router_table.IS_STATELESS: not is_customized and routing._is_stateless(),
            router_table.OBSERVES_MOVES: parts.on_move is not None,
            router_table.COUNTS_STALLS: parts.stall_counter is not None,
            router_table.HAS_STATISTICS: self._context.has_enabled_statistics(),
            router_table.HAS_LONG_LINKS: len(parts.long_links) > 0,
        }
        return sum([flag for flag, is_set in conditions.items() if is_set])

    def _register_statistics(self) -> None:
        for port in self.ports:
            if port.peer is not None:
                label = get_port_name(port.number)
                statistics = PortStatistics(
                    self.statistic("send_bit_count", label),
                    self.statistic("send_packet_count", label),
                    self.statistic("output_port_stalls", label),
                    self.statistic("idle_time", label),
                )
                self.statistic("width_adj_count", label)
                if statistics.is_any_enabled():
                    port.set_statistics(statistics)
        stall_statistics = [self.statistic("xbar_stalls", get_port_name(port.number)) for port in self.ports]
        if stall_statistics and stall_statistics[0].is_enabled and type(self.arbiter).COUNTS_STALLS:
            self._process.parts.stall_counter = StallCounter(stall_statistics, self._period)

    def _close_statistics(self) -> None:
        for port in self.ports:
            port.close_statistics(self._event_queue.now)
            if port.has_flag(HAS_LACKED_SHARED_CREDITS):
                self._context.run_context.add_note(
                    "An endpoint's input buffer filled and held its router back. SST seldom does that, because it "
                    "charges the wrong credits, so its numbers differ. A larger input_buf_size on the NIC avoids it."
                )

    def waiting_for(self) -> str:
        for port in self.ports:
            link_end = self._ends[port.number]
            if port.is_host and port.queued_flits and link_end is not None:
                endpoint_address = self.routing.get_endpoint_address(port.number)
                return (
                    f"port{port.number} waits for credits from endpoint {endpoint_address}, which does not call recv()"
                )
        return ""


@final
class _RouterEnd(RouterLinkEnd):
    def __init__(self, router: Router, port: Port) -> None:
        super().__init__(port)
        self.router: Final = router

    def get_settings(self) -> Any:
        return self.router._settings[self.port.number]
