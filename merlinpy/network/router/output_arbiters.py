"""Output arbiters, which select the VC that a port transmits from next."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.packet_header import MAX_CHANNELS
from merlinpy.engine.port import OutputPolicy, Port
from merlinpy.engine.request import Request
from merlinpy.network.router.params import LRU, BasicOutputParams, QosParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_QOS_WINDOW: Final = 100  # flit times, so that a percentage equals a flit count


@mypyc_attr(allow_interpreted_subclasses=True)
class OutputArbiter(SubComponent):
    """Each port has one instance. Of the VC heads that have credits, the one with the lowest `rank` is transmitted.

    Ports are evaluated lazily, so use `time`, the time of the arbitration, instead of `now`.
    """

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._port: Final[Port] = context.parent_arguments["port"]
        self.port: Final[i64] = self._port.number
        self.channels: Final[list[int]] = context.parent_arguments["channels"]  # VC count of each virtual network
        self.time: i64 = 0

    def rank(self, request: Request) -> i64:
        """Return the priority of `request`, lowest first. Ties are broken round robin."""
        return 0

    def sending(self, request: Request) -> None:
        """Called when `request` has been selected for transmission."""


@final
class _ServiceOrder:
    """A priority order that is updated by round robin or by least recent service."""

    def __init__(self, member_count: i64, policy: str) -> None:
        self.positions: Final = vec[i64](range(member_count))
        self._is_lru: Final[bool] = policy == LRU

    def record_service(self, member: i64) -> None:
        positions = self.positions
        member_count, served_position = len(positions), positions[member]
        for i in range(member_count):
            if positions[i] > served_position:
                positions[i] -= i64(1) if self._is_lru else served_position + 1
            elif not self._is_lru:
                positions[i] += member_count - 1 - served_position
        positions[member] = member_count - 1


@mypyc_attr(allow_interpreted_subclasses=True)
class BasicOutputArbiter(OutputArbiter):
    """Keeps all VCs in one service order."""

    Params: ClassVar[Any] = BasicOutputParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._service_order: Final = _ServiceOrder(sum(self.channels), self.params.arb)

    def rank(self, request: Request) -> i64:
        return self._service_order.positions[request.vc]

    def sending(self, request: Request) -> None:
        self._service_order.record_service(request.vc)


@mypyc_attr(allow_interpreted_subclasses=True)
class QosOutputArbiter(OutputArbiter):
    """Prioritizes the virtual networks that have quota remaining in the current window."""

    Params: ClassVar[Any] = QosParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        quotas: list[int] = list(self.params.qos_settings)
        channels = self.channels
        if len(quotas) != len(channels):
            raise ConfigError(f"qos_settings has {len(quotas)} entries. Give one for each of {len(channels)} VNs.")
        remaining_quota = _QOS_WINDOW - sum([quota for quota in quotas if quota > 0])
        account_quotas = [*quotas, remaining_quota]
        self._quotas: Final = vec[i64](account_quotas)
        self._used_flits: Final = vec[i64]([0] * len(self._quotas))
        self._accounts: Final = vec[i64]([vn if quota >= 0 else len(quotas) for vn, quota in enumerate(quotas)])
        self._window: i64 = 0
        self._vn_order: Final = _ServiceOrder(len(channels), self.params.arb_vns)
        self._vc_orders: Final = vec[_ServiceOrder](
            [_ServiceOrder(vc_count, self.params.arb_vcs) for vc_count in channels]
        )
        self._vn_by_vc: Final = vec[i64]([vn for vn, vc_count in enumerate(channels) for _ in range(vc_count)])
        self._offset_by_vc: Final = vec[i64]([offset for vc_count in channels for offset in range(vc_count)])

    @final
    def _has_remaining_quota(self, vn: i64) -> bool:
        window_index = self.time // (self._port.flit_time * _QOS_WINDOW)
        if window_index != self._window:
            self._window = window_index
            for i in range(len(self._used_flits)):
                self._used_flits[i] = 0
        account_index = self._accounts[vn]
        return self._used_flits[account_index] < self._quotas[account_index]

    def rank(self, request: Request) -> i64:
        vn = self._vn_by_vc[request.vc]
        vn_rank = self._vn_order.positions[vn] + (i64(0) if self._has_remaining_quota(vn) else i64(MAX_CHANNELS))
        return vn_rank * MAX_CHANNELS + self._vc_orders[vn].positions[self._offset_by_vc[request.vc]]

    def sending(self, request: Request) -> None:
        vn = self._vn_by_vc[request.vc]
        if self._has_remaining_quota(vn):
            self._used_flits[self._accounts[vn]] += request.flits
        self._vn_order.record_service(vn)
        self._vc_orders[vn].record_service(self._offset_by_vc[request.vc])


class RankedPolicy(OutputPolicy):
    """Transmits the packet that `arbiter` ranks lowest. Without an arbiter, it serves the VCs round robin."""

    def __init__(self, arbiter: OutputArbiter | None) -> None:
        self._arbiter: Final = arbiter

    def is_eligible(self, request: Request, now: i64) -> bool:
        """Return whether `request`, which has enough credits, may be transmitted at time `now`."""
        return True

    def dequeue_packet(self, port: Port, now: i64) -> Request | None:
        arbiter = self._arbiter
        if arbiter is not None:
            arbiter.time = now
        links, row = port.links, port.row
        best_vc: i64 = -1
        minimum_rank: i64 = 0
        vc = first_vc = links.queues.find_next_vc(row, port.last_vc, port.vc_count)
        while True:
            head_request = links.packets.get_request(links.queues.get_head(row, vc))
            if not port.has_credits(head_request):
                links.record_credit_shortage(row, i64(head_request.slot))
            elif self.is_eligible(head_request, now):
                rank = i64(0) if arbiter is None else arbiter.rank(head_request)
                if best_vc < 0 or rank < minimum_rank:
                    best_vc, minimum_rank = vc, rank
            vc = links.queues.find_next_vc(row, vc, port.vc_count)
            if vc == first_vc:
                break
        if best_vc < 0:
            return None
        request = links.packets.get_request(links.try_dequeue(row, best_vc, port.vc_count))
        if arbiter is not None:
            arbiter.sending(request)
        return request
