"""An endpoint that sends to the endpoint at a fixed offset and counts out-of-order arrivals."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.request import Request
from merlinpy.traffic.merlin.params import ShiftParams
from merlinpy.traffic.merlin.sender import ClockedSender

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class ShiftNic(ClockedSender):
    """Sends at most one packet per nanosecond."""

    Params: ClassVar[Any] = ShiftParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.expected_packet_count = self.send_limit
        self.out_of_order_count: i64 = 0
        self._shift: Final[i64] = self.params.shift % self.params.num_peers
        self._latest_creation_time: i64 = 0  # maximum creation time of the received packets, in ps
        self._open_direction_count: i64 = 2  # number of unfinished directions, out of sending and receiving
        context.register_primary()

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self.nic.check_traffic(self._packet_bits, [int((self.endpoint_id + self._shift) % self.num_peers)])

    def next_target(self) -> i64:
        return (self.endpoint_id + self._shift) % self.num_peers

    def _run_cycle(self) -> bool:
        if self.packets_sent == self.send_limit:
            self._close_direction()
            return True
        if not self._try_to_send(self._packet_bits):
            return False
        if self.packets_sent == self.send_limit:
            self.print(f"{self.now // 1000}:  {self.endpoint_id} Finished sending packets (total of {self.send_limit})")
        self._schedule_cycle(1)
        return True

    def received(self, request: Request) -> None:
        self.packets_received += 1
        self.out_of_order_count += i64(request.created < self._latest_creation_time)
        self._latest_creation_time = max(self._latest_creation_time, request.created)
        if self.packets_received == self.expected_packet_count:
            self.print(f"{self.endpoint_id} Received all packets (total of {self.expected_packet_count})")
            self._close_direction()

    @final
    def _close_direction(self) -> None:
        self._open_direction_count -= 1
        if self._open_direction_count == 0:
            self.allow_end()

    def finish(self) -> None:
        if self.out_of_order_count:
            self.print(f"Nic {self.endpoint_id} had {self.out_of_order_count} out of order packets.")
