"""The base class of routing."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.packed_route import NO_PACKED_ROUTE
from merlinpy.engine.port import Port
from merlinpy.engine.port_table import IS_FAILED, get_row_size
from merlinpy.engine.request import Request

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

FAILED_QUEUE_LENGTH: Final = 1 << 30
"""The queue length, in flits, of a port whose link is down. It exceeds that of any working port."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Routing(SubComponent):
    """The routing function of one router. It selects each packet's output port and VC."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._ports: Final[vec[Port]] = context.parent_arguments["ports"]
        self._link_layer: Final[LinkLayer] = context.event_queue.links
        self._first_port_row: i64 = 0
        self._port_vc_count: i64 = 0  # 0 unless the ports have consecutive rows
        self._tracks_port: Final[bool] = context.parent_arguments["oql_track_port"]
        self._tracks_remote: Final[bool] = context.parent_arguments["oql_track_remote"]
        self._flit_bits: Final[i64] = context.parent_arguments.get("flit_bits", 8)  # a switch's ports count bytes
        self.router_id: Final[i64] = context.parent_arguments["router_id"]
        self.num_vns: Final[i64] = context.parent_arguments["num_vns"]
        self.routed_count: i64 = 0  # packets whose path this router selected or validated
        self.nonminimal_count: i64 = 0  # number of routed packets whose path is not in the table

    def get_vc_counts(self) -> list[int]:
        """Return the number of virtual channels of each virtual network."""
        raise NotImplementedError

    def get_endpoint_address(self, port: int) -> int:
        """Return the address of the endpoint on `port`, or -1 if the port leads to a router."""
        raise NotImplementedError

    def inject(self, request: Request, port: i64) -> None:
        """Called when `request` arrives from the endpoint on `port`, before it enters the queue of `request.vc`."""

    def route(self, request: Request, port: i64) -> i64:
        """Return the output port of a packet that has reached the head of its queue on input `port`.

        `request.vc` is the channel that it came in on, at first the lowest of its virtual network. Change it to move
        the packet to another channel. `request.address` is the destination.
        """
        raise NotImplementedError

    def routes_by_hash(self) -> bool:
        """Whether `route_by_hash` gives the port of `route` for every packet without a path."""
        return False

    def route_by_hash(self, address: i64, flow_hash: i64) -> i64:
        """Return the output port for `address` and the result of `hash_packet`. Ethernet then needs no Request."""
        raise NotImplementedError

    def depends_on_order(self) -> bool:
        """Whether `route` depends on the time or on earlier calls. If not, the router skips sorting arrivals."""
        return True

    def _reads_port_state(self) -> bool:
        """Whether `route` may read more of a port than the local queues in `queue_length` and `free_space`."""
        return self.depends_on_order()

    def _is_stateless(self) -> bool:
        """Whether `inject` only counts a packet without a path, and `route` uses only its address, VN and VC."""
        return False

    def _allows_packed_routes(self) -> bool:
        """Whether a packet that has a packed route can pass this router without a call of `inject` or `route`."""
        return False

    def _observes_packed_routes(self) -> bool:
        """Whether the router must call `_follow_packed_route`."""
        return False

    def _follow_packed_route(self, port: i64, flits: i64) -> i64:
        """Return the output of a packet whose packed route gives `port`: that, or a parallel one."""
        return port

    def _may_reorder_path(self) -> bool:
        """Whether packets with the same packed route may overtake each other."""
        return False

    def _get_packed_route(self, request: Request, output: i64) -> i64:
        """Return the packed route from the next router on, of a packet that `route` has sent to `output`, if any."""
        return NO_PACKED_ROUTE

    def _follows_nic_paths(self, vn: i64) -> bool:
        """Whether a packet on `vn` takes the path that its NIC has assigned, with no decision by this router."""
        return False

    def _ignores_nic_paths(self, vn: i64) -> bool:
        """Whether this router replaces the path that a NIC takes from its table, without looking at it."""
        return False

    def get_router_name(self) -> str:
        """Return the router's name in results."""
        return str(self.router_id)

    def _get_position(self) -> Mapping[str, object]:
        """Return the router's node attributes, from which plots read its coordinates, level or group."""
        return {}

    def port_group(self, port: int) -> str:
        """Return the group name of `port` for settings such as `link_bw:global`, or an empty string."""
        return ""

    def control_port(self, address: int) -> int:
        """Return the output port of congestion-management messages for the remote endpoint at `address`."""
        raise NotImplementedError

    def check_routes(self, source: int, destinations: Sequence[int]) -> None:
        """Raise ConfigError unless the endpoint at address `source` can reach these addresses."""

    def get_nic_path_table(self, address: int) -> Any:
        """Return the `Paths` of the source-routing NIC at `address`, or None if it has none."""
        return None

    def discount_dropped_flits(self, port: int, flits: int) -> None:
        """Called when the link on `port` is restored. `flits` were routed to it and dropped before transmission."""

    def repair_path(self, request: Request, port: i64) -> i64:
        """Return another output port for a packet that was routed to `port`, whose link has failed, or else `port`."""
        return port

    def route_untimed(self, destination: int) -> None:
        """Called when an untimed message for `destination` enters this router. The simulator delivers it."""

    @final
    def is_port_up(self, port: i64) -> bool:
        """Return whether `port` has a link, and that link has not failed."""
        return self._ports[port].peer is not None and not self._ports[port].is_failed

    @final
    def get_port_bandwidth(self, port: i64) -> float:
        """Return the current bandwidth of the link on `port`, in bits per second, whether or not it is up."""
        output_port = self._ports[port]
        return 0.0 if output_port.peer is None else float(self._flit_bits) * 1e12 / float(output_port.flit_time)

    @final
    def queue_length(self, port: i64, vc: i64) -> i64:
        """Return the flits queued at output `port` on `vc`, or on all VCs if the router has `oql_track_port`.

        With `oql_track_remote`, a flit is counted until its credit has returned. A failed port has the length
        `FAILED_QUEUE_LENGTH`.
        """
        row = self._get_current_row(port, vc)
        if self._link_layer.ports.has_flag(row, IS_FAILED):
            return FAILED_QUEUE_LENGTH
        flits = (
            self._link_layer.ports.get_queued_flits(row)
            if self._tracks_port
            else self._link_layer.queues.get_flits(row, vc)
        )
        is_counted = self._tracks_port | (vc == self._link_layer.ports.get_last_vc(row))
        flits += self._link_layer.count_departing_flits(row, self._event_queue.now) * i64(is_counted)
        return flits + self._count_remote_flits(self._ports[port], vc) if self._tracks_remote else flits

    @final
    def _get_current_row(self, port: i64, vc: i64) -> i64:
        """Run `port` up to now, and return its row."""
        if 0 <= port < len(self._ports) and 0 <= vc < self._port_vc_count:
            row = self._first_port_row + port * get_row_size(self._port_vc_count)
        else:
            row = self._find_port_row(port, vc)
        self._link_layer.run_port(row, self._event_queue.now)
        return row

    @final
    def _find_port_row(self, port: i64, vc: i64) -> i64:
        if self._port_vc_count and not 0 <= vc < self._port_vc_count:
            raise self._make_channel_error(vc)
        return self._ports[port].row

    @final
    def _make_channel_error(self, vc: i64) -> ConfigError:
        return ConfigError(f"there is no channel {vc}: the router has {self._port_vc_count}.")

    @final
    def _count_remote_flits(self, port: Port, vc: i64) -> i64:
        """Count the flits that `port` has sent and whose credits have not returned, in the pool of `vc` or in all."""
        pools = [vn for vn, count in enumerate(self.get_vc_counts()) for _ in range(count)] if port.is_host else None
        vc_pool = vc if pools is None else pools[vc]
        flit_count: i64 = 0
        for pool in range(port.vc_count if pools is None else self.num_vns):
            if self._tracks_port or pool == vc_pool:
                credit_count = self._link_layer.credits.count_credits_before(port.row, pool, self._event_queue.now)
                flit_count += port.peer_capacity - credit_count
        return flit_count

    @final
    def _get_capacity(self, port: i64) -> i64:
        return self._link_layer.ports.get_capacity(self._get_current_row(port, 0))

    @final
    def free_space(self, port: i64, vc: i64) -> i64:
        """Return the free space, in flits, of the output queue of `vc` on `port`. A failed port has none."""
        row = self._get_current_row(port, vc)
        if self._link_layer.ports.has_flag(row, IS_FAILED):
            return 0
        is_counted = vc == self._link_layer.ports.get_last_vc(row)
        departing_flits = self._link_layer.count_departing_flits(row, self._event_queue.now) * i64(is_counted)
        return self._link_layer.ports.get_capacity(row) - self._link_layer.queues.get_flits(row, vc) - departing_flits


@final
class RoutingDirectory:
    """The routing of each router, by the index of its event queue."""

    def __init__(self, queue_count: i64) -> None:
        self._routings: Final = vec[Routing]()
        self._queue_count: Final = queue_count

    def add_routing(self, index: i64, routing: Routing) -> None:
        if len(self._routings) == 0:  # the other queues get any routing, since optional elements are slow
            self._routings = vec[Routing]([routing] * self._queue_count)  # type: ignore[misc]
        self._routings[index] = routing

    def get_routing(self, index: i64) -> Routing:
        return self._routings[index]

    def set_time(self, index: i64, now: i64) -> None:
        self._routings[index]._event_queue.now = now

    def route_packet(self, index: i64, request: Request, port: i64) -> i64:
        return self._routings[index].route(request, port)

    def follow_packed_route(self, index: i64, port: i64, flits: i64) -> i64:
        return self._routings[index]._follow_packed_route(port, flits)

    def count_routed_packet(self, index: i64) -> None:
        self._routings[index].routed_count += 1
