"""An endpoint that loads the network for as long as other jobs run."""

from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.request import Request
from merlinpy.traffic.merlin.params import BackgroundParams
from merlinpy.traffic.pattern_loader import load_pattern
from merlinpy.traffic.patterns import Pattern
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Background(Source):
    """Sends packets at fixed intervals and measures nothing. The pattern may select the sender itself."""

    Params: ClassVar[Any] = BackgroundParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._pattern: Final[Pattern] = load_pattern(
            self, "pattern_gen", self.params.pattern, self.params.get_pattern_params()
        )
        self._packet_bits: Final[i64] = self.params.message_size
        self._due_time: i64 = 0
        self._gap: i64 = 0

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self._pattern.endpoint_id = self.endpoint_id
        self._pattern.start()
        if load := self.params.offered_load * self._pattern.rate():
            self._gap = units.compute_packet_gap(self._packet_bits, Fraction(self.nic.bandwidth()), load)
            self.nic.check_traffic(self._packet_bits, self._pattern.targets())
            self._mark_unbounded()

    def setup(self) -> None:
        if self._gap:
            self._send_timer.set(0)

    def make_request(self, dest: i64, due: i64) -> Request:
        """Create the packet for `dest` that is scheduled at time `due` (ps)."""
        request = Request(dest, self.endpoint_id, self._packet_bits)
        request.created = due
        return request

    def received(self, request: Request) -> None:
        """Called for each received packet."""

    def _send_due(self) -> bool:
        while self._due_time <= self._event_queue.now:
            if not self.nic.space_to_send(0, self._packet_bits):
                return True
            target = self._pattern.next_target() if self._retry_target < 0 else self._retry_target
            if not self.nic.send(self.make_request(target, self._due_time), 0):
                self._retry_target = target
                return True
            self._retry_target = -1
            self._due_time += self._gap
        self._send_timer.set(self._due_time)
        return False
