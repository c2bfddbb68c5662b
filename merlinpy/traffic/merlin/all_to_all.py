"""TestJob's endpoint: sends packets to every endpoint and verifies that all arrive."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.event_queue import CLOCK, Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import NEVER, Request
from merlinpy.network.nics.address_map import BROADCAST
from merlinpy.traffic.endpoint import Endpoint
from merlinpy.traffic.params import TestNicParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_CYCLE_PS: Final = 1000
_ENDPOINTS_PER_PHASE: Final = 16


@mypyc_attr(allow_interpreted_subclasses=True)
class TestNic(Endpoint):
    """Sends one packet per nanosecond, round robin over the endpoints, and receives one per nanosecond.

    The clock is suspended while neither is possible; stalled cycles are counted when it resumes.
    """

    Params: ClassVar[Any] = TestNicParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._total_packet_count: Final[i64] = self.params.num_peers * self.params.num_messages
        self._packet_bits: Final[i64] = self.params.message_size
        self._sent_count: i64 = 0
        self._received_count: i64 = 0
        self._stall_count: i64 = 0
        self._last_stall_cycle: i64 = 0  # last cycle counted as stalled; 0 when not stalled
        self._is_done = False
        self._timer: Final = Timer(self._event_queue, _TickHandler(self))
        self._wake_handler: Final[Handler] = _WakeHandler(self)
        self._send_phase: i64 = 0  # init/complete phase in which this endpoint sends its untimed messages
        self._untimed_count: i64 = 0
        self._broadcast_count: i64 = 0
        self.nic.set_notify_on_receive(self._wake_handler)
        context.register_primary()

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self.nic.check_traffic(self._packet_bits, None)
        # Untimed messages consume random numbers in polar routers, so they keep SST's order: by source, then target.
        # Within a phase, endpoints run in address order.
        addresses = self.nic.job().get_addresses(range(self.num_peers))
        is_in_order = addresses == sorted(addresses)
        self._send_phase = self.endpoint_id // _ENDPOINTS_PER_PHASE if is_in_order else self.endpoint_id

    def init(self, phase: int) -> None:
        self._exchange_untimed(phase)

    def complete(self, phase: int) -> None:
        self._exchange_untimed(phase)

    @final
    def _exchange_untimed(self, phase: int) -> None:
        """Send an untimed message to every endpoint. Senders are spread over phases to bound memory use."""
        if phase == 0:
            self._untimed_count = self._broadcast_count = 0
        if phase == self._send_phase:
            if self.params.send_untimed_bcast:
                self.nic.send_untimed(Request(BROADCAST, self.endpoint_id))
            for peer in range(self.num_peers):
                self.nic.send_untimed(Request(peer, self.endpoint_id))
        while (message := self.nic.recv_untimed()) is not None:
            if message.dest == BROADCAST:
                self._broadcast_count += 1
            else:
                self._untimed_count += 1

    @final
    def _report_exchange(self, stage_name: str) -> None:
        if self._untimed_count != self.num_peers:
            self.print(f"NIC {self.endpoint_id} got {self._untimed_count} of {self.num_peers} {stage_name} messages.")
        if self.params.send_untimed_bcast and self._broadcast_count != self.num_peers - 1:
            self.print(
                f"NIC {self.endpoint_id} got {self._broadcast_count} of {self.num_peers - 1} {stage_name} broadcasts."
            )

    def setup(self) -> None:
        self._report_exchange("init")
        self._start_clock()

    @final
    def _start_clock(self) -> None:
        if self._timer.time == NEVER and not self._is_done:
            self._timer.set_in_order((self._event_queue.now // _CYCLE_PS + 1) * _CYCLE_PS, CLOCK)

    @final
    def _run_cycle(self) -> None:
        cycle = self._event_queue.now // _CYCLE_PS
        self._count_stalls(cycle - 1)
        if self._received_count >= self._total_packet_count:
            self.print(f"{cycle}: NIC {self.endpoint_id} received all packets (total of {self._total_packet_count})!")
            self._is_done = True
            self.allow_end()
            return
        if self._sent_count < self._total_packet_count:
            self._send_packet(cycle)
        if self.nic.request_to_receive(0) and self.nic.recv(0) is not None:
            self._received_count += 1
        can_send = self._sent_count < self._total_packet_count and self._last_stall_cycle == 0
        if can_send or self._received_count >= self._total_packet_count or self.nic.request_to_receive(0):
            self._start_clock()

    @final
    def _send_packet(self, cycle: i64) -> None:
        if self.nic.space_to_send(0, self._packet_bits):
            dest = (self.endpoint_id + 1 + self._sent_count) % self.num_peers
            request = Request(dest, self.endpoint_id, self._packet_bits)
            request.created = self._event_queue.now
            if self.nic.send(request, 0):
                self._sent_count += 1
                if self._sent_count == self._total_packet_count:
                    round_count = self._total_packet_count // self.num_peers
                    self.print(f"{cycle}:  {self.endpoint_id} Finished sending packets (total of {round_count})")
                return
        self._stall_count += 1
        self._last_stall_cycle = cycle
        self.nic.set_notify_on_send(self._wake_handler)

    @final
    def _count_stalls(self, last_cycle: i64) -> None:
        if self._last_stall_cycle:
            self._stall_count += last_cycle - self._last_stall_cycle
            self._last_stall_cycle = 0
            self.nic.set_notify_on_send(None)

    def finish(self) -> None:
        self._count_stalls(max((self._event_queue.now - 1) // _CYCLE_PS, self._last_stall_cycle))
        self._report_exchange("complete")
        self.print(f"Nic {self.endpoint_id} had {self._stall_count} stalled cycles.")

    def waiting_for(self) -> str:
        if self._is_done:
            return ""
        total_count = self._total_packet_count
        missing_count = total_count - self._received_count
        return f"has sent {self._sent_count} of {total_count} packets and waits to receive {missing_count} more"


@final
class _TickHandler(Handler):
    def __init__(self, owner: TestNic) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner._run_cycle()
        return True


@final
class _WakeHandler(Handler):
    def __init__(self, owner: TestNic) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        self._owner._start_clock()
        return True
