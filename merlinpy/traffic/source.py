"""Base class of endpoints that send packets at scheduled times and consume each arrival immediately."""

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.event_queue import Timer
from merlinpy.engine.handler import Handler
from merlinpy.engine.request import Request
from merlinpy.traffic.endpoint import Endpoint

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class Source(Endpoint):
    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._send_timer: Final = Timer(self._event_queue, _SendTimerHandler(self), context.component_id)
        self._on_space: Final[Handler] = _SendSpaceHandler(self)
        # Destination of a rejected packet, or -1. Drawing a new destination would bias the distribution.
        self._retry_target: i64 = -1
        self.nic.set_notify_on_receive(_ArrivalHandler(self))

    def received(self, request: Request) -> None:
        raise NotImplementedError

    def _send_due(self) -> bool:
        """Send all due packets. Return True if blocked on buffer space; otherwise set the timer for the next one."""
        raise NotImplementedError


@final
class _SendTimerHandler(Handler):
    def __init__(self, owner: Source) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        owner = self._owner
        if owner._send_due():
            owner.nic.set_notify_on_send(owner._on_space)
        return True


@final
class _SendSpaceHandler(Handler):
    def __init__(self, owner: Source) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        return self._owner._send_due()


@final
class _ArrivalHandler(Handler):
    def __init__(self, owner: Source) -> None:
        self._owner: Final = owner

    def invoke_callback(self, value: i64) -> bool:
        request = self._owner.nic.recv(value)
        if request is not None:
            self._owner.received(request)
        return True
