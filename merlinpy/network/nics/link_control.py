"""LinkControl: an endpoint's buffers and its link to the router."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.handler import Handler, wrap_handler
from merlinpy.engine.intrinsics import divide
from merlinpy.engine.link_hooks import PacketSink
from merlinpy.engine.packet_table import MAX_FLITS
from merlinpy.engine.request import PacketFifo, Request
from merlinpy.engine.statistics import Accumulator, PortStatistics, Statistic
from merlinpy.engine.trace_log import TraceLog
from merlinpy.network.nics.address_map import BROADCAST, JobAddressMap
from merlinpy.network.nics.interface import Interface, NotifyHandler, overrides_receive_path
from merlinpy.network.nics.meter import DemandMeter
from merlinpy.network.nics.packet_selector import PacketSelector, get_packet_selector
from merlinpy.network.nics.params import LinkControlParams
from merlinpy.network.router.drops import NOTIFICATION_DELAY
from merlinpy.network.router.link_ends import BufferLimit, HostLinkEnd
from merlinpy.network.router.routing_base import Routing
from merlinpy.network.router.sources import SourceGroup

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_NO_TRACE_LOGS: Final[dict[int, TraceLog]] = {}
_INTERNED_VECTORS: Final[dict[tuple[int, ...], vec[i64]]] = {}


@mypyc_attr(allow_interpreted_subclasses=True)
class LinkControl(Interface):
    """The lowest layer of an interface stack, with credit-based flow control."""

    Params: ClassVar[Any] = LinkControlParams
    STATISTICS: ClassVar[dict[str, Statistic]] = {
        "packet_latency": Statistic("ns", "Time of each received packet from leaving its endpoint to arriving."),
        "send_bit_count": Statistic("bits", "Size of each packet sent."),
        "output_port_stalls": Statistic("ps", "Time stalled on credits."),
        "idle_time": Statistic("ps", "Intervals in which nothing was sent or received."),
    }

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        job_id = params.job_id if params.use_nid_remap else None
        self.sent_packets: i64 = 0
        self.meter: DemandMeter | None = None  # set if a controller reads the demand
        self.port: Final = self._event_queue.add_port()
        job_key = (JobAddressMap, job_id, context.get_network_id(params.port_name))
        self._address_map: Final[JobAddressMap] = context.run_context.get_shared(
            job_key, partial(JobAddressMap, params.job_id, job_key)
        )
        self._vn_map = vec[i64]()  # network VN of each endpoint VN
        self._inputs: Final = vec[PacketFifo]([PacketFifo() for _ in range(self.num_vns)])
        self._flit_bits: i64 = 1
        self._bit_time = 0.0  # transmission time per bit in ps, computed on first use
        self._max_flits: i64 = 0  # size of the largest packet that fits every buffer on its path
        self._id: i64 = -1
        self.address: i64 = -1
        self._on_receive: Handler | None = None
        self._on_send: Handler | None = None
        self._latency_statistic: Accumulator | None = None
        self._next_traced: i64 = -1
        self.trace_logs = _NO_TRACE_LOGS  # trace log of each traced packet, by packet index
        self._packet_selector: Final[PacketSelector | None] = get_packet_selector(context.run_context)
        self._buffer_limit: Final = BufferLimit()
        self._departure_handler: Final[Handler] = _DepartureHandler(self)
        self._link_end: Final = HostLinkEnd(self._event_queue, self.port, params.link_bw, params.input_buf_size)
        self.port.on_arrival = _ArrivalHandler(self)
        if context.bind_port(params.port_name, self._link_end) is None:
            raise ConfigError(f"the port {params.port_name!r} must be linked to a router.")

    def _open_ports(self) -> None:
        params, link_end = self.params, self._link_end
        if link_end.routing is None:
            raise ConfigError(f"the port {params.port_name!r} must be linked to a router.")
        flit_bits = self._flit_bits = link_end.flit_bits
        self.address = link_end.address
        self.port.set_address(self.address)
        self._id = params.logical_nid if params.use_nid_remap else link_end.address
        if packet_indexes := self._context.run_context.graph.traced_packets.get(self.address):
            self.trace_logs = {packet_index: TraceLog() for packet_index in packet_indexes}
        self._next_traced = min(self.trace_logs, default=-1) if self._packet_selector is None else 0
        self._address_map.add_endpoint(self._id, self.address)
        input_flits = units.count_buffer_flits(params.input_buf_size, flit_bits)
        self._address_map.input_limit.include_buffer(input_flits, params.input_buf_size, "a NIC's input_buf_size")
        output_flits = units.count_buffer_flits(params.output_buf_size, flit_bits)
        self._buffer_limit.include_buffer(output_flits, params.output_buf_size, "the NIC's output_buf_size")
        self.port.capacity = output_flits
        self.port.peer_capacity = link_end.router_credits
        self.port.open_channels()
        self._vn_map = _intern_vector(self._build_vn_map())
        if self._context.has_enabled_statistics():
            self._latency_statistic = self.statistic("packet_latency")
            bits, stalls = self.statistic("send_bit_count"), self.statistic("output_port_stalls")
            self.port.set_statistics(PortStatistics(bits, Accumulator(False), stalls, self.statistic("idle_time")))

    @final
    def _build_vn_map(self) -> list[int]:
        vn_owners = self._link_end.endpoint_vns
        vn_map: list[int] = list(self.params.vn_remap)
        if not vn_map:
            for vn in range(int(self.num_vns)):
                if vn not in vn_owners:
                    raise ConfigError(f"the router has no virtual network for VN {vn}. Check its num_vns and vn_remap.")
                vn_map.append(vn_owners.index(vn))
        if len(vn_map) != self.num_vns:
            raise ConfigError(f"vn_remap has {len(vn_map)} entries, and the endpoint uses {self.num_vns} VN(s).")
        if max(vn_map) >= len(vn_owners):
            raise ConfigError(f"vn_remap names VN {max(vn_map)}, and the router has {len(vn_owners)}. Raise num_vns.")
        return vn_map

    def _validate_configuration(self) -> None:
        for buffer_limit in (
            self._address_map.input_limit,
            self._context.run_context.get_shared(BufferLimit, BufferLimit),
        ):
            self._buffer_limit.include_buffer(buffer_limit.flits, buffer_limit.bits, buffer_limit.description)
        self._buffer_limit.include_buffer(MAX_FLITS, MAX_FLITS * self._flit_bits, "the largest packet size")
        self._max_flits = self._buffer_limit.flits

    def _close_statistics(self) -> None:
        self.port.close_statistics(self._event_queue.now)

    def send(self, request: Request, vn: i64) -> bool:
        flit_count = self.count_flits(request.size_in_bits)
        if request.is_in_flight or flit_count > self._max_flits:
            raise self._make_send_error(request)
        vn = self._validate_vn(vn)
        if not self.port.has_space(self._vn_map[vn], flit_count):
            return self.record_backpressure(self._event_queue.now)
        request.address = self._address_map.get_address(request.dest)
        request.flits = flit_count
        request.vn = vn
        request.vc = request.network_vn = self._vn_map[vn]
        if request.cursor < 0:  # clear the path of the packet's previous transmission
            request.clear_path()
        request.waypoint = request.stage = request.tail_time = 0
        request.is_in_flight = True
        request.is_traced = False
        if self.sent_packets == self._next_traced:
            self._start_trace(request)
        self._event_queue.send_packet(self.port, request)
        self.record_send(request.address, flit_count, self._event_queue.now)
        return True

    @final
    def record_send(self, address: i64, flits: i64, now: i64) -> None:
        self.sent_packets += 1
        if self.meter is not None:
            self.meter.record_packet(self.address, address, flits * self._flit_bits, now)

    @final
    def get_router_sources(self) -> SourceGroup | None:
        """Return the group that a `PacketSource` on `port` joins, or None if sending must go through `send`."""
        is_observed = self._next_traced >= 0 or self.port.policy is not None
        has_zero_delay = self._context.run_context.scheduler.window == 1  # the order of event queues then matters
        return None if is_observed or has_zero_delay else self._link_end.router_sources

    @final
    def _start_trace(self, request: Request) -> None:
        packet_index = int(self.sent_packets)
        trace_log = self.trace_logs.get(packet_index)
        if self._packet_selector is None:
            self._next_traced = min([index for index in self.trace_logs if index > packet_index], default=-1)
        else:
            self._next_traced += 1
            trace_log = self._packet_selector.offer_packet(self.address, packet_index, trace_log)
        if trace_log is None:
            return
        request.trace_log = trace_log
        request.is_traced = True
        now = self._event_queue.now
        trace_log.record_event("created", request.created if 0 <= request.created <= now else now, self.port)
        trace_log.record_event("sent", now, self.port)

    @final
    def count_flits(self, bit_count: i64) -> i64:
        return max(divide(bit_count + self._flit_bits - 1, self._flit_bits), i64(1))

    @final
    def _validate_vn(self, vn: i64) -> i64:
        if vn < 0 or vn >= len(self._inputs):
            raise self._make_vn_error(vn)
        return vn

    @final
    def _make_vn_error(self, vn: i64) -> ConfigError:
        return ConfigError(f"there is no VN {vn}: the endpoint uses {self.num_vns} VN(s). Raise VIRTUAL_NETWORKS.")

    @final
    def _make_send_error(self, request: Request) -> ConfigError:
        if request.is_in_flight:
            return ConfigError(f"{request} is already in the network. Make a new Request for each packet.")
        return self._make_size_error(request.size_in_bits)

    @final
    def _make_size_error(self, bit_count: i64) -> ConfigError:
        buffer_limit = self._buffer_limit
        return ConfigError(
            f"a packet of {units.format_size(bit_count)} ({self.count_flits(bit_count)} flits) does not fit "
            f"{buffer_limit.description} of {units.format_size(buffer_limit.bits)} ({buffer_limit.flits} flits). "
            "Enlarge the buffer or send smaller packets."
        )

    def space_to_send(self, vn: i64, bits: i64) -> bool:
        flit_count = self.count_flits(bits)
        vn = self._validate_vn(vn)
        if self.port.has_space(self._vn_map[vn], flit_count):
            return True
        if flit_count > self._max_flits:
            raise self._make_size_error(bits)
        return self.record_backpressure(self._event_queue.now)

    @final
    def record_backpressure(self, now: i64) -> bool:
        if self.meter is not None:
            self.meter.record_blocking(self.address, now)
        return False

    def recv(self, vn: i64) -> Request | None:
        vn = self._validate_vn(vn)
        queue = self._inputs[vn]
        if queue.head is None:
            return None
        request = queue.pop()
        request.release_packet()
        if request.is_traced:
            request.record_event("arrived", request.time, self.port)
            request.record_event("received", self._event_queue.now, self.port)
        self.port.return_credits(self._event_queue.now, request.network_vn, request.flits)
        return request

    def request_to_receive(self, vn: i64) -> bool:
        return self._inputs[self._validate_vn(vn)].head is not None

    def get_tail_time(self, request: Request) -> i64:
        now = self._event_queue.now
        if self._bit_time == 0:
            self._bit_time = 1e12 / self.bandwidth()
        head_time = request.time if request.flits else now  # a plug-in may have replaced the packet
        padding_bits = request.flits * self._flit_bits - request.size_in_bits
        padding_time = i64(
            round(float(max(padding_bits, i64(0))) * float(self.port.flit_time) / float(self._flit_bits))
        )
        serialization_time = i64(round(float(request.size_in_bits) * self._bit_time))
        return max(max(head_time + serialization_time, request.tail_time - padding_time), now)

    def set_notify_on_receive(self, handler: NotifyHandler) -> None:
        self._on_receive = wrap_handler(handler)

    def _register_sink(self, sink: PacketSink) -> None:
        is_traced = self._packet_selector is not None or bool(self._context.run_context.graph.traced_packets)
        is_observed = is_traced or self._do_statistics_need_events()
        router_port = self.port.peer if self.port.is_endpoint else None
        # A drop notification ends the use of the sink, so it must not precede a packet that the sink has consumed.
        if (
            router_port is not None
            and self._link_end.on_loss is not None
            and router_port.delay >= NOTIFICATION_DELAY // 2
        ):
            return
        if router_port is not None and not (is_observed or overrides_receive_path(self, LinkControl)):
            statistics, latency = self.port.statistics, self._latency_statistic
            self.port.set_sink(
                sink if statistics is None or latency is None else _MeasuringSink(statistics, latency, sink)
            )

    @final
    def _do_statistics_need_events(self) -> bool:
        """Return whether the statistics must process each arrival at its time, which rules out a sink."""
        statistics, latency = self.port.statistics, self._latency_statistic
        if statistics is None or latency is None:
            return False
        # Deferred arrivals are applied when the port sends, which only a `PacketSource` is certain to do.
        has_unbounded_arrivals = statistics.measures_idle_time() and not self.port.has_source
        return has_unbounded_arrivals or statistics.has_sample_callback() or latency.has_sample_callback()

    @property
    def delivered_packets(self) -> i64:
        return self.port.links.ports.get_delivered_packets(self.port.row)

    def set_notify_on_send(self, handler: NotifyHandler) -> None:
        self._on_send = wrap_handler(handler)
        self.port.on_departure = None if handler is None else self._departure_handler

    def set_notify_on_loss(self, handler: Callable[[Request], object] | None) -> None:
        self._link_end.on_loss = handler

    @final
    def _handle_arrival(self) -> None:
        request = self.port.pop_arrival()
        self.port.links.count_delivery(self.port.row, request)
        if self._latency_statistic is not None:
            _record_latency(self._latency_statistic, request)
        vn = request.vn
        self._inputs[vn].push(request)
        if self.port.statistics is not None:
            self.port.flush_deferred_state(request.time)
            self.port.close_statistics(request.time)
        handler = self._on_receive
        if handler is not None and not handler.invoke_callback(vn) and self._on_receive is handler:
            self._on_receive = None

    @final
    def _handle_departure(self, network_vn: i64) -> None:
        for vn in range(len(self._vn_map)):
            handler = self._on_send
            if self._vn_map[vn] != network_vn or handler is None:
                continue
            if not handler.invoke_callback(vn) and self._on_send is handler:
                self._on_send = None
                self.port.on_departure = None

    def send_untimed(self, request: Request) -> None:
        if request.dest != BROADCAST:
            self.get_routing().route_untimed(self._address_map.get_address(request.dest))
        messages = self._address_map.create_untimed_messages(request, self._id, self._context.component_id)
        self._context.run_context.untimed_messages += messages

    def recv_untimed(self) -> Request | None:
        return self._address_map.pop_untimed(self._id)

    def setup(self) -> None:
        self._address_map.discard_untimed(self._id)

    def endpoint_id(self) -> i64:
        return self._id

    def address_of(self, endpoint: i64) -> i64:
        return self._address_map.get_address(endpoint)

    def job(self) -> JobAddressMap:
        return self._address_map

    def bandwidth(self) -> float:
        return float(self._link_end.bandwidth)

    @final
    def get_flit_bits(self) -> i64:
        return self._flit_bits

    @final
    def get_max_flits(self) -> i64:
        """Return the size in flits of the largest packet that fits every buffer on its path."""
        return self._max_flits

    @final
    def get_network_vn(self, vn: i64) -> i64:
        """Return the network VN that carries the endpoint's `vn`."""
        return self._vn_map[vn]

    def check_traffic(self, bits: int, destinations: Sequence[int] | None) -> None:
        if self.count_flits(bits) > self._max_flits:
            raise self._make_size_error(bits)
        self.get_routing().check_routes(self.address, self._address_map.get_addresses(destinations))

    @final
    def get_routing(self) -> Routing:
        routing = self._link_end.routing
        assert routing is not None
        return routing

    @final
    def list_buffered_packets(self) -> list[Request]:
        """Return the packets in the output buffer and those in flight on the incoming link."""
        return self.port.arrivals.list_packets() + self.port.list_packets()

    def waiting_for(self) -> str:
        packet_count = len(self.port.list_packets())
        return f"holds {packet_count} packet(s) and waits for credits from its router" if packet_count else ""


@final
class _MeasuringSink(PacketSink):
    """Records the NIC's statistics of each packet on its way to `sink`."""

    def __init__(self, statistics: PortStatistics, latency: Accumulator, sink: PacketSink) -> None:
        self._statistics: Final = statistics
        self._measures_idle_time: Final = statistics.measures_idle_time()
        self._latency: Final = latency
        self._sink: Final = sink

    def consume_packet(self, request: Request) -> None:
        _record_latency(self._latency, request)
        if self._measures_idle_time:
            self._statistics.defer_arrival(request.time)
        self._sink.consume_packet(request)


def _record_latency(statistic: Accumulator, request: Request) -> None:
    statistic.add(request.time // 1000 - request.injected // 1000)


def _intern_vector(values: list[int]) -> vec[i64]:
    """Return a read-only vector of `values`, which all endpoints share."""
    key = tuple(values)
    if key not in _INTERNED_VECTORS:
        _INTERNED_VECTORS[key] = vec[i64](values)
    return _INTERNED_VECTORS[key]


@final
class _ArrivalHandler(Handler):
    def __init__(self, owner: LinkControl) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner._handle_arrival()
        return True


@final
class _DepartureHandler(Handler):
    def __init__(self, owner: LinkControl) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner._handle_departure(value)
        return True
